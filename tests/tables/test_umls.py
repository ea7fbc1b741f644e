"""The UMLS Metathesaurus and Semantic Network loaders."""

import random

import pytest

import kgbf2
from helpers import get_entity, get_fact_triples
from kgbf2.errors import InputError, UnknownNameError

LUNG, ORGAN, OBSOLETE = "UMLS:C0000001", "UMLS:C0000002", "UMLS:C0000003"


def format_mrconso_row(cui, text, status="P|L1|PF|S1|Y", language="ENG", source="MSH|MH|D1", suppress="N"):
    return f"C{cui:07}|{language}|{status}|A1||||{source}|{text}|0|{suppress}||\n"


def format_mrrel_row(first, rel, second, rela="", vocabulary="MSH", suppress="N"):
    first_atom, second_atom = (f"C{number:07}|A{number}|AUI" for number in (first, second))
    return f"{first_atom}|{rel}|{second_atom}|{rela}|R1||{vocabulary}|X|||{suppress}||\n"


@pytest.fixture
def umls_directory(write_file):
    write_file(
        "META/MRCONSO.RRF",
        format_mrconso_row(1, '"Air" sac', "S|L2|PF|S2|Y", source="NCI|SY|C12")
        + format_mrconso_row(1, "Lung")
        + format_mrconso_row(1, "Poumon", language="FRE", source="MSHFRE|MH|D1")
        + format_mrconso_row(2, "Organ", source="MSH|PEP|D1")
        + format_mrconso_row(3, "Old", source="NCI|PT|C13", suppress="O"),
    )
    write_file(
        "META/MRREL.RRF",
        format_mrrel_row(1, "PAR", 2)
        + format_mrrel_row(2, "CHD", 1)
        + format_mrrel_row(1, "SY", 1)
        + format_mrrel_row(1, "XR", 2)
        + format_mrrel_row(1, "PAR", 2, "inverse_isa", "NCI")
        + format_mrrel_row(2, "CHD", 1, "isa", "NCI")
        + format_mrrel_row(1, "RO", 3, suppress="O")
        + format_mrrel_row(3, "RO", 1, suppress="O"),
    )
    write_file("META/MRSTY.RRF", "C0000001|T023|A1|Body Part|AT1||\nC0000003|T023|A1|Body Part|AT2||\n")
    write_file("META/MRSAT.RRF", "C0000001|L1|S1|A1|AUI|D1|AT1||X|MSH|y|N||\n")
    return write_file(
        "META/MRDEF.RRF", "C0000001|A1|AT1||CSP|A bag.|N||\nC0000001|A1|AT2||MSH|It breathes.|N||\n"
    ).parent


def test_directory_produces_typed_concepts_and_one_edge_per_fact(project, umls_directory):
    result = project.ingest(umls_directory)
    assert get_fact_triples(project) == {(LUNG, "child_of", ORGAN), (LUNG, "is_a", ORGAN)}
    assert set(project.graph().facts["weight"]) == {1}
    lung = get_entity(project, LUNG)
    assert (lung["label"], lung["description"], lung["types"]) == ("Lung", "It breathes.", ["STY:T023"])
    assert ([synonym["text"] for synonym in lung["synonyms"]], lung["xrefs"]) == (
        ['"Air" sac'],
        ["MESH:D1", "NCIT:C12"],
    )
    assert set(project.graph().entities["id"]) == {LUNG, ORGAN, "STY:T023"}
    assert result.skipped["links marked suppressible or obsolete"] == 2
    assert result.skipped["names in other languages"] == 1


def test_individual_files_produce_same_graph_as_directory(project, umls_directory):
    project.ingest(umls_directory)
    expected = project.graph().entities, get_fact_triples(project)
    project.remove(str(umls_directory))
    project.ingest(*(umls_directory / f"MR{table}.RRF" for table in ("STY", "REL", "CONSO", "DEF")))
    assert project.graph().entities.equals(expected[0]) and get_fact_triples(project) == expected[1]


def test_language_vocabulary_and_suppression_filters(project, umls_directory):
    project.ingest(umls_directory, languages=["fr", "en"], keep_suppressed=True)
    assert [get_entity(project, id)["label"] for id in (LUNG, ORGAN, OBSOLETE)] == ["Poumon", "Organ", "Old"]
    assert get_fact_triples(project, "related_to") == {(LUNG, "related_to", OBSOLETE)}
    project.ingest(umls_directory, vocabularies=["nci"])
    assert get_fact_triples(project) == {(LUNG, "is_a", ORGAN)}
    with pytest.raises(UnknownNameError, match="Did you mean 'MSH'"):
        project.ingest(umls_directory, vocabularies=["NCI", "MESH"])


def test_code_merges_into_concept_with_its_main_term(project, umls_directory, write_file):
    project.ingest(write_file("mesh.tsv", "D1\tnear\tD2\n"), prefix="MESH")
    project.ingest(umls_directory)
    assert get_fact_triples(project, "near") == {("MESH:D1", "near", "MESH:D2")}
    project.ingest(umls_directory, merge=True)
    assert get_fact_triples(project, "near") == {(LUNG, "near", "MESH:D2")}
    assert get_fact_triples(project, "is_a") == {(LUNG, "is_a", ORGAN)}


def test_inverses_are_inferred_from_mrrel(project, write_file):
    rng = random.Random(0)
    inverses = {"may_treat": "may_be_treated_by", "may_prevent": "may_be_prevented_by", "part_of": "has_part"}
    inverses |= {"touches": "touches"}
    pairs = [sorted(rng.sample(range(1, 500), 2)) for _ in range(400)]
    # may_treat and may_prevent have identical pairs, so only name similarity can match their inverses.
    facts = {(a, relation, b) for a, b in pairs for relation in ("may_treat", "may_prevent")}
    facts |= {(a, "part_of", b) for a, b in pairs[:300]} | {(a, "touches", b) for a, b in pairs[300:]}
    rows = [
        row
        for a, r, b in sorted(facts)
        for row in (format_mrrel_row(b, "RO", a, r), format_mrrel_row(a, "RO", b, inverses[r]))
    ]
    rng.shuffle(rows)
    project.ingest(write_file("subset.txt", "".join(rows)))
    assert get_fact_triples(project) == {
        (f"UMLS:C{a:07}", relation, f"UMLS:C{b:07}") for a, relation, b in facts
    }
    relations = project.graph().relations.select("id", "inverse", "symmetric").rows()
    assert {id: id if symmetric else inverse for id, inverse, symmetric in relations} == inverses


def test_truncated_rrf_file_is_rejected(project, write_file):
    with pytest.raises(InputError, match=r"line 2.*truncated"):
        project.ingest(
            write_file("MRREL.RRF", format_mrrel_row(1, "PAR", 2) + format_mrrel_row(2, "CHD", 1)[:-3])
        )


SRDEF = """\
STY|T001|Organism|A1|A living thing.||||orgm||
STY|T002|Plant|A1.1|A green one.||||plnt||
RL|T186|isa|H|Kind of.||||IS|inverse_isa|
RL|T142|interacts_with|R1|Acts with.||||IW|interacts_with|
RL|T151|affects|R2|Acts on.||||AF|affected_by|
"""


def test_semantic_network_produces_types_relations_and_negatives(project, write_file):
    definitions = write_file("SRDEF", SRDEF)
    asserted = write_file(
        "SRSTR",
        "Plant|isa|Organism|D|\nOrganism|isa||D|\ninteracts_with|isa|affects|D|\nPlant|affects|Plant|B|\n",
    )
    inherited = write_file("SRSTRE1", "T002|T186|T001|\nT001|T142|T002|\nT002|T142|T001|\n")
    project.ingest(asserted, inherited, definitions)
    assert get_fact_triples(project) == {
        ("STY:T002", "is_a", "STY:T001"),
        ("STY:T001", "interacts_with", "STY:T002"),
    }
    assert project.graph().negatives.row(0)[:3] == ("STY:T002", "affects", "STY:T002")
    assert get_entity(project, "STY:T002")["label"] == "Plant"
    assert project.graph().relations.select("id", "inverse", "symmetric", "transitive").rows() == [
        ("affects", "affected_by", False, False),
        ("interacts_with", None, True, False),
        ("is_a", "inverse_isa", False, True),
    ]
    # In this project, the file would refresh the source that it belongs to.
    with pytest.raises(InputError, match="SRDEF"), kgbf2.open(asserted.parents[1] / "empty") as empty_project:
        empty_project.ingest(asserted)
