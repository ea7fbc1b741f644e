"""Checkpoints, from which a training run resumes after Ctrl-C or a crash."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock
from torch import Tensor

from kgbf2.errors import ModelError, UsageError
from kgbf2.models.protocol import Model
from kgbf2.models.registry import Card, ModelRegistry
from kgbf2.models.storage import read_tensors, write_tensors
from kgbf2.reading.containers import open_input
from kgbf2.reading.input import InputFile
from kgbf2.training.early_stopping import EarlyStopper
from kgbf2.training.options import TrainOptions
from kgbf2.utils.files import generate_unique_name

_MAX_OVERHEAD = 0.05
"""The interval between checkpoints grows so that saving takes at most this fraction of the time."""


@dataclass
class TrainingState:
    """The progress of a `Trainer`. Together with the learner's state, it determines the rest of the run."""

    early_stopper: EarlyStopper = field(default_factory=EarlyStopper)
    epoch: int = 0
    """The number of completed epochs."""
    best_model: Model | None = None
    best_epoch: int = 0
    is_finished: bool = False


@dataclass(frozen=True)
class RunIdentity:
    """The part of a checkpoint that is constant during a run."""

    card: Card
    options: TrainOptions
    fingerprint: str
    """A hash of the training data and the device type."""


_DATA_FRAME = "<data frame>"


class CheckpointRecord(msgspec.Struct, frozen=True):
    """The contents of `run.json`."""

    options: dict[str, Any]
    has_explicit_name: bool = msgspec.field(name="named")
    fingerprint: str
    epoch: int
    best_epoch: int
    best_metric: float | None = msgspec.field(name="highest")
    """JSON stores −∞ as null."""
    stale_validation_count: int = msgspec.field(name="idle_looks")
    is_finished: bool = msgspec.field(name="finished")


class Checkpoint:
    """The latest saved state, in `registry`, of the run that trains the model `name`.

    `has_explicit_name` is whether the user chose `name`. Periodic saves are `interval` seconds apart or more.
    """

    def __init__(
        self, registry: ModelRegistry, name: str, *, has_explicit_name: bool, interval: float
    ) -> None:
        self.name, self.has_explicit_name = name, has_explicit_name
        self._registry, self._interval = registry, interval
        self._next_save_time = time.monotonic() + self._interval
        self._lock = FileLock(registry.directory / "checkpoints.lock")

    @classmethod
    def from_stopped_run(cls, registry: ModelRegistry, name: str | None, interval: float) -> "Checkpoint":
        """Return the existing checkpoint of the model `name`, or the newest if `name` is None."""
        cards = [card for card in registry.list_cards() if name in (None, card.name)]
        if not cards:
            raise ModelError(
                f"There is no stopped run{f' of {name}' if name else ''} to resume. "
                "To train a finished model further, use --from."
            )
        checkpoint = cls(registry, cards[-1].name, has_explicit_name=True, interval=interval)
        checkpoint.has_explicit_name = checkpoint._read_record()[0].has_explicit_name
        return checkpoint

    def is_due(self) -> bool:
        """Return whether it is time for a periodic save."""
        return time.monotonic() >= self._next_save_time

    def save_state(self, run: RunIdentity, state: TrainingState, learner_state: Mapping[str, Tensor]) -> None:
        """Replace the checkpoint atomically. `learner_state` may be empty if `state.is_finished`."""
        start_time = time.monotonic()
        record = CheckpointRecord(
            options=_serialize_options(run.options),
            has_explicit_name=self.has_explicit_name,
            fingerprint=run.fingerprint,
            epoch=state.epoch,
            best_epoch=state.best_epoch,
            best_metric=state.early_stopper.best_metric,
            stale_validation_count=state.early_stopper.stale_validation_count,
            is_finished=state.is_finished,
        )

        def write_files(directory: Path) -> None:
            (directory / "run.json").write_bytes(msgspec.json.encode(record))
            write_tensors(directory, "state", **learner_state)
            if state.best_model:
                state.best_model.save(directory)

        card = msgspec.structs.replace(run.card, key=generate_unique_name())
        with self._lock:
            self._registry.save_model(card, self.name, write_files)
        duration = time.monotonic() - start_time
        delay = max(self._interval, duration / _MAX_OVERHEAD) if self._interval else 0
        self._next_save_time = time.monotonic() + delay

    def load_state(self, run: RunIdentity, load_model: Callable[[Path], Model]) -> TrainingState:
        """Return the saved progress, or raise `ModelError` if it was not saved for `run.fingerprint`."""
        record, directory = self._read_record()
        if record.fingerprint != run.fingerprint:
            raise ModelError(
                f"The graph, the validation file or the device type has changed since {self.name} "
                "was stopped. Train again without --resume."
            )
        if self._registry.find_model(self.name)[0].encoder_digest not in (None, run.card.encoder_digest):
            raise ModelError(
                f"The encoder {run.card.encoder} has changed since {self.name} was stopped. "
                "Restore it, or train again without --resume."
            )
        best_metric = -math.inf if record.best_metric is None else record.best_metric
        return TrainingState(
            EarlyStopper(run.card.settings["patience"], best_metric, record.stale_validation_count),
            epoch=record.epoch,
            best_model=load_model(directory) if record.best_epoch else None,
            best_epoch=record.best_epoch,
            is_finished=record.is_finished,
        )

    def load_learner_state(self) -> Mapping[str, Tensor]:
        """Return the tensors for `Learner.restore`."""
        return read_tensors(self._read_record()[1], "state")

    def load_settings(self) -> dict[str, Any]:
        """Return the stopped run's complete settings, including the text weight that it selected."""
        return self._registry.find_model(self.name)[0].settings

    def restore_options(self, options: TrainOptions) -> TrainOptions:
        """Return the stopped run's options, with the device, time limit and callback of `options`.

        Raises `UsageError` if `options` sets a stored option to a different value.
        """
        stored, defaults = self._read_record()[0].options, _serialize_options(TrainOptions())
        for name, value in _serialize_options(options).items():
            if value not in (defaults.get(name), stored.get(name)):
                raise UsageError(
                    f"--resume keeps the stopped run's {name} ({stored.get(name)!r}), but got {value!r}. "
                    "Omit that option, or omit --resume."
                )
        stored.pop("init_from", None)  # A run of store format 2 has it. It only set the initial vectors.
        encoding = stored.pop("encoding", None)
        if options.valid is not None:
            stored["valid"] = options.valid
        elif stored["valid"]:
            stored["valid"] = _reopen_validation_file(stored["valid"], encoding)
        stored["history"] = tuple(map(Path, stored.get("history", ())))
        return replace(options, **stored, resume=True)

    def delete(self) -> None:
        """Delete the checkpoint's files, if there are any."""
        if self.name in self._registry.list_names():
            with self._lock:
                self._registry.remove_model(self.name)

    def _read_record(self) -> tuple[CheckpointRecord, Path]:
        """Return the record and the directory that holds the checkpoint's files."""
        _, directory = self._registry.find_model(self.name)
        try:
            record = msgspec.json.decode((directory / "run.json").read_bytes(), type=CheckpointRecord)
        except (OSError, msgspec.MsgspecError):
            raise ModelError(f"{directory} is missing or damaged. Train again without --resume.") from None
        return record, directory


def _serialize_validation_file(valid: object) -> str | None:
    """Return the absolute path of the file or container that holds `valid`, which may be a data frame."""
    if not isinstance(valid, Path | InputFile):
        return None
    path = Path(valid).resolve()
    return next((str(file) for file in (path, *path.parents) if file.is_file()), _DATA_FRAME)


def _reopen_validation_file(path: str, encoding: str | None) -> InputFile:
    if path == _DATA_FRAME:
        raise UsageError("The stopped run was validated on a data frame. Pass it as `valid` again.")
    return open_input(path, encoding)


def _serialize_options(options: TrainOptions) -> dict[str, Any]:
    """Return the options that a resumed run inherits, as JSON values. Empty lists are omitted."""
    return {
        "model": options.model,
        "preset": options.preset,
        "valid": _serialize_validation_file(options.valid),
        **({"encoding": encoding} if (encoding := getattr(options.valid, "encoding", None)) else {}),
        "encoder": options.encoder,
        "seed": options.seed,
        "start_from": options.start_from,
        "settings": dict(options.settings),
        **({"history": [str(path.resolve()) for path in options.history]} if options.history else {}),
        **{
            name: list(values)
            for name in ("features", "relations", "exclude_relations")
            if (values := getattr(options, name))
        },
    }
