"""Time every command, through the command line and the API, on both stores and at two sizes.

    python benchmarks/commands [--rows train audit] [--columns neo4j-api-large] [--terms 500]

Each cell is one run. The command line is timed as a whole process. The API is timed from `kgbf2.open` to
`close`, so that it reads the graph and the model as a command does, in a process that has already done the
same on a tiny input. Peers are timed in that process too.
"""

import argparse
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import httpx
from cases import STORES, CommandCase, build_cases
from inputs import Inputs
from peers import PEERS

import kgbf2

sys.path.insert(0, str(Path(__file__).parents[2] / "tools" / "neo4j"))
from server import Neo4jServer

SIZES = ("small", "large")
CONFIGURATIONS = [f"{store}-{interface}" for store in STORES for interface in ("cli", "api")]
COLUMNS = [f"{configuration}-{size}" for configuration in CONFIGURATIONS for size in SIZES]
_WARMUP_TERM_COUNT = 100
_EXTERNAL_GRAPH = """
UNWIND range(1, $terms) AS id CREATE (node:Own {id: id}) WITH collect(node) AS nodes
UNWIND range(1, $terms - 1) AS at WITH nodes[at] AS a, nodes[at / 5] AS b CREATE (a)-[:OWN]->(b)
"""


def time_call(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def run_through_api(workspace: Path, case: CommandCase) -> None:
    with kgbf2.open(workspace) as project:
        case.call(project)


def run_through_cli(workspace: Path, case: CommandCase) -> None:
    command = [sys.executable, "-m", "kgbf2", "--workspace", workspace, "--json", *map(str, case.arguments)]
    if case.name not in ("review", "serve"):
        # `mcp` loads the model, and exits at the end of its input.
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
        return
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            result = json.loads(process.stdout.readline())
            if case.name == "serve":
                return
            base, key = result["url"].split("#key=")
            headers = {"Authorization": f"Bearer {key}"}
            page = httpx.post(f"{base}api/queue", json={}, headers=headers, timeout=60, trust_env=False)
            assert page.json()["candidates"]
        finally:
            process.terminate()


def time_column(
    data: Inputs, output_directory: Path, server: Neo4jServer | None, interface: str, selected: set[str]
) -> Iterator[tuple[str, float]]:
    """Yield the name and the seconds of each `selected` case, run in a new workspace."""
    workspace, store = output_directory / "workspace", STORES[server is not None]
    if server:
        server.clear_database()
        kgbf2.open(workspace, neo4j=server.uri).close()
    applicable = [
        case
        for case in build_cases(data, output_directory)
        if store in case.stores and (case.call or interface == "cli")
    ]
    needed = set(selected)
    for case in reversed(applicable):
        needed.update(case.prerequisites if case.name in needed else ())
    for case in applicable:
        if case.name == "attach" and case.name in selected:
            server.run_cypher(_EXTERNAL_GRAPH, terms=data.terms)
        if case.name in selected:
            yield (
                case.name,
                time_call(
                    partial(run_through_cli if interface == "cli" else run_through_api, workspace, case)
                ),
            )
        elif case.name in needed:
            run_through_api(workspace, case)


def format_table(times: dict[str, dict[str, float]]) -> Iterator[str]:
    def format_cell(seconds: dict[str, float], configuration: str) -> str:
        pair = [seconds.get(f"{configuration}-{size}") for size in SIZES]
        shown = ("–" if value is None else f"{value:.{1 + (value < 1) + (value < 0.1)}f}" for value in pair)
        return " → ".join(shown) if any(pair) else "–"

    yield f"| Row | {' | '.join(CONFIGURATIONS)} | Peer |"
    yield "|---" * (len(CONFIGURATIONS) + 2) + "|"
    for name, seconds in times.items():
        peer = f"{PEERS[name][0]} {format_cell(seconds, 'peer')}" if name in PEERS else ""
        cells = [format_cell(seconds, configuration) for configuration in CONFIGURATIONS]
        yield f"| `{name}` | {' | '.join(cells)} | {peer} |"


def run_benchmark(temporary_directory: Path, server: Neo4jServer | None, options: argparse.Namespace) -> None:
    terms = {"tiny": _WARMUP_TERM_COUNT, "small": options.terms, "large": 10 * options.terms}
    inputs = {size: Inputs(temporary_directory / size, count) for size, count in terms.items()}
    names = [case.name for case in build_cases(inputs["tiny"], temporary_directory)]
    if unknown := {*(options.rows or ()), *options.skip} - set(names):
        sys.exit(f"error: There is no row {', '.join(unknown)}. Choose from {', '.join(names)}.")
    times = {name: {} for name in options.rows or names if name not in options.skip}
    if server or any("api" in title for title in options.columns):
        list(time_column(inputs["tiny"], inputs["tiny"].directory, server, "api", set(times)))
    for title in options.columns:
        store, interface, size = title.split("-")
        (output_directory := temporary_directory / title).mkdir()
        selected = set(times) - ({"demo"} if size == "large" else set())  # The demo brings its own data.
        for name, seconds in time_column(
            inputs[size], output_directory, server if store == "neo4j" else None, interface, selected
        ):
            print(f"{title} {name}: {seconds:.3f} s", file=sys.stderr)
            times[name][title] = seconds
            if name in PEERS and (store, interface) == ("workspace", "api"):
                times[name][f"peer-{size}"] = peer = time_call(PEERS[name][1](inputs[size], output_directory))
                print(f"peer-{size} {name}: {peer:.3f} s", file=sys.stderr)
    print("\n".join(format_table(times)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", nargs="+", help="by default all")
    parser.add_argument("--skip", nargs="+", default=(), help="rows to leave out")
    parser.add_argument("--columns", nargs="+", choices=COLUMNS, default=COLUMNS)
    parser.add_argument("--terms", type=int, default=500, help="of the small ontology")
    options, password = parser.parse_args(), secrets.token_hex()
    os.environ.update(NEO4J_USERNAME="neo4j", NEO4J_PASSWORD=password)
    needs_server = any(title.startswith("neo4j") for title in options.columns)
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        Neo4jServer(Path(temporary_directory, "server"), password)
        if needs_server
        else nullcontext() as server,
    ):
        run_benchmark(Path(temporary_directory), server, options)


if __name__ == "__main__":
    main()
