"""Recording, undoing and disputing decisions, on both stores."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

import kgbf2
from decisions.support import format_triples, ingest_release, query_prediction_statuses
from helpers import get_entity, run_cli, run_cli_json
from kgbf2.curation.decisions import session as session_module
from kgbf2.curation.decisions.records import (
    NewTerm,
    Verdict,
    make_provisional_id,
)
from kgbf2.errors import UnknownNameError, UsageError
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import FACTS, RELATIONS
from stores.support import commit_predictions, commit_source, query_edges

STATUSES = {"accept": "accepted", "reject": "rejected", "unsure": "unsure"}


@pytest.fixture(autouse=True)
def disable_journal_flush(monkeypatch):
    monkeypatch.setattr(session_module, "FLUSH_DELAY_SECONDS", 600)


def test_recorded_decision_is_visible_to_other_readers(any_store, tmp_path):
    ingest_release(any_store, tmp_path)
    commit_predictions(any_store, "m", "Z:seal is_a Z:mammal")
    initial_fact_count = any_store.status().facts
    with any_store.desk() as session, kgbf2.open(any_store.workspace.path) as other:
        assert query_prediction_statuses(other) == {"pending"}
        [decision] = session.record(
            [Verdict("seal", "is_a", "mammal", "accept", comment="fur")], curator="A"
        ).decisions
        assert (decision.head, decision.model, decision.state) == ("Z:seal", "m", "accepted")
        assert other.store.read_journal() and other.status().facts == initial_fact_count + 1
        assert "seal is_a mammal" in format_triples(other.graph().facts)
        edges = other.query(
            "MATCH ({id: 'Z:seal'})-[r:is_a]->() RETURN r.sources AS s, r.curator AS c, r.time AS t"
        )
        assert edges == [{"s": ["curation"], "c": "A", "t": decision.time}] and query_prediction_statuses(
            other
        ) == {"accepted"}
    assert not any_store.store.read_journal() and len(any_store.graph().decisions) == 1
    any_store.remove_model("m", force=True)
    assert any_store.decisions().select("model", "comment", "state").rows() == [("m", "fur", "accepted")]


def test_concurrent_curators_lose_no_decision_and_bypass_the_write_lock(any_store):
    commit_source(any_store, "chain", [f"e{index} r e{index + 1}" for index in range(10)])

    def record_verdicts(curator):
        with kgbf2.open(any_store.workspace.path) as curator_project:
            session = curator_project.desk()
            for index in range(8):
                session.record([Verdict(f"e{index}", "r", curator, "accept")], curator=curator)
            session.record(
                [Verdict("e5", "r", "e0", "accept" if curator == "e9" else "reject")], curator=curator
            )

    with any_store.store.lock_for_writing(), ThreadPoolExecutor() as executor:
        list(executor.map(record_verdicts, ["e9", "e10"]))
    assert len(any_store.changes().added) == 16
    assert any_store.changes().held_back["status"].to_list() == ["disputed"]
    assert len(query_edges(any_store)) == 26


def test_refresh_loads_other_curators_decisions_and_detects_a_new_snapshot(any_store, tmp_path):
    ingest_release(any_store, tmp_path)
    with any_store.desk() as session, kgbf2.open(any_store.workspace.path) as other:
        snapshot_key = session.snapshot_key
        with other.desk() as other_session:
            other_session.record([Verdict("fin", "part_of", "whale", "reject")])
            session.refresh()
        other.decide("seal", "is_a", "fish", "unsure")
        session.refresh()
        assert (session.snapshot_key, session.version) == (snapshot_key, 2)
        assert format_triples(session.get_changed_links(0).filter(status="rejected")) == {"fin part_of whale"}
        commit_predictions(other, "m", "Z:fin part_of Z:whale", "Z:dog is_a Z:fish")
        session.refresh()
        assert session.snapshot_key != snapshot_key and format_triples(session.get_changed_links(1)) == {
            "seal is_a fish"
        }
        assert session.add_status(session.predictions)["status"].to_list() == ["rejected", "pending"]


def test_journal_is_flushed_after_the_delay_once_the_write_lock_is_free(any_store, monkeypatch):
    monkeypatch.setattr(session_module, "FLUSH_DELAY_SECONDS", 0.05)
    commit_source(any_store, "one", ["a r b"])
    with kgbf2.open(any_store.workspace.path) as other, other.desk() as session:
        with any_store.store.lock_for_writing():
            session.record([Verdict("b", "r", "a", "accept")])
            time.sleep(0.2)
            assert any_store.store.read_journal()
        deadline = time.monotonic() + 60
        while any_store.store.read_journal() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert len(any_store.store.load_revision().graph.facts) == 2


def test_new_term_and_its_links_are_recorded_and_undone_atomically(any_store, tmp_path):
    ingest_release(any_store, tmp_path)
    initial_state, term_id = (any_store.status(), query_edges(any_store)), make_provisional_id("Otter")
    any_store.record([Verdict("Otter", "is_a", "mammal", "accept")], [NewTerm("Otter", "It swims.")])
    assert get_entity(any_store, term_id)["description"] == "It swims."
    assert f"{term_id} is_a Z:mammal" in query_edges(any_store)
    assert any_store.status().entities == initial_state[0].entities + 1
    any_store.decide("otter", "near", "fish", "accept")
    assert any_store.changes().terms.select("id", "label").rows() == [(term_id, "Otter")]
    any_store.undo(any_store.changes().terms["batch"][0])
    assert (any_store.status(), query_edges(any_store)) == initial_state
    assert not any_store.query(f"MATCH (n {{id: '{term_id}'}}) RETURN n")
    assert "withdrawn" in any_store.changes().held_back["reason"].item()


def test_verdict_overrides_source_weights_on_all_equivalent_triples(zoo):
    facts = FACTS.from_columns(
        head=["Z:seal", "Z:fish", "Z:dog"],
        relation=["eats", "eaten_by", "near"],
        tail=["Z:fish", "Z:seal", "Z:seal"],
        weight=[1, 90, 0],
        against=[0, 0, 90],
    )
    relations = RELATIONS.from_columns(id=["eats", "eaten_by"], inverse=["eaten_by", "eats"])
    triples = ["Z:seal eats Z:fish", "Z:fish eaten_by Z:seal", "Z:dog near Z:seal"]
    commit_source(zoo, "counts", triples, facts=facts, relations=relations)
    assert zoo.decide("seal", "eats", "fish", "reject").status == "removed"
    zoo.decide("fin", "part_of", "fish", "remove")
    zoo.decide("seal", "near", "dog", "accept")
    graph = zoo.graph()
    assert format_triples(graph.negatives) == {"seal eats fish", "fin part_of fish"}
    assert format_triples(graph.facts.filter(graph.facts["relation"] != "is_a")) == {"seal near dog"}
    assert format_triples(zoo.changes().removed) == {
        "seal eats fish",
        "fish eaten_by seal",
        "fin part_of fish",
    }
    assert zoo.changes("zoo").removed.select("head", "axiom").rows() == [("Z:fin", "restriction")]
    assert zoo.status().facts == len(graph.facts)


def test_exact_match_can_be_decided_without_being_declared(zoo):
    zoo.decide("seal", "skos:exactMatch", "whale", "accept")
    zoo.decide("whale", "skos:exactMatch", "seal", "reject")
    assert zoo.decisions()["status"].to_list() == ["rejected"]


def test_disputed_link_leaves_the_graph_unchanged_until_overruled(zoo):
    commit_predictions(zoo, "m", "Z:whale is_a Z:mammal")
    zoo.record([Verdict("whale", "is_a", "fish", "remove", to_tail="mammal")], curator="A")
    assert zoo.decide("whale", "is_a", "mammal", "unsure", curator="C").state == "accepted"
    assert zoo.decide("whale", "is_a", "mammal", "reject", curator="B").state == "disputed"
    assert "whale is_a mammal" not in format_triples(zoo.graph().statements) and query_prediction_statuses(
        zoo
    ) == {"disputed"}
    changes = zoo.changes()
    assert not len(changes.added) and not len(changes.removed) and len(changes.held_back) == 2
    assert zoo.decisions(attention=True)["curator"].to_list() == ["A", "C", "B"]
    assert zoo.decide("whale", "is_a", "mammal", "accept", curator="D", overrule=True).state == "accepted"
    assert format_triples(zoo.changes().added) == {"whale is_a mammal"} and len(zoo.changes().removed) == 1
    assert zoo.undo(curator="d").decisions[0].state == "disputed"


def test_batch_with_an_invalid_verdict_records_nothing(zoo):
    valid_verdict = Verdict("seal", "is_a", "mammal", "accept")
    with zoo.desk() as session:
        for invalid_verdict, error_type, message in (
            (Verdict("sael", "is_a", "fish", "accept"), UnknownNameError, "Did you mean 'seal'"),
            (Verdict("seal", "iz_a", "fish", "accept"), UnknownNameError, "Did you mean 'is_a'"),
            (Verdict("seal", "is_a", "fish", "acept"), UnknownNameError, "Did you mean 'accept'"),
            (Verdict("mammal", "is_a", "dog", "remove"), UsageError, "No source has the link"),
            (Verdict("seal", "is_a", "mammal", "reject"), UsageError, "two different verdicts"),
        ):
            with pytest.raises(error_type, match=message):
                session.record([valid_verdict, invalid_verdict])
        with pytest.raises(UsageError, match="Z:dog already has the name"):
            session.record([valid_verdict], [NewTerm("Dog")])
        with pytest.raises(UsageError, match="no decision to undo"):
            session.undo()
        session.record([Verdict("seal", "is_a", "fish", "reject", to_tail="mammal")])
    assert zoo.decisions()["status"].to_list() == ["rejected", "accepted"]


class HistoryEntry(NamedTuple):
    batch: str
    link_index: int
    curator: str
    verdict: str
    overrule: bool


def replay_history(history, link_index):
    """Return the active status of each curator on one link."""
    statuses = {}
    for entry in history:
        if entry.link_index == link_index:
            if entry.overrule:
                statuses.clear()
            statuses[entry.curator] = STATUSES[entry.verdict]
    return statuses


def combine_statuses(statuses):
    definite_statuses = set(statuses) - {"unsure"}
    if len(definite_statuses) == 2:
        return "disputed"
    if definite_statuses:
        return definite_statuses.pop()
    return "unsure" if statuses else "pending"


def test_random_history_matches_a_reference_replay(zoo):
    rng, history = random.Random(0), []
    equivalent_triples = [
        [("Z:dog", "skos:exactMatch", "Z:seal"), ("Z:seal", "skos:exactMatch", "Z:dog")],
        [("Z:seal", "eats", "Z:fish"), ("Z:fish", "eaten_by", "Z:seal")],
    ]
    relations = RELATIONS.from_columns(id=["eats", "eaten_by"], inverse=["eaten_by", "eats"])
    commit_source(zoo, "diet", ["Z:whale eats Z:fish"], relations=relations)
    with zoo.desk() as session:
        for _ in range(80):
            if history and rng.random() < 0.3:
                session.undo(history.pop(rng.randrange(len(history))).batch)
            else:
                link_index, curator, overrule = rng.randrange(2), rng.choice("AB"), rng.random() < 0.1
                verdict = rng.choice(list(STATUSES))
                triple = rng.choice(equivalent_triples[link_index])
                recorded = session.record([Verdict(*triple, verdict)], curator=curator, overrule=overrule)
                history.append(HistoryEntry(recorded.batch, link_index, curator, verdict, overrule))
            for link_index, (triple, (head, relation, tail)) in enumerate(equivalent_triples):
                expected = replay_history(history, link_index)
                assert dict(session.get_opinions(*triple)["curator", "status"].rows()) == expected
                rows = FACTS.from_columns(head=[head], relation=[relation], tail=[tail]).collect()
                assert session.add_status(rows)["status"].item() == combine_statuses(expected.values())
        rebuilt_graph = Graph(session.graph.sources, zoo.graph().decisions)
        assert rebuilt_graph.verdicts.sort("link").equals(session.verdicts.sort("link"))


def test_decision_commands(zoo):
    workspace_path, orcid = zoo.workspace.path, "0000-0000-0000-001X"
    moved = run_cli_json(
        workspace_path, "decide", "whale", "is_a", "fish", "remove", "--to-tail", "mammal", "--curator", orcid
    )
    assert (moved["tail"], moved["status"], moved["curator"]) == ("Z:mammal", "accepted", orcid)
    assert (
        "New term otter (NEW:"
        in run_cli(workspace_path, "add-term", "otter", "--parent", "mammal", "--curator", "B").stdout
    )
    undo_output = run_cli(workspace_path, "undo", "--curator", f"https://orcid.org/{orcid}").stdout
    assert "undone (removed), now pending" in undo_output and "undone (accepted), now pending" in undo_output
    listing = run_cli(workspace_path, "decisions").stdout
    assert "(new term)" in listing and "mammal (Z:mammal)" in listing and "whale" not in listing
    assert len(zoo.decisions(log=True)) == 6
