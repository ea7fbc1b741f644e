"""Inner loops that run as Python on small inputs and are compiled by Numba for large ones."""

import threading
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kgbf2.utils.caching import cached_property

Array = NDArray[Any]
Result = TypeVar("Result")

MAX_INTERPRETED_ITEMS = 1_500_000
"""About the number of items that Python processes in the time that Numba takes to start."""
MAX_IN_MEMORY_ITEMS = 1 << 29
"""In 4-byte items. A larger array is memory-mapped from a file, which is slower."""


class Kernel(Generic[Result]):
    """Decorator for a loop over flat arrays that calls no other Python function.

    The length of the first argument counts as the work of a call. All kernels run as Python until their
    combined work exceeds `MAX_INTERPRETED_ITEMS`, so a small corpus never imports Numba.
    """

    total_item_count = 0
    _lock = threading.Lock()

    def __init__(self, function: Callable[..., Result]) -> None:
        self._function = function

    @cached_property
    def _compiled_function(self) -> Callable[..., Result]:
        from numba import njit

        return njit(cache=True, nogil=True, error_model="numpy")(self._function)

    def __call__(self, *args: Any) -> Result:
        with self._lock:
            Kernel.total_item_count += len(args[0])
            compiled = self._compiled_function if Kernel.total_item_count > MAX_INTERPRETED_ITEMS else None
        if compiled:
            return compiled(*args)
        # A memoryview yields Python numbers, which are faster than numpy scalars and do not overflow.
        return self._function(*(arg.data if isinstance(arg, np.ndarray) else arg for arg in args))


def allocate_array(size: int, dtype: DTypeLike, scratch_directory: Path) -> Array:
    """Return an uninitialized array [size], backed by a file in `scratch_directory` if it is large."""
    if size <= MAX_IN_MEMORY_ITEMS:
        return np.empty(size, dtype)
    scratch_directory.mkdir(exist_ok=True)
    with TemporaryFile(dir=scratch_directory) as file:
        return np.asarray(np.memmap(file, np.dtype(dtype), "w+", shape=size))
