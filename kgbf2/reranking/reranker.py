"""A ranker that reorders a model's top candidates with a network or trees over their features."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from kgbf2.graph.type_constraints import TypeConstraints
from kgbf2.graph.vocabulary import IndexArray
from kgbf2.models.ranker import Ranker
from kgbf2.nn.ranking import select_top_k
from kgbf2.reranking.candidates import CandidateFeatures, CandidateGenerator

KNOWN_FACT_BONUS = 50.0
"""Added to the score of a training fact."""
_UNLISTED_PENALTY = 1000
"""Subtracted from the model's score of an entity outside the candidate list."""
_TYPE_PENALTY = 10.0
"""Subtracted from the logit of a link with an excluded type, which the network never sees in training."""


@dataclass(frozen=True, kw_only=True)
class Reranker(Ranker):
    """Scores are logits. `calibration` is the slope and intercept that turn them into probabilities."""

    candidate_generator: CandidateGenerator
    network: Callable[[Tensor, Tensor], Tensor]
    """Maps features [query, candidate, feature] and relations [query] to logits [query, candidate]."""
    calibration: tuple[float, float]

    def score_all_entities(self, anchors: Tensor, relation: int) -> Tensor:
        """Return [anchor, entity], ranking known facts, then the candidates, then the rest by score."""
        if not self.model.catalogue.is_predicted[relation]:
            return super().score_all_entities(anchors, relation)
        generator = self.candidate_generator
        model_scores = generator.score_new_answers(anchors, relation)
        batch = generator.generate_candidates(anchors, relation, scores=model_scores)
        scores = model_scores.float().sub_(_UNLISTED_PENALTY)
        scores.scatter_reduce_(1, batch.candidates, self._compute_logits(batch, anchors, relation), "amax")
        known_cells = generator.known_answers.find_answers(anchors, torch.full_like(anchors, relation))
        scores[known_cells] = KNOWN_FACT_BONUS
        return scores

    def find_top_k(
        self, anchors: Tensor, relation: int, count: int, allowed: Tensor
    ) -> tuple[Tensor, Tensor]:
        generator = self.candidate_generator
        scores = extra_candidates = None
        is_listable = self.to_tensor(generator.feature_set.context.get_answer_mask(relation))
        # The candidate list may hold too few allowed entities, so add the model's top allowed ones.
        if count > generator.model_candidate_count or not _covers_most(allowed, is_listable):
            scores = generator.score_new_answers(anchors, relation)
            extra_scores, extra_candidates = select_top_k(
                scores + torch.where(allowed, 0, -torch.inf).to(scores.dtype),  # Faster than `masked_fill`.
                max(count, generator.model_candidate_count // 2),
            )
            extra_candidates.masked_fill_(extra_scores == -torch.inf, -1)
        batch = generator.generate_candidates(anchors, relation, extra_candidates, scores)
        return self._select_top_candidates(batch, anchors, relation, count, allowed[batch.candidates])

    def rank_candidates(
        self, anchors: Tensor, relation: int, count: int, candidates: Tensor
    ) -> tuple[Tensor, Tensor]:
        generator = self.candidate_generator
        known_rows, answers = generator.known_answers.find_answers(
            anchors, torch.full_like(anchors, relation)
        )
        rows = torch.arange(len(anchors), device=anchors.device)[:, None]
        is_excluded = torch.isin((rows << 32) + candidates, (known_rows << 32) + answers) | (candidates < 0)
        # Move the known answers and the padding to the end of each row.
        new_answers = candidates.masked_fill(is_excluded, -1).gather(
            1, is_excluded.argsort(dim=1, stable=True)
        )
        extra_candidates = (
            new_answers[:, generator.model_candidate_count : count]
            if count > generator.model_candidate_count
            else None
        )
        batch = generator.complete_candidates(
            anchors, relation, new_answers[:, : generator.model_candidate_count], extra_candidates
        )
        return self._select_top_candidates(batch, anchors, relation, count, batch.mask)

    def supports_approximate_search(self, allowed: Tensor) -> bool:
        """Return whether `allowed` covers 90% of the terms, from which the candidate lists are drawn."""
        return _covers_most(allowed, self.to_tensor(self.candidate_generator.feature_set.context.is_term))

    def score_triples(self, triples: IndexArray) -> Tensor:
        features = self.candidate_generator.compute_triple_features(triples)
        logits: Tensor = self.network(features[:, None], self.to_tensor(triples[:, 1]))
        is_violated = self.to_tensor(self._type_constraints.is_violated(triples))
        return (
            logits[:, 0]
            + KNOWN_FACT_BONUS * self.candidate_generator.is_known(triples)
            - _TYPE_PENALTY * is_violated
        )

    def compute_probabilities(self, scores: Tensor) -> Tensor:
        """Return the calibrated probabilities of `scores`."""
        slope, intercept = self.calibration
        return torch.sigmoid(slope * scores + intercept)

    @property
    def _type_constraints(self) -> TypeConstraints:
        return self.candidate_generator.feature_set.context.type_constraints

    def _select_top_candidates(
        self, batch: CandidateFeatures, anchors: Tensor, relation: int, count: int, allowed: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the logits and indices of the top `count` among the `allowed` cells [anchor, column]."""
        logits = self._compute_logits(batch, anchors, relation).masked_fill_(~allowed, -torch.inf)
        # An extra candidate may also be in the candidate list. Sort by index to mask the duplicates.
        candidates, order = batch.candidates.masked_fill(~batch.mask, -1).sort()
        logits = logits.gather(1, order)
        logits[:, 1:].masked_fill_(candidates.diff() == 0, -torch.inf)
        logits, columns = logits.topk(min(count, logits.shape[1]))
        return logits, candidates.gather(1, columns).clamp_(min=0)

    def _compute_logits(self, batch: CandidateFeatures, anchors: Tensor, relation: int) -> Tensor:
        logits: Tensor = self.network(batch.features, batch.candidates.new_full((1,), relation))
        is_allowed = self.to_tensor(self._type_constraints.get_answer_mask(relation))[batch.candidates]
        is_allowed &= self.to_tensor(self._type_constraints.get_anchor_mask(relation))[anchors, None]
        return (logits - _TYPE_PENALTY * ~is_allowed).masked_fill_(~batch.mask, -torch.inf)


def _covers_most(mask: Tensor, reference: Tensor) -> bool:
    """Return whether `mask` has at least 90% of the entities in the mask `reference`."""
    return bool((mask & reference).sum() >= 0.9 * reference.sum())
