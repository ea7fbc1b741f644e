"""Commands that predict and score links."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kgbf2.cli.common import (
    DeviceOption,
    EncodingOption,
    JsonOption,
    ModelNameOption,
    format_link,
    format_table,
    format_term,
    get_arguments,
    open_project,
    print_result,
)

if TYPE_CHECKING:
    import polars as pl

RelationOption = Annotated[str | None, typer.Option("--relation", help="The relation.")]
TopOption = Annotated[int, typer.Option("--top", help="The number of answers per query.")]
_MAX_PRINTED_WRITTEN_ROWS = 20


def _build_filter_option(flag: str, help: str) -> Any:
    return typer.Option(flag, help=help, rich_help_panel="Filters")


def score_triples(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="Rows of head, relation and tail.")],
    name: ModelNameOption = None,
    device: DeviceOption = "auto",
    encoding: EncodingOption = None,
    json: JsonOption = False,
) -> None:
    """Score given triples. Higher is more plausible."""
    rows = open_project(context).score(file, name=name, device=device, encoding=encoding).to_dicts()
    print_result(context, rows, format_table(rows))


def predict_links(
    context: typer.Context,
    head: Annotated[str | None, typer.Option("--head", help="The head, by id or label.")] = None,
    relation: RelationOption = None,
    tail: Annotated[str | None, typer.Option("--tail", help="The tail, by id or label.")] = None,
    queries: Annotated[Path | None, typer.Option("--queries", help="Rows of head and relation.")] = None,
    top: TopOption = 10,
    limit: Annotated[
        int | None, typer.Option("--limit", help="Keep only the best overall: in bulk, 10,000.")
    ] = None,
    write: Annotated[bool, typer.Option("--write", help="Store them as PREDICTED edges.")] = False,
    search: Annotated[
        str, typer.Option("--search", help="exact, approximate, or auto: exact if under an hour.")
    ] = "auto",
    relations: Annotated[
        list[str] | None, _build_filter_option("--relations", "Only these relations, separated by commas.")
    ] = None,
    exclude_relations: Annotated[
        list[str] | None, _build_filter_option("--exclude-relations", "All relations but these.")
    ] = None,
    head_type: Annotated[str | None, _build_filter_option("--head-type", "Only heads of this type.")] = None,
    tail_type: Annotated[str | None, _build_filter_option("--tail-type", "Only tails of this type.")] = None,
    branch: Annotated[
        str | None, _build_filter_option("--branch", "Only answers below this term; in bulk, only heads.")
    ] = None,
    candidates: Annotated[
        Path | None, _build_filter_option("--candidates", "Only the answers that this file lists.")
    ] = None,
    include_text: Annotated[
        bool, _build_filter_option("--include-text", "Also words and text relations.")
    ] = False,
    unfiltered: Annotated[
        bool, _build_filter_option("--unfiltered", "Also implied and contradictory links.")
    ] = False,
    name: ModelNameOption = None,
    device: DeviceOption = "auto",
    encoding: EncodingOption = None,
    json: JsonOption = False,
) -> None:
    """Predict links that the graph lacks. With no head or tail, every entity is queried."""
    rows = open_project(context).predict(**get_arguments(context))
    lines = (
        [*_format_links(rows.head(_MAX_PRINTED_WRITTEN_ROWS)), f"Wrote {len(rows):,} PREDICTED edges."]
        if write
        else _format_links(rows)
    )
    print_result(context, rows.to_dicts(), lines)


def place_terms(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="Rows of id, label and description.")],
    relation: RelationOption = None,
    top: TopOption = 10,
    links: Annotated[Path | None, typer.Option("--links", help="Known triples of the new terms.")] = None,
    children: Annotated[
        bool, typer.Option("--children", help="Find the existing terms that belong below them.")
    ] = False,
    positions: Annotated[
        bool, typer.Option("--positions", help="Find whole positions: a parent and a child.")
    ] = False,
    name: ModelNameOption = None,
    device: DeviceOption = "auto",
    encoding: EncodingOption = None,
    json: JsonOption = False,
) -> None:
    """Find parents, children or other links for terms that the model has never seen."""
    rows = open_project(context).place(file, links=links, **get_arguments(context, exclude=["file", "links"]))
    print_result(context, rows.to_dicts(), _format_positions(rows) if positions else _format_links(rows))


def _format_links(rows: pl.DataFrame) -> Iterator[str]:
    metric = "score" if rows["probability"].has_nulls() else "probability"
    has_moves = rows["replaces"].count() > 0
    has_entailed = rows["entailed"].any()
    yield from format_table(
        [
            {"rank": row["rank"], metric: row[metric], **format_link(row)}
            | ({"replaces": row["replaces_label"]} if has_moves else {})
            | ({"entailed": "yes" if row["entailed"] else None} if has_entailed else {})
            for row in rows.iter_rows(named=True)
        ]
    )
    if has_entailed:
        yield "An entailed link follows from the ontology's axioms, so a reasoner would infer it."
    if has_moves:
        yield "`kgbf2 decide HEAD RELATION TAIL move` accepts a link and removes the ones that it replaces."


def _format_positions(rows: pl.DataFrame) -> Iterator[str]:
    yield from format_table(
        [
            {"rank": row["rank"], "score": row["score"]}
            | {role: format_term(row, role) or "(none)" for role in ("term", "parent", "child")}
            for row in rows.iter_rows(named=True)
        ]
    )
