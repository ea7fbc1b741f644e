"""Triples trained a second: the paper's preset at its batch size of 100, and PyKEEN's TransE at 1,024.

python benchmarks/paper_speed.py DATA
"""

import sys
import tempfile
import time
from pathlib import Path

import torch
from pykeen.models import TransE
from pykeen.training import SLCWATrainingLoop
from pykeen.triples import CoreTriplesFactory

import kgbf2
from kgbf2.evaluation.datasets import extract_facts
from kgbf2.models.metadata import ModelMetadata

EPOCHS, PEER_EPOCHS = 24, 6

with tempfile.TemporaryDirectory() as temporary_directory, kgbf2.open(temporary_directory) as project:
    directory = Path(sys.argv[1], "kg", "wn11")
    project.ingest(directory / "train.tsv.gz")
    triples = torch.from_numpy(
        extract_facts(project.graph(), ModelMetadata.from_graph(project.graph())).triples
    )
    entities, relations = int(triples[:, ::2].max()) + 1, int(triples[:, 1].max()) + 1

    factory = CoreTriplesFactory.create(triples, num_entities=entities, num_relations=relations)
    model = TransE(triples_factory=factory, embedding_dim=100, random_seed=0)
    loop = SLCWATrainingLoop(model=model, triples_factory=factory, automatic_memory_optimization=False)
    options = {"batch_size": 1024, "use_tqdm": False, "pin_memory": False}
    loop.train(factory, num_epochs=1, **options)  # Its start-up is not counted.
    start_time = time.monotonic()
    loop.train(factory, num_epochs=1 + PEER_EPOCHS, continue_training=True, **options)
    peer_rate = PEER_EPOCHS * len(triples) / (time.monotonic() - start_time)

    # All of `train` is counted: reading the graph, and validating.
    card = project.train(
        preset="paper", valid=directory / "valid.tsv.gz", epochs=EPOCHS, device="cpu", patience=EPOCHS
    )
    kgbf2_rate = EPOCHS * len(triples) / card.train_seconds

print(
    f"TransE {peer_rate:,.0f} triples/s; bf2 {kgbf2_rate:,.0f} triples/s; ratio {kgbf2_rate / peer_rate:.2f}"
)
