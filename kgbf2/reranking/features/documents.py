"""Features from the documents that mention both entities of a link."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from kgbf2.graph.schema import APPEARS_IN
from kgbf2.graph.vocabulary import IndexArray
from kgbf2.models.protocol import Facts
from kgbf2.reranking.features.protocol import Array, FeatureContext
from kgbf2.reranking.features.similarity import compute_overlaps
from kgbf2.utils.caching import cached_property

_FEATURE_NAMES = (
    "has_shared_document",
    "log_shared_documents",
    "shared_fraction_of_anchor",
    "shared_fraction_of_candidate",
    "log_prominence_product",
    "log_anchor_prominence",
    "log_candidate_prominence",
)


class MentionMatrix:
    """Entity-by-document statistics. Documents are entities too, so the matrices are square."""

    def __init__(self, pairs: IndexArray, weights: Array, entity_count: int) -> None:
        """`pairs` [n, 2] are (entity, document), and `weights` [n] are log₂(1 + mention count)."""
        mention_counts = csr_array((2**weights - 1, pairs.T), shape=(entity_count, entity_count))
        self._presence = mention_counts.sign()
        # Mention counts relative to that of the document's most mentioned entity.
        self._prominence = mention_counts.copy()
        self._prominence.data /= mention_counts.max(0).toarray()[mention_counts.indices]

    def compute_features(self, anchors: IndexArray, candidates: IndexArray) -> Array:
        """Return [anchor, candidate, feature], in the order of `_FEATURE_NAMES`."""
        shared_counts = _compute_row_overlaps(self._presence, anchors, candidates)[..., :1]
        document_counts = np.diff(self._presence.indptr).clip(1)[:, None]
        columns = [
            shared_counts > 0,
            np.log1p(shared_counts),
            shared_counts / document_counts[anchors, None],
            shared_counts / document_counts[candidates],
            np.log(_compute_row_overlaps(self._prominence, anchors, candidates) + 1e-2),
        ]
        return np.concatenate(columns, 2, dtype=np.float32)


@dataclass(frozen=True)
class DocumentFeatures:
    """The provider for graphs with `appears_in_document` edges. On other graphs it has no features."""

    context: FeatureContext
    pairs: IndexArray
    weights: Array

    @classmethod
    def fit(cls, context: FeatureContext, facts: Facts, max_anchors: int, rng: np.random.Generator) -> Self:
        relation = context.metadata.vocabulary.relation_to_index.get(APPEARS_IN, -2)  # -2 matches no triple.
        mentions = facts[(facts.triples[:, 1] == relation) & (facts.triples >= 0).all(1)]
        return cls(context, np.ascontiguousarray(mentions.triples[:, ::2]), mentions.weights)

    @property
    def feature_names(self) -> Sequence[str]:
        return _FEATURE_NAMES if len(self.pairs) else ()

    def compute_features(self, anchors: IndexArray, relation: int, candidates: IndexArray) -> Array:
        return self._mentions.compute_features(anchors, candidates)

    def extend(self, context: FeatureContext) -> Self:
        return replace(self, context=context)

    def save(self) -> Mapping[str, Array]:
        return {"appearances": self.pairs, "appearance_weights": self.weights}

    @classmethod
    def load(cls, context: FeatureContext, arrays: Mapping[str, Array]) -> Self:
        return cls(context, arrays["appearances"], arrays["appearance_weights"])

    @cached_property
    def _mentions(self) -> MentionMatrix:
        return MentionMatrix(self.pairs, self.weights, len(self.context.metadata.entities))


def _compute_row_overlaps(matrix: csr_array, anchors: IndexArray, candidates: IndexArray) -> Array:
    csr_arrays = matrix.indptr, matrix.indices, matrix.data
    return compute_overlaps(csr_arrays, matrix.shape[1], anchors, candidates)
