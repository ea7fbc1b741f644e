"""`typical_pairs`, for named and latent relations."""

from collections import Counter
from itertools import product

import pytest

from helpers import get_fact_triples


def test_named_relation_lists_top_scoring_facts_with_limited_repeats(zoo, compute_reference_scores):
    scores, entities, relations = compute_reference_scores("default")
    expected = {
        (head, tail): float(scores[entities.index(head), relations.index("is_a"), entities.index(tail)])
        for head, _, tail in get_fact_triples(zoo, "is_a")
    }
    rows = zoo.typical_pairs("is_a", top=1000)
    assert {
        (head, tail): score for head, tail, score in rows.select("head", "tail", "score").rows()
    } == pytest.approx(expected, abs=1e-4)
    assert rows["score"].is_sorted(descending=True)
    top_rows = zoo.typical_pairs("is_a", top=6)
    assert top_rows.row(0) == rows.row(0)
    assert max(Counter([*top_rows["head"], *top_rows["tail"]]).values()) <= 2


def test_inverse_relation_lists_the_reversed_pairs(zoo, invoke_cli):
    forward, inverse = (zoo.typical_pairs(name, top=100) for name in ("lives_in", "home_of"))
    assert set(forward.select("head", "tail").rows()) == set(inverse.select("tail", "head").rows())
    assert ("Z:owl", "lives_in", "Z:nest") in forward.select("head", "relation", "tail").rows()
    assert zoo.typical_pairs(top=1)["share"].sum() == pytest.approx(1)
    assert "is_a (" in invoke_cli("typical-pairs")


def test_latent_relations_list_the_unlabeled_pairs_that_they_score_highest(project, write_file):
    pairs = [(f"{a}{i}", f"{b}{j}") for a, b in ("ab", "ac", "cd") for i, j in product(range(4), repeat=2)]
    project.ingest(
        write_file("pairs.tsv", "head\trelation\ttail\n" + "".join(f"{a}\t\t{b}\n" for a, b in pairs))
    )
    project.train(latent_relations=3, dim=8, epochs=30, words=False, half_precision=False)
    rows = project.typical_pairs(top=100)
    assert sorted(rows.select("head", "tail").rows()) == sorted(pairs)
    names = ["latent_1", "latent_2", "latent_3"]
    for head, relation, tail in rows.select("head", "relation", "tail").rows()[::6]:
        probabilities = project.likelihood([(head, name, tail) for name in names])["relation_given_rest"]
        assert names[probabilities.arg_max()] == relation
    first_relation = rows["relation"][0]
    assert project.typical_pairs(first_relation, top=100).equals(rows.filter(relation=first_relation))
    assert rows.filter(relation=first_relation)["share"][0] == len(
        rows.filter(relation=first_relation)
    ) / len(pairs)


def test_latent_relations_fall_back_to_co_occurrences(zoo):
    zoo.train(latent_relations=2, dim=8, epochs=3, rerank=False, text_weight=1.0)
    co_occurrences = {(head, tail) for head, _, tail in get_fact_triples(zoo, "appears_in_sentence_with")}
    assert set(zoo.typical_pairs(top=100).select("head", "tail").rows()) == co_occurrences | {
        pair[::-1] for pair in co_occurrences
    }
