"""Device-specific choices of dtype, kernel and thread count."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

_MIN_QUERIES_TO_PACK = 300
"""Packing a key matrix into oneDNN's layout pays off after about this many queries."""
_MIN_ONEDNN_KEYS = 1024
_MAX_SINGLE_THREAD_ELEMENTS = 1 << 15


def get_fast_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, else float32. Emulated bfloat16 is slower."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and _has_avx512_bf16()
    return torch.bfloat16 if is_native else torch.float32


def _has_avx512_bf16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    # Older versions of torch have only a private check.
    is_supported = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return is_supported is not None and bool(is_supported())


def compute_dot_products(queries: Tensor, keys: Tensor) -> Tensor:
    """Return `queries @ keys.T` [query, key], using oneDNN if possible: MKL is half as fast on AMD CPUs."""
    use_onednn = keys.is_mkldnn or (keys.dtype == torch.float32 and _can_use_onednn(keys))
    if use_onednn and not queries.requires_grad:
        return _multiply_with_onednn(queries, keys)
    return queries @ keys.T


class KeyMatrix:
    """Candidate vectors `keys` [key, d] that many batches of queries are scored against.

    oneDNN repacks a dense matrix on every call, so the matrix is packed once after enough queries.
    """

    def __init__(self, keys: Tensor) -> None:
        self._keys, self._query_count = keys, 0

    def compute_scores(self, queries: Tensor) -> Tensor:
        """Return the dot products [query, key] of `queries` [query, d] with the keys, in the keys' dtype."""
        self._query_count += len(queries)
        keys = self._keys
        if self._query_count > _MIN_QUERIES_TO_PACK and not keys.is_mkldnn and _can_use_onednn(keys):
            self._keys = _pack_for_onednn(keys)
        return compute_dot_products(queries.to(keys.dtype), self._keys)


def _can_use_onednn(keys: Tensor) -> bool:
    is_eligible = keys.is_cpu and len(keys) >= _MIN_ONEDNN_KEYS and not keys.requires_grad
    return is_eligible and _has_onednn_operators(keys.dtype)


@cache
def _has_onednn_operators(dtype: torch.dtype) -> bool:
    """Test the private oneDNN operators on a small `dtype` matrix. Without them, callers use `@`."""
    if not torch.backends.mkldnn.is_available():
        return False
    matrix = torch.arange(4).view(2, 2).to(dtype)
    try:
        if dtype != torch.float32 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return False
        return _multiply_with_onednn(matrix, _pack_for_onednn(matrix)).equal(matrix @ matrix.T)
    except (AttributeError, RuntimeError, TypeError):
        return False


def _multiply_with_onednn(queries: Tensor, keys: Tensor) -> Tensor:
    products: Tensor = torch.ops.mkldnn._linear_pointwise(queries, keys, None, "none", [], "")
    return products


def _pack_for_onednn(keys: Tensor) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(keys, 128)
    return packed


def stable_sort(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return `values.sort(stable=True)` for integers in [0, 2³¹). On a CPU, numpy is ten times faster."""
    if not values.is_cpu:
        return values.sort(stable=True)
    packed = values.long() << 32 | torch.arange(len(values))
    packed.numpy().sort()
    return packed >> 32, packed & 0xFFFFFFFF


def add_to_rows(table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """Accumulate `table[rows] += values` in place and deterministically. `rows` may have duplicates."""
    # `index_add_` is nondeterministic on a GPU.
    return table.index_add_(0, rows, values) if table.is_cpu else table.index_put_((rows,), values, True)


@contextmanager
def limit_threads(element_count: int) -> Iterator[None]:
    """Use one thread if a step's `element_count` is small, and restore torch's thread count on exit.

    On small tensors, more threads cost more in cache misses than they save.
    """
    thread_count = torch.get_num_threads()
    torch.set_num_threads(thread_count if element_count > _MAX_SINGLE_THREAD_ELEMENTS else 1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
