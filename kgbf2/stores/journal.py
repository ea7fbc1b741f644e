"""The write-ahead journal: decisions that are durable but not yet in the decision log.

An entry holds one batch of decisions, keyed by the batch id. Appending an entry takes no lock and reads
nothing, so its cost does not depend on the size of the graph. Every reader applies the journal, and every
commit moves its entries into the log. Read the journal before the revision: an entry that a concurrent
commit removes is then in the revision.

The `location` parameters name the journal in error messages.
"""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

import msgspec

from kgbf2.errors import StoreError
from kgbf2.stores.change import Change
from kgbf2.stores.protocol import GraphStore

if TYPE_CHECKING:
    import polars as pl

    from kgbf2.stores.manifest import Manifest
    from kgbf2.stores.revision import Revision

JournalEntries = Mapping[str, bytes]
"""Encoded entries by batch id."""


def encode_entry(decisions: pl.DataFrame) -> tuple[str, bytes]:
    """Return the batch id of `decisions` and their entry: a checksum line, then one JSON line per row."""
    payload = decisions.write_ndjson().encode()
    return decisions["batch"][0], _compute_checksum_line(payload) + payload


def decode_entries(entries: JournalEntries, location: object) -> pl.DataFrame:
    """Verify the checksums of `entries`, and return their `DECISIONS` rows, oldest first."""
    import polars as pl

    from kgbf2.graph.schema import DECISIONS

    payloads = []
    for batch_id, content in entries.items():
        payload = content.partition(b"\n")[2]
        if not payload or not content.startswith(_compute_checksum_line(payload)):
            raise StoreError(
                f"The decision batch {batch_id} in {location} is damaged. Restore it, or delete it."
            )
        payloads.append(payload)
    return pl.read_ndjson(b"".join(payloads), schema=DECISIONS.schema).sort("time", maintain_order=True)


def add_to_change(entries: JournalEntries, change: Change, revision: Revision, location: object) -> Change:
    """Return `change` with the decisions of `entries` before the ones it has.

    Batches that `revision` or `change` already contains are skipped, since a commit that is killed can leave
    logged entries in the journal.
    """
    if not entries:
        return change
    import polars as pl

    from kgbf2.graph.schema import DECISIONS

    if change.decisions is None:
        change_rows = DECISIONS.create_empty()
    else:
        change_rows = DECISIONS.conform_frame(change.decisions.lazy())
    journal_rows = decode_entries(entries, location).lazy()
    existing_rows = pl.concat([revision.graph.decisions.lazy(), change_rows])
    new_rows = journal_rows.join(existing_rows, "batch", "anti", maintain_order="left")
    decisions = pl.concat([new_rows, change_rows]).collect()
    return dataclasses.replace(change, decisions=decisions) if len(decisions) else change


def apply_to_graph(entries: JournalEntries, revision: Revision, location: object) -> Revision:
    """Return `revision` with the decisions of `entries` in its graph. Its manifest is unchanged."""
    from kgbf2.stores.revision import apply_change_to_graph

    change = add_to_change(entries, Change(), revision, location)
    return dataclasses.replace(revision, graph=apply_change_to_graph(revision.graph, change))


def apply_to_counts(entries: JournalEntries, revision: Revision, location: object) -> Manifest:
    """Return the manifest of `revision` with entity and fact counts that include `entries`."""
    flushed = revision.apply_change(add_to_change(entries, Change(), revision, location)).manifest
    return msgspec.structs.replace(revision.manifest, entities=flushed.entities, relations=flushed.relations)


def flush_journal(store: GraphStore, *, wait: bool = True) -> None:
    """Move the journal of `store` into its decision log, which also updates a server's relationships.

    A store whose decisions had another effect in its format is upgraded, even if its journal is empty.
    `wait` is passed to `GraphStore.lock_for_writing`.
    """
    if _needs_commit(store):
        with store.lock_for_writing(wait=wait):
            if _needs_commit(store):
                store.commit_change(Change())


def _needs_commit(store: GraphStore) -> bool:
    if store.read_journal():
        return True
    if not store.get_stored_manifest().has_folded_decisions:
        return False
    from kgbf2.stores.migrations import has_outdated_links

    revision = store.load_revision()
    return has_outdated_links(revision.manifest, revision.graph)


def _compute_checksum_line(payload: bytes) -> bytes:
    return b"%d\n" % zlib.crc32(payload)
