"""A workspace's record of the servers that it has used, and of the corpora that they reference.

Credentials are never stored.
"""

from collections.abc import Iterator, Set
from contextlib import contextmanager

import msgspec

from kgbf2.errors import StoreError
from kgbf2.stores.local import LOCAL, LocalStore, Workspace
from kgbf2.stores.protocol import GraphStore
from kgbf2.utils.files import write_atomically


class ServerSettings(msgspec.Struct, kw_only=True):
    """The content of `servers.json`. `uri` and `database` select the store in use."""

    uri: str = LOCAL
    database: str | None = None
    copied_revision: str | None = msgspec.field(default=None, name="copied")
    """The revision of the local store that was last copied to or from a server."""
    corpora: dict[str, list[str]] = {}
    """By `store_id`, the corpora that each server's graph referenced when it was last used."""


def load_settings(workspace: Workspace) -> ServerSettings:
    """Return the settings of `workspace`, or the defaults if it has none."""
    path = workspace.settings_path
    try:
        return msgspec.json.decode(path.read_bytes(), type=ServerSettings)
    except FileNotFoundError:
        return ServerSettings()
    except msgspec.DecodeError as error:
        raise StoreError(f"{path} is damaged ({error}). Repair it or restore it.") from None


@contextmanager
def edit_settings(workspace: Workspace) -> Iterator[ServerSettings]:
    """Yield the settings of `workspace` under a lock, and save them if the block modifies them."""
    workspace.create()
    with workspace.lock_for_reading():
        settings = load_settings(workspace)
        yield settings
        if settings != load_settings(workspace):
            with write_atomically(workspace.settings_path) as temporary_path:
                temporary_path.write_bytes(msgspec.json.format(msgspec.json.encode(settings)))


def find_referenced_corpora(store: GraphStore, workspace: Workspace) -> set[str]:
    """Return the corpora that `workspace` must retain.

    These are the corpora that `store` and the local store reference now, and those that other servers
    referenced when they were last used.
    """
    if store.store_id != LOCAL:
        record_referenced_corpora(workspace, store.store_id, store.get_manifest().corpora)
    local_corpora = LocalStore(workspace).get_stored_manifest().corpora
    return local_corpora.union(*load_settings(workspace).corpora.values())


def record_referenced_corpora(workspace: Workspace, store_id: str, corpora: Set[str]) -> None:
    """Record in `workspace` that the server `store_id` references `corpora`."""
    if corpora or store_id in load_settings(workspace).corpora:
        with edit_settings(workspace) as settings:
            settings.corpora[store_id] = sorted(corpora)
