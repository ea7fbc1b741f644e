"""Converts recorded decisions to the history entries of the review page, with labeled terms."""

import polars as pl

from kgbf2.curation.decisions.records import RecordedBatch, normalize_curator
from kgbf2.curation.decisions.session import DecisionSession
from kgbf2.curation.review.results import (
    Correction,
    CuratorOpinion,
    DecisionHistory,
    HistoryEntry,
    SavedBatch,
    Triple,
)
from kgbf2.curation.review.terms import TermIndex
from kgbf2.graph.schema import TRIPLE

_OPINION_COLUMNS = ("curator", "status", "time", "comment")


def list_opinions(
    decision_session: DecisionSession, terms: TermIndex, link: Triple, curator: str
) -> list[CuratorOpinion]:
    """Return each curator's active opinion on `link`. `curator` is the one who is reviewing."""
    opinions = []
    for row in decision_session.get_opinions(*link).iter_rows(named=True):
        correction = None
        if row["to_tail"] is not None:
            target = pl.DataFrame([(link[0], row["to_relation"], row["to_tail"])], TRIPLE, orient="row")
            if decision_session.add_status(target)["status"].item() in ("accepted", "disputed"):
                tail = terms.get_summaries([row["to_tail"]])[row["to_tail"]]
                correction = Correction(relation=row["to_relation"], tail=tail)
        opinion = CuratorOpinion(
            **{name: row[name] for name in _OPINION_COLUMNS},
            is_own=normalize_curator(row["curator"]) == normalize_curator(curator),
            correction=correction,
        )
        opinions.append(opinion)
    return opinions


def to_saved_batch(batch: RecordedBatch, terms: TermIndex) -> SavedBatch:
    """Return `batch` with a `TermSummary` in place of each term id."""
    summaries = terms.get_summaries(
        term_id for decision in batch.decisions for term_id in (decision.head, decision.tail)
    )
    entries = [
        HistoryEntry(
            head=summaries[decision.head],
            relation=decision.relation,
            tail=None if decision.tail is None else summaries[decision.tail],
            status=decision.state,
            verdict=decision.verdict,
            curator=decision.curator,
            time=decision.time,
            comment=decision.comment,
            batch=decision.batch,
            flag=decision.flag,
        )
        for decision in batch.decisions
    ]
    return SavedBatch(batch=batch.batch, entries=entries)


def build_history(
    decision_session: DecisionSession, terms: TermIndex, status: str | None, limit: int, curator: str
) -> DecisionHistory:
    """Return the latest `limit` active decisions with `status`, and the counts of all statuses."""
    verdicts = decision_session.verdicts.with_columns(together=pl.len().over("batch"))
    is_flagged = pl.col("flag").is_not_null()
    counts = dict(verdicts["status"].value_counts().iter_rows())
    counts["flagged"] = len(verdicts.filter(is_flagged))
    if status is not None:
        verdicts = verdicts.filter(is_flagged if status == "flagged" else pl.col("status") == status)
    rows = verdicts.sort("time", "relation", descending=[True, False]).head(limit)
    rows = rows.select(*TRIPLE, *_OPINION_COLUMNS, "batch", "flag", "together")
    entries = []
    for link, row in zip(rows.select(TRIPLE).rows(), terms.expand_ids(rows, "head", "tail"), strict=True):
        opinions = (
            list_opinions(decision_session, terms, link, curator) if row["status"] == "disputed" else []
        )
        is_own = normalize_curator(row["curator"]) == normalize_curator(curator)
        entries.append(HistoryEntry(**row, opinions=opinions, is_own=is_own))
    return DecisionHistory(entries=entries, counts=counts)
