"""The samplers and gradients, compared with the enumerated distribution of a tiny vocabulary."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import one_hot

from kgbf2.nn import sampling
from kgbf2.nn.bags import WordBags
from kgbf2.nn.batches import MISSING, RELATION, SOURCE, TARGET, WeightedTriples
from kgbf2.nn.config import Bf2Config
from kgbf2.nn.energy import compute_log_partition
from kgbf2.nn.epoch import EpochRunner
from kgbf2.nn.estimators import ConditionalEstimator, PcdEstimator
from kgbf2.nn.parameters import GraphSpec, Parameters

ENTITY_COUNT, RELATION_COUNT = 5, 3
BASE_CONFIG = Bf2Config(dim=3, beta=2, tied=False, reciprocal=False, half_precision=False, own_dropout=0)
FACTS = torch.tensor([[0, 0, 1], [1, 0, 2], [3, 1, 0], [4, 2, 4], [2, 1, 3], [0, 0, 1]])
WEIGHTS = torch.tensor([1, 2, 1, 0.5, 1, 1])
WORD_WEIGHTS = torch.tensor([[0.6, 0.8], [1, 0], [0, 0], [0, 1], [0.8, 0.6]])
ENCODINGS = torch.linspace(-1, 1, 2 * ENTITY_COUNT).view(ENTITY_COUNT, 2).sin()


def build_parameters(with_text=False, **overrides):
    """Return random parameters whose tables accumulate gradients in `table.gradient` and never change."""
    graph_spec = GraphSpec(ENTITY_COUNT, RELATION_COUNT)
    if with_text:
        starts = torch.tensor([0, 2, 3, 3, 4, 6])
        bags = WordBags(starts, WORD_WEIGHTS.nonzero()[:, 1], WORD_WEIGHTS[WORD_WEIGHTS > 0])
        graph_spec = replace(graph_spec, bags=bags, word_count=2, encodings=ENCODINGS)
    generator = torch.Generator().manual_seed(1)
    parameters = Parameters(graph_spec, replace(BASE_CONFIG, **overrides), generator)
    for table in parameters.get_tables().values():
        table.values[..., :-1] = 0.6 * torch.randn(table.values[..., :-1].shape, generator=generator)
        table.gradient = torch.zeros_like(table.values)
        table.apply_gradient = lambda rows, gradient, table=table: table.gradient.index_add_(
            0, rows, gradient
        )
    return parameters


def compute_reference_scores(parameters):
    """Return −β · energy [source, relation, target] by the paper's formulas, and its autograd leaves."""
    leaves = {name: table.values.clone().requires_grad_() for name, table in parameters.get_tables().items()}
    sources, targets = leaves["own"][:ENTITY_COUNT, :-1], leaves["own"][-ENTITY_COUNT:, :-1]
    if parameters.bags:
        text_embeddings = (WORD_WEIGHTS @ leaves["words"] + ENCODINGS @ leaves["projection"])[:, :-1]
        sources, targets = sources + text_embeddings, targets + text_embeddings
    sources, targets = (torch.cat([table, torch.ones(ENTITY_COUNT, 1)], 1) for table in (sources, targets))
    queries = torch.einsum("si,rij->srj", sources, leaves["operators"])
    operator_norms = leaves["operators"].flatten(1).norm(dim=1)
    norms = {
        "dot": 1,
        "cosine": queries.norm(dim=2)[..., None] * targets.norm(dim=1),
        "frobenius": sources.norm(dim=1)[:, None, None] * operator_norms[:, None] * targets.norm(dim=1),
    }
    return parameters.config.beta * (queries @ targets.T) / norms[parameters.config.energy], leaves


def compute_fact_loss(log_probabilities, reciprocal):
    """Return the weighted negative log-likelihood of `FACTS`, in both directions if `reciprocal`."""
    sources, relations, targets = FACTS.T
    log_likelihood = log_probabilities[sources, relations, targets]
    if reciprocal:
        log_likelihood = log_likelihood + log_probabilities[targets, relations + RELATION_COUNT, sources]
    return -log_likelihood @ WEIGHTS


def assert_gradients_match(parameters, loss, leaves, tolerance):
    loss.backward()
    for name, table in parameters.get_tables().items():
        if table.values.numel():
            expected = leaves[name].grad
            expected[..., -1] = 0
            assert expected.norm() > 0.01
            assert (table.gradient - expected).norm() <= tolerance * expected.norm(), name


def compute_frequencies(triples, shape):
    cells = (triples[:, 0] * shape[1] + triples[:, 1]) * shape[2] + triples[:, 2]
    return cells.bincount(minlength=shape.numel()).view(shape) / len(triples)


@pytest.mark.parametrize(("energy", "pool"), [("cosine", 2), ("dot", 100), ("frobenius", 100)])
def test_gibbs_chains_converge_to_the_joint_distribution(energy, pool, monkeypatch):
    monkeypatch.setattr(sampling, "RELATION_POOL_SIZE", pool)
    parameters = build_parameters(energy=energy, pool=pool, beta=1 if energy == "dot" else 3)
    scores, _ = compute_reference_scores(parameters)
    expected = scores.detach().flatten().softmax(0).view_as(scores)
    # Chains that share proposals are correlated, so the average is also over sweeps.
    chains, samples = torch.zeros(100, 3, dtype=torch.long), []
    for _ in range(3000 if pool == 2 else 400):
        samples.append(chains := sampling.run_gibbs_sweep(parameters, chains))
    total_variation = (
        compute_frequencies(torch.cat(samples[30:]), expected.shape) - expected
    ).abs().sum() / 2
    assert total_variation < 0.035 < 0.15 < (expected - expected.mean()).abs().sum() / 2


@pytest.mark.parametrize("element", [SOURCE, RELATION, TARGET])
def test_gibbs_step_samples_the_conditional_distribution(element):
    parameters, triple = build_parameters(tied=True, reciprocal=True, beta=4), [3, 4, 1]
    samples = sampling.resample_element(parameters, torch.tensor(triple).repeat(20_000, 1), element)
    scores, _ = compute_reference_scores(parameters)
    expected = scores[(*triple[:element], slice(None), *triple[element + 1 :])].softmax(0)
    frequencies = one_hot(samples[:, element], len(expected)).float().mean(0)
    torch.testing.assert_close(frequencies, expected, atol=0.012, rtol=0)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"energy": "dot", "beta": 0.7},
        {"energy": "frobenius"},
        {"tied": True, "reciprocal": True, "with_text": True},
    ],
)
def test_pcd_estimates_the_gradient_of_the_joint_likelihood(overrides):
    parameters = build_parameters(chains=40_000, gibbs_rounds=12, **overrides)
    list(PcdEstimator(parameters).iter_steps(WeightedTriples(FACTS, WEIGHTS)))
    scores, leaves = compute_reference_scores(parameters)
    loss = compute_fact_loss(scores - scores.logsumexp((0, 1, 2)), parameters.config.reciprocal)
    assert_gradients_match(parameters, loss, leaves, 0.03)


@pytest.mark.parametrize("element", [SOURCE, RELATION, TARGET])
def test_imputation_estimates_the_gradient_of_the_marginal_likelihood(element):
    copy_count = 30_000
    parameters = build_parameters(
        estimator="pcd", chains=200_000, gibbs_rounds=6, batch_size=copy_count * len(FACTS)
    )
    incomplete_facts = FACTS.clone()
    incomplete_facts[:, element] = MISSING
    examples = WeightedTriples(
        incomplete_facts.repeat(copy_count, 1), WEIGHTS.repeat(copy_count) / copy_count
    )
    list(EpochRunner(parameters, examples).iter_steps())
    scores, leaves = compute_reference_scores(parameters)
    log_marginals = scores.logsumexp(element) - scores.logsumexp((0, 1, 2))
    observed = tuple(FACTS[:, column] for column in range(3) if column != element)
    assert_gradients_match(parameters, -log_marginals[observed] @ WEIGHTS, leaves, 0.04)


@pytest.mark.parametrize("energy", ["cosine", "dot", "frobenius"])
@pytest.mark.parametrize(("tied", "reciprocal"), [(True, True), (False, True), (True, False)])
def test_conditional_gradient_is_exact_if_all_entities_are_negatives(energy, tied, reciprocal):
    parameters = build_parameters(with_text=True, energy=energy, tied=tied, reciprocal=reciprocal)
    ConditionalEstimator(parameters).train_step(WeightedTriples(FACTS, WEIGHTS))
    scores, leaves = compute_reference_scores(parameters)
    assert_gradients_match(parameters, compute_fact_loss(scores.log_softmax(2), reciprocal), leaves, 1e-4)


def test_sampled_gradient_of_a_large_pool_averages_to_the_exact_gradient():
    generator, repeats = torch.Generator().manual_seed(0), 300
    queries, keys = (torch.randn(count, 4, generator=generator, requires_grad=True) for count in (40, 600))
    weights, scores = torch.randn(40, generator=generator), queries @ keys.T
    excluded = torch.where(torch.arange(40) % 2 == 0, scores.argmax(1), -1)
    expected_logs = scores.masked_fill(torch.arange(600) == excluded[:, None], -torch.inf).logsumexp(1)
    expected_gradients = torch.autograd.grad(expected_logs @ weights, (queries, keys))

    # Each copy of a query gets other samples.
    logs, backward = compute_log_partition(
        queries.detach().repeat_interleave(repeats, 0),
        keys.detach(),
        excluded.repeat_interleave(repeats),
        torch.float32,
        torch.inf,
    )
    query_gradient, key_gradient = backward(weights.repeat_interleave(repeats) / repeats)
    torch.testing.assert_close(logs[::repeats], expected_logs)
    assert not query_gradient[0].allclose(query_gradient[1])
    actual_gradients = query_gradient.view(40, repeats, 4).sum(1), key_gradient
    for actual, expected in zip(actual_gradients, expected_gradients, strict=True):
        assert (actual - expected).norm() < 0.03 * expected.norm()


def test_false_triples_have_the_gradient_of_the_odds_loss():
    parameters, signs = build_parameters(), torch.tensor([1, -1, 1, -1, -1, 1])
    ConditionalEstimator(parameters).train_step(WeightedTriples(FACTS, signs * WEIGHTS))
    scores, leaves = compute_reference_scores(parameters)
    probabilities = scores.softmax(2)[tuple(FACTS.T)]
    losses = torch.where(signs > 0, -probabilities.log(), (30 * probabilities / (1 - probabilities)).log1p())
    assert_gradients_match(parameters, losses @ WEIGHTS, leaves, 1e-4)
