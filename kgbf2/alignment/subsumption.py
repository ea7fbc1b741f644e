"""Broad and narrow matches: candidates in which one name extends the other, or is declared broader."""

import numpy as np
import polars as pl

from kgbf2.alignment.anchors import get_partners
from kgbf2.alignment.candidates import PAIR
from kgbf2.alignment.consistency import MappingChecker
from kgbf2.alignment.vocabularies import AlignmentTask
from kgbf2.graph.schema import BROAD_MATCH, NARROW_MATCH
from kgbf2.graph.vocabulary import IndexArray

_PRIORS = {"scope": 0.85, "same_head_noun": 0.75, "other_head_noun": 0.1}
"""For each kind of evidence, how often the more specific name is that of a subclass."""
_PRIOR_COUNT = 10
_ENTAILED_PROBABILITY = 0.95
_CONTRADICTED_FACTOR = 0.3
_MIN_NAME_WEIGHT = 0.8
_RELATED_LOG_OVERLAP = -0.7
"""Below this `log_overlap`, a shared word is increasingly likely to be a homonym."""
_IS_BROAD = pl.col("relation") == BROAD_MATCH


def score_subsumptions(
    task: AlignmentTask, candidates: pl.DataFrame, matches: pl.DataFrame, checker: MappingChecker
) -> pl.DataFrame:
    """Return `source`, `relation`, `target`, `probability`, `justification` and `conflict` of subsumptions.

    Where one term of a candidate is in the exact `matches`, the hierarchy shows whether it holds. These
    candidates give the rate of each kind of evidence, which is the probability of the others.
    """
    rows = _select_subsumptions(candidates)
    known = task.known_mappings
    rows = rows.join(known.filter("is_true"), PAIR, "anti").join(known, [*PAIR, "relation"], "anti")
    pairs = get_subclass_pairs(rows)
    partners, has_parent = get_partners(matches, task.term_count), np.zeros(task.term_count + 1, bool)
    has_parent[task.get_links("is_a")[:, 0]] = True
    is_testable = has_parent[partners[pairs[:, 0]]] | (has_parent[pairs[:, 0]] & (partners[pairs[:, 1]] >= 0))
    match_probabilities = np.zeros(task.term_count)
    for end in PAIR:
        match_probabilities[matches[end].to_numpy()] = matches["probability"].to_numpy()
    rows = rows.with_columns(
        checker.check_candidates(matches, pairs, is_exact=False),
        is_entailed=checker.is_subclass(matches, pairs),
        is_testable=is_testable,
        match_probability=match_probabilities[pairs].max(1),
    )
    is_entailed, prior = (
        pl.col("is_entailed"),
        pl.col("evidence").replace_strict(_PRIORS, return_dtype=pl.Float64),
    )
    is_supported = (pl.col("ancestor_conflict") < 0.25) & (pl.col("common_ancestor") > 0)
    rate = ((is_entailed & pl.col("is_testable")).sum() + _PRIOR_COUNT * prior.first()) / (
        pl.col("is_testable").sum() + _PRIOR_COUNT
    )
    rate = rate.over("evidence", is_supported) * (pl.col("log_overlap") - _RELATED_LOG_OVERLAP).exp().clip(
        0, 1
    )
    probability = (
        pl.when(is_entailed)
        .then(_ENTAILED_PROBABILITY * pl.col("match_probability").replace(0, 1))
        .when("is_testable")
        .then(_CONTRADICTED_FACTOR * rate)
        .otherwise(rate)
    )
    return rows.select(*PAIR, "relation", "similarity", "conflict", probability=probability)


def select_closest_subsumptions(rows: pl.DataFrame, task: AlignmentTask) -> pl.DataFrame:
    """Keep the closest broad match of each source term, and the narrow matches that no other one implies."""
    rows = rows.sort("similarity", *PAIR, descending=[True, False, False])
    broad, narrow = rows.filter(_IS_BROAD), rows.remove(_IS_BROAD)
    links = pl.DataFrame(task.get_links("is_a"), ["child", "target"], orient="row")
    implied = narrow.join(links, "target").select("source", target="child")
    narrow = narrow.join(implied, PAIR, "anti", maintain_order="left")
    return pl.concat([broad.unique("source", keep="first"), narrow.unique("target", keep="first")])


def get_subclass_pairs(rows: pl.DataFrame) -> IndexArray:
    """Return (narrower term, broader term) [row, 2] for broad and narrow `rows`."""
    return rows.select(
        narrower=pl.when(_IS_BROAD).then("source").otherwise("target"),
        broader=pl.when(_IS_BROAD).then("target").otherwise("source"),
    ).to_numpy()


def _select_subsumptions(candidates: pl.DataFrame) -> pl.DataFrame:
    """Return the `candidates` that suggest a subsumption, with its `relation` and the kind of `evidence`."""

    def is_declared_narrower(end: str, other_end: str) -> pl.Expr:
        scope, other_scope = pl.col(f"{end}_scope"), pl.col(f"{other_end}_scope")
        is_own, is_other_own = (column.is_in(["label", "exact"]) for column in (scope, other_scope))
        return (((scope == "broad") & is_other_own) | (is_own & (other_scope == "narrow"))).fill_null(False)

    def has_longer_name(end: str, other_end: str) -> pl.Expr:
        return pl.all_horizontal(
            pl.col(f"{end}_extra_words") > 0,
            pl.col(f"{other_end}_extra_words") == 0,
            pl.col(f"{other_end}_substitution_cost") < 0.3,
            pl.col("name_weight") >= _MIN_NAME_WEIGHT,
            ~pl.col("is_negated", "conjunctions_differ"),
        )

    is_declared_broad, is_declared_narrow = is_declared_narrower(*PAIR), is_declared_narrower(*PAIR[::-1])
    relation = (
        pl.when(is_declared_broad | (has_longer_name(*PAIR) & ~is_declared_narrow))
        .then(pl.lit(BROAD_MATCH))
        .when(is_declared_narrow | has_longer_name(*PAIR[::-1]))
        .then(pl.lit(NARROW_MATCH))
    )
    evidence = (
        pl.when(is_declared_broad | is_declared_narrow)
        .then(pl.lit("scope"))
        .when("same_head_noun")
        .then(pl.lit("same_head_noun"))
        .otherwise(pl.lit("other_head_noun"))
    )
    return candidates.with_columns(relation=relation, evidence=evidence).drop_nulls("relation")
