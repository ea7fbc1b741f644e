"""Features from mined path rules, such as "x is_a y and y part_of z suggests x part_of z"."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from kgbf2.graph.schema import CO_OCCURRENCE
from kgbf2.graph.vocabulary import IndexArray, get_unique_rows
from kgbf2.models.protocol import Facts
from kgbf2.reranking.features.path_kernels import (
    STATISTIC_NAMES,
    Adjacency,
    build_rule_table,
    combine_hash,
    compute_path_statistics,
    count_rules,
)
from kgbf2.reranking.features.protocol import Array, FeatureContext
from kgbf2.reranking.features.soft_links import build_co_occurrence_links, build_text_links
from kgbf2.utils.caching import cached_property
from kgbf2.utils.threads import map_slices_in_threads

_RULE_SLOT_COUNT = 1 << 22
_PRIOR_MASS = 2.0
"""The mass of incorrect paths with which each rule starts, so that one correct path gives low confidence."""
_MIN_CONFIDENCE = 1e-4
_LOG_OFFSET = 1e-3
_LINEAR_STATISTIC_COUNT = 4
"""The maximum confidences are features on a linear scale as well as on a log scale."""


@dataclass(frozen=True)
class PathFeatures:
    """Statistics of the paths from the anchor to the candidate, over the facts and the soft links."""

    context: FeatureContext
    soft_links: IndexArray
    rule_keys: Array
    rule_confidences: Array

    @classmethod
    def fit(cls, context: FeatureContext, facts: Facts, max_anchors: int, rng: np.random.Generator) -> Self:
        """Mine the rules from the paths around up to `max_anchors` random entities."""
        vocabulary = context.metadata.vocabulary
        co_occurrence = vocabulary.relation_to_index.get(CO_OCCURRENCE, -2)  # -2 matches no triple.
        co_occurrences = facts[facts.triples[:, 1] == co_occurrence]
        soft_links = np.concatenate(
            [
                build_text_links(context.metadata),
                build_co_occurrence_links(co_occurrences.triples[:, ::2], co_occurrences.weights),
            ]
        )
        is_predicted = context.metadata.is_predicted
        linked_entities = np.unique(context.facts[is_predicted[context.facts[:, 1]]][:, ::2])
        anchors = rng.permutation(linked_entities)[:max_anchors]
        keys, correct_mass, total_mass = count_rules(
            _build_adjacency(context, soft_links), anchors, is_predicted, _RULE_SLOT_COUNT
        )
        confidences = correct_mass / (total_mass + _PRIOR_MASS)
        is_selected = confidences > _MIN_CONFIDENCE
        return cls(context, soft_links, keys[is_selected], confidences[is_selected].astype(np.float32))

    @property
    def feature_names(self) -> Sequence[str]:
        return (*(f"log_{name}" for name in STATISTIC_NAMES), *STATISTIC_NAMES[:_LINEAR_STATISTIC_COUNT])

    def compute_features(
        self,
        anchors: IndexArray,
        relation: int,
        candidates: IndexArray,
        proposal_count: int = 0,
        list_size: int = 0,
    ) -> Array:
        """Return [anchor, candidate, feature], and propose candidates from the same enumeration of paths.

        The first `proposal_count` columns of `candidates` are overwritten with proposals that are not already
        in its first `list_size` columns.
        """
        vocabulary = self.context.metadata.vocabulary
        if vocabulary.get_relation_flags("symmetric")[relation]:
            relation %= len(vocabulary.relations)
        statistics = np.empty((*candidates.shape, len(STATISTIC_NAMES)), np.float32)
        # Fill the caches before the threads start.
        adjacency, rule_table = self._adjacency, self._rule_table
        is_allowed = self.context.get_answer_mask(relation)

        def compute_rows(rows: slice) -> None:
            compute_path_statistics(
                adjacency,
                *rule_table,
                anchors[rows],
                relation,
                candidates[rows],
                proposal_count,
                list_size,
                is_allowed,
                statistics[rows],
            )

        map_slices_in_threads(compute_rows, len(anchors), torch.get_num_threads())
        # Most statistics are tiny, and their order of magnitude carries the information.
        return np.concatenate(
            [np.log(statistics + _LOG_OFFSET), statistics[..., :_LINEAR_STATISTIC_COUNT]], 2
        )

    @property
    def unconnected_values(self) -> Mapping[str, float]:
        """The features of a pair that no path of facts connects."""
        names = (name for name in self.feature_names if "soft" not in name)
        return {name: np.log(_LOG_OFFSET) * name.startswith("log_") for name in names}

    def compute_path_fractions(
        self, anchor: int, relation: int, answer: int, paths: Sequence[IndexArray]
    ) -> Array:
        """Return each path's fraction of the mass-weighted confidence of the link from `anchor` to `answer`.

        A path is directed triples [link, 3]. Its term is its mass times the confidence of its rule.
        """
        terms = np.array([self._compute_path_term(path, relation) if len(path) else 0 for path in paths])
        features = self.compute_features(np.array([anchor]), relation, np.array([[answer]]))[0, 0]
        total = np.exp(features[STATISTIC_NAMES.index("mass_weighted_confidence")]) - _LOG_OFFSET
        return np.asarray(terms / max(total, terms.sum(), 1e-9))

    def _compute_path_term(self, path: IndexArray, relation: int) -> float:
        vocabulary, adjacency = self.context.metadata.vocabulary, self._adjacency
        relations = np.append(path[:, 1], relation)
        relations[vocabulary.get_relation_flags("symmetric")[relations]] %= len(vocabulary.relations)
        key, mass = 0, 1.0
        for edge_type in relations.tolist():
            key = combine_hash(key, edge_type)
        for source, edge_type in zip(path[:, 0], relations, strict=False):
            groups = np.arange(*adjacency.group_starts[source : source + 2])
            groups = groups[adjacency.group_types[groups] == edge_type]
            edge_count = (adjacency.edge_starts[groups + 1] - adjacency.edge_starts[groups]).sum()
            mass *= 1 / edge_count if edge_count else 0
        return float(mass * self.rule_confidences[self.rule_keys == key].sum())

    def extend(self, context: FeatureContext) -> Self:
        soft_links, entity_count = self.soft_links, len(self.context.metadata.entities)
        if len(context.metadata.entities) > entity_count:
            soft_links = np.concatenate([soft_links, build_text_links(context.metadata, entity_count)])
        return replace(self, context=context, soft_links=soft_links)

    def save(self) -> Mapping[str, Array]:
        return {
            "soft_links": self.soft_links,
            "rule_keys": self.rule_keys,
            "rule_confidences": self.rule_confidences,
        }

    @classmethod
    def load(cls, context: FeatureContext, arrays: Mapping[str, Array]) -> Self:
        return cls(context, arrays["soft_links"], arrays["rule_keys"], arrays["rule_confidences"])

    @cached_property
    def _rule_table(self) -> tuple[Array, Array]:
        return build_rule_table(self.rule_keys, self.rule_confidences, 4 << len(self.rule_keys).bit_length())

    @cached_property
    def _adjacency(self) -> Adjacency:
        return _build_adjacency(self.context, self.soft_links)


def _build_adjacency(context: FeatureContext, soft_links: IndexArray) -> Adjacency:
    """Index the facts and `soft_links`. The edge types are the directed relations, then the soft types."""
    vocabulary, edges = context.metadata.vocabulary, context.edges
    first_soft_type = 2 * len(vocabulary.relations)
    if len(soft_links):
        edges = get_unique_rows(np.concatenate([edges, soft_links + np.array([0, first_soft_type, 0])]))
    edge_starts = np.flatnonzero(np.diff(edges[:, :2], axis=0, prepend=-1).any(1))
    return Adjacency(
        group_starts=np.searchsorted(edges[edge_starts, 0], np.arange(len(vocabulary.entity_ids) + 1)),
        group_types=edges[edge_starts, 1],
        edge_starts=np.append(edge_starts, len(edges)),
        targets=edges[:, 2].astype(np.int32),
        first_soft_type=first_soft_type,
    )
