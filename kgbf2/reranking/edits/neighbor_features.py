"""Text similarity between the head and the tail, and between each and the other's relatives."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array

from kgbf2.graph.vocabulary import BoolArray, IndexArray
from kgbf2.nn.ranking import get_query_batch_size, select_top_k
from kgbf2.reranking.edits.label_features import Columns
from kgbf2.reranking.edits.links import RelationLinks
from kgbf2.reranking.edits.sparse import (
    dot_dense_rows,
    dot_rows,
    multiply_rows,
    normalize_rows,
    scale_rows,
    transpose,
)
from kgbf2.reranking.features.protocol import Array
from kgbf2.reranking.features.similarity import find_nearest_bags
from kgbf2.utils.caching import cached_property

_NEIGHBOR_COUNT = 30
_VOTE_EXPONENT = 4
_RIDGE, _RELATIVE_RIDGE = 2.0, 0.3
"""The ridge of a whitening is the first value, plus the second times the mean eigenvalue."""


class TextSpace(ABC):
    """Unit vectors for the terms' texts, with a cache of the nearest neighbors that have been requested."""

    def __init__(self, vectors: Any) -> None:
        self.vectors = vectors
        """[entity, dim], sparse or dense. A text-only node has a zero vector."""
        entity_count = vectors.shape[0]
        self._is_cached = np.zeros(entity_count, bool)
        self._neighbors = np.zeros((entity_count, _NEIGHBOR_COUNT), np.int32)
        self._similarities = np.zeros((entity_count, _NEIGHBOR_COUNT), np.float32)

    @abstractmethod
    def compute_centroids(self, members: csr_array) -> Any:
        """Return the unit sum of the vectors in each row of `members` [group, entity]."""

    @abstractmethod
    def compute_cosines(self, left: Any, left_rows: IndexArray, right: Any, right_rows: IndexArray) -> Array:
        """Return the dot product of each pair of rows of the unit vectors `left` and `right`."""

    @abstractmethod
    def _search_neighbors(self, entities: IndexArray) -> IndexArray:
        """Return [entity, neighbor]: the most similar other entities, padded with −1."""

    def find_neighbors(self, entities: IndexArray) -> csr_array:
        """Return [len(entities), entity]: the cosines to the nearest neighbors of each of `entities`."""
        if len(uncached := np.unique(entities[~self._is_cached[entities]])):
            neighbors = self._search_neighbors(uncached)
            cosines = self.compute_cosines(
                self.vectors, neighbors.clip(0).ravel(), self.vectors, uncached.repeat(_NEIGHBOR_COUNT)
            )
            self._neighbors[uncached] = neighbors.clip(0)
            self._similarities[uncached] = cosines.reshape(neighbors.shape).clip(0) * (neighbors >= 0)
            self._is_cached[uncached] = True
        starts = np.arange(len(entities) + 1, dtype=np.int32) * _NEIGHBOR_COUNT
        csr_arrays = self._similarities[entities].ravel(), self._neighbors[entities].ravel(), starts
        matrix = csr_array(csr_arrays, shape=(len(entities), len(self._is_cached)))
        matrix.eliminate_zeros()
        return matrix


class SparseTextSpace(TextSpace):
    def __init__(self, vectors: csr_array, is_term: BoolArray) -> None:
        vectors = scale_rows(vectors, is_term)
        vectors.eliminate_zeros()
        super().__init__(vectors)

    def compute_centroids(self, members: csr_array) -> csr_array:
        return normalize_rows(members @ self.vectors, 2)

    def compute_cosines(self, left: Any, left_rows: IndexArray, right: Any, right_rows: IndexArray) -> Array:
        return dot_rows(left, left_rows, right, right_rows)

    def _search_neighbors(self, entities: IndexArray) -> IndexArray:
        bags, index = ((matrix.indptr, matrix.indices, matrix.data) for matrix in (self.vectors, self._index))
        return find_nearest_bags(bags, index, entities, _NEIGHBOR_COUNT)

    @cached_property
    def _index(self) -> csr_array:
        return transpose(self.vectors)


class DenseTextSpace(TextSpace):
    def __init__(self, vectors: Array, is_term: BoolArray) -> None:
        # Centering removes the direction that all texts of one ontology share.
        super().__init__(_normalize_dense((vectors - vectors[is_term].mean(0)) * is_term[:, None]))

    def compute_centroids(self, members: csr_array) -> Array:
        return _normalize_dense(members @ self.vectors)

    def compute_cosines(self, left: Any, left_rows: IndexArray, right: Any, right_rows: IndexArray) -> Array:
        return dot_dense_rows(left, left_rows, right, right_rows)

    def _search_neighbors(self, entities: IndexArray) -> IndexArray:
        vectors, neighbors = torch.from_numpy(self.vectors), np.full((len(entities), _NEIGHBOR_COUNT), -1)
        batch_size = get_query_batch_size(len(vectors), vectors.device)
        for start in range(0, len(entities), batch_size):
            batch = torch.from_numpy(entities[start : start + batch_size])
            cosines = vectors[batch] @ vectors.T
            cosines[torch.arange(len(batch)), batch] = -1
            nearest = select_top_k(cosines, _NEIGHBOR_COUNT)[1]
            neighbors[start : start + batch_size, : nearest.shape[1]] = nearest
        return neighbors


class NeighborFeatures:
    """The features of one text space for one relation."""

    def __init__(self, space: TextSpace, links: RelationLinks) -> None:
        self._space, self._links = space, links
        self._head_centroids = space.compute_centroids(links.heads)
        self._answer_centroids = space.compute_centroids(links.answers)
        self._parent_centroids = space.compute_centroids(links.hierarchy.parents)
        entities, vectors = np.arange(links.hierarchy.shape[0]), space.vectors
        self._answer_cosines = space.compute_cosines(vectors, entities, self._answer_centroids, entities)
        self._head_cosines = space.compute_cosines(vectors, entities, self._head_centroids, entities)

    def compute_features(self, heads: IndexArray, tails: IndexArray) -> Columns:
        space, links, vectors = self._space, self._links, self._space.vectors
        unique_heads, rows = np.unique(heads, return_inverse=True)
        neighbors = space.find_neighbors(unique_heads)
        votes = compute_votes(neighbors)
        cosines = space.compute_cosines(vectors, heads, vectors, tails)
        return {
            "cosine": cosines,
            "cosine_above_present_answers": cosines - self._answer_cosines[heads],
            "cosine_above_tail_heads": cosines - self._head_cosines[tails],
            "head_to_tail_heads": space.compute_cosines(vectors, heads, self._head_centroids, tails),
            "head_to_tail_parents": space.compute_cosines(vectors, heads, self._parent_centroids, tails),
            "tail_to_present_answers": space.compute_cosines(self._answer_centroids, heads, vectors, tails),
            "nearest_tail_head": multiply_rows(neighbors, rows, links.heads, tails)[1],
            "vote": dot_rows(votes, rows, links.heads, tails),
            "implied_vote": dot_rows(votes, rows, links.implied_heads, tails),
            "vote_as_neighbor": dot_rows(votes, rows, links.hierarchy.identity, tails),
        }


class ProjectionFeatures:
    """Cosines of sentence encodings after linear maps that are fitted to one relation in closed form."""

    def __init__(self, vectors: Array, links: RelationLinks) -> None:
        """`vectors` [entity, dim] are centered unit vectors."""
        heads, tails = vectors[links.pairs[:, 0]], vectors[links.pairs[:, 1]]
        # Canonical correlation analysis. The weights keep a tail with many heads from dominating it.
        weights = (links.head_counts[links.pairs[:, 1], None] ** -0.25).astype(np.float32)
        weighted_heads, weighted_tails = heads * weights, tails * weights
        head_map, tail_map = _fit_whitening(weighted_heads), _fit_whitening(weighted_tails)
        left, correlations, right = np.linalg.svd(head_map.T @ (weighted_heads.T @ weighted_tails) @ tail_map)
        scales = np.sqrt(correlations)
        self._head_projections = _normalize_dense(vectors @ (head_map @ left * scales))
        self._tail_projections = _normalize_dense(vectors @ (tail_map @ right.T * scales))
        # Linear discriminant analysis, in which a tail and its heads form a class.
        centroids = normalize_rows(links.heads + links.hierarchy.identity, 1) @ vectors
        whitening = _fit_whitening(heads - centroids[links.pairs[:, 1]])
        self._whitened = _normalize_dense(vectors @ whitening)
        self._whitened_centroids = _normalize_dense(centroids @ whitening)

    def compute_features(self, heads: IndexArray, tails: IndexArray) -> Columns:
        return {
            "projected_cosine": dot_dense_rows(self._head_projections, heads, self._tail_projections, tails),
            "whitened_cosine": dot_dense_rows(self._whitened, heads, self._whitened, tails),
            "whitened_head_to_tail_heads": dot_dense_rows(
                self._whitened, heads, self._whitened_centroids, tails
            ),
        }


def _fit_whitening(rows: Array) -> Array:
    """Return W [dim, dim] such that W @ W.T is the inverse of `rows.T @ rows` plus a ridge."""
    eigenvalues, eigenvectors = np.linalg.eigh(rows.T @ rows)
    return np.asarray(eigenvectors / np.sqrt(eigenvalues + _RIDGE + _RELATIVE_RIDGE * eigenvalues.mean()))


def compute_votes(neighbors: csr_array) -> csr_array:
    """Turn the cosines `neighbors` [query, entity] into weights that sum to 1 and favor the nearest."""
    return normalize_rows(neighbors.power(_VOTE_EXPONENT), 1)


def _normalize_dense(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6), np.float32)
