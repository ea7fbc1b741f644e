"""Time and peak memory of each command on a generated graph.

Entities fall into communities of 100. A fact's tail is in its head's community, drawn by Zipf's law from an
order that each of 20 relations has for itself. A model that knew the communities and no more would have an
MRR of 0.05.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

RELATION_COUNT, COMMUNITY_SIZE, BATCH_SIZE = 20, 100, 2_000_000


def write_graph(path, entities, facts):
    """Write `facts` distinct triples to `path`, with each of the `entities` the head of equally many."""
    rng = np.random.default_rng(0)
    tail_orders = np.stack([rng.permutation(COMMUNITY_SIZE) for _ in range(RELATION_COUNT)])
    with path.open("wb") as file:
        for start in range(0, facts, BATCH_SIZE):
            pass_index, heads = np.divmod(np.arange(start, min(start + BATCH_SIZE, facts)), entities)
            relations = (heads + pass_index) % RELATION_COUNT
            members = (COMMUNITY_SIZE ** rng.random(len(heads))).astype(int) - 1
            tails = heads - heads % COMMUNITY_SIZE + tail_orders[relations, members]
            rows = pl.DataFrame({"head": heads, "relation": relations, "tail": tails})
            rows.select(
                pl.format("GEN:{}", pl.col("head").cast(pl.String).str.zfill(7)).alias("head"),
                pl.format("relation_{}", "relation").alias("relation"),
                pl.format("GEN:{}", pl.col("tail").cast(pl.String).str.zfill(7)).alias("tail"),
            ).write_csv(file, separator="\t", include_header=False)


def measure_command(workspace, *arguments):
    start_time = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "kgbf2", "--workspace", workspace, *arguments])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds, cpu_seconds = time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime
    print(
        f"== {' '.join(arguments)}: {seconds:.0f} s ({cpu_seconds:.0f} s of CPU), "
        f"{usage.ru_maxrss / 2**20:.1f} GB",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="for the graph and its workspace")
    parser.add_argument("--entities", type=int, default=2_000_000)
    parser.add_argument("--facts", type=int, default=30_000_000)
    parser.add_argument("--steps", nargs="+", default=["ingest", "train", "predict"], help="and bulk")
    options = parser.parse_args()
    assert options.facts <= RELATION_COUNT * options.entities
    options.directory.mkdir(parents=True, exist_ok=True)
    triples = options.directory / "triples.tsv"
    if "ingest" in options.steps:
        write_graph(triples, options.entities, options.facts)
    commands = {
        "ingest": ["ingest", str(triples)],
        "train": ["train", "--epochs", "1", "--name", "large"],
        "predict": ["predict", "--head", "GEN:0000007", "--relation", "relation_3", "--top", "3"],
        "bulk": ["predict", "--relation", "relation_3", "--top", "3", "--write"],
    }
    for step in options.steps:
        measure_command(options.directory / "workspace", *commands[step])


if __name__ == "__main__":
    main()
