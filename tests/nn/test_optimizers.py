"""The optimizers, the cost of a training step, and regularization."""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kgbf2.nn import optimizers
from kgbf2.nn.batches import WeightedTriples
from kgbf2.nn.config import PAPER_CONFIG, Bf2Config
from kgbf2.nn.epoch import EpochRunner
from kgbf2.nn.optimizers import DenseAdam, LazyRowAdam
from kgbf2.nn.parameters import GraphSpec, Parameters


@pytest.mark.parametrize("use_private_kernel", [True, False])
def test_lazy_and_dense_adam_match_torch(use_private_kernel, monkeypatch):
    if not use_private_kernel:
        monkeypatch.setattr(optimizers, "_has_fused_adam_kernel", lambda: False)
    generator = torch.Generator().manual_seed(0)
    initial_values = torch.randn(60, 4, generator=generator)
    reference = initial_values.clone().requires_grad_()
    adam, lazy, dense = (
        torch.optim.Adam([reference], 0.01),
        LazyRowAdam(initial_values, 0.01),
        DenseAdam(initial_values.clone(), 0.01),
    )
    row_probabilities = 1 / torch.arange(1, 61) ** 1.5  # Some rows have no gradient for hundreds of steps.
    for _ in range(800):
        rows, gradient = (
            row_probabilities.multinomial(3, True, generator=generator),
            torch.randn(3, 4, generator=generator),
        )
        values, update = lazy.gather_rows(rows)
        torch.testing.assert_close(values, reference.detach()[rows], atol=2e-3, rtol=0)
        reference.grad = torch.zeros_like(initial_values).index_add_(0, rows, gradient)
        update(gradient)
        dense.apply_gradient(reference.grad)
        adam.step()
    assert (reference - initial_values).abs().mean() > 0.1
    torch.testing.assert_close(lazy.read_rows(), reference.detach(), atol=2e-3, rtol=0)
    torch.testing.assert_close(dense.read_rows(), reference.detach())


class MaxResultSizeTracker(TorchDispatchMode):
    """Records the size of the largest result of any operation, except views and indexed updates."""

    size = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and not (
            operation.is_view or operation.__name__.split(".")[0] in INDEXED_UPDATES
        ):
            self.size = max(self.size, result.numel())
        return result


INDEXED_UPDATES = ("index_add_", "index_copy_", "index_fill_")


@pytest.mark.parametrize(
    "config", [replace(PAPER_CONFIG, sweep_every=2), Bf2Config(), Bf2Config(estimator="pcd", chains=32)]
)
def test_step_cost_does_not_scale_with_the_vocabulary(config):
    entity_count, generator = 200_000, torch.Generator().manual_seed(0)
    config = replace(config, dim=7, batch_size=32, pool=32)
    triples = torch.randint(entity_count, (640, 3), generator=generator) % torch.tensor(
        [entity_count, 3, entity_count]
    )
    steps = EpochRunner(
        Parameters(GraphSpec(entity_count, 3), config, generator), WeightedTriples(triples, torch.ones(640))
    ).iter_steps()
    next(steps)
    with MaxResultSizeTracker() as tracker:
        assert len(list(steps)) == 19
    assert 32 * 8 <= tracker.size < entity_count / 20


def test_paper_config_freezes_the_text_operator_and_decays_the_others():
    generator = torch.Generator().manual_seed(0)
    graph_spec = GraphSpec(10, 3, text_relations=[0], co_occurrence_relation=0)
    parameters = Parameters(graph_spec, replace(PAPER_CONFIG, dim=4, chains=1, l2_operators=1e4), generator)
    before = parameters.operators.values.clone()
    runner = EpochRunner(parameters, WeightedTriples(torch.tensor([[0, 0, 1], [1, 1, 2]]), torch.ones(2)))
    for _ in range(8):
        list(runner.iter_steps())
    after = parameters.operators.values
    assert after[0].equal(torch.eye(5))
    assert after[1:, :4, :4].norm() < 0.6 * before[1:, :4, :4].norm()
    assert after[..., -1].equal(before[..., -1])
    assert parameters.vectors.read_rows()[:, -1].eq(1).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("config", [PAPER_CONFIG, Bf2Config(), Bf2Config(estimator="pcd")])
def test_training_on_a_gpu_fits_a_cycle_graph(config):
    config = replace(config, dim=31, learning_rate=0.05)
    cycle = torch.stack([torch.arange(30), torch.zeros(30, dtype=torch.long), torch.arange(30).roll(1)], 1)
    parameters = Parameters(GraphSpec(30, 1), config, torch.Generator("cuda").manual_seed(0))
    runner = EpochRunner(parameters, WeightedTriples(cycle, torch.ones(30)))
    for _ in range(200):
        list(runner.iter_steps())
    vectors = torch.nn.functional.normalize(parameters.vectors.read_rows()).cpu()
    scores = vectors[:30] @ parameters.operators.values[0].cpu() @ vectors[-30:].T
    assert (scores.fill_diagonal_(-torch.inf).topk(3).indices == cycle[:, 2:]).any(1).float().mean() > 0.8
