"""Loading RDF into Neo4j against rdflib-neo4j, and WordNet's way into the server and back.

    python benchmarks/neo4j_load.py [--wordnet /usr/share/wordnet]

Each loader gets a new server with the same settings, and loads twice: on the server just started, while Java
is still compiling, and on the emptied, warm server. The peer has its uniqueness constraint and its default
batches of 5,000, as kgbf2 has, and is timed from after its imports. kgbf2 is timed as a whole command.
"""

import argparse
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ingest_ontologies import TRIPLES, write_rdf
from rdflib import Graph
from rdflib_neo4j import HANDLE_VOCAB_URI_STRATEGY, Neo4jStore, Neo4jStoreConfig

import kgbf2

sys.path.insert(0, str(Path(__file__).parents[1] / "tools" / "neo4j"))
from server import Neo4jServer


def time_peer(server: Neo4jServer, path: Path) -> float:
    server.run_cypher(
        "CREATE CONSTRAINT n10s_unique_uri IF NOT EXISTS FOR (r:Resource) REQUIRE r.uri IS UNIQUE"
    )
    config = Neo4jStoreConfig(
        auth_data={"uri": server.uri, "database": "neo4j", "user": "neo4j", "pwd": server.password},
        handle_vocab_uri_strategy=HANDLE_VOCAB_URI_STRATEGY.IGNORE,
        batching=True,
    )
    start = time.perf_counter()
    graph = Graph(store=Neo4jStore(config=config))
    graph.parse(path)
    graph.close(commit_pending_transaction=True)
    return time.perf_counter() - start


def time_kgbf2(server: Neo4jServer, path: Path) -> float:
    command = [sys.executable, "-m", "kgbf2", "--workspace", server.home / "workspace", "--neo4j", server.uri]
    start = time.perf_counter()
    subprocess.run([*command, "ingest", path], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def compare_load_times(temporary_directory: Path, password: str) -> None:
    path, seconds = temporary_directory / "generated.nt", {}
    write_rdf(path)
    states = ("just started", "warm")
    for name, load in (("kgbf2", time_kgbf2), ("rdflib-neo4j", time_peer)):
        with Neo4jServer(temporary_directory / name, password) as server:
            for state in states:
                server.clear_database()
                seconds[name, state] = load(server, path)
                [[count]] = server.run_cypher("MATCH ()-[r]->() RETURN count(r)")
                print(f"{name}, {state}: {seconds[name, state]:.1f} s, {count:,} relationships", flush=True)
    for state in states:
        ratio = seconds["rdflib-neo4j", state] / seconds["kgbf2", state]
        print(f"{TRIPLES:,} triples, on a server that is {state}: kgbf2 is {ratio:.1f} times as fast")


def read_content(project) -> list:
    """Return the nodes and relationships that Cypher returns, and the tables of each source."""
    return [
        sorted(map(repr, project.query("MATCH (n:Entity) RETURN n"))),
        sorted(map(repr, project.query("MATCH (a)-[r]->(b) RETURN a.id, r, b.id"))),
        [rows.collect().rows() for tables in project.graph().sources.values() for _, rows in tables.items()],
    ]


def check_round_trip(temporary_directory: Path, password: str, wordnet: Path) -> None:
    with (
        Neo4jServer(temporary_directory / "wordnet", password) as server,
        kgbf2.open(temporary_directory / "first") as first,
    ):
        first.ingest(wordnet)
        start = time.perf_counter()
        copied = first.copy(server.uri)
        seconds = time.perf_counter() - start
        with kgbf2.open(temporary_directory / "second", neo4j=server.uri) as remote:
            remote.copy("local")
            with kgbf2.open(temporary_directory / "second", neo4j="local") as back:
                is_same = read_content(first) == read_content(remote) == read_content(back)
    print(f"WordNet: {copied.entities:,} entities and {copied.facts:,} facts copied in {seconds:.1f} s")
    print("It came back identical" if is_same else "It came back CHANGED")
    sys.exit(not is_same)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--wordnet", type=Path, help="check this directory's round trip instead")
    wordnet, password = parser.parse_args().wordnet, secrets.token_hex()
    os.environ.update(NEO4J_USERNAME="neo4j", NEO4J_PASSWORD=password)
    with tempfile.TemporaryDirectory() as temporary_directory:
        if wordnet:
            check_round_trip(Path(temporary_directory), password, wordnet)
        else:
            compare_load_times(Path(temporary_directory), password)


if __name__ == "__main__":
    main()
