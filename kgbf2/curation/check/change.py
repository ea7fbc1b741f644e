"""The two versions that a check compares, and the table of findings that each part of it returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import polars as pl

from kgbf2.curation.audit.structure import StructureAnalyzer
from kgbf2.curation.patches.ontologies import OntologyIndex
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import CITED_LABEL_RANK, TRIPLE, Tables, TableSchema
from kgbf2.graph.vocabulary import get_unique_rows
from kgbf2.ingestion.releases import Release
from kgbf2.utils.caching import cached_property

FINDINGS = TableSchema(
    pl.Schema(
        dict.fromkeys(("severity", "kind", *TRIPLE, "reason", "suggestion"), pl.String)
        | {"affected": pl.List(pl.String)}
    )
)


def build_findings(
    rows: pl.DataFrame, kind: str, severity: str | pl.Expr, reason: str | pl.Expr
) -> pl.DataFrame:
    """Return `FINDINGS` rows with the columns that `rows` has of that schema."""
    severity, reason = (pl.lit(value) if isinstance(value, str) else value for value in (severity, reason))
    rows = rows.with_columns(kind=pl.lit(kind), severity=severity, reason=reason)
    return FINDINGS.conform_frame(
        rows.select(name for name in FINDINGS.schema if name in rows).lazy()
    ).collect()


@dataclass(frozen=True)
class Version:
    """One version of the file. `graph` holds `release` and the imported files."""

    release: Release
    graph: Graph
    terms: pl.DataFrame
    """The `id`, `label` and `obsolete` of each entity, and `is_defined` if it is labeled or obsolete."""
    links: pl.DataFrame
    """The unique facts. Of two inverse relations, the one toward the parent is used."""
    structure: StructureAnalyzer

    @classmethod
    def from_release(cls, release: Release, imported: Mapping[str, Tables]) -> Self:
        """Combine `release` with the tables of the `imported` files."""
        graph = Graph.from_sources({"file": release.tables, **imported})
        has_label = pl.col("label").is_not_null() & (pl.col("rank") < CITED_LABEL_RANK)
        terms = graph.entities.select("id", "label", "obsolete", is_defined=has_label | pl.col("obsolete"))
        structure, vocabulary = StructureAnalyzer(graph), graph.vocabulary
        links = vocabulary.decode_triples(get_unique_rows(vocabulary.canonicalize_triples(structure.facts)))
        return cls(release, graph, terms, links, structure)

    @cached_property
    def active_ids(self) -> pl.Series:
        """The entities that are not obsolete."""
        return self.terms.remove("obsolete")["id"]


@dataclass(frozen=True)
class Change:
    """The differences from `base` to `new`. Methods take tables with the `TRIPLE` columns."""

    base: Version
    new: Version
    has_unread_imports: bool
    """Whether `new` imports ontologies that were not read, which may define and place any term."""

    @cached_property
    def added_links(self) -> pl.DataFrame:
        return self.subtract_links(self.new.links, self.base.links)

    @cached_property
    def removed_links(self) -> pl.DataFrame:
        return self.subtract_links(self.base.links, self.new.links)

    @cached_property
    def added_ids(self) -> pl.Series:
        """The active entities of `new` that `base` lacks."""
        ids = self.new.active_ids
        return ids.filter(~ids.is_in(self.base.terms["id"].implode()))

    @cached_property
    def retired_ids(self) -> pl.Series:
        """The active entities of `base` that are obsolete or absent in `new`."""
        ids = self.base.active_ids
        return ids.filter(~ids.is_in(self.new.active_ids.implode()))

    @cached_property
    def main_namespace(self) -> str | None:
        """The namespace of the ontology's own terms, or None for a table, which imports no term."""
        release = self.new.release
        graph = Graph.from_sources({release.name: release.tables})
        return next(iter(OntologyIndex(graph, {release.name: release.info}).names), None)

    def is_local(self, column: str) -> pl.Expr:
        """Return whether the id in `column` belongs to the ontology itself, and not to an import."""
        if (namespace := self.main_namespace) is None:
            return pl.col(column).is_not_null()
        return pl.col(column).str.starts_with(namespace if "://" in namespace else f"{namespace}:")

    def subtract_links(self, rows: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
        """Return the `rows` whose link is not among `others`, in either direction."""
        add_keys = self.new.graph.add_link_keys
        return rows.filter(~add_keys(rows)["link"].is_in(add_keys(others)["link"].implode()))

    def is_added(self, rows: pl.DataFrame) -> pl.Series:
        """Return whether each of `rows` is one of `added_links`."""
        add_keys = self.new.graph.add_link_keys
        return add_keys(rows)["link"].is_in(add_keys(self.added_links)["link"].implode())

    def get_label(self, column: str) -> pl.Expr:
        """Return the label of the id in `column`, or else the id."""
        labels = pl.col(column).replace_strict(self._labels["id"], self._labels["label"], default=None)
        return pl.coalesce(labels.cast(pl.String), column)

    def describe_term(self, column: str) -> pl.Expr:
        """Return the id in `column` as "label (id)", or alone if it has no label."""
        label, id = self.get_label(column), pl.col(column)
        return pl.when(label == id).then(id).otherwise(pl.format("{} ({})", label, id))

    @cached_property
    def labels_by_id(self) -> dict[str, str]:
        return dict(self._labels.iter_rows())

    @cached_property
    def _labels(self) -> pl.DataFrame:
        labels = pl.concat(version.terms.select("id", "label") for version in (self.new, self.base))
        return labels.drop_nulls().unique("id", keep="first")
