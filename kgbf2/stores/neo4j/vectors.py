"""A model's entity vectors as a node property, with vector indexes for similarity search."""

from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgbf2.errors import ModelError, UnknownNameError, UsageError
from kgbf2.stores.cypher.syntax import quote_name
from kgbf2.stores.neo4j.connection import (
    ENTITY_LABEL,
    MARKER_PROPERTY,
    STATE_LABEL,
    Neo4jConnection,
    run_statement,
)
from kgbf2.stores.neo4j.diff import BATCH_SIZE, build_match_clause
from kgbf2.stores.neo4j.lease import WriterLease
from kgbf2.stores.protocol import VectorIndexResult

_PROPERTY_PREFIX = f"{MARKER_PROPERTY}_vector_"
_OWNER_PREFIX = "owner_of_"
_SUFFIX_LENGTH = 8
_MAX_DIMENSIONS = 4096
_FLOATS_PER_BATCH = 500_000
_INDEX_TIMEOUT_SECONDS = 3600


class NodeVectors:
    """The vector property and the indexes of the model `model_name`. The caller holds `lease`.

    A property belongs to the workspace that wrote it, which the state node records. If another workspace has
    the property of this name, the name gets a suffix from `workspace_id`, unless `force` takes it over.
    """

    def __init__(
        self,
        connection: Neo4jConnection,
        lease: WriterLease,
        model_name: str,
        workspace_id: str,
        *,
        force: bool,
    ) -> None:
        self._connection, self._lease, self._model_name = connection, lease, model_name
        self._workspace_id = workspace_id
        self._property = _PROPERTY_PREFIX + model_name
        qualified_property = f"{self._property}_{workspace_id[:_SUFFIX_LENGTH]}"
        self._is_name_taken = not force and self._get_owner(self._property) not in (None, workspace_id)
        if self._is_name_taken or (not force and self._get_owner(qualified_property) == workspace_id):
            self._property = qualified_property

    def write_vectors(
        self,
        ids: pl.Series,
        matrix: NDArray[np.float32],
        external_addresses: pl.DataFrame,
        external_labels: list[str],
    ) -> VectorIndexResult:
        """Replace the model's vectors with the rows of `matrix`, of shape (len(ids), dim).

        `external_addresses` has the `id` and `address` of each external node. One index covers the managed
        nodes, and each of `external_labels` gets another.
        """
        dim = matrix.shape[1]
        if dim > _MAX_DIMENSIONS:
            raise ModelError(
                f"Neo4j indexes up to {_MAX_DIMENSIONS} dimensions, got {dim}. Train with a lower --dim."
            )
        self._set_owner(self._workspace_id)
        self._delete_indexes_and_vectors()
        # Cosine similarity is undefined for a zero or non-finite vector.
        is_valid = np.asarray(np.isfinite(matrix).all(axis=1) & matrix.any(axis=1))
        rows = (
            ids.to_frame("id").with_row_index("row").filter(is_valid).join(external_addresses, "id", "left")
        )
        managed_rows = rows.filter(pl.col("address").is_null()).select("row", "id")
        external_rows = rows.drop_nulls("address").select("row", "address")
        managed_count = self._set_vectors(managed_rows, matrix, is_managed=True)
        external_count = self._set_vectors(external_rows, matrix, is_managed=False)
        labels_by_index = {self._property: ENTITY_LABEL} if managed_count else {}
        if external_count:
            labels_by_index |= {f"{self._property}_{label}": label for label in external_labels}
        for index_name, label in labels_by_index.items():
            self._create_index(index_name, label, dim)
        return self._build_result(list(labels_by_index), managed_count + external_count)

    def remove_vectors(self) -> VectorIndexResult:
        """Delete the model's indexes and vectors. Raises `UnknownNameError` if it has neither."""
        result = self._delete_indexes_and_vectors()
        self._set_owner(None)
        if not result.indexes and not result.nodes:
            if self._is_name_taken:
                raise UsageError(
                    f"The vectors of {self._model_name} were written by another workspace. "
                    "Remove them there, or pass --force."
                )
            models = (name.removeprefix(_PROPERTY_PREFIX) for name in self._get_indexed_properties().values())
            raise UnknownNameError.among("model with vectors in Neo4j named", self._model_name, models)
        return result

    def _get_owner(self, vector_property: str) -> str | None:
        """Return the id of the workspace that wrote `vector_property`, or None if none is recorded."""
        cypher = f"MATCH (state:{STATE_LABEL}) RETURN state[$key]"
        records = self._connection.fetch_records(cypher, key=_OWNER_PREFIX + vector_property)
        return next((str(owner) for (owner,) in records if owner is not None), None)

    def _set_owner(self, workspace_id: str | None) -> None:
        cypher = f"MATCH (state:{STATE_LABEL}) SET state += $owners"
        owners = {_OWNER_PREFIX + self._property: workspace_id}
        self._lease.execute_write(partial(run_statement, cypher=cypher, owners=owners))

    def _build_result(self, index_names: list[str], node_count: int) -> VectorIndexResult:
        return VectorIndexResult(
            model=self._model_name, property=self._property, indexes=index_names, nodes=node_count
        )

    def _set_vectors(self, rows: pl.DataFrame, matrix: NDArray[np.float32], *, is_managed: bool) -> int:
        """Write a vector for each (matrix row, id or address) in `rows`, and return the node count."""
        cypher = f"""
            UNWIND range(0, size($nodes) - 1) AS row
            {build_match_clause("node", "$nodes[row]", is_managed=is_managed)}
            CALL db.create.setNodeVectorProperty(node, $property, $vectors[row])
            RETURN count(node)
        """

        def write_batch(batch: pl.DataFrame) -> int:
            nodes, vectors = batch.to_series(1).to_list(), matrix[batch["row"].to_numpy()].tolist()
            parameters = {"nodes": nodes, "vectors": vectors, "property": self._property}
            counts = self._lease.execute_write(
                lambda transaction: transaction.run(cypher, parameters).value()
            )
            return int(counts[0])

        return sum(map(write_batch, rows.iter_slices(_FLOATS_PER_BATCH // matrix.shape[1])))

    def _create_index(self, index_name: str, label: str, dim: int) -> None:
        """Create a cosine index on the nodes with `label`, and wait until it is online."""
        cypher = f"""
            CREATE VECTOR INDEX {quote_name(index_name)}
            FOR (node:{quote_name(label)}) ON node.{quote_name(self._property)}
            OPTIONS {{indexConfig: $config}}
        """
        config = {"vector.dimensions": dim, "vector.similarity_function": "cosine"}
        self._connection.execute_write(partial(run_statement, cypher=cypher, config=config))
        self._connection.fetch_records(
            "CALL db.awaitIndex($name, $seconds)", name=index_name, seconds=_INDEX_TIMEOUT_SECONDS
        )

    def _get_indexed_properties(self) -> dict[str, str]:
        """Return the property of each of kgbf2's vector indexes, by index name."""
        records = self._connection.fetch_records("SHOW VECTOR INDEXES YIELD name, properties")
        return {name: properties[0] for name, properties in records if name.startswith(_PROPERTY_PREFIX)}

    def _delete_indexes_and_vectors(self) -> VectorIndexResult:
        # Indexes are dropped first and created last, so that a search never mixes old and new vectors.
        index_names = [
            name
            for name, indexed_property in self._get_indexed_properties().items()
            if indexed_property == self._property
        ]
        for name in index_names:
            self._connection.execute_write(partial(run_statement, cypher=f"DROP INDEX {quote_name(name)}"))
        vector = f"node.{quote_name(self._property)}"
        cypher = f"MATCH (node) WHERE {vector} IS NOT NULL RETURN elementId(node)"
        nodes = self._connection.fetch_frame(cypher, pl.Schema({"element_id": pl.String}))
        cypher = f"UNWIND $elements AS element MATCH (node) WHERE elementId(node) = element REMOVE {vector}"
        for rows in nodes.iter_slices(BATCH_SIZE):
            element_ids = rows["element_id"].to_list()
            self._lease.execute_write(partial(run_statement, cypher=cypher, elements=element_ids))
        return self._build_result(index_names, len(nodes))
