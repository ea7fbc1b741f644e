"""Commands that compare models with each other, or evaluate one against a later release."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from kgbf2.cli.common import (
    DeviceOption,
    EncodingOption,
    JsonOption,
    OverwriteOption,
    SeedOption,
    format_table,
    get_arguments,
    open_project,
    parse_settings,
    print_result,
)
from kgbf2.cli.tables import sanitize_text
from kgbf2.experiments import summary
from kgbf2.experiments.results import (
    DEFAULT_MODELS,
    DEFAULT_TIME_LIMIT,
    LINK_KINDS,
    Backtest,
    Comparison,
    Recall,
)
from kgbf2.project import Project

log = logging.getLogger(__name__)

EpochsOption = Annotated[int | None, typer.Option("--epochs", help="The maximum number of epochs.")]
DimOption = Annotated[int | None, typer.Option("--dim", help="The embedding dimension.")]
SettingsOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Any other setting.")
]
_MAX_PRINTED_RELATIONS = 15


def compare_models(
    context: typer.Context,
    models: Annotated[
        str,
        typer.Option("--models", help="Model families, each with optional settings: bf2:words=false,transe."),
    ] = DEFAULT_MODELS,
    valid: Annotated[
        Path | None, typer.Option("--valid", help="Validation triples. By default, held-out facts.")
    ] = None,
    test: Annotated[
        Path | None, typer.Option("--test", help="Test triples, with a truth column for classification.")
    ] = None,
    time_limit: Annotated[
        float, typer.Option("--time-limit", help="Seconds of training for each model.")
    ] = DEFAULT_TIME_LIMIT,
    report: Annotated[
        Path | None,
        typer.Option("--report", help="The HTML report. By default comparison.html in the workspace."),
    ] = None,
    overwrite: OverwriteOption = False,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    epochs: EpochsOption = None,
    dim: DimOption = None,
    overrides: SettingsOption = None,
    encoding: EncodingOption = None,
    json: JsonOption = False,
) -> None:
    """Train several models on one split and one time budget, and compare them. None is saved."""
    options: dict[str, Any] = get_arguments(context, exclude=["overrides"]) | parse_settings(
        context, Project.compare
    )
    comparison = open_project(context).compare(**options)
    if context.obj.json:
        for line in (*summary.iter_caveats(comparison), f"Report: {comparison.report}"):
            log.info("%s", sanitize_text(line))
    print_result(context, comparison.rows, _format_comparison(comparison))


def run_backtest(
    context: typer.Context,
    old: Annotated[Path, typer.Argument(help="The release to train on.")],
    new: Annotated[Path, typer.Argument(help="A later release.")],
    links: Annotated[bool, typer.Option("--links", help="Also list each added link with its rank.")] = False,
    format: Annotated[str | None, typer.Option("--format", help="The format, if it is not detected.")] = None,
    transitive: Annotated[
        list[str] | None,
        typer.Option("--transitive", metavar="RELATION", help="Declare this relation transitive."),
    ] = None,
    model: Annotated[str, typer.Option("--model", help="The model family.")] = "bf2",
    encoder: Annotated[
        str | None, typer.Option("--encoder", help="A sentence encoder, as for `train`.")
    ] = None,
    time_limit: Annotated[
        float | None, typer.Option("--time-limit", help="Train for about this many seconds.")
    ] = None,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    epochs: EpochsOption = None,
    dim: DimOption = None,
    overrides: SettingsOption = None,
    encoding: EncodingOption = None,
    json: JsonOption = False,
) -> None:
    """Train on an old release, and measure its recall of the links that a later release added."""
    options = get_arguments(context, exclude=["links", "format", "encoding", "transitive", "overrides"])
    options |= parse_settings(context, Project.backtest)
    result = Project.backtest(
        reading={"format": format, "encoding": encoding, "transitive": transitive or ()}, **options
    )
    print_result(context, result, _format_backtest(result, with_links=links))


def _format_comparison(comparison: Comparison) -> Iterator[str]:
    split, rows, main_metric = (
        comparison.split,
        summary.get_successful_rows(comparison),
        comparison.figures[0],
    )
    yield (
        f"{split.train:,} training facts, {split.valid:,} validation triples, {split.test:,} test triples, "
        f"and up to {comparison.time_limit:g} s a model. In brackets: 95% confidence intervals."
    )
    yield ""
    yield from format_table(
        [
            {"model": row.model, "also uses": ", ".join(row.uses)}
            | {
                summary.METRIC_TITLES[metric]: summary.format_metric(row, metric)
                for metric in comparison.figures
            }
            | {"train s": round(row.train_seconds or 0), "test s": round(row.test_seconds or 0)}
            | {"peak MB": row.peak_memory_mb and round(row.peak_memory_mb)}
            for row in rows
        ]
    )
    yield ""
    by_relation = list(zip(*(row.relations for row in rows), strict=True))
    yield from format_table(
        [
            {
                f"{summary.METRIC_TITLES[main_metric]} by relation": cells[0].relation,
                "triples": cells[0].triples,
            }
            | {
                row.model: summary.format_metric(cell, main_metric, 2)
                for row, cell in zip(rows, cells, strict=True)
            }
            for cells in by_relation[:_MAX_PRINTED_RELATIONS]
        ]
    )
    if omitted := by_relation[_MAX_PRINTED_RELATIONS:]:
        yield f"and {len(omitted):,} more in the report."
    yield from ("", summary.format_conclusion(comparison), *summary.iter_caveats(comparison))
    yield f"Report: {comparison.report}"


def _format_recall(title: str, rows: list[Recall], names: Mapping[str, str]) -> Iterator[str]:
    yield ""
    yield from format_table(
        [
            {title: names.get(row.kind, row.kind), "added": row.links, "method": row.method}
            | {"rank 1": row.top_1, "top 10": row.top_10, "top 100": row.top_100, "MRR": row.mrr}
            | {"95% interval": "{:.3f}-{:.3f}".format(*row.mrr_interval)}
            for row in rows
        ]
    )


def _format_backtest(result: Backtest, *, with_links: bool) -> Iterator[str]:
    if with_links:
        yield from format_table(
            [
                {"link": LINK_KINDS[link.kind], "head": link.head_label, "relation": link.relation}
                | {"tail": link.tail_label, result.model: link.rank, "lexical": link.lexical_rank}
                for link in result.links
            ]
        )
        yield ""
    top_10_count = sum(row.top_10 for row in result.recall if row.method == result.model)
    yield (
        f"Curators added {result.added:,} links and {result.new_terms:,} terms. Asked about each term, "
        f"{result.model} had {top_10_count:,} of the links "
        f"({top_10_count / result.added:.0%}) in its first ten."
    )
    yield from _format_recall("link", result.recall, LINK_KINDS)
    for title, rows in (("edit", result.recall_by_edit), ("relation", result.recall_by_relation)):
        if len({row.kind for row in rows}) > 1:
            largest_first = sorted(rows, key=lambda row: -row.links)
            yield from _format_recall(title, largest_first[: 2 * _MAX_PRINTED_RELATIONS], {})
            if len(rows) > 2 * _MAX_PRINTED_RELATIONS:
                yield f"--json lists all {len(rows) // 2:,} relations."
    if result.bulk:
        yield ""
        yield f"Of the {result.bulk[0].links:,} between old terms, one run over the whole old release held:"
        yield from format_table(
            [
                {"method": row.method, "in its first 100 rows": row.first_100}
                | {"1,000": row.first_1000, "10,000": row.first_10000}
                for row in result.bulk
            ]
        )
    yield ""
    counts = {
        "Not counted, since the old release implied them": result.already_implied,
        "Counted as missed, since a filter bars them or their relation is new": result.barred,
        "Replaced or merged ids that were followed": result.followed_ids,
    }
    yield from (f"{text}: {count:,}." for text, count in counts.items() if count)
    yield f"Training took {result.train_seconds:.0f} s."
