"""bf2's score function as a PyKEEN interaction, computed by the differentiable `kgbf2.nn.energy`."""

from collections.abc import Sequence
from typing import Any

import torch
from pykeen.nn.modules import Interaction
from pykeen.utils import upgrade_to_sequence
from torch import Tensor
from torch.nn.functional import pad

from kgbf2.models.bf2.settings import parse_config
from kgbf2.nn.batches import find_relation_runs
from kgbf2.nn.devices import compute_dot_products, get_fast_dtype
from kgbf2.nn.energy import compute_keys, compute_queries

EntityEmbeddings = Tensor | Sequence[Tensor]
"""One tensor [..., dim] if embeddings are tied. Otherwise two: the source and the target embeddings."""
_SOURCE, _TARGET = 0, -1


class BF2Interaction(Interaction[Any, Any, Any]):
    """β · cos([h W + b, 1], [t, 1]), for a relation's matrix W and translation b.

    With `reciprocal`, a relation has a second W and b from tail to head, and the score is the mean of both
    directions. Without `tied`, an entity has separate source and target embeddings. `energy` may also be
    `dot` or `frobenius`.

    >>> entity = torch.tensor([3.0, 4.0])
    >>> BF2Interaction(beta=2.0)(entity, (torch.eye(2), torch.zeros(2)), entity)
    tensor(2.)
    """

    def __init__(
        self,
        energy: str = "cosine",
        beta: float = 10.0,
        tied: bool = True,
        reciprocal: bool = False,
        half_precision: bool = False,
    ) -> None:
        super().__init__()
        # PyKEEN pickles models, so these attribute names are part of its saved files.
        self.settings = {"energy": energy, "beta": beta, "tied": tied, "reciprocal": reciprocal}
        self.form, self.beta = parse_config(self.settings).energy, beta
        self.half_precision = half_precision
        self.entity_shape = ("d",) * (1 if tied else 2)
        self.relation_shape = ("dd", "d") * (2 if reciprocal else 1)

    @property
    def dimensions(self) -> set[str]:
        return {"d"}  # PyKEEN would count "dd" as a second dimension.

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.settings.items())

    def forward(self, h: EntityEmbeddings, r: Sequence[Tensor], t: EntityEmbeddings) -> Tensor:
        batch_shape = r[1].shape[:-1]
        relations = [tensor.reshape(-1, *tensor.shape[len(batch_shape) :]) for tensor in r]
        relation_indices = torch.arange(batch_shape.numel(), device=r[1].device).view(batch_shape)
        return self.score_indexed(h, relations, relation_indices, t)

    def score_indexed(
        self, h: EntityEmbeddings, r: Sequence[Tensor], relation_indices: Tensor, t: EntityEmbeddings
    ) -> Tensor:
        """Like `forward`, with each relation listed once in `r` and selected by `relation_indices`."""
        directions = zip(self._build_operators(r), ((h, t), (t, h)), strict=False)
        scores = [
            torch.linalg.vecdot(
                self._compute_queries(sources, operators, relation_indices), self._compute_keys(targets)
            )
            for operators, (sources, targets) in directions
        ]
        return self.beta * torch.stack(scores).mean(0)

    def score_all_pairs(
        self,
        anchors: EntityEmbeddings,
        r: Sequence[Tensor],
        relation_indices: Tensor,
        candidates: EntityEmbeddings,
        *,
        predict_heads: bool,
    ) -> Tensor:
        """Return scores [anchor, candidate] by matrix products. With `predict_heads`, anchors are tails."""
        operators_by_direction = self._build_operators(r)
        scale, scores = self.beta / len(operators_by_direction), []
        for direction, operators in enumerate(operators_by_direction):
            if direction == predict_heads:
                queries = scale * self._compute_queries(anchors, operators, relation_indices)
                scores.append(compute_dot_products(queries, self._compute_keys(candidates)))
                continue
            # In this direction the candidates are the sources, so each operator transforms all of them.
            sources, keys = _to_homogeneous(candidates, _SOURCE), scale * self._compute_keys(anchors)
            direction_scores = keys.new_empty(len(keys), len(sources))
            for index, operator in enumerate(operators):
                queries, _ = compute_queries(self.form, sources, operator[None], [len(sources)])
                rows = relation_indices == index
                direction_scores[rows] = compute_dot_products(keys[rows], queries)
            scores.append(direction_scores)
        return sum(scores[1:], scores[0])

    def _build_operators(self, r: Sequence[Tensor]) -> list[Tensor]:
        """Return one tensor [relation, dim + 1, dim + 1] per direction."""
        dtype = get_fast_dtype(r[0].device) if self.half_precision else r[0].dtype
        return [build_affine_operators(*pair).to(dtype) for pair in zip(r[::2], r[1::2], strict=True)]

    def _compute_queries(
        self, entities: EntityEmbeddings, operators: Tensor, relation_indices: Tensor
    ) -> Tensor:
        """Apply `operators[relation_indices]` to `entities`, with one matrix product per relation."""
        sources = _to_homogeneous(entities, _SOURCE)
        batch_shape = torch.broadcast_shapes(sources.shape[:-1], relation_indices.shape)
        sources = sources.expand(*batch_shape, -1).reshape(-1, sources.shape[-1])
        sorted_indices, order = relation_indices.expand(batch_shape).flatten().sort(stable=True)
        relations, run_lengths = find_relation_runs(sorted_indices)
        queries, _ = compute_queries(self.form, sources[order], operators[relations], run_lengths)
        return queries[order.argsort()].view(*batch_shape, -1)

    def _compute_keys(self, entities: EntityEmbeddings) -> Tensor:
        targets = _to_homogeneous(entities, _TARGET)
        return compute_keys(self.form, targets.reshape(-1, targets.shape[-1]))[0].view_as(targets)


def build_affine_operators(matrices: Tensor, translations: Tensor) -> Tensor:
    """Combine `matrices` [n, dim, dim] and `translations` [n, dim] into operators [n, dim + 1, dim + 1].

    As in `kgbf2.nn.parameters`, the translation is the last row, and the last column is (0, ..., 0, 1).
    """
    return torch.cat([pad(matrices, (0, 1)), pad(translations, (0, 1), value=1)[:, None]], 1)


def _to_homogeneous(entities: EntityEmbeddings, role: int) -> Tensor:
    """Return the `_SOURCE` or `_TARGET` embeddings with a constant 1 appended, as [..., dim + 1]."""
    return pad(upgrade_to_sequence(entities)[role], (0, 1), value=1)
