"""Refitting the probabilities of predictions to the curators' verdicts, without loading a model.

The refitted logit is the model's logit plus offsets. They are the mode of a logistic regression whose
Gaussian prior is centered on the model's own calibration, so few verdicts change little. The slope stays 1:
verdicts come from the top rows, where a few confident errors would flatten it and inflate all later rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array, hstack

from kgbf2.graph.hierarchy import Hierarchy
from kgbf2.graph.resolution import IS_TERM, STATUS, ResolvedDecisions
from kgbf2.graph.schema import TRIPLE
from kgbf2.graph.vocabulary import FloatArray

MIN_VERDICTS = 5
"""A model keeps its own probabilities until this many of its stored predictions have a verdict."""
_MAX_VERDICTS = 5000
"""Only the latest verdicts are used, which bounds the duration of a fit."""
_OFFSET_DEVIATIONS = {
    ("model",): 0.9,
    ("model", "relation"): 1.3,
    ("model", "is_move"): 0.9,
    ("model", "relation", "tail"): 1.0,
}
"""The prior standard deviation, in logits, of the offset that rows with equal values in the columns share."""
_PROBABILITY = pl.col("probability").clip(1e-9, 1 - 1e-7)
_LOGIT = (_PROBABILITY / (1 - _PROBABILITY)).log()
IS_EVIDENCE = STATUS.is_in(["accepted", "rejected"])
"""Selects the verdicts that count. A removed link may be true but redundant."""


@dataclass(frozen=True)
class Recalibration:
    """The fitted coefficients of each model that has enough verdicts."""

    hierarchy: Hierarchy
    """The hierarchy of the sources. Whether a row is a move in it does not change with the row's verdict."""
    offsets: list[pl.DataFrame]
    """For each key of `_OFFSET_DEVIATIONS`, a table of those columns and an `offset`."""

    @classmethod
    def fit(
        cls,
        resolution: ResolvedDecisions,
        load_predictions: Callable[[], pl.DataFrame],
        get_hierarchy: Callable[[], Hierarchy] | None = None,
    ) -> Self | None:
        """Fit to the verdicts on the stored predictions, or return None if no model has `MIN_VERDICTS`.

        `get_hierarchy` can provide a cached hierarchy of the sources.
        """
        if (rows := _select_decided_rows(resolution, load_predictions)) is None:
            return None
        hierarchy = get_hierarchy() if get_hierarchy else Hierarchy.from_graph(resolution.source_graph)
        rows = rows.with_columns(logit=_LOGIT, is_move=pl.col("was_moved") | mark_moves(hierarchy, rows))
        tables, blocks, deviations = [], [], []
        for keys, deviation in _OFFSET_DEVIATIONS.items():
            table = rows.select(keys).unique(maintain_order=True)
            columns = rows.join(table.with_row_index(), keys, "left", maintain_order="left")["index"]
            tables.append(table)
            blocks.append(csr_array((np.ones(len(rows)), (np.arange(len(rows)), columns.to_numpy()))))
            deviations += [deviation] * len(table)
        coefficients = _fit_coefficients(
            hstack(blocks, format="csr"),
            rows["logit"].to_numpy(),
            (rows["status"] == "accepted").to_numpy().astype(np.float64),
            np.array(deviations),
        )
        parts = np.split(coefficients, np.cumsum([len(table) for table in tables])[:-1])
        offsets = [table.with_columns(offset=part) for table, part in zip(tables, parts, strict=True)]
        return cls(hierarchy, offsets)

    def compute_probabilities(self, rows: pl.DataFrame) -> pl.Series:
        """Return the refitted `probability` of the predictions `rows`. An `is_move` column saves time."""
        if "is_move" not in rows:
            rows = rows.with_columns(is_move=mark_moves(self.hierarchy, rows))
        table = rows.lazy().with_columns(logit=_LOGIT)
        for keys, offsets in zip(_OFFSET_DEVIATIONS, self.offsets, strict=True):
            table = table.join(offsets.lazy(), keys, "left", maintain_order="left")
            table = table.with_columns(pl.col("logit") + pl.col("offset").fill_null(0)).drop("offset")
        is_refitted = pl.col("model").is_in(self.offsets[0]["model"].implode())
        refitted = pl.when(is_refitted).then(1 / (1 + (-pl.col("logit")).exp())).otherwise("probability")
        return table.select(probability=refitted).collect(engine="in-memory").to_series()


def fit_model_recalibration(
    resolution: ResolvedDecisions, name: str, load_predictions: Callable[[], pl.DataFrame]
) -> Recalibration | None:
    """Fit the model `name` to `load_predictions()`: its own predictions, under whichever label they have."""
    return Recalibration.fit(resolution, lambda: load_predictions().with_columns(model=pl.lit(name)))


def mark_moves(hierarchy: Hierarchy, rows: pl.DataFrame) -> pl.Series:
    """Return whether each of `rows` makes a present parent redundant."""
    return hierarchy.list_replaced_parents(rows).list.len() > 0


def _select_decided_rows(
    resolution: ResolvedDecisions, load_predictions: Callable[[], pl.DataFrame]
) -> pl.DataFrame | None:
    """Return the predictions that have a verdict, with `status` and `was_moved`, or None if too few do."""
    verdicts = resolution.verdicts.filter(IS_EVIDENCE, ~IS_TERM)
    if len(verdicts) < MIN_VERDICTS:
        return None
    verdicts = verdicts.sort("time", maintain_order=True).tail(_MAX_VERDICTS)
    # Once a release has applied a move, only the removal in its batch shows that it was one.
    add_moved_terms, keys = resolution.source_graph.add_moved_terms, ["batch", "moved_term"]
    moves = add_moved_terms(resolution.verdicts.filter(status="removed")).select(*keys, was_moved=True)
    verdicts = add_moved_terms(verdicts).join(moves.unique(), keys, "left")
    entity_ids = pl.concat([verdicts["head"], verdicts["tail"]]).implode()
    rows = load_predictions().filter(pl.col("head").is_in(entity_ids)).drop_nulls("probability")
    rows = (
        resolution.normalize_triples(rows.select(*TRIPLE, "model", "probability"))
        .join(verdicts.select("link", "status", pl.col("was_moved").fill_null(False)), "link")
        .sort("model", *TRIPLE, "probability")
        .unique(["model", "link"], keep="first", maintain_order=True)
        .filter(pl.len().over("model") >= MIN_VERDICTS)
    )
    return None if rows.is_empty() else rows


def _fit_coefficients(
    inputs: csr_array, logits: FloatArray, labels: FloatArray, deviations: FloatArray
) -> FloatArray:
    """Return the posterior mode w [k] for which sigmoid(`logits` + `inputs` @ w) predicts `labels` [n].

    w has a Gaussian prior with `deviations` [k].
    """
    from scipy.optimize import minimize

    transposed_inputs = inputs.T.tocsr()

    def compute_loss(coefficients: FloatArray) -> tuple[float, FloatArray]:
        refitted = logits + inputs @ coefficients
        normalizers, prior_gradient = np.logaddexp(0, refitted), coefficients / deviations**2
        loss = (normalizers - labels * refitted).sum() + (coefficients * prior_gradient).sum() / 2
        return float(loss), transposed_inputs @ (np.exp(refitted - normalizers) - labels) + prior_gradient

    return np.asarray(minimize(compute_loss, np.zeros(len(deviations)), jac=True, method="L-BFGS-B").x)
