"""Loader for plain text. Each paragraph is a document whose id is its file name and first line number."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import Documents, IngestOptions, Match, Report
from kgbf2_loaders.corpora.batches import Document, batch_documents

_TEXT_SUFFIX = re.compile(r"|\.(txt|text|md|rst|cor|tok|tokens|raw|\d+)")
_STRUCTURED_SYNTAX = re.compile(
    r"""\A\s*(?:<[?!\w][^\n]*>|\{\s*["}]|\[\s*[\[{"])
    |^(?:@prefix\ |@base\ |PREFIX\ |Prefix[(:]|Ontology[(:]|format-version:|\[(?:Term|Typedef)\]|<\w+:\S+>\s+<
    |\w*:\w+\s+\S+\s.*\ [.;]$|<doc\ id=|INSERT\ INTO\ |CREATE\ TABLE\ )""",
    re.MULTILINE | re.VERBOSE,
)
_SENTENCE_END = re.compile(r"""[.!?:。！？।؟]["'”’)\]」]*\s*$""")
_TABLE_SEPARATORS = (r"\t", r"\|", r";\S", r"""\D,\d|,(?![\s\d]|["”'’] |$)""")
"""Patterns that occur in tables but not in prose, where a space follows every comma outside a number."""
_UNSPACED_SCRIPT = r"[\u0e00-\u109f\u1780-\u17ff\u3000-\u9fff]{8}"
_WRAP_WIDTHS = range(50, 133)


def detect_text(file: InputFile) -> Match:
    """Match only prose, so that a table or an ontology in an unsupported format is not read as a corpus."""
    if (
        not _TEXT_SUFFIX.fullmatch(file.suffix)
        or _is_binary(file.head)
        or _STRUCTURED_SYNTAX.search(file.head)
    ):
        return Match.NO
    lines = [line.strip() for line in file.head.split("\n") if line.strip()]
    if any(_matches_majority(lines, separator) for separator in _TABLE_SEPARATORS):
        return Match.NO
    if sum(bool(_SENTENCE_END.search(line)) for line in lines) * 2 > len(lines):
        return Match.POSSIBLE
    return Match.NO if _is_tabular(lines) else Match.POSSIBLE


def _is_binary(head: str) -> bool:
    """Return whether over 1% of `head` is control characters. Exported notes often contain a few."""
    return 100 * len(re.findall(r"[\x00-\x08\x0e-\x19]", head)) > len(head)


def _matches_majority(lines: list[str], pattern: str) -> bool:
    return 2 * sum(bool(re.search(pattern, line)) for line in lines) > len(lines)


def _is_tabular(lines: list[str]) -> bool:
    """Return whether most `lines` have the same small number of words, or the same number of short cells."""
    if len(lines) == 1 or _matches_majority(lines, _UNSPACED_SCRIPT):
        return False
    word_counts = [len(line.split()) for line in lines]
    cell_counts = [len(re.split("[,;] ", line)) for line in lines]
    has_short_cells = _get_dominant_value(cell_counts) > 1 and sum(word_counts) <= 4 * sum(cell_counts)
    return 0 < _get_dominant_value(word_counts) <= 5 or has_short_cells


def _get_dominant_value(values: list[int]) -> int:
    """Return the value that makes up at least 80% of `values`, or 0 if there is none."""
    return next((value for value, count in Counter(values).most_common(1) if count >= 0.8 * len(values)), 0)


def read_text(files: Sequence[InputFile], options: IngestOptions, report: Report) -> Iterator[Documents]:
    """Yield the paragraphs of `files`. Ids use paths relative to the files' common directory."""
    directory = Path(os.path.commonpath([file.path.resolve().parent for file in files]))
    documents = (
        document
        for file in files
        for document in _read_paragraphs(file, file.path.resolve().relative_to(directory).as_posix())
    )
    return batch_documents(documents, report)


def _read_paragraphs(file: InputFile, name: str) -> Iterator[Document]:
    if _is_binary(file.head):
        raise file.error("it is not text", "If it is UTF-16, pass --encoding utf-16le.")
    width = _detect_wrap_width(file.head)
    first_line_number, lines = 0, list[str]()
    for line_number, line in file.lines():
        # The previous line was wrapped if this line's first word would not fit on it, within 10 characters.
        if lines and not (
            width and line.strip() and len(lines[-1]) + len(line.split(None, 1)[0]) >= width - 10
        ):
            yield f"{name}:{first_line_number}", " ".join(lines)
            lines = []
        if line.strip():
            first_line_number = first_line_number if lines else line_number
            lines.append(line)
    if lines:
        yield f"{name}:{first_line_number}", " ".join(lines)


def _detect_wrap_width(head: str) -> int | None:
    """Return the column at which `head` is hard-wrapped, or None if each line is a paragraph."""
    continued = [line for line, next_line in pairwise(head.split("\n")) if line.strip() and next_line.strip()]
    if not continued:
        return None
    width = sorted(map(len, continued))[len(continued) * 19 // 20]  # The 95th percentile.
    wrapped_count = sum(len(line) > width - 15 and not _SENTENCE_END.search(line) for line in continued)
    return width if width in _WRAP_WIDTHS and 2 * wrapped_count > len(continued) else None
