"""Fixed-shape steps and CUDA graph replay, tested on a CPU, and the state of `EpochRunner`."""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from kgbf2.nn import cuda_graphs
from kgbf2.nn.bags import WordBags
from kgbf2.nn.batches import WeightedTriples
from kgbf2.nn.config import PAPER_CONFIG, Bf2Config
from kgbf2.nn.epoch import EpochRunner
from kgbf2.nn.parameters import GraphSpec, Parameters

CONFIGS = {
    "default": Bf2Config(),
    "weight_decay": Bf2Config(l2_operators=0.1, tied=False),
    "pcd": Bf2Config(estimator="pcd", chains=16, restart=0.5, blend=1),
    "paper": replace(PAPER_CONFIG, sweep_every=4),
}
aten = torch.ops.aten
SYNCHRONIZING_OPERATIONS = {aten._local_scalar_dense, aten.lift_fresh, aten.bincount, aten.masked_select}


def build_runner(config_name, step_mode, device="cpu", seed=1):
    """Return a runner on fixed random data that has words, encodings, text edges and false triples."""
    generator = torch.Generator().manual_seed(0)
    triples = torch.randint(90, (330, 3), generator=generator) % torch.tensor([90, 30, 90])
    starts = (torch.arange(91) % 4).cumsum(0)
    words = torch.randint(12, (starts[-1],), generator=generator)
    graph_spec = GraphSpec(
        entity_count=90,
        relation_count=30,
        text_relations=[0],
        co_occurrence_relation=0,
        bags=WordBags(starts, words, torch.rand(len(words), generator=generator)),
        word_count=12,
        encodings=torch.randn(90, 3, generator=generator),
    )
    config = replace(
        CONFIGS[config_name],
        dim=7,
        batch_size=24,
        run_length=8,
        pool=16,
        half_precision=False,
        steps=step_mode,
    )
    weights = torch.where(torch.arange(330) % 9 + (triples[:, 1] == 0) == 0, -1.0, 1.0)
    parameters = Parameters(graph_spec, config, torch.Generator(device).manual_seed(seed))
    return EpochRunner(parameters, WeightedTriples(triples, weights))


def train_tables(runner, epochs=1):
    """Train for `epochs`, and return a copy of each parameter table."""
    for _ in range(epochs):
        list(runner.iter_steps())
    return {name: table.read_rows().clone() for name, table in runner.parameters.get_tables().items()}


class FakeCudaGraph(TorchDispatchMode):
    """Records operations, and replays them with the Python scalars of the recording, as a CUDA graph does."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.overloadpacket in (aten.index, aten.index_put_):
            assert all(index is None or index.dtype != torch.bool for index in args[1])
        else:
            assert torch.Tag.dynamic_output_shape not in operation.tags, operation
        assert operation.overloadpacket not in SYNCHRONIZING_OPERATIONS, operation
        result = operation(*args, **(kwargs or {}))
        self.calls.append((operation, args, kwargs or {}, result))
        return result

    def replay_calls(self):
        outputs = {}  # From the id of a recorded tensor to its value in this replay.
        for operation, args, kwargs, recorded_result in self.calls:
            args, kwargs = tree_map(lambda value: outputs.get(id(value), value), (args, kwargs))
            result = operation(*args, **kwargs)
            outputs.update(zip(map(id, list_tensors(recorded_result)), list_tensors(result), strict=True))


def record_graph(function, runner):
    """Return a `FakeCudaGraph` of `function`. Like a real capture, this leaves `runner` unchanged."""
    estimator = getattr(runner.estimator, "_conditional_estimator", None) or runner.estimator
    state = [*runner.parameters.get_state().values(), getattr(estimator, "_offset", torch.empty(0))]
    copies = [tensor.clone() for tensor in state]
    with FakeCudaGraph() as graph:
        function()
    for tensor, copy in zip(state, copies, strict=True):
        tensor.copy_(copy)
    return graph


def list_tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


@pytest.mark.parametrize("config_name", CONFIGS)
def test_fixed_shape_steps_match_eager_steps(config_name):
    fixed, eager = (train_tables(build_runner(config_name, mode)) for mode in ("fixed", "plain"))
    torch.testing.assert_close(fixed, eager, atol=2e-3, rtol=0)


@pytest.mark.parametrize("config_name", CONFIGS)
def test_captured_step_never_synchronizes_and_keeps_no_python_state(config_name, monkeypatch, caplog):
    runner, graphs = build_runner(config_name, "replayed"), []

    def capture_graph(function, device):
        graphs.append(record_graph(function, runner))
        return graphs[-1].replay_calls

    monkeypatch.setattr(cuda_graphs, "capture_graph", capture_graph)
    torch.testing.assert_close(train_tables(runner, 2), train_tables(build_runner(config_name, "fixed"), 2))
    assert 1 <= len(graphs) <= 4
    assert not caplog.records


@pytest.mark.parametrize("config_name", ["default", "paper"])
@pytest.mark.parametrize("fault", ["capture fails", "no effect", "last kernels are lost", "stale inputs"])
def test_faulty_graph_is_replaced_by_eager_steps(config_name, fault, monkeypatch, caplog):
    runner = build_runner(config_name, "replayed")

    def capture_graph(function, device):
        if fault == "capture fails":
            raise RuntimeError("operation not permitted when stream is capturing")
        graph = record_graph(function, runner)
        if fault == "stale inputs":
            operation, (triples, *args), kwargs, result = graph.calls[0]
            graph.calls[0] = operation, (triples.clone(), *args), kwargs, result
        else:
            del graph.calls[0 if fault == "no effect" else -2 :]
        return graph.replay_calls

    monkeypatch.setattr(cuda_graphs, "capture_graph", capture_graph)
    expected = train_tables(build_runner(config_name, "fixed"), 2)
    torch.testing.assert_close(train_tables(runner, 2), expected, atol=0, rtol=0)
    assert "continues without CUDA graphs" in caplog.text


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("config_name", CONFIGS)
def test_cuda_graphs_match_eager_steps(config_name, caplog):
    replayed, eager = (
        train_tables(build_runner(config_name, mode, "cuda")) for mode in ("replayed", "plain")
    )
    torch.testing.assert_close(replayed, eager, atol=2e-3, rtol=0)
    assert not caplog.records


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_step_that_cannot_be_captured_runs_eagerly(caplog):
    total = torch.zeros((), device="cuda")

    def add_weights(batch):
        total.add_(batch.weights.sum().item())

    step = cuda_graphs.GraphedStep(add_weights, [total], cuda_graphs.NoiseSource(torch.Generator("cuda")))
    for weight in range(10):
        step(WeightedTriples(torch.zeros(1, 3), torch.tensor([float(weight)])).to(total.device))
    assert total == 45
    assert "capture failed" in caplog.text
    assert torch.cuda.current_stream() == torch.cuda.default_stream()


@pytest.mark.parametrize("config_name", CONFIGS)
def test_load_state_reproduces_later_epochs_exactly(config_name):
    original, restored = build_runner(config_name, "plain"), build_runner(config_name, "plain", seed=2)
    train_tables(original)
    restored.load_state(original.get_state())
    torch.testing.assert_close(train_tables(restored, 2), train_tables(original, 2), atol=0, rtol=0)


@pytest.mark.parametrize("count", [5, 64, 333])
def test_shuffle_yields_each_example_once_and_runs_rarely_mix_relations(count):
    triples = torch.arange(count)[:, None] % torch.tensor([count, 3, count])
    examples = WeightedTriples(triples, torch.arange(count))
    (chunk,) = examples.iter_shuffled_chunks(8, torch.Generator().manual_seed(0), 1000)
    assert chunk.triples[:, 0].equal(chunk.weights) and chunk.weights.sort().values.equal(torch.arange(count))
    assert sum(len(run.triples[:, 1].unique()) > 1 for run in chunk.split(8)) <= 3
