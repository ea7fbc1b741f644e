"""Derives the JSON types of a method's arguments and result from its type hints."""

import inspect
from collections.abc import Callable, Collection
from os import PathLike
from types import SimpleNamespace
from typing import Any, get_args, get_type_hints

import msgspec

Rows = list[dict[str, Any]]
"""A result table in JSON."""
InputRows = list[dict[str, str | None]]
"""A table argument in JSON. A request cannot name a file on the server."""
_JSON_TYPES = {
    "TableSource": InputRows,
    "TripleSource": list[tuple[str, str, str]],
    "Iterable": list,
    "pl": SimpleNamespace(DataFrame=Rows),
}
"""The replacements of names in the annotations of `Project`, which are strings."""


def build_arguments_type(
    method: Callable[..., object], exclude: Collection[str] = ()
) -> type[msgspec.Struct]:
    """Return a struct with a field for each parameter of `method`, except paths and those in `exclude`."""
    type_hints = _get_json_type_hints(method)
    fields = [
        (
            name,
            type_hints[name],
            msgspec.NODEFAULT if parameter.default is parameter.empty else parameter.default,
        )
        for name, parameter in inspect.signature(method).parameters.items()
        if name not in ("self", *exclude)
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        and PathLike[str] not in get_args(type_hints[name])
    ]
    type_name = f"{method.__name__.title().replace('_', '')}Arguments"
    return msgspec.defstruct(type_name, fields, kw_only=True, forbid_unknown_fields=True)


def get_result_type(method: Callable[..., object]) -> Any:
    """Return the type of the result of `method`, with `Rows` for a data frame."""
    return _get_json_type_hints(method)["return"]


def _get_json_type_hints(method: Callable[..., object]) -> dict[str, Any]:
    return get_type_hints(method, localns=_JSON_TYPES, include_extras=True)
