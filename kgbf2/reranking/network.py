"""The reranker's network, which maps a candidate's features to a logit, and its training and calibration."""

import bisect
import copy
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, relu, softplus
from torch.optim.adamw import adamw

_HIDDEN_SIZE = 64
_VALIDATION_COUNT, _MIN_STEPS = 8, 40
_HARD_COUNT, _SAMPLED_COUNT = 20, 12
"""A step uses each query's positives and hardest negatives, and a reweighted sample of the rest."""
_ADAMW_OPTIONS: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "fused": True,
    "amsgrad": False,
    "maximize": False,
}
_STORED_KEYS = {
    "feature_mean": "centre",
    "feature_std": "spread",
    "base_logit_weight": "first_guess",
    "relation_bias": "by_relation",
    "input_layer.weight": "first.weight",
    "input_layer.bias": "first.bias",
    "hidden_layer.weight": "second.weight",
    "hidden_layer.bias": "second.bias",
    "output_layer.weight": "last.weight",
    "output_layer.bias": "last.bias",
    "skip_layer.weight": "direct.weight",
}
"""The key in a model's files for each key of `RerankerMlp.state_dict`."""


@dataclass(frozen=True)
class CandidateBatch:
    """The labeled candidates of a batch of queries."""

    features: Tensor
    """[query, candidate, feature]"""
    relations: Tensor
    """[query]"""
    mask: Tensor
    """[query, candidate]: false for padding."""
    labels: Tensor
    """[query, candidate]: true for correct answers."""

    def __len__(self) -> int:
        return len(self.relations)

    def __getitem__(self, rows: Tensor | slice) -> "CandidateBatch":
        return CandidateBatch(*(tensor[rows] for tensor in vars(self).values()))

    def select_candidates(self, rows: Tensor, columns: Tensor) -> "CandidateBatch":
        """Return the queries `rows`, each with the candidates in its row of `columns` [row, k]."""
        flat_indices = (rows[:, None] * self.mask.shape[1] + columns).flatten()
        features, mask, labels = (
            tensor.flatten(0, 1).index_select(0, flat_indices).unflatten(0, columns.shape)
            for tensor in (self.features, self.mask, self.labels)
        )
        return CandidateBatch(features, self.relations[rows], mask, labels)

    def iter_chunks(self) -> Iterator["CandidateBatch"]:
        """Yield consecutive slices of the queries, which on a CPU are small enough for its cache."""
        chunk_size = max((1 << (13 if self.features.is_cpu else 19)) // self.mask.shape[1], 1)
        return (self[start : start + chunk_size] for start in range(0, len(self), chunk_size))

    @classmethod
    def concatenate(cls, batches: list["CandidateBatch"]) -> "CandidateBatch":
        fields = zip(*(vars(batch).values() for batch in batches), strict=True)
        return batches[0] if len(batches) == 1 else cls(*map(torch.cat, fields))


class RerankerMlp(nn.Module):
    """Adds a learned correction to feature 0, which is a first estimate of the candidate's logit."""

    feature_mean: Tensor
    feature_std: Tensor
    base_logit_weight: Tensor

    def __init__(self, feature_count: int, relation_count: int, hidden_size: int) -> None:
        super().__init__()
        self.register_buffer("feature_mean", torch.zeros(feature_count))
        self.register_buffer("feature_std", torch.ones(feature_count))
        self.register_buffer("base_logit_weight", torch.ones(()))
        self.relation_bias = nn.Parameter(torch.zeros(relation_count, hidden_size))
        self.input_layer = nn.Linear(feature_count, hidden_size)
        self.hidden_layer = nn.Linear(hidden_size, hidden_size // 2)
        self.output_layer = nn.Linear(hidden_size // 2, 1)
        self.skip_layer = nn.Linear(feature_count, 1, bias=False)

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Tensor]) -> "RerankerMlp":
        """Build a frozen network with the shapes, device and values of `state`."""
        feature_mean = state["feature_mean"]
        network = cls(len(feature_mean), *state["relation_bias"].shape).to(feature_mean.device)
        network.load_state_dict(state)
        return network.requires_grad_(False)

    @classmethod
    def from_stored_tensors(cls, tensors: Mapping[str, Tensor]) -> "RerankerMlp":
        """Invert `to_stored_tensors`."""
        return cls.from_state_dict({key: tensors[stored_key] for key, stored_key in _STORED_KEYS.items()})

    @classmethod
    def combine(
        cls, networks: Sequence["RerankerMlp"], weight: float, base_logit_weight: float
    ) -> "RerankerMlp":
        """Return one network whose correction is `weight` times the sum of those of `networks`.

        It standardizes the features as the first one does, so all must have the same statistics.
        """
        states = [network.state_dict() for network in networks]
        parts = {key: [state[key] for state in states] for key in states[0]}
        state = states[0] | {
            "base_logit_weight": torch.full_like(states[0]["base_logit_weight"], base_logit_weight),
            "relation_bias": torch.cat(parts["relation_bias"], 1),
            "hidden_layer.weight": torch.block_diag(*parts["hidden_layer.weight"]),
            "output_layer.weight": weight * torch.cat(parts["output_layer.weight"], 1),
        }
        state |= {
            key: torch.cat(parts[key])
            for key in ("input_layer.weight", "input_layer.bias", "hidden_layer.bias")
        }
        state |= {
            key: weight * torch.stack(parts[key]).sum(0) for key in ("output_layer.bias", "skip_layer.weight")
        }
        return cls.from_state_dict(state)

    def to_stored_tensors(self) -> dict[str, Tensor]:
        """Return the state under the keys of the file format."""
        return {_STORED_KEYS[key]: tensor for key, tensor in self.state_dict().items()}

    def reindex_relations(self, old_indices: Tensor) -> "RerankerMlp":
        """Return a copy in which relation r has the bias of `old_indices[r]`, or zero where that is −1."""
        padded_bias = torch.cat([self.relation_bias, torch.zeros_like(self.relation_bias[:1])])
        return self.from_state_dict({**self.state_dict(), "relation_bias": padded_bias[old_indices]})

    def forward(self, features: Tensor, relations: Tensor) -> Tensor:
        """Return logits [query, candidate] for `features` [query, candidate, feature]."""
        inputs = (features - self.feature_mean).div_(self.feature_std).clamp_(-6, 6)
        hidden = relu(self.input_layer(inputs) + self.relation_bias[relations, None], inplace=True)
        hidden = relu(self.hidden_layer(hidden), inplace=True)
        correction: Tensor = self.output_layer(hidden) + self.skip_layer(inputs)
        return self.base_logit_weight * features[..., 0] + correction.squeeze(2)

    def compute_loss(self, batch: CandidateBatch, column_weights: Tensor | None = None) -> Tensor:
        """Return a softmax loss of each positive against its query's negatives, plus binary cross-entropy.

        `column_weights` [candidate] is the number of candidates that each column represents.
        """
        logits = self(batch.features, batch.relations)
        weights = logits.new_ones(()) if column_weights is None else column_weights
        pointwise_loss = binary_cross_entropy_with_logits(
            logits, batch.labels.float(), batch.mask * weights, reduction="sum"
        )
        return (compute_ranking_loss(logits, batch, weights) + 0.5 * pointwise_loss) / len(batch)

    @torch.no_grad()
    def sort_by_difficulty(self, batch: CandidateBatch) -> Tensor:
        """Return columns [query, candidate]: positives, negatives by descending logit, then padding."""
        logits = torch.cat([self(chunk.features, chunk.relations) for chunk in batch.iter_chunks()])
        logits = logits.masked_fill_(batch.labels, torch.inf).masked_fill_(~batch.mask, -torch.inf)
        return logits.argsort(dim=1, descending=True, stable=True)


def compute_ranking_loss(
    logits: Tensor, batch: CandidateBatch, column_weights: Tensor | None = None
) -> Tensor:
    """Return the summed softmax loss of each positive in `batch` against its query's negatives."""
    weights = logits.new_ones(()) if column_weights is None else column_weights
    negative_logits = (logits + weights.log()).masked_fill(batch.labels | ~batch.mask, -1e4)
    positive_weights = batch.labels * weights
    normalizer = positive_weights.sum(1, keepdim=True).clamp(min=1).sqrt()
    losses = softplus(negative_logits.logsumexp(1, keepdim=True) - logits)
    return (losses * positive_weights / normalizer).sum()


def fit_reranker_mlp(
    train_batch: CandidateBatch,
    valid_batch: CandidateBatch,
    relation_count: int,
    max_steps: int,
    generator: torch.Generator,
    base_logit_weight: float = 1.0,
    hidden_size: int = _HIDDEN_SIZE,
    statistics: tuple[Tensor, Tensor] | None = None,
    deadline: float = math.inf,
    weight_decay: float = 0.1,
) -> RerankerMlp:
    """Train a network on `train_batch`, and return its state with the lowest loss on `valid_batch`.

    `statistics` default to the result of `compute_feature_statistics` for `train_batch`. The learning
    rate decays faster if the steps would end after `deadline`, a `time.monotonic` value.
    """
    network = _initialize_network(train_batch.features.shape[2], relation_count, hidden_size, generator)
    network.feature_mean, network.feature_std = statistics or compute_feature_statistics(
        train_batch, generator
    )
    network.base_logit_weight.fill_(base_logit_weight)
    column_count, device = train_batch.mask.shape[1], generator.device
    batch_size = min(max(8192 // column_count, 64), 256, len(train_batch))
    step_count = max(min(max_steps, 20 * len(train_batch) // batch_size), 15 * _VALIDATION_COUNT)

    hard_count = column_count if column_count <= _HARD_COUNT + _SAMPLED_COUNT else _HARD_COUNT
    hard_ranks, easy_count = torch.arange(hard_count, device=device), column_count - hard_count
    sample_weights = [easy_count / _SAMPLED_COUNT] * min(easy_count, _SAMPLED_COUNT)
    column_weights = torch.tensor([1.0] * hard_count + sample_weights, device=device)

    # The functional AdamW, because the optimizer class imports torch's compiler, which takes over a second.
    parameters: list[Tensor] = list(network.parameters())
    first_moments = [torch.zeros_like(parameter) for parameter in parameters]
    second_moments = [torch.zeros_like(parameter) for parameter in parameters]
    amsgrad_maxima: list[Tensor] = []
    step_counters = [parameter.new_zeros(()) for parameter in parameters]
    optimizer_state = first_moments, second_moments, amsgrad_maxima, step_counters

    best_network, best_loss = copy.deepcopy(network), math.inf
    step, progress, start_time = 0, 0.0, time.monotonic()
    sort_schedule = [0.0, 1 / 16, 1 / 4] if easy_count else [0.0]
    validation_schedule = [index / _VALIDATION_COUNT for index in range(1, _VALIDATION_COUNT + 1)]
    while validation_schedule:
        if _pop_due_events(sort_schedule, progress):
            columns_by_rank = network.sort_by_difficulty(train_batch)
        rows = torch.randint(len(train_batch), (batch_size,), generator=generator, device=device)
        easy_ranks = hard_count + torch.randperm(easy_count, generator=generator, device=device)
        ranks = torch.cat([hard_ranks, easy_ranks[:_SAMPLED_COUNT]])
        batch = train_batch.select_candidates(rows, columns_by_rank[rows[:, None], ranks])
        gradients = list(torch.autograd.grad(network.compute_loss(batch, column_weights), parameters))
        learning_rate = 0.01 * min((step + 1) / 20, 1 - progress)  # Warmup, then linear decay.
        adamw(
            parameters,
            gradients,
            *optimizer_state,
            lr=learning_rate,
            weight_decay=weight_decay,
            **_ADAMW_OPTIONS,
        )
        step += 1
        elapsed_fraction = (time.monotonic() - start_time) / max(deadline - start_time, 1e-9)
        progress = max(step / step_count, min(elapsed_fraction, step / _MIN_STEPS))
        if _pop_due_events(validation_schedule, progress):
            with torch.no_grad():
                loss = sum(
                    float(network.compute_loss(chunk)) * len(chunk) for chunk in valid_batch.iter_chunks()
                )
            if loss < best_loss:
                best_network, best_loss = copy.deepcopy(network), loss
    return best_network.requires_grad_(False)


def _pop_due_events(schedule: list[float], progress: float) -> bool:
    """Remove the values up to `progress` from the sorted `schedule`, and return whether there were any."""
    due_count = bisect.bisect_right(schedule, progress)
    del schedule[:due_count]
    return due_count > 0


def compute_feature_statistics(batch: CandidateBatch, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return each feature's mean and standard deviation. An infinite one disables a constant feature."""
    sample = batch[torch.randperm(len(batch), generator=generator, device=generator.device)[:2000]]
    std, mean = torch.std_mean(sample.features[sample.mask], 0, correction=0)
    return mean, torch.where(std > 1e-4, std, torch.inf)


def _initialize_network(
    feature_count: int, relation_count: int, hidden_size: int, generator: torch.Generator
) -> RerankerMlp:
    """Return a random network whose correction is a constant."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(
            int(torch.randint(1 << 62, (), generator=generator, device=generator.device))
        )
        network = RerankerMlp(feature_count, relation_count, hidden_size)
    network.to(generator.device)
    nn.init.zeros_(network.output_layer.weight)
    nn.init.zeros_(network.skip_layer.weight)
    return network


def fit_platt_scaling(logits: Tensor, labels: Tensor) -> tuple[float, float]:
    """Return the slope and intercept with which sigmoid(slope · logits + intercept) predicts `labels`.

    A weak Gaussian prior holds them near 1 and 0 if there are few positives.
    """
    slope, intercept = fit_logistic_regression(logits[:, None], labels, None, (1.0, 0.0), (10.0, 1.0))
    return slope, intercept


def fit_logistic_regression(
    features: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    mean: Sequence[float],
    precision: Sequence[float],
) -> list[float]:
    """Return a coefficient for each column of `features` [row, feature], and then the intercept.

    They have a Gaussian prior with `mean` and `precision`, and the rows count by their `weights`. The first
    column is a logit, so its coefficient is kept positive.
    """
    inputs = torch.cat([features, features.new_ones(len(features), 1)], 1).double().cpu()
    targets = labels.double().cpu()
    weighted_inputs = inputs if weights is None else inputs * weights[:, None]
    prior_mean, prior_precision = torch.tensor([mean, precision], dtype=torch.float64)
    coefficients = prior_mean.clone()
    # Damped Newton steps. All of them together take less time than importing `scipy.optimize`.
    for _ in range(50):
        probabilities = torch.sigmoid(inputs @ coefficients)
        gradient = weighted_inputs.T @ (probabilities - targets) + prior_precision * (
            coefficients - prior_mean
        )
        variances = probabilities * (1 - probabilities)
        hessian = weighted_inputs.T @ (inputs * variances[:, None]) + prior_precision.diag()
        step = torch.linalg.solve(hessian, gradient)
        coefficients -= step / (1 + step.abs().max())
        if step.abs().max() < 1e-12:
            break
    return [max(float(coefficients[0]), 0.05), *coefficients[1:].tolist()]
