"""Map the ids of earlier releases, and provisional terms, to the current entities."""

from collections.abc import Mapping

import polars as pl

from kgbf2.graph.normalization import normalize_term_text
from kgbf2.utils.caching import cached_property

_ID = pl.col("id")


class IdMapping:
    """Follows merges, `replaced_by` and `alt_id`.

    `entities` holds the `ENTITIES` rows of all sources, with a `source` column and with merges applied.
    `merged_ids` maps each merged id to its representative.
    """

    def __init__(self, entities: pl.LazyFrame, merged_ids: Mapping[str, str]) -> None:
        self._entities = entities
        self._merged_ids = merged_ids

    @cached_property
    def obsolete_ids(self) -> frozenset[str]:
        return frozenset(self._entities.filter("obsolete").select("id").collect()["id"])

    @cached_property
    def replacements(self) -> dict[str, str]:
        """A mapping from each merged, replaced or alternative id to the active id that ends its chain."""
        next_ids = self._find_alternative_ids() | self._find_replaced_ids() | dict(self._merged_ids)

        def follow_chain(id: str) -> str:
            visited = {id}
            while (id := next_ids.get(id, id)) not in visited:
                visited.add(id)
            return id

        final_ids = pl.Series([follow_chain(id) for id in next_ids], dtype=pl.String)
        chains = zip(next_ids, final_ids, self.contains_ids(final_ids), strict=True) if next_ids else ()
        return dict(self._merged_ids) | {
            id: final_id for id, final_id, exists in chains if exists and final_id not in self.obsolete_ids
        }

    def contains_ids(self, ids: pl.Series) -> pl.Series:
        """Return whether a source contains each of `ids`, even as an obsolete entity."""
        return isin_sorted(ids, self._sorted_ids)

    def resolve_current_ids(self, ids: pl.Series) -> pl.Series:
        """Return the current id for each of `ids`, or null if it is missing or obsolete and not replaced."""
        ids = ids.replace(self.replacements)
        is_active = self.contains_ids(ids) & ~ids.is_in(list(self.obsolete_ids))
        return pl.select(pl.when(is_active).then(ids)).to_series()

    def find_name_matches(self, terms: pl.DataFrame) -> pl.DataFrame:
        """Return `term`, `id` and `source` for each entity that has the label or definition of a term.

        `terms` has the columns `id`, `label` and `description`. Exact synonyms also match.
        """
        texts = pl.concat(
            terms.select(term="id", text=normalize_term_text(pl.col(column)))
            for column in ("label", "description")
        ).drop_nulls()
        matches = self._normalized_texts.filter(pl.col("text").is_in(texts["text"].implode()))
        return texts.join(matches, "text").drop("text").unique().sort("term", "id")

    def get_sources(self, ids: pl.Series) -> pl.DataFrame:
        """Return one row of `id` and `source` for each source that contains one of `ids`."""
        return self._entities.select("id", "source").filter(_ID.is_in(ids.implode())).collect()

    @cached_property
    def _sorted_ids(self) -> pl.Series:
        return self._entities.select(_ID.sort()).collect()["id"]

    @cached_property
    def _normalized_texts(self) -> pl.DataFrame:
        """`id`, `source` and `text` for each label, definition and exact synonym."""
        terms = self._entities.filter(~pl.col("text_only"))
        synonyms = terms.select("id", "source", "synonyms").explode("synonyms").unnest("synonyms")
        texts = [
            terms.select("id", "source", text=pl.col("label").str.strip_prefix("obsolete ")),
            terms.select("id", "source", text="description"),
            synonyms.filter(scope="exact").drop("scope"),
        ]
        return pl.concat(texts).drop_nulls().with_columns(normalize_term_text(pl.col("text"))).collect()

    def _find_replaced_ids(self) -> dict[str, str]:
        """Map each obsolete id that has exactly one `replaced_by` value to that value."""
        pairs = self._entities.filter("obsolete").select("id", "replaced_by").explode("replaced_by")
        return dict(pairs.drop_nulls().unique().filter(_ID.is_unique()).collect().iter_rows())

    def _find_alternative_ids(self) -> dict[str, str]:
        """Map each `alt_id` to its primary id.

        Loaders store `alt_id` as an xref. It is recognized as an xref within the entity's namespace that is
        not the id of an active term.
        """
        active = self._entities.filter(pl.col("label").is_not_null())
        active = active.filter(~_ID.is_in(pl.Series(list(self.obsolete_ids), dtype=pl.String).implode()))
        xref_namespace, id_namespace = (pl.col(name).str.extract(r"^(.*[:/#])") for name in ("xrefs", "id"))
        pairs = active.select("xrefs", "id").explode("xrefs").filter(xref_namespace == id_namespace).unique()
        pairs = pairs.join(active.select(xrefs="id"), "xrefs", "anti").filter(pl.col("xrefs").is_unique())
        return dict(pairs.collect().iter_rows())


def isin_sorted(values: pl.Series, sorted_values: pl.Series) -> pl.Series:
    """Return `values.is_in(sorted_values)`, computed by binary search."""
    if sorted_values.is_empty() or values.is_empty():
        return pl.repeat(False, len(values), eager=True)
    indices = sorted_values.search_sorted(values).clip(0, len(sorted_values) - 1)
    return sorted_values.gather(indices).eq_missing(values)
