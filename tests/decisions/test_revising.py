"""Revising decisions: second corrections, comments, redo, and edits of new terms."""

import pytest

from decisions.support import format_triples, ingest_release
from kgbf2.curation.decisions.records import NewTerm, TermEdit, Verdict, make_provisional_id
from kgbf2.errors import UsageError
from kgbf2.graph.lookup import NameResolver

OTTER = make_provisional_id("otter")


@pytest.fixture
def session(zoo):
    with zoo.desk() as session:
        yield session


def get_statuses(session):
    links = session.verdicts.drop_nulls("relation").select("head", "relation", "tail", "status").rows()
    return {" ".join(link).replace("Z:", ""): status for *link, status in links}


def correct(session, tail, to_tail):
    return session.record([Verdict("seal", "is_a", tail, "reject", to_tail=to_tail)])


def test_second_correction_replaces_the_first(zoo):
    zoo.decide("seal", "is_a", "fish", "reject", to_tail="dog")
    assert zoo.decide("seal", "is_a", "fish", "reject", to_tail="mammal").retracted == ["Z:dog"]
    assert format_triples(zoo.changes().added) == {"seal is_a mammal"}
    zoo.undo()
    assert format_triples(zoo.changes().added) == {"seal is_a dog"}


def test_correction_lasts_as_long_as_a_denial_refers_to_it(session):
    session.record([Verdict("seal", "is_a", "dog", "unsure")])
    correct(session, "fish", "dog")
    correct(session, "whale", "dog")
    session.record([Verdict("seal", "is_a", "fish", "reject", comment="It has fur.")])
    correct(session, "whale", "mammal")
    assert get_statuses(session)["seal is_a dog"] == "accepted"
    session.record([Verdict("seal", "is_a", "fish", "accept")])
    assert get_statuses(session)["seal is_a dog"] == "unsure"
    session.record([Verdict("seal", "is_a", "mammal", "accept")])
    correct(session, "whale", "animal")
    assert get_statuses(session)["seal is_a mammal"] == "accepted"


def test_editing_the_correction_in_a_sheet_replaces_it(zoo, write_file):
    for tail in ("dog", "mammal", "dog"):
        path = write_file("sheet.csv", f"head,relation,tail,verdict,to_tail\nseal,is_a,fish,reject,{tail}\n")
        zoo.read_sheet(path)
        assert format_triples(zoo.changes().added) == {f"seal is_a {tail}"}
    zoo.decide("seal", "is_a", "fish", "reject", to_tail="animal")
    assert zoo.read_sheet(path).batch is None


def test_new_verdict_keeps_the_comment_unless_it_has_one(session):
    steps = [
        ("accept", "fur", "fur"),
        ("unsure", None, "fur"),
        ("reject", "fins", "fins"),
        ("accept", "", None),
    ]
    for verdict, comment, expected in steps:
        batch = session.record([Verdict("seal", "is_a", "mammal", verdict, comment=comment)])
        assert batch.decisions[0].comment == expected


def test_self_link_is_refused_unless_its_relation_has_some(zoo, tmp_path):
    ingest_release(zoo, tmp_path, dog=["relationship: near Z:dog"])
    with zoo.desk() as session:
        for verdict in (
            Verdict("seal", "is_a", "Z:seal", "accept"),
            Verdict("seal", "part_of", "fish", "reject", to_tail="seal"),
        ):
            with pytest.raises(UsageError, match="cannot be linked to itself"):
                session.record([verdict])
        session.record([Verdict("seal", "near", "seal", "accept")])
        assert get_statuses(session) == {"seal near seal": "accepted"}


def test_redo_restores_undone_batches_until_the_next_decision(session):
    states = [get_statuses(session)]
    for tail in ("dog", "mammal"):
        correct(session, "fish", tail)
        states.append(get_statuses(session))
    for method, index in (("undo", 1), ("undo", 0), ("redo", 1), ("redo", 2), ("undo", 1)):
        batch = getattr(session, method)()
        assert (batch.decisions[0].verdict, get_statuses(session)) == ("rejected", states[index])
    session.record([Verdict("fin", "near", "dog", "unsure")])
    with pytest.raises(UsageError, match="undone nothing"):
        session.redo()


def test_edited_term_keeps_its_id_and_links(zoo):
    zoo.add_term("otter", "It swims.", parents=["mammal"], synonyms=["lutra", "water dog"])
    with pytest.raises(UsageError, match="Z:dog already has"):
        zoo.edit_term("otter", label="Dog")
    zoo.edit_term("otter", label="river otter", synonyms=["lutra", "Lontra"])
    changes = zoo.changes()
    assert changes.terms["id", "label", "description"].rows() == [(OTTER, "river otter", "It swims.")]
    assert sorted(changes.synonyms["text"]) == ["Lontra", "lutra"]
    assert format_triples(changes.added) == {f"{OTTER} is_a mammal"}
    with zoo.desk() as session:
        assert session.record([], [NewTerm("otter")], curator="B").decisions[0].head == f"{OTTER}-2"
        session.edit_term(TermEdit(OTTER, description=""))
        assert session.verdicts.filter(head=OTTER, label="river otter")["description"].item() is None


def test_withdrawn_term_returns_its_children_to_their_parents(zoo):
    original_facts = format_triples(zoo.graph().facts)
    zoo.add_term("canid", parents=["mammal"], children=["dog"], synonyms=["Canidae"], curator="A")
    with pytest.raises(UsageError, match="decisions by A"):
        zoo.withdraw_term("canid", curator="B")
    zoo.withdraw_term("canid", curator="B", overrule=True)
    assert format_triples(zoo.graph().facts) == original_facts
    assert zoo.decisions(attention=True).is_empty() and not zoo.patch("csv").text.splitlines()[1:]
    zoo.undo(curator="B")
    assert format_triples(zoo.changes().removed) == {"dog is_a mammal"} and len(zoo.changes().terms) == 1


def test_alt_id_resolves_to_its_term(zoo, tmp_path):
    ingest_release(zoo, tmp_path, dog=["alt_id: Z:0649", "is_a: Z:mammal"])
    assert NameResolver.from_graph(zoo.graph()).resolve_entity("Z:0649") == "Z:dog"
    assert zoo.explain("Z:0649", "is_a", "animal", scores=False).head.id == "Z:dog"
