"""Select the sheets of a workbook that hold data, and separate each table from its titles and notes."""

import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from kgbf2.errors import InputError, suggest
from kgbf2.reading.compression import ExpansionBudget, report_damage
from kgbf2.reading.frames import TableFile, encode_lines, format_rows
from kgbf2.reading.input import InputFile
from kgbf2.reading.limits import BYTES_PER_CELL, MAX_SHEET_ROWS
from kgbf2.reading.loader import Report
from kgbf2.reading.workbooks import Sheet, open_workbook, read_cells

_DOCUMENTATION_SHEET = re.compile(
    r"read ?me|notes?|about|info(rmation)?|instructions?|legend|key|cover|(table of )?contents|summary"
    r"|overview|metadata|(data )?dictionary|change ?log|licen[cs]e|help",
    re.IGNORECASE,
)
_MAX_SIDE_NOTE_FRACTION = 0.5
"""Columns beyond an empty column are notes if they are filled in at most this fraction of the rows."""
_ROW, _COLUMN, _TEXT = pl.col("row"), pl.col("column"), pl.col("text")


def open_sheets(
    path: Path, content: bytes, sheet_names: Sequence[str], budget: ExpansionBudget, report: Report
) -> list[InputFile]:
    """Return the sheets `sheet_names` of the workbook `content` as text files, with rows as lines.

    Without `sheet_names`, return the visible sheets, except documentation if another sheet holds a table.
    """
    with report_damage(path), open_workbook(path, content, budget) as sheets:
        cells_by_name = {
            sheet.name: read_cells(_build_sheet_path(path, sheet.name), sheet, budget, report)
            for sheet in _select_sheets(path, sheets, sheet_names, report)
        }
    cells_by_name = {name: cells for name, cells in cells_by_name.items() if len(cells)}
    if not cells_by_name:
        raise InputError(path, "its sheets are empty or hidden", "Check the file, or name a --sheet.")
    note_names = [
        name
        for name, cells in cells_by_name.items()
        if _DOCUMENTATION_SHEET.fullmatch(name.strip()) or cells["row"].is_unique().all()
    ]
    if not sheet_names and len(note_names) < len(cells_by_name):
        report.skip(f"sheets of notes, unless named by --sheet ({', '.join(note_names)})", len(note_names))
        cells_by_name = {name: cells for name, cells in cells_by_name.items() if name not in note_names}
    return [_open_table(path, name, cells, budget, report) for name, cells in cells_by_name.items()]


def _select_sheets(path: Path, sheets: list[Sheet], names: Sequence[str], report: Report) -> list[Sheet]:
    """Return the `sheets` with the case-insensitive `names`, or the visible ones if `names` is empty."""
    if not names:
        hidden_names = [sheet.name for sheet in sheets if not sheet.is_visible]
        report.skip(f"hidden sheets, unless named by --sheet ({', '.join(hidden_names)})", len(hidden_names))
        return [sheet for sheet in sheets if sheet.is_visible]
    sheets_by_name = {sheet.name.casefold(): sheet for sheet in sheets}
    for name in names:
        if name.casefold() not in sheets_by_name:
            raise InputError(path, f"it has no sheet {name!r}", suggest(name, [s.name for s in sheets]))
    selected = [sheet for key, sheet in sheets_by_name.items() if key in map(str.casefold, names)]
    report.skip("sheets that --sheet does not name", len(sheets) - len(selected))
    return selected


def _build_sheet_path(path: Path, name: str) -> Path:
    return path / re.sub(r"[/\\]|^\.", "_", name)


def _open_table(
    workbook_path: Path, name: str, cells: pl.DataFrame, budget: ExpansionBudget, report: Report
) -> InputFile:
    """Return the table in `cells` (`row`, `column`, `text`) as a text file, without its empty columns."""
    path = _build_sheet_path(workbook_path, name)
    cells = _drop_notes(cells, report)
    table = cells.filter(_ROW.is_duplicated())
    if len(table):  # A title is often in column A, above a table that is indented.
        is_title = table["row"].min() > _ROW
        cells = cells.with_columns(column=pl.when(is_title).then(table["column"].min()).otherwise(_COLUMN))
    row_count = cells.select(_ROW.max()).item()
    budget.record_size((path, "grid"), BYTES_PER_CELL * cells["row"].n_unique() * cells["column"].n_unique())
    rows = cells.sort("column").pivot("column", index="row", values="text")
    lines = pl.repeat("", row_count, eager=True).scatter(rows["row"] - 1, format_rows(rows.drop("row")))
    content = encode_lines(lines)
    return TableFile(path, "utf-8", iter_chunks=lambda: [content], table_name=name)


def _drop_notes(cells: pl.DataFrame, report: Report) -> pl.DataFrame:
    """Drop the notes beside and below the table in `cells`. An empty column or row separates them from it."""
    table = cells.filter(_ROW.is_duplicated())
    if table.is_empty():
        return cells
    # A block is a run of adjacent filled columns.
    blocks = cells.select(_COLUMN.unique().sort()).with_columns(block=(_COLUMN.diff() > 1).cum_sum())
    block_cells = cells.join(blocks.fill_null(0), "column")
    block_heights = block_cells.group_by("block").agg(height=_ROW.n_unique(), start=_COLUMN.min())
    height = pl.col("height")
    main_start = pl.col("start").filter(height == height.max()).min()
    is_side_note = (pl.col("start") > main_start) & (height <= _MAX_SIDE_NOTE_FRACTION * height.max())
    main_blocks = block_heights.filter(~is_side_note)
    selected = block_cells.join(main_blocks, "block", "semi").drop("block")

    last_row = selected.filter(_ROW.is_duplicated()).select(_ROW.max()).item() or MAX_SHEET_ROWS
    if last_row + 1 not in selected["row"]:
        # A single word may be the id of a last record, whose other cells are empty.
        selected = selected.filter((last_row >= _ROW) | ~_TEXT.str.contains(" ", literal=True))
    report.skip("cells with notes beside or below the table", len(cells) - len(selected))
    return selected
