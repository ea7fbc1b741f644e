"""Training a word model. Threads process shuffled chunks and update shared tables without locks (Hogwild)."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from kgbf2.errors import ModelError, UsageError
from kgbf2.graph.merge import Graph
from kgbf2.models.registry import Card
from kgbf2.text.corpus import open_corpora
from kgbf2.text.kernel import Array, allocate_array
from kgbf2.utils.files import generate_unique_name
from kgbf2.utils.interruption import defer_interruption
from kgbf2.utils.progress import show_progress
from kgbf2.utils.threads import CPU_COUNT, map_in_threads
from kgbf2.word_vectors.config import WORD_MODELS, ObjectiveTerms, WordModelConfig, build_word_model_config
from kgbf2.word_vectors.sampling import CHUNK_SIZE, SamplingTables, iter_shuffled_chunks, sample_batch
from kgbf2.word_vectors.sgd import EmbeddingTables, run_sgd_steps
from kgbf2.word_vectors.simd import SIMD_WIDTH, VECTOR_BYTES
from kgbf2.word_vectors.stream import TokenStream
from kgbf2.word_vectors.vectors import WordVectors

_MIN_RATE_FRACTION = 1e-4
"""The lower bound of the learning rate, as a fraction of its initial value."""
_DIVERGENCE_LOSS = 1.0
"""Well above ln 2, the mean loss of an untrained model."""
_MIN_LOSS_SAMPLES = 1000
_MAX_PARAMETERS = 1 << 33


@dataclass(frozen=True)
class WordTrainingResult:
    vectors: WordVectors
    epochs: int
    """The number of epochs started, which a time limit can make smaller than configured."""
    finished: bool
    """False after Ctrl-C."""


class _TrainingJob(NamedTuple):
    chunk_starts: Array
    seed: int
    start_rate: float
    end_rate: float


def train_word_model(
    model: str,
    corpus_paths: Mapping[str, Path],
    graph: Graph,
    scratch_directory: Path,
    *,
    preset: str | None,
    overrides: Mapping[str, Any],
    seed: int,
    time_limit: float | None,
) -> tuple[Card, WordVectors]:
    """Train `model`, a key of `WORD_MODELS`, on `corpus_paths`, which are keyed by source name.

    The temporary files in `scratch_directory` contain the corpus text.
    """
    start_time, terms = time.monotonic(), WORD_MODELS[model]
    corpora = open_corpora(dict(sorted(corpus_paths.items())))
    corpora = {name: corpus for name, corpus in corpora.items() if not corpus.is_empty}
    if not corpora:
        raise ModelError("Every citation in the corpora is deleted, so there is no text. Ingest a corpus.")
    token_count = sum(corpus.metadata.token_count for corpus in corpora.values())
    config = build_word_model_config(terms, token_count, CPU_COUNT, preset, overrides)
    with show_progress("Reading the text"):
        stream = TokenStream.from_corpora(corpora, graph, scratch_directory, config.min_count)
    deadline = start_time + (time_limit or math.inf)
    result = train_vectors(stream, terms, config, seed, scratch_directory, deadline)
    card = Card(
        model=model,
        capabilities=("vectors", "words", "documents") if terms.from_document else ("vectors", "words"),
        key=generate_unique_name(),
        created=datetime.now(UTC).isoformat(),
        sources=list(corpora),
        seed=seed,
        settings=msgspec.structs.asdict(config),
        epochs=result.epochs,
        finished=result.finished,
        train_seconds=time.monotonic() - start_time,
    )
    return card, result.vectors


def train_vectors(
    stream: TokenStream,
    terms: ObjectiveTerms,
    config: WordModelConfig,
    seed: int,
    scratch_directory: Path,
    deadline: float = math.inf,
) -> WordTrainingResult:
    """Train on `stream` for `config.epochs`, or until the `time.monotonic` value `deadline`.

    The learning rate decays linearly with the fraction of chunks or of time used, whichever is larger.
    """
    rng = np.random.default_rng(seed)
    tables = _initialize_tables(stream, terms, config.dim, rng, scratch_directory)
    sampling_tables = SamplingTables.from_counts(stream.vocabulary["count"].to_numpy(), config.subsample)
    chunks_per_epoch = math.ceil(len(stream.tokens) / CHUNK_SIZE)
    total_chunks = chunks_per_epoch * config.epochs

    def run_job(job: _TrainingJob) -> tuple[int, float, int]:
        batch = sample_batch(
            stream.tokens,
            stream.document_starts,
            job.chunk_starts,
            sampling_tables,
            config.window,
            config.negatives,
            job.seed,
        )
        return len(job.chunk_starts), *run_sgd_steps(tables, terms, batch, job.start_rate, job.end_rate)

    # An empty job compiles the kernels, so that the decay schedule excludes compilation time.
    run_job(_TrainingJob(np.empty(0, np.int64), 0, 1.0, 1.0))
    start_time, started_chunks = time.monotonic(), 0
    time_budget = max(deadline - start_time, 1e-9)

    def iter_jobs() -> Iterator[_TrainingJob]:
        nonlocal started_chunks
        for _ in range(config.epochs):
            for chunk_starts in iter_shuffled_chunks(len(stream.tokens), rng):
                time_fraction = (time.monotonic() - start_time) / time_budget if started_chunks else 0.0
                if time_fraction >= 1:
                    return
                start_rate, end_rate = (
                    config.learning_rate
                    * max(1 - max(chunk / total_chunks, time_fraction), _MIN_RATE_FRACTION)
                    for chunk in (started_chunks, started_chunks + len(chunk_starts))
                )
                started_chunks += len(chunk_starts)
                yield _TrainingJob(chunk_starts, int(rng.integers(1 << 63)), start_rate, end_rate)

    loss_sum, loss_count = 0.0, 0
    with show_progress("Training", total_chunks) as advance, defer_interruption() as interruption:
        jobs = takewhile(lambda _: interruption.time is None, iter_jobs())
        for chunk_count, job_loss_sum, job_loss_count in map_in_threads(run_job, jobs, config.threads):
            loss_sum, loss_count, status = loss_sum + job_loss_sum, loss_count + job_loss_count, None
            if loss_count >= _MIN_LOSS_SAMPLES:
                mean_loss, epoch = loss_sum / loss_count, math.ceil(started_chunks / chunks_per_epoch)
                _check_stability(mean_loss < _DIVERGENCE_LOSS, config.learning_rate, epoch)
                loss_sum, loss_count, status = 0.0, 0, f"loss {mean_loss:.3f}"
            advance(chunk_count, status)

    epochs = math.ceil(started_chunks / chunks_per_epoch)
    # CBOW's result is its context table, as in word2vec.
    matrix = tables.words if terms.from_document or terms.to_contexts else tables.contexts
    _check_stability(bool(np.abs(matrix[:1000]).max() < 1e6), config.learning_rate, epochs)
    documents = stream.documents if terms.from_document else stream.documents.clear()
    vectors = WordVectors(
        stream.vocabulary, matrix[:, : config.dim], documents, tables.documents[:, : config.dim]
    )
    return WordTrainingResult(vectors, epochs, finished=interruption.time is None)


def _check_stability(is_stable: bool, learning_rate: float, epoch: int) -> None:
    if not is_stable:
        raise ModelError(
            f"Training diverged in epoch {epoch}: the learning rate {learning_rate:g} is too high. "
            f"Lower it: --set learning_rate={min(learning_rate / 4, 0.025):g}"
        )


def _initialize_tables(
    stream: TokenStream, terms: ObjectiveTerms, dim: int, rng: np.random.Generator, scratch_directory: Path
) -> EmbeddingTables:
    """Initialize as word2vec does: input vectors are small and random, and output-only vectors are zero."""
    word_count, padded_dim = len(stream.vocabulary), math.ceil(dim / SIMD_WIDTH) * SIMD_WIDTH
    if 2 * word_count * padded_dim > _MAX_PARAMETERS:
        raise UsageError(f"{word_count:,} words of dim {dim:,} would not fit in memory. Lower --dim.")

    def create_table(row_count: int, *, is_input: bool, allow_mmap: bool = False) -> Array:
        size = row_count * padded_dim + SIMD_WIDTH
        buffer = (
            allocate_array(size, np.float32, scratch_directory) if allow_mmap else np.empty(size, np.float32)
        )
        aligned_start = -buffer.ctypes.data % VECTOR_BYTES // buffer.itemsize
        table = buffer[aligned_start : aligned_start + row_count * padded_dim].reshape(row_count, padded_dim)
        for block in np.array_split(table, row_count // 4096 + 1):
            block[:] = 0
            if is_input:
                block[:, :dim] = (2 * rng.random((len(block), dim), np.float32) - 1) / dim
        return table

    context_count = word_count if terms.from_mean or terms.to_contexts else 0
    document_count = len(stream.documents) if terms.from_document else 0
    return EmbeddingTables(
        words=create_table(word_count, is_input=terms.to_contexts),
        contexts=create_table(context_count, is_input=terms.from_mean),
        documents=create_table(document_count, is_input=True, allow_mmap=True),
    )
