"""Which words can replace each other in a name, and which can be left out, learned from synonyms.

Two names that differ by one word are evidence for that substitution if they name the same concept, and
against it if one vocabulary gives them to different terms. Leaving out a word substitutes the empty word.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from rapidfuzz.distance import Prefix
from rapidfuzz.process import cpdist
from scipy.sparse import csr_array

from kgbf2.alignment.names import MIN_SYNONYM_WEIGHT, NameIndex
from kgbf2.alignment.vocabularies import SOURCE, TARGET
from kgbf2.graph.vocabulary import BoolArray, IndexArray
from kgbf2.reranking.edits.links import Hierarchy
from kgbf2.reranking.edits.sparse import (
    binarize,
    build_indicator,
    count_entries,
    dot_rows,
    scale_columns,
    scale_rows,
    transpose,
)
from kgbf2.reranking.features.protocol import Array

_EMPTY_WORD = 0
_ENDING_PATTERN = r"^(\pL{3,}?)(?:[aeiouy]*(?:um|us|is|ar|an|on|in|al|ac|ic|iv|x|s)?[aeiouy]*)$"
"""The Latin and adjectival endings that remain after stemming, as in "pharynx" and "esophagus"."""
_INFLECTION_PRIOR, _MISSPELLING_PRIOR, _PREFIX_PRIOR = 0.8, 0.5, 0.4
_PRIOR_COUNT = 1.5
_MIN_PROBABILITY = 0.15
_MAX_GROUP_SIZE = 24
_IMPLICATION_PRIOR, _MIN_IMPLICATION_COUNT, _MIN_CONFIDENCE, _MIN_COVERAGE = 0.55, 2, 0.4, 0.08
_MAX_IMPLYING_WORDS = 2
_FIRST, _SECOND, _WORD = map(pl.col, ("first", "second", "word"))


@dataclass(frozen=True)
class Substitutions:
    """The probabilities that a change of one word preserves the meaning of a name."""

    replacements: csr_array
    """[word, word], symmetric and without the diagonal."""
    omissions: Array
    """[word]"""

    @classmethod
    def fit(
        cls, names: NameIndex, variants: pl.DataFrame, concepts: IndexArray, is_visible: BoolArray
    ) -> Self:
        """Learn from the names for which `is_visible` [name] holds.

        `concepts` [name] is equal for the names of a term and of its match. `variants` is the result of
        `find_word_variants`, which gives the priors.
        """
        texts = names.texts
        selected = np.flatnonzero(is_visible & ~names.is_lent & (names.weights >= MIN_SYNONYM_WEIGHT))
        rows, words = texts.labels[selected].nonzero()
        indices = np.concatenate([selected[rows], selected])
        # A frame is a name without one of its words.
        frames = texts.label_hashes[indices]
        frames[: len(words)] -= texts.word_hashes[words]
        entries = pl.DataFrame(
            {
                "concept": concepts[indices],
                "side": names.sides[indices],
                "frame": frames,
                "word": np.append(words, np.full(len(selected), _EMPTY_WORD)),
            }
        ).unique()
        shared = entries.filter(pl.len().over("concept", "frame") > 1)
        pairs = shared.join(shared, ["concept", "frame"]).rename({"word": "first", "word_right": "second"})
        is_internal = pl.col("side") == pl.col("side_right")
        counts = (
            pairs.filter(_FIRST < _SECOND)
            .group_by("first", "second")
            .agg(
                synonym_count=pl.col("concept").n_unique(),
                shared_frame_count=pl.struct("side", "frame").filter(is_internal).n_unique(),
            )
            .join(variants, ["first", "second"], "full", coalesce=True)
            .fill_null(0)
        )
        frame_indices = entries.select(pl.struct("side", "frame").hash().rank("dense")).to_series().to_numpy()
        word_count = texts.labels.shape[1]
        occurrences = build_indicator(
            entries["word"].to_numpy(), frame_indices, (word_count, len(entries) + 1)
        )
        first, second = (counts[column].to_numpy() for column in ("first", "second"))
        synonym_counts, shared_counts, priors = (
            counts[column].to_numpy() for column in ("synonym_count", "shared_frame_count", "prior")
        )
        contrast_counts = _count_common_entries(occurrences, first, second) - shared_counts
        probabilities = (synonym_counts + _PRIOR_COUNT * priors) / (
            synonym_counts + contrast_counts + _PRIOR_COUNT
        )
        omissions, is_omission = np.zeros(word_count, np.float32), first == _EMPTY_WORD
        omissions[second[is_omission]] = probabilities[is_omission]
        is_selected = ~is_omission & (probabilities >= _MIN_PROBABILITY)
        upper = csr_array(
            (probabilities[is_selected].astype(np.float32), (first[is_selected], second[is_selected])),
            shape=(word_count, word_count),
        )
        replacements = csr_array(upper + upper.T)
        replacements.sort_indices()
        return cls(replacements, omissions)


def find_word_variants(words: pl.Series) -> pl.DataFrame:
    """Return the indices `first` < `second` of similar `words`, and the `prior` that they mean the same.

    >>> find_word_variants(pl.Series(["esophage", "esophagus", "rib", "rob"])).rows()
    [(0, 1, 0.8)]
    """
    rows = (
        words.to_frame("word")
        .with_columns(first=pl.int_range(pl.len()))
        .filter(_WORD.str.contains(r"^\pL{3}"))
    )
    long_rows, offset = rows.filter(_WORD.str.len_chars() >= 6), pl.col("offset")

    def pair_by_key(table: pl.DataFrame, key: pl.Expr, prior: float) -> pl.DataFrame:
        table = table.select("first", key=key).unique()
        table = table.filter(pl.len().over("key").is_between(2, _MAX_GROUP_SIZE))
        pairs = table.join(table.rename({"first": "second"}), "key")
        return pairs.filter(_FIRST < _SECOND).select("first", "second", prior=pl.lit(prior))

    inflections = pair_by_key(rows, _WORD.str.replace(_ENDING_PATTERN, "$1"), _INFLECTION_PRIOR)
    # Two words are one edit apart if deleting at most one letter from each makes them equal.
    deletions = long_rows.with_columns(offset=pl.int_ranges(1, _WORD.str.len_chars() + 1)).explode("offset")
    misspellings = pair_by_key(
        deletions, _WORD.str.head(offset) + _WORD.str.slice(offset + 1), _MISSPELLING_PRIOR
    )
    prefixed = pair_by_key(rows, _WORD.str.head(5), _PREFIX_PRIOR)
    if len(prefixed):
        first, second = (words.gather(prefixed[column]).to_list() for column in ("first", "second"))
        prefixed = prefixed.filter(cpdist(first, second, scorer=Prefix.normalized_similarity) >= 0.6)
    variants = pl.concat([inflections, misspellings, prefixed])
    return variants.group_by("first", "second").agg(pl.col("prior").max())


def find_implied_words(names: NameIndex, hierarchy: Hierarchy) -> pl.DataFrame:
    """Return rows like those of `find_word_variants` for words such as "renal" and "kidney".

    One is a whole label. The other is not, and is mostly a modifier in the labels of that term's descendants.
    """
    texts, has_name = names.texts, np.diff(names.starts) > 0
    indices, parts = names.starts[:-1][has_name], list[pl.DataFrame]()
    labels = (
        build_indicator(np.flatnonzero(has_name), indices, (len(has_name), len(names.terms))) @ texts.labels
    )
    is_single = count_entries(labels) == 1
    nouns = scale_rows(labels, is_single)
    is_noun = nouns.sum(0) > 0
    head_nouns = build_indicator(np.flatnonzero(has_name), texts.end_words[indices, 1].clip(0), labels.shape)
    modifiers = binarize(labels - head_nouns)
    above = binarize(binarize(hierarchy.ancestors @ nouns) - labels)
    for side in (SOURCE, TARGET):
        is_on_side = np.zeros(len(has_name), bool)
        is_on_side[has_name] = names.sides[indices] == side
        words = scale_columns(scale_rows(modifiers, is_on_side), ~is_noun)
        joint = (transpose(words) @ above).tocoo()
        counts = {
            "count": joint.data,
            "word_count": words.sum(0)[joint.row],
            "size": (is_on_side @ above)[joint.col],
        }
        parts.append(pl.DataFrame({"word": joint.row, "noun": joint.col, **counts}).with_columns(side=side))
    count = pl.col("count")
    rows = pl.concat(parts).filter(
        count >= _MIN_IMPLICATION_COUNT, count >= _MIN_CONFIDENCE * pl.col("word_count")
    )
    rows = rows.filter(count >= _MIN_COVERAGE * pl.col("size"))
    rows = rows.filter(pl.col("size") == pl.col("size").min().over("side", "word"))
    rows = rows.filter(count.rank("min", descending=True).over("side", "noun") <= _MAX_IMPLYING_WORDS)
    return rows.select(
        first=pl.min_horizontal("word", "noun").cast(pl.Int64),
        second=pl.max_horizontal("word", "noun").cast(pl.Int64),
        prior=_IMPLICATION_PRIOR,
    )


def _count_common_entries(matrix: csr_array, first: IndexArray, second: IndexArray) -> Array:
    """Return the dot product of each pair of rows, in time proportional to the shorter one."""
    lengths = count_entries(matrix)
    is_first_shorter = lengths[first] < lengths[second]
    return dot_rows_unsorted(
        matrix, np.where(is_first_shorter, first, second), matrix, np.where(is_first_shorter, second, first)
    )


def dot_rows_unsorted(
    left: csr_array, left_rows: IndexArray, right: csr_array, right_rows: IndexArray
) -> Array:
    """Like `dot_rows`, but each row of `right` is read only once, whatever the order of `right_rows`."""
    order, products = np.argsort(right_rows, kind="stable"), np.empty(len(right_rows), np.float32)
    products[order] = dot_rows(left, left_rows[order], right, right_rows[order])
    return products
