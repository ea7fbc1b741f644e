"""Train and test several models sequentially, with the same split and the same time limit."""

import logging
import math
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import msgspec
import polars as pl
import torch

from kgbf2.errors import ModelError, UnknownNameError, UsageError
from kgbf2.evaluation.datasets import extract_facts
from kgbf2.evaluation.intervals import CLASSIFICATION_METRICS, RANKING_METRICS
from kgbf2.experiments import worker
from kgbf2.experiments.benchmark_split import BenchmarkSplit, build_benchmark_split
from kgbf2.experiments.model_spec import ModelSpec
from kgbf2.experiments.results import BASELINES, Comparison, ComparisonRow
from kgbf2.experiments.statistics import add_test_metrics
from kgbf2.graph.merge import Graph
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.protocol import load_family
from kgbf2.models.storage import read_table, write_table
from kgbf2.reading.input import InputFile
from kgbf2.reranking.bundle import resolve_device
from kgbf2.utils.progress import show_progress

logger = logging.getLogger(__name__)

_MAX_SEED = 2**63 - 1
# Importing torch and PyKEEN creates many long-lived objects. Raising the threshold and freezing them stops
# the garbage collector from scanning them during the imports and at exit.
_WORKER_SCRIPT = (
    f"import gc, pathlib, sys; gc.set_threshold(200_000); from {worker.__name__} import main; "
    "main(pathlib.Path(sys.argv[1])); gc.freeze()"
)

_RowWithOutcomes = tuple[ComparisonRow, pl.DataFrame | None]
"""A result row and its outcome for each test triple, which is None if the model failed."""


def compare_models(
    graph: Graph,
    model_specs: Sequence[ModelSpec],
    *,
    mentions: pl.DataFrame | None,
    valid: InputFile | None,
    test: InputFile | None,
    time_limit: float,
    seed: int,
    device: str,
    encodings: Path,
) -> Comparison:
    """Train and test each of `model_specs` in a separate process. The last one is for the baselines.

    `time_limit` is in seconds per model, and `encodings` is the cache directory for text encodings.
    `mentions` is a result of `load_mentions`.
    """
    if not 0 < time_limit < math.inf:
        raise UsageError(f"time_limit must be a positive, finite number of seconds, got {time_limit}.")
    if not 0 <= seed <= _MAX_SEED:
        raise UsageError(f"seed must be between 0 and {_MAX_SEED}, got {seed}.")
    resolve_device(device)
    split, sizes = build_benchmark_split(graph, valid, test, seed)
    results: list[_RowWithOutcomes] = []
    with TemporaryDirectory(prefix="kgbf2-compare-") as scratch_directory:
        split.save(Path(scratch_directory))
        if mentions is not None:
            write_table(Path(scratch_directory), worker.MENTIONS_TABLE, mentions)

        def evaluate_model(spec: ModelSpec) -> list[_RowWithOutcomes]:
            job = worker.ComparisonJob(
                spec=spec,
                split_directory=scratch_directory,
                encodings_directory=str(encodings),
                has_mentions=mentions is not None,
                time_limit=time_limit,
                seed=seed,
                device=device,
            )
            return _run_in_subprocess(job, Path(mkdtemp(dir=scratch_directory)))

        # Validation may import PyKEEN, which takes seconds. The baseline has no time limit, so it overlaps.
        *specs, baseline_spec = model_specs
        with show_progress("Preparing"), ThreadPoolExecutor(1) as executor:
            baseline_future = executor.submit(evaluate_model, baseline_spec)
            _validate_specs(split, specs)
        for position, spec in enumerate(specs, 1):
            with show_progress(f"Training and testing {spec.name} ({position} of {len(specs)})"):
                results += evaluate_model(spec)
            logger.info("%r %s.", spec.name, "failed" if results[-1][0].error else "is done")
        results += baseline_future.result()
    if all(row.error for row, _ in results if row.model not in BASELINES):
        failures = "".join(f"\n  {row.model}: {row.error}" for row, _ in results if row.error)
        raise ModelError(f"No model could be trained.{failures}")
    return Comparison(
        figures=RANKING_METRICS if split.test["truth"].all() else CLASSIFICATION_METRICS,
        validated_by="MRR" if split.valid["truth"].all() else "mean of accuracy and AUROC",
        split=sizes,
        time_limit=time_limit,
        seed=seed,
        threads=torch.get_num_threads(),
        rows=add_test_metrics(results),
    )


def _validate_specs(split: BenchmarkSplit, specs: Sequence[ModelSpec]) -> None:
    """Raise for an invalid model name or setting in `specs`, before any model is trained."""
    metadata = ModelMetadata.from_graph(split.graph)
    facts, classify = extract_facts(split.graph, metadata), not split.valid["truth"].all()
    for spec in specs:
        try:
            load_family(spec.model).settings(metadata, facts, spec.preset, spec.settings, classify=classify)
        except (UsageError, UnknownNameError) as error:
            raise type(error)(f"{spec.name}: {error}") from None
        except Exception:  # Any other error affects only this model, and its worker will report it.
            logger.debug("Resolving the settings of %s failed", spec.name, exc_info=True)


def _run_in_subprocess(job: worker.ComparisonJob, directory: Path) -> list[_RowWithOutcomes]:
    """Run `job` in a worker process that uses `directory`. A failure gives one row with its `error`."""
    (directory / worker.JOB_FILE_NAME).write_bytes(msgspec.json.encode(job))
    # `multiprocessing` would import the caller's main script again.
    command = [sys.executable, "-P", "-X", "utf8", "-c", _WORKER_SCRIPT, str(directory)]
    process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if process.returncode == 0:
        rows = msgspec.json.decode((directory / worker.ROWS_FILE_NAME).read_bytes(), type=list[ComparisonRow])
        return [(row, read_table(directory, str(index))) for index, row in enumerate(rows)]
    stderr = process.stderr.decode(errors="replace").strip()
    logger.debug("%s", stderr)
    if process.returncode < 0:
        error = f"Signal {-process.returncode} ended its process. Memory may have run out."
    else:
        error = stderr.rpartition("\n")[2] or f"Its process ended with status {process.returncode}."
    return [(ComparisonRow(job.spec.name, error=error), None)]
