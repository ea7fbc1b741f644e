"""Assembles the explanation of a link from the graph, the literature and the models."""

from collections.abc import Sequence
from threading import RLock

import polars as pl

from kgbf2.curation.explanation.index import LinkIndex, SortedTable
from kgbf2.curation.explanation.literature import LiteratureIndex
from kgbf2.curation.explanation.neighborhood import (
    SimilarFactFinder,
    build_term_context,
)
from kgbf2.curation.explanation.paths import PathFilter, find_connecting_paths
from kgbf2.curation.explanation.reasons import describe_features, describe_link
from kgbf2.curation.explanation.records import (
    EvidencePath,
    ExistingLink,
    Explanation,
    ModelScore,
    Reason,
    TermContext,
)
from kgbf2.curation.explanation.scoring import LinkScorer
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import CURATION, TRIPLE

_MAX_EXISTING_LINKS = 10
_MAX_PATHS, _MAX_DIRECT_LINKS = 5, 2


class Explainer:
    """Explains links against a snapshot of `graph`. It is thread-safe.

    It never reads the store again, so report later changes with `add`, `remove` and `add_term`. Entities and
    relations are identified by id or by label.
    """

    def __init__(self, graph: Graph, literature: LiteratureIndex, scorers: Sequence[LinkScorer]) -> None:
        self._index = LinkIndex(graph)
        self._literature = literature
        self._scorers = scorers
        self._similar_fact_finder = SimilarFactFinder(self._index)
        self._note_builder = _NoteBuilder(graph, self._index)
        self._lock = RLock()

    def prepare(self) -> None:
        """Preload the sentences and the models, which lowers the latency of each later `explain`."""
        self._literature.preload_sentences()
        for scorer in self._scorers:
            scorer.warm_up()

    def explain(
        self, head: str, relation: str, tail: str, *, scores: bool = True, via: Sequence[str] = ()
    ) -> Explanation:
        """Return the evidence for and against a link. With `scores=False`, no model is loaded.

        `via` names entity types and relations, of each of which a path must have one.
        """
        with self._lock:
            index = self._index
            head_index = index.resolve_entity(head)
            relation_id = index.resolve_relation_id(relation)
            tail_index = index.resolve_entity(tail)
            relation_index = index.encode_relation(relation_id)
            link = index.entity_ids[head_index], relation_id, index.entity_ids[tail_index]
            targets = index.get_targets(head_index, [relation_index])
            is_fact = tail_index in targets
            other_targets = [target for target in targets if target != tail_index][:_MAX_EXISTING_LINKS]
            path_filter = PathFilter.from_names(index, [via] if isinstance(via, str) else via)
            paths = find_connecting_paths(index, head_index, relation_index, tail_index, path_filter)
            model_scores = [scorer.score_link(*link) for scorer in self._scorers] if scores else []
            sentences, pmids = self._literature.find_mentions(*link)
            return Explanation(
                head=build_term_context(index, head_index),
                relation=relation_id,
                tail=build_term_context(index, tail_index),
                is_fact=is_fact,
                notes=self._note_builder.build_notes(head_index, relation_id, tail_index, is_fact=is_fact),
                paths=self._select_paths(link, paths, model_scores),
                similar=self._similar_fact_finder.find_similar_facts(head_index, relation_index, tail_index),
                sentences=sentences,
                pmids=pmids,
                scores=model_scores,
                reasons=self._list_reasons((head_index, relation_id, tail_index), model_scores),
                existing=[
                    ExistingLink(index.get_entity_ref(head_index), relation_id, index.get_entity_ref(target))
                    for target in other_targets
                ],
            )

    def get_term(self, id: str) -> TermContext:
        """Return the text of the term `id` and its position in the hierarchy."""
        with self._lock:
            return build_term_context(self._index, self._index.resolve_entity(id))

    def add(self, head: str, relation: str, tail: str) -> None:
        """Add a link to the snapshot."""
        self._set_link(head, relation, tail, is_present=True)

    def remove(self, head: str, relation: str, tail: str) -> None:
        """Remove a link from the snapshot."""
        self._set_link(head, relation, tail, is_present=False)

    def add_term(self, id: str, label: str, description: str | None = None) -> None:
        """Add a term to the snapshot. The models do not score its links."""
        with self._lock:
            self._index.add_term(id, label, description)

    def _select_paths(
        self, link: tuple[str, str, str], paths: list[EvidencePath], model_scores: list[ModelScore]
    ) -> list[EvidencePath]:
        """Return the direct links and best other `paths`, by the newest model that did not learn `link`."""
        for scorer, model_score in reversed(list(zip(self._scorers, model_scores, strict=False))):
            if not model_score.learned and (weighted_paths := scorer.weigh_paths(link, paths)):
                paths = sorted(weighted_paths, key=lambda path: -max(path.weight or 0, 0))
                break
        direct_links = [path for path in paths if len(path.links) == 1]
        other_paths = [path for path in paths if len(path.links) > 1]
        direct_count = max(_MAX_DIRECT_LINKS, _MAX_PATHS - len(other_paths))
        return self._literature.add_citations([*direct_links[:direct_count], *other_paths][:_MAX_PATHS])

    def _list_reasons(self, link: tuple[int, str, int], model_scores: list[ModelScore]) -> list[Reason]:
        """Return the reasons of each model that has a score for `link` and was not trained on it."""
        index, (head, relation_id, tail), reasons = self._index, link, []
        for scorer, model_score in zip(self._scorers, model_scores, strict=False):
            if model_score.score is None or model_score.learned:
                continue
            if evidence := scorer.explain_features(
                index.entity_ids[head], relation_id, index.entity_ids[tail]
            ):
                reasons += describe_features(index, scorer.name, link, evidence)
            else:
                reasons += describe_link(index, scorer.name, link)
        return reasons

    def _set_link(self, head: str, relation: str, tail: str, *, is_present: bool) -> None:
        with self._lock:
            index = self._index
            relation_index = index.encode_relation(index.resolve_relation_id(relation))
            head_index, tail_index = index.resolve_entity(head), index.resolve_entity(tail)
            index.set_link(head_index, relation_index, tail_index, is_present=is_present)


class _NoteBuilder:
    """Reports whether a link is asserted, disputed, entailed or cyclic, or has an obsolete entity."""

    def __init__(self, graph: Graph, index: LinkIndex) -> None:
        self._index = index
        self._obsolete_ids = set(graph.entities.filter("obsolete")["id"])
        disputed = graph.statements.filter(pl.col("against") > 0, ~pl.col("sources").list.contains(CURATION))
        self._disputed_statements = SortedTable(disputed, *TRIPLE)
        self._is_acyclic = index.vocabulary.get_relation_flags("acyclic")
        self._is_transitive = index.vocabulary.get_relation_flags("transitive")

    def build_notes(self, head: int, relation_id: str, tail: int, *, is_fact: bool) -> list[str]:
        index = self._index
        notes = ["The graph has this link."] if is_fact else []
        for entity in (head, tail):
            if index.entity_ids[entity] in self._obsolete_ids:
                notes.append(f"{index.get_entity_ref(entity)} is obsolete.")
        link = index.entity_ids[head], relation_id, index.entity_ids[tail]
        for row in self._disputed_statements.find_rows(*link):
            notes.append(f"The sources count {row['weight']:g} for it and {row['against']:g} against.")

        relation = index.encode_relation(relation_id)
        if relation >= len(index.vocabulary.relations):  # An upward search visits far fewer entities.
            head, relation, tail = tail, index.inverses[relation], head
        if self._is_transitive[relation]:
            other_targets = [target for target in index.get_targets(head, [relation]) if target != tail]
            if path := self._describe_path(head, relation, tail, other_targets):
                notes.append(f"It follows from other links: {path}.")
        if self._is_acyclic[relation]:
            if head == tail:
                notes.append("It links a term to itself.")
            elif path := self._describe_path(tail, relation, head):
                notes.append(f"It {'closes' if is_fact else 'would close'} a cycle: {path}.")
        return notes

    def _describe_path(
        self, start: int, relation: int, goal: int, first_hop: list[int] | None = None
    ) -> str | None:
        """Return the labels on a shortest `relation` path from `start` to `goal`, or None without a path."""
        predecessors = self._index.find_reachable(start, [relation], first_hop)
        if goal not in predecessors:
            return None
        path = [goal, predecessors[goal]]
        while path[-1] != start:
            path.append(predecessors[path[-1]])
        return " → ".join(self._index.get_entity_ref(entity).label for entity in reversed(path))
