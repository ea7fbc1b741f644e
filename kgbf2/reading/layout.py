"""Detect the dialect, header and width of a delimited table from its first lines."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, pairwise
from typing import NamedTuple

from kgbf2.reading.input import InputFile

TABLE_SUFFIXES = (".tsv", ".csv", ".tab", ".psv")
SAMPLE_ROWS = 200
COMMENT_PREFIXES = ("#", "```")
"""A line with one of these prefixes is a comment, unless it is a complete row with an id such as `#tag`."""
_MAX_TITLE_ROWS = 20
_MAX_SPACE_SEPARATED_FIELDS = 8
"""A space is treated as the separator only if the first lines have at most this many words."""
_MAX_SAMPLE_CELLS = 100_000
_NO_SEPARATOR = "\x1f"
"""The separator of single-column tables: a control character that does not occur in text."""
_PLACEHOLDER = re.compile(r"|:?[-–—]+:?|n/?a|none|unitless|dimensionless", re.IGNORECASE)
_UNIT = r"(?:[kcmµμunp]?(?:g|m|l|s|mol|da|bp)|%|°?[cf]|min|h|days?|years?|iu)[²³23]?"
_UNIT_OR_TYPE = re.compile(
    rf"\(.*\)|\[.*\]|<\w+>|units?:?|{_UNIT}(?:/{_UNIT})*|[01]\s?(?:-|–|\.\.)\s?10*"
    r"|id|curie|iri|uri|name|text|str|string|chr|int|integer|float|double|numeric|number|count|bool|boolean",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class TableDialect:
    """The separator and the quote character of a table."""

    separator: str
    quote: str = '"'
    """The empty string if the format has no quoting."""

    @property
    def quoted_content_pattern(self) -> str:
        """The regular expression for the text between a field's quotes."""
        # Most TSV files are written without quoting, so a tab always ends a field.
        excluded = "\t" if self.separator == "\t" else "\n" if self.separator == _NO_SEPARATOR else ""
        return f"(?:[^{self.quote}{excluded}]|{self.quote * 2})*"

    @property
    def field_pattern(self) -> str:
        """The regular expression for one field. A field is quoted only if it ends with the closing quote."""
        unquoted = f"[^{self.separator}\n]*"
        if not self.quote:
            return unquoted
        padding = "" if self.separator == " " else " *"
        return f"(?:{padding}{self.quote}{self.quoted_content_pattern}{self.quote}{padding}|{unquoted})"


class _SampleRow(NamedTuple):
    line: int
    cells: list[str]
    """The cells, without trailing empty ones."""
    next_line: int

    @property
    def has_comment_prefix(self) -> bool:
        return self.cells[0].startswith(COMMENT_PREFIXES)


@dataclass(frozen=True)
class TableLayout:
    """The structure of a delimited table with `width` columns."""

    dialect: TableDialect
    width: int
    header: Sequence[str] = ()
    """The column names after `normalize_column_name`. Empty if the table has no header."""
    raw_header: Sequence[str] = ()
    """The column names as they are written in the file."""
    first_line: int = 1
    """The line number at which the data starts."""
    title_row_count: int = 0
    """The number of title and comment rows above the table."""
    has_units_row: bool = False
    """Whether a row of units or data types follows the header. It precedes `first_line`."""
    sample: Sequence[Sequence[str]] = ()
    """The first data rows."""
    allows_short_rows: bool = True
    """Whether a row may omit its last fields."""

    def get_sample_values(self, column: int) -> list[str]:
        """Return the nonempty cells of `sample` at the index `column`."""
        return [row[column] for row in self.sample if column < len(row) and row[column]]


def normalize_column_name(name: str) -> str:
    """Convert the column `name` to snake case.

    >>> normalize_column_name(" Subject ID"), normalize_column_name(":START_ID")
    ('subject_id', 'start_id')
    """
    return "_".join(re.findall(r"[^\W_]+", name.casefold()))


def find_columns(header: Sequence[str], aliases: Mapping[str, Iterable[str]]) -> dict[str, int]:
    """Map each column in `aliases` to the index in `header` of its first alias that is not yet assigned."""
    columns: dict[str, int] = {}
    for column, names in aliases.items():
        indices = (header.index(name) for name in names if name in header)
        if (index := next((index for index in indices if index not in columns.values()), None)) is not None:
            columns[column] = index
    return columns


def detect_layout(
    file: InputFile,
    is_header: Callable[[Sequence[str]], object],
    *,
    min_columns: int = 2,
    head_text: str | None = None,
) -> TableLayout:
    """Detect the layout of `file`, whose data rows have at least `min_columns` fields.

    `is_header` receives the normalized cells of a row. `head_text` replaces `file.head` if that is too short
    to contain the header.
    """

    def is_raw_header(cells: Sequence[str]) -> object:
        return is_header([normalize_column_name(cell) for cell in cells])

    return detect_text_layout(head_text or file.head, file.suffix, is_raw_header, min_columns)


def detect_text_layout(
    text: str, suffix: str, is_header: Callable[[Sequence[str]], object], min_columns: int = 2
) -> TableLayout:
    """Like `detect_layout`, for the first `text` of a file with `suffix`. `is_header` receives raw cells."""
    dialect, rows = _detect_dialect(text, suffix, min_columns > 1)
    width = _get_modal_width(_drop_prefixed_rows(rows))
    for index, row in enumerate(rows):
        if is_header(row.cells):
            header = [normalize_column_name(cell) for cell in row.cells]
            body = [
                other
                for other in rows[index:]
                if other.cells != row.cells and not _is_comment(other, len(header))
            ]
            has_units_row = _starts_with_units_row(body)
            return TableLayout(
                dialect,
                len(header),
                header,
                row.cells,
                first_line=(body[0] if has_units_row else row).next_line,
                title_row_count=index,
                has_units_row=has_units_row,
                sample=[other.cells for other in body[has_units_row:]],
            )
        if not _can_be_title(rows, index, width):
            break
    min_cells = min(min_columns, width, 2)
    data_indices = (
        index for index, row in enumerate(rows) if len(row.cells) >= min_cells and not _is_comment(row, width)
    )
    title_row_count = next(data_indices, 0)
    sample = [row.cells for row in rows[title_row_count:] if not _is_comment(row, width)]
    first_line = rows[title_row_count].line if rows else 1
    return TableLayout(dialect, width, first_line=first_line, title_row_count=title_row_count, sample=sample)


def is_probably_table(file: InputFile, layout: TableLayout) -> bool:
    """Return whether `file` has a table suffix, or has regular rows and either tabs or a header."""
    if file.suffix in TABLE_SUFFIXES:
        return True
    separator = layout.dialect.separator
    if layout.width < 2 or not (separator == "\t" or (layout.header and separator != " ")):
        return False
    # A row with an empty first cell is an indented paragraph, not a record.
    regular_row_count = sum(bool(row[0]) and 1 < len(row) <= layout.width for row in layout.sample)
    return regular_row_count >= 0.9 * len(layout.sample)


def _can_be_title(rows: Sequence[_SampleRow], index: int, width: int) -> bool:
    """Return whether `rows[index]` is narrower than `width`, is a comment, or precedes a blank line."""
    row, nearby_rows = rows[index], rows[index : min(index + 5, _MAX_TITLE_ROWS)]
    precedes_blank_line = any(below.line > above.next_line for above, below in pairwise(nearby_rows))
    return sum(map(bool, row.cells)) < width or row.has_comment_prefix or precedes_blank_line


def _starts_with_units_row(rows: Sequence[_SampleRow]) -> bool:
    """Return whether the first of `rows` has only units, data types and placeholders, unlike the others.

    In a table about units or data types, the same names recur in other rows.
    """

    def is_units_row(row: _SampleRow) -> bool:
        return all(_PLACEHOLDER.fullmatch(cell) or _UNIT_OR_TYPE.fullmatch(cell) for cell in row.cells)

    if len(rows) < 2 or len(rows[0].cells) < 2 or not is_units_row(rows[0]):
        return False
    names = {cell for cell in rows[0].cells if not _PLACEHOLDER.fullmatch(cell)}
    # Leading cells such as "C" and "m" are more likely entities than the units of a head and a tail.
    has_entities = all(re.fullmatch(_UNIT, cell, re.IGNORECASE) for cell in rows[0].cells[:2])
    return not has_entities and not any(
        is_units_row(row) or names.intersection(row.cells) for row in rows[1:]
    )


def _is_comment(row: _SampleRow, width: int) -> bool:
    return row.has_comment_prefix and (len(row.cells) != width or row.cells[0].startswith("# "))


def _drop_prefixed_rows(rows: Sequence[_SampleRow]) -> Sequence[_SampleRow]:
    """Drop the rows that have a comment prefix, unless all of them do."""
    return [row for row in rows if not row.has_comment_prefix] or rows


def _get_modal_width(rows: Sequence[_SampleRow]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=1)


@lru_cache(maxsize=4)  # Several loaders inspect each file.
def _detect_dialect(text: str, suffix: str, is_multicolumn: bool) -> tuple[TableDialect, list[_SampleRow]]:
    """Return the dialect that gives the most rows of equal width, and the sample rows of `text`.

    Tabs rarely occur by accident, so they are selected whenever they split at least half of the rows.
    """
    text = text[: text.rfind("\n") + 1] if text.count("\n") > SAMPLE_ROWS else text.removesuffix("\n") + "\n"
    separators = "\t,;|" if is_multicolumn or suffix == ".csv" else "\t"
    best, best_score = None, (0.0, 0)
    for dialect in map(TableDialect, separators):
        if dialect.separator in text:
            rows = _parse_sample_rows(text, dialect)
            data_rows = _drop_prefixed_rows(rows)
            split_rows = [row for row in data_rows if len(row.cells) > 1]
            width = _get_modal_width(split_rows)
            regular_fraction = sum(len(row.cells) == width for row in data_rows) / max(len(data_rows), 1)
            if dialect.separator == "\t" and 2 * len(split_rows) >= len(data_rows):
                return dialect, rows
            if width > 1 and (regular_fraction, width) > best_score:
                best, best_score = (dialect, rows), (regular_fraction, width)
    if best and (best_score[0] > 0.25 or suffix in TABLE_SUFFIXES):
        return best
    max_spaces = max(line.count(" ") for line in text.split("\n", 5)[:5])
    is_space_separated = is_multicolumn and max_spaces < _MAX_SPACE_SEPARATED_FIELDS
    dialect = TableDialect(" " if is_space_separated else "," if suffix == ".csv" else _NO_SEPARATOR)
    return dialect, _parse_sample_rows(text, dialect)


def _parse_sample_rows(text: str, dialect: TableDialect) -> list[_SampleRow]:
    """Parse the leading comments of `text` and up to `SAMPLE_ROWS` further nonempty rows."""
    rows: list[_SampleRow] = []
    cells: list[str] = []
    row_start_line = line = 1
    leading_comment_count = 0
    matches = re.finditer(f"({dialect.field_pattern})([{dialect.separator}\n])", text)
    for match in islice(matches, _MAX_SAMPLE_CELLS):
        cell = match[1].strip()
        if cell.startswith('"') and re.fullmatch(f'"{dialect.quoted_content_pattern}"', cell):
            cell = cell[1:-1].replace('""', '"').strip()
        cells.append(cell)
        line += match[0].count("\n")
        if match[2] == "\n":
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(_SampleRow(row_start_line, cells, line))
                if rows[-1].has_comment_prefix and leading_comment_count == len(rows) - 1:
                    leading_comment_count += 1
            if len(rows) == leading_comment_count + SAMPLE_ROWS:
                break
            cells, row_start_line = [], line
    return rows
