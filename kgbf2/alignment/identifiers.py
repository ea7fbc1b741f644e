"""Evidence from identifiers: cross-references, and mappings to a third vocabulary."""

import numpy as np
import polars as pl

from kgbf2.alignment.vocabularies import BACKGROUND, EQUIVALENCE_RELATIONS, SOURCE, TARGET, AlignmentTask
from kgbf2.curation.patches.ontologies import NAMESPACE
from kgbf2.graph.curies import normalize_entity_ids
from kgbf2.graph.vocabulary import IndexArray

_KIND_WEIGHTS = {"id": 1.0, "mapping": 0.97, "xref": 0.85, "lent": 0.8}
"""The prior probability that an identifier of each kind denotes the same concept as its term."""
_PRIOR_COUNT = 5
_MAX_TERMS_PER_IDENTIFIER = 8
_CITATION_PATTERN = r"^(?i:pmid|pmc|pmcid|doi|isbn|issn|orcid|url|goc):"


def list_identifiers(task: AlignmentTask) -> pl.DataFrame:
    """Return `term`, `side`, `id` and `kind` for each term's own id, its xrefs and its equivalent terms."""
    terms = task.terms.with_columns(term=pl.int_range(pl.len()))
    xrefs = terms.select("term", id="xrefs").explode("id").drop_nulls()
    rows = [
        terms.select("term", "id", kind=pl.lit("id")),
        xrefs.with_columns(id=normalize_entity_ids(xrefs["id"]), kind=pl.lit("xref")),
    ]
    for kind, relations in (("mapping", EQUIVALENCE_RELATIONS), ("xref", ("oboInOwl:hasDbXref",))):
        facts = task.facts.filter(pl.col("relation").is_in(relations))
        for end, other_end in (("head", "tail"), ("tail", "head")):
            ids = terms["id"].gather(facts[other_end])
            rows.append(facts.select(term=end, id=ids, kind=pl.lit(kind)))
    table = pl.concat(rows).remove(pl.col("id").str.contains(_CITATION_PATTERN))
    table = table.unique(["term", "id"], keep="first", maintain_order=True)
    table = table.with_columns(side=task.sides[table["term"].to_numpy()])
    return table.filter(pl.len().over("side", "id") <= _MAX_TERMS_PER_IDENTIFIER)


def find_referenced_senses(identifiers: pl.DataFrame) -> pl.DataFrame:
    """Return `term`, `sense` and `weight` for each background term that refers to a term, or the reverse."""
    is_background = pl.col("side") == BACKGROUND
    rows = identifiers.filter(~is_background).join(identifiers.filter(is_background), "id")
    rows = rows.filter((pl.col("kind") == "id") | (pl.col("kind_right") == "id"))
    rows = rows.select("term", "side", sense="term_right").unique()
    # A background term that several terms of one vocabulary refer to is broader than they are.
    return rows.filter(pl.len().over("side", "sense") == 1).select("term", "sense", weight=1.0)


def find_shared_identifiers(
    identifiers: pl.DataFrame, senses: pl.DataFrame, sides: IndexArray, partners: IndexArray
) -> pl.DataFrame:
    """Return `source`, `target` and `xref_probability` for the pairs of terms that share an identifier.

    A term also has the xrefs of its background `senses`. `partners` [term] holds the other term of each
    unambiguous match, or −1. These matches show how reliable the identifiers of each namespace are.
    """
    lent = senses.join(identifiers.remove(kind="id"), left_on="sense", right_on="term")
    lent = lent.select("term", "id", kind=pl.lit("lent"), side=sides[lent["term"].to_numpy()])
    rows = pl.concat([identifiers, lent]).unique(["term", "id"], keep="first", maintain_order=True)
    rows = rows.with_columns(
        weight=pl.col("kind").replace_strict(_KIND_WEIGHTS, return_dtype=pl.Float64),
        count=pl.len().over("side", "id"),
    ).filter(pl.col("count") <= _MAX_TERMS_PER_IDENTIFIER)
    pairs = rows.filter(side=SOURCE).join(rows.filter(side=TARGET), "id")
    # The xrefs of one background term only repeat that both terms have one of its names.
    pairs = pairs.remove(kind="lent", kind_right="lent").rename({"term": "source", "term_right": "target"})
    sources, targets = (pairs[end].to_numpy() for end in ("source", "target"))
    pairs = pairs.with_columns(
        is_match=partners[sources] == targets,
        is_known=np.maximum(partners[sources], partners[targets]) >= 0,
        multiplicity=pl.col("count") * pl.col("count_right"),
    )
    is_unique, group = pl.col("multiplicity") == 1, (NAMESPACE, "kind", "kind_right")
    match_count, known_count = (
        (pl.col(name) & is_unique).sum().over(group) for name in ("is_match", "is_known")
    )
    prior = pl.col("weight") * pl.col("weight_right")
    reliability = (match_count + _PRIOR_COUNT * prior) / (known_count + _PRIOR_COUNT)
    pairs = pairs.with_columns(
        xref_probability=pl.min_horizontal(reliability, prior) / pl.col("multiplicity")
    )
    return pairs.group_by("source", "target").agg(pl.col("xref_probability").max())
