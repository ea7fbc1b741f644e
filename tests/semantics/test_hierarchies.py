"""Equivalent classes, the rules of SKOS, the parents of a new term, and self-loops."""

import pytest

from kgbf2.errors import UsageError
from semantics.support import TINY_MODEL, format_links, predict_tails


@pytest.mark.parametrize(
    ("link", "kinds"),
    [
        (("d", "is_a", "b2"), ["disjoint"]),
        (("b2", "is_a", "c"), ["disjoint"]),
        (("b2", "equivalent_to", "d"), ["disjoint"]),
        (("a", "equivalent_to", "d"), ["cycle"]),
        (("b2", "is_a", "b"), []),
    ],
)
def test_patch_check_follows_equivalent_classes(ingest_case, link, kinds):
    project = ingest_case("equiv.obo")
    project.decide(*link, "accept")
    problems = project.patch("turtle").problems
    assert [problem.kind for problem in problems] == kinds
    assert all(len(problem.changes) == 1 for problem in problems)


def test_filters_follow_equivalent_classes(ingest_case):
    project = ingest_case("equiv.obo")
    project.train(**TINY_MODEL)
    assert predict_tails(project, "d", "is_a") == predict_tails(project, "b2", "is_a") == set()
    assert predict_tails(project, "d", "equivalent_to") == set()


def test_audit_finds_a_cycle_through_an_equivalence(ingest_turtle):
    project = ingest_turtle(":a rdfs:subClassOf :b . :b rdfs:subClassOf :c . :c owl:equivalentClass :a .")
    assert project.audit(["cycle"])["reason"].to_list() == [
        "It closes a cycle: X:a → X:b → X:c → X:a.",
        "It closes a cycle: X:b → X:c → X:a → X:b.",
    ]


def test_audit_reports_the_highest_terms_under_disjoint_classes(ingest_turtle):
    project = ingest_turtle("""
        :plant owl:disjointWith :animal . :beast owl:equivalentClass :animal . :tree rdfs:subClassOf :plant .
        :ent rdfs:subClassOf :tree, :beast, :legend . :old_ent rdfs:subClassOf :ent, :tree .
        :fido a :tree, :animal . :dog rdfs:subClassOf :animal .
    """)
    findings = project.audit(["disjoint"])
    assert set(findings.select("head", "tail").rows()) == {
        ("X:ent", "X:tree"),
        ("X:ent", "X:beast"),
        ("X:fido", "X:tree"),
        ("X:fido", "X:animal"),
    }
    assert findings["reason"][0] == "It puts X:ent under both X:animal and X:plant, which are disjoint."
    project.decide("X:ent", "is_a", "X:tree", "remove")
    assert set(project.audit(["disjoint"])["head"]) == {"X:old_ent", "X:fido"}


@pytest.mark.parametrize("count", [3, 5, 60])
def test_audit_finds_every_term_in_a_group_of_duplicates(ingest_turtle, count):
    project = ingest_turtle(
        ':four rdfs:label "four chamber" . :for rdfs:label "for chamber" .\n'
        ':mourning rdfs:label "mourning dove" . :morning rdfs:label "morning dove" .\n'
        + "".join(
            f':label{index} rdfs:label "heart attack" .\n'
            f':text{index} rdfs:label "term {index}" ; skos:definition "A digit that is too short." .\n'
            for index in range(count)
        )
    )
    findings = project.audit(["duplicate"], top=1000)
    expected = {f"X:{kind}{index}" for kind in ("label", "text") for index in range(count)}
    assert {*findings["head"], *findings["tail"]} == expected
    assert len(findings) <= 4 * count


def test_narrower_is_the_inverse_of_broader(ingest_case):
    project = ingest_case("skos_narrower.ttl")
    project.train(**TINY_MODEL)
    assert predict_tails(project, "cat", "broader") == predict_tails(project, "animal", "narrower") == set()
    assert predict_tails(project, "animal", "narrower", branch="mammal", unfiltered=True) == {"cat"}
    assert project.decide("cat", "broader", "mammal", "reject").status == "removed"
    assert format_links(project, project.changes().removed) == {"mammal narrower cat"}


def test_related_never_joins_a_concept_to_its_ancestor(ingest_case):
    project = ingest_case("skos_related.ttl")
    project.train(**TINY_MODEL)
    assert predict_tails(project, "cat", "related") == predict_tails(project, "cat", "broader") == set()
    assert predict_tails(project, "animal", "related") == {"pet"}
    assert predict_tails(project, "mammal", "broader") == set()
    assert predict_tails(project, "pet", "broader") == {"mammal", "animal"}
    for link in (("animal", "related", "cat"), ("pet", "narrower", "mammal")):
        project.decide(*link, "accept")
        (problem,) = project.patch("turtle").problems
        assert "related to its ancestor" in problem.message and len(problem.changes) == 1
        project.undo()


def test_audit_reports_related_between_a_concept_and_its_ancestor(ingest_turtle):
    project = ingest_turtle(":a skos:broader :b . :c skos:narrower :b ; skos:related :a, :d .")
    assert project.audit(["disjoint"]).select("head", "relation", "tail").rows() == [
        ("X:c", "related", "X:a")
    ]


@pytest.mark.parametrize(
    ("ontology", "expected_text"),
    [
        (':1 skos:prefLabel "tree" ; skos:broader :2 .', "broader"),
        (':1 skos:prefLabel "tree" ; skos:narrower :2 .', "broader"),
        (':1 a skos:Concept ; skos:prefLabel "tree" .', "broader"),
        (':1 skos:prefLabel "tree" ; skos:broader :2 . :3 rdfs:subClassOf :4, :5 .', "broader"),
        (':1 a owl:Class ; rdfs:label "tree" .', "subClassOf"),
        (':1 a owl:Class ; rdfs:label "tree" . :2 a :1 ; rdfs:label "Old Oak" .', "subClassOf"),
    ],
)
def test_a_new_term_gets_the_hierarchy_relation_of_its_parent(ingest_turtle, ontology, expected_text):
    project = ingest_turtle(ontology)
    project.add_term("sapling", "A young tree.", parents=["tree"])
    patch = project.patch("turtle", ids="X:100-X:199")
    assert patch.additions == 1 and expected_text in patch.text


def test_a_new_term_is_a_subclass_in_an_ontology_that_has_only_restrictions(project, write_file):
    terms = "[Term]\nid: YY:1\nname: twig\nrelationship: part_of YY:2\n\n[Term]\nid: YY:2\nname: branch\n"
    project.ingest(write_file("yy.obo", "format-version: 1.2\nontology: yy\n\n" + terms))
    assert project.add_term("bough", parents=["branch"]).decisions[-1].relation == "is_a"


def test_a_parent_in_a_table_needs_a_hierarchy_relation(project, write_file):
    project.ingest(write_file("a.tsv", "oak\tkind_of\ttree\n"))
    with pytest.raises(UsageError, match="--relation"):
        project.add_term("elm", parents=["tree"])
    project.ingest(write_file("b.tsv", "ash\thypernym\ttree\n"))
    project.add_term("elm", parents=["tree"])
    project.add_term("yew", parents=["tree"], relation="kind_of")
    assert project.changes().added["relation"].to_list() == ["hypernym", "kind_of"]


def test_a_loop_is_proposed_only_for_a_relation_that_has_one(project, write_file):
    facts = "a knows b,b knows c,c knows a,a likes a,b likes c".replace(" ", "\t").replace(",", "\n")
    project.ingest(write_file("facts.tsv", facts))
    project.train(**TINY_MODEL)
    rows = project.predict(top=100)
    assert set(rows.filter(rows["head"] == rows["tail"])["relation"]) == {"likes"}
    assert "a" not in predict_tails(project, "a", "knows")
    assert project.predict(head="b", tail="b")["relation"].to_list() == ["likes"]
