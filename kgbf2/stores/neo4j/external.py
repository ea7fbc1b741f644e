"""Reading an external graph: one that is in the Neo4j database but that kgbf2 did not load."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl
from msgspec.structs import replace
from neo4j import ManagedTransaction
from neo4j.exceptions import ClientError

from kgbf2.errors import QueryError, StoreError, UnknownNameError, UsageError
from kgbf2.graph.curies import normalize_entity_ids, normalize_relation_ids
from kgbf2.graph.schema import ENTITIES, FACTS, PREDICTED, RELATIONS, TRIPLE, Tables
from kgbf2.stores.change import Source
from kgbf2.stores.cypher.syntax import Token, parse_relationship, quote_name, tokenize_statement
from kgbf2.stores.manifest import Attachment, SourceInfo
from kgbf2.stores.neo4j.connection import (
    CHUNK_LABEL,
    ENTITY_LABEL,
    MARKER_PROPERTY,
    STATE_LABEL,
    Neo4jConnection,
)
from kgbf2.stores.neo4j.diff import BATCH_SIZE

_RDFS, _SKOS = "http://www.w3.org/2000/01/rdf-schema#", "http://www.w3.org/2004/02/skos/core#"
# In order of preference, with the property names that each vocabulary setting of neosemantics produces.
_LABEL_PROPERTIES = (
    "label",
    "name",
    "title",
    "prefLabel",
    "rdfs__label",
    "skos__prefLabel",
    f"{_RDFS}label",
    f"{_SKOS}prefLabel",
)
_DESCRIPTION_PROPERTIES = (
    "description",
    "definition",
    "comment",
    "skos__definition",
    "rdfs__comment",
    f"{_SKOS}definition",
    f"{_RDFS}comment",
)
_EXTERNAL_LABEL_EXPRESSION = f"!{ENTITY_LABEL}&!{STATE_LABEL}&!{CHUNK_LABEL}"
_EDGE_SCHEMA = pl.Schema(dict.fromkeys(TRIPLE, pl.String))
_NODE_SCHEMA = pl.Schema(dict.fromkeys(("element_id", "raw_id", "label", "description"), pl.String))
_NODE_SCHEMA["types"] = pl.List(pl.String)
_READ_NODES = f"""
UNWIND $elements AS element
MATCH (node:{_EXTERNAL_LABEL_EXPRESSION}) WHERE elementId(node) = element
RETURN element,
  CASE WHEN node[$id] IS :: STRING | INTEGER AND node[$id] <> '' THEN toString(node[$id]) END,
  head([key IN $labels WHERE node[key] IS NOT NULL | toStringOrNull(head([] + node[key]))]),
  head([key IN $descriptions WHERE node[key] IS NOT NULL | toStringOrNull(head([] + node[key]))]),
  labels(node)
"""


@dataclass(frozen=True)
class ExternalGraph:
    """An external graph, converted to a source."""

    source: Source
    addresses: pl.DataFrame
    """Each entity's `id`, and its node's `address`: [element id, id property, value of that property]."""
    skipped: dict[str, int]
    """The number of omitted nodes and relationships, by reason."""


def resolve_attachment(connection: Neo4jConnection, attachment: Attachment) -> Attachment:
    """Validate the labels and types of `attachment`, and fill in its default `id_property`.

    The default is `uri` for a neosemantics graph of `Resource` nodes, and `id` otherwise.
    """
    if attachment.query and (attachment.labels or attachment.types):
        raise UsageError("query cannot be combined with labels or types. Select the graph in one way only.")
    for kind, requested_names, procedure in (
        ("label", attachment.labels, "db.labels"),
        ("relationship type", attachment.types, "db.relationshipTypes"),
    ):
        known_names = [name for (name,) in connection.fetch_records(f"CALL {procedure}()")]
        if unknown_names := [name for name in requested_names if name not in known_names]:
            raise UnknownNameError.among(kind, unknown_names[0], known_names)
    if attachment.id_property:
        return attachment
    label_expression = _build_label_expression(attachment)
    cypher = f"MATCH (node:Resource&{label_expression}) WHERE node.uri IS NOT NULL RETURN 1 LIMIT 1"
    if not connection.fetch_records(cypher):
        return replace(attachment, id_property="id")
    selects_all = not (attachment.labels or attachment.types or attachment.query)
    return replace(attachment, id_property="uri", labels=("Resource",) if selects_all else attachment.labels)


def read_external_graph(connection: Neo4jConnection, attachment: Attachment) -> ExternalGraph:
    """Read the nodes and relationships that the resolved `attachment` selects."""
    edges = connection.fetch_frame(_build_edge_query(connection, attachment), _EDGE_SCHEMA)
    if edges["relation"].has_nulls():
        raise QueryError("The query returned a row with a null `relation`. Return a relationship or a name.")
    element_ids = pl.concat([edges["head"], edges["tail"]])
    if attachment.labels or not (attachment.types or attachment.query):
        cypher = f"MATCH (node:{_build_label_expression(attachment)}) RETURN elementId(node)"
        element_ids = connection.fetch_frame(cypher, pl.Schema({"element_id": pl.String}))["element_id"]
    all_nodes = _read_nodes(connection, attachment, element_ids.unique().drop_nulls())
    is_blank_node = pl.col("raw_id").str.starts_with("bnode://").fill_null(False)
    nodes = _assign_entity_ids(all_nodes.filter(~is_blank_node), attachment)
    entity_ids = dict(nodes.select("element_id", "id").iter_rows())
    facts = edges.with_columns(
        pl.col("head", "tail").replace_strict(entity_ids, default=None, return_dtype=pl.String),
        relation=normalize_relation_ids(edges["relation"].str.replace(r"^(rdf|rdfs|owl|skos)__", "$1:")),
    ).drop_nulls()
    skipped = {
        "blank nodes": len(all_nodes) - len(nodes),
        "relationships with an end outside the chosen nodes": len(edges) - len(facts),
    }
    entities = nodes.select("id", "label", "description", "types")
    address = pl.concat_list("element_id", pl.lit(attachment.id_property), "raw_id")
    return ExternalGraph(
        _build_source(entities, facts.unique().sort(TRIPLE), attachment),
        nodes.select("id", address=address),
        {reason: count for reason, count in skipped.items() if count},
    )


def _build_label_expression(attachment: Attachment) -> str:
    """Return the Cypher label expression for the external nodes that `attachment` selects."""
    if not attachment.labels:
        return _EXTERNAL_LABEL_EXPRESSION
    return f"({'|'.join(map(quote_name, attachment.labels))})&{_EXTERNAL_LABEL_EXPRESSION}"


def _build_edge_query(connection: Neo4jConnection, attachment: Attachment) -> str:
    """Return a query for the head element id, relation and tail element id of each selected relationship."""
    if not attachment.query:
        types = ":" + "|".join(map(quote_name, attachment.types)) if attachment.types else ""
        return f"""
            MATCH (head:{_build_label_expression(attachment)})-[edge{types}]->(tail)
            WHERE edge.{MARKER_PROPERTY} IS NULL
            RETURN elementId(head), type(edge), elementId(tail)
        """
    cypher = f"""
        CALL () {{ {_exclude_predictions(attachment.query)}
        }}
        UNWIND [[head, relation, tail]] AS row
        WITH row WHERE CASE WHEN row[1] IS :: RELATIONSHIP THEN row[1].{MARKER_PROPERTY} IS NULL ELSE true END
        RETURN elementId(row[0]),
          CASE WHEN row[1] IS :: RELATIONSHIP THEN type(row[1]) ELSE toStringOrNull(row[1]) END,
          elementId(row[2])
    """

    def validate_query(transaction: ManagedTransaction) -> None:
        try:
            transaction.run(f"{cypher} LIMIT 1").consume()
        except ClientError as error:
            raise QueryError(
                f"The query failed: {str(error.message).splitlines()[0]}. It must only read, and return "
                "a node as `head`, a relationship or a name as `relation`, and a node as `tail`."
            ) from None

    connection.execute_read(validate_query)
    return cypher


def _exclude_predictions(cypher: str) -> str:
    """Return `cypher` with `:!PREDICTED` inserted into each relationship pattern that has no type."""
    statement = tokenize_statement(cypher)
    cypher = cypher[: statement[-1].end]
    for offset, text in sorted(_iter_insertions(statement), reverse=True):
        cypher = cypher[:offset] + text + cypher[offset:]
    return cypher


def _iter_insertions(tokens: Sequence[Token]) -> Iterator[tuple[int, str]]:
    """Yield the character offset and the text of each insertion for `_exclude_predictions`."""
    for index, token in enumerate(tokens):
        yield from _iter_insertions(token.inside)
        if not (pattern := parse_relationship(tokens, index)):
            continue
        if PREDICTED in pattern.types or (pattern.hops and not pattern.types):
            raise QueryError(
                f"The query could follow {PREDICTED} relationships, which are not facts. "
                "Name the other types that it should follow."
            )
        after_dash = tokens[index + len(pattern.left) + 1]
        if after_dash.text != "[":
            yield after_dash.start, f"[:!{PREDICTED}]"
        elif not pattern.types:
            yield pattern.variable.end if pattern.variable else after_dash.start + 1, f":!{PREDICTED} "


def _read_nodes(connection: Neo4jConnection, attachment: Attachment, element_ids: pl.Series) -> pl.DataFrame:
    """Return a `_NODE_SCHEMA` row for each external node in `element_ids`."""
    property_names = {
        "id": attachment.id_property,
        "labels": [attachment.label_property] if attachment.label_property else list(_LABEL_PROPERTIES),
        "descriptions": list(_DESCRIPTION_PROPERTIES),
    }
    frames = (
        connection.fetch_frame(
            _READ_NODES, _NODE_SCHEMA, elements=rows.to_series().to_list(), **property_names
        )
        for rows in element_ids.to_frame().iter_slices(BATCH_SIZE)
    )
    return pl.concat([pl.DataFrame(schema=_NODE_SCHEMA), *frames]).with_columns(pl.col("types").list.sort())


def _assign_entity_ids(nodes: pl.DataFrame, attachment: Attachment) -> pl.DataFrame:
    """Return `nodes` sorted by a new `id` column, the normalized `raw_id`. Each must have a unique one."""
    remedy = "Fix them, or run `kgbf2 attach` with another --id-property or fewer --label options."
    if len(nodes_without_id := nodes.filter(pl.col("raw_id").is_null())):
        example = nodes_without_id.row(0, named=True)
        raise StoreError(
            f"{len(nodes_without_id):,} of the {len(nodes):,} selected nodes have no text or integer in the "
            f"property {attachment.id_property!r}, such as the (:{':'.join(example['types'])}) with the "
            f"element id {example['element_id']}. {remedy}"
        )
    nodes = nodes.with_columns(id=normalize_entity_ids(nodes["raw_id"])).sort("id")
    if len(duplicates := nodes.filter(pl.col("id").is_duplicated())):
        raise StoreError(
            f"{len(duplicates):,} of the selected nodes share their {attachment.id_property!r} with another, "
            f"such as {duplicates['raw_id'][0]!r}. {remedy}"
        )
    return nodes


def _build_source(entities: pl.DataFrame, facts: pl.DataFrame, attachment: Attachment) -> Source:
    # The storage key is a content hash, so that an unchanged graph is not stored again.
    content_hash = hashlib.sha256((entities.write_ndjson() + facts.write_ndjson()).encode())
    info = SourceInfo(
        format="neo4j",
        ingested=datetime.now(UTC).isoformat(timespec="seconds"),
        entities=len(entities),
        facts=len(facts),
        key=content_hash.hexdigest()[:16],
        attachment=attachment,
    )
    tables = Tables(
        entities=ENTITIES.conform_frame(entities.lazy()),
        relations=RELATIONS.from_columns(id=facts["relation"].unique().sort()),
        facts=FACTS.conform_frame(facts.lazy().with_columns(weight=1.0, against=0.0)),
    )
    return Source(info, tables)
