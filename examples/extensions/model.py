"""A model family: DistMult with reciprocal relations, trained with a softmax over all entities.

Register it in your package's pyproject.toml, then run `kgbf2 train --model tiny-distmult`:

    [project.entry-points."kgbf2.models"]
    tiny-distmult = "your_package.model:FAMILY"
"""

import math
from collections.abc import Generator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from kgbf2.errors import UsageError
from kgbf2.graph.vocabulary import IndexArray, drop_incomplete, find_indices
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.protocol import Facts, Family, Model, Settings
from kgbf2.models.storage import read_tensors, write_tensors
from kgbf2.nn.distributed import SINGLE_PROCESS, ProcessGroup
from kgbf2.utils.settings import PositiveFloat, PositiveInt, parse_settings


@dataclass(frozen=True)
class DistMultConfig:
    dim: PositiveInt = 32
    batch_size: PositiveInt = 256
    learning_rate: PositiveFloat = 0.2
    # The training pipeline reads these four settings from every family.
    epochs: PositiveInt = 20
    patience: PositiveInt = 3
    words: bool = True
    rerank: bool = True


@dataclass(frozen=True)
class DistMultModel:
    catalogue: ModelMetadata
    entities: Tensor
    """[entity, dim]"""
    relations: Tensor
    """[directed relation, dim]"""

    @property
    def device(self) -> torch.device:
        return self.entities.device

    def scores(self, anchors: Tensor, relation: int, *, rough: bool = False) -> Tensor:
        return (self.entities[anchors] * self.relations[relation]) @ self.entities.T

    def signals(self, anchors: Tensor, relation: int, candidates: Tensor) -> Tensor:
        """Return [anchor, candidate, 1]: the score is this model's only feature."""
        return self.entities[candidates] @ (self.entities[anchors] * self.relations[relation])[..., None]

    def vectors(self) -> Tensor:
        return self.entities

    def extended(self, metadata: ModelMetadata, links: IndexArray) -> "DistMultModel":
        """Give new entities zero vectors. The reranker can still place them from their text and links."""
        new_count = len(metadata.entities) - len(self.entities)
        return replace(self, catalogue=metadata, entities=pad(self.entities, (0, 0, 0, new_count)))

    def save(self, directory: Path) -> None:
        write_tensors(directory, "weights", entities=self.entities, relations=self.relations)


class DistMultLearner:
    def __init__(
        self, metadata: ModelMetadata, facts: Facts, config: DistMultConfig, generator: torch.Generator
    ) -> None:
        self.metadata, self.config, self.generator = metadata, config, generator
        triples = metadata.vocabulary.expand_equivalent_triples(drop_incomplete(facts.triples))
        self.triples = torch.tensor(triples, dtype=torch.long, device=generator.device)
        self.entities = self._create_embeddings(len(metadata.entities))
        self.relations = self._create_embeddings(2 * len(metadata.vocabulary.relations))
        self.optimizer = torch.optim.Adagrad([self.entities, self.relations], lr=config.learning_rate)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.triples) / self.config.batch_size)

    def epoch(self) -> Generator[None, None, None]:
        order = torch.randperm(len(self.triples), generator=self.generator, device=self.generator.device)
        for batch in self.triples[order].split(self.config.batch_size):
            anchors, relations, answers = batch.unbind(1)
            logits = (self.entities[anchors] * self.relations[relations]) @ self.entities.T
            self.optimizer.zero_grad()
            cross_entropy(logits, answers).backward()
            self.optimizer.step()
            yield

    def model(self) -> DistMultModel:
        return DistMultModel(self.metadata, self.entities.detach().clone(), self.relations.detach().clone())

    def state(self) -> Mapping[str, Tensor]:
        return {**self._get_tensors(), "generator": self.generator.get_state()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self._get_tensors().items():
            tensor.copy_(state[name])
        self.generator.set_state(state["generator"].cpu())

    def copy_weights(self, start: DistMultModel) -> None:
        """Copy the embeddings of the entities and relations that `start` also has, matched by id."""
        new, old = self.metadata.vocabulary, start.catalogue.vocabulary
        tables = [(self.entities.data, start.entities, new.entity_ids, old.entity_ids)]
        for new_half, old_half in zip(self.relations.data.chunk(2), start.relations.chunk(2), strict=True):
            tables.append((new_half, old_half, new.relations["id"], old.relations["id"]))
        for new_table, old_table, new_ids, old_ids in tables:
            old_rows = torch.from_numpy(find_indices(new_ids, old_ids))
            new_table[old_rows >= 0] = old_table[old_rows[old_rows >= 0]]

    def _create_embeddings(self, count: int) -> Tensor:
        noise = torch.randn(count, self.config.dim, generator=self.generator, device=self.generator.device)
        return (0.1 * noise).requires_grad_()

    def _get_tensors(self) -> dict[str, Tensor]:
        return {
            "entities": self.entities.data,
            "relations": self.relations.data,
            "entity_squares": self.optimizer.state[self.entities]["sum"],
            "relation_squares": self.optimizer.state[self.relations]["sum"],
        }


class DistMultFamily:
    def settings(
        self,
        metadata: ModelMetadata,
        facts: Facts,
        preset: str | None,
        overrides: Settings,
        *,
        classify: bool,
    ) -> Settings:
        if preset is not None:
            raise UsageError(f"This model has no presets, got {preset!r}.")
        return asdict(parse_settings(overrides, DistMultConfig))

    def learner(
        self,
        metadata: ModelMetadata,
        facts: Facts,
        settings: Settings,
        generator: torch.Generator,
        start: Model | None,
        team: ProcessGroup = SINGLE_PROCESS,
    ) -> DistMultLearner:
        learner = DistMultLearner(metadata, facts, DistMultConfig(**settings), generator)
        if isinstance(start, DistMultModel):
            learner.copy_weights(start)
        return learner

    def load(
        self, directory: Path, metadata: ModelMetadata, settings: Settings, device: torch.device
    ) -> DistMultModel:
        return DistMultModel(metadata, **read_tensors(directory, "weights", device))


FAMILY: Family = DistMultFamily()
