"""Exports keep ids, labels, language tags and the distinction between classes and individuals."""

import io

import networkx as nx
import pytest
from kgcl_schema.grammar.parser import parse
from rdflib import OWL, RDF, RDFS, Graph, Literal, Namespace

from kgbf2.curation.decisions.records import make_provisional_id
from kgbf2.errors import UsageError

OBO = Namespace("http://purl.obolibrary.org/obo/")
FOREST_TURTLE = """
@prefix owl: <http://www.w3.org/2002/07/owl#> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix obo: <http://purl.obolibrary.org/obo/> .
obo:zz.owl a owl:Ontology .
obo:BFO_0000050 a owl:ObjectProperty . obo:RO_0002220 a owl:ObjectProperty .
obo:ZZ_1 a owl:Class ; rdfs:label "forest"@en, "Wald"@de .
obo:ZZ_2 a owl:Class ; rdfs:label "tree"@en, "Baum"@de ;
    rdfs:subClassOf [ a owl:Restriction; owl:onProperty obo:BFO_0000050; owl:someValuesFrom obo:ZZ_1 ] .
obo:ZZ_3 a owl:Class ; rdfs:label "shrub"@en, "Strauch"@de .
obo:ZZ_10 a owl:NamedIndividual, obo:ZZ_1 ; rdfs:label "North Wood"@en .
obo:ZZ_11 a owl:NamedIndividual, obo:ZZ_2 ; rdfs:label "Old Oak"@en ; obo:RO_0002220 obo:ZZ_10 .
obo:ZZ_12 a owl:NamedIndividual ; rdfs:label "Lone Elm"@en .
"""


def build_obo(prefix):
    return f"""format-version: 1.2\nontology: yy\n
[Term]\nid: {prefix}:1\nname: bent twig\nrelationship: part_of {prefix}:3\n
[Term]\nid: {prefix}:2\nname: twig\n
[Term]\nid: {prefix}:3\nname: branch\n"""


@pytest.mark.parametrize("prefix", ["APOLLO_SV", "GO_REF", "my_ontology"])
def test_ids_and_an_undeclared_relation_are_written_as_in_the_file(
    project, record_changes, write_file, prefix
):
    project.ingest(write_file("yy.obo", build_obo(prefix)))
    record_changes(["twig part_of branch", "twig skos:exactMatch branch"])
    assert project.patch().text == f"create edge {prefix}:2 part_of {prefix}:3\n"
    assert f"\n{prefix}:2\ttwig\t" in project.patch("sssom", ontology=prefix).text
    assert "GO:REF" not in project.patch("robot").text
    rdf_graph = Graph().parse(data=project.patch("turtle").text)
    restriction = rdf_graph.value(OBO[f"{prefix}_2"], RDFS.subClassOf)
    assert rdf_graph.value(restriction, OWL.onProperty) == OBO["yy#part_of"]


@pytest.mark.parametrize("relation", ["OBO_REL:part_of", "BFO:0000050"])
def test_prefixed_relation_is_written_as_in_the_file(project, record_changes, write_file, relation):
    project.ingest(write_file("yy.obo", build_obo("YY").replace("part_of", relation)))
    record_changes(["twig part_of branch"])
    assert project.patch().text == f"create edge YY:2 {relation} YY:3\n"


@pytest.mark.parametrize(
    "term",
    [("5' end", None), ("end", "The 5' end."), ("end ! x", None), ("x' to BODY:1\ndelete BODY:2", "\\")],
)
def test_kgcl_omits_a_term_whose_text_it_would_alter(body_project, record_changes, term):
    record_changes([(term[0], "is_a", "organ"), ("5′ cap!", "is_a", "organ")], terms=[term, "5′ cap!"])
    patch = body_project.patch(ids="BODY:200-299")
    creation, _ = parse(patch.text)
    assert (creation.about_node, creation.name) == ("BODY:0000201", "5′ cap!")
    assert [change.head for change in patch.left_out] == [make_provisional_id(term[0])] * 2
    assert "turtle or robot" in patch.left_out[0].reason


def test_patch_makes_no_class_an_individual_and_no_individual_a_class(project, record_changes, write_file):
    project.ingest(write_file("zz.ttl", FOREST_TURTLE))
    invalid_links = {"ZZ:12 part_of ZZ:1", "ZZ:11 part_of ZZ:3", "ZZ:12 is_a ZZ:2", "ZZ:3 instance_of ZZ:1"}
    individual_links = {"ZZ:3 part_of ZZ:10", "ZZ:3 part_of ZZ:12", "ZZ:12 part_of ZZ:10"}
    record_changes([*invalid_links, *individual_links, "ZZ:3 adjacent_to ZZ:2"])
    for format, expected in (("turtle", set()), ("robot", set()), ("kgcl", individual_links)):
        omitted = {
            f"{change.head} {change.relation} {change.tail}" for change in project.patch(format).left_out
        }
        assert omitted == invalid_links | expected
    rdf_graph = Graph().parse(data=project.patch("turtle").text)
    assert set(rdf_graph.subjects(RDF.type, OWL.Class)) == {OBO.ZZ_2, OBO.ZZ_3}
    assert set(rdf_graph.subjects(RDF.type, OWL.NamedIndividual)) == {OBO.ZZ_10, OBO.ZZ_12}
    assert set(rdf_graph.objects(None, OWL.hasValue)) == {OBO.ZZ_10, OBO.ZZ_12}
    assert set(rdf_graph.objects(None, OWL.someValuesFrom)) == {OBO.ZZ_2}


def test_new_term_has_the_language_of_the_ingested_labels(project, record_changes, write_file):
    project.ingest(write_file("zz.ttl", FOREST_TURTLE), languages=["de"])
    record_changes(["Eiche part_of Wald"], terms=[("Eiche", "Ein Baum.")])
    for format, syntax in (("turtle", "turtle"), ("owl", "xml")):
        rdf_graph = Graph().parse(data=project.patch(format, ids="ZZ:100-199").text, format=syntax)
        assert rdf_graph.value(OBO.ZZ_100, RDFS.label) == Literal("Eiche", lang="de")
        assert rdf_graph.value(OBO.ZZ_100, OBO.IAO_0000115) == Literal("Ein Baum.", lang="de")
    assert f"AL {RDFS.label}@de" in project.patch("robot", ids="ZZ:100-199").text
    assert parse(project.patch(ids="ZZ:100-199").text)[0].language == "de"


@pytest.mark.parametrize("format", ["tsv", "graphml", "kgx"])
def test_graph_export_fails_on_an_id_that_it_would_alter(project, tmp_path, format):
    project.ingest(nx.DiGraph([("a\x01\tb", "c", {"relation": "r"})]), source="odd")
    with pytest.raises(UsageError, match="cannot represent a control character in the id 'a"):
        project.export(tmp_path / "kgx" if format == "kgx" else io.BytesIO(), format=format)


def test_kgx_omits_the_names_that_it_would_alter(project, tmp_path, caplog):
    graph = nx.DiGraph([("a", "b", {"relation": "r"})])
    graph.add_nodes_from([("a", {"label": "x\ny", "synonyms": ["p|q", "z"]}), ("b", {"label": "5'|3'"})])
    project.ingest(graph, source="odd")
    project.export(tmp_path / "kgx", format="kgx")
    rows = [line.split("\t") for line in (tmp_path / "kgx" / "nodes.tsv").read_text().splitlines()[1:]]
    assert [(row[0], row[2], row[4]) for row in rows] == [("a", "", "z"), ("b", "5'|3'", "")]
    assert "of 1 entities such as a" in caplog.text
