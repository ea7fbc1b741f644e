"""The workspace directory, and the default store inside it.

`LocalStore` writes immutable Parquet files, and commits by atomically replacing the manifest that lists
them. Polars is imported only where it is used, so that `status` starts quickly.
"""

from __future__ import annotations

import logging
import os
import shutil
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from kgbf2.errors import StoreError
from kgbf2.stores import journal
from kgbf2.stores.change import Change
from kgbf2.stores.discovery import RECORD_FILE_NAME
from kgbf2.stores.manifest import FIRST_FORMAT_WITH_CHECKSUMS, Manifest
from kgbf2.stores.query_limits import QueryLimits
from kgbf2.utils.caching import cached_property
from kgbf2.utils.checksums import find_corrupt_file, has_checksums, write_checksums
from kgbf2.utils.files import (
    fsync_path,
    fsync_tree,
    generate_unique_name,
    translate_disk_full_errors,
    write_atomically,
)

if TYPE_CHECKING:
    import polars as pl

    from kgbf2.graph.merge import Graph
    from kgbf2.stores.cypher.engine import LazyRevision, QueryEngine
    from kgbf2.stores.revision import Revision

logger = logging.getLogger(__name__)

LOCAL = "local"
"""The URI and the `store_id` of the local store."""
WRITER_TIMEOUT_SECONDS = 600
_MARKER_FILE_NAME = ".kgbf2-workspace"
_ID_FILE_NAME = ".id"
_TEMPORARY_FILE_PATTERN = ".*.draft"
"""Matches the temporary files of `write_atomically`."""
_ABANDONED_AFTER_SECONDS = 3600


class BusyError(StoreError):
    """Another process holds the writer lock of the store at `location`."""

    def __init__(self, location: object) -> None:
        super().__init__(f"Another command is still writing to {location}. Try again later.")


class Workspace:
    """The layout and the locks of a workspace directory, which holds corpora and models with any store."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest_path = path / "manifest.json"
        self.settings_path = path / "servers.json"
        self.pending_deletion_path = path / "handover.json"
        self.server_record_path = path / RECORD_FILE_NAME
        self.tables_directory = path / "tables"
        self.journal_directory = path / "journal"
        self.corpora_directory = path / "corpora"
        self.models_directory = path / "models"
        self.checkpoints_directory = path / "checkpoints"
        self.audit_directory = path / "audit"
        self.encodings_directory = path / "encodings"
        self.origins_directory = path / "origins"
        self.outputs_directory = path / "outputs"
        self.cache_directory = path / "cache"
        """Disposable. Each subdirectory is named by a manifest's `sources_key`."""
        self.scratch_directory = path / "scratch"
        """Deleted when the writer lock is released."""
        self._writer_lock = FileLock(path / "writer.lock")
        self._deletion_lock = FileLock(path / "sweep.lock")
        self._cache_lock = FileLock(path / "cache.lock")
        # kgbf2 deletes unreferenced files under these paths, so it must never adopt an unrelated directory.
        if path.exists() and not self.exists() and (path.is_file() or any(path.iterdir())):
            raise StoreError(f"{path} is not a kgbf2 workspace. Choose a new or empty directory.")

    def exists(self) -> bool:
        """Return whether the workspace has been created."""
        return self.exists_at(self.path)

    @staticmethod
    def exists_at(directory: Path) -> bool:
        """Return whether `directory` is a workspace."""
        return os.path.exists(directory / _MARKER_FILE_NAME)  # noqa: PTH110 (false without permission)

    def is_internal_name(self, name: str) -> bool:
        """Return whether the workspace reserves `name` for a file or directory at its top level."""
        names = {path.name for path in vars(self).values() if isinstance(path, Path) and path != self.path}
        return name.lower() in names or name.startswith(".") or name.endswith(".lock")

    def get_relative_path(self, path: Path) -> str:
        """Return `path` relative to the workspace, which is unchanged if both are moved together."""
        path, directory = path.resolve(), self.path.resolve()
        return os.path.relpath(path, directory) if path.drive == directory.drive else str(path)

    def get_id(self) -> str:
        """Return a random id, created on demand, that tells this workspace from others on a server."""
        path = self.path / _ID_FILE_NAME
        if not path.exists():
            with self.lock_for_writing():
                if not path.exists():
                    with write_atomically(path) as temporary_path:
                        temporary_path.write_text(generate_unique_name())
        return path.read_text().strip()

    def is_writable(self) -> bool:
        """Return whether the workspace exists and this process may write to it."""
        return self.exists() and os.access(self.path, os.W_OK)

    def create(self) -> None:
        """Create the workspace directory, unless it exists."""
        if self.exists():
            return
        # Only the owner has access, because corpora can be clinical notes.
        with translate_disk_full_errors(self.path):
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.path / _MARKER_FILE_NAME).touch()
            (self.path / ".gitignore").write_text("*\n")

    @contextmanager
    def lock_for_writing(self, *, wait: bool = True) -> Iterator[None]:
        """Hold the exclusive, re-entrant writer lock.

        Raises `BusyError` if another process holds it: after `WRITER_TIMEOUT_SECONDS`, or immediately if
        `wait` is false.
        """
        self.create()
        try:
            self._writer_lock.acquire(timeout=0)
        except Timeout:
            if not wait:
                raise BusyError(self.path) from None
            self._wait_for_writer_lock()
        try:
            self.create()  # If the previous holder's first write failed, it deleted the workspace.
            with translate_disk_full_errors(self.path):
                yield
        finally:
            if self._writer_lock.lock_counter == 1:
                shutil.rmtree(self.scratch_directory, ignore_errors=True)
            self._writer_lock.release()

    def lock_for_reading(self) -> AbstractContextManager[object]:
        """Return a lock that blocks the deletion of unreferenced files. Hold it only briefly."""
        return self._deletion_lock if self.is_writable() else nullcontext()

    def lock_cache(self) -> AbstractContextManager[object]:
        """Return the lock for adding or deleting cache files. Acquire it before `lock_for_reading`."""
        return self._cache_lock if self.is_writable() else nullcontext()

    @staticmethod
    def delete_unreferenced(directory: Path, referenced_names: Collection[str]) -> None:
        """Delete each subdirectory of `directory` whose name is not in `referenced_names`."""
        for child in directory.glob("*"):
            if child.name not in referenced_names:
                shutil.rmtree(child, ignore_errors=True)

    def _wait_for_writer_lock(self) -> None:
        logger.warning("Another kgbf2 command is writing to %s. Waiting for it.", self.path)
        try:
            self._writer_lock.acquire(timeout=WRITER_TIMEOUT_SECONDS)
        except Timeout:
            raise BusyError(self.path) from None


class LocalStore:
    """The `GraphStore` in a workspace directory. The protocol documents its public methods."""

    store_id = LOCAL

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def get_manifest(self) -> Manifest:
        entries, manifest = self.read_journal(), self.get_stored_manifest()
        if entries or manifest.has_folded_decisions:
            return journal.apply_to_counts(entries, self.load_revision(), self._workspace.journal_directory)
        return manifest

    def get_stored_manifest(self) -> Manifest:
        path = self._workspace.manifest_path
        return Manifest.from_json(path.read_bytes(), str(path)) if path.exists() else Manifest()

    def load_revision(self) -> Revision:
        from kgbf2.stores.revision import Revision

        with self._workspace.lock_for_reading():
            manifest = self.get_stored_manifest()
            return Revision.from_manifest(manifest, partial(self._scan_table, manifest))

    def load_graph(self) -> Graph:
        return self._load_revision_with_journal(self.read_journal()).graph

    def load_predictions(self) -> pl.DataFrame:
        return self.load_revision().collect_predictions()

    def lock_for_writing(self, *, wait: bool = True) -> AbstractContextManager[object]:
        return self._workspace.lock_for_writing(wait=wait)

    def commit_change(self, change: Change) -> Manifest:
        with self.lock_for_writing():
            # Read outside the `try`, so that nothing is deleted from a damaged workspace.
            entries, old_revision = self.read_journal(), self.load_revision()
            change = journal.add_to_change(entries, change, old_revision, self._workspace.journal_directory)
            try:
                new_revision = old_revision.apply_change(change)
                for key, tables in new_revision.iter_new_tables(old_revision):
                    self._write_tables(key, tables)
                if old_revision.manifest.format_version < FIRST_FORMAT_WITH_CHECKSUMS:
                    self._add_missing_checksums(new_revision.manifest)
                with write_atomically(self._workspace.manifest_path) as temporary_path:
                    temporary_path.write_bytes(new_revision.manifest.to_json())
                for batch_id in entries:
                    self._get_entry_path(batch_id).unlink()
            finally:
                self._delete_unreferenced_files()
        return new_revision.manifest

    def append_decisions(self, decisions: pl.DataFrame) -> None:
        batch_id, content = journal.encode_entry(decisions)
        if not self._workspace.journal_directory.exists():
            self._workspace.create()
            self._workspace.journal_directory.mkdir(exist_ok=True)
            fsync_path(self._workspace.path)
        with write_atomically(self._get_entry_path(batch_id)) as temporary_path:
            temporary_path.write_bytes(content)

    def read_journal(self, exclude: Collection[str] = ()) -> dict[str, bytes]:
        entries = {}
        for path in self._workspace.journal_directory.glob("[!.]*.jsonl"):
            if path.stem not in exclude:
                with suppress(FileNotFoundError):  # A concurrent commit has moved the entry into the log.
                    entries[path.stem] = path.read_bytes()
        return entries

    def read_log_parts(self, exclude: Collection[str]) -> tuple[Manifest, list[pl.LazyFrame]]:
        manifest = self.get_stored_manifest()
        if all(key in exclude for key in manifest.decisions):
            return manifest, []
        with self._workspace.lock_for_reading():
            manifest = self.get_stored_manifest()
            parts = [
                self._scan_table(manifest, key, "decisions")
                for key in manifest.decisions
                if key not in exclude
            ]
        return manifest, parts

    def run_query(
        self, cypher: str, parameters: Mapping[str, Any], limits: QueryLimits
    ) -> list[dict[str, Any]]:
        return self._query_engine.run_query(cypher, parameters, limits)

    def close(self) -> None:
        if "_query_engine" in vars(self):
            self._query_engine.close()

    @cached_property
    def _query_engine(self) -> QueryEngine:
        from kgbf2.stores.cypher.engine import QueryEngine

        workspace = self._workspace
        return QueryEngine(
            self._get_lazy_revision, workspace.cache_directory, workspace.lock_cache, workspace.is_writable
        )

    def _load_revision_with_journal(self, entries: journal.JournalEntries) -> Revision:
        return journal.apply_to_graph(entries, self.load_revision(), self._workspace.journal_directory)

    def _get_lazy_revision(self) -> LazyRevision:
        from kgbf2.stores.cypher.engine import LazyRevision

        entries = self.read_journal()
        return LazyRevision(
            manifest=self.get_stored_manifest(),
            journal_batch_ids=entries.keys(),
            load=lambda: self._load_revision_with_journal(entries),
        )

    def _get_entry_path(self, batch_id: str) -> Path:
        return self._workspace.journal_directory / f"{batch_id}.jsonl"

    def _get_table_path(self, key: str, table_name: str) -> Path:
        return self._workspace.tables_directory / key / f"{table_name}.parquet"

    def _scan_table(self, manifest: Manifest, key: str, table_name: str) -> pl.LazyFrame:
        """Verify the checksums of the tables stored under `key`, and return the table `table_name`."""
        import polars as pl

        path = self._get_table_path(key, table_name)
        require_checksums = manifest.format_version >= FIRST_FORMAT_WITH_CHECKSUMS
        if corrupt_path := find_corrupt_file(path.parent, require_checksums=require_checksums):
            raise _build_corruption_error(corrupt_path)
        try:
            # The compressed bytes are read eagerly, since a later write may delete the file.
            rows = pl.scan_parquet(path.read_bytes())
            rows.collect_schema()
        except (OSError, pl.exceptions.PolarsError) as error:
            raise _build_corruption_error(path) from error
        return rows

    def _write_tables(self, key: str, tables: Mapping[str, pl.LazyFrame]) -> None:
        directory = self._workspace.tables_directory / key
        directory.mkdir(parents=True, exist_ok=True)
        for table_name, rows in tables.items():
            with self._get_table_path(key, table_name).open("wb") as file:
                rows.sink_parquet(file, compression_level=1)
        write_checksums(directory)
        fsync_tree(directory)

    def _add_missing_checksums(self, manifest: Manifest) -> None:
        """Write checksums for the tables of `manifest` that were stored in format 1, which had none."""
        for key in manifest.table_keys:
            if not has_checksums(directory := self._workspace.tables_directory / key):
                write_checksums(directory)

    def _delete_unreferenced_files(self) -> None:
        """Delete the tables, caches and temporary files of earlier revisions and of failed writes."""
        workspace = self._workspace
        with workspace.lock_cache(), workspace.lock_for_reading():
            manifest = self.get_stored_manifest()
            workspace.delete_unreferenced(workspace.tables_directory, manifest.table_keys)
            workspace.delete_unreferenced(workspace.cache_directory, {manifest.sources_key})
            for temporary_path in workspace.path.glob(_TEMPORARY_FILE_PATTERN):
                temporary_path.unlink()
        # Journal entries are written without a lock, so a recent temporary file may still be in use.
        for temporary_path in workspace.journal_directory.glob(_TEMPORARY_FILE_PATTERN):
            with suppress(FileNotFoundError):
                if temporary_path.stat().st_mtime < time.time() - _ABANDONED_AFTER_SECONDS:
                    temporary_path.unlink()


def _build_corruption_error(path: Path) -> StoreError:
    return StoreError(f"{path} is missing or damaged. Restore it from a backup.")
