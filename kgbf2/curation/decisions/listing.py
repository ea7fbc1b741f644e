"""The decision log as a labeled table, for the `decisions` command."""

import polars as pl

from kgbf2.curation.decisions.batches import add_curator_keys
from kgbf2.curation.decisions.phrases import index_phrases
from kgbf2.curation.decisions.records import STATUS_BY_VERDICT, normalize_curator
from kgbf2.errors import UnknownNameError
from kgbf2.graph.events import IS_EVENT
from kgbf2.graph.merge import Graph
from kgbf2.graph.resolution import BATCH_ID, select_active_decisions
from kgbf2.graph.schema import TRIPLE

_DECISION_COLUMNS = ("status", "curator", "time", "model", "comment", "batch")
_STATUS_FILTERS = (*STATUS_BY_VERDICT.values(), "disputed", "retracted", "undone", "redone")


def list_decisions(
    graph: Graph,
    proposals: pl.DataFrame,
    status: str | None,
    curator: str | None,
    *,
    attention: bool,
    log: bool,
) -> pl.DataFrame:
    """Return the active decisions grouped by link, with the `state` and `flag` of each link.

    `status` and `curator` filter the rows, and `attention` keeps only disputed and flagged links. With `log`,
    the result is chronological and includes replaced and undone decisions.
    """
    resolution = graph.resolution
    if log:
        rows = resolution.normalized_log.remove(IS_EVENT).with_columns(batch=BATCH_ID)
        rows = rows.sort("time", maintain_order=True)
    else:
        rows = select_active_decisions(resolution.normalized_log).with_row_index()
        rows = rows.sort(pl.col("index").min().over("link"), "index")
    link_states = resolution.verdicts.select("link", "flag", state="status")
    rows = rows.join(link_states, "link", "left", maintain_order="left")
    rows = rows.with_columns(pl.col("state").fill_null("pending"))
    if status is not None:
        requested_status = STATUS_BY_VERDICT.get(status.lower(), status.lower())
        if requested_status not in _STATUS_FILTERS:
            raise UnknownNameError.among("status", status, _STATUS_FILTERS)
        rows = rows.filter(
            pl.col("state" if requested_status == "disputed" else "status") == requested_status
        )
    if curator is not None:
        rows = add_curator_keys(rows).filter(curator_key=normalize_curator(curator))
    if attention:
        rows = rows.filter((pl.col("state") == "disputed") | pl.col("flag").is_not_null())
    rows = add_entity_text(rows, graph, proposals).with_columns(head_label=pl.coalesce("label", "head_label"))
    return rows.select(*TRIPLE, *_DECISION_COLUMNS, "state", "flag", "head_label", "tail_label")


def add_entity_text(rows: pl.DataFrame, graph: Graph, proposals: pl.DataFrame) -> pl.DataFrame:
    """Add the `_label` and `_description` columns of `head` and `tail`.

    The label of a synonym or of one of the `PROPOSALS` rows is its phrase. A missing label becomes the id.
    """
    phrases = index_phrases(proposals["phrase"]) | graph.resolution.synonym_texts
    for side in ("head", "tail"):
        texts = graph.entities.select("id", pl.col("label", "description").name.prefix(f"{side}_"))
        rows = rows.join(texts, left_on=side, right_on="id", how="left", maintain_order="left")
        fallback = pl.col(side).replace(phrases)
        rows = rows.with_columns(pl.col(f"{side}_label").fill_null(fallback))
    return rows
