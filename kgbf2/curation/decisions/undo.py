"""The log rows that undo a batch, and those that redo it by canceling its undo."""

import polars as pl

from kgbf2.curation.decisions.batches import add_curator_keys
from kgbf2.curation.decisions.records import normalize_curator
from kgbf2.errors import UsageError
from kgbf2.graph.resolution import BATCH_ID, IS_DECISION, select_active_undos
from kgbf2.graph.schema import TRIPLE

_LIST_BATCHES_HINT = "`kgbf2 decisions --log` lists the batches."


def find_undo_batch(decision_log: pl.DataFrame, curator: str) -> str | None:
    """Return the latest batch of `curator` that is not undone, or None if there is none."""
    rows = _select_curator_rows(_select_undoable_rows(decision_log), curator)
    return rows["batch"][-1] if len(rows) else None


def find_redo_batch(decision_log: pl.DataFrame, curator: str) -> str | None:
    """Return the batch that `curator` undid last, or None if there is none or they have decided since."""
    undos = select_active_undos(decision_log)
    if undos.is_empty():
        return None
    rows = _select_curator_rows(pl.concat([decision_log.filter(IS_DECISION), undos]), curator)
    return rows["replaces"][-1][0] if len(rows) and rows["status"][-1] == "undone" else None


def build_undo_rows(decision_log: pl.DataFrame, batch: str | None, curator: str) -> pl.DataFrame:
    """Return the rows that undo `batch`, which defaults to `find_undo_batch`."""
    if not (batch := batch or find_undo_batch(decision_log, curator)):
        raise UsageError(f"Curator {curator!r} has no decision to undo. {_LIST_BATCHES_HINT}")
    rows = _select_undoable_rows(decision_log).filter(batch=batch)
    if rows.is_empty():
        raise UsageError(f"There is no batch {batch!r} to undo. {_LIST_BATCHES_HINT}")
    return _build_marker_rows(rows, "undone", curator, [batch])


def build_redo_rows(decision_log: pl.DataFrame, batch: str | None, curator: str) -> pl.DataFrame:
    """Return the rows that restore the undone `batch`, which defaults to `find_redo_batch`."""
    if not (batch := batch or find_redo_batch(decision_log, curator)):
        raise UsageError(f"Curator {curator!r} has undone nothing since their latest decision.")
    undos = select_active_undos(decision_log).filter(pl.col("replaces").list.contains(batch))
    if undos.is_empty():
        raise UsageError(f"There is no undone batch {batch!r} to redo. {_LIST_BATCHES_HINT}")
    rows = decision_log.filter(IS_DECISION, batch == BATCH_ID)
    return _build_marker_rows(rows, "redone", curator, undos["batch"].unique().sort().to_list())


def _build_marker_rows(rows: pl.DataFrame, status: str, curator: str, replaces: list[str]) -> pl.DataFrame:
    """Return a row with `status` for each decision in `rows`, whose own status becomes `verdict`."""
    return rows.select(
        *TRIPLE,
        *("model", "comment", "pinned"),
        verdict="status",
        status=pl.lit(status),
        curator=pl.lit(curator),
        replaces=pl.lit(replaces),
    )


def _select_undoable_rows(decision_log: pl.DataFrame) -> pl.DataFrame:
    undone_batches = select_active_undos(decision_log)["replaces"].explode().drop_nulls().implode()
    return decision_log.with_columns(BATCH_ID).filter(IS_DECISION, ~pl.col("batch").is_in(undone_batches))


def _select_curator_rows(rows: pl.DataFrame, curator: str) -> pl.DataFrame:
    """Return the `rows` of `curator` that have the latest time."""
    rows = add_curator_keys(rows).filter(curator_key=normalize_curator(curator))
    return rows.filter(pl.col("time") == pl.col("time").max())
