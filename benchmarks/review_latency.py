"""How soon the review page's server answers, with 100,000 pending predictions on WordNet, on both stores.

    python benchmarks/review_latency.py [--wordnet /usr/share/wordnet | --workspace DIRECTORY]

The real `kgbf2 review` is asked over HTTP what the page asks at each key press: to save a verdict, then for
the next candidates, then for the first one's evidence. Nothing is fetched ahead. Every 50 steps the client
pauses until the server starts to flush its journal to the store, so those steps are timed as well.
"""

import argparse
import json
import os
import random
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np

import kgbf2
from kgbf2.curation.decisions.session import FLUSH_DELAY_SECONDS

sys.path.insert(0, str(Path(__file__).parents[1] / "tools" / "neo4j"))
from server import Neo4jServer

PENDING = 100_000
STEPS_BETWEEN_PAUSES = 50


def build_workspace(workspace: Path, wordnet: Path) -> None:
    with kgbf2.open(workspace) as project:
        project.ingest(wordnet)
        project.train(epochs=2, dim=64)
        project.predict(relation="hypernym", top=2, limit=PENDING, write=True)


def simulate_review(http: httpx.Client, steps: int, start_time: float) -> None:
    def call_api(method: str, **arguments: object) -> dict:
        return http.post(f"api/{method}", json=arguments).raise_for_status().json()

    def get_first_link(page: dict) -> list[str]:
        candidate = page["candidates"][0]
        return [candidate["head"]["id"], candidate["relation"], candidate["tail"]["id"]]

    call_api("overview")
    link = get_first_link(page := call_api("queue"))
    print(
        f"  {page['counts']['pending']:,} pending; the first after {time.perf_counter() - start_time:.1f} s"
    )
    while not (details := call_api("evidence", link=link))["explanation"]:
        assert not details["problem"], details["problem"]
    print(f"  its evidence after {time.perf_counter() - start_time:.1f} s")

    rng, times = random.Random(0), []
    for step in range(1, steps + 1):
        verdict = rng.choices(["accept", "reject", "unsure"], [5, 4, 1])[0]
        pressed = time.perf_counter()
        decision = {"link": link, "verdict": verdict, "model": page["candidates"][0]["model"]}
        if call_api("decide", **decision, save="unless_warned")["warnings"]:
            call_api("decide", **decision, save="always")
        saved = time.perf_counter()
        link = get_first_link(page := call_api("queue", start=link, after=True))
        explanation = call_api("evidence", link=link)["explanation"]
        shown = time.perf_counter()
        assert explanation["scores"] and page["counts"]["pending"] == PENDING - step
        times.append((saved - pressed, shown - saved, shown - pressed))
        if step % STEPS_BETWEEN_PAUSES == 0 and step < steps:
            time.sleep(FLUSH_DELAY_SECONDS)
    names = "saving the verdict", "the next candidate with its evidence", "both"
    for name, column in zip(names, 1000 * np.array(times).T, strict=True):
        median, p95, maximum = np.percentile(column, [50, 95, 100])
        print(f"  {name}: median {median:.0f} ms, 95th percentile {p95:.0f} ms, slowest {maximum:.0f} ms")


def measure_latency(workspace: Path, steps: int) -> None:
    command = [sys.executable, "-m", "kgbf2", "--workspace", workspace, "review", "--no-browser", "--json"]
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            base, key = json.loads(process.stdout.readline())["url"].split("#key=")
            headers = {"Authorization": f"Bearer {key}"}
            with httpx.Client(base_url=base, headers=headers, timeout=120, trust_env=False) as http:
                simulate_review(http, steps, start_time)
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"))
    parser.add_argument(
        "--workspace", type=Path, help="copy this one, made by `build_workspace`, to save time"
    )
    parser.add_argument("--stores", nargs="+", choices=["workspace", "neo4j"], default=["workspace", "neo4j"])
    parser.add_argument("--steps", type=int, default=300)
    options, password = parser.parse_args(), secrets.token_hex()
    os.environ.update(NEO4J_USERNAME="neo4j", NEO4J_PASSWORD=password)
    with tempfile.TemporaryDirectory() as temporary_directory:
        if (built := options.workspace) is None:
            build_workspace(built := Path(temporary_directory, "built"), options.wordnet)
        for store in options.stores:
            print(f"{store}:", flush=True)
            workspace = shutil.copytree(built, Path(temporary_directory, store))
            if store == "workspace":
                measure_latency(workspace, options.steps)
                continue
            with Neo4jServer(Path(temporary_directory, "server"), password) as server:
                with kgbf2.open(workspace) as project:
                    project.copy(server.uri)
                kgbf2.open(workspace, neo4j=server.uri).close()
                measure_latency(workspace, options.steps)


if __name__ == "__main__":
    main()
