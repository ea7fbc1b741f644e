"""Parser for OBO Graphs JSON, which reconstructs the triples of the OWL file that it was generated from."""

from collections.abc import Iterator
from itertools import count

import msgspec
import polars as pl

from kgbf2.graph.curies import OBO
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import Report
from kgbf2_loaders.ontologies.guards import load_json
from kgbf2_loaders.ontologies.triples import LOGIC_ONLY, TripleRow, build_chain_triples, build_triple_table


class _CamelCaseStruct(msgspec.Struct, rename="camel"):
    pass


class _PropertyValue(_CamelCaseStruct):
    pred: str = "hasRelatedSynonym"
    val: str | bool | float | None = None


class _Meta(_CamelCaseStruct):
    definition: _PropertyValue | None = None
    comments: tuple[str, ...] = ()
    subsets: tuple[str, ...] = ()
    synonyms: tuple[_PropertyValue, ...] = ()
    xrefs: tuple[_PropertyValue, ...] = ()
    basic_property_values: tuple[_PropertyValue, ...] = ()
    deprecated: bool = False


class _OboNode(_CamelCaseStruct):
    id: str
    lbl: str | None = None
    type: str | None = None
    property_type: str | None = None
    meta: _Meta | None = None


class _OboEdge(_CamelCaseStruct):
    sub: str
    pred: str
    obj: str


class _Restriction(_CamelCaseStruct):
    property_id: str
    filler_id: str


class _LogicalDefinition(_CamelCaseStruct):
    defined_class_id: str
    genus_ids: tuple[str, ...] = ()
    restrictions: tuple[_Restriction | None, ...] | None = None


class _EquivalentNodesSet(_CamelCaseStruct):
    node_ids: tuple[str, ...] = ()


class _DomainAndRange(_CamelCaseStruct):
    predicate_id: str
    domain_class_ids: tuple[str, ...] = ()
    range_class_ids: tuple[str, ...] = ()
    all_values_from_edges: tuple[object, ...] = ()


class _PropertyChain(_CamelCaseStruct):
    predicate_id: str | None = None
    chain_predicate_ids: tuple[str, ...] = ()


class _OboGraph(_CamelCaseStruct):
    id: str | None = None
    nodes: tuple[_OboNode, ...] = ()
    edges: tuple[_OboEdge, ...] = ()
    logical_definition_axioms: tuple[_LogicalDefinition, ...] = ()
    equivalent_nodes_sets: tuple[_EquivalentNodesSet, ...] = ()
    domain_range_axioms: tuple[_DomainAndRange, ...] = ()
    property_chain_axioms: tuple[_PropertyChain, ...] = ()


class _GraphDocument(_CamelCaseStruct):
    graphs: tuple[_OboGraph, ...]


_NODE_TYPES = {"CLASS": "owl:Class", "INDIVIDUAL": "owl:NamedIndividual", "PROPERTY": "rdf:Property"}
_PROPERTY_TYPES = {"OBJECT": "owl:ObjectProperty", "ANNOTATION": "owl:AnnotationProperty"}
_BUILT_IN_PREDICATES = {
    "is_a": "rdfs:subClassOf",
    "subPropertyOf": "rdfs:subPropertyOf",
    "inverseOf": "owl:inverseOf",
    "type": "rdf:type",
}


def parse_triples(file: InputFile, report: Report) -> pl.DataFrame:
    """Parse an OBO Graphs `file` into a triple table."""
    try:
        document = msgspec.convert(load_json(file), _GraphDocument, strict=False)
    except msgspec.ValidationError as error:
        raise file.error(f"it is not OBO Graphs JSON ({error})", "Export it again.") from None
    blank_ids = (f"_:{number}" for number in count())
    rows: list[TripleRow] = []
    for graph in document.graphs:
        report.read.update(nodes=len(graph.nodes), edges=len(graph.edges))
        universal_count = sum(len(axiom.all_values_from_edges) for axiom in graph.domain_range_axioms)
        report.skip(
            "property chains and universal restrictions", len(graph.property_chain_axioms) + universal_count
        )
        rows += [(s, p, o, None) for s, p, o in _convert_axioms(graph, blank_ids)]
        for chain in graph.property_chain_axioms:
            if chain.predicate_id:
                rows += build_chain_triples(next(blank_ids), chain.chain_predicate_ids, chain.predicate_id)
        rows += [row for node in graph.nodes for row in _convert_node(node)]
    return build_triple_table(rows, report)


def _convert_axioms(graph: _OboGraph, blank_ids: Iterator[str]) -> Iterator[tuple[str, str, str]]:
    """Yield the links of `graph`'s edges and axioms. Each restriction takes a new id from `blank_ids`."""

    def build_existential(
        subject: str, predicate: str, relation: str, filler: str
    ) -> list[tuple[str, str, str]]:
        node = next(blank_ids)
        return [
            (subject, predicate, node),
            (node, "owl:onProperty", relation),
            (node, "owl:someValuesFrom", filler),
        ]

    if graph.id:
        yield graph.id, "rdf:type", "owl:Ontology"
    non_class_ids = {node.id for node in graph.nodes if node.type in ("INDIVIDUAL", "PROPERTY")}
    for edge in graph.edges:
        if edge.pred in _BUILT_IN_PREDICATES or edge.sub in non_class_ids:
            yield edge.sub, _BUILT_IN_PREDICATES.get(edge.pred, edge.pred), edge.obj
        else:
            yield from build_existential(edge.sub, "rdfs:subClassOf", edge.pred, edge.obj)
    for definition in graph.logical_definition_axioms:
        class_id = definition.defined_class_id
        yield from ((class_id, "owl:intersectionOf", genus) for genus in definition.genus_ids)
        if None in (definition.restrictions or ()):  # The format could not express this conjunct.
            yield class_id, LOGIC_ONLY + "owl:intersectionOf", next(blank_ids)
        for restriction in filter(None, definition.restrictions or ()):
            yield from build_existential(
                class_id, "owl:intersectionOf", restriction.property_id, restriction.filler_id
            )
    for group in graph.equivalent_nodes_sets:
        yield from ((group.node_ids[0], "owl:equivalentClass", other) for other in group.node_ids[1:])
    for axiom in graph.domain_range_axioms:
        yield from ((axiom.predicate_id, "rdfs:domain", id) for id in axiom.domain_class_ids)
        yield from ((axiom.predicate_id, "rdfs:range", id) for id in axiom.range_class_ids)


def _convert_node(node: _OboNode) -> Iterator[TripleRow]:
    """Yield the triples of `node`'s type and annotations."""
    meta = node.meta or _Meta()
    if node_type := _PROPERTY_TYPES.get(node.property_type or "") or _NODE_TYPES.get(node.type or ""):
        yield node.id, "rdf:type", node_type, None
    elif (
        node.id.startswith(OBO) and "#" in node.id
    ):  # Older releases omit the type of subsets and synonym types.
        yield node.id, "rdf:type", "owl:AnnotationProperty", None
    texts = [
        ("rdfs:label", node.lbl),
        ("owl:deprecated", meta.deprecated or None),
        ("IAO:0000115", meta.definition.val if meta.definition else None),
        *(("rdfs:comment", comment) for comment in meta.comments),
        *(("oboInOwl:inSubset", subset) for subset in meta.subsets),
        *((f"oboInOwl:{synonym.pred}", synonym.val) for synonym in meta.synonyms),
        *(("oboInOwl:hasDbXref", xref.val) for xref in meta.xrefs),
    ]
    yield from ((node.id, predicate, str(text), "") for predicate, text in texts if text is not None)
    for value in meta.basic_property_values:
        # The format does not distinguish IRIs from literals.
        if isinstance(value.val, str) and value.val.startswith(("http://", "https://")):
            yield node.id, value.pred, value.val, None
            yield value.pred, "rdf:type", "owl:AnnotationProperty", None
        elif value.val is not None:
            yield node.id, value.pred, str(value.val), ""
