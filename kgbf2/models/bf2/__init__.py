"""The bf2 family: a Boltzmann distribution over triples, in which each relation is an affine operator."""

from pathlib import Path

import torch

from kgbf2.models.bf2.learner import Bf2Learner
from kgbf2.models.bf2.model import Bf2Model
from kgbf2.models.bf2.settings import choose_settings, parse_config
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.protocol import Facts, Family, Model, Settings
from kgbf2.models.storage import read_tensors
from kgbf2.nn.distributed import SINGLE_PROCESS, ProcessGroup


class _Bf2Family:
    settings = staticmethod(choose_settings)

    def learner(
        self,
        metadata: ModelMetadata,
        facts: Facts,
        settings: Settings,
        generator: torch.Generator,
        start: Model | None,
        team: ProcessGroup = SINGLE_PROCESS,
    ) -> Bf2Learner:
        assert start is None or isinstance(start, Bf2Model)
        return Bf2Learner(metadata, facts, parse_config(settings), generator, start, process_group=team)

    def load(
        self, directory: Path, metadata: ModelMetadata, settings: Settings, device: torch.device
    ) -> Bf2Model:
        return Bf2Model(metadata, parse_config(settings), read_tensors(directory, "weights", device))


FAMILY: Family = _Bf2Family()
