"""Start-up with and without `kgbf2 serve`, the latency of its JSON API, and eight clients at once, on HPO.

    python benchmarks/server.py DATA [--workspace DIRECTORY] [--parts commands api clients]

The three timed commands alternate, so that they share the machine's load. The API is called over HTTP with a
random term in each request, so no result is reused.
"""

import argparse
import json
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np

import kgbf2

PARTS = ("commands", "api", "clients")
CLIENT_COUNT, DECISIONS_PER_CLIENT = 8, 10
PARENTS_QUERY = "MATCH (a:Entity {id: $id})-[:is_a]->(b) RETURN b.id, b.label"


def time_command(command: list[object]) -> tuple[float, float, bytes]:
    """Return the wall-clock seconds, the CPU seconds and the output of `command`."""

    def get_cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start_time, start_cpu_seconds = time.perf_counter(), get_cpu_seconds()
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return time.perf_counter() - start_time, get_cpu_seconds() - start_cpu_seconds, output


def measure_commands(program: list[object], terms: list[tuple[str, str]], repeat_count: int) -> None:
    seconds = defaultdict(list)
    for term_id, _ in terms[:repeat_count]:
        outputs = []
        for name, command in {
            "import torch": [sys.executable, "-c", "import torch"],
            "predict --head, with the server": [*program, "predict", "--head", term_id],
            "predict --head, without it": [*program, "--no-server", "predict", "--head", term_id],
        }.items():
            *times, output = time_command(command)
            seconds[name].append(times)
            outputs.append(output)
        assert outputs[1] == outputs[2], term_id
    baseline = np.median(seconds["import torch"], 0)
    for name, times in seconds.items():
        (wall, cpu), ratios = np.median(times, 0), np.median(times, 0) / baseline
        print(f"{name}: {wall:.2f} s ({ratios[0]:.2f}x), CPU of the command {cpu:.2f} s ({ratios[1]:.2f}x)")


def call_api(http: httpx.Client, operation: str, /, **arguments: object) -> object:
    return http.post(f"/v1/{operation}", json=arguments).raise_for_status().json()


def measure_api(http: httpx.Client, terms: list[tuple[str, str]], request_count: int) -> None:
    milliseconds = defaultdict(list)

    def time_call(name: str, /, **arguments: object) -> object:
        start_time = time.perf_counter()
        result = call_api(http, name.partition(",")[0], **arguments)
        milliseconds[name].append(1000 * (time.perf_counter() - start_time))
        return result

    call_api(http, "query", cypher=PARENTS_QUERY, parameters={"id": ""})  # Starts the engine.
    links = []
    for term_id, label in terms[:request_count]:
        time_call("search", text=label[:12])
        time_call("term", id=term_id)
        time_call("query", cypher=PARENTS_QUERY, parameters={"id": term_id})
        time_call("predict, by label", head=label)
        row = time_call("predict", head=term_id)[0]
        links.append({column: row[column] for column in ("head", "relation", "tail")})
        time_call("explain", **links[-1])
    for _, label in terms[: max(request_count // 20, 2)]:
        time_call("place_term", label=f"severe {label}")
    for link in links[len(links) // 5 :]:
        time_call("decide", **link, verdict="reject")
    for index, link in enumerate(links[: len(links) // 5]):
        time_call("decide", **link, verdict=("accept", "reject")[index % 2])
        time_call("predict, after a decision", head=link["head"])
        time_call("explain, after a decision", **link)
    for name, values in milliseconds.items():
        median, p95 = np.percentile(values, [50, 95])
        print(f"{name}: median {median:.0f} ms, 95th percentile {p95:.0f} ms, of {len(values)} requests")


def run_clients(http: httpx.Client, program: list[object], terms: list[tuple[str, str]]) -> set[str]:
    """Record verdicts from concurrent clients, and return the acknowledged batches.

    One client uses forwarded commands, one bypasses the server, and the others call the API.
    """

    def record_verdicts(index: int) -> list[str]:
        batches = []
        for term_id, _ in terms[1:][index::CLIENT_COUNT][:DECISIONS_PER_CLIENT]:
            arguments = {"head": term_id, "relation": "is_a", "tail": terms[0][0], "verdict": "unsure"}
            if index < 2:
                command = [*program, *["--no-server"] * index, "decide", *arguments.values(), "--json"]
                result = json.loads(time_command(command)[2])
            else:
                result = call_api(http, "decide", **arguments, curator=f"client {index}")
            batches.append(result["batch"])
        return batches

    with ThreadPoolExecutor(CLIENT_COUNT) as executor:
        return {batch for batches in executor.map(record_verdicts, range(CLIENT_COUNT)) for batch in batches}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--workspace", type=Path, help="copy this trained workspace, instead of training")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--requests", type=int, default=200)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        workspace = Path(directory, "workspace")
        if options.workspace:
            shutil.copytree(options.workspace, workspace)
        with kgbf2.open(workspace) as project:
            if not options.workspace:
                project.ingest(options.data / "ontologies/hpo/hp-2025-01-16.obo.gz")
                project.train()
            entities = project.graph().entities.remove("obsolete").remove("text_only")
            terms = entities.select("id", "label").unique("label", keep="none").sort("id").rows()
        random.Random(0).shuffle(terms)
        program, batches = [sys.executable, "-m", "kgbf2", "--workspace", workspace], set()
        with subprocess.Popen([*program, "serve", "--json"], stdout=subprocess.PIPE) as process:
            try:
                server = json.loads(process.stdout.readline())
                headers = {"Authorization": f"Bearer {server['key']}"}
                with httpx.Client(
                    base_url=server["url"], headers=headers, timeout=120, trust_env=False
                ) as http:
                    if "commands" in options.parts:
                        measure_commands(program, terms, options.repeats)
                    if "api" in options.parts:
                        measure_api(http, terms, options.requests)
                    if "clients" in options.parts:
                        batches = run_clients(http, program, terms)
            finally:
                process.kill()
        if batches:
            with kgbf2.open(workspace) as project:
                lost_count = len(batches - set(project.decisions()["batch"]))
            print(f"{CLIENT_COUNT} clients, then a kill: {lost_count} of {len(batches)} decisions lost")


if __name__ == "__main__":
    main()
