"""Commands that train, import and evaluate models."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec import structs

from kgbf2.cli.common import (
    DeviceOption,
    EncodingOption,
    JsonOption,
    ModelNameOption,
    SeedOption,
    format_table,
    get_arguments,
    open_project,
    parse_settings,
    print_result,
)
from kgbf2.models.metrics import ClassificationMetrics, RankingMetrics, RelationMetrics
from kgbf2.project import Project
from kgbf2.training.options import CHECKPOINT_SECONDS
from kgbf2.word_vectors.metrics import SimilarityMetrics, WordMetrics

_SETTINGS_PANEL = "Settings (by default, chosen for the graph)"
_MAX_PRINTED_RELATIONS = 20
_FEW_TRIPLES = 1000
"""A metric from fewer triples than this is printed with its confidence interval."""


def _build_setting_option(flag: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(flag, help=help, metavar=metavar, rich_help_panel=_SETTINGS_PANEL, show_default=False)


def train_model(
    context: typer.Context,
    model: Annotated[
        str,
        typer.Option(
            "--model",
            help="bf2; a PyKEEN model such as transe; or pdc, hdc, cbow, skipgram or pv-dbow for words.",
        ),
    ] = "bf2",
    name: Annotated[
        str | None, typer.Option("--name", help="The name to save it as. Replaces a model of that name.")
    ] = None,
    preset: Annotated[
        str | None, typer.Option("--preset", help="`paper`: the published settings of bf2, PDC or HDC.")
    ] = None,
    valid: Annotated[
        Path | None, typer.Option("--valid", help="Validation triples. By default, held-out facts.")
    ] = None,
    relations: Annotated[
        list[str] | None,
        typer.Option(
            "--relations",
            metavar="R1,R2",
            help="The relations to predict and validate on. The others are context.",
        ),
    ] = None,
    exclude_relations: Annotated[
        list[str] | None,
        typer.Option("--exclude-relations", metavar="R1,R2", help="Leave these relations out of training."),
    ] = None,
    start_from: Annotated[str | None, typer.Option("--from", help="Continue training this model.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Resume an interrupted run.")] = False,
    checkpoint_every: Annotated[
        float, typer.Option("--checkpoint-every", min=0, help="Seconds between the checkpoints for --resume.")
    ] = CHECKPOINT_SECONDS,
    encoder: Annotated[
        str | None, typer.Option("--encoder", help="A sentence encoder: Hugging Face name or directory.")
    ] = None,
    features: Annotated[
        list[str] | None,
        typer.Option(
            "--feature",
            metavar="NAME",
            help="Add a reranker feature provider registered under kgbf2.features.",
        ),
    ] = None,
    history: Annotated[
        list[Path] | None,
        typer.Option("--history", help="An earlier release, to learn from its edits too. Can be repeated."),
    ] = None,
    time_limit: Annotated[
        float | None, typer.Option("--time-limit", help="Finish in about this many seconds.")
    ] = None,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    epochs: Annotated[int | None, _build_setting_option("--epochs", "The maximum number of epochs.")] = None,
    dim: Annotated[int | None, _build_setting_option("--dim", "The embedding dimension.")] = None,
    estimator: Annotated[str | None, _build_setting_option("--estimator", "conditional or pcd.")] = None,
    energy: Annotated[str | None, _build_setting_option("--energy", "cosine, dot or frobenius.")] = None,
    text_weight: Annotated[
        float | None,
        _build_setting_option("--text-weight", "κ: the weight of a text edge relative to a fact."),
    ] = None,
    latent_relations: Annotated[
        int | None,
        _build_setting_option(
            "--latent-relations", "The number of relations to discover in unlabelled pairs or text."
        ),
    ] = None,
    window: Annotated[
        int | None, _build_setting_option("--window", "Word models: the maximum context words on each side.")
    ] = None,
    negatives: Annotated[
        int | None, _build_setting_option("--negatives", "Word models: negative samples per positive.")
    ] = None,
    threads: Annotated[
        int | None,
        _build_setting_option("--threads", "Word models: the thread count. Only 1 is deterministic."),
    ] = None,
    words: Annotated[
        bool | None, _build_setting_option("--words/--no-words", "Use names and descriptions.")
    ] = None,
    rerank: Annotated[
        bool | None,
        _build_setting_option("--rerank/--no-rerank", "Use graph evidence, and give probabilities."),
    ] = None,
    overrides: Annotated[
        list[str] | None, _build_setting_option("--set", "Any other setting.", metavar="NAME=VALUE")
    ] = None,
    encoding: EncodingOption = None,
    json: JsonOption = False,
) -> None:
    """Train a model on the graph."""
    options: dict[str, Any] = get_arguments(context, exclude=["overrides"]) | parse_settings(
        context, Project.train
    )
    options["features"] = features or ()
    options["history"] = history or ()
    card = open_project(context).train(**options)
    lines = [f"Trained {card.name} in {card.train_seconds:.0f} s ({card.epochs} epochs)."]
    if card.undertrained:
        lines.append(
            "The time limit ended training before the model converged, so it is undertrained. "
            "Raise --time-limit, or leave it out."
        )
    if metrics := card.classification or card.ranking:
        lines += _format_link_metrics(metrics, "held-out", by_relation=bool(relations))
    elif relations:
        lines.append("No fact of --relations could be held out, so there are no metrics.")
    if card.settings.get("rerank") and card.calibration is None:
        lines.append("There were too few facts to fit probabilities, so predictions will have only scores.")
    elif card.settings.get("rerank") is False and rerank is None and card.model == "bf2" and not preset:
        lines.append(
            "Predictions will have scores but no probabilities. --rerank adds them, with more memory."
        )
    print_result(context, card, lines)


def evaluate_model(
    context: typer.Context,
    test: Annotated[
        Path | None, typer.Option("--test", help="Triples, with a truth column for classification.")
    ] = None,
    name: ModelNameOption = None,
    rerank: Annotated[
        bool, typer.Option("--rerank/--no-rerank", help="Rank with graph evidence, or by the energy alone.")
    ] = True,
    device: DeviceOption = "auto",
    encoding: EncodingOption = None,
    json: JsonOption = False,
) -> None:
    """Evaluate a model on test triples, or on the facts that training held out."""
    metrics = open_project(context).evaluate(test, name=name, rerank=rerank, device=device, encoding=encoding)
    if isinstance(metrics, WordMetrics):
        print_result(context, metrics, _format_word_metrics(metrics))
    else:
        print_result(
            context, metrics, _format_link_metrics(metrics, "test" if test else "held-out", by_relation=True)
        )


def _format_link_metrics(
    metrics: RankingMetrics | ClassificationMetrics, split_name: str, *, by_relation: bool
) -> Iterator[str]:
    if isinstance(metrics, RankingMetrics):
        text = f"MRR {metrics.mrr:.3f}, Hits@1 {metrics.hits_at_1:.3f}, Hits@10 {metrics.hits_at_10:.3f}"
    else:
        text = f"accuracy {metrics.accuracy:.1%}" + (
            "" if metrics.auroc is None else f", AUROC {metrics.auroc:.3f}"
        )
    yield f"On {metrics.triples:,} {split_name} triples: {text}"
    name, title = ("mrr", "MRR") if isinstance(metrics, RankingMetrics) else ("accuracy", "accuracy")
    if metrics.triples < _FEW_TRIPLES and (interval := metrics.intervals.get(name)):
        yield f"With few triples, the 95% interval of the {title} is {interval[0]:.3f} to {interval[1]:.3f}."
    if metrics.trained_on:
        yield f"The model was trained on {metrics.trained_on:,} of them, which inflates these metrics."
    if metrics.unseen:
        yield f"{metrics.unseen:,} of them contain an entity or relation that the model has not seen."
    if by_relation and isinstance(metrics, RankingMetrics):
        yield from _format_groups("relation", metrics.relations)
        yield from _format_groups("edit", metrics.edits)


def _format_groups(title: str, groups: dict[str, RelationMetrics]) -> Iterator[str]:
    if len(groups) < 2:
        return
    rows = []
    for name, metrics in sorted(groups.items(), key=lambda item: -item[1].triples):
        row: dict[str, Any] = {title: name, **structs.asdict(metrics)}
        if interval := row.pop("intervals").get("mrr"):
            row["95% interval of mrr"] = "{:.3f}-{:.3f}".format(*interval)
        rows.append(row)
    yield from format_table(rows[:_MAX_PRINTED_RELATIONS])
    if len(rows) > _MAX_PRINTED_RELATIONS:
        yield f"--json lists all {len(rows):,} {title}s."


def import_vectors(
    context: typer.Context,
    path: Annotated[Path, typer.Argument(help="word2vec text or binary, GloVe, or fastText's .vec.")],
    name: Annotated[
        str | None, typer.Option("--name", help="The name to save it as. Replaces a model of that name.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option("--limit", help="Read only this many vectors, the most frequent.")
    ] = None,
    encoding: EncodingOption = None,
    json: JsonOption = False,
) -> None:
    """Import word vectors from a file as a model."""
    card = open_project(context).import_vectors(path, name=name, limit=limit, encoding=encoding)
    tokens, dim = card.settings["tokens"], card.settings["dim"]
    print_result(context, card, [f"Imported {tokens:,} vectors of length {dim:,} as {card.name}."])


def _format_word_metrics(metrics: WordMetrics) -> Iterator[str]:
    if isinstance(metrics, SimilarityMetrics):
        yield (
            f"On {metrics.covered:,} of {metrics.pairs:,} pairs ({metrics.coverage:.1%}): "
            f"Spearman {metrics.spearman:.3f}, Pearson {metrics.pearson:.3f}"
        )
        return
    accuracies = {"accuracy": metrics.accuracy, "semantic": metrics.semantic, "syntactic": metrics.syntactic}
    text = ", ".join(
        f"{name} {accuracy:.1%}" for name, accuracy in accuracies.items() if accuracy is not None
    )
    yield f"On {metrics.covered:,} of {metrics.questions:,} analogies ({metrics.coverage:.1%}): {text}"
    if len(metrics.sections) > 1:
        yield from format_table(
            [
                {
                    "section": name,
                    "questions": section.questions,
                    "covered": section.covered,
                    "accuracy": section.accuracy,
                }
                for name, section in metrics.sections.items()
            ]
        )
