"""Triples trained a second through PyKEEN's `pipeline`: BF2 with PCD, and TransE with sLCWA, on WN18RR.

    python benchmarks/pykeen_pipeline.py DATA [--batch-sizes 256 1024] [--epochs 5]

Both have 100 dimensions and otherwise the pipeline's defaults, among them Adam, except that TransE is spared
the search for a batch size that fits. Times are the pipeline's own `train_seconds`. The MRR is on 100
validation triples, and only shows that each has learned something in so few epochs.
"""

import argparse
import logging
import tempfile
from pathlib import Path

from pykeen.pipeline import pipeline

import kgbf2
from kgbf2_pykeen import BF2, PCDTrainingLoop, WorkspaceDataset

RUNS = {
    "TransE": {"model": "transe", "training_loop_kwargs": {"automatic_memory_optimization": False}},
    "BF2": {"model": BF2, "training_loop": PCDTrainingLoop},
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("--batch-sizes", type=int, nargs="+", default=[256, 1024])
parser.add_argument("--epochs", type=int, default=5)
arguments = parser.parse_args()
logging.disable(logging.WARNING)

directory = arguments.data / "kg" / "wn18rr"
with tempfile.TemporaryDirectory() as temporary_directory, kgbf2.open(temporary_directory) as project:
    project.ingest(directory / "train.tsv.gz")
    dataset = WorkspaceDataset(project, test=directory / "valid.tsv.gz")
sample = dataset.testing.clone_and_exchange_triples(dataset.testing.mapped_triples[:100])

for batch_size in arguments.batch_sizes:
    rates = {}
    for name, options in RUNS.items():
        result = pipeline(
            training=dataset.training,
            testing=sample,
            model_kwargs={"embedding_dim": 100},
            training_kwargs={"num_epochs": arguments.epochs, "batch_size": batch_size, "pin_memory": False},
            evaluation_kwargs={"batch_size": 4},
            random_seed=0,
            use_tqdm=False,
            device="cpu",
            **options,
        )
        rates[name] = arguments.epochs * dataset.training.num_triples / result.train_seconds
        print(f"{name}: {rates[name]:,.0f} triples/s, MRR {result.get_metric('mrr'):.3f}")
    print(f"Batches of {batch_size:,}: ratio {rates['BF2'] / rates['TransE']:.1f}", flush=True)
