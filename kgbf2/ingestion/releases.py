"""Reading one release of an ontology without adding it to the user's workspace."""

import logging
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from kgbf2.errors import InputError
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import TRIPLE, Tables
from kgbf2.ingestion.collector import BatchCollector, build_declared_relations
from kgbf2.ingestion.sources import ingest_sources, iter_batches
from kgbf2.reading.loader import Documents, IngestOptions, Report
from kgbf2.reading.plan import plan_sources
from kgbf2.stores.local import LocalStore, Workspace
from kgbf2.stores.manifest import SourceInfo

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Release:
    """The tables of one file, with the name and the metadata that it would have as a source."""

    name: str
    info: SourceInfo
    tables: Tables
    report: Report


def read_release(path: Path, scratch_directory: Path, options: IngestOptions) -> Release:
    """Read the file `path` without a store. The result is valid while `scratch_directory` exists."""
    (plan,) = plan_sources([path], options, scratch_directory)
    collector = BatchCollector(options, scratch_directory)
    for batch in iter_batches(plan, options):
        if isinstance(batch, Documents):
            raise InputError(path, "it is text, not an ontology or a graph", "Check the file and its format.")
        collector.add_batch(batch)
    collector.add_batch(Tables(relations=build_declared_relations(options).lazy()))
    tables, report = collector.build_tables(), plan.report
    format = "+".join(sorted(loader.name for loader in plan.files))
    info = SourceInfo(format=format, ingested="", entities=0, facts=0, key="")
    return Release(report.declared_name or path.name, info, tables, report)


def load_release(path: Path, workspace_directory: Path, options: IngestOptions) -> Graph:
    """Return the graph of the file `path`. It is valid while the new `workspace_directory` exists."""
    workspace = Workspace(workspace_directory)
    store = LocalStore(workspace)
    for warning in ingest_sources(store, workspace, [path], options).sources[0].warnings:
        log.warning("warning: %s", warning)
    return store.load_graph()


def read_release_facts(path: Path) -> pl.DataFrame:
    """Return the `head`, `relation` and `tail` of each fact in the file `path`."""
    with TemporaryDirectory(prefix="kgbf2-release-") as directory:
        return load_release(path, Path(directory, "workspace"), IngestOptions()).facts.select(TRIPLE)
