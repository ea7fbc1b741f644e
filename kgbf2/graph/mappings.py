"""What exact matches between vocabularies mean for link prediction."""

from collections.abc import Callable

import numpy as np
import polars as pl

from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import SAME_AS
from kgbf2.graph.vocabulary import BoolArray, IndexArray, Vocabulary


def lend_matched_texts(graph: Graph, entities: pl.DataFrame) -> pl.DataFrame:
    """Append to each `description` of `entities` the definitions and names of its accepted exact matches.

    They do not become synonyms, which would make those names ambiguous.
    """
    if graph.decisions.is_empty():
        return entities
    accepted = graph.resolution.effective_verdicts.filter(relation=SAME_AS, status="accepted")
    if accepted.is_empty():
        return entities
    pairs = pl.concat([accepted.select(id="head", match="tail"), accepted.select(id="tail", match="head")])
    synonyms = pl.col("synonyms").list.eval(pl.element().struct.field("text")).list.join("; ")
    text = pl.concat_str(
        "description", "label", synonyms.replace("", None), separator="; ", ignore_nulls=True
    )
    lent = pairs.join(entities.select(match="id", text=text), "match").sort("id", "match")
    lent = lent.group_by("id").agg(pl.col("text").str.join(" "))
    description = pl.concat_str("description", "text", separator=" ", ignore_nulls=True).replace("", None)
    return entities.join(lent, "id", "left", maintain_order="left").with_columns(description).drop("text")


def is_restated_by_match(
    vocabulary: Vocabulary,
    facts: IndexArray,
    triples: IndexArray,
    is_known: Callable[[IndexArray], BoolArray],
) -> BoolArray:
    """Return whether each hierarchy link of `triples` [n, 3] only restates a known one across an exact match.

    That is so if replacing one end with its match in `facts` gives a self-loop, or a triple that `is_known`.
    A link that needs both ends replaced is news for its own vocabulary, and does not count.
    """
    mask = np.zeros(len(triples), bool)
    if (same_as := vocabulary.relation_to_index.get(SAME_AS)) is None:
        return mask
    pairs = facts[facts[:, 1] == same_as][:, ::2]
    matches = pl.DataFrame({"entity": pairs.ravel(), "match": pairs[:, ::-1].ravel()})
    rows = np.flatnonzero(vocabulary.is_hierarchical[triples[:, 1]])
    for end in (0, 2):
        joined = pl.DataFrame({"row": rows, "entity": triples[rows, end]}).join(matches, "entity")
        indices = joined["row"].to_numpy()
        replaced = triples[indices]
        replaced[:, end] = joined["match"].to_numpy()
        mask[indices[(replaced[:, 0] == replaced[:, 2]) | is_known(replaced)]] = True
    return mask
