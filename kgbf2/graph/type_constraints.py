"""The entity types that each relation accepts as heads and as tails, learned from its facts."""

from functools import lru_cache

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from kgbf2.graph.merge import Graph
from kgbf2.graph.vocabulary import MISSING_INDEX, BoolArray, IndexArray, Vocabulary, get_unique_rows

_MIN_EXPECTED_ANSWERS = 10
"""A type is excluded only if this many of its members would be answers at the other types' rate."""
_MAX_ERROR_FRACTION = 0.01
"""A type with at most this fraction of the actual and of its expected answers has them by mistake."""
_PRIOR_MEMBER_COUNT = 5
"""Added to the size of a type, so that a tiny type does not have a high rate."""


def encode_entity_types(graph: Graph, vocabulary: Vocabulary) -> IndexArray:
    """Return rows [n, 3] of an entity index, the index of one of its types, and that of its set of types.

    An entity without declared types has the prefix of its id as its type. Terms that curators created, and
    entities that are not in `graph`, have no rows and are never excluded.
    """
    new_terms = graph.verdicts.filter(pl.col("relation").is_null()).select(id="head")
    entities = graph.entities.select("id", "types").join(new_terms, "id", "anti")
    prefix = pl.concat_list(pl.col("id").str.extract(r"^([^:]*:)").fill_null(":"))
    types = pl.when(pl.col("types").list.len() > 0).then(pl.col("types").list.sort()).otherwise(prefix)
    rows = (
        entities.select(entity=vocabulary.encode_entities(entities["id"]), type=types)
        .filter(pl.col("entity") != MISSING_INDEX)
        .with_columns(type_set=pl.col("type").list.join("\n"))
        .explode("type")
        .with_columns(pl.col("type", "type_set").rank("dense").cast(pl.Int64) - 1)
    )
    return get_unique_rows(rows.to_numpy())


class TypeConstraints:
    """Excludes an entity as an answer to a relation if its types are never, or only by mistake, answers."""

    def __init__(self, vocabulary: Vocabulary, entity_types: IndexArray, facts: IndexArray) -> None:
        """`entity_types` is a result of `encode_entity_types`, and `facts` [n, 3] are canonical."""
        self._vocabulary, self._entity_count = vocabulary, len(vocabulary.entity_ids)
        self._memberships = [
            csr_array(
                (np.ones(len(entity_types)), (entity_types[:, 0], entity_types[:, column])),
                shape=(self._entity_count, entity_types[:, column].max(initial=0) + 1),
            ).sign()
            for column in (1, 2)
        ]
        self._facts = facts
        self.get_answer_mask = lru_cache(4)(self._compute_answer_mask)
        """Return a mask of the entities that may answer a directed relation. Do not modify it."""

    def get_anchor_mask(self, relation: int) -> BoolArray:
        """Return a mask of the entities that may be an anchor of the directed `relation`."""
        return self.get_answer_mask(self._vocabulary.invert_relation(relation))

    def is_violated(self, triples: IndexArray) -> BoolArray:
        """Return a mask of the `triples` [n, 3] whose head or tail has an excluded type."""
        is_violated = np.zeros(len(triples), bool)
        for relation in np.unique(triples[:, 1]).tolist():
            heads, _, tails = triples[rows := triples[:, 1] == relation].T
            is_violated[rows] = ~(
                self.get_anchor_mask(relation)[heads] & self.get_answer_mask(relation)[tails]
            )
        return is_violated

    def _compute_answer_mask(self, relation: int) -> BoolArray:
        if self._memberships[1].shape[1] == 1 or self._vocabulary.get_relation_flags("text")[relation]:
            return np.ones(self._entity_count, bool)
        is_inverse, forward_relation = divmod(relation, len(self._vocabulary.relations))
        is_symmetric = self._vocabulary.get_relation_flags("symmetric")[relation]
        columns = [0, 2] if is_symmetric else [0] if is_inverse else [2]
        is_answer = np.zeros(self._entity_count, bool)
        is_answer[self._facts[self._facts[:, 1] == forward_relation][:, columns]] = True
        is_allowed = np.ones(self._entity_count, bool)
        # A type that all entities share must not admit the others, so sets of types are tested as well.
        for membership in self._memberships:
            is_untyped = np.diff(membership.indptr) == 0
            is_allowed &= is_untyped | (membership @ ~_find_excluded_types(membership, is_answer) > 0)
        return is_allowed | is_answer


def _find_excluded_types(membership: csr_array, is_answer: BoolArray) -> BoolArray:
    """Return a mask [type] of the columns of `membership` [entity, type] that lack their due of answers."""
    sizes, answer_counts = membership.sum(0), is_answer @ membership
    if is_answer.sum() < _MIN_EXPECTED_ANSWERS or not answer_counts.any():
        return np.zeros(len(sizes), bool)
    expected_counts = sizes * np.average(answer_counts / (sizes + _PRIOR_MEMBER_COUNT), weights=answer_counts)
    is_rare = answer_counts <= _MAX_ERROR_FRACTION * np.minimum(expected_counts, is_answer.sum())
    return np.asarray(is_rare & (expected_counts >= _MIN_EXPECTED_ANSWERS))
