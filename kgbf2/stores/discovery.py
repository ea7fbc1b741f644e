"""The record through which commands and programs find the `kgbf2 serve` process of a workspace.

Every command reads it before anything else is imported, so this module must stay quick to import.
"""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from kgbf2.errors import UsageError

RECORD_FILE_NAME = "serve.json"
_LOCK_FILE_NAME = "serve.lock"
_LOCK_TIMEOUT_SECONDS = 1
"""A client holds the lock for an instant, when it tests whether the server is running."""


class ServerRecord(TypedDict):
    """The content of `serve.json`."""

    url: str
    """The server's origin, such as http://127.0.0.1:8000."""
    key: str
    curator: str
    workspace: str
    """The resolved path of the workspace that the server has open."""
    build: str
    """The server's result of `compute_build_id`."""
    instance: str
    """A random token, with which the server proves that it wrote this record. No client sends it."""


def compute_build_id() -> str:
    """Return an id that differs between installations, and changes when one is upgraded or edited."""
    package_directory = Path(__file__).parents[1]
    file_states = sorted(
        f"{directory}/{name} {os.stat(f'{directory}/{name}').st_mtime_ns}"  # noqa: PTH116 (twice as fast)
        for directory, _, names in os.walk(package_directory.resolve())
        for name in names
        if name.endswith(".py") and not name.startswith(".")
    )
    return f"{zlib.crc32(repr(file_states).encode()):08x}"


@contextmanager
def lock_server_record(workspace_path: Path) -> Iterator[None]:
    """Hold the lock that marks the workspace's server as running. The system releases it after a kill."""
    from filelock import FileLock, Timeout

    lock, record_path = FileLock(workspace_path / _LOCK_FILE_NAME), workspace_path / RECORD_FILE_NAME
    try:
        lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS)
    except Timeout:
        raise UsageError(
            f"`kgbf2 serve` is already running on {workspace_path}. Stop it, or use the URL in {record_path}."
        ) from None
    try:
        record_path.unlink(missing_ok=True)
        yield
    finally:
        lock.release()


@contextmanager
def publish_server_record(workspace_path: Path, record: ServerRecord) -> Iterator[None]:
    """Keep `record` in a file that only this user can read. Call this inside `lock_server_record`."""
    path = workspace_path / RECORD_FILE_NAME
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        json.dump(record, file, indent=2)
    try:
        yield
    finally:
        # The workspace may have been recreated, and have another server.
        if _read_record(path) == record:
            path.unlink()


def find_server_record(workspace_path: Path) -> ServerRecord | None:
    """Return the record of a running server that has this workspace open and the same code, or None."""
    record = _read_record(workspace_path / RECORD_FILE_NAME)
    if not record or record["workspace"] != str(workspace_path.resolve()):
        return None
    from filelock import FileLock, Timeout

    try:
        with FileLock(workspace_path / _LOCK_FILE_NAME, timeout=0):
            return None
    except Timeout:
        return record if record["build"] == compute_build_id() else None
    except OSError:
        return None


def _read_record(path: Path) -> ServerRecord | None:
    """Return None if the file is missing, is another user's, is being written or has another format."""
    try:
        record: ServerRecord = json.loads(path.read_bytes())
        is_valid = all(isinstance(dict(record).get(name), str) for name in ServerRecord.__annotations__)
    except (OSError, ValueError, TypeError):
        return None
    return record if is_valid else None
