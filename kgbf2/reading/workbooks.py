"""Read the cells of Excel workbooks as text, with openpyxl for .xlsx and xlrd for .xls."""

import io
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from kgbf2.errors import InputError
from kgbf2.reading.compression import ExpansionBudget, open_zip
from kgbf2.reading.frames import format_value
from kgbf2.reading.limits import BYTES_PER_CELL, MAX_SHEET_COLUMNS, MAX_SHEET_ROWS, WRONG_FILE_REMEDY
from kgbf2.reading.loader import Report

_CELL_SCHEMA = pl.Schema({"row": pl.Int64, "column": pl.Int64, "text": pl.String})
_PRECISION_DIGITS = 15
"""Excel replaces the digits of a number after this many with zeros."""
_FIXED_WIDTH_FORMAT = re.compile(r'((?:"[^"]*"|\\.)*)(0+)(?:\.(0+))?')
_AUTOMATIC_DATE_FORMAT = re.compile(r"d+\\?-mmm|mmm\\?-yy", re.IGNORECASE)
"""The formats that Excel applies when it converts text such as SEPT2 to a date."""
_MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')
_ENCRYPTION_MARKER = "EncryptedPackage".encode("utf-16-le")


class _Cell(NamedTuple):
    """The attributes that are used of an openpyxl cell."""

    value: object
    number_format: str
    data_type: str


@dataclass(frozen=True)
class Sheet:
    """A worksheet whose cells have not been read yet."""

    name: str
    is_visible: bool
    iter_rows: Callable[[], Iterable[Iterable[Any]]]
    iter_merged_ranges: Callable[[], Iterable[tuple[int, int, int]]]
    """Yields the first column, the first row and the last row of each merged range, counted from 1."""


@contextmanager
def open_workbook(path: Path, content: bytes, budget: ExpansionBudget) -> Iterator[list[Sheet]]:
    """Yield the sheets of the workbook `content`, whose expanded size counts against `budget`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # It warns of features that it could not save.
        if content.startswith(b"PK"):
            yield _open_xlsx(path, content, budget)
        elif _ENCRYPTION_MARKER in content:
            raise InputError(path, "it is protected by a password", "Save a copy without the password.")
        else:
            yield _open_xls(content)


def read_cells(path: Path, sheet: Sheet, budget: ExpansionBudget, report: Report) -> pl.DataFrame:
    """Return the `row`, `column` (both from 1) and `text` of each filled cell of `sheet`.

    The value of a merged range is repeated in each of its rows. `path` names the sheet in messages.
    """
    cells: dict[tuple[int, int], str] = {}
    size = 0
    for row_number, row in enumerate(sheet.iter_rows(), 1):
        for column_number, cell in enumerate(row, 1):
            size += 1
            if cell.value is None:
                continue
            if cell.data_type == "e":
                report.warn(path, f"the error {cell.value} is read as an empty cell", row_number)
            elif text := _format_cell(cell, path, row_number, report).strip():
                cells[row_number, column_number] = text
                size += BYTES_PER_CELL + len(text)
            if column_number > MAX_SHEET_COLUMNS:
                raise InputError(path, f"it has over {MAX_SHEET_COLUMNS:,} columns", WRONG_FILE_REMEDY)
        if row_number > MAX_SHEET_ROWS:
            raise InputError(path, f"it has over {MAX_SHEET_ROWS:,} rows", WRONG_FILE_REMEDY)
        budget.record_size((path, "cells"), size)
    filled_rows = {row_number for row_number, _ in cells}
    for column_number, first_row, last_row in sheet.iter_merged_ranges():
        if merged_text := cells.get((first_row, column_number)):
            size += max(last_row - first_row, 0) * (BYTES_PER_CELL + len(merged_text))
            budget.record_size((path, "cells"), size)
            for row_number in filled_rows.intersection(range(first_row + 1, last_row + 1)):
                cells[row_number, column_number] = merged_text
    columns = [[row for row, _ in cells], [column for _, column in cells], list(cells.values())]
    return pl.DataFrame(columns, _CELL_SCHEMA, orient="col")


def _format_cell(cell: Any, path: Path, row_number: int, report: Report) -> str:
    """Return the text of `cell`. A number keeps the prefix and the zeros with which it is displayed."""
    value = cell.value
    if isinstance(value, str):
        return value
    if isinstance(value, date) and _AUTOMATIC_DATE_FORMAT.fullmatch(cell.number_format):
        problem = f"Excel may have converted a name, such as SEPT2, to the date {format_value(value)}"
        report.warn(path, problem, row_number)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return format_value(value)
    rounded = float(f"{value:.{_PRECISION_DIGITS}g}")
    if abs(value) >= 10**_PRECISION_DIGITS:
        if isinstance(value, int) and f"{value:.0f}" != f"{rounded:.0f}" and value % 10:
            return str(value)  # Another program wrote all of its digits.
        problem = f"the number {value} has over {_PRECISION_DIGITS} digits, so Excel has rounded it"
        raise InputError(path, problem, "Format the column as text, and enter its values again.", row_number)
    if (parts := _parse_fixed_width_format(cell.number_format)) and rounded >= 0:
        prefix, width, decimals = parts
        if float(text := f"{rounded:0{width}.{decimals}f}") == rounded:
            return prefix + text
    return format_value(rounded)


@lru_cache(maxsize=256)
def _parse_fixed_width_format(number_format: str) -> tuple[str, int, int] | None:
    """Return the literal prefix, the width and the decimal count of a format that consists of zeros.

    >>> _parse_fixed_width_format('"HP:"0000000'), _parse_fixed_width_format("000.0")
    (('HP:', 7, 0), ('', 5, 1))
    """
    if len(number_format) > 255 or not (match := _FIXED_WIDTH_FORMAT.fullmatch(number_format)):
        return None
    prefix = re.sub(r'"|\\(.)', r"\1", match[1])
    # A prefix without letters is a currency sign, and not part of an id.
    return prefix if re.search(r"\w", prefix) else "", len(number_format) - match.end(1), len(match[3] or "")


def _open_xlsx(path: Path, content: bytes, budget: ExpansionBudget) -> list[Sheet]:
    import openpyxl
    from openpyxl.utils import column_index_from_string

    def iter_rows(worksheet: Any) -> Iterable[Iterable[Any]]:
        worksheet.reset_dimensions()  # Some writers declare too small a range, which would hide cells.
        rows: Iterable[Iterable[Any]] = worksheet.iter_rows()
        return rows

    def iter_merged_ranges(worksheet: Any) -> Iterator[tuple[int, int, int]]:
        # openpyxl exposes them only in its editing mode, which creates an object for every merged cell.
        with worksheet._get_source() as source:
            for column, first_row, last_row in _MERGED_RANGE.findall(source.read()):
                yield column_index_from_string(column.decode()), int(first_row), int(last_row)

    part_sizes = [part.file_size for part in open_zip(path, io.BytesIO(content)).infolist()]
    budget.record_size((path, "parts"), sum(part_sizes))
    workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
    return [
        Sheet(
            worksheet.title,
            worksheet.sheet_state == "visible",
            partial(iter_rows, worksheet),
            partial(iter_merged_ranges, worksheet),
        )
        for worksheet in workbook.worksheets
    ]


def _open_xls(content: bytes) -> list[Sheet]:
    import xlrd

    book = xlrd.open_workbook(
        file_contents=content, formatting_info=True, ragged_rows=True, logfile=io.StringIO()
    )

    def convert_cell(cell: Any) -> _Cell:
        value = cell.value
        if cell.ctype in (xlrd.XL_CELL_EMPTY, xlrd.XL_CELL_BLANK):
            return _Cell(None, "", "")
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return _Cell(xlrd.error_text_from_code[value], "", "e")
        if cell.ctype == xlrd.XL_CELL_DATE:
            value = xlrd.xldate_as_datetime(value, book.datemode)
        elif cell.ctype == xlrd.XL_CELL_BOOLEAN:
            value = bool(value)
        return _Cell(value, book.format_map[book.xf_list[cell.xf_index].format_key].format_str or "", "")

    def iter_rows(worksheet: Any) -> Iterator[Iterable[_Cell]]:
        return (map(convert_cell, row) for row in worksheet.get_rows())

    def iter_merged_ranges(worksheet: Any) -> Iterator[tuple[int, int, int]]:
        return ((column + 1, start + 1, end) for start, end, column, _ in worksheet.merged_cells)

    return [
        Sheet(sheet.name, not sheet.visibility, partial(iter_rows, sheet), partial(iter_merged_ranges, sheet))
        for sheet in book.sheets()
    ]
