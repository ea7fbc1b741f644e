"""Closures, components and subtree sizes of sparse graphs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from kgbf2.graph.vocabulary import BoolArray, IndexArray

_MAX_GATHERED_EDGES = 1 << 23
"""A closure gathers edges with NumPy if it cannot visit more than this many, which bounds its memory."""
_MAX_SUBTREE_DEPTH = 50
"""The number of levels that count toward a subtree's size. Without a limit, a cycle would not terminate."""


def compute_closure(start: csr_array, adjacency: csr_array) -> csr_array:
    """Return each row of `start` [n, E] with all entities reachable from it in `adjacency` [E, E]."""
    if start.shape[0] * adjacency.nnz <= _MAX_GATHERED_EDGES:
        return _compute_small_closure(start, adjacency)
    reached = frontier = start
    while frontier.nnz:
        frontier = (frontier @ adjacency) > reached
        reached = reached + frontier
    return reached


def _compute_small_closure(start: csr_array, adjacency: csr_array) -> csr_array:
    """Like `compute_closure`, on keys `row * E + entity`. Each sparse product would cost O(E) to set up."""
    entity_count, adjacency = start.shape[1], adjacency.tocsr()
    rows, entities = start.nonzero()
    reached = frontier = np.sort(rows.astype(np.int64) * entity_count + entities)
    while len(frontier):
        entities = frontier % entity_count
        first_edges = adjacency.indptr[entities]
        degrees = adjacency.indptr[entities + 1] - first_edges
        edges = np.arange(degrees.sum()) + np.repeat(first_edges - degrees.cumsum() + degrees, degrees)
        keys = np.repeat(frontier - entities, degrees) + adjacency.indices[edges]
        keys = np.sort(keys[adjacency.data[edges] != 0])
        is_reached = reached[np.searchsorted(reached[:-1], keys)] == keys
        frontier = keys[~is_reached & (np.diff(keys, prepend=-1) != 0)]
        reached = np.sort(np.concatenate([reached, frontier]), kind="stable")
    row_starts = np.searchsorted(reached, np.arange(start.shape[0] + 1) * entity_count)
    return csr_array((np.ones(len(reached), bool), reached % entity_count, row_starts), shape=start.shape)


def get_values(matrix: csr_array, rows: IndexArray, columns: IndexArray) -> NDArray[Any]:
    """Return `matrix[rows, columns]` as a dense vector."""
    # SciPy rejects the index arrays that Polars allocates for a column of several chunks, so they are copied.
    return np.asarray(matrix[np.array(rows), np.array(columns)]) if len(rows) else np.zeros(0, matrix.dtype)


def get_entries(matrix: csr_array, rows: IndexArray, columns: IndexArray) -> BoolArray:
    """Return `matrix[rows, columns]` as a dense Boolean vector."""
    matrix.sort_indices()
    return get_values(matrix, rows, columns).astype(bool, copy=False)


def label_strong_components(adjacency: csr_array) -> IndexArray:
    """Return the index of each entity's strongly connected component, with shape [E]."""
    from scipy.sparse.csgraph import connected_components

    return np.asarray(connected_components(adjacency, connection="strong")[1], np.int64)


def compute_subtree_sizes(child_parent_pairs: IndexArray, entity_count: int) -> NDArray[np.float64]:
    """Return the number of entities at or below each entity. A child is divided equally between its parents.

    >>> compute_subtree_sizes(np.array([[0, 1], [0, 2], [1, 2]]), 3).tolist()
    [1.0, 1.5, 3.0]
    """
    children, parents = child_parent_pairs.T
    edge_weights = 1 / np.bincount(children)[children]
    sizes, level_sizes = np.ones(entity_count), np.ones(entity_count)
    for _ in range(_MAX_SUBTREE_DEPTH):
        level_sizes = np.bincount(parents, level_sizes[children] * edge_weights, entity_count).astype(float)
        sizes += level_sizes
        if not level_sizes.any():
            break
    return sizes
