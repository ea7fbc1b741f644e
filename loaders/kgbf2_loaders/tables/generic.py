"""Loaders for delimited tables of edges or entities: user-written ones, and those with a known layout."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from kgbf2.graph.schema import Tables
from kgbf2.reading.columns import line_formats
from kgbf2.reading.columns.checks import MAJORITY
from kgbf2.reading.columns.header import find_entity_columns, is_edge_header
from kgbf2.reading.columns.inference import detect_known_header
from kgbf2.reading.columns.known_layouts import KNOWN_LAYOUTS
from kgbf2.reading.columns.matching import match_known_layout
from kgbf2.reading.columns.profile import profile_sample
from kgbf2.reading.columns.robot import map_robot_template
from kgbf2.reading.columns.table import read_table
from kgbf2.reading.input import InputFile
from kgbf2.reading.layout import TABLE_SUFFIXES, TableLayout, is_probably_table
from kgbf2.reading.loader import IngestOptions, Loader, Match, Report
from kgbf2_loaders.tables.conversion import convert_table

_FILE_NAME_PATTERNS = {
    "label": re.compile(r"(?<![a-z])(labels?|names?|text)(?![a-z])|\.terms$"),
    "description": re.compile(r"(?<![a-z])(descriptions?|definitions?|gloss(es)?|textlong)(?![a-z])"),
}
_OPENKE_FILE_NAME = re.compile(r"(train|valid|test|triple)2id\.txt")


def _detect_triples(file: InputFile) -> Match:
    """Match any table, so that one with other columns causes an error instead of being read as prose."""
    layout = detect_known_header(file)
    if _has_sentence_as_header(file, layout):
        return Match.NO
    return Match.LIKELY if is_probably_table(file, layout) or _has_regular_edges(layout) else Match.NO


def _has_sentence_as_header(file: InputFile, layout: TableLayout) -> bool:
    """Return whether the supposed header is prose, such as "From Paris, to Rome."."""
    is_sentence = bool(layout.raw_header) and layout.raw_header[-1].endswith((".", "!", "?"))
    return is_sentence and file.suffix not in TABLE_SUFFIXES and layout.dialect.separator != "\t"


def _has_regular_edges(layout: TableLayout) -> bool:
    """Return whether the sampled rows have the same few cells, and a header or a column of relations."""
    rows = layout.sample[:-1] if len(layout.sample) > 3 else layout.sample  # The last may be truncated.
    if not rows or any(len(row) != layout.width for row in rows):
        return False
    if any(row[-1].endswith((".", ";", "!", "?")) for row in rows) and layout.dialect.separator == " ":
        return False  # Short sentences also have this shape.
    if layout.header:
        return is_edge_header(layout.raw_header)
    if layout.width not in (3, 4) or len(rows) < 2:
        return False
    profiles = profile_sample(layout)
    has_relation_names = any(profile.relation_fraction > MAJORITY for profile in profiles)
    if layout.dialect.separator == " ":
        has_symbols = any(not any(map(str.isalnum, profile.counts)) for profile in profiles[1:3])
        has_verbs = profiles[1].relation_fraction == 1 and layout.width == 3
        return len(rows) > 2 and (has_symbols or has_verbs or all(profile.is_numeric for profile in profiles))
    has_repeats = any(profile.distinct_count < len(profile.values) for profile in profiles[1:3])
    has_spaces = any(" " in cell for row in rows for cell in row)
    if layout.dialect.separator == "|":
        return has_repeats or has_relation_names
    return has_relation_names if has_spaces else has_relation_names or (has_repeats and len(rows) > 2)


def _detect_entity_table(text_role: str, file: InputFile) -> Match:
    """Match a table of ids and `text_role`, which is "label" or "description"."""
    layout = detect_known_header(file)
    if (
        not is_probably_table(file, layout)
        or is_edge_header(layout.raw_header)
        or _detect_layout_format(file)
    ):
        return Match.NO
    if layout.header and not _has_sentence_as_header(file, layout):
        columns = find_entity_columns(layout.raw_header)
        has_only_description = "description" in columns and "label" not in columns
        return Match.CERTAIN if has_only_description == (text_role == "description") else Match.NO
    texts = layout.get_sample_values(1)
    has_text_column = layout.width == 2 or 2 * len(set(texts)) > len(texts) > 2  # Relations would repeat.
    return Match.CERTAIN if has_text_column and _FILE_NAME_PATTERNS[text_role].search(file.name) else Match.NO


def _detect_layout_format(file: InputFile) -> str | None:
    """Return the format name of the published layout that `file` has, or None."""
    if map_robot_template(file):
        return "robot-template"
    if match := match_known_layout(file):
        return match.known.format
    if line_formats.is_sif(file):
        return "sif"
    return "openke" if line_formats.is_openke_list(file) else None


def _detect_published_layout(name: str, file: InputFile) -> Match:
    if name == "openke" and line_formats.is_openke_triples(file):
        # Beside the training file, subsets of the test set such as `1-n.txt` have the same layout.
        return Match.CERTAIN if _OPENKE_FILE_NAME.fullmatch(file.name) else Match.LIKELY
    return Match.CERTAIN if _detect_layout_format(file) == name else Match.NO


def _read_tables(
    text_role: str | None, files: Sequence[InputFile], options: IngestOptions, report: Report
) -> Iterator[Tables]:
    """Yield the tables of `files`. `--format triples` asserts the order of unnamed columns."""
    lists = [file for file in files if line_formats.is_openke_list(file)]
    if len(lists) == len(files):
        raise files[0].error("it only lists the names for a file of triples", "Pass train2id.txt with it.")
    is_checked = (options.format or "").lower() != "triples"
    for file in (file for file in files if file not in lists):
        table = read_table(
            file, options, report, is_checked=is_checked, text_role=text_role, companions=lists
        )
        yield from convert_table(file, table, options, report)


def _read_published_layout(
    name: str, files: Sequence[InputFile], options: IngestOptions, report: Report
) -> Iterator[Tables]:
    for file in files:
        if name not in ("sif", "openke") and _detect_layout_format(file) != name:
            raise file.error(f"it does not have the columns of {name}", "Omit --format, or pass --columns.")
    return _read_tables(None, files, options, report)


def _create_loader(
    name: str, summary: str, detect: Callable[[InputFile], Match], text_role: str | None = None
) -> Loader:
    return Loader(name, summary, detect, partial(_read_tables, text_role), accepts_table_options=True)


TRIPLES = _create_loader(
    "triples", "TSV or CSV of head, relation and tail, with a weight or truth", _detect_triples
)
LABELS = _create_loader(
    "labels", "TSV or CSV of id and label", partial(_detect_entity_table, "label"), "label"
)
DESCRIPTIONS = _create_loader(
    "descriptions",
    "TSV or CSV of id and description",
    partial(_detect_entity_table, "description"),
    "description",
)
PUBLISHED_LAYOUTS = tuple(
    Loader(
        name,
        f"Tables in the layout {name}",
        partial(_detect_published_layout, name),
        partial(_read_published_layout, name),
        accepts_table_options=True,
        is_companion=line_formats.is_openke_list,
    )
    for name in dict.fromkeys([*(known.format for known in KNOWN_LAYOUTS), "openke", "robot-template", "sif"])
)
