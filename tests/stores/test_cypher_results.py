"""The workspace returns the same rows as Neo4j, the reference implementation, or refuses the query by name.

Set KGBF2_QUERIES to the number of generated queries, for a longer run.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

import pytest

import kgbf2
from kgbf2.errors import QueryError
from kgbf2.stores.cypher import statement
from stores.differential import PARAMETERS, normalize_rows, populate_store
from stores.query_generator import generate_query
from stores.support import commit_source

ROOT = Path(__file__).parents[2]
CASES_DIRECTORY = Path(__file__).parent / "cypher_cases"
CASE_PARAMETERS = {"ids": ["INST:0010", "INST:0011"], "n": 3, "e": [], "s": "violin", "z": None}
COOKBOOK = re.findall(r"```cypher\n(.*?)```", (ROOT / "docs/cypher.md").read_text(), re.S)
QUERIES = (Path(__file__).parent / "queries.cypher").read_text().strip().splitlines()
GENERATED_QUERY_COUNT = int(os.environ.get("KGBF2_QUERIES", 20))
UNSUPPORTED = "The workspace's Cypher engine does not support "


@pytest.fixture(scope="module")
def sample_project(tmp_path_factory):
    with kgbf2.open(tmp_path_factory.mktemp("cypher")) as project:
        populate_store(project)
        yield project


def compare_results(project, expected_rows, parameters):
    """Run each query of `expected_rows`. Return a description of each difference, and the refused queries."""
    differences, refused_queries = [], []
    for cypher, expected in expected_rows.items():
        try:
            rows = project.query(cypher, parameters)
        except QueryError as error:
            if str(error).startswith(UNSUPPORTED):
                refused_queries.append(cypher)
                continue
            rows = [{"error": error}]
        if normalize_rows(cypher, rows) != normalize_rows(cypher, expected):
            differences.append(f"{cypher}\n  workspace: {rows!s:.300}\n  Neo4j:     {expected!s:.300}")
    return "\n".join(differences), refused_queries


def test_everyday_queries_return_the_recorded_rows(project):
    project.ingest(ROOT / "examples/instruments.obo")
    project.ingest(CASES_DIRECTORY / "extra.tsv")
    # Recorded from Neo4j 5.26, where an entity has the second label Kgbf2Entity.
    lines = (
        (CASES_DIRECTORY / "queries.jsonl").read_text("utf-8").replace("Kgbf2Entity", "Entity").splitlines()
    )
    expected_rows = {case["query"]: case["rows"] for case in map(json.loads, lines)}
    # The order of a pattern comprehension is unspecified.
    comprehension = next(cypher for cypher in expected_rows if "RETURN [(n)" in cypher)
    assert sorted(project.query(comprehension)[0]["m"]) == sorted(expected_rows.pop(comprehension)[0]["m"])
    differences, refused_queries = compare_results(project, expected_rows, CASE_PARAMETERS)
    assert not differences, differences
    assert len(expected_rows) == 149
    assert ["shortestPath" in cypher for cypher in refused_queries] == [True, True]


def test_cookbook_and_listed_queries_match_neo4j(sample_project, neo4j_project):
    populate_store(neo4j_project)
    expected_rows = {cypher: neo4j_project.query(cypher, PARAMETERS) for cypher in COOKBOOK + QUERIES}
    assert len(COOKBOOK) >= 12
    assert sum(not rows for rows in expected_rows.values()) <= 1
    assert compare_results(sample_project, expected_rows, PARAMETERS) == ("", [])


def test_generated_queries_match_neo4j(sample_project, neo4j_project):
    populate_store(neo4j_project)
    expected_rows = {}
    for cypher in map(generate_query, range(GENERATED_QUERY_COUNT)):
        with suppress(QueryError):  # Neo4j's planner fails on a few valid queries.
            expected_rows[cypher] = neo4j_project.query(cypher, PARAMETERS)
    differences, refused_queries = compare_results(sample_project, expected_rows, PARAMETERS)
    print(f"{len(expected_rows)} queries compared, {len(refused_queries)} refused")
    assert not differences, differences
    assert len(expected_rows) - len(refused_queries) >= 0.9 * GENERATED_QUERY_COUNT
    assert sum(map(bool, expected_rows.values())) >= GENERATED_QUERY_COUNT / 2


NUMBERS = "UNWIND [1, 2, 2] AS x"
ENDPOINTS = "MATCH (a {id: 'e01'}), (b {id: 'e03'})"


@pytest.mark.parametrize(
    ("construct", "cypher", "expected_values"),
    [
        ("an aggregate in an operand of AND", f"{NUMBERS} RETURN count(x) > 1 AND true", [[True]]),
        ("an aggregate in an operand of IN", f"{NUMBERS} RETURN 2 IN collect(x)", [[True]]),
        (
            "an aggregate in an operand of IS",
            f"{NUMBERS} RETURN CASE WHEN max(x) IS NULL THEN 1 END",
            [[None]],
        ),
        (
            "an aggregate in an operand of NOT",
            f"{NUMBERS} RETURN NOT CASE WHEN count(x) > 1 THEN true END",
            [[False]],
        ),
        ("a property of an aggregate's result", f"{NUMBERS} RETURN collect({{a: x}})[0].a", [[1]]),
        ("a property of an aggregate's result", f"{NUMBERS} RETURN head(collect({{a: x}})).a", [[1]]),
        (
            "an aggregate in a map projection",
            f"WITH {{a: 1}} AS m {NUMBERS} RETURN m, m {{.a, b: count(x)}} AS n",
            [[{"a": 1}, {"a": 1, "b": 3}]],
        ),
        (
            "an expression of an aggregate",
            f"{NUMBERS} RETURN x, count(*) ORDER BY -count(*)",
            [[2, 2], [1, 1]],
        ),
        ("RETURN * with more columns", "WITH 1 AS x RETURN *, 2 AS y", [[1, 2]]),
        (
            "WITH * with an aggregate",
            f"{NUMBERS} WITH *, count(*) AS n RETURN x, n ORDER BY x",
            [[1, 1], [2, 2]],
        ),
        (
            "a condition on the path",
            f"{ENDPOINTS} MATCH p = shortestPath((a)-[:near*]-(b)) WHERE length(p) > 1 RETURN length(p)",
            [[2]],
        ),
        (
            "the outer variable a after a WITH",
            f"{ENDPOINTS} RETURN EXISTS {{ MATCH (a)-->(c) WITH count(c) AS n WHERE a.id = 'e01' }}",
            [[True]],
        ),
        ("round(value, 0)", "RETURN round(-2.5, 0)", [[-2.0]]),
    ],
)
def test_engine_defect_is_refused_by_name(sample_project, monkeypatch, construct, cypher, expected_values):
    with pytest.raises(QueryError, match=re.escape(UNSUPPORTED + construct)):
        sample_project.query(cypher)
    # When this fails, the engine has been fixed and the refusal can be deleted.
    monkeypatch.setattr(statement, "analyze_query", lambda tokens: [])
    monkeypatch.setattr(statement.Statement, "rename_columns", lambda self, rows: rows)
    assert [list(row.values()) for row in sample_project.query(cypher)] != expected_values


def test_unbounded_pattern_has_no_depth_limit(project):
    commit_source(project, "chain", [f"e{index} is_a e{index + 1}" for index in range(1500)])
    cypher = "MATCH p = (:Entity {id: 'e0'})-[:is_a*]->(b) RETURN count(b) AS count, max(length(p)) AS depth"
    assert project.query(cypher) == [{"count": 1500, "depth": 1500}]


@pytest.mark.parametrize("label_length", [16_000, 300_000])
def test_unusual_names_and_values_are_unchanged(project, label_length):
    relations = ["a,b", "a*b", "$x", "a/b", "x" * 300, "a;b", "Entity"]
    labels = {"1": "x" * label_length, "01": "(#1:0)", "#1:0": "2025-01-02", "a\0b": "😀"}
    triples = [("1", relation, "01") for relation in relations]
    commit_source(project, "one", triples, labels)
    for entity_id, label in labels.items():
        cypher = "MATCH (n:Entity {id: $id}), (m:Entity {label: $label}) RETURN n.label AS label, m.id AS id"
        assert project.query(cypher, row := {"id": entity_id, "label": label}) == [row]
    assert project.query("MATCH (n:Entity {id: 1}) RETURN n") == []
    assert project.query("MATCH (n:Entity) WHERE n.id = 1 OR n.id IN [1] RETURN n") == []
    rows = project.query("MATCH ()-[r]->() RETURN type(r), r")
    assert {(row["type(r)"], row["r"]["type"]) for row in rows} == set(zip(relations, relations, strict=True))
    for relation in relations:
        assert project.query(f"MATCH ()-[r:`{relation}`]->() RETURN r.relation") == [{"r.relation": relation}]
