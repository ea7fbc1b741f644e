"""The process that trains and tests one model. A separate process isolates the model's peak memory."""

import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import polars as pl
from msgspec import structs

from kgbf2.errors import Kgbf2Error, ModelError
from kgbf2.evaluation.datasets import TripleFile
from kgbf2.evaluation.evaluator import evaluate_triples
from kgbf2.experiments import baselines
from kgbf2.experiments.benchmark_split import BenchmarkSplit
from kgbf2.experiments.model_spec import ModelSpec
from kgbf2.experiments.results import BASELINES, NO_RERANKER_SUFFIX, ComparisonRow, CurvePoint
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import ENTITIES, FACTS, RELATIONS, TRIPLE, Tables
from kgbf2.models.storage import read_table, write_table
from kgbf2.training.options import TrainOptions, ValidationResult
from kgbf2.training.pipeline import train_model

JOB_FILE_NAME = "job.json"
ROWS_FILE_NAME = "rows.json"
MENTIONS_TABLE = "mentions"
_MIN_IMPROVEMENT = 0.002
"""The margin by which the last validation value must exceed the others to count as still improving."""
_WARM_UP_IDS = [f"{first} {second}" for first in "abcdef" for second in "uvwxyz"]


class ComparisonJob(msgspec.Struct, frozen=True, kw_only=True):
    """The input of a worker process."""

    spec: ModelSpec
    split_directory: str
    encodings_directory: str
    has_mentions: bool
    """Whether `split_directory` has `MENTIONS_TABLE`."""
    time_limit: float
    seed: int
    device: str


def main(directory: Path) -> None:
    """Run the job in `directory` and write the results there. Errors go to the last line of stderr."""
    try:
        job = msgspec.json.decode((directory / JOB_FILE_NAME).read_bytes(), type=ComparisonJob)
        split = BenchmarkSplit.load(Path(job.split_directory))
        specs = [ModelSpec(name, name) for name in BASELINES] if job.spec.model in BASELINES else [job.spec]
        results = [result for spec in specs for result in _run_job(job, spec, split)]
    except Kgbf2Error as error:
        sys.exit(" ".join(str(error).split()))
    except Exception as error:
        traceback.print_exc()
        sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))
    for index, (_, outcomes) in enumerate(results):
        write_table(directory, str(index), outcomes)
    (directory / ROWS_FILE_NAME).write_bytes(msgspec.json.encode([row for row, _ in results]))


def _run_job(
    job: ComparisonJob, spec: ModelSpec, split: BenchmarkSplit
) -> Iterator[tuple[ComparisonRow, pl.DataFrame]]:
    """Yield the model's row and test outcomes and, if it has a reranker, the same without reranking."""
    curve: list[CurvePoint] = []
    peak_memory_curve: list[float | None] = []

    def record_validation(result: ValidationResult) -> None:
        curve.append(CurvePoint(result.seconds, result.epoch, result.value))
        peak_memory_curve.append(_get_peak_memory_mb())

    options = TrainOptions(
        model=spec.model,
        preset=spec.preset,
        encoder=spec.encoder,
        settings=spec.settings,
        relations=spec.relations,
        valid=split.valid,
        time_limit=job.time_limit,
        seed=job.seed,
        device=job.device,
        on_validation=record_validation,
    )
    if spec.model in BASELINES:
        start_time = time.monotonic()
        bundle = baselines.fit_baseline(spec.model, split.graph, split.valid, job.seed)
    else:
        _run_warm_up(options, Path(job.encodings_directory))
        start_time = time.monotonic()
        mentions = read_table(Path(job.split_directory), MENTIONS_TABLE) if job.has_mentions else None
        bundle = train_model(
            split.graph, options, Path(job.encodings_directory), None, load_mentions=lambda _: mentions
        )
    text_features, values = bundle.model.catalogue.text_features, [point.value for point in curve]
    row = ComparisonRow(
        spec.name,
        uses=("words",) if text_features and (text_features.matrix.nnz or text_features.encoder) else (),
        train_seconds=time.monotonic() - start_time,
        peak_memory_mb=_get_peak_memory_mb(),
        epochs=bundle.card.epochs,
        still_improving=bool(values) and values[-1] > max(values[:-1], default=0) + _MIN_IMPROVEMENT,
        settings=bundle.card.settings,
        curve=curve,
    )
    rows = [row]
    if bundle.reranker_network:
        row_without_reranker = structs.replace(
            row,
            model=row.model + NO_RERANKER_SUFFIX,
            train_seconds=curve[-1].seconds,
            peak_memory_mb=peak_memory_curve[-1],
        )
        rows = [structs.replace(row, uses=(*row.uses, "reranker")), row_without_reranker]

    test_file = TripleFile.read(split.test, bundle.model.catalogue.lookup)
    for row in rows:
        start_time = time.monotonic()
        outcomes = evaluate_triples(bundle, split.graph, test_file, rerank="reranker" in row.uses)
        if any(column.is_nan().any() for column in outcomes.select(pl.col(pl.Float64))):
            raise ModelError("Training diverged: some scores are NaN. Lower learning_rate.")
        yield structs.replace(row, test_seconds=time.monotonic() - start_time), outcomes


def _run_warm_up(options: TrainOptions, encodings_directory: Path) -> None:
    """Train on a toy graph, so that imports and kernel compilation do not count toward the time limit."""
    tables = Tables(
        entities=ENTITIES.from_columns(id=_WARM_UP_IDS, label=_WARM_UP_IDS),
        relations=RELATIONS.from_columns(id=["near"]),
        facts=FACTS.conform_frame(_build_ring_triples(1, 2, 3).lazy().with_columns(weight=1.0, against=0.0)),
    )
    warm_up_options = replace(
        options,
        valid=_build_ring_triples(4).with_columns(truth=True),
        relations=["near"] if options.relations else (),
        encoder=None,
        time_limit=1,
        on_validation=None,
        settings={**options.settings, "epochs": 1},
    )
    with suppress(Kgbf2Error):  # Settings that are valid for the real graph may be invalid for this one.
        train_model(Graph.from_sources({"toy": tables}), warm_up_options, encodings_directory, None)


def _build_ring_triples(*offsets: int) -> pl.DataFrame:
    """Link each warm-up entity to the entities that precede it cyclically by each of `offsets`."""
    rows = [
        (id, "near", _WARM_UP_IDS[index - offset])
        for index, id in enumerate(_WARM_UP_IDS)
        for offset in offsets
    ]
    return pl.DataFrame(rows, TRIPLE, orient="row")


def _get_peak_memory_mb() -> float | None:
    """Return this process's peak resident memory, or None on platforms other than Linux and macOS."""
    if sys.platform == "linux":  # On Linux, `ru_maxrss` starts at the peak of the parent process.
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    elif sys.platform == "darwin":  # noqa: RET505
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    else:
        return None
