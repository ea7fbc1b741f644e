"""The similarity of two terms' names, from an alignment of their words that allows for substitutions."""

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from kgbf2.alignment.names import NameIndex
from kgbf2.alignment.substitutions import Substitutions
from kgbf2.alignment.vocabularies import BACKGROUND
from kgbf2.graph.vocabulary import BoolArray
from kgbf2.reranking.edits.links import Hierarchy
from kgbf2.reranking.edits.sparse import binarize, build_indicator, scale_rows, truncate_rows
from kgbf2.reranking.features.protocol import Array
from kgbf2.reranking.features.similarity import CsrArrays
from kgbf2.utils.jit import njit
from kgbf2.utils.threads import DEFAULT_THREAD_COUNT, map_slices_in_threads

_SIDE_STATISTICS = ("extra_words", "extra_weight", "unexplained_words", "context_words", "substitution_cost")
_CONTEXT_ANCESTOR_COUNT = 8
_CONTEXT_DISCOUNT = 0.5
"""The part of a word's weight that still counts if it is in another name of the term or of an ancestor."""
_MIN_MATCH = 0.3


class NameMatcher:
    """Compares those of `names` for which `is_visible` [name] holds."""

    def __init__(
        self, names: NameIndex, substitutions: Substitutions, hierarchy: Hierarchy, is_visible: BoolArray
    ) -> None:
        self._names, self._substitutions = names, substitutions
        self._weights = names.weights * is_visible
        labels, term_count = names.texts.labels, hierarchy.shape[0]
        labels.sort_indices()
        is_own = (names.sides != BACKGROUND) & ~names.is_lent
        own = np.flatnonzero(is_own & is_visible)
        term_words = build_indicator(names.terms[own], own, (term_count, len(is_own))) @ labels
        is_best = np.diff(names.terms[own], prepend=-1) > 0
        label_words = (
            build_indicator(names.terms[own[is_best]], own[is_best], (term_count, len(is_own))) @ labels
        )
        context = binarize(
            term_words + truncate_rows(hierarchy.proximities, _CONTEXT_ANCESTOR_COUNT) @ label_words
        )
        self._context = binarize(context + context @ binarize(substitutions.replacements > 0.5))
        self._context.sort_indices()
        name_count = max(1, int(is_own.sum()))
        self.idf = np.log(1 + name_count / (1 + scale_rows(labels, is_own).sum(0))).astype(np.float32)
        self.idf /= np.log(1 + name_count / 2)
        """[word]: 1 for a word that occurs once."""

    def compare_terms(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Add to `pairs` of `source` and `target` the statistics of their two most similar names.

        `source_name` and `target_name` index these names, and are −1 if a term has none. `similarity` is the
        weighted fraction of their words that match.
        For each side, `extra_words` counts the words that the other name lacks, `extra_weight` sums their
        weights, `unexplained_words` discounts those that can be omitted or are `context_words`, and
        `substitution_cost` sums the improbability of the substitutions.
        """
        sources, targets = (pairs[end].to_numpy() for end in ("source", "target"))
        names, substitutions = self._names, self._substitutions
        matrices = [
            _get_arrays(matrix) for matrix in (names.texts.labels, substitutions.replacements, self._context)
        ]
        parts = map_slices_in_threads(
            lambda part: _compare_terms(
                sources[part].copy(),
                targets[part].copy(),
                names.starts,
                self._weights,
                self.idf,
                substitutions.omissions,
                *matrices,
            ),
            len(pairs),
            DEFAULT_THREAD_COUNT,
        )
        best_names, values = (np.concatenate(arrays, 1) for arrays in zip(*parts, strict=True))
        statistics = (f"{side}_{name}" for side in ("source", "target") for name in _SIDE_STATISTICS)
        columns = ("source_name", "target_name", "similarity", *statistics)
        return pairs.with_columns(**dict(zip(columns, (*best_names, *values), strict=True)))


def _get_arrays(matrix: csr_array) -> CsrArrays:
    return matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), matrix.data.astype(np.float32)


@njit(cache=True, nogil=True, inline="always")
def _find_entry(columns: Array, low: int, high: int, column: int) -> int:
    """Return the index of `column` in the sorted `columns[low:high]`, or −1."""
    while low < high:
        middle = (low + high) >> 1
        if columns[middle] == column:
            return middle
        low, high = (middle + 1, high) if columns[middle] < column else (low, middle)
    return -1


@njit(cache=True, nogil=True)
def _compare_terms(
    sources: Array,
    targets: Array,
    name_starts: Array,
    name_weights: Array,
    idf: Array,
    omissions: Array,
    labels: CsrArrays,
    replacements: CsrArrays,
    context: CsrArrays,
) -> tuple[Array, Array]:
    """Return the best names [2, pair] and their statistics [statistic, pair]. See `compare_terms`."""
    starts, words, _ = labels
    replacement_starts, replacement_words, probabilities = replacements
    context_starts, context_words, _ = context
    side_size = 5
    best_names = np.full((2, len(sources)), -1, np.int64)
    results, values = (
        np.zeros((1 + 2 * side_size, len(sources)), np.float32),
        np.zeros(2 * side_size, np.float32),
    )
    for pair in range(len(sources)):
        source, target, best_score = sources[pair], targets[pair], -1.0
        for source_name in range(name_starts[source], name_starts[source + 1]):
            for target_name in range(name_starts[target], name_starts[target + 1]):
                trust = np.sqrt(name_weights[source_name] * name_weights[target_name])
                if trust == 0 or trust <= best_score:
                    continue
                values[:], matched_weight, cost = 0, 0.0, 0.0
                for side in range(2):
                    name, other = (target_name, source_name) if side else (source_name, target_name)
                    other_term, offset = source if side else target, side * side_size
                    for entry in range(starts[name], starts[name + 1]):
                        word, match = words[entry], 0.0
                        if _find_entry(words, starts[other], starts[other + 1], word) >= 0:
                            matched_weight += idf[word]
                            continue
                        low, high = replacement_starts[word], replacement_starts[word + 1]
                        for other_entry in range(starts[other], starts[other + 1]):
                            index = _find_entry(replacement_words, low, high, words[other_entry])
                            if (
                                index >= 0
                                and _find_entry(words, starts[name], starts[name + 1], words[other_entry]) < 0
                            ):
                                match = max(match, probabilities[index])
                        in_context = (
                            _find_entry(
                                context_words,
                                context_starts[other_term],
                                context_starts[other_term + 1],
                                word,
                            )
                            >= 0
                        )
                        unexplained = (
                            (1 - match) * (1 - omissions[word]) * (_CONTEXT_DISCOUNT if in_context else 1)
                        )
                        matched_weight += match * idf[word]
                        cost += unexplained * idf[word]
                        values[offset + 2] += unexplained
                        if match < _MIN_MATCH:
                            values[offset] += 1
                            values[offset + 1] += idf[word]
                            values[offset + 3] += in_context
                        else:
                            values[offset + 4] += 1 - match
                similarity = matched_weight / max(matched_weight + cost, 1e-6)
                if similarity * trust > best_score:
                    best_score, results[0, pair] = similarity * trust, similarity
                    best_names[0, pair], best_names[1, pair] = source_name, target_name
                    for index in range(len(values)):
                        results[1 + index, pair] = values[index]
    return best_names, results
