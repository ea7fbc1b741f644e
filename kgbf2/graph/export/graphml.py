"""Export the graph as GraphML, for NetworkX, Gephi, Cytoscape and yEd."""

from typing import BinaryIO

import polars as pl

from kgbf2.graph.export.names import check_ids, drop_invalid_names
from kgbf2.graph.export.tsv import SOURCES, SYNONYMS, write_lines
from kgbf2.graph.merge import Graph

INVALID_XML_REPLACEMENTS = {
    **{chr(code): chr(0x2400 + code) for code in range(32) if chr(code) not in "\t\n\r"},
    **dict.fromkeys("\ufffe\uffff", "\ufffd"),
}
"""XML cannot represent these characters, so in free text each becomes a symbol, such as ␀ for NUL."""
_INVALID_XML_PATTERN = f"[{''.join(INVALID_XML_REPLACEMENTS)}]"
_ESCAPES = {
    **INVALID_XML_REPLACEMENTS,
    **{character: f"&#{ord(character)};" for character in "\t\n\r"},
    **{"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"},
}
_Attributes = dict[str, tuple[str, pl.Expr]]
"""Maps an attribute name to its GraphML type and its value."""


def write_graphml(graph: Graph, file: BinaryIO) -> None:
    """Write the entities of `graph` as nodes, and its facts as directed edges."""
    check_ids(graph.entities, ("id",), _INVALID_XML_PATTERN, "GraphML")
    check_ids(graph.facts, ("relation",), _INVALID_XML_PATTERN, "GraphML")
    # List items are written as JSON, which escapes the control characters.
    entities = drop_invalid_names(graph.entities, _INVALID_XML_PATTERN, "[\ufffe\uffff]", "GraphML")
    node_attributes: _Attributes = {
        "label": ("string", pl.col("label")),
        "description": ("string", pl.col("description")),
        "synonyms": ("string", _encode_json_array(SYNONYMS)),
        "types": ("string", _encode_json_array(pl.col("types"))),
        "xrefs": ("string", _encode_json_array(pl.col("xrefs"))),
        "obsolete": ("boolean", pl.when("obsolete").then(True)),
        "text_only": ("boolean", pl.when("text_only").then(True)),
    }
    edge_attributes: _Attributes = {
        "relation": ("string", pl.col("relation")),
        "weight": ("double", pl.col("weight")),
        "axiom": ("string", pl.col("axiom")),
        "sources": ("string", _encode_json_array(SOURCES)),
    }
    header = [
        '<?xml version="1.0" encoding="UTF-8"?>',
        '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">',
        *(
            f'<key id="{name}" for="{element}" attr.name="{name}" attr.type="{value_type}"/>'
            for element, attributes in (("node", node_attributes), ("edge", edge_attributes))
            for name, (value_type, _) in attributes.items()
        ),
        '<graph edgedefault="directed">\n',
    ]
    file.write("\n".join(header).encode())
    id, source, target = (_escape_xml(pl.col(name)) for name in ("id", "head", "tail"))
    write_lines(
        file, entities, pl.format('<node id="{}">{}</node>', id, _format_data_elements(node_attributes))
    )
    edge = pl.format(
        '<edge source="{}" target="{}">{}</edge>', source, target, _format_data_elements(edge_attributes)
    )
    write_lines(file, graph.facts, edge)
    file.write(b"</graph>\n</graphml>\n")


def _format_data_elements(attributes: _Attributes) -> pl.Expr:
    elements = (
        pl.format(f'<data key="{name}">{{}}</data>', _escape_xml(value))
        for name, (_, value) in attributes.items()
    )
    return pl.concat_str(elements, ignore_nulls=True)


def _escape_xml(value: pl.Expr) -> pl.Expr:
    return value.cast(pl.String).str.replace_many(_ESCAPES)


def _encode_json_array(values: pl.Expr) -> pl.Expr:
    """Encode the list `values` as a JSON array, or null if it is empty. GraphML has no list type."""
    array = pl.struct(v=values).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
    return array.replace("[]", None)
