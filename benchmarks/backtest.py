"""`kgbf2 backtest` on two releases each of six ontologies, as the rows of a Markdown table.

    python benchmarks/backtest.py DATA [hpo pato so doid cl uat] [--seeds 3] [--encoder NAME]

Figures are means over the seeds, with the range of the model's MRR. The baseline does not depend on the seed.
"""

import argparse
from pathlib import Path

import msgspec
import polars as pl

from kgbf2.experiments.results import LEXICAL_BASELINE, LINK_KINDS
from kgbf2.project import Project

RELEASES = {
    "hpo": ("hp-2022-04-14.obo.gz", "hp-2025-01-16.obo.gz"),
    "pato": ("pato-2020-05.obo", "pato.obo"),
    "so": ("so-2018-04.obo", "so.obo.gz"),
    "doid": ("HumanDO-2017-11-28.obo.gz", "HumanDO-2026-12-22.obo.gz"),
    "cl": ("cl-basic-2022-11-25.obo.gz", "cl-2026-12-22.obo.gz"),
    "uat": ("uat-2.0.0.rdf.gz", "uat-6.0.0.rdf.gz"),
}


def print_results(name, runs):
    """Print the table rows of the ontology `name`, averaged over the backtests `runs`."""
    first, seconds = runs[0], sum(run.train_seconds for run in runs) / len(runs)
    print(
        f"\n{name}: {first.added:,} links, {first.new_terms:,} new terms, {first.already_implied} implied, "
        f"{first.barred} barred, {first.followed_ids} ids followed, {seconds:.0f} s of training"
    )
    rows = pl.DataFrame([msgspec.structs.asdict(row) for run in runs for row in run.recall])
    for (kind,), kind_rows in rows.group_by("kind", maintain_order=True):
        model, lexical = (
            kind_rows.filter(pl.col("method") != LEXICAL_BASELINE),
            kind_rows.filter(method=LEXICAL_BASELINE),
        )
        counts = [
            f"{model[top].mean():,.0f} / {lexical[top].mean():,.0f}" for top in ("top_1", "top_10", "top_100")
        ]
        mrr = f"{model['mrr'].mean():.2f} ({model['mrr'].min():.2f}–{model['mrr'].max():.2f})"
        cells = [
            name,
            LINK_KINDS[kind],
            f"{kind_rows['links'][0]:,}",
            *counts,
            mrr,
            f"{lexical['mrr'].mean():.2f}",
        ]
        print("|", " | ".join(cells), "|", flush=True)
    bulk = pl.DataFrame([msgspec.structs.asdict(row) for run in runs for row in run.bulk])
    for row in bulk.group_by("method", maintain_order=True).mean().rows():
        print("bulk, {}: of {:.0f} links, {:.1f} in 100 rows, {:.1f} in 1,000, {:.1f} in 10,000".format(*row))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=list(RELEASES))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--encoder")
    arguments = parser.parse_args()
    for name in arguments.names:
        old, new = (arguments.data / "ontologies" / name / file for file in RELEASES[name])
        print_results(
            name.upper(),
            [
                Project.backtest(old, new, seed=seed, encoder=arguments.encoder)
                for seed in range(arguments.seeds)
            ],
        )
