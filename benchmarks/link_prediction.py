"""Quality on the standard benchmarks, through the Python API.

    python benchmarks/link_prediction.py DATA wn18rr fb15k237 --seeds 3
    python benchmarks/link_prediction.py DATA wn11 --seeds 3 --set preset=paper
    python benchmarks/link_prediction.py DATA wn18rr+descriptions --device cuda --set encoder=NAME

`NAME+labels`, `+descriptions` and `+wikipedia` also ingest those. With `--tuning` the test set is not read:
the model validates on two thirds of the validation set, and is measured on the rest.
"""

import argparse
import random
import statistics
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import calibration
import msgspec
from xopen import xopen

import kgbf2
from kgbf2.evaluation.evaluator import evaluate_model
from kgbf2.experiments.baselines import fit_baseline
from kgbf2.experiments.results import BASELINES

METRICS = ("mrr", "hits_at_1", "hits_at_10", "accuracy", "auroc")


def find_dataset_files(data, name):
    if name in ("umls", "kinships", "nations"):
        return {
            path.stem: path
            for path in (Path(find_spec("pykeen").origin).parent / "datasets" / name).glob("*.txt")
        }
    files = {path.name.partition(".")[0]: path for path in (data / "kg" / name).iterdir()}
    return files | {"wikipedia": data / "text" / "enwiki-2018"}


def split_validation_file(valid, temporary_directory):
    with xopen(valid) as file:
        lines = file.readlines()
    random.Random(0).shuffle(lines)
    test_count = min(len(lines) // 3, 2500)
    (temporary_directory / "valid.tsv").write_text("".join(lines[test_count:]))
    (temporary_directory / "test.tsv").write_text("".join(lines[:test_count]))
    return {"valid": temporary_directory / "valid.tsv", "test": temporary_directory / "test.tsv"}


def train_and_evaluate(project, files, seed, device, settings):
    start_time = time.process_time()
    card = project.train(name="measured", valid=files["valid"], seed=seed, device=device, **settings)
    metrics = {
        "seconds": card.train_seconds,
        "CPU seconds": time.process_time() - start_time,
        "epochs": card.epochs,
    }
    for suffix, rerank in (("", True), (" (energy alone)", False)):
        if rerank or (card.calibration and seed == 0):
            result = msgspec.structs.asdict(project.evaluate(files["test"], rerank=rerank, device=device))
            metrics |= {name + suffix: result[name] for name in METRICS if name in result}
    return metrics


def evaluate_baseline(project, files, name):
    bundle = fit_baseline(name, project.graph(), files["valid"], 0)
    result = msgspec.structs.asdict(evaluate_model(bundle, project.graph(), files["test"], rerank=True))
    return {name: result[name] for name in METRICS if name in result}


def format_metrics(metrics):
    return ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--set", nargs="*", default=[], metavar="NAME=VALUE", help="arguments of train")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--baselines", action="store_true", help="also measure the baselines of compare")
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument(
        "--calibration", type=Path, metavar="PLOT", help="also check the last seed's probabilities"
    )
    arguments, reliability = parser.parse_args(), {}
    settings = dict(pair.split("=") for pair in arguments.set)
    for title in arguments.names:
        name, *extras = title.split("+")
        with (
            tempfile.TemporaryDirectory() as temporary_directory,
            kgbf2.open(Path(temporary_directory, "workspace")) as project,
        ):
            files = find_dataset_files(arguments.data, name)
            files |= (
                split_validation_file(files["valid"], Path(temporary_directory)) if arguments.tuning else {}
            )
            project.ingest(*(files[part] for part in ("train", *extras)))
            for baseline in BASELINES if arguments.baselines else ():
                print(f"{title} {baseline}: {format_metrics(evaluate_baseline(project, files, baseline))}")
            runs = []
            for seed in range(arguments.seeds):
                runs.append(train_and_evaluate(project, files, seed, arguments.device, settings))
                print(
                    f"{title} {' '.join(arguments.set)} seed {seed}: {format_metrics(runs[-1])}", flush=True
                )
            if arguments.calibration:
                reliability[title] = calibration.measure_calibration(project, files, temporary_directory)
                calibration.plot_reliability(reliability, arguments.calibration)
        if len(runs) > 1:
            means = {key: statistics.mean(run[key] for run in runs) for key in runs[-1]}
            print(f"{title} mean: {format_metrics(means)}")
