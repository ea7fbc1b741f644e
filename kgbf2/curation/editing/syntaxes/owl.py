"""Converts changes to the statements of an OWL, RDFS or SKOS file, whatever its syntax."""

from collections import Counter
from collections.abc import Iterator

from kgbf2.curation.editing.syntaxes.conventions import Conventions, normalize_text
from kgbf2.curation.editing.syntaxes.editor import (
    NOT_FOUND_REASON,
    EditorInput,
    FileChanges,
    list_curators,
)
from kgbf2.curation.editing.syntaxes.statements import (
    DOCUMENT_BASE,
    OBO_IN_OWL,
    OWL,
    RDF,
    RDFS,
    SKOS,
    SUBCLASS_OF,
    TYPE,
    Annotation,
    Assertion,
    Document,
    Literal,
    Restriction,
    Statement,
    Value,
    group_by_subject,
    is_blank,
)
from kgbf2.curation.editing.text_edits import TextEdit
from kgbf2.curation.patches.contents import (
    CLASS,
    COMMENT,
    CONCEPT,
    INDIVIDUAL,
    AxiomType,
    LinkEdit,
    PatchTerm,
    Provenance,
    SynonymEdit,
)
from kgbf2.curation.patches.ontologies import get_namespace
from kgbf2.graph.curies import compress_obo_iri
from kgbf2.graph.schema import EQUIVALENT_TO

_INHERITED_PROPERTIES = (f"{OBO_IN_OWL}hasOBONamespace", f"{SKOS}inScheme", f"{RDFS}isDefinedBy")
"""A new term gets the values that its template has for these."""
_OBO_ID, _CHANGE_NOTE, _RDFS_CLASS = f"{OBO_IN_OWL}id", f"{SKOS}changeNote", f"{RDFS}Class"
_OWL_TYPES = (CLASS.type_iri, INDIVIDUAL.type_iri)
_OBJECT_PROPERTY, _ANNOTATION_PROPERTY = f"{OWL}ObjectProperty", f"{OWL}AnnotationProperty"
_CLASS_AXIOM_TYPES = (AxiomType.SUBCLASS, AxiomType.EQUIVALENCE, AxiomType.MEMBERSHIP, AxiomType.RESTRICTION)


class OwlEditor:
    """The `FileEditor` of a `document` in Turtle, RDF/XML or functional syntax."""

    def __init__(self, source: EditorInput, document: Document) -> None:
        self._document = document
        self._statements_by_subject = group_by_subject(document.statements)
        nodes, properties = Counter[str](), Counter[str]()
        for statement in document.statements:
            nodes[statement.subject] += 1
            properties[statement.predicate] += 1
            if isinstance(value := statement.value, Restriction):
                nodes[value.filler] += 1
                properties[value.property] += 1
            elif isinstance(value, str):
                nodes[value] += 1
                if value in (_OBJECT_PROPERTY, _ANNOTATION_PROPERTY, f"{RDF}Property"):
                    properties[statement.subject] += 1
        self._mentioned_iris = {*nodes, *properties}
        names = {iri: iri.removeprefix(DOCUMENT_BASE).removeprefix("#") for iri in self._mentioned_iris}
        entity_ids = source.map_entity_ids({names[iri] for iri in nodes if not is_blank(iri)})
        relation_ids = source.map_relation_ids({names[iri] for iri in properties})
        self._id_by_iri = {iri: entity_ids[names[iri]] for iri in nodes if not is_blank(iri)}
        self._relation_by_iri = {iri: relation_ids[names[iri]] for iri in properties}
        self._iris_by_id: dict[str, list[str]] = {}
        """The IRIs that normalize to each id, most frequent first."""
        for iri in sorted(self._id_by_iri, key=nodes.__getitem__, reverse=True):
            self._iris_by_id.setdefault(self._id_by_iri[iri], []).append(iri)
        self._iri_by_relation = {
            self._relation_by_iri[iri]: iri for iri, _ in reversed(properties.most_common())
        }
        self.ids = self._iris_by_id.keys()
        self._is_owl = document.has_axioms or nodes[CLASS.type_iri] > max(
            nodes[_RDFS_CLASS], nodes[CONCEPT.type_iri] - 1
        )
        """Whether the file's terms are OWL classes, whose statements are axioms that can be annotated."""
        self._class_type = _RDFS_CLASS if nodes[_RDFS_CLASS] and not self._is_owl else CLASS.type_iri
        self._has_obo_ids = properties[_OBO_ID] > 0
        self._conventions = Conventions(document.statements, source.graph, self._id_by_iri, source.language)

    def check_term(self, term: PatchTerm) -> str | None:
        return self._document.check_text(term.label + (term.definition or ""))

    def check_link(self, edit: LinkEdit) -> str | None:
        return self._check_removals(list(self._iter_link_statements(edit))) if edit.is_removal else None

    def check_synonym(self, edit: SynonymEdit) -> str | None:
        if edit.is_removal:
            return self._check_removals(list(self._iter_synonym_statements(edit)))
        return self._document.check_text(edit.text)

    def has_link(self, edit: LinkEdit) -> bool:
        return any(self._iter_link_statements(edit))

    def build_edits(self, changes: FileChanges) -> list[TextEdit]:
        contents = changes.contents
        additions: list[Assertion] = []
        removals: list[Statement] = []
        notes: list[tuple[str, str, Provenance]] = []  # The term, the description and the provenance.

        def annotate_axiom(provenance: Provenance) -> list[Annotation]:
            is_recorded = changes.has_provenance and self._is_owl
            return self._conventions.build_annotations(provenance) if is_recorded else []

        for term in contents.terms:
            additions += self._build_term_assertions(term, changes)
        described_links, new_ids = set(), {term.id for term in contents.terms}
        for edit in contents.edits:
            if edit.is_removal:
                removals += self._iter_link_statements(edit)
            else:
                additions.append(self._build_link_assertion(edit, changes, annotate_axiom(edit.provenance)))
            # A removal has an edit for each direction that the file states.
            link = (frozenset((edit.head, edit.tail)), edit.is_removal, edit.provenance.time)
            if link not in described_links and edit.head not in new_ids:
                described_links.add(link)
                relation = (
                    self._iri_by_relation.get(edit.relation, edit.relation_iri)
                    .replace("#", "/")
                    .rpartition("/")[2]
                )
                tail = contents.labels.get(edit.tail, edit.tail)
                notes.append((edit.head, f"{_get_verb(edit)} {relation}: {tail}", edit.provenance))
        additions += (self._build_link_assertion(edit, changes, []) for edit in changes.reciprocals)
        for synonym in contents.synonyms:
            notes.append((synonym.id, f"{_get_verb(synonym)} synonym: {synonym.text}", synonym.provenance))
            if synonym.is_removal:
                removals += self._iter_synonym_statements(synonym)
                continue
            default = (
                f"{SKOS}altLabel" if synonym.scope == "exact" and not self._is_owl else synonym.property_iri
            )
            predicate = self._conventions.get_synonym_property(synonym.scope, default)
            text = self._conventions.build_literal(predicate, synonym.text)
            additions.append(
                Assertion(
                    self._get_iri(synonym.id, changes), predicate, text, annotate_axiom(synonym.provenance)
                )
            )
        if changes.has_provenance and not self._is_owl:
            additions += (
                self._build_note(self._get_iri(id, changes), text, origin) for id, text, origin in notes
            )
        if self._is_owl:
            additions += self._build_declarations(additions, changes)
        labels = {self._get_iri(id, changes): label for id, label in contents.labels.items()}
        return self._document.build_edits(additions, list(dict.fromkeys(removals)), labels)

    def _check_removals(self, statements: list[Statement]) -> str | None:
        return (
            next(filter(None, map(self._document.check_removal, statements)), None)
            if statements
            else NOT_FOUND_REASON
        )

    def _iter_statements(self, id: str) -> Iterator[Statement]:
        for iri in self._iris_by_id.get(id, ()):
            yield from self._statements_by_subject.get(iri, ())

    def _iter_link_statements(self, edit: LinkEdit) -> Iterator[Statement]:
        """Yield the statements of the link of `edit`, as a triple or as a restriction."""
        pairs = [
            (edit.head, edit.tail),
            *([(edit.tail, edit.head)] if edit.relation == EQUIVALENT_TO else []),
        ]
        for head, tail in pairs:
            for statement in self._iter_statements(head):
                predicate, value = statement.predicate, statement.value
                if isinstance(value, Restriction) and predicate == SUBCLASS_OF:
                    predicate, value = value.property, value.filler
                if isinstance(value, str) and (
                    self._relation_by_iri[predicate],
                    self._id_by_iri.get(value),
                ) == (edit.relation, tail):
                    yield statement

    def _iter_synonym_statements(self, edit: SynonymEdit) -> Iterator[Statement]:
        for statement in self._iter_statements(edit.id):
            is_match = (
                isinstance(statement.value, Literal) and normalize_text(statement.value.text) == edit.text
            )
            if is_match and self._conventions.get_scope(statement.predicate) == edit.scope:
                yield statement

    def _get_iri(self, id: str, changes: FileChanges) -> str:
        """Return the IRI that the file has for `id`. That of a new term is built like its template's."""
        if id in self._iris_by_id:
            return self._iris_by_id[id][0]
        template, namespace = changes.templates.get(id, ""), get_namespace(id)
        if template in self._iris_by_id and get_namespace(template) == namespace:
            iri, local_id = self._iris_by_id[template][0], template.removeprefix(namespace).removeprefix(":")
            if iri.endswith(local_id):
                return iri.removesuffix(local_id) + id.removeprefix(namespace).removeprefix(":")
        return changes.contents.iri_resolver.get_entity_iri(id)

    def _build_term_assertions(self, term: PatchTerm, changes: FileChanges) -> Iterator[Assertion]:
        iri, conventions = self._get_iri(term.id, changes), self._conventions
        values: list[tuple[str, Value]] = [
            (TYPE, self._class_type if term.kind is CLASS else term.kind.type_iri)
        ]
        for predicate in conventions.list_label_properties(term.kind):
            values.append((predicate, conventions.build_literal(predicate, term.label)))
        definition_property = conventions.get_definition_property(term.kind)
        if term.definition:
            values.append(
                (definition_property, conventions.build_literal(definition_property, term.definition))
            )
        if self._has_obo_ids and (curie := compress_obo_iri(iri)):
            values.append((_OBO_ID, conventions.build_literal(_OBO_ID, curie)))
        values += (
            (statement.predicate, statement.value)
            for statement in self._iter_statements(changes.templates.get(term.id, ""))
            if statement.predicate in _INHERITED_PROPERTIES and not is_blank(statement.value)
        )
        for predicate, value in (
            conventions.build_annotations(term.provenance) if changes.has_provenance else ()
        ):
            # Unless another property holds a definition, the curator's comment would be read as one.
            is_note = predicate == COMMENT and (
                definition_property == COMMENT or not (self._is_owl and term.definition)
            )
            values.append((f"{SKOS}editorialNote" if is_note else predicate, value))
        return (Assertion(iri, predicate, value) for predicate, value in dict.fromkeys(values))

    def _build_link_assertion(
        self, edit: LinkEdit, changes: FileChanges, annotations: list[Annotation]
    ) -> Assertion:
        head, tail = self._get_iri(edit.head, changes), self._get_iri(edit.tail, changes)
        predicate = self._iri_by_relation.get(edit.relation, edit.relation_iri)
        if edit.axiom_type is AxiomType.RESTRICTION:
            has_value = changes.contents.term_kinds.get(edit.tail, CLASS) is not CLASS
            return Assertion(head, SUBCLASS_OF, Restriction(predicate, tail, has_value), annotations)
        return Assertion(head, predicate, tail, annotations, edit.axiom_type is AxiomType.ASSERTION)

    def _build_note(self, subject: str, description: str, provenance: Provenance) -> Assertion:
        details = [*list_curators(provenance), provenance.time[:10]]
        text = f"{description} ({', '.join(details)})" + (
            f". {provenance.comment}" if provenance.comment else ""
        )
        return Assertion(subject, _CHANGE_NOTE, self._conventions.build_literal(_CHANGE_NOTE, text))

    def _build_declarations(self, additions: list[Assertion], changes: FileChanges) -> list[Assertion]:
        """Declare the properties and the terms of `additions` that the file does not mention yet."""
        types: dict[str, str] = {}
        for _, predicate, value, annotations, is_object_property in additions:
            types[predicate] = _OBJECT_PROPERTY if is_object_property else _ANNOTATION_PROPERTY
            types |= {name: _ANNOTATION_PROPERTY for name, _ in annotations}
            if isinstance(value, Restriction):
                types[value.property] = _OBJECT_PROPERTY
        for edit in changes.contents.edits:
            if not edit.is_removal and edit.axiom_type in (*_CLASS_AXIOM_TYPES, AxiomType.ASSERTION):
                default = CLASS if edit.axiom_type in _CLASS_AXIOM_TYPES else INDIVIDUAL
                types[self._get_iri(edit.tail, changes)] = changes.contents.term_kinds.get(
                    edit.tail, default
                ).type_iri
        declared = {assertion.subject for assertion in additions if assertion.value in _OWL_TYPES}
        return [
            Assertion(iri, TYPE, type_iri)
            for iri, type_iri in types.items()
            if iri not in self._mentioned_iris
            and iri not in declared
            and not iri.startswith((RDF, RDFS, OWL))
        ]


def _get_verb(edit: LinkEdit | SynonymEdit) -> str:
    return "Removed" if edit.is_removal else "Added"
