"""Memory with many relations, and the growth of bulk prediction on a star.

    python benchmarks/scaling.py relations [--time-limit SECONDS]
    python benchmarks/scaling.py star [--children 2000] [--time-limit SECONDS]

`relations` trains on 6,000 random facts with 2,000 relations, and prints the process's peak memory. `star`
trains on one parent with that many children and with ten times as many, and times a bulk run on each.
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import kgbf2


def train_on_rows(directory, rows, time_limit):
    """Return a project in `directory` with a model of the triples `rows`, and the model's card."""
    directory.mkdir()
    (directory / "facts.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))
    project = kgbf2.open(directory / "workspace")
    project.ingest(directory / "facts.tsv", format="triples")
    return project, project.train(time_limit=time_limit)


def measure_relations(directory, time_limit):
    pairs = np.random.default_rng(0).integers(1000, size=(6000, 2))
    rows = [(f"n{head}", f"r{index % 2000}", f"n{tail}") for index, (head, tail) in enumerate(pairs)]
    _, card = train_on_rows(directory / "relations", rows, time_limit)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    print(f"dim {card.settings['dim']}, {card.train_seconds:.0f} s, peak {peak_bytes / 1e9:.2f} GB")


def measure_star(directory, time_limit, child_count):
    durations = []
    for count in (child_count, 10 * child_count):
        rows = [(f"c{index}", "is_a", "root") for index in range(count)]
        project, _ = train_on_rows(directory / str(count), rows, time_limit)
        project.predict("c0", "is_a")  # Loads the model and the kernels.
        start_time = time.process_time()
        project.predict()
        durations.append(time.process_time() - start_time)
        print(f"{count:,} children: {durations[-1]:.2f} CPU seconds", flush=True)
    print(f"growth: {durations[1] / durations[0]:.1f}-fold")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", choices=["relations", "star"])
    parser.add_argument("--children", type=int, default=2000)
    parser.add_argument("--time-limit", type=float)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        if arguments.task == "relations":
            measure_relations(Path(temporary_directory), arguments.time_limit)
        else:
            measure_star(Path(temporary_directory), arguments.time_limit, arguments.children)
