"""Validation of bf2 settings, and defaults that depend on the graph's size and density."""

from dataclasses import asdict, replace
from typing import Annotated, Any, get_type_hints

import numpy as np
from msgspec import Meta

from kgbf2.errors import UnknownNameError, UsageError
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.protocol import Facts, Settings
from kgbf2.nn.config import PAPER_CONFIG, Bf2Config
from kgbf2.utils.settings import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, parse_settings

_MAX_PARAMETERS = 1 << 33
_MAX_WIDE_ENTITIES, _MAX_WIDE_FACTS = 1 << 16, 500_000
"""A larger graph gets half the width and half the pool, which halves the time of a step."""
_MAX_RARE_TARGET_FACTS, _MAX_RARE_TARGET_FRACTION = 5000, 0.1
"""Rarer targets are predicted mainly by the cross-fitted reranker, so the embeddings get a smaller budget."""
_MAX_DEFAULT_EMBEDDING_VALUES = 1 << 27
_MAX_DEFAULT_OPERATOR_VALUES, _MIN_DEFAULT_WIDTH = 1 << 25, 16
_MAX_DEFAULT_RERANKED_FACTS = 10_000_000

_POSITIVE_INT_FIELDS = (
    "dim",
    "pool",
    "chains",
    "gibbs_rounds",
    "sweep_every",
    "batch_size",
    "run_length",
    "epochs",
    "patience",
)
_FIELD_RANGES: dict[str, Any] = {
    **{name: NonNegativeInt for name, hint in get_type_hints(Bf2Config).items() if hint is int},
    **{name: NonNegativeFloat for name, hint in get_type_hints(Bf2Config).items() if hint is float},
    **dict.fromkeys(_POSITIVE_INT_FIELDS, PositiveInt),
    "beta": PositiveFloat,
    "own_dropout": Annotated[float, Meta(ge=0, lt=1)],
}
"""Declared here because `kgbf2.nn`, the home of `Bf2Config`, does not import msgspec."""


def choose_settings(
    metadata: ModelMetadata, facts: Facts, preset: str | None, overrides: Settings, *, classify: bool
) -> Settings:
    """Return `overrides` on top of `preset`, or on top of the defaults for this graph."""
    if preset not in (None, "paper"):
        raise UnknownNameError.among("preset", str(preset), ["paper"])
    defaults = PAPER_CONFIG if preset else _build_defaults(metadata, facts, overrides, classify=classify)
    config = parse_config(asdict(defaults) | dict(overrides))
    width = config.dim + 1
    operator_count = len(metadata.vocabulary.relations) * (1 + config.reciprocal)
    parameter_count = width * (len(metadata.entities) + operator_count * width)
    if parameter_count > _MAX_PARAMETERS:
        raise UsageError(
            f"With dim {config.dim:,}, {parameter_count:,} parameters would not fit in memory. Lower --dim."
        )
    return asdict(config)


def parse_config(settings: Settings) -> Bf2Config:
    """Convert `settings`, whose values may be strings, and check their names and ranges."""
    return parse_settings(settings, Bf2Config, field_types=_FIELD_RANGES)


def _build_defaults(
    metadata: ModelMetadata, facts: Facts, overrides: Settings, *, classify: bool
) -> Bf2Config:
    fact_count = int((~metadata.is_text(facts.triples)).sum()) or len(facts.triples)
    entity_count, relation_count = len(metadata.entities), len(metadata.vocabulary.relations)
    batch_size = int(np.clip(2 ** round(np.log2(fact_count / 32)), 64, 1024))
    rerank = parse_config({"rerank": fact_count <= _MAX_DEFAULT_RERANKED_FACTS, **overrides}).rerank
    max_rare_count = min(_MAX_RARE_TARGET_FACTS, _MAX_RARE_TARGET_FRACTION * fact_count)
    has_rare_targets = rerank and metadata.is_target(facts.triples).sum() < max_rare_count
    is_large = entity_count > _MAX_WIDE_ENTITIES or fact_count > _MAX_WIDE_FACTS
    width, pool_size = (128, 512) if is_large or has_rare_targets else (256, 1024)
    epochs = np.clip(4e6 / fact_count, 2, 40) / (4 if has_rare_targets else 1)
    # Training holds several copies of the embeddings in memory, and the reranker several of the facts.
    if width * entity_count > _MAX_DEFAULT_EMBEDDING_VALUES:
        width = 64
    # Each relation has two square operators, however few facts it has.
    while 2 * relation_count * width**2 > _MAX_DEFAULT_OPERATOR_VALUES and width > _MIN_DEFAULT_WIDTH:
        width //= 2
    config = Bf2Config(
        dim=width - 1,
        rerank=rerank,
        # Ranking benefits from a sharp distribution, and classification from a smooth one.
        beta=6.0 if classify else 12.0,
        pool=pool_size,
        batch_size=batch_size,
        run_length=batch_size // (8 if relation_count < 32 else 16),
        # An operator with few facts overfits unless its learning rate is low.
        operator_learning_rate=round(float(np.clip(fact_count / relation_count / 250_000, 0.005, 0.03)), 3),
        epochs=max(int(epochs), 2),
    )
    if overrides.get("estimator") != "pcd":
        return config
    # A Gibbs step over sources applies every operator to the entire pool.
    pool_size = int(np.clip(4096 // relation_count, 32, 512))
    return replace(config, chains=batch_size, pool=pool_size, restart=0.0 if classify else 0.5, blend=1.0)
