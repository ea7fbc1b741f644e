"""Time the four commands of docs/tutorial.md, in one or more checkouts.

    git worktree add ../reference REVISION
    python benchmarks/tutorial.py DATA . ../reference

Each command is a new process with default settings. A first run on the example ontology compiles the kernels.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

QUERY = """MATCH (a)-[p:PREDICTED]->(b)
RETURN a.label AS term, b.label AS hypernym, p.probability AS probability ORDER BY p.score DESC LIMIT 12"""


def run_command(checkout, workspace, *arguments, stdout=None):
    """Run the `kgbf2` command of `checkout`, and return its elapsed seconds and its resource usage."""
    import_path = os.pathsep.join(str(checkout / part) for part in (".", "loaders", "plugins"))
    start_time = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "kgbf2", "--workspace", workspace, *arguments],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": import_path},
        stdout=stdout,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed in {checkout}.")
    return time.perf_counter() - start_time, usage


def measure_checkout(checkout, data, wordnet, directory):
    for command in (("ingest", "examples/instruments.obo"), ("train",), ("predict", "--relation", "is_a")):
        run_command(checkout, directory / "warmup", *command, stdout=subprocess.DEVNULL)
    total_seconds = 0
    for command in (
        ("ingest", wordnet, data / "text/enwiki-2018"),
        ("train",),
        ("predict", "--relation", "hypernym", "--write"),
        ("query", QUERY),
    ):
        seconds, usage = run_command(checkout, directory / "tutorial", *command)
        total_seconds += seconds
        print(
            f"{command[0]}: {seconds:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} CPU s, "
            f"{usage.ru_maxrss / 2**20:.1f} GiB",
            flush=True,
        )
    print(f"{checkout}: {total_seconds:.0f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("checkouts", type=Path, nargs="+")
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"))
    options = parser.parse_args()
    for path in options.checkouts:
        with tempfile.TemporaryDirectory() as name:
            measure_checkout(path.resolve(), options.data.resolve(), options.wordnet.resolve(), Path(name))
