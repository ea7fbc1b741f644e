"""Features of what differs between the labels of a link's ends, and of how one mentions the other."""

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from kgbf2.graph.traversal import get_values
from kgbf2.graph.vocabulary import IndexArray
from kgbf2.reranking.edits.links import Hierarchy, RelationLinks
from kgbf2.reranking.edits.sparse import (
    binarize,
    build_indicator,
    compute_max_dots,
    count_entries,
    dot_rows,
    multiply_rows,
    normalize_rows,
    scale_columns,
    scale_rows,
    transpose,
)
from kgbf2.reranking.edits.texts import TermTexts
from kgbf2.reranking.edits.tokens import DEFINITION, LABEL
from kgbf2.reranking.features.protocol import Array
from kgbf2.utils.caching import cached_property

Columns = dict[str, Array]
"""Feature values [pair] by feature name."""

_MENTION_CONTEXTS = {
    "preceding_word": ("before",),
    "preceding_words": ("before", "before_2"),
    "following_word": ("after",),
    "surrounding_words": ("before", "after"),
}
_PRIOR_COUNT = 2
"""Added to the denominator of a rate, so that a rare word or context gets a low one."""


class LabelFeatures:
    """The words of each label that the other term lacks. A weight is a sum of the words' IDF."""

    def __init__(self, texts: TermTexts, hierarchy: Hierarchy) -> None:
        self._texts = texts
        ancestor_words = binarize(hierarchy.ancestors @ texts.labels)
        self._ancestor_words, self._known_words = ancestor_words, binarize(ancestor_words + texts.all_words)
        self._lineage_words = binarize(ancestor_words + texts.names)
        self._distinctive_words = scale_columns(binarize(texts.labels - ancestor_words), texts.idf)
        self._distinctive_weights = self._distinctive_words.sum(1)
        self._parent_words = binarize(hierarchy.parents @ texts.labels)
        self._definition_lengths = count_entries(texts.definitions)
        self._name_counts = count_entries(texts.name_weights[0])
        self._subtree_words = binarize(transpose(hierarchy.lineages) @ texts.names)

    def compute_features(self, heads: IndexArray, tails: IndexArray) -> Columns:
        texts, distinctive = self._texts, self._distinctive_words
        head_weights, tail_weights = texts.label_weights[heads], texts.label_weights[tails]

        def weigh_missing_tail_words(head_words: csr_array) -> Array:
            return _round(tail_weights - dot_rows(texts.weighted_labels, tails, head_words, heads))

        shared_count = dot_rows(texts.labels, heads, texts.labels, tails)
        shared_weight, rarest_shared = multiply_rows(texts.labels, heads, texts.weighted_labels, tails)
        unknown_weight = weigh_missing_tail_words(self._known_words)
        known_distinctive_weight = dot_rows(distinctive, tails, texts.all_words, heads)
        names, name_weights = texts.name_weights
        head_ends, tail_ends = texts.end_words[heads], texts.end_words[tails]
        same_ends = (head_ends == tail_ends) & (head_ends >= 0)
        return {
            "head_length": texts.label_lengths[heads],
            "tail_length": texts.label_lengths[tails],
            "head_name_count": self._name_counts[heads],
            "tail_name_count": self._name_counts[tails],
            "head_definition_length": self._definition_lengths[heads],
            "tail_definition_length": self._definition_lengths[tails],
            "head_only_word_count": texts.label_lengths[heads] - shared_count,
            "tail_only_word_count": texts.label_lengths[tails] - shared_count,
            "head_only_weight": _round(head_weights - shared_weight),
            "tail_only_weight": _round(tail_weights - shared_weight),
            "shared_weight": shared_weight,
            "rarest_shared_word": rarest_shared,
            "head_coverage": _round(shared_weight / head_weights.clip(1e-6)),
            "tail_coverage": _round(shared_weight / tail_weights.clip(1e-6)),
            "tail_weight_not_in_head_names": weigh_missing_tail_words(texts.names),
            "tail_weight_not_in_head_text": weigh_missing_tail_words(texts.all_words),
            "tail_weight_not_in_head_lineage": weigh_missing_tail_words(self._lineage_words),
            "tail_weight_unknown_to_head": unknown_weight,
            "tail_coverage_by_head_context": _round(1 - unknown_weight / tail_weights.clip(1e-6)),
            "tail_weight_not_in_head_parents": weigh_missing_tail_words(self._parent_words),
            "tail_distinctive_weight_in_head_text": known_distinctive_weight,
            "tail_distinctive_weight_not_in_head_text": _round(
                self._distinctive_weights[tails] - known_distinctive_weight
            ),
            "head_distinctive_weight_in_tail_names": dot_rows(distinctive, heads, texts.names, tails),
            "head_weight_not_in_tail_text": _round(
                head_weights - dot_rows(texts.weighted_labels, heads, texts.all_words, tails)
            ),
            "head_weight_in_tail_ancestors": dot_rows(
                texts.weighted_labels, heads, self._ancestor_words, tails
            ),
            "head_weight_not_in_tail_subtree": _round(
                head_weights - dot_rows(texts.weighted_labels, heads, self._subtree_words, tails)
            ),
            "tail_coverage_of_best_name": _round(
                compute_max_dots(names, tails, name_weights, texts.labels, heads)
            ),
            "tail_coverage_of_best_name_by_head_text": _round(
                compute_max_dots(names, tails, name_weights, texts.all_words, heads)
            ),
            "genus_weight_in_tail_label": dot_rows(texts.genus_words, heads, texts.weighted_labels, tails),
            "genus_noun_in_tail_name": dot_rows(texts.genus_nouns, heads, texts.name_nouns, tails),
            "genus_noun_in_tail_lineage": dot_rows(texts.genus_nouns, heads, self._lineage_words, tails),
            "genus_noun_is_shared": dot_rows(texts.genus_nouns, heads, texts.genus_nouns, tails),
            "same_first_word": same_ends[:, 0],
            "same_last_word": same_ends[:, 1],
            "same_head_noun": same_ends[:, 2],
            "negated_word_count": dot_rows(texts.negated_words, heads, texts.labels, tails)
            + dot_rows(texts.labels, heads, texts.negated_words, tails),
            "head_conjunction_count": texts.conjunction_counts[heads],
            "tail_conjunction_count": texts.conjunction_counts[tails],
        }


class MentionFeatures:
    """Where a name of one term occurs in a name or in the definition of the other."""

    def __init__(self, texts: TermTexts) -> None:
        self._texts = texts
        kind, position, remaining = pl.col("kind"), pl.col("position"), pl.col("remaining")
        # Label within label counts most, and synonym within synonym least.
        strength = 1 + pl.col("is_label").cast(pl.Int64) + 2 * (kind == LABEL).cast(pl.Int64)
        is_name, is_definition = kind != DEFINITION, kind == DEFINITION
        heads, tails = (texts.mentions[end].to_numpy() for end in ("head", "tail"))
        self._pairs = build_indicator(heads, tails, (texts.entity_count, texts.entity_count))
        self._pair_starts = np.flatnonzero(np.diff((heads << 32) + tails, prepend=-1))
        self.contexts = {
            name: texts.mentions.select(pl.struct(is_definition, "is_maximal", *columns).rank("dense"))
            .to_series()
            .to_numpy()
            for name, columns in _MENTION_CONTEXTS.items()
        }
        """For each kind of context, [mention]: a number that the mentions with equal contexts share."""
        self.in_name = self._build_matrix(is_name, strength)
        self.in_definition = self._build_matrix(is_definition, 1 / (1 + position))
        phrase = pl.col("phrase")
        ends_phrase = pl.col("ends_phrase") & (phrase >= 0)
        self.in_genus = self._build_matrix(is_definition & ends_phrase, 1 / (1 + phrase))
        self._matrices = {
            "tail_in_head_name": self.in_name,
            "tail_starts_head_name": self._build_matrix(is_name & (position == 0), strength),
            "tail_ends_head_name": self._build_matrix(is_name & (remaining == 0), strength),
            "shared_name": self._build_matrix(is_name & (position + remaining == 0), strength),
            "tail_is_longest_in_head_name": self._build_matrix(is_name & pl.col("is_maximal"), strength),
            "tail_ends_first_phrase_of_head_name": self._build_matrix(
                is_name & ends_phrase & (phrase == 0), strength
            ),
            "tail_early_in_head_definition": self.in_definition,
            "tail_ends_early_phrase_of_head_definition": self.in_genus,
            "tail_in_early_phrase_of_head_definition": self._build_matrix(
                is_definition & (phrase >= 0) & pl.col("is_maximal"), 1 / (1 + phrase)
            ),
            "tail_is_longest_in_head_definition": self._build_matrix(
                is_definition & pl.col("is_maximal"), 1 / (1 + position)
            ),
        }

    def reduce_mentions(self, values: Array) -> csr_array:
        """Return [head, tail]: the largest of the nonnegative `values` [mention] for each pair."""
        maxima = np.maximum.reduceat(values.astype(np.float32), self._pair_starts)
        return csr_array((maxima, self._pairs.indices, self._pairs.indptr), shape=self._pairs.shape)

    def _build_matrix(self, condition: pl.Expr, value: pl.Expr) -> csr_array:
        """Return [head, tail]: the largest `value` among the mentions that satisfy `condition`."""
        values = self._texts.mentions.select(pl.when(condition).then(value).otherwise(0))
        return self.reduce_mentions(values.to_series().to_numpy())

    def compute_features(self, heads: IndexArray, tails: IndexArray) -> Columns:
        return {name: get_values(matrix, heads, tails) for name, matrix in self._matrices.items()} | {
            "head_in_tail_name": get_values(self.in_name, tails, heads),
            "head_early_in_tail_definition": get_values(self.in_definition, tails, heads),
        }


class WordUsageFeatures:
    """How often the head's words, and the words around a mention of the tail, accompany such a link."""

    def __init__(
        self, texts: TermTexts, mention_features: MentionFeatures, links: RelationLinks, other: RelationLinks
    ) -> None:
        """`other` are the links of all other relations."""
        self._texts, self._mention_features = texts, mention_features
        self._links, self._other_links = links, other
        self._label_means = normalize_rows(texts.weighted_labels, 1)
        is_linked = (links.hierarchy.parent_counts + links.answer_counts > 0).astype(np.float32)
        self._is_linked = is_linked
        # [tail, word]: the fraction of the terms with the word that have the tail as an answer.
        label_scales = 1 / (is_linked @ texts.labels + 1)
        self._direct_rates = scale_columns(links.heads @ texts.labels, label_scales)
        self._implied_rates = scale_columns(links.implied_heads @ texts.labels, label_scales)
        self._text_rates = scale_columns(
            links.implied_heads @ texts.all_words, 1 / (is_linked @ texts.all_words + _PRIOR_COUNT)
        )
        self._noun_rates = {
            f"{prefix}{name}_noun_rate": (
                nouns,
                scale_columns(heads @ nouns, 1 / (is_linked @ nouns + _PRIOR_COUNT)),
            )
            for prefix, heads in (("", links.heads), ("implied_", links.implied_heads))
            for name, nouns in (("name", texts.name_nouns), ("genus", texts.genus_nouns))
        }
        # [tail, word]: the fraction of the tail's heads that have the word, if most of them have it.
        fractions = scale_rows(links.heads @ texts.all_words, 1 / (links.head_counts + 1))
        self._word_fractions = fractions
        self._expected_words = scale_columns(csr_array(fractions.multiply(fractions > 0.5)), texts.idf)
        self._expected_weights = self._expected_words.sum(1)
        # A head whose text already names its answer is unlikely to need a more specific one.
        mentions = {"name": mention_features.in_name, "definition": mention_features.in_definition}
        self._present_mentions = {
            f"present_answer_in_head_{name}": matrix.multiply(links.answers).max(1).toarray()
            for name, matrix in mentions.items()
        }

    def compute_features(self, heads: IndexArray, tails: IndexArray) -> Columns:
        texts = self._texts
        expected_weight = dot_rows(self._expected_words, tails, texts.all_words, heads)
        return (
            {name: values[heads] for name, values in self._present_mentions.items()}
            | {
                "mean_label_word_rate": dot_rows(self._label_means, heads, self._direct_rates, tails),
                "max_label_word_rate": multiply_rows(texts.labels, heads, self._direct_rates, tails)[1],
                "mean_implied_label_word_rate": dot_rows(
                    self._label_means, heads, self._implied_rates, tails
                ),
                "max_implied_label_word_rate": multiply_rows(texts.labels, heads, self._implied_rates, tails)[
                    1
                ],
                "max_implied_text_word_rate": multiply_rows(texts.all_words, heads, self._text_rates, tails)[
                    1
                ],
                "mean_label_word_fraction": dot_rows(self._label_means, heads, self._word_fractions, tails),
                "genus_above_tail": multiply_rows(
                    self._mention_features.in_genus, heads, self._links.hierarchy.proximities, tails
                )[1],
                "expected_weight_in_head_text": expected_weight,
                "expected_weight_not_in_head_text": _round(self._expected_weights[tails] - expected_weight),
            }
            | {
                name: multiply_rows(nouns, heads, rates, tails)[1]
                for name, (nouns, rates) in self._noun_rates.items()
            }
            | {name: get_values(rates, heads, tails) - 1 for name, rates in self._context_rates.items()}
        )

    @cached_property
    def _context_rates(self) -> dict[str, csr_array]:
        """For each context, [head, tail]: 1 + the fraction of the mentions in it that are implied links."""
        heads, tails = (self._texts.mentions[end].to_numpy() for end in ("head", "tail"))
        is_link = get_values(self._links.implied_answers, heads, tails)
        is_other_link = get_values(self._other_links.answers, heads, tails)
        is_counted = self._is_linked[heads] * self._is_linked[tails]
        matrices = {}
        for name, contexts in self._mention_features.contexts.items():
            counts = np.bincount(contexts, is_counted) + _PRIOR_COUNT
            for prefix, mask in (
                ("link_rate_of", is_link),
                ("link_rate_of_other_relations_by", is_other_link),
            ):
                rates = np.bincount(contexts, mask) / counts
                matrices[f"{prefix}_{name}"] = self._mention_features.reduce_mentions(1 + rates[contexts])
        return matrices


def _round(values: Array) -> Array:
    """Remove the rounding error of a difference, which a tree could otherwise split on."""
    return values.round(3)
