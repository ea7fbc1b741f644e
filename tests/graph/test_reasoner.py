from itertools import product

import networkx as nx
import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_array

from kgbf2.evaluation.datasets import extract_facts
from kgbf2.evaluation.splits import split_randomly
from kgbf2.graph.merge import Graph
from kgbf2.graph.reasoner import Reasoner
from kgbf2.graph.schema import DISJOINT, ENTITIES, FACTS, RELATIONS, Tables
from kgbf2.graph.traversal import compute_closure
from kgbf2.graph.vocabulary import Vocabulary
from kgbf2.models.metadata import ModelMetadata

IDS = [f"{index:03}" for index in range(25)]
IS_A = {"id": "is_a", "transitive": True, "acyclic": True, "inverse": "has_subclass"}


def build_graph(triples, relations, disjoint=(), axiom="asserted", ids=IDS):
    heads, relation_ids, tails = zip(*triples, strict=True)
    tables = Tables(
        entities=ENTITIES.from_columns(id=ids),
        relations=RELATIONS.conform_frame(pl.from_dicts(relations).lazy()),
        facts=FACTS.from_columns(head=heads, relation=relation_ids, tail=tails).with_columns(
            weight=1.0, against=0.0, axiom=pl.lit(axiom)
        ),
        disjoint=DISJOINT.from_columns(first=[a for a, _ in disjoint], second=[b for _, b in disjoint]),
    )
    return Graph.from_sources({"source": tables})


def get_flagged_pairs(graph, check, relation):
    """Return the (head, tail) pairs for which the `Reasoner` method `check` is true."""
    vocabulary = Vocabulary(graph.entities["id"], graph.relations)
    pairs = pl.DataFrame(
        [(a, relation, b) for a, b in product(IDS, IDS)], ["head", "relation", "tail"], orient="row"
    )
    reasoner = Reasoner(vocabulary, graph, vocabulary.encode_triples(graph.facts))
    mask = check(reasoner, vocabulary.encode_triples(pairs))
    return set(pairs.filter(mask).select("head", "tail").rows())


def build_random_dag(seed, edge_count=30):
    pairs = np.random.default_rng(seed).integers(len(IDS), size=(edge_count, 2))
    dag = nx.DiGraph((IDS[max(pair)], IDS[min(pair)]) for pair in pairs if pair[0] != pair[1])
    dag.add_nodes_from(IDS)
    return dag


def get_ancestors_or_self(dag, id):
    return nx.descendants(dag, id) | {id}


@pytest.mark.parametrize("max_gathered_edges", [-1, 10**6])
def test_both_closure_algorithms_match_networkx(max_gathered_edges, monkeypatch):
    monkeypatch.setattr("kgbf2.graph.traversal._MAX_GATHERED_EDGES", max_gathered_edges)
    rng = np.random.default_rng(0)
    start, adjacency = (csr_array(rng.random((row_count, 30)) < 0.05) for row_count in (12, 30))
    adjacency.data[::7] = False  # A stored zero is no edge.
    digraph = nx.from_numpy_array(adjacency.toarray(), create_using=nx.DiGraph)
    for roots, reached in zip(start.toarray(), compute_closure(start, adjacency).toarray(), strict=True):
        expected = set().union(*(get_ancestors_or_self(digraph, root) for root in np.flatnonzero(roots)))
        assert set(np.flatnonzero(reached)) == expected
    assert compute_closure(start[:0], adjacency).shape == (0, 30)


@pytest.mark.parametrize("seed", range(4))
def test_entailment_cycles_and_disjointness_match_networkx(seed):
    dag, disjoint_pairs = build_random_dag(seed), [(IDS[3], IDS[4]), (IDS[6], IDS[5])]
    graph = build_graph([(a, "is_a", b) for a, b in dag.edges], [IS_A], disjoint_pairs)
    closure = set(nx.transitive_closure(dag).edges)
    cycles = {(a, b) for a, b in product(IDS, IDS) if a in get_ancestors_or_self(dag, b)}
    violations = {
        (a, b)
        for a, b in product(IDS, IDS)
        for pair in disjoint_pairs
        for x, y in (pair, pair[::-1])
        if x in get_ancestors_or_self(dag, a) and y in get_ancestors_or_self(dag, b)
    }
    assert get_flagged_pairs(graph, Reasoner.is_entailed, "is_a") == closure
    assert get_flagged_pairs(graph, Reasoner.is_entailed, "has_subclass") == {(b, a) for a, b in closure}
    assert (
        get_flagged_pairs(graph, Reasoner.is_entailed_or_inconsistent, "is_a")
        == closure | cycles | violations
    )


def test_relation_without_declared_properties_entails_nothing():
    graph = build_graph([(a, "is_a", b) for a, b in build_random_dag(0).edges], [{"id": "is_a"}])
    assert get_flagged_pairs(graph, Reasoner.is_entailed_or_inconsistent, "is_a") == set()


def test_subclasses_inherit_restrictions():
    dag, restrictions = build_random_dag(1), [(IDS[5], IDS[20]), (IDS[2], IDS[9])]
    triples = [(a, "is_a", b) for a, b in dag.edges] + [(a, "near", b) for a, b in restrictions]
    expected = {
        (a, b)
        for a, b in product(IDS, IDS)
        for x, y in restrictions
        if x in get_ancestors_or_self(dag, a) and b in get_ancestors_or_self(dag, y)
    }
    assert (
        get_flagged_pairs(
            build_graph(triples, [IS_A, {"id": "near"}], axiom="restriction"), Reasoner.is_entailed, "near"
        )
        == expected
    )
    assert (
        get_flagged_pairs(build_graph(triples, [IS_A, {"id": "near"}]), Reasoner.is_entailed, "near") == set()
    )


def test_range_is_enforced_only_if_the_facts_satisfy_it():
    triples = [(id, "is_a", IDS[int(id) % 2]) for id in IDS[2:]] + [(IDS[3], "eats", IDS[4])]
    even, odd = (build_graph(triples, [IS_A, {"id": "eats", "range": [root]}]) for root in IDS[:2])
    assert get_flagged_pairs(even, Reasoner.is_entailed_or_inconsistent, "eats") == set(
        product(IDS, IDS[1::2])
    )
    assert get_flagged_pairs(odd, Reasoner.is_entailed_or_inconsistent, "eats") == set()


@pytest.mark.parametrize("seed", range(4))
def test_split_groups_entity_pairs_and_holds_out_no_entailed_fact(seed):
    dag = build_random_dag(seed, 150)
    triples = [(a, "is_a", b) for a, b in dag.edges]
    triples += [
        triple
        for a, b in build_random_dag(seed + 9, 150).edges
        for triple in ((a, "over", b), (b, "under", a))
    ]
    graph = build_graph(triples, [IS_A, {"id": "over"}, {"id": "under"}])
    metadata = ModelMetadata.from_graph(graph)
    split = split_randomly(metadata, graph, extract_facts(graph, metadata), np.random.default_rng(seed))
    parts = [
        set(metadata.vocabulary.decode_triples(part.triples).rows())
        for part in (split.train, split.valid, split.test)
    ]
    train, valid, test = ({frozenset((a, b)) for a, _, b in part} for part in parts)
    assert set().union(*parts) == set(triples)
    assert valid and not (train & valid or train & test or valid & test)
    entailed = nx.transitive_closure(nx.DiGraph((a, b) for a, relation, b in parts[0] if relation == "is_a"))
    assert not any(entailed.has_edge(a, b) for a, relation, b in parts[1] | parts[2] if relation == "is_a")
