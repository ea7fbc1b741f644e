"""The `GraphStore` contract. Each test runs on the workspace and on a real Neo4j server.

Set KGBF2_SEEDS to the number of random sequences of changes, for a longer run.
"""

import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

import kgbf2
from helpers import get_fact_triples
from kgbf2.errors import QueryError
from kgbf2.graph.schema import DECISIONS, DISJOINT, ENTITIES, EVIDENCE, FACTS, MERGES
from kgbf2.stores import revision, schema
from kgbf2.stores.change import Change
from kgbf2.stores.neo4j import diff, storage
from stores.support import (
    build_source,
    commit_decision,
    commit_predictions,
    commit_source,
    query_edges,
    query_property_graph,
    read_stored_tables,
)

ANIMALS = ["dog is_a mammal", "cat is_a mammal", "mammal is_a animal"]


def test_empty_store_returns_empty_results(any_store):
    assert any_store.status().facts == 0
    assert any_store.graph().facts.is_empty()
    assert any_store.store.load_predictions().is_empty()
    assert any_store.query("MATCH (:Entity)-[p:PREDICTED]->() RETURN p.score") == []


def test_source_round_trips(any_store, monkeypatch):
    monkeypatch.setattr(storage, "CHUNK_BYTES", 1000)
    source = build_source(
        ["NA is_a 00260881"],
        entities=ENTITIES.from_columns(
            id=["NA", "00260881"], synonyms=[[{"text": "naïve", "scope": "broad"}], []]
        ),
        facts=FACTS.from_columns(
            head=["NA"], relation=["is_a"], tail=["00260881"], weight=[0.1], against=[2.0]
        ),
        disjoint=DISJOINT.from_columns(first=["NA"], second=["null"]),
        evidence=EVIDENCE.from_columns(
            head=["NA"], relation=["is_a"], tail=["00260881"], document=["7"], start=[3]
        ),
    )
    any_store.store.commit_change(Change(put={"one": source}))
    with kgbf2.open(any_store.workspace.path) as reopened:
        assert reopened.status().sources == {"one": source.info}
        loaded_tables = dict(reopened.graph().sources["one"].items())
    for name, rows in source.tables.items():
        assert loaded_tables[name].collect().equals(rows.collect())


def test_nodes_and_relationships_have_documented_properties(any_store):
    commit_source(any_store, "zoo", ["dog is_a mammal"], {"dog": "Dog"})
    commit_predictions(any_store, "m", "mammal is_a dog")
    commit_decision(any_store, "mammal is_a dog", "unsure", "2025-01-02")
    defaults = {"synonyms": [], "types": [], "xrefs": [], "obsolete": False, "text_only": False}
    dog, mammal = defaults | {"id": "dog", "label": "Dog"}, defaults | {"id": "mammal", "label": "mammal"}
    fact = {"relation": "is_a", "weight": 1.0, "axiom": "asserted", "sources": ["zoo"]}
    prediction = {"relation": "is_a", "score": 1.0, "probability": 0.9, "rank": 1, "model": "m"}
    verdict = {"status": "unsure", "curator": "curator", "time": "2025-01-02"}
    assert any_store.query("MATCH path = ()-[:is_a]->()-[:PREDICTED]->() RETURN path") == [
        {"path": [dog, {"type": "is_a"} | fact, mammal, {"type": "PREDICTED"} | prediction | verdict, dog]}
    ]


def test_replacing_or_removing_a_source_preserves_other_sources(any_store):
    commit_source(any_store, "one", ANIMALS)
    commit_source(any_store, "two", ["dog is_a mammal"])
    commit_source(any_store, "one", ["dog is_a mammal", "fox is_a mammal"])
    assert query_edges(any_store) == ["dog is_a mammal", "fox is_a mammal"]
    assert any_store.query("MATCH ({id: 'dog'})-[r]->() RETURN r.weight AS w, r.sources AS s") == [
        {"w": 2.0, "s": ["one", "two"]}
    ]
    any_store.remove("one")
    assert get_fact_triples(any_store) == {("dog", "is_a", "mammal")}
    assert [row["n"]["id"] for row in query_property_graph(any_store)[0]] == ["dog", "mammal"]


def test_predictions_are_replaced_per_model_and_become_facts_only_when_accepted(any_store):
    commit_source(any_store, "zoo", ANIMALS)
    commit_predictions(any_store, "a", "dog likes cat", "cat likes dog")
    commit_predictions(any_store, "b", "dog likes cat")
    commit_predictions(any_store, "a", "cat likes dog")
    assert any_store.status().predictions == {"a": 1, "b": 1}
    assert get_fact_triples(any_store, "likes") == set()
    commit_decision(any_store, "dog likes cat", "accepted")
    assert any_store.status().relations == {"is_a": 3, "likes": 1}
    assert any_store.query("MATCH ()-[p:PREDICTED]->() RETURN p.model AS m, p.status AS s ORDER BY m") == [
        {"m": "a", "s": "pending"},
        {"m": "b", "s": "accepted"},
    ]
    commit_predictions(any_store, "a")
    commit_predictions(any_store, "b")
    assert query_edges(any_store) == sorted([*ANIMALS, "dog likes cat"])
    assert not any_store.status().predictions


def test_log_compaction_preserves_all_rows(any_store, monkeypatch):
    monkeypatch.setattr(revision, "MAX_LOG_PARTS", 3)
    commit_source(any_store, "zoo", ANIMALS)
    for index in range(5):
        manifest = commit_decision(any_store, "dog likes cat", "unsure", curator=str(index))
    assert any_store.graph().decisions["curator"].to_list() == list(map(str, range(5)))
    assert len(manifest.decisions) == 2


UNUSUAL_RELATION_NAMES = [
    *(
        "part of",
        "a.b",
        "a`b",
        "it's",
        'say "x"',
        "back\\slash",
        "\\u0060]->() //",
        "line\nbreak",
        "$x",
        "a|b",
    ),
    *("является", "属于", "😀", "treats", "TREATS", "Treats", "Entity", "Fact", "Kgbf2Store"),
]


def test_each_relation_name_is_a_distinct_relationship_type(any_store):
    commit_source(any_store, "odd", [("a", name, f"{name}'\\") for name in UNUSUAL_RELATION_NAMES])
    for name in UNUSUAL_RELATION_NAMES:
        escaped_name = name.replace("\\", "\\u005C").replace("`", "``")
        cypher = f"MATCH ()-[r:`{escaped_name}`]->(b:Entity {{id: $id}}) RETURN type(r) AS t, r.relation AS r"
        assert any_store.query(cypher, {"id": f"{name}'\\"}) == [{"t": name, "r": name}]
    assert any_store.query("MATCH ()-[:treats]->(b) RETURN b.id AS id") == [{"id": "treats'\\"}]
    any_store.remove("odd")
    assert query_property_graph(any_store) == ([], [])


def test_relation_named_predicted_is_escaped(any_store):
    commit_source(any_store, "odd", ["a PREDICTED b", "b PREDICTED_ c"])
    commit_predictions(any_store, "m", "c PREDICTED a")
    assert query_edges(any_store) == ["a PREDICTED_ b", "b PREDICTED__ c", "c PREDICTED a"]
    assert get_fact_triples(any_store, "PREDICTED") == {("a", "PREDICTED", "b")}


def test_1500_relation_types_can_be_queried(any_store):
    commit_source(any_store, "wide", [f"e{index % 50} r{index} e{index % 70}" for index in range(1500)])
    assert any_store.query("MATCH ()-[r]->() RETURN count(DISTINCT type(r)) AS types") == [{"types": 1500}]
    assert any_store.query("MATCH (a)-[:r1499]->(b) RETURN a.id, b.id") == [{"a.id": "e49", "b.id": "e29"}]


REJECTED_QUERIES = [
    "CREATE (:Entity {id: 'x'})",
    "MATCH (n:Entity) SET n.label = 'x' RETURN n",
    "MATCH (n:Entity) /* RETURN */ detach delete n",
    "MATCH (n:Entity) RETURN n; MATCH (n) DETACH DELETE n",
    "MATCH (n:Entity) CALL (n) { DETACH DELETE n } RETURN 1",
    "CALL db.createLabel('x')",
    "CREATE USER someone SET PASSWORD 'long enough'",
    "DROP CONSTRAINT kgbf2_entity",
    "MATCH (n RETURN n",
    "MATCH (n) RETURN m",
    "RETURN $absent",
    "",
]


def test_writing_or_invalid_queries_are_rejected(any_store, subtests):
    commit_source(any_store, "zoo", ANIMALS)
    original_content = query_property_graph(any_store)
    for cypher in REJECTED_QUERIES:
        with subtests.test(cypher), pytest.raises(QueryError):
            any_store.query(cypher)
    assert query_property_graph(any_store) == original_content


def test_write_keywords_are_allowed_in_strings_and_aliases(any_store):
    text = "'; LOAD FROM x CREATE (\\"
    assert any_store.query("RETURN 'DELETE // it' AS load, $text AS t;", {"text": text}) == [
        {"load": "DELETE // it", "t": text}
    ]


def test_failed_commit_changes_nothing(any_store):
    commit_source(any_store, "zoo", ANIMALS)
    original_content = read_stored_tables(any_store), query_property_graph(any_store)
    unreadable = EVIDENCE.from_columns(document=["x"]).with_columns(start=pl.col("document").cast(pl.Int64))
    with pytest.raises(pl.exceptions.PolarsError):
        any_store.store.commit_change(
            Change(put={"zoo": build_source(["a b c"]), "bad": build_source([], evidence=unreadable)})
        )
    assert (read_stored_tables(any_store), query_property_graph(any_store)) == original_content


def test_readers_see_consistent_revisions_during_writes(any_store, monkeypatch):
    monkeypatch.setattr(diff, "BATCH_SIZE", 10)

    def replace_source(version):
        with kgbf2.open(any_store.workspace.path) as writer:
            commit_source(writer, "one", [f"e{index} v{version} e{index + 1}" for index in range(30)])
        time.sleep(0.1)

    replace_source(0)
    with ThreadPoolExecutor(1) as executor:
        futures = [executor.submit(replace_source, version) for version in range(1, 5)]
        while not futures[-1].done():
            assert list(Counter(edge.split()[1] for edge in query_edges(any_store)).values()) == [30]
            assert any_store.graph().facts["relation"].unique_counts().to_list() == [30]
        assert [future.result() for future in futures] == [None] * 4


@pytest.mark.parametrize("seed", range(int(os.environ.get("KGBF2_SEEDS", 1))))
def test_cypher_and_status_match_the_graph_after_random_changes(any_store, seed, monkeypatch):
    monkeypatch.setattr(diff, "BATCH_SIZE", 12)
    rng = random.Random(seed)

    def sample_triples(count):
        return {" ".join(map(rng.choice, ("abcdef", "rs", "abcdef"))) for _ in range(count)}

    for step in range(16):
        name, action = rng.choice("xy"), rng.random()
        if action < 0.3 or not step:
            merges = (
                MERGES.from_columns(id=["b"], into=["c"]) if rng.random() < 0.4 else MERGES.create_empty()
            )
            commit_source(
                any_store,
                name,
                {triple for triple in sample_triples(12) if "f" not in triple},
                {"a": str(step), "b": "b"},
                merges=merges,
            )
        elif action < 0.4:
            any_store.store.commit_change(Change(remove=[name]))
        elif action < 0.6:
            commit_predictions(any_store, name, *sorted(sample_triples(20)))
        elif action < 0.7:
            term = DECISIONS.from_columns(
                head=["f"], status=[rng.choice(["accepted"] * 2 + ["rejected"])], time=[f"{step:02}"]
            )
            any_store.store.commit_change(Change(decisions=term.collect()))
        else:
            commit_decision(
                any_store, *sample_triples(1), rng.choice(["accepted", "rejected", "unsure"]), f"{step:02}"
            )
        graph, status = any_store.graph(), any_store.status()
        assert status.entities == len(graph.entities)
        assert status.relations == Counter(graph.facts["relation"])
        expected = [
            schema.build_fact_edges(graph),
            schema.build_prediction_edges(graph, any_store.store.load_predictions()),
        ]
        nodes, relationships = query_property_graph(any_store)
        actual = [row["r"] | {"head": row["a.id"], "tail": row["b.id"]} for row in relationships]
        assert _to_multiset(actual) == _to_multiset(row for rows in expected for row in rows.to_dicts())
        assert _to_multiset(row["n"] for row in nodes) == _to_multiset(schema.build_nodes(graph).to_dicts())


def _to_multiset(rows):
    return Counter(repr(sorted(item for item in row.items() if item[1] is not None)) for row in rows)
