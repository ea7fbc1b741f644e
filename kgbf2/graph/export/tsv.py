"""Export facts as TSV. The other exporters share the line writer and the list columns defined here."""

from typing import BinaryIO

import polars as pl

from kgbf2.graph.export.names import check_ids
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import TRIPLE, UNKNOWN_RELATION

_BATCH_SIZE = 100_000
SEPARATOR_PATTERN = r"[\t\n\r]"
"""Matches the characters that no TSV field can contain."""

SYNONYMS = pl.col("synonyms").list.eval(pl.element().struct.field("text")).list.unique(maintain_order=True)
"""The unique synonym strings of an entity."""
SOURCES = pl.col("sources").list.eval(pl.element().str.replace(r"^(?:[A-Za-z]:)?[/\\](?:.*[/\\])?", ""))
"""The source names of a fact. Paths are reduced to file names, because directory names may be private."""


def write_tsv(graph: Graph, file: BinaryIO, *, weights: bool) -> None:
    """Write one fact per line in a format that `ingest` reads, with a weight column if `weights` is set."""
    check_ids(graph.facts, TRIPLE, SEPARATOR_PATTERN, "TSV")
    rows = graph.facts.with_columns(pl.col("relation").replace(UNKNOWN_RELATION, ""))
    write_fields(file, rows, [*map(pl.col, TRIPLE), *([pl.col("weight")] if weights else [])])


def write_fields(file: BinaryIO, rows: pl.DataFrame, columns: list[pl.Expr]) -> None:
    """Write `columns` as tab-separated fields for each of `rows`."""
    write_lines(file, rows, pl.concat_str(map(_escape_field, columns), separator="\t"))


def write_lines(file: BinaryIO, rows: pl.DataFrame, line: pl.Expr) -> None:
    """Write the string expression `line` as one line for each of `rows`."""
    for batch in rows.iter_slices(_BATCH_SIZE):
        lines = batch.lazy().select(line).collect()
        file.write(lines.write_csv(include_header=False, quote_style="never").encode())


def _escape_field(column: pl.Expr) -> pl.Expr:
    """Format `column` as a field. Other tools ignore TSV quoting, so only values in quotes are quoted."""
    text = column.cast(pl.String).fill_null("")
    quoted = pl.format('"{}"', text.str.replace_all('"', '""'))
    return pl.when(text.str.contains(r'^".*"$')).then(quoted).otherwise(text)
