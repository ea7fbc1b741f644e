"""The reranker's network, on synthetic candidates with known probabilities."""

import torch

from kgbf2.reranking.network import CandidateBatch, fit_reranker_mlp


def test_training_on_sampled_negatives_learns_the_true_probabilities():
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(3000, 120, 3, generator=generator)
    expected = torch.sigmoid(features[..., 0] + features[..., 1] - 6)
    labels = torch.rand(expected.shape, generator=generator) < expected
    batch = CandidateBatch(features, torch.zeros(3000, dtype=torch.long), torch.ones_like(labels), labels)
    network = fit_reranker_mlp(batch[:2500], batch[2500:], 1, 400, generator)
    actual = network(features, batch.relations).sigmoid()
    # A training step sees only a sample of the unlikely candidates, so check them separately.
    for mask in (expected < 0.005, expected > 0.005):
        assert 0.7 < actual[mask].sum() / expected[mask].sum() < 1.4
