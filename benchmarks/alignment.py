"""The quality and the speed of `kgbf2 align`.

    python benchmarks/alignment.py anatomy DATA [--encoder NAME] [--background]
    python benchmarks/alignment.py cancer DATA --oak ENVIRONMENT
    python benchmarks/alignment.py scale [--terms 10000 100000]
    python benchmarks/alignment.py develop DATA
    python benchmarks/alignment.py fit DATA [--encoder NAME]

`anatomy` scores the OAEI Anatomy track, and three systems' results on the same files. Its `--background` is
the Uberon terms that the Cell Ontology imports, without any xref. `cancer` aligns the cancer slim of the
Disease Ontology with MeSH beside OAK's lexmatch, and validates the export with sssom-py; ENVIRONMENT is a
virtual environment that has both. `scale` times generated vocabularies. `develop` scores the development
pairs, and `fit` prints the weights of `kgbf2.alignment.scoring` for them. Only exact matches are scored.
"""

import argparse
import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
from alignment_pairs import (
    build_development_pairs,
    fit_weights,
    get_xrefs,
    load_graph,
    read_mesh,
    select_terms,
)

import kgbf2
from kgbf2.alignment.selection import AlignmentOptions, align_terms
from kgbf2.graph.schema import SAME_AS

_RDF_RESOURCE = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}resource"


def print_metrics(name, pairs, reference):
    correct_count = len(pairs & reference)
    precision, recall = correct_count / max(len(pairs), 1), correct_count / len(reference)
    f1 = 2 * correct_count / (len(pairs) + len(reference))
    print(f"{name:28} {len(pairs):7,} matches  P {precision:.3f}  R {recall:.3f}  F1 {f1:.3f}", flush=True)


def get_exact_pairs(rows):
    return set(rows.filter(relation=SAME_AS).select("head", "tail").rows())


def read_alignment(path):
    """Return the pairs of the equivalences in a gzipped file in the Alignment format."""
    cells = ElementTree.fromstring(gzip.decompress(path.read_bytes())).findall(".//{*}Cell")
    return {
        tuple(cell.find(f"{{*}}entity{end}").get(_RDF_RESOURCE) for end in (1, 2))
        for cell in cells
        if cell.findtext("{*}relation").strip() == "="
    }


def run_align(workspace, *arguments):
    """Run the command in a new process, print its time and its peak memory, and return its rows."""
    command = [sys.executable, "-m", "kgbf2", "--workspace", workspace, "--json", "align", *arguments]
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    print(
        f"align: {time.perf_counter() - start_time:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} CPU s, "
        f"{usage.ru_maxrss / 2**20:.2f} GiB"
    )
    return pl.DataFrame(json.loads(output), infer_schema_length=None)


def write_obo(path, entities, links):
    """Write `entities` with their synonyms, and the (child, parent) `links`."""
    parents = links.group_by(id="head").agg(parents="tail")
    lines = ["format-version: 1.4", f"ontology: {path.stem}"]
    for term in entities.join(parents, "id", "left", maintain_order="left").iter_rows(named=True):
        lines += ["", "[Term]", f"id: {term['id']}", f"name: {term['label']}"]
        lines += [
            f"synonym: {json.dumps(s['text'], ensure_ascii=False)} {s['scope'].upper()} []"
            for s in term["synonyms"]
        ]
        lines += [f"is_a: {parent}" for parent in term["parents"] or ()]
    path.write_text("\n".join(lines) + "\n")
    return path


def run_anatomy(arguments, directory):
    files = arguments.data / "alignment/anatomy"
    with kgbf2.open(directory / "workspace") as project:
        project.ingest(files / "mouse.owl.gz", files / "human.owl.gz")
        if arguments.background:
            graph = load_graph(arguments.data / "ontologies/cl/cl-2026-12-22.obo.gz")
            tables = select_terms(graph, pl.col("id").str.starts_with("UBERON:"))
            links = tables.facts.filter(relation="is_a").collect()
            project.ingest(write_obo(directory / "uberon.obo", tables.entities.collect(), links))
    options = ["--encoder", arguments.encoder] if arguments.encoder else []
    rows = run_align(directory / "workspace", "http://mouse.owl", "http://human.owl", *options)
    reference = read_alignment(files / "reference.rdf.gz")
    print_metrics("kgbf2", get_exact_pairs(rows), reference)
    for path in sorted((files / "peers").iterdir()):
        print_metrics(path.name.removesuffix(".rdf.gz"), read_alignment(path), reference)


def run_cancer(arguments, directory):
    path = arguments.data / "ontologies/doid/DO_cancer_slim.obo"
    (mesh_terms, mesh_links, _), _ = read_mesh(arguments.data)
    reference = set(get_xrefs(load_graph(path)[0], mesh_terms["id"]).rows())
    slim = re.sub(r"(?m)^(xref: |property_value: skos:\w+Match).*\n", "", path.read_text())
    (slim_path := directory / "slim.obo").write_text(slim)
    mesh_path = write_obo(directory / "mesh.obo", mesh_terms, mesh_links)
    with kgbf2.open(directory / "workspace") as project:
        project.ingest(slim_path, mesh_path)
        rows = run_align(directory / "workspace", "DOID", "MESH", "--write")
        project.export(directory / "kgbf2.sssom.tsv", unreviewed=True)
    print_metrics("kgbf2", get_exact_pairs(rows), reference)
    subprocess.run([arguments.oak / "bin/sssom", "validate", directory / "kgbf2.sssom.tsv"], check=True)
    print(f"sssom validate accepts the export of {len(rows):,} mappings.")

    # OAK has its own prefix for the oboInOwl namespace, and fails on a second one.
    merged = re.sub(r"idspace: oboInOwl .*\n", "", slim) + "\n" + mesh_path.read_text().split("\n", 2)[2]
    (merged_path := directory / "merged.obo").write_text(merged)
    command = ["-i", f"simpleobo:{merged_path}", "lexmatch", "-o", directory / "oak.sssom.tsv"]
    subprocess.run([arguments.oak / "bin/runoak", *command, "i^DOID:", "@", "i^MESH:"], check=True)
    matches = pl.read_csv(directory / "oak.sssom.tsv", separator="\t", comment_prefix="#", infer_schema=False)
    matches = matches.with_columns(
        head=pl.min_horizontal("subject_id", "object_id"), tail=pl.max_horizontal("subject_id", "object_id")
    ).filter(pl.col("head").str.starts_with("DOID:"), pl.col("tail").str.starts_with("MESH:"))
    is_exact = pl.all_horizontal(
        pl.col("subject_match_field", "object_match_field").str.contains("label|Exact")
    )
    for name, selected in (("all", matches), ("labels, exact", matches.filter(is_exact))):
        print_metrics(f"OAK lexmatch ({name})", set(selected.select("head", "tail").rows()), reference)


def generate_vocabularies(directory, term_count):
    """Write two vocabularies of `term_count` terms, and return their paths and the pairs that match.

    A label has the first word of its parent's and two Zipf-distributed words. In the second vocabulary, a
    fifth of the labels are unrelated, a fifth use a synonym of a word, and a tenth have a misspelled word.
    Three terms in ten have a synonym.
    """
    rng = np.random.default_rng(0)
    syllables = np.array([consonant + vowel for consonant in "bcdfghklmnprstvz" for vowel in "aeiou"])
    words, aliases = (["".join(row) for row in rng.choice(syllables, (term_count // 2, 4))] for _ in range(2))
    weights = 1 / (np.arange(len(words)) + 20)
    indices = rng.choice(len(words), (2, term_count, 2), p=weights / weights.sum())
    parents = (np.arange(term_count) - 1) // 6
    kinds = rng.choice(4, term_count, p=[0.5, 0.2, 0.2, 0.1])
    paths = []
    for side, prefix in enumerate(("A", "B")):
        terms = []
        for term, kind in enumerate(kinds * side):
            first, second = indices[int(kind == 1), term]
            names = [
                f"{names[first]} {words[second]} {words[indices[0, parents[term], 0]]}"
                for names in (words, aliases)
            ]
            label = names[1] if kind == 2 else names[0][:3] + names[0][4:] if kind == 3 else names[0]
            synonyms = [{"text": names[int(kind != 2)], "scope": "exact"}] if rng.random() < 0.3 else []
            terms.append({"id": f"{prefix}:{term}", "label": label, "synonyms": synonyms})
        entities = pl.DataFrame(terms)
        links = pl.DataFrame({"head": entities["id"][1:], "tail": entities["id"][parents[1:]]})
        paths.append(write_obo(directory / f"{prefix.lower()}.obo", entities, links))
    return paths, {(f"A:{term}", f"B:{term}") for term in np.flatnonzero(kinds != 1)}


def run_scale(arguments, directory):
    for term_count in arguments.terms:
        paths, reference = generate_vocabularies(directory, term_count)
        with kgbf2.open(directory / str(term_count)) as project:
            project.ingest(*paths)
        rows = run_align(directory / str(term_count), "A", "B")
        print_metrics(f"{term_count:,} terms each", get_exact_pairs(rows), reference)


def run_development(arguments, directory):
    for pair in build_development_pairs(arguments.data):
        rows = align_terms(pair.build_task(), AlignmentOptions())
        print_metrics(pair.name, get_exact_pairs(rows), set(pair.reference.rows()))


def run_fit(arguments, directory):
    print(fit_weights(build_development_pairs(arguments.data), arguments.encoder, directory))


def main():
    commands = {
        "anatomy": run_anatomy,
        "cancer": run_cancer,
        "scale": run_scale,
        "develop": run_development,
        "fit": run_fit,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=commands)
    parser.add_argument("data", type=Path, nargs="?", default=os.environ.get("KGBF2_DATA"))
    parser.add_argument("--encoder")
    parser.add_argument("--background", action="store_true")
    parser.add_argument("--oak", type=Path)
    parser.add_argument("--terms", type=int, nargs="+", default=[10_000, 100_000])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        commands[arguments.command](arguments, Path(directory))


if __name__ == "__main__":
    main()
