"""Exports by format: the graph, a patch, a review spreadsheet or vectors. Heavy imports are local."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from kgbf2.curation.export_suffixes import select_export_format
from kgbf2.curation.patches.records import PATCH_FORMATS, ExportedPatch, Patch, require_consistency
from kgbf2.errors import StoreError, UnknownNameError, UsageError
from kgbf2.results import ExportResult

if TYPE_CHECKING:
    from kgbf2.graph.merge import Graph
    from kgbf2.inference.cache import ModelCache
    from kgbf2.stores.manifest import SourceInfo
    from kgbf2.stores.outputs import OutputGuard
    from kgbf2.stores.protocol import GraphStore

ExportTarget = str | PathLike[str] | BinaryIO

_OPTIONS_BY_FORMAT = {
    "tsv": ("weights",),
    "graphml": (),
    "kgx": (),
    **dict.fromkeys(PATCH_FORMATS, ("ontology", "ids", "force")),
    **dict.fromkeys(("sssom", "oaei"), ("ontology", "ids", "force", "unreviewed")),
    "sheet": (),
    "word2vec": ("name", "binary"),
}
_FORMAT_ALIASES = {"ttl": "turtle", "rdf": "turtle", "alignment": "oaei"}


class ExportedGraph(ExportResult, frozen=True, kw_only=True):
    """The result of exporting the whole graph."""

    entities: int


class ExportedRows(ExportResult, frozen=True, kw_only=True):
    """The result of exporting vectors or a review spreadsheet, whose rows are not facts."""

    rows: int


def write_export(
    store: GraphStore,
    models: ModelCache,
    guard: OutputGuard,
    output: ExportTarget,
    format: str | None,
    *,
    weights: bool,
    ontology: str | None,
    ids: str | None,
    force: bool,
    unreviewed: bool,
    name: str | None,
    binary: bool,
) -> ExportResult:
    """Write `format`, or the format that the suffix of `output` implies, to `output`."""
    format = _resolve_format(format, "export format", _OPTIONS_BY_FORMAT) if format else None
    if isinstance(output, str | PathLike) and not (format == "kgx" and Path(output).is_dir()):
        format = select_export_format(Path(output), format, binary=binary)
    format = format or "tsv"
    _validate_options(
        format,
        weights=weights,
        ontology=ontology,
        ids=ids,
        force=force,
        unreviewed=unreviewed,
        name=name,
        binary=binary,
    )
    if format == "kgx":
        return _export_kgx(models, guard, output)
    with guard.open_file(Path(output)) if isinstance(output, str | PathLike) else nullcontext(output) as file:
        if format in PATCH_FORMATS:
            patch = build_current_patch(
                store, models, format, ontology=ontology, ids=ids, unreviewed=unreviewed
            )
            return _export_patch(patch, file, force=force)
        if format == "word2vec":
            return _export_vectors(models, name, file, binary=binary)
        if format == "sheet":
            from kgbf2.curation.decisions.sheet import write_sheet
            from kgbf2.stores.proposals import ProposalStore

            graph = models.load_graph()
            proposals = ProposalStore(guard.workspace, store.get_stored_manifest()).load_current_proposals(
                graph
            )
            row_count = write_sheet(graph, store.load_predictions(), proposals, file)
            return ExportedRows(format="sheet", facts=0, rows=row_count)
        return _export_graph(models.load_graph(), file, format, weights=weights)


def build_current_patch(
    store: GraphStore,
    models: ModelCache,
    format: str,
    *,
    ontology: str | None,
    ids: str | None,
    unreviewed: bool = False,
) -> Patch:
    """Build the patch of the accepted changes that `ontology` lacks, in `format`.

    The ids that it assigns to new terms are recorded in `store`, to recognize these terms in a release.
    """
    from kgbf2.curation.patches.builder import build_patch
    from kgbf2.curation.patches.identifiers import build_export_events

    format = _resolve_format(format, "patch format", PATCH_FORMATS)
    graph, sources = _load_graph_and_sources(store, models)
    _validate_options(format, unreviewed=unreviewed)
    predictions = store.load_predictions() if unreviewed else None
    patch = build_patch(graph, sources, format, ontology=ontology, ids=ids, unreviewed=predictions)
    if patch.new_terms and len(events := build_export_events(graph, patch.new_terms)):
        try:
            store.append_decisions(events)
        except (StoreError, OSError) as error:  # A user with read access alone can still export.
            patch.warnings.append(f"The ids of the new terms could not be recorded in the store: {error}")
    return patch


def list_ontologies(store: GraphStore, models: ModelCache) -> list[str]:
    """Return the prefix or namespace of each ontology that a patch can target."""
    from kgbf2.curation.patches.ontologies import OntologyIndex

    return OntologyIndex(*_load_graph_and_sources(store, models)).names


def _load_graph_and_sources(store: GraphStore, models: ModelCache) -> tuple[Graph, dict[str, SourceInfo]]:
    graph = models.load_graph()
    # An ingest may commit between the two reads, so the manifest can have sources that the graph lacks.
    sources = store.get_manifest().sources
    return graph, {name: info for name, info in sources.items() if name in graph.sources}


def _export_graph(graph: Graph, file: BinaryIO, format: str, *, weights: bool) -> ExportedGraph:
    from kgbf2.graph.export.graphml import write_graphml
    from kgbf2.graph.export.tsv import write_tsv

    if format == "graphml":
        write_graphml(graph, file)
    else:
        write_tsv(graph, file, weights=weights)
    return ExportedGraph(format=format, facts=len(graph.facts), entities=graph.count_entities())


def _export_kgx(models: ModelCache, guard: OutputGuard, output: ExportTarget) -> ExportedGraph:
    from kgbf2.graph.export.kgx import prepare_table_paths, write_edges, write_nodes

    if not isinstance(output, str | PathLike):
        raise UsageError("KGX is two tables, of nodes and of edges. Give --output DIRECTORY.")
    graph = models.load_graph()
    guard.check_location(Path(output))
    nodes_path, edges_path = prepare_table_paths(Path(output))
    with guard.open_file(nodes_path) as node_file, guard.open_file(edges_path) as edge_file:
        write_nodes(graph, node_file)
        write_edges(graph, edge_file)
    return ExportedGraph(format="kgx", facts=len(graph.facts), entities=len(graph.entities))


def _export_vectors(models: ModelCache, name: str | None, file: BinaryIO, *, binary: bool) -> ExportedRows:
    from kgbf2.word_vectors.vectors import WordVectors
    from kgbf2.word_vectors.word2vec_format import write_word2vec

    card, directory = models.registry.find_model(name, capability="vectors")
    if "words" in card.capabilities:
        word_vectors = WordVectors.load(directory)
        keys, matrix = word_vectors.tokens["spelling"], word_vectors.matrix
    else:
        bundle = models.load_model(name or card.name, "cpu")
        keys, matrix = bundle.vocabulary.entity_ids, bundle.model.vectors().numpy()
    row_count = write_word2vec(file, keys, matrix, binary=binary)
    return ExportedRows(format="word2vec", facts=0, rows=row_count)


def _export_patch(patch: Patch, file: BinaryIO, *, force: bool) -> ExportedPatch:
    require_consistency(patch.problems, force=force)
    file.write(patch.text.encode())
    return ExportedPatch(**{field: getattr(patch, field) for field in ExportedPatch.__struct_fields__})


def _validate_options(format: str, **options: object) -> None:
    """Raise `UsageError` if one of `options` is set and `format` does not support it."""
    for option, value in options.items():
        if value and option not in _OPTIONS_BY_FORMAT[format]:
            formats = ", ".join(name for name, supported in _OPTIONS_BY_FORMAT.items() if option in supported)
            raise UsageError(f"--{option} means nothing for {format}. Give --format with one of: {formats}.")


def _resolve_format(name: str, kind: str, known_formats: Collection[str]) -> str:
    """Return the canonical name of the format `name`. `kind` describes it in the error message."""
    if (format := _FORMAT_ALIASES.get(name.lower(), name.lower())) not in known_formats:
        raise UnknownNameError.among(kind, name, list(known_formats))
    return format
