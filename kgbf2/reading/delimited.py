"""Stream a delimited table as frames of strings, with the line number of each row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import polars as pl

from kgbf2.reading.input import InputFile
from kgbf2.reading.layout import COMMENT_PREFIXES, TableDialect, TableLayout
from kgbf2.reading.limits import MAX_QUOTED_LENGTH
from kgbf2.reading.loader import Report

_MAX_STRICT_PARSER_WIDTH = 100


def read_rows(
    file: InputFile,
    layout: TableLayout,
    columns: Mapping[str, int],
    report: Report,
    blocks: Iterable[tuple[int, str]] | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield frames with `line` and `columns`, a mapping from output name to column index.

    Cells are stripped of whitespace, and empty cells are null. `blocks` replaces `file.blocks()` if the text
    needs preprocessing.
    """
    report.skip("title and comment lines", layout.title_row_count)
    report.skip("rows of units or data types", int(layout.has_units_row))
    unused = [name for index, name in enumerate(layout.header) if name and index not in columns.values()]
    report.skip(f"columns with no use here ({', '.join(unused)})", len(unused))
    if layout.raw_header:
        named = {role: layout.raw_header[index] for role, index in columns.items()}
        report.columns.setdefault(str(file.path), named)
    unclosed_record, unclosed_line = "", 0  # A record whose quoted field continues in the next block.
    for line, text in file.blocks() if blocks is None else blocks:
        if line < layout.first_line:
            *skipped_lines, text = text.split("\n", layout.first_line - line)
            line += len(skipped_lines)
        if unclosed_record:
            line, text = unclosed_line, unclosed_record + text
        if (rows := _parse_strict_csv(text, layout, columns)) is None:
            records, unclosed_record = _extract_records(text, line, layout.dialect)
            unclosed_line = line + text.count("\n") - unclosed_record.count("\n")
            rows = _parse_irregular_records(file, records, layout, columns, report)
        else:
            rows, unclosed_record = rows.with_columns(line=pl.int_range(line, line + len(rows))), ""
        if len(unclosed_record) > MAX_QUOTED_LENGTH:
            problem = f"a quote is still open after {MAX_QUOTED_LENGTH:,} characters"
            raise file.error(problem, "Close the quote, or remove it.", unclosed_line)
        rows = _select_stripped_columns(rows, columns)
        if layout.raw_header:  # Concatenated files repeat their header.
            is_header = pl.all_horizontal(
                pl.col(name).eq_missing(layout.raw_header[index]) for name, index in columns.items()
            )
            rows = filter_rows(rows, ~is_header, report, "repeats of the header")
        yield rows
    if unclosed_record:
        raise file.error("a quote is never closed", "Close it, or get the whole file again.", unclosed_line)


def read_all_rows(
    file: InputFile, layout: TableLayout, columns: Mapping[str, int], report: Report
) -> pl.DataFrame:
    """Concatenate the frames of `read_rows`."""
    empty = pl.DataFrame(schema={**dict.fromkeys(columns, pl.String), "line": pl.Int64})
    return pl.concat([empty, *read_rows(file, layout, columns, report)])


def split_records(
    file: InputFile, records: pl.DataFrame, layout: TableLayout, columns: Mapping[str, int], report: Report
) -> pl.DataFrame:
    """Like `read_rows`, for `records` with the columns `record` (ending in a newline) and `line`."""
    if (rows := _parse_strict_csv(records["record"].str.join("").item(), layout, columns)) is None:
        rows = _parse_irregular_records(file, records, layout, columns, report)
    else:
        rows = rows.with_columns(records["line"])
    return _select_stripped_columns(rows, columns)


def iter_numbered_lines(blocks: Iterable[tuple[int, str]]) -> Iterator[pl.DataFrame]:
    """Yield the `text` and `line` of the nonempty lines in each block, for files with mixed record types."""
    for first_line, block in blocks:
        lines = pl.Series([block]).str.split("\n").explode().str.strip_chars().to_frame("text")
        lines = lines.with_columns(line=pl.int_range(first_line, first_line + len(lines)))
        yield lines.filter(pl.col("text") != "")


def reject_rows(file: InputFile, rows: pl.DataFrame, is_invalid: pl.Expr, problem: str, remedy: str) -> None:
    """Raise `InputError` for the first of `rows` where `is_invalid` is true.

    `problem` is a format string over that row's cells, such as "{weight!r} is negative".
    """
    if len(invalid_rows := rows.filter(is_invalid).head(1)):
        row = invalid_rows.row(0, named=True)
        raise file.error(problem.format_map(row), remedy, row["line"])


def require_values(file: InputFile, rows: pl.DataFrame, *columns: str, remedy: str = "Fill it in.") -> None:
    """Raise `InputError` if any of `columns` contains a null."""
    for column in columns:
        if rows[column].has_nulls():
            reject_rows(file, rows, pl.col(column).is_null(), f"the {column} is empty", remedy)


def split_list_column(column: str, separators: str = "|") -> pl.Expr:
    """Split each cell of `column` at any character in `separators`, into stripped nonempty values."""
    values = pl.col(column).str.extract_all(rf"[^{separators}\s](?:[^{separators}]*[^{separators}\s])?")
    return values.fill_null([])


def filter_rows(rows: pl.DataFrame, predicate: pl.Expr, report: Report, skip_reason: str) -> pl.DataFrame:
    """Return the `rows` that satisfy `predicate`, and count the others in `report` under `skip_reason`."""
    selected = rows.filter(predicate)
    report.skip(skip_reason, len(rows) - len(selected))
    return selected


def add_missing_columns(rows: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """Add a null string column to `rows` for each of `columns` that is missing."""
    return rows.with_columns(**{name: pl.lit(None, pl.String) for name in columns if name not in rows})


def _select_stripped_columns(rows: pl.DataFrame, columns: Mapping[str, int]) -> pl.DataFrame:
    """Rename the columns of `rows` from indices to names, strip their cells, and make empty cells null."""
    cells = {name: pl.col(str(index)).str.strip_chars() for name, index in columns.items()}
    return rows.select(*(pl.when(cell != "").then(cell).alias(name) for name, cell in cells.items()), "line")


def _parse_strict_csv(text: str, layout: TableLayout, columns: Mapping[str, int]) -> pl.DataFrame | None:
    """Parse `text` with `pl.read_csv`, or return None unless it is strict CSV with one record per line.

    That reader is the fastest, but its result is undefined for other input, and it has no line numbers.
    """
    separator, quote = layout.dialect.separator, layout.dialect.quote
    quote = quote if quote in text else ""
    field = f"[^{separator}{quote}\n]*"
    # Empty rows and comments need the lenient parser, so the first field must not look like either.
    first_field = rf"[^{separator}{quote}#`\s]{field}"
    if quote:
        excluded = "\t\n" if separator == "\t" else "\n"
        until_closing_quote = f"(?:[^{quote}{excluded}]|{quote * 2})*{quote}"
        field = f"(?:{field}|{quote}{until_closing_quote})"
        first_field = rf"(?:{first_field}|{quote}[^{quote}\s]{until_closing_quote})"
    repetitions = f"{0 if layout.allows_short_rows else layout.width - 1},{layout.width - 1}"
    pattern = rf"\A(?:{first_field}(?:[{separator}]{field}){{{repetitions}}}" + "\n)+\\z"
    if layout.width > _MAX_STRICT_PARSER_WIDTH or not pl.Series([text]).str.contains(pattern).item():
        return None
    header = separator.join(map(str, range(layout.width)))
    return pl.read_csv(
        f"{header}\n{text}".encode(),
        columns=[str(index) for index in set(columns.values())],
        separator=separator,
        quote_char=quote or None,
        infer_schema=False,
    )


def _extract_records(text: str, first_line: int, dialect: TableDialect) -> tuple[pl.DataFrame, str]:
    """Return the complete records of `text` as `record` and `line`, and any unclosed last record."""
    separator, quote = dialect.separator, dialect.quote
    pattern = f"(?:{dialect.field_pattern}[{separator}])*{dialect.field_pattern}\n"
    unclosed_pattern = None
    if quote and separator in ",;|\t":
        # Try the strict pattern first, so that the lenient one never splits a correctly quoted record.
        open_field = quote + dialect.quoted_content_pattern
        unquoted_field = f"[^{separator}{quote} \n][^{separator}\n]*"
        strict_field = f" *(?:{open_field}{quote} *|{unquoted_field})?"
        pattern = f"(?:{strict_field}[{separator}])*{strict_field}\n|{pattern}"
        if separator != "\t":
            unclosed_pattern = rf"(?:{strict_field}[{separator}])* *{open_field}\z"
            pattern = f"{unclosed_pattern}|{pattern}"
    records, unclosed_record = pl.Series([text]).str.extract_all(pattern).item(), ""
    if unclosed_pattern and records.tail(1).str.contains(rf"\A{unclosed_pattern}").any():
        records, unclosed_record = records.head(-1), records[-1]
    line_counts = pl.col("record").str.count_matches("\n", literal=True).cast(pl.Int64)
    line_numbers = line_counts.cum_sum() - line_counts + first_line
    return records.to_frame("record").with_columns(line=line_numbers), unclosed_record


def _parse_irregular_records(
    file: InputFile, records: pl.DataFrame, layout: TableLayout, columns: Mapping[str, int], report: Report
) -> pl.DataFrame:
    """Split `records` with regular expressions, tolerating comments, blank rows and stray quotes."""
    dialect = layout.dialect
    separator, quote = dialect.separator, dialect.quote
    cell = pl.element().str.head(-1).str.strip_chars()
    if quote:
        is_quoted = cell.str.contains(rf"\A{quote}{dialect.quoted_content_pattern}{quote}\z")
        unquoted = cell.str.slice(1).str.head(-1).str.replace_all(quote * 2, quote, literal=True)
        cell = pl.when(is_quoted).then(unquoted).otherwise(cell)
    split_record = pl.col("record").str.extract_all(f"{dialect.field_pattern}[{separator}\n]").list.eval(cell)
    cells, cell_count = pl.col("cells"), pl.col("cell_count")
    rows = records.with_columns(cells=split_record).filter(cells.list.join("") != "")
    rows = rows.with_columns(cell_count=cells.list.len())

    has_prefix = pl.col("record").str.contains(f"^(?:{'|'.join(COMMENT_PREFIXES)})")
    is_comment = pl.col("record").str.starts_with("# ") | (
        has_prefix & (cell_count == 1) & (layout.width > 1)
    )
    rows = filter_rows(rows, ~is_comment, report, "title and comment lines")

    problem = f"the row has {{cell_count}} fields, and should have {layout.width}"
    if not layout.allows_short_rows:
        reject_rows(
            file, rows, cell_count < layout.width, problem, "The file may be truncated: get it again."
        )
    is_too_long = cells.list.slice(layout.width).list.join("") != ""
    reject_rows(file, rows, is_too_long, problem, f"Look for a stray {separator!r} or quote in it.")
    indices = set(columns.values())
    return rows.select(
        *(cells.list.get(index, null_on_oob=True).alias(str(index)) for index in indices), "line"
    )
