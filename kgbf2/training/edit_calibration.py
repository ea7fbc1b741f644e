"""Calibration of the edit reranker on the rows that a bulk run shows, for each relation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
import torch

from kgbf2.evaluation.splits import Split
from kgbf2.graph.vocabulary import MISSING_INDEX, IndexArray, Vocabulary, get_unique_rows, isin_rows
from kgbf2.reranking.edits.candidates import (
    ANCHOR_STATES,
    ANSWERED,
    LINEAR_FEATURES,
    NEW,
    UNANSWERED,
    EditCandidateGenerator,
)
from kgbf2.reranking.edits.context_features import CONTEXT_FEATURES, ScoredLinks, compute_context_features
from kgbf2.reranking.edits.links import Hierarchy
from kgbf2.reranking.edits.scorer import EditScorer
from kgbf2.reranking.features.protocol import Array
from kgbf2.reranking.network import fit_logistic_regression

MISSING_LINK_RATIO, MISSING_FIRST_LINK_RATIO = 0.12, 1.0
"""The prior: how many acceptable links a graph lacks per link that it has.

The second is for a term's first link of a relation outside the hierarchy, which curators state far less
completely. Both were chosen by reading the first rows of SO and PATO.
"""
UNLABELED_LOGIT_OFFSET = 0.3
"""Added for a term that has links, because the fit counts the links that the graph really lacks as wrong.

It was chosen by reading the same rows.
"""
_SHOWN_ROW_COUNT = 10
_MAX_PLACEMENT_QUERIES = 1000
_IS_PLACEMENT = pl.col("is_hierarchical") & (pl.col("state") == NEW)
_CONTEXT_PRECISION = 50.0
_BLEND_PRECISION = 30.0, 30.0, 1.0
_RELATION_PRECISION = 1e6, 2.0
"""The prior precision of a relation's slope and intercept, around those of its kind of query."""


def add_context_columns(
    rows: pl.DataFrame, hierarchies: Sequence[Hierarchy], vocabulary: Vocabulary
) -> pl.DataFrame:
    """Return the shown `rows` with `CONTEXT_FEATURES`, which are null unless the query places a new term.

    `rows` are `Examples.rows` with an out-of-fold `logit`, and a `copy` that indexes `hierarchies`.
    """
    rows = rows.filter(pl.col("candidate") != MISSING_INDEX)
    tables = rows.filter(_IS_PLACEMENT).partition_by("copy", "relation", as_dict=True)
    links = {
        key: ScoredLinks(*(table[name].to_numpy() for name in ("anchor", "candidate", "logit")))
        for key, table in tables.items()
    }
    parts = [rows.filter(~_IS_PLACEMENT)]
    for (copy, relation), context in links.items():
        parent_context = links.get((copy, relation - len(vocabulary.relations)))
        features = compute_context_features(
            hierarchies[copy], context.anchors, context.candidates, context, parent_context
        )
        parts.append(tables[copy, relation].hstack(pl.DataFrame(features, CONTEXT_FEATURES, orient="row")))
    return pl.concat(parts, how="diagonal").filter("is_shown")


def fit_calibration(rows: pl.DataFrame, vocabulary: Vocabulary) -> Array:
    """Return `EditScorer.calibration` for the `rows` of `add_context_columns`.

    The copies lack more than a real graph does, so the positives of a term that has links are weighted down
    to the prior. A new term certainly lacks its links.
    """
    rank = pl.col("logit").rank("ordinal", descending=True).over("copy", "anchor", "relation")
    is_first_link = ~pl.col("is_hierarchical") & (pl.col("state") == UNANSWERED)
    prior = pl.when(is_first_link).then(MISSING_FIRST_LINK_RATIO).otherwise(MISSING_LINK_RATIO)
    prior_ratio = pl.when(pl.col("label"), pl.col("state") != NEW).then(prior / pl.col("hidden_fraction"))
    rows = rows.filter(_IS_PLACEMENT | (rank <= _SHOWN_ROW_COUNT)).with_columns(
        weight=pl.col("weight") * pl.col("query_weight") * prior_ratio.fill_null(1)
    )
    # The last relation stands for any that is added later.
    kinds = [(bool(flag), is_inverse) for is_inverse in (False, True) for flag in vocabulary.is_hierarchical]
    table = np.empty((len(kinds) + 1, len(ANCHOR_STATES), 2), np.float32)
    for state in ANCHOR_STATES:
        anchor_rows = rows.filter(state=state)
        overall = _fit_coefficients(anchor_rows)
        by_kind = {
            kind: _fit_coefficients(kind_rows, overall)
            for kind, kind_rows in anchor_rows.group_by("is_hierarchical", "is_inverse")
        }
        table[:, state] = [by_kind.get(kind, overall) for kind in [*kinds, (False, False)]]
        for (relation,), relation_rows in anchor_rows.group_by("relation"):
            table[relation, state] = _fit_coefficients(
                relation_rows, by_kind[kinds[relation]], _RELATION_PRECISION
            )
    table[:, [UNANSWERED, ANSWERED], 1] += UNLABELED_LOGIT_OFFSET
    calibration = np.insert(table, [1] * len(LINEAR_FEATURES), 0, 2)
    zeros, precisions = [0.0] * len(CONTEXT_FEATURES), [_CONTEXT_PRECISION] * (1 + len(CONTEXT_FEATURES))
    for (relation,), relation_rows in rows.filter(_IS_PLACEMENT).group_by("relation"):
        slope, intercept = table[relation, NEW].tolist()
        *weights, intercept = _fit_coefficients(
            relation_rows, [slope, *zeros, intercept], [*precisions, 1.0], CONTEXT_FEATURES
        )
        calibration[relation, NEW] = [*weights, 0, intercept]
    return calibration


def add_model_weight(
    scorer: EditScorer,
    folds: IndexArray,
    generator: EditCandidateGenerator,
    split: Split,
    relation: int,
    rng: np.random.Generator,
) -> EditScorer:
    """Return `scorer` with the embedding model's score added for the parents of a new term.

    Its weight is fitted on the validation terms that have no training fact, so the model has not seen them.
    `folds` [entity] tells which members of the classifier have.
    """
    positives = split.valid.positives
    is_placement = (positives[:, 1] == relation) & ~generator.pair_features.is_linked[positives[:, 0]]
    queries = rng.permutation(get_unique_rows(positives[is_placement, :2]))[:_MAX_PLACEMENT_QUERIES]
    if not len(queries):
        return scorer
    features, candidates = generator.compute_query_features(queries)
    triples = np.stack(np.broadcast_arrays(queries[:, :1], relation, candidates), 2).reshape(-1, 3)
    mask = (triples[:, 2] != MISSING_INDEX) & ~isin_rows(triples, split.test.positives)
    rows, triples = features.cpu().flatten(0, 1).numpy()[mask], triples[mask]
    logits = scorer.ensemble.compute_out_of_fold_logits(rows, folds[triples[:, 0]])
    inputs = torch.from_numpy(
        np.stack([scorer.calibrate_logits(logits, rows, triples[:, 1]), rows[:, -1]], 1)
    )
    labels = torch.from_numpy(isin_rows(triples, positives))
    scale, weight, shift = fit_logistic_regression(inputs, labels, None, (1, 0, 0), _BLEND_PRECISION)
    calibration = scorer.calibration.copy()
    calibration[relation, NEW] *= scale
    calibration[relation, NEW, -2:] += [weight, shift]
    return replace(scorer, calibration=calibration)


def _fit_coefficients(
    rows: pl.DataFrame,
    mean: Sequence[float] = (1.0, 0.0),
    precision: Sequence[float] = (10.0, 1.0),
    columns: Sequence[str] = (),
) -> Sequence[float]:
    """Return the coefficients of `logit` and of `columns`, and the intercept, under a Gaussian prior."""
    labels, weights = (torch.tensor(rows[name].to_numpy()) for name in ("label", "weight"))
    inputs = torch.tensor(rows.select("logit", *columns).to_numpy())
    return fit_logistic_regression(inputs, labels, weights, mean, precision)
