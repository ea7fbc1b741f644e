"""The property graph that Cypher queries see, as tables. Its schema is the same on every store."""

import polars as pl

from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import PREDICTED, TRIPLE

NODE_PROPERTIES = ["id", "label", "synonyms", "description", "types", "xrefs", "obsolete", "text_only"]
# A relation named PREDICTED, PREDICTED_ and so on is escaped with one more trailing underscore.
_RELATIONSHIP_TYPE = pl.col("relation").str.replace(f"^({PREDICTED}_*)$", "${1}_")


def build_nodes(graph: Graph) -> pl.DataFrame:
    """Return the `NODE_PROPERTIES` of each entity of `graph`."""
    return graph.entities.select(NODE_PROPERTIES).with_columns(
        pl.col("label").fill_null(pl.col("id")),
        pl.col("synonyms").list.eval(pl.element().struct.field("text")).list.unique().list.sort(),
    )


def build_fact_edges(graph: Graph) -> pl.DataFrame:
    """Return the `head`, `tail`, `type` and properties of each fact of `graph`."""
    accepted = graph.verdicts.filter(status="accepted").select(*TRIPLE, "curator", "time")
    facts = graph.facts.drop("against").join(accepted, TRIPLE, "left", maintain_order="left")
    return facts.with_columns(type=_RELATIONSHIP_TYPE)


def build_prediction_edges(graph: Graph, predictions: pl.DataFrame) -> pl.DataFrame:
    """Return the `head`, `tail`, `type` and properties of the `predictions` that are not stale in `graph`."""
    rows = graph.drop_stale_predictions(predictions)
    if graph.merged_ids:  # Merging entities can make two predictions of a model the same link.
        rows = rows.sort("score", "rank", descending=[True, False], nulls_last=True)
        rows = rows.unique([*TRIPLE, "model"], keep="first", maintain_order=True)
    edges = graph.resolution.add_status(rows, "curator", "time")
    return edges.with_columns(type=pl.lit(PREDICTED))
