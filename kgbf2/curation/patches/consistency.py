"""Finds the contradictions that a patch introduces as a whole, even if each link is consistent alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from kgbf2.curation.patches.contents import LinkEdit, Triple
from kgbf2.curation.patches.records import PatchProblem
from kgbf2.graph.merge import Graph
from kgbf2.graph.reasoner import Reasoner
from kgbf2.graph.schema import BROADER, EQUIVALENT_TO, INSTANCE_OF, IS_A, RELATED, TRIPLE
from kgbf2.graph.vocabulary import IndexArray, drop_incomplete, isin_rows
from kgbf2.utils.caching import cached_property

_MAX_LISTED_ITEMS = 5


class ConsistencyChecker:
    """Checks edits against all sources of `graph`, because a patch can also contradict imported axioms."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def find_problems(self, edits: Sequence[LinkEdit]) -> list[PatchProblem]:
        """Return the cycles and the disjointness violations that applying all `edits` would introduce."""
        added_links = [edit.graph_triple for edit in edits if not edit.is_removal]
        if not added_links:
            return []
        added_facts = self._encode_links(added_links)
        removed_facts = self._encode_links([edit.graph_triple for edit in edits if edit.is_removal])
        remaining_facts = self._source_facts[~isin_rows(self._source_facts, removed_facts)]
        patched = Reasoner(
            self._graph.vocabulary, self._graph, np.concatenate([remaining_facts, added_facts])
        )
        return [
            *self._iter_cycle_problems(patched, added_links, added_facts),
            *self._iter_disjointness_problems(patched, added_links, added_facts),
            *self._iter_related_ancestor_problems(patched, added_links, added_facts),
        ]

    def _iter_cycle_problems(
        self, patched: Reasoner, added_links: list[Triple], added_facts: IndexArray
    ) -> Iterator[PatchProblem]:
        """Yield a problem for each strongly connected component that contains an added link."""
        components = patched.find_cycles()
        component_by_fact = {
            tuple(fact): index for index, component in enumerate(components) for fact in component.tolist()
        }
        causes_by_component = defaultdict(list)
        for link, fact in zip(added_links, added_facts.tolist(), strict=True):
            if tuple(fact) in component_by_fact:
                causes_by_component[component_by_fact[tuple(fact)]].append(link)
        for index, causes in causes_by_component.items():
            terms = self._graph.vocabulary.entity_ids.gather(np.unique(components[index][:, ::2])).to_list()
            message = (
                f"With {self._format_links(causes)}, there is a cycle through {self._format_terms(terms)}."
            )
            yield PatchProblem(kind="cycle", message=message, terms=terms, changes=causes)

    def _iter_disjointness_problems(
        self, patched: Reasoner, added_links: list[Triple], added_facts: IndexArray
    ) -> Iterator[PatchProblem]:
        """Yield a problem for each pair of disjoint classes that gains a common descendant."""
        violations = patched.find_disjointness_violations()  # Rows of (entity, class, class).
        if not len(violations):
            return
        violations = violations[~isin_rows(violations, self._unpatched.find_disjointness_violations())]
        rows = [row for row, link in enumerate(added_links) if link[1] in (IS_A, INSTANCE_OF, EQUIVALENT_TO)]
        equivalence_rows = [row for row in rows if added_links[row][1] == EQUIVALENT_TO]
        # An equivalence is a subsumption in both directions.
        subsumption_rows = rows + equivalence_rows
        heads, _, tails = np.concatenate([added_facts[rows], added_facts[equivalence_rows, ::-1]]).T
        tail_ancestors = patched.get_ancestors(tails)  # Sparse [link, entity].
        entity_ids = self._graph.vocabulary.entity_ids
        for classes in np.unique(violations[:, 1:], axis=0):
            entities = violations[(violations[:, 1:] == classes).all(1), 0]
            # An added link is a cause if it lies on a path from one of `entities` to one of `classes`.
            is_cause = np.isin(heads, patched.get_ancestors(entities).indices)
            is_cause = is_cause & (tail_ancestors[:, classes].sum(1) > 0)
            causes = [added_links[row] for row in np.unique(np.compress(is_cause, subsumption_rows))]
            terms = entity_ids.gather(entities).to_list()
            class_ids = entity_ids.gather(classes).to_list()
            message = (
                f"With {self._format_links(causes)}, {self._format_terms(terms)} would be under both "
                f"{self._format_terms(class_ids)}, which are disjoint."
            )
            yield PatchProblem(kind="disjoint", message=message, terms=[*terms, *class_ids], changes=causes)

    def _iter_related_ancestor_problems(
        self, patched: Reasoner, added_links: list[Triple], added_facts: IndexArray
    ) -> Iterator[PatchProblem]:
        """Yield a problem for each concept that becomes `related` to its ancestor, which SKOS forbids."""
        violations = patched.find_related_ancestors()  # Rows of (concept, ancestor).
        if not len(violations):
            return
        violations = violations[~isin_rows(violations, self._unpatched.find_related_ancestors())]
        vocabulary = self._graph.vocabulary
        heads, relations, tails = added_facts.T
        is_broader, is_related = (relations == vocabulary.relation_to_index[id] for id in (BROADER, RELATED))
        tail_ancestors = patched.get_broader_concepts(tails)  # Sparse [link, entity].
        for pair in violations:
            is_on_path = np.isin(heads, patched.get_broader_concepts(pair[:1]).indices)
            is_on_path &= tail_ancestors[:, pair[1:]].sum(1) > 0
            is_cause = (is_broader & is_on_path) | (is_related & np.isin(added_facts[:, ::2], pair).all(1))
            causes = [added_links[index] for index in np.flatnonzero(is_cause)]
            terms = vocabulary.entity_ids.gather(pair).to_list()
            message = (
                f"With {self._format_links(causes)}, {self._format_terms(terms[:1])} would be related to its "
                f"ancestor {self._format_terms(terms[1:])}, which SKOS does not allow."
            )
            yield PatchProblem(kind="disjoint", message=message, terms=terms, changes=causes)

    @cached_property
    def _unpatched(self) -> Reasoner:
        return Reasoner(self._graph.vocabulary, self._graph, self._source_facts)

    @cached_property
    def _source_facts(self) -> IndexArray:
        """The canonical facts [fact, 3] of the sources, without any decision applied."""
        facts = self._graph.resolution.source_graph.facts
        return self._graph.vocabulary.canonicalize_triples(
            drop_incomplete(self._graph.vocabulary.encode_triples(facts))
        )

    @cached_property
    def _labels(self) -> dict[str, str]:
        return dict(self._graph.entities.select("id", "label").drop_nulls().rows())

    def _encode_links(self, links: list[Triple]) -> IndexArray:
        rows = pl.DataFrame(links, dict.fromkeys(TRIPLE, pl.String), orient="row")
        return self._graph.vocabulary.canonicalize_triples(self._graph.vocabulary.encode_triples(rows))

    def _format_terms(self, ids: list[str]) -> str:
        return _format_list([f"{self._labels[id]} ({id})" if id in self._labels else id for id in ids])

    def _format_links(self, links: list[Triple]) -> str:
        labels = self._labels
        return _format_list(
            [
                f"'{labels.get(head, head)} {relation} {labels.get(tail, tail)}'"
                for head, relation, tail in links
            ]
        )


def _format_list(items: list[str]) -> str:
    """Join `items` as an English list, truncated after `_MAX_LISTED_ITEMS`.

    >>> _format_list(["a", "b"]), _format_list(list("abcdefg"))
    ('a and b', 'a, b, c, d, e and 2 more')
    """
    if len(items) > _MAX_LISTED_ITEMS:
        items = [*items[:_MAX_LISTED_ITEMS], f"{len(items) - _MAX_LISTED_ITEMS:,} more"]
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))
