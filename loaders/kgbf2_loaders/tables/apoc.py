"""Loader for the output of Neo4j's `apoc.export.json` procedures, in any `jsonFormat`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from kgbf2.graph.schema import Tables
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import IngestOptions, Loader, Match, Report
from kgbf2_loaders.tables.json_records import is_plain_json, iter_json_values
from kgbf2_loaders.tables.property_graph import InvalidWeightError, PropertyGraphBuilder


class _Node(msgspec.Struct):
    id: str | int
    labels: list[str] = []
    properties: dict[str, Any] = {}


class _Relationship(msgspec.Struct):
    label: str
    start: _Node
    end: _Node
    id: str | int | None = None
    properties: dict[str, Any] = {}


def _detect_apoc(file: InputFile) -> Match:
    is_apoc = (
        is_plain_json(file)
        and re.search(r'"type"\s*:\s*"(node|relationship)"', file.head)
        and re.search(r'"labels"\s*:\s*\[|"(start|properties)"\s*:\s*\{', file.head)
    )
    return Match.SPECIAL if is_apoc else Match.NO


def _read_apoc(files: Sequence[InputFile], options: IngestOptions, report: Report) -> Iterator[Tables]:
    # The result of a query repeats elements, and a relationship may describe its endpoints.
    builder, nodes, relationship_ids = PropertyGraphBuilder(options, report), dict[str, _Node](), set[str]()

    def add_node(node: _Node) -> str:
        if not (id := str(node.id)):
            raise msgspec.ValidationError("a node's id is empty")
        if id not in nodes or len(node.properties) > len(nodes[id].properties):
            nodes[id] = node
        return id

    def add_relationship(edge: _Relationship) -> None:
        head, tail = add_node(edge.start), add_node(edge.end)
        if edge.id is None or str(edge.id) not in relationship_ids:
            relationship_ids.add(str(edge.id))
            builder.add_edge(head, tail, edge.properties, relation=edge.label)

    for file in files:
        for line, value in iter_json_values(file):
            elements = list(_iter_elements(value))
            report.skip("records with no node or relationship", int(not elements))
            try:
                for element in elements:
                    if element["type"] == "node":
                        add_node(msgspec.convert(element, _Node))
                    else:
                        add_relationship(msgspec.convert(element, _Relationship))
            except msgspec.ValidationError as error:
                raise file.error(f"it is not APOC's JSON ({error})", "Export it again.", line) from None
            except InvalidWeightError as error:
                raise file.error(f"the weight {error}", "Correct or remove it.", line) from None
    for id, node in nodes.items():
        builder.add_node(id, {**node.properties, "labels": node.labels})
    yield builder.build_tables()


def _iter_elements(value: Any) -> Iterator[dict[str, Any]]:
    """Yield the nodes and relationships at any depth of the JSON `value`."""
    stack = [value]
    while stack:
        match item := stack.pop():
            case {"type": "node" | "relationship"}:
                yield item
            case dict():
                stack += item.values()
            case list():
                stack += item


APOC_JSON = Loader("apoc-json", "JSON exported by Neo4j's APOC", _detect_apoc, _read_apoc)
