"""The models of a workspace, by name. Listing them reads only their cards, and does not import torch."""

import os
import re
import shutil
import threading
from collections.abc import Callable, Collection
from itertools import count
from pathlib import Path
from typing import Any, Literal

import msgspec

from kgbf2.errors import ModelError, UnknownNameError, UsageError
from kgbf2.models.metrics import ClassificationMetrics, RankingMetrics
from kgbf2.utils.checksums import find_corrupt_file, write_checksums
from kgbf2.utils.files import fsync_tree, write_atomically

FORMAT_VERSION = 2
"""From format 2 on, a store records the `key` of the model that owns each set of predictions."""
_CARD_FILE = "card.json"

Capability = Literal["links", "vectors", "words", "documents"]


class Card(msgspec.Struct, frozen=True, kw_only=True):
    """The description of a stored model. The field names are the keys of `card.json`."""

    format_version: int = FORMAT_VERSION
    name: str = ""
    model: str
    """The model family, such as bf2."""
    capabilities: tuple[Capability, ...] = ("links", "vectors")
    made_by: Literal["train", "import"] = "train"
    key: str
    """The subdirectory that holds the files of this version."""
    created: str
    sources: list[str]
    seed: int
    settings: dict[str, Any]
    encoder: str | None = None
    encoder_digest: str | None = None
    """A digest of the files of a local `encoder`, as they were in training."""
    epochs: int
    """The epoch count of the selected state, excluding the refit on held-out facts."""
    finished: bool = True
    """False if training was interrupted, and this is its best state so far."""
    undertrained: bool = False
    """Whether the time limit ended training before early stopping or the epoch limit did."""
    train_seconds: float = 0.0
    ranking: RankingMetrics | None = None
    classification: ClassificationMetrics | None = None
    """Both are measured on held-out facts, before the refit."""
    thresholds: list[float] = []
    plain_thresholds: list[float] = []
    """Per directed relation, the score above which a triple is classified as true: reranked, and raw."""
    calibration: tuple[float, float] | None = None
    """The slope and intercept of Platt scaling, or None if the model has no reranker."""
    classifier: bool = False
    features: dict[str, list[str]] | None = None
    """The reranker's feature providers with their feature names. None stands for the default providers."""
    edit_features: list[str] | None = None
    """The names of all input features if the reranker was trained on edits, and None otherwise."""


class ModelRegistry:
    """Stores each model as `NAME/card.json` and `NAME/KEY/*` under `directory`.

    The methods are thread-safe. Hold `lock` from `find_model` until its files are read, so that no other
    thread replaces them meanwhile. Between processes, writers must hold the workspace's writer lock.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.lock = threading.RLock()

    def list_names(self) -> list[str]:
        with self.lock:
            return sorted(path.parent.name for path in self.directory.glob(f"*/{_CARD_FILE}"))

    def list_cards(self) -> list[Card]:
        """Return all cards, oldest first."""
        with self.lock:
            cards = [_read_card(self.directory / name) for name in self.list_names()]
        return sorted(cards, key=lambda card: card.created)

    def find_model(self, name: str | None, *, capability: Capability | None = None) -> tuple[Card, Path]:
        """Return a model's card and the directory of its files, after verifying their checksums.

        `name` is a model name or the path of a model directory. None selects the newest model with
        `capability`, preferring trained models to imported ones.
        """
        with self.lock:
            if name is None:
                name = self._find_default_name(capability)
            model_directory = self.directory / name if name in self.list_names() else Path(name)
            if not (model_directory / _CARD_FILE).is_file():
                raise UnknownNameError.among("model", name, self.list_names())
            card = _read_card(model_directory)
            # Cards have had the field `finished` for as long as models have had checksums.
            require_checksums = b'"finished"' in (model_directory / _CARD_FILE).read_bytes()
            if corrupt_file := find_corrupt_file(
                model_directory / card.key, require_checksums=require_checksums
            ):
                raise ModelError(
                    f"{os.path.normpath(corrupt_file)} is missing or damaged. "
                    "Restore it, or train the model again."
                )
        if capability not in (None, *card.capabilities):
            raise ModelError(
                f"{card.name} is a {card.model} model, not one of {capability}. {_get_remedy(capability)}"
            )
        return card, model_directory / card.key

    def choose_name(
        self, requested_name: str | None, family: str, reserved_names: Collection[str] = ()
    ) -> str:
        """Validate `requested_name`, or generate an unused name: only an explicit name replaces a model."""
        if requested_name is None:
            used_names = {*self.list_names(), *reserved_names}
            names = (family if suffix == 1 else f"{family}-{suffix}" for suffix in count(1))
            return next(name for name in names if name not in used_names)
        if not re.fullmatch(r"\w[\w.-]{0,63}", requested_name):
            raise UsageError(
                f"A model cannot be named {requested_name!r}. Use up to 64 letters, digits, - _ and dots."
            )
        return requested_name

    def save_model(self, card: Card, name: str, write_files: Callable[[Path], None]) -> Card:
        """Store a model as `name` and return its card. An existing model is replaced atomically."""
        card, model_directory = msgspec.structs.replace(card, name=name), self.directory / name
        card_json = msgspec.json.format(msgspec.json.encode(card))
        version_directory = model_directory / card.key
        with self.lock:
            version_directory.mkdir(parents=True)
            try:
                write_files(version_directory)
                write_checksums(version_directory, {f"../{_CARD_FILE}": card_json})
                fsync_tree(version_directory)
                with write_atomically(model_directory / _CARD_FILE) as temporary_path:
                    temporary_path.write_bytes(card_json)
            finally:
                _delete_unreferenced_files(model_directory)
        return card

    def remove_model(self, name: str) -> None:
        """Delete the model `name`, if it exists."""
        with self.lock:
            if name in self.list_names():
                (self.directory / name / _CARD_FILE).unlink()
                _delete_unreferenced_files(self.directory / name)

    def _find_default_name(self, capability: Capability | None) -> str:
        cards = self.list_cards()
        matches = [card for card in cards if capability in (None, *card.capabilities)]
        if not matches:
            qualifier = f"of {capability} " if cards else ""
            raise ModelError(f"There is no model {qualifier}yet. {_get_remedy(capability)}")
        return sorted(matches, key=lambda card: card.made_by == "train")[-1].name


def _get_remedy(capability: Capability | None) -> str:
    options = " --model hdc" if capability in ("words", "documents") else ""
    return f"Make one with: kgbf2 train{options}"


def _delete_unreferenced_files(model_directory: Path) -> None:
    """Delete the versions that the card does not name, or all of `model_directory` if it has no card."""
    if not (model_directory / _CARD_FILE).exists():
        shutil.rmtree(model_directory, ignore_errors=True)
        return
    current_key = _read_card(model_directory).key
    for version_directory in model_directory.glob("*/"):
        if version_directory.name != current_key:
            shutil.rmtree(version_directory, ignore_errors=True)


def _read_card(model_directory: Path) -> Card:
    path = model_directory / _CARD_FILE
    try:
        fields = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        if fields.get("format_version", 0) > FORMAT_VERSION:
            raise ModelError(f"{model_directory} was written by a newer kgbf2. Upgrade kgbf2.")
        return msgspec.convert(fields | {"name": model_directory.resolve().name}, Card)
    except (msgspec.MsgspecError, TypeError, ValueError) as error:
        raise ModelError(
            f"{path} is damaged ({error}). Remove it: kgbf2 remove --model {model_directory.name}"
        ) from None
