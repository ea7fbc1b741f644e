"""Reads a file as it is now, and relates it to the source of the workspace that it is a version of."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import polars as pl

from kgbf2.curation.patches.contents import Triple
from kgbf2.curation.patches.ontologies import NAMESPACE, Ontology, OntologyIndex, is_ontology_source
from kgbf2.errors import UsageError
from kgbf2.graph.events import APPLIED, DELETED, RELEASED, drop_applied_mappings
from kgbf2.graph.merge import Graph
from kgbf2.graph.resolution import IS_TERM, STATUS
from kgbf2.graph.schema import CITED_LABEL_RANK, TRIPLE, Tables
from kgbf2.graph.source_graph import SourceGraph
from kgbf2.ingestion.origins import Origin, resolve_path
from kgbf2.ingestion.releases import read_release
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import IngestOptions
from kgbf2.stores.change import Change, Source
from kgbf2.stores.manifest import SourceInfo
from kgbf2.stores.revision import Revision

_MIN_SHARED_FRACTION = 0.5
"""Two versions of a source share more than this fraction of the smaller one's entities."""


@dataclass(frozen=True)
class FileVersion:
    """The content of a file as a source. `name` is the ontology's IRI, or else the file's name."""

    name: str
    info: SourceInfo
    tables: Tables
    graph: SourceGraph

    def has_same_graph(self, tables: Tables) -> bool:
        """Return whether `tables` have the facts, the disjoint pairs and the entities of this version."""
        pairs = zip(_select_content(self.tables), _select_content(tables), strict=True)
        return all(local.collect().equals(other.collect()) for local, other in pairs)


@dataclass(frozen=True)
class EditTarget:
    """A file, and the `graph` that the workspace would have with that file as the source `source_name`."""

    graph: Graph
    sources: dict[str, SourceInfo]
    source_name: str
    ontology: Ontology
    ontology_names: list[str]
    term_ids: frozenset[str]
    """The existing terms that the file may change."""
    applied_mappings: frozenset[Triple]
    """The accepted mappings that an earlier `apply` wrote to the file. In `graph` they are pending."""
    origin: Origin | None
    """The files of the source, if this file is among them."""
    is_current: bool
    """Whether the file has the same graph as the source."""

    @property
    def is_part(self) -> bool:
        """Whether the source was read from other files too."""
        return _has_several_files(self.origin)


def read_version(path: Path, options: IngestOptions, scratch_directory: Path) -> FileVersion:
    """Read `path` with `options`. The result is valid while `scratch_directory` exists."""
    release = read_release(path, scratch_directory, options)
    report = release.report
    info = msgspec.structs.replace(
        release.info,
        namespaces=report.namespaces,
        language=report.language,
        declares_classes=report.declares_classes,
    )
    return FileVersion(release.name, info, release.tables, SourceGraph({release.name: release.tables}))


def select_options(path: Path, origins: Mapping[str, Origin]) -> IngestOptions:
    """Return the options with which `path` was ingested, or else the only file with its name or suffix."""
    if name := _find_origin(path, origins):
        return origins[name].get_options()
    file = InputFile(path)
    inputs = [(InputFile(Path(other)), origin) for origin in origins.values() for other in origin.paths]
    for matches in (
        [origin for other, origin in inputs if other.name == file.name],
        [origin for other, origin in inputs if other.suffix == file.suffix],
    ):
        if len(matches) == 1:
            return matches[0].get_options()
    return IngestOptions()


def build_target(
    path: Path, version: FileVersion, revision: Revision, origins: Mapping[str, Origin], *, reapply: bool
) -> EditTarget:
    """Replace the source of `revision` that `version` belongs to. `reapply` forgets what it had earlier."""
    graph, origin_name = revision.graph, _find_origin(path, origins)
    name = _find_source(path, version, revision, origin_name)
    origin = origins[name] if origin_name else None
    is_part, is_current = _has_several_files(origin), version.has_same_graph(graph.sources[name])
    other_sources = {key: info for key, info in revision.manifest.sources.items() if key != name}
    ontology_names = OntologyIndex(graph, other_sources).names
    file_index = OntologyIndex(
        Graph.from_sources({version.name: version.tables}), {version.name: version.info}
    )
    namespace = next(iter(file_index.names), None)
    term_ids = _find_term_ids(
        version, None if is_part else namespace or "", set(ontology_names) - {namespace}
    )

    if origin and not (is_current or is_part):
        # As in an ingest, this records the decisions that the file's editors have reverted since.
        graph = revision.apply_change(Change(put={name: Source(version.info, version.tables)})).graph
    elif not is_current:
        # An editors' file lacks the imported terms of its release, and a part lacks the other files' terms.
        old = graph.sources[name]
        is_in_file = NAMESPACE.eq(namespace or "") | pl.col("id").is_in(term_ids.implode())
        entities = old.entities if is_part else old.entities.remove(is_in_file)
        remainder = replace(
            old, entities=entities, facts=old.facts.join(entities.select(head="id"), "head", "semi")
        )
        graph = Graph(
            {**graph.sources, name: version.tables, f"{name} (other files)": remainder}, graph.decisions
        )

    applied_mappings: frozenset[Triple] = frozenset()
    if origin and not reapply and APPLIED in graph.decisions["status"]:
        pending = drop_applied_mappings(graph.verdicts, graph.resolution.normalized_log, name)
        applied_mappings = frozenset(graph.verdicts.join(pending, "link", "anti").select(TRIPLE).rows())
    return EditTarget(
        graph=_drop_history(graph, name, version, is_other_file=origin is None, reapply=reapply),
        sources={**other_sources, name: version.info},
        source_name=name,
        ontology=Ontology(namespace, name),
        ontology_names=ontology_names,
        term_ids=frozenset(term_ids),
        applied_mappings=applied_mappings,
        origin=origin,
        is_current=is_current,
    )


def build_ingest_options(target: EditTarget, version: FileVersion, options: IngestOptions) -> IngestOptions:
    """Return the options with which an ingest of the file replaces the source of `target`."""
    if target.is_part:
        return IngestOptions()  # The whole source is read again, with its own options.
    needs_name = target.origin.has_explicit_name if target.origin else version.name != target.source_name
    return replace(options, source=target.source_name) if needs_name else options


def _select_content(tables: Tables) -> list[pl.LazyFrame]:
    """Return the sorted columns of `tables` that do not depend on a file's syntax."""
    return [
        tables.facts.select(*TRIPLE, "axiom").sort(TRIPLE),
        tables.entities.select("id", "label", "description", "synonyms", "obsolete").sort("id"),
        tables.disjoint.select(first=pl.min_horizontal(pl.all()), second=pl.max_horizontal(pl.all()))
        .unique()
        .sort(pl.all()),
    ]


def _has_several_files(origin: Origin | None) -> bool:
    return origin is not None and origin.files is not None and origin.files != origin.paths[:1]


def _find_origin(path: Path, origins: Mapping[str, Origin]) -> str | None:
    """Return the name of the newest source that was read from `path`, alone or with other files."""
    resolved_path = resolve_path(path)
    names = (name for name, origin in origins.items() if resolved_path in (origin.files or origin.paths))
    return next(reversed(list(names)), None)


def _find_source(path: Path, version: FileVersion, revision: Revision, origin_name: str | None) -> str:
    """Return the source with the IRI of `version`, or `origin_name`, or else the most similar one."""
    sources = revision.graph.sources
    if version.name == origin_name or (not origin_name and version.name in sources):
        return version.name
    ids, fractions = version.tables.entities.select("id").collect()["id"], {}
    for name, info in revision.manifest.sources.items():
        if name == origin_name or not (
            origin_name or info.corpus or is_ontology_source(info) != is_ontology_source(version.info)
        ):
            other_ids = sources[name].entities.select("id").collect()["id"]
            size = min(len(ids), len(other_ids)) if origin_name else len(ids)
            fractions[name] = other_ids.is_in(ids.implode()).sum() / max(size, 1)
    if max(fractions.values(), default=0) <= _MIN_SHARED_FRACTION:
        raise UsageError(
            f"{path} is not a version of any source in the workspace. Ingest it first, or name another file."
        )
    return max(fractions, key=fractions.__getitem__)


def _find_term_ids(version: FileVersion, namespace: str | None, other_namespaces: set[str]) -> pl.Series:
    """Return the entities of a table, or an ontology's terms in `namespace` and the others that it describes.

    A term in one of `other_namespaces` belongs to another ontology of the workspace.
    """
    entities = version.tables.entities
    if is_ontology_source(version.info):
        is_labeled = pl.col("label").is_not_null() & (pl.col("rank") < CITED_LABEL_RANK)
        is_described = is_labeled | pl.col("id").is_in(version.graph.facts["head"].implode())
        is_imported = NAMESPACE.is_in(list(other_namespaces))
        entities = entities.filter(NAMESPACE.eq_missing(namespace) | (is_described & ~is_imported))
    return entities.select("id").collect()["id"]


def _drop_history(
    graph: Graph, name: str, version: FileVersion, *, is_other_file: bool, reapply: bool
) -> Graph:
    """Return `graph` without those events of the source `name` that must not hold back a change.

    The file itself shows which mappings it has. Another file than the source's has not deleted the new terms
    that it lacks, and with `reapply` no deletion counts.
    """
    is_dropped = STATUS == APPLIED
    if reapply or is_other_file:
        ids = version.tables.entities.select("id").collect()["id"]
        is_dropped |= IS_TERM & (STATUS == RELEASED) & ~pl.col("tail").is_in(ids.implode())
    if reapply:
        is_dropped |= ~IS_TERM & STATUS.is_in([RELEASED, DELETED])
    decisions = graph.decisions.remove(is_dropped, pl.col("curator") == name)
    return graph if len(decisions) == len(graph.decisions) else Graph(graph.sources, decisions)
