"""The Neo4j store with concurrent clients, external data and failures."""

import itertools
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import polars as pl
import pytest

import kgbf2
from helpers import get_fact_triples, run_cli
from kgbf2.errors import QueryError, StoreError
from kgbf2.stores.neo4j import connection, diff, lease
from stores.support import (
    commit_decision,
    commit_predictions,
    commit_source,
    query_edges,
    query_property_graph,
    read_stored_tables,
)

OLD_TRIPLES = [f"e{index} old e{index + 1}" for index in range(30)]
NEW_TRIPLES = [f"e{index} new f{index}" for index in range(30)]


@pytest.fixture
def other_client(server, tmp_path):
    """A second project, with a separate workspace, on the same server."""
    with kgbf2.open(tmp_path / "other-client", neo4j=server.uri) as project:
        yield project


def inject_during_write(monkeypatch, action):
    """Call `action` once in a long write, after the old edges are deleted and some new ones are created."""
    original_execute, creation_counter = diff.WriteBatch.execute_in, itertools.count(1)

    def execute_with_action(batch, transaction):
        if batch.expected_edge_count and next(creation_counter) == 3:
            action()
        return original_execute(batch, transaction)

    monkeypatch.setattr(diff, "BATCH_SIZE", 10)
    monkeypatch.setattr(diff.WriteBatch, "execute_in", execute_with_action)


def test_concurrent_writers_lose_no_update(neo4j_project, other_client):
    def run_client(project, name):
        commit_source(project, name, [f"{name} is_a shared"])
        for index in range(3):
            commit_decision(project, f"{name} likes{index} shared", "accepted", curator=name)
        commit_predictions(project, name, f"shared likes {name}")

    with ThreadPoolExecutor() as executor:
        list(executor.map(run_client, (neo4j_project, other_client), "ab"))
    assert neo4j_project.status().relations == {"is_a": 2, "likes0": 2, "likes1": 2, "likes2": 2}
    assert len(query_edges(other_client)) == 10
    assert read_stored_tables(neo4j_project) == read_stored_tables(other_client)


def test_concurrent_clients_can_initialize_a_database(server, cypher, tmp_path):
    barrier = Barrier(4)

    def run_client(name):
        with kgbf2.open(tmp_path / name, neo4j=server.uri) as project:
            barrier.wait(60)
            with project.store.lock_for_writing():
                pass

    for _ in range(2):
        server.clear_database()
        cypher("DROP INDEX kgbf2_entity_id IF EXISTS")
        for name in ("kgbf2_store", "kgbf2_entity"):
            cypher(f"DROP CONSTRAINT {name} IF EXISTS")
        with ThreadPoolExecutor(4) as executor:
            list(executor.map(run_client, "abcd"))
        assert cypher("MATCH (state:Kgbf2Store) RETURN count(state)") == [[1]]


def test_client_without_the_corpus_preserves_its_edges(neo4j_project, other_client, write_file):
    neo4j_project.ingest(write_file("zoo.tsv", "dog\tis_a\tmammal\ncat\tis_a\tmammal\n"))
    neo4j_project.ingest(write_file("notes.txt", "The dog chased the cat in secret.\n" * 9))
    text_edges = get_fact_triples(neo4j_project, "appears_in_sentence_with")
    other_client.ingest(write_file("more.tsv", "fox\tis_a\tmammal\n"))
    assert text_edges
    assert get_fact_triples(other_client, "appears_in_sentence_with") == text_edges
    assert "secret" not in repr(read_stored_tables(other_client))


def test_decision_rewrites_only_the_affected_edges(neo4j_project, cypher):
    commit_source(neo4j_project, "one", OLD_TRIPLES)
    commit_predictions(neo4j_project, "m", "e1 r e5", "e1 r e6")
    cypher("MATCH ()-[r]->() SET r.seen = true")
    commit_decision(neo4j_project, "e1 r e5", "accepted")
    result = cypher("MATCH ()-[r]->(b) WHERE r.seen IS NULL RETURN type(r), b.id ORDER BY type(r)")
    assert result == [["r", "e5"]]
    statuses = cypher("MATCH ()-[p:PREDICTED]->() RETURN p.status ORDER BY p.rank")
    assert statuses == [["accepted"], ["pending"]]


def test_external_nodes_and_relationships_are_preserved(neo4j_project, cypher):
    cypher("CREATE (:Entity {id: 'a', label: 'theirs'})-[:r {relation: 'r'}]->(:Entity {id: 'b'})")
    commit_source(neo4j_project, "one", ["a r b", "c r d", "e r f"])
    cypher(
        "MATCH (c {id: 'c'})-->(d), (e {id: 'e'}) CREATE (c)-[:r {relation: 'r'}]->(d) SET e.note = 'mine'"
    )
    neo4j_project.remove("one")
    assert query_edges(neo4j_project) == ["a r b", "c r d"]
    assert cypher("MATCH (n:Entity) RETURN n.id, n.label, n.kgbf2_removed ORDER BY n.id") == [
        ["a", "theirs", None],
        ["b", None, None],
        *([id, id, True] for id in "cde"),
    ]
    commit_source(neo4j_project, "one", ["c s d"])
    assert cypher("MATCH (c {id: 'c'})-[r]->() RETURN c.kgbf2_removed, count(r)") == [[None, 2]]


def test_write_rejected_by_the_server_is_rolled_back_immediately(neo4j_project, cypher, monkeypatch):
    monkeypatch.setattr(diff, "BATCH_SIZE", 10)
    commit_source(neo4j_project, "one", OLD_TRIPLES)
    with pytest.raises(StoreError, match="too large"):
        commit_source(neo4j_project, "one", [*NEW_TRIPLES, f"e1 new {'z' * 20_000}"])
    assert cypher("MATCH ()-[r]->() RETURN type(r), count(*)") == [["old", 30]]


def test_lease_is_renewed_during_a_slow_write(neo4j_project, other_client, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 2)
    commit_source(neo4j_project, "one", OLD_TRIPLES)
    with ThreadPoolExecutor() as executor:
        futures = []
        inject_during_write(
            monkeypatch, lambda: (futures.append(executor.submit(query_edges, other_client)), time.sleep(4))
        )
        commit_source(neo4j_project, "one", NEW_TRIPLES)
        assert futures[0].result() == sorted(NEW_TRIPLES)


def test_writer_that_lost_its_lease_commits_nothing(neo4j_project, cypher):
    with neo4j_project.store.lock_for_writing(), pytest.raises(StoreError, match="another writer took over"):
        cypher("MATCH (state:Kgbf2Store) SET state.holder = 'another'")
        commit_source(neo4j_project, "one", OLD_TRIPLES)
    assert query_edges(neo4j_project) == []


def test_new_lease_holder_waits_for_a_transaction_past_its_lease_check(
    neo4j_project, other_client, cypher, monkeypatch
):
    monkeypatch.setattr(lease.WriterLease, "_renew_until_stopped", lambda *arguments: None)
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0)
    stalled_lease = neo4j_project.store._lease
    with (
        ThreadPoolExecutor() as executor,
        neo4j_project.store.lock_for_writing(),
        neo4j_project.store._connection.open_session() as session,
    ):
        with session.begin_transaction() as transaction:
            assert stalled_lease._run_lease_statement(transaction, lease._CHECK_HOLDER, stripes=[1])
            future = executor.submit(commit_source, other_client, "one", OLD_TRIPLES)
            time.sleep(2)
            assert cypher("MATCH (state:Kgbf2Store) RETURN state.holder") == [[stalled_lease._holder_id]]
            assert not future.done()
        assert future.result().entities == 31


def test_write_of_a_killed_client_is_rolled_back_by_the_next_client(neo4j_project, other_client, cypher):
    commit_source(neo4j_project, "one", OLD_TRIPLES)
    commit_predictions(neo4j_project, "m", "e1 r e30")
    original_content = read_stored_tables(neo4j_project), query_property_graph(neo4j_project)
    script = (
        "import os, sys, kgbf2, pytest; from stores.test_neo4j import *; lease.LEASE_SECONDS = 1;"
        "inject_during_write(pytest.MonkeyPatch(), lambda: os._exit(9));"
        "commit_source(kgbf2.open(sys.argv[1]), 'one', NEW_TRIPLES)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, neo4j_project.workspace.path], cwd=Path(__file__).parents[1]
    )
    assert process.returncode == 9
    [[name, count]] = cypher("MATCH ()-[r]->() RETURN type(r), count(*)")
    assert name == "new"
    assert count < 30
    assert (read_stored_tables(other_client), query_property_graph(other_client)) == original_content
    assert cypher("MATCH (chunk:Kgbf2Chunk) RETURN count(*)") == [[2]]


@pytest.mark.restarts_neo4j
def test_server_crash_during_a_write_is_reported_and_loses_no_data(neo4j_project, server, monkeypatch):
    commit_source(neo4j_project, "one", OLD_TRIPLES)
    commit_decision(neo4j_project, "e1 r e9", "accepted")
    original_content = read_stored_tables(neo4j_project), query_property_graph(neo4j_project)
    monkeypatch.setattr(connection, "RETRY_TIMEOUT_SECONDS", 0)
    inject_during_write(monkeypatch, server.kill_process)
    try:
        with (
            kgbf2.open(neo4j_project.workspace.path) as writer,
            pytest.raises(StoreError, match=r"connection .* was lost"),
        ):
            commit_source(writer, "one", NEW_TRIPLES)
        status_process = run_cli(neo4j_project.workspace.path, "status")
    finally:
        server.kill_process()
        server.start_process()
    assert status_process.returncode == 1
    assert status_process.stderr.startswith(f"error: Neo4j does not respond at {server.uri}")
    with kgbf2.open(neo4j_project.workspace.path) as reopened:
        assert (read_stored_tables(reopened), query_property_graph(reopened)) == original_content


def test_transient_error_is_retried(neo4j_project, cypher, monkeypatch):
    def kill_connections():
        open_transactions = (
            "SHOW TRANSACTIONS YIELD connectionId AS id, currentQuery AS q WHERE q = '' RETURN id"
        )
        assert cypher("CALL dbms.killConnections($ids)", ids=[id for (id,) in cypher(open_transactions)])

    inject_during_write(monkeypatch, kill_connections)
    commit_source(neo4j_project, "one", NEW_TRIPLES)
    assert query_edges(neo4j_project) == sorted(NEW_TRIPLES)


def test_wrong_password_is_reported_but_not_printed_or_stored(server, tmp_path):
    process = run_cli(
        tmp_path / "w", "--neo4j", server.uri, "status", env=os.environ | {"NEO4J_PASSWORD": "mistaken"}
    )
    assert process.returncode == 1
    assert "rejected the user name or password" in process.stderr
    assert "mistaken" not in process.stderr
    assert not (tmp_path / "w").exists()


@pytest.mark.parametrize(
    ("uri", "database", "message"),
    [
        ("bolt://neo4j:hush@127.0.0.1:{port}", None, "Give credentials in NEO4J_USERNAME"),
        ("http://127.0.0.1:{port}", None, "has the form bolt://"),
        ("bolt://127.0.0.1:{port}", "absent", "has no database 'absent'"),
        ("bolt+s://127.0.0.1:{port}", None, "CERTIFICATE_VERIFY_FAILED"),
    ],
)
def test_invalid_uri_or_database_is_reported(server, tmp_path, uri, database, message):
    with pytest.raises(kgbf2.errors.Kgbf2Error, match=message) as raised:
        kgbf2.open(tmp_path / "w", neo4j=uri.format(port=server.port), database=database)
    assert "hush" not in str(raised.value)
    assert not (tmp_path / "w").exists()


def test_routing_tls_and_database_settings_work_and_are_saved(server, tmp_path):
    with kgbf2.open(
        tmp_path / "w", neo4j=f"neo4j+ssc://127.0.0.1:{server.port}", database="neo4j"
    ) as project:
        commit_source(project, "one", OLD_TRIPLES)
    with kgbf2.open(tmp_path / "w") as reopened:
        assert reopened.status().facts == 30
    assert not any(server.password in file.read_text() for file in (tmp_path / "w").iterdir())


def test_query_cannot_terminate_transactions(neo4j_project):
    with pytest.raises(QueryError, match="only reads"):
        neo4j_project.query("TERMINATE TRANSACTIONS 'neo4j-transaction-1'")


def test_vectors_can_be_searched_replaced_and_removed(neo4j_project, cypher):
    commit_source(neo4j_project, "one", ["a r b", "c r d"])
    original_content, ids = query_property_graph(neo4j_project), pl.Series(["a", "b", "c", "d", "gone"])
    neo4j_project.store.write_vectors("my model", ids, np.ones((5, 3), np.float32))
    matrix = np.array([[1, 0], [0, 1], [1, 0.1], [0, 0], [1, 1]], np.float32)
    result = neo4j_project.store.write_vectors("my model", ids, matrix)
    search_query = "CALL db.index.vector.queryNodes($index, 9, [1.0, 0.0]) YIELD node RETURN node.id AS id"
    assert [row["id"] for row in neo4j_project.query(search_query, {"index": result.indexes[0]})] == [
        "a",
        "c",
        "b",
    ]
    assert result.nodes == neo4j_project.remove_vectors("my model").nodes == 3
    assert cypher("SHOW VECTOR INDEXES") == []
    assert query_property_graph(neo4j_project) == original_content
