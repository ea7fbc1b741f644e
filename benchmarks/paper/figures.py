"""The paper's figures 2 to 5. A line or bar is the mean of the seeds, and a band or whisker their range."""

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from tables import append_mean, compute_text_gains


def plot_semi_supervised(rows):
    axes = Figure(figsize=(6, 4), layout="constrained").subplots()
    for semi, label in ((False, "Labelled facts alone"), (True, "With the rest, their relations hidden")):
        _plot_band(axes, rows.filter(semi=semi), "labelled", "accuracy", label)
    axes.set(xlabel="Labelled WN11 facts", ylabel="Test accuracy (%)", xticks=rows["labelled"].unique())
    axes.legend(frameon=False)
    return axes.figure


def plot_text_for_relations(rows):
    figure = Figure(figsize=(9, 4), layout="constrained")
    lines, bars = figure.subplots(1, 2, width_ratios=(2, 1))
    gains = compute_text_gains(rows)
    for (facts,), runs in rows.sort("facts").group_by("facts", maintain_order=True):
        _plot_band(lines, runs, "kappa", "accuracy", f"{facts:,} facts")
        best = runs.filter(kappa=gains.filter(facts=facts)["kappa"][0])
        lines.plot(best["kappa"][0], best["accuracy"].mean(), "k*", markersize=11)
    lines.set(xlabel="Weight of text, κ (★ is best on validation)", ylabel="Test accuracy (%)")
    lines.legend(frameon=False)
    spread = _compute_range(gains, "facts", "gain")
    colours = [f"C{index}" for index in range(len(spread))]
    _plot_bars(bars, [f"{facts:,}" for facts in spread["facts"]], spread, color=colours)
    bars.axhline(0, color="black", linewidth=0.8)
    bars.set(xlabel="WordNet facts", ylabel="Gain at ★ over κ = 0 (points)")
    return figure


def plot_relations_for_embeddings(rows, baselines):
    figure = Figure(figsize=(12, 7), layout="constrained")
    sizes = rows["text"].unique().sort()
    for axes, text in zip(figure.subplots(len(sizes), sharex=True), sizes, strict=True):
        _plot_by_relation(axes, rows.filter(text=text), "facts", "{:,} other facts", baselines)
        axes.set_title(f"{text:,} co-occurrences", loc="left")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=5, frameon=False)
    return figure


def plot_latent_relations(rows, baselines):
    axes = Figure(figsize=(12, 4.2), layout="constrained").subplots()
    _plot_by_relation(axes, rows, "count", "|R| = {}", baselines)
    axes.figure.legend(loc="outside upper right", ncols=8, frameon=False)
    return axes.figure


def _plot_by_relation(axes, rows, setting, label, baselines):
    rows, baselines = append_mean(rows), append_mean(baselines)
    values, relations = rows[setting].unique().sort(), rows["relation"].unique().sort()
    positions, width = np.arange(len(relations)), 0.84 / len(values)
    for index, value in enumerate(values):
        spread = _compute_range(rows.filter(pl.col(setting) == value), "relation", "f1")
        _plot_bars(
            axes, positions - 0.42 + (index + 0.5) * width, spread, width=width, label=label.format(value)
        )
    for vectors, style in (("word2vec", "solid"), ("untrained", "dotted")):
        average_over_relations = _compute_range(baselines.filter(vectors=vectors), "relation", "f1")["mean"]
        axes.hlines(average_over_relations, positions - 0.46, positions + 0.46, "black", style, label=vectors)
    axes.set_xticks(positions, [name.strip("_").replace("_", "\n") for name in relations])
    axes.set_ylabel("F1")


def _compute_range(rows, by, figure):
    value = pl.col(figure)
    return rows.group_by(by).agg(mean=value.mean(), low=value.min(), high=value.max()).sort(by)


def _plot_band(axes, rows, x, y, label):
    positions, mean, low, high = _compute_range(rows, x, y)
    axes.plot(positions, mean, marker="o", markersize=4, label=label)
    axes.fill_between(positions, low, high, alpha=0.25)


def _plot_bars(axes, positions, spread, **style):
    _, mean, low, high = spread
    whiskers = np.clip([mean - low, high - mean], 0, None)
    axes.bar(positions, mean, yerr=whiskers, error_kw={"linewidth": 0.8, "ecolor": "0.3"}, **style)
