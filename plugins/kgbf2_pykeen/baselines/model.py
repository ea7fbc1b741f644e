"""Building a PyKEEN model from settings, and adapting a trained one to kgbf2's `Model` protocol."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import torch
from pykeen.models import model_resolver
from pykeen.regularizers import NoRegularizer
from pykeen.triples import CoreTriplesFactory
from pykeen.utils import NoRandomSeedNecessary
from torch import Tensor

from kgbf2.errors import ModelError
from kgbf2.graph.vocabulary import IndexArray
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.protocol import Settings
from kgbf2.models.storage import read_tensors, write_tensors
from kgbf2.utils.caching import cached_property
from kgbf2_pykeen.baselines.config import BaselineConfig, parse_baseline_config
from kgbf2_pykeen.baselines.score_functions import SCORE_FUNCTIONS, Network, get_entity_embeddings

_MODELS_WITH_INVERSE_TRIPLES = ("compgcn", "conve", "nodepiece")
_INIT_STD = 0.1
_FIXED_ARGUMENTS: dict[str, dict[str, Any]] = {
    # A constrainer would update every entity in every step. `l2_vectors` replaces it and the regularizers.
    "transe": {"entity_constrainer": None},
    "distmult": {"entity_constrainer": None, "regularizer": None, "relation_initializer": "normal"},
    "complex": {"regularizer": None},
    "rescal": {"regularizer": NoRegularizer()},
}
_MAX_BATCH_PAIRS = 1 << 14
_AVERAGE_SAMPLE_SIZE = 32


@dataclass(frozen=True)
class NetworkFactory:
    """Builds the PyKEEN model `name` with `settings`."""

    name: str
    settings: Settings

    @cached_property
    def config(self) -> BaselineConfig:
        return parse_baseline_config(self.settings)

    def build_network(self, metadata: ModelMetadata, triples: Tensor, seed: int | None = None) -> Network:
        """Return an untrained model. Some, such as R-GCN, keep the training `triples` as their graph."""
        triples_factory = CoreTriplesFactory(
            triples.cpu(),
            num_entities=len(metadata.entities),
            num_relations=len(metadata.vocabulary.relations),
            create_inverse_triples=self.name in _MODELS_WITH_INVERSE_TRIPLES,
        )
        config_fields = BaselineConfig.__struct_fields__
        arguments = {key: value for key, value in self.settings.items() if key not in config_fields}
        with self.translate_errors():
            model = model_resolver.make(
                self.name,
                _FIXED_ARGUMENTS.get(self.name, {}) | arguments,
                triples_factory=triples_factory,
                embedding_dim=self.config.dim,
                random_seed=NoRandomSeedNecessary if seed is None else seed,
            )
        network = cast("Network", model)
        if type(network) in SCORE_FUNCTIONS:
            _initialize_weights(network, self.name, self.config)
        return network

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise errors as `ModelError`. PyKEEN validates few arguments, so a bad one can raise any type."""
        try:
            yield
        except (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            raise ModelError(
                f"PyKEEN cannot run {self.name} with these settings ({cause}). Check --set and --dim."
            ) from error


@dataclass(frozen=True)
class BaselineModel:
    """Implements `Model` for a trained PyKEEN model.

    These models use no text, so an entity added after training gets the mean score of a sample of entities.
    """

    catalogue: ModelMetadata
    network: Network
    training_tensors: dict[str, Tensor]
    """`triples`, from which the network is built, and any Adagrad accumulator `squares` for warm starts."""

    @property
    def device(self) -> torch.device:
        return self.training_tensors["triples"].device

    def scores(self, anchors: Tensor, relation: int, *, rough: bool = False) -> Tensor:
        trained_count = self.network.num_entities
        scores = self._score_trained_entities(anchors.clamp(max=trained_count - 1), relation, None)
        if not (new_count := len(self.catalogue.entities) - trained_count):
            return scores
        sample = torch.arange(0, trained_count, -(-trained_count // _AVERAGE_SAMPLE_SIZE), device=self.device)
        if (is_new := anchors >= trained_count).any():
            scores[is_new] = self._score_trained_entities(sample, relation, None).mean(0)
        return torch.cat([scores, scores[:, sample].mean(1, keepdim=True).expand(-1, new_count)], 1)

    def signals(self, anchors: Tensor, relation: int, candidates: Tensor) -> Tensor:
        max_index = self.network.num_entities - 1
        scores = self._score_trained_entities(
            anchors.clamp(max=max_index), relation, candidates.clamp(max=max_index)
        )
        if (is_new := (anchors > max_index) | (candidates > max_index).any(1)).any():
            scores[is_new] = self.scores(anchors[is_new], relation).gather(1, candidates[is_new])
        return scores[..., None]

    @torch.no_grad()
    def vectors(self) -> Tensor:
        vectors = self.network.entity_representations[0]().detach()
        vectors = (torch.view_as_real(vectors) if vectors.is_complex() else vectors).flatten(1)
        return torch.cat([vectors, vectors.mean(0).expand(len(self.catalogue.entities) - len(vectors), -1)])

    def extended(self, catalogue: ModelMetadata, links: IndexArray) -> "BaselineModel":
        return replace(self, catalogue=catalogue)

    def save(self, folder: Path) -> None:
        # Cloned, because safetensors rejects the shared tensors that some models have.
        weights = {name: tensor.clone() for name, tensor in self.network.state_dict().items()}
        write_tensors(folder, "weights", **weights)
        write_tensors(folder, "notes", **self.training_tensors)

    @classmethod
    def load(
        cls, directory: Path, factory: NetworkFactory, metadata: ModelMetadata, device: torch.device
    ) -> "BaselineModel":
        training_tensors = read_tensors(directory, "notes", device)
        network = factory.build_network(metadata, training_tensors["triples"]).to(device)
        weights = read_tensors(directory, "weights", device)
        with factory.translate_errors():
            network.load_state_dict(weights)
        return cls(metadata, network.eval(), training_tensors)

    @torch.no_grad()
    def _score_trained_entities(self, anchors: Tensor, relation: int, candidates: Tensor | None) -> Tensor:
        """Return scores [anchor, m] for `candidates` [anchor, m], by default all trained entities."""
        network = self.network
        direction, relation = divmod(relation, network.num_real_relations)
        relations, backwards = torch.full_like(anchors, relation), bool(direction)
        if score_function := SCORE_FUNCTIONS.get(type(network)):
            table, interaction = get_entity_embeddings(network), network.interaction
            queries = score_function.compute_queries(network, table[anchors], relations, backwards=backwards)
            if candidates is None:
                return score_function.score_candidates(interaction, queries, table)
            return score_function.score_candidates(interaction, queries[:, None], table[candidates])[:, 0]
        if candidates is None:
            candidates = torch.arange(network.num_entities, device=self.device)
        scores = torch.empty(len(anchors), candidates.shape[-1], device=self.device)
        chunk_size = max(1, _MAX_BATCH_PAIRS // len(anchors))
        for chunk, output in zip(candidates.split(chunk_size, -1), scores.split(chunk_size, 1), strict=True):
            output.copy_(score_with_pykeen(network, anchors, relations, chunk, backwards=backwards))
        return scores


def score_with_pykeen(
    network: Network, anchors: Tensor, relations: Tensor, candidates: Tensor, *, backwards: bool
) -> Tensor:
    """Return scores [n, m] from `score_t`, or `score_h` if `backwards`, for `candidates` [m] or [n, m]."""
    if network.use_inverse_triples:
        pairs = torch.stack([anchors, relations], 1)
        return network.score_t(network.relation_inverter.map(pairs, invert=backwards), tails=candidates)
    if backwards:
        return network.score_h(torch.stack([relations, anchors], 1), heads=candidates)
    return network.score_t(torch.stack([anchors, relations], 1), tails=candidates)


def _initialize_weights(network: Network, name: str, config: BaselineConfig) -> None:
    """Use small normal weights. PyKEEN's initialization saturates NTN's tanh and makes RESCAL nonnegative."""
    get_entity_embeddings(network).normal_(std=_INIT_STD)
    if name not in ("ntn", "rescal"):
        return
    matrices, *others = (next(table.parameters()).detach() for table in network.relation_representations)
    for weights in (matrices, *others[:-1]):
        weights.normal_(std=_INIT_STD)
    if config.identity_start:
        matrices.div_(5).view(-1, config.dim, config.dim).add_(torch.eye(config.dim), alpha=0.5)
        for slice_weights in others[-1:]:
            slice_weights.fill_(1)
