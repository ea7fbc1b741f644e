"""Conversion of OWL class axioms, reified statements and negative assertions to facts."""

import re

import polars as pl

from kgbf2.graph.biolink import is_claim_qualifier
from kgbf2.graph.schema import DISJOINT
from kgbf2.reading.limits import MAX_NESTING_DEPTH, LimitExceededError
from kgbf2_loaders.ontologies.triples import (
    IS_LINK,
    LANGUAGE,
    TRIPLE_SCHEMA,
    O,
    P,
    S,
    TripleStore,
    drop_blank_nodes,
    invert_links,
    is_blank,
    is_in,
    join_bounded,
    join_path,
    to_triple,
)

SUBCLASS, _EQUIVALENT = "rdfs:subClassOf", "owl:equivalentClass"
TOP_CLASSES = ("owl:Thing", "rdfs:Resource")
PARENT_PREDICATES = (SUBCLASS, "skos:broader")
MAX_DISJOINT_CLASSES = 3000
"""The largest disjointness axiom that is expanded. At this size it yields millions of pairs."""
_MIN_CARDINALITIES = ("owl:minQualifiedCardinality", "owl:qualifiedCardinality")
_NEGATED_PREDICATE = r"(^|[/#:])NEG_([^/#]+)$"
_NEGATION_FLAG = re.compile(r"(?i)[/#:](is_?)?negated$")
_AXIOM, _STATEMENT = pl.col("axiom"), pl.col("statement")


def get_term_ids(triples: TripleStore) -> pl.Series:
    """Return the classes and concepts: the nodes that are declared as such, or that are in a hierarchy."""
    hierarchy = triples.peek_links(*PARENT_PREDICATES, "skos:narrower")
    declared = triples.get_instances(
        "owl:Class", "rdfs:Class", "owl:DeprecatedClass", "skos:Concept", "schema:DefinedTerm"
    )
    return pl.concat([declared, hierarchy["s"], hierarchy["o"]])


def extract_class_axioms(triples: TripleStore) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Consume the class axioms. Return their facts, each with its `axiom` type, and the disjoint pairs.

    Facts come from subclass axioms, existential restrictions and the conjuncts of equivalences.
    """
    subclass, equivalent = triples.take_links(SUBCLASS), triples.take_links(_EQUIVALENT)
    conjuncts, partitions = (
        triples.take_links("owl:intersectionOf"),
        triples.take_links("owl:disjointUnionOf"),
    )
    expression_types = triples.peek_links("rdf:type").filter(~is_blank(S), is_blank(O))
    equivalence = pl.lit("equivalence")
    subsumptions = pl.concat(
        [
            subclass.with_columns(axiom=pl.lit("asserted")),
            invert_links(partitions).with_columns(axiom=equivalence),
            equivalent.filter(is_blank(O)).with_columns(axiom=equivalence),
            invert_links(equivalent.filter(is_blank(S), ~is_blank(O))).with_columns(axiom=equivalence),
            conjuncts.filter(~is_blank(S)).with_columns(axiom=equivalence),
        ]
    ).select(S, O, _AXIOM)
    skip = triples.report.skip
    skip("general class axioms, whose subject is an expression", len(subsumptions.filter(is_blank(S))))
    skip("class expressions given as an individual's type", len(expression_types))
    superclasses = _flatten_intersections(subsumptions.filter(~is_blank(S)), conjuncts)

    parents = superclasses.filter(~is_blank(O), ~O.is_in(TOP_CLASSES), S != O)
    expressions = superclasses.filter(is_blank(O))
    skip("links to owl:Thing, or from a class to itself", len(superclasses) - len(parents) - len(expressions))
    restrictions, complements = _extract_existentials(triples), triples.take_links("owl:complementOf")
    edges = join_bounded(expressions, restrictions.rename({"s": "o"}), "o")
    excluded = drop_blank_nodes(join_path(expressions, complements))
    skip(
        "class expressions that make no edge (only, or, not, cardinality, or a nested expression)",
        max(0, len(expressions) - len(edges) - len(excluded)),
    )
    facts = [
        parents.select(_AXIOM, head=S, relation=pl.lit(SUBCLASS), tail=O),
        edges.select(_AXIOM.replace("asserted", "restriction"), head=S, relation="relation", tail="filler"),
        # Sort each pair, because the syntaxes list two equivalent classes in different orders.
        drop_blank_nodes(equivalent).select(
            axiom=equivalence,
            head=pl.min_horizontal(S, O),
            relation=pl.lit(_EQUIVALENT),
            tail=pl.max_horizontal(S, O),
        ),
    ]
    complement_pairs = pl.concat([excluded, drop_blank_nodes(complements)])
    return pl.concat(facts), _extract_disjoint_pairs(triples, partitions, complement_pairs)


def _flatten_intersections(superclasses: pl.DataFrame, conjuncts: pl.DataFrame) -> pl.DataFrame:
    """Replace each superclass that is an intersection with its conjuncts, recursively."""
    operands = conjuncts.filter(is_blank(S)).select(o=S, operand=O)
    frontier, depth = superclasses, 0
    while len(
        frontier := join_bounded(frontier, operands, "o").select(S, o="operand", axiom=_AXIOM).unique()
    ):
        if (depth := depth + 1) > MAX_NESTING_DEPTH:
            raise LimitExceededError(
                f"its intersections are nested too deeply (over {MAX_NESTING_DEPTH} levels)"
            )
        frontier = frontier.join(superclasses, superclasses.columns, "anti")
        superclasses = pl.concat([superclasses, frontier])
    return superclasses.filter(~is_in(O, operands["o"]))


def _extract_existentials(triples: TripleStore) -> pl.DataFrame:
    """Return `s`, `relation` and `filler` for each restriction that entails a link to a named filler."""
    nonzero_minimums = triples.take_literals(*_MIN_CARDINALITIES).filter(O.str.contains(r"^\+?0*[1-9]"))["s"]
    qualified = triples.take_links("owl:onClass").filter(is_in(S, nonzero_minimums))
    fillers = pl.concat([triples.take_links("owl:someValuesFrom", "owl:hasValue"), qualified])
    is_class = ~is_blank(O) & ~O.is_in(TOP_CLASSES) & ~O.str.contains(r"^(xsd:|rdf:|rdfs:Literal$)")
    fillers = fillers.filter(is_class, ~is_in(O, triples.get_instances("rdfs:Datatype")))
    properties = triples.take_links("owl:onProperty").filter(~is_blank(O))
    return join_bounded(properties.select(S, relation=O), fillers.select(S, filler=O)).unique()


def _extract_disjoint_pairs(
    triples: TripleStore, partitions: pl.DataFrame, complements: pl.DataFrame
) -> pl.DataFrame:
    """Return `DISJOINT` rows from disjointness axioms, disjoint unions (`partitions`) and `complements`."""
    members = triples.take_links("owl:members")
    classes = members.filter(is_in(S, triples.get_instances("owl:AllDisjointClasses")), ~is_blank(O))
    groups = pl.concat([classes, drop_blank_nodes(partitions)]).select(S, O)
    small_groups = groups.filter(pl.len().over("s") <= MAX_DISJOINT_CLASSES)
    pairs = triples.take_links("owl:disjointWith")
    named_pairs = drop_blank_nodes(pairs)
    skip = triples.report.skip
    skip(
        f"members of disjointness axioms over {MAX_DISJOINT_CLASSES:,} classes",
        len(groups) - len(small_groups),
    )
    skip("disjointness of expressions, properties or individuals", len(members) - len(classes))
    skip("disjointness of expressions, properties or individuals", len(pairs) - len(named_pairs))
    group_pairs = (
        join_bounded(small_groups, small_groups)
        .filter(pl.col("o_right") > O)
        .select(first=O, second="o_right")
    )
    asserted_pairs = pl.concat([named_pairs, complements]).select(first=S, second=O)
    return DISJOINT.conform_frame(pl.concat([asserted_pairs, group_pairs]).lazy()).collect()


def unwrap_reified_statements(triples: TripleStore) -> pl.DataFrame:
    """Replace each `rdf:Statement` or Biolink association with its triple, and return the negated triples.

    Axiom annotations and SWRL rules are dropped.
    """
    annotations = triples.peek_links("owl:annotatedSource")["s"]
    rules = triples.peek_links("http://www.w3.org/2003/11/swrl#body")["s"]
    variables = triples.get_instances("http://www.w3.org/2003/11/swrl#Variable")
    triples.drop_nodes(
        pl.concat([annotations, rules, variables]), "triples that annotate an axiom or state a rule"
    )
    negated_triples = [TRIPLE_SCHEMA.to_frame()]
    for prefix in ("rdf", "biolink"):
        if f"{prefix}:subject" not in triples:
            continue
        nodes, reified = _extract_reified(
            triples, f"{prefix}:subject", f"{prefix}:predicate", f"{prefix}:object"
        )
        predicates = triples.get_predicates()
        flags = triples.peek_literals(*filter(_NEGATION_FLAG.search, predicates))
        is_negated = is_in(_STATEMENT, flags.filter(O.str.contains("(?i)^(true|1)$"))["s"])
        qualifiers = [p for p in predicates if p.startswith("biolink:") and is_claim_qualifier(p)]
        is_qualified = is_in(
            _STATEMENT, pl.concat([triples.peek_links(*qualifiers), triples.peek_literals(*qualifiers)])["s"]
        )
        triples.drop_nodes(nodes, "other triples about reified statements", include_incoming=True)
        triples.add_triples(reified.filter(~is_negated).drop("statement"))
        negated_triples.append(reified.filter(is_negated, ~is_qualified, IS_LINK).drop("statement"))
        triples.report.skip(
            "negations of a qualified claim or a literal",
            len(reified.filter(is_negated)) - len(negated_triples[-1]),
        )
    return pl.concat(negated_triples)


def extract_negative_facts(triples: TripleStore, negated_triples: pl.DataFrame) -> pl.DataFrame:
    """Consume negative assertions and `NEG_` predicates. Return them and `negated_triples` as negatives."""
    predicates = pl.Series(triples.get_predicates(), dtype=pl.String)
    rows = triples.take_links(*predicates.filter(predicates.str.contains(_NEGATED_PREDICATE)))
    rows = pl.concat([rows.with_columns(P.str.replace(_NEGATED_PREDICATE, "$1$2")), negated_triples])
    if "owl:sourceIndividual" in triples:
        properties = ("owl:sourceIndividual", "owl:assertionProperty", "owl:targetIndividual")
        nodes, reified = _extract_reified(triples, *properties)
        triples.drop_nodes(nodes, "other triples about negative assertions")
        rows = pl.concat([rows, reified.drop("statement")])
    named_rows = drop_blank_nodes(rows)
    triples.report.skip("links to or from blank nodes", len(rows) - len(named_rows))
    return named_rows.unique().select(head=S, relation=P, tail=O, against=1.0)


def _extract_reified(
    triples: TripleStore, subject_property: str, predicate_property: str, object_property: str
) -> tuple[pl.Series, pl.DataFrame]:
    """Return the nodes that reify a triple with these three properties, and the reified triples.

    Each triple has its node in the extra column `statement`.
    """
    subjects = triples.take_links(subject_property).select(S, subject=O).unique()
    predicates = triples.take_links(predicate_property).filter(~is_blank(O)).select(S, predicate=O).unique()
    objects = triples.take_values(object_property).unique()
    rows = join_bounded(join_bounded(subjects, predicates), objects).filter(S.is_unique())
    invalid_count = subjects["s"].n_unique() - len(rows)
    triples.report.skip("reified statements without just one subject, predicate and object", invalid_count)
    return subjects["s"], rows.select(
        *to_triple(pl.col("subject"), pl.col("predicate"), O, LANGUAGE), statement=S
    )
