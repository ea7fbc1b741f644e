"""The test metrics of the rows of a comparison, with their confidence intervals."""

from typing import Any

import polars as pl
from msgspec.structs import replace

from kgbf2.evaluation.evaluator import compute_metrics
from kgbf2.evaluation.intervals import (
    compute_difference_interval,
    compute_intervals,
    compute_per_triple_metrics,
    index_entity_pairs,
)
from kgbf2.experiments.results import ComparisonRow, RelationMetrics


def add_test_metrics(results: list[tuple[ComparisonRow, pl.DataFrame | None]]) -> list[ComparisonRow]:
    """Fill in each row's metrics from its outcomes per test triple. A row without outcomes is unchanged."""
    primary_values = {
        row.model: next(iter(compute_per_triple_metrics(outcomes).values()))
        for row, outcomes in results
        if outcomes is not None
    }
    best_model = max(primary_values, key=lambda model: float(primary_values[model].mean()))

    def add_metrics(row: ComparisonRow, outcomes: pl.DataFrame) -> ComparisonRow:
        groups = sorted(outcomes.partition_by("relation"), key=lambda rows: (-len(rows), rows["relation"][0]))
        differences = primary_values[best_model] - primary_values[row.model]
        gap = compute_difference_interval(differences, index_entity_pairs(outcomes))
        return replace(
            row,
            **_estimate_metrics(outcomes),
            behind_best=None if row.model == best_model else gap,
            relations=[RelationMetrics(rows["relation"][0], **_estimate_metrics(rows)) for rows in groups],
        )

    return [row if outcomes is None else add_metrics(row, outcomes) for row, outcomes in results]


def _estimate_metrics(outcomes: pl.DataFrame) -> dict[str, Any]:
    """Return the fields of `MetricEstimates` for `outcomes`."""
    metrics, intervals = compute_metrics(outcomes), compute_intervals(outcomes)
    estimates = {name: getattr(metrics, name) for name in intervals}
    return {"triples": len(outcomes), "intervals": intervals, **estimates}
