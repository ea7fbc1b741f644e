"""Statistics of which relations each entity has, and therefore which it is likely to lack."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array, hstack

from kgbf2.graph.vocabulary import BoolArray, IndexArray, Vocabulary
from kgbf2.reranking.features.protocol import Array, StatelessProvider
from kgbf2.utils.caching import cached_property

_MIN_CONDITIONAL_PROBABILITY = 0.05
"""Having relation b makes relation a plausible if P(has a | has b) is at least this."""
_MAX_NEW_ANSWER_PROBABILITY = 0.002
_ENTITY_FEATURE_NAMES = (
    "log_answer_count",
    "has_no_answer",
    "log_inverse_answer_count",
    "log_degree",
    "mean_relation_probability",
    "mean_relation_log_probability",
)
_FEATURE_NAMES = (
    *(f"{role}_{name}" for role in ("anchor", "candidate") for name in _ENTITY_FEATURE_NAMES),
    "is_self_loop",
    "log_fact_count",
    "log_facts_per_anchor",
    "log_facts_per_answer",
)


class RelationProfiles:
    """The number of facts per entity and directed relation, and how often two relations share an entity."""

    def __init__(self, vocabulary: Vocabulary, facts: IndexArray) -> None:
        """`facts` [fact, 3] are unique and in canonical direction."""
        self._vocabulary = vocabulary
        triples = vocabulary.add_symmetric_triples(facts)
        shape = len(vocabulary.entity_ids), len(vocabulary.relations)
        ones = np.ones(len(triples), np.float32)
        directions = [csr_array((ones, (triples[:, end], triples[:, 1])), shape=shape) for end in (0, 2)]
        counts = hstack(directions, format="csr")  # [entity, directed relation]
        self._counts, self._has_relation = counts.tocsc(), counts.sign()
        self._degrees = counts @ (~vocabulary.get_relation_flags("text")).astype(np.float32)
        self._anchor_counts = self._has_relation.sum(0)
        self._joint_counts = (self._has_relation.T @ self._has_relation).tocsr()
        # A query needs one relation and its inverse.
        self._get_entity_features = lru_cache(2)(self._compute_entity_features)

    def count_answers(self, relation: int) -> Array:
        """Return each entity's number of facts with the directed `relation`."""
        return np.asarray(self._counts[:, [relation]].toarray()[:, 0])

    def find_plausible_anchors(self, relation: int) -> BoolArray:
        """Return a mask of the entities that have `relation`, a relation correlated with it, or no facts."""
        is_correlated = (
            self._count_shared_anchors(relation) >= _MIN_CONDITIONAL_PROBABILITY * self._anchor_counts
        )
        is_plausible: BoolArray = (self._has_relation @ is_correlated > 0) | (self._degrees == 0)
        return is_plausible

    def find_plausible_answers(self, relation: int) -> BoolArray:
        """Return a mask of all entities, unless the answers of `relation` are a closed set such as the sexes.

        Good-Turing: the fraction of facts whose answer occurs once is the probability of a new answer.
        """
        counts = self.count_answers(self._vocabulary.invert_relation(relation))
        is_closed = (counts == 1).sum() + 1 <= _MAX_NEW_ANSWER_PROBABILITY * counts.sum()
        return np.asarray((counts > 0) | (self._degrees == 0) | (not is_closed))

    def compute_features(self, anchors: IndexArray, relation: int, candidates: IndexArray) -> Array:
        """Return [anchor, candidate, feature], in the order of `_FEATURE_NAMES`."""
        inverse = self._vocabulary.invert_relation(relation)
        fact_count = self.count_answers(relation).sum()
        facts_per_entity = fact_count / self._anchor_counts[[relation, inverse]].clip(1)
        blocks = [
            self._get_entity_features(relation)[anchors, None],
            self._get_entity_features(inverse)[candidates],
            (candidates == anchors[:, None])[..., None],
            np.log1p([fact_count, *facts_per_entity]),
        ]
        blocks = [np.broadcast_to(block, (*candidates.shape, block.shape[-1])) for block in blocks]
        return np.concatenate(blocks, 2, dtype=np.float32)

    def _count_shared_anchors(self, relation: int) -> Array:
        """Return, for each directed relation, the number of entities that have both it and `relation`."""
        return np.asarray(self._joint_counts[relation : relation + 1].toarray()[0])

    def _compute_entity_features(self, relation: int) -> Array:
        """Return [entity, feature], in the order of `_ENTITY_FEATURE_NAMES`."""
        # The smoothed P(has `relation` | has r) for each r, averaged below over an entity's other relations.
        probabilities = (self._count_shared_anchors(relation) + 0.1) / (self._anchor_counts + 1)
        is_other = (np.arange(len(probabilities)) != relation).astype(np.float32)
        other_counts = (self._has_relation @ is_other).clip(1)
        answer_counts = self.count_answers(relation)
        columns = [
            np.log1p(answer_counts),
            answer_counts == 0,
            np.log1p(self.count_answers(self._vocabulary.invert_relation(relation))),
            np.log1p(self._degrees),
            self._has_relation @ (is_other * probabilities) / other_counts,
            self._has_relation @ (is_other * np.log(probabilities)) / other_counts,
        ]
        return np.stack(columns, 1, dtype=np.float32)


class ProfileFeatures(StatelessProvider):
    """The relation profiles of the anchor and the candidate, and the size of the queried relation."""

    @property
    def feature_names(self) -> Sequence[str]:
        return _FEATURE_NAMES

    @cached_property
    def profiles(self) -> RelationProfiles:
        return RelationProfiles(self.context.metadata.vocabulary, self.context.facts)

    def compute_features(self, anchors: IndexArray, relation: int, candidates: IndexArray) -> Array:
        return self.profiles.compute_features(anchors, relation, candidates)
