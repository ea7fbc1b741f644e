"""Six of PyKEEN's score functions, factorized so that scoring many candidates is one matrix product.

PyKEEN broadcasts each query against each candidate, and copies a relation's matrix for each triple. Here an
anchor and a relation are first combined into a query vector. The scores are the same.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from pykeen.models import NTN, RESCAL, ComplEx, DistMult, ERModel, RotatE, TransE
from torch import Tensor

from kgbf2.nn.batches import find_relation_runs
from kgbf2.nn.devices import compute_dot_products

Network: TypeAlias = ERModel[Any, Any, Any]
"""A PyKEEN model, as distinct from a kgbf2 `Model`."""


@dataclass(frozen=True)
class FactorizedScoreFunction:
    transform_anchors: Callable[..., Tensor]
    """Maps anchors [n, dim], whether they are tails, and one relation's parameters to queries [n, q]."""
    score_candidates: Callable[[Any, Tensor, Tensor], Tensor]
    """Maps the interaction, queries [..., n, q] and candidates [..., m, dim] to scores [..., n, m]."""

    def compute_queries(
        self, network: Network, anchors: Tensor, sorted_relations: Tensor, *, backwards: bool
    ) -> Tensor:
        """Return queries [n, q] for `anchors` [n, dim], which are tails if `backwards` is set."""
        relations, run_lengths = find_relation_runs(sorted_relations)
        parameters = (table(relations).unbind() for table in network.relation_representations)
        runs = zip(anchors.split(run_lengths), *parameters, strict=True)
        return torch.cat([self.transform_anchors(run, backwards, *relation) for run, *relation in runs])


def get_entity_embeddings(network: Network) -> Tensor:
    """Return the detached table [entity, dim], in which a complex number is two adjacent columns."""
    table: Tensor = next(network.entity_representations[0].parameters()).detach()
    return table


def _translate_anchors(anchors: Tensor, backwards: bool, translation: Tensor) -> Tensor:
    return anchors - translation if backwards else anchors + translation


def _scale_anchors(anchors: Tensor, backwards: bool, scales: Tensor) -> Tensor:
    return anchors * scales


def _rotate_anchors(anchors: Tensor, backwards: bool, rotation: Tensor) -> Tensor:
    complex_anchors = torch.view_as_complex(anchors.unflatten(1, (-1, 2)))
    return torch.view_as_real(complex_anchors * (rotation.conj() if backwards else rotation)).flatten(1)


def _multiply_anchors(anchors: Tensor, backwards: bool, matrix: Tensor) -> Tensor:
    return anchors @ (matrix.T if backwards else matrix)


def _compute_ntn_queries(
    anchors: Tensor,
    backwards: bool,
    bilinear: Tensor,
    anchor_weights: Tensor,
    candidate_weights: Tensor,
    bias: Tensor,
    slice_weights: Tensor,
) -> Tensor:
    """Return [n, slice · (dim + 2)]: each slice's slope and offset in the candidate, and its weight."""
    if backwards:
        bilinear, anchor_weights, candidate_weights = bilinear.mT, candidate_weights, anchor_weights
    slopes = torch.einsum("nd,kde->nke", anchors, bilinear) + candidate_weights
    offsets = torch.addmm(bias, anchors, anchor_weights.T)
    return torch.cat([slopes, offsets[..., None], slice_weights.expand_as(offsets)[..., None]], 2).flatten(1)


def _score_by_dot_product(interaction: Any, queries: Tensor, candidates: Tensor) -> Tensor:
    return compute_dot_products(queries, candidates) if candidates.dim() == 2 else queries @ candidates.mT


def _score_by_distance(interaction: Any, queries: Tensor, candidates: Tensor) -> Tensor:
    if interaction.p != 2 or candidates.dim() > 2 or queries.requires_grad:
        return -torch.cdist(queries, candidates, p=interaction.p)
    # Equal to cdist, but allocates one [n, m] matrix instead of three.
    query_squares, candidate_squares = (
        torch.linalg.vector_norm(rows, dim=1).square_() for rows in (queries, candidates)
    )
    squares = (
        compute_dot_products(-2 * queries, candidates).add_(query_squares[:, None]).add_(candidate_squares)
    )
    return squares.clamp_(min=0).sqrt_().neg_()


def _score_ntn_slices(interaction: Any, queries: Tensor, candidates: Tensor) -> Tensor:
    slices = queries.unflatten(-1, (-1, candidates.shape[-1] + 2)).unbind(-2)
    scores = [
        interaction.activation((query[..., :-2] @ candidates.mT).add_(query[..., -2:-1])) * query[..., -1:]
        for query in slices
    ]
    total: Tensor = sum(scores[1:], scores[0])
    return total


SCORE_FUNCTIONS: dict[type, FactorizedScoreFunction] = {
    TransE: FactorizedScoreFunction(_translate_anchors, _score_by_distance),
    RotatE: FactorizedScoreFunction(_rotate_anchors, _score_by_distance),
    DistMult: FactorizedScoreFunction(_scale_anchors, _score_by_dot_product),
    ComplEx: FactorizedScoreFunction(_rotate_anchors, _score_by_dot_product),
    RESCAL: FactorizedScoreFunction(_multiply_anchors, _score_by_dot_product),
    NTN: FactorizedScoreFunction(_compute_ntn_queries, _score_ntn_slices),
}
