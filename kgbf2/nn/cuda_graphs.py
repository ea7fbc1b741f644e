"""Training steps as CUDA graphs, which replace about a hundred kernel launches per step with one."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from kgbf2.nn.batches import WeightedTriples

log = logging.getLogger(__name__)

StepFunction = Callable[[WeightedTriples], None]
_WARMUP_STEPS = 3
"""Libraries select kernels and allocate workspaces in their first calls, which must not be captured."""
_VERIFIED_STEPS = 3
_TOLERANCE = 0.01
"""The largest accepted distance between a replayed and an eager step, as a fraction of the step's length."""


class NoiseSource:
    """The uniform random numbers of a training step, which may call `sample` at most once.

    A CUDA graph reads them from a buffer that is filled before each replay, so it needs no generator state.
    """

    def __init__(self, generator: torch.Generator) -> None:
        self.generator = generator
        self.last_count = 0
        """The `count` of the latest call of `sample`."""
        self._buffer: Tensor | None = None

    def sample(self, count: int) -> Tensor:
        """Return `count` numbers in [0, 1)."""
        self.last_count = count
        if self._buffer is not None:
            return self._buffer
        return torch.rand(count, generator=self.generator, device=self.generator.device)

    @contextmanager
    def read_from(self, buffer: Tensor) -> Iterator[None]:
        """Make `sample` return `buffer`, and leave the generator unchanged."""
        self._buffer = buffer
        try:
            yield
        finally:
            self._buffer = None


@dataclass
class _CapturedStep:
    """A CUDA graph and its input buffers."""

    batch: WeightedTriples
    noise: Tensor
    replay: Callable[[], object]


class GraphedStep:
    """Captures `step` once per batch size, and replays the graph on later calls.

    A replay repeats kernels and runs no Python. `step` must therefore update only the tensors `state`, in
    place, and none of its shapes may depend on the data. The first replays of each graph are compared with
    eager steps. If they differ, or if capture fails, all later steps are eager and no step is lost.
    """

    def __init__(self, step: StepFunction, state: Sequence[Tensor], noise_source: NoiseSource) -> None:
        self._step, self._state, self._noise_source = step, state, noise_source
        self._call_counts = Counter[int]()
        self._noise_counts: dict[int, int] = {}
        self._graphs: dict[int, _CapturedStep] = {}
        self._is_enabled = True

    def __call__(self, batch: WeightedTriples) -> None:
        batch_size = len(batch)
        self._call_counts[batch_size] += 1
        replay_number = self._call_counts[batch_size] - _WARMUP_STEPS
        if self._is_enabled and replay_number == 1:
            self._capture_step(batch)
        if not self._is_enabled or replay_number < 1:
            self._step(batch)
            self._noise_counts[batch_size] = self._noise_source.last_count
            return
        graph = self._graphs[batch_size]
        graph.batch.triples.copy_(batch.triples)
        graph.batch.weights.copy_(batch.weights)
        if len(graph.noise):
            graph.noise.uniform_(generator=self._noise_source.generator)
        if replay_number > _VERIFIED_STEPS:
            graph.replay()
        else:
            self._verify_replay(graph)

    def _capture_step(self, batch: WeightedTriples) -> None:
        inputs = WeightedTriples(batch.triples.clone(), batch.weights.clone())
        noise = torch.empty(self._noise_counts[len(batch)], device=batch.triples.device)
        try:
            with self._noise_source.read_from(noise):
                replay = capture_graph(lambda: self._step(inputs), noise.device)
        except RuntimeError as error:
            self._disable_graphs(f"capture failed ({str(error).splitlines()[0]})")
        else:
            self._graphs[len(batch)] = _CapturedStep(inputs, noise, replay)

    def _verify_replay(self, graph: _CapturedStep) -> None:
        """Take one step both ways from the same state, and keep the eager result."""
        # One copy of the state is enough: it holds the old values first, and then the replayed ones.
        copies = [tensor.clone() for tensor in self._state]
        graph.replay()
        step_lengths = list(map(_compute_distance, self._state, copies))
        for index, tensor in enumerate(self._state):
            old_values, copies[index] = copies[index], tensor.clone()
            tensor.copy_(old_values)
        with self._noise_source.read_from(graph.noise):
            self._step(graph.batch)
        errors = list(map(_compute_distance, self._state, copies))
        if not (torch.stack(errors) <= _TOLERANCE * torch.stack(step_lengths)).all():
            self._disable_graphs("a replayed step differs from an eager one")

    def _disable_graphs(self, reason: str) -> None:
        log.warning("Training continues without CUDA graphs, which is slower: %s.", reason)
        self._is_enabled = False
        self._graphs.clear()


def _compute_distance(left: Tensor, right: Tensor) -> Tensor:
    distance: Tensor = torch.linalg.vector_norm((left - right).float())
    return distance


def capture_graph(function: Callable[[], None], device: torch.device) -> Callable[[], object]:
    """Capture the kernels of `function` without executing them, and return a function that replays them."""
    graph = torch.cuda.CUDAGraph()
    # After a failed capture, `torch.cuda.graph` would leave its stream current.
    with torch.cuda.device(device), torch.cuda.stream(torch.cuda.Stream(device)):
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            function()
        finally:
            graph.capture_end()
    return graph.replay
