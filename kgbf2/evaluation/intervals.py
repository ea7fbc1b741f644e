"""Closed-form 95% confidence intervals of test metrics.

The intervals follow Agresti and Coull: pseudo-observations at both ends of the range maintain coverage for
small or constant samples. Observations that have the same value in `groups` may be correlated.
"""

import math

import numpy as np
import polars as pl

from kgbf2.evaluation.metrics import compute_win_fractions
from kgbf2.graph.vocabulary import BoolArray, FloatArray, IndexArray

Interval = tuple[float, float]
RANKING_METRICS = ("mrr", "hits_at_1", "hits_at_10")
CLASSIFICATION_METRICS = ("accuracy", "auroc")
_Z_95 = 1.96


def compute_mean_interval(values: FloatArray, groups: IndexArray) -> Interval:
    """Return the confidence interval for the mean of `values` [n], which lie in [0, 1].

    >>> np.round(compute_mean_interval(np.ones(10), np.arange(10)), 2).tolist()
    [0.68, 1.0]
    """
    return _compute_interval(values, groups, lower_bound=0.0, pseudo_count=_Z_95**2 / 2)


def compute_difference_interval(differences: FloatArray, groups: IndexArray) -> Interval:
    """Return the confidence interval for the mean of the paired `differences` [n], which lie in [-1, 1]."""
    return _compute_interval(differences, groups, lower_bound=-1.0, pseudo_count=0.5)


def compute_auroc_interval(scores: FloatArray, labels: BoolArray, groups: IndexArray) -> Interval:
    """Return the confidence interval for the AUROC of `scores` [n].

    As in DeLong's method, AUROC is a mean over the positives and also over the negatives, and the two errors
    add in quadrature.
    """
    positive_terms = compute_win_fractions(scores[labels], scores[~labels])
    negative_terms = 1 - compute_win_fractions(scores[~labels], scores[labels])
    auroc = float(positive_terms.mean())
    lows, highs = zip(
        compute_mean_interval(positive_terms, groups[labels]),
        compute_mean_interval(negative_terms, groups[~labels]),
        strict=True,
    )
    return (
        max(0.0, auroc - math.dist(lows, (auroc, auroc))),
        min(1.0, auroc + math.dist(highs, (auroc, auroc))),
    )


def compute_intervals(outcomes: pl.DataFrame) -> dict[str, Interval]:
    """Return the interval of each metric of `outcomes`, which are rows like those of `evaluate_triples`."""
    groups = index_entity_pairs(outcomes)
    intervals = {
        name: compute_mean_interval(values, groups)
        for name, values in compute_per_triple_metrics(outcomes).items()
    }
    if "score" in outcomes and outcomes["truth"].n_unique() == 2:
        scores, labels = outcomes["score"].to_numpy(), outcomes["truth"].to_numpy()
        intervals["auroc"] = compute_auroc_interval(scores, labels, groups)
    return intervals


def compute_per_triple_metrics(outcomes: pl.DataFrame) -> dict[str, FloatArray]:
    """Return the value [n] per triple of each metric that is a mean, with the primary metric first."""
    if "score" in outcomes:
        is_correct = (outcomes["score"] > outcomes["threshold"]) == outcomes["truth"]
        return {"accuracy": is_correct.to_numpy().astype(np.float64)}
    ranks = outcomes.select("tail_rank", "head_rank").to_numpy()
    metrics = 1 / ranks, ranks <= 1, ranks <= 10
    return {name: values.mean(1) for name, values in zip(RANKING_METRICS, metrics, strict=True)}


def index_entity_pairs(outcomes: pl.DataFrame) -> IndexArray:
    """Group the triples by unordered entity pair. Such triples often restate one fact, so they correlate."""
    pair = pl.struct(first=pl.min_horizontal("head", "tail"), second=pl.max_horizontal("head", "tail"))
    return outcomes.select(pair.rank("dense").cast(pl.Int64)).to_series().to_numpy()


def _compute_interval(
    values: FloatArray, groups: IndexArray, lower_bound: float, pseudo_count: float
) -> Interval:
    """Return a cluster-robust interval, with `pseudo_count` observations at `lower_bound` and at 1."""
    count = len(values) + 2 * pseudo_count
    center = (values.sum() + pseudo_count * (lower_bound + 1)) / count
    residuals = np.bincount(np.unique(groups, return_inverse=True)[1], values - center)
    sum_of_squares = residuals @ residuals + pseudo_count * ((center - lower_bound) ** 2 + (1 - center) ** 2)
    half_width = _Z_95 * math.sqrt(sum_of_squares) / count
    return float(max(lower_bound, center - half_width)), float(min(1.0, center + half_width))
