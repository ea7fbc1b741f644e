"""Fixtures with a real Neo4j server."""

import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kgbf2

sys.path.insert(0, str(Path(__file__).parents[2] / "tools" / "neo4j"))
from server import Neo4jServer, find_missing_tools

JAVA_OPTIONS = ("-XX:TieredStopAtLevel=1", "-XX:ParallelGCThreads=1", "-Xmn400m")
"""The optimizing compiler costs more CPU time than it saves on the tests' small queries."""
# Each test changes the graph's statistics, after which Neo4j would plan every query again.
SERVER_SETTINGS = """
dbms.cypher.min_replan_interval=1h
server.bolt.tls_level=OPTIONAL
dbms.ssl.policy.bolt.enabled=true
dbms.ssl.policy.bolt.base_directory=.
dbms.ssl.policy.bolt.client_auth=NONE
"""
SELF_SIGNED_CERTIFICATE_ARGUMENTS = (
    "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout private.key -out public.crt"
)


@pytest.fixture(scope="session")
def running_server(tmp_path_factory):
    """A real Neo4j server, which also accepts TLS with a self-signed certificate."""
    if missing_tools := find_missing_tools() + ([] if shutil.which("openssl") else ["OpenSSL"]):
        fail_or_skip = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        fail_or_skip(f"the Neo4j server needs {' and '.join(missing_tools)}")
    home, password = tmp_path_factory.mktemp("neo4j"), secrets.token_hex()
    subprocess.run(
        ["openssl", *SELF_SIGNED_CERTIFICATE_ARGUMENTS.split()], cwd=home, check=True, capture_output=True
    )
    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        Neo4jServer(home, password, settings=SERVER_SETTINGS, java_options=JAVA_OPTIONS) as server,
    ):
        monkeypatch.setenv("NEO4J_USERNAME", "neo4j")
        monkeypatch.setenv("NEO4J_PASSWORD", password)
        yield server


@pytest.fixture
def cypher(running_server):
    """A function that runs Cypher as an external client of the database, which starts empty."""
    running_server.clear_database()
    return running_server.run_cypher


@pytest.fixture
def server(running_server, cypher):
    """The running server, with an empty database."""
    return running_server


@pytest.fixture
def neo4j_project(server, tmp_path):
    """An empty project whose store is the Neo4j server."""
    with kgbf2.open(tmp_path / "neo4j-workspace", neo4j=server.uri) as project:
        yield project


@pytest.fixture(params=["workspace", "neo4j"])
def any_store(request):
    """An empty project, parametrized over both stores."""
    return request.getfixturevalue({"workspace": "project", "neo4j": "neo4j_project"}[request.param])
