"""Format a comparison's metrics, conclusion and caveats, for the terminal and for the HTML report."""

from collections.abc import Iterator

from kgbf2.experiments.results import NO_RERANKER_SUFFIX, Comparison, ComparisonRow, MetricEstimates

METRIC_TITLES = {
    "mrr": "MRR",
    "hits_at_1": "Hits@1",
    "hits_at_10": "Hits@10",
    "accuracy": "Accuracy",
    "auroc": "AUROC",
}


def format_metric(estimates: MetricEstimates, metric: str, digits: int = 3) -> str:
    """Format `metric` and its confidence interval as a table cell, which is empty if it was not measured.

    >>> format_metric(MetricEstimates(mrr=0.5, intervals={"mrr": (0.48, 0.51)}), "mrr", 2)
    '0.50 (0.48-0.51)'
    """
    if (value := getattr(estimates, metric)) is None:
        return ""
    low, high = estimates.intervals[metric]
    return f"{value:.{digits}f} ({low:.{digits}f}-{high:.{digits}f})"


def get_successful_rows(comparison: Comparison) -> list[ComparisonRow]:
    """Return the rows of the models that did not fail."""
    return [row for row in comparison.rows if row.error is None]


def get_best_row(comparison: Comparison) -> ComparisonRow:
    """Return the row with the highest primary metric."""
    return next(row for row in get_successful_rows(comparison) if row.behind_best is None)


def format_conclusion(comparison: Comparison) -> str:
    """Return a sentence that names the best model and any that are not significantly worse."""
    best, metric = get_best_row(comparison), comparison.figures[0]
    tied_models = [row.model for row in comparison.rows if row.behind_best and row.behind_best[0] <= 0]
    title = METRIC_TITLES[metric].replace("Accuracy", "accuracy")
    statement = f"{best.model} has the highest {title}, {getattr(best, metric):.3f}"
    if tied_models:
        return f"{statement}, but these test triples cannot tell it from {_join_names(tied_models, 'or')}."
    return f"{statement}, and is clearly ahead of every other row."


def iter_caveats(comparison: Comparison) -> Iterator[str]:
    """Yield a sentence for each failure or condition that affects how the metrics should be read."""
    split, rows = comparison.split, get_successful_rows(comparison)
    for row in comparison.rows:
        if row.error:
            yield f"{row.model} failed. {row.error}"
    rows_with_curves = [row for row in rows if row.curve and not row.model.endswith(NO_RERANKER_SUFFIX)]
    if improving_models := [row.model for row in rows_with_curves if row.still_improving]:
        yield f"Still improving when stopped, so more training may help: {_join_names(improving_models)}."
    if overdue_models := [
        row.model for row in rows_with_curves if (row.train_seconds or 0) > 1.2 * comparison.time_limit
    ]:
        yield f"Well over the time limit, since some stages cannot be stopped: {_join_names(overdue_models)}."
    if any("reranker" in row.uses for row in rows):
        yield (
            "A reranker scores paths in the graph, with weights fitted on the validation triples. "
            "The row after it is the same model by its energy alone."
        )
    if any("words" in row.uses for row in rows) and not any(
        row.model.startswith("bf2") and not row.uses for row in rows
    ):
        yield (
            "Words are those of the entities' names and descriptions. For bf2 on the facts alone, "
            "add bf2:words=false:rerank=false to the models."
        )
    if split.overlap:
        yield f"{split.overlap:,} test triples were also in the graph or validation file. No model saw them."
    if split.unseen:
        yield f"{split.unseen:,} test triples name something that the graph lacks. They still count."


def _join_names(names: list[str], conjunction: str = "and") -> str:
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}" if len(names) > 1 else names[0]
