"""A small graph for both stores, and the comparison of their query results."""

import random

import polars as pl

from kgbf2.graph.schema import ENTITIES
from stores.support import commit_decision, commit_predictions, commit_source

PARAMETERS = {
    **{"term": "term 12", "other": "term 9", "branch": "term 1", "relation": "is_a", "since": "2025-03"},
    **{"ids": ["e03", "e07", "nobody"], "none": [], "top": 3, "cut": 1e-7, "map": {"id": "e05"}},
}


def populate_store(project):
    """Commit 24 entities with a hierarchy, a cycle, a self-loop, text edges, predictions and decisions."""
    rng = random.Random(1)
    ids = [f"e{index:02}" for index in range(24)]

    def sample_triples(relation, count):
        pairs = {tuple(sorted(rng.sample(ids, 2), reverse=True)) for _ in range(count)}
        return [f"{head} {relation} {tail}" for head, tail in sorted(pairs)]

    entities = ENTITIES.from_columns(
        id=ids,
        label=[f"term {index}" for index in range(24)],
        description=[f"Définition {index % 5}" if index % 3 else None for index in range(24)],
    ).with_columns(obsolete=pl.col("id") == "e22")
    tree = [f"{ids[child]} is_a {ids[(child - 1) // 3]}" for child in range(1, 22)]
    hierarchy = [*tree, *sample_triples("is_a", 10), *sample_triples("part_of", 8)]
    commit_source(project, "ontology", hierarchy, entities=entities)
    cycles = ["e01 near e02", "e02 near e03", "e03 near e01", "e04 near e04"]
    commit_source(project, "more", [*tree[:5], *cycles])
    commit_source(project, "corpus", sample_triples("appears_in_sentence_with", 70))
    predictions = sample_triples("is_a", 40)
    commit_predictions(project, "bf2", "e12 is_a e04", *predictions[:30])
    commit_predictions(project, "transe", "e12 is_a e05", *predictions[20:], "e23 part_of e00")
    for month, status in enumerate(["accepted", "rejected", "accepted", "unsure", "accepted"], 1):
        commit_decision(project, predictions[18 + month], status, f"2025-0{month}-15T12:00:00+00:00")


def normalize_rows(cypher, rows):
    """Return `rows` as strings that show the value types. They are sorted unless `cypher` orders them."""
    is_ordered = "ORDER BY" in cypher.rpartition("RETURN")[2]
    return (list if is_ordered else sorted)(
        repr([(name, _normalize_value(row[name])) for name in row]) for row in rows
    )


def _normalize_value(value):
    if isinstance(value, dict):
        return {name: _normalize_value(item) for name, item in sorted(value.items())}
    if isinstance(value, list):
        return list(map(_normalize_value, value))
    return float(f"{value + 0.0:.9g}") if isinstance(value, float) else value
