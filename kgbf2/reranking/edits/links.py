"""Sparse matrices [entity, entity] of a hierarchy, and of one relation with its inherited links."""

import numpy as np
from scipy.sparse import csr_array, eye_array

from kgbf2.graph.vocabulary import IndexArray
from kgbf2.reranking.edits.sparse import (
    binarize,
    build_indicator,
    count_entries,
    normalize_rows,
    transpose,
    truncate_rows,
)
from kgbf2.utils.caching import cached_property

_MAX_ANCESTOR_DISTANCE = 16
_MAX_INHERITED_ANSWERS = 64
"""Both limit the entries per entity, so that memory is linear in the size of a deep or dense graph."""


class Hierarchy:
    """The parents, children and ancestors of each entity."""

    def __init__(self, pairs: IndexArray, entity_count: int) -> None:
        """`pairs` [link, 2] are (child, parent). They may form cycles."""
        self.shape = entity_count, entity_count
        self.identity = eye_array(entity_count, dtype=np.float32, format="csr")
        children, parents = pairs[pairs[:, 0] != pairs[:, 1]].T
        self.parents = build_indicator(children, parents, self.shape)
        self.children = transpose(self.parents)
        self.parent_counts, self.child_counts = count_entries(self.parents), count_entries(self.children)

    @cached_property
    def proximities(self) -> csr_array:
        """[entity, ancestor]: 1 / (1 + distance), which is 1 for the entity itself."""
        proximities = frontier = self.identity
        for distance in range(1, _MAX_ANCESTOR_DISTANCE + 1):
            frontier = binarize(frontier @ self.parents)
            frontier = binarize(frontier - binarize(proximities))
            if not frontier.nnz:
                break
            proximities = proximities + frontier * np.float32(1 / (1 + distance))
        return proximities

    @cached_property
    def lineages(self) -> csr_array:
        """[entity, ancestor]: 1 for each ancestor and for the entity itself."""
        return binarize(self.proximities)

    @cached_property
    def ancestors(self) -> csr_array:
        return binarize(self.lineages - self.identity)

    @cached_property
    def descendants(self) -> csr_array:
        return transpose(self.ancestors)

    @cached_property
    def child_means(self) -> csr_array:
        """[entity, child]: the weights that average over an entity's children."""
        return normalize_rows(self.children, 1)

    @cached_property
    def parent_means(self) -> csr_array:
        return normalize_rows(self.parents, 1)


class RelationLinks:
    """The links of one relation, from heads to their answers."""

    def __init__(self, pairs: IndexArray, hierarchy: Hierarchy) -> None:
        """`pairs` [link, 2] are (head, tail)."""
        self.pairs, self.hierarchy = pairs, hierarchy
        self.answers = build_indicator(pairs[:, 0], pairs[:, 1], hierarchy.shape)
        self.heads = transpose(self.answers)
        self.answer_counts, self.head_counts = count_entries(self.answers), count_entries(self.heads)

    @cached_property
    def implied_answers(self) -> csr_array:
        """[head, tail]: the answers of the head and of its ancestors. For a hierarchy, the ancestors."""
        return binarize(truncate_rows(self.hierarchy.proximities @ self.answers, _MAX_INHERITED_ANSWERS))

    @cached_property
    def implied_heads(self) -> csr_array:
        return transpose(self.implied_answers)

    @cached_property
    def generalized_answers(self) -> csr_array:
        """[head, tail]: the answers of the head, and their ancestors."""
        return binarize(self.answers @ self.hierarchy.lineages)
