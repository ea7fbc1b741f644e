"""One curator's review session. Its public methods are the endpoints of the review page."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Literal, Self

import polars as pl
from msgspec import Meta
from msgspec.structs import replace

from kgbf2.curation.decisions.new_terms import DuplicateTermError, build_edit_row, build_term_rows
from kgbf2.curation.decisions.records import (
    MOVE_VERDICT,
    NewTerm,
    RecordedBatch,
    TermEdit,
    Verdict,
    make_provisional_id,
    resolve_curator,
)
from kgbf2.curation.decisions.term_edits import build_synonym_verdicts
from kgbf2.curation.decisions.undo import find_redo_batch, find_undo_batch
from kgbf2.curation.explanation.records import TermContext
from kgbf2.curation.patches.records import PATCH_FORMATS, Patch
from kgbf2.curation.review.background_audit import BackgroundAudit
from kgbf2.curation.review.history import build_history, list_opinions, to_saved_batch
from kgbf2.curation.review.proposals import describe_proposal
from kgbf2.curation.review.results import (
    DecisionHistory,
    Filter,
    LinkDetails,
    PatchChoices,
    ProposedLink,
    QueuePage,
    SavedBatch,
    SaveMode,
    SearchMatch,
    SelectedLink,
    SessionOverview,
    TermDetails,
    TermSummary,
    Triple,
)
from kgbf2.curation.review.snapshot import ReviewBackend, ReviewSnapshot
from kgbf2.errors import Kgbf2Error, UsageError
from kgbf2.graph.resolution import ResolvedDecisions
from kgbf2.graph.schema import HIERARCHY_RELATIONS, TRIPLE

RowLimit = Annotated[int, Meta(ge=0, le=100_000)]
_PENDING_FILTER = Filter()


class ReviewSession:
    """Reads candidates and records the decisions of `curator`. Terms are identified by id. Thread-safe.

    Each query first reads what other curators and commands have written. A decision is durable when the call
    that records it returns.
    """

    def __init__(self, backend: ReviewBackend, curator: str | None) -> None:
        self.curator = resolve_curator(curator)
        self._backend = backend
        self._decision_session = backend.desk()
        self._snapshot = ReviewSnapshot(backend, self._decision_session)
        self._lock = threading.RLock()
        self._background_audit: BackgroundAudit | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Terminate a running audit, close the decision session, and wait for background threads."""
        if self._background_audit:
            self._background_audit.terminate_process()
        self._decision_session.close()
        self._snapshot.close()

    # Queries

    def overview(self) -> SessionOverview:
        """Return the curator, the relations and models, and the number of disputed links."""
        with self._lock_snapshot() as snapshot:
            relations, queue = snapshot.terms.relation_labels, snapshot.prediction_queue
            return SessionOverview(
                edition=snapshot.key,
                curator=self.curator,
                relations=relations,
                upward=next((name for name in HIERARCHY_RELATIONS if name in relations), None),
                models=[card.name for card in self._backend.models() if "links" in card.capabilities],
                predicting_models=queue.models,
                predicted_relations=queue.relations,
                disputed=len(self._decision_session.verdicts.filter(status="disputed")),
                undo_batch=find_undo_batch(self._decision_session.graph.decisions, self.curator),
                redo_batch=find_redo_batch(self._decision_session.graph.decisions, self.curator),
            )

    def queue(
        self,
        filter: Filter = _PENDING_FILTER,
        start: Triple | None = None,
        after: bool = False,
        limit: RowLimit = 30,
        refresh: bool = False,
    ) -> QueuePage:
        """Return up to `limit` candidates, most probable first, from the link `start` or `after` it.

        New verdicts reorder the queue, except for the candidates up to `start`, which the curator has passed.
        An audit runs again after new decisions if `refresh` is set, or if there is no `start`.
        """
        with self._lock_snapshot() as snapshot:
            if filter.doubt:
                queue = snapshot.get_audit_queue(filter.doubt, refresh=refresh or not start)
            else:
                queue = snapshot.prediction_queue
            return queue.get_page(filter, start, after=after, limit=limit)

    def evidence(self, link: Triple) -> LinkDetails:
        """Return the curators' opinions on `link` and, once the models are loaded, its explanation."""
        with self._lock_snapshot() as snapshot:
            proposal = describe_proposal(
                self._decision_session, snapshot.terms, self._backend.workspace, link[0]
            )
            background_explainer = None if proposal else snapshot.get_explainer()
        explanation, problem = None, None
        try:
            if background_explainer and (explainer := background_explainer.get_if_loaded()):
                explanation = explainer.explain(*link)
        except Kgbf2Error as error:
            problem = str(error)
        status = self._get_statuses([link])[0]
        opinions = []
        if status != "pending":
            opinions = list_opinions(self._decision_session, snapshot.terms, link, self.curator)
        return LinkDetails(
            status=status, opinions=opinions, explanation=explanation, problem=problem, proposal=proposal
        )

    def search(self, text: str, limit: RowLimit = 10) -> list[SearchMatch]:
        """Return up to `limit` terms whose label, id or synonym matches `text`."""
        with self._lock_snapshot() as snapshot:
            return snapshot.terms.search_terms(text, limit)

    def term(self, id: str) -> TermDetails:
        """Return the names and links of the term `id`."""
        with self._lock_snapshot() as snapshot:
            page = snapshot.prediction_queue.get_page(Filter(term=id), None, after=False, limit=0)
            return snapshot.terms.get_details(id, page.counts["pending"])

    def summarize_terms(self, ids: list[str]) -> dict[str, TermSummary]:
        """Return the label and the definition of each of `ids`."""
        with self._lock_snapshot() as snapshot:
            return snapshot.terms.get_summaries(ids)

    def find_duplicates(
        self, label: str, description: str | None = None, id: str | None = None
    ) -> list[TermSummary]:
        """Return the terms because of which `add_term`, or `edit_term` on the term `id`, needs `homonym`."""
        with self._lock_snapshot() as snapshot:
            resolution = self._decision_session.graph.resolution
            try:
                if id is None:
                    build_term_rows([NewTerm(label, description)], resolution, self.curator)
                else:
                    build_edit_row(TermEdit(id, label, description), resolution, self.curator)
            except DuplicateTermError as error:
                summaries = snapshot.terms.get_summaries(error.term_ids)
                return [summaries[term_id] for term_id in error.term_ids]
            return []

    def surroundings(self, id: str) -> TermContext | None:
        """Return the ancestors and children of the term `id`, or None while the models are loading."""
        with self._lock_snapshot() as snapshot:
            background_explainer = snapshot.get_explainer()
        explainer = background_explainer.get_if_loaded()
        return explainer.get_term(id) if explainer else None

    def propose(
        self, label: str, description: str | None = None, relation: str | None = None
    ) -> list[ProposedLink]:
        """Return the most probable parents, or tails of `relation`, for a term that the graph lacks."""
        with self._lock_snapshot() as snapshot:
            background_explainer = snapshot.get_explainer()
        background_explainer.wait_until_loaded()  # Two threads must not import torch at once.
        rows = self._backend.place_term(label, description, relation=relation)
        rows = rows.remove(tail=make_provisional_id(label)).select("relation", "tail", "probability", "model")
        return [ProposedLink(**row) for row in snapshot.terms.expand_ids(rows, "tail")]

    def audit(self, start: bool = False) -> str:
        """Return the state of the implausible-fact audit: `ready`, `running` or `idle`. `start` starts it."""
        with self._lock:
            if self._background_audit and not self._background_audit.is_running():
                finished_audit, self._background_audit = self._background_audit, None
                finished_audit.raise_for_status()
            if self._backend.audit_is_ready():
                return "ready"
            if start and not self._background_audit:
                self._background_audit = BackgroundAudit(self._backend.workspace.path)
            return "running" if self._background_audit else "idle"

    def history(self, status: str | None = None, limit: RowLimit = 200) -> DecisionHistory:
        """Return the latest `limit` active decisions of all curators. `status` may also be `flagged`."""
        with self._lock_snapshot() as snapshot:
            return build_history(self._decision_session, snapshot.terms, status, limit, self.curator)

    def patch_choices(self) -> PatchChoices:
        """Return the formats and ontologies that `patch` accepts."""
        formats = {name: format.summary for name, format in PATCH_FORMATS.items()}
        return PatchChoices(formats=formats, ontologies=self._backend.ontologies())

    def patch(self, format: str = "kgcl", ontology: str | None = None, ids: str | None = None) -> Patch:
        """Return the accepted changes as a patch, as `Project.patch` does."""
        return self._backend.patch(format, ontology=ontology, ids=ids)

    # Decisions

    def decide(
        self,
        link: Triple,
        verdict: Literal["accept", "move", "reject", "unsure", "remove"],
        model: str | None = None,
        comment: str | None = None,
        overrule: bool = False,
        save: SaveMode = "always",
    ) -> SavedBatch:
        """Record `verdict` on `link`, which `model` predicted. `overrule` overrides other curators.

        A `comment` of None keeps that of the curator's previous verdict. Removing a link that no source
        asserts rejects it.
        """
        status = self._choose_denial(link) if verdict == "remove" else verdict
        return self._record_batch([Verdict(*link, status, model, comment)], overrule=overrule, save=save)

    def correct(
        self,
        link: Triple,
        relation: str,
        tail: str,
        model: str | None = None,
        comment: str | None = None,
        save: SaveMode = "always",
    ) -> SavedBatch:
        """Deny `link`, and accept the link from its head with `relation` and `tail`.

        This retracts the curator's earlier correction of `link`.
        """
        verdict = Verdict(*link, self._choose_denial(link), model, comment, relation, tail)
        return self._record_batch([verdict], save=save)

    def move(
        self, link: Triple, relation: str, tail: str, comment: str | None = None, save: SaveMode = "always"
    ) -> SavedBatch:
        """Remove the fact `link`, and accept the link from its head with `relation` and `tail`."""
        return self.correct(link, relation, tail, comment=comment, save=save)

    def accept_all(
        self, choices: list[SelectedLink], comment: str | None = None, save: SaveMode = "always"
    ) -> SavedBatch:
        """Accept those of `choices` that are still pending, as one batch."""
        with self._lock_snapshot():
            statuses = self._get_statuses([choice.link for choice in choices])
            verdicts = [
                Verdict(
                    *choice.link,
                    MOVE_VERDICT if choice.move else "accept",
                    model=choice.model,
                    comment="; ".join(filter(None, (choice.comment, comment))) or None,
                )
                for choice, status in zip(choices, statuses, strict=True)
                if status == "pending"
            ]
            if not verdicts:
                raise UsageError("All of the selected links have been decided already.")
            return self._record_batch(verdicts, save=save)

    def add_term(
        self,
        label: str,
        description: str | None,
        links: list[tuple[str, str, str | None]],
        comment: str | None = None,
        homonym: bool = False,
        synonyms: Sequence[str] = (),
        save: SaveMode = "always",
    ) -> SavedBatch:
        """Add a term and its `links`, each a tuple of relation, tail, and the proposing model or None."""
        term_id = make_provisional_id(label)
        verdicts = [
            Verdict(term_id, relation, tail, "accept", model=model, comment=comment)
            for relation, tail, model in links
        ]
        term = NewTerm(label, description, comment=comment, homonym=homonym)
        return self._record_batch([*verdicts, *build_synonym_verdicts(term_id, synonyms)], [term], save=save)

    def edit_term(self, edit: TermEdit, save: SaveMode = "always") -> SavedBatch:
        """Change the label, definition or synonyms of a new term."""
        return self._write_batch(partial(self._decision_session.edit_term, edit), save)

    def withdraw_term(self, id: str, overrule: bool = False, save: SaveMode = "always") -> SavedBatch:
        """Retract the new term `id` and its links. `overrule` includes other curators' decisions."""
        return self._write_batch(partial(self._decision_session.withdraw_term, id, overrule=overrule), save)

    def undo(self, batch: str | None = None, save: SaveMode = "always") -> SavedBatch:
        """Undo `batch`, or this curator's latest active batch."""
        return self._write_batch(partial(self._decision_session.undo, batch), save)

    def redo(self, batch: str | None = None, save: SaveMode = "always") -> SavedBatch:
        """Restore the undone `batch`, or the one that this curator undid last."""
        return self._write_batch(partial(self._decision_session.redo, batch), save)

    def _record_batch(
        self,
        verdicts: list[Verdict],
        terms: Iterable[NewTerm] = (),
        *,
        overrule: bool = False,
        save: SaveMode = "always",
    ) -> SavedBatch:
        accepted_links = [
            (verdict.head, verdict.to_relation or verdict.relation, verdict.to_tail or verdict.tail)
            for verdict in verdicts
            if verdict.to_tail or verdict.verdict in ("accept", MOVE_VERDICT)
        ]
        write = partial(self._decision_session.record, verdicts, terms, overrule=overrule)
        return self._write_batch(write, save, accepted_links)

    def _write_batch(
        self, write: Callable[..., RecordedBatch], save: SaveMode, accepted_links: Sequence[Triple] = ()
    ) -> SavedBatch:
        """Call `write`, a method of the decision session, and store its batch as `save` prescribes.

        `accepted_links` are those of the batch, with the ids that the curator chose.
        """
        warnings: list[str] = []

        def should_store(before: ResolvedDecisions, after: ResolvedDecisions) -> bool:
            if save != "always":
                checker = self._get_snapshot().checker
                warnings.extend(checker.find_replacement_warnings(_to_frame(list(accepted_links))))
                warnings.extend(checker.find_warnings(before, after))
            return save != "never" and not warnings

        with self._lock:
            recorded_batch = write(curator=self.curator, should_store=should_store)
            batch = to_saved_batch(recorded_batch, self._snapshot.terms)
        return replace(batch, batch=None, warnings=warnings) if save == "never" or warnings else batch

    def _choose_denial(self, link: Triple) -> str:
        """Return the verdict `remove` if a source asserts `link`, and `reject` otherwise."""
        with self._lock_snapshot():
            source_graph = self._decision_session.graph.resolution.source_graph
            return "remove" if source_graph.contains_triples(_to_frame([link])).item() else "reject"

    @contextmanager
    def _lock_snapshot(self) -> Iterator[ReviewSnapshot]:
        """Hold the session lock, and yield a snapshot that reflects the store's current state."""
        with self._lock:
            self._decision_session.refresh()
            yield self._get_snapshot()

    def _get_snapshot(self) -> ReviewSnapshot:
        """Return a snapshot of the graph that the decision session has loaded. The caller holds the lock."""
        if self._decision_session.snapshot_key != self._snapshot.key:
            self._snapshot = ReviewSnapshot(self._backend, self._decision_session)
        return self._snapshot

    def _get_statuses(self, links: list[Triple]) -> pl.Series:
        return self._decision_session.add_status(_to_frame(links))["status"]


def _to_frame(links: list[Triple]) -> pl.DataFrame:
    return pl.DataFrame(links, dict.fromkeys(TRIPLE, pl.String), orient="row")
