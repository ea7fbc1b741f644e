"""The partition function and the sampler of `BoltzmannDistribution`, on explicit score tables."""

import math

import pytest
import torch
from scipy.stats import chisquare

from kgbf2.nn import sampling
from kgbf2.nn.sampling import BoltzmannDistribution


def build_distribution(scores, seed=0):
    return BoltzmannDistribution(
        lambda sources, relation: scores[sources, relation],
        lambda targets, relation: scores[:, relation, targets].T,
        len(scores),
        torch.Generator().manual_seed(seed),
    )


def build_scores(entity_count, relation_count, source_std=1.0):
    """Return random scores [source, relation, target], with an offset per source and relation."""
    generator = torch.Generator().manual_seed(entity_count)
    noise = torch.randn(entity_count, relation_count, entity_count, generator=generator)
    return noise + source_std * torch.randn(entity_count, relation_count, 1, generator=generator)


def compute_masses(distribution, scores, max_scores):
    return distribution.compute_row_masses(
        torch.arange(len(scores)), torch.arange(scores.shape[1]), max_scores
    )


@pytest.mark.parametrize("shift", [0, 500, -500])
def test_exact_partition_function_equals_the_sum_over_all_triples(shift, monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_BATCH_SCORES", 1)  # Several batches.
    scores = build_scores(70, 3) + shift
    log_partition, error = compute_masses(
        build_distribution(scores), scores, math.inf
    ).estimate_log_partition()
    assert (log_partition, error) == (pytest.approx(float(scores.double().logsumexp((0, 1, 2))), abs=1e-4), 0)


def test_estimate_is_unbiased_and_its_standard_error_is_calibrated():
    scores = build_scores(200, 4, source_std=0.7)
    estimates = [
        compute_masses(build_distribution(scores, seed), scores, 200 * 4 * 60) for seed in range(300)
    ]
    assert not any(estimate.is_exact for estimate in estimates)
    log_partitions, errors = torch.tensor([estimate.estimate_log_partition() for estimate in estimates]).T
    residuals = log_partitions - scores.logsumexp((0, 1, 2))
    assert float(residuals.exp().mean()) == pytest.approx(1, abs=0.01)
    assert float(errors.square().mean().sqrt()) == pytest.approx(float(residuals.std()), rel=0.12)
    assert 0.9 < (residuals.abs() < 2 * errors).float().mean() < 0.99


def test_exact_samples_follow_the_joint_and_avoid_masked_entities(monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_BATCH_SCORES", 1)
    scores = build_scores(40, 2, source_std=0.5) / 2
    scores[..., [0, 17, 39]] = -torch.inf
    distribution = build_distribution(scores)
    triples = distribution.sample_triples(compute_masses(distribution, scores, math.inf), 200_000)
    observed = (
        torch.zeros(scores.shape).index_put_(tuple(triples.T), torch.tensor(1.0), accumulate=True).flatten()
    )
    expected = len(triples) * scores.double().flatten().softmax(0)
    assert not observed[expected == 0].any()
    assert chisquare(observed[expected > 0].double(), expected[expected > 0]).pvalue > 0.01


def test_approximate_samples_reach_sources_outside_the_subsample():
    scores = build_scores(150, 1)
    distribution = build_distribution(scores)
    sampled_masses = compute_masses(distribution, scores, 0)
    triples = distribution.sample_triples(sampled_masses, 100_000)
    assert sampled_masses.sources.shape == (1, 32)
    for column, other_axes in ((0, (1, 2)), (2, (0, 1))):
        observed, expected = (
            triples[:, column].bincount(minlength=150).double(),
            scores.double().logsumexp(other_axes),
        )
        assert chisquare(observed, len(triples) * expected.softmax(0)).pvalue > 0.01
