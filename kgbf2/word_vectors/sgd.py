"""Stochastic gradient ascent with negative sampling on the objectives of Sun et al. (2015).

For the word w at a position, its context words c, their mean h, its document d and its negative samples n:

    from_mean       log σ(w·h) + Σₙ log σ(−wₙ·h)
    to_contexts     for each w′ of the window: log σ(c·w′) + Σₙ log σ(−cₙ·w′), with the center word's c
    from_document   log σ(w·d) + Σₙ log σ(−wₙ·d)

Windows are symmetric, so `to_contexts` sums the authors' pairs in a different order. All terms of a position
share its negative samples. This leaves the expected gradient unchanged, and makes a step two small matrix
products. As in word2vec, each context word gets the full gradient of h, and a negative sample that equals the
target is skipped.

In the intrinsics, `inputs`, `outputs`, `destinations` and `rows` are arrays of row addresses, and a row is
`width` SIMD vectors long.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from kgbf2.text.kernel import Array
from kgbf2.word_vectors.config import ObjectiveTerms
from kgbf2.word_vectors.sampling import SampleBatch
from kgbf2.word_vectors.simd import SIMD_WIDTH, VECTOR_BYTES, Int64, SimdBuilder, SimdVector, define_intrinsic

_OUTPUT_BLOCK_SIZE = 11
"""One target and ten negative samples. They and their gradients fit in the 32 registers of AVX-512."""
_MAX_LOGIT = 16.0
_SQUARING_COUNT = 6
_LOSS_INTERVAL = 16
_PREFETCH_DISTANCE = 12


class EmbeddingTables(NamedTuple):
    """Tables [row, dim], zero-padded to whole cache lines. A table that the model does not use is empty."""

    words: Array
    contexts: Array
    documents: Array


@njit(cache=True, nogil=True, error_model="numpy")
def run_sgd_steps(
    tables: EmbeddingTables, terms: ObjectiveTerms, batch: SampleBatch, start_rate: float, end_rate: float
) -> tuple[float, int]:
    """Update `tables` once per position of `batch`, with a learning rate from `start_rate` to `end_rate`.

    Returns the summed loss of a sample of the predictions, and the size of that sample.
    """
    words, windows, documents, negatives = batch
    width, negative_count = tables.words.shape[1] // SIMD_WIDTH, negatives.shape[1]
    row_bytes = width * VECTOR_BYTES
    word_table, context_table = np.int64(tables.words.ctypes.data), np.int64(tables.contexts.ctypes.data)
    document_table = np.int64(tables.documents.ctypes.data)
    window_table = word_table if terms.to_contexts else context_table
    predicts_words = terms.from_mean or terms.from_document

    # Three aligned scratch rows: the mean h, its gradient, and a dummy output for unused lanes.
    scratch = np.zeros((3 * width + 1) * SIMD_WIDTH, np.float32)
    mean_row = -(-np.int64(scratch.ctypes.data) // VECTOR_BYTES) * VECTOR_BYTES
    mean_gradient_row, dummy_row = mean_row + row_bytes, mean_row + 2 * row_bytes
    window_rows, outputs = np.empty(len(words), np.int64), np.empty(_OUTPUT_BLOCK_SIZE, np.int64)
    predictor_rows, predictor_destinations = np.empty(2, np.int64), np.empty(2, np.int64)
    mean_scale = np.empty(1, np.float32)
    labels, rates = np.zeros(SIMD_WIDTH, np.float32), np.zeros(SIMD_WIDTH, np.float32)
    errors = np.empty((len(words) + 1, SIMD_WIDTH), np.float32)
    labels[0], loss, loss_count = 1, 0.0, 0

    for step in range(len(windows)):
        center, next_step = windows[step, 1], min(step + 1, len(windows) - 1)
        word, window_size, predictor_count = words[center], 0, 0
        rate = start_rate + (end_rate - start_rate) * step / len(windows)
        if terms.from_mean or terms.to_contexts:
            upcoming_word = words[min(center + _PREFETCH_DISTANCE, len(words) - 1)]
            _prefetch_row(window_table + upcoming_word * row_bytes, width)
            for position in range(windows[step, 0], windows[step, 2]):
                window_rows[window_size] = window_table + words[position] * row_bytes
                window_size += position != center
        if terms.from_mean and window_size:
            mean_scale[0] = 1 / window_size
            _average_rows(window_rows, window_size, width, mean_scale, mean_row)
            predictor_rows[0], predictor_destinations[0], predictor_count = mean_row, mean_gradient_row, 1
        if terms.from_document:
            document_row = document_table + documents[step] * row_bytes
            predictor_rows[predictor_count] = predictor_destinations[predictor_count] = document_row
            predictor_count += 1

        for predicts_contexts in (True, False):
            if not (terms.to_contexts if predicts_contexts else predicts_words):
                continue
            output_table = context_table if predicts_contexts else word_table
            inputs = window_rows if predicts_contexts else predictor_rows
            destinations = window_rows if predicts_contexts else predictor_destinations
            input_count = window_size if predicts_contexts else predictor_count
            _prefetch_row(output_table + words[windows[next_step, 1]] * row_bytes, width)
            for index in range(negative_count):
                _prefetch_row(output_table + negatives[next_step, index] * row_bytes, width)
            for offset in range(0, negative_count, _OUTPUT_BLOCK_SIZE - 1):
                # The target counts only in the first block of negative samples.
                outputs[0], rates[0] = output_table + word * row_bytes, 0.0 if offset else rate
                for lane in range(1, _OUTPUT_BLOCK_SIZE):
                    negative = negatives[step, offset + lane - 1] if offset + lane <= negative_count else word
                    outputs[lane], rates[lane] = (
                        (dummy_row, 0.0) if negative == word else (output_table + negative * row_bytes, rate)
                    )
                _compute_errors(inputs, input_count, outputs, width, labels, rates, errors)
                _apply_gradients(inputs, destinations, input_count, outputs, width, errors)
                if input_count and step % _LOSS_INTERVAL == 0:
                    for lane in range(_OUTPUT_BLOCK_SIZE):
                        loss -= np.log(1 + 1e-6 - abs(errors[0, lane]) / rate)
                        loss_count += rates[lane] > 0
        if terms.from_mean:
            _scatter_gradient(mean_gradient_row, window_rows, window_size, width)
    # Reading `scratch` here stops Numba from freeing it while its addresses are in use.
    return loss + 0 * scratch[0], loss_count


@define_intrinsic
def _compute_errors(
    simd: SimdBuilder,
    inputs: Int64,
    input_count: Int64,
    outputs: Int64,
    width: Int64,
    labels: Int64,
    rates: Int64,
    errors: Int64,
) -> None:
    """errors[i, j] = rates[j] · (labels[j] − σ(inputs[i] · outputs[j]))"""
    output_rows = [simd.load_address(outputs, j) for j in range(_OUTPUT_BLOCK_SIZE)]
    with simd.emit_loop(input_count) as i:
        input_row = simd.load_address(inputs, i)
        accumulators = [simd.allocate_accumulator() for _ in output_rows]
        with simd.emit_loop(width) as column:
            input_vector = simd.load_vector(input_row, column)
            for output_row, accumulator in zip(output_rows, accumulators, strict=True):
                simd.add_vector(input_vector * simd.load_vector(output_row, column), accumulator)
        products = [simd.load_vector(accumulator) for accumulator in accumulators]
        simd.store_vector(_sum_lanes(simd, products), errors, i)
    # A separate loop, so that the long dependency chains of several inputs overlap.
    with simd.emit_loop(input_count) as i:
        probabilities = _compute_sigmoid(simd, simd.load_vector(errors, i))
        simd.store_vector(simd.load_vector(rates) * (simd.load_vector(labels) - probabilities), errors, i)


@define_intrinsic
def _apply_gradients(
    simd: SimdBuilder,
    inputs: Int64,
    destinations: Int64,
    input_count: Int64,
    outputs: Int64,
    width: Int64,
    errors: Int64,
) -> None:
    """destinations += errors @ outputs, and simultaneously outputs += errors.T @ inputs."""
    output_rows = [simd.load_address(outputs, j) for j in range(_OUTPUT_BLOCK_SIZE)]
    with simd.emit_loop(width) as column:
        output_vectors = [simd.load_vector(output_row, column) for output_row in output_rows]
        output_gradients = [simd.allocate_accumulator() for _ in output_rows]
        with simd.emit_loop(input_count) as i:
            input_vector = simd.load_vector(simd.load_address(inputs, i), column)
            partial_sums = [simd.broadcast_constant(0), simd.broadcast_constant(0)]
            for j in range(_OUTPUT_BLOCK_SIZE):
                error = simd.broadcast_lane(errors, i, j)
                partial_sums[j % 2] += error * output_vectors[j]
                simd.add_vector(error * input_vector, output_gradients[j])
            simd.add_vector(partial_sums[0] + partial_sums[1], simd.load_address(destinations, i), column)
        for output_row, gradient in zip(output_rows, output_gradients, strict=True):
            simd.add_vector(simd.load_vector(gradient), output_row, column)


@define_intrinsic
def _average_rows(
    simd: SimdBuilder, rows: Int64, row_count: Int64, width: Int64, scale: Int64, mean: Int64
) -> None:
    """mean = scale[0] · Σ rows"""
    with simd.emit_loop(width) as column:
        accumulator = simd.allocate_accumulator()
        with simd.emit_loop(row_count) as i:
            simd.add_vector(simd.load_vector(simd.load_address(rows, i), column), accumulator)
        simd.store_vector(simd.load_vector(accumulator) * simd.broadcast_lane(scale, 0, 0), mean, column)


@define_intrinsic
def _scatter_gradient(
    simd: SimdBuilder, gradient: Int64, rows: Int64, row_count: Int64, width: Int64
) -> None:
    """Add the row `gradient` to each of `rows`, and reset it to zero."""
    with simd.emit_loop(width) as column:
        vector = simd.load_vector(gradient, column)
        simd.store_vector(simd.broadcast_constant(0), gradient, column)
        with simd.emit_loop(row_count) as i:
            simd.add_vector(vector, simd.load_address(rows, i), column)


@define_intrinsic
def _prefetch_row(simd: SimdBuilder, row: Int64, width: Int64) -> None:
    with simd.emit_loop(width) as column:
        simd.prefetch_vector(row, column)


def _sum_lanes(simd: SimdBuilder, vectors: list[SimdVector]) -> SimdVector:
    """Return the vector whose lane j is the sum of the lanes of `vectors[j]`, by pairwise reduction."""
    even_lanes, odd_lanes = range(0, 2 * SIMD_WIDTH, 2), range(1, 2 * SIMD_WIDTH, 2)
    for _ in range(int(math.log2(SIMD_WIDTH))):
        pairs = zip(vectors[::2], [*vectors[1::2], simd.broadcast_constant(0)], strict=False)
        vectors = [
            left.shuffle_lanes(right, even_lanes) + left.shuffle_lanes(right, odd_lanes)
            for left, right in pairs
        ]
    return vectors[0]


def _compute_sigmoid(simd: SimdBuilder, logits: SimdVector) -> SimdVector:
    """Approximate σ(logits) to within 1e-6, by exp(x) = exp(x / 64)⁶⁴ and a Taylor series of degree 4."""
    exponent = logits.clip_lanes(_MAX_LOGIT) * -(0.5**_SQUARING_COUNT)
    exponential = simd.broadcast_constant(1 / math.factorial(4))
    for degree in (3, 2, 1, 0):
        exponential = exponential * exponent + 1 / math.factorial(degree)
    for _ in range(_SQUARING_COUNT):
        exponential *= exponential
    return simd.broadcast_constant(1) / (exponential + 1)
