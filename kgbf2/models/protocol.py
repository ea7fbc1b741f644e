"""The interfaces that a model family implements to be trained, evaluated and queried.

Triples are rows of (head, relation, tail) indices. Relations are directed: with n relations, index r + n is
the inverse of r. Every query therefore asks for the targets of an *anchor* entity.
"""

from collections import ChainMap
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kgbf2.errors import UnknownNameError
from kgbf2.graph.vocabulary import IndexArray
from kgbf2.models.metadata import ModelMetadata
from kgbf2.nn.distributed import SINGLE_PROCESS, ProcessGroup

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Facts:
    """The training data."""

    triples: IndexArray
    """[fact, 3]: each fact once, in canonical direction. One element of a row may be `MISSING_INDEX`."""
    weights: NDArray[np.float32]
    false: IndexArray = field(default_factory=lambda: np.empty((0, 3), np.int64))
    """[negative, 3]: triples that a source denies or a curator rejected."""

    def __getitem__(self, rows: NDArray[Any]) -> "Facts":
        return Facts(self.triples[rows], self.weights[rows], self.false)

    def append(self, *others: "Facts") -> "Facts":
        """Return these facts followed by `others`, with the false triples of these."""
        triples, weights = zip(*((part.triples, part.weights) for part in (self, *others)), strict=True)
        return Facts(np.concatenate(triples), np.concatenate(weights), self.false)


class Model(Protocol):
    """A trained scoring function. Higher scores are more plausible."""

    @property
    def catalogue(self) -> ModelMetadata:
        """The entities and relations that the indices refer to."""

    @property
    def device(self) -> torch.device: ...

    def scores(self, anchors: Tensor, relation: int, *, rough: bool = False) -> Tensor:
        """Return a new tensor of scores [anchor, entity]. `rough` permits a faster approximation."""

    def signals(self, anchors: Tensor, relation: int, candidates: Tensor) -> Tensor:
        """Return [anchor, candidate, feature]: the exact score, then any other features for the reranker."""

    def vectors(self) -> Tensor:
        """Return the entity embeddings [entity, dim], for similarity search."""

    def extended(self, metadata: ModelMetadata, links: IndexArray, /) -> "Model":
        """Return a model that also scores the entities that `metadata` appends, given their facts `links`."""

    def save(self, directory: Path, /) -> None:
        """Write the files that `Family.load` reads."""


@runtime_checkable
class SubsetScorer(Protocol):
    """A model that scores some entities in less time than all. This capability is optional."""

    def score_subset(self, anchors: Tensor, relation: int, entities: Tensor) -> Tensor:
        """Return the columns `entities`, which are sorted, of `scores(anchors, relation, rough=True)`."""


class Learner(Protocol):
    """The mutable state of one model's training."""

    @property
    def steps_per_epoch(self) -> int: ...

    def epoch(self) -> Generator[None, None, None]:
        """Train on all facts once, yielding after each step."""

    def model(self) -> Model:
        """Return a snapshot of the model, which further training does not change."""

    def state(self) -> Mapping[str, Tensor]:
        """Return every tensor on which the next epoch depends, for a checkpoint."""

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Load the tensors that `state` returned."""


class Family(Protocol):
    """A factory for learners and models. Register an instance under the entry point group `kgbf2.models`."""

    def settings(
        self,
        metadata: ModelMetadata,
        facts: Facts,
        preset: str | None,
        overrides: Settings,
        /,
        *,
        classify: bool,
    ) -> Settings:
        """Return the user's `overrides` on top of defaults for this graph, or on top of `preset`.

        The result must be JSON-serializable and include `epochs`, `patience`, `words` and `rerank`.
        `classify` is true if validation is triple classification rather than ranking.
        """

    def learner(
        self,
        metadata: ModelMetadata,
        facts: Facts,
        settings: Settings,
        generator: torch.Generator,
        start: Model | None,
        /,
        team: ProcessGroup = SINGLE_PROCESS,
    ) -> Learner:
        """Return a learner on the device of `generator`, initialized from the model `start` if given.

        `team` is the process group of a distributed run.
        """

    def load(
        self, directory: Path, metadata: ModelMetadata, settings: Settings, device: torch.device, /
    ) -> Model:
        """Load the model that `Model.save` wrote to `directory`."""


def load_family(name: str) -> Family:
    """Return the family `name` from `kgbf2.models`, or from a mapping under `kgbf2.model_libraries`."""
    registered, name = entry_points(group="kgbf2.models"), name.lower()
    if name in registered.names:
        family: Family = registered[name].load()
        return family
    libraries = ChainMap[str, Family](
        *(entry_point.load() for entry_point in entry_points(group="kgbf2.model_libraries"))
    )
    if name not in libraries:
        raise UnknownNameError.among("kind of model", name, sorted({*registered.names, *libraries}))
    return libraries[name]
