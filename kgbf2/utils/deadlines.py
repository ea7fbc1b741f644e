"""Process as many items as fit before a deadline."""

import math
import time
from collections.abc import Iterator

_FIRST_SLICE_SIZE, _GROWTH_FACTOR = 32, 4


def iter_slices_until(deadline: float, item_count: int) -> Iterator[slice]:
    """Yield consecutive slices of `range(item_count)`, which end near the `time.monotonic` value `deadline`.

    The caller's time for each slice predicts that for the next. The first is yielded even after `deadline`.

    >>> list(iter_slices_until(math.inf, 100)), list(iter_slices_until(0, 100))
    ([slice(0, 100, None)], [slice(0, 32, None)])
    """
    start, size = 0, item_count if deadline == math.inf else _FIRST_SLICE_SIZE
    while True:
        start_time = time.monotonic()
        yield slice(start, start := min(start + size, item_count))
        end_time = time.monotonic()
        if start == item_count:
            return
        size = int(size * min((deadline - end_time) / max(end_time - start_time, 1e-9), _GROWTH_FACTOR))
        if size < min(_FIRST_SLICE_SIZE, item_count - start):
            return
