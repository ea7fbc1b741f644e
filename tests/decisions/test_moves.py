"""A new parent that makes a present one redundant is decided and exported as one move."""

import random

import networkx as nx
import polars as pl
import pytest
from typer.testing import CliRunner

from decisions.support import format_triples, ingest_release
from kgbf2.cli import app
from kgbf2.curation.decisions.records import Verdict
from kgbf2.evaluation.edit_kinds import classify_edits
from kgbf2.graph.hierarchy import Hierarchy
from kgbf2.graph.schema import TRIPLE
from stores.support import commit_predictions

MOVE = "Z:seal", "is_a", "Z:mammal"


@pytest.fixture
def zoo(project, tmp_path):
    ingest_release(project, tmp_path, seal=["is_a: Z:animal"])
    return project


def get_changes(project):
    changes = project.changes()
    return format_triples(changes.added), format_triples(changes.removed)


def test_replaced_parents_and_edit_kinds_agree_with_networkx(project, write_file):
    rng = random.Random(0)
    dag = nx.DiGraph((f"T:{child}", f"T:{rng.randrange(child)}") for child in [*range(1, 25)] * 2)
    stanzas = (f"[Term]\nid: {term}\n" + "".join(f"is_a: {parent}\n" for parent in dag[term]) for term in dag)
    project.ingest(write_file("dag.obo", "format-version: 1.4\n\n" + "\n".join(stanzas)))
    pairs = [(head, tail) for head in dag for tail in dag if not nx.has_path(dag, head, tail)]
    rows = pl.DataFrame([(head, "is_a", tail) for head, tail in pairs], TRIPLE, orient="row")
    parents_above = [sorted(set(dag[head]) & nx.descendants(dag, tail)) for head, tail in pairs]

    graph = project.graph()
    actual = Hierarchy.from_graph(graph).list_replaced_parents(rows).list.sort().to_list()
    assert any(actual) and actual == [
        [] if nx.has_path(dag, tail, head) else parents
        for (head, tail), parents in zip(pairs, parents_above, strict=True)
    ]
    vocabulary = graph.vocabulary
    kinds = classify_edits(vocabulary, graph.encoded.to_triples(vocabulary), vocabulary.encode_triples(rows))
    assert kinds.to_list() == [
        "move_down" if parents else "other_parent" if dag[head] else "first_parent"
        for (head, _), parents in zip(pairs, parents_above, strict=True)
    ]


def test_move_is_one_batch_and_accept_keeps_the_parent(zoo):
    result = CliRunner().invoke(app, ["--workspace", str(zoo.workspace.path), "decide", *MOVE, "move"])
    assert (
        result.output == "seal (Z:seal) is_a mammal (Z:mammal): accepted\n  Moved from animal (Z:animal).\n"
    )
    assert zoo.patch().text == (
        "delete edge Z:seal rdfs:subClassOf Z:animal\ncreate edge Z:seal rdfs:subClassOf Z:mammal\n"
    )
    zoo.undo()
    assert get_changes(zoo) == (set(), set())
    assert zoo.decide(*MOVE, "accept").moved_from == []
    assert get_changes(zoo) == ({"seal is_a mammal"}, set())


@pytest.mark.parametrize("verdict", ["reject", "unsure"])
def test_changing_the_verdict_on_a_move_restores_the_parent(zoo, verdict):
    zoo.decide(*MOVE, "move")
    assert zoo.decide(*MOVE, verdict).tail == "Z:mammal"
    assert get_changes(zoo) == (set(), set())


def test_reverting_a_second_move_restores_the_first(zoo):
    zoo.decide(*MOVE, "move")
    assert zoo.decide("seal", "is_a", "dog", "move").moved_from == ["Z:mammal"]
    assert get_changes(zoo) == ({"seal is_a dog"}, {"seal is_a animal"})
    zoo.decide("seal", "is_a", "dog", "reject")
    assert get_changes(zoo) == ({"seal is_a mammal"}, {"seal is_a animal"})


def test_move_removes_only_links_that_stay_entailed(zoo):
    zoo.record([Verdict(*MOVE, "move"), Verdict(*MOVE[::-1], "move")])
    assert get_changes(zoo)[1] == set()
    zoo.undo()
    zoo.decide("mammal", "is_a", "animal", "remove")
    assert zoo.decide(*MOVE, "move").moved_from == []


def test_move_keeps_the_genus_of_a_logical_definition(project, tmp_path):
    ingest_release(project, tmp_path, seal=["intersection_of: Z:animal", "intersection_of: part_of Z:fish"])
    assert project.decide(*MOVE, "move").moved_from == []


def test_new_term_is_inserted_above_its_children(zoo):
    zoo.add_term("swimmer", parents=["animal"], children=["seal", "whale"], id="Z:swimmer")
    added = {"swimmer is_a animal", "seal is_a swimmer", "whale is_a swimmer"}
    assert get_changes(zoo) == (added, {"seal is_a animal"})


def test_sheet_shows_and_records_a_move(zoo, tmp_path):
    commit_predictions(zoo, "bf2", " ".join(MOVE))
    zoo.export(path := tmp_path / "review.csv", format="sheet")
    sheet = pl.read_csv(path)
    assert sheet["replaces_label"].to_list() == ["animal"]
    sheet.with_columns(verdict=pl.lit("Move")).write_csv(path)
    assert zoo.read_sheet(path).recorded == {"accepted": 1, "removed": 1}
    assert zoo.read_sheet(path).recorded == {}


def test_move_in_the_downward_direction_is_held_back_and_reverted_as_a_whole(project, write_file):
    statements = (
        "@prefix skos: <http://www.w3.org/2004/02/skos/core#> . @prefix : <http://example.org/> ."
        ":seal skos:broader :animal . :mammal skos:broader :animal . :mammal skos:narrower :dog ."
    )
    project.ingest(write_file("zoo.ttl", statements))
    link = "http://example.org/mammal", "narrower", "http://example.org/seal"
    project.decide(*link, "move", curator="ann")
    assert len(project.changes().removed) == 1
    project.decide(*link, "reject", curator="bob")
    assert project.changes().removed.is_empty() and len(project.changes().held_back) == 2
    project.decide(*link, "reject", curator="ann")
    assert project.changes().removed.is_empty() and project.changes().held_back.is_empty()


def test_sheet_changes_an_acceptance_into_a_move_once(zoo, tmp_path):
    commit_predictions(zoo, "bf2", " ".join(MOVE))
    zoo.export(path := tmp_path / "review.csv", format="sheet")
    for verdict in ("accept", "move"):
        pl.read_csv(path).with_columns(verdict=pl.lit(verdict)).write_csv(path)
        zoo.read_sheet(path)
    assert get_changes(zoo) == ({"seal is_a mammal"}, {"seal is_a animal"})
    zoo.decide("Z:seal", "is_a", "Z:animal", "accept")
    assert zoo.read_sheet(path).recorded == {}
