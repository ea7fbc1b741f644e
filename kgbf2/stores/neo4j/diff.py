"""The nodes and relationships that differ between two revisions, and the statements that write them.

The statements modify only managed nodes and relationships, and only the properties that kgbf2 has set.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import polars as pl
from neo4j import ManagedTransaction

from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import FACTS
from kgbf2.stores import schema
from kgbf2.stores.change import Change
from kgbf2.stores.cypher.syntax import quote_name
from kgbf2.stores.migrations import build_folded_graph, has_outdated_links
from kgbf2.stores.neo4j.connection import ENTITY_LABEL, MARKER_PROPERTY, Neo4jConnection
from kgbf2.stores.revision import Revision, find_changed_verdict_endpoints

BATCH_SIZE = 5000
"""The rows per transaction. Larger ones are no faster, because garbage collection dominates on the server."""

_KEY_PROPERTY = f"{MARKER_PROPERTY}_key"
_REMOVED_PROPERTY = f"{MARKER_PROPERTY}_removed"
_EDGE_KEY_COLUMNS = ("head", "relation", "tail", "model")
_EDGE_IDENTITY = (*_EDGE_KEY_COLUMNS, "is_head_managed", "is_tail_managed")
_NON_PROPERTY_COLUMNS = ("head", "tail", "is_head_managed", "is_tail_managed", "version", "type")
_NUMERIC_COLUMNS = ("weight", "score", "probability", "rank")
_HAS_MANAGED_ENDPOINTS = pl.col("is_head_managed") & pl.col("is_tail_managed")
_NODE_PROPERTY_MAP = ", ".join(f"{name}: properties.{name}" for name in schema.NODE_PROPERTIES)
_UNWIND_ROWS = "UNWIND range(0, size($head) - 1) AS row"

_CREATE_NODES = f"UNWIND $nodes AS properties CREATE (node:Entity:{ENTITY_LABEL} {{{_NODE_PROPERTY_MAP}}})"
_UPSERT_NODES = f"""
UNWIND $nodes AS properties
MERGE (node:{ENTITY_LABEL} {{id: properties.id}})
SET node:Entity, node += properties, node.{_REMOVED_PROPERTY} = null
"""
# A node is only marked as removed if another client has added a relationship, a label or a property to it.
_DELETE_NODES = f"""
UNWIND $ids AS id
MATCH (node:{ENTITY_LABEL} {{id: id}})
SET node.{_REMOVED_PROPERTY} = true
WITH node
WHERE NOT (node)--() AND size(labels(node)) <= 2
  AND all(key IN keys(node) WHERE key IN $properties OR key STARTS WITH '{MARKER_PROPERTY}_')
DELETE node
"""
_MATCH_EDGES = f"""
{_UNWIND_ROWS}
MATCH (head:{ENTITY_LABEL} {{id: $head[row]}}), (tail:{ENTITY_LABEL} {{id: $tail[row]}})
WITH head, tail, row
MATCH (head)-[edge]->(tail)
WHERE type(edge) = $type[row] AND edge.{MARKER_PROPERTY} AND edge.relation = $relation[row]
  AND ($model[row] IS NULL OR edge.model = $model[row])
"""


@dataclass(frozen=True)
class PropertyGraph:
    """Managed nodes and edges. `is_head_managed` and `is_tail_managed` are false at an external node."""

    nodes: pl.DataFrame
    edges: pl.DataFrame

    def __sub__(self, other: "PropertyGraph") -> "PropertyGraph":
        return PropertyGraph(_subtract_rows(self.nodes, other.nodes), _subtract_rows(self.edges, other.edges))


@dataclass(frozen=True)
class GraphDiff:
    """The nodes and edges to remove and to add. A modified one is in both."""

    removed: PropertyGraph
    added: PropertyGraph
    is_partly_written: bool = False
    """Whether any of the added edges may already exist, as in a rollback."""

    @classmethod
    def from_revisions(cls, old: Revision, new: Revision, change: Change | None = None) -> "GraphDiff":
        """Return the diff from `old` to `new`.

        If the `change` between them has only decisions and predictions, only the affected subgraph is merged.
        """
        stored_old, stored_new = map(_to_stored_revision, (old, new))
        is_migration = stored_old is not old or stored_new is not new
        if change is None or change.put or change.remove or is_migration:
            old_graph, new_graph = (
                _build_property_graph(revision, revision.graph, revision.collect_predictions())
                for revision in (stored_old, stored_new)
            )
        else:
            ids = find_changed_verdict_endpoints(old.graph, new.graph)
            old_graph, new_graph = (
                _build_affected_subgraph(revision, change, ids) for revision in (old, new)
            )
        return cls(old_graph - new_graph, new_graph - old_graph)

    def __len__(self) -> int:
        return sum(len(graph.nodes) + len(graph.edges) for graph in (self.removed, self.added))

    def select_deleted_edges(self) -> pl.DataFrame:
        """Return the removed edges that are not added again. The others are updated in place."""
        return self.removed.edges.join(self.added.edges, _EDGE_IDENTITY, "anti", nulls_equal=True)

    def defer_deletions(self, edges: pl.DataFrame) -> tuple["GraphDiff", "GraphDiff"]:
        """Split this diff into two. The second deletes `edges`, and the deleted nodes at their ends."""
        endpoint_ids = pl.concat([edges["head"], edges["tail"]]).implode()
        nodes = self.removed.nodes.filter(pl.col("id").is_in(endpoint_ids)).join(
            self.added.nodes, "id", "anti"
        )
        deferred = PropertyGraph(nodes, edges)
        nothing = PropertyGraph(nodes.clear(), edges.clear())
        return replace(self, removed=self.removed - deferred), GraphDiff(deferred, nothing)


@dataclass(frozen=True)
class WriteBatch:
    """One write statement with its parameters."""

    cypher: str
    parameters: dict[str, Any]
    expected_edge_count: int = 0

    def execute_in(self, transaction: ManagedTransaction) -> int:
        """Run the statement, and return the number of edges that were skipped for a missing endpoint."""
        written_counts: list[int] = transaction.run(self.cypher, self.parameters).value()
        return self.expected_edge_count - sum(written_counts)


def iter_write_rounds(
    diff: GraphDiff, external_addresses: pl.DataFrame, *, is_first_write: bool
) -> Iterator[list[WriteBatch]]:
    """Yield the batches that apply `diff`, in rounds. The batches of a round can run concurrently.

    `external_addresses` has the `id` and `address` of each external node. `is_first_write` means that the
    database has no managed nodes yet, so they can be created without `MERGE`.
    """
    removed, added = diff.removed, diff.added
    for lookups in _iter_edge_lookups(diff.select_deleted_edges()):
        yield [WriteBatch(f"{cypher} DELETE edge", parameters) for cypher, parameters, _ in lookups]
    write_nodes = _CREATE_NODES if is_first_write else _UPSERT_NODES
    for partitions in _partition_rows(added.nodes, "id", "id"):
        yield [WriteBatch(write_nodes, {"nodes": rows.to_dicts()}) for rows in partitions]
    for edges, property_names in _group_added_edges(diff):
        for partitions in _partition_rows(edges, "head", "tail"):
            yield [_build_edge_write(rows, external_addresses, property_names) for rows in partitions]
    for partitions in _partition_rows(removed.nodes.join(added.nodes, "id", "anti"), "id", "id"):
        yield [
            WriteBatch(_DELETE_NODES, {"ids": rows["id"].to_list(), "properties": schema.NODE_PROPERTIES})
            for rows in partitions
        ]


def find_annotated_edges(connection: Neo4jConnection, edges: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `edges` whose relationship has a property that another client added."""
    own_names = [MARKER_PROPERTY, _KEY_PROPERTY, *_get_property_names(edges)]
    matches = [edges.clear()]
    for lookups in _iter_edge_lookups(edges):
        for cypher, parameters, rows in lookups:
            cypher += " AND any(name IN keys(edge) WHERE NOT name IN $own_names) RETURN DISTINCT "
            cypher += f"edge.{_KEY_PROPERTY}" if "keys" in parameters else "row"
            values = [
                value for (value,) in connection.fetch_records(cypher, own_names=own_names, **parameters)
            ]
            row_ids = pl.Series(parameters["keys"]) if "keys" in parameters else pl.int_range(pl.len())
            if values:
                matches.append(rows.filter(row_ids.is_in(values)))
    return pl.concat(matches)


def build_match_clause(variable: str, address: str, *, is_managed: bool) -> str:
    """Return a `MATCH` clause that binds `variable` to a node.

    The Cypher expression `address` is a managed node's entity id, or an external node's address.
    """
    if is_managed:
        return f"MATCH ({variable}:{ENTITY_LABEL} {{id: {address}}})"
    # Neo4j reuses the element ids of deleted nodes, so the user's id property is checked too.
    return (
        f"MATCH ({variable}) WHERE elementId({variable}) = {address}[0] "
        f"AND toStringOrNull({variable}[{address}[1]]) = {address}[2]"
    )


def _to_stored_revision(revision: Revision) -> Revision:
    """Return `revision` with the graph that its format writes to a server."""
    if has_outdated_links(revision.manifest, revision.graph):
        return replace(revision, graph=build_folded_graph(revision.graph))
    return revision


def _get_external_ids(revision: Revision) -> pl.Series:
    """Return the ids of the entities that are represented by external nodes."""
    graph, ids = revision.graph, pl.Series("id", [], pl.String)
    for name, info in revision.manifest.sources.items():
        if info.attachment:
            ids = graph.sources[name].entities.select("id").collect()["id"].replace(graph.merged_ids)
    return ids


def _build_property_graph(revision: Revision, graph: Graph, predictions: pl.DataFrame) -> PropertyGraph:
    """Return the managed nodes and edges for `graph` and `predictions`, which are subsets of `revision`."""
    manifest = revision.manifest
    # The facts of an attached graph are already in the database.
    attached_sources = {
        name: replace(tables, facts=FACTS.create_empty())
        for name, tables in graph.sources.items()
        if manifest.sources[name].attachment
    }
    fact_edges = schema.build_fact_edges(
        graph.restrict_to_sources({**graph.sources, **attached_sources}) if attached_sources else graph
    )
    # `version` makes all new predictions differ from the old, which restores any that a user has deleted.
    versions = {model: info.key for model, info in manifest.predictions.items()}
    prediction_edges = schema.build_prediction_edges(graph, predictions).with_columns(
        version=pl.col("model").replace_strict(versions, default=None, return_dtype=pl.String)
    )
    external_ids = _get_external_ids(revision).implode()
    return PropertyGraph(
        schema.build_nodes(graph).filter(~pl.col("id").is_in(external_ids)),
        pl.concat([fact_edges, prediction_edges], how="diagonal").with_columns(
            is_head_managed=~pl.col("head").is_in(external_ids),
            is_tail_managed=~pl.col("tail").is_in(external_ids),
        ),
    )


def _build_affected_subgraph(revision: Revision, change: Change, ids: pl.Series) -> PropertyGraph:
    """Return the nodes in `ids`, their edges, and the predictions of the models that `change` writes."""
    subgraph = _build_property_graph(revision, *revision.select_neighborhood(ids, change.predictions))
    return replace(subgraph, nodes=subgraph.nodes.filter(pl.col("id").is_in(ids)))


def _subtract_rows(rows: pl.DataFrame, excluded_rows: pl.DataFrame) -> pl.DataFrame:
    if rows.is_empty() or excluded_rows.is_empty():
        return rows
    return rows.filter(~rows.hash_rows().is_in(excluded_rows.hash_rows().implode()))


def _partition_rows(
    rows: pl.DataFrame, first_column: str, second_column: str
) -> Iterator[list[pl.DataFrame]]:
    """Yield `rows` in rounds of up to two batches that have no id of the two columns in common.

    Ids are hashed into four buckets, which can be split into two pairs in three ways. Both ids of a row lie
    within one pair of the pairing that is numbered by the XOR of their buckets.
    """
    if len(rows) <= BATCH_SIZE:
        yield from ([batch] for batch in rows.iter_slices(BATCH_SIZE))
        return
    first_buckets, second_buckets = rows[first_column].hash() % 4, rows[second_column].hash() % 4
    for pairing in (1, 2, 3):
        in_pairing = (first_buckets ^ second_buckets).clip(1) == pairing
        in_first_pair = first_buckets.is_in([0, pairing])
        batches_by_pair = [
            rows.filter(in_pairing & in_pair).iter_slices(BATCH_SIZE)
            for in_pair in (in_first_pair, ~in_first_pair)
        ]
        for batches in zip_longest(*batches_by_pair):
            yield [batch for batch in batches if batch is not None]


def _iter_edge_lookups(edges: pl.DataFrame) -> Iterator[list[tuple[str, dict[str, Any], pl.DataFrame]]]:
    """Yield rounds of (Cypher, parameters, rows of `edges`). The Cypher binds `edge` to each of the rows."""
    for partitions in _partition_rows(edges.filter(_HAS_MANAGED_ENDPOINTS), "head", "tail"):
        yield [
            (_MATCH_EDGES, rows.select(*_EDGE_KEY_COLUMNS, "type").to_dict(as_series=False), rows)
            for rows in partitions
        ]
    # An external node's id may change, so its edges are found by their key property.
    for (edge_type,), typed_edges in edges.filter(~_HAS_MANAGED_ENDPOINTS).group_by("type"):
        cypher = f"MATCH ()-[edge:{quote_name(edge_type)}]->() WHERE edge.{_KEY_PROPERTY} IN $keys"
        for rows in typed_edges.iter_slices(BATCH_SIZE):
            yield [(cypher, {"keys": _encode_edge_keys(rows)}, rows)]


def _get_property_names(edges: pl.DataFrame) -> list[str]:
    return [name for name in edges.columns if name not in _NON_PROPERTY_COLUMNS]


def _group_added_edges(diff: GraphDiff) -> Iterator[tuple[pl.DataFrame, list[str] | None]]:
    """Yield the added edges in groups that one statement can write, with the properties to update.

    These are the properties that an edge has before or after `diff`, or None for edges that are new.
    """
    names = _get_property_names(diff.added.edges)
    mask = pl.sum_horizontal(
        pl.col(name).is_not_null().cast(pl.Int64) * (1 << bit) for bit, name in enumerate(names)
    )
    old_masks = diff.removed.edges.select(*_EDGE_IDENTITY, mask=mask).unique(_EDGE_IDENTITY)
    edges = diff.added.edges.join(old_masks, _EDGE_IDENTITY, "left", nulls_equal=True, maintain_order="left")
    old_mask = pl.col("mask").fill_null(0) if diff.is_partly_written else pl.col("mask")
    groups = edges.with_columns(mask=old_mask | mask, is_fact=pl.col("model").is_null()).partition_by(
        "mask", "is_fact", "is_head_managed", "is_tail_managed"
    )
    for group in groups:
        bits = group["mask"][0]
        updated_names = None if bits is None else [name for bit, name in enumerate(names) if bits >> bit & 1]
        yield group.drop("mask", "is_fact"), updated_names


def _build_edge_write(
    edges: pl.DataFrame, external_addresses: pl.DataFrame, updated_names: list[str] | None
) -> WriteBatch:
    """Return the batch that writes `edges`, which all have the same `is_*_managed` values.

    Unless `updated_names` is None, an edge that exists gets those properties, and keeps all its others.

    The parameters are columns. Non-numeric properties repeat often, so they are dictionary-encoded: each
    distinct combination is sent once, as a template.
    """
    is_managed = {endpoint: edges[f"is_{endpoint}_managed"][0] for endpoint in ("head", "tail")}
    template_columns = edges.drop(
        "head", "tail", "is_head_managed", "is_tail_managed", "version", *_NUMERIC_COLUMNS
    )
    hashes = template_columns.hash_rows()
    templates = template_columns.with_columns(hash=hashes).unique("hash").sort("hash").drop("hash")
    row_properties = {name: edges[name].to_list() for name in _NUMERIC_COLUMNS if edges[name].count()}
    if not all(is_managed.values()):
        row_properties[_KEY_PROPERTY] = _encode_edge_keys(edges)

    names = updated_names or [name for name in _get_property_names(edges) if edges[name].count()]
    # A numeric column that is not in `row_properties` is null, as is a key that the template lacks.
    assignments = [f"{name}: template.{name}" for name in names if name not in row_properties]
    assignments += [f"{name}: ${name}[row]" for name in row_properties]
    properties = f"{{{MARKER_PROPERTY}: true, {', '.join(assignments)}}}"
    write_clause = f"CREATE (head)-[:$(template.type) {properties}]->(tail) RETURN count(*)"
    if updated_names is not None:
        write_clause = f"""
            OPTIONAL MATCH (head)-[edge]->(tail)
            WHERE type(edge) = template.type AND edge.{MARKER_PROPERTY} AND edge.relation = template.relation
              AND (template.model IS NULL OR edge.model = template.model)
            WITH row, head, tail, edge, template.type AS type, {properties} AS properties
            SET edge += properties
            FOREACH (missing IN CASE WHEN edge IS NULL THEN [true] ELSE [] END |
              CREATE (head)-[created:$(type)]->(tail) SET created = properties)
            RETURN count(DISTINCT row)
        """
    cypher = f"""
        {_UNWIND_ROWS}
        {build_match_clause("head", "$head[row]", is_managed=is_managed["head"])}
        WITH row, head
        {build_match_clause("tail", "$tail[row]", is_managed=is_managed["tail"])}
        WITH row, head, tail, $templates[$template_index[row]] AS template
        {write_clause}
    """

    parameters = {"templates": templates.to_dicts(), "template_index": (hashes.rank("dense") - 1).to_list()}
    for endpoint in ("head", "tail"):
        if is_managed[endpoint]:
            parameters[endpoint] = edges[endpoint].to_list()
        else:
            joined = edges.join(
                external_addresses, left_on=endpoint, right_on="id", how="left", maintain_order="left"
            )
            parameters[endpoint] = joined["address"].to_list()
    return WriteBatch(cypher, parameters | row_properties, len(edges))


def _encode_edge_keys(edges: pl.DataFrame) -> list[str]:
    return edges.select(pl.struct(_EDGE_KEY_COLUMNS).struct.json_encode()).to_series().to_list()
