"""Present data frames and Parquet files as tab-separated text, so that every table loader can read them."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import date, datetime, time
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from kgbf2.errors import InputError
from kgbf2.reading.compression import ExpansionBudget, report_damage
from kgbf2.reading.input import InputFile
from kgbf2.reading.limits import BYTES_PER_CELL

TABLE_SUFFIX = ".tsv"
_FRAME_CLASSES = {"polars.DataFrame", "polars.LazyFrame", "pandas.DataFrame", "pyarrow.Table"}
_FIRST_SLICE_ROWS, _MAX_SLICE_ROWS = 1 << 12, 1 << 20
"""The first slice is small, because format detection reads only the start of a table."""
_DEFAULT_COLUMN_NAME = re.compile(r"(?:column_?|_c|f)?\d+")
_PANDAS_INDEX_NAME = re.compile(r"__index_level_\d+__")
_MAX_EXACT_INTEGER = 2**53
_frame_numbers = count(1)


@dataclass(frozen=True, kw_only=True)
class TableFile(InputFile):
    """A binary table as UTF-8 text, with one line for each of its rows and tabs between the cells."""

    iter_chunks: Callable[[], Iterable[bytes]] = field(compare=False)
    table_name: str
    """The name of the sheet, or the stem of the file."""

    @property
    def name(self) -> str:
        return self.table_name.lower() + TABLE_SUFFIX

    def open(self) -> AbstractContextManager[BinaryIO]:
        return io.BufferedReader(_ChunkReader(self.iter_chunks()))


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._chunk = filter(None, chunks), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if byte_count := self._chunk.readinto(buffer):
            return byte_count
        self._chunk = io.BytesIO(next(self._chunks, b""))
        return self._chunk.readinto(buffer)


def is_data_frame(value: object) -> bool:
    """Return whether `value` is a Polars or pandas frame or an Arrow table, without importing pandas."""
    return bool(_FRAME_CLASSES & _get_class_names(value))


def open_data_frame(frame: Any) -> InputFile:
    """Return `frame`, for which `is_data_frame` is true, as a text file."""
    if "pandas.DataFrame" in _get_class_names(frame):
        frame = _convert_pandas_frame(frame)
    elif not isinstance(frame, pl.DataFrame | pl.LazyFrame):
        frame = pl.DataFrame(frame)
    # Files are told apart by their paths.
    path = Path(f"<data frame {next(_frame_numbers)}>")
    return _open_frame(path, "frame", frame.lazy().collect().lazy(), None)


def open_parquet(path: Path, source: Path | bytes, budget: ExpansionBudget) -> InputFile:
    """Return the Parquet file `source` as a text file named `path`, whose size counts against `budget`."""
    import pyarrow.parquet

    with report_damage(path):
        metadata = pyarrow.parquet.read_metadata(io.BytesIO(source) if isinstance(source, bytes) else source)
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        size = sum(chunk.total_uncompressed_size + BYTES_PER_CELL * chunk.num_values for chunk in chunks)
        budget.record_size((path, "cells"), size)
        frame = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        return _open_frame(path, Path(InputFile(path).name).stem, frame, budget)


def format_value(value: object) -> str:
    """Return the text of one cell, as `_format_column` does for a column.

    >>> format_value(7.0), format_value(0.5), format_value(True), format_value(datetime(2020, 1, 2))
    ('7', '0.5', 'true', '2020-01-02')
    """
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer() and abs(value) <= _MAX_EXACT_INTEGER:
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, list | tuple):
        return "|".join(map(format_value, value))
    return "" if value is None else str(value)


def format_rows(cells: pl.DataFrame) -> pl.Series:
    """Return one line of tab-separated text, without a newline, for each row of the strings `cells`."""
    cell = pl.all().fill_null("").str.replace_all(r"[\t\r\n]+", " ")
    quoted = '"' + cell.str.replace_all('"', '""', literal=True) + '"'
    # Unquoted, such a cell would be read as a comment or a byte-order mark, or be split in a single column.
    needs_quotes = cell.str.contains('"|^[#`\ufeff]' + ("|[,;| ]" if cells.width == 1 else ""))
    escaped = cells.select(pl.when(needs_quotes).then(quoted).otherwise(cell).name.keep())
    return escaped.select(pl.concat_str(pl.all(), separator="\t")).to_series()


def encode_lines(lines: pl.Series) -> bytes:
    """Return `lines` in UTF-8, each followed by a newline."""
    data: bytes = pl.concat([lines, pl.Series([""])]).str.join("\n").cast(pl.Binary).item()
    return data


def _open_frame(path: Path, name: str, frame: pl.LazyFrame, budget: ExpansionBudget | None) -> InputFile:
    schema = frame.collect_schema()
    names = [name for name in schema if not _PANDAS_INDEX_NAME.fullmatch(name)]
    if not names:
        raise InputError(path, "it has no columns", "Give a table with rows of head, relation and tail.")
    has_header = not all(map(_DEFAULT_COLUMN_NAME.fullmatch, names))
    columns = [pl.nth(index) for index, name in enumerate(schema) if name in names]
    header = pl.DataFrame([names], orient="row")

    def iter_chunks() -> Iterator[bytes]:
        if has_header:
            yield encode_lines(format_rows(header))
        offset, slice_rows, text_size = 0, _FIRST_SLICE_ROWS, 0
        with report_damage(path):
            while len(rows := frame.select(columns).slice(offset, slice_rows).collect()):
                if budget:  # Repeated values share their memory until they are formatted.
                    text_size += sum(map(_measure_text, rows))
                    budget.record_size((path, "text"), text_size)
                yield encode_lines(format_rows(pl.DataFrame([_format_column(column) for column in rows])))
                offset, slice_rows = offset + len(rows), min(16 * slice_rows, _MAX_SLICE_ROWS)

    return TableFile(path, "utf-8", has_header=has_header, iter_chunks=iter_chunks, table_name=name)


def _measure_text(column: pl.Series) -> int:
    """Return the number of bytes in the strings of `column`, including nested ones."""
    if isinstance(column.dtype, pl.List | pl.Array):
        return _measure_text(column.explode())
    if isinstance(column.dtype, pl.Struct):
        return sum(map(_measure_text, column.struct.unnest()))
    if isinstance(column.dtype, pl.Categorical | pl.Enum):
        return int(column.cat.len_bytes().cast(pl.Int64).sum())
    if isinstance(column.dtype, pl.String | pl.Binary):
        return int(column.cast(pl.Binary).bin.size().cast(pl.Int64).sum())
    return 0


def _format_column(column: pl.Series) -> pl.Series:
    """Convert `column` to strings. Whole numbers have no decimals, and list items are joined by `|`."""
    dtype = column.dtype
    if dtype.is_float():  # pandas stores an integer column with missing values as floats.
        column = column.fill_nan(None)
        is_whole = (column == column.floor()) & (column.abs() <= _MAX_EXACT_INTEGER)
        return column.cast(pl.Int64, strict=False).cast(pl.String).zip_with(is_whole, column.cast(pl.String))
    if isinstance(dtype, pl.Datetime):
        return column.dt.to_string("%Y-%m-%dT%H:%M:%S%.f").str.strip_suffix("T00:00:00")
    if isinstance(dtype, pl.Duration):
        return column.dt.to_string()
    if isinstance(dtype, pl.List | pl.Array) and not pl.Series(dtype=dtype.inner).dtype.is_nested():
        return column.cast(pl.List(pl.String)).list.join("|")
    if dtype.is_nested():
        return pl.select(pl.struct(column).struct.json_encode()).to_series()
    if isinstance(dtype, pl.Binary):
        try:
            return column.cast(pl.String)  # Older writers store strings as binary.
        except pl.exceptions.PolarsError:
            return column.bin.encode("hex")
    if isinstance(dtype, pl.Object):
        return pl.Series(column.name, map(format_value, column), pl.String)
    return column.cast(pl.String)


def _convert_pandas_frame(frame: Any) -> pl.DataFrame:
    """Convert a pandas `frame`. A named index becomes a column, and an object column may mix types."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    names = [str(name) for name in frame.columns]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise InputError("The data frame", f"it has two columns named {duplicates[0]!r}", "Rename one.")
    columns = []
    for name, (_, column) in zip(names, frame.items(), strict=True):
        if column.dtype == object:
            column = column.map(format_value, na_action="ignore").astype("string")
        columns.append(pl.Series(name, column))
    return pl.DataFrame(columns)


def _get_class_names(value: object) -> set[str]:
    return {f"{cls.__module__.partition('.')[0]}.{cls.__name__}" for cls in type(value).__mro__}
