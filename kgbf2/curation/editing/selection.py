"""Selects the pending changes that one file can take, and gives its new terms their ids."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import polars as pl

from kgbf2.curation.editing.id_patterns import IdGenerator
from kgbf2.curation.editing.syntaxes.editor import FileChanges, FileEditor
from kgbf2.curation.editing.versions import EditTarget
from kgbf2.curation.patches.contents import (
    AxiomType,
    LinkEdit,
    PatchContents,
    PatchTerm,
    PatchWriter,
    SynonymEdit,
)
from kgbf2.curation.patches.identifiers import IdRange, IriResolver, build_allocation_queue, collect_used_ids
from kgbf2.curation.patches.ontologies import get_namespace, is_ontology_source, is_provisional_id
from kgbf2.curation.patches.selection import ChangeSelection
from kgbf2.graph.relations import map_inverses
from kgbf2.graph.schema import HIERARCHY_RELATIONS, SAME_AS, TRIPLE
from kgbf2.graph.source_graph import SourceGraph
from kgbf2.utils.caching import cached_property

ChangeKey = tuple[str, ...]
_OTHER_FILE_REMEDY = "Apply it to another file, or export it as csv."
_INVERSE_MAPPINGS = {
    **{f"skos:{kind}Match": f"skos:{kind}Match" for kind in ("exact", "close", "related")},
    "skos:broadMatch": "skos:narrowMatch",
    "skos:narrowMatch": "skos:broadMatch",
}


def get_change_key(change: PatchTerm | LinkEdit | SynonymEdit) -> ChangeKey:
    """Return a key for `change` that does not depend on the ids of new terms."""
    if isinstance(change, PatchTerm):
        return (change.provisional_id,)
    return (
        change.graph_triple
        if isinstance(change, LinkEdit)
        else (change.text, change.relation, change.graph_id)
    )


class FileSelection(ChangeSelection):
    """The `ChangeSelection` for the file `path` of `target`, whose graph is `file_graph`.

    Its scope is the terms that the file describes. `rejections` has the reasons for omitting the changes that
    an earlier attempt could not read back.
    """

    def __init__(
        self,
        path: Path,
        target: EditTarget,
        file_graph: SourceGraph,
        editor: FileEditor,
        id_range: IdRange | None,
        rejections: Mapping[ChangeKey, str],
    ) -> None:
        self._path, self._target, self._file_graph, self._editor = path, target, file_graph, editor
        self._info = info = target.sources[target.source_name]
        self._is_only_source = sum(not source.corpus for source in target.sources.values()) == 1
        self._new_ids: set[str] = set()
        self._templates: dict[str, str] = {}
        writer = PatchWriter(
            serialize_patch=lambda contents: "",
            check_edit=lambda edit: self._check_link(edit) or rejections.get(get_change_key(edit)),
            edits_ontology=is_ontology_source(info),
            check_term=lambda term: editor.check_term(term) or rejections.get(get_change_key(term)),
            check_synonym=lambda edit: editor.check_synonym(edit) or rejections.get(get_change_key(edit)),
        )
        super().__init__(
            target.graph,
            target.ontology,
            writer,
            IriResolver(target.graph, target.sources, target.ontology),
            id_range,
            target.ontology_names,
            declares_classes=info.format == "obo" or info.declares_classes,
        )
        self.mappings = [
            edit for edit in self.edits if edit.axiom_type is AxiomType.MAPPING and not edit.is_removal
        ]
        """The accepted mappings, also those that the file has already. Most are no facts of its graph."""
        existing = {edit.graph_triple for edit in self.mappings if editor.has_link(edit)}
        self.edits = [edit for edit in self.edits if edit.graph_triple not in existing]

    def build_changes(self, *, has_provenance: bool) -> FileChanges:
        """Return the selected changes, with each added link in the directions that the file uses."""
        edits: list[LinkEdit] = []
        reciprocals: list[LinkEdit] = []
        forms_by_relation: dict[str, list[tuple[str, bool]]] = {}
        for edit in self.edits:
            forms = [edit]
            if not edit.is_removal and edit.axiom_type in (AxiomType.PLAIN, AxiomType.ASSERTION):
                if edit.relation not in forms_by_relation:
                    forms_by_relation[edit.relation] = self._find_usual_forms(edit.relation)
                forms = [self._rewrite_link(edit, *form) for form in forms_by_relation[edit.relation]]
                forms = [
                    form
                    for form in forms
                    if self._is_in_ontology(form.head) or not self._writer.edits_ontology
                ] or [edit]
            edits.append(forms[0])
            reciprocals += (form for form in forms[1:] if form != forms[0])
        contents = PatchContents(
            self._iri_resolver,
            is_obo_source=self._info.format == "obo",
            language=self._info.language,
            labels=self.labels,
            term_kinds=self.axiom_types.term_kinds,
            terms=self.terms,
            edits=edits,
            warnings=self.collect_warnings(),
            synonyms=self.synonyms,
        )
        templates = {self._to_patch_id(term): template for term, template in self._templates.items()}
        return FileChanges(contents, reciprocals, templates, has_provenance)

    def _find_usual_forms(self, relation: str) -> list[tuple[str, bool]]:
        """Return the forms in which the file states most links of `relation`, this relation's first.

        A form is a relation, and whether it swaps head and tail.
        """
        graph = self._graph.resolution.source_graph
        declaration = graph.relations.filter(id=relation)
        inverse = relation if declaration["symmetric"].any() else next(iter(declaration["inverse"]), None)
        facts = self._file_graph.facts.filter(pl.col("relation").is_in([relation, inverse or relation]))
        if inverse is None or facts.is_empty():
            return [(relation, False)]
        link_count = graph.add_link_keys(facts.select(TRIPLE))["link"].n_unique()
        direct_count = len(facts.filter(relation=relation)) if inverse != relation else link_count
        counts = {(relation, False): direct_count, (inverse, True): len(facts) - direct_count}
        return [form for form, count in counts.items() if 2 * count > link_count] or [(relation, False)]

    def _rewrite_link(self, edit: LinkEdit, relation: str, is_reversed: bool) -> LinkEdit:
        if not is_reversed:
            return edit
        iri = self._iri_resolver.get_relation_iri(relation)
        return replace(edit, head=edit.tail, relation=relation, tail=edit.head, relation_iri=iri)

    def _check_link(self, edit: LinkEdit) -> str | None:
        if not edit.is_removal:
            if edit.graph_triple in self._target.applied_mappings and not self._editor.has_link(edit):
                return f"{self._path.name} had this accepted mapping, and has since deleted it."
            is_duplicate = edit.relation == SAME_AS and get_namespace(edit.head) == get_namespace(edit.tail)
            if is_duplicate and self._is_in_ontology(edit.tail):
                return "It marks two of the file's terms as duplicates. Merge them manually."
            if not self._writer.edits_ontology and (reason := self._check_table_scope(edit)):
                return reason
        return self._editor.check_link(edit)

    def _check_table_scope(self, edit: LinkEdit) -> str | None:
        """Return why the added link `edit` belongs to another source than this table, or None."""
        if edit.graph_triple in self._links_of_other_files:
            return "Another file already states it."
        if self._is_only_source or edit.relation in self._table_relations:
            return None
        return f"{self._path.name} has no link with its relation. {_OTHER_FILE_REMEDY}"

    @cached_property
    def _links_of_other_files(self) -> set[ChangeKey]:
        added = self._changes.added.select(TRIPLE)
        return set(added.filter(self._graph.resolution.source_graph.contains_triples(added)).rows())

    @cached_property
    def _table_relations(self) -> set[str]:
        """The relations of the file, and their inverses."""
        relations = self._file_graph.relations["id"]
        inverses = map_inverses(self._graph.relations)
        return {*relations, *(inverses[id] for id in relations if id in inverses)}

    def _allocate_new_ids(self, id_range: IdRange | None) -> dict[str, str]:
        self._templates = self._find_templates()
        labels = dict(self._changes.terms.select("id", "label").rows())
        queue = [
            id
            for id in build_allocation_queue(self._graph)
            if is_provisional_id(id) and self._is_in_ontology(id)
        ]
        requested = [id for id in queue if id in labels and self._is_linked(id)]
        if id_range:
            allocated = id_range.allocate_ids(queue, set(requested), self._graph, self._editor.ids)
        elif not requested or self._find_id_ranges_file():
            allocated = {}
        else:
            used_ids = {*collect_used_ids(self._graph), *self._editor.ids}
            exported_ids = self._graph.resolution.terms.exported_ids
            reserved_ids = used_ids.union(*exported_ids.values())
            get_generator = cache(
                partial(
                    IdGenerator,
                    self._target.term_ids,
                    reserved_ids,
                    allows_any_text=not self._writer.edits_ontology,
                )
            )
            allocated = {}
            for term in requested:
                # A term keeps the id that a patch or an earlier `apply` gave it.
                previous = (id for id in reversed(exported_ids.get(term, ())) if id not in used_ids)
                id = next(filter(self._ontology.contains_id, previous), None)
                template = self._templates.get(term)
                generator = get_generator(self._ontology.name or get_namespace(template or ""))
                allocated[term] = id or generator.generate_id(term, labels[term], template)
                used_ids.add(allocated[term])
        # A curator may also have given a new term its permanent id.
        permanent_ids = (id for id in labels if not is_provisional_id(id) and self._ontology.contains_id(id))
        self._new_ids = {*allocated.values(), *filter(self._is_linked, permanent_ids)}
        return allocated

    def _find_templates(self) -> dict[str, str]:
        """Map each new term to its nearest ancestor in the file, or else to any term that it is linked to."""
        links, new_ids = self._changes.added.select(TRIPLE).rows(), set(self._changes.terms["id"])
        parent_pairs = [(head, tail) for head, relation, tail in links if relation in HIERARCHY_RELATIONS]
        neighbor_pairs = [pair for head, _, tail in links for pair in ((head, tail), (tail, head))]
        known_ids, templates = set(self._file_graph.entities["id"]), dict[str, str]()
        for pairs in (parent_pairs, neighbor_pairs):
            pending = [(term, other) for term, other in pairs if term in new_ids]
            while matches := {
                term: templates.get(other, other)
                for term, other in reversed(pending)
                if term not in templates and (other in known_ids or other in templates)
            }:
                templates |= matches
        return templates

    def _is_linked(self, id: str) -> bool:
        """Return whether the new term `id` belongs to the file. A table can hold a term only in a link."""
        return id in self._templates or (self._is_only_source and self._writer.edits_ontology)

    def _find_id_ranges_file(self) -> Path | None:
        """Return the file in which an ODK repository allocates a range of ids to each editor, or None."""
        pattern = f"{(self._ontology.name or '').lower()}-idranges.owl"
        return next(
            (
                path
                for path in self._path.resolve().parent.glob("*-idranges.owl")
                if path.name.lower() == pattern
            ),
            None,
        )

    def _check_term(self, id: str) -> str | None:
        if not is_provisional_id(id) or not self._is_in_ontology(id):
            return super()._check_term(id)
        if self._is_linked(id) and (ranges_path := self._find_id_ranges_file()):
            return f"{ranges_path.name} allocates the ids of new terms. Give your range with --ids."
        return f"The new term is linked to no term of {self._path.name}. Give it a parent."

    def _find_inverse_relation(self, head: str, relation: str, tail: str) -> str | None:
        if not self._writer.edits_ontology:
            return None
        return _INVERSE_MAPPINGS.get(relation) or super()._find_inverse_relation(head, relation, tail)

    def _is_in_ontology(self, id: str) -> bool:
        if is_provisional_id(id):
            return super()._is_in_ontology(id)
        return id in self._target.term_ids or id in self._new_ids

    def _describe_external_term(self, id: str) -> str:
        return f"It changes a term that {self._path.name} does not define. {_OTHER_FILE_REMEDY}"
