"""Selection of the typed paths and the kinds of neighbor that predict a relation."""

import numpy as np
import polars as pl

from kgbf2.reranking.features.protocol import FeatureContext

_PAIR_COUNT = 500
_MAX_FORWARD_EDGES, _MAX_BACKWARD_EDGES = 40, 1000
"""The edges that are followed per entity, from the head's side and from the tail's."""
_MIN_Z_SCORE = 1.0
_MIN_NEIGHBOR_COVERAGE = 0.1
_STEP_COLUMNS = ("first", "second")


def select_neighbor_relations(context: FeatureContext, relation: int, count: int) -> list[int]:
    """Return up to `count` directed relations that the most anchors of the directed `relation` have."""
    is_anchor = np.diff(context.build_relation_matrix(relation).indptr) > 0
    edges = context.edges[is_anchor[context.edges[:, 0]]]
    is_group_start = np.diff(edges[:, :2], axis=0, prepend=-1).any(1)
    coverage = np.bincount(edges[is_group_start, 1]) / is_anchor.sum()
    selected = np.argsort(-coverage, kind="stable")[:count]
    return [int(index) for index in selected if coverage[index] >= _MIN_NEIGHBOR_COVERAGE]


def select_path_types(
    context: FeatureContext, relation: int, count: int, rng: np.random.Generator
) -> list[list[int]]:
    """Return up to `count` sequences of two or three directed relations that predict `relation`.

    They are those that join a sample of its facts most often, relative to the same facts with shuffled tails.
    """
    facts = rng.permutation(context.facts[context.facts[:, 1] == relation])[:_PAIR_COUNT]
    pairs = pl.DataFrame(
        {
            "head": np.tile(facts[:, 0], 2),
            "tail": np.append(facts[:, 2], rng.permutation(facts[:, 2])),
            "sign": np.repeat([1, -1], len(facts)),
        }
    ).with_row_index("pair")
    edges = pl.DataFrame(rng.permutation(context.edges), ["source", "step", "target"], orient="row")
    # An entity's edges are taken from its relations in turn, so that a large one cannot hide the others.
    edges = edges.with_columns(rank=pl.int_range(pl.len()).over("source", "step"))
    edges = edges.sort("rank", maintain_order=True).with_columns(rank=pl.int_range(pl.len()).over("source"))
    forward = edges.filter(pl.col("rank") < _MAX_FORWARD_EDGES).select("step", "target", end="source").lazy()
    backward = edges.filter(pl.col("rank") < _MAX_BACKWARD_EDGES).select("step", tail="source", end="target")

    paths = pairs.lazy().with_columns(end="head")
    matches = []
    for length, column in enumerate(_STEP_COLUMNS, 1):
        paths = (
            paths.join(forward, "end")
            .filter(pl.col("target") != pl.col("head"), pl.col("target") != pl.col("tail"))
            .drop("end")
            .rename({"step": column, "target": "end"})
        )
        complete = paths.join(backward.lazy(), ["tail", "end"]).rename({"step": "last"})
        matches.append(complete.select("pair", "sign", *_STEP_COLUMNS[:length], "last").unique().collect())
    steps = [*_STEP_COLUMNS, "last"]
    scores = (
        pl.concat(matches, how="diagonal")
        .group_by(steps)
        .agg(z_score=pl.col("sign").sum() / (pl.len() + 1).sqrt())
        .filter(pl.col("z_score") >= _MIN_Z_SCORE)
        .sort("z_score", *steps, descending=True)
    )
    vocabulary = context.metadata.vocabulary
    is_symmetric = vocabulary.get_relation_flags("symmetric")
    return [
        [
            *(step for step in prefix if step is not None),
            last if is_symmetric[last] else vocabulary.invert_relation(last),
        ]
        for *prefix, last in scores.head(count).select(steps).rows()
    ]
