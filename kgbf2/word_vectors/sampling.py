"""Sampling for word models: the chunk order, subsampling, window sizes and negative samples."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import njit

from kgbf2.text.kernel import Array

NOISE_EXPONENT = 0.75
CHUNK_SIZE = 128
"""In tokens. An epoch over shuffled short chunks learns more than one over whole documents in order."""
_CHUNKS_PER_JOB = 512
_SEGMENT_SIZE, _SEGMENTS_PER_BUFFER = 1 << 20, 64
_MARGIN_PER_WINDOW_WORD = 16
"""How many tokens on each side of a chunk are scanned for context, per word of the window."""
_UINT32_RANGE = 1 << 32


class SamplingTables(NamedTuple):
    """Per-word tables. Probabilities are integers out of 2³²."""

    keep_probabilities: Array
    """[word]: the probability that subsampling keeps an occurrence."""
    alias_table: Array
    """[word, 2]: Walker's alias table of the noise distribution, as (acceptance probability, alias)."""

    @classmethod
    def from_counts(cls, counts: Array, subsample: float) -> "SamplingTables":
        """Build the tables from word `counts`, with word2vec's formula for the threshold `subsample`."""
        ratios = (subsample or 1.0) * counts.sum() / counts
        keep_probabilities = np.minimum((np.sqrt(ratios) + ratios) * _UINT32_RANGE, _UINT32_RANGE - 1)
        noise = counts**NOISE_EXPONENT
        return cls(keep_probabilities.astype(np.uint32), _build_alias_table(noise * len(noise) / noise.sum()))


class SampleBatch(NamedTuple):
    """The training positions of one job."""

    words: Array
    """The word indices that remain after subsampling."""
    windows: Array
    """[position, 3]: the start, the center and the exclusive end of each window, as indices into `words`."""
    documents: Array
    """[position]"""
    negatives: Array
    """[position, negative sample]"""


def iter_shuffled_chunks(token_count: int, rng: np.random.Generator) -> Iterator[Array]:
    """Yield, for each job of one epoch, the start offsets of its chunks.

    Chunks are shuffled within a buffer of random segments, so only that buffer has to fit in memory.
    """
    segment_starts = rng.permutation(math.ceil(token_count / _SEGMENT_SIZE)) * _SEGMENT_SIZE
    for buffer in np.array_split(segment_starts, math.ceil(len(segment_starts) / _SEGMENTS_PER_BUFFER)):
        chunk_starts = np.concatenate(
            [np.arange(start, min(start + _SEGMENT_SIZE, token_count), CHUNK_SIZE) for start in buffer]
        )
        yield from np.array_split(
            rng.permutation(chunk_starts), math.ceil(len(chunk_starts) / _CHUNKS_PER_JOB)
        )


@njit(cache=True, nogil=True, error_model="numpy")
def sample_batch(
    tokens: Array,
    document_starts: Array,
    chunk_starts: Array,
    tables: SamplingTables,
    window: int,
    negative_count: int,
    seed: int,
) -> SampleBatch:
    """Subsample the chunks of `tokens` at `chunk_starts`, and draw a window and negatives per position.

    A window may extend beyond its chunk, but not beyond its document. The token −1 is always dropped.
    """
    max_positions = len(chunk_starts) * CHUNK_SIZE
    words = np.empty(max_positions + len(chunk_starts) * 2 * window + 1, np.int32)
    windows, documents = np.empty((max_positions, 3), np.int32), np.empty(max_positions, np.int64)
    keep_probabilities, alias_table = tables
    margin = _MARGIN_PER_WINDOW_WORD * window
    size, position_count, state = 0, 0, np.uint64(seed)
    for start in chunk_starts:
        chunk_end = min(start + CHUNK_SIZE, len(tokens))
        document = np.searchsorted(document_starts, start, "right") - 1
        while start < chunk_end:  # One iteration per document that overlaps the chunk.
            context_start, end = size, min(document_starts[document + 1], chunk_end)
            left = tokens[max(document_starts[document], start - margin) : start]
            right = tokens[end : min(document_starts[document + 1], end + margin)]
            state, low = _subsample_tokens(
                left[::-1], keep_probabilities, state, words, context_start, window
            )
            words[context_start:low] = words[context_start:low][::-1].copy()
            state, high = _subsample_tokens(
                tokens[start:end], keep_probabilities, state, words, low, CHUNK_SIZE
            )
            state, size = _subsample_tokens(right, keep_probabilities, state, words, high, window)
            for center in range(low, high):
                state, uniform, _ = _advance_rng(state)
                radius = 1 + int(uniform * window >> 32)
                window_start, window_end = max(center - radius, context_start), min(center + radius + 1, size)
                windows[position_count] = window_start, center, window_end
                documents[position_count], position_count = document, position_count + 1
            start, document = end, document + 1

    negatives = np.empty(position_count * negative_count, np.int32)
    for index in range(len(negatives)):
        state, uniform, acceptance = _advance_rng(state)
        word = uniform * len(alias_table) >> 32
        # Branch-free, because this condition is unpredictable.
        negatives[index] = word + (acceptance >= alias_table[word, 0]) * (alias_table[word, 1] - word)
    return SampleBatch(
        words[:size],
        windows[:position_count],
        documents[:position_count],
        negatives.reshape(position_count, negative_count),
    )


@njit(cache=True, inline="always")
def _subsample_tokens(
    tokens: Array, keep_probabilities: Array, state: np.uint64, words: Array, size: int, max_count: int
) -> tuple[np.uint64, int]:
    """Append up to `max_count` subsampled `tokens` at `words[size:]`. Return the new `state` and `size`."""
    max_size = size + max_count
    for word in tokens:
        if size == max_size:
            break
        state, uniform, _ = _advance_rng(state)
        words[size] = word
        size += (word >= 0) & (uniform < keep_probabilities[word])
    return state, size


@njit(cache=True, inline="always")
def _advance_rng(state: np.uint64) -> tuple[np.uint64, np.int64, np.int64]:
    """Return the next SplitMix64 state, and two uniform integers below 2³²."""
    state += np.uint64(0x9E3779B97F4A7C15)
    bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return state, np.int64(bits >> np.uint64(32)), np.int64(bits & np.uint64(_UINT32_RANGE - 1))


@njit(cache=True)
def _build_alias_table(weights: Array) -> Array:
    """Return the alias table [word, 2] of `weights`, which must have mean 1 and are overwritten."""
    table = np.zeros((len(weights), 2), np.uint32)
    queue, front, back = np.empty(len(weights), np.int64), 0, len(weights)
    for word in range(len(weights)):  # Weights below 1 go to the front of the queue, others to the back.
        table[word, 1] = word
        if weights[word] < 1:
            queue[front], front = word, front + 1
        else:
            queue[back - 1], back = word, back - 1
    for index in range(len(queue)):
        if not index < back < len(queue):
            break
        small, large = queue[index], queue[back]
        table[small, 0], table[small, 1] = max(weights[small], 0) * (_UINT32_RANGE - 1), large
        weights[large] -= 1 - weights[small]
        back += weights[large] < 1
    return table
