"""Plant errors in real ontologies, and compare `kgbf2 check` with them and with ROBOT and ELK.

python benchmarks/check.py DATA [--robot ROBOT_JARS] [--ontology hpo] [--count 5]
python benchmarks/check.py DATA --advice so

The first form plants `--count` errors of each kind, by editing the file's text. It times the command on the
planted file, and on a copy that differs only by a comment. With `--robot`, it times `robot reason` with ELK
on the planted file and compares the unsatisfiable classes. ROBOT stops at those, so a second run without them
compares the equivalent classes. The exit status is 1 if an error is missed or false, or if ELK disagrees.

`--advice` checks a real pair of releases, in which every other new term gets a random parent.
"""

import argparse
import json
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import networkx as nx
import numpy as np
from reasoner import run_robot, strip_annotations

import kgbf2
from kgbf2.graph.el_ontology import ElOntology
from kgbf2.graph.el_reasoner import Classification
from kgbf2.graph.merge import Graph
from kgbf2.ingestion.releases import read_release
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import IngestOptions

FILES = {
    "pato": ("pato/pato.obo", "PATO:"),
    "hpo": ("hpo/hp-2025-01-16.obo.gz", "HP:"),
    "cl": ("cl/cl-2026-12-22.obo.gz", "CL:"),
}
RELEASE_PAIRS = {
    "so": ("so/so-2018-04.obo", "so/so.obo.gz", "SO:"),
    "pato": ("pato/pato-2020-05.obo", "pato/pato.obo", "PATO:"),
    "hpo": ("hpo/hp-2022-04-14.obo.gz", "hpo/hp-2025-01-16.obo.gz", "HP:"),
}
OBO_IRI = r"<?http://purl\.obolibrary\.org/obo/([A-Za-z]+)_(\w+)>?"


class OboFile:
    """The stanzas of an OBO file as text, read without kgbf2's parser."""

    def __init__(self, path, prefix):
        with InputFile(path).open() as file:
            self.header, *stanzas = file.read().decode().rstrip().split("\n\n")
        self.stanzas = {re.search(r"^id: (\S+)", stanza, re.MULTILINE)[1]: stanza for stanza in stanzas}
        self.prefix = prefix
        self.hierarchy = nx.DiGraph(
            (id, parent) for id in self.stanzas for parent in self.get_values(id, "is_a")
        )
        self.terms = [id for id in self.stanzas if id.startswith(prefix) and self.get_values(id, "is_a")]

    def get_values(self, id, tag):
        return re.findall(rf"^{tag}: ([^!{{\n]*[^!{{\s])", self.stanzas.get(id, ""), re.MULTILINE)

    def add_lines(self, id, *lines):
        self.stanzas[id] = "\n".join([self.stanzas[id], *lines])

    def remove_lines(self, id, tag):
        self.stanzas[id] = re.sub(rf"\n{tag}: .*", "", self.stanzas[id])

    def add_term(self, *lines, name=None):
        id = f"{self.prefix}{9_800_000 + len(self.stanzas)}"
        self.stanzas[id] = "\n".join(["[Term]", f"id: {id}", f"name: {name or 'planted ' + id}", *lines])
        return id

    def to_bytes(self):
        stanzas = sorted(self.stanzas.values(), key=lambda stanza: stanza.startswith("[Typedef]"))
        return ("\n\n".join([self.header, *stanzas]) + "\n").encode()


def plant_errors(file, count, rng):
    """Edit `file`, and yield the kind and the term of each error. None makes a class unsatisfiable."""
    hierarchy = file.hierarchy
    leaves = [
        id for id in file.terms if not hierarchy.in_degree(id) and not file.get_values(id, "intersection_of")
    ]
    rng.shuffle(leaves)
    defined = [id for id in file.terms if len(file.get_values(id, "intersection_of")) > 1]
    obsolete = [
        id for id in file.stanzas if id.startswith(file.prefix) and file.get_values(id, "is_obsolete")
    ]
    for _ in range(count):
        child = file.add_term(f"is_a: {(term := leaves.pop())}")
        grandchild = file.add_term(f"is_a: {child}")
        file.add_lines(term, f"is_a: {grandchild}")
        yield "cycle", term
        if defined:
            conjuncts = file.get_values(defined.pop(rng.randrange(len(defined))), "intersection_of")
        else:
            conjuncts = [leaves.pop(), f"BFO:0000050 {leaves.pop()}"]
            file.add_term(*(f"intersection_of: {conjunct}" for conjunct in conjuncts))
        yield "equivalent", file.add_term(*(f"intersection_of: {conjunct}" for conjunct in conjuncts))
        yield (
            "duplicate",
            file.add_term(f"is_a: {leaves.pop()}", name=file.get_values(leaves.pop(), "name")[0]),
        )
        file.add_lines(term := leaves.pop(), f"is_a: {rng.choice(obsolete)}")
        yield "obsolete", term
        file.add_lines(term := leaves.pop(), f"is_a: {file.prefix}{rng.randrange(9_700_000, 9_800_000)}")
        yield "undefined", term
        file.remove_lines(term := leaves.pop(), "is_a")
        yield "orphan", term
        term = leaves.pop()
        file.add_lines(
            term, f"is_a: {rng.choice(sorted(nx.descendants(hierarchy, term) - set(hierarchy[term])))}"
        )
        yield "redundant", term


def plant_unsatisfiable_classes(file, count, rng):
    """Edit `file`, and yield each class that is made unsatisfiable: by a parent, a restriction or a range."""

    def list_leaves(id):
        members = nx.ancestors(file.hierarchy, id) if id in file.hierarchy else ()
        return sorted(
            term for term in members if term.startswith(file.prefix) and not file.hierarchy.in_degree(term)
        )

    pairs = [(id, other) for id in file.stanzas for other in file.get_values(id, "disjoint_from")]
    pairs += [pair[::-1] for pair in pairs]
    parents = [pair for pair in pairs if pair[0].startswith(file.prefix) and all(map(list_leaves, pair))]
    while len(parents) < count:  # HPO has no disjointness.
        first, second = rng.sample(file.terms, 2)
        if all(0 < len(list_leaves(id)) < 20 for id in (first, second)):
            file.add_lines(first, f"disjoint_from: {second}")
            parents.append((first, second))
    ranges = [
        (relation, other)
        for relation in file.stanzas
        for range_class in file.get_values(relation, "range")
        for id, other in pairs
        if id == range_class and list_leaves(other)
    ]
    for first, second in rng.sample(parents, count):
        file.add_lines(term := rng.choice(list_leaves(first)), f"is_a: {rng.choice(list_leaves(second))}")
        yield term
        yield file.add_term(f"is_a: {rng.choice(file.terms)}", f"relationship: BFO:0000050 {term}")
        if ranges:
            relation, other = rng.choice(ranges)
            filler = rng.choice(list_leaves(other))
            yield file.add_term(f"is_a: {rng.choice(file.terms)}", f"relationship: {relation} {filler}")


def time_call(function, *arguments, **options):
    """Return the result of a call that runs a subprocess, its wall seconds and its CPU seconds."""
    start_time, start_usage = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    result = function(*arguments, **options)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return result, time.perf_counter() - start_time, sum(usage[:2]) - sum(start_usage[:2])


def run_check(base, new):
    command = [sys.executable, "-m", "kgbf2", "check", base, new, "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)["findings"]


def compare_equivalences(path, jar_directory):
    """Return the pairs of equivalent classes in the file `path`, according to kgbf2 and to ELK."""
    log = run_robot(jar_directory, "reason", "--input", path, "--equivalent-classes-allowed", "none")
    matches = re.findall(f"Equivalence: {OBO_IRI} == {OBO_IRI}", log)
    expected = {frozenset((f"{a}:{b}", f"{c}:{d}")) for a, b, c, d in matches}
    tables = read_release(path, path.with_name("scratch"), IngestOptions()).tables
    ontology = ElOntology.from_graph(Graph.from_sources({"file": tables}))
    pairs = Classification(ontology, np.flatnonzero(ontology.is_named)).find_equivalent_pairs()
    return {frozenset(ontology.class_ids.gather(pair)) for pair in pairs}, expected


def measure_ontology(path, prefix, count, jar_directory, directory):
    """Print the results for one ontology, and return whether all are correct."""
    file, rng = OboFile(path, prefix), random.Random(0)
    base, unchanged, coherent, new = (
        directory / f"{name}.obo" for name in ("base", "same", "coherent", "new")
    )
    base.write_bytes(file.to_bytes())
    unchanged.write_bytes(file.to_bytes() + b"! A comment, so that the bytes differ.\n")
    planted = list(plant_errors(file, count, rng))
    coherent.write_bytes(strip_annotations(file.to_bytes()))
    planted += [("unsatisfiable", id) for id in plant_unsatisfiable_classes(file, count, rng)]
    new.write_bytes(file.to_bytes())

    false_findings, seconds, cpu_seconds = time_call(run_check, base, unchanged)
    print(f"{path.name} unchanged: {len(false_findings)} findings, {seconds:.1f} s ({cpu_seconds:.1f} CPU s)")
    findings, seconds, cpu_seconds = time_call(run_check, base, new)
    ids_by_finding = [{row["head"], row["tail"], *row["affected"]} for row in findings]
    reported = {(row["kind"], id) for row, ids in zip(findings, ids_by_finding, strict=True) for id in ids}
    missed = [error for error in planted if error not in reported]
    edited_ids = {id for _, id in planted} | {
        id for id, text in file.stanzas.items() if "name: planted" in text
    }
    others = [
        row
        for row, ids in zip(findings, ids_by_finding, strict=True)
        if row["severity"] == "error" and row["kind"] != "unsatisfiable" and ids.isdisjoint(edited_ids)
    ]
    print(f"  found {len(planted) - len(missed)} of {len(planted)}, missed {missed}, other errors {others}")
    print(
        f"  {dict(Counter(row['kind'] for row in findings))}, {seconds:.1f} s ({cpu_seconds:.1f} CPU s)",
        flush=True,
    )
    is_correct = not (false_findings or missed or others)
    if jar_directory is None:
        return is_correct

    arguments = ("reason", "--reasoner", "ELK", "--input", new)
    log, robot_seconds, robot_cpu_seconds = time_call(run_robot, jar_directory, *arguments, java_options=())
    print(f"  ROBOT: {robot_seconds:.1f} s ({robot_cpu_seconds:.1f} CPU s)")
    print(f"  ROBOT / kgbf2: {robot_seconds / seconds:.1f} ({robot_cpu_seconds / cpu_seconds:.1f} by CPU)")
    unsatisfiable = {
        id for row in findings if row["kind"] == "unsatisfiable" for id in (row["head"], *row["affected"])
    }
    expected = set(map(":".join, re.findall(f"unsatisfiable: {OBO_IRI}", log)))
    is_correct &= report_agreement("unsatisfiable classes", unsatisfiable, expected)
    return report_agreement("equivalent pairs", *compare_equivalences(coherent, jar_directory)) and is_correct


def report_agreement(title, actual, expected):
    differences = f"; only kgbf2 {list(actual - expected)[:5]}, only ELK {list(expected - actual)[:5]}"
    counts = f"kgbf2 {len(actual)}, ELK {len(expected)}, both {len(actual & expected)}"
    print(f"  {title}: {counts}{differences * (actual != expected)}", flush=True)
    return actual == expected


def measure_advice(old_path, new_path, prefix, cache_directory, directory):
    """Print how often the advice flags a new term with a random parent, and one with its real parents."""
    old, new, rng = OboFile(old_path, prefix), OboFile(new_path, prefix), random.Random(0)
    old_terms = sorted(set(old.terms) & set(new.terms))
    added = [id for id in new.terms if id not in old.stanzas and set(new.hierarchy[id]) <= set(old_terms)]
    for id in added[::2]:
        new.remove_lines(id, "is_a")
        new.add_lines(id, f"is_a: {rng.choice(old_terms)}")
    (path := directory / "new.obo").write_bytes(new.to_bytes())
    findings = kgbf2.check(old_path, path, advice=True, cache=cache_directory or directory / "cache").findings
    for title, ids in (("a random parent", added[::2]), ("their real parents", added[1::2])):
        rows = [row for row in findings if row.head in ids and row.relation == "is_a"]
        counts = Counter(kind for kind, _ in {(row.kind, row.head) for row in rows})
        right_count = len({row.head for row in rows if row.suggestion in new.hierarchy[row.head]})
        print(f"{len(ids)} new terms with {title}: {dict(counts)}; a real parent suggested for {right_count}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--robot", type=Path, metavar="ROBOT_JARS")
    parser.add_argument("--ontology", choices=FILES, action="append")
    parser.add_argument("--count", type=int, default=5)
    parser.add_argument("--advice", choices=RELEASE_PAIRS)
    parser.add_argument("--cache", type=Path, help="Keeps the model of --advice between runs.")
    arguments = parser.parse_args()
    data = arguments.data / "ontologies"
    with tempfile.TemporaryDirectory() as directory:
        if arguments.advice:
            old, new, prefix = RELEASE_PAIRS[arguments.advice]
            return measure_advice(data / old, data / new, prefix, arguments.cache, Path(directory))
        results = [
            measure_ontology(data / path, prefix, arguments.count, arguments.robot, Path(directory))
            for path, prefix in (FILES[name] for name in arguments.ontology or FILES)
        ]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
