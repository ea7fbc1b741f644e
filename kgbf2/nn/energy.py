"""The energy of a triple as a dot product: −E(s, r, t) = query(s, r) · key(t).

Vectors are rows whose last coordinate is 1, so a square matrix acts on them as an affine map.

Each function returns its result and a backward function (a vector-Jacobian product), which maps the gradient
of the result to the gradients of the inputs and may overwrite its argument. At 100 triples per step, the
overhead of autograd would exceed the arithmetic.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from kgbf2.nn.batches import RunLayout, matmul_by_run, sum_outer_products_by_run
from kgbf2.nn.config import EnergyName
from kgbf2.nn.devices import compute_dot_products, stable_sort

UnaryBackward = Callable[[Tensor], Tensor]
BinaryBackward = Callable[[Tensor], tuple[Tensor, Tensor]]
_MAX_SAFE_EXPONENT = 30
"""Up to this magnitude exp cannot overflow or underflow, so subtracting the row maximum is unnecessary."""
_SAMPLES_PER_QUERY, _MIN_SAMPLED_KEYS = 8, 512
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def compute_queries(
    energy_name: EnergyName, sources: Tensor, operators: Tensor, layout: RunLayout
) -> tuple[Tensor, BinaryBackward]:
    """Apply `operators` [run, d, d] to their runs of `sources` [n, d], giving queries [n, d].

    The backward function returns the gradients of `sources` and `operators`.
    """
    sources, backward_sources = _normalize_if(energy_name == "frobenius", sources)
    operators, backward_operators = _normalize_if(energy_name == "frobenius", operators)
    cast_sources = sources.to(operators.dtype)
    queries, backward_queries = _normalize_if(
        energy_name == "cosine", matmul_by_run(cast_sources, operators, layout).to(sources.dtype)
    )

    def backward(gradient: Tensor) -> tuple[Tensor, Tensor]:
        gradient = backward_queries(gradient).to(operators.dtype)
        source_gradient = backward_sources(matmul_by_run(gradient, operators.mT, layout).to(sources.dtype))
        operator_gradient = sum_outer_products_by_run(cast_sources, gradient, layout, len(operators))
        return source_gradient, backward_operators(operator_gradient)

    return queries, backward


def compute_keys(energy_name: EnergyName, targets: Tensor) -> tuple[Tensor, UnaryBackward]:
    """Return the keys [n, d] of `targets` [n, d], which have unit norm unless `energy_name` is "dot"."""
    return _normalize_if(energy_name != "dot", targets)


def compute_log_partition(
    queries: Tensor, keys: Tensor, excluded: Tensor, matmul_dtype: torch.dtype, max_abs_score: float
) -> tuple[Tensor, BinaryBackward]:
    """Return log Σ exp(query · key) [n] over `keys` [k, d] for each of `queries` [n, d].

    `excluded` [n] is the index of one key to omit for each query, or −1. `max_abs_score` is an upper bound on
    |query · key|. The backward function returns the gradients of `queries` and `keys`.

    With many float32 keys on a CPU, the gradients are estimated from samples of each softmax, which saves two
    of the three matrix products.
    """
    keys = keys.to(matmul_dtype)
    is_sampled = keys.is_cpu and matmul_dtype == torch.float32 and len(keys) >= _MIN_SAMPLED_KEYS
    scores = compute_dot_products(queries, keys) if is_sampled else queries.to(matmul_dtype) @ keys.T
    penalty = torch.where(excluded < 0, 0.0, -1e4).to(matmul_dtype)
    # On a CPU, `scatter_add_` would copy all the scores to float32 and back.
    scores[torch.arange(len(scores), device=scores.device), excluded.clamp(min=0)] += penalty
    row_max: Tensor | float = 0.0
    if max_abs_score > _MAX_SAFE_EXPONENT:
        row_max = scores.amax(1, keepdim=True)
        scores.sub_(row_max)
    exp_scores = scores.exp_()
    row_sums = exp_scores.sum(1, keepdim=True).to(queries.dtype).clamp_(min=1e-30)

    def backward(gradient: Tensor) -> tuple[Tensor, Tensor]:
        if is_sampled:
            return _estimate_softmax_gradients(queries, keys, exp_scores, gradient)
        scale = gradient[:, None] / row_sums
        key_gradient = exp_scores.T @ (queries * scale).to(matmul_dtype)
        return (exp_scores @ keys).to(queries.dtype).mul_(scale), key_gradient.to(queries.dtype)

    return (row_sums.log() + row_max).squeeze(1), backward


def _estimate_softmax_gradients(
    queries: Tensor, keys: Tensor, exp_scores: Tensor, gradient: Tensor
) -> tuple[Tensor, Tensor]:
    """Backpropagate `gradient` [n] through a systematic sample of each row of `exp_scores` [n, k].

    The samples are evenly spaced quantiles. Their offsets are a low-discrepancy sequence, and need no random
    numbers because the order of the queries and keys is random already. `exp_scores` is overwritten.
    """
    cumulative = exp_scores.cumsum_(1)
    offsets = torch.arange(1, len(queries) + 1)[:, None] * _GOLDEN_RATIO % 1
    quantiles = (offsets + torch.arange(_SAMPLES_PER_QUERY)) / _SAMPLES_PER_QUERY
    columns = torch.searchsorted(cumulative, quantiles * cumulative[:, -1:]).clamp_(max=len(keys) - 1)
    weights = gradient / _SAMPLES_PER_QUERY
    sorted_columns, order = stable_sort(columns.flatten())
    rows, starts = order // _SAMPLES_PER_QUERY, torch.searchsorted(sorted_columns, torch.arange(len(keys)))
    return (
        embedding_bag(columns, keys, mode="sum").mul_(weights[:, None]),
        embedding_bag(rows, queries, starts, mode="sum", per_sample_weights=weights[rows]),
    )


def _normalize_if(condition: bool, values: Tensor) -> tuple[Tensor, UnaryBackward]:
    """If `condition`, scale each `values[i]` to unit norm. The constant coordinate keeps norms nonzero."""
    if not condition:
        return values, lambda gradient: gradient
    dims = tuple(range(1, values.dim()))
    norms = torch.linalg.vector_norm(values, dim=dims, keepdim=True)
    normalized: Tensor = values / norms

    def backward(gradient: Tensor) -> Tensor:
        radial_component = (gradient * normalized).sum(dims, keepdim=True)
        return gradient.addcmul_(normalized, radial_component, value=-1).div_(norms)

    return normalized, backward
