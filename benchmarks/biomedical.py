"""Held-out biomedical links, beside baselines that need no training.

    python benchmarks/biomedical.py DATA hetionet induces treats [--seeds 3] [--device cuda] [--validate]

`hetionet`: PoLo's test treatments (Liu et al. 2021), with its development treatments as the validation file.
The AUROC is that of DrugCentral's 208 indications among all pairs of a compound and a disease that have no
treats or palliates edge, as in Rephetio (Himmelstein et al. 2017), from a second model with all treatments.
`induces`: BC5CDR's chemical-induces-disease pairs on top of MeSH and the mentions in its abstracts. Training
has the training and development pairs, and the test pairs that repeat those are dropped.
`treats`: a tenth of the TREATS facts of the rsemmed graph, held out with all else between the same pairs.

Each held-out tail is ranked among the diseases (for `treats`, all concepts), with other true tails filtered
out and ties averaged. `--validate` is for making choices: it ranks development data and reads no test data.
"""

import argparse
import gzip
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np
import polars as pl
import torch

import kgbf2
from kgbf2.evaluation.datasets import extract_facts
from kgbf2.evaluation.metrics import compute_auroc
from kgbf2.experiments.baselines import FrequencyBaseline, VoteBaseline
from kgbf2.models.metadata import ModelMetadata


@dataclass
class Task:
    """Rank the `test` pairs of `relation` among `tails`, without the `known` pairs."""

    relation: str
    test: list[tuple[str, str]]
    known: set[tuple[str, str]]
    tails: list[str]
    heads: list[str] | None = None
    """If given, the metric is the AUROC over all pairs of these and `tails`."""
    valid: Path | None = None
    baseline: tuple[str, Counter] | None = None

    def list_heads(self):
        return self.heads or sorted({head for head, _ in self.test})

    def build_matrix(self, values, default):
        """Return the mapping `values` from pairs as a matrix [head, tail]."""
        rows = [[values.get((head, tail), default) for tail in self.tails] for head in self.list_heads()]
        return np.array(rows)

    def compute_metrics(self, scores):
        is_test, is_known = (
            self.build_matrix(dict.fromkeys(pairs, True), False) for pairs in (self.test, self.known)
        )
        if self.heads:
            return {"AUROC": compute_auroc(scores[~is_known], is_test[~is_known])}
        rows, _ = is_test.nonzero()
        negative_scores = np.where(is_test | is_known, np.nan, scores)[rows]
        true_scores = scores[is_test][:, None]
        ranks = 1 + (negative_scores > true_scores).sum(1) + (negative_scores == true_scores).sum(1) / 2
        return {"MRR": np.mean(1 / ranks), "Hits@10": np.mean(ranks <= 10)}


def read_table(path, **options):
    return pl.read_csv(path, separator="\t", quote_char=None, **options)


def write_triples(path, relation, pairs):
    path.write_text("".join(f"{head}\t{relation}\t{tail}\n" for head, tail in sorted(pairs)))
    return path


def prepare_hetionet_tasks(project, data, directory, validate):
    data /= "hetionet"
    train, valid, test = (
        read_table(data / f"polo-{part}.txt.gz", has_header=False)[:, ::2].rows()
        for part in ("train", "dev", "test")
    )
    edges, nodes = read_table(data / "edges.sif.gz"), read_table(data / "nodes.tsv.gz")
    edges.columns = ["head", "relation", "tail"]
    edges.remove(relation="CtD").write_csv(directory / "edges.tsv", separator="\t")
    nodes.rename({"name": "label", "kind": "types"}).write_csv(directory / "nodes.tsv", separator="\t")
    project.ingest(directory / "edges.tsv", directory / "nodes.tsv", source="hetionet")
    project.ingest(write_triples(directory / "treatments.tsv", "CtD", train))
    compounds, diseases = (nodes.filter(kind=kind)["id"].to_list() for kind in ("Compound", "Disease"))
    if validate:
        yield Task("CtD", valid, set(train), diseases)
        return
    yield Task(
        "CtD", test, {*train, *valid}, diseases, valid=write_triples(directory / "valid.tsv", "CtD", valid)
    )

    project.ingest(write_triples(directory / "treatments.tsv", "CtD", [*train, *valid, *test]))
    known = {*train, *valid, *test, *edges.filter(relation="CpD").select("head", "tail").rows()}
    rows = read_table(data / "validation-drugcentral.tsv.gz").filter(pl.col("category").is_null())
    indications = {(f"Compound::{drug}", f"Disease::{disease}") for disease, drug in rows[:, :2].rows()}
    # Rephetio leaves out the compounds and diseases that have no edge.
    linked = {*edges["head"].unique(), *edges["tail"].unique(), *(id for pair in known for id in pair)}
    compounds, diseases = ([id for id in ids if id in linked] for ids in (compounds, diseases))
    indications = [pair for pair in sorted(indications - known) if linked.issuperset(pair)]
    yield Task("CtD", indications, known, diseases, heads=compounds)


def prepare_induces_tasks(project, data, directory, validate):
    files = [data / f"bc5cdr/CDR_{name}Set.PubTator.txt.gz" for name in ("Training", "Development", "Test")]
    files = files[:2] if validate else files
    parts = [
        [line.split("\t") for line in gzip.decompress(file.read_bytes()).decode().splitlines()]
        for file in files
    ]
    *training, held_out = (
        {(f"MESH:{row[2]}", f"MESH:{row[3]}") for row in rows if row[1:2] == ["CID"]} for rows in parts
    )
    known = set().union(*training)
    test = sorted(held_out - known)
    mentioned, kinds = defaultdict(set), defaultdict(set)
    for row in (row for rows in parts for row in rows if len(row) > 5):
        ids = {f"MESH:{id}" for id in row[5].split("|") if id != "-1"}
        mentioned[row[0]] |= ids
        kinds[row[4]] |= ids
    diseases = kinds["Disease"] | {tail for _, tail in (*known, *test)}
    # Every concept is a term, whether or not MeSH's hierarchy has it.
    concepts = diseases | kinds["Chemical"] | {head for head, _ in test}
    names, ids = directory / "names.tsv", directory / "ids.tsv"
    ids.write_text("id\ttypes\tlabel\n" + "".join(f"{id}\tconcept\t\n" for id in sorted(concepts)))
    mesh = read_table(data / "mesh/mesh2015-tree-numbers.tsv.gz")
    mesh.select(id="mesh_id", label="mesh_name").unique().write_csv(names, separator="\t")
    project.ingest(data / "mesh/mesh2015-broader.tsv.gz", prefix="MESH", transitive=["broader"])
    project.ingest(names, ids, format="labels", prefix="MESH")
    project.ingest(write_triples(directory / "induces.tsv", "induces", known))
    project.ingest(*files, source="bc5cdr", mentions_only=True)
    co_occurrences = Counter(pair for ids in mentioned.values() for pair in permutations(ids, 2))
    yield Task("induces", test, known, sorted(diseases), baseline=("shared abstracts", co_occurrences))


def prepare_treats_tasks(project, data, directory, validate):
    edges = read_table(data / "semmeddb/rsemmed-edges.tsv.gz")
    ends = pl.col("subject_name", "object_name")
    edges = edges.with_columns(pair=pl.concat_list(ends).list.sort().list.join("\t"))
    for _ in range(1 + validate):  # The development pairs are a tenth of the rest.
        treatments = edges.filter(predicate="TREATS")
        is_held_out = pl.col("pair").is_in(
            treatments["pair"].unique().sort().sample(fraction=0.1, seed=0).implode()
        )
        test, edges = treatments.filter(is_held_out).select(ends).rows(), edges.remove(is_held_out)
    edges.drop("pair").write_csv(directory / "edges.csv")
    project.ingest(directory / "edges.csv")
    concepts = set(project.graph().entities["id"])
    known = set(edges.filter(predicate="TREATS").select(ends).rows())
    yield Task("TREATS", [pair for pair in test if concepts.issuperset(pair)], known, sorted(concepts))


def score_baselines(project, task):
    """Yield the name and the scores [head, tail] of each baseline."""
    metadata = ModelMetadata.from_graph(project.graph())
    triples = extract_facts(project.graph(), metadata).triples
    heads, tails = (
        metadata.vocabulary.encode_entities(pl.Series(ids)) for ids in (task.list_heads(), task.tails)
    )
    relation = metadata.vocabulary.relation_to_index[task.relation]
    for name, model_class in (("degree", FrequencyBaseline), ("neighbor vote", VoteBaseline)):
        model = model_class(metadata, triples[~metadata.is_text(triples)])
        yield name, model.scores(torch.from_numpy(heads), relation).numpy()[:, tails]
    if task.baseline:
        yield task.baseline[0], task.build_matrix(task.baseline[1], 0)


def score_model(project, task, device):
    """Return the scores [head, tail] of the newest model."""
    triples = [(head, task.relation, tail) for head in task.list_heads() for tail in task.tails]
    return project.score(triples, device=device)["score"].to_numpy().reshape(-1, len(task.tails))


def print_metrics(title, metrics):
    print(f"  {title:18}", ", ".join(f"{name} {value:.3f}" for name, value in metrics.items()), flush=True)


def run_task(project, task, seeds, device, settings):
    for name, scores in score_baselines(project, task):
        print_metrics(name, task.compute_metrics(scores))
    runs = []
    for seed in range(seeds):
        start_time = time.process_time()
        card = project.train(
            name="measured", relations=[task.relation], valid=task.valid, seed=seed, device=device, **settings
        )
        times = {"training seconds": card.train_seconds, "CPU seconds": time.process_time() - start_time}
        runs.append(task.compute_metrics(score_model(project, task, device)) | times)
        print_metrics(f"bf2, seed {seed}", runs[-1])
    if len(runs) > 1:
        print_metrics("bf2, mean", {name: statistics.mean(run[name] for run in runs) for name in runs[0]})


TASKS = {"hetionet": prepare_hetionet_tasks, "induces": prepare_induces_tasks, "treats": prepare_treats_tasks}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="+", choices=list(TASKS))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--set", nargs="*", default=[], metavar="NAME=VALUE", help="arguments of train")
    arguments = parser.parse_args()
    settings = dict(pair.split("=") for pair in arguments.set)
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as directory, kgbf2.open(Path(directory, "workspace")) as project:
            for task in TASKS[name](project, arguments.data / "biomed", Path(directory), arguments.validate):
                print(f"{name}: {len(task.test):,} held-out pairs, {len(task.tails):,} tails", flush=True)
                run_task(project, task, arguments.seeds, arguments.device, settings)
