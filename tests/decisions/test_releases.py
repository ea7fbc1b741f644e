"""How decisions apply to later releases of a source."""

import polars as pl
import pytest

from decisions.support import format_triples, ingest_release, query_prediction_statuses
from kgbf2.curation.decisions.records import NewTerm, Verdict, make_provisional_id
from kgbf2.graph.schema import MERGES
from stores.support import commit_predictions, commit_source, query_edges

OBSOLETE = "is_obsolete: true"


@pytest.mark.parametrize(
    "overrides",
    [
        {"seal": [OBSOLETE, "replaced_by: Z:phocid"], "phocid": []},
        {"seal": [OBSOLETE, "replaced_by: Z:old"], "old": [OBSOLETE, "replaced_by: Z:phocid"], "phocid": []},
        {"seal": None, "phocid": ["alt_id: Z:seal"]},
    ],
)
def test_verdicts_are_remapped_to_the_replacement_term(zoo, tmp_path, overrides):
    zoo.record([Verdict("seal", "is_a", "mammal", "accept"), Verdict("seal", "near", "dog", "reject")])
    ingest_release(zoo, tmp_path, **overrides)
    assert format_triples(zoo.changes().added) == {"phocid is_a mammal"} and not len(zoo.changes().held_back)
    assert format_triples(zoo.graph().negatives) == {"phocid near dog"}
    commit_predictions(zoo, "m", "Z:phocid near Z:dog", "Z:seal near Z:dog")
    assert query_prediction_statuses(zoo) == {"rejected"}
    assert zoo.decide("Z:seal", "is_a", "mammal", "reject").head == "Z:phocid"
    assert not len(zoo.changes().added) and not len(zoo.changes().held_back)
    assert zoo.graph().resolve_current_ids(pl.Series(["Z:seal", "Z:dog", "Z:no"])).to_list() == [
        "Z:phocid",
        "Z:dog",
        None,
    ]


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"seal": None}, "no longer in the graph"),
        ({"seal": [OBSOLETE]}, "obsolete"),
        ({"seal": [OBSOLETE, "replaced_by: Z:dog", "replaced_by: Z:fish"]}, "no single replacement"),
        ({"seal": [OBSOLETE, "replaced_by: Z:old"], "old": [OBSOLETE, "replaced_by: Z:seal"]}, "obsolete"),
        ({"seal": [OBSOLETE, "replaced_by: Z:mammal"]}, "Both ends are now Z:mammal"),
    ],
)
def test_verdict_without_a_valid_replacement_is_flagged_and_inactive(zoo, tmp_path, overrides, reason):
    zoo.decide("seal", "is_a", "mammal", "accept")
    ingest_release(zoo, tmp_path, **overrides)
    assert reason in zoo.decisions(attention=True)["flag"].item()
    assert not len(zoo.changes().added) and "curation" not in zoo.graph().facts["sources"].explode()
    ingest_release(zoo, tmp_path)
    assert format_triples(zoo.changes().added) == {"seal is_a mammal"}


def test_xref_from_another_ontology_is_not_a_replacement(zoo, tmp_path, write_file):
    zoo.decide("seal", "is_a", "mammal", "accept")
    zoo.ingest(
        write_file("other.obo", "format-version: 1.4\n\n[Term]\nid: Y:1\nname: pinniped\nxref: Z:seal\n")
    )
    ingest_release(zoo, tmp_path, seal=None)
    assert format_triples(zoo.changes().held_back) == {"seal is_a mammal"}


def test_opposite_verdicts_on_merged_terms_are_disputed(zoo):
    zoo.decide("seal", "is_a", "mammal", "accept")
    zoo.decide("seal", "is_a", "fish", "reject")
    commit_source(zoo, "mapping", [], merges=MERGES.from_columns(id=["Z:fish"], into=["Z:mammal"]))
    assert zoo.changes().held_back["status"].to_list() == ["disputed"]
    assert zoo.decide("seal", "is_a", "Z:fish", "accept").state == "accepted"


def test_release_that_applies_the_patch_leaves_no_changes(any_store, tmp_path):
    ingest_release(any_store, tmp_path)
    verdicts = [
        Verdict("sea otter", "is_a", "mammal", "accept"),
        Verdict("whale", "is_a", "fish", "remove", to_tail="mammal"),
    ]
    any_store.record(verdicts, [NewTerm("sea otter")])
    any_store.decide("fin", "part_of", "sea otter", "reject")
    ingest_release(
        any_store, tmp_path, whale=["is_a: Z:mammal"], enhydra=["name: Sea_otter", "is_a: Z:mammal"]
    )
    changes = any_store.changes()
    assert not any(map(len, (changes.added, changes.removed, changes.terms, changes.held_back)))
    assert "NEW:" not in str(query_edges(any_store)) and any_store.status().entities == 8
    assert "fin part_of enhydra" in format_triples(any_store.graph().negatives)


def test_new_term_is_not_matched_to_a_preexisting_or_external_homonym(zoo, tmp_path, write_file):
    term_id = make_provisional_id("seal")
    zoo.record([Verdict(term_id, "is_a", "animal", "accept")], [NewTerm("seal", "A stamp.", homonym=True)])
    zoo.ingest(write_file("other.obo", "format-version: 1.4\n\n[Term]\nid: Y:1\nname: seal\n"))
    assert zoo.changes().terms["id"].to_list() == [term_id]
    ingest_release(zoo, tmp_path, one=['def: "A stamp." []'], two=['synonym: "seal" EXACT []'])
    assert not len(zoo.changes().terms) and "any of Z:one, Z:two" in zoo.changes().held_back["reason"][0]
    ingest_release(zoo, tmp_path, one=['def: "A stamp." []'])
    assert format_triples(zoo.changes().added) == {"one is_a animal"}


def test_rejected_link_that_a_release_asserts_is_flagged_and_not_removed(zoo, tmp_path):
    zoo.decide("seal", "is_a", "fish", "reject")
    ingest_release(zoo, tmp_path, seal=["is_a: Z:fish"])
    assert not len(zoo.changes().removed) and "now states" in zoo.changes().held_back["reason"].item()
    zoo.decide("seal", "is_a", "fish", "remove")
    assert format_triples(zoo.changes().removed) == {"seal is_a fish"} and not len(zoo.changes().held_back)


def test_removal_of_a_link_to_an_obsolete_term_is_not_remapped(zoo, tmp_path):
    fish_lines = [OBSOLETE, "replaced_by: Z:animal"]
    ingest_release(zoo, tmp_path, fish=fish_lines, whale=["is_a: Z:fish", "is_a: Z:animal"])
    zoo.decide("whale", "is_a", "Z:fish", "remove")
    assert format_triples(zoo.changes().removed) == {"whale is_a fish"}
    ingest_release(zoo, tmp_path, fish=fish_lines, whale=["is_a: Z:animal"])
    assert "whale is_a animal" in format_triples(zoo.graph().facts) and not len(zoo.decisions(attention=True))
