import os

import pytest

from helpers import get_entity, get_fact_triples
from kgbf2.curation.decisions.records import Verdict
from kgbf2.errors import UsageError

OBO = """format-version: 1.2
ontology: zoo

[Term]
id: ZOO:1
name: animal

[Term]
id: ZOO:2
name: dog
synonym: "mutt" RELATED []
is_a: ZOO:1
"""
SKOS = """@prefix skos: <http://www.w3.org/2004/02/skos/core#> . @prefix zoo: <http://example.org/zoo#> .
zoo:1 a skos:Concept; skos:prefLabel "animal"@en .
zoo:2 a skos:Concept; skos:prefLabel "dog"@en; skos:broader zoo:1 .
"""


def get_synonyms(graph, label):
    return {(row["text"], row["scope"]) for row in graph.entities.filter(label=label)["synonyms"][0]}


@pytest.fixture
def zoo_file(project, write_file):
    project.ingest(path := write_file("zoo.obo", OBO))
    return path


def test_synonym_is_decided_disputed_and_undone_like_a_link(project, zoo_file):
    facts = get_fact_triples(project)
    decision = project.decide(" domestic  dog", "synonym_of", "dog", "accept", curator="a")
    assert (decision.head_label, decision.relation) == ("domestic dog", "exact_synonym_of")
    assert project.decide("mutt", "related_synonym_of", "dog", "reject", curator="a").status == "removed"
    assert get_synonyms(project.graph(), "dog") == {("domestic dog", "exact")}
    assert get_fact_triples(project) == facts
    assert set(project.decisions()["head_label"]) == {"domestic dog", "mutt"}

    assert project.decide("domestic dog", "synonym_of", "dog", "reject", curator="b").state == "disputed"
    assert [change.head for change in project.patch().left_out] == ["domestic dog"]
    project.undo(curator="a")
    assert get_synonyms(project.graph(), "dog") == {("mutt", "related")}
    for text, verdict, message in (
        ("dog", "accept", "already the label"),
        (" ", "accept", "got 0"),
        ("cur", "remove", "No source has the link cur exact_synonym_of"),
        ("TEXT:0123456789abcdef", "accept", "not the id of a current proposal"),
    ):
        with pytest.raises(UsageError, match=message):
            project.decide(text, "synonym_of", "dog", verdict)


def test_release_fulfills_a_synonym_and_a_later_one_flags_it(project, zoo_file):
    project.decide("hound", "synonym_of", "dog", "accept")
    zoo_file.write_text(OBO + 'synonym: "hound" EXACT []\n')
    project.ingest(zoo_file)
    assert project.changes().synonyms.is_empty()
    zoo_file.write_text(OBO)
    project.ingest(zoo_file)
    assert "has since deleted it" in project.decisions(attention=True)["flag"].item()
    assert get_synonyms(project.graph(), "dog") == {("mutt", "related")}


def test_relation_of_a_source_with_the_same_name_stays_a_link(project, write_file):
    project.ingest(write_file("words.tsv", "big\tsynonym_of\tlarge\nhuge\tsynonym_of\tvast\n"))
    project.decide("huge", "synonym_of", "large", "accept")
    assert ("huge", "synonym_of", "large") in get_fact_triples(project)
    assert not get_entity(project, "large")["synonyms"]


@pytest.mark.parametrize("format", ["turtle", "owl"])
def test_rdf_patch_adds_synonyms(project, zoo_file, load_graph, write_file, format):
    text = 'the "best" <friend> \\ é'
    project.decide(text, "broad_synonym_of", "dog", "accept")
    project.decide("mutt", "related_synonym_of", "dog", "remove")
    project.add_term("cat", parents=["animal"], synonyms=["house cat"])
    patch = project.patch(format, ids="ZOO:3-ZOO:9")
    assert (patch.synonyms, [change.head for change in patch.left_out]) == (2, ["mutt"])
    graph = load_graph(zoo_file, write_file(patch.filename, patch.text))
    assert get_synonyms(graph, "dog") == {(text, "broad"), ("mutt", "related")}
    assert get_synonyms(graph, "cat") == {("house cat", "exact")}
    assert [change.head for change in project.patch("kgcl", ids="ZOO:3-ZOO:9").left_out] == [text]
    assert "house cat" in project.patch("csv").text
    assert project.patch("sssom").synonyms == 0


def test_skos_patch_uses_alt_label_with_the_language(project, write_file):
    project.ingest(write_file("zoo.ttl", SKOS))
    project.decide("hound", "synonym_of", "dog", "accept")
    assert 'skos:altLabel "hound"@en' in project.patch("turtle").text


@pytest.mark.skipif(not os.environ.get("KGBF2_SYNONYM_TOOLS"), reason="set KGBF2_SYNONYM_TOOLS=1 to run")
def test_oak_and_robot_apply_synonyms(project, zoo_file, load_graph, tmp_path, run_python_tool, run_robot):
    project.record(
        [
            Verdict("hound", "synonym_of", "dog", "accept", comment="Seen in text."),
            Verdict("-puppy", "narrow_synonym_of", "dog", "accept"),
            Verdict("mutt", "related_synonym_of", "dog", "remove"),
        ]
    )
    added, output = {("hound", "exact"), ("-puppy", "narrow")}, tmp_path / "patched.obo"
    project.export(patch := tmp_path / "patch.kgcl")
    options = ("--changes-input", patch, "--changes-format", "kgcl", "-O", "obo", "-o", output)
    run_python_tool("runoak", "-i", f"simpleobo:{zoo_file}", "apply", *options)
    assert get_synonyms(load_graph(output), "dog") == added
    project.export(patch := tmp_path / "patch.tsv", format="robot")
    run_robot("template", "--merge-before", "-i", zoo_file, "-t", patch, "-o", output)
    assert get_synonyms(load_graph(output), "dog") == added | {("mutt", "related")}
