"""The features that depend only on a link and the graph, and candidates from text and hierarchy."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

from kgbf2.graph.vocabulary import IndexArray
from kgbf2.models.metadata import ModelMetadata
from kgbf2.reranking.edits.analogy_features import AnalogyFeatures, ContrastCounts, compute_patterns
from kgbf2.reranking.edits.label_features import Columns, LabelFeatures, MentionFeatures, WordUsageFeatures
from kgbf2.reranking.edits.links import Hierarchy, RelationLinks
from kgbf2.reranking.edits.neighbor_features import (
    DenseTextSpace,
    NeighborFeatures,
    ProjectionFeatures,
    SparseTextSpace,
    TextSpace,
    compute_votes,
)
from kgbf2.reranking.edits.sparse import normalize_rows, rank_entries, scale_columns, transpose, truncate_rows
from kgbf2.reranking.edits.structure_features import AnswerFeatures, HierarchyFeatures
from kgbf2.reranking.edits.texts import TermTexts
from kgbf2.reranking.edits.tokens import TermTokens
from kgbf2.reranking.features.protocol import FeatureContext
from kgbf2.utils.caching import cached_property

_FeatureGroups = list[tuple[str, Callable[[IndexArray, IndexArray], Columns]]]
"""The prefix of each group's feature names, and the function of (heads, tails) that computes the group."""

_MAX_PROPOSED_LINKS = 100
"""The links of one entity that proposals follow. Without a limit, a hub would make bulk runs quadratic."""


class TextIndex:
    """The state that depends on the entities but not on the facts. Edited copies of a graph share it."""

    def __init__(self, metadata: ModelMetadata, tokens: TermTokens | None = None) -> None:
        text_features, is_term = metadata.text_features, ~metadata.entities["text_only"].to_numpy()
        assert text_features is not None
        self.texts = TermTexts(metadata.entities, tokens)
        self.mention_features = MentionFeatures(self.texts)
        self.spaces: dict[str, TextSpace] = {
            "word": SparseTextSpace(text_features.matrix, is_term),
            "trigram": SparseTextSpace(self.texts.trigrams, is_term),
            "bigram": SparseTextSpace(self.texts.bigrams, is_term),
        }
        if text_features.encodings is not None:
            self.spaces["encoding"] = DenseTextSpace(text_features.encodings.numpy(), is_term)


class PairFeatures:
    """Computes named features of (head, relation, tail) from `text_index` and the facts of `context`."""

    def __init__(self, context: FeatureContext, text_index: TextIndex) -> None:
        self._vocabulary = vocabulary = context.metadata.vocabulary
        self._text_index = text_index
        self._facts = vocabulary.add_symmetric_triples(
            context.facts[~context.metadata.is_text(context.facts)]
        )
        self._is_hierarchical = vocabulary.is_hierarchical[self._facts[:, 1]]
        self.hierarchy = Hierarchy(self._facts[self._is_hierarchical][:, ::2], len(vocabulary.entity_ids))
        self.is_linked = np.isin(np.arange(len(vocabulary.entity_ids)), self._facts[:, ::2])
        """[entity]: whether it has any fact outside text relations. A new term has none."""
        # Queries arrive grouped by relation, and each relation's matrices are as large as the graph.
        self._get_links = lru_cache(2)(self._build_links)
        self._get_groups = lru_cache(2)(self._build_groups)
        self._get_proposal_matrices = lru_cache(2)(self._build_proposal_matrices)

    def compute_features(self, heads: IndexArray, relation: int, tails: IndexArray) -> Columns:
        """Return the features of each pair for the forward `relation`. Sort the pairs by tail for speed."""
        return {
            f"{prefix}{name}": values
            for prefix, compute_group in self._get_groups(relation)
            for name, values in compute_group(heads, tails).items()
        }

    def propose_candidates(self, anchors: IndexArray, relation: int) -> tuple[IndexArray, IndexArray]:
        """Return rows into `anchors`, and a candidate answer to the directed `relation` for each row.

        The sources are the anchor's text neighbors, their answers, mentioned terms, and the children of its
        present answers. For the children of a term, the last source is the siblings of its neighbors. The
        result is ordered by the rank within a source, and may repeat a pair.
        """
        answers, mentions = self._get_proposal_matrices(relation)
        spaces = self._text_index.spaces.values()
        first, *others = (compute_votes(space.find_neighbors(anchors)) for space in spaces)
        votes = sum(others, first)
        inverse_index = relation - len(self._vocabulary.relations)
        if inverse_index >= 0 and self._vocabulary.is_hierarchical[inverse_index]:
            refinements = votes @ self.hierarchy.parents @ normalize_rows(self._proposed_children, 2)
        else:
            refinements = answers[anchors] @ self._proposed_children
            refinements = refinements + 1000 * refinements.multiply(votes + votes @ answers)
        sources = votes, votes @ answers, mentions[anchors], csr_array(refinements)
        rows, candidates, ranks = map(np.concatenate, zip(*map(rank_entries, sources), strict=True))
        order = np.argsort(ranks, kind="stable")
        return rows[order], candidates[order]

    def find_analogous_links(self, head: int, relation: int, tail: int) -> IndexArray:
        """Return facts [k, 2] of the forward `relation` that resemble the link from `head` to `tail`.

        First come those with the same difference of labels, then those from the head's nearest text neighbors
        to the same tail.
        """
        texts, pairs = self._text_index.texts, self._get_links(relation).pairs
        pairs = pairs[(pairs != [head, tail]).any(1)]
        pattern = compute_patterns(texts, np.array([head]), np.array([tail]))
        has_pattern = compute_patterns(texts, pairs[:, 0], pairs[:, 1]) == pattern
        has_pattern &= (texts.label_lengths[pairs] > 0).all(1)
        cosines = self._text_index.spaces["word"].find_neighbors(np.array([head])).toarray()[0]
        similar = pairs[~has_pattern & (pairs[:, 1] == tail) & (cosines[pairs[:, 0]] > 0)]
        return np.concatenate([pairs[has_pattern], similar[np.argsort(-cosines[similar[:, 0]])]])

    def _build_links(self, relation: int) -> RelationLinks:
        return RelationLinks(self._facts[self._facts[:, 1] == relation][:, ::2], self.hierarchy)

    def _build_groups(self, relation: int) -> _FeatureGroups:
        index, links = self._text_index, self._get_links(relation)
        other = RelationLinks(self._facts[self._facts[:, 1] != relation][:, ::2], self.hierarchy)
        groups: _FeatureGroups = [
            *self._shared_groups,
            ("usage.", WordUsageFeatures(index.texts, index.mention_features, links, other).compute_features),
            ("analogy.", AnalogyFeatures(index.texts, links, self._contrasts).compute_features),
            ("structure.", AnswerFeatures(links, other).compute_features),
            *(
                (f"neighbor.{name}_", NeighborFeatures(space, links).compute_features)
                for name, space in index.spaces.items()
            ),
        ]
        if space := index.spaces.get("encoding"):
            groups.append(("neighbor.encoding_", ProjectionFeatures(space.vectors, links).compute_features))
        return groups

    def _build_proposal_matrices(self, relation: int) -> tuple[csr_array, csr_array]:
        """Return the answers and the mentions [anchor, candidate] in the direction of `relation`."""
        relation_count, features = len(self._vocabulary.relations), self._text_index.mention_features
        links = self._get_links(relation % relation_count)
        mentions = features.in_name + 2 * features.in_definition
        if relation >= relation_count:
            return truncate_rows(links.heads, _MAX_PROPOSED_LINKS), transpose(mentions)
        weights = self._text_index.texts.label_weights + 1
        return truncate_rows(links.answers, _MAX_PROPOSED_LINKS), scale_columns(mentions, weights)

    @cached_property
    def _proposed_children(self) -> csr_array:
        """[parent, child]: the children that have the most children of their own."""
        children = scale_columns(self.hierarchy.children, np.log(2 + self.hierarchy.child_counts))
        return truncate_rows(children, _MAX_PROPOSED_LINKS)

    @cached_property
    def _contrasts(self) -> ContrastCounts:
        return ContrastCounts(self._text_index.texts, self.hierarchy)

    @cached_property
    def _shared_groups(self) -> _FeatureGroups:
        other_facts = self._facts[~self._is_hierarchical]
        return [
            ("label.", LabelFeatures(self._text_index.texts, self.hierarchy).compute_features),
            ("mention.", self._text_index.mention_features.compute_features),
            ("structure.", HierarchyFeatures(self.hierarchy, other_facts).compute_features),
        ]
