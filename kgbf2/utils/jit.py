"""A `numba.njit` whose cached kernels load quickly.

Before it loads its first cached function, Numba imports and registers all that its compiler can translate,
which takes a quarter as long as importing torch. Machine code from the cache needs only Numba's runtime.
A kernel must not hash strings, because the symbols for that are among the skipped registrations.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


class _RuntimeOnlyCache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the cached code for the signature `sig`, or None. The compiler then registers the rest."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]


def njit(*, cache: bool, **options: Any) -> Callable[[FunctionT], FunctionT]:
    """Return the decorator `numba.njit(cache=cache, **options)`."""

    def decorate_function(function: FunctionT) -> FunctionT:
        dispatcher: Any = numba.njit(**options)(function)
        if cache and dispatcher is not function:  # NUMBA_DISABLE_JIT returns the function itself.
            dispatcher._cache = _RuntimeOnlyCache(function)  # type: ignore[no-untyped-call]
        kernel: FunctionT = dispatcher
        return kernel

    return decorate_function
