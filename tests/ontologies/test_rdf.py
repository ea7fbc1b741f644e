"""The RDF loader: SKOS, reification, specific vocabularies and syntax details."""

import json

import pyoxigraph
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import get_entity, get_fact_triples
from kgbf2.errors import InputError
from kgbf2.graph.curies import NAMESPACES
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import Report
from kgbf2_loaders.ontologies.rdf import parse_triples

PREFIXES = "@prefix : <x:> .\n" + "".join(f"@prefix {p}: <{iris[0]}> .\n" for p, iris in NAMESPACES.items())


@pytest.fixture
def ingest_turtle(project, write_file):
    return lambda text, **options: project.ingest(write_file("a.ttl", PREFIXES + text), **options).sources[0]


def get_synonyms(project, id):
    return [synonym["text"] for synonym in get_entity(project, id)["synonyms"]]


def test_skos_labels_follow_language_preference(project, ingest_turtle):
    text = """
        :a skos:prefLabel "Hund"@de, "dog"@en-GB, "chien"@fr ; skos:altLabel "hound"@en, "Köter"@de ;
           skos:broader :b ; skos:related :c ; skos:exactMatch wd:Q144 .
        :b skos:prefLabel "Tier"@de ; skos:narrower :a .
        :c skosxl:prefLabel :l . :l a skosxl:Label ; skosxl:literalForm "cat"@en .
    """
    assert ingest_turtle(text).skipped["labels and synonyms in other languages"] == 3
    assert project.graph().entities["label"].to_list() == ["dog", "Tier", "cat"]
    assert (get_synonyms(project, "x:a"), get_entity(project, "x:a")["xrefs"]) == (["hound"], ["wd:Q144"])
    assert project.graph().relations.select("id", "inverse", "symmetric", "acyclic").rows() == [
        ("broader", "narrower", False, True),
        ("narrower", "broader", False, True),
        ("related", None, True, False),
    ]
    ingest_turtle(text, languages=["fr", "de"])
    assert (get_entity(project, "x:a")["label"], get_synonyms(project, "x:a")) == ("chien", ["Hund", "Köter"])


def test_language_preference_overrides_property_preference(project, ingest_turtle):
    ingest_turtle(':a skos:prefLabel "dog"@en ; rdfs:label "Hund"@de .', languages=["de", "en"])
    assert get_entity(project, "x:a")["label"] == "Hund"


def test_blank_nodes_and_quoted_triples_are_not_entities(project, ingest_turtle):
    result = ingest_turtle(':a :r :b, [ rdfs:label "x" ; :r :c ] ; :age 3 ; :says <<( :b :r :a )>> .')
    assert project.graph().entities["id"].to_list() == ["x:a", "x:b", "x:c"]
    assert sum(result.skipped.values()) == result.read["triples"] - 1


def test_reified_statements_become_edges_and_negated_predicates_become_negatives(project, ingest_turtle):
    ingest_turtle("""
        :s a rdf:Statement ; rdf:subject :a ; rdf:predicate :TREATS ; rdf:object :b ; dc:source :paper .
        [] rdf:subject :a ; rdf:predicate :NEG_TREATS ; rdf:object :c .
        :a :NEG_TREATS :d . :paper :claims :s .
    """)
    assert get_fact_triples(project) == {("x:a", "x:TREATS", "x:b")}
    assert project.graph().negatives["tail"].to_list() == ["x:c", "x:d"]


def test_semmeddb_open_annotations_become_weighted_facts(project, ingest_turtle):
    bodies = "".join(
        f""":n{n} oa:hasBody :b{n} ; oa:hasTarget [ oa:hasSource PMID:{n} ] .
        :b{n} poc:semanticNetworkPredicate poc:T147 ; poc:modality "{modality}" ; o:UMLSDrug UMLS:C0000001 ;
          o:UMLSHoi UMLS:{tail} ;
          dcterms:description "UMLS drug C0000001 (salt (table)) and UMLS HOI {tail} (x)" ."""
        for n, modality, tail in [
            (1, "positive", "C0000002"),
            (2, "positive", "C0000002"),
            (3, "negative", "C0000003"),
        ]
    )
    ingest_turtle(f"""@prefix poc: <http://purl.org/net/nlprepository/ohdsi-pubmed-semmed-poc#> .
        @prefix o: <http://purl.org/net/ohdsi#> . poc:T147 rdfs:label "causes" . {bodies}""")
    graph = project.graph()
    assert graph.facts.select("relation", "tail", "weight").rows() == [("CAUSES", "UMLS:C0000002", 2)]
    assert graph.negatives["tail"].to_list() == ["UMLS:C0000003"]
    assert graph.entities["label"].to_list() == ["salt (table)", "x", "x"]
    assert sorted(graph.scan_evidence().collect()["document"]) == ["PMID:1", "PMID:2"]


def test_mesh_rdf_bioportal_and_tsv_share_entities(project, ingest_turtle, write_file):
    ingest_turtle("""@prefix m: <http://id.nlm.nih.gov/mesh/2020/> .
        m:D000001 rdfs:label "Child"@en ; meshv:preferredConcept m:M1 ; meshv:treeNumber m:A01.1 ;
          meshv:allowableQualifier m:Q1 .
        m:M1 rdfs:label "Child"@en ; meshv:scopeNote "A note."@en ; meshv:term m:T1 .
        m:T1 meshv:prefLabel "Kid"@en .
        m:D000002 meshv:treeNumber m:A01 . m:A01.1 meshv:parentTreeNumber m:A01 .""")
    bioportal = """@prefix b: <http://purl.bioontology.org/ontology/MESH/> .
        b:D000001 rdfs:subClassOf b:D000002 ; umls2rdf:cui "C0000001" ;
          umls2rdf:hasSTY STY:T047 ; b:mapped_to b:D000002 ."""
    project.ingest(write_file("b.ttl", PREFIXES + bioportal))
    project.ingest(write_file("c.tsv", "D000001\tbroader\tD000002\n"), prefix="MESH")
    facts, child = project.graph().facts, get_entity(project, "MESH:D000001")
    assert [(row["relation"], len(row["sources"])) for row in facts.to_dicts()] == [
        ("broader", 3),
        ("mapped_to", 1),
    ]
    assert project.status().entities == 2
    assert (child["description"], child["xrefs"], child["types"]) == (
        "A note.",
        ["UMLS:C0000001"],
        ["STY:T047"],
    )
    assert get_synonyms(project, "MESH:D000001") == ["Kid"]


def test_json_ld_contexts_are_not_fetched(project, write_file):
    context = write_file("context.jsonld", '{"@context": {"@vocab": "x:"}}')
    document = {"@context": context.as_uri(), "@id": "x:a", "name": "Ada", "knows": {"@id": "x:b"}}
    with pytest.raises(InputError, match=r"context\.jsonld, which is never fetched"):
        project.ingest(write_file("a.json", json.dumps(document)))
    project.ingest(write_file("a.json", json.dumps(document | {"@context": "https://schema.org"})))
    assert (get_fact_triples(project), get_entity(project, "x:a")["label"]) == (
        {("x:a", "schema:knows", "x:b")},
        "Ada",
    )


def test_named_graphs_are_merged_and_relative_iris_ignore_the_path(project, write_file):
    project.ingest(
        write_file("a.trig", "<g> { <#a> <x:r> <NA> }"), write_file("b.nq", "<x:a> <x:r> <x:b> <x:g> .\n")
    )
    assert get_fact_triples(project) == {("a", "x:r", "NA"), ("x:a", "x:r", "x:b")}


def test_blank_nodes_are_scoped_to_their_file(project, write_file):
    for name in "ab":
        text = f":{name} rdfs:subClassOf _:n . _:n owl:onProperty :r ; owl:someValuesFrom :{name}2 ."
        directory = write_file(f"{name}.ttl", PREFIXES + text).parent
    project.ingest(directory)
    assert get_fact_triples(project) == {("x:a", "x:r", "x:a2"), ("x:b", "x:r", "x:b2")}


def test_rdf_xml_uses_declared_encoding(project, write_file):
    xml = f"""<?xml version="1.0" encoding="ISO-8859-1"?><!DOCTYPE r:RDF [<!ENTITY x "x:">]>
        <r:RDF xmlns:r="{NAMESPACES["rdf"][0]}" xmlns:s="{NAMESPACES["rdfs"][0]}">
        <s:Class r:about="&x;a" s:label="café"/></r:RDF>"""
    project.ingest(write_file("a.rdf", xml.encode("latin-1")))
    assert get_entity(project, "x:a")["label"] == "café"


def test_syntax_error_reports_line_number(project, write_file):
    valid_line = "<http://a.example/a> <http://a.example/r> <http://a.example/b> .\n"
    with pytest.raises(InputError, match="line 4: it is not valid N-Triples"):
        project.ingest(
            write_file("a.nt", f"{valid_line}# note\n{valid_line}<x:a> <x:r> <x b> .\n{valid_line}")
        )


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text('a "\\@^<>.\t\n\r\x00\x7fé😀'), st.sampled_from(["", "en", "en-gb"]))
def test_any_literal_round_trips(tmp_path_factory, text, language):
    path = tmp_path_factory.getbasetemp() / "literal.nt"
    literal = pyoxigraph.Literal(text, language=language or None)
    path.write_bytes(f"<http://a.example/a> <http://a.example/r> {literal} .\n".encode())
    rows = parse_triples(InputFile(path), Report()).select("o", "language").rows()
    assert rows == [(text, language)]
