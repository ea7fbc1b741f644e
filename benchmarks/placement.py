"""Parents for the terms that HPO gained between two releases, from their text alone.

    python benchmarks/placement.py DATA [--encoder sentence-transformers/all-MiniLM-L6-v2] [--seeds 3]

A term counts by the rank of its best true parent, and as 0 past rank 100. The first figure is for terms that
have a parent in the old release, among old terms. The second is for all new terms, among old and new.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl

import kgbf2
from kgbf2.experiments.baselines import LexicalBaseline
from kgbf2.models.metadata import ModelMetadata, to_metadata_rows

TOP = 100


def ingest_release(project, path):
    project.ingest(path)
    graph, parents = project.graph(), defaultdict(set)
    for child, parent in graph.facts.filter(relation="is_a").select("head", "tail").rows():
        parents[child].add(parent)
    return graph.entities, parents


def compute_metrics(proposals, parents, terms):
    """Return the MRR and Hits@10 of the best true parent of each of `terms` among its `proposals`."""
    best_ranks = [
        next((rank for rank, id in enumerate(proposals[term], 1) if id in parents[term]), np.inf)
        for term in terms
    ]
    return np.array([np.mean(1 / np.array(best_ranks)), np.mean(np.array(best_ranks) <= 10)])


def predict_lexical_parents(graph, terms):
    """Return the parents that the baseline of `kgbf2 backtest` proposes for `terms`."""
    metadata = ModelMetadata.from_graph(graph).with_entities(to_metadata_rows(terms))
    vocabulary = metadata.vocabulary
    queries = vocabulary.encode_triples(terms.select(head="id", relation=pl.lit("is_a"), tail="id"))[:, :2]
    answers = LexicalBaseline(metadata, graph.facts).predict_answers(queries)
    rows = pl.DataFrame(
        {"head": terms["id"][answers["query"]], "tail": vocabulary.entity_ids[answers["answer"]]}
    )
    return rows.filter(pl.col("head") != pl.col("tail"))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--encoder")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    directory = arguments.data / "ontologies" / "hpo"
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        kgbf2.open(Path(temporary_directory, "workspace")) as project,
    ):
        later, parents = ingest_release(project, directory / "hp-2025-01-16.obo.gz")
        old, _ = ingest_release(project, directory / "hp-2022-04-14.obo.gz")  # It replaces the other.
        new = later.filter(~pl.col("obsolete"), ~pl.col("id").is_in(old["id"].implode()))
        old, terms = old.filter(~pl.col("obsolete")), Path(temporary_directory, "terms.csv")
        old_ids = set(old["id"])
        attached = [term for term in new["id"] if parents[term] & old_ids]
        new = new.select("id", "label", "description")
        new.write_csv(terms)

        def compute_both_metrics(rows):
            proposals = defaultdict(list, rows.group_by("head").agg(pl.col("tail").head(TOP)).rows())
            old_proposals = {term: [id for id in proposals[term] if id in old_ids] for term in attached}
            return [
                compute_metrics(old_proposals, parents, attached),
                compute_metrics(proposals, parents, new["id"]),
            ]

        print(f"{len(attached):,} of {len(new):,} new terms have an old parent. MRR and Hits@10:")
        print(
            "lexical baseline",
            *np.round(compute_both_metrics(predict_lexical_parents(project.graph(), new)), 3),
        )
        runs = []
        for seed in range(arguments.seeds):
            card = project.train(encoder=arguments.encoder, seed=seed)
            runs.append(compute_both_metrics(project.place(terms, top=TOP)))
            print(f"seed {seed}, {card.train_seconds:.0f} s:", *np.round(runs[-1], 3), flush=True)
        print("mean", *np.mean(runs, 0).round(3))


if __name__ == "__main__":
    main()
