"""Fitting the trees and the networks of the edit reranker to its examples."""

import math
from typing import Any

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim.adamw import adamw

from kgbf2.reranking.edits.ensemble import FOLD_COUNT, Ensemble, MlpEnsemble, compress_values
from kgbf2.reranking.edits.trees import TreeEnsemble
from kgbf2.reranking.features.protocol import Array
from kgbf2.training.edit_examples import Examples

_TREE_OPTIONS = {
    "objective": "binary",
    "num_iterations": 160,
    "learning_rate": 0.085,
    "num_leaves": 31,
    "max_depth": 7,
    "min_sum_hessian_in_leaf": 2.0,
    "lambda_l2": 10.0,
    "max_delta_step": 3.0,
    "feature_fraction": 0.25,
    "max_bin": 63,
    "bin_construct_sample_cnt": 20_000,
    "use_missing": False,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
_PILOT_OPTIONS = {"num_iterations": 30, "learning_rate": 0.2, "num_leaves": 15}
_HIDDEN_SIZES = 96, 32
_BATCH_SIZE, _EPOCHS, _MIN_STEPS, _WARMUP_STEPS = 256, 5, 200, 20
_LEARNING_RATE, _INITIAL_LOGIT = 0.004, -4.0
_ADAMW_OPTIONS: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.3}
_MAX_STATISTICS_ROWS = 20_000


def fit_pilot(examples: Examples, rng: np.random.Generator) -> TreeEnsemble:
    """Return a few small trees, which are enough to tell hard negatives from easy ones."""
    return _fit_trees(examples, np.flatnonzero(examples.rows["is_labeled"]), rng, **_PILOT_OPTIONS)


def fit_ensemble(examples: Examples, folds: Array, rng: np.random.Generator) -> Ensemble:
    """Fit trees and a network to the `examples` with each value of `folds` [example]."""
    is_labeled = examples.rows["is_labeled"].to_numpy()
    subsets = [np.flatnonzero(is_labeled & (folds == fold)) for fold in range(FOLD_COUNT)]
    trees = [_fit_trees(examples, indices, rng) for indices in subsets]
    return Ensemble(trees, _fit_networks(examples, subsets, rng))


def _fit_trees(
    examples: Examples, indices: Array, rng: np.random.Generator, **overrides: float
) -> TreeEnsemble:
    import lightgbm

    options: dict[str, Any] = {**_TREE_OPTIONS, **overrides, "seed": int(rng.integers(1 << 31))}
    labels, weights = (examples.rows[name].to_numpy()[indices] for name in ("label", "weight"))
    dataset = lightgbm.Dataset(examples.features[indices], labels.astype(np.float32), weight=weights)
    booster = lightgbm.train({**options, "num_threads": torch.get_num_threads()}, dataset)
    return TreeEnsemble.from_lightgbm(booster.dump_model())


def _fit_networks(examples: Examples, subsets: list[Array], rng: np.random.Generator) -> MlpEnsemble:
    """Fit one network to each of the `subsets` of row indices. All take their steps together."""
    networks = _initialize_networks(examples.features, len(subsets), rng)
    inputs, parameters = networks.normalize_inputs(examples.features), networks.parameters
    labels, weights = torch.from_numpy(examples.rows["label", "weight"].to_numpy().astype(np.float32)).T
    # The functional AdamW, because the optimizer class imports torch's compiler, which takes over a second.
    moments = [[torch.zeros_like(parameter) for parameter in parameters] for _ in range(2)]
    state = moments[0], moments[1], list[torch.Tensor](), [torch.zeros(()) for _ in parameters]
    step_count = max(_EPOCHS * len(subsets[0]) // _BATCH_SIZE, _MIN_STEPS)
    for step in range(step_count):
        rows = torch.from_numpy(np.stack([rng.choice(indices, _BATCH_SIZE) for indices in subsets]))
        logits = networks.compute_member_logits(torch.embedding(inputs, rows))
        loss = binary_cross_entropy_with_logits(logits, labels[rows], weights[rows])
        gradients = list(torch.autograd.grad(loss, parameters))
        rate = _LEARNING_RATE * min((step + 1) / _WARMUP_STEPS, 1 - step / step_count)
        adamw(
            parameters,
            gradients,
            *state,
            lr=rate,
            fused=True,
            amsgrad=False,
            maximize=False,
            **_ADAMW_OPTIONS,
        )
    return MlpEnsemble(*(tensor.detach() for tensor in vars(networks).values()))


def _initialize_networks(features: Array, member_count: int, rng: np.random.Generator) -> MlpEnsemble:
    """Return random networks, whose inputs are standardized for `features` [row, feature]."""
    sample = features[rng.permutation(len(features))[:_MAX_STATISTICS_ROWS]]
    deviations, means = torch.std_mean(compress_values(sample), 0)
    parameters = []
    for input_size, output_size in zip((len(means), *_HIDDEN_SIZES), (*_HIDDEN_SIZES, 1), strict=True):
        weights = rng.uniform(-1, 1, (member_count, input_size, output_size)) / math.sqrt(input_size)
        parameters += [torch.from_numpy(weights).float(), torch.zeros(member_count, 1, output_size)]
    parameters[-1] += _INITIAL_LOGIT
    # A feature that is constant here is disabled, because its weights would stay random.
    scales = torch.where(deviations > 1e-4, 1 / (deviations + 1e-3), 0)
    return MlpEnsemble(means, scales, *(parameter.requires_grad_() for parameter in parameters))
