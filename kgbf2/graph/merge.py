"""The graph that results from merging all sources and applying all curator decisions."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from kgbf2.graph.resolution import IS_DENIAL, IS_TERM, ResolvedDecisions
from kgbf2.graph.schema import (
    CURATION,
    DECISIONS,
    ENTITIES,
    FACTS,
    RELATIONS,
    SAME_AS,
    TRIPLE,
    TRIPLE_KEY,
    Tables,
)
from kgbf2.graph.source_graph import SourceGraph
from kgbf2.graph.synonyms import IS_SYNONYM, apply_synonym_verdicts
from kgbf2.utils.caching import cached_property


@dataclass(frozen=True)
class Graph(SourceGraph):
    """A `SourceGraph` with decisions applied. `resolution.source_graph` is the same graph without them."""

    decisions: pl.DataFrame
    """The decision log, as `DECISIONS` rows."""
    cached_resolution: ResolvedDecisions | None = None
    """The value of `resolution`, if the caller has already computed it."""

    @classmethod
    def from_sources(cls, sources: Mapping[str, Tables], decisions: pl.DataFrame | None = None) -> "Graph":
        """Build the graph of `sources`. The log `decisions` is empty by default."""
        return cls(sources, DECISIONS.create_empty().collect() if decisions is None else decisions)

    @cached_property
    def resolution(self) -> ResolvedDecisions:
        """The decision log resolved against the current sources."""
        return self.cached_resolution or ResolvedDecisions.from_log(SourceGraph(self.sources), self.decisions)

    @property
    def verdicts(self) -> pl.DataFrame:
        """`VERDICTS` rows: one for each decided link and new term, with current ids."""
        return self.resolution.verdicts

    def append_decisions(self, decisions: pl.DataFrame) -> "Graph":
        """Return the graph with `decisions` appended to the log. Without any, it is this one."""
        if decisions.is_empty():
            return self
        resolution = self.resolution.append_decisions(decisions)
        graph = Graph(self.sources, resolution.log, resolution)
        # Verdicts on links between the sources' entities leave `entities`, the slowest table, unchanged.
        is_unchanged = resolution.terms is self.resolution.terms and decisions.filter(IS_SYNONYM).is_empty()
        if is_unchanged and "entities" in vars(self):
            vars(graph)["entities"] = self.entities
        return graph

    def restrict_to_sources(self, sources: Mapping[str, Tables]) -> "Graph":
        """Return the graph of `sources`, a subset of this graph's rows, with this graph's verdicts."""
        return Graph(sources, self.decisions, self.resolution)

    def resolve_current_ids(self, ids: pl.Series) -> pl.Series:
        """Map `ids` of an earlier release through merges, `replaced_by` and `alt_id`. Null if that fails."""
        return self.resolution.source_graph.id_mapping.resolve_current_ids(ids)

    def drop_stale_predictions(self, predictions: pl.DataFrame) -> pl.DataFrame:
        """Apply merges to `predictions`, and drop the rows whose head or tail is missing or obsolete."""
        active_ids = self.entities.filter(~pl.col("obsolete"))["id"].implode()
        rows = self._apply_merges(predictions.lazy(), "head", "tail")
        return rows.filter(pl.col("head").is_in(active_ids), pl.col("tail").is_in(active_ids)).collect()

    def add_prediction_status(self, predictions: pl.DataFrame) -> pl.DataFrame:
        """Drop the stale rows of `predictions`, and add the decision `status` of the others."""
        return self.resolution.add_status(self.drop_stale_predictions(predictions))

    def _apply_synonym_verdicts(self, entities: pl.DataFrame) -> pl.DataFrame:
        if self.decisions.is_empty():
            return entities
        return apply_synonym_verdicts(entities, self.resolution.effective_verdicts)

    def _scan_statements(self) -> pl.LazyFrame:
        """Return the `FACTS` rows of all sources, without the counts that a verdict overrides."""
        rows = super()._scan_statements()
        if self.decisions.is_empty():
            return rows
        verdicts = self.resolution.source_graph.expand_equivalent_triples(self.resolution.effective_verdicts)
        is_denied, is_accepted = (
            pl.col("key").is_in(verdicts.filter(condition).select(TRIPLE_KEY).to_series().implode())
            for condition in (IS_DENIAL, ~IS_DENIAL)
        )
        is_overridden = is_denied | (is_accepted & (pl.col("weight") == 0))
        rows = rows.with_columns(key=TRIPLE_KEY).filter((pl.col("source") == CURATION) | ~is_overridden)
        return rows.with_columns(against=pl.when(is_accepted).then(0.0).otherwise("against")).drop("key")

    @cached_property
    def _curation_tables(self) -> Tables:
        """The verdicts as a source: an accepted link has `weight` 1, and a denied link has `against` 1."""
        if self.decisions.is_empty():
            return Tables()
        links = self.resolution.effective_verdicts.filter(~IS_TERM, ~IS_SYNONYM)
        new_terms = self.resolution.effective_verdicts.filter(IS_TERM, ~IS_DENIAL, ~pl.col("stated"))
        relation_ids = links.filter(~IS_DENIAL)["relation"].unique()
        return Tables(
            facts=FACTS.conform_frame(links.lazy().select(*TRIPLE, weight=~IS_DENIAL, against=IS_DENIAL)),
            entities=ENTITIES.conform_frame(new_terms.lazy().select("label", "description", id="head")),
            relations=RELATIONS.from_columns(id=relation_ids, symmetric=relation_ids == SAME_AS),
        )
