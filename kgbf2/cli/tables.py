"""Text tables that fit the terminal.

They do not use `rich.table`, which needs seconds for the 10,000 rows of a bulk prediction.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import msgspec
from rich.cells import cell_len, chop_cells

from kgbf2.utils.terminal import get_terminal_width

_CONTROL_CHARACTERS = dict.fromkeys((*range(32), *range(127, 160)), " ")
_SEPARATOR = "  "
_MAX_PADDED_WIDTH = 60
"""Without a terminal, a longer cell shifts the rest of its row instead of widening its column."""
_MIN_WRAPPED_WIDTH = 12
_MAX_UNBROKEN_WIDTH = 30
"""A longer word, such as an IRI, may be split across lines."""


@dataclass
class _Column:
    cells: list[str]
    """The header, and then one cell per row."""
    is_numeric: bool
    width: int

    def pad_cell(self, cell: str) -> str:
        padding = " " * (self.width - cell_len(cell))
        return padding + cell if self.is_numeric else cell + padding

    def get_min_width(self) -> int:
        """Return the smallest width at which the wrapped cells are readable."""
        word_width = max((cell_len(word) for cell in self.cells for word in cell.split()), default=0)
        floor = 1 if self.is_numeric else _MIN_WRAPPED_WIDTH
        return min(self.width, max(floor, min(word_width, _MAX_UNBROKEN_WIDTH)))


def sanitize_text(text: str) -> str:
    """Replace the control characters in `text`, which a terminal would interpret, with spaces."""
    return text.translate(_CONTROL_CHARACTERS)


def format_table(rows: Sequence[Mapping[str, Any]], *, indent: int = 0) -> Iterator[str]:
    """Yield a header and `rows` as aligned lines, with numeric columns right-aligned.

    On a terminal, cells are wrapped so that the lines fit after the caller indents them by `indent`. If the
    columns cannot fit, each row is a block of one line per column. In a pipe, each row is one line.
    """
    if not rows:
        yield "No rows."
        return
    columns = []
    for name in rows[0]:
        values = [row[name] for row in rows]
        cells = [sanitize_text(cell) for cell in (name, *map(_format_cell, values))]
        is_numeric = all(isinstance(value, int | float | None) for value in values)
        columns.append(_Column(cells, is_numeric, max(map(cell_len, cells))))
    if (terminal_width := get_terminal_width()) is None:
        for column in columns:
            column.width = min(column.width, _MAX_PADDED_WIDTH)
    elif not _shrink_columns(columns, terminal_width - indent):
        yield from _format_blocks(columns, terminal_width - indent)
        return
    for row_cells in zip(*(column.cells for column in columns), strict=True):
        cell_lines = [
            _wrap_cell(cell, column.width) if terminal_width else [cell]
            for column, cell in zip(columns, row_cells, strict=True)
        ]
        for line_cells in zip_longest(*cell_lines, fillvalue=""):
            yield _SEPARATOR.join(map(_Column.pad_cell, columns, line_cells)).rstrip()


def _shrink_columns(columns: list[_Column], table_width: int) -> bool:
    """Narrow the widest `columns` until they fit `table_width`. Return False if they cannot."""
    available_width = table_width - len(_SEPARATOR) * (len(columns) - 1)
    if sum(column.width for column in columns) <= available_width:
        return True
    min_widths = [column.get_min_width() for column in columns]
    for limit in range(available_width, 0, -1):
        widths = [max(min(column.width, limit), low) for column, low in zip(columns, min_widths, strict=True)]
        if sum(widths) <= available_width:
            for column, width in zip(columns, widths, strict=True):
                column.width = width
            return True
    return False


def _format_blocks(columns: list[_Column], table_width: int) -> Iterator[str]:
    """Yield each row as a block of `header  value` lines, without the empty values."""
    header_width = min(max(cell_len(column.cells[0]) for column in columns), table_width // 3)
    header_column = _Column([], is_numeric=False, width=max(header_width, 2))
    value_width = max(table_width - header_column.width - len(_SEPARATOR), 2)
    for row_index in range(1, len(columns[0].cells)):
        if row_index > 1:
            yield ""
        for column in columns:
            if cell := column.cells[row_index]:
                header_lines = _wrap_cell(column.cells[0], header_column.width)
                for header, value in zip_longest(header_lines, _wrap_cell(cell, value_width), fillvalue=""):
                    yield (header_column.pad_cell(header) + _SEPARATOR + value).rstrip()


def _wrap_cell(cell: str, width: int) -> list[str]:
    if cell_len(cell) <= width:
        return [cell]
    lines: list[str] = []  # `textwrap` counts characters, but a CJK character is two columns wide.
    for word in cell.split():
        if lines and cell_len(lines[-1]) + 1 + cell_len(word) <= width:
            lines[-1] += " " + word
        else:
            lines += chop_cells(word, width)
    return lines


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    if isinstance(value, list | dict):
        return msgspec.json.encode(value).decode()
    return "" if value is None else str(value)
