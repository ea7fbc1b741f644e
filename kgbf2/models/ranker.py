"""Scoring triples and finding top answers with a model."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from kgbf2.graph.vocabulary import IndexArray
from kgbf2.models.protocol import Model
from kgbf2.nn.ranking import get_query_batch_size, select_top_k
from kgbf2.utils.caching import cached_property

_GATHER_COST_RATIO = 100
"""Scoring one given candidate costs less than scoring this many entities in a matrix product."""


def iter_relation_batches(
    model: Model, relations: IndexArray, batch_size: int | None = None
) -> Iterator[tuple[int, IndexArray]]:
    """Yield (relation, indices into `relations`) for batches that share one relation.

    The default `batch_size` is small enough to score a batch against all of the model's entities. The two
    directions of a relation come in succession, because they share the reranker's cached matrices.
    """
    batch_size = batch_size or get_query_batch_size(len(model.catalogue.entities), model.device)
    directions, forward_relations = np.divmod(relations, len(model.catalogue.vocabulary.relations))
    order = np.lexsort((directions, forward_relations))
    for rows in np.split(order, np.flatnonzero(np.diff(relations[order])) + 1):
        for start in range(0, len(rows), batch_size):
            yield int(relations[rows[0]]), rows[start : start + batch_size]


@dataclass(frozen=True)
class Ranker:
    """Ranks entities by the model's raw scores. `Reranker` has the same interface."""

    model: Model
    low_precision: bool = False

    def to_tensor(self, array: np.ndarray) -> Tensor:
        """Copy `array` to the model's device."""
        return torch.tensor(np.ascontiguousarray(array), device=self.model.device)

    def score_all_entities(self, anchors: Tensor, relation: int) -> Tensor:
        """Return scores [anchor, entity], masked by `mask_text_nodes`."""
        return self.mask_text_nodes(self.model.scores(anchors, relation, rough=self.low_precision), relation)

    def find_top_k(
        self, anchors: Tensor, relation: int, count: int, allowed: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the scores and indices [anchor, count] of the top entities in the mask `allowed`.

        Rows are sorted by descending score, and padded with a score of −∞.
        """
        if len(entities := allowed.nonzero()[:, 0]) * _GATHER_COST_RATIO < len(allowed):
            candidates = pad(entities, (0, max(count - len(entities), 0)), value=-1)
            return self.rank_candidates(anchors, relation, count, candidates.expand(len(anchors), -1))
        penalties = torch.where(allowed, 0, -torch.inf)  # Adding them is faster than `masked_fill_`.
        return select_top_k(self.model.scores(anchors, relation).add_(penalties), count)

    def rank_candidates(
        self, anchors: Tensor, relation: int, count: int, candidates: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Like `find_top_k`, among `candidates` [anchor, k], approximately sorted and padded with −1."""
        scores = self.model.signals(anchors, relation, candidates.clamp(min=0))[..., 0]
        scores, columns = scores.masked_fill(candidates < 0, -torch.inf).topk(count)
        return scores, candidates.gather(1, columns).clamp_(min=0)

    def supports_approximate_search(self, allowed: Tensor) -> bool:
        """Return whether `rank_candidates` on the top `allowed` entities scores as `find_top_k` does."""
        return True

    def score_triples(self, triples: IndexArray) -> Tensor:
        """Return the score of each of `triples` [triple, 3]."""
        scores = torch.empty(len(triples), device=self.model.device)
        for relation, rows in iter_relation_batches(self.model, triples[:, 1]):
            anchors, candidates = self.to_tensor(triples[rows, 0]), self.to_tensor(triples[rows, 2:])
            scores[rows] = self.model.signals(anchors, relation, candidates)[:, 0, 0]
        return scores

    def compute_probabilities(self, scores: Tensor) -> Tensor:
        """Return NaN for each of `scores`, because raw scores are not calibrated."""
        return torch.full_like(scores, torch.nan)

    def mask_text_nodes(self, scores: Tensor, relation: int) -> Tensor:
        """Set `scores` [anchor, entity] to −∞ in place at text-only nodes, unless `relation` is text too."""
        if self._text_penalty is None or self.model.catalogue.vocabulary.get_relation_flags("text")[relation]:
            return scores
        return scores.add_(self._text_penalty.to(scores.dtype))

    @cached_property
    def _text_penalty(self) -> Tensor | None:
        text_only = self.model.catalogue.entities["text_only"]
        return torch.where(self.to_tensor(text_only.to_numpy()), -torch.inf, 0) if text_only.any() else None
