"""Time the exports of a workspace's graph, beside networkx writing the same graph as GraphML.

python benchmarks/export_graph.py WORKSPACE

kgbf2's times include reading the workspace. networkx is timed from a graph that is already in its memory.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import networkx

import kgbf2


def time_call(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def export_graph(workspace: str, output: Path, format: str) -> None:
    with kgbf2.open(workspace) as project:
        project.export(output, format=format)


def main(workspace: str) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory, times = Path(temporary_directory), {}
        for format in ("tsv", "kgx", "graphml"):
            times[format] = min(
                time_call(partial(export_graph, workspace, directory / format, format)) for _ in range(2)
            )
        graph = networkx.read_graphml(directory / "graphml", force_multigraph=True)
        times["networkx"] = time_call(
            lambda: networkx.write_graphml(graph, directory / "peer", prettyprint=False)
        )
    print(f"{graph.number_of_nodes():,} entities, {graph.number_of_edges():,} facts")
    for name, seconds in times.items():
        print(f"{name:10}{seconds:6.2f} s")
    print(f"GraphML: {times['networkx'] / times['graphml']:.1f} times networkx's speed")


if __name__ == "__main__":
    main(sys.argv[1])
