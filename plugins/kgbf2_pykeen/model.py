"""bf2 as a PyKEEN model."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import torch
from pykeen.losses import CrossEntropyLoss, Loss
from pykeen.models import ERModel
from pykeen.nn import Representation
from pykeen.triples import CoreTriplesFactory
from pykeen.typing import InductiveMode
from torch import Tensor

from kgbf2.models.bf2.learner import compute_loop_biases
from kgbf2.models.bf2.settings import parse_config
from kgbf2.nn.config import Bf2Config
from kgbf2.nn.parameters import GraphSpec, Parameters
from kgbf2_pykeen.interaction import BF2Interaction, build_affine_operators


class BF2(ERModel[Any, Any, Any]):  # type: ignore[no-untyped-call]
    """A Boltzmann model of triples, in which each relation is an affine operator.

    `BF2Interaction` defines the score and its arguments. With `loop_bias`, the score of a self-loop also
    includes the log of the fraction of self-loops among its relation's training triples.

    ---
    citation:
        author: Hyland
        year: 2016
        link: https://arxiv.org/abs/1510.00259
    """

    hpo_default: ClassVar[Mapping[str, Any]] = {
        "embedding_dim": {"type": int, "low": 32, "high": 256, "q": 32},
        "beta": {"type": float, "low": 4.0, "high": 16.0},
    }
    loss_default: ClassVar[type[Loss]] = CrossEntropyLoss
    loss_default_kwargs: ClassVar[Mapping[str, Any]] = {}

    interaction: BF2Interaction
    loop_bias: Tensor

    def __init__(
        self,
        *,
        triples_factory: CoreTriplesFactory,
        embedding_dim: int = 100,
        energy: str = "cosine",
        beta: float = 10.0,
        tied: bool = True,
        reciprocal: bool = False,
        loop_bias: bool = True,
        half_precision: bool = False,
        regularizer: Any = None,
        regularizer_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        interaction = BF2Interaction(energy, beta, tied, reciprocal, half_precision)
        config = parse_config({**interaction.settings, "dim": embedding_dim, "loop_bias": loop_bias})
        regularization = {"regularizer": regularizer, "regularizer_kwargs": regularizer_kwargs}
        entity_kwargs, relation_kwargs = (
            [{"shape": (config.dim,) * len(shape), **regularization} for shape in shapes]
            for shapes in (interaction.entity_shape, interaction.relation_shape)
        )
        super().__init__(
            triples_factory=triples_factory,
            interaction=interaction,
            entity_representations_kwargs=entity_kwargs,
            relation_representations_kwargs=relation_kwargs,
            **kwargs,
        )
        triples = get_training_triples(triples_factory)
        self.register_buffer("loop_bias", compute_loop_biases(triples.numpy(), self.num_relations, config))

    def build_config(self, **training_settings: Any) -> Bf2Config:
        """Return the core's config for this model and `training_settings`."""
        return parse_config({**self.interaction.settings, "dim": self._dim, **training_settings})

    def get_parameter_tables(self) -> tuple[Tensor, Tensor]:
        """Return copies of the vectors and the operators in the layout of `kgbf2.nn.parameters`."""
        vectors = torch.cat(_get_weights(self.entity_representations))
        relation_weights = _get_weights(self.relation_representations)
        matrices = torch.cat(relation_weights[::2]).view(-1, self._dim, self._dim)
        operators = build_affine_operators(matrices, torch.cat(relation_weights[1::2]))
        return torch.nn.functional.pad(vectors, (0, 1), value=1), operators

    def set_parameter_tables(self, vectors: Tensor, operators: Tensor) -> None:
        """Copy in `vectors` and `operators`, which have the layout of `get_parameter_tables`."""
        values = list(vectors[:, :-1].split(self.num_entities))
        for direction_operators in operators[..., :-1].split(self.num_relations):
            values += [direction_operators[:, :-1].flatten(1), direction_operators[:, -1]]
        weights = _get_weights([*self.entity_representations, *self.relation_representations])
        for weight, value in zip(weights, values, strict=True):
            weight.copy_(value)

    def score_hrt(self, hrt_batch: Tensor, *, mode: InductiveMode | None = None) -> Tensor:
        heads, relations, tails = hrt_batch.unbind(1)
        return self._score_triples(heads, relations, tails, mode)[:, None]

    def score_t(self, hr_batch: Tensor, *, tails: Tensor | None = None, **kwargs: Any) -> Tensor:
        return self._score_candidates(hr_batch[:, 0], hr_batch[:, 1], tails, predict_heads=False, **kwargs)

    def score_h(self, rt_batch: Tensor, *, heads: Tensor | None = None, **kwargs: Any) -> Tensor:
        return self._score_candidates(rt_batch[:, 1], rt_batch[:, 0], heads, predict_heads=True, **kwargs)

    def score_r(
        self,
        ht_batch: Tensor,
        *,
        slice_size: int | None = None,
        mode: InductiveMode | None = None,
        relations: Tensor | None = None,
    ) -> Tensor:
        relations = torch.arange(self.num_relations, device=self.device) if relations is None else relations
        heads, tails = ht_batch[:, :1], ht_batch[:, 1:]
        slices = relations.split(slice_size or relations.shape[-1], -1)
        return torch.cat([self._score_triples(heads, indices, tails, mode) for indices in slices], 1)

    @property
    def _dim(self) -> int:
        return self.entity_representations[0].shape[0]

    def _reset_parameters_(self) -> None:
        graph_spec = GraphSpec(self.num_entities, self.num_relations)
        parameters = Parameters(graph_spec, self.build_config(), torch.default_generator)
        self.set_parameter_tables(parameters.vectors.read_rows(), parameters.operators.read_rows())

    def _score_triples(
        self, heads: Tensor, relations: Tensor, tails: Tensor, mode: InductiveMode | None
    ) -> Tensor:
        """Score broadcastable index tensors, reading each relation's matrix once and not once per triple."""
        unique_relations, relation_indices = relations.unique(return_inverse=True)
        h, r, t = self._get_representations(heads, unique_relations, tails, mode=mode)
        scores = self.interaction.score_indexed(h, r, relation_indices, t)
        return scores + (heads == tails) * self.loop_bias[relations]

    def _score_candidates(
        self,
        anchors: Tensor,
        relations: Tensor,
        candidates: Tensor | None,
        *,
        predict_heads: bool,
        slice_size: int | None = None,
        mode: InductiveMode | None = None,
    ) -> Tensor:
        """Return scores [n, m] for `anchors` [n] and `candidates` [m] or [n, m], by default all entities.

        `slice_size` is ignored, because no intermediate is larger than the result or the parameters.
        """
        if candidates is not None and candidates.dim() == 2:
            heads, tails = (candidates, anchors[:, None]) if predict_heads else (anchors[:, None], candidates)
            return self._score_triples(heads, relations[:, None], tails, mode)
        unique_relations, relation_indices = relations.unique(return_inverse=True)
        anchor_embeddings, r, candidate_embeddings = self._get_representations(
            anchors, unique_relations, candidates, mode=mode
        )
        scores = self.interaction.score_all_pairs(
            anchor_embeddings, r, relation_indices, candidate_embeddings, predict_heads=predict_heads
        )
        if candidates is None:
            rows, columns = torch.arange(len(anchors), device=anchors.device), anchors
        else:
            rows, columns = (anchors[:, None] == candidates).nonzero().unbind(1)
        return scores.index_put_((rows, columns), self.loop_bias[relations[rows]], accumulate=True)


def get_training_triples(factory: CoreTriplesFactory) -> Tensor:
    """Return the triples [n, 3] of `factory`, followed by their inverses if it creates inverse triples."""
    triples, inverter = factory.mapped_triples, factory.relation_inverter
    if not factory.create_inverse_triples:
        return triples
    return torch.cat([inverter.map(triples), inverter.map(triples, invert=True).flip(1)])


def _get_weights(representations: Iterable[Representation]) -> list[Tensor]:
    return [next(representation.parameters()).detach() for representation in representations]
