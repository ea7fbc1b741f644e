"""Synonyms as triples, so that they are decided, disputed, undone and released as links are.

The triple is (text id, `exact_synonym_of` or another scope's relation, term id). The text id is a digest, so
a verdict can refer to a phrase of a private corpus without revealing it.
"""

import hashlib
import unicodedata

import polars as pl

from kgbf2.graph.schema import SYNONYM, TRIPLE

TEXT_PREFIX = "TEXT:"
EXACT_SYNONYM_OF = "exact_synonym_of"
SCOPE_BY_RELATION = {f"{scope}_synonym_of": scope for scope in ("exact", "broad", "narrow", "related")}
IS_SYNONYM = (
    pl.col("relation").is_in(list(SCOPE_BY_RELATION)) & pl.col("head").str.starts_with(TEXT_PREFIX)
).fill_null(False)
"""Selects the triples that state a synonym. A source may use the same relation ids between entities."""
SYNONYM_SCOPE = pl.col("relation").str.strip_suffix("_synonym_of")


def normalize_synonym(text: str) -> str:
    """Apply Unicode NFC to `text`, and collapse its whitespace. Stored text ids depend on the result."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def make_text_id(text: str) -> str:
    """Hash `text` into the head of a synonym triple. Letter case is significant.

    >>> make_text_id("heart  attack") == make_text_id("heart attack") != make_text_id("Heart attack")
    True
    """
    return TEXT_PREFIX + hashlib.sha256(normalize_synonym(text).encode()).hexdigest()[:16]


def list_synonym_triples(entities: pl.LazyFrame, term_ids: pl.Series) -> pl.DataFrame:
    """Return the triple and the `text` of each synonym that the `ENTITIES` rows give to `term_ids`."""
    synonyms = entities.filter(pl.col("id").is_in(term_ids.implode())).select("id", "synonyms")
    rows = synonyms.explode("synonyms").unnest("synonyms").drop_nulls().collect()
    return rows.select(
        head=pl.Series(list(map(make_text_id, rows["text"])), dtype=pl.String),
        relation=pl.format("{}_synonym_of", "scope"),
        tail="id",
        text="text",
    )


def apply_synonym_verdicts(entities: pl.DataFrame, verdicts: pl.DataFrame) -> pl.DataFrame:
    """Return the `ENTITIES` rows with the synonyms that `verdicts` accept, and without the other ones.

    `verdicts` are the effective verdicts of a graph. Those on links and new terms are ignored.
    """
    verdicts = verdicts.filter(IS_SYNONYM)
    if verdicts.is_empty():
        return entities
    asserted = list_synonym_triples(entities.lazy(), verdicts["tail"])
    accepted = verdicts.filter(status="accepted").select(*TRIPLE, "text").drop_nulls()
    synonyms = (
        pl.concat([asserted.join(verdicts, TRIPLE, "anti"), accepted])
        .sort("text", "relation")
        .group_by(id="tail")
        .agg(decided=pl.struct("text", scope=SYNONYM_SCOPE))
    )
    is_decided = pl.col("id").is_in(verdicts["tail"].implode())
    decided = pl.col("decided").fill_null(pl.lit([], pl.List(SYNONYM)))
    rows = entities.join(synonyms, "id", "left", maintain_order="left")
    return rows.with_columns(synonyms=pl.when(is_decided).then(decided).otherwise("synonyms")).drop("decided")
