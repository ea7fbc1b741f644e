"""The `GraphStore` protocol, and the results of store operations.

With `--json`, the command line prints the results' fields under the same names.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from kgbf2.stores.change import Change
from kgbf2.stores.manifest import Manifest, compute_digest
from kgbf2.stores.query_limits import QueryLimits

if TYPE_CHECKING:
    import polars as pl

    from kgbf2.graph.merge import Graph
    from kgbf2.stores.revision import Revision


class GraphStore(Protocol):
    """Durable storage for the sources, predictions and decisions of one graph."""

    store_id: str
    """Distinguishes this store from the others that a workspace has used."""

    def get_manifest(self) -> Manifest:
        """Return the current manifest, with entity and fact counts that include the journal."""

    def get_stored_manifest(self) -> Manifest:
        """Return the manifest of the last commit, whose counts exclude the journal."""

    def load_revision(self) -> Revision:
        """Return a consistent snapshot of the last commit, which excludes the journal."""

    def load_graph(self) -> Graph:
        """Return a consistent snapshot of all sources and decisions, including the journal."""

    def load_predictions(self) -> pl.DataFrame:
        """Return the `PREDICTIONS` rows of all models."""

    def lock_for_writing(self, *, wait: bool = True) -> AbstractContextManager[object]:
        """Hold the exclusive, re-entrant writer lock, so that what is read stays valid until the commit.

        Raises `BusyError` if another writer holds it: after a timeout, or immediately if `wait` is false.
        """

    def commit_change(self, change: Change) -> Manifest:
        """Apply `change` atomically and durably, and return the new manifest."""

    def append_decisions(self, decisions: pl.DataFrame) -> None:
        """Durably append one batch of `DECISIONS` rows to the journal, without the writer lock."""

    def read_journal(self, exclude: Collection[str] = ()) -> dict[str, bytes]:
        """Return the journal's encoded entries by batch id, except for the ids in `exclude`."""

    def read_log_parts(self, exclude: Collection[str]) -> tuple[Manifest, list[pl.LazyFrame]]:
        """Return the stored manifest, and the parts of its decision log whose keys are not in `exclude`."""

    def run_query(
        self, cypher: str, parameters: Mapping[str, Any], limits: QueryLimits
    ) -> list[dict[str, Any]]:
        """Run the read-only query `cypher` within `limits`, and return its rows as JSON-compatible values."""

    def close(self) -> None:
        """Release files, connections and processes."""


def get_graph_version(store: GraphStore) -> str | None:
    """Return a digest that changes whenever the graph of `store` does, without loading the graph.

    Returns None if an external graph is attached, since its changes cannot be detected.
    """
    batch_ids, manifest = sorted(store.read_journal()), store.get_stored_manifest()
    if any(source.attachment for source in manifest.sources.values()):
        return None
    return compute_digest([manifest.sources_key, manifest.decisions, batch_ids])


class CopyResult(Struct, frozen=True, kw_only=True):
    """The result of `copy`.

    `sources`, `predictions` and `decisions` describe what was added to the store at the URI `target`.
    `entities` and `facts` count the target's graph after the copy.
    """

    target: str
    sources: list[str]
    predictions: int
    decisions: int
    entities: int
    facts: int


class AttachResult(Struct, frozen=True, kw_only=True):
    """The result of `attach`. `skipped` counts the omitted nodes and relationships by reason."""

    source: str
    id_property: str
    entities: int
    facts: int
    skipped: dict[str, int]


class VectorIndexResult(Struct, frozen=True, kw_only=True):
    """The node property, the indexes and the node count that `write-vectors` wrote or removed."""

    model: str
    property: str
    indexes: list[str]
    nodes: int
