"""Copies of an ontology that lack what curators add: simulated by undoing edits, or from an old release."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from kgbf2.errors import InputError
from kgbf2.graph.id_mapping import IdMapping
from kgbf2.graph.merge import Graph
from kgbf2.graph.reasoner import Reasoner
from kgbf2.graph.traversal import get_values
from kgbf2.graph.vocabulary import (
    MISSING_INDEX,
    BoolArray,
    FloatArray,
    IndexArray,
    drop_incomplete,
    get_unique_rows,
    isin_rows,
)
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.protocol import Facts
from kgbf2.reranking.edits.links import Hierarchy
from kgbf2.reranking.edits.sparse import build_indicator, dot_rows

MIN_HIERARCHY_LINKS, MAX_HIERARCHY_LINKS = 500, 200_000
_MIN_HIERARCHY_FRACTION, _MIN_LABELED_FRACTION = 1 / 3, 0.5
_MAX_OTHER_FACTS = 50_000
"""If the other facts exceed both this and the hierarchy, the general reranker predicts the graph better."""

_REMOVED_TERM_RATE = 0.1
_REMOVED_CHILD_RATE = 0.1
"""The chance that a child of a removed term is removed too, because new terms often arrive as a subtree."""
_MAX_REMOVED_TERM_CHILDREN = 12
_COHORT_SIZE, _COHORT_RATE = 24, 0.5
"""The second value is the fraction of the terms that are removed together with those that have adjacent ids.

Curators add related terms in one sitting, so a new term often has no old term that closely resembles it.
"""
_COARSENED_LINK_RATE, _DROPPED_PARENT_RATE, _ORPHAN_RATE = 0.05, 0.12, 0.01
OTHER_RELATION_COPIES = 5
"""Each fact of another relation is hidden in one of this many copies."""
_MAX_JOIN_STEPS = 8
"""Without a limit, a cycle of removed terms would be followed forever."""


@dataclass(frozen=True)
class EditedGraph:
    facts: Facts
    """The training data of the copy."""
    hidden: IndexArray
    """[fact, 3]: the facts of the original that the copy lacks."""
    ambiguous: IndexArray
    """[link, 3]: links that are right only while a removed term is absent. They are no training examples."""


def find_main_hierarchy(metadata: ModelMetadata, triples: IndexArray) -> int | None:
    """Return the relation whose edits can be simulated, or None if the facts `triples` are no ontology."""
    if metadata.text_features is None:
        return None
    has_words = np.diff(metadata.text_features.matrix.indptr) > 0
    if has_words[~metadata.entities["text_only"].to_numpy()].mean() < _MIN_LABELED_FRACTION:
        return None
    triples = triples[metadata.is_target(triples)] if metadata.target_relations else triples
    counts = np.bincount(triples[:, 1], minlength=len(metadata.vocabulary.relations))
    hierarchy_counts = counts * metadata.vocabulary.is_hierarchical
    link_count = hierarchy_counts.max()
    if len(triples) - link_count > max(link_count, _MAX_OTHER_FACTS):
        return None
    min_count = max(MIN_HIERARCHY_LINKS, _MIN_HIERARCHY_FRACTION * len(triples))
    return int(hierarchy_counts.argmax()) if min_count <= link_count <= MAX_HIERARCHY_LINKS else None


class EditSimulator:
    """Builds copies of `facts` in which random edits are undone. Most terms stay untouched.

    A removed term loses all its facts, and its children are joined to its parents. A coarsened link goes to
    the grandparent. Some terms lose one of several parents, and a few lose all. Other relations lose links.
    Each term and link has a random phase, so that no edit is repeated before all others have been made.
    """

    def __init__(
        self, metadata: ModelMetadata, facts: Facts, hierarchy_relation: int, rng: np.random.Generator
    ) -> None:
        self._facts, self._relation, self._rng = facts, hierarchy_relation, rng
        triples, entity_count = facts.triples, len(metadata.entities)
        self._is_fact = (triples != MISSING_INDEX).all(1) & ~metadata.is_text(triples)
        self._is_link = self._is_fact & (triples[:, 1] == hierarchy_relation)
        self._links = triples[self._is_link][:, ::2]
        self._hierarchy = hierarchy = Hierarchy(self._links, entity_count)
        assert metadata.text_features is not None
        self._is_removable = (
            (hierarchy.parent_counts > 0)
            & (hierarchy.child_counts <= _MAX_REMOVED_TERM_CHILDREN)
            & (np.diff(metadata.text_features.matrix.indptr) > 0)
        )
        cohorts = metadata.entities["id"].rank("ordinal").to_numpy() // _COHORT_SIZE
        cohort_phases, cohort_samples = rng.random((2, cohorts.max() + 1))[:, cohorts]
        self._term_phases = np.where(cohort_samples < _COHORT_RATE, cohort_phases, rng.random(entity_count))
        self._parent_phases, self._link_phases = rng.random(entity_count), rng.random(len(self._links))
        # All other facts between two entities are hidden together, because one often restates another.
        ends = np.sort(triples[:, ::2], 1)
        pair_keys, pair_indices = np.unique((ends[:, 0] << 32) + ends[:, 1], return_inverse=True)
        self._pair_phases = rng.random(len(pair_keys))[pair_indices]

    def build_copy(self, index: int) -> EditedGraph:
        """Return the copy with the zero-based `index`."""
        hierarchy, links, triples = self._hierarchy, self._links, self._facts.triples
        is_removed, is_dropped = self._select_removed_terms(index), self._select_dropped_links(index)
        children, parents = links.T
        is_coarsened = _select_phases(self._link_phases, _COARSENED_LINK_RATE, index)
        is_bypassed = is_removed[parents] | (is_coarsened & (hierarchy.parent_counts[parents] > 0))
        is_cut = is_bypassed | is_dropped | is_removed[children]
        joined = _join_to_ancestors(links[is_bypassed & ~is_dropped], hierarchy, is_removed)
        joined = _drop_redundant_links(joined, links[~is_cut], len(is_removed))
        joined_triples = np.insert(joined, 1, self._relation, 1)
        is_ambiguous = is_removed[joined[:, 0]]

        is_hidden = _select_phases(self._pair_phases, 1 / OTHER_RELATION_COPIES, index)
        is_hidden = self._is_fact & (is_hidden | is_removed[triples[:, ::2]].any(1))
        is_hidden[self._is_link] = is_cut
        edited = _append_triples(self._facts[~is_hidden], joined_triples[~is_ambiguous])
        hidden, ambiguous = triples[is_hidden], joined_triples[is_ambiguous]
        return EditedGraph(
            edited, hidden[~isin_rows(hidden, edited.triples)], ambiguous[~isin_rows(ambiguous, hidden)]
        )

    def _select_removed_terms(self, index: int) -> BoolArray:
        """Return a mask [entity]. Only a term with a parent, few children and some words can be removed."""
        is_removed = self._is_removable & _select_phases(self._term_phases, _REMOVED_TERM_RATE, index)
        has_removed_parent = self._hierarchy.parents @ is_removed > 0
        is_sampled = self._rng.random(len(is_removed)) < _REMOVED_CHILD_RATE
        return np.asarray(is_removed | (self._is_removable & has_removed_parent & is_sampled))

    def _select_dropped_links(self, index: int) -> BoolArray:
        """Return a mask [link] of one of a term's several parents, and of all parents of an orphan."""
        children, hierarchy = self._links[:, 0], self._hierarchy
        order, is_selected = self._rng.permutation(len(children)), np.zeros(len(children), bool)
        is_selected[order[np.unique(children[order], return_index=True)[1]]] = True
        loses_parent = _select_phases(self._parent_phases, _DROPPED_PARENT_RATE, index)
        loses_parent &= hierarchy.parent_counts > 1
        is_orphan = (hierarchy.child_counts > 0) & (self._rng.random(len(loses_parent)) < _ORPHAN_RATE)
        return np.asarray((is_selected & loses_parent[children]) | is_orphan[children])


def compare_with_release(
    metadata: ModelMetadata, facts: Facts, graph: Graph, path: Path, release_facts: pl.DataFrame
) -> EditedGraph:
    """Return the `release_facts` of the earlier release `path`, among the terms of `graph` and with its ids.

    A term that was added later has no facts. `facts` are the current ones, of which the text edges are kept.
    """
    vocabulary = metadata.vocabulary
    replacements = IdMapping(graph.scan_entity_rows(), graph.merged_ids).replacements
    rows = release_facts.with_columns(pl.col("head", "tail").replace(replacements))
    old = get_unique_rows(vocabulary.canonicalize_triples(drop_incomplete(vocabulary.encode_triples(rows))))
    old = old[(old[:, 0] != old[:, 2]) & ~metadata.is_text(old)]
    is_text = metadata.is_text(facts.triples)
    current = drop_incomplete(facts.triples[~is_text])
    is_added = ~isin_rows(current, old)
    if is_added.all():
        raise InputError(
            path, "it shares no fact with the graph", "Give an earlier release of this ontology."
        )
    if Reasoner(vocabulary, graph, old).is_entailed(current[is_added]).all():
        raise InputError(path, "it implies every fact of the graph", "Give an earlier release.")
    return EditedGraph(_append_triples(facts[is_text], old), current[is_added], old[:0])


def _select_phases(phases: FloatArray, rate: float, index: int) -> BoolArray:
    """Return a mask of the `phases` in [0, 1) that are in the `index`-th interval of length `rate`."""
    return np.asarray((phases - index * rate) % 1 < rate)


def _join_to_ancestors(links: IndexArray, hierarchy: Hierarchy, is_removed: BoolArray) -> IndexArray:
    """Replace the parent of each of `links` [link, 2] with its nearest ancestors that are not removed."""
    joined = [links[:0]]
    for _ in range(_MAX_JOIN_STEPS):
        rows, parents = hierarchy.parents[links[:, 1]].nonzero()
        links = get_unique_rows(np.stack([links[rows, 0], parents], 1))
        joined.append(links[~is_removed[links[:, 1]] & (links[:, 0] != links[:, 1])])
        links = links[is_removed[links[:, 1]]]
    return get_unique_rows(np.concatenate(joined))


def _drop_redundant_links(joined: IndexArray, kept: IndexArray, entity_count: int) -> IndexArray:
    """Return the links in `joined` that no other path implies. A redundant one would reveal its edit."""
    edited = Hierarchy(np.concatenate([joined, kept]), entity_count)
    children, parents = np.ascontiguousarray(joined.T)
    is_kept = get_values(build_indicator(kept[:, 0], kept[:, 1], edited.shape), children, parents) > 0
    is_implied = dot_rows(edited.parents, children, edited.descendants, parents) != 0
    return joined[np.flatnonzero(~is_kept & ~is_implied)]


def _append_triples(facts: Facts, triples: IndexArray) -> Facts:
    return facts.append(Facts(triples, np.ones(len(triples), np.float32)))
