"""Check a device's kernels against the CPU, and time training and ranking on it beside plain eager torch.

    python benchmarks/eager_torch.py DATA

The eager version is the model as one would first write it: autograd, float32 and torch's sparse Adagrad.
Only the energy is timed. `device.py` times whole commands.
"""

import argparse
import gzip
import math
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import torch
from torch.nn.functional import cross_entropy, embedding, normalize

from kgbf2.nn import energy
from kgbf2.nn.batches import WeightedTriples, to_reciprocal_triples
from kgbf2.nn.config import Bf2Config
from kgbf2.nn.devices import KeyMatrix, compute_dot_products, get_fast_dtype
from kgbf2.nn.epoch import EpochRunner
from kgbf2.nn.estimators import ConditionalEstimator
from kgbf2.nn.parameters import GraphSpec, Parameters
from kgbf2.nn.ranking import AnswerIndex, compute_filtered_ranks, get_query_batch_size

DEFAULT = Bf2Config(operator_learning_rate=0.03)
"""What `kgbf2 train` chooses for WN18RR, whose ids have no words."""
_WIDTH = DEFAULT.dim + 1


def read_dataset(directory, *parts):
    entities, relations, tables = {}, {}, []
    for part in parts:
        with gzip.open(directory / f"{part}.tsv.gz", "rt", encoding="utf-8") as file:
            rows = [
                zip((entities, relations, entities), line.rstrip("\n").split("\t"), strict=False)
                for line in file
            ]
        tables.append(
            torch.tensor([[known.setdefault(name, len(known)) for known, name in row] for row in rows])
        )
    return GraphSpec(len(entities), len(relations)), *tables


def time_call(device, function):
    """Return the seconds that `function` takes on `device`, and its result."""
    synchronize = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    synchronize()
    start_time, result = time.perf_counter(), function()
    synchronize()
    return time.perf_counter() - start_time, result


def time_with_matmul_baseline(function, repeats, device, precision):
    """The seconds of each run of `function`, and the operations that a large product would do in them.

    A shared machine's speed drifts, so the product is timed after each run.
    """
    size = 8192 if device.type == "cuda" else 2048
    square, seconds, peak_operations = torch.randn(size, size, device=device, dtype=precision), [], []
    for _ in range(repeats):
        seconds.append(time_call(device, function)[0])
        product = median(time_call(device, lambda: compute_dot_products(square, square))[0] for _ in range(5))
        peak_operations.append(2 * size**3 * seconds[-1] / product)
    return seconds, peak_operations


def format_utilization(operations, seconds, peak_operations):
    rate = median(
        operation_count / elapsed for operation_count, elapsed in zip(peak_operations, seconds, strict=True)
    )
    return f"{operations / median(peak_operations):.0%} of {rate / 1e9:,.0f} GFLOP/s"


def train_model(graph_spec, triples, config, epochs, device):
    """Return the weights, the total seconds, and `time_with_matmul_baseline` of the epochs."""
    generator, examples = (
        torch.Generator(device).manual_seed(0),
        WeightedTriples(triples, torch.ones(len(triples))),
    )
    setup_seconds, trainer = time_call(
        device, lambda: EpochRunner(Parameters(graph_spec, config, generator), examples)
    )
    parameters = trainer.parameters
    repeats = time_with_matmul_baseline(
        lambda: list(trainer.iter_steps()), epochs, device, parameters.matmul_dtype
    )
    return (
        (parameters.vectors.read_rows(), parameters.operators.read_rows()),
        setup_seconds + sum(repeats[0]),
        repeats,
    )


def train_eagerly(graph_spec, triples, config, epochs, device):
    width = config.dim + 1
    vectors = (0.1 * torch.randn(graph_spec.entity_count, width, device=device)).requires_grad_()
    operators = torch.eye(width, device=device).repeat(2 * graph_spec.relation_count, 1, 1).requires_grad_()
    optimizer, triples = torch.optim.Adagrad([vectors, operators], config.learning_rate), triples.to(device)
    for _ in range(epochs):
        for batch in triples[torch.randperm(len(triples), device=device)].split(config.batch_size):
            batch = torch.cat([batch, to_reciprocal_triples(batch, graph_spec.relation_count)])
            sources, relations, targets = batch[batch[:, 1].argsort()].T
            negatives = torch.randint(graph_spec.entity_count, (config.pool,), device=device)
            sources, targets, negatives = (
                embedding(rows, vectors, sparse=True) for rows in (sources, targets, negatives)
            )
            runs = zip(
                sources.split(relations.bincount(minlength=len(operators)).tolist()), operators, strict=True
            )
            queries = config.beta * normalize(torch.cat([run @ operator for run, operator in runs]))
            scores = torch.cat(
                [(queries * normalize(targets)).sum(1, True), queries @ normalize(negatives).T], 1
            )
            optimizer.zero_grad()
            cross_entropy(scores, torch.zeros_like(relations)).backward()
            optimizer.step()


def iter_query_batches(vectors, operators, queries, size):
    for relation in queries[:, 1].unique().tolist():
        for part in queries[queries[:, 1] == relation].split(size):
            yield (
                part,
                energy.compute_queries("cosine", vectors[part[:, 0]], operators[relation, None], [len(part)])[
                    0
                ],
            )


def compute_ranks(vectors, operators, queries, known, precision):
    keys, ranks = KeyMatrix(energy.compute_keys("cosine", vectors)[0].to(precision)), []
    for part, query_vectors in iter_query_batches(
        vectors, operators, queries, get_query_batch_size(len(vectors), vectors.device)
    ):
        scores = keys.compute_scores(query_vectors)
        # The product has a learned bias for loops instead.
        scores[torch.arange(len(part), device=part.device), part[:, 0]] = -torch.inf
        ranks.append(compute_filtered_ranks(scores, part[:, 2], known.find_answers(part[:, 0], part[:, 1])))
        del scores
    return torch.cat(ranks)


def compute_ranks_eagerly(vectors, operators, queries, known):
    ranks = []
    for part, query_vectors in iter_query_batches(vectors, operators, queries, 256):
        scores = (query_vectors @ normalize(vectors).T).scatter_(1, part[:, :1], -torch.inf)
        true_scores = scores.gather(1, part[:, 2:])
        scores[known.find_answers(part[:, 0], part[:, 1])] = -torch.inf
        ranks.append(1.0 + (scores > true_scores).sum(1))
    return torch.cat(ranks)


def measure_step_error(graph_spec, triples, device):
    """Return the relative error of ten fixed-shape steps on `device` against eager CPU steps."""
    # With a larger pool, the CPU would sample the gradient.
    config, results = replace(DEFAULT, half_precision=False, pool=256), []
    start = Parameters(graph_spec, config, torch.Generator().manual_seed(0)).get_state()
    for step_device, steps in (
        (torch.device("cpu"), "plain"),
        (device, "replayed" if device.type == "cuda" else "fixed"),
    ):
        parameters = Parameters(graph_spec, replace(config, steps=steps), torch.Generator(step_device))
        for name, tensor in parameters.get_state().items():
            tensor.copy_(start[name])
        estimator = ConditionalEstimator(parameters)
        step = parameters.wrap_step(estimator.train_step, estimator._offset)
        for batch in triples[:2560].to(step_device).split(256):
            step(WeightedTriples(batch, torch.ones(len(batch), device=step_device)))
        results.append(parameters.vectors.values.cpu())
    return float((results[0] - results[1]).norm() / (results[0] - start["own.values"]).norm())


def report_training(graph_spec, train, epochs, device):
    model, seconds, repeats = train_model(graph_spec, train, DEFAULT, epochs, device)
    eager = min(
        time_call(device, lambda: train_eagerly(graph_spec, train, DEFAULT, 1, device))[0] for _ in range(2)
    )
    # Each fact both ways; a product forwards and two backwards; with an operator and with the pool.
    # A float32 CPU saves two of the pool's products by sampling, so its rate is that of an exact step.
    operations = 2 * len(train) * 3 * 2 * _WIDTH * (_WIDTH + DEFAULT.pool)
    print(
        f"WN18RR, {epochs} epochs: {seconds:.1f} s, {eager * epochs / seconds:.1f} times eager torch, "
        f"{format_utilization(operations, *repeats)} in {get_fast_dtype(device)}"
    )
    return model


def report_ranking(model, true, queries, device):
    """Print the ranking times, and return the MRR of each implementation and precision."""
    known, operations = AnswerIndex(true), 2 * len(queries) * model[0].numel()
    eager, exact = min(
        time_call(device, lambda: compute_ranks_eagerly(*model, queries, known)) for _ in range(2)
    )
    on_cpu = compute_ranks(
        *(part.cpu() for part in (*model, queries)), AnswerIndex(true.cpu()), torch.float32
    )
    mrrs = [float((1 / ranks).mean()) for ranks in (on_cpu, exact)]
    for precision in dict.fromkeys([torch.float32, get_fast_dtype(device)]):
        function = partial(compute_ranks, *model, queries, known, precision)
        mrrs.append(float((1 / function()).mean()))
        repeats = time_with_matmul_baseline(function, 7, device, precision)
        print(
            f"Its test set ranked in {precision}: {median(repeats[0]):.3f} s, "
            f"{eager / median(repeats[0]):.1f} times eager torch, "
            f"{format_utilization(operations, *repeats)}, MRR {mrrs[-1]:.4f} (CPU: {mrrs[0]:.4f})"
        )
    return mrrs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--share", type=float, default=1.0, help="the fraction of the 40 epochs to run")
    options = parser.parse_args()
    device = options.device
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else device, "torch", torch.__version__)

    graph_spec, train, valid, test = read_dataset(options.data / "kg/wn18rr", "train", "valid", "test")
    step_error = measure_step_error(graph_spec, train, device)
    print(f"Ten steps differ from the CPU's by {step_error:.1e} of their length")
    model = report_training(graph_spec, train, math.ceil(options.share * DEFAULT.epochs), device)
    true, queries = (
        torch.cat([rows, to_reciprocal_triples(rows, graph_spec.relation_count)]).to(device)
        for rows in (torch.cat([train, valid, test]), test)
    )
    mrrs = report_ranking(model, true, queries, device)
    if step_error > 1e-2 or max(mrrs) - min(mrrs) > 0.005:
        raise SystemExit("The device disagrees with the CPU.")


if __name__ == "__main__":
    main()
