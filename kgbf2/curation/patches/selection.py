"""Selects the pending changes that one ontology and one format can take, with a reason for each omission."""

from collections.abc import Collection
from typing import Any

import polars as pl

from kgbf2.curation.decisions.changes import INCOMPLETE_MOVE_REASON, compute_changes
from kgbf2.curation.patches.axiom_types import AxiomTypeResolver
from kgbf2.curation.patches.contents import (
    INDIVIDUAL,
    AxiomType,
    LinkEdit,
    PatchTerm,
    PatchWriter,
    Provenance,
    SynonymEdit,
)
from kgbf2.curation.patches.identifiers import IdRange, IriResolver, build_allocation_queue
from kgbf2.curation.patches.ontologies import (
    Ontology,
    assign_term_namespaces,
    get_namespace,
    is_provisional_id,
)
from kgbf2.curation.patches.records import ChangeAction, OmittedChange
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import TRIPLE, UNKNOWN_ENTITY, UNKNOWN_RELATION
from kgbf2.graph.source_graph import SourceGraph

_ChangeRow = dict[str, Any]
_NON_ONTOLOGY_REASON = "It comes from text or is only partly known, so an ontology cannot state it."
_INVERTIBLE_AXIOM_TYPES = (AxiomType.EQUIVALENCE, AxiomType.PLAIN, AxiomType.ASSERTION)
"""A restriction is not invertible: every car has a wheel, but not every wheel is part of a car."""


class ChangeSelection:
    """Partitions the pending changes of `graph` into `terms`, `edits`, `synonyms` and `omitted`.

    New terms get their ids from `id_range`. `ontology_names` are all ontologies that a new term can join.
    `declares_classes` is passed to `AxiomTypeResolver`.
    """

    def __init__(
        self,
        graph: Graph,
        ontology: Ontology,
        writer: PatchWriter,
        iri_resolver: IriResolver,
        id_range: IdRange | None,
        ontology_names: Collection[str],
        *,
        declares_classes: bool,
    ) -> None:
        self._graph = graph
        self._ontology = ontology
        self._writer = writer
        self._iri_resolver = iri_resolver
        self._changes = changes = compute_changes(graph, ontology.source)
        namespaces = [*ontology_names, ontology.name] if ontology.name else ontology_names
        self._term_namespaces = assign_term_namespaces(changes, namespaces)
        self._patch_ids = self._map_merged_ids() | self._allocate_new_ids(id_range)
        if ontology.source:
            ontology_graph = SourceGraph({"": graph.sources[ontology.source]})
        else:
            ontology_graph = graph.resolution.source_graph
        self._ontology_facts = ontology_graph.facts

        entity_ids = pl.concat(
            [
                *changes.added["head", "tail"],
                *changes.removed["head", "tail"],
                changes.terms["id"],
                changes.synonyms["id"],
            ]
        )
        entities = graph.entities.filter(pl.col("id").is_in(entity_ids.implode()))
        self._non_ontology_ids = {
            UNKNOWN_ENTITY,
            UNKNOWN_RELATION,
            *entities.filter("text_only")["id"],
            *graph.relations.filter("text")["id"],
        }
        to_patch_id = self._to_patch_id
        self.labels = {to_patch_id(id): label for id, label in entities["id", "label"].drop_nulls().rows()}
        added = [
            (to_patch_id(head), relation, to_patch_id(tail))
            for head, relation, tail in changes.added[TRIPLE].rows()
        ]
        self.axiom_types = AxiomTypeResolver(
            ontology_graph,
            added,
            set(map(to_patch_id, entity_ids)),
            graph.resolution.source_graph.existential_relations,
            is_owl=ontology.name is not None,
            declares_classes=declares_classes,
        )

        self.terms: list[PatchTerm] = []
        self.edits: list[LinkEdit] = []
        self.synonyms: list[SynonymEdit] = []
        self.omitted: list[OmittedChange] = []
        self.unsupported_removals: list[LinkEdit] = []
        """The removals that apply to the ontology, and are omitted only because of the format."""
        self._omitted_term_reasons: dict[str, str] = {}
        for row in changes.terms.iter_rows(named=True):
            self._select_term(row)
        self._select_links()
        for row in changes.synonyms.iter_rows(named=True):
            self._select_synonym(row)
        self._report_inapplicable_changes()

    def collect_warnings(self) -> list[str]:
        """Return a warning for each removed link whose head has a logical definition."""
        defined_terms = set(self._ontology_facts.filter(axiom="equivalence")["head"])
        return [
            f"{edit.head} has a logical definition, which may still imply {edit.relation} {edit.tail}."
            for edit in self.edits
            if edit.is_removal and edit.head in defined_terms and self._writer.edits_ontology
        ]

    def _map_merged_ids(self) -> dict[str, str]:
        """Map each external id that a term of the ontology was merged into back to that term's id."""
        contains_id = self._ontology.contains_id
        return {
            target_id: original_id
            for original_id, target_id in sorted(self._graph.merged_ids.items(), reverse=True)
            if contains_id(original_id) and not contains_id(target_id)
        }

    def _allocate_new_ids(self, id_range: IdRange | None) -> dict[str, str]:
        if id_range is None or not self._writer.creates_terms:
            return {}
        queue = [
            id
            for id in build_allocation_queue(self._graph)
            if is_provisional_id(id) and self._is_in_ontology(id)
        ]
        return id_range.allocate_ids(queue, set(queue) & set(self._changes.terms["id"]), self._graph)

    def _select_term(self, row: _ChangeRow) -> None:
        id = self._to_patch_id(row["id"])
        kind = self.axiom_types.term_kinds.setdefault(id, self.axiom_types.default_kind)
        term = PatchTerm(id, row["label"], row["description"], kind, Provenance.from_row(row), row["id"])
        if reason := self._check_term(id) or self._writer.check_term(term):
            self._omitted_term_reasons[row["id"]] = reason
            self.omitted.append(
                OmittedChange(action="create", head=row["id"], relation=None, tail=None, reason=reason)
            )
        else:
            self.terms.append(term)

    def _check_term(self, id: str) -> str | None:
        """Return the reason why the patch cannot create the term `id`, or None if it can."""
        if not self._writer.creates_terms:
            return "This format has no new terms. Export them as kgcl, and ingest the release that has them."
        if not self._is_in_ontology(id):
            return self._describe_external_term(id)
        if is_provisional_id(id) and self._writer.edits_ontology:
            return "A new term needs an id. Give a range with --ids."
        return None

    def _select_synonym(self, row: _ChangeRow) -> None:
        id = self._to_patch_id(row["id"])
        kind = self.axiom_types.term_kinds.get(id, self.axiom_types.default_kind)
        provenance = Provenance.from_row(row)
        edit = SynonymEdit(row["is_removal"], id, row["text"], row["scope"], kind, provenance, row["id"])
        reason = self._omitted_term_reasons.get(row["id"])
        if not self._is_in_ontology(id):
            reason = self._describe_external_term(id)
        if self._writer.edits_ontology and row["id"] in self._non_ontology_ids:
            reason = _NON_ONTOLOGY_REASON
        if reason := reason or self._writer.check_synonym(edit):
            self.omitted.append(edit.to_omitted_change(reason))
        else:
            self.synonyms.append(edit)

    def _select_links(self) -> None:
        # If the new link of a move is omitted, so is its removal, which would orphan the term.
        incomplete_moves, add_moved_terms = set(), self._graph.resolution.source_graph.add_moved_terms
        for row in add_moved_terms(self._changes.added).iter_rows(named=True):
            if not self._select_link(row, is_removal=False):
                incomplete_moves.add((row["batch"], row["moved_term"]))
        for row in add_moved_terms(self._changes.removed).iter_rows(named=True):
            is_incomplete_move = (row["batch"], row["moved_term"]) in incomplete_moves
            if is_incomplete_move and self._is_in_ontology(self._to_patch_id(row["head"])):
                edit = self._build_edit(row, is_removal=True)
                self.omitted.append(edit.to_omitted_change(INCOMPLETE_MOVE_REASON))
            else:
                self._select_link(row, is_removal=True)

    def _select_link(self, row: _ChangeRow, *, is_removal: bool) -> bool:
        """Append the change in `row` to `edits` or to `omitted`, and return whether the patch includes it."""
        edit = self._build_edit(row, is_removal=is_removal)
        if reason := self._check_ontology_scope(edit, row):
            self.omitted.append(edit.to_omitted_change(reason))
            return False
        if reason := self._writer.check_edit(edit):
            self.omitted.append(edit.to_omitted_change(reason))
            if is_removal:
                self.unsupported_removals.append(edit)
            return False
        self.edits.append(edit)
        return True

    def _build_edit(self, row: _ChangeRow, *, is_removal: bool) -> LinkEdit:
        """Convert `row` to an edit. An added link from an external term is inverted where that is valid."""
        head, relation, tail = self._to_patch_id(row["head"]), row["relation"], self._to_patch_id(row["tail"])
        is_incoming = not is_removal and not self._is_in_ontology(head) and self._is_in_ontology(tail)
        if is_incoming and (inverse := self._find_inverse_relation(head, relation, tail)):
            head, relation, tail = tail, inverse, head
        return LinkEdit(
            is_removal=is_removal,
            head=head,
            relation=relation,
            tail=tail,
            relation_iri=self._iri_resolver.get_relation_iri(relation),
            axiom_type=self.axiom_types.infer_axiom_type(head, relation, tail),
            has_individual=INDIVIDUAL in map(self.axiom_types.term_kinds.get, (head, tail)),
            provenance=Provenance.from_row(row),
            graph_triple=(row["head"], row["relation"], row["tail"]),
        )

    def _find_inverse_relation(self, head: str, relation: str, tail: str) -> str | None:
        if self.axiom_types.infer_axiom_type(head, relation, tail) not in _INVERTIBLE_AXIOM_TYPES:
            return None
        declaration = self._graph.relations.filter(id=relation)
        return relation if declaration["symmetric"].any() else next(iter(declaration["inverse"]), None)

    def _check_ontology_scope(self, edit: LinkEdit, row: _ChangeRow) -> str | None:
        """Return the reason why `edit` does not apply to the ontology, or None if it does."""
        if reason := self._omitted_term_reasons.get(row["head"]) or self._omitted_term_reasons.get(
            row["tail"]
        ):
            return reason
        if not self._writer.edits_ontology:
            is_in_scope = self._is_in_ontology(edit.head) or self._is_in_ontology(edit.tail)
            return None if is_in_scope else self._describe_external_term(edit.head)
        if not self._non_ontology_ids.isdisjoint(edit.graph_triple):
            return _NON_ONTOLOGY_REASON
        if not self._is_in_ontology(edit.head):
            return self._describe_external_term(edit.head)
        if edit.is_removal and row["axiom"] == "equivalence" and edit.axiom_type is not AxiomType.EQUIVALENCE:
            return "It is part of a logical definition. Edit the definition manually."
        return self.axiom_types.check_kinds(edit)

    def _report_inapplicable_changes(self) -> None:
        """Append the held-back changes, and the removals of other sources' links, to `omitted`."""
        rows = self._changes.held_back
        if self._ontology.source:
            all_changes, keys = compute_changes(self._graph), ["id", "text", "scope"]
            synonyms = all_changes.synonyms.filter("is_removal").join(self._changes.synonyms, keys, "anti")
            external = pl.concat(
                [
                    all_changes.removed.join(self._changes.removed, TRIPLE, "anti", maintain_order="left")[
                        TRIPLE
                    ],
                    synonyms.select(head="text", relation=pl.format("{}_synonym_of", "scope"), tail="id"),
                ]
            )
            name = self._ontology.name or self._ontology.source
            reason = f"It is asserted by another source, and not by {name}."
            rows = pl.concat(
                [rows, external.select(*TRIPLE, status=pl.lit("removed"), reason=pl.lit(reason))]
            )
        for head, relation, tail, status, reason in rows.iter_rows():
            if status not in ("rejected", "unsure"):
                head = self._graph.resolution.synonym_texts.get(head, head)
                action: ChangeAction = (
                    "create" if not relation else "remove" if status == "removed" else "add"
                )
                self.omitted.append(
                    OmittedChange(action=action, head=head, relation=relation, tail=tail, reason=reason)
                )

    def _to_patch_id(self, graph_id: str) -> str:
        return self._patch_ids.get(graph_id, graph_id)

    def _is_in_ontology(self, id: str) -> bool:
        if is_provisional_id(id):
            name = self._ontology.name
            return name in (None, self._term_namespaces.get(id, name))
        return self._ontology.contains_id(id)

    def _describe_external_term(self, id: str) -> str:
        namespace = self._term_namespaces.get(id) or get_namespace(id)
        remedy = f"Export it with --ontology {namespace}, or as csv." if namespace else "Export it as csv."
        return f"It changes a term outside {self._ontology.name}. {remedy}"
