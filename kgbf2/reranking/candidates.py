"""Candidate generation: a list of likely answers for each query, with the reranker's input features."""

from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn.functional import pad

from kgbf2.graph.vocabulary import MISSING_INDEX, BoolArray, IndexArray, isin_rows
from kgbf2.models.protocol import Model, SubsetScorer
from kgbf2.models.ranker import Ranker, iter_relation_batches
from kgbf2.nn.ranking import AnswerIndex, find_subset_columns, select_top_k
from kgbf2.reranking.feature_set import FeatureSet
from kgbf2.utils.caching import cached_property
from kgbf2.utils.progress import ProgressCallback

PATH_CANDIDATE_COUNT = 20
"""The number of candidates that come from path rules."""
_PROPOSAL_COUNT = 40
"""The number of candidates that come from the other providers, if there are any that propose some."""
_MAX_TRIPLES_PER_QUERY = 128
"""When given triples are scored, up to this many with the same query share one candidate list."""
_MIN_SUBSET_ANCHORS, _MAX_SUBSET_FRACTION = 32, 0.9
_EXCLUDED_TYPE_PENALTY = 100
"""Subtracted from the model's score of an entity whose type does not answer the relation."""


@dataclass(frozen=True)
class CandidateFeatures:
    candidates: Tensor
    """[anchor, column]: path proposals, the model's top answers, other proposals, and extra candidates."""
    mask: Tensor
    """[anchor, column]: false for padding."""
    features: Tensor
    """[anchor, column, feature]: the rank features, then `Model.signals`, then the providers' features."""


@dataclass(frozen=True)
class CandidateGenerator:
    """Builds candidate lists. A candidate's features do not depend on the extra candidates requested."""

    model: Model
    feature_set: FeatureSet
    model_candidate_count: ClassVar[int] = 100
    """The number of candidates that come from the model's scores."""

    @cached_property
    def known_answers(self) -> AnswerIndex:
        return AnswerIndex(self._base_ranker.to_tensor(self.feature_set.context.directed_facts))

    @cached_property
    def _base_ranker(self) -> Ranker:
        return Ranker(self.model)

    def score_new_answers(self, anchors: Tensor, relation: int) -> Tensor:
        """Return low-precision scores [anchor, entity], with −∞ for known answers and text-only nodes.

        The entities of excluded types rank last.
        """
        scores = self._base_ranker.mask_text_nodes(self.model.scores(anchors, relation, rough=True), relation)
        if not (is_allowed := self.feature_set.context.type_constraints.get_answer_mask(relation)).all():
            scores -= _EXCLUDED_TYPE_PENALTY * self._base_ranker.to_tensor(~is_allowed).to(scores.dtype)
        scores[self.known_answers.find_answers(anchors, torch.full_like(anchors, relation))] = -torch.inf
        return scores

    def generate_candidates(
        self,
        anchors: Tensor,
        relation: int,
        extra_candidates: Tensor | None = None,
        scores: Tensor | None = None,
    ) -> CandidateFeatures:
        """Build the candidate lists. Pass the `scores` of `score_new_answers` if they are at hand."""
        if scores is not None:
            top_answers = self._select_top_answers(scores)
        elif (entities := self._find_scored_subset(len(anchors), relation)) is not None:
            top_answers = self._search_subset(anchors, relation, entities)
        else:
            top_answers = self._select_top_answers(self.score_new_answers(anchors, relation))
        return self.complete_candidates(anchors, relation, top_answers, extra_candidates)

    def complete_candidates(
        self, anchors: Tensor, relation: int, top_answers: Tensor, extra_candidates: Tensor | None
    ) -> CandidateFeatures:
        """Add path proposals and features to `top_answers` and `extra_candidates`, both padded with −1."""
        top_array, is_allowed = top_answers.cpu().numpy(), self.feature_set.context.get_answer_mask(relation)
        top_array = np.where(is_allowed[top_array], top_array, MISSING_INDEX)
        path_columns = np.full((len(anchors), PATH_CANDIDATE_COUNT), MISSING_INDEX)
        proposals = self._select_proposals(anchors, relation, top_array, is_allowed)
        candidate_array = np.concatenate([path_columns, top_array, proposals], 1)
        list_size = candidate_array.shape[1]
        if extra_candidates is not None:
            candidate_array = np.concatenate([candidate_array, extra_candidates.cpu().numpy()], 1)
        provider_features = self.feature_set.compute_features(
            anchors.cpu().numpy(), relation, candidate_array, PATH_CANDIDATE_COUNT, list_size
        )
        candidates = self._base_ranker.to_tensor(candidate_array)
        mask, candidates = candidates >= 0, candidates.clamp(min=0)
        model_features = self.model.signals(anchors, relation, candidates)
        blocks = [
            _compute_rank_features(model_features[..., 0], mask, list_size),
            model_features,
            self._base_ranker.to_tensor(provider_features),
        ]
        return CandidateFeatures(candidates, mask, torch.cat(blocks, 2))

    def compute_query_features(
        self,
        queries: IndexArray,
        extra_candidates: IndexArray | None = None,
        advance: ProgressCallback | None = None,
    ) -> tuple[Tensor, IndexArray]:
        """Return features [query, column, feature] and candidates [query, column] for `queries` [query, 2].

        A query is an anchor and a relation. If `extra_candidates` is given, only its columns are returned.
        """
        to_tensor = self._base_ranker.to_tensor
        columns = slice(None if extra_candidates is None else -extra_candidates.shape[1], None)
        features, candidates = torch.empty(0), np.empty(0, np.int64)
        for relation, rows in iter_relation_batches(self.model, queries[:, 1]):
            anchors = to_tensor(queries[rows, 0])
            extras = None if extra_candidates is None else to_tensor(extra_candidates[rows])
            batch = self.generate_candidates(anchors, relation, extras)
            # Allocate once: small chunks retained between large temporaries would fragment the heap.
            if not len(features):
                features = batch.features.new_empty(len(queries), *batch.features[0, columns].shape)
                candidates = np.empty(features.shape[:2], np.int64)
            features[rows] = batch.features[:, columns]
            padded_candidates = batch.candidates.masked_fill(~batch.mask, MISSING_INDEX)
            candidates[rows] = padded_candidates[:, columns].cpu().numpy()
            if advance:
                advance(len(rows))
        return features, candidates

    def compute_triple_features(self, triples: IndexArray) -> Tensor:
        """Return [triple, feature] for each tail as an answer to its head and relation."""
        order = np.lexsort((triples[:, 0], triples[:, 1]))
        query_keys = (triples[order, 1] << 32) + triples[order, 0]
        positions = np.arange(len(order)) - np.searchsorted(query_keys, query_keys)
        width = min(2 * len(order) // max((positions == 0).sum(), 1) + 2, _MAX_TRIPLES_PER_QUERY)
        columns = positions % width
        rows, queries = np.cumsum(columns == 0) - 1, triples[order[columns == 0], :2]
        tails = np.full((len(queries), width), -1)
        tails[rows, columns] = triples[order, 2]
        features, _ = self.compute_query_features(queries, tails)
        return features[rows, columns][np.argsort(order)]

    def compute_bidirectional_features(self, triples: IndexArray) -> Tensor:
        """Return [triple, 1, 2 · feature]: the features of each triple, then those of its inverse."""
        inverse_triples = self.model.catalogue.vocabulary.invert_triples(triples)
        directions = [self.compute_triple_features(triples), self.compute_triple_features(inverse_triples)]
        return torch.cat(directions, 1)[:, None]

    def is_known(self, triples: IndexArray) -> Tensor:
        """Return a mask of the `triples` that are training facts, in any direction."""
        return self._base_ranker.to_tensor(isin_rows(triples, self.feature_set.context.directed_facts))

    def _select_top_answers(self, scores: Tensor) -> Tensor:
        """Return the top columns of each row of `scores`, with −1 for those whose score is −∞."""
        top_scores, columns = select_top_k(scores, self.model_candidate_count)
        return columns.masked_fill(top_scores == -torch.inf, -1)

    def _search_subset(self, anchors: Tensor, relation: int, entities: Tensor) -> Tensor:
        """Return the top new answers among `entities`, padded with −1 to the width for all entities."""
        scores = cast(SubsetScorer, self.model).score_subset(anchors, relation, entities)
        rows, answers = self.known_answers.find_answers(anchors, torch.full_like(anchors, relation))
        indices, known_columns = find_subset_columns(entities, answers)
        scores[rows[indices], known_columns] = -torch.inf
        columns = self._select_top_answers(scores)
        width = min(self.model_candidate_count, len(self.model.catalogue.entities))
        return pad(entities[columns].masked_fill(columns < 0, -1), (0, width - columns.shape[1]), value=-1)

    def _find_scored_subset(self, anchor_count: int, relation: int) -> Tensor | None:
        """Return the entities that may answer `relation`, or None if scoring all entities is as fast."""
        if anchor_count < _MIN_SUBSET_ANCHORS or not isinstance(self.model, SubsetScorer):
            return None
        is_allowed = self.feature_set.context.get_answer_mask(relation)
        entities = np.flatnonzero(is_allowed)
        is_small = 0 < len(entities) < _MAX_SUBSET_FRACTION * len(is_allowed)
        return self._base_ranker.to_tensor(entities) if is_small else None

    def _select_proposals(
        self, anchors: Tensor, relation: int, listed: IndexArray, is_allowed: BoolArray
    ) -> IndexArray:
        """Return [anchor, column]: the first allowed proposals that are neither known nor `listed`."""
        proposals = self.feature_set.propose_candidates(anchors.cpu().numpy(), relation)
        if not proposals.shape[1]:
            return proposals
        known_rows, answers = self.known_answers.find_answers(anchors, torch.full_like(anchors, relation))
        row_keys = np.arange(len(anchors))[:, None] << 32
        keys = [((known_rows << 32) + answers).cpu().numpy(), row_keys + listed, row_keys + proposals]
        is_first = pl.Series(np.concatenate(keys, None)).is_first_distinct().to_numpy()
        is_selected = is_first[-proposals.size :].reshape(proposals.shape) & is_allowed[proposals]
        is_selected &= proposals >= 0
        order = np.argsort(~is_selected, axis=1, kind="stable")[:, :_PROPOSAL_COUNT]
        return np.take_along_axis(np.where(is_selected, proposals, MISSING_INDEX), order, 1)


def _compute_rank_features(scores: Tensor, mask: Tensor, list_size: int) -> Tensor:
    """Return [anchor, column, 3]: each score's log-softmax, margin to the top score, and log rank.

    All three are relative to the first `list_size` columns of `scores`.
    """
    sorted_scores = scores[:, :list_size].masked_fill(~mask[:, :list_size], -1e3).sort().values
    higher_counts = list_size - torch.searchsorted(sorted_scores, scores.contiguous() + 1e-4, right=True)
    log_softmax = scores - sorted_scores.logsumexp(1, keepdim=True)
    margin = scores - sorted_scores[:, -1:]
    return torch.stack([log_softmax, margin, higher_counts.log1p()], 2).clamp_(-50, 50)
