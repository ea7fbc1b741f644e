"""Time Cypher queries on a workspace: the first after an ingest, warm ones, and the first after a decision.

    python benchmarks/cypher.py INPUT RELATION LABEL

`RELATION` is the hierarchy of the graph `INPUT`, and `LABEL` is a term in it. Times are CPU seconds of this
process and the engine's, read from /proc, so this needs Linux.
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import kgbf2

WARM_REPETITIONS = 3


def get_child_cpu_seconds() -> float:
    """Return the CPU time of this process's running children."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # The process has ended.
            fields = path.read_text().rpartition(")")[2].split()
            if int(fields[1]) == os.getpid():
                ticks += int(fields[11]) + int(fields[12])
    return ticks / os.sysconf("SC_CLK_TCK")


def main() -> None:
    path, relation, label = sys.argv[1:]
    queries = {
        "ancestors": f"MATCH (:Entity {{label: $label}})-[:{relation}*]->(b) RETURN DISTINCT b.id",
        "most children": f"MATCH ()-[:{relation}]->(b) RETURN b.id, count(*) AS n ORDER BY n DESC LIMIT 5",
        "roots": f"MATCH (a:Entity) WHERE NOT (a)-[:{relation}]->() RETURN count(a)",
    }
    with TemporaryDirectory() as directory, kgbf2.open(directory) as project:

        def time_query(name: str, cypher: str, repetitions: int = 1) -> None:
            child_start, start = get_child_cpu_seconds(), time.process_time()
            for _ in range(repetitions):
                rows = project.query(cypher, {"label": label})
            seconds = time.process_time() - start + get_child_cpu_seconds() - child_start
            print(f"{name}: {seconds / repetitions:.3f} s, {len(rows)} rows", flush=True)

        project.ingest(path)
        print(f"{project.status().entities} entities, {project.status().facts} facts")
        time_query("first query (ancestors)", queries["ancestors"])
        for name, cypher in queries.items():
            time_query(f"warm, {name}", cypher, WARM_REPETITIONS)
        [fact] = project.query(f"MATCH (a)-[:{relation}]->(b) RETURN a.id, b.id LIMIT 1")
        project.decide(fact["a.id"], relation, fact["b.id"], "reject")
        time_query("after a decision (ancestors)", queries["ancestors"])


if __name__ == "__main__":
    main()
