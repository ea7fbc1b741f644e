import itertools
import json
import random

import numpy as np
import polars as pl
import pytest
import rustdl

from kgbf2.graph.el_ontology import ElOntology
from kgbf2.graph.el_reasoner import Classification, find_entailed_links
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import TRIPLE
from kgbf2.ingestion.releases import read_release
from kgbf2.reading.loader import IngestOptions

NAMESPACE = "http://example.org/o#"
OBO = "http://purl.obolibrary.org/obo/"


def read_ontology(path):
    release = read_release(path, path.parent / "scratch", IngestOptions())
    return ElOntology.from_graph(Graph.from_sources({"file": release.tables}))


def list_entailed(ontology, links):
    mask = find_entailed_links(ontology, pl.DataFrame(links, TRIPLE, orient="row"))
    return list(itertools.compress(links, mask))


def generate_axioms(rng, classes, roles):
    """Yield random EL axioms. Each chain leads to a later role, or is a regular recursion."""

    def build_expression(depth=2):
        if depth == 0 or rng.random() < 0.45:
            return rng.choice(classes)
        if rng.random() < 0.6:
            return f"ObjectSomeValuesFrom({rng.choice(roles)} {build_expression(depth - 1)})"
        return f"ObjectIntersectionOf({rng.choice(classes)} {build_expression(depth - 1)})"

    yield from (f"Declaration(Class({name}))" for name in classes)
    for _ in range(9):
        yield f"SubClassOf({rng.choice(classes)} {build_expression()})"
    for name in rng.sample(classes, 3):
        yield f"EquivalentClasses({name} ObjectIntersectionOf({rng.choice(classes)} {build_expression(1)}))"
    for _ in range(3):
        restriction = f"ObjectSomeValuesFrom({rng.choice(roles)} {build_expression(1)})"
        yield f"SubClassOf({restriction} {build_expression(1)})"
    first, second, third = roles
    yield from rng.sample(
        [
            f"TransitiveObjectProperty({first})",
            f"SubObjectPropertyOf({first} {second})",
            f"SubObjectPropertyOf(ObjectPropertyChain({second} {first}) {second})",
            f"SubObjectPropertyOf(ObjectPropertyChain({first} {second}) {third})",
            f"ObjectPropertyDomain({third} {rng.choice(classes)})",
            f"DisjointClasses({' '.join(rng.sample(classes, 2))})",
        ],
        4,
    )


def test_classification_equals_rustdl_on_random_ontologies(write_file):
    """One file holds 60 independent ontologies, since reading it costs more than reasoning."""
    rng, axioms, groups = random.Random(0), [], []
    for index in range(60):
        groups.append([f"C{index}_{number}" for number in range(10)])
        axioms += generate_axioms(
            rng, [f":{name}" for name in groups[-1]], [f":r{index}_{n}" for n in range(3)]
        )
    document = f"Prefix(:=<{NAMESPACE}>)\nOntology(<{NAMESPACE}>\n" + "\n".join(axioms) + "\n)\n"
    expected = rustdl.classify_bytes(document.encode(), format="ofn", saturation_only=True)
    ontology = read_ontology(write_file("random.ofn", document))
    actual = Classification(ontology, np.flatnonzero(ontology.is_named))

    unsatisfiable = set(
        ontology.class_ids.gather(np.flatnonzero(actual.is_unsatisfiable & ontology.is_named))
    )
    assert unsatisfiable == set(expected.unsatisfiable)
    assert 20 < len(unsatisfiable) < 300
    links = [
        (NAMESPACE + head, "is_a", NAMESPACE + tail)
        for group in groups
        for head, tail in itertools.permutations(group, 2)
        if NAMESPACE + head not in unsatisfiable
    ]
    entailed = list_entailed(ontology, links)
    assert entailed == [link for link in links if expected.is_subclass(link[0], link[2])]
    assert 500 < len(entailed) < len(links) / 2


BODY_BY_SUFFIX = {
    "obo": """ontology: x
[Term]
id: X:1
is_a: X:2
relationship: X:R1 X:3
[Term]
id: X:2
[Term]
id: X:3
relationship: X:R2 X:4
[Term]
id: X:4
[Term]
id: X:5
intersection_of: X:2
intersection_of: X:R3 X:4
[Term]
id: X:6
intersection_of: X:2
intersection_of: X:R3 X:4 {cardinality="1"}
[Typedef]
id: X:R3
holds_over_chain: X:R1 X:R2 ! a comment
""",
    "ofn": f"""Prefix(:=<{OBO}>) Ontology(<{OBO}x.owl>
SubClassOf(:X_1 :X_2) SubClassOf(:X_1 ObjectSomeValuesFrom(:X_R1 :X_3))
SubClassOf(:X_3 ObjectSomeValuesFrom(:X_R2 :X_4))
EquivalentClasses(:X_5 ObjectIntersectionOf(:X_2 ObjectSomeValuesFrom(:X_R3 :X_4)))
EquivalentClasses(:X_6 ObjectIntersectionOf(:X_2 ObjectExactCardinality(1 :X_R3 :X_4)))
SubObjectPropertyOf(ObjectPropertyChain(:X_R1 :X_R2) :X_R3))
""",
    "ttl": f"""@prefix : <{OBO}> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
:X_1 rdfs:subClassOf :X_2, [owl:onProperty :X_R1; owl:someValuesFrom :X_3] .
:X_3 rdfs:subClassOf [owl:onProperty :X_R2; owl:someValuesFrom :X_4] .
:X_5 owl:equivalentClass [owl:intersectionOf (:X_2 [owl:onProperty :X_R3; owl:someValuesFrom :X_4])] .
:X_6 owl:equivalentClass [owl:intersectionOf (:X_2 [owl:onProperty :X_R3; owl:allValuesFrom :X_4])] .
:X_R3 owl:propertyChainAxiom (:X_R1 :X_R2) .
""",
    "json": json.dumps(
        {
            "graphs": [
                {
                    "nodes": [{"id": f"{OBO}X_{number}", "type": "CLASS"} for number in range(1, 7)],
                    "edges": [
                        {"sub": "X:1", "pred": "is_a", "obj": "X:2"},
                        {"sub": "X:1", "pred": "X:R1", "obj": "X:3"},
                        {"sub": "X:3", "pred": "X:R2", "obj": "X:4"},
                    ],
                    "logicalDefinitionAxioms": [
                        {"definedClassId": id, "genusIds": ["X:2"], "restrictions": [restriction]}
                        for id, restriction in (
                            ("X:5", {"propertyId": "X:R3", "fillerId": "X:4"}),
                            ("X:6", None),
                        )
                    ],
                    "propertyChainAxioms": [{"predicateId": "X:R3", "chainPredicateIds": ["X:R1", "X:R2"]}],
                }
            ]
        }
    ),
}


@pytest.mark.parametrize("suffix", BODY_BY_SUFFIX)
def test_each_syntax_gives_definitions_and_chains_but_no_partial_definition(write_file, suffix):
    ontology = read_ontology(write_file(f"x.{suffix}", BODY_BY_SUFFIX[suffix]))
    entailed = [("X:1", "is_a", "X:5"), ("X:1", "X:R3", "X:4")]
    others = [("X:1", "is_a", "X:6"), ("X:2", "is_a", "X:6"), ("X:3", "X:R3", "X:4"), ("X:9", "X:R3", "X:4")]
    assert list_entailed(ontology, entailed + others) == entailed


def test_ranges_unions_long_chains_and_conditional_links(write_file):
    text = """ontology: x
[Term]
id: X:1
relationship: X:R1 X:2
relationship: X:R2 X:7 {gci_relation="X:R1", gci_filler="X:3"}
relationship: X:R2 X:8 {gci_relation="X:R1", gci_filler="X:4"}
[Term]
id: X:5
union_of: X:1
union_of: X:6
[Term]
id: X:7
relationship: X:R2 X:9
[Term]
id: X:9
relationship: X:R2 X:10
[Typedef]
id: X:R1
range: X:3
[Typedef]
id: X:R4
holds_over_chain: X:R2 X:R2 X:R2
"""
    entailed = [
        ("X:1", "X:R1", "X:3"),
        ("X:1", "X:R2", "X:7"),
        ("X:1", "is_a", "X:5"),
        ("X:1", "X:R4", "X:10"),
    ]
    others = [("X:2", "is_a", "X:3"), ("X:1", "X:R2", "X:8"), ("X:5", "is_a", "X:1"), ("X:1", "X:R4", "X:9")]
    assert list_entailed(read_ontology(write_file("x.obo", text)), entailed + others) == entailed


def test_subclasses_do_not_inherit_the_type_of_a_punned_class(write_file):
    text = f"""Prefix(:=<{OBO}>) Ontology(Declaration(Class(:X_3)) SubClassOf(:X_1 :X_2) SubClassOf(:X_3 :X_4)
    ClassAssertion(:X_3 :X_2) ClassAssertion(:X_3 :X_5))"""
    links = [("X:5", "instance_of", "X:4"), ("X:1", "is_a", "X:3")]
    assert list_entailed(read_ontology(write_file("x.ofn", text)), links) == links[:1]
