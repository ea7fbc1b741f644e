"""The `discover` command."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from kgbf2.cli.common import JsonOption, format_table, format_term, get_arguments, open_project, print_result

if TYPE_CHECKING:
    import polars as pl

_MAX_PRINTED_WRITTEN_ROWS = 20


def discover_phrases(
    context: typer.Context,
    top: Annotated[int, typer.Option("--top", help="The number of phrases.")] = 1000,
    kind: Annotated[str | None, typer.Option("--kind", help="Only this kind: term or synonym.")] = None,
    min_words: Annotated[
        int, typer.Option("--min-words", help="Only phrases of this many words or more.")
    ] = 1,
    branch: Annotated[
        str | None, typer.Option("--branch", help="Look for phrases like the terms below this one.")
    ] = None,
    sentences: Annotated[bool, typer.Option("--sentences", help="Print the example sentences.")] = False,
    write: Annotated[bool, typer.Option("--write", help="Put them in the review queue.")] = False,
    name: Annotated[
        str | None, typer.Option("--name", help="The model that proposes parents. By default the newest.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Find the phrases that the corpora use and the graph lacks, as new terms and new synonyms."""
    rows = open_project(context).discover(**get_arguments(context, exclude=["sentences"]))
    printed_rows = rows.head(_MAX_PRINTED_WRITTEN_ROWS) if write else rows
    lines = list(_format_examples(printed_rows) if sentences else _format_phrases(printed_rows))
    if write:
        count = len(rows.drop_nulls("relation"))
        lines.append(f"{count:,} proposals are in the queue, under the model discover. Run: kgbf2 review")
    print_result(context, (rows if sentences else rows.drop("sentences")).to_dicts(), lines)


def _format_phrases(rows: pl.DataFrame) -> Iterator[str]:
    yield from format_table(
        [
            {
                "rank": row["rank"],
                "score": row["score"],
                "mentions": row["mentions"],
                "phrase": row["phrase"] + (f" ({row['abbreviation']})" if row["abbreviation"] else ""),
                "relation": row["relation"],
                "term": format_term(row, "tail"),
            }
            for row in rows.iter_rows(named=True)
        ]
    )


def _format_examples(rows: pl.DataFrame) -> Iterator[str]:
    """Yield the table of `_format_phrases`, with each row's sentences below it."""
    header, *lines = _format_phrases(rows)
    yield header
    for line, (sentences, examples) in zip(lines, rows["sentences", "examples"].iter_rows(), strict=True):
        yield line
        for sentence, example in zip(sentences, examples, strict=True):
            yield f"      {sentence}  [{example['document']}]"
