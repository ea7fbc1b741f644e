"""The file name suffixes that imply an export format, or that name a format which kgbf2 does not write."""

from pathlib import Path

from kgbf2.errors import UsageError

_DEFAULT_FORMAT = "tsv"
_FORMATS_BY_SUFFIX = {
    ".sssom.tsv": ("sssom",),
    ".tsv": ("tsv", "robot", "sssom", "kgx"),
    ".csv": ("csv", "sheet"),
    ".kgcl": ("kgcl",),
    ".ttl": ("turtle",),
    ".n3": ("turtle",),
    ".owl": ("owl",),
    ".rdf": ("owl", "oaei"),
    ".xml": ("owl", "graphml", "oaei"),
    ".graphml": ("graphml",),
    ".vec": ("word2vec",),
    ".bin": ("word2vec",),
}
"""The formats that a file with each suffix may hold. A longer suffix precedes the one that it ends with."""
_UNSUPPORTED_SUFFIXES = """
    .obo .ofn .omn .owx .nt .nq .trig .trix .jsonld .json .jsonl .ndjson .yaml .yml .toml .rrf
    .gml .gexf .dot .sif .cypher .sql .db .sqlite .parquet .arrow .feather .xlsx .xlsm .xls .ods
    .npy .npz .pt .pkl .h5 .safetensors .html .htm .md .pdf .doc .docx .png .svg .jpg .jpeg .py
    .gz .bz2 .xz .zst .zip .tar .tgz .7z
"""
_AMBIGUOUS_SUFFIXES = (".csv", ".xml")
"""These imply no format. Any other suffix implies its first one."""
_TEXT_SUFFIXES = (".txt", ".vec")


def select_export_format(path: Path, format: str | None, *, binary: bool) -> str:
    """Return `format`, or else the format that the suffix of `path` implies.

    Raises `UsageError` if the suffix names another format. An unknown suffix, such as `.txt`, names none.

    >>> select_export_format(Path("patch.KGCL"), None, binary=False)
    'kgcl'
    """
    name = path.name.lower()
    if (suffix := Path(name).suffix) in _UNSUPPORTED_SUFFIXES.split():
        choices = [key for key, formats in _FORMATS_BY_SUFFIX.items() if format is None or format in formats]
        raise UsageError(
            f"{path} ends in {suffix}, a format that `export` does not write. "
            f"End the name in {_join_alternatives(choices)}."
        )
    suffix = next(filter(name.endswith, _FORMATS_BY_SUFFIX), suffix)
    formats = _FORMATS_BY_SUFFIX.get(suffix, (format or _DEFAULT_FORMAT,))
    if format is None and suffix in _AMBIGUOUS_SUFFIXES:
        raise UsageError(f"{path} can hold several formats. Give --format {_join_alternatives(formats)}.")
    format = format or formats[0]
    if format not in formats:
        choices = [key for key, formats in _FORMATS_BY_SUFFIX.items() if format in formats]
        raise UsageError(
            f"{path} ends in {suffix}, which names another format than {format}. "
            f"End the name in {_join_alternatives(choices)}, or give --format {_join_alternatives(formats)}."
        )
    if format == "word2vec" and suffix == ".bin" and not binary:
        raise UsageError(f"{path} ends in .bin, which names the binary format. Give --binary, or use .vec.")
    if format == "word2vec" and suffix in _TEXT_SUFFIXES and binary:
        raise UsageError(f"{path} ends in {suffix}, which names a text format. Omit --binary, or use .bin.")
    return format


def _join_alternatives(names: list[str] | tuple[str, ...]) -> str:
    return " or ".join(filter(None, (", ".join(names[:-1]), names[-1])))
