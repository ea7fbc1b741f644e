"""Read the small tables that users write: triples, queries, candidates and new terms."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from kgbf2.graph.schema import TRIPLE
from kgbf2.reading.columns.rows import parse_edge_rows
from kgbf2.reading.columns.table import read_table
from kgbf2.reading.containers import open_input
from kgbf2.reading.delimited import add_missing_columns, read_all_rows, require_values
from kgbf2.reading.input import InputFile
from kgbf2.reading.layout import detect_layout, find_columns
from kgbf2.reading.loader import IngestOptions, Report
from kgbf2.reading.values import COLUMN_NAMES


def read_triples(path: Path | InputFile, encoding: str | None = None) -> pl.DataFrame:
    """Return `head`, `relation`, `tail`, `weight`, `truth` and `line` for each row, with ids not normalized.

    `relation` and `weight` are null where the cell is empty. `truth` is null only if there is no such column.
    """
    file = open_input(path, encoding)
    # The caller resolves each name in the graph, which tests the column order better than statistics do.
    table = read_table(file, IngestOptions(), Report(), is_checked=False)
    batches = [
        parse_edge_rows(file, rows).select(*TRIPLE, "weight", "truth", "line")
        for rows in table.batches
        if "head" in rows
    ]
    if not any(map(len, batches)):
        raise file.error("it has no triples", "Give rows of head, relation and tail.")
    return pl.concat(batches)


def read_columns(
    path: Path | InputFile, names: Sequence[str], *, required: int, encoding: str | None = None
) -> pl.DataFrame:
    """Return the string columns `names`, and `line`. The first `required` columns must not contain nulls.

    With a header, columns are matched by name and the others are ignored. Otherwise they are read in order.
    """
    file = open_input(path, encoding)
    aliases = {name: [name, *COLUMN_NAMES.get(name, ())] for name in names}
    if len(names) == 1:
        aliases[names[0]] += [*COLUMN_NAMES["id"], "candidate", "candidates", "label", "name"]

    def is_header(cells: Sequence[str]) -> bool:
        indices = find_columns(cells, aliases).values()
        # A single letter may be an id, so at least one matching name must be longer.
        return len(indices) >= min(len(cells), len(names), 2) and any(
            len(cells[index]) > 1 for index in indices
        )

    layout = detect_layout(file, is_header, min_columns=2)
    if not layout.header or layout.dialect.separator == " ":
        layout = detect_layout(file, is_header, min_columns=min(required, 2) or 1)
    if layout.header:
        columns = find_columns(layout.header, aliases)
        if missing := [name for name in names[:required] if name not in columns]:
            raise file.error(f"the header has no column {missing[0]!r}", f"Use {', '.join(names)}.")
    else:
        layout = replace(layout, width=len(names))
        columns = {name: index for index, name in enumerate(names)}
    rows = read_all_rows(file, layout, columns, Report())
    remedy = f"Give rows of {', '.join(names)}."
    if rows.is_empty():
        raise file.error("it has no rows", remedy)
    require_values(file, rows, *names[:required], remedy=remedy)
    return add_missing_columns(rows, names).select(*names, "line")
