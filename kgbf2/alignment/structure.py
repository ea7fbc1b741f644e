"""How well the parents, wholes, children, parts and other neighbors of two terms agree under some matches."""

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from kgbf2.alignment.substitutions import dot_rows_unsorted
from kgbf2.graph.traversal import get_values
from kgbf2.graph.vocabulary import IndexArray
from kgbf2.reranking.edits.label_features import Columns
from kgbf2.reranking.edits.links import Hierarchy
from kgbf2.reranking.edits.sparse import (
    build_indicator,
    count_entries,
    multiply_rows,
    scale_columns,
    scale_rows,
    truncate_rows,
)

_MAX_NEIGHBORS = 32
"""The neighbors of a term that are compared. Without a limit, a hub would make the cost quadratic."""


class StructureFeatures:
    """The `hierarchy` joins is_a and part_of. `other_links` [link, 2] are the remaining facts."""

    def __init__(self, hierarchy: Hierarchy, other_links: IndexArray, matches: pl.DataFrame) -> None:
        """`matches` has the columns `source` and `target`."""
        self._hierarchy = hierarchy
        self._matches = _build_symmetric(matches.select("source", "target").to_numpy(), hierarchy.shape)
        self._neighbors = _build_symmetric(other_links, hierarchy.shape)
        term_count = hierarchy.shape[0]
        specificities = 1 - np.log(1 + count_entries(hierarchy.descendants)) / np.log(1 + term_count)
        self._specific_ancestors = scale_columns(hierarchy.ancestors, specificities)
        self._mapped = {
            name: truncate_rows(relatives @ self._matches, _MAX_NEIGHBORS)
            for name, relatives in (
                ("parent", hierarchy.parents),
                ("ancestor", self._specific_ancestors),
                ("child", hierarchy.children),
                ("neighbor", self._neighbors),
            )
        }
        # [parent, parent]: the number of matches between their children.
        child_matches = truncate_rows(hierarchy.children @ self._matches @ hierarchy.parents, _MAX_NEIGHBORS)
        self._sibling_counts = truncate_rows(hierarchy.parents @ child_matches, _MAX_NEIGHBORS)
        scales = 1 / np.sqrt(1 + hierarchy.children @ count_entries(self._matches))
        overlaps = scale_rows(scale_columns(child_matches, scales), scales)
        self._sibling_overlaps = truncate_rows(hierarchy.parents @ overlaps, _MAX_NEIGHBORS)

    def compute_features(self, sources: IndexArray, targets: IndexArray) -> Columns:
        """Return features [pair] from 0 to 1, which are the mean of both directions.

        An agreement is the smoothed fraction of one term's matched relatives whose matches are relatives of
        the other term. A conflict is the fraction for which they are not.
        """
        forward, backward = (
            self._compare_relatives(sources, targets),
            self._compare_relatives(targets, sources),
        )
        return {name: ((values + backward[name]) / 2).astype(np.float32) for name, values in forward.items()}

    def _compare_relatives(self, terms: IndexArray, others: IndexArray) -> Columns:
        hierarchy, columns = self._hierarchy, {}
        for name, relatives in (
            ("parent", hierarchy.ancestors),
            ("ancestor", hierarchy.ancestors),
            ("child", hierarchy.descendants),
            ("neighbor", self._neighbors),
        ):
            mapped = self._mapped[name]
            hits, totals = dot_rows_unsorted(mapped, terms, relatives, others), mapped.sum(1)[terms]
            columns[f"{name}_agreement"] = hits / (totals + 0.5)
            columns[f"{name}_conflict"] = (totals - hits) / (totals + 0.5)
        sibling_counts, sibling_overlaps, same_parents = (
            multiply_rows(matrix, terms, hierarchy.parents, others)[1]
            for matrix in (self._sibling_counts, self._sibling_overlaps, self._mapped["parent"])
        )
        sibling_counts = (sibling_counts - get_values(self._matches, terms, others)).clip(0)
        return columns | {
            "same_parent": same_parents,
            "common_ancestor": multiply_rows(self._mapped["ancestor"], terms, hierarchy.ancestors, others)[1],
            "sibling_agreement": sibling_overlaps.clip(0, 1) * sibling_counts / (sibling_counts + 1),
        }


def _build_symmetric(pairs: IndexArray, shape: tuple[int, int]) -> csr_array:
    return build_indicator(pairs.ravel(), pairs[:, ::-1].ravel(), shape)
