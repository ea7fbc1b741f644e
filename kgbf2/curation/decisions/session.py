"""A long-lived session that records decisions and stays in sync with other curators."""

import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Self

import polars as pl
from msgspec.structs import replace

from kgbf2.curation.decisions import batches, phrases
from kgbf2.curation.decisions.corrections import replace_corrections
from kgbf2.curation.decisions.flusher import JournalFlusher
from kgbf2.curation.decisions.moves import add_move_rows
from kgbf2.curation.decisions.new_terms import build_edit_row, build_term_rows, map_default_ids
from kgbf2.curation.decisions.records import (
    NewTerm,
    RecordedBatch,
    RecordedDecision,
    TermEdit,
    Verdict,
    resolve_curator,
)
from kgbf2.curation.decisions.term_edits import build_withdrawal_rows, compare_synonyms
from kgbf2.curation.decisions.undo import build_redo_rows, build_undo_rows
from kgbf2.errors import UsageError
from kgbf2.graph.lookup import NameResolver, add_mapping_relations, select_name_columns
from kgbf2.graph.merge import Graph
from kgbf2.graph.resolution import (
    BATCH_ID,
    IS_TERM,
    RETRACTED,
    STATUS,
    ResolvedDecisions,
    select_active_decisions,
)
from kgbf2.graph.schema import ENTITIES, TRIPLE
from kgbf2.graph.source_graph import remap_entity_ids
from kgbf2.stores import journal
from kgbf2.stores.local import Workspace
from kgbf2.stores.manifest import Manifest, compute_digest
from kgbf2.stores.proposals import ProposalStore
from kgbf2.stores.protocol import GraphStore
from kgbf2.stores.revision import concat_decision_log
from kgbf2.utils.caching import cached_property

if TYPE_CHECKING:
    from kgbf2.graph.hierarchy import Hierarchy

FLUSH_DELAY_SECONDS = 2.0
StorePredicate = Callable[[ResolvedDecisions, ResolvedDecisions], bool]
"""Receives the decisions without and with a batch. If it returns false, the batch is returned, not stored."""


class DecisionSession:
    """Records decisions in `store`. It is thread-safe, and is a context manager.

    `workspace` holds the proposals of `discover`.
    The graph is loaded once per `snapshot_key`. After that, the cost of a call is independent of its size.
    """

    graph: Graph
    """The graph with all decisions so far. After each decision, its tables are merged again on demand."""
    snapshot_key: str
    """A digest of the sources, the predictions and the proposals."""
    _snapshot: "_SnapshotTables"
    _seen_journal_entries: set[str]
    _seen_log_parts: set[str]
    _hierarchy_entry: "tuple[Graph, Hierarchy] | None"

    def __init__(self, store: GraphStore, workspace: Workspace) -> None:
        self._store = store
        self._workspace = workspace
        self._lock = threading.RLock()
        self._flusher = JournalFlusher(store, FLUSH_DELAY_SECONDS)
        manifest, _ = store.read_log_parts(())
        self._set_snapshot(manifest, store.load_graph())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Flush the journal into the store, unless another writer holds the lock."""
        self._flusher.close()

    @property
    def version(self) -> int:
        """The number of rows in the decision log."""
        return len(self.graph.decisions)

    @property
    def verdicts(self) -> pl.DataFrame:
        """The combined verdict on each decided link."""
        return self.graph.verdicts

    @property
    def predictions(self) -> pl.DataFrame:
        """The stored predictions whose head and tail are in the graph."""
        with self._lock:
            return self._snapshot.current_predictions

    @property
    def proposals(self) -> pl.DataFrame:
        """The rows of `ProposalStore.load_current_proposals`."""
        with self._lock:
            return self._snapshot.proposals

    @property
    def proposal_store(self) -> ProposalStore:
        return self._snapshot.proposal_store

    @property
    def proposed_phrases(self) -> dict[str, str]:
        """The phrase of each of `proposals`, by its text id and by its provisional id."""
        with self._lock:
            return self._snapshot.proposed_phrases

    def get_hierarchy(self, *, with_decisions: bool = True) -> "Hierarchy":
        """Return the current hierarchy, or that of the sources alone."""
        with self._lock:
            hierarchy = self._snapshot.hierarchy
            if not with_decisions:
                return hierarchy
            if self._hierarchy_entry is None or self._hierarchy_entry[0] is not self.graph:
                verdicts = self.graph.resolution.effective_verdicts
                self._hierarchy_entry = self.graph, hierarchy.apply_verdicts(verdicts)
            return self._hierarchy_entry[1]

    def refresh(self) -> None:
        """Load other curators' decisions. Reload the graph if its sources or predictions changed."""
        with self._lock:
            entries = self._store.read_journal(self._seen_journal_entries)
            manifest, log_parts = self._store.read_log_parts(self._seen_log_parts)
            if self._compute_snapshot_key(manifest) != self.snapshot_key:
                self._set_snapshot(manifest, _preserve_decision_order(self._store.load_graph(), self.graph))
            elif entries or log_parts:
                journal_parts = (
                    [journal.decode_entries(entries, self._store.store_id).lazy()] if entries else []
                )
                flushed_rows = concat_decision_log(log_parts)
                unflushed_rows = concat_decision_log(journal_parts).join(flushed_rows, "batch", "anti")
                seen_batches = self.graph.decisions.select(BATCH_ID).to_series().implode()
                new_rows = pl.concat([flushed_rows, unflushed_rows]).filter(~BATCH_ID.is_in(seen_batches))
                flushed_batches = set(flushed_rows["batch"].unique())
                self._seen_journal_entries = (self._seen_journal_entries | entries.keys()) - flushed_batches
                self._seen_log_parts = set(manifest.decisions)
                self.graph = self.graph.append_decisions(new_rows)

    def record(
        self,
        verdicts: Iterable[Verdict],
        terms: Iterable[NewTerm] = (),
        *,
        curator: str | None = None,
        overrule: bool = False,
        should_store: StorePredicate | None = None,
    ) -> RecordedBatch:
        """Record `verdicts` and `terms` as one atomic, durable batch.

        With `overrule`, the batch also replaces other curators' verdicts on the same links.
        """
        with self._lock:
            pending_batch = self.prepare_batch(
                batches.build_verdict_rows(list(verdicts)), terms, curator=curator
            )
            if pending_batch.is_empty():
                raise UsageError("There is nothing to record: verdicts and terms are both empty.")
            return _to_recorded_batch(
                self.commit_batch(pending_batch, overrule=overrule, should_store=should_store)
            )

    def prepare_batch(
        self, verdict_rows: pl.DataFrame, terms: Iterable[NewTerm] = (), *, curator: str | None = None
    ) -> pl.DataFrame:
        """Validate `verdict_rows` and `terms`, and return a pending batch for `commit_batch`.

        `verdict_rows` has the columns of `batches.build_verdict_rows`. An optional `curator` column overrides
        the `curator` argument where it is not null.
        """
        with self._lock:
            self.refresh()
            terms, curator = list(terms), resolve_curator(curator)
            term_rows = build_term_rows(terms, self.graph.resolution, curator)
            resolution = self.graph.resolution
            if terms:
                resolution = resolution.reset_adoptions(term_rows["head"])
                verdict_rows = remap_entity_ids(verdict_rows, map_default_ids(terms, term_rows))
            # The regex selects `curator` if the column exists, and nothing otherwise.
            rows = verdict_rows.with_columns(curator=pl.coalesce("^curator$", pl.lit(curator)))
            rows = phrases.resolve_phrases(rows, resolution, self.proposed_phrases, self._build_name_resolver)
            rows = batches.resolve_names(rows, resolution, term_rows, self._build_name_resolver)
            phrases.validate_synonyms(rows, resolution)
            rows = batches.validate_verdicts(rows, resolution)
            rows = batches.fill_model_names(rows, resolution, lambda: self._snapshot.candidates)
            if term_rows.is_empty():
                return rows
            return pl.concat([resolution.normalize_triples(term_rows), rows], how="diagonal")

    def commit_batch(
        self,
        pending_batch: pl.DataFrame,
        *,
        overrule: bool = False,
        should_store: StorePredicate | None = None,
    ) -> pl.DataFrame:
        """Record `pending_batch`, and return its rows with the columns of `RecordedDecision`.

        They are followed by the links that its moves remove, those that it restores by reverting a move,
        those that it retracts by replacing a correction, and the proposed terms that it creates or withdraws.
        """
        with self._lock:
            resolution = self.graph.resolution
            rows = batches.inherit_comments(pending_batch, resolution)
            rows = add_move_rows(rows, resolution, self.get_hierarchy, overrule=overrule)
            rows = replace_corrections(rows, resolution)
            rows = phrases.add_proposed_terms(rows, resolution)
            rows = batches.add_replaced_batches(rows, resolution, overrule=overrule)
            return self._append_batch(rows, should_store)

    def edit_term(
        self, edit: TermEdit, *, curator: str | None = None, should_store: StorePredicate | None = None
    ) -> RecordedBatch:
        """Change the label, definition or synonyms of a new term. It keeps its id and its links."""
        with self._lock:
            self.refresh()
            curator, resolution = resolve_curator(curator), self.graph.resolution
            term_row = build_edit_row(edit, resolution, curator)
            verdicts, retractions = compare_synonyms(term_row["head"][0], edit.synonyms, resolution, curator)
            additions = self.prepare_batch(batches.build_verdict_rows(verdicts), curator=curator)
            rows = pl.concat([resolution.normalize_triples(term_row), additions, retractions], how="diagonal")
            # A term has one label and one set of synonyms, so an edit replaces every curator's version.
            return _to_recorded_batch(self.commit_batch(rows, overrule=True, should_store=should_store))

    def withdraw_term(
        self,
        term: str,
        *,
        curator: str | None = None,
        overrule: bool = False,
        should_store: StorePredicate | None = None,
    ) -> RecordedBatch:
        """Retract the new `term` and every decision on its links. Children return to their former parents.

        `overrule` is required if another curator made one of these decisions.
        """
        with self._lock:
            self.refresh()
            rows = build_withdrawal_rows(
                term, self.graph.resolution, resolve_curator(curator), overrule=overrule
            )
            return _to_recorded_batch(self.commit_batch(rows, overrule=overrule, should_store=should_store))

    def undo(
        self,
        batch: str | None = None,
        *,
        curator: str | None = None,
        should_store: StorePredicate | None = None,
    ) -> RecordedBatch:
        """Undo `batch` (default: the latest of `curator`), which restores the verdicts that it replaced."""
        with self._lock:
            self.refresh()
            rows = build_undo_rows(self.graph.decisions, batch, resolve_curator(curator))
            return _to_recorded_batch(self._append_batch(rows, should_store))

    def redo(
        self,
        batch: str | None = None,
        *,
        curator: str | None = None,
        should_store: StorePredicate | None = None,
    ) -> RecordedBatch:
        """Restore the undone `batch` (default: the one that `curator` undid last) exactly as it was."""
        with self._lock:
            self.refresh()
            rows = build_redo_rows(self.graph.decisions, batch, resolve_curator(curator))
            return _to_recorded_batch(self._append_batch(rows, should_store))

    def get_opinions(self, head: str, relation: str, tail: str) -> pl.DataFrame:
        """Return each curator's active verdict on a triple of ids, oldest first."""
        resolution = self.graph.resolution
        triple = pl.DataFrame([(head, relation, tail)], TRIPLE, orient="row")
        normalized_key = resolution.normalize_triples(triple)["link"]
        literal_key = resolution.source_graph.add_link_keys(triple)["link"]
        decisions = select_active_decisions(resolution.get_history(pl.concat([normalized_key, literal_key])))
        return decisions.select(
            "curator", "status", "time", "model", "comment", "batch", "to_relation", "to_tail"
        )

    def add_status(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return `rows` in the same order, with the review `status` of each triple."""
        return self.graph.resolution.add_status(rows.drop("status", strict=False))

    def get_changed_links(self, version: int) -> pl.DataFrame:
        """Return all equivalent triples of the links decided or undone since `version`, with their status."""
        resolution = self.graph.resolution
        links = resolution.normalized_log[version:].filter(~IS_TERM).select(TRIPLE)
        triples = resolution.source_graph.expand_equivalent_triples(links).unique(maintain_order=True)
        return resolution.add_status(triples)

    def _set_snapshot(self, manifest: Manifest, graph: Graph) -> None:
        """Reset the session. Read `manifest` before `graph`, so that a write in between forces a reload."""
        self._seen_journal_entries = set()
        self._seen_log_parts = set(manifest.decisions)
        self._snapshot = _SnapshotTables(self._store, ProposalStore(self._workspace, manifest), graph)
        self._hierarchy_entry = None
        self.graph = graph
        self.snapshot_key = self._compute_snapshot_key(manifest)

    def _compute_snapshot_key(self, manifest: Manifest) -> str:
        proposals_version = ProposalStore(self._workspace, manifest).get_version()
        return compute_digest([manifest.sources_key, manifest.predictions_key, proposals_version])

    def _append_batch(self, pending_batch: pl.DataFrame, should_store: StorePredicate | None) -> pl.DataFrame:
        rows = phrases.withhold_texts(batches.finalize_batch(pending_batch))
        # Resolve the batch before storing it, so that a batch that raises an error is never stored.
        graph = self.graph.append_decisions(rows)
        if should_store is None or should_store(self.graph.resolution, graph.resolution):
            self._store.append_decisions(rows)
            self._seen_journal_entries.add(rows["batch"][0])
            self.graph = graph
            self._flusher.schedule_flush()
        verdicts = pending_batch["verdict" if "verdict" in pending_batch else "status"]
        texts = pending_batch.select("head", "text").drop_nulls().rows() if "text" in pending_batch else []
        return _get_latest_decisions(graph.resolution, verdicts, self.proposed_phrases | dict(texts))

    def _build_name_resolver(self) -> NameResolver:
        """Return a resolver for the sources' entities and the accepted new terms."""
        verdicts = self.graph.resolution.effective_verdicts
        terms = verdicts.filter(IS_TERM, ~pl.col("stated"), status="accepted")
        new_entities = ENTITIES.conform_frame(
            terms.lazy().select("label", "description", id="head")
        ).collect()
        names = pl.concat([self._snapshot.entity_names, select_name_columns(new_entities)])
        return NameResolver(names, add_mapping_relations(self._snapshot.graph.relations))


class _SnapshotTables:
    """Lazily computed tables that depend on the sources and predictions, and not on later decisions."""

    def __init__(self, store: GraphStore, proposal_store: ProposalStore, graph: Graph) -> None:
        self._store = store
        self.proposal_store = proposal_store
        self.graph = graph

    @cached_property
    def stored_predictions(self) -> pl.DataFrame:
        return self._store.load_predictions()

    @cached_property
    def current_predictions(self) -> pl.DataFrame:
        return self.graph.drop_stale_predictions(self.stored_predictions)

    @cached_property
    def proposals(self) -> pl.DataFrame:
        return self.proposal_store.load_current_proposals(self.graph)

    @cached_property
    def proposed_phrases(self) -> dict[str, str]:
        return phrases.index_phrases(self.proposals["phrase"])

    @cached_property
    def candidates(self) -> pl.DataFrame:
        """The triple, `model` and `probability` of the stored predictions and the proposals."""
        parts = self.stored_predictions, self.proposals
        return pl.concat(rows.select(*TRIPLE, "model", "probability") for rows in parts)

    @cached_property
    def hierarchy(self) -> "Hierarchy":
        # Imported here because most verdicts do not need SciPy.
        from kgbf2.graph.hierarchy import Hierarchy

        return Hierarchy.from_graph(self.graph.resolution.source_graph)

    @cached_property
    def entity_names(self) -> pl.DataFrame:
        return select_name_columns(self.graph.resolution.source_graph.entities)


def record_verdict(
    session: DecisionSession,
    verdict: Verdict,
    to_relation: str | None,
    to_tail: str | None,
    curator: str | None,
    *,
    overrule: bool,
) -> RecordedDecision:
    """Record `verdict` as the `decide` command does: rejecting a link that a source asserts removes it.

    With `to_relation` or `to_tail`, also accept that replacement link, and return its decision.
    """
    verdict = replace(verdict, to_relation=to_relation or None, to_tail=to_tail or None)
    rows = session.prepare_batch(batches.build_verdict_rows([verdict]), curator=curator)
    is_removal = (STATUS == "rejected") & session.graph.resolution.source_graph.contains_triples(rows)
    rows = rows.with_columns(status=pl.when(is_removal).then(pl.lit("removed")).otherwise(STATUS))
    return RecordedDecision(**session.commit_batch(rows, overrule=overrule).row(len(rows) - 1, named=True))


def _preserve_decision_order(graph: Graph, previous_graph: Graph) -> Graph:
    """Reorder the log of `graph` to start with that of `previous_graph`, so that versions stay valid."""
    order = previous_graph.decisions.select(key=BATCH_ID).unique(maintain_order=True).with_row_index()
    rows = graph.decisions.with_columns(key=BATCH_ID).join(order, "key", "left", maintain_order="left")
    return Graph(graph.sources, rows.sort("index", nulls_last=True, maintain_order=True).drop("key", "index"))


def _get_latest_decisions(
    resolution: ResolvedDecisions, row_verdicts: pl.Series, phrases_by_id: dict[str, str]
) -> pl.DataFrame:
    """Return the last `len(row_verdicts)` rows of the log, with each link's `state` and `flag`."""
    rows = resolution.normalized_log.tail(len(row_verdicts)).with_columns(verdict=row_verdicts)
    verdicts = resolution.verdicts.filter(pl.col("link").is_in(rows["link"].implode()))
    rows = rows.join(verdicts.select("link", "flag", state="status"), "link", "left", maintain_order="left")
    rows = _add_labels(rows, resolution, phrases_by_id)
    tails = rows.group_by("head").agg(
        pl.col(column).filter(STATUS.eq(status)).alias(name + suffix)
        for name, status in (("moved_from", "removed"), ("retracted", RETRACTED))
        for column, suffix in (("tail", ""), ("tail_label", "_labels"))
    )
    rows = rows.join(tails, "head", "left", maintain_order="left").with_columns(
        pl.col("state").fill_null("pending"),
        pl.when(STATUS == "accepted").then(pl.col("moved_from", "moved_from_labels")).otherwise([]),
        pl.when(STATUS != RETRACTED).then(pl.col("retracted", "retracted_labels")).otherwise([]),
    )
    return rows.select(RecordedDecision.__struct_fields__)


def _add_labels(
    rows: pl.DataFrame, resolution: ResolvedDecisions, phrases_by_id: dict[str, str]
) -> pl.DataFrame:
    """Add `head_label` and `tail_label`. The log has the label of a new term, even of an undone one."""
    ids = pl.concat([rows["head"], rows["tail"]]).implode()
    new_terms = resolution.normalized_log.filter(pl.col("relation").is_null(), pl.col("head").is_in(ids))
    entities = resolution.source_graph.entities.select("id", "label").filter(pl.col("id").is_in(ids))
    labels = dict(pl.concat([new_terms.select(id="head", label="label"), entities]).drop_nulls().iter_rows())
    texts = resolution.synonym_texts | phrases_by_id
    labels = {id: texts[id] for id in rows["head"] if id in texts} | labels
    return rows.with_columns(pl.col("head", "tail").replace(labels).name.suffix("_label"))


def _to_recorded_batch(rows: pl.DataFrame) -> RecordedBatch:
    decisions = [RecordedDecision(**row) for row in rows.iter_rows(named=True)]
    last = decisions[-1]
    return RecordedBatch(batch=last.batch, curator=last.curator, time=last.time, decisions=decisions)
