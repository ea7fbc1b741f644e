"""Between classes, "every A part_of some B" says nothing about the parts of B."""

import zipfile

import pytest

import kgbf2
from fixtures.database import restore_database
from fixtures.workspace import FIXTURE_DIRECTORY
from semantics.support import TINY_MODEL, format_links, predict_heads, predict_tails

RELEASE = "c05d262-restrictions"
FAMILY = """
    :has_parent a owl:ObjectProperty ; owl:inverseOf :has_child ; rdfs:label "has_parent" .
    :has_child a owl:ObjectProperty ; rdfs:label "has_child" .
    :person a owl:Class ; rdfs:label "person" .
    :child a owl:Class ; rdfs:label "child" ; rdfs:subClassOf
        [ a owl:Restriction ; owl:onProperty :has_parent ; owl:someValuesFrom :person ] .
    :ann a :person ; rdfs:label "ann" ; :has_parent :bob .
    :bob a :person ; rdfs:label "bob" ; :has_child :cy .
    :cy a :person ; rdfs:label "cy" .
"""


@pytest.fixture
def cells(ingest_case):
    return ingest_case("cells.obo")


def assert_filters_keep_directions_apart(project):
    # A subclass inherits a restriction, and its filler can be generalized but not specialized.
    assert "membrane" not in predict_tails(project, "neuron", "has_part")
    assert "neuron" not in predict_heads(project, "has_part", "membrane")
    assert "cell" not in predict_tails(project, "pronucleus", "part_of")
    assert "pronucleus" not in predict_heads(project, "part_of", "cell")
    assert {"viral membrane", "pronucleus"} <= predict_tails(project, "cell", "has_part")
    assert {"membrane", "viral membrane"} <= predict_heads(project, "part_of", "cell")
    assert "neuron" in predict_tails(project, "membrane", "part_of")
    assert "capsid" in predict_tails(project, "virus", "has_part")
    assert "nucleus" in predict_tails(project, "membrane", "adjacent_to")


@pytest.mark.parametrize("link", [("cell", "has_part", "nucleus"), ("membrane", "adjacent_to", "nucleus")])
def test_a_verdict_does_not_apply_to_the_inverse_of_a_restriction(cells, link):
    facts = format_links(cells, cells.graph().facts)
    assert cells.decide(*link, "reject").status == "rejected"
    assert format_links(cells, cells.graph().facts) == facts
    assert cells.patch().facts == 0
    cells.decide(*link, "accept")
    patch = cells.patch("turtle")
    assert (patch.additions, patch.removals, patch.problems) == (1, 0, [])
    assert "someValuesFrom" in patch.text
    assert format_links(cells, cells.changes().added) == {" ".join(link)}


def test_both_directions_of_an_unused_property_reach_the_patch(ingest_turtle):
    project = ingest_turtle("""
        :near a owl:SymmetricProperty ; rdfs:label "near" .
        :a a owl:Class ; rdfs:label "a" . :b a owl:Class ; rdfs:label "b" .
    """)
    project.decide("a", "near", "b", "accept")
    project.decide("b", "near", "a", "accept")
    assert project.patch("turtle").text.count("someValuesFrom") == 2


def test_training_and_filters_keep_directions_apart(cells):
    cells.train(**TINY_MODEL)
    scores = cells.score([("nucleus", "part_of", "cell"), ("cell", "has_part", "nucleus")])["score"]
    assert scores[0] != pytest.approx(scores[1])
    assert_filters_keep_directions_apart(cells)
    assert not cells.explainer().explain("cell", "has_part", "nucleus", scores=False).is_fact


def test_inverses_still_hold_between_individuals(ingest_turtle):
    project = ingest_turtle(FAMILY)
    project.train(**TINY_MODEL)
    assert "ann" not in predict_tails(project, "bob", "has_child")
    assert "child" in predict_tails(project, "person", "has_child")
    assert project.decide("person", "has_child", "child", "reject").status == "rejected"
    assert project.decide("bob", "has_child", "ann", "reject").status == "removed"
    assert format_links(project, project.changes().removed) == {"ann X:has_parent bob"}
    assert "bob" not in predict_tails(project, "ann", "has_parent")


def assert_decisions_keep_their_direction(project):
    expected_counts = {"adjacent_to": 1, "has_part": 3, "is_a": 3, "part_of": 3}
    part_query = "MATCH (a)-[:part_of]->(b) RETURN a.label + ' < ' + b.label AS link"
    status_query = "MATCH ()-[p:PREDICTED]->() RETURN DISTINCT p.status AS status"
    for _ in range(2):  # Before and after the first write.
        assert project.status().relations == expected_counts
        links = sorted(row["link"] for row in project.query(part_query))
        assert links == ["capsid < virus", "mitochondrion < neuron", "nucleus < cell"]
        assert project.query(status_query) == [{"status": "pending"}]
        changes = project.changes()
        assert format_links(project, changes.added) == {
            "mitochondrion part_of neuron",
            "cell has_part capsid",
        }
        assert changes.removed.is_empty() and changes.held_back.is_empty()
        assert format_links(project, project.graph().negatives) == {
            "cell has_part nucleus",
            "virus has_part membrane",
            "capsid part_of cell",
        }
        project.decide("virus", "is_a", "cell", "unsure")


@pytest.fixture
def released_project(tmp_path):
    """The workspace that tests/fixtures/restrictions.py wrote."""
    with zipfile.ZipFile(FIXTURE_DIRECTORY / f"workspace-{RELEASE}.zip") as archive:
        archive.extractall(tmp_path)
    with kgbf2.open(tmp_path) as project:
        yield project


def test_a_released_workspace_keeps_the_directions_that_curators_saw(released_project):
    assert_decisions_keep_their_direction(released_project)
    # The model learned `part_of` and `has_part` as one relation.
    assert_filters_keep_directions_apart(released_project)
    released_project.train(start_from="bf2", name="tuned", epochs=1)
    assert_filters_keep_directions_apart(released_project)


def test_a_released_database_keeps_the_directions_and_gains_the_missing_relationships(
    server, cypher, tmp_path
):
    def query_links(condition):
        query = f"MATCH (a)-[r]->(b) WHERE {condition} RETURN a.label, r.relation, b.label"
        return {" ".join(row) for row in cypher(query)}

    restore_database(RELEASE, cypher)
    old_links = query_links("type(r) <> 'PREDICTED'")
    assert query_links("r.status = 'rejected'") == {"membrane part_of virus"}
    with kgbf2.open(tmp_path, neo4j=server.uri) as project:
        assert_decisions_keep_their_direction(project)
    # The second link was disputed by the rejection of its inverse.
    assert query_links("type(r) <> 'PREDICTED'") - old_links == {
        "nucleus part_of cell",
        "cell has_part capsid",
    }
    assert old_links <= query_links("true")
    assert "membrane part_of virus" in query_links("r.status = 'pending'")
