"""Evaluation of a trained model, on a test file or on its held-out split."""

import math
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from msgspec import structs

from kgbf2.errors import ModelError
from kgbf2.evaluation.datasets import TripleFile
from kgbf2.evaluation.edit_kinds import classify_edits
from kgbf2.evaluation.intervals import compute_intervals
from kgbf2.evaluation.metrics import (
    build_answer_index,
    compute_classification_metrics,
    compute_ranking_metrics,
    fit_thresholds,
    rank_triples,
)
from kgbf2.evaluation.splits import LabeledTriples, Split
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import HIERARCHY_RELATIONS, TRIPLE
from kgbf2.graph.vocabulary import (
    MISSING_INDEX,
    IndexArray,
    drop_incomplete,
    get_unique_entities,
    isin_rows,
    select_incident_triples,
)
from kgbf2.models.metadata import to_metadata_rows
from kgbf2.models.metrics import ClassificationMetrics, RankingMetrics, RelationMetrics
from kgbf2.models.ranker import Ranker
from kgbf2.reading.input import InputFile
from kgbf2.reranking.bundle import ModelBundle
from kgbf2.utils.deadlines import iter_slices_until
from kgbf2.utils.progress import show_progress

_MAX_RANKED_TRIPLES, _MAX_CORRUPTED_TRIPLES = 2000, 1000


def evaluate_model(
    bundle: ModelBundle, graph: Graph, source: Path | InputFile, *, rerank: bool
) -> RankingMetrics | ClassificationMetrics:
    """Evaluate on every row of `source`: by classification if it has false triples, else by ranking."""
    file = TripleFile.read(source, bundle.model.catalogue.lookup)
    results = evaluate_triples(bundle, graph, file, rerank=rerank)
    if "score" in results:
        metrics = structs.replace(compute_metrics(results), intervals=compute_intervals(results))
    else:
        entity_ids = pl.concat([bundle.vocabulary.entity_ids, results["head"], results["tail"]])
        vocabulary = replace(bundle.vocabulary, entity_ids=entity_ids.unique(maintain_order=True))
        parent_links = bundle.split.filter("learned", pl.col("relation").is_in(HIERARCHY_RELATIONS))
        encode_triples = vocabulary.encode_triples
        edits = classify_edits(vocabulary, encode_triples(parent_links), encode_triples(results))
        metrics = _summarize_ranks(results.with_columns(edits))
    return structs.replace(
        metrics, trained_on=int(results["learned"].sum()), unseen=int(file.is_unseen.sum())
    )


def compute_metrics(results: pl.DataFrame) -> RankingMetrics | ClassificationMetrics:
    """Aggregate `results`, which are any rows that `evaluate_triples` returned."""
    if "score" in results:
        return compute_classification_metrics(
            results["score"].to_numpy(), results["threshold"].to_numpy(), results["truth"].to_numpy()
        )
    return compute_ranking_metrics(pl.concat([results["tail_rank"], results["head_rank"]]).to_numpy())


def evaluate_triples(bundle: ModelBundle, graph: Graph, file: TripleFile, *, rerank: bool) -> pl.DataFrame:
    """Return `file.rows` with `learned` (whether the triple was trained on) and a result for each row.

    The result is `tail_rank` and `head_rank` if all rows are true, else `score` and `threshold`.
    """
    bundle = extend_with_file_entities(bundle if rerank else bundle.without_reranker(), graph, file)
    vocabulary, rows = bundle.vocabulary, file.rows.with_columns(pl.col("truth").fill_null(True))
    triples = vocabulary.encode_triples(rows)
    is_scorable = triples[:, 1] != MISSING_INDEX
    is_learned = isin_rows(
        vocabulary.canonicalize_triples(triples), vocabulary.encode_triples(bundle.split.filter("learned"))
    )
    rows = rows.with_columns(learned=is_learned & is_scorable)

    with show_progress("Evaluating"):
        if rows["truth"].all():
            ranker = bundle.get_ranker()
            true_triples = select_incident_triples(collect_true_triples(bundle, graph, triples), triples)
            known_answers = build_answer_index(ranker, true_triples)
            # For an unknown relation all candidates tie, which gives the mean rank.
            ranks = np.full((2, len(triples)), (len(vocabulary.entity_ids) + 1) / 2)
            ranks[:, is_scorable] = rank_triples(ranker, triples[is_scorable], known_answers).reshape(2, -1)
            return rows.with_columns(tail_rank=ranks[0], head_rank=ranks[1])
        thresholds = bundle.card.thresholds if rerank else bundle.card.plain_thresholds
        if not thresholds:
            raise ModelError(
                f"{file.path} has false triples, but the model has no classification thresholds. "
                "Train again with --valid FILE."
            )
        scores = np.full(len(triples), -np.inf)
        scores[is_scorable] = bundle.score_triples(triples[is_scorable])[0]
        return rows.with_columns(score=scores, threshold=np.array(thresholds)[triples[:, 1]])


def extend_with_file_entities(bundle: ModelBundle, graph: Graph, file: TripleFile) -> ModelBundle:
    """Add the unseen entities of `file` to `bundle`, with their labels and descriptions from `graph`."""
    graph_entities = graph.entities.join(file.entities, "id", "semi", maintain_order="left")
    return bundle.with_entities(pl.concat([to_metadata_rows(graph_entities), file.entities]))


def collect_true_triples(bundle: ModelBundle, graph: Graph, test_triples: IndexArray) -> IndexArray:
    """Return the triples [n, 3] that a ranking filters out: `test_triples`, the split's and the graph's."""
    vocabulary = bundle.vocabulary
    parts = test_triples, vocabulary.encode_triples(bundle.split), graph.encoded.to_triples(vocabulary)
    return drop_incomplete(np.concatenate(parts))


def evaluate_held_out(
    bundle: ModelBundle,
    split: Split,
    train_triples: IndexArray,
    rng: np.random.Generator,
    deadline: float = math.inf,
) -> ModelBundle:
    """Return `bundle` with thresholds from `split.held_out` and metrics on `split.test` in its card.

    Fewer triples are sampled if all would take past `deadline`, a `time.monotonic` value.
    """
    held_out, relation_count = split.held_out, 2 * len(bundle.vocabulary.relations)
    if not held_out.labels.any():
        return bundle
    positives, has_negatives = held_out.positives, not held_out.labels.all()
    with show_progress("Evaluating on held-out facts"):
        examples = (
            held_out if has_negatives else _add_corrupted_triples(bundle, positives, train_triples, rng)
        )
        threshold_deadline = (2 * time.monotonic() + deadline) / 3
        slices: Iterable[slice] = (
            [slice(None)] if has_negatives else iter_slices_until(threshold_deadline, len(examples.labels))
        )
        scores = np.concatenate([bundle.score_triples(examples.triples[rows])[0] for rows in slices])
        examples = LabeledTriples(examples.triples[: len(scores)], examples.labels[: len(scores)])
        relations, labels = examples.triples[:, 1], examples.labels
        raw_scores = Ranker(bundle.model).score_triples(examples.triples).cpu().numpy()
        card = structs.replace(
            bundle.card,
            thresholds=fit_thresholds(scores, relations, labels, relation_count).tolist(),
            plain_thresholds=fit_thresholds(raw_scores, relations, labels, relation_count).tolist(),
        )
        if has_negatives and len(split.test.labels):
            # The reported accuracy uses thresholds that were fitted without the test part.
            valid, test = slice(len(split.valid.labels)), slice(len(split.valid.labels), None)
            thresholds = fit_thresholds(scores[valid], relations[valid], labels[valid], relation_count)
            metrics = compute_classification_metrics(scores[test], thresholds[relations[test]], labels[test])
            outcomes = pl.DataFrame(split.test.triples, TRIPLE, orient="row").with_columns(
                score=scores[test], threshold=thresholds[relations[test]], truth=labels[test]
            )
            metrics = structs.replace(metrics, intervals=compute_intervals(outcomes))
            card = structs.replace(card, classification=metrics)
        elif len(sample := rng.permutation(split.test.positives)[:_MAX_RANKED_TRIPLES]):
            ranker = bundle.get_ranker()
            true_triples = np.concatenate([select_incident_triples(train_triples, positives), positives])
            known_answers, slices = (
                build_answer_index(ranker, true_triples),
                iter_slices_until(deadline, len(sample)),
            )
            ranks = np.hstack(
                [rank_triples(ranker, sample[rows], known_answers).reshape(2, -1) for rows in slices]
            )
            sample = sample[: ranks.shape[1]]
            relation_ids = pl.Series(sample[:, 1]).replace_strict(
                {index: id for id, index in bundle.vocabulary.relation_to_index.items()}
            )
            outcomes = pl.DataFrame(sample, TRIPLE, orient="row").with_columns(
                classify_edits(bundle.vocabulary, train_triples, sample),
                relation=relation_ids,
                tail_rank=ranks[0],
                head_rank=ranks[1],
            )
            card = structs.replace(card, ranking=_summarize_ranks(outcomes))
    return replace(bundle, card=card)


def _summarize_ranks(outcomes: pl.DataFrame) -> RankingMetrics:
    """Return the metrics of `outcomes`, which have the triple, `edit`, `tail_rank` and `head_rank`."""
    has_hierarchy = (outcomes["edit"] != "other_relation").any()
    return structs.replace(
        compute_ranking_metrics(pl.concat([outcomes["tail_rank"], outcomes["head_rank"]]).to_numpy()),
        intervals=compute_intervals(outcomes),
        relations=_compute_group_metrics(outcomes, "relation"),
        edits=_compute_group_metrics(outcomes, "edit") if has_hierarchy else {},
    )


def _compute_group_metrics(outcomes: pl.DataFrame, column: str) -> dict[str, RelationMetrics]:
    """Return the metrics of the `outcomes` with each value of `column`."""
    metrics = {}
    for rows in outcomes.sort(column, maintain_order=True).partition_by(column):
        ranks = rows.select("tail_rank", "head_rank").to_numpy().T
        both_sides, (tail_mrr, head_mrr) = compute_ranking_metrics(ranks.ravel()), (1 / ranks).mean(1)
        metrics[rows[column][0]] = RelationMetrics(
            triples=both_sides.triples,
            mrr=both_sides.mrr,
            hits_at_1=both_sides.hits_at_1,
            hits_at_10=both_sides.hits_at_10,
            head_mrr=float(head_mrr),
            tail_mrr=float(tail_mrr),
            intervals=compute_intervals(rows),
        )
    return metrics


def _add_corrupted_triples(
    bundle: ModelBundle, held_out: IndexArray, train_triples: IndexArray, rng: np.random.Generator
) -> LabeledTriples:
    """Return a sample of `held_out` as positives and copies with random tails as negatives, shuffled."""
    positives = rng.permutation(held_out)[:_MAX_CORRUPTED_TRIPLES]
    entities = np.union1d(get_unique_entities(train_triples), held_out[:, ::2])
    negatives = positives.copy()
    negatives[:, 2] = rng.choice(entities, len(negatives))
    true_triples = np.concatenate([select_incident_triples(train_triples, positives), held_out])
    canonicalize = bundle.vocabulary.canonicalize_triples
    negatives = negatives[~isin_rows(canonicalize(negatives), canonicalize(true_triples))]
    labels = np.arange(len(positives) + len(negatives)) < len(positives)
    order = rng.permutation(len(labels))
    return LabeledTriples(np.concatenate([positives, negatives])[order], labels[order])
