import numpy as np
import polars as pl
import pytest

from alignment.support import get_pairs
from kgbf2.alignment.candidates import find_similar_encodings
from kgbf2.curation.decisions.records import Verdict
from kgbf2.errors import UnknownNameError, UsageError

SAME_NAMES = "organ liver kidney mucosa cortex artery vein bone femur"
EXPECTED_MATCHES = {(name, name) for name in SAME_NAMES.split()} | {
    ("heart", "hearts"),
    ("lung", "pulmo"),
    ("esophagus", "oesophagus"),
    ("esophagus_mucosa", "esophageal_mucosa"),
    ("nasal_mucosa", "mucosa_nasal"),
    ("kidney_cortex", "renal_cortex"),
    ("kidney_artery", "renal_artery"),
    ("kidney_vein", "renal_vein"),
    ("second_rib", "rib_ii"),
}


def test_alignment_is_right_and_symmetric(anatomies):
    rows = anatomies.align("A", "b.obo")
    assert get_pairs(rows) == EXPECTED_MATCHES
    assert get_pairs(rows, "skos:broadMatch") == {("pelvic_kidney", "kidney")}
    assert get_pairs(rows, "skos:narrowMatch") == {
        ("vertebra", "lumbar_vertebra"),
        ("vertebra", "cervical_vertebra"),
    }
    assert rows["probability"].is_sorted(descending=True) and rows["probability"].is_between(0.5, 1).all()
    assert get_pairs(anatomies.align("B:", "a", relations=["exact"])) == {
        pair[::-1] for pair in EXPECTED_MATCHES
    }


def test_top_ranks_candidates_and_flags_second_matches(anatomies):
    rows = anatomies.align("A", "B", top=2)
    assert get_pairs(rows.filter(rank=1)) >= EXPECTED_MATCHES
    assert rows["rank"].max() == 2
    alternatives = rows.filter(head="A:kidney_artery", rank=2)
    assert alternatives["probability"].item() < 0.1
    assert set(rows.filter(relation="skos:exactMatch", head="A:kidney_vein", rank=2)["conflict"]) <= {"merge"}


def test_verdicts_are_seeds_and_constraints(anatomies):
    verdicts = [
        Verdict("B:liver", "skos:exactMatch", "A:liver", "reject"),
        Verdict("A:vertebra", "skos:exactMatch", "B:femur", "accept"),
        Verdict("B:kidney", "skos:narrowMatch", "A:pelvic_kidney", "accept"),
    ]
    anatomies.record(verdicts)
    rows = anatomies.align("A", "B")
    assert get_pairs(rows) == EXPECTED_MATCHES - {("liver", "liver"), ("femur", "femur")}
    assert not {"A:vertebra", "A:pelvic_kidney"} & set(rows["head"])


def test_cycles_disjointness_and_merges_are_left_out(ingest_ontologies):
    project = ingest_ontologies(
        A="""
            thing
             animal | disjoint_from: A:plant
              coral | synonym: "sea flower" EXACT []
              dog
             plant
              oak
             vehicle
              carriage | synonym: "wagon" EXACT []
             seat
        """,
        B="""
            thing
             animal
              dog
             plant
              oak
              sea flower
             wagon
              vehicle
             chair | synonym: "seat" EXACT []
             bench | synonym: "seat" EXACT []
        """,
    )
    consistent = {(name, name) for name in ("thing", "animal", "dog", "plant", "oak", "vehicle")}
    assert get_pairs(project.align("A", "B")) == consistent
    conflicts = dict(project.align("A", "B", top=1).select("head", "conflict").rows())
    assert (conflicts["A:coral"], conflicts["A:carriage"]) == ("disjoint", "cycle")
    rows = project.align("A", "B", many=True)
    assert (
        get_pairs(rows) - consistent
        == get_pairs(rows.filter(conflict="merge"))
        == {("seat", "chair"), ("seat", "bench")}
    )


def test_background_source_and_xrefs_bridge_unlike_names(ingest_ontologies):
    project = ingest_ontologies(
        A="""
            disease
             whooping cough
             lockjaw | xref: C:tetanus
             rubeola | xref: UMLS:C1
             flu | xref: B:grippe
             gout | xref: PMID:1
        """,
        B="""
            disease
             pertussis
             tetanus
             measles | xref: UMLS_CUI:C1
             grippe
             mumps | xref: PMID:1
        """,
        C='pertussis | synonym: "whooping cough" EXACT []\ntetanus',
    )
    rows = project.align("A", "B").filter(justification="semapv:MappingChaining")
    expected = {
        ("whooping_cough", "pertussis"),
        ("lockjaw", "tetanus"),
        ("rubeola", "measles"),
        ("flu", "grippe"),
    }
    assert get_pairs(rows) == expected


def test_homonyms_of_unrelated_vocabularies_are_not_matched(ingest_ontologies):
    project = ingest_ontologies(
        A="""
            instrument
             keyboard
              organ
              piano
             brass
              horn
              tuba
              french horn
             strings
              violin
              cello
              harp
        """,
        B="""
            anatomy
             internal part
              organ
              gland
             appendage
              horn
              tail
              hoof
             fluid
              blood
              lymph
        """,
    )
    assert project.align("A", "B", write=True).is_empty()
    assert project.align("A", "B", top=1)["probability"].max() < 0.5


def test_terms_without_names_or_links_give_an_empty_result(project):
    project.ingest(
        pl.DataFrame({"head": ["A:100", "B:200"], "relation": "r", "tail": ["A:101", "B:201"]}),
        source="links",
    )
    assert project.align("A", "B").is_empty()


def test_invalid_vocabularies_are_reported(anatomies, write_file):
    anatomies.ingest(write_file("notes.txt", "The heart pumps blood to the lung."), source="notes")
    with pytest.raises(UnknownNameError, match="source or id prefix 'C'"):
        anatomies.align("A", "C")
    with pytest.raises(UsageError, match="notes has no terms"):
        anatomies.align("notes", "B")
    with pytest.raises(UsageError, match="two different vocabularies"):
        anatomies.align("A", "a.obo")
    with pytest.raises(UsageError, match="--top must be 1 or more, got 0"):
        anatomies.align("A", "B", top=0)


def test_predict_of_a_mapping_relation_needs_no_model(anatomies):
    assert get_pairs(anatomies.predict(relation="skos:exactMatch")) == EXPECTED_MATCHES
    assert anatomies.predict("A:pelvic_kidney", "skos:exactMatch").filter(tail="B:kidney").is_empty()
    rows = anatomies.predict(relation="skos:broadMatch", tail="B:kidney", top=1)
    assert get_pairs(rows, "skos:broadMatch") == {("pelvic_kidney", "kidney")}


def test_nearest_encodings_are_on_the_other_side():
    encodings = np.eye(3, dtype=np.float32)[[0, 1, 2, 2, 0, 1]]
    pairs = find_similar_encodings(encodings, np.array([0, 0, 0, 1, 1, 1, 2]), 1)
    assert set(pairs.rows()) == {(0, 4), (1, 5), (2, 3)}
