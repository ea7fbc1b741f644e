"""Runs the audits and caches their findings in the workspace."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import polars as pl

from kgbf2.curation.audit import CYCLE, DISJOINT, DUPLICATE, FINDING_KINDS, IMPLAUSIBLE
from kgbf2.errors import UnknownNameError, UsageError
from kgbf2.graph.schema import TRIPLE, TableSchema
from kgbf2.stores.local import Workspace
from kgbf2.stores.revision import Revision
from kgbf2.utils.caching import cached_property
from kgbf2.utils.files import write_atomically

if TYPE_CHECKING:
    from kgbf2.curation.audit.structure import StructureAnalyzer

FINDINGS = TableSchema(
    pl.Schema(
        dict.fromkeys(("kind", *TRIPLE, "head_label", "tail_label"), pl.String)
        | {"score": pl.Float64}
        | dict.fromkeys(("reason", "suggestion", "suggestion_label"), pl.String)
    )
)
_CACHE_VERSION = 2
"""Increment this when an audit changes, to invalidate the cached findings."""


class Auditor:
    """Computes the audit findings of one revision of the graph, with a cache keyed by its sources."""

    def __init__(self, revision: Revision, workspace: Workspace) -> None:
        self._graph = revision.graph
        self._workspace = workspace
        source_keys = [info.key for info in revision.manifest.sources.values()]
        cache_key = hashlib.sha256(msgspec.json.encode([_CACHE_VERSION, source_keys])).hexdigest()[:16]
        self._cache_directory = workspace.audit_directory / cache_key

    def get_findings(self, kinds: Iterable[str] | None, top: int, device: str) -> pl.DataFrame:
        """Return up to `top` unresolved `FINDINGS` rows for each of `kinds` (default: all kinds).

        `device` is used to train the models of the implausible-fact audit.
        """
        if kinds is None:
            kinds = FINDING_KINDS
        requested_kinds = {kind.lower() for kind in ([kinds] if isinstance(kinds, str) else kinds)}
        if unknown_kinds := requested_kinds - set(FINDING_KINDS):
            raise UnknownNameError.among("kind of finding", min(unknown_kinds), FINDING_KINDS)
        if top < 1:
            raise UsageError(f"--top must be at least 1, got {top}.")
        if not self._graph.sources:
            raise UsageError("The graph is empty. Add a source with: kgbf2 ingest FILE")
        findings = [
            self._apply_verdicts(self._load_or_compute_findings(kind, device), kind).head(top)
            for kind in FINDING_KINDS
            if kind in requested_kinds
        ]
        return pl.concat([FINDINGS.create_empty().collect(), *findings])

    def is_ready(self) -> bool:
        """Return whether the implausible facts are cached, so that `get_findings` trains no model."""
        return self._get_cache_path(IMPLAUSIBLE).is_file()

    def _get_cache_path(self, kind: str) -> Path:
        # A decision can create or break a cycle, so it invalidates the cheap audits. It does not justify
        # retraining the models of the implausible-fact audit.
        decision_count = 0 if kind == IMPLAUSIBLE else len(self._graph.decisions)
        return self._cache_directory / f"{kind}-{decision_count}.parquet"

    def _load_or_compute_findings(self, kind: str, device: str) -> pl.DataFrame:
        with suppress(OSError, pl.exceptions.PolarsError):
            return pl.read_parquet(self._get_cache_path(kind).read_bytes())
        findings = self._add_labels(self._compute_findings(kind, device), "head", "tail")
        findings = FINDINGS.conform_frame(findings.with_columns(kind=pl.lit(kind)).lazy()).collect()
        if self._workspace.is_writable():
            self._write_cache(kind, findings)
        return findings

    def _write_cache(self, kind: str, findings: pl.DataFrame) -> None:
        workspace = self._workspace
        with workspace.lock_cache():
            self._cache_directory.mkdir(parents=True, exist_ok=True)
            workspace.delete_unreferenced(workspace.audit_directory, {self._cache_directory.name})
            for stale_path in self._cache_directory.glob(f"{kind}-*"):
                stale_path.unlink()
            path = self._get_cache_path(kind)
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                findings.write_parquet(file)

    def _compute_findings(self, kind: str, device: str) -> pl.DataFrame:
        if kind == DUPLICATE:
            from kgbf2.curation.audit.duplicates import find_duplicate_terms

            return _sort_by_score(find_duplicate_terms(self._graph))
        if kind == IMPLAUSIBLE:
            findings = _sort_by_score(self._find_implausible_facts(device))
        elif kind == CYCLE:
            findings = self._structure.find_cycle_links()
        elif kind == DISJOINT:
            findings = self._structure.find_disjointness_links()
        else:
            findings = self._structure.find_redundant_links()
        return self._structure.to_asserted_direction(findings)

    def _find_implausible_facts(self, device: str) -> pl.DataFrame:
        from kgbf2.curation.audit.implausible import find_implausible_facts

        findings = self._add_labels(find_implausible_facts(self._graph, device), "suggestion", "tail")
        replacement = pl.format("put {} ({}) in place of {}.", "suggestion_label", "suggestion", "tail_label")
        reason = "A model that did not learn this link would " + replacement.fill_null("not expect it.")
        return findings.with_columns(reason=reason)

    def _add_labels(self, findings: pl.DataFrame, *id_columns: str) -> pl.DataFrame:
        """Add `<column>_label` for each of `id_columns`. An entity without a label gets its id."""
        labels = self._graph.entities.select("id", label=pl.coalesce("label", "id"))
        for column in id_columns:
            column_labels = labels.rename({"id": column, "label": f"{column}_label"})
            findings = findings.drop(f"{column}_label", strict=False)
            findings = findings.join(column_labels, column, "left", maintain_order="left")
        return findings

    def _apply_verdicts(self, findings: pl.DataFrame, kind: str) -> pl.DataFrame:
        """Drop the findings whose link has a verdict other than `unsure`.

        A contradiction stays if a curator added the link. It is the likeliest cause, so it is listed first.
        """
        if self._graph.decisions.is_empty() or findings.is_empty():
            return findings
        verdicts = self._graph.verdicts.filter(pl.col("status") != "unsure")
        findings = self._graph.resolution.source_graph.add_link_keys(findings)
        undecided = findings.join(verdicts, "link", "anti", maintain_order="left")
        if kind not in (CYCLE, DISJOINT):
            return undecided.drop("link")
        additions = verdicts.filter(~pl.col("stated"), status="accepted").select("link", "curator", "time")
        added = findings.join(additions, "link").sort("time", *TRIPLE, descending=True)
        added = added.with_columns(reason=pl.format("{} accepted this link. {}", "curator", "reason"))
        return pl.concat([added.select(undecided.columns), undecided]).drop("link")

    @cached_property
    def _structure(self) -> StructureAnalyzer:
        from kgbf2.curation.audit.structure import StructureAnalyzer

        return StructureAnalyzer(self._graph)


def _sort_by_score(findings: pl.DataFrame) -> pl.DataFrame:
    return findings.sort("score", *TRIPLE, descending=[True, False, False, False])
