"""Features of how often the difference between two labels occurs elsewhere in the graph."""

import numpy as np
from scipy.sparse import csr_array

from kgbf2.graph.traversal import get_values
from kgbf2.graph.vocabulary import IndexArray, get_unique_rows
from kgbf2.reranking.edits.label_features import Columns
from kgbf2.reranking.edits.links import Hierarchy, RelationLinks
from kgbf2.reranking.edits.sparse import (
    binarize,
    count_entries,
    match_differences,
    scale_rows,
    transpose,
)
from kgbf2.reranking.edits.texts import TermTexts
from kgbf2.reranking.features.protocol import Array

_SIBLING_WINDOW = 20
"""Each child is paired with at most this many later children of its parent."""
_MAX_CONTRAST_LENGTH = 2


class DifferenceCounts:
    """Counts the label differences of some pairs of terms: as a whole, and as pairs of words."""

    def __init__(self, texts: TermTexts, pairs: IndexArray, max_length: float = np.inf) -> None:
        """Word pairs are counted for those `pairs` [n, 2] that differ by at most `max_length` words each."""
        self._texts = texts
        pairs = pairs[(texts.label_lengths[pairs] > 0).all(1)]
        self._patterns = np.sort(compute_patterns(texts, pairs[:, 0], pairs[:, 1]))
        first, second = texts.labels[pairs[:, 0]], texts.labels[pairs[:, 1]]
        first_only, second_only = binarize(first - second), binarize(second - first)
        is_short = np.maximum(count_entries(first_only), count_entries(second_only)) <= max_length
        self.word_pairs: csr_array = transpose(first_only[is_short]) @ second_only[is_short]
        """[word only in the first label, word only in the second]"""

    def count_patterns(self, patterns: Array) -> Array:
        """Return how many of the pairs have each of `patterns`. Sorted `patterns` are counted faster."""
        return np.searchsorted(self._patterns, patterns, "right") - np.searchsorted(self._patterns, patterns)


class ContrastCounts(DifferenceCounts):
    """The differences between siblings. A common pair of words, such as DNA and histone, is a contrast."""

    def __init__(self, texts: TermTexts, hierarchy: Hierarchy) -> None:
        parents, children = hierarchy.children.nonzero()
        # In this order, the siblings within a window tend to share a word.
        order = np.lexsort((texts.end_words[children, 0], texts.end_words[children, 1], parents))
        parents, children = parents[order], children[order]
        windows = [
            np.stack([children[:-offset], children[offset:]], 1)[parents[:-offset] == parents[offset:]]
            for offset in range(1, _SIBLING_WINDOW + 1)
        ]
        pairs = np.concatenate(windows, dtype=np.int64)
        super().__init__(
            texts, get_unique_rows(np.concatenate([pairs, pairs[:, ::-1]])), _MAX_CONTRAST_LENGTH
        )


class AnalogyFeatures:
    """A pattern is the pair of word sets that only the head's label and only the tail's label have."""

    def __init__(self, texts: TermTexts, links: RelationLinks, contrasts: ContrastCounts) -> None:
        self._texts, self._links, self._contrasts = texts, links, contrasts
        self._direct = DifferenceCounts(texts, links.pairs)
        indirect = binarize(links.hierarchy.parents @ links.answers + links.answers @ links.hierarchy.parents)
        self._indirect = DifferenceCounts(texts, np.stack(indirect.nonzero(), 1, dtype=np.int64))
        self._reversed_word_pairs = transpose(self._direct.word_pairs)
        # [a, b]: the fraction of the heads with the word a that have an implied answer with the word b.
        has_answer = (count_entries(links.implied_answers) > 0).astype(np.float32)
        joint_counts = transpose(texts.labels) @ binarize(links.implied_answers @ texts.labels)
        self._implications = scale_rows(joint_counts, 1 / (has_answer @ texts.labels + 1))

    def compute_features(self, heads: IndexArray, tails: IndexArray) -> Columns:
        patterns, rows = np.unique(compute_patterns(self._texts, heads, tails), return_inverse=True)
        link_counts = self._direct.count_patterns(patterns)[rows]
        columns = {
            "links_with_pattern": link_counts - get_values(self._links.answers, heads, tails),
            "reversed_links_with_pattern": self._direct.count_patterns(-patterns)[rows],
            "indirect_links_with_pattern": self._indirect.count_patterns(patterns)[rows],
            "siblings_with_pattern": self._contrasts.count_patterns(patterns)[rows],
        }
        tables = {
            "links_with_word_pair": self._direct.word_pairs,
            "reversed_links_with_word_pair": self._reversed_word_pairs,
            "siblings_with_word_pair": self._contrasts.word_pairs,
            "tail_word_implication": self._implications,
        }
        for name, table in tables.items():
            columns[f"min_{name}"], columns[f"max_{name}"] = match_differences(
                self._texts.labels, heads, tails, table
            )
        return columns


def compute_patterns(texts: TermTexts, heads: IndexArray, tails: IndexArray) -> Array:
    """Return a hash [pair] of each pair's pattern. The reversed pair has the negated hash."""
    return np.asarray(texts.label_hashes[heads] - texts.label_hashes[tails]).view(np.int64)
