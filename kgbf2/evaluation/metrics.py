"""Ranking metrics, classification metrics and decision thresholds."""

import numpy as np

from kgbf2.graph.vocabulary import BoolArray, FloatArray, IndexArray
from kgbf2.models.metrics import ClassificationMetrics, RankingMetrics
from kgbf2.models.ranker import Ranker, iter_relation_batches
from kgbf2.nn.ranking import AnswerIndex, compute_filtered_ranks


def build_answer_index(ranker: Ranker, true_triples: IndexArray) -> AnswerIndex:
    """Index `true_triples` [n, 3] in both directions, on the device of `ranker`."""
    vocabulary = ranker.model.catalogue.vocabulary
    return AnswerIndex(ranker.to_tensor(vocabulary.expand_equivalent_triples(true_triples)))


def rank_triples(ranker: Ranker, triples: IndexArray, known_answers: AnswerIndex) -> FloatArray:
    """Return the filtered ranks [2n] of the tails of `triples` [n, 3], followed by those of their heads."""
    queries = np.concatenate([triples, ranker.model.catalogue.vocabulary.invert_triples(triples)])
    order = np.argsort(queries[:, 0], kind="stable")
    queries, ranks = queries[order], np.empty(len(queries))
    for relation, rows in iter_relation_batches(ranker.model, queries[:, 1]):
        anchors, relations, answers = ranker.to_tensor(queries[rows]).unbind(1)
        unique_anchors, inverse = anchors.unique_consecutive(return_inverse=True)
        scores = ranker.score_all_entities(unique_anchors, relation)
        if len(unique_anchors) < len(anchors):
            scores = scores[inverse]
        batch_ranks = compute_filtered_ranks(scores, answers, known_answers.find_answers(anchors, relations))
        ranks[order[rows]] = batch_ranks.cpu().numpy()
        del scores  # The next batch then reuses this memory, which avoids page faults.
    return ranks


def compute_ranking_metrics(ranks: FloatArray) -> RankingMetrics:
    """Aggregate `ranks` [2n], which hold a tail rank and a head rank for each triple."""
    hits_at_1, hits_at_3, hits_at_10 = (float((ranks <= k).mean()) for k in (1, 3, 10))
    return RankingMetrics(
        mrr=float((1 / ranks).mean()),
        hits_at_1=hits_at_1,
        hits_at_3=hits_at_3,
        hits_at_10=hits_at_10,
        mean_rank=float(ranks.mean()),
        triples=len(ranks) // 2,
    )


def compute_classification_metrics(
    scores: FloatArray, thresholds: FloatArray, labels: BoolArray
) -> ClassificationMetrics:
    """Compare the predictions `scores > thresholds` with `labels`. All three have shape [n]."""
    accuracy = float(((scores > thresholds) == labels).mean())
    return ClassificationMetrics(accuracy=accuracy, auroc=compute_auroc(scores, labels), triples=len(labels))


def compute_auroc(scores: FloatArray, labels: BoolArray) -> float | None:
    """Return the area under the ROC curve, with ties counting half, or None if `labels` has one class.

    >>> compute_auroc(np.array([3.0, 2, 2, 1]), np.array([True, True, False, False]))
    0.875
    """
    if labels.all() or not labels.any():
        return None
    return float(compute_win_fractions(scores[labels], scores[~labels]).mean())


def compute_win_fractions(scores: FloatArray, other_scores: FloatArray) -> FloatArray:
    """For each of `scores`, return the fraction of `other_scores` below it, with ties counting half."""
    other_scores = np.sort(other_scores)
    below = np.searchsorted(other_scores, scores, "left")
    below_or_equal = np.searchsorted(other_scores, scores, "right")
    return (below + below_or_equal) / 2 / len(other_scores)


def fit_thresholds(
    scores: FloatArray, relations: IndexArray, labels: BoolArray, relation_count: int
) -> FloatArray:
    """Return the most accurate threshold for each relation [relation_count].

    A relation that lacks positive or negative examples gets the threshold that is best over all relations.
    """
    thresholds = np.full(relation_count, _fit_threshold(scores, labels))
    for relation in np.unique(relations):
        mask = relations == relation
        if labels[mask].any() and not labels[mask].all():
            thresholds[relation] = _fit_threshold(scores[mask], labels[mask])
    return thresholds


def _fit_threshold(scores: FloatArray, labels: BoolArray) -> float:
    """Return the median of the cutoffs between adjacent `scores` that maximize accuracy."""
    values, inverse = np.unique(scores.astype(np.float64), return_inverse=True)
    # The gain in correct predictions over a cutoff below all scores.
    gains = np.bincount(inverse, weights=np.where(labels, -1, 1)).cumsum()
    cutoffs = np.concatenate([values[:1] - 1, (values[:-1] + values[1:]) / 2, values[-1:] + 1])
    best_indices = np.flatnonzero(np.append(0, gains) == max(gains.max(), 0))
    return float(cutoffs[best_indices[len(best_indices) // 2]])
