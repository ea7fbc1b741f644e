"""The description of one write to a store.

This module does not import Polars at run time, so read-only commands such as `status` start quickly.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kgbf2.stores.manifest import SourceInfo

if TYPE_CHECKING:
    import polars as pl

    from kgbf2.graph.schema import Tables


@dataclass(frozen=True)
class Source:
    """The metadata and the tables of one source."""

    info: SourceInfo
    tables: Tables
    """One row per entity, relation and triple. Every id that a fact uses has a row."""


@dataclass(frozen=True)
class Change:
    """The content of one write, which a store applies atomically."""

    put: Mapping[str, Source] = field(default_factory=dict)
    """The sources to add or replace, by name."""
    remove: Collection[str] = ()
    """The names of the sources to remove."""
    predictions: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """By label, the `PREDICTIONS` rows that replace that label's. An empty frame removes them."""
    decisions: pl.DataFrame | None = None
    """The `DECISIONS` rows to append to the decision log."""
    model_keys: Mapping[str, str | None] = field(default_factory=dict)
    """By label of `predictions`, the key of the model that owns them."""
