"""The properties of relations that follow from RDFS, SKOS and OWL rather than from a source's declarations.

A relation is *existential* if its facts between classes are existential restrictions. "Every nucleus is part
of some cell" does not entail "every cell has some nucleus", so the inverse and the symmetry that an ontology
declares for such a relation hold only between individuals.
"""

from collections.abc import Collection

import polars as pl

from kgbf2.graph.schema import (
    BROADER,
    CLASS_HIERARCHY_RELATIONS,
    EQUIVALENT_TO,
    INSTANCE_OF,
    IS_A,
    NARROWER,
    RELATED,
    RELATIONS,
    SAME_AS,
)

_SKOS_NAMESPACE = "http://www.w3.org/2004/02/skos/core#"
_SKOS_CONCEPT = "skos:Concept"
_SKOS_INVERSE_PAIRS = (
    ("skos:broaderTransitive", "skos:narrowerTransitive"),
    ("skos:broadMatch", "skos:narrowMatch"),
    ("skos:topConceptOf", "skos:hasTopConcept"),
)
_NEVER_EXISTENTIAL = (IS_A, INSTANCE_OF, EQUIVALENT_TO, "same_as", SAME_AS, BROADER, NARROWER, RELATED)
_ID, _RELATION = pl.col("id"), pl.col("relation")
_IS_ONTOLOGY_PROPERTY = pl.col("iri").is_not_null() | (_ID.str.contains(":") & pl.col("label").is_not_null())
"""The ontology loaders give each property an IRI or, if its prefix is not a standard one, a label."""
_IS_DIRECT = pl.col("axiom") == "asserted"


def build_implicit_relations(
    relations: pl.DataFrame, entities: pl.LazyFrame, facts: pl.LazyFrame
) -> pl.LazyFrame:
    """Return the `RELATIONS` rows that the standards add, given the rows of the sources' tables.

    These are the inverses of SKOS, and the hierarchy relation of an ontology that has no hierarchy link yet.
    """
    ids = set(relations["id"])
    skos_ids = set(relations.filter(pl.col("iri").str.starts_with(_SKOS_NAMESPACE))["id"])
    uses_skos_hierarchy = not skos_ids.isdisjoint((BROADER, NARROWER))
    rows: list[dict[str, str | bool]] = [
        {"id": id, "inverse": inverse}
        for pair in _SKOS_INVERSE_PAIRS
        for id, inverse in (pair, pair[::-1])
        if {id, inverse} <= ids
    ]
    if (
        not uses_skos_hierarchy
        and ids.isdisjoint(CLASS_HIERARCHY_RELATIONS)
        and _is_ontology(relations, facts)
    ):
        terms = entities.remove("text_only").select(is_concept=pl.col("types").list.contains(_SKOS_CONCEPT))
        is_concept = terms.unique().collect().to_series()
        uses_skos_hierarchy = is_concept.any()
        if len(is_concept) and not uses_skos_hierarchy:
            rows.append({"id": IS_A, "transitive": True, "acyclic": True})
    if uses_skos_hierarchy:
        rows += [
            {"id": id, "inverse": inverse, "iri": _SKOS_NAMESPACE + id, "acyclic": True}
            for id, inverse in ((BROADER, NARROWER), (NARROWER, BROADER))
        ]
    return RELATIONS.conform_frame(pl.LazyFrame(rows, RELATIONS.schema))


def _is_ontology(relations: pl.DataFrame, facts: pl.LazyFrame) -> bool:
    """Return whether the graph has a property or an axiom of an ontology, or no relation of a table."""
    is_property = relations.remove("text").select(_IS_ONTOLOGY_PROPERTY).to_series()
    return (
        is_property.is_empty()
        or is_property.any()
        or not facts.remove(_IS_DIRECT).head(1).collect().is_empty()
    )


def map_inverses(relations: pl.DataFrame) -> dict[str, str]:
    """Map each relation of the `RELATIONS` rows to its inverse, whichever of the two declares the other."""
    declared = dict(relations.select("id", "inverse").drop_nulls().iter_rows())
    return {inverse: id for id, inverse in declared.items()} | declared


def find_existential_relations(relations: pl.DataFrame, facts: pl.LazyFrame) -> frozenset[str]:
    """Return the ids of the existential `relations`, given the sources' `FACTS` rows `facts`.

    These are the relations of restrictions, the ontologies' properties that have no fact yet in either
    direction, and the inverses of both.
    """
    inverses = map_inverses(relations)

    def find_used_relations(rows: pl.LazyFrame) -> set[str]:
        ids = set(rows.select("relation").unique().collect(engine="streaming").to_series())
        return ids | {inverses[id] for id in ids if id in inverses}

    existential = find_used_relations(facts.remove(_IS_DIRECT))
    if (
        properties := set(relations.filter(_IS_ONTOLOGY_PROPERTY)["id"])
        - existential
        - set(_NEVER_EXISTENTIAL)
    ):
        candidates = [*properties, *(inverses[id] for id in properties if id in inverses)]
        existential |= properties - find_used_relations(facts.filter(_RELATION.is_in(candidates)))
    return frozenset(existential.difference(_NEVER_EXISTENTIAL))


def separate_existential_relations(relations: pl.DataFrame, existential: Collection[str]) -> pl.DataFrame:
    """Return the `RELATIONS` rows with neither `inverse` nor `symmetric` for the ids in `existential`.

    Such a relation keeps the transitivity, acyclicity, domain and range that only its inverse declares.
    """
    if not existential:
        return relations
    inverses = {id: inverse for id, inverse in map_inverses(relations).items() if id in existential}
    rows = relations.with_columns(partner=_ID.replace_strict(inverses, default=None, return_dtype=pl.String))
    rows = rows.join(
        relations, left_on="partner", right_on="id", how="left", suffix="_inverse", maintain_order="left"
    )
    is_existential = _ID.is_in(list(existential))
    return rows.with_columns(
        *(pl.col(flag) | pl.col(f"{flag}_inverse").fill_null(False) for flag in ("transitive", "acyclic")),
        *(
            pl.when(pl.col(side).list.len() == 0, pl.col(opposite).is_not_null())
            .then(opposite)
            .otherwise(side)
            .alias(side)
            for side, opposite in (("domain", "range_inverse"), ("range", "domain_inverse"))
        ),
        inverse=pl.when(~is_existential).then("inverse"),
        symmetric=pl.col("symmetric") & ~is_existential,
    ).select(relations.columns)


def find_individuals(facts: pl.LazyFrame, existential: Collection[str]) -> pl.Series:
    """Return the entities that are not classes, and have a class or a direct `existential` fact."""
    is_membership = _RELATION == INSTANCE_OF
    assertions = facts.filter(_IS_DIRECT, _RELATION.is_in(list(existential)))
    individuals = pl.concat(
        [
            facts.filter(is_membership).select(id="head"),
            assertions.select(id="head"),
            assertions.select(id="tail"),
        ]
    )
    classes = pl.concat(
        [
            facts.filter(~_IS_DIRECT | (_RELATION == IS_A)).select(id="head"),
            facts.filter(is_membership | (_RELATION == IS_A)).select(id="tail"),
        ]
    )
    return individuals.unique().join(classes, "id", "anti").collect().to_series()
