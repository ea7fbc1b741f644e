"""Resolve the decision log against the current sources, giving one verdict per link or new term."""

from dataclasses import dataclass, replace

import polars as pl

from kgbf2.graph.events import DELETED, IS_EVENT, add_reversals
from kgbf2.graph.provisional_terms import ProvisionalTerms, resolve_provisional_terms
from kgbf2.graph.schema import PROVISIONAL_PREFIX, SAME_AS, TRIPLE, VERDICTS, Tables
from kgbf2.graph.source_graph import SourceGraph, remap_entity_ids
from kgbf2.graph.synonyms import IS_SYNONYM
from kgbf2.utils.caching import cached_property

STATUS = pl.col("status")
IS_DENIAL = STATUS.is_in(["rejected", "removed"])
IS_TERM = pl.col("relation").is_null()
"""Selects the decisions that are about a new term rather than a link."""
IS_DECISION = ~STATUS.is_in(["undone", "redone"]) & ~IS_EVENT
"""Selects the rows of the log that state or retract a verdict."""
RETRACTED = "retracted"
"""The status of a decision that replaces earlier ones on its link, and leaves the link undecided."""
REJECTED_BUT_ASSERTED_MESSAGE = "A source now states this rejected link. Remove it, or accept it."
BATCH_ID = pl.coalesce("batch", "time")
"""Decisions that were logged without a batch id are grouped by their timestamp."""


@dataclass(frozen=True)
class ResolvedDecisions:
    """A decision log with its verdicts. Instances are immutable."""

    source_graph: SourceGraph
    log: pl.DataFrame
    """`DECISIONS` rows, as they were recorded."""
    normalized_log: pl.DataFrame
    """`log` after `normalize_triples`."""
    verdicts: pl.DataFrame
    """`VERDICTS` rows."""
    terms: ProvisionalTerms

    @classmethod
    def from_log(cls, source_graph: SourceGraph, log: pl.DataFrame) -> "ResolvedDecisions":
        """Resolve every decision in `log` against `source_graph`."""
        has_terms = log["relation"].has_nulls()
        empty = cls(
            source_graph,
            log=log.clear(),
            normalized_log=log.clear().with_columns(link=pl.lit(0, pl.UInt64), collapsed=False),
            verdicts=VERDICTS.create_empty().collect(),
            terms=_resolve_terms(source_graph, log) if has_terms else ProvisionalTerms(),
        )
        return empty._resolve_appended(log)

    @cached_property
    def effective_verdicts(self) -> pl.DataFrame:
        """The verdicts that change the graph."""
        return self.verdicts.filter("applies", IS_DENIAL | (STATUS == "accepted"))

    @cached_property
    def synonym_texts(self) -> dict[str, str]:
        """The text of each synonym that was ever accepted or removed, by text id."""
        return dict(self.log.select("head", "text").drop_nulls().iter_rows())

    def append_decisions(self, rows: pl.DataFrame) -> "ResolvedDecisions":
        """Return the resolution of the log with `rows` appended.

        Only the links in `rows` are resolved again, unless a row involves a provisional term.
        """
        entity_ids = pl.concat([rows["head"], rows["tail"]])
        term_ids = [*self.terms.provisional, *self.terms.adopted, *self.terms.problems]
        if rows["relation"].has_nulls() or (term_ids and entity_ids.is_in(term_ids).any()):
            return ResolvedDecisions.from_log(self.source_graph, pl.concat([self.log, rows]))
        return self._resolve_appended(rows)

    def reset_adoptions(self, term_ids: pl.Series) -> "ResolvedDecisions":
        """Return a copy whose `normalize_triples` keeps the `term_ids`, which are being added again."""
        reset_ids = set(term_ids)
        adopted = {term: id for term, id in self.terms.adopted.items() if term not in reset_ids}
        return replace(self, terms=replace(self.terms, adopted=adopted))

    def normalize_triples(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Map the heads and tails of `rows` to current ids, except in `pinned` rows.

        Adds the columns `link`, a hash that is equal for equivalent triples, and `collapsed`, which is true
        where a distinct head and tail map to the same id.
        """
        current = remap_entity_ids(rows, self.terms.adopted, self.source_graph.id_mapping.replacements)
        if "pinned" in rows and rows["pinned"].any():
            current = current.with_columns(
                rows[column].zip_with(rows["pinned"], current[column]) for column in ("head", "tail")
            )
        collapsed = (current["head"] == current["tail"]) & (rows["head"] != rows["tail"])
        return self.source_graph.add_link_keys(current).with_columns(collapsed=collapsed.fill_null(False))

    def find_asserted_triples(self, rows: pl.DataFrame, baseline: SourceGraph) -> pl.DataFrame:
        """Return the equivalents of the normalized `rows` that are facts of `baseline`, each triple once."""
        triples = self.source_graph.expand_equivalent_triples(rows).unique(TRIPLE, maintain_order=True)
        return triples.filter(baseline.contains_triples(triples, exact=True))

    def select_source(self, name: str) -> SourceGraph:
        """Return the graph of the source `name` alone, with the id merges of all sources applied."""
        sources = self.source_graph.sources
        merges = {other: Tables(merges=tables.merges) for other, tables in sources.items()}
        return self.source_graph if len(sources) == 1 else SourceGraph(merges | {name: sources[name]})

    def get_history(self, links: pl.Series) -> pl.DataFrame:
        """Return the rows of `normalized_log` whose `link` key is in `links`."""
        return self.normalized_log.filter(pl.col("link").is_in(links.implode()))

    def add_status(self, rows: pl.DataFrame, *columns: str) -> pl.DataFrame:
        """Add each triple's verdict `status` and the verdict `columns` to `rows`.

        The status is `pending` without a verdict, and `removed` is reported as `rejected`.
        """
        links = None
        if len(self.verdicts):
            links = self.normalize_triples(rows.select("head", "relation", "tail"))["link"]
        verdicts = self.verdicts.select("link", STATUS.replace("removed", "rejected"), *columns)
        rows = rows.with_columns(link=pl.lit(links, pl.UInt64))
        rows = rows.join(verdicts, "link", "left", maintain_order="left")
        return rows.drop("link").with_columns(STATUS.fill_null("pending"))

    def _resolve_appended(self, rows: pl.DataFrame) -> "ResolvedDecisions":
        """Append `rows` and recompute the verdicts of their links, assuming that `terms` is unchanged."""
        if rows.is_empty():
            return self
        normalized = self.normalize_triples(rows)
        history = pl.concat([self.get_history(normalized["link"]), normalized])
        verdicts = _aggregate_decisions(select_active_decisions(history))
        updated = self._validate_verdicts(verdicts, history)
        unchanged = self.verdicts.filter(~pl.col("link").is_in(normalized["link"].implode()))
        return replace(
            self,
            log=pl.concat([self.log, rows], rechunk=True),
            normalized_log=pl.concat([self.normalized_log, normalized], rechunk=True),
            verdicts=pl.concat([unchanged, updated], rechunk=True),
        )

    def _validate_verdicts(self, verdicts: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
        """Compare `verdicts` with the sources and their `history`, and add `stated`, `applies` and `flag`."""
        id_mapping = self.source_graph.id_mapping
        ids = pl.concat([verdicts.remove(IS_SYNONYM)["head"], verdicts["tail"]]).drop_nulls().unique()
        missing_ids = set(ids.filter(~id_mapping.contains_ids(ids))) - self.terms.provisional
        problems = {id: f"{id} is no longer in the graph." for id in missing_ids} | self.terms.problems
        problems |= {
            id: f"{id} is obsolete, with no single replacement in the graph."
            for id in id_mapping.obsolete_ids.intersection(ids)
        }
        problem = pl.coalesce(
            *(
                pl.col(column).replace_strict(problems, default=None, return_dtype=pl.String)
                for column in ("head", "tail")
            ),
            pl.when("collapsed").then(pl.format("Both ends are now {}.", "head")),
        )
        is_asserted = (
            pl.when(IS_TERM)
            .then(id_mapping.contains_ids(verdicts["head"]))
            .otherwise(self.source_graph.contains_triples(verdicts))
        )
        verdicts = add_reversals(
            verdicts.with_columns(stated=is_asserted), history, self.source_graph.sources
        )
        has_valid_ids, reversal = problem.is_null() | pl.col("stated"), pl.col("reversal")
        verdicts = verdicts.with_columns(applies=has_valid_ids & reversal.is_null())
        # Merging two terms fulfills the decision that they are the same.
        is_fulfilled = pl.col("collapsed") & (pl.col("relation") == SAME_AS) & (STATUS == "accepted")
        # A term that was proposed and not accepted is in no graph, so its verdicts need no attention.
        is_declined = STATUS.is_in(["rejected", "unsure"]) & pl.any_horizontal(
            pl.col("head", "tail").str.starts_with(PROVISIONAL_PREFIX)
            & ~pl.col("head", "tail").is_in(
                pl.Series(list(self.terms.provisional), dtype=pl.String).implode()
            )
        ).fill_null(False)
        # Deleting the last link of an entity, as a curator asked, may also delete the entity.
        is_fulfilled |= (STATUS == "removed") & pl.col("link").is_in(
            history.filter(status=DELETED)["link"].implode()
        )
        flag = (
            pl.when(~has_valid_ids, ~pl.col("pinned"), ~(IS_TERM & IS_DENIAL), ~is_fulfilled, ~is_declined)
            .then(problem)
            .when(has_valid_ids, reversal.is_not_null())
            .then(reversal)
            .when("stated", ~IS_TERM, STATUS == "rejected")
            .then(pl.lit(REJECTED_BUT_ASSERTED_MESSAGE))
        )
        return verdicts.with_columns(flag=flag).select(VERDICTS.schema.names())


def select_active_undos(log: pl.DataFrame) -> pl.DataFrame:
    """Return the `undone` rows of `log` that no redo has canceled."""
    canceled_batches = log.filter(status="redone")["replaces"].explode().drop_nulls()
    return log.filter(~BATCH_ID.is_in(canceled_batches.implode()), status="undone")


def select_valid_decisions(normalized_log: pl.DataFrame) -> pl.DataFrame:
    """Return the decisions of `normalized_log` that were not undone, oldest first."""
    undone_batches = select_active_undos(normalized_log)["replaces"].explode().drop_nulls()
    rows = normalized_log.sort("time", maintain_order=True).filter(
        pl.col("batch").is_not_null() | pl.struct("link", "batch").is_last_distinct()
    )
    return rows.with_columns(batch=BATCH_ID).filter(
        IS_DECISION, ~pl.col("batch").is_in(undone_batches.implode())
    )


def select_active_decisions(normalized_log: pl.DataFrame) -> pl.DataFrame:
    """Return the decisions of `normalized_log` that were not undone, replaced or retracted, oldest first."""
    rows = select_valid_decisions(normalized_log)
    replaced = rows.select("link", batch="replaces").explode("batch")
    return rows.filter(STATUS != RETRACTED).join(replaced, ["link", "batch"], "anti", maintain_order="left")


def _aggregate_decisions(decisions: pl.DataFrame) -> pl.DataFrame:
    """Keep one of the active `decisions` per link: the latest of those with the highest priority.

    `removed` outranks `accepted` and `rejected`, which outrank `unsure`. A link that is both accepted and
    denied gets the status `disputed`.
    """
    priority = (STATUS != "unsure").cast(pl.Int8) + (STATUS == "removed")
    is_definite = pl.col("priority") > 0
    ordered = decisions.with_columns(priority=priority).sort("priority", maintain_order=True)
    ordered = ordered.filter(is_definite | ~is_definite.any().over("link"))
    summary = ordered.group_by("link").agg(
        curators=pl.col("curator").unique(maintain_order=True),
        disputed=IS_DENIAL.any() & (STATUS == "accepted").any(),
    )
    latest = ordered.filter(pl.col("link").is_last_distinct()).join(summary, "link", maintain_order="left")
    return latest.with_columns(status=pl.when("disputed").then(pl.lit("disputed")).otherwise(STATUS))


def _resolve_terms(source_graph: SourceGraph, log: pl.DataFrame) -> ProvisionalTerms:
    """Classify the new terms in `log`."""
    term_ids = log.filter(IS_TERM)["head"].unique()
    rows = log.filter(pl.any_horizontal(pl.col("head", "tail").is_in(term_ids.implode())))
    verdicts = _aggregate_decisions(select_active_decisions(source_graph.add_link_keys(rows)))
    return resolve_provisional_terms(source_graph, verdicts, log.filter(IS_TERM, IS_EVENT), term_ids)
