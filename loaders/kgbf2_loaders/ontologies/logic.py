"""Extraction of the OWL EL axioms that facts cannot express, for `kgbf2.graph.el_reasoner`.

An expression outside OWL EL becomes an anonymous class without a definition. That loses entailments, but
never adds one.
"""

import polars as pl

from kgbf2.graph.schema import AXIOMS
from kgbf2_loaders.ontologies.axioms import MAX_DISJOINT_CLASSES, SUBCLASS, TOP_CLASSES
from kgbf2_loaders.ontologies.triples import (
    LOGIC_ONLY,
    O,
    S,
    TripleStore,
    drop_blank_nodes,
    invert_links,
    is_blank,
    is_in,
    join_bounded,
)

_MAX_CHAIN_LENGTH = 16


def extract_logical_axioms(triples: TripleStore) -> pl.DataFrame:
    """Return `AXIOMS` rows. Only the triples whose predicate starts with `LOGIC_ONLY` are consumed."""

    def get_links(*predicates: str) -> pl.DataFrame:
        extra_predicates = [LOGIC_ONLY + predicate for predicate in predicates]
        links = triples.peek_links(*predicates, *extra_predicates)
        triples.take_links(*extra_predicates)
        return links[["s", "o"]]

    properties = get_links("owl:onProperty").filter(~is_blank(O)).select(S, relation=O)
    existentials = join_bounded(properties, get_links("owl:someValuesFrom", "owl:hasValue"))
    existentials = existentials.unique(maintain_order=True).filter(S.is_unique())
    equivalences, subclasses = get_links("owl:equivalentClass"), get_links(SUBCLASS)
    equivalences = equivalences.filter(is_blank(S) | is_blank(O))
    # A link to a named parent or filler is a fact, which a curator can remove. No self-link is a fact.
    simple_existentials = existentials.filter(~is_blank(O), ~O.is_in(TOP_CLASSES))["s"]
    is_fact = ~is_blank(S) & (S != O) & (~is_blank(O) | is_in(O, simple_existentials))
    unions = invert_links(get_links("owl:unionOf"))
    complements = get_links("owl:complementOf")
    disjoint = pl.concat([get_links("owl:disjointWith"), complements, _list_disjoint_members(triples)])
    pairs_by_kind = {
        "subclass": pl.concat(
            [subclasses.filter(~is_fact), equivalences, invert_links(equivalences), unions]
        ),
        "conjunct": get_links("owl:intersectionOf"),
        "disjoint": disjoint.filter(is_blank(S) | is_blank(O)),
    }
    parts = [rows.select(kind=pl.lit(kind), subject=S, object=O) for kind, rows in pairs_by_kind.items()]
    for kind in ("domain", "range"):
        rows = get_links(f"rdfs:{kind}").filter(~is_blank(S))
        parts.append(rows.select(kind=pl.lit(kind), object=O, relations=pl.concat_list(S)))

    used_nodes = [rows[column] for rows in parts for column in ("subject", "object") if column in rows]
    existentials = existentials.filter(~is_blank(S) | is_in(S, pl.concat([*used_nodes, existentials["o"]])))
    parts.append(
        existentials.select(
            kind=pl.lit("existential"), subject=S, object=O, relations=pl.concat_list("relation")
        )
    )
    equivalent_properties = get_links("owl:equivalentProperty")
    subproperties = [
        get_links("rdfs:subPropertyOf"),
        equivalent_properties,
        invert_links(equivalent_properties),
    ]
    chains = [list(pair) for pair in drop_blank_nodes(pl.concat(subproperties)).rows()]
    chains += _read_chains(get_links("owl:propertyChainAxiom"), get_links("rdf:first"), get_links("rdf:rest"))
    parts.append(AXIOMS.from_columns(kind=["subproperty"] * len(chains), relations=chains).collect())
    return _renumber_blank_nodes(pl.concat(parts, how="diagonal").select(AXIOMS.schema.names()))


def _list_disjoint_members(triples: TripleStore) -> pl.DataFrame:
    """Return the pairs of an anonymous member and another member of each `owl:AllDisjointClasses`."""
    members = triples.peek_links("owl:members").filter(
        is_in(S, triples.get_instances("owl:AllDisjointClasses"))
    )
    members = members.filter(pl.len().over("s") <= MAX_DISJOINT_CLASSES).select(S, O)
    pairs = join_bounded(members.filter(is_blank(O)), members)
    return pairs.select(s=O, o="o_right").filter(S != O)


def _read_chains(heads: pl.DataFrame, firsts: pl.DataFrame, rests: pl.DataFrame) -> list[list[str]]:
    """Return each chain of named properties, followed by its superproperty. `heads` links to RDF lists."""
    if heads.is_empty():
        return []
    first, rest, chains = dict(firsts.rows()), dict(rests.rows()), []
    for superproperty, node in heads.rows():
        chain: list[str] = []
        while node in first and len(chain) < _MAX_CHAIN_LENGTH:
            chain.append(first[node])
            node = rest.get(node)
        if chain and node == "rdf:nil" and not any(id.startswith("_:") for id in (*chain, superproperty)):
            chains.append([*chain, superproperty])
    return chains


def _renumber_blank_nodes(rows: pl.DataFrame) -> pl.DataFrame:
    """Replace the parser's labels of blank nodes, which may be long and random, with consecutive numbers."""
    nodes = pl.concat([rows["subject"], rows["object"]])
    old = nodes.filter(nodes.str.starts_with("_:")).unique(maintain_order=True)
    new = "_:" + pl.int_range(len(old), eager=True).cast(pl.String)
    return rows.with_columns(pl.col("subject", "object").replace(old, new))
