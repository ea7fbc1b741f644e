"""From scored candidates to rows of mappings: the alignment itself, or each term's ranked candidates."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from kgbf2.alignment.candidates import PAIR
from kgbf2.alignment.consistency import MERGE, MappingChecker
from kgbf2.alignment.matcher import MIN_PROBABILITY, TermMatcher
from kgbf2.alignment.properties import build_property_task, score_properties
from kgbf2.alignment.subsumption import score_subsumptions, select_closest_subsumptions
from kgbf2.alignment.vocabularies import AlignmentTask
from kgbf2.curation.patches.justifications import COMPOSITE_MATCHING
from kgbf2.graph.schema import MAPPING_RELATIONS, SAME_AS, TRIPLE
from kgbf2.models.text_features import SentenceEncoder

log = logging.getLogger(__name__)

_MAX_CANDIDATE_COUNT = 50
_MIN_LISTED_PROBABILITY = 1e-9
_PROBABILITY, _CONFLICT = pl.col("probability"), pl.col("conflict")
_COLUMNS = (*PAIR, "relation", "probability", "justification", "conflict")


@dataclass(frozen=True, kw_only=True)
class AlignmentOptions:
    """With `top`, the result is that many candidates for each source term, and not the alignment."""

    top: int | None = None
    relations: Sequence[str] = MAPPING_RELATIONS
    one_to_one: bool = True
    encoder: SentenceEncoder | None = None


def align_terms(task: AlignmentTask, options: AlignmentOptions) -> pl.DataFrame:
    """Return the new mappings between the terms and between the properties of `task`, as `align` does."""
    top = options.top
    matcher = TermMatcher(
        task,
        one_to_one=options.one_to_one,
        encoder=options.encoder,
        min_candidate_count=min(top or 0, _MAX_CANDIDATE_COUNT),
    )
    candidates, checker = matcher.score_candidates(), MappingChecker(task, matcher.seeds)
    exact = _sort_by_probability(candidates.remove("is_excluded").with_columns(relation=pl.lit(SAME_AS)))
    selected = _select_matches(exact, one_to_one=options.one_to_one)
    selected = selected.with_columns(checker.find_conflicts(selected)).select(_COLUMNS)
    dropped, selected = selected.drop_nulls("conflict"), selected.filter(_CONFLICT.is_null())
    if len(dropped) and top is None:
        log.info(
            "Left out %s exact matches that would make a cycle or break a disjointness. --top 1 lists them.",
            f"{len(dropped):,}",
        )
    matches = pl.concat([matcher.seeds.with_columns(probability=1.0), selected.select(*PAIR, "probability")])
    is_shared = pl.any_horizontal(
        pl.col(end).is_in(matches[end].filter(matches[end].is_duplicated()).implode()) for end in PAIR
    )
    selected = selected.with_columns(conflict=pl.when(is_shared).then(pl.lit(MERGE)))

    # A subsumption is worth recording only if the source term has no exact match.
    vacancies = matches.group_by("source").agg(vacancy=1 - _PROBABILITY.max())
    subsumptions = (
        score_subsumptions(task, candidates, matches, checker)
        .join(vacancies, "source", "left")
        .with_columns(_PROBABILITY * pl.col("vacancy").fill_null(1), justification=pl.lit(COMPOSITE_MATCHING))
    )
    if top is None:
        confident = subsumptions.filter(_PROBABILITY > MIN_PROBABILITY, _CONFLICT.is_null())
        others = [select_closest_subsumptions(confident, task).select(_COLUMNS)]
    else:
        alternatives = exact.join(pl.concat([selected, dropped]), PAIR, "anti", maintain_order="left")
        alternatives = alternatives.filter(pl.int_range(pl.len()).over("source") < top)
        conflicts = checker.check_candidates(matches, alternatives.select(PAIR).to_numpy(), is_exact=True)
        is_taken = pl.any_horizontal(pl.col(end).is_in(matches[end].implode()) for end in PAIR)
        alternatives = alternatives.with_columns(
            conflict=pl.coalesce(conflicts, pl.when(is_taken).then(pl.lit(MERGE)))
        )
        others = [dropped, alternatives.select(_COLUMNS), subsumptions.select(_COLUMNS)]
    parts = [_to_rows(pl.concat([selected, *others]), task, options)]

    if property_task := build_property_task(task):
        rows = _sort_by_probability(score_properties(property_task, task, matches))
        rows = rows if top else _select_matches(rows, one_to_one=options.one_to_one)
        parts.append(_to_rows(rows.with_columns(conflict=pl.lit(None, pl.String)), property_task, options))
    rows = pl.concat(parts)
    if top is None:
        return rows.sort("probability", *TRIPLE, descending=[True, False, False, False])
    return rows.sort(_PROBABILITY.max().over("head"), "head", "rank", descending=[True, False, False])


def _sort_by_probability(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sort("probability", *PAIR, "relation", descending=[True, False, False, False])


def _select_matches(rows: pl.DataFrame, *, one_to_one: bool) -> pl.DataFrame:
    """Return the likely ones of the sorted `rows`. If `one_to_one`, a term keeps only its first."""
    rows = rows.filter(_PROBABILITY > MIN_PROBABILITY)
    return rows.filter(pl.col(end).is_first_distinct() for end in PAIR) if one_to_one else rows


def _to_rows(pairs: pl.DataFrame, task: AlignmentTask, options: AlignmentOptions) -> pl.DataFrame:
    """Convert `pairs` of term indices to ranked rows with the columns of `predict`, and two more."""
    pairs = _sort_by_probability(pairs).filter(pl.struct(PAIR).is_first_distinct())
    pairs = pairs.filter(
        pl.col("relation").is_in(list(options.relations)), _PROBABILITY > _MIN_LISTED_PROBABILITY
    )
    pairs = pairs.with_columns(rank=pl.int_range(1, pl.len() + 1).over("source"))
    if options.top is not None:
        pairs = pairs.filter(pl.col("rank") <= options.top)
    terms = task.terms.select("id", label=pl.coalesce("label", "id"))
    heads, tails, probability = terms[pairs["source"]], terms[pairs["target"]], _PROBABILITY.clip(0, 1 - 1e-6)
    return pairs.select(
        heads["id"].alias("head"),
        "relation",
        tails["id"].alias("tail"),
        (probability / (1 - probability)).log().alias("score"),
        probability,
        "rank",
        heads["label"].alias("head_label"),
        tails["label"].alias("tail_label"),
        "justification",
        "conflict",
    )
