"""The files and options from which each source was read.

The records stay in the workspace, as `origins/KEY.json`, because file names can be private and paths mean
nothing on a colleague's machine.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import msgspec

from kgbf2.errors import StoreError
from kgbf2.reading.loader import IngestOptions
from kgbf2.reading.plan import SourcePlan
from kgbf2.stores.local import LOCAL, Workspace
from kgbf2.stores.manifest import SourceInfo
from kgbf2.stores.protocol import GraphStore
from kgbf2.utils.files import write_atomically

PATH_SEPARATOR = " + "
"""Joins the paths in the default name of a source that has several."""
_COMMAND_OPTIONS = ("source", "dry_run")
"""The options that do not affect how a file is read."""


class Origin(msgspec.Struct, frozen=True, kw_only=True):
    """The inputs of one source. Paths are absolute, with symbolic links resolved."""

    paths: list[str]
    """The files and directories that the user named."""
    files: list[str] | None = None
    """The files that were read, in order. None if the source has no record, so only `paths` is known."""
    options: dict[str, Any] = {}
    """The `IngestOptions` that differ from their defaults."""
    has_explicit_name: bool = False
    former_names: list[str] = []
    """The names of the sources that this one replaced, which the cards of older models list."""
    workspace: str | None = None
    """The path of the workspace at the time."""
    store_id: str | None = None
    is_external: bool = False
    """Whether the source may belong to another workspace on the same server."""

    def get_options(self) -> IngestOptions:
        """Return the options with which the source was read."""
        return replace(IngestOptions(), **self.options)


def encode_options(options: IngestOptions) -> dict[str, Any]:
    """Return the reading options in `options` that differ from their defaults, as JSON values."""

    def encode_field(values: IngestOptions, name: str) -> Any:
        return msgspec.json.decode(msgspec.json.encode(getattr(values, name), enc_hook=str))

    names = (field.name for field in fields(options) if field.name not in _COMMAND_OPTIONS)
    values = {name: encode_field(options, name) for name in names}
    defaults = {name: encode_field(IngestOptions(), name) for name in values}
    return {name: value for name, value in values.items() if value != defaults[name]}


def resolve_path(path: Path) -> str:
    """Return the form of `path` that an `Origin` holds."""
    return str(path.resolve())


def list_plan_files(plan: SourcePlan) -> list[str]:
    """Return the resolved paths of the files that `plan` reads."""
    return [resolve_path(file.path) for files in plan.files.values() for file in files]


def is_path_name(source_name: str) -> bool:
    """Return whether `source_name` consists of paths, and so was neither declared nor given explicitly."""
    return all(Path(part).is_absolute() for part in source_name.split(PATH_SEPARATOR))


def is_below(path: str, ancestors: list[str]) -> bool:
    """Return whether `path` is one of `ancestors`, or is inside one."""
    return any(
        path == ancestor or path.startswith(ancestor.rstrip(os.sep) + os.sep) for ancestor in ancestors
    )


def is_present(path: str) -> bool:
    """Return whether `path` exists, or names a member of an archive or workbook that exists."""
    return any(map(os.path.isfile, Path(path).parents)) or os.path.exists(path)  # noqa: PTH110


def load_origins(store: GraphStore, workspace: Workspace) -> dict[str, Origin]:
    """Return the origin of each source of `store` that has a record or is named by its paths, oldest first.

    If the workspace was moved together with a source's files, the paths are those after the move.
    """
    sources, origins = store.get_stored_manifest().sources, {}
    for name, info in sorted(sources.items(), key=lambda item: _get_record_time(item[1], workspace)):
        if (path := _get_record_path(info, workspace)).exists():
            origins[name] = _follow_workspace(_read_record(path), workspace)
        elif is_path_name(name):
            has_local_text = bool(info.corpus and (workspace.corpora_directory / info.corpus).is_dir())
            is_external = store.store_id != LOCAL and not has_local_text
            origins[name] = Origin(paths=name.split(PATH_SEPARATOR), is_external=is_external)
    return origins


def save_origin(origin: Origin, info: SourceInfo, store: GraphStore, workspace: Workspace) -> None:
    """Record `origin` for the source `info`, before it is committed to `store`."""
    origin = msgspec.structs.replace(origin, workspace=resolve_path(workspace.path), store_id=store.store_id)
    workspace.origins_directory.mkdir(exist_ok=True)
    with write_atomically(_get_record_path(info, workspace)) as temporary_path:
        # The standard library's encoder, unlike msgspec's, accepts a file name that is not valid UTF-8.
        temporary_path.write_text(json.dumps(msgspec.structs.asdict(origin)))


def delete_unreferenced_origins(store: GraphStore, workspace: Workspace) -> None:
    """Delete the records of the sources that were ingested into `store`, and that it no longer has."""
    sources = store.get_stored_manifest().sources.values()
    referenced_paths = {_get_record_path(info, workspace) for info in sources}
    for path in set(workspace.origins_directory.glob("*.json")) - referenced_paths:
        if _read_record(path).store_id == store.store_id:
            path.unlink()


def find_source_by_path(path: Path, origins: Mapping[str, Origin]) -> str | None:
    """Return the name of the newest source that was ingested as exactly `path`, or None."""
    paths = [resolve_path(path)]
    return next((name for name in reversed(list(origins)) if origins[name].paths == paths), None)


def _get_record_path(info: SourceInfo, workspace: Workspace) -> Path:
    # Relinking a corpus changes the source's `key`, but not its `corpus`.
    return workspace.origins_directory / f"{info.corpus or info.key}.json"


def _get_record_time(info: SourceInfo, workspace: Workspace) -> tuple[str, int]:
    """Return the time of the ingest. `info.ingested` has whole seconds, so the record's time breaks ties."""
    path = _get_record_path(info, workspace)
    return info.ingested, path.stat().st_mtime_ns if path.exists() else 0


def _read_record(path: Path) -> Origin:
    try:
        return Origin(**json.loads(path.read_bytes()))
    except (TypeError, ValueError):
        raise StoreError(f"{path} is damaged. Restore it from a backup, or delete it.") from None


def _follow_workspace(origin: Origin, workspace: Workspace) -> Origin:
    """Return `origin` with the paths that it has now, if `workspace` is no longer where it was."""
    old_directory, new_directory = origin.workspace, resolve_path(workspace.path)
    if old_directory is None or old_directory == new_directory:
        return origin

    def relocate_path(path: str) -> str:
        if Path(path).drive != Path(old_directory).drive:
            return path
        return os.path.normpath(Path(new_directory, os.path.relpath(path, old_directory)))

    new_paths = [relocate_path(path) for path in origin.paths]
    if not all(map(is_present, new_paths)):
        return origin
    # If the old files remain, either the project was copied or only the workspace was moved.
    if any(map(is_present, origin.paths)) and not Workspace.exists_at(Path(old_directory)):
        return origin
    return msgspec.structs.replace(
        origin, paths=new_paths, files=list(map(relocate_path, origin.files or ()))
    )
