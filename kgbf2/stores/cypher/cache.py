"""The query cache: the ArcadeDB database that holds a copy of a revision's property graph.

The graph is divided into parts, which are loaded when a query first needs them. A cache directory is named
by the version of each part that it holds, and is never modified, so that other processes can keep reading
it. An update copies it, and writes only what differs from the row hashes that are stored with each part.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from kgbf2.stores.cypher.process import EngineError, EngineProcess
from kgbf2.stores.cypher.worker import ESCAPED_ENTITY_TYPE
from kgbf2.stores.manifest import Manifest, compute_digest
from kgbf2.utils.files import fsync_tree, generate_unique_name

if TYPE_CHECKING:
    import polars as pl

    from kgbf2.stores.revision import Revision

ENTITIES, FACTS, TEXT, PREDICTIONS = "entities", "facts", "text", "predictions"
DATABASE_NAME = "database"
"""The subdirectory of a cache directory that holds ArcadeDB's files."""
MAX_DELETED_EDGES = 5000
"""An update that would delete more edges builds a new database instead, since deletion is slow."""
_MAX_KEY_BYTES = 16_000
"""A property with a longer value is not indexed, since an index entry must fit in a page."""
_CACHE_FORMAT = 1
_EDGE_KEY = ["type", "head"]


def compute_versions(
    manifest: Manifest, batch_ids: Collection[str], parts: Collection[str]
) -> dict[str, str]:
    """Return the version of each of `parts`, for `manifest` and the journal entries `batch_ids`."""
    state = [
        _CACHE_FORMAT,
        _get_package_versions(),
        manifest.sources_key,
        manifest.decisions,
        sorted(batch_ids),
    ]
    return {
        part: compute_digest([state, manifest.predictions_key if part == PREDICTIONS else None])
        for part in parts
    }


@cache
def _get_package_versions() -> list[str]:
    return [version("arcadedb"), version("kgbf2")]


def parse_versions(directory: Path) -> dict[str, str]:
    """Return the version of each part in the cache directory `directory`."""
    return dict(item.partition("-")[::2] for item in directory.name.split("+"))


def has_versions(directory: Path, versions: Mapping[str, str]) -> bool:
    """Return whether the cache directory `directory` holds each part in its version of `versions`."""
    return versions.items() <= parse_versions(directory).items()


def find_directory(root: Path, manifest: Manifest) -> Path | None:
    """Return the newest cache directory under `root` for the sources of `manifest`, whatever its versions."""
    directories = _get_parent_directory(root, manifest).glob(f"{ENTITIES}-*/{DATABASE_NAME}")
    return max((path.parent for path in directories), key=os.path.getmtime, default=None)


def _get_parent_directory(root: Path, manifest: Manifest) -> Path:
    return root / manifest.sources_key


def write_directory(
    process: EngineProcess, root: Path, revision: Revision, versions: Mapping[str, str], base: Path | None
) -> Path:
    """Write a cache directory under `root` with the parts `versions` of `revision`, and return it.

    It is an updated copy of the cache directory `base`, if that is intact and the update is small. Everything
    else under `root` is deleted, including the files of earlier releases of kgbf2.
    """
    import polars as pl

    rows = {part: _build_rows(revision, part) for part in versions}
    hashes = {part: _compute_hashes(rows[part], part) for part in versions}
    parent = _get_parent_directory(root, revision.manifest)
    if base:
        with suppress(EngineError, OSError, pl.exceptions.PolarsError):
            if update := _compute_update(rows, hashes, base):
                return _apply_update(process, update, parent, {**parse_versions(base), **versions}, base)
    return _apply_update(process, _Update(rows, hashes, _select_edge_keys([])), parent, versions, None)


@dataclass(frozen=True)
class _Update:
    inserted_rows: Mapping[str, pl.DataFrame]
    """By part."""
    hashes: Mapping[str, pl.DataFrame]
    """Those of all rows of each part, after the update."""
    deleted_edges: pl.DataFrame
    """The `type` and `head` of the edges to delete."""


def _compute_update(
    rows: Mapping[str, pl.DataFrame], hashes: Mapping[str, pl.DataFrame], base: Path
) -> _Update | None:
    """Return the update that gives `base` the `rows` of each part, or None if a new database is quicker."""
    import polars as pl

    inserted_rows, deleted_groups = dict(rows), []
    for part in rows.keys() & parse_versions(base).keys():
        new, old = hashes[part], pl.read_parquet(base / f"{part}.parquet")
        deleted, inserted = old.join(new, new.columns, "anti"), new.join(old, new.columns, "anti")
        if part != ENTITIES:
            deleted_groups.append(deleted)
        elif len(deleted):  # A deleted node would also lose its edges in the parts that are not updated.
            return None
        key = ["id"] if part == ENTITIES else _EDGE_KEY
        inserted_rows[part] = rows[part].join(inserted, key, "semi", maintain_order="left")
    if sum(group["count"].sum() for group in deleted_groups) > MAX_DELETED_EDGES:
        return None
    return _Update(inserted_rows, hashes, _select_edge_keys(deleted_groups))


def _apply_update(
    process: EngineProcess, update: _Update, parent: Path, versions: Mapping[str, str], base: Path | None
) -> Path:
    """Apply `update` to a copy of `base` or to an empty database, and return its directory in `parent`."""
    temporary_directory = parent / generate_unique_name()
    temporary_directory.mkdir(parents=True)
    try:
        if base:
            shutil.copytree(base, temporary_directory, dirs_exist_ok=True, copy_function=shutil.copyfile)
        _update_database(process, temporary_directory, update)
        for part, frame in update.hashes.items():
            frame.write_parquet(temporary_directory / f"{part}.parquet", compression="lz4")
        fsync_tree(temporary_directory)
        _delete_siblings(temporary_directory)
        _delete_siblings(parent)
        name = "+".join(f"{part}-{digest}" for part, digest in sorted(versions.items()))
        return temporary_directory.rename(parent / name)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _select_edge_keys(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    import polars as pl

    empty = pl.DataFrame(schema=dict.fromkeys(_EDGE_KEY, pl.String))
    return pl.concat([empty, *(frame.select(_EDGE_KEY) for frame in frames)])


def _build_rows(revision: Revision, part: str) -> pl.DataFrame:
    """Return the nodes or the edges of `part`, as `kgbf2.stores.schema` defines them."""
    import polars as pl

    from kgbf2.graph.schema import CO_OCCURRENCE
    from kgbf2.stores import schema
    from kgbf2.stores.revision import filter_graph

    if part == ENTITIES:
        return schema.build_nodes(revision.graph)
    if part == PREDICTIONS:
        return schema.build_prediction_edges(revision.graph, revision.collect_predictions())
    is_text = pl.col("relation") == CO_OCCURRENCE
    is_selected = is_text if part == TEXT else ~is_text
    edges = schema.build_fact_edges(filter_graph(revision.graph, facts=is_selected)).filter(is_selected)
    return edges.with_columns(pl.col("type").replace("Entity", ESCAPED_ENTITY_TYPE))


def _compute_hashes(rows: pl.DataFrame, part: str) -> pl.DataFrame:
    """Return the `hash` of each node, or the `hash` and `count` of the edges of each type and head."""
    import polars as pl

    row_hash = pl.struct(pl.all()).hash().alias("hash")
    if part == ENTITIES:
        return rows.select("id", row_hash)
    hashes = rows.select(*_EDGE_KEY, row_hash)
    return hashes.group_by(_EDGE_KEY).agg(pl.col("hash").sum(), count=pl.len())


def _update_database(process: EngineProcess, directory: Path, update: _Update) -> None:
    """Apply `update` to the database in `directory`, by way of temporary JSON Lines files."""
    import polars as pl

    edge_frames = [rows for part, rows in sorted(update.inserted_rows.items()) if part != ENTITIES]
    edges = pl.concat([_select_edge_keys([]), *edge_frames], how="diagonal").sort("type", maintain_order=True)
    nodes = update.inserted_rows[ENTITIES]
    tables = {"nodes": nodes, "deletions": update.deleted_edges, "edges": edges}
    paths = {name: directory / f"{name}.jsonl" for name in tables}
    for name, table in tables.items():
        table.write_ndjson(paths[name])
    process.send_request(
        "update_database",
        path=str(directory / DATABASE_NAME),
        indexes=[name for name in ("id", "label") if (nodes[name].str.len_bytes() <= _MAX_KEY_BYTES).all()],
        types=edges["type"].unique().to_list(),
        **{name: str(path) for name, path in paths.items()},
    )
    for path in paths.values():
        path.unlink()


def _delete_siblings(path: Path) -> None:
    for sibling in set(path.parent.iterdir()) - {path}:
        if sibling.is_dir():
            shutil.rmtree(sibling, ignore_errors=True)  # Windows keeps the files that a reader has open.
        else:
            sibling.unlink()
