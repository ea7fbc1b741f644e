"""The logical conflicts that mappings cause between the class hierarchies of two vocabularies."""

from itertools import count

import numpy as np
import polars as pl

from kgbf2.alignment.candidates import PAIR
from kgbf2.alignment.vocabularies import AlignmentTask
from kgbf2.graph.reasoner import Reasoner
from kgbf2.graph.schema import EQUIVALENT_TO, IS_A, RELATIONS
from kgbf2.graph.traversal import get_entries, label_strong_components
from kgbf2.graph.vocabulary import BoolArray, IndexArray, Vocabulary, isin_rows
from kgbf2.reranking.edits.sparse import build_indicator

CYCLE, DISJOINT, MERGE = "cycle", "disjoint", "merge"
"""The values of the column `conflict`."""
_IS_A, _EQUIVALENT_TO = range(2)
_CAREFUL_ROUNDS = 12
"""Each of these rounds drops one match per cycle. Later rounds drop twice as many as the one before."""


class MappingChecker:
    """Treats an exact match as an equivalence, and every hierarchy relation of `task` as `is_a`."""

    def __init__(self, task: AlignmentTask, seeds: pl.DataFrame) -> None:
        """`seeds` are the known exact matches, which are never dropped."""
        relations = RELATIONS.from_columns(
            id=[IS_A, EQUIVALENT_TO], symmetric=[False, True], transitive=[True, True], acyclic=[True, False]
        )
        self._task, self._vocabulary = task, Vocabulary(task.terms["id"], relations.collect())
        subclasses, equivalences = (
            task.facts.filter(relation=relation).select("head", "tail").to_numpy()
            for relation in (IS_A, EQUIVALENT_TO)
        )
        links = np.concatenate([task.get_links("is_a"), subclasses])
        # A cycle that a vocabulary has by itself is not the fault of any match.
        components = label_strong_components(
            build_indicator(links[:, 0], links[:, 1], (len(task.terms),) * 2)
        )
        links = links[components[links[:, 0]] != components[links[:, 1]]]
        equivalences = np.concatenate([equivalences, seeds.select(PAIR).to_numpy()])
        self._facts = np.concatenate([_to_triples(links, _IS_A), _to_triples(equivalences, _EQUIVALENT_TO)])
        self._baseline = self._build_reasoner(equivalences[:0])

    def find_conflicts(self, matches: pl.DataFrame) -> pl.Series:
        """Return `CYCLE` or `DISJOINT` for the `matches` to drop, and null for the others.

        Of the matches that cause a conflict, the one with the lowest `probability` is dropped. Among similar
        probabilities it is the most specific one, on which the fewest other terms depend.
        """
        pairs = matches.select(PAIR).to_numpy()
        depths = np.add(*(self._baseline.get_ancestors(terms).sum(1) for terms in pairs.T))
        order = np.lexsort((depths, -matches["probability"].to_numpy().round(1)))
        pairs = pairs[order]
        is_cyclic = self._break_cycles(pairs, np.zeros(len(pairs), bool))
        if is_cyclic.any():  # A match may have been on a cycle only because of one that was dropped later.
            triples = _to_triples(pairs[is_cyclic], _EQUIVALENT_TO)
            is_cyclic[is_cyclic.copy()] = self._build_reasoner(pairs[~is_cyclic]).creates_cycle(triples)
            is_cyclic = self._break_cycles(pairs, is_cyclic)
        return _label_conflicts(is_cyclic, self._restore_disjointness(pairs, is_cyclic))[np.argsort(order)]

    def check_candidates(self, matches: pl.DataFrame, pairs: IndexArray, *, is_exact: bool) -> pl.Series:
        """Return the conflict that each of `pairs` [n, 2] would add to `matches`, or null.

        Unless `is_exact`, the first term of a pair would be a subclass of the second.
        """
        reasoner = self._build_reasoner(matches.select(PAIR).to_numpy())
        triples = _to_triples(pairs, _EQUIVALENT_TO if is_exact else _IS_A)
        is_inconsistent = reasoner.is_entailed_or_inconsistent(triples) & ~reasoner.is_entailed(triples)
        return _label_conflicts(reasoner.creates_cycle(triples), is_inconsistent)

    def is_subclass(self, matches: pl.DataFrame, pairs: IndexArray) -> BoolArray:
        """Return whether the hierarchies and `matches` entail that each first term is below the second."""
        return self._build_reasoner(matches.select(PAIR).to_numpy()).is_entailed(_to_triples(pairs, _IS_A))

    def _build_reasoner(self, pairs: IndexArray) -> Reasoner:
        facts = np.concatenate([self._facts, _to_triples(pairs, _EQUIVALENT_TO)])
        return Reasoner(self._vocabulary, self._task.graph, facts)

    def _break_cycles(self, pairs: IndexArray, is_dropped: BoolArray) -> BoolArray:
        """Return `is_dropped` [pair] with further `pairs` set, until no remaining one is on a cycle."""
        is_dropped = is_dropped.copy()
        for round_index in count():
            components = np.full(len(self._task.terms), -1)
            for index, facts in enumerate(self._build_reasoner(pairs[~is_dropped]).find_cycles()):
                components[facts[:, ::2]] = index
            rows = pl.DataFrame({"component": components[pairs[:, 0]]}).with_row_index()
            rows = rows.filter(~is_dropped, pl.col("component") >= 0)
            if rows.is_empty():
                break
            dropped = rows.group_by("component").tail(2 ** max(0, round_index - _CAREFUL_ROUNDS))
            is_dropped[dropped["index"].to_numpy()] = True
        return is_dropped

    def _restore_disjointness(self, pairs: IndexArray, is_dropped: BoolArray) -> BoolArray:
        """Return `is_dropped` [pair] with further `pairs` set, until they put no term in disjoint classes."""
        is_dropped = is_dropped.copy()
        if self._task.graph.disjoint.is_empty():
            return is_dropped
        known_violations = self._baseline.find_disjointness_violations()
        while True:
            reasoner = self._build_reasoner(pairs[~is_dropped])
            violations = reasoner.find_disjointness_violations()
            violations = violations[~isin_rows(violations, known_violations)]
            if not len(violations):
                return is_dropped
            is_dropped[self._find_causes(reasoner, violations, pairs, ~is_dropped)] = True

    def _find_causes(
        self, reasoner: Reasoner, violations: IndexArray, pairs: IndexArray, is_active: BoolArray
    ) -> IndexArray:
        """Return the index of the last of `pairs` that causes each topmost violation (term, class, class)."""
        terms, active = violations[:, 0], np.flatnonzero(is_active)
        ancestors = reasoner.get_ancestors(terms)
        # A term inherits the violations of its ancestors, so only those with the fewest ancestors are read.
        violating_counts = ancestors[:, np.unique(terms)].sum(1)
        is_topmost = violating_counts <= max(2, violating_counts.min())
        violations, ancestors = violations[is_topmost], ancestors[np.flatnonzero(is_topmost)]
        rows, columns = ancestors[:, pairs[active, 0]].nonzero()
        indices = active[columns]
        match_ancestors = reasoner.get_ancestors(pairs[indices, 0])
        own_ancestors = self._baseline.get_ancestors(violations[:, 0])
        is_cause = np.zeros(len(rows), bool)
        for classes in violations[rows, 1:].T:
            leads_to_class = get_entries(match_ancestors, np.arange(len(rows)), classes)
            is_cause |= leads_to_class & ~get_entries(own_ancestors, rows, classes)
        causes = pl.DataFrame({"row": rows[is_cause], "index": indices[is_cause]})
        return causes.group_by("row").max()["index"].to_numpy()


def _to_triples(pairs: IndexArray, relation: int) -> IndexArray:
    return np.insert(pairs.astype(np.int64), 1, relation, 1)


def _label_conflicts(is_cyclic: BoolArray, is_disjoint: BoolArray) -> pl.Series:
    conflict = pl.when(pl.lit(is_cyclic)).then(pl.lit(CYCLE)).when(pl.lit(is_disjoint)).then(pl.lit(DISJOINT))
    return pl.select(conflict=conflict).to_series()
