"""Parents for the test terms of a taxonomy completion benchmark.

    python benchmarks/taxonomy.py DATA [semeval_food mesh] [--encoder NAME] [--seeds 3]

The validation and test terms are taken out, and their children are joined to the nearest remaining ancestors.
Those ancestors are a test term's true parents. The candidates are the remaining terms.
"""

import argparse
import gzip
import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
import polars as pl

import kgbf2

TOP = 100


def read_lines(path):
    return gzip.decompress(path.read_bytes()).decode().rstrip("\n").split("\n")


def load_taxonomy(directory):
    """Return the remaining terms, the test terms, and the nearest remaining ancestors of every term."""
    prefix = directory / directory.name
    ids, labels = zip(*(line.split("\t") for line in read_lines(Path(f"{prefix}.terms.gz"))), strict=True)
    descriptions = [line.split("\t")[-1] for line in read_lines(Path(f"{prefix}.desc.gz"))]
    terms = pl.DataFrame({"id": ids, "label": labels, "description": descriptions})
    terms = terms.with_columns(id="T:" + pl.col("id"), label=pl.col("label").str.replace(r"\|\|.*|@@@.*", ""))
    valid, test = (
        terms[list(map(int, read_lines(Path(f"{prefix}.terms.{part}.gz"))))]
        for part in ("validation", "test")
    )
    taxonomy = nx.DiGraph(
        [f"T:{id}" for id in line.split("\t")] for line in read_lines(Path(f"{prefix}.taxo.gz"))
    )
    removed = {*valid["id"], *test["id"]}

    def find_parents(term):
        ancestors = nx.ancestors(taxonomy.subgraph({*removed, term}), term) | {term}
        return (
            {parent for ancestor in ancestors for parent in taxonomy.predecessors(ancestor)}
            - removed
            - {term}
        )

    parents = {term: find_parents(term) if term in taxonomy else set() for term in terms["id"]}
    return terms.filter(~pl.col("id").is_in(list(removed))), test, parents


def write_ontology(path, terms, parents):
    with path.open("w") as file:
        file.write("format-version: 1.2\n")
        for id, label, description in terms.rows():
            definition = description.replace("\\", " ").replace('"', "'")
            file.write(f'\n[Term]\nid: {id}\nname: {label}\ndef: "{definition}" []\n')
            file.writelines(f"is_a: {parent}\n" for parent in sorted(parents[id]))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=["semeval_food", "mesh"])
    parser.add_argument("--encoder")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    for name in arguments.names:
        terms, test, parents = load_taxonomy(arguments.data / "taxonomy" / name)
        with tempfile.TemporaryDirectory() as directory, kgbf2.open(Path(directory, "workspace")) as project:
            write_ontology(ontology := Path(directory, "seed.obo"), terms, parents)
            test.write_csv(test_file := Path(directory, "terms.csv"))
            project.ingest(ontology)
            for seed in range(arguments.seeds):
                card = project.train(encoder=arguments.encoder, seed=seed)
                rows = project.place(test_file, top=TOP).filter(pl.col("tail").is_in(terms["id"].implode()))
                proposals = dict(rows.group_by("head").agg("tail").rows())
                ranks = np.array(
                    [
                        next(
                            (rank for rank, id in enumerate(proposals[term], 1) if id in parents[term]),
                            np.inf,
                        )
                        for term in test["id"]
                    ]
                )
                print(
                    f"{name}, {len(ranks)} terms, seed {seed}, {card.train_seconds:.0f} s: Hits@1 "
                    f"{np.mean(ranks == 1):.3f}, MRR {np.mean(1 / ranks):.3f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
