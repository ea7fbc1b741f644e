"""Features of how the other candidates of a new term scored, by where they are in the hierarchy.

The classifier scores each link alone. But the children of a new term tend to be siblings of each other and to
lie below its parent, and one likely parent makes the others less likely.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from kgbf2.graph.traversal import get_values
from kgbf2.graph.vocabulary import IndexArray
from kgbf2.reranking.edits.links import Hierarchy
from kgbf2.reranking.edits.sparse import dot_rows
from kgbf2.reranking.features.protocol import Array

CONTEXT_FEATURES = (
    "context.other_odds",
    "context.other_candidates",
    "context.ancestor_candidates",
    "context.child_candidates",
    "context.sibling_candidates",
    "context.fit_below_present_parent",
    "context.fit_below_present_ancestors",
    "context.candidate_is_placed",
)
MIN_CONTEXT_PROBABILITY = 0.02
"""A less likely candidate is no part of the context, because training keeps only a sample of those."""


@dataclass(frozen=True)
class ScoredLinks:
    """The classifier's `logits` for some pairs of `anchors` and `candidates`. All have the shape [link]."""

    anchors: IndexArray
    candidates: IndexArray
    logits: Array

    def build_matrix(self, shape: tuple[int, int]) -> csr_array:
        """Return [anchor, candidate]: the probabilities of the links that are likely enough to count."""
        probabilities = expit(self.logits).clip(max=0.999)
        likely = np.flatnonzero(probabilities >= MIN_CONTEXT_PROBABILITY)
        # A batch may hold a query twice.
        likely = likely[
            np.unique((self.anchors << 32)[likely] + self.candidates[likely], return_index=True)[1]
        ]
        return csr_array(
            (probabilities[likely], (self.anchors[likely], self.candidates[likely])), shape=shape
        )


def compute_context_features(
    hierarchy: Hierarchy,
    anchors: IndexArray,
    candidates: IndexArray,
    context: ScoredLinks,
    parent_context: ScoredLinks | None,
) -> Array:
    """Return [pair, feature] in the order of `CONTEXT_FEATURES` for the pairs of `anchors` and `candidates`.

    `context` holds the candidate lists of the same queries. If they ask for children, `parent_context` holds
    the lists of the parents of `anchors`.
    """
    scores, parents, ancestors = context.build_matrix(hierarchy.shape), hierarchy.parents, hierarchy.ancestors
    self_scores, child_scores = get_values(scores, anchors, candidates), scores @ parents
    odds = csr_array((scores.data / (1 - scores.data), scores.indices, scores.indptr), shape=scores.shape)
    parent_scores = parent_context.build_matrix(scores.shape) if parent_context else csr_array(scores.shape)
    parent_counts = hierarchy.parent_counts[candidates]
    masses = [
        scores.sum(1)[anchors] - self_scores,
        dot_rows(ancestors, candidates, scores, anchors),
        get_values(child_scores, anchors, candidates),
        dot_rows(parents, candidates, child_scores, anchors) - parent_counts * self_scores,
        dot_rows(parents, candidates, parent_scores, anchors),
        dot_rows(ancestors, candidates, parent_scores, anchors),
    ]
    columns = [
        np.log1p((odds.sum(1)[anchors] - get_values(odds, anchors, candidates)).clip(0)),
        *(np.log1p(mass.clip(0) / MIN_CONTEXT_PROBABILITY) for mass in masses),
        parent_counts + hierarchy.child_counts[candidates] > 0,
    ]
    return np.stack(columns, 1, dtype=np.float32)
