"""Does bf2 reach in one minute the MRR that PyKEEN's best model reaches in ten?

    python benchmarks/pykeen_time_to_quality.py DATA/kg/wn18rr

Every model gets one thread, and its budget is that thread's processor time. Ranks are filtered, in both
directions, on the whole test set. A peer is validated at times that grow by half, and its best state is
tested. It stops early only after three validations without improvement. Validation is not counted in its
budget.
"""

import argparse
import copy
import gzip
import tempfile
import time
from pathlib import Path

import torch
from pykeen.models import ComplEx, DistMult, RotatE, TransE
from pykeen.training import SLCWATrainingLoop, TrainingCallback
from pykeen.triples import CoreTriplesFactory

from kgbf2.nn.ranking import AnswerIndex, compute_filtered_ranks
from kgbf2_pykeen.baselines.score_functions import SCORE_FUNCTIONS, get_entity_embeddings

VALIDATION_COUNT, MAX_STALE_VALIDATIONS = 10, 3


# Cross-entropy over sampled negatives gets these models much further within the budget than their
# default losses do.
XAVIER_INITIALIZERS = {"entity_initializer": "xavier_normal", "relation_initializer": "xavier_normal"}
PEERS = {
    "transe": (TransE, {"embedding_dim": 128, "scoring_fct_norm": 1}, 0.005),
    "distmult": (DistMult, {"embedding_dim": 128, "regularizer": None}, 0.01),
    "distmult-l2": (DistMult, {"embedding_dim": 128}, 0.005),
    "complex": (ComplEx, {"embedding_dim": 64, **XAVIER_INITIALIZERS}, 0.005),
    "rotate": (RotatE, {"embedding_dim": 96}, 0.01),
}


class TrainingStoppedError(Exception):
    pass


def read_dataset(directory):
    entities, relations, parts = {}, {}, {}
    for part in ("train", "valid", "test"):
        with gzip.open(directory / f"{part}.tsv.gz", "rt") as lines:
            rows = [line.split() for line in lines]
        tables = (entities, relations, entities)
        parts[part] = torch.tensor(
            [[ids.setdefault(name, len(ids)) for ids, name in zip(tables, row, strict=True)] for row in rows]
        )
    return parts, len(entities), len(relations)


def score_candidates(model, anchors, relations, predict_heads):
    """Return scores [anchor, entity] by one matrix product. PyKEEN's evaluator would take hours."""
    score_function, entities = SCORE_FUNCTIONS[type(model)], get_entity_embeddings(model)
    queries = score_function.compute_queries(model, entities[anchors], relations, backwards=predict_heads)
    return score_function.score_candidates(model.interaction, queries, entities)


@torch.no_grad()
def compute_mrr(model, triples, known):
    ranks = []
    for predict_heads in (False, True):
        answers = AnswerIndex(known.flip(1) if predict_heads else known)
        for batch in triples[triples[:, 1].argsort()].split(256):
            anchors, relations, targets = (batch.flip(1) if predict_heads else batch).unbind(1)
            rows = score_candidates(model, anchors, relations, predict_heads)
            expected_scores = model.score_hrt(batch).squeeze(1)
            torch.testing.assert_close(
                rows[torch.arange(len(batch)), targets], expected_scores, atol=0.02, rtol=0.01
            )
            ranks.append(compute_filtered_ranks(rows, targets, answers.find_answers(anchors, relations)))
    return torch.cat(ranks).reciprocal().mean().item()


class ValidationCallback(TrainingCallback):
    def __init__(self, seconds, valid, known):
        super().__init__()
        self.times = [seconds / 1.5**earlier for earlier in reversed(range(VALIDATION_COUNT))]
        self.valid, self.known, self.validation_mrrs, self.start_time = valid, known, [], time.process_time()

    def post_batch(self, epoch, batch, **_):
        if (elapsed := time.process_time() - self.start_time) < self.times[len(self.validation_mrrs)]:
            return
        quality = round(compute_mrr(self.model, self.valid, self.known), 3)
        if quality > max(self.validation_mrrs, default=-1):
            self.best = copy.deepcopy(self.model.state_dict())
        self.validation_mrrs.append(quality)
        if len(self.validation_mrrs) in (
            VALIDATION_COUNT,
            self.validation_mrrs.index(max(self.validation_mrrs)) + 1 + MAX_STALE_VALIDATIONS,
        ):
            raise TrainingStoppedError(f"{elapsed:.0f} s, {epoch}")
        self.start_time = time.process_time() - elapsed


def run_peer(name, directory, seconds):
    parts, entities, relations = read_dataset(directory)
    known = torch.cat(list(parts.values()))
    factory = CoreTriplesFactory.create(parts["train"], num_entities=entities, num_relations=relations)
    model_class, settings, learning_rate = PEERS[name]
    model = model_class(triples_factory=factory, loss="crossentropy", random_seed=0, **settings)
    loop = SLCWATrainingLoop(
        model=model,
        triples_factory=factory,
        optimizer=torch.optim.Adam(model.get_grad_params(), lr=learning_rate, fused=True),
        automatic_memory_optimization=False,
        negative_sampler_kwargs={"num_negs_per_pos": 16},
    )
    sample = parts["valid"][torch.randperm(len(parts["valid"]))[:500]]
    callback = ValidationCallback(seconds, sample, known)
    try:
        loop.train(
            factory, num_epochs=100_000, batch_size=1024, use_tqdm=False, pin_memory=False, callbacks=callback
        )
    except TrainingStoppedError as stop:
        model.load_state_dict(callback.best)
        return compute_mrr(
            model, parts["test"], known
        ), f"{stop} epochs; validation {callback.validation_mrrs}"


def run_bf2(directory, seconds):
    import kgbf2

    with tempfile.TemporaryDirectory() as temporary_directory, kgbf2.open(temporary_directory) as project:
        project.ingest(directory / "train.tsv.gz")
        card = project.train(valid=directory / "valid.tsv.gz", time_limit=seconds, seed=0)
        return project.evaluate(directory / "test.tsv.gz").mrr, f"{card.train_seconds:.0f} s in all"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--models", nargs="+", default=["bf2", *PEERS])
    parser.add_argument("--seconds", type=float, default=600, help="a peer's budget; bf2 gets a tenth")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for name in arguments.models:
        if name == "bf2":
            quality, note = run_bf2(arguments.directory, arguments.seconds / 10)
        else:
            quality, note = run_peer(name, arguments.directory, arguments.seconds)
        print(f"{arguments.directory.name} {name:11} MRR {quality:.3f} ({note})", flush=True)
