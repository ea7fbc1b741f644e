"""Test and time whole `train`, `evaluate` and `predict` commands on a device.

    python benchmarks/device.py [DATA] [--device cuda]

Each command is a new process, so its time includes the imports and loading. With DATA the graphs are WN18RR
and, for the paper's preset, WN11. Without it, both are a generated graph of about their size.

The script exits with 1 if the CPU gets other results from the model that the device trained, if a seed does
not repeat, or if training fell back from CUDA graphs to eager steps.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import torch

import kgbf2

PARTS = ("train", "valid", "test")
MRR_TOLERANCE, MIN_ROW_OVERLAP, COMPARED_ROW_COUNT = 0.005, 0.9, 1000


def generate_dataset(directory, entity_count=40_000, fact_count=93_000, group_size=10):
    """Write a graph in which each relation maps groups of entities to other groups. Return its files."""
    rng, group_count = np.random.default_rng(0), entity_count // group_size
    heads, relations = rng.integers(entity_count, size=fact_count), rng.integers(3, size=fact_count)
    group_maps = np.stack([rng.permutation(group_count) for _ in range(3)])
    tails = group_maps[relations, heads // group_size] * group_size + rng.integers(3, size=fact_count)
    facts = pl.DataFrame({"head": heads, "relation": relations, "tail": tails}).unique(maintain_order=True)
    facts = facts.select(pl.format("E:{}", "head"), pl.format("r{}", "relation"), pl.format("E:{}", "tail"))
    files = {part: directory / f"{part}.tsv" for part in PARTS}
    for path, rows in zip(files.values(), (facts[6000:], facts[:3000], facts[3000:6000]), strict=True):
        rows.write_csv(path, separator="\t", include_header=False)
    return files


def run_command(workspace, title, *arguments):
    """Run a kgbf2 command, print its time after `title`, and return its JSON output."""
    command = [sys.executable, "-m", "kgbf2", "--workspace", workspace, "--json", *map(str, arguments)]
    start_time = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode or "without CUDA graphs" in process.stderr:
        sys.exit(f"{title} failed:\n{process.stderr}")
    print(f"{title}: {time.perf_counter() - start_time:.1f} s", flush=True)
    return json.loads(process.stdout)


def measure_default_run(workspace, files, device):
    """Time each command with default settings, and return a message for each failed check."""
    run_command(workspace, "ingest", "ingest", files["train"])
    training = ("train", "--valid", files["valid"], "--device", device)
    run_command(workspace, "train, with any compilation of kernels", *training, "--name", "first")
    card = run_command(workspace, "train", *training, "--name", "second")
    print(f"  {card['train_seconds']:.1f} s after loading, {card['epochs']} epochs")
    first_mrr, mrr, cpu_mrr = (
        run_command(
            workspace,
            f"evaluate on {target}",
            "evaluate",
            "--test",
            files["test"],
            "--name",
            name,
            "--device",
            target,
        )["mrr"]
        for name, target in (("first", device), ("second", device), ("second", "cpu"))
    )
    print(f"  MRR {mrr:.4f}; the same seed before {first_mrr:.4f}; on the CPU {cpu_mrr:.4f}")
    relation = pl.read_csv(files["train"], separator="\t", has_header=False)["column_2"].mode()[0]
    prediction = ("predict", "--relation", relation, "--limit", COMPARED_ROW_COUNT)
    rows, cpu_rows = (
        {
            (row["head"], row["tail"])
            for row in run_command(workspace, f"bulk predict on {target}", *prediction, "--device", target)
        }
        for target in (device, "cpu")
    )
    overlap = len(rows & cpu_rows) / len(cpu_rows)
    print(f"  {overlap:.1%} of the CPU's first {len(cpu_rows):,} rows")
    checks = {
        "The same seed gave another MRR.": first_mrr == mrr,
        "The CPU gives another MRR.": abs(mrr - cpu_mrr) <= MRR_TOLERANCE,
        "The CPU predicts other rows.": overlap >= MIN_ROW_OVERLAP,
    }
    return [message for message, has_passed in checks.items() if not has_passed]


def measure_paper_preset(workspace, files, device):
    """Time all 66 epochs of the paper's preset, with no early stopping."""
    with kgbf2.open(workspace) as project:
        project.ingest(files["train"])
    options = ("--preset", "paper", "--set", "patience=66", "--valid", files["valid"], "--device", device)
    card = run_command(workspace, "train --preset paper", "train", *options)
    metrics = run_command(workspace, "evaluate", "evaluate", "--test", files["test"], "--device", device)
    figures = ", ".join(f"{name} {metrics[name]:.3f}" for name in ("accuracy", "mrr") if name in metrics)
    print(f"  {card['train_seconds']:.1f} s after loading, {figures}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    device = options.device
    print(device if device == "cpu" else torch.cuda.get_device_name(device), "torch", torch.__version__)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if options.data:
            files, paper_files = (
                {part: options.data / "kg" / dataset / f"{part}.tsv.gz" for part in PARTS}
                for dataset in ("wn18rr", "wn11")
            )
        else:
            files = paper_files = generate_dataset(directory)
        failures = measure_default_run(directory / "default", files, device)
        measure_paper_preset(directory / "paper", paper_files, device)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
