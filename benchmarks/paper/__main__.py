"""The experiments of Hyland, Karaletsos and Rätsch (2016): a table for each, and their figures 2 to 5.

    python benchmarks/paper DATA RUNS --figures docs/paper

RUNS is a directory that keeps each finished run. Give the same one to go on, and a new one to start again.
"""

import argparse
from pathlib import Path

import figures
import polars as pl
from data import Data

from experiments import Experiments
from models import evaluate_frequency_baseline
from tables import (
    add_significance,
    append_mean,
    average_over_relations,
    compute_gains,
    compute_text_gains,
    format_markdown,
    pivot_summary,
    summarize_runs,
)


def report_data(experiments):
    yield pl.DataFrame(list(experiments.data.compute_counts().items()), ["what", "count"], orient="row")


def report_classification(experiments):
    shown = ["accuracy", "auroc", "validation", "epochs", "trained_on"]
    table = summarize_runs(experiments.run_link_prediction(), ["name"], shown)
    counting = [
        f"{evaluate_frequency_baseline(experiments.data.load_task(name)):.1f}" for name in table["name"]
    ]
    yield table.with_columns(by_frequency=pl.Series(counting))


def report_figure2(experiments):
    rows = experiments.run_semi_supervised()
    yield pivot_summary(rows, ["labelled"], "semi", "accuracy")
    yield add_significance(compute_gains(rows, ["labelled"], "semi", False, "accuracy"), ["labelled"])
    yield figures.plot_semi_supervised(rows)


def report_figure3(experiments):
    rows = experiments.run_text_for_relations()
    yield pivot_summary(rows, ["facts"], "kappa", "accuracy")
    yield add_significance(compute_text_gains(rows), ["facts", "kappa"])
    yield figures.plot_text_for_relations(rows)


def report_figure4(experiments):
    rows, baselines = experiments.run_relations_for_embeddings(), experiments.run_baselines()
    yield pivot_summary(append_mean(baselines), ["relation"], "vectors", "f1", 3)
    yield pivot_summary(append_mean(rows), ["text", "relation"], "facts", "f1", 3)
    yield add_significance(
        compute_gains(average_over_relations(rows), ["text"], "facts", 0, "f1"), ["text", "facts"], 3
    )
    yield figures.plot_relations_for_embeddings(rows, baselines)


def report_figure5(experiments):
    rows = experiments.run_latent_relations()
    yield pivot_summary(append_mean(rows), ["relation"], "count", "f1", 3)
    yield add_significance(compute_gains(average_over_relations(rows), [], "count", 1, "f1"), ["count"], 3)
    yield figures.plot_latent_relations(rows, experiments.run_baselines())


PARTS = {
    "data": report_data,
    "classification": report_classification,
    "figure2": report_figure2,
    "figure3": report_figure3,
    "figure4": report_figure4,
    "figure5": report_figure5,
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("runs", type=Path)
parser.add_argument("--figures", type=Path, help="the directory for the pictures, by default RUNS")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument("--finished", action="store_true", help="train nothing: report the runs that are there")
arguments = parser.parse_args()
figure_directory = arguments.figures or arguments.runs
for directory in (arguments.runs, figure_directory):
    directory.mkdir(parents=True, exist_ok=True)
experiments = Experiments(
    Data(arguments.data, arguments.runs), arguments.seeds, finished_only=arguments.finished
)
for name in arguments.only:
    print(f"## {name}\n")
    for result in PARTS[name](experiments):
        if isinstance(result, pl.DataFrame):
            print(format_markdown(result), flush=True)
        else:
            result.savefig(figure_directory / f"{name}.png", dpi=100)
