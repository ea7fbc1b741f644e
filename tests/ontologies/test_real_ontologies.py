"""The ontology loaders on published ontologies and the W3C test suites."""

import tarfile

import fastobo
import polars as pl
import pyoxigraph as ox
import pytest
import rdflib

import kgbf2
from helpers import get_entity, get_fact_triples
from kgbf2.errors import InputError
from kgbf2.graph.curies import RELATION_NAMES
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import Report
from kgbf2_loaders.ontologies.rdf import iter_nquad_batches, parse_triples, split_nquads

RELEASES = [
    ("so/so.obo.gz", "so/so.owl.gz", "so/so.json.gz"),
    ("pato/pato-base.obo", "pato/pato-base.owl.gz", "pato/pato-base.json.gz"),
    ("doid/DO_cancer_slim.obo", "doid/DO_cancer_slim.owl.gz", "doid/DO_cancer_slim.json.gz"),
    ("owl/family.owl", "owl/family.owx", "owl/family.ofn"),
    tuple(f"schemaorg/schemaorg-30.0.{syntax}.gz" for syntax in ("ttl", "nq", "jsonld")),
]


@pytest.mark.parametrize("names", RELEASES, ids=lambda names: names[0])
def test_formats_of_one_release_produce_the_same_graph(real_data, tmp_path, names):
    graphs = {}
    for name in names:
        with kgbf2.open(tmp_path / name) as project:
            project.ingest(real_data / "ontologies" / name, source="one")
            graphs[name] = project.graph()
    reference = graphs.pop(names[0])
    assert len(reference.facts) > 20
    for name, graph in graphs.items():
        assert graph.entities.rows() == reference.entities.rows()
        assert graph.statements.rows() == reference.statements.rows()
        if ".json." not in name:  # OBO Graphs cannot express these.
            assert graph.disjoint.rows() == reference.disjoint.rows()
            declared = [
                other.relations.filter(pl.col("id").is_in(reference.facts["relation"].implode()))
                .select("id", "inverse", "symmetric", "transitive", "domain", "range")
                .rows()
                for other in (graph, reference)
            ]
            assert declared[0] == declared[1]


def test_obo_parser_agrees_with_fastobo(project, real_data):
    path = real_data / "ontologies/doid/DO_cancer_slim.obo"
    project.ingest(path)
    clauses = [(str(term.id), clause) for term in fastobo.load(str(path)) for clause in term]

    def get_clause_values(tag, get_value):
        return {(id, get_value(clause)) for id, clause in clauses if clause.raw_tag() == tag}

    entities = project.graph().entities
    assert {(head, tail) for head, _, tail in get_fact_triples(project)} == get_clause_values(
        "is_a", lambda c: str(c.term)
    )
    assert set(entities.select("id", "label").rows()) == get_clause_values("name", lambda c: c.name)
    assert set(entities.select("id", "description").rows()) >= get_clause_values(
        "def", lambda c: c.definition.strip()
    )
    synonyms = entities.select("id", "synonyms").explode("synonyms").drop_nulls().unnest("synonyms")
    expected = get_clause_values("synonym", lambda c: (c.synonym.desc.strip(), c.synonym.scope.lower()))
    assert {(id, (text, scope)) for id, text, scope in synonyms.rows()} == expected


def test_relation_names_match_relation_ontology_labels(real_data):
    triples = parse_triples(InputFile(real_data / "ontologies/ro/ro.owl.gz"), Report())
    labels = dict(triples.filter(p="rdfs:label").select("s", "o").rows())
    names = {id: name for id, name in RELATION_NAMES.items() if id.startswith(("RO:", "BFO:"))}
    assert {id: labels[id].replace(" ", "_") for id in names} == names


def test_mesh_rdf_joins_mesh_hierarchy_table(project, real_data):
    project.ingest(real_data / "biomed/mesh/mesh2015-broader.tsv.gz", prefix="MESH")
    table_facts = get_fact_triples(project)
    (result,) = project.ingest(real_data / "biomed/mesh/mesh-samples.nt").sources
    assert result.entities_joined > 100
    assert get_fact_triples(project, "broader") == table_facts
    assert project.graph().facts.filter(pl.col("sources").list.len() == 2).height == 6
    assert get_entity(project, "MESH:D015242")["label"] == "Ofloxacin"


@pytest.fixture(scope="module")
def w3c_tests(real_data, tmp_path_factory):
    """The type, input file, base IRI and expected file of other W3C test."""
    directory = tmp_path_factory.mktemp("w3c")
    with tarfile.open(real_data / "w3c-rdf11-tests.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    tests = []
    for manifest in sorted(directory.glob("*/manifest.ttl")):
        base = f"https://w3c.github.io/rdf-tests/rdf/rdf11/{manifest.parent.name}/"
        store = ox.Store()
        store.load(path=manifest, base_iri=base)
        query = """PREFIX mf: <http://www.w3.org/2001/sw/DataAccess/tests/test-manifest#>
            SELECT ?test_type ?action ?result { ?t a ?test_type ; mf:action ?action
            OPTIONAL { ?t mf:result ?result } }"""
        for test_type, action, result in store.query(query):
            file, expected = (
                iri and manifest.parent / iri.value.removeprefix(base) for iri in (action, result)
            )
            tests.append((test_type.value, file, action.value, expected))
    return tests


def canonicalize_graph(rows):
    """Return `rows` as quads with canonical blank node labels and without datatypes."""

    def parse_node(text):
        return ox.BlankNode(text[2:].encode().hex()) if text.startswith("_:") else ox.NamedNode(text)

    graph = ox.Dataset(
        ox.Quad(
            parse_node(s),
            parse_node(p),
            parse_node(o) if language is None else ox.Literal(o, language=language or None),
        )
        for s, p, o, language in rows
    )
    graph.canonicalize(ox.CanonicalizationAlgorithm.UNSTABLE)
    return set(graph)


def test_w3c_evaluation_tests_produce_expected_triples(w3c_tests, monkeypatch):
    def format_node(node):
        return f"_:{node}" if isinstance(node, rdflib.BNode) else str(node)

    monkeypatch.setattr(rdflib, "NORMALIZE_LITERALS", False)
    mismatches, test_count = set(), 0
    for _, file, base, expected in (test for test in w3c_tests if test[3]):
        actual_rows = [
            row
            for batch in iter_nquad_batches(InputFile(file), Report(), base)
            for row in split_nquads(batch, Report()).rows()
        ]
        expected_rows = [
            (
                format_node(s),
                str(p),
                format_node(o),
                (o.language or "").lower() if isinstance(o, rdflib.Literal) else None,
            )
            for s, p, o in rdflib.Graph().parse(expected, format="nt")
        ]
        test_count += 1
        if canonicalize_graph(actual_rows) != canonicalize_graph(expected_rows):
            mismatches.add(f"{file.parent.name}/{file.name}")
    assert test_count > 250
    assert mismatches == {
        "rdf-turtle/literal_with_CARRIAGE_RETURN.ttl",  # A bare CR is a line end, and is read as LF.
        "xml-canon/test001.rdf",  # Oxigraph keeps unused namespace declarations in XML literals.
        "xml-canon/test002.rdf",
    }


def test_w3c_negative_tests_are_rejected(w3c_tests, project):
    files = [file for test_type, file, *_ in w3c_tests if "Negative" in test_type]
    assert len(files) > 180
    for file in files:
        with pytest.raises(InputError) as raised:
            project.ingest(file)
        # Two files are a lone @prefix or @base line. They are detected as Turtle despite their suffix.
        assert "holds no" not in raised.value.problem or file.stem.endswith(("bad-prefix-01", "bad-base-01"))
