"""The manifest, the Parquet tables and the journal, stored as nodes in the Neo4j database.

These are the source of truth. The nodes and relationships that users query are derived from them.
"""

from __future__ import annotations

import io
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import msgspec
from cachetools import LRUCache
from neo4j import ManagedTransaction

from kgbf2.errors import StoreError
from kgbf2.stores.manifest import Manifest
from kgbf2.stores.neo4j.connection import (
    CHUNK_LABEL,
    ENTITY_LABEL,
    STATE_LABEL,
    Neo4jConnection,
    UnreachableError,
    run_statement,
)
from kgbf2.stores.neo4j.lease import WriterLease

if TYPE_CHECKING:
    import polars as pl

    from kgbf2.stores.revision import Revision

T = TypeVar("T")

CHUNK_BYTES = 4 << 20
_SETUP_STATEMENTS = (
    f"CREATE CONSTRAINT kgbf2_store IF NOT EXISTS FOR (state:{STATE_LABEL}) REQUIRE state.name IS UNIQUE",
    f"CREATE CONSTRAINT kgbf2_entity IF NOT EXISTS FOR (entity:{ENTITY_LABEL}) REQUIRE entity.id IS UNIQUE",
    # An index and not a constraint, because external `Entity` nodes may have duplicate ids.
    "CREATE INDEX kgbf2_entity_id IF NOT EXISTS FOR (entity:Entity) ON (entity.id)",
    f"MERGE (:{STATE_LABEL} {{name: 'graph'}})",
)


@dataclass(frozen=True)
class StorageState:
    """The content of the state node. A "long write" is one that takes several transactions."""

    manifest: Manifest
    pending_manifest: Manifest | None
    """The target of a long write that is in progress or was interrupted."""
    long_write_count: int
    """The number of long writes that have started."""


class ChunkStorage:
    """Reads and writes the state node and the chunk nodes, and caches the latest revision."""

    def __init__(self, connection: Neo4jConnection, lease: WriterLease) -> None:
        self._connection, self._lease = connection, lease
        self._parquet_cache: dict[str, dict[str, bytes]] = {}
        """Parquet bytes by storage key and table name."""
        self._revision_cache: LRUCache[bytes, Revision] = LRUCache(maxsize=1)
        """The latest revision, keyed by its manifest's JSON."""
        self._cache_lock = threading.RLock()

    def initialize_database(self) -> None:
        """Create the constraints, the index and the state node, unless the state node exists."""
        if self._connection.fetch_records(f"MATCH (state:{STATE_LABEL}) RETURN state.name"):
            return
        for statement in _SETUP_STATEMENTS:
            try:
                self._connection.execute_write(partial(run_statement, cypher=statement))
            except UnreachableError:
                raise
            except StoreError:
                # IF NOT EXISTS can fail in a race with another client. Any other error recurs in the retry.
                self._connection.execute_write(partial(run_statement, cypher=statement))

    def read_state(self) -> StorageState:
        """Return the content of the state node, or an empty state if the database has none."""
        cypher = f"MATCH (s:{STATE_LABEL}) RETURN s.manifest, s.pending, s.long_writes"
        records = self._connection.fetch_records(cypher)
        manifest_json, pending_json, long_write_count = records[0] if records else (None, None, None)
        location = f"The graph in {self._connection.uri}"
        return StorageState(
            Manifest.from_json(manifest_json, location) if manifest_json else Manifest(),
            Manifest.from_json(pending_json, location) if pending_json else None,
            long_write_count or 0,
        )

    def load_latest_revision(self) -> Revision:
        """Return the committed revision, and evict all others from the caches."""
        with self._cache_lock:
            revision = self._read_with_latest_manifest(self.load_revision)
            self._revision_cache[revision.manifest.to_json()] = revision
            referenced_keys = revision.manifest.table_keys & self._parquet_cache.keys()
            self._parquet_cache = {key: self._parquet_cache[key] for key in referenced_keys}
            return revision

    def load_revision(self, manifest: Manifest) -> Revision:
        """Return the revision that `manifest` describes, fetching only the tables that are not cached."""
        import polars as pl

        from kgbf2.stores.revision import Revision

        with self._cache_lock:
            if revision := self._revision_cache.get(manifest.to_json()):
                return revision
            self._parquet_cache |= self._fetch_tables(manifest.table_keys - self._parquet_cache.keys())
            return Revision.from_manifest(
                manifest, lambda key, table_name: pl.scan_parquet(self._parquet_cache[key][table_name])
            )

    def read_log_parts(self, exclude: Collection[str]) -> tuple[Manifest, list[pl.LazyFrame]]:
        """Return the manifest, and the parts of its decision log whose keys are not in `exclude`."""
        import polars as pl

        def read_parts(manifest: Manifest) -> tuple[Manifest, list[pl.LazyFrame]]:
            tables_by_key = self._fetch_tables([key for key in manifest.decisions if key not in exclude])
            return manifest, [pl.scan_parquet(tables["decisions"]) for tables in tables_by_key.values()]

        return self._read_with_latest_manifest(read_parts)

    def append_journal_entry(self, batch_id: str, content: bytes) -> None:
        """Store a journal entry. Its chunk has no `key`, so it is deleted only once it is in the log."""
        cypher = f"MERGE (chunk:{CHUNK_LABEL} {{batch: $batch_id}}) SET chunk.bytes = $content"
        self._connection.execute_write(
            partial(run_statement, cypher=cypher, batch_id=batch_id, content=content)
        )

    def read_journal(self, exclude: Collection[str]) -> dict[str, bytes]:
        """Return the journal's entries by batch id, except for the ids in `exclude`."""
        cypher = f"""
            MATCH (c:{CHUNK_LABEL}) WHERE c.batch IS NOT NULL AND NOT c.batch IN $exclude
            RETURN c.batch, c.bytes
        """
        records = self._connection.fetch_records(cypher, exclude=list(exclude))
        return {batch_id: content for batch_id, content in records if batch_id and content}

    def write_tables(self, key: str, tables: Mapping[str, pl.LazyFrame]) -> None:
        """Store `tables` under `key` as a MessagePack map of Parquet files, split into chunks."""
        parquet_files = {name: _encode_parquet(rows) for name, rows in tables.items()}
        payload = msgspec.msgpack.encode(parquet_files)
        cypher = f"MERGE (chunk:{CHUNK_LABEL} {{key: $key, start: $start}}) SET chunk.bytes = $bytes"
        for start in range(0, len(payload), CHUNK_BYTES):
            chunk = payload[start : start + CHUNK_BYTES]
            self._lease.execute_write(
                partial(run_statement, cypher=cypher, key=key, start=start, bytes=chunk)
            )
        with self._cache_lock:
            self._parquet_cache[key] = parquet_files

    def begin_long_write(self, manifest: Manifest) -> None:
        """Record `manifest` as pending, so that an interrupted write can be rolled back."""
        cypher = f"""
            MATCH (s:{STATE_LABEL}) SET s.pending = $manifest, s.long_writes = coalesce(s.long_writes, 0) + 1
        """
        self._lease.execute_write(partial(run_statement, cypher=cypher, manifest=manifest.to_json().decode()))

    @staticmethod
    def publish_manifest(
        transaction: ManagedTransaction, manifest: Manifest, logged_batch_ids: Collection[str]
    ) -> None:
        """Make `manifest` current, and delete unreferenced tables and the entries in `logged_batch_ids`."""
        set_manifest = f"MATCH (s:{STATE_LABEL}) SET s.manifest = $manifest REMOVE s.pending"
        run_statement(transaction, set_manifest, manifest=manifest.to_json().decode())
        is_unreferenced = "c.key IS NOT NULL AND NOT c.key IN $keys OR c.batch IN $logged"
        delete_chunks = f"MATCH (c:{CHUNK_LABEL}) WHERE ({is_unreferenced}) AND NOT (c)--() DELETE c"
        run_statement(
            transaction, delete_chunks, keys=list(manifest.table_keys), logged=list(logged_batch_ids)
        )

    def _read_with_latest_manifest(self, read: Callable[[Manifest], T]) -> T:
        """Return `read(manifest)`, and retry if a concurrent write has replaced the manifest's tables."""
        manifest = self.read_state().manifest
        while True:
            try:
                return read(manifest)
            except StoreError:
                failed_manifest, manifest = manifest, self.read_state().manifest
                if manifest == failed_manifest:
                    raise

    def _fetch_tables(self, keys: Collection[str]) -> dict[str, dict[str, bytes]]:
        """Return the Parquet bytes stored under `keys`, by storage key and table name."""
        cypher = f"MATCH (c:{CHUNK_LABEL}) WHERE c.key IN $keys RETURN c.key, c.start, c.bytes"
        chunks_by_key: dict[str, dict[int, bytes]] = {key: {} for key in keys}
        for key, start, chunk in self._connection.fetch_records(cypher, keys=list(keys)) if keys else ():
            if chunk:
                chunks_by_key[key][start] = chunk
        payloads = {
            key: b"".join(chunk for _, chunk in sorted(chunks.items()))
            for key, chunks in chunks_by_key.items()
        }
        try:
            return {
                key: msgspec.msgpack.decode(payload, type=dict[str, bytes])
                for key, payload in payloads.items()
            }
        except msgspec.DecodeError:
            raise StoreError(
                f"Some of the {CHUNK_LABEL} nodes in {self._connection.uri} are missing or damaged. "
                "Restore the database from a backup."
            ) from None


def _encode_parquet(rows: pl.LazyFrame) -> bytes:
    buffer = io.BytesIO()
    rows.sink_parquet(buffer, compression_level=1)
    return buffer.getvalue()
