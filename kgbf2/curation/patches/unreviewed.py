"""The predicted mappings that no curator has decided, as additions to a mapping set."""

from datetime import UTC, datetime

import polars as pl

from kgbf2.curation.patches.contents import AxiomType, LinkEdit, Provenance
from kgbf2.curation.patches.ontologies import Ontology
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import MAPPING_RELATIONS, TRIPLE


def select_unreviewed_mappings(
    graph: Graph, predictions: pl.DataFrame, ontology: Ontology
) -> tuple[list[LinkEdit], dict[str, str]]:
    """Return an edit for each pending mapping in `predictions` with a term of `ontology`, and their labels.

    Its confidence is the probability that the review queue shows.
    """
    from kgbf2.inference.recalibration import Recalibration

    rows = graph.drop_stale_predictions(predictions.filter(pl.col("relation").is_in(MAPPING_RELATIONS)))
    if recalibration := Recalibration.fit(graph.resolution, lambda: rows):
        rows = rows.with_columns(recalibration.compute_probabilities(rows))
    rows = graph.resolution.add_status(rows).filter(status="pending")
    rows = graph.add_link_keys(rows.filter(~graph.contains_triples(rows)))
    rows = rows.sort("probability", *TRIPLE, descending=[True, False, False, False], nulls_last=True)
    rows = rows.unique("link", keep="first", maintain_order=True)
    time = datetime.now(UTC).isoformat(timespec="seconds")
    edits = [
        LinkEdit(
            is_removal=False,
            head=head,
            relation=relation,
            tail=tail,
            relation_iri=relation,
            axiom_type=AxiomType.MAPPING,
            provenance=Provenance([], time, model, None, probability),
            has_individual=False,
            graph_triple=(head, relation, tail),
        )
        for head, relation, tail, model, probability in rows.select(*TRIPLE, "model", "probability").rows()
        if ontology.contains_id(head) or ontology.contains_id(tail)
    ]
    entities = graph.entities.filter(pl.col("id").is_in(pl.concat(rows["head", "tail"]).implode()))
    return edits, dict(entities.select("id", "label").drop_nulls().rows())
