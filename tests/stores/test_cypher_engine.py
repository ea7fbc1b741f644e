"""The workspace's query engine: its child process, its limits, its confinement and its cache."""

import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import kgbf2
from kgbf2.errors import QueryError, UsageError
from kgbf2.graph.schema import DECISIONS
from kgbf2.stores.change import Change
from kgbf2.stores.cypher import cache, process, statement
from kgbf2.stores.local import Workspace
from stores.support import commit_decision, commit_predictions, commit_source, query_edges

ENDLESS_QUERY = "UNWIND range(1, 100000) AS a UNWIND range(1, 100000) AS b RETURN sum(a % b)"


def get_process_id(project):
    return project.store._query_engine._process.process_id


@pytest.fixture
def small_project(project):
    commit_source(project, "one", ["a r b"])
    return project


@pytest.fixture
def updates(monkeypatch):
    """For each write of the cache: the inserted row count by part, and the count of deleted edge groups."""
    updates, update_database = [], cache._update_database

    def record_update(process, directory, update):
        counts = {part: len(rows) for part, rows in update.inserted_rows.items() if len(rows)}
        updates.append((counts, len(update.deleted_edges)))
        update_database(process, directory, update)

    monkeypatch.setattr(cache, "_update_database", record_update)
    return updates


def test_process_stays_warm_until_the_project_is_closed(small_project, monkeypatch):
    query_edges(small_project)
    process_id = get_process_id(small_project)
    commit_source(small_project, "two", ["b r c"])
    assert query_edges(small_project) == ["a r b", "b r c"]
    assert get_process_id(small_project) == process_id
    engine_process = small_project.store._query_engine._process
    monkeypatch.setattr(process, "SPARE_PROCESS_SECONDS", 0.2)
    small_project.close()
    process._spare_processes[engine_process].join()
    assert not engine_process.is_usable()


def test_timeout_and_crash_are_errors_and_the_next_query_works(small_project):
    with pytest.raises(QueryError, match=r"timeout of 0\.1 s"):
        small_project.query(ENDLESS_QUERY, timeout=0.1)
    assert query_edges(small_project) == ["a r b"]
    threading.Timer(0.1, os.kill, (get_process_id(small_project), signal.SIGKILL)).start()
    with pytest.raises(QueryError, match="process ended with exit status -9"):
        small_project.query(ENDLESS_QUERY)
    assert query_edges(small_project) == ["a r b"]


def test_timeout_applies_on_neo4j(neo4j_project):
    with pytest.raises(QueryError, match=r"timeout of 0\.1 s"):
        neo4j_project.query(ENDLESS_QUERY, timeout=0.1)


@pytest.mark.parametrize(
    "cypher",
    [
        "RETURN size(reduce(text = $text, step IN range(1, 20) | text + text))",
        "UNWIND range(1, 1000000) AS step RETURN $text",
        "UNWIND range(1, 10000) AS a UNWIND range(1, 10000) AS b RETURN size(collect(a + b))",
    ],
    ids=["value", "result", "aggregate"],
)
def test_memory_limit_is_an_error(small_project, cypher):
    with pytest.raises(QueryError, match=r"memory limit of 0\.1 GiB"):
        small_project.query(cypher, {"text": "x" * 1000}, memory_limit=0.1)


@pytest.mark.parametrize("limit", [{"timeout": 0}, {"timeout": float("nan")}, {"memory_limit": 0.01}])
def test_invalid_limit_is_rejected(project, limit):
    with pytest.raises(UsageError, match=next(iter(limit))):
        project.query("RETURN 1", **limit)


def test_parameter_must_be_a_json_value(project):
    with pytest.raises(QueryError, match="'path' must be a JSON value"):
        project.query("RETURN $path", {"path": Path()})


@pytest.mark.skipif(sys.platform != "linux", reason="uses a pidfd")
def test_busy_process_ends_when_its_parent_is_killed(small_project):
    small_project.query("RETURN 1")
    script = (
        "import sys, kgbf2; project = kgbf2.open(sys.argv[1]); project.query('RETURN 1');"
        "print(project.store._query_engine._process.process_id, flush=True); project.query(sys.argv[2])"
    )
    command = [sys.executable, "-c", script, small_project.workspace.path, ENDLESS_QUERY]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        child = os.pidfd_open(int(parent.stdout.readline()))
        assert not select.select([child], [], [], 0.1)[0]
        parent.kill()
    assert select.select([child], [], [], 30)[0]
    os.close(child)


def test_query_reaches_no_file_or_server_and_cannot_write(small_project, write_file, monkeypatch):
    path = write_file("in.csv", "x\n1\n")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        urls = [path.as_uri(), path.as_posix(), f"http://127.0.0.1:{listener.getsockname()[1]}/in.csv"]
        queries = [
            *(f"LOAD CSV FROM '{url}' AS row RETURN row" for url in urls),
            f"MATCH (n) WITH n LOAD/**/CSV FROM '{urls[0]}' AS row RETURN row",
            f"CALL () {{ LOAD CSV FROM '{urls[0]}' AS row RETURN row }} RETURN row",
            "MATCH (n) SET n.label = 'x' RETURN n",
            "MATCH (n) CALL (n) { DETACH DELETE n } RETURN 1",
        ]
        for cypher in [*queries, "CALL db.labels()", "RETURN sql.version()", "RETURN `sql.version`()"]:
            with pytest.raises(QueryError, match=r"does not support|only reads"):
                small_project.query(cypher)
        # The engine's own settings refuse them too.
        monkeypatch.setattr(statement, "analyze_query", lambda tokens: [])
        for cypher in queries:
            with pytest.raises(QueryError, match=r"(?i)disabled|not allowed|not idempotent"):
                small_project.query(cypher, timeout=5)
        assert not select.select([listener], [], [], 0)[0]
    assert query_edges(small_project) == ["a r b"]


def test_cache_loads_only_required_and_changed_rows(project, updates):
    commit_source(project, "one", ["a r b", "b r c", "a appears_in_sentence_with b"])
    for triple in ("a s b", "b s a"):
        commit_predictions(project, "m", triple)
        for _ in range(2):
            rows = project.query("MATCH (a)-[:r|PREDICTED {model: 'm'}]->() RETURN a.id AS id")
            assert rows == [{"id": triple[0]}]
    for verdict, expected_count in (("accept", 3), ("reject", 2)):
        project.decide("c", "r", "a", verdict)
        assert project.query("MATCH ()-[r:r]->() RETURN count(r) AS n") == [{"n": expected_count}]
    assert query_edges(project) == ["a appears_in_sentence_with b", "a r b", "b PREDICTED a", "b r c"]
    assert updates == [
        ({"entities": 3, "facts": 2, "predictions": 1}, 0),
        ({"predictions": 1}, 1),
        ({"facts": 1}, 0),
        ({}, 1),
        ({"text": 1}, 0),
    ]
    project.remove("one")
    assert not list(project.workspace.cache_directory.iterdir())


def test_new_term_and_its_rejection_are_visible(small_project):
    for month, (status, expected_edges) in enumerate(
        [("accepted", ["a r b", "c r a"]), ("rejected", ["a r b"])], 1
    ):
        assert query_edges(small_project)
        term = DECISIONS.from_columns(head=["c"], label=["new"], status=[status], time=[f"2025-0{month}"])
        small_project.store.commit_change(Change(decisions=term.collect()))
        commit_decision(small_project, "c r a", status, f"2025-0{month}")
        assert query_edges(small_project) == expected_edges
        assert len(small_project.query("MATCH (n:Entity) RETURN n")) == len(expected_edges) + 1


def test_second_client_shares_the_cache_and_its_writes_are_visible(small_project, updates):
    assert query_edges(small_project) == ["a r b"]
    with kgbf2.open(small_project.workspace.path) as other_project:
        assert query_edges(other_project) == ["a r b"]
        other_project.decide("b", "r", "a", "accept")
        assert query_edges(other_project) == ["a r b", "b r a"]
    assert query_edges(small_project) == ["a r b", "b r a"]
    assert len(updates) == 2


def test_stale_cache_is_deleted_and_damaged_cache_is_rebuilt(small_project):
    root = small_project.workspace.cache_directory
    stale_path = root / small_project.store.get_manifest().sources_key / "Entity-+Fact-+Log-0123.lbug42"
    stale_path.parent.mkdir(parents=True)
    stale_path.touch()
    assert query_edges(small_project) == ["a r b"]
    [directory] = stale_path.parent.iterdir()
    small_project.close()
    for path in (directory / cache.DATABASE_NAME).iterdir():
        path.write_bytes(b"")
    assert query_edges(small_project) == ["a r b"]
    shutil.rmtree(root)
    assert query_edges(small_project) == ["a r b"]


def test_read_only_workspace_answers_and_is_not_written(small_project, monkeypatch, updates):
    query_edges(small_project)
    small_project.close()
    monkeypatch.setattr(Workspace, "is_writable", lambda self: False)
    for expected_edges, expected_update_count in ((["a r b"], 1), (["a r b", "b r a"], 2)):
        modification_times = {
            path: path.stat().st_mtime_ns for path in small_project.workspace.path.rglob("*")
        }
        with kgbf2.open(small_project.workspace.path) as reader:
            assert query_edges(reader) == query_edges(reader) == expected_edges
        assert len(updates) == expected_update_count
        assert modification_times == {
            path: path.stat().st_mtime_ns for path in small_project.workspace.path.rglob("*")
        }
        small_project.decide("b", "r", "a", "accept")
