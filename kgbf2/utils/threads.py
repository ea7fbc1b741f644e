"""Run functions that release the GIL, such as compiled kernels, in a thread pool."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

CPU_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
DEFAULT_THREAD_COUNT = min(8, CPU_COUNT)
_MIN_ITEMS_PER_THREAD = 16


def map_in_threads(
    function: Callable[[ItemT], ResultT], items: Iterable[ItemT], threads: int = DEFAULT_THREAD_COUNT
) -> Iterator[ResultT]:
    """Yield `function(item)` for each of `items` in order, with at most `threads + 1` results pending."""
    with ThreadPoolExecutor(threads) as executor:
        pending = []
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > threads:
                yield pending.pop(0).result()
        yield from (future.result() for future in pending)


def map_slices_in_threads(
    function: Callable[[slice], ResultT], item_count: int, threads: int
) -> list[ResultT]:
    """Split `range(item_count)` into at most `threads` slices, and return `function` of each in order."""
    if (threads := min(threads, item_count // _MIN_ITEMS_PER_THREAD)) < 2:
        return [function(slice(item_count))]
    slices = (
        slice(item_count * index // threads, item_count * (index + 1) // threads) for index in range(threads)
    )
    return list(map_in_threads(function, slices, threads))
