"""Time and peak memory of `kgbf2 ingest` on generated SemMedDB files, at full size and a tenth of it.

    python benchmarks/ingest_semmeddb.py [--rows 20000000]

The full file takes about 3 GB of temporary disk space.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CONCEPTS = 350_000
PREDICATES = "PROCESS_OF LOCATION_OF PART_OF TREATS AFFECTS COEXISTS_WITH INTERACTS_WITH USES ISA CAUSES"
TYPES = "dsyn aapp gngm humn phsu bpoc topp orch"
BATCH_SIZE = 500_000


def write_predications(path: Path, rows: int) -> None:
    """Write PREDICATION's 15 columns. Half the rows repeat well-known facts, and the rest are mostly new."""
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(0)
    predicates, types = pl.Series(PREDICATES.split()), pl.Series(TYPES.split())

    def sample_zipf(count: int, size: int) -> np.ndarray:
        return (count ** rng.random(size)).astype(np.int64) - 1

    def build_concept_columns(concepts: np.ndarray) -> list[pl.Series]:
        number = pl.Series(concepts)
        cui, name = "C" + number.cast(str).str.zfill(7), "Sj\xf6gren concept, number " + number.cast(str)
        has_gene = number % 20 == 19
        return [
            (cui + "|" + number.cast(str)).zip_with(has_gene, cui),
            (name + "|GENE" + number.cast(str)).zip_with(has_gene, name),
            types.gather(number % len(types)),
            (number > 5).cast(pl.Int8),
        ]

    frequent_facts = np.stack(
        [sample_zipf(count, rows // 10) for count in (CONCEPTS, len(predicates) + 1, CONCEPTS)]
    )
    with path.open("wb") as file:
        for start in range(0, rows, BATCH_SIZE):
            size = min(BATCH_SIZE, rows - start)
            new_facts = np.stack(
                [sample_zipf(count, size) for count in (CONCEPTS, len(predicates) + 1, CONCEPTS)]
            )
            head, relation, tail = np.where(
                rng.random(size) < 0.5, frequent_facts[:, sample_zipf(rows // 10, size)], new_facts
            )
            row = pl.int_range(start, start + size, eager=True)
            predicate = predicates.gather(relation)
            predicate = ("NEG_" + predicate).zip_with(pl.Series(rng.random(size) < 0.03), predicate)
            columns = [
                row,
                row // 2,
                10_000_000 + row // 5,
                predicate,
                *build_concept_columns(head),
                *build_concept_columns(tail),
            ]
            table = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
            text = table.write_csv(
                include_header=False, quote_style="always", line_terminator=",\\N,\\N,\\N\n"
            )
            file.write(text.encode("latin-1"))


def measure_ingest(rows: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "PREDICATION.csv")
        # In a process of its own, because a child starts with its parent's peak memory.
        writer = multiprocessing.Process(target=write_predications, args=(path, rows))
        writer.start()
        writer.join()
        command = [
            sys.executable,
            "-m",
            "kgbf2",
            "--workspace",
            f"{directory}/graph",
            "ingest",
            path,
            "--json",
        ]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as ingest:
            output = ingest.stdout.read()
            _, _, usage = os.wait4(ingest.pid, 0)
        seconds = time.perf_counter() - start
    result = json.loads(output)
    assert result["sources"][0]["read"]["predications"] == rows
    gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(
        f"{rows:,} rows, {result['facts']:,} facts, {result['entities']:,} entities: {seconds:.1f} s "
        f"({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {gigabytes:.2f} GB at most",
        flush=True,
    )
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=20_000_000)
    full = parser.parse_args().rows
    small, large = measure_ingest(full // 10), measure_ingest(full)
    print(f"10 times the rows took {large / small:.1f} times as long.")
