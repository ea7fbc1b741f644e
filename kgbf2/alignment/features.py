"""The features of a candidate match. All are symmetric, so the direction of an alignment does not matter."""

import numpy as np
import polars as pl

from kgbf2.alignment.candidates import PAIR
from kgbf2.alignment.names import NameIndex
from kgbf2.graph.vocabulary import IndexArray
from kgbf2.reranking.edits.analogy_features import compute_patterns
from kgbf2.reranking.edits.sparse import dot_rows

_MIN_PATTERN_SIMILARITY = 0.33


def add_name_features(pairs: pl.DataFrame, names: NameIndex) -> pl.DataFrame:
    """Add features of the best names of `pairs`, which `NameMatcher.compare_terms` returned."""
    texts, name_counts = names.texts, np.diff(names.starts)
    first, second = (pairs[f"{end}_name"].to_numpy() for end in PAIR)
    negation_counts = dot_rows(texts.negated_words, first, texts.labels, second) + dot_rows(
        texts.labels, first, texts.negated_words, second
    )

    def get_sides(statistic: str) -> list[pl.Expr]:
        return [pl.col(f"{end}_{statistic}") for end in PAIR]

    extra_words, unexplained_words = get_sides("extra_words"), get_sides("unexplained_words")
    pairs = pairs.with_columns(
        pattern=compute_patterns(texts, first, second),
        squared_similarity=pl.col("similarity") ** 2,
        name_weight=names.weights[first] * names.weights[second],
        # The more names two terms have, the more likely it is that two are similar by chance.
        name_pair_count=np.log(name_counts[names.terms[first]] * name_counts[names.terms[second]]),
        trigram_cosine=dot_rows(texts.trigrams, first, texts.trigrams, second),
        all_words_match=pl.max_horizontal(extra_words) == 0,
        both_have_extra_words=pl.min_horizontal(extra_words) > 0,
        extra_weight=pl.sum_horizontal(get_sides("extra_weight")).clip(0, 2),
        max_unexplained_words=pl.max_horizontal(unexplained_words).clip(0, 2).sqrt(),
        min_unexplained_words=pl.min_horizontal(unexplained_words).clip(0, 2).sqrt(),
        context_fraction=pl.sum_horizontal(get_sides("context_words"))
        / pl.sum_horizontal(extra_words).clip(1),
        substitution_cost=pl.sum_horizontal(get_sides("substitution_cost")).clip(0, 2),
        same_head_noun=texts.end_words[first, 1] == texts.end_words[second, 1],
        numbers_differ=names.signatures[first] != names.signatures[second],
        is_contradictory=names.are_contradictory(first, second) | (negation_counts > 0),
        qualifiers_differ=names.differ_by_qualifier(first, second),
        is_negated=negation_counts > 0,
        conjunctions_differ=texts.conjunction_counts[first] != texts.conjunction_counts[second],
    )
    # A name that several others extend, as "left kidney" and "right kidney" do, is broader than each.
    rival_counts = []
    for end, own_words, other_words in zip(PAIR, extra_words, extra_words[::-1], strict=True):
        is_extended = (own_words == 0) & (other_words > 0)
        rival_counts.append(is_extended * (is_extended.sum().over(end, "same_head_noun") - 1.0))
    return pairs.with_columns(rival_extensions=pl.sum_horizontal(rival_counts).log1p())


def count_patterns(pairs: pl.DataFrame, partners: IndexArray) -> pl.DataFrame:
    """Return how often each `pattern`, the difference between two names, occurs in similar `pairs`.

    `open_count` counts the pairs of unmatched terms that are each other's most similar, which are likely
    matches. `conflict_count` counts the pairs in which `partners` [term] gives a term another match.
    """
    pairs = pairs.filter(pl.col("similarity") >= _MIN_PATTERN_SIMILARITY, pl.col("pattern") != 0)
    sources, targets = (pairs[end].to_numpy() for end in PAIR)
    rows = pairs.select(*PAIR, "pattern", "similarity").with_columns(
        is_open=np.maximum(partners[sources], partners[targets]) < 0, is_match=partners[sources] == targets
    )
    similarity, is_open = pl.col("similarity"), pl.col("is_open")
    is_mutual = pl.all_horizontal(is_open, *(similarity == similarity.max().over(end) for end in PAIR))
    rows = rows.with_columns(is_mutual=is_mutual, is_conflict=~is_open & ~pl.col("is_match"))
    return rows.select(
        *PAIR,
        "pattern",
        "is_mutual",
        "is_conflict",
        open_count=pl.col("is_mutual").sum().over("pattern"),
        conflict_count=pl.col("is_conflict").sum().over("pattern"),
    )


def add_pattern_features(pairs: pl.DataFrame, counts: pl.DataFrame) -> pl.DataFrame:
    """Add the evidence of the other pairs with the same pattern. `counts` is from `count_patterns`."""
    totals = counts.select("pattern", "open_count", "conflict_count").unique("pattern")
    own = counts.select(*PAIR, "pattern", "is_mutual", "is_conflict")
    rows = pairs.select(*PAIR, "pattern").join(totals, "pattern", "left", maintain_order="left")
    rows = rows.join(own, [*PAIR, "pattern"], "left", maintain_order="left")
    support, conflicts = (
        pl.col(count).fill_null(0).cast(pl.Float32) - pl.col(flag).fill_null(False)
        for count, flag in (("open_count", "is_mutual"), ("conflict_count", "is_conflict"))
    )
    total = support + conflicts + 1
    return pairs.hstack(rows.select(pattern_support=support / total, pattern_conflict=conflicts / total))
