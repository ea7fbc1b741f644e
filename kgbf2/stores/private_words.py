"""The words of a corpus that are no ontology's term, which stay in the workspace when the store is a server.

A corpus may be clinical notes, whose words include the names of patients. The server gets a corpus's tables
without such words, unless it was ingested with `all_words`. The complete tables are saved in the corpus's
directory as `private/KEY/`, where KEY is the source's storage key, and are read from there.
"""

from __future__ import annotations

import logging
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from kgbf2.errors import StoreError
from kgbf2.stores.change import Change, Source
from kgbf2.stores.local import Workspace
from kgbf2.stores.manifest import Manifest, SourceInfo
from kgbf2.utils.checksums import find_corrupt_file, write_checksums
from kgbf2.utils.files import fsync_tree

if TYPE_CHECKING:
    import polars as pl

    from kgbf2.graph.merge import Graph
    from kgbf2.graph.schema import Tables

logger = logging.getLogger(__name__)

_PRIVATE_DIRECTORY = "private"


class _CorpusOptions(msgspec.Struct):
    """The field of `corpus.json` with which the user asks for word nodes."""

    all_words: bool


def withhold_private_words(change: Change, graph: Graph, workspace: Workspace) -> Change:
    """Return `change` without private words, and save the affected sources in `workspace`.

    `graph` is the server's graph before `change`.
    """
    change = replace(
        change,
        put={name: _withhold_from_source(name, source, workspace) for name, source in change.put.items()},
    )
    if not change.predictions:
        return change
    import polars as pl

    from kgbf2.graph.schema import WORD_PREFIX
    from kgbf2.stores.revision import apply_change_to_graph

    endpoints = pl.col("head", "tail")
    predictions = dict(change.predictions)
    for label, rows in change.predictions.items():
        if len(rows.filter(pl.any_horizontal(endpoints.str.starts_with(WORD_PREFIX)))):
            shared_ids = apply_change_to_graph(graph, change).scan_entity_rows().select("id").collect()["id"]
            is_private = endpoints.str.starts_with(WORD_PREFIX) & ~endpoints.is_in(shared_ids.implode())
            predictions[label] = rows.remove(pl.any_horizontal(is_private))
            if count := len(rows) - len(predictions[label]):
                logger.warning(
                    "%d predictions were not stored: they name words that the server lacks.", count
                )
    return replace(change, predictions=predictions)


def load_private_sources(manifest: Manifest, workspace: Workspace) -> dict[str, Source]:
    """Return, by name, the complete version of each source of `manifest` that `workspace` has one of."""
    sources = {}
    for name, info in manifest.sources.items():
        if info.corpus and (directory := _get_private_directory(info, workspace)).is_dir():
            from kgbf2.graph.schema import Tables

            if corrupt_path := find_corrupt_file(directory):
                raise StoreError(
                    f"{corrupt_path} is missing or damaged. Delete {directory}, and ingest {name}."
                )
            sources[name] = _build_source(info, Tables.read_directory(directory))
    return sources


def _withhold_from_source(name: str, source: Source, workspace: Workspace) -> Source:
    if not source.info.corpus or _has_all_words(workspace.corpora_directory / source.info.corpus):
        return source
    import polars as pl

    tables, words = source.tables, _find_private_words(source.tables)
    if words.is_empty():
        return source
    if (workspace.corpora_directory / source.info.corpus).is_dir():
        _save_tables(tables, _get_private_directory(source.info, workspace))
    logger.warning(
        "%s: %d words are no ontology's term, and are not sent to the server. --all-words shares them.",
        name,
        len(words),
    )
    has_word = pl.any_horizontal(pl.col("head", "tail").is_in(words.implode()))
    shared_tables = replace(
        tables,
        entities=tables.entities.remove(pl.col("id").is_in(words.implode())),
        facts=tables.facts.remove(has_word),
        evidence=tables.evidence.remove(has_word),
    )
    return _build_source(source.info, shared_tables)


def _find_private_words(tables: Tables) -> pl.Series:
    """Return the ids of the word nodes in `tables`, except those that stand for an ambiguous term."""
    import polars as pl

    from kgbf2.graph.schema import HAS_SENSE, WORD_PREFIX

    words = tables.entities.filter("text_only", pl.col("id").str.starts_with(WORD_PREFIX)).select("id")
    terms = tables.facts.filter(relation=HAS_SENSE).select(id="head")
    return words.join(terms, "id", "anti").collect()["id"]


def _has_all_words(corpus_directory: Path) -> bool:
    try:
        return msgspec.json.decode(
            (corpus_directory / "corpus.json").read_bytes(), type=_CorpusOptions
        ).all_words
    except (FileNotFoundError, msgspec.DecodeError):
        return False


def _get_private_directory(info: SourceInfo, workspace: Workspace) -> Path:
    return workspace.corpora_directory / str(info.corpus) / _PRIVATE_DIRECTORY / info.key


def _save_tables(tables: Tables, directory: Path) -> None:
    """Create `directory` atomically with `tables`, unless it exists: the content of a key never changes."""
    if directory.is_dir():
        return
    temporary_directory = directory.with_suffix(".draft")
    shutil.rmtree(temporary_directory, ignore_errors=True)
    temporary_directory.mkdir(parents=True)
    for name, rows in tables.items():
        with (temporary_directory / f"{name}.parquet").open("wb") as file:
            rows.sink_parquet(file, compression_level=1)
    write_checksums(temporary_directory)
    temporary_directory.rename(directory)
    fsync_tree(directory)


def _build_source(info: SourceInfo, tables: Tables) -> Source:
    """Return a source with `tables`, and with their entity and fact counts in `info`."""
    import polars as pl

    from kgbf2.graph.source_graph import IS_FACT

    entity_count = tables.entities.select(pl.len()).collect().item()
    fact_count = tables.facts.select(IS_FACT.sum()).collect().item()
    return Source(msgspec.structs.replace(info, entities=entity_count, facts=fact_count), tables)
