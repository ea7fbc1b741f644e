"""Move some of an ontology's terms to wrong parents, and see how many of those links `audit` finds.

python benchmarks/audit.py DATA [--ontology so] [--seeds 3]
"""

import argparse
import dataclasses
import tempfile
import time
from pathlib import Path

import networkx as nx
import numpy as np
import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer

import kgbf2
from kgbf2.curation.audit.implausible import find_implausible_facts
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import FACTS, TRIPLE

FILES = {"so": "so/so.obo.gz", "pato": "pato/pato-base.obo", "hpo": "hpo/hp-2025-01-16.obo.gz"}
KINDS = ("anywhere", "nearby")
ERROR_COUNT, TOP_COUNT = 50, 100


def inject_errors(graph, count, seed):
    """The facts with `count` is_a links of each kind moved to a wrong parent, and those wrong links.

    The new parent is some other term's parent, and neither an ancestor nor a descendant of the term.
    A nearby one is a sibling of the right parent, or a child of such a sibling.
    """
    rng, facts = np.random.default_rng(seed), graph.facts.drop("sources")
    links = facts.filter(relation="is_a").select("head", "tail").rows()
    hierarchy = nx.DiGraph(links)
    parents = sorted({tail for _, tail in links})
    wrong = []
    for head, parent in (links[row] for row in rng.permutation(len(links))):
        kind = KINDS[len(wrong) % 2]
        parent_siblings = {
            sibling for grandparent in hierarchy[parent] for sibling in hierarchy.pred[grandparent]
        } - {parent}
        nearby = parent_siblings.union(*(hierarchy.pred[sibling] for sibling in parent_siblings))
        related = {head} | nx.descendants(hierarchy, head) | nx.ancestors(hierarchy, head)
        choices = [
            candidate
            for candidate in parents
            if candidate not in related and (kind == "anywhere" or candidate in nearby)
        ]
        if choices and head not in (row[0] for row in wrong):
            wrong.append((head, "is_a", str(rng.choice(choices)), parent, kind))
            hierarchy.remove_edge(head, parent)
            hierarchy.add_edge(head, wrong[-1][2])
        if len(wrong) == len(KINDS) * count:
            break
    wrong = pl.DataFrame(wrong, ["head", "relation", "tail", "original", "kind"], orient="row")
    unchanged = facts.join(wrong.select("head", "relation", tail="original"), TRIPLE, "anti")
    return pl.concat([unchanged, wrong.select(*TRIPLE, weight=1.0, against=0.0)], how="diagonal"), wrong


def rank_by_dissimilarity(graph):
    """Return the is_a links in ascending TF-IDF cosine of their terms' texts, as a baseline."""
    texts = graph.entities.select(
        pl.concat_str("label", "label", "description", separator=" ", ignore_nulls=True)
    )
    vectors = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5)).fit_transform(texts.to_series())
    links = graph.facts.filter(relation="is_a")
    heads, tails = (
        vectors[graph.entities["id"].search_sorted(links[end]).to_numpy()] for end in ("head", "tail")
    )
    return links.with_columns(likeness=heads.multiply(tails).sum(1).A1).sort("likeness")


def count_detections(method, findings, wrong):
    """Count the injected errors `wrong` among all `findings` and among the first `TOP_COUNT`."""
    first = findings.head(TOP_COUNT).join(wrong, TRIPLE)
    listed = findings.join(wrong, TRIPLE)
    return {"method": method, "listed": len(findings)} | {
        f"{kind}, {scope}": len(rows.filter(kind=kind))
        for scope, rows in ((f"first {TOP_COUNT}", first), ("listed", listed))
        for kind in KINDS
    }


def run_seed(graph, seed):
    """Inject errors with `seed`, and return the metrics of the audit and of the baseline."""
    facts, wrong = inject_errors(graph, ERROR_COUNT, seed)
    ((name, tables),) = graph.sources.items()
    graph = Graph.from_sources({name: dataclasses.replace(tables, facts=FACTS.conform_frame(facts.lazy()))})
    start_time = time.perf_counter()
    findings = find_implausible_facts(graph, "cpu", seed).sort("score", descending=True)
    seconds = time.perf_counter() - start_time

    links = graph.facts.filter(relation="is_a").with_columns(sole=pl.len().over("head") == 1)
    correct_links = links.join(wrong, TRIPLE, "anti").join(findings, TRIPLE, "left")
    false_positive_rates = dict(
        correct_links.group_by("sole").agg(100 * pl.col("score").is_not_null().mean()).rows()
    )
    audit_metrics = {
        "right parent suggested": len(findings.join(wrong, TRIPLE).filter(suggestion=pl.col("original"))),
        "% of sole parents listed": false_positive_rates[True],
        "% of other parents listed": false_positive_rates[False],
        "seconds": seconds,
    }
    return [
        count_detections("audit", findings, wrong) | audit_metrics,
        count_detections("TF-IDF", rank_by_dissimilarity(graph).head(len(findings)), wrong),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--ontology", choices=FILES, default="so")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, kgbf2.open(directory) as project:
        project.ingest(options.data / "ontologies" / FILES[options.ontology])
        graph = project.graph()
    rows = pl.DataFrame([row for seed in range(1, options.seeds + 1) for row in run_seed(graph, seed)])
    print(
        f"{len(graph.facts):,} facts, {ERROR_COUNT} wrong links of each kind, mean of {options.seeds} seeds"
    )
    for row in rows.group_by("method", maintain_order=True).mean().iter_rows(named=True):
        print(row.pop("method"))
        print(*(f"  {name}: {value:.1f}" for name, value in row.items() if value is not None), sep="\n")


if __name__ == "__main__":
    main()
