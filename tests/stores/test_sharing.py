"""On a shared server, each user's predictions, properties and private words are safe from the others."""

import numpy as np
import polars as pl
import pytest

import kgbf2
from helpers import get_fact_triples
from kgbf2.errors import StoreError, UsageError
from kgbf2.graph.schema import PREDICTIONS
from kgbf2.models.registry import Card
from kgbf2.stores.neo4j import diff
from kgbf2.utils.files import generate_unique_name
from stores.support import commit_decision, commit_predictions, commit_source, read_stored_tables

NOTES = "Patient Abernathy reported fever.\n" * 3
PREDICTION_QUERY = "MATCH ()-[p:PREDICTED]->(b) RETURN p.model AS model, b.id AS tail ORDER BY tail"


@pytest.fixture
def colleague(server, tmp_path):
    with kgbf2.open(tmp_path / "colleague", neo4j=server.uri) as project:
        yield project


def save_model(project, name, **fields):
    """Save an empty model as training does, and return its card."""
    card = Card(
        model="bf2",
        key=generate_unique_name(),
        created="2025",
        sources=[],
        seed=0,
        settings={},
        epochs=1,
        **fields,
    )
    return project._writer.save_model(card, name, lambda directory: None)


def save_prediction(project, card, tail, head="a"):
    def build_rows(stored, label):
        return PREDICTIONS.from_columns(head=[head], relation=["s"], tail=[tail], model=[label]).collect()

    project._writer.save_predictions(card, build_rows)


def query_predictions(project):
    return [(row["model"], row["tail"]) for row in project.query(PREDICTION_QUERY)]


def test_model_of_the_same_name_preserves_a_colleagues_predictions(neo4j_project, colleague):
    commit_source(neo4j_project, "one", ["a r b", "c r d"])
    save_prediction(neo4j_project, save_model(neo4j_project, "mine"), "b")
    card = save_model(colleague, "mine")
    save_prediction(colleague, card, "c")
    save_prediction(colleague, card, "d")
    label = f"mine@{card.key[:8]}"
    assert query_predictions(neo4j_project) == [("mine", "b"), (label, "d")]
    assert colleague.status().prediction_labels == {"mine": label}

    save_model(colleague, "mine")
    assert colleague.remove_model("mine").predictions == 0
    with pytest.raises(UsageError, match="--force"):
        colleague.remove_model("mine")
    assert query_predictions(neo4j_project) == [("mine", "b")]
    assert colleague.remove_model("mine", force=True).predictions == 1


def test_predictions_of_format_2_belong_only_to_a_model_of_that_time(neo4j_project, colleague):
    commit_source(neo4j_project, "one", ["a r b", "c r d"])
    card = save_model(neo4j_project, "bf2", format_version=1)
    commit_predictions(neo4j_project, "bf2", "a s b")
    for _ in range(2):
        save_model(colleague, "bf2")
    assert query_predictions(neo4j_project) == [("bf2", "b")]
    save_prediction(neo4j_project, card, "c")
    assert query_predictions(neo4j_project) == [("bf2", "c")]


def test_copy_preserves_the_predictions_of_both_models(project, neo4j_project, server):
    commit_source(project, "one", ["a r b", "c r d"])
    project.copy(server.uri)
    save_prediction(neo4j_project, save_model(neo4j_project, "bf2"), "b")
    save_prediction(project, card := save_model(project, "bf2"), "c")
    assert [project.copy(server.uri).predictions for _ in range(2)] == [1, 0]
    assert query_predictions(neo4j_project) == [("bf2", "b"), (f"bf2@{card.key[:8]}", "c")]


@pytest.mark.parametrize("batch_size", [1, 5000])
def test_users_properties_survive_changes_to_their_relationship(
    neo4j_project, cypher, monkeypatch, batch_size
):
    monkeypatch.setattr(diff, "BATCH_SIZE", batch_size)
    commit_source(neo4j_project, "one", ["a r b", "c r d"])
    commit_predictions(neo4j_project, "m", "a s c")
    cypher("MATCH ()-[r]->() SET r.note = 'checked'")
    cypher("MATCH ()-[r:r]->() SET r.model = 'mine', r.curator = 'me'")
    commit_source(neo4j_project, "two", ["a r b"])
    commit_predictions(neo4j_project, "m", "a s d", "a s c")
    commit_decision(neo4j_project, "a s c", "rejected")
    neo4j_project.remove("one")
    assert cypher("MATCH (a)-[r]->(b) RETURN b.id, r.note, r.model, r.curator, r.sources") == [
        ["b", "checked", "mine", "me", ["two"]]
    ]
    commit_predictions(neo4j_project, "m", "b s a")
    cypher("MATCH ()-[p:PREDICTED]->() SET p.note = 'checked'")
    commit_predictions(neo4j_project, "m", "a s b", "b s a")
    commit_decision(neo4j_project, "b s a", "rejected")
    assert cypher("MATCH ({id: 'b'})-[p]->() RETURN p.note, p.rank, p.status") == [["checked", 2, "rejected"]]
    assert cypher("MATCH (n:Entity) RETURN count(n)") == [[2]]


def test_users_properties_survive_between_external_nodes(neo4j_project, cypher, monkeypatch):
    monkeypatch.setattr(diff, "BATCH_SIZE", 1)
    cypher("CREATE (:Drug {id: 'a'})-[:TREATS]->(:Disease {id: 'b'})")
    neo4j_project.attach()
    commit_source(neo4j_project, "one", ["a r b", "b r a", "a s b"])
    cypher("MATCH ()-[r:r]->() SET r.note = 'checked'")
    commit_source(neo4j_project, "two", ["a r b"])
    neo4j_project.remove("one")
    assert cypher("MATCH ()-[r WHERE r.kgbf2]->() RETURN r.note, r.sources") == [["checked", ["two"]]]


def test_users_properties_survive_a_rolled_back_write(neo4j_project, cypher, monkeypatch):
    monkeypatch.setattr(diff, "BATCH_SIZE", 2)
    commit_source(neo4j_project, "one", ["a r b", "b r c", "c r d"])
    cypher("MATCH ()-[r]->() SET r.note = 'checked'")
    with pytest.raises(StoreError, match="too large"):
        commit_source(neo4j_project, "one", ["a r b", f"a r {'z' * 20_000}"])
    assert cypher("MATCH ()-[r]->() RETURN r.note, count(*)") == [["checked", 3]]


def read_server_content(project, cypher):
    return repr([read_stored_tables(project), cypher("MATCH (n:Entity) RETURN properties(n)")]).lower()


def test_words_stay_in_the_workspace_until_requested(neo4j_project, colleague, cypher, write_file):
    result = neo4j_project.ingest(path := write_file("notes.txt", NOTES))
    triple = ("word:abernathy", "appears_in_sentence_with", "word:fever")
    assert triple in get_fact_triples(neo4j_project)
    assert result.facts == neo4j_project.status().facts == len(neo4j_project.graph().facts)
    save_prediction(neo4j_project, save_model(neo4j_project, "m"), "word:fever", head="word:abernathy")
    assert "abernathy" not in read_server_content(colleague, cypher)

    neo4j_project.ingest(write_file("terms.tsv", "patient\thas\tfever\n"), source="terms")
    assert ("fever", "appears_in_sentence_with", "patient") in get_fact_triples(colleague)
    neo4j_project.remove("terms")
    assert triple in get_fact_triples(neo4j_project)
    assert "abernathy" not in read_server_content(colleague, cypher)

    neo4j_project.ingest(path, all_words=True)
    assert triple in get_fact_triples(colleague)


def test_copy_withholds_words_from_the_server(project, colleague, server, cypher, write_file):
    project.ingest(write_file("notes.txt", NOTES))
    expected = get_fact_triples(project)
    project.copy(server.uri)
    assert "abernathy" not in read_server_content(colleague, cypher)
    with kgbf2.open(project.workspace.path, neo4j=server.uri) as server_project:
        assert get_fact_triples(server_project) == expected


def test_vectors_of_models_with_the_same_name_stay_apart(neo4j_project, colleague, cypher):
    def write_vector(project, vector, **options):
        matrix = np.array([vector], np.float32)
        return project.store.write_vectors("bf2", pl.Series(["a"]), matrix, **options).property

    commit_source(neo4j_project, "one", ["a r b"])
    own_property = write_vector(neo4j_project, [1, 0])
    with pytest.raises(UsageError, match="another workspace"):
        colleague.remove_vectors("bf2")
    other_property = write_vector(colleague, [0, 1])
    assert write_vector(neo4j_project, [1, 1]) == own_property == "kgbf2_vector_bf2"
    query = f"MATCH (node {{id: 'a'}}) RETURN node.{own_property} AS own, node.{other_property} AS other"
    assert colleague.query(query) == [{"own": [1, 1], "other": [0, 1]}]
    assert colleague.remove_vectors("bf2").property == other_property
    assert colleague.remove_vectors("bf2", force=True).property == own_property
    assert cypher("SHOW VECTOR INDEXES") == []
