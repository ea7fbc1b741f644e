"""The ownership of stored predictions. They belong to one trained model, and not to its name.

A store keys predictions by a label, which is also their `model` column. The label is the model's name. If
another model's predictions already have that label, as a colleague's may on a shared server, it is
`NAME@KEY`. No model name contains `@`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kgbf2.stores.manifest import PredictionsInfo

_LABEL_KEY_LENGTH = 8


@dataclass(frozen=True)
class ModelIdentity:
    """The `name`, the version `key` and the `format_version` of a model's card."""

    name: str
    key: str
    format_version: int

    @classmethod
    def from_directory(cls, directory: Path) -> "ModelIdentity | None":
        """Return the identity of the model in `directory`, or None if it has no card."""
        try:
            header = msgspec.json.decode((directory / "card.json").read_bytes(), type=_CardHeader)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except msgspec.DecodeError:  # A damaged model can still be removed. Its subdirectory has the key.
            header = _CardHeader(next((path.name for path in directory.glob("*/")), ""))
        return cls(directory.name, header.key, header.format_version)

    def find_label(self, predictions: Mapping[str, PredictionsInfo]) -> str | None:
        """Return the label of this model's entry in a manifest's `predictions`, or None if it has none.

        Predictions without a recorded owner predate card format 2, so only an older model can own them.
        """
        own_keys = (self.key, None) if self.format_version < 2 else (self.key,)
        labels = (self._get_qualified_label(), self.name)
        return next(
            (label for label in labels if label in predictions and predictions[label].model_key in own_keys),
            None,
        )

    def choose_label(self, predictions: Mapping[str, PredictionsInfo]) -> str:
        """Return the label under which this model stores predictions without replacing another's."""
        unused_label = self._get_qualified_label() if self.name in predictions else self.name
        return self.find_label(predictions) or unused_label

    def _get_qualified_label(self) -> str:
        return f"{self.name}@{self.key[:_LABEL_KEY_LENGTH]}"


def find_prediction_label(model_directory: Path, predictions: Mapping[str, PredictionsInfo]) -> str | None:
    """Return the label of the `predictions` that the model in `model_directory` owns, or None."""
    identity = ModelIdentity.from_directory(model_directory)
    return identity.find_label(predictions) if identity else None


def translate_label(label: str, model_key: str | None, predictions: Mapping[str, PredictionsInfo]) -> str:
    """Return the label that another store's entry `label`, owned by `model_key`, has among `predictions`."""
    if model_key is None:
        return label
    return ModelIdentity(label.partition("@")[0], model_key, format_version=2).choose_label(predictions)


class _CardHeader(msgspec.Struct):
    key: str
    format_version: int = 1
