"""The log rows that change the synonyms of a new term, or withdraw the term with its links."""

from collections.abc import Sequence

import polars as pl

from kgbf2.curation.decisions.batches import add_curator_keys
from kgbf2.curation.decisions.new_terms import find_new_term
from kgbf2.curation.decisions.records import Verdict, normalize_curator
from kgbf2.errors import UsageError
from kgbf2.graph.resolution import IS_TERM, RETRACTED, ResolvedDecisions, select_active_decisions
from kgbf2.graph.schema import TRIPLE
from kgbf2.graph.synonyms import EXACT_SYNONYM_OF, make_text_id


def build_synonym_verdicts(term_id: str, synonyms: Sequence[str]) -> list[Verdict]:
    """Return verdicts that accept each non-blank text in `synonyms` as an exact synonym of `term_id`."""
    return [Verdict(text, EXACT_SYNONYM_OF, term_id, "accept") for text in synonyms if text.strip()]


def compare_synonyms(
    term_id: str, synonyms: Sequence[str] | None, resolution: ResolvedDecisions, curator: str
) -> tuple[list[Verdict], pl.DataFrame]:
    """Return the verdicts and the retractions that make `synonyms` the exact synonyms of a new term.

    Both are empty if `synonyms` is None.
    """
    present = resolution.verdicts.filter(relation=EXACT_SYNONYM_OF, tail=term_id, status="accepted")
    if synonyms is None:
        return [], _build_retractions(present.clear(), curator)
    missing = [text for text in synonyms if make_text_id(text) not in present["head"]]
    surplus = present.remove(pl.col("head").is_in(list(map(make_text_id, synonyms))))
    return build_synonym_verdicts(term_id, missing), _build_retractions(surplus, curator)


def build_withdrawal_rows(
    name: str, resolution: ResolvedDecisions, curator: str, *, overrule: bool
) -> pl.DataFrame:
    """Return the rows that retract the new term `name`, and then every decision that refers to it.

    Raise `UsageError` if another curator made one of these decisions, unless `overrule` is set.
    """
    term = find_new_term(name, resolution)
    links = resolution.verdicts.filter(pl.any_horizontal(pl.col("head", "tail") == term.id))
    decisions = add_curator_keys(select_active_decisions(resolution.get_history(links["link"])))
    others = decisions.remove(curator_key=normalize_curator(curator))["curator"].unique().sort()
    if len(others) and not overrule:
        raise UsageError(
            f"The new term {term.label!r} has decisions by {', '.join(others)}. "
            "Pass --overrule to withdraw them too."
        )
    return _build_retractions(links.sort(~IS_TERM, "time"), curator)


def _build_retractions(verdicts: pl.DataFrame, curator: str) -> pl.DataFrame:
    return verdicts.select(
        *TRIPLE, "link", "comment", status=pl.lit(RETRACTED), curator=pl.lit(curator), is_move=False
    )
