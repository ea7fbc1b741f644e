"""Commands that inspect a model."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

from kgbf2.cli.common import (
    DeviceOption,
    EncodingOption,
    JsonOption,
    ModelNameOption,
    OverwriteOption,
    SeedOption,
    format_link,
    format_table,
    get_arguments,
    open_project,
    print_result,
)
from kgbf2.errors import UsageError

ExactOption = Annotated[bool, typer.Option("--exact", help="Sum over every triple, instead of estimating.")]
IncludeTextOption = Annotated[
    bool, typer.Option("--include-text", help="Include nodes and relations that come only from text.")
]


def find_similar(
    context: typer.Context,
    term: Annotated[str, typer.Argument(help="An entity by id or label, or a word.")],
    top: Annotated[int, typer.Option("--top", help="The number of results.")] = 10,
    syntagmatic: Annotated[
        bool, typer.Option("--syntagmatic", help="Terms that co-occur with it, instead of substitutes.")
    ] = False,
    documents: Annotated[bool, typer.Option("--documents", help="Documents, from a word model.")] = False,
    include_text: IncludeTextOption = False,
    name: ModelNameOption = None,
    device: DeviceOption = "auto",
    json: JsonOption = False,
) -> None:
    """List the entities, words or documents that are most similar to a term."""
    rows = open_project(context).similar(**get_arguments(context)).to_dicts()
    print_result(context, rows, format_table([{"rank": None, "similarity": None} | row for row in rows]))


def find_typical_pairs(
    context: typer.Context,
    relation: Annotated[str | None, typer.Argument(help="By default each latent one, or else all.")] = None,
    top: Annotated[int, typer.Option("--top", help="The number of pairs per relation.")] = 10,
    name: ModelNameOption = None,
    device: DeviceOption = "auto",
    json: JsonOption = False,
) -> None:
    """List the most typical entity pairs of a relation, such as a latent one."""
    rows = open_project(context).typical_pairs(relation, top=top, name=name, device=device).to_dicts()
    print_result(context, rows, _format_pairs_by_relation(rows) if rows else format_table(rows))


def compute_likelihood(
    context: typer.Context,
    triple: Annotated[
        list[str], typer.Argument(metavar="HEAD RELATION TAIL | FILE", help="One triple, or a file of them.")
    ],
    exact: ExactOption = False,
    seed: SeedOption = 0,
    name: ModelNameOption = None,
    device: DeviceOption = "auto",
    encoding: EncodingOption = None,
    json: JsonOption = False,
) -> None:
    """Give a triple's joint and conditional probabilities under bf2's Boltzmann distribution."""
    if len(triple) not in (1, 3):
        raise UsageError(
            f"Give a head, a relation and a tail, or one file; got {len(triple)} arguments. "
            "Quote a name that has spaces."
        )
    triples = Path(triple[0]) if len(triple) == 1 else [(triple[0], triple[1], triple[2])]
    rows = (
        open_project(context)
        .likelihood(triples, encoding=encoding, exact=exact, seed=seed, name=name, device=device)
        .to_dicts()
    )
    print_result(context, rows, _format_probabilities(rows))


def sample_triples(
    context: typer.Context,
    head: Annotated[str | None, typer.Option("--head", help="Condition on this head.")] = None,
    relation: Annotated[str | None, typer.Option("--relation", help="Condition on this relation.")] = None,
    tail: Annotated[str | None, typer.Option("--tail", help="Condition on this tail.")] = None,
    count: Annotated[int, typer.Option("--count", help="The number of triples.")] = 10,
    include_text: IncludeTextOption = False,
    exact: ExactOption = False,
    seed: SeedOption = 0,
    name: ModelNameOption = None,
    device: DeviceOption = "auto",
    json: JsonOption = False,
) -> None:
    """Sample triples from bf2's Boltzmann distribution."""
    rows = open_project(context).sample(**get_arguments(context)).to_dicts()
    table_rows = [{"score": row["score"], "fact": "yes" * row["is_fact"], **format_link(row)} for row in rows]
    print_result(context, rows, format_table(table_rows))


def plot_embeddings(
    context: typer.Context,
    output: Annotated[Path, typer.Argument(help="A .png, .svg or .pdf file.")],
    colour_by: Annotated[
        str | None,
        typer.Option("--colour-by", "--color-by", help="type or branch. By default, the more informative."),
    ] = None,
    branch: Annotated[
        str | None, typer.Option("--branch", help="Only this term and its descendants.")
    ] = None,
    labels: Annotated[int, typer.Option("--labels", help="The maximum number of labels.")] = 50,
    mark: Annotated[
        list[str] | None, typer.Option("--mark", help="Highlight this term. Can be repeated.")
    ] = None,
    include_text: IncludeTextOption = False,
    seed: SeedOption = 0,
    name: ModelNameOption = None,
    overwrite: OverwriteOption = False,
    json: JsonOption = False,
) -> None:
    """Plot a 2D projection of a model's embeddings."""
    result = open_project(context).plot(**get_arguments(context, exclude=["mark"]), mark=mark or ())
    print_result(context, result, [f"Drew {result.points:,} vectors of {result.model} in {result.output}."])


def _format_pairs_by_relation(rows: list[dict[str, Any]]) -> Iterator[str]:
    for (relation, fraction), pairs in groupby(rows, lambda row: (row["relation"], row["share"])):
        yield f"{relation} ({fraction:.1%} of pairs)"
        table_rows = [
            {"score": row["score"], "head": row["head_label"], "tail": row["tail_label"]} for row in pairs
        ]
        yield from (f"  {line}" for line in format_table(table_rows))
        yield ""


def _format_probabilities(rows: list[dict[str, Any]]) -> Iterator[str]:
    titles = {
        "joint": "P(h, r, t)",
        "head_given_rest": "P(h | r, t)",
        "relation_given_rest": "P(r | h, t)",
        "tail_given_rest": "P(t | h, r)",
    }
    yield from format_table(
        [format_link(row) | {title: f"{row[key]:.3g}" for key, title in titles.items()} for row in rows]
    )
    for row in rows[:1]:
        method = (
            "summed over all triples" if row["exact"] else f"estimated, ± {row['log_partition_error']:.2g}"
        )
        yield f"log Z = {row['log_partition']:.3f} ({method}). For the probability of a link, use `score`."


def solve_analogy(
    context: typer.Context,
    a: Annotated[str, typer.Argument(help="A word, a phrase or an entity, such as big.")],
    b: Annotated[str, typer.Argument(help="Such as bigger.")],
    c: Annotated[str, typer.Argument(help="Such as deep.")],
    top: Annotated[int, typer.Option("--top", help="The number of answers.")] = 10,
    name: Annotated[str | None, typer.Option("--name", help="The word model. By default the newest.")] = None,
    json: JsonOption = False,
) -> None:
    """Solve a word analogy: A is to B as C is to what?"""
    rows = open_project(context).analogy(a, b, c, top=top, name=name).to_dicts()
    print_result(context, rows, format_table(rows))
