"""Write files atomically and durably, so that a crash leaves either the old or the new content."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kgbf2.errors import StoreError

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def generate_unique_name() -> str:
    """Return a random file name, which reveals nothing about the file's content."""
    return secrets.token_hex(8)


def fsync_path(path: Path) -> None:
    """Flush the file, or the directory entries, at `path` to disk."""
    if os.name == "nt" and path.is_dir():
        return  # Windows cannot open a directory, and it journals directory entries anyway.
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def fsync_tree(directory: Path) -> None:
    """Flush `directory`, its contents and its entry in its parent to disk."""
    for path in (*directory.rglob("*"), directory, directory.parent):
        fsync_path(path)


@contextmanager
def translate_disk_full_errors(path: Path) -> Iterator[None]:
    """Convert a disk-full error in the block to a `StoreError` that names `path`.

    Rust and C++ libraries raise custom exception types without an errno, so this matches the message text.
    """
    try:
        yield
    except Exception as error:
        causes = (cause for cause in map(os.strerror, _DISK_FULL_ERRNOS) if cause in str(error))
        if isinstance(error, StoreError) or not (cause := next(causes, None)):
            raise
        raise StoreError(
            f"There is no room to write to {path} ({cause}). Free some disk space, and try again."
        ) from error


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` if the block succeeds."""
    temporary_path = path.with_name(f".{path.name}.{generate_unique_name()}.draft")
    try:
        with translate_disk_full_errors(path):
            yield temporary_path
            fsync_path(temporary_path)
        temporary_path.replace(path)
        fsync_path(path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)
