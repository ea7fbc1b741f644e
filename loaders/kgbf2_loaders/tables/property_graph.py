"""Conversion of nodes and edges with arbitrary attributes, for the networkx, GraphML and APOC loaders."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from math import isfinite
from typing import Any

import msgspec

from kgbf2.graph.schema import ENTITIES, FACTS, RELATIONS, UNKNOWN_RELATION, Tables
from kgbf2.reading.loader import IngestOptions, Report
from kgbf2.reading.values import TRUTH_VALUES

Attributes = Mapping[Any, Any]

_RELATION_KEYS = ("labele", "relation", "predicate", "type", "label", "interaction", "relationship")
_NODE_KEYS = {
    "label": ("label", "name", "title"),
    "description": ("description", "definition"),
    "synonyms": ("synonyms", "synonym", "aliases"),
    "types": ("labelv", "labels", "types", "type", "category", "kind"),
    "xrefs": ("xrefs", "xref"),
    "obsolete": ("obsolete", "is_obsolete", "deprecated"),
}
"""The lowercase attribute names of each entity column, in order of preference."""
_MAX_LISTED_ATTRIBUTES = 5


class InvalidWeightError(ValueError):
    """An edge's `weight` attribute is not a finite, nonnegative number."""


class PropertyGraphBuilder:
    """Accumulates nodes and edges. Attribute names are matched in any letter case."""

    def __init__(self, options: IngestOptions, report: Report) -> None:
        self._report = report
        requested = {
            "label": options.label_properties,
            "description": options.definition_properties,
            "synonyms": options.synonym_properties,
        }
        self._requested_names = [name for names in requested.values() for name in names]
        reassigned = {name.lower() for name in self._requested_names}
        self._keys = {
            column: [
                *map(str.lower, requested.get(column, ())),
                *(key for key in keys if key not in reassigned),
            ]
            for column, keys in _NODE_KEYS.items()
        }
        self._entities: dict[str, list[Any]] = {column: [] for column in ("id", *_NODE_KEYS)}
        self._facts: dict[str, list[Any]] = {column: [] for column in ("head", "relation", "tail", "weight")}
        self._node_keys, self._edge_keys = Counter[str](), Counter[str]()
        self._is_undirected: dict[str, bool] = {}

    def add_node(self, id: str, attributes: Attributes) -> None:
        values, keys = _lowercase_keys(attributes), self._keys
        self._node_keys.update(values.keys())
        synonyms = [text for key in keys["synonyms"] for text in _get_strings(values, key)]
        row = {
            "id": id,
            "label": _get_string(values, *keys["label"]),
            "description": _get_string(values, *keys["description"]),
            "synonyms": [{"text": text, "scope": "exact"} for text in synonyms],
            "types": [name for text in _get_strings(values, *keys["types"]) for name in _split_labels(text)],
            "xrefs": _get_strings(values, *keys["xrefs"]),
            "obsolete": TRUTH_VALUES.get(str(_get_string(values, *keys["obsolete"])).lower(), False),
        }
        for column, value in row.items():
            self._entities[column].append(value)
        self._report.read["nodes"] += 1

    def add_edge(
        self,
        head: str,
        tail: str,
        attributes: Attributes,
        *,
        relation: str | None = None,
        default_relation: str | None = None,
        is_directed: bool = True,
    ) -> None:
        """Add an edge. Its relation is `relation`, else one of its `attributes`, else `default_relation`.

        Raises `InvalidWeightError`, which the caller converts to an error with a location.
        """
        values = _lowercase_keys(attributes)
        self._edge_keys.update(values.keys())
        self._report.read["edges"] += 1
        if (weight := _parse_weight(values.get("weight"))) == 0:
            self._report.skip("edges with a weight of 0")
            return
        relation = relation or _get_string(values, *_RELATION_KEYS) or default_relation or UNKNOWN_RELATION
        self._is_undirected[relation] = self._is_undirected.get(relation, True) and not is_directed
        for column, value in zip(self._facts.values(), (head, relation, tail, weight), strict=True):
            column.append(value)

    def build_tables(self) -> Tables:
        """Return the tables, in which a relation is symmetric if all its edges are undirected."""
        self._report.property_names.update(
            self._node_keys, (name for name in self._requested_names if name.lower() in self._node_keys)
        )
        self._report_unused("node", self._node_keys, {key for keys in self._keys.values() for key in keys})
        self._report_unused("edge", self._edge_keys, {*_RELATION_KEYS, "weight"})
        symmetric = [name for name, flag in self._is_undirected.items() if flag and name != UNKNOWN_RELATION]
        return Tables(
            entities=ENTITIES.from_columns(**self._entities),
            relations=RELATIONS.from_columns(id=symmetric).with_columns(symmetric=True),
            facts=FACTS.from_columns(**self._facts),
        )

    def _report_unused(self, element: str, counts: Counter[str], used_keys: set[str]) -> None:
        unused = [key for key, _ in counts.most_common() if key not in used_keys]
        names = ", ".join(unused[:_MAX_LISTED_ATTRIBUTES]) + ", ..." * (len(unused) > _MAX_LISTED_ATTRIBUTES)
        self._report.skip(f"{element} attributes with no use here ({names})", len(unused))


def _lowercase_keys(attributes: Attributes) -> dict[str, Any]:
    return {str(key).lower(): value for key, value in attributes.items()}


def _get_strings(attributes: Attributes, *keys: str) -> list[str]:
    """Return the values of the first of `keys` that is set in `attributes`. NaN and "" count as unset."""
    for value in map(attributes.get, keys):
        if value is None:
            continue
        if isinstance(value, str) and value.startswith('["'):  # GraphML has no lists, so they are JSON.
            with suppress(msgspec.DecodeError):
                value = msgspec.json.decode(value, type=list[str])
        values = value if isinstance(value, list | tuple | set) else [value]
        if texts := [str(item) for item in values if item is not None and item == item and item != ""]:
            return texts
    return []


def _get_string(attributes: Attributes, *keys: str) -> str | None:
    return next(iter(_get_strings(attributes, *keys)), None)


def _split_labels(text: str) -> list[str]:
    """Split Neo4j's `:Person:Actor` into its labels. Any other text, such as a CURIE, is one type."""
    return [label for label in text.split(":") if label] if text.startswith(":") else [text]


def _parse_weight(value: object) -> float | None:
    if value is None or value == "":
        return None
    with suppress(TypeError, ValueError, OverflowError):
        if isfinite(weight := float(value)) and weight >= 0:  # type: ignore[arg-type]
            return weight
    raise InvalidWeightError(f"must be a finite number >= 0, got {value!r}")
