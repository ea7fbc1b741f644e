"""The same small ontology produces the same graph in every syntax."""

import json

import pytest
import rdflib

from helpers import get_entity, get_fact_triples
from kgbf2.errors import InputError
from kgbf2.graph.curies import OBO
from kgbf2.reading.input import InputFile
from kgbf2_loaders.ontologies import LOADERS

OBO_FILE = r"""format-version: 1.4
date: not a date
ontology: x
import: other.obo

[Term]
id: X:1
name: organ ! a comment

[Term]
id: X:2
name: heart
def: "It \"pumps\" ! blood." [PMID:1]
synonym: "cor" EXACT []
synonym: "ticker" RELATED []
xref: MSH:D006321 "Heart"
is_a: X:1 {source="PMID:1"} ! organ
relationship: part_of X:3 ! body
relationship: part_of X:1 {all_only="true"}
disjoint_from: X:3

[Term]
id: X:3
name: body

[Term] ! note: a comment
id: X:4
name: valve
intersection_of: X:1
intersection_of: part_of X:2

[Term]
id: X:5
name: old
is_obsolete: true
replaced_by: X:2

[Typedef]
id: part_of
name: part of
xref: BFO:0000050
is_transitive: true
inverse_of: BFO:0000051
domain: X:1
"""
TURTLE = f"""@prefix : <{OBO}> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix o: <http://www.geneontology.org/formats/oboInOwl#> .
:x.owl a owl:Ontology ; rdfs:label "X" ; owl:imports :other.owl .
:X_1 a owl:Class ; rdfs:label "organ" ; rdfs:subClassOf owl:Thing .
:X_2 a owl:Class ; rdfs:label "heart" ; :IAO_0000115 'It "pumps" ! blood.' ; o:hasExactSynonym "cor" ;
  o:hasRelatedSynonym "ticker" ; o:hasDbXref "MSH:D006321" ; owl:disjointWith :X_3 ;
  rdfs:subClassOf :X_1, [ a owl:Restriction ; owl:onProperty :BFO_0000050 ; owl:someValuesFrom :X_3 ],
    [ a owl:Restriction ; owl:onProperty :BFO_0000050 ; owl:allValuesFrom :X_1 ] .
[] a owl:Axiom ; owl:annotatedSource :X_2 ; owl:annotatedProperty rdfs:subClassOf ; owl:annotatedTarget :X_1 ;
  o:source :X_3 .
:X_3 a owl:Class ; rdfs:label "body" .
:X_4 a owl:Class ; rdfs:label "valve" ;
  owl:equivalentClass [ owl:intersectionOf (
    :X_1 [ owl:onProperty :BFO_0000050 ; owl:someValuesFrom :X_2 ] ) ] .
:X_5 a owl:Class ; rdfs:label "old" ; owl:deprecated true ; :IAO_0100001 :X_2 .
:BFO_0000050 a owl:ObjectProperty, owl:TransitiveProperty ; rdfs:label "part of" ;
  owl:inverseOf :BFO_0000051 ; rdfs:domain :X_1 .
"""
LABELS = dict(enumerate(["organ", "heart", "body", "valve", "old"], 1))
ANNOTATIONS = [
    *(("rdfs:label", number, label) for number, label in LABELS.items()),
    (":IAO_0000115", 2, 'It "pumps" ! blood.'),
    ("o:hasExactSynonym", 2, "cor"),
    ("o:hasRelatedSynonym", 2, "ticker"),
    ("o:hasDbXref", 2, "MSH:D006321"),
    ("owl:deprecated", 5, "true"),
    (":IAO_0100001", 5, "X:2"),
]
FUNCTIONAL = f"""Prefix(:=<{OBO}>) Prefix(o:=<http://www.geneontology.org/formats/oboInOwl#>)
Ontology(<{OBO}x.owl> Import(:other.owl) # a comment (
{" ".join(f"AnnotationAssertion({p} :X_{s} {json.dumps(text)}^^xsd:string)" for p, s, text in ANNOTATIONS)}
SubClassOf(Annotation(o:source :X_3) :X_2 :X_1)
SubClassOf(:X_2 ObjectSomeValuesFrom(:BFO_0000050 :X_3))
SubClassOf(:X_2 ObjectAllValuesFrom(:BFO_0000050 :X_1))
EquivalentClasses(:X_4 ObjectIntersectionOf(:X_1 ObjectSomeValuesFrom(:BFO_0000050 :X_2)))
DisjointClasses(:X_2 :X_3) TransitiveObjectProperty(:BFO_0000050)
InverseObjectProperties(:BFO_0000050 :BFO_0000051) ObjectPropertyDomain(:BFO_0000050 :X_1))
"""
PART_OF_XML = '<ObjectProperty IRI="BFO_0000050"/>'
CLASS_XML = {n: f'<Class IRI="X_{n}"/>' for n in LABELS}
XML_ANNOTATIONS = "".join(
    f'<AnnotationAssertion><AnnotationProperty abbreviatedIRI="{p}"/><IRI>X_{s}</IRI>'
    f"<Literal>{text}</Literal></AnnotationAssertion>"
    for p, s, text in ANNOTATIONS
)
OWL_XML = f"""<Ontology xmlns="http://www.w3.org/2002/07/owl#" xml:base="{OBO}" ontologyIRI="{OBO}x.owl">
<Prefix name="" IRI="{OBO}"/><Prefix name="o" IRI="http://www.geneontology.org/formats/oboInOwl#"/>
<Import>{OBO}other.owl</Import>{XML_ANNOTATIONS}
<SubClassOf>{CLASS_XML[2]}{CLASS_XML[1]}</SubClassOf>
<SubClassOf>{CLASS_XML[2]}
<ObjectSomeValuesFrom>{PART_OF_XML}{CLASS_XML[3]}</ObjectSomeValuesFrom></SubClassOf>
<EquivalentClasses>{CLASS_XML[4]}<ObjectIntersectionOf>{CLASS_XML[1]}
<ObjectSomeValuesFrom>{PART_OF_XML}{CLASS_XML[2]}</ObjectSomeValuesFrom>
</ObjectIntersectionOf></EquivalentClasses>
<DisjointClasses>{CLASS_XML[2]}{CLASS_XML[3]}</DisjointClasses>
<TransitiveObjectProperty>{PART_OF_XML}</TransitiveObjectProperty>
<InverseObjectProperties>{PART_OF_XML}<ObjectProperty IRI="BFO_0000051"/></InverseObjectProperties>
<ObjectPropertyDomain>{PART_OF_XML}{CLASS_XML[1]}</ObjectPropertyDomain></Ontology>
"""
GRAPH = rdflib.Graph().parse(data=TURTLE)
SYNTAXES = {
    "obo": OBO_FILE,
    "turtle": TURTLE,
    "functional": FUNCTIONAL,
    "owl-xml": OWL_XML,
    **{name: GRAPH.serialize(format=name) for name in ("xml", "nt", "json-ld")},
}
EXPECTED_FACTS = {
    ("X:2", "is_a", "X:1", "asserted"),
    ("X:2", "part_of", "X:3", "restriction"),
    ("X:4", "is_a", "X:1", "equivalence"),
    ("X:4", "part_of", "X:2", "equivalence"),
}


@pytest.mark.parametrize("syntax", [*SYNTAXES, "rdflib"])
def test_every_syntax_produces_the_same_graph(project, write_file, syntax):
    if syntax == "rdflib":
        (source,) = project.ingest(GRAPH, source=f"{OBO}x.owl").sources
    else:
        (source,) = project.ingest(write_file("x.owl", SYNTAXES[syntax])).sources
    graph = project.graph()
    assert source.source == f"{OBO}x.owl"
    assert any("never followed" in reason and "other" in reason for reason in source.skipped)
    assert set(graph.facts.select("head", "relation", "tail", "axiom").rows()) == EXPECTED_FACTS
    assert dict(graph.entities.select("id", "label").rows()) == {f"X:{n}": name for n, name in LABELS.items()}
    heart, obsolete_term = get_entity(project, "X:2"), get_entity(project, "X:5")
    assert (heart["description"], heart["xrefs"]) == ('It "pumps" ! blood.', ["MESH:D006321"])
    assert heart["synonyms"] == [{"text": "cor", "scope": "exact"}, {"text": "ticker", "scope": "related"}]
    assert (heart["obsolete"], obsolete_term["obsolete"], obsolete_term["replaced_by"]) == (
        False,
        True,
        ["X:2"],
    )
    assert graph.disjoint.rows() == [("X:2", "X:3")]
    part_of = graph.relations.filter(id="part_of").select("transitive", "inverse", "domain", "iri")
    assert part_of.rows() == [(True, "has_part", ["X:1"], f"{OBO}BFO_0000050")]


def test_obographs_produces_the_same_facts(project, write_file):
    part_of, iris = f"{OBO}BFO_0000050", {n: f"{OBO}X_{n}" for n in LABELS}
    graph = {
        "id": f"{OBO}x.json",
        "nodes": [
            {"id": iris[n], "lbl": LABELS[n], "type": "CLASS", "meta": {"deprecated": n == 5}} for n in iris
        ],
        "edges": [
            {"sub": iris[2], "pred": "is_a", "obj": iris[1]},
            {"sub": iris[2], "pred": part_of, "obj": iris[3]},
        ],
        "logicalDefinitionAxioms": [
            {
                "definedClassId": iris[4],
                "genusIds": [iris[1]],
                "restrictions": [{"propertyId": part_of, "fillerId": iris[2]}],
            }
        ],
    }
    assert (
        project.ingest(write_file("x.json", json.dumps({"graphs": [graph]}))).sources[0].source
        == f"{OBO}x.owl"
    )
    assert set(project.graph().facts.select("head", "relation", "tail", "axiom").rows()) == EXPECTED_FACTS
    assert project.graph().entities.filter("obsolete")["id"].to_list() == ["X:5"]
    with pytest.raises(InputError, match=r"edges\[0\]"):
        project.ingest(write_file("y.json", '{"graphs": [{"edges": [{"sub": "a"}]}]}'))


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_truncated_file_is_rejected(project, write_file, syntax):
    text = SYNTAXES[syntax]
    end = text.index("X:3 ! body") + 3 if syntax == "obo" else text.rindex("X_") + 1
    with pytest.raises(InputError, match="truncated"):
        project.ingest(write_file("x.owl", text[:end]))
    assert not project.status().sources


def test_malformed_obo_annotation_warns_and_malformed_link_raises(project, write_file):
    (source,) = project.ingest(write_file("x.obo", OBO_FILE.replace('"cor" EXACT', "cor EXACT"))).sources
    assert source.facts == len(EXPECTED_FACTS)
    assert "line 14: this synonym" in source.warnings[0]
    for old, new, message in [
        ("part_of X:3 ! body", "part_of", "line 18: this link has no target"),
        ("id: X:3\n", "", "line 22: this stanza has no id"),
        ("[Term]\nid: X:3", "id: X:3", "line 22: this stanza has a second id"),
        ("is_a: X:1", "is_a X:1", "line 17"),
    ]:
        with pytest.raises(InputError, match=message):
            project.ingest(write_file("x.obo", OBO_FILE.replace(old, new)))


def test_only_entailed_links_become_edges(project, write_file):
    axioms = """
        SubClassOf(:A ObjectMinCardinality(2 :r :B)) SubClassOf(:A ObjectMinCardinality(0 :r :C))
        SubClassOf(:A ObjectMaxCardinality(1 :r :D)) SubClassOf(:A ObjectUnionOf(:E :F))
        SubClassOf(:A ObjectIntersectionOf(:G ObjectIntersectionOf(:H ObjectComplementOf(:I))))
        SubClassOf(:A ObjectSomeValuesFrom(ObjectInverseOf(:r) :J)) SubClassOf(ObjectSomeValuesFrom(:r :K) :A)
        ClassAssertion(:A :a) ClassAssertion(<http://other.example/Z> :a)
        NegativeObjectPropertyAssertion(:r :a :b)
    """
    project.ingest(write_file("x.ofn", f"Prefix(:=<x:>) Ontology({axioms})"))
    expected = [("A", "x:r", "B"), ("A", "is_a", "G"), ("A", "is_a", "H"), ("a", "instance_of", "A")]
    assert get_fact_triples(project) == {
        (f"x:{head}", relation, f"x:{tail}") for head, relation, tail in expected
    }
    assert get_entity(project, "x:a")["types"] == ["http://other.example/Z", "x:A"]
    assert project.graph().disjoint.rows() == [("x:A", "x:I")]
    assert project.graph().negatives.select("head", "tail").rows() == [("x:a", "x:b")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Prefix: : <http://example.org/>\nClass: A", "Manchester"),
        ("<!DOCTYPE html><html><body>Not found</body></html>", "not an ontology"),
        ("Ontology(\nSubClassOf(y:A y:B))", "line 2: the prefix y:"),
        ("Ontology(SubClassOf(<x:A>))", "invalid arguments"),
        ("Ontology(" + "ObjectComplementOf(" * 5000, "nested too deeply"),
    ],
)
def test_invalid_owl_file_error_names_the_problem(project, write_file, text, message):
    with pytest.raises(InputError, match=message):
        project.ingest(write_file("x.owl", text))


@pytest.mark.parametrize(
    "text",
    ["Ontology (from Greek) is the study of being.", "<a>\t<b>\t<c>", '<doc id="1">\n<Ontology/>\n</doc>'],
)
def test_text_and_tables_are_not_detected_as_ontologies(write_file, text):
    file = InputFile(write_file("a.txt", text))
    assert not any(loader.recognise(file) for loader in LOADERS)
