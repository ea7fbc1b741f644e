"""Loader for GraphML as networkx, TinkerPop, Neo4j's APOC, Gephi, Cytoscape and yEd write it.

networkx's reader is not used, because it rejects the undeclared keys that APOC writes by default, and graphs
with both directed and undirected edges.
"""

from collections.abc import Iterator, Sequence

from kgbf2.graph.schema import Tables
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import IngestOptions, Loader, Match, Report
from kgbf2.reading.xml import Element, get_local_name, get_root_name, iter_elements
from kgbf2_loaders.tables.property_graph import InvalidWeightError, PropertyGraphBuilder


class _AttributeReader:
    """Reads the attributes of nodes and edges, with the names and defaults of the declared keys."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._defaults: dict[str, dict[str, str]] = {"node": {}, "edge": {}}

    def declare_key(self, key: Element) -> None:
        id = key.get("id", "")
        self._names[id] = name = key.get("attr.name") or key.get("yfiles.type") or id
        if default := key.findtext("{*}default"):
            for tag, defaults in self._defaults.items():
                if key.get("for", "all") in (tag, "all"):
                    defaults[name] = default

    def read_attributes(self, element: Element, tag: str) -> dict[str, str]:
        """Return the attributes of `element`, whose `tag` is "node" or "edge"."""
        attributes = dict(self._defaults[tag])
        for data in element.iterchildren("{*}data"):
            key = data.get("key", "")
            if len(data):  # yEd nests the visible label inside its graphics.
                texts = (label.text for label in data.iter("{*}NodeLabel", "{*}EdgeLabel"))
                if text := next((text.strip() for text in texts if text and text.strip()), None):
                    attributes.setdefault("label", text)
            elif data.text and data.text.strip():
                attributes[self._names.get(key, key)] = data.text
        return attributes


def _read_graphml(files: Sequence[InputFile], options: IngestOptions, report: Report) -> Iterator[Tables]:
    builder = PropertyGraphBuilder(options, report)
    for file in files:
        reader = _AttributeReader()
        for element in iter_elements(file, "key", "node", "edge", "hyperedge", report=report):
            match get_local_name(element):
                case "key":
                    reader.declare_key(element)
                case "node":
                    attributes = reader.read_attributes(element, "node")
                    if labels := element.get("labels"):  # APOC writes the types as an XML attribute.
                        attributes["labels"] = labels
                    builder.add_node(_require_id(file, element, "id"), attributes)
                case "edge":
                    _add_edge(builder, file, element, reader.read_attributes(element, "edge"))
                case _:
                    report.skip("hyperedges")
    yield builder.build_tables()


def _add_edge(
    builder: PropertyGraphBuilder, file: InputFile, edge: Element, attributes: dict[str, str]
) -> None:
    head, tail = _require_id(file, edge, "source"), _require_id(file, edge, "target")
    graph = edge.getparent()
    # networkx and Gephi read a graph without `edgedefault` as undirected.
    is_default_directed = graph is not None and graph.get("edgedefault") == "directed"
    is_directed = edge.get("directed", str(is_default_directed)).lower() in ("true", "1")
    try:
        builder.add_edge(head, tail, attributes, relation=edge.get("label"), is_directed=is_directed)
    except InvalidWeightError as error:
        raise file.error(f"the weight {error}", "Correct or remove it.", edge.sourceline) from None


def _require_id(file: InputFile, element: Element, attribute: str) -> str:
    """Return the node id in the XML `attribute` of `element`, or raise `InputError` if it is missing."""
    if not (id := element.get(attribute)):
        problem = f"it is not valid GraphML (this {get_local_name(element)} has no {attribute})"
        raise file.error(problem, "Export it again.", element.sourceline)
    return str(id)


GRAPHML = Loader(
    "graphml",
    "GraphML",
    lambda file: Match.CERTAIN if get_root_name(file) == "graphml" else Match.NO,
    _read_graphml,
)
