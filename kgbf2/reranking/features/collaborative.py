"""Features from how entities with similar neighborhoods answer the same query, in both directions."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import torch
from scipy.sparse import csr_array

from kgbf2.graph.vocabulary import MISSING_INDEX, IndexArray
from kgbf2.reranking.features.collaborative_kernels import (
    STATISTIC_NAMES,
    RelationIndex,
    compute_statistics,
    propose_answers,
)
from kgbf2.reranking.features.protocol import Array, FeatureContext, StatelessProvider
from kgbf2.reranking.features.similarity import CsrArrays, select_rows, to_csr_arrays, to_unit_tf_idf
from kgbf2.utils.caching import cached_property
from kgbf2.utils.threads import map_slices_in_threads

_PROPOSALS_PER_SIDE = 50
_LINEAR_STATISTICS = ("ridge_vote", "is_linked")
"""The other statistics span orders of magnitude, and are features on a log scale."""
_IS_LINEAR = np.isin(STATISTIC_NAMES, _LINEAR_STATISTICS)
_LOG_OFFSETS = np.array([1e-4 if "cubed" in name else 1e-2 for name in STATISTIC_NAMES], np.float32)
_FEATURE_NAMES = tuple(name if name in _LINEAR_STATISTICS else f"log_{name}" for name in STATISTIC_NAMES)


class CollaborativeFeatures(StatelessProvider):
    """Votes of similar entities, and confidences of rules over shared neighbors.

    No matrix of similarities is stored, so memory is linear in the number of facts.
    """

    compared_features = (
        *(
            f"log_{side}_{name}"
            for side in ("anchor", "candidate")
            for name in ("max_similarity", "cubed_similarity_sum", "max_confidence", "squared_confidence_sum")
        ),
        "ridge_vote",
        "log_pair_similarity",
    )

    def __init__(self, context: FeatureContext) -> None:
        super().__init__(context)
        # A query needs one relation and its inverse.
        self._get_relation_matrices = lru_cache(2)(self._build_relation_matrices)

    @property
    def feature_names(self) -> Sequence[str]:
        return _FEATURE_NAMES

    @property
    def unconnected_values(self) -> Mapping[str, float]:
        """The features of a pair whose entities share no neighbor with any entity that has such a link."""
        values = dict(
            zip(_FEATURE_NAMES, np.where(_IS_LINEAR, 0, np.log(_LOG_OFFSETS)).tolist(), strict=True)
        )
        del values["is_linked"]
        return values

    def propose_candidates(self, anchors: IndexArray, relation: int) -> IndexArray:
        index = self._build_index(relation)
        proposals = np.full((len(anchors), 2, _PROPOSALS_PER_SIDE), MISSING_INDEX)
        map_slices_in_threads(
            lambda rows: propose_answers(index, anchors[rows], proposals[rows]),
            len(anchors),
            torch.get_num_threads(),
        )
        return proposals.transpose(0, 2, 1).reshape(len(anchors), -1)

    def compute_features(self, anchors: IndexArray, relation: int, candidates: IndexArray) -> Array:
        index, neighbors = self._build_index(relation), self._neighbors
        statistics = np.empty((*candidates.shape, len(STATISTIC_NAMES)), np.float32)
        map_slices_in_threads(
            lambda rows: compute_statistics(
                index, neighbors, anchors[rows], candidates[rows], statistics[rows]
            ),
            len(anchors),
            torch.get_num_threads(),
        )
        return np.where(_IS_LINEAR, statistics, np.log(np.abs(statistics) + _LOG_OFFSETS))

    @cached_property
    def _attributes(self) -> csr_array:
        """[entity, attribute]: unit rows, without the attributes that only one entity has."""
        edges, entity_count = self.context.edges, len(self.context.metadata.entities)
        _, columns = np.unique(edges[:, 1] * entity_count + edges[:, 2], return_inverse=True)
        shape = entity_count, columns.max(initial=0) + 1
        matrix = to_unit_tf_idf(csr_array((np.ones(len(edges), np.float32), (edges[:, 0], columns)), shape))
        counts = np.bincount(columns, minlength=shape[1])
        order = np.argsort(counts, kind="stable")
        return matrix[:, order[counts[order] > 1]].sorted_indices()

    @cached_property
    def _attribute_arrays(self) -> CsrArrays:
        return to_csr_arrays(self._attributes)

    @cached_property
    def _neighbors(self) -> CsrArrays:
        edges, entity_count = self.context.edges, len(self.context.metadata.entities)
        ones = np.ones(len(edges), np.float32)
        return to_csr_arrays(csr_array((ones, (edges[:, 0], edges[:, 2])), (entity_count, entity_count)))

    def _build_relation_matrices(self, relation: int) -> tuple[CsrArrays, CsrArrays]:
        """Return the facts of the directed `relation`, and the postings of its anchors."""
        answers = self.context.build_relation_matrix(relation)
        postings = select_rows(self._attributes, np.diff(answers.indptr) > 0).T.tocsr()
        return to_csr_arrays(answers), to_csr_arrays(postings)

    def _build_index(self, relation: int) -> RelationIndex:
        inverse = self.context.metadata.vocabulary.invert_relation(relation)
        return RelationIndex(
            self._attribute_arrays,
            *self._get_relation_matrices(relation),
            self._get_relation_matrices(inverse)[1],
        )
