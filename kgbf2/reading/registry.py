"""Discover the installed loaders, and select the loader for an input."""

import logging
from collections.abc import Iterable
from functools import cache
from importlib.metadata import entry_points

from kgbf2.errors import UnknownNameError, UsageError
from kgbf2.reading.input import InputFile
from kgbf2.reading.layout import detect_layout, is_probably_table
from kgbf2.reading.loader import IngestOptions, Loader, Match

logger = logging.getLogger(__name__)


@cache
def get_loaders() -> dict[str, Loader]:
    """Return the loaders of the entry point group `kgbf2.loaders`, keyed and sorted by name."""
    loaders: list[Loader] = []
    for entry_point in entry_points(group="kgbf2.loaders"):
        try:
            plugin: Loader | Iterable[Loader] = entry_point.load()
        except Exception as error:  # A broken plugin must not disable the other formats.
            logger.warning("The loader plugin %s cannot be used: %s", entry_point.name, error)
        else:
            loaders.extend([plugin] if isinstance(plugin, Loader) else plugin)
    return {loader.name: loader for loader in sorted(loaders, key=lambda loader: loader.name)}


def get_loader(name: str) -> Loader:
    """Return the loader with the case-insensitive `name`, or raise `UnknownNameError`."""
    if name.lower() not in get_loaders():
        raise UnknownNameError.among("format", name, get_loaders())
    return get_loaders()[name.lower()]


def detect_loader(file: InputFile) -> tuple[Match, Loader]:
    """Return the highest `Match` for `file`, and the loader that reported it."""
    matches = ((loader.recognise(file), loader) for loader in get_loaders().values())
    return max(matches, key=lambda pair: pair[0])


def select_loader(file: InputFile, options: IngestOptions) -> tuple[Match, Loader]:
    """Like `detect_loader`, but `options.format` takes precedence, and table options imply a table."""
    if options.format:
        return Match.SPECIAL, get_loader(options.format)
    match, loader = detect_loader(file)
    if not options.has_table_options or (match and loader.accepts_table_options):
        return match, loader
    if match <= Match.POSSIBLE or (
        (options.columns or loader.name == "bf2")
        and is_probably_table(file, detect_layout(file, lambda _: False))
    ):
        return Match.LIKELY, get_loader("triples")
    return match, loader


def get_loader_for_object(value: object) -> Loader:
    """Return the loader whose `object_types` include the class of `value` or one of its base classes."""
    class_names = {f"{cls.__module__.partition('.')[0]}.{cls.__name__}" for cls in type(value).__mro__}
    for loader in get_loaders().values():
        if class_names.intersection(loader.object_types):
            return loader
    supported = sorted(name for loader in get_loaders().values() for name in loader.object_types)
    raise UsageError(f"A {type(value).__name__} cannot be ingested. Give a path or a {', '.join(supported)}.")
