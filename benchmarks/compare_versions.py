"""Compare this checkout with another one: scores, predictions, and the time to train and predict.

    git worktree add ../reference REVISION
    python benchmarks/compare_versions.py DATA ../reference [--datasets so wn18rr]

Both checkouts run at the same time, on one thread each and with one seed, so that a change in the machine's
load affects both alike. Times are CPU seconds. A first run on the example ontology compiles the kernels.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

ROOT = Path(__file__).parents[1]
DATASETS = {
    "so": ("ontologies/so/so.obo.gz", "is_a"),
    "wn18rr": ("kg/wn18rr/train.tsv.gz", "_hypernym"),
}
TRIPLE = ["head", "relation", "tail"]
ROW_COUNT = 1000


def run_checkout(source: Path, relation: str, output_directory: Path) -> None:
    """Train and predict with the `kgbf2` on the import path, and write the results to `output_directory`."""
    import kgbf2

    with kgbf2.open(output_directory / "warmup") as project:
        project.ingest(ROOT / "examples/instruments.obo")
        project.train(epochs=2)
        project.predict(relation="is_a")
    with kgbf2.open(output_directory / "workspace") as project:
        project.ingest(source)
        start_time = time.process_time()
        project.train(seed=1, device="cpu")
        trained_time = time.process_time()
        predictions = project.predict(relation=relation, limit=ROW_COUNT)
        seconds = {"train": trained_time - start_time, "predict": time.process_time() - trained_time}
        facts = project.graph().facts.select(TRIPLE).sort(TRIPLE).sample(ROW_COUNT, seed=0)
        project.score(facts.rows()).write_parquet(output_directory / "scores.parquet")
    predictions.write_parquet(output_directory / "predictions.parquet")
    (output_directory / "seconds.json").write_text(json.dumps(seconds))


def start_checkout(checkout: Path, data: Path, dataset: str, output_directory: Path) -> subprocess.Popen:
    """Start `run_checkout` in a process that imports kgbf2 from `checkout`."""
    import_path = os.pathsep.join(str(checkout.resolve() / part) for part in (".", "loaders", "plugins"))
    return subprocess.Popen(
        [sys.executable, __file__, data, checkout, "--datasets", dataset, "--output", output_directory],
        env=os.environ | {"PYTHONPATH": import_path, "OMP_NUM_THREADS": "1"},
    )


def print_comparison(dataset: str, directories: list[Path]) -> None:
    """Print the differences between the results of the reference and of this checkout, in that order."""
    for table in ("scores", "predictions"):
        expected, actual = (pl.read_parquet(directory / f"{table}.parquet") for directory in directories)
        shared = expected.join(actual, TRIPLE)
        same_position = (expected.select(TRIPLE).to_struct() == actual.select(TRIPLE).to_struct()).sum()
        differences = ", ".join(
            f"{column} {(shared[column] - shared[f'{column}_right']).abs().max():.1e}"
            for column in ("score", "probability")
        )
        print(
            f"{dataset} {table}: {len(shared):,} of {len(expected):,} rows shared, "
            f"{same_position:,} at the same position; largest difference in {differences}"
        )
    before, after = (json.loads((directory / "seconds.json").read_text()) for directory in directories)
    for stage in before:
        print(f"{dataset} {stage}: reference {before[stage]:.1f} s, this checkout {after[stage]:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("reference", type=Path)
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--output", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for dataset in arguments.datasets:
        source, relation = DATASETS[dataset]
        if arguments.output:
            run_checkout(arguments.data / source, relation, arguments.output)
            continue
        with tempfile.TemporaryDirectory() as before, tempfile.TemporaryDirectory() as after:
            directories = [Path(before), Path(after)]
            processes = [
                start_checkout(checkout, arguments.data, dataset, directory)
                for checkout, directory in zip((arguments.reference, ROOT), directories, strict=True)
            ]
            exit_codes = [process.wait() for process in processes]
            if any(exit_codes):
                sys.exit(f"The runs on {dataset} ended with the exit codes {exit_codes}.")
            print_comparison(dataset, directories)


if __name__ == "__main__":
    main()
