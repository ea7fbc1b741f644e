"""Parse the model specifications of a comparison, such as `transe` or `bf2:words=false:dim=100`."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

from kgbf2.errors import UsageError
from kgbf2.experiments.results import BASELINES, FREQUENCY_BASELINE


class ModelSpec(Struct, frozen=True):
    """A model family with its settings. `name` is the specification's text, and labels its result row."""

    name: str
    model: str
    preset: str | None = None
    encoder: str | None = None
    settings: dict[str, Any] = {}
    relations: list[str] = []
    """The target relations, which are joined by `+` in the text."""


def parse_model_specs(models: str | Iterable[str], shared_settings: Mapping[str, object]) -> list[ModelSpec]:
    """Return the unique specifications in `models`, followed by one that stands for all baselines.

    The settings in a specification override `shared_settings`.

    >>> [spec.name for spec in parse_model_specs("BF2, transe:dim=50,bf2", {})]
    ['bf2', 'transe:dim=50', 'frequency']
    """
    texts = models.split(",") if isinstance(models, str) else models
    parsed = (_parse_spec(text, shared_settings) for text in texts if text.strip())
    specs = {spec.name: spec for spec in parsed if spec.model not in BASELINES}
    if not specs:
        raise UsageError(f"Name the models to compare, as in --models bf2,transe. Got models={models!r}.")
    return [*specs.values(), ModelSpec(FREQUENCY_BASELINE, FREQUENCY_BASELINE)]


def _parse_spec(text: str, shared_settings: Mapping[str, object]) -> ModelSpec:
    model, *pairs = (part.strip() for part in text.split(":"))
    if "=" in model or not all("=" in pair for pair in pairs):
        raise UsageError(f"{text.strip()!r} names no model. Write it like bf2, or bf2:words=false:dim=100.")
    settings: dict[str, Any] = {**shared_settings, **dict(pair.split("=", 1) for pair in pairs)}
    preset, encoder = settings.pop("preset", None), settings.pop("encoder", None)
    relations = settings.pop("relations", [])
    relations = relations.split("+") if isinstance(relations, str) else list(relations)
    return ModelSpec(":".join([model.lower(), *pairs]), model.lower(), preset, encoder, settings, relations)
