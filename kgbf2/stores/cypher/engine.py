"""Running read-only Cypher on a workspace, with ArcadeDB in a child process."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import TYPE_CHECKING, Any

from kgbf2.errors import QueryError, StoreError
from kgbf2.stores.cypher import cache
from kgbf2.stores.cypher.process import (
    EngineCrashError,
    EngineError,
    EngineProcess,
    acquire_process,
    release_process,
)
from kgbf2.stores.cypher.statement import prepare_statement
from kgbf2.stores.manifest import Manifest
from kgbf2.stores.query_limits import QueryLimits
from kgbf2.utils.files import translate_disk_full_errors

if TYPE_CHECKING:
    from kgbf2.stores.revision import Revision


@dataclass(frozen=True)
class LazyRevision:
    """The identity of a revision. Its tables are loaded only if the cache is out of date."""

    manifest: Manifest
    journal_batch_ids: Collection[str]
    load: Callable[[], Revision]
    """Returns the latest revision, with the journal's batches applied to its graph."""


class QueryEngine:
    """Runs one workspace's queries, one at a time. Its process starts with the first query.

    `get_revision` returns the current revision. `lock_cache` returns the lock of `cache_root`, and
    `is_writable` whether `cache_root` may be written. If not, the cache is in a temporary directory.
    """

    def __init__(
        self,
        get_revision: Callable[[], LazyRevision],
        cache_root: Path,
        lock_cache: Callable[[], AbstractContextManager[object]],
        is_writable: Callable[[], bool],
    ) -> None:
        self._get_revision, self._cache_root = get_revision, cache_root.absolute()
        self._lock_cache, self._is_writable = lock_cache, is_writable
        self._lock = Lock()
        self._process: EngineProcess | None = None
        self._temporary_root: TemporaryDirectory[str] | None = None

    def run_query(
        self, cypher: str, parameters: Mapping[str, Any], limits: QueryLimits
    ) -> list[dict[str, Any]]:
        """Run the read-only query `cypher` within `limits`, and return its rows as JSON-compatible values."""
        with self._lock:
            statement = prepare_statement(cypher, parameters, self._get_revision().manifest.relations)
            try:
                process = self._get_process(limits.memory_limit)
                self._open_database(process, statement.parts)
                rows = process.send_request(
                    "run_query",
                    limits.timeout,
                    cypher=statement.cypher,
                    parameters=statement.parameters,
                    has_paths=statement.has_paths,
                )
            except TimeoutError:
                raise limits.build_timeout_error() from None
            except MemoryError:
                raise limits.build_memory_error() from None
            except EngineError as error:
                raise _build_query_error(error) from None
        return statement.rename_columns(rows)

    def close(self) -> None:
        """Release the process and delete the temporary cache. A later query acquires a process again."""
        with self._lock:
            process, self._process = self._process, None
            if process:
                release_process(process)
            if self._temporary_root:
                self._temporary_root.cleanup()
                self._temporary_root = None

    def _get_process(self, memory_limit: float) -> EngineProcess:
        if not (self._process and self._process.is_usable() and self._process.memory_limit == memory_limit):
            self._process = acquire_process(memory_limit)
        return self._process

    def _open_database(self, process: EngineProcess, parts: Collection[str]) -> None:
        """Make `process` open a database with the current version of `parts`. Write one if necessary."""
        current = self._get_revision()
        versions = cache.compute_versions(current.manifest, current.journal_batch_ids, parts)
        if process.database_directory and cache.has_versions(process.database_directory, versions):
            return None
        with self._lock_cache():
            root = self._get_writable_root()
            current = self._get_revision()  # It may have changed while another process held the lock.
            versions = cache.compute_versions(current.manifest, current.journal_batch_ids, parts)
            base = cache.find_directory(root, current.manifest)
            for directory in {base, cache.find_directory(self._cache_root, current.manifest)}:
                if directory and cache.has_versions(directory, versions):
                    with suppress(EngineError):
                        return _open_directory(process, directory)
                    base = None  # It is damaged.
            revision = current.load()
            versions = cache.compute_versions(revision.manifest, current.journal_batch_ids, parts)
            try:
                with translate_disk_full_errors(root):
                    _open_directory(process, cache.write_directory(process, root, revision, versions, base))
            except EngineError as error:
                raise StoreError(f"The query cache cannot be written: {error}. Delete {root}.") from None

    def _get_writable_root(self) -> Path:
        if self._is_writable():
            return self._cache_root
        self._temporary_root = self._temporary_root or TemporaryDirectory(ignore_cleanup_errors=True)
        return Path(self._temporary_root.name)


def _open_directory(process: EngineProcess, directory: Path) -> None:
    process.database_directory = None
    process.send_request("open_database", path=str(directory / cache.DATABASE_NAME))
    process.database_directory = directory


def _build_query_error(error: EngineError) -> QueryError:
    if isinstance(error, EngineCrashError):
        return QueryError(f"The query failed: {error}. The graph is unchanged. Simplify the query.")
    problem = str(error).partition(" (caused by ")[0].strip().rstrip(".")
    return QueryError(f"The query failed: {problem}. See docs/cypher.md for the schema.")
