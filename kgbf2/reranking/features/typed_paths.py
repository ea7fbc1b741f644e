"""Degree-weighted counts of typed paths, and votes of similar entities by each kind of neighbor.

Each feature is a product of up to three sparse matrices, which are the *steps* of a path. The features are
selected for the model's target relations.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.sparse import csr_array

from kgbf2.graph.vocabulary import MISSING_INDEX, IndexArray, Vocabulary
from kgbf2.models.protocol import Facts
from kgbf2.reranking.features.path_selection import select_neighbor_relations, select_path_types
from kgbf2.reranking.features.protocol import Array, FeatureContext
from kgbf2.reranking.features.similarity import build_neighbor_matrix, to_csr_arrays, to_unit_tf_idf
from kgbf2.utils.caching import cached_property
from kgbf2.utils.jit import njit
from kgbf2.utils.threads import map_slices_in_threads

LINK, SIMILAR_HEAD, SIMILAR_TAIL, ALL_SIMILAR_HEAD, ALL_SIMILAR_TAIL = range(5)
"""The kinds of step. A step is a kind and a directed relation, and saved models store both.

A link follows the relation. A similar head or tail shares neighbors of the relation with the entity. The last
two add up those similarities, for the target relation of the step.
"""
_MAX_STEP_COUNT = 3
_PATH_COUNT, _NEIGHBOR_RELATION_COUNT = 32, 8
"""Both are divided among the target relations. The second is for each of heads and tails."""
_DEGREE_EXPONENT = -0.4
"""An edge's weight is the product of its ends' degrees to this power (Himmelstein and Baranzini 2015)."""
_SIMILARITY_EXPONENT = 3
_MAX_EDGES_PER_STEP = 40_000
_SCALE_SAMPLE_SIZE = 200


class _StackedMatrices(NamedTuple):
    """CSR matrices [entity, entity] that share their arrays of columns and values."""

    starts: Array
    """[matrix, entity + 1]"""
    columns: Array
    values: Array
    paths: Array
    """[path, step]: matrix indices, padded with −1."""


@dataclass(frozen=True)
class TypedPathFeatures:
    """The provider for a model with target relations. It has no features on other models."""

    context: FeatureContext
    steps: IndexArray
    """[path, step, 2]: the kind and the relation of each step from head to tail, padded with −1."""
    targets: IndexArray
    """[path]: the forward relation that the path predicts."""
    scales: Array
    """[path]: the mean value between random heads and tails of that relation."""

    @classmethod
    def fit(cls, context: FeatureContext, facts: Facts, max_anchors: int, rng: np.random.Generator) -> Self:
        vocabulary, targets = context.metadata.vocabulary, context.metadata.target_indices
        rows = [
            (target, path) for target in targets for path in _list_paths(context, target, len(targets), rng)
        ]
        steps = np.full((len(rows), _MAX_STEP_COUNT, 2), MISSING_INDEX)
        for row, (_, path) in enumerate(rows):
            steps[row, : len(path)] = path
        provider = cls(context, steps, np.array([row[0] for row in rows], np.int64), np.ones(len(rows)))
        for target in np.unique(provider.targets).tolist():
            links = vocabulary.add_symmetric_triples(context.facts[context.facts[:, 1] == target])
            heads, tails = (rng.choice(np.unique(links[:, end]), _SCALE_SAMPLE_SIZE) for end in (0, 2))
            values = provider.compute_values(heads, target, np.tile(tails, (len(heads), 1)))
            is_selected = provider.targets == target
            provider.scales[is_selected] = values.mean((0, 1))[is_selected].clip(1e-9)
        return provider

    @property
    def feature_names(self) -> Sequence[str]:
        return [f"path_{index}" for index in range(len(self.steps))]

    @property
    def compared_features(self) -> Sequence[str]:
        is_combined = (self.steps[..., 0] >= ALL_SIMILAR_HEAD).any(1)
        return [self.feature_names[index] for index in np.flatnonzero(is_combined).tolist()]

    def compute_features(self, anchors: IndexArray, relation: int, candidates: IndexArray) -> Array:
        return np.arcsinh(self.compute_values(anchors, relation, candidates) / self.scales.astype(np.float32))

    def compute_values(self, anchors: IndexArray, relation: int, candidates: IndexArray) -> Array:
        """Return the summed path weights [anchor, candidate, path]. Other relations' paths have 0."""
        is_inverse, target = divmod(relation, len(self.context.metadata.vocabulary.relations))
        matrices = self._backward_matrices if is_inverse else self._forward_matrices
        matrices = matrices._replace(paths=np.where(self.targets[:, None] == target, matrices.paths, -1))
        values = np.zeros((*candidates.shape, len(self.steps)), np.float32)
        map_slices_in_threads(
            lambda rows: _sum_paths(matrices, anchors[rows], candidates[rows], values[rows]),
            len(anchors),
            torch.get_num_threads(),
        )
        return values

    @property
    def unconnected_values(self) -> Mapping[str, float]:
        """The features of a pair that no path connects."""
        return dict.fromkeys(self.feature_names, 0.0)

    def compute_path_fractions(
        self, anchor: int, relation: int, answer: int, paths: Sequence[IndexArray]
    ) -> Array:
        """Return each path's mean fraction of the nonzero features of the link from `anchor` to `answer`.

        A path is directed triples [link, 3].
        """
        vocabulary = self.context.metadata.vocabulary
        is_symmetric, relation_count = vocabulary.get_relation_flags("symmetric"), len(vocabulary.relations)
        terms = np.zeros((len(self.steps), len(paths)))
        for column, path in enumerate(paths):
            links = vocabulary.invert_triples(path)[::-1] if relation >= relation_count else path
            steps = [
                (LINK, other % relation_count if is_symmetric[other] else other)
                for other in links[:, 1].tolist()
            ]
            for row in (row for row, other_steps in enumerate(self._paths) if other_steps == steps):
                weights = (
                    self._step_matrices[step][link[0], link[2]]
                    for step, link in zip(steps, links, strict=True)
                )
                terms[row, column] = math.prod(weights)
        totals = self.compute_values(np.array([anchor]), relation, np.array([[answer]]))[0, 0]
        fractions = (terms / np.maximum(totals, terms.sum(1)).clip(1e-30)[:, None])[totals > 0]
        return np.asarray(fractions.sum(0) / max(len(fractions), 1))

    def extend(self, context: FeatureContext) -> Self:
        return replace(self, context=context)

    def transfer(self, context: FeatureContext) -> Self:
        """Return the same paths for the vocabulary of `context`. One whose relation is gone gives 0."""
        indices = _map_relations(self.context.metadata.vocabulary, context.metadata.vocabulary)
        steps = np.stack([self.steps[..., 0], indices[self.steps[..., 1]]], 2)
        is_lost = ((steps[..., 0] >= 0) & (steps[..., 1] < 0)).any(1)
        steps[is_lost, :, 1] = np.where(steps[is_lost, :, 0] >= 0, 0, MISSING_INDEX)
        return replace(
            self, context=context, steps=steps, targets=np.where(is_lost, -1, indices[self.targets])
        )

    def save(self) -> Mapping[str, Array]:
        return {"steps": self.steps, "targets": self.targets, "scales": self.scales}

    @classmethod
    def load(cls, context: FeatureContext, arrays: Mapping[str, Array]) -> Self:
        return cls(context, arrays["steps"], arrays["targets"], arrays["scales"])

    @cached_property
    def _paths(self) -> list[list[tuple[int, int]]]:
        return [[(kind, relation) for kind, relation in path if kind >= 0] for path in self.steps.tolist()]

    @cached_property
    def _step_matrices(self) -> dict[tuple[int, int], csr_array]:
        """The matrix of each step, in the direction from head to tail."""
        entity_count = len(self.context.metadata.entities)
        matrices, similarities = {}, {}
        for kind, relation in sorted({step for path in self._paths for step in path}):
            if kind == LINK:
                matrices[kind, relation] = _weight_by_degree(self.context.build_relation_matrix(relation))
                continue
            if kind < ALL_SIMILAR_HEAD:
                links = self.context.build_relation_matrix(relation)
                similarity = similarities[kind, relation] = build_neighbor_matrix(to_unit_tf_idf(links))
            else:
                paths = (
                    path for path, target in zip(self._paths, self.targets, strict=True) if target == relation
                )
                parts = sorted({step for path in paths for step in path if step[0] == kind - 2})
                empty = csr_array((entity_count, entity_count), dtype=np.float32)
                similarity = sum((similarities[step] for step in parts), empty)
            votes = similarity.power(_SIMILARITY_EXPONENT)
            matrices[kind, relation] = votes if kind in (SIMILAR_HEAD, ALL_SIMILAR_HEAD) else votes.T.tocsr()
        return matrices

    @cached_property
    def _forward_matrices(self) -> _StackedMatrices:
        return _stack_matrices(self._step_matrices, self._paths)

    @cached_property
    def _backward_matrices(self) -> _StackedMatrices:
        transposes = {step: matrix.T.tocsr() for step, matrix in self._step_matrices.items()}
        return _stack_matrices(transposes, [path[::-1] for path in self._paths])


def _list_paths(
    context: FeatureContext, target: int, target_count: int, rng: np.random.Generator
) -> list[list[tuple[int, int]]]:
    """Return the paths, as lists of steps, that predict the forward relation `target`."""
    if not (context.facts[:, 1] == target).any():
        return []
    inverse, link = context.metadata.vocabulary.invert_relation(target), (LINK, target)
    relation_count = _NEIGHBOR_RELATION_COUNT // target_count
    head_relations = select_neighbor_relations(context, target, relation_count)
    tail_relations = select_neighbor_relations(context, inverse, relation_count)
    similar_head, similar_tail = (ALL_SIMILAR_HEAD, target), (ALL_SIMILAR_TAIL, target)
    path_types = select_path_types(context, target, _PATH_COUNT // target_count, rng)
    return [
        *([(SIMILAR_HEAD, relation), link] for relation in head_relations),
        *([link, (SIMILAR_TAIL, relation)] for relation in tail_relations),
        *(
            [[similar_head, link], [link, similar_tail], [similar_head, link, similar_tail]]
            * (relation_count > 0)
        ),
        *([(LINK, relation) for relation in path_type] for path_type in path_types),
    ]


def _map_relations(source: Vocabulary, target: Vocabulary) -> IndexArray:
    """Return the index in `target` of each directed relation of `source`, or −1. The last element is −1."""
    forward = np.array([target.relation_to_index.get(id, MISSING_INDEX) for id in source.relations["id"]])
    inverse = np.where(forward == MISSING_INDEX, MISSING_INDEX, target.invert_relation(forward))
    return np.concatenate([forward, inverse, [MISSING_INDEX]])


def _weight_by_degree(links: csr_array) -> csr_array:
    source_weights, target_weights = (links.sum(axis).clip(1) ** _DEGREE_EXPONENT for axis in (1, 0))
    return links.multiply(source_weights[:, None]).multiply(target_weights).tocsr()


def _stack_matrices(
    matrices: Mapping[tuple[int, int], csr_array], paths: list[list[tuple[int, int]]]
) -> _StackedMatrices:
    starts, columns, values = zip(*map(to_csr_arrays, matrices.values()), strict=True)
    offsets = np.cumsum([0, *map(len, columns[:-1])])
    indices = {step: index for index, step in enumerate(matrices)}
    padded_paths = [[*map(indices.get, path), *[-1] * (_MAX_STEP_COUNT - len(path))] for path in paths]
    return _StackedMatrices(
        np.stack(starts) + offsets[:, None],
        np.concatenate(columns),
        np.concatenate(values),
        np.array(padded_paths),
    )


@njit(cache=True, nogil=True)
def _sum_paths(matrices: _StackedMatrices, anchors: Array, candidates: Array, out: Array) -> None:
    """Write to `out` [anchor, candidate, path] the summed weights of the paths that avoid their anchor.

    A step with more than `_MAX_EDGES_PER_STEP` edges follows a sample of them, at a fixed stride.
    """
    starts, columns, values, paths = matrices
    sums = np.zeros(starts.shape[1], np.float32)
    frontier, weights = np.empty(len(sums), np.int64), np.empty(len(sums), np.float32)
    visited = np.empty(len(sums), np.int64)
    for query, anchor in enumerate(anchors):
        for path in range(len(paths)):
            frontier[0], weights[0], size = anchor, 1, 1
            for step, matrix in enumerate(paths[path]):
                if matrix < 0:
                    break
                edge_count = 0
                for source in frontier[:size]:
                    edge_count += starts[matrix, source + 1] - starts[matrix, source]
                stride, skipped, visited_count = edge_count // _MAX_EDGES_PER_STEP + 1, 0, 0
                for position, source in enumerate(frontier[:size]):
                    edge, weight = starts[matrix, source] + skipped, weights[position] * stride
                    while edge < starts[matrix, source + 1]:
                        target = columns[edge]
                        visited[visited_count] = target
                        visited_count += sums[target] == 0
                        sums[target] += weight * values[edge] + 1e-20
                        edge += stride
                    skipped = edge - starts[matrix, source + 1]
                sums[anchor] = 0
                if step + 1 == paths.shape[1] or paths[path, step + 1] < 0:
                    for column, candidate in enumerate(candidates[query]):
                        out[query, column, path] = sums[candidate]
                size = 0
                for target in visited[:visited_count]:
                    frontier[size], weights[size], sums[target] = target, sums[target], 0
                    size += target != anchor
