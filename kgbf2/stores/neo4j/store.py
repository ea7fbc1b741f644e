"""The `GraphStore` on Neo4j. Modules that need Polars are imported on use, so `status` starts quickly."""

from __future__ import annotations

import dataclasses
import logging
import threading
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import msgspec

from kgbf2.errors import StoreError, UsageError
from kgbf2.stores import journal
from kgbf2.stores.change import Change
from kgbf2.stores.local import Workspace
from kgbf2.stores.manifest import Attachment, Manifest
from kgbf2.stores.neo4j.connection import ENTITY_LABEL, Neo4jConnection, UnreachableError
from kgbf2.stores.neo4j.lease import LOCK_STRIPES, WriterLease
from kgbf2.stores.neo4j.storage import ChunkStorage
from kgbf2.stores.private_words import load_private_sources, withhold_private_words
from kgbf2.stores.protocol import AttachResult, VectorIndexResult
from kgbf2.stores.query_limits import QueryLimits
from kgbf2.stores.settings import record_referenced_corpora
from kgbf2.utils.progress import show_progress

if TYPE_CHECKING:
    import numpy as np
    import polars as pl
    from neo4j import ManagedTransaction
    from numpy.typing import NDArray

    from kgbf2.graph.merge import Graph
    from kgbf2.stores.neo4j.diff import GraphDiff
    from kgbf2.stores.neo4j.external import ExternalGraph
    from kgbf2.stores.revision import Revision

logger = logging.getLogger(__name__)

ATTACHED_SOURCE = "attached"
"""The name of the source that represents an external graph."""


class Neo4jStore:
    """The `GraphStore` in `database` at `uri`. The protocol documents the methods that it defines."""

    def __init__(self, workspace: Workspace, uri: str, database: str | None = None) -> None:
        self._workspace = workspace
        self._connection = Neo4jConnection(uri, database)
        self._lease = WriterLease(self._connection)
        self._storage = ChunkStorage(self._connection, self._lease)
        self._thread_lock = threading.RLock()
        self._holds_lease = False
        self._external_graph: ExternalGraph | None = None
        """The attached graph as it was last read."""
        self.store_id = self._connection.store_id

    def close(self) -> None:
        self._connection.close()

    def get_manifest(self) -> Manifest:
        entries, manifest = self.read_journal(), self.get_stored_manifest()
        if entries or manifest.has_folded_decisions or load_private_sources(manifest, self._workspace):
            revision = self._add_private_words(self.load_revision())
            return journal.apply_to_counts(entries, revision, self._connection.uri)
        return manifest

    def get_stored_manifest(self) -> Manifest:
        return self._storage.read_state().manifest

    def load_revision(self) -> Revision:
        return self._storage.load_latest_revision()

    def load_graph(self) -> Graph:
        """Return the current graph. An attached graph is read again, since it can change at any time."""
        from kgbf2.stores.revision import apply_change_to_graph

        revision = journal.apply_to_graph(self.read_journal(), self.load_revision(), self._connection.uri)
        sources = load_private_sources(revision.manifest, self._workspace)
        if attachment := _get_attachment(revision.manifest):
            sources[ATTACHED_SOURCE] = self._read_external_graph(attachment).source
        return apply_change_to_graph(revision.graph, Change(put=sources))

    def load_predictions(self) -> pl.DataFrame:
        return self.load_revision().collect_predictions()

    @contextmanager
    def lock_for_writing(self, *, wait: bool = True) -> Iterator[None]:
        with self._thread_lock:
            if self._holds_lease:
                yield
                return
            self._storage.initialize_database()
            with self._lease.hold_lease(wait=wait):
                self._holds_lease = True
                try:
                    self._roll_back_pending_write()
                    yield
                finally:
                    self._holds_lease = False

    def commit_change(self, change: Change) -> Manifest:
        from kgbf2.stores.neo4j.diff import GraphDiff

        with self.lock_for_writing():
            self._roll_back_pending_write()
            entries, old_revision = self.read_journal(), self.load_revision()
            change = journal.add_to_change(entries, change, old_revision, self._connection.uri)
            change = self._add_external_updates(change, old_revision.manifest)
            change = withhold_private_words(change, old_revision.graph, self._workspace)
            new_revision = old_revision.apply_change(change)
            diff = GraphDiff.from_revisions(old_revision, new_revision, change)
            # Until the outcome of the commit is known, the workspace retains the corpora of both revisions.
            corpora = old_revision.manifest.corpora | new_revision.manifest.corpora
            record_referenced_corpora(self._workspace, self.store_id, corpora)
            try:
                for key, tables in new_revision.iter_new_tables(old_revision):
                    self._storage.write_tables(key, tables)
                self._write_diff(diff, new_revision, entries, record_pending=True)
            except StoreError as error:
                if not isinstance(error, UnreachableError):
                    with suppress(StoreError):
                        self._roll_back_pending_write()
                raise
        return self._add_private_words(new_revision).manifest

    def append_decisions(self, decisions: pl.DataFrame) -> None:
        self._storage.append_journal_entry(*journal.encode_entry(decisions))

    def read_journal(self, exclude: Collection[str] = ()) -> dict[str, bytes]:
        return self._storage.read_journal(exclude)

    def read_log_parts(self, exclude: Collection[str]) -> tuple[Manifest, list[pl.LazyFrame]]:
        return self._storage.read_log_parts(exclude)

    def run_query(
        self, cypher: str, parameters: Mapping[str, Any], limits: QueryLimits
    ) -> list[dict[str, Any]]:
        """Run the read-only query `cypher`, never on a partly written graph.

        The query waits for a long write in progress, rolls back an interrupted one, and is repeated if one
        starts while it runs.
        """
        journal.flush_journal(self)
        while True:
            state = self._storage.read_state()
            if state.pending_manifest:
                with self.lock_for_writing():
                    self._roll_back_pending_write()
                continue
            rows = self._connection.run_user_query(cypher, parameters, limits)
            if self._storage.read_state().long_write_count == state.long_write_count:
                return rows

    def prepare_attachment(self, attachment: Attachment) -> tuple[Change, AttachResult]:
        """Read the external graph that `attachment` selects, and return the change that makes it a source.

        The change replaces any earlier attachment. The caller commits it.
        """
        from kgbf2.stores.neo4j.external import resolve_attachment

        existing_source = self.get_manifest().sources.get(ATTACHED_SOURCE)
        if existing_source and not existing_source.attachment:
            raise UsageError(f"An ingested source is named {ATTACHED_SOURCE!r}. Remove it first.")
        attachment = resolve_attachment(self._connection, attachment)
        external_graph = self._read_external_graph(attachment)
        info = external_graph.source.info
        if not info.facts:
            raise UsageError("No relationships connect the selected nodes. Check the labels, types or query.")
        result = AttachResult(
            source=ATTACHED_SOURCE,
            id_property=str(attachment.id_property),
            entities=info.entities,
            facts=info.facts,
            skipped=external_graph.skipped,
        )
        return Change(put={ATTACHED_SOURCE: external_graph.source}), result

    def write_vectors(
        self, model_name: str, ids: pl.Series, matrix: NDArray[np.float32], *, force: bool = False
    ) -> VectorIndexResult:
        """Store the rows of `matrix`, of shape (len(ids), dim), on the nodes of `ids`, and index them.

        `force` replaces the vectors that another workspace wrote under `model_name`.
        """
        from kgbf2.graph.schema import WORD_PREFIX
        from kgbf2.stores.neo4j.vectors import NodeVectors

        workspace_id = self._workspace.get_id()
        with self.lock_for_writing():
            revision, external_labels = self.load_revision(), []
            if attachment := _get_attachment(revision.manifest):
                nodes = self._read_external_graph(attachment).source.tables.entities.collect()
                external_labels = list(
                    attachment.labels or nodes["types"].explode().drop_nulls().unique().sort()
                )
            # The model may know words that must not reach the server, even as query parameters.
            is_shared = ids.is_in(revision.graph.entities["id"].implode())
            is_shared |= ~ids.str.starts_with(WORD_PREFIX)
            ids, matrix = ids.filter(is_shared), matrix[is_shared.to_numpy()]
            vectors = NodeVectors(self._connection, self._lease, model_name, workspace_id, force=force)
            return vectors.write_vectors(ids, matrix, self._get_external_addresses(revision), external_labels)

    def remove_vectors(self, model_name: str, *, force: bool = False) -> VectorIndexResult:
        """Remove the vector property of `model_name` from all nodes, and drop its indexes."""
        from kgbf2.stores.neo4j.vectors import NodeVectors

        workspace_id = self._workspace.get_id()
        with self.lock_for_writing():
            vectors = NodeVectors(self._connection, self._lease, model_name, workspace_id, force=force)
            return vectors.remove_vectors()

    def _add_private_words(self, revision: Revision) -> Revision:
        """Return `revision` with the words that only this workspace holds, in its graph and its counts."""
        if not (sources := load_private_sources(revision.manifest, self._workspace)):
            return revision
        complete = revision.apply_change(Change(put=sources))
        counts = {name: getattr(complete.manifest, name) for name in ("entities", "relations", "sources")}
        return dataclasses.replace(complete, manifest=msgspec.structs.replace(revision.manifest, **counts))

    def _write_diff(
        self,
        diff: GraphDiff,
        revision: Revision,
        logged_batch_ids: Collection[str] = (),
        *,
        record_pending: bool,
    ) -> None:
        """Apply `diff`, and publish the manifest of `revision` in the last transaction.

        A diff of up to `BATCH_SIZE` rows takes one transaction. A larger one takes several, and with
        `record_pending` it is recorded first, so that it can be rolled back.
        """
        from kgbf2.stores.neo4j.diff import BATCH_SIZE, find_annotated_edges, iter_write_rounds

        edges = diff.added.edges
        has_external_endpoint = not (edges["is_head_managed"] & edges["is_tail_managed"]).all()
        addresses = self._get_external_addresses(revision if has_external_endpoint else None)
        is_first_write = not self._connection.fetch_records(f"MATCH (node:{ENTITY_LABEL}) RETURN 1 LIMIT 1")
        skipped_edge_count = 0
        if len(diff) > BATCH_SIZE:
            if record_pending:
                self._storage.begin_long_write(revision.manifest)
            # A rollback could not restore users' properties, so their edges go in the last transaction.
            annotated_edges = find_annotated_edges(self._connection, diff.select_deleted_edges())
            first_diff, diff = diff.defer_deletions(annotated_edges)
            with show_progress("Writing to Neo4j"), ThreadPoolExecutor(len(LOCK_STRIPES)) as executor:
                for batches in iter_write_rounds(first_diff, addresses, is_first_write=is_first_write):
                    callbacks = [batch.execute_in for batch in batches]
                    skipped_edge_count += sum(
                        executor.map(self._lease.execute_write, callbacks, LOCK_STRIPES)
                    )
        rounds = iter_write_rounds(diff, addresses, is_first_write=is_first_write)
        remaining_batches = [batch for batches in rounds for batch in batches]

        def finish_write(transaction: ManagedTransaction) -> int:
            self._storage.publish_manifest(transaction, revision.manifest, logged_batch_ids)
            return sum(batch.execute_in(transaction) for batch in remaining_batches)

        skipped_edge_count += self._lease.execute_write(finish_write)
        if skipped_edge_count:
            logger.warning(
                "%d relationships were not created in Neo4j, because their nodes were deleted there.",
                skipped_edge_count,
            )

    def _roll_back_pending_write(self) -> None:
        """Undo an interrupted long write. The caller holds the lease, so that write is no longer running."""
        state = self._storage.read_state()
        if state.pending_manifest:
            from kgbf2.stores.neo4j.diff import GraphDiff

            logger.warning("A write to %s was interrupted. Rolling it back.", self._connection.uri)
            committed = self.load_revision()
            diff = GraphDiff.from_revisions(self._storage.load_revision(state.pending_manifest), committed)
            self._write_diff(
                dataclasses.replace(diff, is_partly_written=True), committed, record_pending=False
            )

    def _read_external_graph(self, attachment: Attachment) -> ExternalGraph:
        from kgbf2.stores.neo4j.external import read_external_graph

        with show_progress("Reading the attached graph"):
            self._external_graph = read_external_graph(self._connection, attachment)
        return self._external_graph

    def _add_external_updates(self, change: Change, manifest: Manifest) -> Change:
        """Return `change` with the last read version of the attached graph, on which it may depend."""
        stored_info = manifest.sources.get(ATTACHED_SOURCE)
        if not (stored_info and self._external_graph) or ATTACHED_SOURCE in (*change.put, *change.remove):
            return change
        source = self._external_graph.source
        if source.info.attachment != stored_info.attachment or source.info.key == stored_info.key:
            return change
        return dataclasses.replace(change, put={**change.put, ATTACHED_SOURCE: source})

    def _get_external_addresses(self, revision: Revision | None) -> pl.DataFrame:
        """Return the merged entity `id` and the `address` of each external node of `revision`, if any."""
        import polars as pl

        if not revision or not (attachment := _get_attachment(revision.manifest)):
            return pl.DataFrame(schema={"id": pl.String, "address": pl.List(pl.String)})
        external_graph = self._external_graph
        stored_key = revision.manifest.sources[ATTACHED_SOURCE].key
        if not external_graph or external_graph.source.info.key != stored_key:
            external_graph = self._read_external_graph(attachment)
        addresses = external_graph.addresses.with_columns(pl.col("id").replace(revision.graph.merged_ids))
        return addresses.unique("id", keep="first")


def _get_attachment(manifest: Manifest) -> Attachment | None:
    info = manifest.sources.get(ATTACHED_SOURCE)
    return info.attachment if info else None
