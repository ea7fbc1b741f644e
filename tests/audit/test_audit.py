"""The audits of implausible facts, duplicates, cycles and redundant links."""

import random
from itertools import combinations, product

import networkx as nx
import numpy as np
import polars as pl
import pytest

from helpers import run_cli, run_cli_json
from kgbf2.curation.audit import implausible
from kgbf2.errors import UnknownNameError
from kgbf2.graph.merge import Graph
from kgbf2.graph.reasoner import Reasoner
from kgbf2.graph.schema import DISJOINT, ENTITIES, FACTS, RELATIONS, TRIPLE, Tables
from kgbf2.graph.vocabulary import MISSING_INDEX, Vocabulary, isin_rows

UNTRAINED_KINDS = ["duplicate", "cycle", "redundant"]
SPECIES = "finch owl heron crow duck wren carp trout eel perch".split()  # noqa: SIM905
COLORS = "red green blue black white golden grey brown pink violet amber teal".split()  # noqa: SIM905
WRONG_PARENTS = {"red_owl": "carp", "teal_eel": "finch"}


def build_obo(terms, typedefs=""):
    stanzas = (f"[Term]\nid: T:{id}\n" + "\n".join(lines) for id, lines in terms.items())
    return "format-version: 1.4\nontology: t\n\n" + "\n\n".join(stanzas) + "\n\n" + typedefs


def get_local_triples(rows):
    return [tuple(name.removeprefix("T:") for name in row) for row in rows.select(TRIPLE).rows()]


def build_animal_ontology():
    """Return OBO text in which each label contains the correct parent. `WRONG_PARENTS` are the errors."""
    terms = {species: [f"name: {species}", "is_a: T:animal"] for species in SPECIES} | {
        "animal": ["name: animal"]
    }
    for color, species in product(COLORS, SPECIES):
        id = f"{color}_{species}"
        terms[id] = [f"name: {color} {species}", f"is_a: T:{WRONG_PARENTS.get(id, species)}"]
    return build_obo(terms)


def test_implausible_facts_are_found_cached_and_dropped_once_decided(project, write_file, monkeypatch):
    project.ingest(write_file("t.obo", build_animal_ontology()))
    is_unseen, build_fold = [], implausible.CrossValidator._build_fold

    def record_fold(self, candidate_generator, held_out):
        is_unseen.extend(~isin_rows(held_out, candidate_generator.feature_set.facts))
        return build_fold(self, candidate_generator, held_out)

    monkeypatch.setattr(implausible.CrossValidator, "_build_fold", record_fold)
    assert not project.audit_is_ready()
    findings = project.audit()
    assert len(is_unseen) == project.status().facts and all(is_unseen)
    assert set(findings.head(2).select("head_label", "tail_label", "suggestion_label").rows()) == {
        ("red owl", "carp", "owl"),
        ("teal eel", "finch", "eel"),
    }
    assert len(findings) < 15, "holding out a term's only parent must not make the fact implausible"

    monkeypatch.setattr(implausible.CrossValidator, "iter_folds", None)
    assert project.audit().equals(findings)
    project.decide("red owl", "is_a", "carp", "accept")
    project.decide("teal eel", "is_a", "finch", "remove")
    assert project.audit_is_ready() and project.audit().equals(findings[2:])
    project.ingest(write_file("more.tsv", "T:dodo\tis_a\tT:animal\n"))
    assert not project.audit_is_ready()


def test_implausible_audit_is_skipped_on_a_tiny_graph(project, write_file, caplog):
    project.ingest(write_file("t.obo", build_obo({"a": ["is_a: T:b"], "b": ["is_a: T:a"]})))
    assert project.audit()["kind"].to_list() == ["cycle", "cycle"]
    assert "Too few facts" in caplog.text
    with pytest.raises(UnknownNameError, match="Did you mean 'cycle'"):
        project.audit(["cycles"])


def test_cycles_and_redundant_links_reflect_decisions(project, write_file):
    terms = {
        "a": ["is_a: T:b", "is_a: T:c", "relationship: part_of T:whole"],
        "b": ["is_a: T:c", "relationship: part_of T:whole"],
        "defined": ["is_a: T:b", "intersection_of: T:c", "intersection_of: part_of T:whole"],
        "x": ["is_a: T:y", "is_a: T:c"],
        "y": ["is_a: T:x", "is_a: T:c"],
    }
    project.ingest(write_file("t.obo", build_obo(terms)))
    assert get_local_triples(project.audit(["redundant"])) == [("a", "is_a", "c"), ("a", "part_of", "whole")]
    rows = run_cli_json(project.workspace.path, "audit", "--kind", "cycle,duplicate")
    assert [row["reason"] for row in rows] == [
        "It closes a cycle: T:x → T:y → T:x.",
        "It closes a cycle: T:y → T:x → T:y.",
    ]
    project.decide("T:x", "is_a", "T:y", "remove")
    project.decide("T:a", "is_a", "T:c", "accept")
    assert get_local_triples(project.audit(UNTRAINED_KINDS)) == [
        ("a", "part_of", "whole"),
        ("y", "is_a", "c"),
    ]
    assert "through T:x." in run_cli(project.workspace.path, "audit", "--kind", "redundant").stdout


def test_duplicates_are_found_by_label_synonym_and_definition(project, write_file):
    terms = {
        "1": ["name: Kidney tumours"],
        "2": ["name: kidney-tumor"],
        "3": ["name: heart attack"],
        "4": ["name: myocardial infarction", 'synonym: "Heart attack" EXACT []'],
        "5": ["name: short finger", 'def: "A digit of the hand that is too short." []'],
        "6": ["name: brachydactyly", 'def: "A digit of the hand that is too short." []'],
        "plus": ["name: CD4+"],
        "minus": ["name: CD4-"],
        "broad": ["name: infarction", 'synonym: "heart attack" NARROW []'],
        "old": ["name: kidney tumor", "is_obsolete: true"],
        "metal": ["name: lead", "disjoint_from: T:cable"],
        "cable": ["name: lead"],
    }
    project.ingest(write_file("t.obo", build_obo(terms)))
    assert {link[::2] for link in get_local_triples(project.audit(["duplicate"]))} == {
        ("1", "2"),
        ("3", "4"),
        ("5", "6"),
    }
    project.decide("T:2", "skos:exactMatch", "T:1", "reject")
    project.decide("T:3", "skos:exactMatch", "T:4", "accept")
    assert get_local_triples(project.audit(["duplicate"])) == [("5", "skos:exactMatch", "6")]


def build_reasoner(facts, disjoint=()):
    """Return a reasoner over 12 entities, with is_a (0) and the transitive, inherited part_of (1)."""
    ids = [f"{number:02}" for number in range(12)]
    relations = RELATIONS.from_columns(id=["is_a", "part_of"], transitive=[True, True], acyclic=[True, False])
    tables = Tables(
        entities=ENTITIES.from_columns(id=ids),
        relations=relations,
        facts=FACTS.from_columns(
            head=["00"], relation=["part_of"], tail=["01"], weight=[1], against=[0], axiom=["restriction"]
        ),
        disjoint=DISJOINT.from_columns(
            first=[ids[a] for a, _ in disjoint], second=[ids[b] for _, b in disjoint]
        ),
    )
    return Reasoner(Vocabulary(pl.Series(ids), relations.collect()), Graph.from_sources({"s": tables}), facts)


@pytest.mark.parametrize("seed", range(6))
def test_reasoner_matches_brute_force(seed):
    rng, is_acyclic = random.Random(seed), seed % 2
    pairs = list(combinations(range(12), 2) if is_acyclic else product(range(12), repeat=2))
    facts = np.array([(head, rng.randrange(2), tail) for head, tail in rng.sample(pairs, 22)])
    disjoint = rng.sample(list(combinations(range(12), 2)), 4)
    reasoner, hierarchy = build_reasoner(facts, disjoint), nx.DiGraph(facts[facts[:, 1] == 0, ::2].tolist())
    hierarchy.add_nodes_from(range(12))

    cycle_facts = {(a, 0, b) for a, b in hierarchy.edges if nx.has_path(hierarchy, b, a)}
    assert {tuple(fact) for component in reasoner.find_cycles() for fact in component.tolist()} == cycle_facts
    violations = [
        [entity, a, b]
        for entity in hierarchy
        for a, b in disjoint
        if nx.has_path(hierarchy, entity, a) and nx.has_path(hierarchy, entity, b)
    ]
    assert reasoner.find_disjointness_violations().tolist() == sorted(violations)

    is_redundant = reasoner.find_redundancy_witnesses(facts) != MISSING_INDEX
    assert build_reasoner(facts[~is_redundant]).is_entailed(facts[is_redundant]).all()
    if is_acyclic:
        is_entailed_by_others = [
            build_reasoner(np.delete(facts, row, 0)).is_entailed(facts[[row]])[0] for row in range(len(facts))
        ]
        assert is_redundant.tolist() == is_entailed_by_others and is_redundant.any()


def test_cycle_in_a_triple_table_is_found(project, write_file):
    project.ingest(
        write_file("loop.tsv", "a\tis_a\tb\nb\tis_a\tc\nc\tis_a\ta\nd\tis_a\ta\na\tlikes\td\nd\tlikes\ta\n")
    )
    assert set(project.audit(["cycle"]).select("head", "tail").rows()) == {("a", "b"), ("b", "c"), ("c", "a")}
