"""The terms that a source name or an id prefix selects, and the graph's facts about two such vocabularies."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from kgbf2.curation.patches.ontologies import NAMESPACE
from kgbf2.errors import UnknownNameError, UsageError
from kgbf2.graph.curies import normalize_entity_ids
from kgbf2.graph.merge import Graph
from kgbf2.graph.normalization import normalize_search_text
from kgbf2.graph.schema import (
    CITED_LABEL_RANK,
    EQUIVALENT_TO,
    HIERARCHY_RELATIONS,
    MAPPING_RELATIONS,
    SAME_AS,
    TRIPLE,
    UNKNOWN_ENTITY,
)
from kgbf2.graph.vocabulary import IndexArray, find_indices
from kgbf2.ingestion.origins import Origin, find_source_by_path
from kgbf2.stores.manifest import SourceInfo
from kgbf2.utils.caching import cached_property

SOURCE, TARGET, BACKGROUND = range(3)
"""The values of the column `side`."""
EQUIVALENCE_RELATIONS = (SAME_AS, EQUIVALENT_TO, "same_as", "owl:equivalentProperty")
ALL_MAPPING_RELATIONS = (
    *EQUIVALENCE_RELATIONS,
    *MAPPING_RELATIONS,
    "skos:closeMatch",
    "skos:relatedMatch",
    "oboInOwl:hasDbXref",
)
BUILT_IN_ID_PATTERN = r"^(?:owl|rdfs?|xsd|skos|oboInOwl):"
_MIN_NAMESPACE_FRACTION = 0.2
_PART_OF_PATTERN, _HAS_PART_PATTERN = r"^(?:is ?)?part ?of$|holonym", r"^has ?part$|meronym"
_ID, _RELATION = pl.col("id"), pl.col("relation")


@dataclass(frozen=True)
class TermSet:
    """The terms of one vocabulary."""

    name: str
    ids: pl.Series


class VocabularyIndex:
    """Resolves source names and id prefixes to the current terms of `graph`."""

    def __init__(self, graph: Graph, sources: Mapping[str, SourceInfo]) -> None:
        self._graph = graph
        self._sources = {name: info for name, info in sources.items() if name in graph.sources}
        is_term = ~pl.col("obsolete") & ~pl.col("text_only") & ~_ID.str.contains(BUILT_IN_ID_PATTERN)
        self._terms = graph.entities.filter(is_term, _ID != UNKNOWN_ENTITY).select(
            "id", "label", namespace=NAMESPACE
        )

    def find_vocabulary(self, name: str, origins: Mapping[str, Origin]) -> TermSet:
        """Return the terms of the source, the id prefix or the ingested file `name`, in that priority."""
        prefix = normalize_entity_ids(pl.Series([name.removesuffix(":") + ":0"])).item().removesuffix(":0")
        namespace = pl.col("namespace").str.to_lowercase()
        in_namespace = self._terms.filter(namespace.is_in([name.lower(), prefix.lower()]), namespace != "")
        if name in self._sources:
            ids = self._list_source_terms(name)
        elif len(in_namespace):
            ids = in_namespace["id"]
        elif source := self._find_source(name, origins):
            ids = self._list_source_terms(source)
        elif not (name and len(ids := self._terms.filter(_ID.str.starts_with(name))["id"])):
            names = [*self._sources, *self._terms["namespace"].unique().sort()]
            raise UnknownNameError.among("source or id prefix", name, filter(None, names))
        if ids.is_empty():
            raise UsageError(
                f"The source {name} has no terms to align. Obsolete terms and text do not count."
            )
        return TermSet(name, ids)

    def list_vocabularies(self) -> list[TermSet]:
        """Return the terms of each main namespace or, if there is only one, those of each source.

        A main namespace has the most labeled terms of a source, or `_MIN_NAMESPACE_FRACTION` of all.
        """
        labeled = self._terms.drop_nulls("label")
        counts = labeled["namespace"].value_counts()
        namespaces = set(
            counts.filter(pl.col("count") >= _MIN_NAMESPACE_FRACTION * len(labeled))["namespace"]
        )
        for name in self._sources:
            terms = labeled.filter(_ID.is_in(self._list_source_terms(name).implode()))
            namespaces.update(terms["namespace"].mode().sort().head(1))
        if len(namespaces) > 1:
            return [TermSet(name, self._terms.filter(namespace=name)["id"]) for name in sorted(namespaces)]
        labeled_ids = labeled["id"].implode()
        vocabularies, seen = [], labeled["id"].clear()
        for name in self._sources:
            ids = self._list_source_terms(name)
            # A source that shares a term with another one continues the same vocabulary.
            if ids.is_in(labeled_ids).any() and not ids.is_in(seen.implode()).any():
                vocabularies.append(TermSet(name, ids))
            seen = pl.concat([seen, ids])
        return vocabularies

    def _find_source(self, name: str, origins: Mapping[str, Origin]) -> str | None:
        """Return the source that was ingested from the path `name`, or whose file name or stem it is."""
        if source := find_source_by_path(Path(name), origins):
            return source
        matches = [
            source
            for source in self._sources
            if any(
                f"{Path(path).name}.".casefold().startswith(f"{name}.".casefold())
                for path in (source, *(origins[source].paths if source in origins else ()))
            )
        ]
        if len(matches) > 1:
            raise UsageError(f"{name!r} names several sources. Give one of: {', '.join(matches)}.")
        return matches[0] if matches else None

    def _list_source_terms(self, name: str) -> pl.Series:
        """Return the terms of the source `name`, except those of the namespaces that it only refers to."""
        if self._sources[name].corpus:
            return self._terms["id"].clear()
        tables = self._graph.sources[name]
        rows = tables.entities.select("id", "label", "rank").collect()
        heads = tables.facts.select("head").unique().collect().to_series().implode()
        is_defined = (pl.col("label").is_not_null() & (pl.col("rank") < CITED_LABEL_RANK)) | _ID.is_in(heads)
        ids = rows.filter(is_defined.any().over(NAMESPACE))["id"].replace(self._graph.merged_ids)
        return self._terms.filter(_ID.is_in(ids.implode()))["id"]


@dataclass(frozen=True)
class AlignmentTask:
    """Two vocabularies of `graph`. A term is identified by its row index in `terms`."""

    graph: Graph
    terms: pl.DataFrame
    """`ENTITIES` rows with a `side`, sorted by it. All other terms of the graph are background."""

    @classmethod
    def from_vocabularies(cls, graph: Graph, source: TermSet, target: TermSet) -> Self:
        """A term of both vocabularies, such as an import, joins the one that its namespace dominates more."""
        shares = [
            vocabulary.ids.to_frame("id").with_columns(share=pl.len().over(NAMESPACE) / pl.len())
            for vocabulary in (source, target)
        ]
        sides = shares[0].join(shares[1], "id", "full", coalesce=True).fill_null(0)
        difference = pl.col("share") - pl.col("share_right")
        sides = sides.filter(difference != 0).select(
            "id", side=pl.when(difference > 0).then(SOURCE).otherwise(TARGET)
        )
        if sides["side"].n_unique() < 2:
            raise UsageError(
                f"{source.name} and {target.name} do not both have terms of their own. "
                "Give two different vocabularies. For duplicates within one, run: kgbf2 audit"
            )
        terms = graph.entities.remove(pl.col("obsolete") | pl.col("text_only")).join(sides, "id", "left")
        return cls(graph, terms.with_columns(pl.col("side").fill_null(BACKGROUND)).sort("side", "id"))

    @cached_property
    def sides(self) -> IndexArray:
        """[term]"""
        return self.terms["side"].to_numpy().astype(np.int64)

    @cached_property
    def term_count(self) -> int:
        """The number of source and target terms, which precede the background terms."""
        return int((self.sides != BACKGROUND).sum())

    @cached_property
    def facts(self) -> pl.DataFrame:
        """The facts between terms, without text relations. `head` and `tail` are term indices."""
        text_relations = self.graph.relations.filter("text")["id"].implode()
        return self._encode_ends(self.graph.facts.remove(_RELATION.is_in(text_relations)))

    @cached_property
    def internal_facts(self) -> pl.DataFrame:
        """The `facts` within the source or within the target, with the `kind` is_a, part_of or other.

        The inverses of the first two kinds are turned around.
        """
        heads, tails = (self.sides[self.facts[end].to_numpy()] for end in ("head", "tail"))
        rows = self.facts.filter((heads == tails) & (heads != BACKGROUND))
        relations, name = self.graph.relations, normalize_search_text(pl.coalesce("label", "id"))
        hierarchy_inverses = relations.filter(_ID.is_in(HIERARCHY_RELATIONS))["inverse"].implode()
        is_inverse = pl.col("inverse").is_in(HIERARCHY_RELATIONS) | _ID.is_in(hierarchy_inverses)
        is_inverse = is_inverse.fill_null(False) & ~_ID.is_in(HIERARCHY_RELATIONS)
        has_part = name.str.contains(_HAS_PART_PATTERN)
        kinds = relations.select(
            relation="id",
            is_inverse=is_inverse | has_part,
            kind=pl.when(_ID.is_in(HIERARCHY_RELATIONS) | is_inverse)
            .then(pl.lit("is_a"))
            .when(name.str.contains(_PART_OF_PATTERN) | has_part)
            .then(pl.lit("part_of"))
            .otherwise(pl.lit("other")),
        )
        return rows.join(kinds, "relation", maintain_order="left").select(
            "relation",
            "kind",
            head=pl.when("is_inverse").then("tail").otherwise("head"),
            tail=pl.when("is_inverse").then("head").otherwise("tail"),
        )

    def get_links(self, *kinds: str) -> IndexArray:
        """Return (head, tail) [link, 2] for the `internal_facts` of `kinds`."""
        return self.internal_facts.filter(pl.col("kind").is_in(kinds)).select("head", "tail").to_numpy()

    @cached_property
    def known_mappings(self) -> pl.DataFrame:
        """The stated and the denied mappings, as `source`, `relation`, `target`, `is_true`.

        Every equivalence has the relation `SAME_AS`.
        """
        statements = self.graph.statements.filter(_RELATION.is_in(ALL_MAPPING_RELATIONS[:-1]))
        rows = self._encode_ends(statements, is_true=pl.col("weight") > pl.col("against"))
        heads, tails = (self.sides[rows[end].to_numpy()] for end in ("head", "tail"))
        relation = _RELATION.replace(dict.fromkeys(EQUIVALENCE_RELATIONS, SAME_AS))
        inverse = relation.replace(MAPPING_RELATIONS[1:], MAPPING_RELATIONS[:0:-1])
        return rows.filter(heads + tails == SOURCE + TARGET).select(
            "is_true",
            source=pl.min_horizontal("head", "tail"),
            relation=pl.when(pl.col("head") < pl.col("tail")).then(relation).otherwise(inverse),
            target=pl.max_horizontal("head", "tail"),
        )

    def _encode_ends(self, rows: pl.DataFrame, **columns: pl.Expr) -> pl.DataFrame:
        ends = {end: find_indices(rows[end], self.terms["id"]) for end in ("head", "tail")}
        rows = rows.select(*TRIPLE, **columns).with_columns(**ends)
        return rows.filter(pl.col("head") >= 0, pl.col("tail") >= 0)
