"""Features and candidates from the documents and sentences of the workspace's corpora.

The documents are anonymous indices here. They are not nodes of the graph, so they never reach a server or an
export.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from kgbf2.graph.schema import CO_OCCURRENCE
from kgbf2.graph.vocabulary import IndexArray
from kgbf2.models.protocol import Facts
from kgbf2.reranking.features.protocol import Array, FeatureContext
from kgbf2.reranking.features.similarity import CsrArrays, find_nearest_bags, select_rows, to_csr_arrays
from kgbf2.utils.caching import cached_property
from kgbf2.utils.jit import njit

_PROPOSAL_COUNT = 100
_MAX_KNOWN_ANSWERS, _MAX_DOCUMENTS_PER_ANSWER = 64, 1000
_PRODUCT_NAMES = (
    "count",
    "fraction",
    "prominence",
    "anchor_prominence",
    "lead",
    "candidate_lead",
    "specific",
)
"""Each is a product of a value of the anchor's mentions in a document and one of the candidate's.

A fraction is of all mentions of entities that could have the same role in the relation, and prominence is
relative to the most mentioned of those. A lead is a mention in the first sentence, which is often the title.
A specific mention is the fraction in a document that mentions none of the entity's children or grandchildren.
"""
_FEATURE_NAMES = (
    *(f"log_{name}_{aggregate}" for aggregate in ("sum", "max", "new_sum") for name in _PRODUCT_NAMES),
    "log_anchor_documents",
    "log_candidate_documents",
    "log_sentence_weight",
    "log_sentence_fraction",
)
"""A "new" sum is over the documents that mention none of the anchor's known answers."""


@dataclass(frozen=True)
class MentionFeatures:
    """How often, and how prominently, the same documents and sentences mention both entities."""

    context: FeatureContext
    mentions: IndexArray
    """[n, 4]: sorted rows, as in `FeatureContext.mentions`."""
    sentence_pairs: IndexArray
    sentence_weights: Array

    compared_features = ("log_fraction_sum", "log_prominence_new_sum", "log_sentence_weight")

    @classmethod
    def fit(cls, context: FeatureContext, facts: Facts, max_anchors: int, rng: np.random.Generator) -> Self:
        relation = context.metadata.vocabulary.relation_to_index.get(
            CO_OCCURRENCE, -2
        )  # -2 matches no triple.
        pairs = facts[(facts.triples[:, 1] == relation) & (facts.triples >= 0).all(1)]
        return cls(context, context.mentions, np.ascontiguousarray(pairs.triples[:, ::2]), pairs.weights)

    @property
    def feature_names(self) -> Sequence[str]:
        return _FEATURE_NAMES

    def propose_candidates(self, anchors: IndexArray, relation: int) -> IndexArray:
        bags, inverted_index = self._get_relation_data(relation)[3:]
        return np.asarray(find_nearest_bags(bags, inverted_index, anchors, _PROPOSAL_COUNT))

    def compute_features(self, anchors: IndexArray, relation: int, candidates: IndexArray) -> Array:
        anchor_values, candidate_values, answers = self._get_relation_data(relation)[:3]
        counts = self._counts
        products = _aggregate_products(
            to_csr_arrays(counts),
            counts.shape[1],
            anchor_values,
            candidate_values,
            answers,
            anchors,
            candidates,
        )
        all_anchors = np.broadcast_to(anchors[:, None], candidates.shape)
        weights = self._sentence_matrix[all_anchors.ravel(), candidates.ravel()].reshape(candidates.shape)
        columns = [
            np.log1p(np.diff(counts.indptr))[all_anchors],
            np.log1p(np.diff(counts.indptr))[candidates],
            np.log1p(weights),
            np.log(weights / self._sentence_totals[candidates] + 1e-3),
        ]
        products = np.log(products.reshape(*candidates.shape, -1) + 1e-2)
        return np.concatenate([products, np.stack(columns, 2)], 2, dtype=np.float32)

    def extend(self, context: FeatureContext) -> Self:
        return replace(self, context=context)

    def save(self) -> Mapping[str, Array]:
        return {"mentions": self.mentions, "pairs": self.sentence_pairs, "weights": self.sentence_weights}

    @classmethod
    def load(cls, context: FeatureContext, arrays: Mapping[str, Array]) -> Self:
        return cls(context, arrays["mentions"], arrays["pairs"], arrays["weights"])

    @cached_property
    def _counts(self) -> csr_array:
        """[entity, document], whose entries are in the order of `mentions`."""
        entities, documents, counts, _ = self.mentions.T
        shape = len(self.context.metadata.entities), documents.max(initial=0) + 1
        starts = np.searchsorted(entities, np.arange(shape[0] + 1))
        return csr_array((counts.astype(np.float32), documents.copy(), starts), shape)

    @cached_property
    def _is_specific(self) -> Array:
        """[mention]: whether its document mentions no child or grandchild of its entity."""
        parents = csr_array((self._counts.shape[0],) * 2, dtype=np.float32)
        for relation in np.flatnonzero(self.context.metadata.vocabulary.is_hierarchical).tolist():
            parents += self.context.build_relation_matrix(relation)
        below = parents.T @ self._counts
        below = (below + parents.T @ below).tocoo()
        keys = (below.row.astype(np.int64) << 32) + below.col
        return ~np.isin((self.mentions[:, 0] << 32) + self.mentions[:, 1], keys)

    @cached_property
    def _sentence_matrix(self) -> csr_array:
        matrix = csr_array((self.sentence_weights, self.sentence_pairs.T), (self._counts.shape[0],) * 2)
        return (matrix + matrix.T).tocsr().sorted_indices()

    @cached_property
    def _sentence_totals(self) -> Array:
        return np.asarray(self._sentence_matrix.sum(1).clip(1))

    @cached_property
    def _relation_cache(self) -> dict[int, tuple[Array, Array, CsrArrays, CsrArrays, CsrArrays]]:
        return {}

    def _get_relation_data(self, relation: int) -> tuple[Array, Array, CsrArrays, CsrArrays, CsrArrays]:
        """Return the arrays for the directed `relation`. Those of the last one are cached.

        They are the factors [mention, product] of anchors and of candidates, the relation's facts, and the
        fractions of anchors [entity, document] and of candidates [document, entity].
        """
        if cached := self._relation_cache.get(relation):
            return cached
        inverse = self.context.metadata.vocabulary.invert_relation(relation)
        ones, is_lead, counts = np.ones(len(self.mentions)), self.mentions[:, 3], self._counts
        fractions, prominences = self._compute_relative_counts(inverse)
        anchor_values = [
            ones,
            fractions,
            prominences,
            prominences,
            is_lead,
            prominences,
            fractions * self._is_specific,
        ]
        bags = csr_array((fractions, counts.indices, counts.indptr), counts.shape)
        fractions, prominences = self._compute_relative_counts(relation)
        candidate_values = [
            ones,
            fractions,
            prominences,
            ones,
            is_lead,
            is_lead,
            fractions * self._is_specific,
        ]
        postings = csr_array((fractions, counts.indices, counts.indptr), counts.shape)
        data = (
            np.stack(anchor_values, 1).astype(np.float32),
            np.stack(candidate_values, 1).astype(np.float32),
            to_csr_arrays(self.context.build_relation_matrix(relation)),
            to_csr_arrays(bags),
            to_csr_arrays(select_rows(postings, self.context.get_answer_mask(relation)).T.tocsr()),
        )
        self._relation_cache.clear()
        self._relation_cache[relation] = data
        return data

    def _compute_relative_counts(self, relation: int) -> tuple[Array, Array]:
        """Return each mention count over the sum and the maximum of its document's answers to `relation`."""
        entities, documents, counts, _ = self.mentions.T
        answer_counts = counts * self.context.get_answer_mask(relation)[entities]
        sums, maxima = np.zeros((2, self._counts.shape[1]), np.int64)
        np.add.at(sums, documents, answer_counts)
        np.maximum.at(maxima, documents, answer_counts)
        return counts / np.maximum(sums[documents], counts), counts / np.maximum(maxima[documents], counts)


@njit(cache=True, nogil=True)
def _aggregate_products(
    mentions: CsrArrays,
    document_count: int,
    anchor_values: Array,
    candidate_values: Array,
    answers: CsrArrays,
    anchors: Array,
    candidates: Array,
) -> Array:
    """Return [anchor, candidate, 3, product]: the sum, maximum and new sum over the shared documents."""
    starts, documents, _ = mentions
    out = np.zeros((len(anchors), candidates.shape[1], 3, anchor_values.shape[1]), np.float32)
    anchor_entries, last_explained = np.full(document_count, -1), np.full(document_count, -1)
    for query, anchor in enumerate(anchors):
        if starts[anchor] == starts[anchor + 1]:
            continue
        for entry in range(starts[anchor], starts[anchor + 1]):
            anchor_entries[documents[entry]] = entry
        for answer in answers[1][answers[0][anchor] : answers[0][anchor + 1]][:_MAX_KNOWN_ANSWERS]:
            for document in documents[starts[answer] : starts[answer + 1]][:_MAX_DOCUMENTS_PER_ANSWER]:
                last_explained[document] = query
        for column, candidate in enumerate(candidates[query]):
            for entry in range(starts[candidate], starts[candidate + 1]):
                anchor_entry = anchor_entries[documents[entry]]
                if anchor_entry >= 0:
                    is_new = last_explained[documents[entry]] != query
                    for product in range(out.shape[3]):
                        value = anchor_values[anchor_entry, product] * candidate_values[entry, product]
                        out[query, column, 0, product] += value
                        out[query, column, 1, product] = max(out[query, column, 1, product], value)
                        out[query, column, 2, product] += value * is_new
        for entry in range(starts[anchor], starts[anchor + 1]):
            anchor_entries[documents[entry]] = -1
    return out
