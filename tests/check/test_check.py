import json
import os
import threading

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

import kgbf2
from kgbf2.cli import app
from kgbf2.errors import InputError, UnknownNameError, UsageError

BASE = {
    "root": [],
    "cell": ["is_a: Z:root", "disjoint_from: Z:organ"],
    "organ": ["is_a: Z:root"],
    "brain": ["is_a: Z:organ", "alt_id: Z:encephalon"],
    "heart": ["is_a: Z:organ"],
    "neuron": ["is_a: Z:cell", "disjoint_from: Z:muscle"],
    "muscle": ["is_a: Z:cell"],
    "pyramidal": ["is_a: Z:neuron", "relationship: part_of Z:brain"],
    "dendrite": ["is_a: Z:root", "relationship: part_of Z:pyramidal"],
    "cardiac": ["intersection_of: Z:cell", "intersection_of: part_of Z:heart", "is_a: Z:muscle"],
    "nerve": ["is_obsolete: true", "replaced_by: Z:neuron"],
    # The base version already has each kind of problem, and none of them may be reported.
    "loop": ["is_a: Z:loop2", "relationship: part_of Z:nerve"],
    "loop2": ["is_a: Z:loop", "name: loop", "relationship: part_of Z:typo"],
    "hybrid": ["is_a: Z:cell", "is_a: Z:organ", "is_a: Z:root"],
    "alone": [],
    "twin": ["intersection_of: Z:organ", "intersection_of: part_of Z:brain"],
    "twin2": ["intersection_of: Z:organ", "intersection_of: part_of Z:brain"],
}
SKOS = """@prefix : <http://example.org/t/> . @prefix skos: <http://www.w3.org/2004/02/skos/core#> .
:star a skos:Concept; skos:prefLabel "star"@en, "Stern"@de .
:dwarf a skos:Concept; skos:prefLabel "dwarf"@en; skos:broader :star .
:white a skos:Concept; skos:prefLabel "white dwarf"@en; skos:broader :dwarf .
"""


def write_obo(terms, header=""):
    stanzas = [
        "\n".join(
            ["[Term]", f"id: Z:{id}", *[f"name: {id}"] * all("name:" not in line for line in lines), *lines]
        )
        for id, lines in terms.items()
        if lines is not None
    ]
    return "\n\n".join([f"ontology: z\n{header}", *stanzas, "[Typedef]\nid: part_of\nis_transitive: true\n"])


def format_findings(report):
    return [
        " ".join(filter(None, (row.severity, row.kind, row.head, row.relation, row.tail))).replace("Z:", "")
        for row in report.findings
    ]


@pytest.fixture
def write_pair(write_file):
    def write_pair(changes, header=""):
        return write_file("base.obo", write_obo(BASE, header)), write_file(
            "new.obo", write_obo(BASE | changes, header)
        )

    return write_pair


def test_harmless_edits_and_old_problems_give_no_finding(write_pair):
    base, new = write_pair({"glia": ["is_a: Z:cell"], "pyramidal": ["is_a: Z:cell", "name: pyramidal cell"]})
    report = kgbf2.check(base, new, fail_on="warning")
    assert (report.findings, report.passed) == ([], True)
    assert (report.terms_added, report.links_added, report.links_removed) == (1, 2, 2)
    assert kgbf2.check(base, base).findings == []


def test_each_kind_of_structural_problem_is_found(write_pair):
    changes = {
        "organ": ["is_a: Z:root", "is_a: Z:brain"],
        "muscle": ["is_a: Z:cell", "is_a: Z:muscle"],
        "pyramidal": [*BASE["pyramidal"], "is_a: Z:cell"],
        "dendrite": [],
        "alone": None,
        "a": ["is_a: Z:nerve"],
        "b": ["is_a: Z:cell", "relationship: part_of Z:encephalon"],
        "c": ["is_a: Z:celll"],
        "d": ["is_a: Z:neuron", "name: neuron"],
        "e": ["is_a: Z:organ", "name: Brains"],
        "f": [],
        "g": ["is_a: Z:cell", "name: astrocyte", "name: oocyte"],
    }
    report = kgbf2.check(*write_pair(changes))
    assert format_findings(report) == [
        "error cycle organ is_a brain",
        "error cycle muscle is_a muscle",
        "error duplicate g",
        "error duplicate d neuron",
        "error obsolete a is_a nerve",
        "error undefined b part_of encephalon",
        "error undefined c is_a celll",
        "error orphan dendrite",
        "error orphan f",
        "warning duplicate brain e",
        "warning deleted alone",
        "warning redundant pyramidal is_a cell",
    ]
    assert [row.suggestion for row in report.findings[4:7]] == ["Z:neuron", "Z:brain", None]
    assert report.findings[0].reason == "It closes a cycle: organ → brain → organ."


def test_logical_definitions_give_unsatisfiable_and_equivalent_classes(write_pair):
    changes = {
        "pyramidal": [*BASE["pyramidal"], "relationship: part_of Z:heart"],
        "betz": ["is_a: Z:pyramidal"],
        "chimera": ["is_a: Z:hybrid"],
        "myocyte": ["intersection_of: Z:cell", "intersection_of: part_of Z:heart"],
    }
    report = kgbf2.check(*write_pair(changes))
    assert format_findings(report) == [
        "error unsatisfiable pyramidal part_of heart",
        "error unsatisfiable chimera is_a hybrid",
        "error equivalent myocyte cardiac",
    ]
    assert report.findings[0].affected == ["Z:betz", "Z:dendrite"]
    assert "both muscle (Z:muscle) and neuron (Z:neuron), which are disjoint" in report.findings[0].reason


def test_making_a_term_obsolete_reports_its_remaining_links(write_pair):
    report = kgbf2.check(*write_pair({"pyramidal": ["is_obsolete: true", "is_a: Z:neuron"]}))
    assert format_findings(report) == [
        "error obsolete dendrite part_of pyramidal",
        "warning obsolete pyramidal is_a neuron",
    ]


def test_imported_files_add_their_axioms(write_pair, write_file):
    base, new = write_pair({"a": ["is_a: Y:1", "is_a: Y:2"], "b": ["is_a: Z:part"]}, header="import: y.obo")
    report = kgbf2.check(base, new)
    assert (format_findings(report), len(report.notes)) == (["warning undefined b is_a part"], 1)
    imported = write_file(
        "y.obo", "[Term]\nid: Y:1\ndisjoint_from: Y:2\n\n[Term]\nid: Z:part\nname: part\nis_a: Z:root\n"
    )
    report = kgbf2.check(base, new, imports=[imported])
    assert (format_findings(report), report.notes) == (["error unsatisfiable a is_a Y:1"], [])


def test_skos_counts_narrower_links_and_top_concepts(write_file):
    additions = """:star skos:narrower :dwarf, :giant . :white skos:related :star; skos:narrower :dwarf .
    :giant a skos:Concept; skos:prefLabel "giant"@en . :lost a skos:Concept; skos:prefLabel "lost"@en .
    :gas a skos:Concept; skos:prefLabel "gas"@en; skos:topConceptOf :scheme ."""
    report = kgbf2.check(write_file("base.ttl", SKOS), write_file("new.ttl", SKOS + additions))
    assert [(row.kind, row.head_label, row.tail_label) for row in report.findings] == [
        ("cycle", "dwarf", "white dwarf"),
        ("orphan", "lost", None),
        ("related", "star", "white dwarf"),
    ]
    assert report.links_added == 3


def test_table_from_a_pipe_is_checked(write_file, tmp_path):
    rows = "dog\tis_a\tmammal\nmammal\tis_a\tanimal\ncat\tis_a\tmammal\ncat\tchases\tdog\n"
    os.mkfifo(pipe := tmp_path / "63")
    threading.Thread(target=pipe.write_text, args=[rows], daemon=True).start()
    new = write_file("new.tsv", rows.replace("cat\tis_a\tmammal", "animal\tis_a\tdog"))
    assert format_findings(kgbf2.check(pipe, new)) == ["error cycle animal is_a dog", "error orphan cat"]


def test_command_exit_code_formats_and_no_workspace(write_pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    label = "a|b <img src=x> *c* [d](e) @editor"
    paths = list(map(str, write_pair({"a": ["is_a: Z:neuron", "is_a: Z:cell", f"name: {label}"]})))

    def run_check(*options):
        return CliRunner().invoke(app, ["check", *paths, *options], catch_exceptions=False)

    result = run_check()
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "Passed: 0 errors, 1 warning.")
    result = run_check("--fail-on", "cycle,redundant", "--format", "json")
    assert (result.exit_code, json.loads(result.stdout)["findings"][0]["head_label"]) == (1, label)
    result = run_check("--fail-on", "warning", "--format", "markdown")
    html = MarkdownIt().enable("table").render(result.stdout)
    assert result.exit_code == 1
    assert "<td>a|b &lt;img src=x&gt; *c* [d](e) @<!-- -->editor (Z:a) <em>is_a</em>" in html
    assert [path.name for path in tmp_path.iterdir()] == ["input"]


def test_invalid_arguments_are_refused(write_pair, write_file):
    base, new = write_pair({})
    with pytest.raises(UnknownNameError, match="Did you mean 'cycle'"):
        kgbf2.check(base, new, fail_on="cycles")
    with pytest.raises(UsageError, match="needs --advice"):
        kgbf2.check(base, new, fail_on="implausible")
    with pytest.raises(InputError, match="shares no term"):
        kgbf2.check(base, write_file("other.ttl", SKOS))
    with pytest.raises(InputError, match=r"conflict\.obo, line 3"):
        kgbf2.check(base, write_file("conflict.obo", "[Term]\nid: Z:root\n<<<<<<< HEAD\n"))
