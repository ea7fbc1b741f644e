"""Copying between the local store and a Neo4j server."""

import pytest

import kgbf2
from helpers import get_fact_triples, run_cli_json
from kgbf2.errors import UsageError
from stores.support import (
    commit_decision,
    commit_predictions,
    commit_source,
    query_edges,
    query_property_graph,
    read_stored_tables,
)


def test_graph_round_trips_through_the_server(project, neo4j_project, server):
    commit_source(project, "one", ["a r b", "b r c"], {"a": "A"})
    commit_predictions(project, "m", "a r c", "c r a")
    commit_decision(project, "a r c", "accepted")
    result = run_cli_json(project.workspace.path, "copy", server.uri)
    assert (result["sources"], result["predictions"], result["decisions"]) == (["one"], 2, 1)
    assert project.copy(server.uri).decisions == 0
    neo4j_project.copy("local")
    with kgbf2.open(neo4j_project.workspace.path, neo4j="local") as local_project:
        assert (
            read_stored_tables(local_project)
            == read_stored_tables(neo4j_project)
            == read_stored_tables(project)
        )
        assert (
            query_property_graph(local_project)
            == query_property_graph(neo4j_project)
            == query_property_graph(project)
        )


def test_copy_merges_into_the_target_and_overwrites_only_with_replace(project, neo4j_project, server):
    commit_source(neo4j_project, "theirs", ["x r y"])
    commit_decision(neo4j_project, "x s y", "accepted")
    commit_source(project, "one", ["a r b"])
    project.copy(server.uri)
    commit_source(project, "one", ["a r c"])
    with pytest.raises(UsageError, match="another version of the source one"):
        project.copy(server.uri)
    assert query_edges(neo4j_project) == ["a r b", "x r y", "x s y"]
    project.copy(server.uri, replace=True)
    assert query_edges(neo4j_project) == ["a r c"]
    assert len(neo4j_project.graph().decisions) == 1
    with pytest.raises(UsageError, match="nothing to copy"):
        neo4j_project.copy(server.uri.replace("127.0.0.1", "localhost"))


def test_selecting_a_server_warns_until_the_local_graph_is_copied(project, server, caplog):
    commit_source(project, "one", ["a r b"])
    with kgbf2.open(project.workspace.path, neo4j=server.uri) as server_project:
        assert server_project.status().facts == 0
        assert "also holds a local graph" in caplog.text
    with kgbf2.open(project.workspace.path, neo4j="local") as local_project:
        local_project.copy(server.uri)
    caplog.clear()
    with kgbf2.open(project.workspace.path, neo4j=server.uri) as server_project:
        assert server_project.status().facts == 1
        assert not caplog.text


@pytest.mark.parametrize("first_store", ["local", "server"])
def test_corpus_is_retained_while_any_store_references_it(project, server, write_file, first_store):
    project.ingest(write_file("zoo.tsv", "dog\tis_a\tmammal\ncat\tis_a\tmammal\n"))
    project.ingest(write_file("notes.txt", "The dog chased the cat.\n" * 9), source="notes")
    project.copy(server.uri)
    uris = ["local", server.uri] if first_store == "local" else [server.uri, "local"]
    for uri, expected_corpus_count in zip(uris, (1, 0), strict=True):
        with kgbf2.open(project.workspace.path, neo4j=uri) as reopened:
            assert get_fact_triples(reopened, "appears_in_sentence_with")
            reopened.remove("notes")
        assert len(list(project.workspace.corpora_directory.iterdir())) == expected_corpus_count
