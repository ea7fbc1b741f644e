"""Top-k search for many queries: exact by default, or with an index where exact search would take hours."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import polars as pl
import torch

from kgbf2.errors import UsageError
from kgbf2.graph.vocabulary import BoolArray, FloatArray, IndexArray
from kgbf2.inference.predictor import Predictor
from kgbf2.models.nearest import ApproximateIndex, Searchable
from kgbf2.models.ranker import iter_relation_batches
from kgbf2.nn.distributed import ProcessGroup
from kgbf2.reranking.bundle import ModelBundle
from kgbf2.utils.progress import show_progress

log = logging.getLogger(__name__)

_QUERY_CHUNK_SIZE = 8192
_FILTER_MARGIN = 20
"""The number of candidates to retrieve beyond `top` at first, because the filters remove some."""
_MIN_TIMED_SCORES = 2e9
"""Below this product of queries and entities, exact search is used without estimating its duration."""
_MIN_LOGGED_SECONDS, _MAX_EXACT_SECONDS = 20, 3600
_SAMPLE_SIZE = 128
_INDEX_BATCH_SIZE = 512
_INDEX_MARGIN = 150
"""The number of additional neighbors that are retrieved from the index and then scored exactly."""
_TARGET_RECALL = 0.95
_RESULT_SCHEMA = pl.Schema(
    {"query": pl.Int64, "answer": pl.Int64, "score": pl.Float64, "probability": pl.Float64, "rank": pl.Int64}
)


def search_answers(
    predictor: Predictor,
    queries: IndexArray,
    allowed: BoolArray,
    top: int,
    limit: int | None,
    *,
    unfiltered: bool,
    filter_by_type: bool = False,
    is_bulk: bool = False,
    answers_are_heads: bool = False,
    method: str = "auto",
) -> pl.DataFrame:
    """Return `query`, `answer`, `score`, `probability` and `rank` for `queries` [query, (anchor, relation)].

    Each query gets up to `top` new answers from the entity mask `allowed`. With a `limit`, only that many
    rows are kept overall, and memory does not grow with the number of queries. `answers_are_heads` means that
    each answer is proposed as the head of the inverse of its query's relation. With `filter_by_type`, an
    answer must have a type that the relation accepts and, if `is_bulk`, be a plausible answer as well.
    """
    results, min_score = [pl.DataFrame(schema=_RESULT_SCHEMA)], -np.inf
    process_group = ProcessGroup.from_environment()
    shard = np.argsort(queries[:, 1], kind="stable")[process_group.rank :: process_group.size]

    @lru_cache(1)
    def get_answer_mask(relation: int) -> BoolArray:
        mask = predictor.type_constraints.get_answer_mask(relation)
        return mask & predictor.profiles.find_plausible_answers(relation) if is_bulk else mask

    exact = _Retriever(predictor.bundle, allowed, get_answer_mask if filter_by_type else None)
    retriever = _choose_retriever(exact, queries[shard], top, method)
    with show_progress("Predicting", len(shard)) as advance:
        for start in range(0, len(shard), _QUERY_CHUNK_SIZE):
            pending, count = shard[start : start + _QUERY_CHUNK_SIZE], top + _FILTER_MARGIN
            # A query that has too few answers after filtering is retried with four times the candidates.
            while len(pending):
                triples, scores, probabilities = retriever.find_top_k(
                    queries[pending], min(count, len(allowed))
                )
                selected = scores > min_score
                has_more = selected[:, -1] & (count < len(allowed))
                links = triples[selected]
                links = predictor.vocabulary.invert_triples(links) if answers_are_heads else links
                is_excluded = predictor.is_excluded(links, unfiltered=unfiltered)
                selected[selected] = allowed[triples[selected][:, 2]] & ~is_excluded
                ranks = selected.cumsum(1)
                selected &= ranks <= top
                needs_retry = has_more & (ranks[:, -1] < top)
                if limit and needs_retry.any():
                    # Further candidates score below the last one, which may be beyond `limit` already.
                    found = np.concatenate([scores[selected], *(part["score"] for part in results)])
                    needs_retry &= (
                        len(found) - np.searchsorted(np.sort(found), scores[:, -1], "right") < limit
                    )
                selected &= ~needs_retry[:, None]
                columns = {
                    "query": pending[selected.nonzero()[0]],
                    "answer": triples[selected][:, 2],
                    "score": scores[selected],
                    "probability": probabilities[selected],
                    "rank": ranks[selected],
                }
                results.append(pl.DataFrame(columns, _RESULT_SCHEMA))
                advance(int((~needs_retry).sum()))
                pending, count = pending[needs_retry], 4 * count
            if limit and sum(map(len, results)) >= limit:
                results = [_merge_results(results, limit)]
                min_score = results[0]["score"][-1]
    return _merge_results(process_group.gather_objects(pl.concat(results)), limit).fill_nan(None)


def _merge_results(results: list[pl.DataFrame], limit: int | None) -> pl.DataFrame:
    """Concatenate `results`, and keep the `limit` rows with the highest scores."""
    rows = pl.concat(results)
    return rows.sort("score", "query", descending=[True, False]).head(limit) if limit else rows


@dataclass(frozen=True)
class _Retriever:
    """Finds the top `allowed` entities: through `index` if there is one, else by scoring all."""

    bundle: ModelBundle
    allowed: BoolArray
    get_answer_mask: Callable[[int], BoolArray] | None
    """If given, it further limits the answers of each relation."""
    index: ApproximateIndex | None = None

    def find_top_k(self, queries: IndexArray, count: int) -> tuple[IndexArray, FloatArray, FloatArray]:
        """Return triples [query, count, 3], and their scores and probabilities [query, count], best first."""
        triples = np.zeros((len(queries), count, 3), np.int64)
        triples[..., :2] = queries[:, None]
        scores, probabilities = np.full((2, len(queries), count), np.nan)
        batch_size = _INDEX_BATCH_SIZE if self.index else None
        for relation, rows in iter_relation_batches(self.bundle.model, queries[:, 1], batch_size):
            ranker = self.bundle.get_ranker(relation)
            anchors = ranker.to_tensor(queries[rows, 0])
            is_typed = self.get_answer_mask(relation) if self.get_answer_mask else True
            allowed = ranker.to_tensor(self.allowed & is_typed)
            if self.index:
                neighbors = self.index.search(anchors, relation, count + _INDEX_MARGIN)
                neighbors = neighbors.masked_fill(~allowed[neighbors], -1)
                top_scores, answers = ranker.rank_candidates(anchors, relation, count, neighbors)
            else:
                top_scores, answers = ranker.find_top_k(anchors, relation, count, allowed)
            scores[rows], triples[rows, :, 2] = top_scores.cpu().numpy(), answers.cpu().numpy()
            probabilities[rows] = ranker.compute_probabilities(top_scores).cpu().numpy()
        return triples, scores, probabilities

    def estimate_seconds(self, queries: IndexArray, count: int) -> float:
        """Extrapolate the duration for all `queries`, which are sorted by relation, from a slice of them."""
        sample = queries[len(queries) // 2 :][: 2 * _SAMPLE_SIZE]
        self.find_top_k(sample[: _SAMPLE_SIZE // 2], count)  # Warm up the caches.
        start_time = time.perf_counter()
        self.find_top_k(sample, count)
        return (time.perf_counter() - start_time) * len(queries) / len(sample)


class _RecallSample:
    """The exact top answers to some queries, against which an approximate retriever is measured."""

    def __init__(self, exact: _Retriever, queries: IndexArray, top: int) -> None:
        self._queries, self._top = queries, top
        triples, scores, _ = exact.find_top_k(queries, top)
        self._answers, self._mask = triples[..., 2], np.isfinite(scores)

    def compute_recall(self, retriever: _Retriever) -> float:
        retrieved = retriever.find_top_k(self._queries, self._top)[0][..., 2]
        return float((self._answers[..., None] == retrieved[:, None]).any(2)[self._mask].mean())


def _choose_retriever(exact: _Retriever, queries: IndexArray, top: int, method: str) -> _Retriever:
    """Return the retriever for `method` (exact, approximate or auto), and log the duration of a long run."""
    bundle, allowed, top = exact.bundle, exact.allowed, min(top, len(exact.allowed))
    if method != "approximate" or not len(queries):
        if len(queries) * len(allowed) < _MIN_TIMED_SCORES:
            return exact
        if (seconds := exact.estimate_seconds(queries, top)) > _MIN_LOGGED_SECONDS:
            workload = f"{len(queries):,} queries against {allowed.sum():,} candidates"
            log.info("%s: about %s by exact search.", workload, _format_duration(seconds))
        if method == "exact" or seconds < _MAX_EXACT_SECONDS or not _supports_index(exact, queries):
            return exact
    elif not _supports_index(exact, queries):
        raise UsageError(
            f"The model {bundle.card.name} allows no approximate search for these queries and "
            f"{allowed.sum():,} candidates. Use --search exact."
        )
    return _build_approximate_retriever(exact, queries, top)


def _build_approximate_retriever(exact: _Retriever, queries: IndexArray, top: int) -> _Retriever:
    """Build an index, and double its probe count until it reaches `_TARGET_RECALL` on a sample."""
    assert isinstance(exact.bundle.model, Searchable)
    with show_progress("Indexing the entities"):
        index = ApproximateIndex(exact.bundle.model, exact.allowed)
        approximate, shuffled = replace(exact, index=index), np.random.default_rng(0).permutation(queries)
        tuning_sample = _RecallSample(exact, shuffled[:_SAMPLE_SIZE], top)
        test_sample = _RecallSample(exact, shuffled[-_SAMPLE_SIZE:], top)
        max_probe_count = index.cell_count // 4
        while (
            tuning_sample.compute_recall(approximate) < _TARGET_RECALL and index.probe_count < max_probe_count
        ):
            index.probe_count *= 2
    log.info(
        "Searching an index: about %s. On a sample of the queries it finds %.0f%% of the exact best %d.",
        _format_duration(approximate.estimate_seconds(queries, top)),
        100 * test_sample.compute_recall(approximate),
        top,
    )
    return approximate


def _supports_index(exact: _Retriever, queries: IndexArray) -> bool:
    """Return whether the model, the allowed entities and every relation of `queries` permit an index."""
    model = exact.bundle.model
    anchor, allowed = torch.zeros(1, dtype=torch.long, device=model.device), torch.tensor(exact.allowed)
    return (
        isinstance(model, Searchable)
        and exact.allowed.sum() > 1
        and exact.bundle.get_ranker().supports_approximate_search(allowed.to(model.device))
        and all(model.queries(anchor, relation) is not None for relation in np.unique(queries[:, 1]).tolist())
    )


def _format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit of which there are more than two.

    >>> _format_duration(100), _format_duration(40_000)
    ('100 seconds', '11 hours')
    """
    scale, unit = (3600, "hours") if seconds > 7200 else (60, "minutes") if seconds > 120 else (1, "seconds")
    return f"{seconds / scale:.0f} {unit}"
