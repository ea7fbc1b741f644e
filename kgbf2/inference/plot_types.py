"""The options and the result of `plot`, which can be imported without matplotlib."""

from collections.abc import Sequence

from msgspec import Struct


class PlotOptions(Struct, frozen=True, kw_only=True):
    colour_by: str | None
    branch: str | None
    labels: int
    mark: Sequence[str]
    seed: int


class PlotResult(Struct, frozen=True, kw_only=True):
    model: str
    output: str
    points: int
    groups: dict[str, int]
    """The number of points in each color group."""
    labels: list[str]
    """The labels that were drawn."""
