"""The terminal that displays the standard output."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_width_override: ContextVar[int | None] = ContextVar("terminal_width", default=None)


def get_terminal_width() -> int | None:
    """Return the number of columns of the terminal on stdout, or None if stdout is a pipe or a file."""
    return _width_override.get() or (shutil.get_terminal_size().columns if sys.stdout.isatty() else None)


@contextmanager
def override_terminal_width(width: int | None) -> Iterator[None]:
    """Make `get_terminal_width` return `width` in this thread, for output that another process displays."""
    token = _width_override.set(width)
    try:
        yield
    finally:
        _width_override.reset(token)
