"""Loader for networkx graphs that are passed to the Python API."""

from collections.abc import Iterator, Sequence
from typing import Any

from kgbf2.errors import UsageError
from kgbf2.graph.schema import Tables
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import IngestOptions, Loader, Match, Report
from kgbf2_loaders.tables.property_graph import InvalidWeightError, PropertyGraphBuilder


def _read_graph(graph: Any, options: IngestOptions, report: Report) -> Iterator[Tables]:
    ids = {str(node) for node in graph}
    if len(ids) < len(graph) or "" in ids:
        raise UsageError(
            "Node ids are str(node), and two nodes have the same string, or one is empty. Relabel the nodes."
        )
    builder, is_directed = PropertyGraphBuilder(options, report), graph.is_directed()
    for node, attributes in graph.nodes(data=True):
        builder.add_node(str(node), attributes)
    edges = graph.edges(keys=True, data=True) if graph.is_multigraph() else graph.edges(data=True)
    for head, tail, *keys, attributes in edges:
        key = keys[0] if keys and isinstance(keys[0], str) else None
        try:
            builder.add_edge(str(head), str(tail), attributes, default_relation=key, is_directed=is_directed)
        except InvalidWeightError as error:
            raise UsageError(f"The weight of edge ({head!r}, {tail!r}) {error}.") from None
    yield builder.build_tables()


def _reject_files(files: Sequence[InputFile], options: IngestOptions, report: Report) -> Iterator[Tables]:
    raise files[0].error("networkx is not a file format", "Pass the graph itself to `ingest` in Python.")


NETWORKX = Loader(
    "networkx",
    "A networkx graph, in Python",
    lambda file: Match.NO,
    _reject_files,
    read_object=_read_graph,
    object_types=("networkx.Graph",),
)
