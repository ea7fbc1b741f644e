"""The sparse feature kernels, against dense matrix algebra on small random graphs."""

import numpy as np
import polars as pl
import pytest

from kgbf2.graph.schema import RELATIONS
from kgbf2.graph.vocabulary import get_unique_rows
from kgbf2.models.metadata import ModelMetadata, to_metadata_rows
from kgbf2.models.protocol import Facts
from kgbf2.reranking.features.collaborative import CollaborativeFeatures
from kgbf2.reranking.features.mentions import MentionFeatures
from kgbf2.reranking.features.protocol import FeatureContext
from kgbf2.reranking.features.typed_paths import LINK, SIMILAR_HEAD, SIMILAR_TAIL, TypedPathFeatures

ENTITY_COUNT, RELATION_COUNT = 30, 3
ENTITIES = np.arange(ENTITY_COUNT)
ALL_PAIRS = np.tile(ENTITIES, (ENTITY_COUNT, 1))


def build_context(triples, entity_count=ENTITY_COUNT, **fields):
    entities = to_metadata_rows(pl.DataFrame({"id": [f"e{index}" for index in range(entity_count)]}))
    metadata = ModelMetadata(
        entities, RELATIONS.from_columns(id=["a", "b", "c"]).collect(), target_relations=["a"]
    )
    return FeatureContext(metadata, get_unique_rows(triples), **fields)


@pytest.fixture(scope="module")
def triples():
    rows = np.random.default_rng(0).integers([ENTITY_COUNT, RELATION_COUNT, ENTITY_COUNT], size=(200, 3))
    return rows[rows[:, 0] != rows[:, 2]]


@pytest.fixture(scope="module")
def adjacency(triples):
    """[directed relation, anchor, answer]"""
    forward = np.zeros((RELATION_COUNT, ENTITY_COUNT, ENTITY_COUNT))
    forward[triples[:, 1], triples[:, 0], triples[:, 2]] = 1
    return np.concatenate([forward, forward.transpose(0, 2, 1)])


def compute_cosines(attributes):
    """Return the TF-IDF cosines between the rows of the binary `attributes`, with a zero diagonal."""
    vectors = attributes * np.log1p(attributes.any(1).sum() / attributes.sum(0).clip(1))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
    return vectors @ vectors.T * (1 - np.eye(len(vectors)))


@pytest.mark.parametrize("relation", [0, 4])
def test_collaborative_features_match_dense_products(triples, adjacency, relation):
    provider = CollaborativeFeatures(build_context(triples))
    features = provider.compute_features(ENTITIES, relation, ALL_PAIRS)
    actual = dict(zip(provider.feature_names, features.transpose(2, 0, 1), strict=True))
    attributes, answers = np.hstack(adjacency), adjacency[relation]
    cosines, is_new = compute_cosines(attributes), (answers == 0) & (ENTITIES[:, None] != ALL_PAIRS)
    # A rule's support excludes the anchor, and has a prior of 3.
    has_relation = answers.any(1)
    supports = (has_relation @ attributes - has_relation[:, None]) + 3
    confidences = (attributes / supports)[:, :, None] * (attributes.T @ answers)
    expected = {
        "log_anchor_max_similarity": (cosines[:, :, None] * answers).max(1) + 1e-2,
        "log_anchor_cubed_similarity_sum": cosines**3 @ answers + 1e-4,
        "log_candidate_similarity_sum": answers @ cosines + 1e-2,
        "log_pair_similarity": cosines + 1e-2,
        "log_anchor_max_confidence": confidences.max(1) + 1e-2,
        "log_anchor_second_confidence": np.sort(confidences, 1)[:, -2] + 1e-2,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name][is_new], np.log(values[is_new]), atol=1e-3, err_msg=name)
    np.testing.assert_array_equal(actual["is_linked"], adjacency.any(0))

    anchor = 0
    voters = np.flatnonzero(has_relation & (cosines[anchor] > 0))
    weights = np.linalg.solve(cosines[voters][:, voters] + 2 * np.eye(len(voters)), cosines[anchor, voters])
    np.testing.assert_allclose(actual["ridge_vote"][anchor], weights @ answers[voters], atol=1e-3)
    votes = np.where(answers, 0, cosines**3 @ answers)
    proposals = provider.propose_candidates(ENTITIES, relation)[:, 0]
    np.testing.assert_allclose(votes[ENTITIES, proposals], votes.max(1), atol=1e-6)


def test_typed_paths_match_dense_products_in_both_directions(triples, adjacency):
    padding = (-1, -1)
    steps = [
        [(LINK, 1), (LINK, 5), (LINK, 2)],
        [(SIMILAR_HEAD, 1), (LINK, 0), padding],
        [(LINK, 0), (SIMILAR_TAIL, 5), padding],
    ]
    provider = TypedPathFeatures(build_context(triples), np.array(steps), np.zeros(3, int), np.ones(3))
    degree_products = adjacency.sum(2, keepdims=True) * adjacency.sum(1, keepdims=True)
    weighted, off_diagonal = adjacency * degree_products.clip(1) ** -0.4, 1 - np.eye(ENTITY_COUNT)
    expected = [
        (weighted[1] @ weighted[5] * off_diagonal) @ weighted[2],
        compute_cosines(adjacency[1]) ** 3 @ weighted[0],
        weighted[0] @ compute_cosines(adjacency[5]) ** 3,
    ]
    expected = np.stack(expected, 2) * off_diagonal[..., None]
    np.testing.assert_allclose(provider.compute_values(ENTITIES, 0, ALL_PAIRS), expected, atol=1e-5)
    backward = provider.compute_values(ENTITIES, RELATION_COUNT, ALL_PAIRS)
    np.testing.assert_allclose(backward[..., 1:], expected.transpose(1, 0, 2)[..., 1:], atol=1e-5)
    assert not provider.compute_values(ENTITIES, 1, ALL_PAIRS).any()


def test_path_selection_finds_the_planted_rule():
    """Each fact of `a` joins two entities that have the same neighbor, through `b` and `c`."""
    heads, tails, shared = np.arange(300).reshape(3, -1)
    noise = np.random.default_rng(0).integers([300, 2, 300], size=(300, 3)) + np.array([0, 1, 0])
    links = [(heads, 0, tails), (heads, 1, shared), (tails, 2, shared)]
    rows = np.concatenate([noise, *(np.stack(np.broadcast_arrays(*link), 1) for link in links)])
    provider = TypedPathFeatures.fit(build_context(rows, 300), None, 0, np.random.default_rng(0))
    link_paths = [path for path in provider.steps.tolist() if all(kind <= LINK for kind, _ in path)]
    assert link_paths[0] == [[LINK, 1], [LINK, 5], [-1, -1]]


def test_mention_features_count_shared_and_unexplained_documents():
    """Entity 0 has the known answer 1, which document 0 mentions."""
    mentions = np.array([[0, 0, 2, 1], [0, 1, 1, 1], [1, 0, 2, 0], [2, 0, 4, 0], [2, 1, 1, 1], [3, 2, 1, 1]])
    context = build_context(np.array([[0, 0, 1]]), mentions=mentions)
    provider = MentionFeatures.fit(context, Facts(context.facts, np.ones(1, np.float32)), 0, None)
    features = provider.compute_features(np.array([0]), 0, np.array([[2, 3]]))[0]
    actual = dict(zip(provider.feature_names, np.exp(features.T) - 1e-2, strict=True))
    expected = {"count_sum": 2, "count_new_sum": 1, "lead_sum": 1, "fraction_sum": 2 / 8 * 4 / 8 + 1 / 4}
    for name, value in expected.items():
        np.testing.assert_allclose(actual[f"log_{name}"], [value, 0], atol=1e-5)
    assert provider.propose_candidates(np.array([0]), 0)[0, :3].tolist() == [2, 1, -1]
