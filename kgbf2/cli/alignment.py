"""The `align` command."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from kgbf2.cli.common import DeviceOption, JsonOption, format_link, get_arguments, open_project, print_result
from kgbf2.cli.tables import format_table

if TYPE_CHECKING:
    import polars as pl

_MAX_PRINTED_WRITTEN_ROWS = 20


def align_vocabularies(
    context: typer.Context,
    source: Annotated[str, typer.Argument(help="The vocabulary of the heads: a source or an id prefix.")],
    target: Annotated[str, typer.Argument(help="The vocabulary of the tails.")],
    top: Annotated[
        int | None, typer.Option("--top", help="List this many ranked candidates for each term instead.")
    ] = None,
    relations: Annotated[
        list[str] | None, typer.Option("--relations", help="Only these of exact, broad and narrow.")
    ] = None,
    many: Annotated[bool, typer.Option("--many", help="Let a term have several exact matches.")] = False,
    encoder: Annotated[
        str | None, typer.Option("--encoder", help="A sentence-transformers model that also compares labels.")
    ] = None,
    write: Annotated[bool, typer.Option("--write", help="Put the mappings in the review queue.")] = False,
    device: DeviceOption = "auto",
    json: JsonOption = False,
) -> None:
    """Map the terms of one vocabulary to those of another. It needs no model and no known mappings."""
    rows = open_project(context).align(**get_arguments(context))
    print_result(context, rows.to_dicts(), _format_mappings(rows, is_written=write))


def _format_mappings(rows: pl.DataFrame, *, is_written: bool) -> Iterator[str]:
    printed = rows.head(_MAX_PRINTED_WRITTEN_ROWS) if is_written else rows
    has_conflicts = printed["conflict"].count() > 0
    yield from format_table(
        [
            {"rank": row["rank"], "probability": row["probability"], **format_link(row)}
            | ({"conflict": row["conflict"]} if has_conflicts else {})
            for row in printed.iter_rows(named=True)
        ]
    )
    if len(rows):
        counts = rows["relation"].value_counts(sort=True).rows()
        summary = ", ".join(f"{count:,} {relation}" for relation, count in counts)
        yield f"Wrote {summary}. Review them with: kgbf2 review" if is_written else f"Found {summary}."
