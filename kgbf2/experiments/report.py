"""Render a comparison as a self-contained HTML report with inline SVG plots."""

import io
import re
from collections.abc import Callable
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

import jinja2
import matplotlib
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kgbf2.experiments.results import BASELINES, NO_RERANKER_SUFFIX, Comparison
from kgbf2.experiments.summary import (
    METRIC_TITLES,
    format_conclusion,
    get_best_row,
    get_successful_rows,
    iter_caveats,
)

_PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#8c6d31")
_MARKERS = "osD^vPX"
_GRAY = "#6b7480"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c5cbd3",
    "axes.grid": True,
    "grid.color": "#eceff3",
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), "#46505c"),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 0),
}


def get_plot_styles(comparison: Comparison) -> dict[str, dict[str, Any]]:
    """Map each row name to its color and marker. A row without its reranker has a hollow marker."""
    styles: dict[str, dict[str, Any]] = {}
    primary_rows = [row for row in comparison.rows if not row.model.endswith(NO_RERANKER_SUFFIX)]
    for index, row in enumerate(primary_rows):
        color = _GRAY if row.model in BASELINES else _PALETTE[index % len(_PALETTE)]
        styles[row.model] = {"color": color, "marker": _MARKERS[index % len(_MARKERS)]}
        styles[row.model + NO_RERANKER_SUFFIX] = styles[row.model] | {"markerfacecolor": "white"}
    return styles


def plot_test_metrics(comparison: Comparison) -> str:
    """Return an SVG plot of each row's primary test metric and its interval, against training time."""
    metric, styles = comparison.figures[0], get_plot_styles(comparison)

    def draw_plot(axes: Axes) -> None:
        for row in get_successful_rows(comparison):
            style, seconds = styles[row.model], [row.train_seconds or 0]
            axes.vlines(seconds, *row.intervals[metric], color=style["color"])
            axes.plot(seconds, [getattr(row, metric)], ls="", ms=7, label=row.model, clip_on=False, **style)
        axes.set_ylabel(f"Test {METRIC_TITLES[metric].replace('Accuracy', 'accuracy')}")

    return _render_svg("test", comparison, draw_plot)


def plot_learning_curves(comparison: Comparison) -> str:
    """Return an SVG plot of each model's validation metric over time, which excludes any reranker."""
    styles = get_plot_styles(comparison)

    def draw_plot(axes: Axes) -> None:
        for row in get_successful_rows(comparison):
            if row.curve and "reranker" not in row.uses:
                seconds, values = zip(*((point.seconds, point.value) for point in row.curve), strict=True)
                axes.plot(seconds, values, ms=4, lw=1.6, label=row.model, **styles[row.model])
        axes.set_ylabel(f"Validation {comparison.validated_by}")

    return _render_svg("learning", comparison, draw_plot)


def _render_svg(name: str, comparison: Comparison, draw_plot: Callable[[Axes], None]) -> str:
    with matplotlib.rc_context(_STYLE | {"svg.hashsalt": name}):
        figure = Figure((5.4, 4.3), layout="constrained")
        draw_plot(axes := figure.subplots())
        max_seconds = max(comparison.time_limit, *(row.train_seconds or 0 for row in comparison.rows))
        axes.axvline(comparison.time_limit, color=_GRAY, lw=0.8, ls=(0, (3, 3)))
        axes.set(xlim=(0, 1.04 * max_seconds), xlabel="Seconds of training")
        figure.legend(loc="outside lower center", ncols=2)
        empty_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(file := io.StringIO(), format="svg", metadata=empty_metadata, transparent=True)
    # Element ids must be unique within the page, which contains two plots.
    svg = re.sub(r'<g id="[^"]*"', "<g", file.getvalue())
    return svg[svg.index("<svg") :]


def render_report(comparison: Comparison, relations: pl.DataFrame) -> str:
    """Return the HTML report for `comparison`. The `RELATIONS` rows `relations` provide the labels."""
    labeled = relations.filter(
        pl.col("label") != pl.col("id").str.replace_all("_", " "), pl.col("label") != pl.col("id")
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["count"] = "{:,.0f}".format
    environment.filters["decimal"] = "{:.3f}".format
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    rows = get_successful_rows(comparison)
    return environment.from_string(template).render(
        comparison=comparison,
        primary_metric=comparison.figures[0],
        titles=METRIC_TITLES,
        rows=rows,
        best=get_best_row(comparison),
        conclusion=format_conclusion(comparison),
        caveats=list(iter_caveats(comparison)),
        by_relation=list(zip(*(row.relations for row in rows), strict=True)),
        labels=dict(labeled.select("id", "label").rows()),
        styles=get_plot_styles(comparison),
        test_plot=plot_test_metrics(comparison),
        learning_plot=plot_learning_curves(comparison),
        today=datetime.now(UTC).date().isoformat(),
    )
