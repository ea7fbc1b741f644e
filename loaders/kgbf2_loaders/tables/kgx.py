"""Loader for KGX, which stores a Biolink graph as nodes and edges in tables, JSON Lines or JSON."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import polars as pl

from kgbf2.graph import biolink
from kgbf2.graph.combine import to_exact_synonyms
from kgbf2.graph.schema import IS_A, RELATIONS, TRIPLE, Tables
from kgbf2.reading.delimited import (
    add_missing_columns,
    filter_rows,
    read_rows,
    require_values,
    split_list_column,
)
from kgbf2.reading.input import InputFile
from kgbf2.reading.layout import TableLayout, detect_layout, find_columns
from kgbf2.reading.loader import IngestOptions, Loader, Match, Report
from kgbf2.reading.values import parse_optional_flags
from kgbf2_loaders.tables.json_records import is_plain_json, iter_json_values

_NODE_COLUMNS = {
    "id": ["id"],
    "types": ["kgbf2_types", "category"],
    "label": ["name"],
    "description": ["description"],
    "synonyms": ["synonym"],
    "xrefs": ["xref"],
    "obsolete": ["deprecated"],
}
_EDGE_COLUMNS = {
    "head": ["subject"],
    "relation": ["kgbf2_relation", "predicate", "edge_label"],
    "tail": ["object"],
    "negated": ["negated"],
    "frequency": ["frequency_qualifier"],
    "document": ["publications"],
}
_QUALIFIER_COLUMNS = "^qualifier.*$"
_EXCLUDED_FREQUENCY = "HP:0040285"
"""HPO's frequency of 0%, which denies the association."""
_SUBCLASS, _SUPERCLASS = "biolink:subclass_of", "biolink:superclass_of"
_JSON_BATCH_SIZE = 50_000


def _detect_kgx(file: InputFile) -> Match:
    if is_plain_json(file):
        has_biolink_values = re.search(r'"(predicate|category)"\s*:\s*(\[\s*)?"biolink:', file.head)
        has_triples = all(
            re.search(rf'"{key}"\s*:\s*"', file.head) for key in ("subject", "predicate", "object")
        )
        is_other_format = re.search(r'"(text|graphs|labels)"\s*:', file.head)
        return Match.SPECIAL if (has_biolink_values or has_triples) and not is_other_format else Match.NO
    layout, columns = _detect_kgx_layout(file)
    type_index = columns.get("relation", columns.get("types"))
    has_biolink_type = type_index is not None and any(
        value.startswith(biolink.PREFIX) for value in layout.get_sample_values(type_index)
    )
    is_kgbf2_export = type_index is not None and layout.header[type_index].startswith("kgbf2_")
    return Match.SPECIAL if has_biolink_type or is_kgbf2_export else Match.NO


def _read_kgx(files: Sequence[InputFile], options: IngestOptions, report: Report) -> Iterator[Tables]:
    predicates: set[str] = set()
    for file in files:
        for rows in _read_json(file) if is_plain_json(file) else _read_table(file, report):
            if "head" in rows:
                report.read["edges"] += len(rows)
                edges = _parse_edges(file, rows, report)
                predicates.update(edges["relation"].unique())
                yield _convert_edges(edges)
            else:
                report.read["nodes"] += len(rows)
                yield _convert_nodes(file, rows)
    yield Tables(relations=_build_relations(predicates))


def _read_table(file: InputFile, report: Report) -> Iterator[pl.DataFrame]:
    layout, columns = _detect_kgx_layout(file)
    if not layout.header:
        raise file.error(
            "it has no KGX header", "Add the columns id and category, or subject, predicate and object."
        )
    return read_rows(file, layout, columns, report)


def _detect_kgx_layout(file: InputFile) -> tuple[TableLayout, dict[str, int]]:
    """Return the layout of `file` and its edge or node columns, which are empty if it has no KGX header."""

    def find_kgx_columns(keys: Sequence[str]) -> dict[str, int]:
        edges, nodes = find_columns(keys, _EDGE_COLUMNS), find_columns(keys, _NODE_COLUMNS)
        if edges.keys() >= {*TRIPLE}:
            indices = [index for index, key in enumerate(keys) if biolink.is_claim_qualifier(key)]
            return edges | {f"qualifier{index}": index for index in indices}
        return nodes if nodes.keys() >= {"id", "types"} else {}

    layout = detect_layout(file, find_kgx_columns)
    return layout, find_kgx_columns(layout.header)


def _read_json(file: InputFile) -> Iterator[pl.DataFrame]:
    """Yield batches of nodes and of edges with the columns that `_read_table` gives."""
    records = _iter_json_records(file)
    while batch := list(islice(records, _JSON_BATCH_SIZE)):
        nodes, edges = [], []
        for line, record in batch:
            if record.keys().isdisjoint(("subject", "predicate", "object")):
                nodes.append([*_select_cells(record, _NODE_COLUMNS), line])
            else:
                qualifier = next(
                    (key for key in record if biolink.is_claim_qualifier(key) and record[key]), None
                )
                edges.append([*_select_cells(record, _EDGE_COLUMNS), qualifier, line])
        for rows, columns in ((nodes, [*_NODE_COLUMNS]), (edges, [*_EDGE_COLUMNS, "qualifier"])):
            if rows:
                yield pl.DataFrame(
                    rows, {**dict.fromkeys(columns, pl.String), "line": pl.Int64}, orient="row"
                )


def _iter_json_records(file: InputFile) -> Iterator[tuple[int | None, dict[str, Any]]]:
    """Yield each node and edge with its line, from JSON Lines or from `{"nodes": [...], "edges": [...]}`."""
    for line, value in iter_json_values(file):
        is_graph = isinstance(value, dict) and "id" not in value and not {"nodes", "edges"}.isdisjoint(value)
        for part in (value.get("nodes", []), value.get("edges", [])) if is_graph else (value,):
            for record in part if isinstance(part, list) else [part]:
                if not isinstance(record, dict):
                    raise file.error(f"expected a node or an edge, got {record!r}", "Export it again.", line)
                yield line, record


def _select_cells(record: dict[str, Any], columns: dict[str, list[str]]) -> Iterator[str | None]:
    """Yield the value of each of `columns` in `record` as a table cell, in which `|` separates items."""
    for keys in columns.values():
        value = next((record[key] for key in keys if record.get(key) is not None), "")
        if isinstance(value, list):
            value = "|".join(str(item).replace("|", "¦") for item in value if item is not None)
        yield str(value).strip() or None


def _convert_nodes(file: InputFile, rows: pl.DataFrame) -> Tables:
    require_values(file, rows, "id")
    rows = add_missing_columns(rows, list(_NODE_COLUMNS)).with_columns(
        split_list_column("types"),
        split_list_column("xrefs"),
        to_exact_synonyms(split_list_column("synonyms")),
        parse_optional_flags(file, rows, "obsolete"),
    )
    return Tables(entities=rows.lazy().drop("line"))


def _parse_edges(file: InputFile, rows: pl.DataFrame, report: Report) -> pl.DataFrame:
    """Return `rows` with a Boolean `negated`, and with `superclass_of` inverted to `subclass_of`.

    A qualified edge entails its core triple, but a negated one does not deny it: "does not decrease the
    activity of" is consistent with `affects`.
    """
    require_values(file, rows, *TRIPLE)
    is_inverted = pl.col("relation") == _SUPERCLASS
    edges = add_missing_columns(rows, ["document", "frequency", "qualifier"]).with_columns(
        pl.col("relation").replace(_SUPERCLASS, _SUBCLASS),
        head=pl.when(is_inverted).then("tail").otherwise("head"),
        tail=pl.when(is_inverted).then("head").otherwise("tail"),
        negated=pl.col("frequency").eq_missing(_EXCLUDED_FREQUENCY)
        | parse_optional_flags(file, rows, "negated"),
    )
    is_qualified = pl.any_horizontal(pl.col(_QUALIFIER_COLUMNS).is_not_null())
    reason = "negated edges with qualifiers, which deny only the qualified claim"
    return filter_rows(edges, ~(pl.col("negated") & is_qualified), report, reason)


def _convert_edges(edges: pl.DataFrame) -> Tables:
    return Tables(
        facts=edges.lazy().select(*TRIPLE, against=pl.when("negated").then(1.0)),
        evidence=edges.lazy()
        .filter(~pl.col("negated"))
        .select(*TRIPLE, split_list_column("document"))
        .explode("document")
        .drop_nulls(),
    )


def _build_relations(predicates: set[str]) -> pl.LazyFrame:
    """Return `RELATIONS` rows with Biolink's symmetry, and its inverses where both are in `predicates`."""
    model, relation = biolink.load_predicates(), pl.col("id")
    pairs = [(biolink.PREFIX + first, biolink.PREFIX + second) for first, second in model.inverses.items()]
    inverses = {first: second for first, second in pairs if {first, second} <= predicates}
    inverses |= {second: first for first, second in inverses.items()}
    return RELATIONS.from_columns(id=sorted(predicates)).with_columns(
        symmetric=relation.is_in([biolink.PREFIX + name for name in model.symmetric]),
        inverse=relation.replace_strict(inverses, default=None, return_dtype=pl.String),
        transitive=relation.is_in([_SUBCLASS, IS_A]),
        acyclic=relation.is_in([_SUBCLASS, IS_A]),
    )


KGX = Loader("kgx", "KGX nodes and edges, as tables, JSON Lines or JSON", _detect_kgx, _read_kgx)
