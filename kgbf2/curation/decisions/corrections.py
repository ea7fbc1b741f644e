"""Corrections: verdicts that deny a link and accept another one from the same head in its place.

The denial stores the other link in `to_relation` and `to_tail`. A later verdict that changes the correction
retracts that link.
"""

import polars as pl

from kgbf2.curation.decisions.batches import IS_CORRECTION, add_curator_keys
from kgbf2.curation.decisions.phrases import match_phrase_ids
from kgbf2.graph.resolution import (
    IS_DENIAL,
    RETRACTED,
    ResolvedDecisions,
    select_active_decisions,
    select_valid_decisions,
)
from kgbf2.graph.schema import TRIPLE

_CURATOR_LINK = ["link", "curator_key"]
_TARGET_COLUMNS = ("to_relation", "to_tail")


def replace_corrections(batch: pl.DataFrame, resolution: ResolvedDecisions) -> pl.DataFrame:
    """Return the pending `batch`, followed by the rows that retract the corrections that it replaces.

    A denial that names no other link keeps the curator's correction.
    """
    if "to_tail" not in batch or resolution.get_history(batch["link"]).filter(IS_CORRECTION).is_empty():
        return batch
    all_corrections = resolution.normalized_log.filter(IS_CORRECTION)
    active = select_active_decisions(resolution.get_history(all_corrections["link"])).filter(IS_CORRECTION)
    active = add_curator_keys(active).unique(_CURATOR_LINK, keep="last", maintain_order=True)
    previous = active.select(*_CURATOR_LINK, "head", pl.col(*_TARGET_COLUMNS).name.prefix("previous_"))
    rows = add_curator_keys(batch).join(previous, [*_CURATOR_LINK, "head"], "left", maintain_order="left")
    rows = rows.with_columns(
        pl.coalesce(name, pl.when(IS_DENIAL).then(f"previous_{name}")) for name in _TARGET_COLUMNS
    )

    replaced = rows.filter(pl.col("previous_to_tail").is_not_null())
    replaced = replaced.with_columns(pl.col(f"previous_{name}").alias(name) for name in _TARGET_COLUMNS)
    remaining = pl.concat([active.join(rows, _CURATOR_LINK, "anti"), rows], how="diagonal")
    unused_targets = (
        _select_targets(replaced, resolution, "curator", "^sheet$")
        .join(_select_targets(remaining, resolution), _CURATOR_LINK, "anti", maintain_order="left")
        .join(rows, _CURATOR_LINK, "anti", maintain_order="left")
        .unique(_CURATOR_LINK, maintain_order=True)
    )
    recorded_targets = _select_targets(add_curator_keys(all_corrections), resolution, "batch")
    retractions = _build_retractions(unused_targets, recorded_targets, resolution)
    return pl.concat([rows, retractions], how="diagonal").select(batch.columns)


def _select_targets(rows: pl.DataFrame, resolution: ResolvedDecisions, *columns: str) -> pl.DataFrame:
    """Return the normalized link that each correction in `rows` accepts, with `curator_key` and `columns`."""
    targets = rows.filter(IS_CORRECTION).select(
        "head", "curator_key", *columns, relation="to_relation", tail="to_tail"
    )
    return resolution.normalize_triples(match_phrase_ids(targets, resolution)).drop("collapsed")


def _build_retractions(
    targets: pl.DataFrame, recorded_targets: pl.DataFrame, resolution: ResolvedDecisions
) -> pl.DataFrame:
    """Return the rows that revert each of `targets` to the verdict that it had apart from corrections.

    `recorded_targets` has the `link` and the `batch` of every acceptance that a correction made.
    """
    history, keys = resolution.get_history(targets["link"]), ["link", "batch"]
    corrected = add_curator_keys(select_active_decisions(history)).join(recorded_targets, keys, "semi")
    independent = (
        add_curator_keys(select_valid_decisions(history))
        .join(recorded_targets, keys, "anti", maintain_order="left")
        .unique(_CURATOR_LINK, keep="last")
        .select(*_CURATOR_LINK, "status", "model", "comment")
    )
    rows = targets.join(corrected, _CURATOR_LINK, "semi", maintain_order="left")
    rows = rows.join(independent, _CURATOR_LINK, "left", maintain_order="left")
    return rows.select(
        *TRIPLE, "link", "curator", "^sheet$", "model", "comment", pl.col("status").fill_null(RETRACTED)
    )
