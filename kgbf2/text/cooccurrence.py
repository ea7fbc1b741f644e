"""Counting the node pairs that co-occur in a window, and selecting the most informative ones.

The table of all pairs is never materialized. All mentions of a head node are visited together, so its counts
are complete, and are scored and filtered, before the next head is processed.
"""

from itertools import pairwise
from math import log
from typing import NamedTuple

import numpy as np
import polars as pl

from kgbf2.text.kernel import Array, Kernel
from kgbf2.text.linking import BOUNDARY
from kgbf2.utils.threads import DEFAULT_THREAD_COUNT, map_in_threads

SUBSAMPLING_FRACTION = 1e-4
MIN_SUBSAMPLING_COUNT = 100
"""A node is down-weighted if its mentions exceed both this count and that fraction of all words."""
DISCOUNT = 0.75
"""Subtracted from each count, as in Kneser-Ney smoothing, because a single co-occurrence is weak evidence."""

_MENTIONS_PER_SHARD = 1 << 24
_MAX_SHARDS = 64  # Each shard costs one pass over the corpus.
_MENTION_BATCH_SIZE = 64
_COLUMNS = ("head", "tail", "count", "first", "last")
_HEAD, _TAIL, _COUNT, _FIRST, _LAST = range(len(_COLUMNS))


class _ScoredPairs(NamedTuple):
    rows: Array
    """[pair, column], with the columns `_COLUMNS`."""
    scores: Array
    total_count: int
    """The number of pairs that these were selected from."""


_NO_PAIRS = _ScoredPairs(np.empty((0, len(_COLUMNS)), np.int64), np.empty(0), 0)


def select_top_pairs(
    items: Array, mention_counts: Array, word_count: int, window: int, max_pairs: int
) -> tuple[pl.DataFrame, int]:
    """Return the `max_pairs` best-scoring pairs of the linked sequence `items`, and the count of all pairs.

    `mention_counts` [node] and `word_count` are counts in `items`. The columns are the node indices `head`
    and `tail` (the smaller one), `count`, `weight`, and the `first` and `last` position of a co-occurrence.
    """
    # word2vec's subsampling probability, applied as a weight so that the result is deterministic.
    threshold = max(SUBSAMPLING_FRACTION * word_count, MIN_SUBSAMPLING_COUNT)
    keep_probabilities = np.sqrt(np.minimum(1, threshold / np.maximum(mention_counts, 1)))
    # The product of two marginals is the expected count of the pair under independence.
    marginals = mention_counts * np.sqrt(2 * window / word_count)

    def search_shard(shard: tuple[int, int]) -> _ScoredPairs:
        return _search_heads(items, mention_counts, keep_probabilities, marginals, window, max_pairs, *shard)

    top_pairs = _NO_PAIRS
    for shard_pairs in map_in_threads(search_shard, _split_into_shards(mention_counts)):
        top_pairs = _merge_top_pairs(top_pairs, shard_pairs, max_pairs)
    columns = dict(zip(_COLUMNS, top_pairs.rows.T, strict=True))
    weights = columns["count"] * keep_probabilities[columns["head"]] * keep_probabilities[columns["tail"]]
    return pl.DataFrame({**columns, "weight": weights}), top_pairs.total_count


def _split_into_shards(mention_counts: Array) -> list[tuple[int, int]]:
    """Return half-open node ranges with about equal mention counts."""
    total = int(mention_counts.sum())
    min_shard_count = min(total // _MENTIONS_PER_SHARD + 1, _MAX_SHARDS)
    shard_count = DEFAULT_THREAD_COUNT * -(-min_shard_count // DEFAULT_THREAD_COUNT)
    splits = np.searchsorted(np.cumsum(mention_counts), np.arange(1, shard_count) * total // shard_count)
    return list(pairwise(sorted({0, *splits.tolist(), len(mention_counts)})))


def _search_heads(
    items: Array,
    mention_counts: Array,
    keep_probabilities: Array,
    marginals: Array,
    window: int,
    max_pairs: int,
    start: int,
    end: int,
) -> _ScoredPairs:
    """Return the `max_pairs` best pairs whose head is in `range(start, end)`."""
    offsets = np.append(0, np.cumsum(mention_counts[start:end]))
    positions = np.empty(offsets[-1] + 1, np.int64)
    _index_positions(items, start, end, offsets.copy(), positions)

    capacity = min(2 * max_pairs, 2 * window * len(positions)) + len(mention_counts)
    rows, scores = np.empty((capacity, len(_COLUMNS)), np.int64), np.empty(capacity)
    tail_slots = np.zeros(len(mention_counts), np.int32)
    top_pairs, head = _NO_PAIRS, start
    while head < end:
        is_full = len(top_pairs.scores) == max_pairs
        min_score = top_pairs.scores.min(initial=np.inf) if is_full else -np.inf
        head, row_count, total_count = _count_pairs(
            items,
            positions,
            offsets[head - start :],
            head,
            window,
            keep_probabilities,
            marginals,
            min_score,
            tail_slots,
            rows,
            scores,
        )
        new_pairs = _ScoredPairs(rows[:row_count], scores[:row_count], total_count)
        top_pairs = _merge_top_pairs(top_pairs, new_pairs, max_pairs)
    return top_pairs


def _merge_top_pairs(earlier: _ScoredPairs, later: _ScoredPairs, max_pairs: int) -> _ScoredPairs:
    """Return the `max_pairs` best of both inputs.

    The earlier row wins a tie, and rows stay ordered by head, so the thread count does not affect the result.
    """
    scores = np.concatenate([earlier.scores, later.scores])
    is_selected = np.full(len(scores), max_pairs > 0)
    if 0 < max_pairs < len(scores):
        threshold = np.partition(scores, -max_pairs)[-max_pairs]
        is_selected = scores > threshold
        is_selected[np.flatnonzero(scores == threshold)[: max_pairs - is_selected.sum()]] = True
    rows = np.concatenate([earlier.rows, later.rows]).compress(is_selected, axis=0)
    return _ScoredPairs(rows, scores[is_selected], earlier.total_count + later.total_count)


@Kernel
def _index_positions(items: Array, start: int, end: int, cursors: Array, positions: Array) -> None:
    """Counting-sort into `positions` the positions in `items` of the nodes in `range(start, end)`."""
    for position in range(len(items)):
        # All other nodes are written to one extra slot at the end, which is faster than a branch.
        is_in_range = (items[position] >= start) & (items[position] < end)
        bucket = items[position] - start if is_in_range else end - start
        positions[cursors[bucket]] = position
        cursors[bucket] += is_in_range


@Kernel
def _count_pairs(
    items: Array,
    positions: Array,
    offsets: Array,
    head: int,
    window: int,
    keep_probabilities: Array,
    marginals: Array,
    min_score: float,
    tail_slots: Array,
    rows: Array,
    scores: Array,
) -> tuple[int, int, int]:
    """Fill `rows` and `scores` with the pairs that reach `min_score`, starting at the node `head`.

    The mentions of node `head + i` are `positions[offsets[i]:offsets[i + 1]]`. `tail_slots` [node] maps a
    tail of the current head to its row plus 1, and is all zeros on entry and on exit.
    Returns the next head, the number of rows written, and the number of pairs scored.
    """
    row_count = total_count = 0
    buffer_size = 2 * window * _MENTION_BATCH_SIZE + 1
    tails, head_positions = np.zeros(buffer_size, np.int64), np.empty(buffer_size, np.int64)
    for bucket in range(len(offsets) - 1):
        if row_count + len(tail_slots) > len(rows):
            break
        start_row = row_count
        for batch_start in range(offsets[bucket], offsets[bucket + 1], _MENTION_BATCH_SIZE):
            batch_end, tail_count = min(batch_start + _MENTION_BATCH_SIZE, offsets[bucket + 1]), 0
            # Reading the ends of all windows first lets the processor overlap their cache misses.
            for mention in range(batch_start, batch_end):
                position = positions[mention]
                tails[0] += items[max(position - window, 0)] + items[min(position + window, len(items) - 1)]
            for mention in range(batch_start, batch_end):
                position = positions[mention]
                for direction in (-1, 1):
                    for distance in range(1, window + 1):
                        tail = items[position + direction * distance]  # items[-1] is a BOUNDARY.
                        if tail == BOUNDARY:
                            break
                        tails[tail_count], head_positions[tail_count] = tail, position
                        tail_count += 0 <= tail < head
            for index in range(tail_count):
                tail = tails[index]
                if not tail_slots[tail]:
                    rows[row_count, _TAIL], rows[row_count, _COUNT] = tail, 0
                    rows[row_count, _FIRST] = head_positions[index]
                    row_count += 1
                    tail_slots[tail] = row_count
                rows[tail_slots[tail] - 1, _COUNT] += 1
                rows[tail_slots[tail] - 1, _LAST] = head_positions[index]

        # Score the rows of this head, and compact those that reach `min_score`.
        end_row, row_count = row_count, start_row
        total_count += end_row - start_row
        for row in range(start_row, end_row):
            tail, count = rows[row, _TAIL], rows[row, _COUNT]
            tail_slots[tail] = 0
            pmi = log(count / (marginals[head] * marginals[tail]))
            score = (count - DISCOUNT) * keep_probabilities[head] * keep_probabilities[tail] * pmi
            if score >= min_score:
                for column in range(_TAIL, _LAST + 1):
                    rows[row_count, column] = rows[row, column]
                rows[row_count, _HEAD], scores[row_count] = head, score
                row_count += 1
        head += 1
    return head, row_count, total_count
