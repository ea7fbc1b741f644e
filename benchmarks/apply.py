"""Apply 20 mixed changes to real ontologies and thesauri, and check the results with ROBOT and `patch`.

    python benchmarks/apply.py DATA [--robot "java -jar robot.jar"] [--kills 20] [--diffs DIRECTORY] [NAME...]

For each file, it checks that `apply` without decisions changes no byte, that an ingest of the result gives
the decided graph, that the diff turns the old file into the new one, and that a second run changes nothing.
ROBOT's diff must hold only axioms about the changed terms, and declarations. `--kills` kills the command at
random times and as soon as it starts to write, and checks that the file is the old or the new one.
"""

import argparse
import random
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from xopen import xopen

import kgbf2
from kgbf2.curation.decisions.records import NewTerm, Verdict, make_provisional_id
from kgbf2.curation.patches.ontologies import get_namespace
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import TRIPLE
from kgbf2.graph.source_graph import remap_entity_ids
from kgbf2.project import Project

FILES = {
    "SO (OBO)": "so/so.obo.gz",
    "SO (RDF/XML)": "so/so.owl.gz",
    "RO (functional)": "ro/ro-edit.ofn",
    "UAT": "uat/uat-6.0.0.rdf.gz",
    "PhySH": "skos/physh_skos_compat.ttl.gz",
    "PATO": "pato/pato.obo",
    "EDAM": "edam/EDAM_dev.owl.gz",
    "pizza": "owl/pizza.owl",
    "schema.org": "schemaorg/schemaorg-30.0.ttl.gz",
}
CHANGE_COUNT = 20
CURATOR = "0000-0002-1825-0097"
EXTERNAL_TERM = "MESH:D000001"
NEW_TERMS = [
    NewTerm("first new term", 'A term with "quotes", a \\ backslash, <markup> & 5′ ends! {Really}'),
    NewTerm("second new term", "A child of the first new term."),
    NewTerm("third new term"),
]


def choose_changes(project: Project, rng: random.Random) -> list[Verdict]:
    """Return verdicts that make `CHANGE_COUNT` changes with `NEW_TERMS`: every kind of link, and synonyms."""
    graph, [namespace] = project.graph(), project.ontologies()
    labeled = graph.entities.filter(pl.col("label").is_not_null(), ~pl.col("obsolete"))
    terms = [id for id in labeled["id"] if get_namespace(id) == namespace]
    defined_terms = graph.facts.filter(axiom="equivalence")["head"].to_list()
    facts = graph.facts.filter(pl.col("head").is_in(terms), pl.col("tail").is_in(terms))
    facts = facts.remove(pl.col("head").is_in(defined_terms))
    hierarchy = "is_a" if "is_a" in facts["relation"] else "broader"
    parent_links = facts.filter(relation=hierarchy).select(TRIPLE).rows()
    other_links = facts.filter((pl.col("axiom") == "restriction") | (pl.col("relation") == "related"))
    other_links = other_links.select(TRIPLE).rows()
    rng.shuffle(parent_links)
    rng.shuffle(other_links)

    first, second, third = (make_provisional_id(term.label) for term in NEW_TERMS)
    (moved, _, old_parent), *parent_links = parent_links
    accepted = [(first, hierarchy, old_parent), (second, hierarchy, first), (third, hierarchy, old_parent)]
    accepted += [(moved, hierarchy, first), (moved, "skos:exactMatch", EXTERNAL_TERM)]
    accepted += [('a "new" synonym', "exact_synonym_of", moved), ("1st term", "exact_synonym_of", first)]
    removed = [(moved, hierarchy, old_parent), *parent_links[:2], *other_links[:2]]
    # A link from a leaf, or from a new term, closes no cycle.
    leaves = sorted({head for head, _, _ in parent_links} - set(graph.facts["tail"]))
    relations = [hierarchy, *{relation for _, relation, _ in other_links[:1]}]
    existing = set(graph.facts.select(TRIPLE).rows())
    heads = leaves if len(leaves) > CHANGE_COUNT else [second, third]
    tails = sorted(
        {id for link in (accepted[0], *removed, *parent_links) for id in link[::2]} - {*heads, first}
    )
    links = [link for link in accepted if link[1] == hierarchy]
    while (missing_count := CHANGE_COUNT - len(NEW_TERMS) - len(accepted) - len(removed)) > 0:
        candidates = {
            (rng.choice(heads), rng.choice(relations), rng.choice(tails)) for _ in range(CHANGE_COUNT)
        }
        candidates = sorted(candidates - existing - set(accepted))
        project.record(
            [Verdict(*link, "accept") for link in (*links, *candidates)], NEW_TERMS, curator=CURATOR
        )
        conflicts = {link for problem in project.patch("csv").problems for link in problem.changes}
        project.undo(curator=CURATOR)
        selected = [link for link in candidates if link not in conflicts][:missing_count]
        accepted, links = accepted + selected, links + selected
    comment = 'Checked against "the literature" & <others>'
    verdicts = [
        Verdict(*link, "accept", comment=comment if link == accepted[3] else None) for link in accepted
    ]
    return verdicts + [Verdict(*link, "remove") for link in removed]


def summarize_graph(graph: Graph, new_ids: dict[str, str]) -> tuple[set, set]:
    """Return the links of `graph` with all their equivalent forms, and the texts of its labeled terms."""
    facts = remap_entity_ids(graph.facts.select(TRIPLE), new_ids).remove(tail=EXTERNAL_TERM)
    terms = graph.entities.drop_nulls("label").remove(id=EXTERNAL_TERM)
    texts = {
        (new_ids.get(id, id), label, description, frozenset(tuple(item.values()) for item in synonyms))
        for id, label, description, synonyms in terms.select("id", "label", "description", "synonyms").rows()
    }
    return set(graph.expand_equivalent_triples(facts).rows()), texts


def run_robot_diff(robot: str, old_path: Path, new_path: Path, changed_ids: set[str]) -> str:
    """Return the numbers of axioms that ROBOT finds removed and added. Each must be about `changed_ids`."""
    directory, entries = old_path.parent, []
    for index, iri in enumerate(re.findall(r"^Import\(<(.*)>\)", old_path.read_text(), re.MULTILINE)):
        (directory / f"import-{index}.ofn").write_text(f"Ontology(<{iri}>)")  # Imports are not available.
        entries.append(f'<uri name="{iri}" uri="import-{index}.ofn"/>')
    catalog = directory / "catalog.xml"
    catalog.write_text(
        f'<catalog xmlns="urn:oasis:names:tc:entity:xmlns:xml:catalog">{"".join(entries)}</catalog>'
    )
    arguments = [
        "diff",
        "--left",
        old_path,
        "--right",
        new_path,
        "--left-catalog",
        catalog,
        "--right-catalog",
        catalog,
    ]
    subprocess.run([*shlex.split(robot), *arguments, "--output", directory / "robot.txt"], check=True)
    # ROBOT numbers anonymous individuals anew for each file.
    lines = re.sub(r"_:genid[\w-]*", "_:node", (directory / "robot.txt").read_text()).splitlines()
    removed, added = ({line[2:] for line in lines if line.startswith(sign)} for sign in ("- ", "+ "))
    names = {re.split(r"[:/#]", id)[-1] + ">" for id in changed_ids}
    for axiom in removed ^ added:
        assert axiom.startswith("Declaration") or any(name in axiom for name in names), axiom
    return f"-{len(removed - added)} +{len(added - removed)}"


def run_kills(workspace: Path, path: Path, kill_count: int, rng: random.Random) -> str:
    """Kill `kgbf2 apply` `kill_count` times, and return how often the file was then old and new."""
    command = [sys.executable, "-m", "kgbf2", "--workspace", workspace, "apply", path]
    old, backup, versions = path.read_bytes(), shutil.copytree(workspace, workspace.with_name("backup")), []

    def restore_files() -> None:
        shutil.rmtree(workspace)
        shutil.copytree(backup, workspace)
        path.write_bytes(old)
        for temporary_path in path.parent.glob(".*.draft"):
            temporary_path.unlink()

    start_time = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    duration, new = time.perf_counter() - start_time, path.read_bytes()
    for index in range(kill_count):
        restore_files()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            time.sleep(rng.uniform(0.5, 1) * duration if index % 2 else 0)
            while not index % 2 and process.poll() is None and not any(path.parent.glob(".*.draft")):
                time.sleep(0.0005)
            process.kill()
        versions.append({old: "old", new: "new"}[path.read_bytes()])
        with kgbf2.open(workspace) as project:
            project.apply(path)
            assert path.read_bytes() == new and project.patch("csv").facts == 0
    restore_files()
    return f"{versions.count('old')} old, {versions.count('new')} new"


def measure_file(name: str, source: Path, directory: Path, arguments: argparse.Namespace) -> list[object]:
    """Run all checks on a decompressed copy of `source`, and return its row of the table."""
    path, rng = directory / source.name.removesuffix(".gz"), random.Random(0)
    with xopen(source, "rb", threads=0) as file:
        path.write_bytes(original := file.read())
    old_path = Path(shutil.copy(path, directory / f"old-{path.name}"))
    (external_path := directory / "labels.tsv").write_text(f"id\tlabel\n{EXTERNAL_TERM}\texternal term\n")
    with kgbf2.open(directory / "workspace") as project:
        project.ingest(path, external_path)
        assert not project.apply(path).diff and path.read_bytes() == original
        verdicts = choose_changes(project, rng)
        project.record(verdicts, NEW_TERMS, curator=CURATOR)
    kills = run_kills(directory / "workspace", path, arguments.kills, rng) if arguments.kills else ""
    with kgbf2.open(directory / "workspace") as project, kgbf2.open(directory / "result") as result_project:
        decided_graph = project.graph()
        summarize_graph(decided_graph, {})  # Loads its tables, whose files the next ingest deletes.
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        result = project.apply(path)
        seconds, cpu_seconds = time.perf_counter() - start_time, time.process_time() - start_cpu_time
        if arguments.diffs:
            (arguments.diffs / f"{path.name}.diff").write_text(result.diff)
        assert not result.left_out, result.left_out
        change_count = result.facts + result.synonyms + len(result.new_terms)
        assert change_count == CHANGE_COUNT
        result_project.ingest(path)
        assert summarize_graph(result_project.graph(), {}) == summarize_graph(decided_graph, result.new_terms)
        assert EXTERNAL_TERM in result_project.graph().entities["xrefs"].explode()
        edited, second = path.read_bytes(), project.apply(path)
        assert not (second.diff or second.left_out) and path.read_bytes() == edited
        assert len(project.patch("csv").text.splitlines()) == 1
    patch_command = ["patch", "--binary", "--silent", "--fuzz=0", "--output=-", old_path]
    assert subprocess.run(patch_command, input=result.diff.encode(), capture_output=True).stdout == edited
    ids = {result.new_terms.get(id, id) for verdict in verdicts for id in (verdict.head, verdict.tail)}
    axioms = run_robot_diff(arguments.robot, old_path, path, ids) if arguments.robot else ""
    removed, added = (len(re.findall(f"^[{sign}]", result.diff, re.MULTILINE)) - 1 for sign in "-+")
    line_count = original.count(b"\n")
    return [
        name,
        f"{line_count:,}",
        change_count,
        f"-{removed} +{added}",
        axioms,
        f"{seconds:.1f}",
        f"{cpu_seconds:.1f}",
        kills,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", help=f"Some of: {', '.join(FILES)}.")
    parser.add_argument("--robot", help="The command that runs ROBOT.")
    parser.add_argument("--kills", type=int, default=0, help="The number of killed commands for each file.")
    parser.add_argument("--diffs", type=Path, help="A directory for the diffs.")
    arguments = parser.parse_intermixed_args()
    print("| File | Lines | Changes | Diff lines | ROBOT axioms | Seconds | CPU seconds | After kills |")
    print("|---" * 8 + "|")
    for name in arguments.names or FILES:
        with TemporaryDirectory(prefix="kgbf2-") as directory:
            row = measure_file(name, arguments.data / "ontologies" / FILES[name], Path(directory), arguments)
        print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()
