"""Opening the store that a workspace is configured to use."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from kgbf2.errors import UsageError
from kgbf2.stores.local import LOCAL, LocalStore, Workspace
from kgbf2.stores.pending_deletion import finish_pending_deletion
from kgbf2.stores.protocol import GraphStore
from kgbf2.stores.settings import edit_settings, load_settings

if TYPE_CHECKING:
    from kgbf2.stores.neo4j.store import Neo4jStore

logger = logging.getLogger(__name__)


def open_store(workspace: Workspace, neo4j: str | None = None, database: str | None = None) -> GraphStore:
    """Open the store at the URI `neo4j`, or by default the store that `workspace` last used.

    The URI and `database` are saved in the workspace only after a successful connection.
    """
    # Read first, so that a workspace in a newer format is rejected before anything is written to it.
    LocalStore(workspace).get_stored_manifest()
    settings = load_settings(workspace)
    uri = neo4j or settings.uri
    if database is None and uri == settings.uri:
        database = settings.database
    store = create_store(workspace, uri, database)
    if (uri, database) != (settings.uri, settings.database):
        with edit_settings(workspace) as new_settings:
            new_settings.uri, new_settings.database = uri, database
    finish_pending_deletion(store, workspace)
    warn_about_unused_local_graph(workspace)
    return store


def warn_about_unused_local_graph(workspace: Workspace) -> None:
    """Log a warning if `workspace` uses a Neo4j server, and has a local graph that was not copied there."""
    if (settings := load_settings(workspace)).uri == LOCAL:
        return
    local_manifest = LocalStore(workspace).get_stored_manifest()
    if local_manifest.sources and local_manifest.revision != settings.copied_revision:
        logger.warning(
            "The workspace also holds a local graph, which is not in use. `--neo4j local` selects it, "
            "and `kgbf2 --neo4j local copy %s` copies it to the server.",
            settings.uri,
        )


def create_store(workspace: Workspace, uri: str, database: str | None) -> GraphStore:
    """Return the local store if `uri` is `LOCAL`, and otherwise a connected `Neo4jStore`."""
    if uri == LOCAL:
        if database:
            raise UsageError(f"--database {database} requires a Neo4j server. Give the server's URI too.")
        return LocalStore(workspace)

    from kgbf2.stores.neo4j.store import Neo4jStore

    return Neo4jStore(workspace, uri, database)


def require_neo4j_store(store: GraphStore, command: str) -> Neo4jStore:
    """Return `store` if it is a `Neo4jStore`, and otherwise raise a `UsageError` that names `command`."""
    from kgbf2.stores.neo4j.store import Neo4jStore

    if not isinstance(store, Neo4jStore):
        raise UsageError(f"`{command}` requires a Neo4j server. Select one with --neo4j URI.")
    return store
