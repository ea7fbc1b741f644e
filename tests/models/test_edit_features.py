"""The parts of the reranker for ontologies that need no trained model."""

import networkx as nx
import numpy as np
import polars as pl
import pytest
import torch
from scipy.special import logit

from kgbf2.graph.schema import RELATIONS
from kgbf2.models.metadata import ModelMetadata, to_metadata_rows
from kgbf2.models.protocol import Facts
from kgbf2.models.text_features import TextFeatures
from kgbf2.reranking.edits.context_features import (
    CONTEXT_FEATURES,
    MIN_CONTEXT_PROBABILITY,
    ScoredLinks,
    compute_context_features,
)
from kgbf2.reranking.edits.label_features import LabelFeatures, MentionFeatures
from kgbf2.reranking.edits.links import Hierarchy, RelationLinks
from kgbf2.reranking.edits.neighbor_features import ProjectionFeatures
from kgbf2.reranking.edits.structure_features import AnswerFeatures
from kgbf2.reranking.edits.texts import TermTexts
from kgbf2.reranking.edits.tokens import TermTokens
from kgbf2.training.edit_classifier import _fit_networks
from kgbf2.training.edit_examples import Examples
from kgbf2.training.edits import OTHER_RELATION_COPIES, EditSimulator, find_main_hierarchy

NO_PAIRS = np.empty((0, 2), np.int64)


def build_entities(labels, descriptions=None):
    ids = [f"X:{index:04}" for index in range(len(labels))]
    descriptions = pl.Series(descriptions or [None] * len(labels), dtype=pl.String)
    return to_metadata_rows(pl.DataFrame({"id": ids, "label": labels, "description": descriptions}))


@pytest.mark.parametrize(
    "definition",
    [
        "A thick cream soup made from shellfish.",
        "Bisque is a thick cream soup with shellfish.",
        "A kind of cream soup that contains shellfish.",
    ],
)
def test_first_phrase_of_a_definition_names_the_genus(definition):
    texts = TermTexts(
        build_entities(["bisque", "soup", "cream", "shellfish"], [definition, None, None, None])
    )
    columns = MentionFeatures(texts).compute_features(np.zeros(3, np.int64), np.arange(1, 4))
    assert columns["tail_ends_early_phrase_of_head_definition"].tolist() == [1, 0, 0.5]


def test_coverage_uses_the_best_synonym():
    entities = build_entities(["left kidney cyst", "renal cyst", "liver"])
    texts = TermTexts(entities.with_columns(synonyms=pl.Series([[], ["cyst of the kidney"], []])))
    columns = LabelFeatures(texts, Hierarchy(NO_PAIRS, 3)).compute_features(
        np.array([0, 0]), np.array([1, 2])
    )
    assert columns["tail_coverage_of_best_name"].tolist() == [1, 0] and columns["tail_coverage"][0] < 1


@pytest.mark.parametrize("added_label", ["cream soup", "aioli", "?"])
def test_stored_tokens_with_an_added_term_equal_a_new_tokenization(added_label, tmp_path):
    entities = build_entities(["bisque", "soup", added_label], ["A cream soup.", "A liquid food.", None])
    TermTokens.from_entities(entities[:2]).save(tmp_path)
    actual, expected = TermTexts(entities, TermTokens.load(tmp_path, 2)), TermTexts(entities)
    assert actual.words.equals(expected.words)
    assert actual.mentions.sort(pl.all()).equals(expected.mentions.sort(pl.all()))
    for name in ("labels", "definitions", "genus_nouns", "bigrams"):
        np.testing.assert_allclose(getattr(actual, name).toarray(), getattr(expected, name).toarray())


def test_branch_without_answers_is_outside_the_range():
    hierarchy = Hierarchy(np.array([[child, child % 2] for child in range(2, 42)]), 42)
    links = RelationLinks(np.array([[3, tail] for tail in range(2, 22, 2)]), hierarchy)
    features = AnswerFeatures(links, RelationLinks(NO_PAIRS, hierarchy))
    rates = features.compute_features(np.array([5, 5]), np.array([40, 41]))["tail_branch_answer_rate"]
    np.testing.assert_allclose(rates, [0, -np.log(1 + 20 * 10 / 42)], atol=1e-5)


def test_projection_learns_a_rotation_from_heads_to_tails():
    rng = np.random.default_rng(0)
    heads = rng.normal(size=(300, 8))
    vectors = np.concatenate([heads, np.roll(heads, 1, 1)]).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    pairs = np.stack([np.arange(300), np.arange(300, 600)], 1)
    features = ProjectionFeatures(vectors, RelationLinks(pairs[:250], Hierarchy(NO_PAIRS, 600)))
    assert features.compute_features(*pairs[250:].T.copy())["projected_cosine"].min() > 0.99


def test_context_features_agree_with_networkx():
    rng = np.random.default_rng(0)
    tree = nx.DiGraph((child, int(rng.integers(child))) for child in range(1, 20))
    anchors, candidates = np.full(20, 20), np.arange(20)
    as_child, as_parent = rng.uniform(0.1, 0.9, (2, 20))
    contexts = (ScoredLinks(anchors, candidates, logit(values)) for values in (as_child, as_parent))
    features = compute_context_features(Hierarchy(np.array(tree.edges), 21), anchors, candidates, *contexts)
    for term, row in enumerate(features):
        masses = dict(zip(CONTEXT_FEATURES, np.expm1(row) * MIN_CONTEXT_PROBABILITY, strict=True))
        parents, ancestors = list(tree[term]), list(nx.descendants(tree, term))
        siblings = [other for parent in parents for other in tree.pred[parent] if other != term]
        expected = {
            "context.other_candidates": as_child.sum() - as_child[term],
            "context.ancestor_candidates": as_child[ancestors].sum(),
            "context.child_candidates": as_child[list(tree.pred[term])].sum(),
            "context.sibling_candidates": as_child[siblings].sum(),
            "context.fit_below_present_parent": as_parent[parents].sum(),
            "context.fit_below_present_ancestors": as_parent[ancestors].sum(),
        }
        assert {name: masses[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_network_credits_its_logit_to_the_feature_that_decides_the_label():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(1000, 3)).astype(np.float32)
    examples = Examples(features, pl.DataFrame({"label": features[:, 1] > 0, "weight": np.ones(1000)}))
    networks = _fit_networks(examples, [np.arange(900)], rng)
    logits, contributions = (
        networks.compute_logits(features[900:]),
        networks.compute_contributions(features[900:]),
    )
    assert ((logits > 0) == (features[900:, 1] > 0)).mean() > 0.9
    assert np.abs(contributions).mean(0).argmax() == 1
    baseline = networks.compute_member_logits(torch.zeros(1, 3)).item()
    np.testing.assert_allclose(baseline + contributions.sum(1), logits, atol=0.5)


@pytest.mark.parametrize(
    ("link_count", "other_count", "expected"),
    [(499, 0, None), (600, 1100, 0), (600, 1300, None), (90_000, 80_000, 0), (90_000, 100_000, None)],
)
def test_edits_are_simulated_only_if_a_hierarchy_is_the_main_content(link_count, other_count, expected):
    entities = build_entities(["red leaf", "green leaf"])
    relations = RELATIONS.from_columns(id=["is_a", "similar"]).collect()
    metadata = ModelMetadata(entities, relations, TextFeatures.from_entities(entities))
    triples = np.repeat([[0, 0, 1], [0, 1, 1]], [link_count, other_count], 0)
    assert find_main_hierarchy(metadata, triples) == expected


def test_copies_remove_every_leaf_and_hide_every_other_link():
    entities = build_entities(["root", "whole", *(f"leaf {index}" for index in range(60))])
    relations = RELATIONS.from_columns(id=["is_a", "part_of"]).collect()
    metadata = ModelMetadata(entities, relations, TextFeatures.from_entities(entities))
    triples = np.array([[leaf, relation, relation] for leaf in range(2, 62) for relation in (0, 1)])
    simulator = EditSimulator(metadata, Facts(triples, np.ones(120, np.float32)), 0, np.random.default_rng(0))
    hidden = [simulator.build_copy(index).hidden for index in range(10)]
    all_hidden, first_hidden = np.concatenate(hidden), np.concatenate(hidden[:OTHER_RELATION_COPIES])
    assert sorted(all_hidden[all_hidden[:, 1] == 0, 0]) == list(range(2, 62))
    assert set(first_hidden[first_hidden[:, 1] == 1, 0]) == set(range(2, 62))
