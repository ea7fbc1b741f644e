"""Persistent contrastive divergence (PCD) as a PyKEEN training loop that runs the steps of `kgbf2.nn`.

It overrides protected methods of `TrainingLoop`, so pyproject.toml caps the version of PyKEEN.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pykeen.regularizers import NoRegularizer, Regularizer
from pykeen.training import NonFiniteLossError, TrainingCallback, TrainingLoop
from pykeen.training.callbacks import MultiTrainingCallback, OptimizerTrainingCallback
from pykeen.triples import CoreTriplesFactory
from pykeen.triples.weights import loss_weighter_resolver
from torch import Tensor

from kgbf2.errors import UsageError
from kgbf2.nn.batches import WeightedTriples
from kgbf2.nn.config import Bf2Config
from kgbf2.nn.devices import limit_threads
from kgbf2.nn.epoch import EpochRunner
from kgbf2.nn.parameters import GraphSpec, Parameters
from kgbf2_pykeen.model import BF2, get_training_triples
from kgbf2_pykeen.regularization import RegularizedParameters

_DEFAULT_SETTINGS = {
    "chains": None,
    "pool": None,
    "gibbs_rounds": 1,
    "sweep_every": None,
    "restart": 0.0,
    "blend": 0.0,
    "run_length": None,
    "l2_vectors": 0.0,
    "l2_operators": 0.0,
    "operator_learning_rate": None,
    "half_precision": False,
}
"""`PCDTrainingLoop._build_config` derives those that are None."""
_OPTIMIZER_STATE_KEY = "pcd"
"""The PCD state is stored in the optimizer's state, so that PyKEEN's checkpoints include it."""
_UNSUPPORTED_ARGUMENTS = (
    "label_smoothing",
    "sampler",
    "gradient_clipping_max_norm",
    "gradient_clipping_max_abs_value",
)
_LOSS_TRIPLE_COUNT, _LOSS_NEGATIVE_COUNT = 512, 256


@dataclass(frozen=True)
class _TripleLoader:
    """Replaces PyKEEN's data loader, and gives the loop access to all triples at once."""

    examples: WeightedTriples
    batch_size: int

    def __len__(self) -> int:
        return -(-len(self.examples) // self.batch_size)

    def __iter__(self) -> Iterator[Tensor]:
        yield from self.examples.triples.split(self.batch_size)


class PCDTrainingLoop(TrainingLoop[Tensor]):
    """Maximizes the joint likelihood of `BF2`, with Gibbs chains that persist between steps.

    It accepts the PCD settings of `kgbf2.nn.config.Bf2Config` in addition to the usual arguments. The
    optimizer, Adam or Adagrad, only selects kgbf2's row-wise equivalent and its learning rate. The likelihood
    is intractable, so the reported loss is the cross-entropy of a sample of tails against fixed negatives.
    """

    model: BF2

    def __init__(self, model: BF2, triples_factory: CoreTriplesFactory, **kwargs: Any) -> None:
        if not isinstance(model, BF2):
            raise UsageError(f"PCD trains only BF2. Train {type(model).__name__} with sLCWA or LCWA.")
        settings = {name: kwargs.pop(name, default) for name, default in _DEFAULT_SETTINGS.items()}
        self.settings = {name: value for name, value in settings.items() if value is not None}
        kwargs["automatic_memory_optimization"] = False
        super().__init__(model, triples_factory, **kwargs)
        self._runner: EpochRunner | None = None

    def _train(self, *args: Any, **kwargs: Any) -> list[float] | None:
        for name in _UNSUPPORTED_ARGUMENTS:
            if value := kwargs.get(name):
                raise UsageError(f"PCD does not support {name}, got {value!r}. Leave it out.")
        if len(self.model.weight_regularizers):
            raise UsageError(
                "PCD does not support append_weight_regularizer. Pass the model a regularizer instead."
            )
        try:
            return super()._train(*args, **kwargs)
        finally:
            self._runner = None

    def _load_state(self, path: str | Path, triples_factory: CoreTriplesFactory | None = None) -> Any:
        self._runner = None
        return super()._load_state(path, triples_factory)

    def _create_training_data_loader(  # type: ignore[override]
        self, triples_factory: CoreTriplesFactory, *, batch_size: int, **kwargs: Any
    ) -> _TripleLoader:
        triples = get_training_triples(triples_factory)
        weighter_hint: Any = self.loss_weighter
        weighter: Any = loss_weighter_resolver.make_safe(weighter_hint, self.loss_weighter_kwargs)
        weights = weighter.weight_triples(triples).float() if weighter else torch.ones(len(triples))
        return _TripleLoader(WeightedTriples(triples, weights), batch_size)

    def _train_epoch(  # type: ignore[override]
        self,
        batches: Any,
        callbacks: MultiTrainingCallback,
        epoch: int,
        backward: bool = True,
        **kwargs: Any,
    ) -> float:
        if not backward:
            return super()._train_epoch(batches, callbacks, epoch=epoch, backward=False, **kwargs)
        loader: _TripleLoader = getattr(batches, "iterable", batches)  # A progress bar may wrap the loader.
        runner, has_batch_hooks = self._prepare_runner(loader), _has_batch_hooks(callbacks)
        parameters, facts = runner.parameters, runner.facts
        config = parameters.config
        (shuffled,) = facts.iter_shuffled_chunks(config.run_length, parameters.generator, len(facts))
        steps = runner.estimator.iter_steps(shuffled)
        with limit_threads((config.batch_size + config.chains) * config.dim):
            for _, batch in zip(batches, shuffled.triples.split(loader.batch_size), strict=True):
                callbacks.pre_batch()
                with torch.inference_mode():
                    next(steps)
                if has_batch_hooks:
                    self._update_model(parameters)
                    callbacks.on_batch(epoch=epoch, batch=batch, batch_loss=self._compute_loss(batch))
                callbacks.pre_step()
                callbacks.post_batch(epoch=epoch, batch=batch)
        self._update_model(parameters)
        self.optimizer.state[_OPTIMIZER_STATE_KEY] = runner.get_state()  # type: ignore[index]
        stride = -(-len(facts) // _LOSS_TRIPLE_COUNT)
        return self._compute_loss(facts.triples[::stride])

    def _process_batch(self, batch: Tensor, start: int, stop: int, *args: Any, **kwargs: Any) -> Tensor:
        triples, entity_count = batch[start:stop].to(self.device), self.model.num_entities
        negatives = torch.arange(
            0, entity_count, -(-entity_count // _LOSS_NEGATIVE_COUNT), device=self.device
        )
        with torch.no_grad():
            positive_scores = self.model.score_hrt(triples)
            negative_scores = self.model.score_t(triples[:, :2], tails=negatives)
        negative_scores.masked_fill_(triples[:, 2:] == negatives, -torch.inf)
        return -torch.cat([positive_scores, negative_scores], 1).log_softmax(1)[:, 0].mean()

    @staticmethod
    def _get_batch_size(batch: Tensor) -> int:
        return len(batch)

    def _slice_size_search(self, **kwargs: Any) -> int:
        raise MemoryError("A PCD step cannot be sliced. Lower batch_size, chains or pool.")

    def _update_model(self, parameters: Parameters) -> None:
        self.model.set_parameter_tables(parameters.vectors.read_rows(), parameters.operators.read_rows())

    def _compute_loss(self, triples: Tensor) -> float:
        if not (loss := self._process_batch(triples, 0, len(triples))).isfinite():
            raise NonFiniteLossError(
                f"Training diverged: the loss is {float(loss)}. Lower the learning rate."
            )
        return float(loss)

    def _prepare_runner(self, loader: _TripleLoader) -> EpochRunner:
        """Return a runner with the model's current weights, rebuilt after a checkpoint or a config change."""
        config, model = self._build_config(loader.batch_size), self.model
        if self._runner is None or self._runner.parameters.config != config:
            generator = torch.Generator(self.device).manual_seed(int(torch.randint(1 << 62, ())))
            graph_spec = GraphSpec(model.num_entities, model.num_relations)
            parameters = (
                RegularizedParameters(graph_spec, config, generator, regularizer)
                if (regularizer := self._get_regularizer())
                else Parameters(graph_spec, config, generator)
            )
            self._runner = EpochRunner(parameters, loader.examples)
            state = self._runner.get_state()
            saved = self.optimizer.state.get(_OPTIMIZER_STATE_KEY, {})  # type: ignore[call-overload]
            compatible = {name: tensor for name, tensor in saved.items() if tensor.shape == state[name].shape}
            self._runner.load_state(state | compatible)
        tables = self._runner.parameters.vectors, self._runner.parameters.operators
        for table, weights in zip(tables, model.get_parameter_tables(), strict=True):
            # Add the difference, because under lazy Adam `values` includes each row's pending momentum.
            table.values += weights - table.read_rows()
        return self._runner

    def _get_regularizer(self) -> Regularizer | None:
        """Return the regularizer of the model's representations, which all have the same one."""
        regularizer: Regularizer | None = self.model.entity_representations[0].regularizer
        return None if isinstance(regularizer, NoRegularizer) else regularizer

    def _build_config(self, batch_size: int) -> Bf2Config:
        optimizer_class, group = type(self.optimizer), self.optimizer.param_groups[0]
        if optimizer_class not in (torch.optim.Adam, torch.optim.Adagrad):
            raise UsageError(
                f"PCD cannot use the optimizer {optimizer_class.__name__}. Choose Adam or Adagrad."
            )
        for name, default in optimizer_class([torch.zeros(1)]).defaults.items():
            if name not in ("lr", "fused", "foreach") and group[name] != default:
                raise UsageError(f"PCD uses only the optimizer's lr. Leave out {name}={group[name]!r}.")
        is_adam = optimizer_class is torch.optim.Adam
        chain_count = self.settings.get("chains", max(1, batch_size // 8))
        defaults = {
            "estimator": "pcd",
            "optimiser": "adam" if is_adam else "adagrad",
            "learning_rate": group["lr"],
            "operator_learning_rate": group["lr"] / (1 if is_adam else 5),
            "batch_size": batch_size,
            "run_length": max(1, batch_size // 8),
            "chains": chain_count,
            "sweep_every": max(1, 1024 // max(1, chain_count)),
            # A Gibbs step over sources applies every operator to every sampled entity.
            "pool": min(max(4096 // self.model.num_relations, 32), 256),
            # A regularizer must see no padding rows, and its autograd pass is not part of a CUDA graph.
            "steps": "plain" if self._get_regularizer() else "auto",
        }
        return self.model.build_config(**defaults | self.settings)


def _has_batch_hooks(callback: TrainingCallback) -> bool:
    """Return whether `callback` needs current weights after each step, which costs a copy of the model."""
    if isinstance(callback, MultiTrainingCallback):
        return any(map(_has_batch_hooks, callback.callbacks))
    hooks = ("pre_batch", "on_batch", "pre_step", "post_batch")
    has_override = any(getattr(type(callback), hook) is not getattr(TrainingCallback, hook) for hook in hooks)
    return has_override and not isinstance(callback, OptimizerTrainingCallback)
