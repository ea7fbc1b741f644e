"""Evaluation and top-10 prediction on WN18RR, by PyKEEN and by kgbf2, with one model on both sides.

    python benchmarks/pykeen_ranking.py DATA [--models bf2 transe]

`kgbf2 train` makes each model in two epochs, and `to_pykeen` converts it. PyKEEN runs at several batch sizes
and its best time counts. kgbf2 is timed through its API, reading the file included. Both have the model in
memory and have been called once before. bf2 ranks the whole test set, and PyKEEN's own models the
triples whose entities they know.

Predictions are for hypernyms. `predict_target` gives the same lists as kgbf2, and is timed on a few of the
queries. `consume_scores` takes them all in batches, but does less: one list for all, with known facts in it.
"""

import argparse
import logging
import tempfile
import time
from functools import partial
from pathlib import Path

import polars as pl
from pykeen.evaluation import RankBasedEvaluator
from pykeen.predict import (
    PartiallyRestrictedPredictionDataset,
    TopKScoreConsumer,
    consume_scores,
    predict_target,
)

import kgbf2
from kgbf2.reading.triples import read_triples
from kgbf2_pykeen import to_pykeen

METRICS = ("mrr", "hits_at_1", "hits_at_3", "hits_at_10", "mean_rank")
RELATION, TOP, QUERIES, SINGLE_QUERY_COUNT, SAMPLE_SIZE = "_hypernym", 10, 4000, 20, 48
BATCH_SIZES = {"bf2": (128, 1024, 4096), "other": (1, 4, 16)}
"""PyKEEN's batch sizes."""


def time_call(call):
    start_time = time.perf_counter()
    return call(), time.perf_counter() - start_time


def time_best_batch_size(call, items, sizes):
    """Return the result and the seconds of `call` on `items` at the fastest of the batch `sizes`."""
    sample = items[:SAMPLE_SIZE] if max(sizes) < SAMPLE_SIZE else items
    runs = {size: time_call(partial(call, sample, batch_size=size)) for size in sizes}
    print("  PyKEEN by batch size:", ", ".join(f"{size}: {run[1]:.2f} s" for size, run in runs.items()))
    best = min(runs, key=lambda size: runs[size][1])
    if sample is items:
        return runs[best]
    result, seconds = time_call(partial(call, items, batch_size=best))
    return result, min(seconds, runs[best][1] * len(items) / SAMPLE_SIZE)


def print_rates(task, count, peer_seconds, kgbf2_seconds):
    rates = f"PyKEEN {count / peer_seconds:,.0f}/s, kgbf2 {count / kgbf2_seconds:,.0f}/s"
    print(f"  {task}: {rates}, ratio {peer_seconds / kgbf2_seconds:.1f}")


def compare_evaluation(project, test, sizes):
    converted = to_pykeen(project, test=test)
    triples, known = converted.test.mapped_triples, converted.known.mapped_triples
    evaluate = partial(
        RankBasedEvaluator().evaluate, converted.model, additional_filter_triples=known, use_tqdm=False
    )
    evaluate(triples[:1], batch_size=1), project.evaluate(test)
    peer_result, peer_seconds = time_best_batch_size(evaluate, triples, sizes)
    kgbf2_result, kgbf2_seconds = time_call(partial(project.evaluate, test))
    for name in METRICS:
        print(f"  {name}: PyKEEN {peer_result.get_metric(name):.6f}, kgbf2 {getattr(kgbf2_result, name):.6f}")
    print_rates(f"{len(triples):,} test triples", len(triples), peer_seconds, kgbf2_seconds)


def compare_prediction(project, heads, path, sizes):
    converted = to_pykeen(project)
    model, known = converted.model, converted.known
    heads.to_frame("head").with_columns(relation=pl.lit(RELATION)).write_csv(path, separator="\t")
    predict = partial(project.predict, queries=path, top=TOP, unfiltered=True)
    predict()
    kgbf2_result, kgbf2_seconds = time_call(predict)

    def predict_tails(head):
        predictions = predict_target(model, head=head, relation=RELATION, triples_factory=known)
        return predictions.filter_triples(known).df["tail_label"][:TOP]

    lists, peer_seconds = time_call(
        lambda: {head: predict_tails(head) for head in heads[:SINGLE_QUERY_COUNT]}
    )
    shared = sum(len({*tails} & {*kgbf2_result.filter(head=head)["tail"]}) for head, tails in lists.items())
    print(f"  {shared} of {TOP * SINGLE_QUERY_COUNT} answers are the same")
    print_rates("predict_target", len(heads), peer_seconds * len(heads) / SINGLE_QUERY_COUNT, kgbf2_seconds)

    def score_in_batches(batch_heads, batch_size):
        head_ids, relation = known.entities_to_ids(batch_heads.to_list()), known.relation_to_id[RELATION]
        queries = PartiallyRestrictedPredictionDataset(heads=head_ids, relations=relation, target="tail")
        consume_scores(model, queries, TopKScoreConsumer(k=TOP, device="cpu"), batch_size=batch_size)

    print_rates(
        "consume_scores", len(heads), time_best_batch_size(score_in_batches, heads, sizes)[1], kgbf2_seconds
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", default=["bf2", "transe"])
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    directory = arguments.data / "kg" / "wn18rr"
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        kgbf2.open(Path(temporary_directory, "workspace")) as project,
    ):
        project.ingest(directory / "train.tsv.gz")
        ids = project.graph().entities["id"]
        for name in arguments.models:
            sizes = BATCH_SIZES.get(name, BATCH_SIZES["other"])
            rows = read_triples(directory / "test.tsv.gz").select("head", "relation", "tail")
            if name != "bf2":
                rows = rows.filter(pl.all_horizontal(pl.col("head", "tail").is_in(ids.implode())))
            rows.write_csv(test := Path(temporary_directory, "test.tsv"), separator="\t")
            project.train(name, valid=directory / "valid.tsv.gz", epochs=2, rerank=False, device="cpu")
            print(name)
            compare_evaluation(project, test, sizes)
            compare_prediction(
                project, ids.sample(QUERIES, seed=0), Path(temporary_directory, "queries.tsv"), sizes
            )
