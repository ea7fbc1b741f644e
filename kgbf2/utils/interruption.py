"""Defer Ctrl-C during training until the current step is complete."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_GRACE_PERIOD_SECONDS = 2.0
"""How long to wait for the epoch to end. Resuming at an epoch boundary reproduces an uninterrupted run."""


@dataclass
class Interruption:
    """The state of a deferred SIGINT."""

    time: float | None = None
    """The `time.monotonic()` value at which the signal arrived, or None."""

    def is_overdue(self) -> bool:
        """Return whether the signal arrived more than the grace period ago."""
        return self.time is not None and time.monotonic() > self.time + _GRACE_PERIOD_SECONDS


@contextmanager
def defer_interruption() -> Iterator[Interruption]:
    """Record the first SIGINT instead of raising in the middle of a step. A second SIGINT raises as usual."""
    interruption = Interruption()
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield interruption
        return

    def record_signal(*_: object) -> None:
        interruption.time = time.monotonic()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, record_signal)
    try:
        yield interruption
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
