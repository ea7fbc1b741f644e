"""The features from which a classifier tells the known names from the other candidates.

A known name must look as it would if the graph lacked it. Each phrase therefore has a fold, and every feature
that depends on the graph's names is computed from the names of the other folds.
"""

import numpy as np
import polars as pl

from kgbf2.curation.discovery.candidates import CONTEXT_COLUMNS, Candidates
from kgbf2.curation.discovery.names import KnownNames
from kgbf2.curation.discovery.words import MAX_PHRASE_WORDS, PADDING, WordIndex, get_last_words
from kgbf2.text.kernel import Array

FOLD_COUNT = 4
_PRIOR_WEIGHT = 5
"""The number of average candidates that are added to a group when its rate of known names is estimated."""
_SUFFIX_LENGTHS, _PREFIX_LENGTHS = (2, 3, 4, 5), (3, 5)


def assign_folds(keys: Array) -> Array:
    """Return the fold of each phrase key. The high bits of the product depend on all bits of the key."""
    folds: Array = ((keys * np.uint64(0xD6E8FEB86659FD93)) >> np.uint64(40)).astype(np.int64) % FOLD_COUNT
    return folds


def compute_features(
    candidates: Candidates, word_index: WordIndex, names: KnownNames, name_weights: Array
) -> pl.DataFrame:
    """Return one row of numeric features for each of `candidates`. `name_weights` has shape [name]."""
    keys = candidates.rows["key"]
    encoder = _RateEncoder(assign_folds(keys.to_numpy()), keys.is_in(names.rows["key"].implode()).to_numpy())
    features = {
        **compute_usage_features(candidates, word_index),
        **_compute_context_features(candidates, encoder),
        **_compute_word_features(candidates, word_index, names, encoder),
        **_compute_branch_features(candidates, word_index, names, name_weights, encoder.folds),
        **compute_nesting_features(candidates.words, word_index, names),
    }
    return pl.DataFrame({name: np.asarray(values, np.float32) for name, values in features.items()})


def compute_usage_features(candidates: Candidates, word_index: WordIndex) -> dict[str, Array]:
    """Return how often each candidate is used, how cohesive it is, and how well it is delimited."""
    rows, words, occurrences = candidates.rows, candidates.words, candidates.occurrences
    mentions = rows["mentions"].to_numpy()
    tokens, can_start = word_index.tokens, np.zeros(len(word_index.words), bool)
    can_start[tokens.filter("can_start")["word"].to_numpy()] = True
    is_delimited = {side: ~can_start[occurrences[f"{side}_1"].to_numpy()] for side in ("before", "after")}
    occurrence_tokens = occurrences["tokens"].to_numpy()
    is_long_form = ~occurrences["is_short_form"].to_numpy()
    is_acronym = np.append(tokens["is_acronym"].to_numpy(), False)[occurrence_tokens]
    flags = {
        "delimited_before": is_delimited["before"],
        "delimited_after": is_delimited["after"],
        "delimited": is_delimited["before"] & is_delimited["after"],
        "acronym": is_acronym.any(1) & is_long_form,
        "capitalized": tokens["is_capitalized"].to_numpy()[occurrence_tokens[:, 0]] & is_long_form,
        "plural": tokens["surface_form"].str.ends_with("s").to_numpy()[get_last_words(occurrence_tokens)],
        **{name: occurrences[name].to_numpy() for name in occurrences.columns if name.startswith("is_")},
    }
    features = {name: average_by_candidate(candidates, values) for name, values in flags.items()}
    for side in ("before", "after"):
        neighbors = occurrences.select("candidate", word=f"{side}_1").filter(~is_delimited[side])
        largest = neighbors.group_by("candidate", "word").len().group_by("candidate").agg(pl.col("len").max())
        counts = np.zeros(len(rows))
        counts[largest["candidate"].to_numpy()] = largest["len"].to_numpy()
        features[f"same_word_{side}"] = counts / np.bincount(occurrences["candidate"].to_numpy())
    word_counts = np.append(candidates.word_counts, np.iinfo(np.int64).max)
    for name, counts in (
        ("first", word_counts[words[:, 0]]),
        ("last", word_counts[get_last_words(words)]),
        ("rarest", word_counts[words].min(1)),
    ):
        features |= {f"{name}_word_count": counts, f"{name}_word_fraction": mentions / counts}
    lengths = np.append(word_index.words.str.len_chars().to_numpy(), 0)
    has_digit = np.append(word_index.words.str.contains(r"\d").to_numpy(), False)
    return features | {
        "mentions": mentions,
        "documents": rows["documents"].to_numpy(),
        "mentions_per_document": mentions / rows["documents"].to_numpy(),
        "definitions": rows["definitions"].to_numpy(),
        "word_count": (words != PADDING).sum(1),
        "character_count": lengths[words].sum(1),
        "last_word_length": lengths[get_last_words(words)],
        "has_digit": has_digit[words].any(1),
    }


def compute_nesting_features(words: Array, word_index: WordIndex, names: KnownNames) -> dict[str, Array]:
    """Return the word count of the longest known name that each row of `words` ends in, and starts with."""
    name_keys, lengths = names.rows["key"].implode(), (words != PADDING).sum(1)
    features = {"known_suffix": np.zeros(len(words)), "known_prefix": np.zeros(len(words))}
    for split in range(1, MAX_PHRASE_WORDS):
        for name, part, part_lengths in (
            ("known_suffix", words[:, split:], lengths - split),
            ("known_prefix", words[:, :split], split),
        ):
            is_known = pl.Series(word_index.compute_keys(part)).is_in(name_keys).to_numpy() & (
                split < lengths
            )
            features[name] = np.maximum(features[name], is_known * part_lengths)
    return features


class _RateEncoder:
    """Out-of-fold target encoding. `folds` and `is_known` [candidate] describe the candidates."""

    def __init__(self, folds: Array, is_known: Array) -> None:
        self.folds, self._is_known = folds, is_known

    def encode_groups(
        self, groups: Array, candidates: Array | slice = slice(None), weights: Array | float = 1
    ) -> Array:
        """Return the log rate of known names in each of `groups`, to which `candidates` add `weights`."""
        folds, is_known = self.folds[candidates], self._is_known[candidates]
        known, total = (
            _count_in_other_folds(groups, folds, groups, folds, values * np.ones(len(groups)))
            for values in (is_known * weights, weights)
        )
        rates: Array = np.log((known + _PRIOR_WEIGHT * self._is_known.mean()) / (total + _PRIOR_WEIGHT))
        return rates


def _compute_context_features(candidates: Candidates, encoder: _RateEncoder) -> dict[str, Array]:
    """Return how typical of known names the words around each candidate are."""
    occurrences = candidates.occurrences
    indices = occurrences["candidate"].to_numpy()
    starts = np.flatnonzero(np.diff(indices, prepend=-1))
    # A frequent phrase counts more than a rare one, but not in proportion.
    weights = np.bincount(indices)[indices] ** -0.5
    contexts = {
        "before": ["before_1"],
        "after": ["after_1"],
        "two_before": CONTEXT_COLUMNS[:2],
        "two_after": CONTEXT_COLUMNS[2:],
        "around": CONTEXT_COLUMNS[1:3],
    }
    features = {}
    for name, columns in contexts.items():
        rates = encoder.encode_groups(_number_groups(occurrences.select(columns)), indices, weights)
        features[f"mean_rate_{name}"] = average_by_candidate(candidates, rates)
        features[f"max_rate_{name}"] = np.maximum.reduceat(rates, starts)
    return features


def _compute_word_features(
    candidates: Candidates, word_index: WordIndex, names: KnownNames, encoder: _RateEncoder
) -> dict[str, Array]:
    """Return how typical of the graph's names the words of each candidate, and their affixes, are."""
    words, name_folds = candidates.words, assign_folds(names.rows["key"].to_numpy())
    is_multiword, is_multiword_name = words[:, 1] != PADDING, names.words[:, 1] != PADDING
    text, is_in_corpus = word_index.words, candidates.word_counts > 0
    features = {}
    for side, side_words, name_words, affixes in (
        ("first", words[:, 0], names.words[:, 0], map(text.str.head, _PREFIX_LENGTHS)),
        ("last", get_last_words(words), get_last_words(names.words), map(text.str.tail, _SUFFIX_LENGTHS)),
    ):
        for index, forms in enumerate([text, *affixes]):
            groups = _number_groups(forms.to_frame())
            phrase_groups = 2 * groups[side_words] + is_multiword
            name_groups = 2 * groups[name_words] + is_multiword_name
            counts = _count_in_other_folds(name_groups, name_folds, phrase_groups, encoder.folds)
            if index:  # An affix counts relative to how many words of the corpora have it.
                counts = (counts + 0.1) / np.bincount(groups, is_in_corpus)[groups[side_words]]
            features[f"{side}_{index}_names"] = counts
            features[f"{side}_{index}_rate"] = encoder.encode_groups(phrase_groups)
    name_rows, name_positions = np.nonzero(names.words != PADDING)
    name_counts = _count_in_other_folds(
        names.words[name_rows, name_positions], name_folds[name_rows], words.clip(0), encoder.folds[:, None]
    )
    name_counts = np.where(words == PADDING, np.nan, name_counts)
    specificity = np.log((name_counts + 0.3) / candidates.word_counts[words].clip(1))
    return features | {
        "min_word_names": np.nanmin(name_counts, 1),
        "first_word_specificity": specificity[:, 0],
        "min_specificity": np.nanmin(specificity, 1),
        "mean_specificity": np.nanmean(specificity, 1),
    }


def _compute_branch_features(
    candidates: Candidates, word_index: WordIndex, names: KnownNames, name_weights: Array, folds: Array
) -> dict[str, Array]:
    """Return the mean weight of the names that end like each candidate, and like the words around it."""
    name_folds, name_words = assign_folds(names.rows["key"].to_numpy()), get_last_words(names.words)

    def average_weights(groups: Array, words: Array, word_folds: Array) -> Array:
        total, count = (
            _count_in_other_folds(groups[name_words], name_folds, groups[words], word_folds, weights)
            for weights in (name_weights, None)
        )
        means: Array = total / (count + 0.5)
        return means

    text, occurrences = word_index.words, candidates.occurrences
    word_groups, last_words = np.arange(len(text)), get_last_words(candidates.words)
    features = {"last_word_weight": average_weights(word_groups, last_words, folds)}
    for length in _SUFFIX_LENGTHS[1:]:
        groups = _number_groups(text.str.tail(length).to_frame())
        features[f"suffix_{length}_weight"] = average_weights(groups, last_words, folds)
    occurrence_folds = folds[occurrences["candidate"].to_numpy()]
    for name in CONTEXT_COLUMNS:
        weights = average_weights(word_groups, occurrences[name].to_numpy(), occurrence_folds)
        features[f"weight_{name}"] = average_by_candidate(candidates, weights)
    return features


def _count_in_other_folds(
    groups: Array, folds: Array, query_groups: Array, query_folds: Array, weights: Array | None = None
) -> Array:
    """Return, for each query, the sum of `weights` of the items that share its group and not its fold."""
    size = (max(groups.max(), query_groups.max()) + 1) * FOLD_COUNT
    sums = np.bincount(groups * FOLD_COUNT + folds, weights, size).reshape(-1, FOLD_COUNT)
    counts: Array = (sums.sum(1, keepdims=True) - sums)[query_groups, query_folds]
    return counts


def _number_groups(columns: pl.DataFrame) -> Array:
    """Return [row]: an index that is equal for the equal rows of `columns`."""
    return (columns.hash_rows().rank("dense") - 1).to_numpy().astype(np.int64)


def average_by_candidate(candidates: Candidates, values: Array) -> Array:
    indices = candidates.occurrences["candidate"].to_numpy()
    means: Array = np.bincount(indices, values) / np.bincount(indices)
    return means
