"""The review state that is valid until the sources or the predictions change."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Protocol

import polars as pl

from kgbf2.curation.decisions.session import DecisionSession
from kgbf2.curation.explanation.explainer import Explainer
from kgbf2.curation.patches.records import Patch
from kgbf2.curation.review.checks import BatchChecker
from kgbf2.curation.review.queue import PredictionQueue, ReviewQueue
from kgbf2.curation.review.results import AuditKind
from kgbf2.curation.review.terms import TermIndex
from kgbf2.errors import UnknownNameError, UsageError
from kgbf2.graph.resolution import IS_TERM
from kgbf2.graph.schema import TRIPLE
from kgbf2.models.registry import Card
from kgbf2.stores.local import Workspace
from kgbf2.utils.caching import cached_property

_MAX_FINDINGS = 500
_LOAD_TIMEOUT_SECONDS = 1


class ReviewBackend(Protocol):
    """The part of `kgbf2.project.Project` that a review session uses."""

    workspace: Workspace

    def desk(self) -> DecisionSession: ...
    def models(self) -> list[Card]: ...
    def explainer(self) -> Explainer: ...
    def audit(self, kinds: Iterable[str], *, top: int) -> pl.DataFrame: ...
    def audit_is_ready(self) -> bool: ...
    def place_term(self, label: str, description: str | None, *, relation: str | None) -> pl.DataFrame: ...
    def ontologies(self) -> list[str]: ...
    def patch(self, format: str, *, ontology: str | None, ids: str | None) -> Patch: ...


class BackgroundExplainer:
    """Calls `load_explainer` in a thread, and keeps its result consistent with later decisions."""

    def __init__(self, load_explainer: Callable[[], Explainer], decision_session: DecisionSession) -> None:
        self._decision_session = decision_session
        self._version = decision_session.version
        self._lock = threading.Lock()
        self._future: Future[Explainer] = Future()
        self._thread = threading.Thread(target=self._run_loader, args=(load_explainer,), name="explainer")
        self._thread.start()

    def wait_until_loaded(self) -> None:
        """Block until loading has succeeded or failed."""
        self._thread.join()

    def get_if_loaded(self) -> Explainer | None:
        """Return the explainer, or None if it is not loaded within a short timeout. Re-raise a load error."""
        if not wait([self._future], _LOAD_TIMEOUT_SECONDS).done:
            return None
        explainer = self._future.result()
        with self._lock:
            if (version := self._decision_session.version) != self._version:
                self._apply_new_decisions(explainer)
                self._version = version
        return explainer

    def _run_loader(self, load_explainer: Callable[[], Explainer]) -> None:
        try:
            self._future.set_result(load_explainer())
        except Exception as error:
            self._future.set_exception(error)

    def _apply_new_decisions(self, explainer: Explainer) -> None:
        graph = self._decision_session.graph
        term_ids = graph.decisions[self._version :].filter(IS_TERM)["head"]
        new_terms = graph.verdicts.filter(
            IS_TERM, ~pl.col("stated"), pl.col("head").is_in(term_ids.implode())
        )
        for term in new_terms.drop_nulls("label").select("head", "label", "description").iter_rows():
            explainer.add_term(*term)
        links = self._decision_session.get_changed_links(self._version)
        fact_mask = links["status"] == "accepted"
        is_undecided = ~links["status"].is_in(["accepted", "rejected"])
        if is_undecided.any():  # An undecided link is a fact if a source asserts it.
            source_graph = self._decision_session.graph.resolution.source_graph
            fact_mask |= is_undecided & source_graph.contains_triples(links)
        for link, is_fact in zip(links.select(TRIPLE).iter_rows(), fact_mask, strict=True):
            with suppress(UnknownNameError):  # For example, a link of a new term that was undone.
                (explainer.add if is_fact else explainer.remove)(*link)


class ReviewSnapshot:
    """The term index, queues and explainer for one `snapshot_key` of `decision_session`, built lazily."""

    def __init__(self, backend: ReviewBackend, decision_session: DecisionSession) -> None:
        self.key = decision_session.snapshot_key
        self.terms = TermIndex(decision_session)
        self.checker = BatchChecker(decision_session.graph.resolution.source_graph, self.terms)
        self._backend = backend
        self._decision_session = decision_session
        self._audit_queues: dict[AuditKind, tuple[int, ReviewQueue]] = {}
        self._explainer: BackgroundExplainer | None = None
        self._explainer_model_keys: list[str] = []

    @cached_property
    def prediction_queue(self) -> PredictionQueue:
        """The queue of stored predictions."""
        return PredictionQueue(self._decision_session, self.terms)

    def get_audit_queue(self, kind: AuditKind, *, refresh: bool) -> ReviewQueue:
        """Return the queue of findings of `kind`. `refresh` reruns the audit if there are new decisions."""
        queue_version, queue = self._audit_queues.get(kind, (None, None))
        version = self._decision_session.version
        if queue is None or (refresh and queue_version != version):
            findings = self._run_audit(kind)
            # The audit omits decided findings, which still count as progress.
            decided = [queue.select_decided_rows().join(findings, TRIPLE, "anti")] if queue else []
            rows = pl.concat([*decided, findings], how="diagonal")
            queue = ReviewQueue(rows, self._decision_session, self.terms)
            queue.reopen_links(self._decision_session.add_status(findings).filter(status="accepted"))
            self._audit_queues[kind] = version, queue
        elif kind in ("cycle", "disjoint") and queue_version != version:
            # Removing one link of a contradiction resolves the findings on all its other links.
            queue.restrict_pending(self._run_audit(kind))
        return queue

    def get_explainer(self) -> BackgroundExplainer:
        """Return the explainer, which is reloaded after a model is trained or removed."""
        model_keys = [card.key for card in self._backend.models()]
        if self._explainer is None or self._explainer_model_keys != model_keys:
            self._explainer = BackgroundExplainer(self._backend.explainer, self._decision_session)
            self._explainer_model_keys = model_keys
        return self._explainer

    def close(self) -> None:
        """Wait for the explainer's thread to finish."""
        if self._explainer:
            self._explainer.wait_until_loaded()

    def _run_audit(self, kind: AuditKind) -> pl.DataFrame:
        if kind == "implausible" and not self._backend.audit_is_ready():
            raise UsageError("No model has scored these facts yet. Run: kgbf2 audit")
        return self._backend.audit([kind], top=_MAX_FINDINGS)
