"""How long a decision session takes to acknowledge a durable decision, on WordNet and on a tenth of it.

    python benchmarks/decisions.py /usr/share/wordnet

The 100,000 predictions are random pairs: what is stored matters here, and not how good it is.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

import kgbf2
from kgbf2.curation.decisions.records import Verdict
from kgbf2.graph.schema import PREDICTIONS, TRIPLE
from kgbf2.stores.change import Change

STATUSES = "MATCH (:Entity)-[p:PREDICTED]->() RETURN p.status, count(*)"


def time_call(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def store_random_predictions(project, count: int) -> None:
    ids, rng = project.graph().entities["id"], np.random.default_rng(0)
    rows = pl.DataFrame({end: ids.gather(rng.integers(len(ids), size=count)) for end in ("head", "tail")})
    rows = rows.unique(maintain_order=True).with_columns(relation=pl.lit("hypernym"), model=pl.lit("random"))
    project.store.commit_change(
        Change(predictions={"random": PREDICTIONS.conform_frame(rows.lazy()).collect()})
    )


def measure_latency(name: str, project) -> None:
    verdicts = [
        Verdict(*row, "accept", "random") for row in project.store.load_predictions().select(TRIPLE).rows()
    ]
    first_query_seconds = time_call(project.query, STATUSES)
    with project.desk() as session:
        first = time_call(session.record, [verdicts.pop()])

        def print_latency(state: str) -> None:
            latencies = [1000 * time_call(session.record, [verdicts.pop()]) for _ in range(100)]
            refresh_latencies = [1000 * time_call(session.refresh) for _ in range(50)]
            median, p95 = np.percentile(latencies, [50, 95])
            print(
                f"{name}, {state}: {median:.0f} ms, p95 {p95:.0f} ms; "
                f"refresh {np.median(refresh_latencies):.1f} ms"
            )

        print_latency(f"first {first:.2f} s, then")
        print(
            f"  query: {first_query_seconds:.2f} s at first, "
            f"{time_call(project.query, STATUSES):.2f} s after decisions"
        )
        bulk = [verdicts.pop() for _ in range(len(verdicts) // 10)]
        print_latency(f"{len(bulk):,} in bulk {time_call(session.record, bulk):.2f} s, then")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("wordnet", type=Path)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        kgbf2.open(Path(temporary_directory, "whole")) as full,
    ):
        full.ingest(arguments.wordnet)
        store_random_predictions(full, 100_000)
        facts, path = full.graph().facts.select(TRIPLE), Path(temporary_directory, "tenth.tsv")
        facts.head(len(facts) // 10).write_csv(path, separator="\t")
        with kgbf2.open(Path(temporary_directory, "tenth")) as tenth:
            tenth.ingest(path)
            store_random_predictions(tenth, 10_000)
            measure_latency("A tenth", tenth)
        measure_latency("WordNet", full)


if __name__ == "__main__":
    main()
