"""The training settings of PyKEEN's models, and their defaults."""

import inspect
import json
from typing import Annotated, Any

import msgspec
import numpy as np
from pykeen.models import ERModel, InductiveERModel, LiteralModel, model_resolver

from kgbf2.errors import ModelError, UsageError
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.protocol import Facts, Settings
from kgbf2.utils.settings import PositiveInt, check_setting_names, parse_settings
from kgbf2_pykeen.baselines.score_functions import SCORE_FUNCTIONS

_Coefficient = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


class BaselineConfig(msgspec.Struct, frozen=True, kw_only=True):
    """The settings that kgbf2 interprets. Any other setting is passed to the PyKEEN model's constructor."""

    dim: PositiveInt = 64
    pool: PositiveInt = 16
    """The number of negative samples that a batch shares."""
    batch_size: PositiveInt = 256
    learning_rate: _Coefficient = 0.005
    """For Adam."""
    vector_learning_rate: _Coefficient = 0.1
    l2_vectors: _Coefficient = 0.0
    """These two apply to the models in `SCORE_FUNCTIONS`, whose entities are updated by row-wise Adagrad."""
    identity_start: bool = False
    """Whether the matrices of NTN and RESCAL are initialized near a multiple of the identity."""
    text_weight: _Coefficient = 0.5
    epochs: PositiveInt = 40
    patience: PositiveInt = 3
    words: bool = False
    rerank: bool = False


_MODEL_DEFAULTS: dict[str, dict[str, Any]] = {
    "transe": {"dim": 128, "l2_vectors": 0.001, "scoring_fct_norm": 2},
    "rotate": {"dim": 96, "l2_vectors": 0.001},
    "distmult": {"dim": 128, "l2_vectors": 0.03},
    "complex": {"dim": 96, "l2_vectors": 0.03},
    "rescal": {"dim": 96, "l2_vectors": 0.03},
    "ntn": {"dim": 64, "l2_vectors": 0.03, "pool": 128, "num_slices": 4, "non_linearity": "tanh"},
    "convkb": {"num_filters": 16},
}
_CLASSIFICATION_DEFAULTS: dict[str, dict[str, Any]] = {
    # Triple classification needs stronger regularization. With the ranking defaults, NTN soon overfits.
    "transe": {"l2_vectors": 0.02},
    "rescal": {"l2_vectors": 0.1, "learning_rate": 0.001, "pool": 64, "identity_start": True},
    "ntn": {"l2_vectors": 1.2, "learning_rate": 0.002, "pool": 32, "identity_start": True},
}
_FACTORIZED_ONLY_SETTINGS = {"vector_learning_rate", "l2_vectors", "identity_start"}
_RESERVED_ARGUMENTS = {"kwargs", "triples_factory", "embedding_dim"}
_MAX_PARAMETERS = 1 << 33


def resolve_baseline_settings(
    name: str,
    metadata: ModelMetadata,
    facts: Facts,
    preset: str | None,
    overrides: Settings,
    *,
    classify: bool,
) -> Settings:
    """Return the validated settings of the model `name`: its defaults for `facts`, and then `overrides`."""
    model_class = _get_trainable_class(name)
    if preset:
        raise UsageError(f"Presets are for bf2, got preset={preset!r}. Train {name} without one.")
    fact_count = int((~metadata.is_text(facts.triples)).sum()) or len(facts.triples)
    epochs = int(np.clip(4e6 / fact_count, 2, 60))
    settings: dict[str, Any] = msgspec.structs.asdict(BaselineConfig(epochs=epochs))
    if model_class in SCORE_FUNCTIONS:
        settings |= {"pool": 256, "batch_size": int(np.clip(2 ** round(np.log2(fact_count / 32)), 64, 1024))}
        argument_names = set()
    else:
        settings = {key: value for key, value in settings.items() if key not in _FACTORIZED_ONLY_SETTINGS}
        argument_names = inspect.signature(model_class).parameters.keys() - _RESERVED_ARGUMENTS
    settings |= _MODEL_DEFAULTS.get(name, {}) | (_CLASSIFICATION_DEFAULTS.get(name, {}) if classify else {})
    check_setting_names(overrides, sorted(settings.keys() | argument_names), f"{name} setting")
    settings |= {key: _parse_json_value(value) for key, value in overrides.items()}
    config = parse_baseline_config(settings)
    if config.words:
        raise UsageError(f"{name} cannot read names or descriptions. Leave out --words, or train bf2.")
    if config.dim * (len(metadata.entities) + config.dim * len(metadata.relations)) > _MAX_PARAMETERS:
        raise UsageError(f"With dim {config.dim:,}, {name} would not fit in memory. Lower --dim.")
    return {key: getattr(config, key, value) for key, value in settings.items()}


def parse_baseline_config(settings: Settings) -> BaselineConfig:
    """Validate the fields of `BaselineConfig` in `settings`, ignoring the model's constructor arguments."""
    return parse_settings(settings, BaselineConfig, ignore_unknown=True)


def _get_trainable_class(name: str) -> type:
    """Return the PyKEEN class `name`, or raise a `ModelError` if kgbf2 cannot train it."""
    model_class: type = model_resolver.lookup(name)
    requirements = {
        LiteralModel: "numeric attributes of each entity",
        InductiveERModel: "a separate inference graph",
    }
    for base_class, requirement in requirements.items():
        if issubclass(model_class, base_class):
            raise ModelError(
                f"{name} needs {requirement}, which kgbf2 does not store. Choose another --model."
            )
    if not issubclass(model_class, ERModel):
        raise ModelError(f"{name} has no trainable embeddings. Choose another --model.")
    return model_class


def _parse_json_value(value: Any) -> Any:
    """Decode a `--set` string as JSON if possible, because PyKEEN does not convert strings to numbers."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except json.JSONDecodeError:
        return value
