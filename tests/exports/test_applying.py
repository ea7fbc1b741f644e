"""Applies patches with OAK, ROBOT and sssom-py, and compares the result with the source."""

import gzip
import random
from pathlib import Path

import pytest
from kgcl_schema.grammar.parser import parse
from rdflib import DC, DCTERMS, OWL, RDFS, Graph, Literal, URIRef
from rdflib.compare import isomorphic

from kgbf2.curation.decisions.records import NewTerm, make_provisional_id

BODY_PATH = Path(__file__).with_name("body.obo")
SPECIAL_TEXT = "=5' \"valve\" \\ é\tof\nthe 'heart'"
ADDED = {
    ("BODY:0000007", "is_a", "BODY:0000003"),
    ("BODY:0000006", "part_of", "BODY:0000004"),
    ("BODY:0000005", "adjacent_to", "BODY:0000006"),
    ("BODY:0000004", "serves", "GO:0008015"),
}
NEW_TERM_LINKS = {("BODY:0000102", "is_a", "BODY:0000006"), ("BODY:0000102", "part_of", "BODY:0000004")}
REMOVED = {("BODY:0000007", "is_a", "BODY:0000001"), ("BODY:0000006", "part_of", "BODY:0000005")}
ID_RANGE = "BODY:0000100-BODY:0000199"


def get_triples(graph):
    return set(graph.facts.select("head", "relation", "tail").rows())


def get_term_text(graph, id):
    return graph.entities.filter(id=id).select("label", "description").row(0)


@pytest.fixture
def curated_project(body_project, record_changes):
    record_changes(ADDED, REMOVED, comment=SPECIAL_TEXT)
    new_term_links = [("-1 valve", relation, tail) for _, relation, tail in NEW_TERM_LINKS]
    record_changes(new_term_links, terms=[("-1 valve", SPECIAL_TEXT)], curator="@ann")
    return body_project


def apply_with_oak(run_python_tool, source, patch, result):
    changes = ("--changes-input", patch, "--changes-format", "kgcl")
    run_python_tool("runoak", "-i", f"simpleobo:{source}", "apply", *changes, "-o", result, "-O", "obo")


def test_oak_applies_kgcl(curated_project, run_python_tool, load_graph, tmp_path):
    definition = "=5′ valve é of the heart! {x}"
    curated_project.record([], [NewTerm("-1 valve", definition, make_provisional_id("-1 valve"))])
    report = curated_project.export(patch := tmp_path / "patch.kgcl", format="kgcl", ids=ID_RANGE)
    assert len(parse(patch.read_text())) == len(ADDED | NEW_TERM_LINKS | REMOVED) + 2
    assert not report.left_out and not report.warnings
    apply_with_oak(run_python_tool, BODY_PATH, patch, result := tmp_path / "body.obo")
    patched_graph = load_graph(result)
    assert get_triples(patched_graph) == get_triples(load_graph(BODY_PATH)) - REMOVED | ADDED | NEW_TERM_LINKS
    assert get_term_text(patched_graph, "BODY:0000102") == ("-1 valve", definition)

    curated_project.ingest(result)
    assert curated_project.patch("kgcl", ids=ID_RANGE).text == ""


@pytest.mark.parametrize("format", ["turtle", "owl"])
def test_owl_patch_contains_exactly_the_additions(curated_project, format, load_graph, write_file):
    patch = curated_project.patch(format, ids=ID_RANGE)
    graph = load_graph(write_file(patch.filename, patch.text))
    assert get_triples(graph) == ADDED | NEW_TERM_LINKS
    assert set(graph.facts["relation", "axiom"].rows()) == {
        ("is_a", "asserted"),
        *((relation, "restriction") for relation in ("part_of", "adjacent_to", "serves")),
    }
    assert get_term_text(graph, "BODY:0000102") == ("-1 valve", SPECIAL_TEXT)
    assert {(change.head, change.relation, change.tail) for change in patch.left_out} == REMOVED
    assert curated_project.patch(format, ids=ID_RANGE).text == patch.text


def test_robot_template_and_turtle_yield_the_same_axioms(curated_project, run_robot, load_graph, tmp_path):
    template, turtle = tmp_path / "patch.tsv", tmp_path / "patch.ttl"
    curated_project.export(template, format="robot", ids=ID_RANGE)
    curated_project.export(turtle, format="turtle", ids=ID_RANGE)
    from_template, from_turtle, merged = (tmp_path / name for name in ("made.ttl", "read.ttl", "merged.obo"))
    run_robot("template", "--template", template, "--output", from_template)
    run_robot(
        "convert",
        "--input",
        turtle,
        "--output",
        from_turtle,
        "merge",
        "--input",
        BODY_PATH,
        "--output",
        merged,
    )
    assert get_triples(load_graph(merged)) == get_triples(load_graph(BODY_PATH)) | ADDED | NEW_TERM_LINKS
    assert get_triples(load_graph(from_template)) == ADDED | NEW_TERM_LINKS

    from_template, from_turtle = Graph().parse(from_template), Graph().parse(from_turtle)
    assert len(set(from_template.subjects(OWL.annotatedSource))) == len(ADDED | NEW_TERM_LINKS)
    assert set(from_template.objects(None, RDFS.comment)) == {Literal(SPECIAL_TEXT)}
    assert set(from_template.objects(None, DCTERMS.contributor)) == {
        URIRef("https://orcid.org/0000-0002-1825-0097")
    }
    assert set(from_template.objects(None, DC.contributor)) == {Literal("@ann")}
    assert isomorphic(from_template, from_turtle)


PEOPLE_TURTLE = """
@prefix : <http://example.org/people#> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
:Person a owl:Class . :Human a owl:Class . :Town a owl:Class ; rdfs:subClassOf :Place .
:Citizen rdfs:subClassOf :Person , [ owl:onProperty :livesIn ; owl:someValuesFrom :Place ] .
:Mayor rdfs:subClassOf :Person . :livesIn a owl:ObjectProperty .
:ann a :Person ; :livesIn :york . :bob a :Person . :york a :Town . :Town :unlike :Person .
"""


def test_individuals_and_full_iris_round_trip(
    project, record_changes, write_file, run_robot, load_graph, tmp_path
):
    project.ingest(write_file("people.ttl", PEOPLE_TURTLE))
    make_iri = "http://example.org/people#{}".format
    accepted = {
        (make_iri("bob"), make_iri("livesIn"), make_iri("york")): "asserted",
        (make_iri("bob"), "instance_of", make_iri("Mayor")): "asserted",
        (make_iri("Mayor"), make_iri("livesIn"), make_iri("Town")): "restriction",
        (make_iri("Mayor"), make_iri("livesIn"), make_iri("york")): "restriction",
        (make_iri("Mayor"), "is_a", make_iri("Citizen")): "asserted",
    }
    record_changes(accepted)
    project.export(tmp_path / "patch.ttl", format="turtle")
    project.export(tmp_path / "patch.tsv", format="robot")
    run_robot("template", "--template", tmp_path / "patch.tsv", "--output", tmp_path / "made.ttl")
    for name in ("patch.ttl", "made.ttl"):
        facts = load_graph(tmp_path / name).facts.select("head", "relation", "tail", "axiom")
        assert {row[:3]: row[3] for row in facts.rows()} == accepted
        assert list(Graph().parse(tmp_path / name).objects(None, OWL.hasValue)) == [URIRef(make_iri("york"))]
    assert {change.head for change in project.patch("kgcl").left_out} == {make_iri("bob"), make_iri("Mayor")}


def test_sssom_py_validates_the_mappings(
    body_project, record_changes, run_python_tool, write_file, load_graph
):
    existing_mappings = [
        ("BODY:0000005", "skos:closeMatch", "UBERON:0000948"),
        ("BODY:0000002", "skos:exactMatch", "MESH:D1"),
    ]
    rows = [
        ("subject_id", "predicate_id", "object_id"),
        *existing_mappings,
        ("X:1", "skos:exactMatch", "http://example.org/a#b"),
    ]
    body_project.ingest(write_file("known.sssom.tsv", "".join("\t".join(row) + "\n" for row in rows)))
    mappings = {("BODY:0000004", "skos:exactMatch", "UBERON:0000948"), ("BODY:0000003", "is_a", "MESH:D1")}
    unprefixed = ("BODY:0000006", "skos:closeMatch", "http://example.org/a#b")
    record_changes(
        [*mappings, unprefixed, "valve part_of heart"], existing_mappings[:1], comment=SPECIAL_TEXT
    )
    patch = body_project.patch("sssom")
    assert [change.relation for change in patch.left_out] == ["part_of"]
    assert "\t=" not in patch.text and '\t"=' not in patch.text

    path = write_file(patch.filename, patch.text)
    script = """if True:
        import sys, sssom.parsers, sssom.validators
        from sssom.constants import SchemaValidationType as Check
        table = sssom.parsers.parse_sssom_table(sys.argv[1])
        checks = [Check.JsonSchema, Check.PrefixMapCompleteness, Check.StrictCurieFormat]
        sssom.validators.validate(table, checks)
        print(*sorted(map(table.converter.expand, table.df["object_id"])))
    """
    assert run_python_tool("python", "-W", "ignore", "-c", script, path).split() == [
        "http://example.org/a#b",
        "http://id.nlm.nih.gov/mesh/D1",
        *["http://purl.obolibrary.org/obo/UBERON_0000948"] * 2,
    ]
    graph = load_graph(path)
    assert mappings < get_triples(graph)
    assert graph.negatives.select("head", "relation", "tail").rows() == existing_mappings[:1]


def test_patches_apply_to_the_sequence_ontology(
    project, record_changes, real_data, run_python_tool, run_robot, load_graph, write_file, tmp_path
):
    directory = real_data / "ontologies" / "so"
    source = write_file("so.obo", gzip.decompress((directory / "so.obo.gz").read_bytes()))
    project.ingest(source)
    graph = project.graph()
    original_links, current_ids = get_triples(graph), set(graph.entities.filter(obsolete=False)["id"])
    # Use the links that were deleted since the 2018 release as predictions.
    former_links = get_triples(load_graph(directory / "so-2018-04.obo")) - original_links
    added = {link for link in former_links if {link[0], link[2]} <= current_ids}
    defined_terms = set(graph.facts.filter(axiom="equivalence")["head"])
    removed = set(
        random.Random(0).sample(sorted(link for link in original_links if link[0] not in defined_terms), 40)
    )
    assert {relation for _, relation, _ in added} >= {"is_a", "part_of"}
    assert {relation for _, relation, _ in removed} >= {"is_a", "part_of"}
    new_term_links = [("test exon", "is_a", "exon"), ("test exon", "part_of", "mRNA")]
    record_changes([*added, *new_term_links], removed, terms=[("test exon", "An exon at the 5′ end.")])
    added |= {("SO:0009000", "is_a", "SO:0000147"), ("SO:0009000", "part_of", "SO:0000234")}

    options = {"ids": "SO:0009000-SO:0009999", "force": True}
    report = project.export(patch := tmp_path / "patch.kgcl", format="kgcl", **options)
    assert not report.left_out and not report.problems
    assert len(parse(patch.read_text())) == len(added | removed) + 2
    apply_with_oak(run_python_tool, source, patch, result := tmp_path / "patched.obo")
    assert get_triples(load_graph(result)) == original_links - removed | added

    project.export(turtle := tmp_path / "patch.ttl", format="turtle", **options)
    assert get_triples(load_graph(turtle)) == added
    project.export(template := tmp_path / "patch.tsv", format="robot", **options)
    run_robot("template", "--merge-before", "--input", source, "--template", template, "--output", result)
    assert get_triples(load_graph(result)) == original_links | added
