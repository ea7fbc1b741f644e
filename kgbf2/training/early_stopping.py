"""Early stopping, and the validation metric that it monitors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kgbf2.evaluation.metrics import (
    build_answer_index,
    compute_classification_metrics,
    compute_ranking_metrics,
    fit_thresholds,
    rank_triples,
)
from kgbf2.evaluation.splits import LabeledTriples
from kgbf2.graph.vocabulary import IndexArray, select_incident_triples
from kgbf2.models.protocol import Model
from kgbf2.models.ranker import Ranker
from kgbf2.nn.ranking import AnswerIndex

_MIN_IMPROVEMENT = 0.001
_MAX_RANKED_TRIPLES = 1000


@dataclass
class EarlyStopper:
    """Tracks a metric where higher is better, and stops after `patience` validations without improvement."""

    patience: int = 1
    best_metric: float = -math.inf
    stale_validation_count: int = 0

    @property
    def should_stop(self) -> bool:
        return self.stale_validation_count == self.patience

    def report_result(self, metric: float, *, counts_toward_patience: bool) -> bool:
        """Record `metric`, and return whether it is at least as high as every earlier result."""
        if counts_toward_patience:
            has_improved = metric > self.best_metric + _MIN_IMPROVEMENT
            self.stale_validation_count = 0 if has_improved else self.stale_validation_count + 1
        self.best_metric = max(self.best_metric, metric)
        return metric == self.best_metric


@dataclass(frozen=True)
class ValidationMetric:
    name: str
    compute: Callable[[Model], float]


def build_validation_metric(
    valid: LabeledTriples, true_triple_sets: Sequence[IndexArray], rng: np.random.Generator
) -> ValidationMetric | None:
    """Return a fast metric on `valid`, or None if it has no true triples.

    If `valid` has false triples, the metric is the mean of accuracy and AUROC. Otherwise it is the MRR of a
    fixed sample, filtered by `true_triple_sets`.
    """
    if not valid.labels.any():
        return None
    sample = rng.permutation(valid.triples)[:_MAX_RANKED_TRIPLES]
    known_answers: AnswerIndex | None = None

    def compute_mrr(model: Model) -> float:
        nonlocal known_answers
        ranker = Ranker(model, low_precision=True)
        if known_answers is None:
            true_triples = [select_incident_triples(triples, sample) for triples in true_triple_sets]
            known_answers = build_answer_index(ranker, np.concatenate(true_triples))
        return compute_ranking_metrics(rank_triples(ranker, sample, known_answers)).mrr

    def compute_classification_score(model: Model) -> float:
        scores, relations = Ranker(model).score_triples(valid.triples).cpu().numpy(), valid.triples[:, 1]
        thresholds = fit_thresholds(scores, relations, valid.labels, relations.max() + 1)
        metrics = compute_classification_metrics(scores, thresholds[relations], valid.labels)
        return (metrics.accuracy + (metrics.auroc or 0)) / 2

    if valid.labels.all():
        return ValidationMetric("MRR", compute_mrr)
    return ValidationMetric("accuracy and AUROC", compute_classification_score)
