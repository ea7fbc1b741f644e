"""Whether probabilities mean what they say, on test top-10 lists and in a bulk run.

    python benchmarks/link_prediction.py DATA wn18rr+descriptions fb15k237 --calibration reliability.png

The lists answer up to 3,000 queries of the test set, and as many others with the same relations and random
heads, most of which have no missing answer. A predicted link is positive if it is in the test set. The
constant and the rank-only predictor are fitted to the same lists, which favours them.
"""

from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from kgbf2.reading.triples import read_triples

TRIPLE = ["head", "relation", "tail"]
MAX_QUERIES = 3000


def add_labels(rows, test):
    """Add the column `is_positive`: 1 for the `rows` that are in `test`, and 0 for the others."""
    return rows.with_columns(is_positive=pl.struct(TRIPLE).is_in(test.to_struct().implode()).cast(pl.Float64))


def bin_by_probability(rows):
    decile = (pl.col("probability") * 10).floor().clip(0, 9).alias("decile")
    return rows.group_by(decile).agg(pl.col("probability", "is_positive").mean(), pl.len()).sort("decile")


def compute_calibration_error(rows):
    """Return the expected calibration error of `rows` over ten bins."""
    table = bin_by_probability(rows)
    return ((table["probability"] - table["is_positive"]).abs() * table["len"]).sum() / max(len(rows), 1)


def print_calibration(title, rows):
    is_positive, confident = pl.col("is_positive"), rows.filter(pl.col("probability") > 0.5)
    predictors = {
        "bf2": pl.col("probability"),
        "constant": is_positive.mean(),
        "rank only": is_positive.mean().over("rank"),
    }
    brier = ", ".join(
        f"{name} {rows.select(((probability - is_positive) ** 2).mean()).item():.4f}"
        for name, probability in predictors.items()
    )
    print(
        f"{title}: error {compute_calibration_error(rows):.3f}; "
        f"above 0.5 {compute_calibration_error(confident):.3f} ({len(confident):,} links); "
        f"Brier {brier}"
    )


def measure_calibration(project, files, temporary_directory):
    """Print the calibration of top-10 lists and of a bulk run, and return the lists' bins."""
    test, rng = read_triples(files["test"]).select(TRIPLE), np.random.default_rng(0)
    known = project.graph().entities["id"]
    test_queries = (
        test.select("head", "relation")
        .filter(pl.col("head").is_in(known.implode()))
        .unique(maintain_order=True)
    )
    test_queries = test_queries.sample(min(MAX_QUERIES, len(test_queries)), seed=0)
    random_queries = test_queries.with_columns(
        head=known.gather(rng.integers(len(known), size=len(test_queries)))
    )
    pl.concat([test_queries, random_queries]).write_csv(
        queries := Path(temporary_directory, "queries.tsv"), separator="\t"
    )
    predictions = add_labels(project.predict(queries=queries), test)
    print_calibration("  all lists", predictions)
    print_calibration("  test queries only", predictions.join(test_queries, test_queries.columns, "semi"))

    for relation in test["relation"].value_counts().sort("count", descending=True)["relation"][:1]:
        bulk = add_labels(project.predict(relation=relation, limit=1000), test)
        for best in (bulk.head(100), bulk):
            print(
                f"  best {len(best):,} of all {relation}: precision {best['is_positive'].mean():.3f}, "
                f"mean probability {best['probability'].mean():.3f}"
            )
    return bin_by_probability(predictions)


def plot_reliability(tables, path):
    axes = Figure(figsize=(4.6, 4.4), layout="constrained").subplots()
    axes.plot([0, 1], [0, 1], color="0.75", linewidth=1)
    for title, table in tables.items():
        axes.plot(table["probability"], table["is_positive"], marker="o", markersize=4, label=title)
    axes.set(xlabel="Stated probability", ylabel="Share that are test facts", xlim=(0, 1), ylim=(0, 1))
    axes.legend(frameon=False)
    axes.figure.savefig(path, dpi=130)
