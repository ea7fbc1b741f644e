"""PyKEEN's models as model families for `kgbf2 train`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from pykeen.models import model_resolver

from kgbf2.errors import UsageError
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.protocol import Facts, Family, Model, Settings
from kgbf2.nn.distributed import SINGLE_PROCESS, ProcessGroup
from kgbf2_pykeen.baselines.config import resolve_baseline_settings
from kgbf2_pykeen.baselines.learner import BaselineLearner
from kgbf2_pykeen.baselines.model import BaselineModel, NetworkFactory


@dataclass(frozen=True)
class BaselineFamily:
    """Implements `Family` for the PyKEEN model `name`."""

    name: str

    def settings(
        self, catalogue: ModelMetadata, facts: Facts, preset: str | None, chosen: Settings, *, classify: bool
    ) -> Settings:
        return resolve_baseline_settings(self.name, catalogue, facts, preset, chosen, classify=classify)

    def learner(
        self,
        catalogue: ModelMetadata,
        facts: Facts,
        settings: Settings,
        random: torch.Generator,
        start: Model | None,
        team: ProcessGroup = SINGLE_PROCESS,
    ) -> BaselineLearner:
        if team.size > 1:
            raise UsageError(f"{self.name} trains in one process, got {team.size}. Run it without torchrun.")
        assert start is None or isinstance(start, BaselineModel)
        return BaselineLearner(NetworkFactory(self.name, settings), catalogue, facts, random, start)

    def load(
        self, folder: Path, catalogue: ModelMetadata, settings: Settings, device: torch.device
    ) -> BaselineModel:
        return BaselineModel.load(folder, NetworkFactory(self.name, settings), catalogue, device)


FAMILIES: Mapping[str, Family] = {
    name: BaselineFamily(name) for name in sorted(model_resolver.lookup_dict) if name != "bf2"
}
