"""Validation of user-supplied settings, for every kind of model."""

import sys
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, TypeVar, get_type_hints

import msgspec
from msgspec import Meta

from kgbf2.errors import UnknownNameError, UsageError

Config = TypeVar("Config")

PositiveInt = Annotated[int, Meta(ge=1)]
NonNegativeInt = Annotated[int, Meta(ge=0)]
PositiveFloat = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
NonNegativeFloat = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
"""The upper bounds reject infinity."""


def parse_settings(
    settings: Mapping[str, Any],
    config_class: type[Config],
    *,
    description: str = "setting",
    field_types: Mapping[str, Any] | None = None,
    ignore_unknown: bool = False,
) -> Config:
    """Build `config_class`, a dataclass or `msgspec.Struct`, from `settings` whose values may be strings.

    Each value is checked against its field's annotation, including `msgspec.Meta` ranges. `field_types`
    overrides annotations, for a class whose module cannot import msgspec. An unknown name raises an
    `UnknownNameError` that calls it a `description`, unless `ignore_unknown` is set.
    """
    annotations = get_type_hints(config_class, include_extras=True) | dict(field_types or {})
    if not ignore_unknown:
        check_setting_names(settings, annotations.keys(), description)
    values = {
        name: parse_setting(name, value, annotations[name])
        for name, value in settings.items()
        if name in annotations
    }
    return config_class(**values)


def parse_setting(name: str, value: Any, annotation: Any) -> Any:
    """Convert `value` to the type `annotation`, or raise a `UsageError` that states `name` and `value`.

    >>> parse_setting("dim", "300", PositiveInt)
    300
    """
    try:
        return msgspec.convert(value, annotation, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"Invalid setting {name}={value!r}. {error}.") from None


def check_setting_names(names: Iterable[str], valid_names: Collection[str], description: str) -> None:
    """Raise an `UnknownNameError`, with suggestions, for the first of `names` not in `valid_names`."""
    for name in names:
        if name not in valid_names:
            raise UnknownNameError.among(description, name, list(valid_names))
