"""The SGD kernels compared with autograd, and the samples compared with their distributions."""

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from torch.nn.functional import logsigmoid

from kgbf2.word_vectors import sampling
from kgbf2.word_vectors.config import WORD_MODELS
from kgbf2.word_vectors.sampling import (
    CHUNK_SIZE,
    SampleBatch,
    SamplingTables,
    iter_shuffled_chunks,
    sample_batch,
)
from kgbf2.word_vectors.sgd import EmbeddingTables, run_sgd_steps


def compute_objective(terms, tables, word, context, document, negatives):
    """Return one position's term of the objective of Sun et al., with the negative terms' sign corrected."""
    words, contexts, documents = tables
    negatives = [other for other in negatives if other != word]

    def compute_log_likelihood(outputs, input_vector):
        return logsigmoid(outputs[word] @ input_vector) + logsigmoid(-outputs[negatives] @ input_vector).sum()

    total = 0 * words.sum() + 0 * contexts.sum() + 0 * documents.sum()
    if terms.from_mean and context:
        total += compute_log_likelihood(words, contexts[context].mean(0))
    if terms.to_contexts:
        total += sum(compute_log_likelihood(contexts, words[other]) for other in context)
    if terms.from_document:
        total += compute_log_likelihood(words, documents[document])
    return total


def create_random_tables(rng, words, dim):
    padding = [(0, 0), (0, -dim % 16)]
    vectors = (rng.normal(0, 1.3 * dim**-0.25, (rows, dim)) for rows in (words, words, 3))
    return EmbeddingTables(*(np.pad(table, padding).astype(np.float32) for table in vectors))


def train_with_autograd(terms, tables, batch, rates):
    tables = [torch.tensor(table, dtype=torch.float64, requires_grad=True) for table in tables]
    words = batch.words.tolist()
    for (start, center, end), document, negatives, rate in zip(*batch[1:], rates, strict=True):
        context = words[start:center] + words[center + 1 : end]
        value = compute_objective(terms, tables, words[center], context, document, negatives.tolist())
        # Each context word gets the full gradient of the mean, as in word2vec.
        scales = 1, len(context) if terms.from_mean else 1, 1
        for table, gradient, scale in zip(tables, torch.autograd.grad(value, tables), scales, strict=True):
            table.data += rate * scale * gradient
    return [table.detach().numpy() for table in tables]


def assert_same_steps(terms, tables, batch, rates, tolerance):
    before = [table.copy() for table in tables]
    expected = train_with_autograd(
        terms, tables, batch, np.linspace(*rates, len(batch.windows), endpoint=False)
    )
    run_sgd_steps(tables, terms, batch, *rates)
    steps, expected_steps = (
        np.concatenate(updated) - np.concatenate(before) for updated in (tables, expected)
    )
    assert np.abs(expected_steps).max() > 0
    assert np.abs(steps - expected_steps).max() < tolerance * np.abs(expected_steps).max()


@pytest.mark.parametrize("model", WORD_MODELS)
@pytest.mark.parametrize(("dim", "negative_count"), [(1, 1), (16, 5), (100, 10), (300, 10)])
def test_single_step_matches_autograd(model, dim, negative_count):
    rng = np.random.default_rng(dim)
    words = rng.permutation(40)[:9].astype(np.int32)
    negatives = rng.choice(np.setdiff1d(np.arange(40), words), (1, negative_count)).astype(np.int32)
    negatives[0, 1:2], negatives[0, 2:3] = words[3], negatives[0, 0]  # The target, and a duplicate.
    batch = SampleBatch(words, np.array([[0, 3, 9]], np.int32), np.array([1]), negatives)
    assert_same_steps(WORD_MODELS[model], create_random_tables(rng, 40, dim), batch, (0.05, 0.05), 1e-4)


@pytest.mark.parametrize("model", WORD_MODELS)
@pytest.mark.parametrize("negative_count", [3, 25])
def test_step_sequence_matches_autograd(model, negative_count):
    """A row used twice at one position can change in between, an error of second order in the rate."""
    rng = np.random.default_rng(negative_count)
    tokens, document_starts = rng.integers(-1, 30, 40, np.int32), np.array([0, 25, 26, 40])
    batch = sample_batch(
        tokens,
        document_starts,
        np.array([0]),
        SamplingTables.from_counts(np.ones(30, np.int64), 0),
        4,
        negative_count,
        0,
    )
    assert_same_steps(WORD_MODELS[model], create_random_tables(rng, 30, 20), batch, (2e-4, 1e-4), 5e-3)


def test_negatives_subsampling_and_windows_match_their_distributions():
    counts = (200_000 / np.arange(1, 301) ** 1.2).astype(np.int64)
    tokens = np.random.default_rng(0).permutation(np.repeat(np.arange(300, dtype=np.int32), counts))
    chunk_starts = np.arange(0, len(tokens), CHUNK_SIZE)
    batch = sample_batch(
        tokens, np.array([0, len(tokens)]), chunk_starts, SamplingTables.from_counts(counts, 1e-3), 5, 2, 0
    )

    negative_counts = np.bincount(batch.negatives.ravel())
    assert (
        chisquare(negative_counts, counts**0.75 / (counts**0.75).sum() * negative_counts.sum()).pvalue > 0.001
    )
    frequencies = counts / counts.sum()
    expected = counts * np.minimum((np.sqrt(frequencies / 1e-3) + 1) * 1e-3 / frequencies, 1)
    sampled_counts = np.bincount(batch.words[batch.windows[:, 1]])
    assert np.abs((sampled_counts - expected) / np.sqrt(expected)).max() < 4
    assert chisquare(np.bincount(batch.windows[10:, 1] - batch.windows[10:, 0])[1:]).pvalue > 0.001


def test_epoch_visits_each_position_once_with_correct_window(monkeypatch):
    monkeypatch.setattr(sampling, "_SEGMENT_SIZE", 2 * CHUNK_SIZE)
    monkeypatch.setattr(sampling, "_SEGMENTS_PER_BUFFER", 2)
    rng, size = np.random.default_rng(0), 10 * CHUNK_SIZE + 7
    document_starts = np.array([0, 1, CHUNK_SIZE, CHUNK_SIZE + 3, 5 * CHUNK_SIZE - 2, size])
    tokens, tables, visited = (
        np.arange(size, dtype=np.int32),
        SamplingTables.from_counts(np.ones(size, np.int64), 0),
        [],
    )
    for chunk_starts in iter_shuffled_chunks(size, rng):
        batch = sample_batch(tokens, document_starts, chunk_starts, tables, 6, 1, 0)
        for (start, center, end), document in zip(batch.windows, batch.documents, strict=True):
            position, radius = batch.words[center], max(center - start, end - 1 - center)
            assert radius <= 6
            expected_window = range(
                max(position - radius, document_starts[document]),
                min(position + radius + 1, document_starts[document + 1]),
            )
            assert batch.words[start:end].tolist() == list(expected_window)
            visited.append(position)
    assert sorted(visited) == tokens.tolist() != visited
