"""`likelihood` and `sample`, checked against brute-force sums."""

import json
from itertools import product

import numpy as np
import polars as pl
import pytest
import torch
from scipy.stats import chisquare

from helpers import get_fact_triples
from kgbf2.errors import InputError, UnknownNameError, UsageError
from kgbf2.inference import distribution
from kgbf2.nn import sampling


@pytest.mark.parametrize("name", ["paper", "default"])
def test_probabilities_match_brute_force(zoo, compute_reference_scores, name):
    scores, entities, relations = compute_reference_scores(name)
    rows = zoo.likelihood(product(entities, relations, entities), name=name)
    expected = {
        "score": scores,
        "joint": scores.flatten().softmax(0),
        "head_given_rest": scores.softmax(0),
        "relation_given_rest": scores.softmax(1),
        "tail_given_rest": scores.softmax(2),
    }
    for key, values in expected.items():
        np.testing.assert_allclose(rows[key], values.flatten(), rtol=1e-4, atol=1e-5 * (key == "score"))
    assert rows.select("exact", "log_partition_error").unique().rows() == [(True, 0)]
    assert "probability" not in rows.columns


def test_inverse_triple_has_the_same_probabilities(zoo):
    forward, inverse = zoo.likelihood([("owl", "lives_in", "nest"), ("nest", "home_of", "owl")]).to_dicts()
    for key, inverse_key in (
        ("joint",) * 2,
        ("relation_given_rest",) * 2,
        ("head_given_rest", "tail_given_rest"),
    ):
        assert forward[key] == pytest.approx(inverse[inverse_key], rel=1e-4)
    assert forward["head_given_rest"] != pytest.approx(forward["tail_given_rest"], rel=0.1)


def test_large_partition_function_is_estimated_unless_exact_is_set(zoo, monkeypatch):
    triple = [("owl", "is_a", "bird")]
    exact = zoo.likelihood(triple).row(0, named=True)
    monkeypatch.setattr(distribution, "MAX_EXACT_SCORES", 0)
    monkeypatch.setattr(sampling, "_MIN_SOURCES", 15)
    estimated = zoo.likelihood(triple).row(0, named=True)
    assert not estimated["exact"]
    assert 0 < abs(estimated["log_partition"] - exact["log_partition"]) < 3 * estimated["log_partition_error"]
    assert estimated["tail_given_rest"] == exact["tail_given_rest"]
    assert zoo.likelihood(triple, exact=True).row(0, named=True) == pytest.approx(exact)


CONDITIONS = [
    condition for condition in product((None, "Z:owl"), (None, "is_a"), (None, "Z:bird")) if None in condition
]


@pytest.mark.parametrize(("name", "condition"), list(product(["paper", "default"], CONDITIONS)))
def test_samples_follow_the_exact_distribution(zoo, compute_reference_scores, name, condition):
    scores, entities, relations = compute_reference_scores(name)
    triples = pl.DataFrame(
        list(product(entities, relations, entities)), ["head", "relation", "tail"], orient="row"
    )
    triples = triples.with_columns(weight=scores.exp().flatten().numpy())
    triples = triples.filter(
        True, **{key: value for key, value in zip(triples.columns, condition, strict=False) if value}
    )
    samples = zoo.sample(*condition, count=30_000, include_text=True, name=name)
    triples = triples.join(
        samples.group_by("head", "relation", "tail").len(), ["head", "relation", "tail"], "left"
    )
    observed, expected = (
        triples["len"].fill_null(0).to_numpy(),
        (triples["weight"] / triples["weight"].sum() * 30_000).to_numpy(),
    )
    assert observed.sum() == 30_000
    # The chi-squared test needs an expected count of 5 per bin, so rare triples share one.
    bins = np.unique(np.where(expected < 5, expected.argmin(), np.arange(len(triples))), return_inverse=True)[
        1
    ]
    assert chisquare(np.bincount(bins, observed), np.bincount(bins, expected)).pvalue > 0.001


def test_samples_exclude_text_unless_requested(zoo):
    samples = zoo.sample(count=2000)
    assert set(samples["relation"]) <= {"is_a", "lives_in", "home_of"}
    assert not any(entity.startswith("word:") for entity in (*samples["head"], *samples["tail"]))
    facts = get_fact_triples(zoo) | {
        (tail, "home_of", head) for head, _, tail in get_fact_triples(zoo, "lives_in")
    }
    assert samples["is_fact"].to_list() == [
        row in facts for row in samples.select("head", "relation", "tail").rows()
    ]
    assert "word:sings" in zoo.sample("owl", "appears_in_sentence_with", count=200)["tail"]
    assert samples.equals(zoo.sample(count=2000))
    assert not samples.equals(zoo.sample(count=2000, seed=1))


def test_removed_entities_have_zero_probability(zoo, compute_reference_scores):
    scores, entities, _ = compute_reference_scores("default")
    zoo.remove("notes")
    is_term = torch.tensor([not entity.startswith("word:") for entity in entities])
    log_partition = zoo.likelihood([("owl", "is_a", "bird")])["log_partition"][0]
    assert log_partition == pytest.approx(float(scores[is_term][..., is_term].logsumexp((0, 1, 2))))
    assert not zoo.sample(count=500, include_text=True)["tail"].str.starts_with("word:").any()


def test_invalid_arguments_raise_descriptive_errors(zoo, write_file):
    with pytest.raises(UnknownNameError, match="Did you mean 'heron'"):
        zoo.likelihood([("herron", "is_a", "bird")])
    with pytest.raises(InputError, match="line 2: there is no relation 'eats'"):
        zoo.likelihood(write_file("some.tsv", "owl\tis_a\tbird\nowl\teats\tmoth\n"))
    for arguments in ({"count": 0}, {"seed": -1}, {"head": "owl", "relation": "is_a", "tail": "bird"}):
        with pytest.raises(UsageError):
            zoo.sample(**arguments)
    assert zoo.likelihood([]).is_empty()


def test_cli_output_matches_the_api(zoo, invoke_cli):
    (row,) = json.loads(invoke_cli("likelihood", "owl", "is_a", "bird", "--json"))
    assert row == pytest.approx(zoo.likelihood([("owl", "is_a", "bird")]).row(0, named=True))
    assert f"{row['joint']:.3g}" in invoke_cli("likelihood", "owl", "is_a", "bird")
    lines = invoke_cli("sample", "--tail", "fish", "--count", "3").splitlines()
    assert [line.endswith("fish (Z:fish)") for line in lines] == [False, True, True, True]
