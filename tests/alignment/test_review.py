"""Stored mappings: the review queue, the exports, and their use in link prediction."""

from io import StringIO

import numpy as np
import polars as pl
import pytest
import rdflib
from typer.testing import CliRunner

from kgbf2.cli import app
from kgbf2.errors import UsageError
from kgbf2.graph.mappings import is_restated_by_match
from kgbf2.graph.vocabulary import isin_rows
from kgbf2.models.metadata import ModelMetadata

ALIGNMENT = rdflib.Namespace("http://knowledgeweb.semanticweb.org/heterogeneity/alignment#")
OBO = "http://purl.obolibrary.org/obo/"
ONTOLOGY = """
    @prefix : <http://example.org/{name}#> .
    @prefix owl: <http://www.w3.org/2002/07/owl#> .
    @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
    :Paper a owl:Class ; rdfs:subClassOf :Document . :Document a owl:Class . :Person a owl:Class .
    :{author} a owl:ObjectProperty ; rdfs:domain :Paper ; rdfs:range :Person .
    :{other} a owl:ObjectProperty ; rdfs:domain :Paper ; rdfs:range :Paper .
"""


def export_sssom(project, path, **options):
    project.export(path, **options)
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    return pl.read_csv(StringIO("\n".join(lines)), separator="\t")


def test_written_mappings_are_reviewed_and_exported(anatomies, tmp_path):
    result = CliRunner().invoke(
        app, ["--workspace", str(anatomies.workspace.path), "align", "A", "B", "--write"]
    )
    assert "Wrote 18 skos:exactMatch" in result.output
    with anatomies.review(curator="first") as session:
        assert session.queue().counts["pending"] == 21
        session.decide(("A:heart", "skos:exactMatch", "B:hearts"), "accept")
        session.correct(("A:lung", "skos:exactMatch", "B:pulmo"), "skos:broadMatch", "B:pulmo")

    reviewed = export_sssom(anatomies, tmp_path / "reviewed.sssom.tsv")
    assert reviewed.select("predicate_id", "mapping_justification", "confidence").rows() == [
        (predicate, "semapv:ManualMappingCuration", 1) for predicate in ("skos:exactMatch", "skos:broadMatch")
    ]
    rows = export_sssom(anatomies, tmp_path / "all.sssom.tsv", unreviewed=True)
    justifications = dict(rows.select("subject_id", "mapping_justification").rows())
    assert len(rows) == 21 and rows["confidence"][2:].is_between(0.5, 1, "none").all()
    assert justifications["A:liver"] == "semapv:LexicalMatching"
    assert justifications["A:kidney_cortex"] == "semapv:CompositeMatching"
    with pytest.raises(UsageError, match="--unreviewed means nothing for kgcl"):
        anatomies.export(tmp_path / "patch.kgcl", unreviewed=True)

    anatomies.export(tmp_path / "all.rdf", format="oaei", unreviewed=True)
    graph = rdflib.Graph().parse(tmp_path / "all.rdf", format="xml")
    cells = {
        tuple(
            str(graph.value(cell, ALIGNMENT[name])).removeprefix(OBO)
            for name in ("entity1", "relation", "entity2")
        )
        for cell in graph.subjects(rdflib.RDF.type, ALIGNMENT.Cell)
    }
    assert len(cells) == 21
    assert cells > {
        ("A_heart", "=", "B_hearts"),
        ("A_lung", "<", "B_pulmo"),
        ("A_vertebra", ">", "B_lumbar_vertebra"),
    }

    # A new run, in either direction, replaces the pending rows and keeps the decided ones.
    anatomies.align("B", "A", write=True)
    stored = anatomies.graph().add_prediction_status(anatomies.store.load_predictions())
    assert set(stored.filter(pl.col("head").str.starts_with("A:"))["status"]) == {"accepted", "rejected"}


def test_properties_are_matched_and_can_be_decided(any_store, write_file, tmp_path):
    project = any_store
    project.ingest(write_file("first.ttl", ONTOLOGY.format(name="first", author="hasAuthor", other="cites")))
    project.ingest(write_file("second.ttl", ONTOLOGY.format(name="second", author="author", other="extends")))
    rows = project.align("first.ttl", "http://example.org/second#", write=True)
    assert sorted(rows["head_label"].str.replace("^.*#", "")) == ["Document", "Paper", "Person", "hasAuthor"]
    link = "http://example.org/first#hasAuthor", "skos:exactMatch", "http://example.org/second#author"
    query = "MATCH (a)-[p:PREDICTED]->(b) WHERE a.id = $id RETURN b.id AS id"
    assert project.query(query, {"id": link[0]}) == [{"id": link[2]}]
    project.decide(*link, "accept")
    assert link[0] not in project.align("first.ttl", "second.ttl")["head"]
    assert f'<entity2 rdf:resource="{link[2]}" />' in project.patch("oaei").text


def test_accepted_match_lends_its_text_and_hides_restated_links(anatomies):
    anatomies.decide("A:lung", "skos:exactMatch", "B:pulmo", "accept")
    anatomies.decide("A:organ", "skos:exactMatch", "B:organ", "accept")
    graph = anatomies.graph()
    assert ModelMetadata.from_graph(graph).entities.filter(id="A:lung")["description"].item() == "Pulmo; lung"

    vocabulary = graph.vocabulary
    facts = graph.encoded.to_triples(vocabulary)
    links = {"head": "A:lung", "relation": "is_a", "tail": ["B:pulmo", "B:organ", "A:bone"]}
    triples = vocabulary.encode_triples(pl.DataFrame(links))
    is_restated = is_restated_by_match(vocabulary, facts, triples, lambda rows: isin_rows(rows, facts))
    assert np.array_equal(is_restated, [True, True, False])
