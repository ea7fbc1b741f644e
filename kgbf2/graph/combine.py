"""Aggregate the rows about one entity, relation or triple into one row, independently of row order."""

import polars as pl

from kgbf2.graph.schema import ENTITIES, FACTS, RELATIONS, TRIPLE

_ENTITY_LIST_COLUMNS = ("synonyms", "types", "xrefs", "replaced_by")


def to_exact_synonyms(texts: pl.Expr) -> pl.Expr:
    """Convert the list of strings `texts` to a list of `SYNONYM` structs with the scope `exact`."""
    return texts.list.eval(_to_exact_synonym(pl.element()))


def combine_entities(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Return one `ENTITIES` row per id, sorted by id.

    The row with the lowest `rank` provides the label, and the other labels become synonyms.
    """
    label = pl.col("label")
    rows = rows.with_columns(label.str.normalize("NFC"))
    # Null labels sort last, so that the first row of each entity has its best label.
    ordered = rows.sort("id", label.is_null(), "rank", "label").with_columns(entity=pl.col("id").rle_id())
    ordered = ordered.collect().lazy()
    combined = ordered.filter(pl.col("entity").is_first_distinct()).select("entity", "id", "label", "rank")
    flags = ordered.group_by("entity").agg(pl.col("obsolete").any(), pl.col("text_only").all())
    descriptions = (
        ordered.select("entity", "rank", "description")
        .drop_nulls()
        .sort("entity", "rank", "description")
        .unique("entity", keep="first")
        .drop("rank")
    )
    other_labels = ordered.select("entity", "label").drop_nulls().join(combined, ["entity", "label"], "anti")
    exploded = {name: ordered.select("entity", name).explode(name) for name in _ENTITY_LIST_COLUMNS}
    nfc_synonyms = pl.col("synonyms").struct.with_fields(pl.field("text").str.normalize("NFC"))
    exploded["synonyms"] = pl.concat(
        [
            exploded["synonyms"].drop_nulls().with_columns(nfc_synonyms),
            other_labels.select("entity", synonyms=_to_exact_synonym(label)),
        ]
    )
    # Sorting one exploded table is much faster than sorting many short lists.
    list_columns = (
        pairs.drop_nulls().unique().sort("entity", name).group_by("entity").agg(name)
        for name, pairs in exploded.items()
    )
    for columns in (flags, descriptions, *list_columns):
        combined = combined.join(columns, "entity", "left", maintain_order="left")
    return ENTITIES.conform_frame(combined.drop("entity"))


def combine_relations(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Return one `RELATIONS` row per id, sorted. A property holds if any row declares it."""
    combined = rows.group_by("id").agg(
        pl.col("label", "iri", "inverse").min(),
        pl.col("symmetric", "transitive", "acyclic", "text").any(),
        _merge_lists("domain"),
        _merge_lists("range"),
    )
    return RELATIONS.conform_frame(combined).sort("id")


def combine_facts(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Return one `FACTS` row per triple of a single source, with `weight` and `against` summed."""
    weight, against = pl.col("weight"), pl.col("against")
    combined = rows.group_by(TRIPLE).agg(
        weight.sum() + (weight.is_null() & against.is_null()).any(),
        against.sum(),
        pl.col("axiom").min(),  # `asserted` sorts first, so it takes precedence.
    )
    return FACTS.conform_frame(combined)


def _merge_lists(column: str) -> pl.Expr:
    return pl.col(column).explode().drop_nulls().unique().sort()


def _to_exact_synonym(text: pl.Expr) -> pl.Expr:
    return pl.struct(text=text, scope=pl.lit("exact"))
