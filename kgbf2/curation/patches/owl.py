"""Writes OWL axioms with provenance annotations, as Turtle or RDF/XML, to be merged into the ontology."""

import re
from functools import partial

from rdflib import OWL, RDF, RDFS, XSD, BNode, Graph, Literal, URIRef
from rdflib.term import Node

from kgbf2.curation.patches.contents import (
    CLASS,
    CONTRIBUTOR,
    DATE,
    INDIVIDUAL,
    AxiomType,
    LinkEdit,
    PatchContents,
    PatchTerm,
    PatchWriter,
    Provenance,
    SynonymEdit,
    reject_mappings_and_removals,
    reject_removals,
)
from kgbf2.graph.curies import NAMESPACES, OBO
from kgbf2.graph.export.graphml import INVALID_XML_REPLACEMENTS

_BOUND_PREFIXES = ("rdf", "rdfs", "owl", "xsd", "skos", "dc", "dcterms", "oboInOwl")
_CLASS_AXIOM_TYPES = (AxiomType.SUBCLASS, AxiomType.EQUIVALENCE, AxiomType.MEMBERSHIP, AxiomType.RESTRICTION)
"""The axiom types whose tail is a class."""


class _OwlGraphBuilder:
    """Accumulates the triples of a patch in `graph`. `syntax` is the rdflib format that will be written."""

    def __init__(self, contents: PatchContents, syntax: str) -> None:
        self._contents = contents
        self._syntax = syntax
        # SimpleMemory preserves insertion order, which makes the output deterministic.
        self.graph = Graph("SimpleMemory", bind_namespaces="none")
        self.graph.bind("obo", OBO)
        for prefix in _BOUND_PREFIXES:
            self.graph.bind(prefix, NAMESPACES[prefix][0])
        # The ontology node is anonymous: under the target's IRI, the patch would count as a new release.
        self.graph.add((BNode("patch"), RDF.type, OWL.Ontology))

    def add_term(self, term: PatchTerm) -> None:
        node, language = self._build_entity_node(term.id), self._contents.language
        self.graph.add((node, RDF.type, URIRef(term.kind.type_iri)))
        self._add_annotation(node, term.kind.label_property, Literal(term.label, lang=language))
        if term.definition:
            self._add_annotation(node, term.kind.definition_property, Literal(term.definition, lang=language))
        self._add_provenance(node, term.provenance)

    def add_link(self, edit: LinkEdit, node_suffix: str) -> None:
        """Add the annotated axiom of `edit`. `node_suffix` makes the ids of its blank nodes unique."""
        graph, term_kinds = self.graph, self._contents.term_kinds
        head, tail = self._build_entity_node(edit.head), self._build_entity_node(edit.tail)
        predicate = URIRef(edit.relation_iri)
        if edit.axiom_type in (AxiomType.RESTRICTION, AxiomType.ASSERTION):
            graph.add((predicate, RDF.type, OWL.ObjectProperty))
        if edit.axiom_type is not AxiomType.PLAIN:
            default_kind = CLASS if edit.axiom_type in _CLASS_AXIOM_TYPES else INDIVIDUAL
            for id, node in ((edit.head, head), (edit.tail, tail)):
                graph.add((node, RDF.type, URIRef(term_kinds.get(id, default_kind).type_iri)))
        target: Node = tail
        if edit.axiom_type is AxiomType.RESTRICTION:
            target = BNode(f"restriction{node_suffix}")
            is_class_tail = term_kinds.get(edit.tail, CLASS) is CLASS
            graph.add((target, RDF.type, OWL.Restriction))
            graph.add((target, OWL.onProperty, predicate))
            graph.add((target, OWL.someValuesFrom if is_class_tail else OWL.hasValue, tail))
            predicate = RDFS.subClassOf
        graph.add((head, predicate, target))
        self._annotate_axiom(BNode(f"axiom{node_suffix}"), head, predicate, target, edit.provenance)

    def add_synonym(self, synonym: SynonymEdit, node_suffix: str) -> None:
        """Add the annotated assertion of `synonym`. `node_suffix` makes the id of its blank node unique."""
        node, text = self._build_entity_node(synonym.id), Literal(synonym.text, lang=self._contents.language)
        self.graph.add((node, RDF.type, URIRef(synonym.kind.type_iri)))
        self._add_annotation(node, synonym.property_iri, text)
        axiom = BNode(f"synonym{node_suffix}")
        self._annotate_axiom(axiom, node, URIRef(synonym.property_iri), text, synonym.provenance)

    def _annotate_axiom(
        self, axiom: BNode, head: Node, predicate: Node, target: Node, provenance: Provenance
    ) -> None:
        graph = self.graph
        graph.add((axiom, RDF.type, OWL.Axiom))
        graph.add((axiom, OWL.annotatedSource, head))
        graph.add((axiom, OWL.annotatedProperty, predicate))
        graph.add((axiom, OWL.annotatedTarget, target))
        self._add_provenance(axiom, provenance)

    def _add_provenance(self, subject: Node, provenance: Provenance) -> None:
        for property_iri, values in provenance.to_annotations().items():
            for value in values:
                node: Node
                if property_iri == CONTRIBUTOR:
                    node = URIRef(value)
                elif property_iri == DATE:
                    node = Literal(value, datatype=XSD.dateTime)
                else:
                    node = self._build_literal(value)
                self._add_annotation(subject, property_iri, node)

    def _add_annotation(self, subject: Node, property_iri: str, value: Node) -> None:
        self.graph.add((subject, URIRef(property_iri), value))
        if not property_iri.startswith(str(RDFS)):
            self.graph.add((URIRef(property_iri), RDF.type, OWL.AnnotationProperty))

    def _build_entity_node(self, id: str) -> URIRef:
        return URIRef(self._contents.iri_resolver.get_entity_iri(id))

    def _build_literal(self, text: str) -> Literal:
        sanitized = text.translate(str.maketrans(INVALID_XML_REPLACEMENTS)) if self._syntax == "xml" else text
        if sanitized != text:
            self._contents.warnings.append(
                f"XML cannot represent control characters, so {text!r} is written as {sanitized!r}."
            )
        return Literal(sanitized)


def _serialize_owl(contents: PatchContents, syntax: str) -> str:
    builder = _OwlGraphBuilder(contents, syntax)
    for term in contents.terms:
        builder.add_term(term)
    for index, edit in enumerate(contents.edits):
        builder.add_link(edit, f"{index:07}")
    for index, synonym in enumerate(contents.synonyms):
        builder.add_synonym(synonym, f"{index:07}")
    return builder.graph.serialize(format=syntax)


def _check_rdf_xml_edit(edit: LinkEdit) -> str | None:
    """Also reject a relation that would be an XML element, if its IRI does not end in a valid XML name."""
    is_element = edit.axiom_type in (AxiomType.PLAIN, AxiomType.ASSERTION)
    if is_element and not edit.is_removal and not re.search(r"[/#:][A-Za-z_][\w.-]*$", edit.relation_iri):
        return "RDF/XML cannot represent this relation's IRI. Export it as turtle."
    return reject_mappings_and_removals(edit)


def _check_rdf_xml_term(term: PatchTerm) -> str | None:
    if INVALID_XML_REPLACEMENTS.keys().isdisjoint(term.label + (term.definition or "")):
        return None
    return "XML cannot represent a control character in its label or definition. Export it as turtle."


def _check_rdf_xml_synonym(synonym: SynonymEdit) -> str | None:
    if synonym.is_removal or INVALID_XML_REPLACEMENTS.keys().isdisjoint(synonym.text):
        return reject_removals(synonym)
    return "XML cannot represent a control character in the synonym. Export it as turtle."


TURTLE = PatchWriter(
    partial(_serialize_owl, syntax="turtle"), reject_mappings_and_removals, check_synonym=reject_removals
)
RDF_XML = PatchWriter(
    partial(_serialize_owl, syntax="xml"),
    _check_rdf_xml_edit,
    check_term=_check_rdf_xml_term,
    check_synonym=_check_rdf_xml_synonym,
)
