"""Warnings about what a batch of decisions would do to the graph, computed before it is stored."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from kgbf2.curation.decisions.batches import add_curator_keys
from kgbf2.curation.decisions.records import normalize_curator
from kgbf2.curation.review.terms import TermIndex
from kgbf2.graph.hierarchy import Hierarchy
from kgbf2.graph.reasoner import Reasoner
from kgbf2.graph.resolution import BATCH_ID, IS_TERM, RETRACTED, ResolvedDecisions, select_active_decisions
from kgbf2.graph.schema import BROADER, EQUIVALENT_TO, RELATED, TRIPLE
from kgbf2.graph.source_graph import SourceGraph
from kgbf2.graph.synonyms import IS_SYNONYM
from kgbf2.graph.vocabulary import MISSING_INDEX, IndexArray, isin_rows
from kgbf2.utils.caching import cached_property

_MAX_WARNINGS = 8
_MAX_LISTED_TERMS = 5


class BatchChecker:
    """Compares the decisions on `source_graph` without and with a batch. It is valid for one snapshot."""

    def __init__(self, source_graph: SourceGraph, terms: TermIndex) -> None:
        self._source_graph = source_graph
        self._terms = terms

    def find_warnings(self, before: ResolvedDecisions, after: ResolvedDecisions) -> list[str]:
        """Return a sentence for each problem that `after` has because of the rows that it adds to `before`.

        A redo, and an undo of the latest decisions, restore an earlier state. They are checked only for the
        new terms that they withdraw.
        """
        rows = after.normalized_log[len(before.log) :]
        new_labels = dict(rows.filter(IS_TERM).select("head", "label").drop_nulls().iter_rows())
        warnings = list(self._iter_withdrawal_warnings(before, after, rows))
        if not _is_state_restoration(before, rows):
            warnings += self._iter_obsolete_warnings(rows)
            if new_labels or rows["relation"].is_in(self._relation_ids).any():
                change = _StructureChange(self._structure, before, after, rows)
                for template, term_ids in change.iter_problems():
                    labels = self._get_labels(term_ids)
                    warnings.append(template.format(*map(new_labels.get, term_ids, labels)))
                    if len(warnings) > _MAX_WARNINGS:
                        break
        if len(warnings) > _MAX_WARNINGS:
            warnings[_MAX_WARNINGS:] = ["There are more problems."]
        return warnings

    def find_replacement_warnings(self, links: pl.DataFrame) -> list[str]:
        """Return a sentence for each obsolete term in the new `links` that has a replacement."""
        id_mapping = self._source_graph.id_mapping
        if id_mapping.obsolete_ids.isdisjoint([*links["head"], *links["tail"]]):
            return []
        links = links.remove(self._source_graph.contains_triples(links))
        ids = id_mapping.obsolete_ids & id_mapping.replacements.keys() & {*links["head"], *links["tail"]}
        return [
            "“{}” is obsolete. The link would be saved with its replacement, “{}”.".format(
                *self._get_labels([term_id, id_mapping.replacements[term_id]])
            )
            for term_id in sorted(ids)
        ]

    def _iter_obsolete_warnings(self, rows: pl.DataFrame) -> Iterator[str]:
        accepted = rows.filter(~IS_TERM, status="accepted", pinned=False)
        ids = pl.concat([accepted["head"], accepted["tail"]])
        for label in self._get_labels(sorted(self._source_graph.id_mapping.obsolete_ids.intersection(ids))):
            yield f"“{label}” is obsolete, so no patch will add a link to or from it."

    def _iter_withdrawal_warnings(
        self, before: ResolvedDecisions, after: ResolvedDecisions, rows: pl.DataFrame
    ) -> Iterator[str]:
        """Yield the children of each new term that `rows` withdraw, and the curators whom they overrule."""
        for term_id in sorted(
            before.terms.provisional - after.terms.provisional - after.terms.adopted.keys()
        ):
            links = before.verdicts.filter(~IS_SYNONYM, tail=term_id, status="accepted")
            if rows["status"][0] == "undone":
                links = links.join(rows, "link", "anti")
            if len(links):
                label, *children = self._get_labels([term_id, *links["head"].unique().sort()])
                listed = ", ".join(f"“{child}”" for child in children[:_MAX_LISTED_TERMS])
                if len(children) > _MAX_LISTED_TERMS:
                    listed += f" and {len(children) - _MAX_LISTED_TERMS} more"
                yield f"“{label}” has children, which lose their link to it: {listed}."
            if rows["status"][0] == RETRACTED:
                decisions = add_curator_keys(select_active_decisions(before.get_history(rows["link"])))
                others = decisions.remove(curator_key=normalize_curator(rows["curator"][0]))["curator"]
                if len(others):
                    yield f"This also retracts decisions by {', '.join(others.unique().sort())}."

    def _get_labels(self, term_ids: list[str]) -> list[str]:
        summaries = self._terms.get_summaries(term_ids) if term_ids else {}
        return [summaries[term_id].label for term_id in term_ids]

    @cached_property
    def _relation_ids(self) -> list[str]:
        """The relations, in both directions, whose links can form a cycle or contradict an axiom."""
        vocabulary = self._source_graph.vocabulary
        is_structural = np.tile(vocabulary.is_hierarchical, 2) | vocabulary.get_relation_flags("acyclic")
        return [
            id
            for id, index in vocabulary.relation_to_index.items()
            if is_structural[index] or id in (EQUIVALENT_TO, RELATED)
        ]

    @cached_property
    def _structure(self) -> Hierarchy:
        return Hierarchy.from_graph(self._source_graph, self._relation_ids)


class _StructureChange:
    """The links of `structure` with the verdicts of `before`, and of `after`, which adds `rows`."""

    def __init__(
        self, structure: Hierarchy, before: ResolvedDecisions, after: ResolvedDecisions, rows: pl.DataFrame
    ) -> None:
        self._source = structure
        self._before = structure.apply_verdicts(before.effective_verdicts)
        self._after = structure.apply_verdicts(after.effective_verdicts)
        self._rows = rows
        self._provisional_ids = after.terms.provisional
        self._created_ids = after.terms.provisional - before.terms.provisional

    def iter_problems(self) -> Iterator[tuple[str, list[str]]]:
        """Yield a message template for each new problem, with the ids of the terms that fill it."""
        links = self._rows.filter(~IS_TERM)
        added = links.filter(_contains_links(self._after, links) & ~_contains_links(self._before, links))
        if len(added):
            cycle_links = np.concatenate([self._after.links[:0], *self._after.reasoner.find_cycles()])
            for head, relation, tail in added.filter(_contains_links(self._after, added, cycle_links))[
                TRIPLE
            ].rows():
                relation = relation.replace("{", "{{").replace("}", "}}")
                yield (
                    f"“{{0}}” {relation} “{{1}}” closes a cycle: “{{1}}” already leads to “{{0}}”.",
                    [head, tail],
                )
            if len(self._source.graph.disjoint):
                # Descendants inherit a violation, so each pair of classes is reported for one term.
                violations = self._find_new_rows(Reasoner.find_disjointness_violations)
                heads = set(added["head"])
                violations.sort(key=lambda ids: ids[0] in heads)
                for ids in {tuple(ids[1:]): ids for ids in violations}.values():
                    yield "“{}” would be below both “{}” and “{}”, which are disjoint.", ids
            if BROADER in self._after.vocabulary.relation_to_index:
                for ids in self._find_new_rows(Reasoner.find_related_ancestors):
                    yield "“{}” would be related to its ancestor “{}”, which SKOS does not allow.", ids
        for term_id in self._find_orphans():
            yield "“{}” would have no parent.", [term_id]

    def _find_new_rows(self, find_violations: Callable[[Reasoner], IndexArray]) -> list[list[str]]:
        """Return the rows of entity ids that `find_violations` finds after the change, but not before."""

        def find_rows(hierarchy: Hierarchy) -> set[tuple[str, ...]]:
            indices = find_violations(hierarchy.reasoner)
            return set(zip(*map(hierarchy.vocabulary.entity_ids.gather, indices.T), strict=True))

        rows = find_rows(self._after)
        return [list(row) for row in sorted(rows and rows - find_rows(self._before))]

    def _find_orphans(self) -> list[str]:
        """Return the terms that the change leaves without a parent, unless their source gives them none."""
        if not self._source.vocabulary.is_hierarchical.any():
            return []
        rows = self._rows.filter(pl.col("status") != "accepted")
        ids = pl.concat([rows["head"], rows["tail"]]).drop_nulls().unique().sort()
        if len(ids):
            needs_parent = _has_parent(self._source, ids) | ids.is_in(list(self._provisional_ids))
            ids = ids.filter(needs_parent & _has_parent(self._before, ids))
        ids = pl.concat([ids, pl.Series(sorted(self._created_ids), dtype=pl.String)])
        return ids.filter(~_has_parent(self._after, ids)).to_list() if len(ids) else []


def _is_state_restoration(before: ResolvedDecisions, rows: pl.DataFrame) -> bool:
    """Return whether `rows` are a redo, or undo a batch after which no active verdict was given."""
    if rows["status"][0] != "undone":
        return bool(rows["status"][0] == "redone")
    batch_time = before.log.filter(BATCH_ID.is_in(rows["replaces"][0].implode()))["time"][0]
    return not (before.verdicts["time"] > batch_time).any()


def _contains_links(hierarchy: Hierarchy, rows: pl.DataFrame, links: IndexArray | None = None) -> pl.Series:
    """Return whether each of `rows` is among `links` [n, 3], which default to those of `hierarchy`."""
    triples = hierarchy.vocabulary.encode_triples(rows)
    mask = (triples != MISSING_INDEX).all(1)
    canonical = hierarchy.vocabulary.canonicalize_triples(triples[mask])
    mask[mask] = isin_rows(canonical, hierarchy.links if links is None else links)
    return pl.Series(mask)


def _has_parent(hierarchy: Hierarchy, term_ids: pl.Series) -> pl.Series:
    links = hierarchy.links[hierarchy.vocabulary.is_hierarchical[hierarchy.links[:, 1]]]
    return pl.Series(np.isin(hierarchy.vocabulary.encode_entities(term_ids), links[:, 0]))
