"""The kind of edit that adding a link would be, by which `evaluate` and `backtest` break down metrics."""

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from kgbf2.graph.traversal import compute_closure
from kgbf2.graph.vocabulary import MISSING_INDEX, IndexArray, Vocabulary, drop_incomplete, isin_rows

EDIT_KINDS = ("first_parent", "move_down", "other_parent", "other_relation")
_FIRST_PARENT, _MOVE_DOWN, _OTHER_PARENT, _OTHER_RELATION = range(len(EDIT_KINDS))


def classify_edits(vocabulary: Vocabulary, facts: IndexArray, triples: IndexArray) -> pl.Series:
    """Return one of `EDIT_KINDS` for each of `triples` [n, 3], given the other `facts` [m, 3].

    A hierarchy link is a `first_parent` if its child has no parent, a `move_down` if its parent is a
    descendant of a present one, and otherwise an `other_parent`.
    """
    is_hierarchical = np.append(np.tile(vocabulary.is_hierarchical, 2), False)  # False for MISSING_INDEX.
    rows = np.flatnonzero(is_hierarchical[triples[:, 1]] & (triples != MISSING_INDEX).all(1))
    links = vocabulary.canonicalize_triples(triples[rows])
    facts = vocabulary.canonicalize_triples(drop_incomplete(facts[is_hierarchical[facts[:, 1]]]))
    facts, entity_count = facts[~isin_rows(facts, links)], len(vocabulary.entity_ids)
    parents = csr_array((np.ones(len(facts), bool), facts[:, ::2].T), shape=(entity_count, entity_count))
    present_parents, ancestors = parents[links[:, 0]], compute_closure(parents[links[:, 2]], parents)
    kinds = np.full(len(triples), _OTHER_RELATION)
    kinds[rows] = np.select(
        [np.diff(present_parents.indptr) == 0, present_parents.multiply(ancestors).sum(1) > 0],
        [_FIRST_PARENT, _MOVE_DOWN],
        _OTHER_PARENT,
    )
    return pl.Series("edit", EDIT_KINDS).gather(kinds)
