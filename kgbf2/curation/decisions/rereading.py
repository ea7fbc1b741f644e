"""Selects the verdicts of a spreadsheet that are new, so that reading it again undoes no later decision."""

import polars as pl

from kgbf2.curation.decisions.batches import IS_CORRECTION, add_curator_keys
from kgbf2.graph.resolution import STATUS, ResolvedDecisions, select_active_decisions, select_valid_decisions

_CURATOR_LINK = ["link", "curator_key"]
_COMMENT, _SEEN_TIME = pl.col("comment"), pl.col("seen_time")
_TARGET = pl.concat_str("to_relation", "to_tail", separator="\t")


def classify_sheet_rows(
    pending_batch: pl.DataFrame, resolution: ResolvedDecisions, *, overrule: bool
) -> pl.Series:
    """Return `new`, `unchanged` or `superseded` for each row of `pending_batch`.

    A row is unchanged if it equals its curator's active verdict, unless it is to `overrule` a dispute, it
    confirms a flagged verdict, or it turns an acceptance into a move (`is_unapplied_move`).
    It is superseded if it repeats a verdict that has been replaced since. An
    undone batch counts as never recorded.

    `pending_batch` has four columns that describe the file: `sheet` identifies it, `modified_time` dates it,
    and `seen_time` and `seen_flag` are the time and the flag of the link's verdict when it was exported.
    `seen_time` is null if the sheet was not exported.
    """
    rows = add_curator_keys(pending_batch)
    history = resolution.get_history(rows["link"])
    valid = add_curator_keys(select_valid_decisions(history))
    active = add_curator_keys(select_active_decisions(history))
    replacements = valid.select("link", batch="replaces", replaced_time="time").explode("batch")
    replaced = valid.join(replacements, ["link", "batch"])
    replacement_times = replaced.group_by(*_CURATOR_LINK, "status").agg(pl.col("replaced_time").max())

    def select_latest(decisions: pl.DataFrame, keys: list[str], prefix: str) -> pl.DataFrame:
        columns = [pl.col("status", "comment").name.prefix(prefix), _TARGET.alias(f"{prefix}target")]
        return decisions.unique(keys, keep="last", maintain_order=True).select(*keys, *columns)

    sheet_keys = [*_CURATOR_LINK, "sheet"]
    states = resolution.verdicts.select("link", "flag", state="status", state_time="time")
    for columns, keys in (
        (select_latest(active, _CURATOR_LINK, "active_"), _CURATOR_LINK),
        (select_latest(valid, sheet_keys, "last_read_"), sheet_keys),
        (replacement_times, [*_CURATOR_LINK, "status"]),
        (states, ["link"]),
    ):
        rows = rows.join(columns, keys, "left", maintain_order="left")

    has_active_status = STATUS.eq_missing(pl.col("active_status"))
    is_confirmation = (pl.col("seen_flag") == pl.col("flag")) & (pl.col("state_time") <= _SEEN_TIME)
    is_overruling = pl.lit(overrule) & (pl.col("state") == "disputed")
    is_repeated = has_active_status & (_COMMENT.is_null() | _COMMENT.eq_missing(pl.col("active_comment")))
    is_repeated &= ~IS_CORRECTION | _TARGET.eq_missing(pl.col("active_target"))
    was_read = pl.col("last_read_status").is_not_null()
    is_edited = (pl.col("last_read_status") != STATUS) | (
        has_active_status & _COMMENT.ne_missing(pl.col("last_read_comment"))
    )
    is_edited |= IS_CORRECTION & _TARGET.ne_missing(pl.col("last_read_target"))
    # The modification time dates a file that was never read. Later it changes with an edit to any row.
    seen_time = pl.coalesce(_SEEN_TIME, pl.when(~was_read).then("modified_time"), pl.lit(""))
    is_outdated = (pl.col("replaced_time") > seen_time) & ~(was_read & is_edited)
    is_new_move = pl.col("is_unapplied_move") & (was_read | (pl.col("state_time") <= seen_time))
    outcome = (
        pl.when(is_repeated & (is_confirmation | is_overruling | is_new_move).fill_null(False))
        .then(pl.lit("new"))
        .when(is_repeated)
        .then(pl.lit("unchanged"))
        .when(is_outdated)
        .then(pl.lit("superseded"))
        .otherwise(pl.lit("new"))
    )
    return rows.select(outcome).to_series()
