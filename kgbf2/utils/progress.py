"""Progress bars on standard error, shown only on a terminal."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

log = logging.getLogger(__name__)


class ProgressCallback(Protocol):
    def __call__(self, amount: float = 1, note: str | None = None) -> None:
        """Add `amount` to the completed work, and show `note` beside the bar."""


@contextmanager
def show_progress(description: str, total: float | None = None) -> Iterator[ProgressCallback]:
    """Show a bar while the block runs, and log its duration. If `total` is None, it is indeterminate.

    Only the main thread shows one, because two bars would overwrite each other.
    """
    start_time = time.monotonic()
    with _show_bar(description, total) as advance:
        yield advance
    log.debug("%s: %.1f s", description, time.monotonic() - start_time)


@contextmanager
def _show_bar(description: str, total: float | None) -> Iterator[ProgressCallback]:
    if not sys.stderr.isatty() or threading.current_thread() is not threading.main_thread():
        yield lambda amount=1, note=None: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task(description, total=total, note="")

        def update_progress(amount: float = 1, note: str | None = None) -> None:
            display.advance(task, amount)
            if note is not None:
                display.update(task, note=note)

        yield update_progress
