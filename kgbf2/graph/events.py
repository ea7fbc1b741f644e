"""Events: rows of the decision log that record what patches and releases did with a decision.

A store keeps only the current version of each source, so these rows are its memory of earlier releases. They
are not decisions: they are never listed, replaced or undone.

| `status` | For a link | For a new term |
|---|---|---|
| `released` | The source `curator` asserts it. | The source `curator` has the term `head` as `tail`. |
| `deleted` | The source `curator` no longer asserts it. | |
| `exported` | | A patch assigned the id `tail` to the term `head`. |
| `applied` | `apply` wrote this mapping to the file of the source `curator`. | |
"""

from collections.abc import Collection
from datetime import UTC, datetime

import polars as pl

from kgbf2.graph.schema import DECISIONS
from kgbf2.utils.files import generate_unique_name

RELEASED, DELETED, EXPORTED, APPLIED = "released", "deleted", "exported", "applied"
_STATUS = pl.col("status")
IS_EVENT = _STATUS.is_in([RELEASED, DELETED, EXPORTED, APPLIED])
_REVERSAL_MESSAGES = {
    "accepted": "{} had this accepted link, and has since deleted it. Reject it, or accept it again.",
    "removed": "{} had deleted this removed link, and has since restored it. Accept it, or remove it again.",
}


def build_log_batch(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the `DECISIONS` columns of `rows`, with the current time and a new batch id."""
    timestamp = datetime.now(UTC).isoformat(timespec="microseconds")
    rows = rows.with_columns(time=pl.lit(timestamp), batch=pl.lit(generate_unique_name()))
    columns = [name for name in rows.columns if name in DECISIONS.schema]
    return DECISIONS.conform_frame(rows.lazy().select(columns)).collect()


def summarize_link_events(normalized_log: pl.DataFrame) -> pl.DataFrame:
    """Return a row per `link` and `source` with events: `is_asserted`, `event_time` and `was_deleted`."""
    events = normalized_log.filter(_STATUS.is_in([RELEASED, DELETED]), pl.col("relation").is_not_null())
    return (
        events.sort("time", maintain_order=True)
        .group_by("link", source="curator", maintain_order=True)
        .agg(
            is_asserted=_STATUS.last() == RELEASED,
            event_time=pl.col("time").last(),
            was_deleted=(_STATUS == DELETED).any(),
        )
    )


def drop_applied_mappings(
    verdicts: pl.DataFrame, normalized_log: pl.DataFrame, source: str | None
) -> pl.DataFrame:
    """Drop the `verdicts` that `apply` has since written to `source`, or to any source if that is None.

    A source holds most mappings as cross-references or annotations, so its facts do not show them.
    """
    events = normalized_log.filter(status=APPLIED, **({"curator": source} if source else {}))
    times = events.group_by("link").agg(applied_time=pl.col("time").max())
    rows = verdicts.join(times, "link", "left", maintain_order="left")
    return rows.remove(pl.col("applied_time") > pl.col("time")).drop("applied_time")


def add_reversals(
    verdicts: pl.DataFrame, normalized_log: pl.DataFrame, sources: Collection[str]
) -> pl.DataFrame:
    """Add the column `reversal`: a message for each verdict that a source applied and later reverted.

    A source that is no longer among `sources` counts only while the others agree with it, by `stated`.
    """
    if not normalized_log.select(IS_EVENT.any()).item():
        return verdicts.with_columns(reversal=pl.lit(None, pl.String))
    rows = verdicts.select("link", "status", "time", "stated").join(
        summarize_link_events(normalized_log), "link"
    )
    is_asserted = pl.col("is_asserted")
    message = (
        pl.when(_STATUS == "accepted", ~is_asserted)
        .then(pl.format(_REVERSAL_MESSAGES["accepted"], "source"))
        .when(_STATUS == "removed", is_asserted)
        .then(pl.format(_REVERSAL_MESSAGES["removed"], "source"))
    )
    reversals = (
        rows.filter("was_deleted", pl.col("event_time") > pl.col("time"))
        .filter(pl.col("source").is_in(list(sources)) | (is_asserted == pl.col("stated")))
        .group_by("link")
        .agg(reversal=message.min())
    )
    return verdicts.join(reversals, "link", "left", maintain_order="left")
