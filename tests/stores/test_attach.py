"""Attaching an external graph: one in the Neo4j database that kgbf2 did not load."""

import numpy as np
import polars as pl
import pytest

import kgbf2
from helpers import get_entity, get_fact_triples, run_cli_json
from kgbf2.errors import Kgbf2Error, StoreError
from stores.support import commit_decision, commit_predictions, commit_source

CREATE_EXTERNAL_GRAPH = """
CREATE (aspirin:Drug {id: 1, name: 'aspirin'}), (statin:Drug {id: 2}), (pain:Disease {id: 3}),
  (fever:Disease {id: 4}), (:Ward {floor: 1})<-[:STOCKED_IN]-(aspirin),
  (aspirin)-[:TREATS {dose: 5}]->(pain), (pain)-[:PRECEDES]->(fever), (statin)-[:TREATS]->(fever)
"""
EXTERNAL_FACTS = {("1", "TREATS", "3"), ("3", "PRECEDES", "4"), ("2", "TREATS", "4")}
EXTERNAL_GRAPH_QUERY = """
MATCH (a:!Kgbf2Store&!Kgbf2Chunk) OPTIONAL MATCH (a)-[r]->() WHERE r.kgbf2 IS NULL
RETURN elementId(a) AS a, labels(a), properties(a), elementId(r) AS r, properties(r) ORDER BY a, r
"""
PREDICTIONS_QUERY = "MATCH (a)-[p:PREDICTED]->(b) RETURN a.id, b.id, p.status"


@pytest.fixture
def external_project(neo4j_project, cypher):
    """A project whose database holds an external graph that is not attached yet."""
    cypher(CREATE_EXTERNAL_GRAPH)
    return neo4j_project


def test_predictions_connect_external_nodes_and_are_not_facts(external_project, cypher):
    original_graph = cypher(EXTERNAL_GRAPH_QUERY)
    attach_result = external_project.attach(labels=["Drug", "Disease"])
    assert attach_result.skipped == {"relationships with an end outside the chosen nodes": 1}
    assert get_entity(external_project, "1").items() >= {"label": "aspirin", "types": ["Drug"]}.items()
    commit_predictions(external_project, "m", "1 TREATS 4")
    assert cypher(PREDICTIONS_QUERY) == [[1, 4, "pending"]]
    assert get_fact_triples(external_project) == EXTERNAL_FACTS
    commit_decision(external_project, "1 TREATS 4", "accepted")
    assert cypher(PREDICTIONS_QUERY) == [[1, 4, "accepted"]]
    assert get_fact_triples(external_project) == EXTERNAL_FACTS | {("1", "TREATS", "4")}
    assert external_project.graph().facts["weight"].to_list() == [1] * 4
    commit_decision(external_project, "1 TREATS 4", "rejected", "2026")
    commit_decision(external_project, "1 TREATS 3", "rejected")
    vector_result = external_project.store.write_vectors(
        "m", pl.Series(["1", "3"]), np.eye(2, dtype=np.float32)
    )
    assert (vector_result.nodes, vector_result.indexes) == (
        2,
        ["kgbf2_vector_m_Drug", "kgbf2_vector_m_Disease"],
    )
    external_project.remove_vectors("m")
    external_project.remove("attached")
    assert cypher(PREDICTIONS_QUERY) == []
    assert cypher(EXTERNAL_GRAPH_QUERY) == original_graph


def test_external_changes_are_read_after_attaching(external_project, cypher):
    external_project.attach(types=["TREATS"])
    commit_predictions(external_project, "m", "1 TREATS 4")
    cypher("MATCH (a {id: 1}) SET a.id = 10 CREATE (a)-[:TREATS]->(:Disease {id: 5})")
    with kgbf2.open(external_project.workspace.path) as reopened:
        assert get_fact_triples(reopened) == {
            ("10", "TREATS", "3"),
            ("10", "TREATS", "5"),
            ("2", "TREATS", "4"),
        }
        commit_predictions(reopened, "m", "2 TREATS 5")
    assert cypher(PREDICTIONS_QUERY) == [[2, 5, "pending"]]
    assert external_project.status().facts == 3
    cypher("MATCH (a {id: 2}) REMOVE a.id")
    with pytest.raises(StoreError, match="1 of the 5 selected nodes have no text or integer"):
        external_project.graph()
    external_project.remove("attached")
    assert cypher(PREDICTIONS_QUERY) == []


@pytest.mark.parametrize(
    ("query", "relation"),
    [
        ("MATCH (head:Drug)-[relation]->(tail:Disease) RETURN head, relation, tail;", "TREATS"),
        ("MATCH (a:Drug)-[r]->(b:Disease) RETURN a AS head, type(r) AS relation, b AS tail // all", "TREATS"),
        ("MATCH (tail:Disease)<--(head:Drug) RETURN head, 'helps' AS relation, tail", "helps"),
    ],
)
def test_attachment_query_excludes_predictions(external_project, query, relation):
    external_project.attach(query=query)
    commit_predictions(external_project, "m", f"1 {relation} 4")
    assert get_fact_triples(external_project) == {("1", relation, "3"), ("2", relation, "4")}


@pytest.mark.parametrize(
    ("setup_query", "options", "message"),
    [
        (
            "",
            {},
            r"1 of the 5 selected nodes have no text .* 'id', such as the \(:Ward\)",
        ),
        ("CREATE (:Drug {id: '1'})", {"labels": ["Drug"]}, "share their 'id' with another, such as '1'"),
        ("", {"labels": ["Drugs"]}, "Did you mean 'Drug'"),
        ("", {"labels": ["Drug"]}, "No relationships connect"),
        ("", {"query": "MATCH (a)-[r]->(b) RETURN a.id AS head, r AS relation, b.id AS tail"}, "a node as"),
        ("", {"query": "MATCH (head)-[relation]->(tail) SET head.x = 1 RETURN *"}, "must only read"),
        (
            "",
            {"query": "MATCH (head)-[*2]->(tail) RETURN head, 'x' AS relation, tail"},
            "could follow PREDICTED",
        ),
    ],
)
def test_invalid_attachment_is_rejected_and_changes_nothing(
    external_project, cypher, setup_query, options, message
):
    cypher(setup_query or "RETURN 1")
    original_graph = cypher(EXTERNAL_GRAPH_QUERY)
    with pytest.raises(Kgbf2Error, match=message):
        external_project.attach(**options)
    assert not external_project.status().sources
    assert cypher(EXTERNAL_GRAPH_QUERY) == original_graph


def test_neosemantics_graph_needs_no_options_and_merges_with_ingested_sources(neo4j_project, cypher):
    cypher(
        "CREATE (:_GraphConfig), (a:Resource {uri: $obo + 'HP_0000118', rdfs__label: ['phenotype']}),"
        " (a)-[:rdfs__subClassOf]->(:Resource {uri: $obo + 'HP_0000001'}),"
        " (a)-[:rdfs__subClassOf]->(:Resource {uri: 'bnode://genid-1'})",
        obo="http://purl.obolibrary.org/obo/",
    )
    assert run_cli_json(neo4j_project.workspace.path, "attach")["skipped"]["blank nodes"] == 1
    assert get_fact_triples(neo4j_project) == {("HP:0000118", "is_a", "HP:0000001")}
    assert get_entity(neo4j_project, "HP:0000118")["label"] == "phenotype"
    commit_source(neo4j_project, "mine", ["mine:1 is_a HP:0000118"])
    assert cypher("MATCH (a:Entity)-[:is_a]->(b:Resource) RETURN a.id, b.rdfs__label") == [
        ["mine:1", ["phenotype"]]
    ]
