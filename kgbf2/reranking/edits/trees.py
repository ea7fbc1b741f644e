"""Gradient-boosted trees. LightGBM fits them, and they are stored and evaluated as plain arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from kgbf2.reranking.features.protocol import Array
from kgbf2.utils.jit import njit
from kgbf2.utils.threads import map_slices_in_threads

_BLOCK_SIZE = 64
"""This many rows descend a tree together, so that the processor overlaps their memory accesses."""


@dataclass(frozen=True)
class TreeEnsemble:
    """A sum of binary trees, as arrays over all their nodes.

    A row moves from a node to `children[node]`, or to the node after that if its value of `features[node]`
    exceeds `thresholds[node]`. A leaf is its own child, and has an infinite threshold.
    """

    roots: Array
    depths: Array
    """[tree]: the first node and the number of levels below it."""
    features: Array
    thresholds: Array
    children: Array
    values: Array
    """[node]: the output of a leaf, or the mean output below an inner node."""

    @classmethod
    def from_lightgbm(cls, dump: Mapping[str, Any]) -> Self:
        """Return the ensemble that computes the raw score of `dump`, a result of `Booster.dump_model`."""
        roots, depths = [], []
        nodes: list[tuple[int, float, int, float]] = []
        for tree in dump["tree_info"]:
            roots.append(len(nodes))
            queue = [(tree["tree_structure"], 0)]
            for node, depth in queue:  # Breadth first, so that siblings are adjacent.
                if "leaf_value" in node:
                    nodes.append((0, np.inf, len(nodes), node["leaf_value"]))
                else:
                    child = roots[-1] + len(queue)
                    nodes.append((node["split_feature"], node["threshold"], child, node["internal_value"]))
                    queue += [(node["left_child"], depth + 1), (node["right_child"], depth + 1)]
            depths.append(queue[-1][1])
        features, thresholds, children, values = zip(*nodes, strict=True)
        return cls(
            np.array(roots, np.int32),
            np.array(depths, np.int32),
            np.array(features, np.int32),
            np.array(thresholds, np.float64),
            np.array(children, np.int32),
            np.array(values, np.float32),
        )

    @classmethod
    def average(cls, ensembles: Sequence[Self]) -> Self:
        """Return the ensemble that computes the mean output of `ensembles`."""
        offsets = np.cumsum([0, *(len(ensemble.values) for ensemble in ensembles[:-1])]).tolist()
        parts = [
            replace(
                part,
                roots=part.roots + offset,
                children=part.children + offset,
                values=part.values / len(ensembles),
            )
            for part, offset in zip(ensembles, offsets, strict=True)
        ]
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def compute_logits(self, rows: Array) -> Array:
        """Return the output [row] for the float32 `rows` [row, feature]."""
        rows, arrays = np.ascontiguousarray(rows), tuple(vars(self).values())
        parts = map_slices_in_threads(
            lambda part: _sum_leaves(rows[part], *arrays), len(rows), torch.get_num_threads()
        )
        return np.concatenate(parts)

    def compute_contributions(self, rows: Array) -> tuple[float, Array]:
        """Return a bias and contributions [row, feature] that add up to `compute_logits`.

        Each step down a tree credits the change of the node's value to the feature that was tested.
        """
        contributions, row_indices = np.zeros(rows.shape), np.arange(len(rows))[:, None]
        nodes = np.tile(self.roots, (len(rows), 1))
        for _ in range(self.depths.max()):
            features = self.features[nodes]
            children = self.children[nodes] + (rows[row_indices, features] > self.thresholds[nodes])
            np.add.at(contributions, (row_indices, features), self.values[children] - self.values[nodes])
            nodes = children
        return float(self.values[self.roots].sum()), contributions


@njit(cache=True, nogil=True)
def _sum_leaves(
    rows: Array,
    roots: Array,
    depths: Array,
    features: Array,
    thresholds: Array,
    children: Array,
    values: Array,
) -> Array:
    logits, nodes = np.zeros(len(rows), np.float32), np.empty(_BLOCK_SIZE, np.uint32)
    for start in range(0, len(rows), _BLOCK_SIZE):
        block = rows[start : start + _BLOCK_SIZE]
        for tree in range(len(roots)):
            nodes[:] = roots[tree]
            for _ in range(depths[tree]):
                for row in range(len(block)):
                    node = nodes[row]
                    nodes[row] = children[node] + (block[row, np.uint32(features[node])] > thresholds[node])
            for row in range(len(block)):
                logits[start + row] += values[nodes[row]]
    return logits
