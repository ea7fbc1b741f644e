"""Check the reasoner's entailed links and disjointness conflicts against ELK, through ROBOT.

python benchmarks/reasoner.py DATA ROBOT_JARS [--ontology so] [--conflicts 2000] [--queries N]

ROBOT_JARS is a directory of ROBOT's jar files, such as ~/.cache/kgbf2/robot-1.9.8 after the patch tests. ELK
reads the original file without its terms' annotations, with one query class Q for each question:

- The link `A r B` is confirmed if A is below Q ≡ r some B, or below B itself for `is_a`.
- The conflict between A and B is confirmed if Q ≡ A and B is unsatisfiable. Every disjoint pair is checked,
  with a sample of the `is_a` links that `predict` would filter out for disjointness.

The full Cell Ontology needs 36,000 query classes. `--queries` keeps a random sample of them, with all their
links and all `is_a` links.

The exit status is 1 unless ELK confirms everything.
"""

import argparse
import itertools
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.sparse import csr_array, eye_array

import kgbf2
from kgbf2.graph.curies import expand_curie, expand_obo_id
from kgbf2.graph.el_ontology import build_matrix
from kgbf2.graph.reasoner import Reasoner
from kgbf2.graph.schema import EQUIVALENT_TO, IS_A
from kgbf2.graph.traversal import compute_closure, get_entries
from kgbf2.graph.vocabulary import find_indices, get_unique_rows, isin_rows
from kgbf2.reading.input import InputFile

FILES = {
    "so": "so/so.obo.gz",
    "pato": "pato/pato.obo",
    "cl-basic": "cl/cl-basic-2022-11-25.obo.gz",
    "cl": "cl/cl-2026-12-22.obo.gz",
}
QUERY_NAMESPACE = "http://example.org/query/"
ANNOTATION_LINE = re.compile(rb"^(def|synonym|xref|comment|subset|property_value):.*\n", re.MULTILINE)
"""ROBOT spends most of its time on these, and they entail nothing."""
QUICK_JAVA_OPTIONS = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
RANDOM_PAIR_COUNT = 200_000


def find_entailed_links(graph, reasoner, facts):
    """Return every triple [n, 3] of `is_a` or of an existential relation that `reasoner` entails.

    The candidates are the pairs on a path of the relation, `is_a` and equivalences. They are tried in both
    directions, for the relation and for its declared inverse.
    """
    indices, entity_count = graph.vocabulary.relation_to_index, len(graph.entities)

    def build_adjacency(relation_id):
        pairs = facts[facts[:, 1] == indices.get(relation_id, -1)][:, ::2]
        return csr_array((np.ones(len(pairs), bool), pairs.T), shape=(entity_count, entity_count))

    subsumption = build_adjacency(IS_A) + build_adjacency(EQUIVALENT_TO) + build_adjacency(EQUIVALENT_TO).T
    ancestors, links = compute_closure(subsumption, subsumption), []
    for relation_id, inverse_id in graph.relations.select("id", "inverse").rows():
        if (
            relation_id in (IS_A, *graph.existential_relations)
            and (edges := build_adjacency(relation_id)).nnz
        ):
            pairs = np.stack(compute_closure(edges + ancestors @ edges, subsumption + edges).nonzero(), 1)
            pairs = np.concatenate([pairs, pairs[:, ::-1]], dtype=np.int64)
            for id in filter(None, (relation_id, inverse_id)):
                triples = np.insert(pairs, 1, indices[id], 1)
                links.append(triples[reasoner.is_entailed(triples)])
    return get_unique_rows(np.concatenate(links))


def sample_links(graph, links, query_count):
    """Return the `is_a` `links` [n, 3], and the others of `query_count` random pairs of relation and tail."""
    is_subsumption = links[:, 1] == graph.vocabulary.relation_to_index[IS_A]
    queries = np.random.default_rng(0).permutation(get_unique_rows(links[~is_subsumption, 1:]))
    return links[is_subsumption | isin_rows(links[:, 1:], queries[:query_count])]


def find_conflicts(graph, reasoner, sample_size):
    """Return the pairs [n, 2] of classes that cannot have a common subclass, according to `reasoner`."""
    vocabulary, rng = graph.vocabulary, np.random.default_rng(0)
    disjoint = np.stack([vocabulary.encode_entities(ids) for ids in graph.disjoint], 1)
    pairs = rng.integers(len(graph.entities), size=(RANDOM_PAIR_COUNT, 2))
    triples = np.insert(pairs, 1, vocabulary.relation_to_index[IS_A], 1)
    is_conflict = reasoner.is_entailed_or_inconsistent(triples)
    is_conflict &= ~reasoner.is_entailed(triples) & ~reasoner.creates_cycle(triples)
    unsatisfiable = reasoner.find_disjointness_violations()[:, [0, 0]]
    return np.concatenate([disjoint, pairs[is_conflict][:sample_size], unsatisfiable])


def strip_annotations(content):
    """Return the OBO file `content` without the annotations of its terms, which precede the relations."""
    terms, separator, typedefs = content.partition(b"\n[Typedef]")
    return ANNOTATION_LINE.sub(b"", terms) + separator + typedefs


def run_robot(jar_directory, *arguments, java_options=QUICK_JAVA_OPTIONS):
    """Run ROBOT and return its log. Exit if it fails for any reason but a logical error in the ontology."""
    java = ("java", *java_options, "-cp", jar_directory / "*")
    command = [*java, "org.obolibrary.robot.CommandLineInterface", *arguments]
    process = subprocess.run(command, capture_output=True, encoding="utf-8")
    log = process.stdout + process.stderr
    if process.returncode and not re.search("unsatisfiable|[Ee]quivalence", log):
        sys.exit(log)
    return log


def run_elk(jar_directory, ontology_path, expressions):
    """Classify `ontology_path` with one query class per class expression. Return ROBOT's log and output."""
    query_path, output_path = ontology_path.with_name("queries.ofn"), ontology_path.with_name("inferred.ofn")
    axioms = (f"EquivalentClasses(<{QUERY_NAMESPACE}{i}> {text})" for i, text in enumerate(expressions))
    query_path.write_text("Ontology(\n" + "\n".join(axioms) + "\n)\n")
    output_path.write_text("")
    log = run_robot(
        jar_directory,
        *("merge", "--input", ontology_path, "--input", query_path),
        *("reason", "--reasoner", "ELK", "--axiom-generators", "SubClass EquivalentClass"),
        *("--create-new-ontology", "true", "--remove-redundant-subclass-axioms", "false"),
        *("--output", output_path),
    )
    return log, output_path.read_text()


def confirm_links(graph, links, iris, classify):
    """Return whether ELK entails each of `links` [n, 3]."""
    relation_iris = [iri or expand_obo_id(id) for id, iri in graph.vocabulary.relations["id", "iri"].rows()]
    is_subsumption = links[:, 1] == graph.vocabulary.relation_to_index[IS_A]
    keys, query_indices = np.unique(links[~is_subsumption, 1:] @ [len(iris), 1], return_inverse=True)
    queries = [divmod(key, len(iris)) for key in keys.tolist()]
    _, output = classify(
        [f"ObjectSomeValuesFrom(<{relation_iris[relation]}> <{iris[tail]}>)" for relation, tail in queries]
    )
    edges = re.findall(r"^SubClassOf\(<(\S+)> <(\S+)>\)", output, re.MULTILINE)
    for members in re.findall(r"^EquivalentClasses\((.*)\)", output, re.MULTILINE):
        edges += itertools.permutations(re.findall(r"<(\S+)>", members), 2)
    nodes = pl.Series([*iris, *(f"{QUERY_NAMESPACE}{index}" for index in range(len(queries)))])
    nodes = pl.concat([nodes, pl.Series([iri for edge in edges for iri in edge])]).unique(maintain_order=True)
    children, parents = (find_indices(pl.Series(column), nodes) for column in zip(*edges, strict=True))
    taxonomy = build_matrix(children, parents, shape=(len(nodes), len(nodes)))
    superclasses = compute_closure(eye_array(len(iris), len(nodes), dtype=bool, format="csr"), taxonomy)
    targets = links[:, 2].copy()
    targets[~is_subsumption] = len(iris) + query_indices
    return get_entries(superclasses, links[:, 0], targets)


def confirm_conflicts(conflicts, iris, classify):
    """Return whether ELK finds the intersection of each of `conflicts` [n, 2] unsatisfiable."""
    log, _ = classify([f"ObjectIntersectionOf(<{iris[a]}> <{iris[b]}>)" for a, b in conflicts.tolist()])
    unsatisfiable = re.findall(rf"unsatisfiable: <?{QUERY_NAMESPACE}(\d+)", log)
    return np.isin(np.arange(len(conflicts)), list(map(int, unsatisfiable)))


def check_ontology(path, jar_directory, conflict_sample_size, query_count):
    """Print the counts for the ontology at `path`, and return whether ELK confirms everything."""
    with tempfile.TemporaryDirectory() as directory, kgbf2.open(Path(directory, "workspace")) as project:
        project.ingest(path)
        graph, ontology_path = project.graph(), Path(directory, "ontology.obo")
        with InputFile(path).open() as file:
            ontology_path.write_bytes(strip_annotations(file.read()))

        def classify(expressions):
            return run_elk(jar_directory, ontology_path, expressions)

        vocabulary = graph.vocabulary
        facts = graph.encoded.to_triples(vocabulary)
        reasoner = Reasoner(vocabulary, graph, facts)
        iris = [expand_curie(id) or expand_obo_id(id) for id in vocabulary.entity_ids]
        links = find_entailed_links(graph, reasoner, facts)
        links = links[~isin_rows(links, facts)]
        if query_count is not None:
            links = sample_links(graph, links, query_count)
        is_link_confirmed = confirm_links(graph, links, iris, classify)
        conflicts = find_conflicts(graph, reasoner, conflict_sample_size)
        is_conflict_confirmed = confirm_conflicts(conflicts, iris, classify)
    print(
        f"{path.name}: ELK confirms {is_link_confirmed.sum():,} of {len(links):,} implied links and "
        f"{is_conflict_confirmed.sum():,} of {len(conflicts):,} conflicts ({len(graph.disjoint):,} asserted)."
    )
    if not is_link_confirmed.all():
        unconfirmed = vocabulary.decode_triples(links[~is_link_confirmed])
        print(unconfirmed.group_by("relation").agg(pl.len(), pl.col("head", "tail").first()).write_csv())
    for first, second in conflicts[~is_conflict_confirmed][:10].tolist():
        print("Unconfirmed conflict:", iris[first], iris[second])
    return is_link_confirmed.all() and is_conflict_confirmed.all()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("robot_jars", type=Path)
    parser.add_argument("--ontology", choices=FILES, action="append")
    parser.add_argument("--conflicts", type=int, default=2000)
    parser.add_argument("--queries", type=int)
    arguments = parser.parse_args()
    results = [
        check_ontology(
            arguments.data / "ontologies" / FILES[name],
            arguments.robot_jars,
            arguments.conflicts,
            arguments.queries,
        )
        for name in arguments.ontology or FILES
    ]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
