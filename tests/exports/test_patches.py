"""The selection of changes, the allocation of ids and the consistency check of a patch."""

import csv
import io
import random
from itertools import product

import networkx as nx
import pytest
from rdflib import OWL, SKOS, Graph, Literal, URIRef

from helpers import get_fact_triples, run_cli, run_cli_json
from kgbf2.curation.decisions.records import make_provisional_id
from kgbf2.curation.patches.records import PATCH_FORMATS
from kgbf2.errors import UnknownNameError, UsageError

GO_OBO = """format-version: 1.4
ontology: go

[Term]
id: GO:0008015
name: blood circulation

[Term]
id: GO:0008150
name: process
"""
ID_RANGE = "BODY:0000100-BODY:0000199"


def get_kgcl_lines(project, **options):
    return project.patch("kgcl", **options).text.splitlines()


def get_omission_reasons(patch):
    return {(change.action, change.head): change.reason for change in patch.left_out}


def test_patch_is_relative_to_the_ontology_and_not_to_other_sources(body_project, record_changes, write_file):
    body_project.ingest(
        write_file("extra.tsv", "BODY:0000006\tpart_of\tBODY:0000004\nBODY:0000005\tserves\tBODY:0000001\n")
    )
    record_changes(["heart is_a organ", "valve part_of heart"], ["lung serves structure"])
    assert get_kgcl_lines(body_project) == ["create edge BODY:0000006 BFO:0000050 BODY:0000004"]
    assert "another source" in get_omission_reasons(body_project.patch())["remove", "BODY:0000005"]


def test_patch_edits_only_the_selected_namespace(body_project, record_changes, write_file):
    record_changes(["GO:0008015 part_of heart", "GO:0008015 is_a structure", "heart serves GO:0008015"])
    assert get_kgcl_lines(body_project) == ["create edge BODY:0000004 serves GO:0008015"]
    assert ["outside BODY" in change.reason for change in body_project.patch().left_out] == [True, True]

    body_project.ingest(write_file("go.obo", GO_OBO))
    assert body_project.ontologies() == ["BODY", "GO"]
    with pytest.raises(UsageError, match="--ontology: BODY, GO"):
        body_project.patch()
    assert len(get_kgcl_lines(body_project, ontology="go")) == 2
    assert body_project.patch("csv").additions == 3
    with pytest.raises(UnknownNameError, match="'BODY'"):
        body_project.patch(ontology="bdy")


def test_symmetric_link_from_an_external_term_is_inverted(project, record_changes, write_file):
    turtle = """@prefix skos: <http://www.w3.org/2004/02/skos/core#> . @prefix : <http://example.org/t/> .
        :a skos:prefLabel "a" ; skos:broader :b ; skos:related <http://other.org/x> .
        :b skos:prefLabel "b" ."""
    project.ingest(write_file("thesaurus.ttl", turtle))
    record_changes(["http://other.org/x related b", "c broader a"], terms=["c"])
    rdf_graph = Graph().parse(data=project.patch("turtle", ids="http://example.org/t/c01-c99").text)
    namespace = "http://example.org/t/"
    assert set(rdf_graph.subject_objects(SKOS.related)) == {
        (URIRef(f"{namespace}b"), URIRef("http://other.org/x"))
    }
    assert set(rdf_graph.subject_objects(SKOS.prefLabel)) == {(URIRef(f"{namespace}c01"), Literal("c"))}
    assert set(rdf_graph.subject_objects(SKOS.broader)) == {
        (URIRef(f"{namespace}c01"), URIRef(f"{namespace}a"))
    }
    assert not list(rdf_graph.subjects(OWL.onProperty))


def test_iris_match_the_source_file(project, record_changes, write_file):
    nci = "http://ncicb.nci.nih.gov/xml/owl/EVS/Thesaurus.owl#"
    label = "<http://www.w3.org/2000/01/rdf-schema#label>"
    project.ingest(
        write_file(
            "nci.nt", f'<{nci}C1> {label} "a" .\n<{nci}C2> {label} "b" .\n<{nci}C1> <{nci}R1> <{nci}C2> .\n'
        )
    )
    record_changes(["NCIT:C2 NCIT:R1 NCIT:C1"])
    rdf_graph = Graph().parse(data=project.patch("turtle").text)
    assert tuple(URIRef(nci + name) for name in ("C2", "R1", "C1")) in rdf_graph


def test_merged_term_keeps_its_original_id(body_project, record_changes, write_file):
    mapping = "subject_id\tpredicate_id\tobject_id\nUBERON:0000948\tskos:exactMatch\tBODY:0000004\n"
    body_project.ingest(write_file("m.sssom.tsv", mapping), merge=True)
    record_changes(["UBERON:0000948 part_of valve"], ["UBERON:0000948 adjacent_to lung"])
    assert get_kgcl_lines(body_project) == [
        "delete edge BODY:0000004 adjacent_to BODY:0000005",
        "create edge BODY:0000004 BFO:0000050 BODY:0000006",
    ]


def test_ids_without_an_iri_round_trip(project, record_changes, write_file, load_graph):
    ids = ["hot dog", "007", "/film/actor", 'a"<b>', "é:%20", "http://example.org/a b"]
    project.ingest(write_file("table.tsv", "".join(f"{id}\tgoes with\tplate\n" for id in ids)))
    accepted = {("plate", "goes with", id) for id in ids}
    record_changes(accepted)
    patch = project.patch("turtle")
    assert (
        set(load_graph(write_file(patch.filename, patch.text)).facts["head", "relation", "tail"].rows())
        == accepted
    )
    kgcl_patch = project.patch("kgcl")
    assert kgcl_patch.text == "" and "cannot represent the id 'goes with'" in kgcl_patch.left_out[0].reason
    assert "RDF/XML cannot represent" in project.patch("owl").left_out[0].reason


def test_every_change_is_written_or_reported_as_omitted(body_project, record_changes, write_file):
    body_project.ingest(write_file("m.tsv", "BODY:0000005\tskos:exactMatch\tUBERON:0002048\n"))
    assert not any(body_project.patch(format).facts for format in PATCH_FORMATS)
    record_changes(
        ["valve part_of heart", "heart skos:exactMatch UBERON:0002048", "cusp is_a valve"], terms=["cusp"]
    )
    record_changes(remove=["valve part_of lung", "BODY:0000008 part_of heart"])
    for format, ids in product(PATCH_FORMATS, (None, ID_RANGE)):
        patch = body_project.patch(format, ids=ids)
        assert patch.additions + patch.removals + len(patch.new_terms) + len(patch.left_out) == 6


def test_part_of_a_logical_definition_is_not_removed(body_project, record_changes):
    record_changes(remove=["BODY:0000008 part_of heart"])
    assert "logical definition" in get_omission_reasons(body_project.patch())["remove", "BODY:0000008"]


def test_removal_of_an_incomplete_move_is_omitted(body_project, record_changes):
    record_changes(["heart is_a pump", "pump is_a organ"], ["heart is_a organ"], terms=["pump"])
    patch = body_project.patch()
    assert patch.text == "" and "--ids" in get_omission_reasons(patch)["create", make_provisional_id("pump")]
    assert body_project.patch(ids=ID_RANGE).removals == 1


def test_allocated_ids_are_unused_and_stable(body_project, record_changes, write_file, request):
    def allocate_ids(id_range=ID_RANGE):
        new_terms = body_project.patch(ids=id_range).new_terms
        return {
            name: new_terms[make_provisional_id(name)]
            for name in "abcd"
            if make_provisional_id(name) in new_terms
        }

    batches = [record_changes([f"{name} is_a organ"], terms=[name]).batch for name in "cab"]
    # 100 is obsolete, and 101 was merged into the lung.
    assert (
        allocate_ids()
        == allocate_ids("body:100-199")
        == {"c": "BODY:0000102", "a": "BODY:0000103", "b": "BODY:0000104"}
    )
    body_project.undo(batches[0], curator="0000-0002-1825-0097")
    record_changes(["d is_a organ"], terms=["d"])
    assert allocate_ids() == {"a": "BODY:0000103", "b": "BODY:0000104", "d": "BODY:0000105"}

    release = request.path.with_name("body.obo").read_text() + "\n[Term]\nid: BODY:0000103\nname: a\n"
    body_project.ingest(write_file("body.obo", release))
    assert allocate_ids() == {"b": "BODY:0000104", "d": "BODY:0000105"}
    assert "create edge BODY:0000103 rdfs:subClassOf BODY:0000002" in get_kgcl_lines(
        body_project, ids=ID_RANGE
    )


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ("BODY:5", "must be an ascending range"),
        ("BODY:9-BODY:1", "must be an ascending range"),
        ("GO:1-GO:9", "outside BODY"),
        ("BODY:100-101", "has 0"),
    ],
)
def test_invalid_id_range_is_rejected(body_project, record_changes, ids, message):
    record_changes(["pump is_a organ"], terms=["pump"])
    with pytest.raises(UsageError, match=message):
        body_project.patch(ids=ids)


def test_new_term_is_assigned_to_the_ontology_of_its_parent(body_project, record_changes, write_file):
    body_project.ingest(write_file("go.obo", GO_OBO))
    record_changes(
        ["beating is_a process", "racing is_a beating", "racing part_of heart", "pump is_a organ"],
        terms=["racing", "beating", "pump"],
    )
    assert list(body_project.patch(ids=ID_RANGE).new_terms) == [make_provisional_id("pump")]
    assert sorted(body_project.patch(ids="GO:0000001-GO:0000002").new_terms.values()) == [
        "GO:0000001",
        "GO:0000002",
    ]


def test_cycle_formed_by_several_links_blocks_the_export(body_project, record_changes, tmp_path):
    record_changes(["heart is_a valve"])
    assert not body_project.patch().problems
    record_changes(["valve is_a heart"])
    (cycle,) = body_project.patch().problems
    assert (cycle.kind, cycle.terms, len(cycle.changes)) == ("cycle", ["BODY:0000004", "BODY:0000006"], 2)
    with pytest.raises(UsageError, match="cycle through heart"):
        body_project.export(tmp_path / "patch.kgcl", format="kgcl")
    assert not (tmp_path / "patch.kgcl").exists()
    assert body_project.export(tmp_path / "patch.kgcl", force=True).problems == [cycle]


def test_disjointness_violation_in_a_descendant_is_found(body_project, record_changes):
    record_changes(["BODY:0000007 is_a organ", "valve is_a organ"])
    (violation,) = body_project.patch().problems
    assert violation.terms == ["BODY:0000009", "BODY:0000002", "BODY:0000003"]
    assert violation.changes == [("BODY:0000007", "is_a", "BODY:0000002")]
    record_changes(remove=["BODY:0000009 is_a cell"])
    assert not body_project.patch().problems and not body_project.patch().warnings
    turtle = body_project.patch("turtle")
    assert not turtle.problems and "Apply the removals first" in turtle.warnings[0]


@pytest.mark.parametrize("seed", range(4))
def test_consistency_check_matches_networkx(project, record_changes, write_file, seed):
    rng, ids = random.Random(seed), [f"T:{number:02}" for number in range(14)]
    asserted = {(id, rng.choice(ids[:index])) for index, id in enumerate(ids) if index}
    disjoint_pair = rng.sample(ids[1:5], 2)
    stanzas = {id: f"[Term]\nid: {id}\nname: {id}\n" for id in ids}
    for child, parent in asserted:
        stanzas[child] += f"is_a: {parent}\n"
    stanzas[disjoint_pair[0]] += f"disjoint_from: {disjoint_pair[1]}\n"
    project.ingest(write_file("t.obo", "format-version: 1.4\n\n" + "\n".join(stanzas.values())))
    added = {tuple(rng.sample(ids, 2)) for _ in range(6)} - asserted
    removed = set(rng.sample(sorted(asserted), 2))
    record_changes(*([(head, "is_a", tail) for head, tail in pairs] for pairs in (added, removed)))

    def find_common_descendants(pairs):
        (graph := nx.DiGraph(list(pairs))).add_nodes_from(ids)
        return set.intersection(*(nx.ancestors(graph, id) | {id} for id in disjoint_pair))

    patched, problems = asserted - removed | added, project.patch().problems
    components = [
        sorted(component)
        for component in nx.strongly_connected_components(nx.DiGraph(list(patched)))
        if len(component) > 1
    ]
    assert sorted(problem.terms for problem in problems if problem.kind == "cycle") == sorted(components)
    violating_terms = {id for problem in problems if problem.kind == "disjoint" for id in problem.terms[:-2]}
    assert violating_terms == find_common_descendants(patched) - find_common_descendants(asserted)
    assert all(problem.changes for problem in problems)
    assert {(head, tail) for head, _, tail in get_fact_triples(project)} == patched


def test_formulas_are_escaped_in_tabular_formats(body_project, record_changes):
    texts = ["=1+Q", "+Q", "-Q", "@Q", "\t=Q1", 'x"\n=Q', "x\t=Q"]
    for text, head in zip(texts, range(1, 8), strict=True):
        accepted = [(text, "is_a", "organ"), f"BODY:000000{head} is_a GO:0008015"]
        record_changes(accepted, terms=[(text, text + "?")], curator=text, comment=text)
    for format, separator in (("csv", ","), ("robot", "\t"), ("sssom", "\t")):
        rows = csv.reader(io.StringIO(body_project.patch(format, ids=ID_RANGE).text), delimiter=separator)
        cells = [cell for row in rows for cell in row if "Q" in cell]
        assert len(cells) >= 2 * len(texts)
        assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@", "\t"))]


def test_export_command_writes_diagnostics_to_stderr(body_project, record_changes, tmp_path):
    record_changes(["valve part_of heart", "GO:0008015 part_of heart"])
    process = run_cli(body_project.workspace.path, "export", "--format", "KGCL")
    assert process.stdout == "create edge BODY:0000006 BFO:0000050 BODY:0000004\n"
    assert "outside BODY" in process.stderr and "add GO:0008015 part_of BODY:0000004" in process.stderr
    result = run_cli_json(
        body_project.workspace.path, "export", "--format", "robot", "--output", tmp_path / "t.tsv"
    )
    assert (result["facts"], result["ontology"], len(result["left_out"])) == (1, "BODY", 1)
    with pytest.raises(UsageError, match="--ids means nothing for tsv"):
        body_project.export(tmp_path / "facts.tsv", ids=ID_RANGE)
