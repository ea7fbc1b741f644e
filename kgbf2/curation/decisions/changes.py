"""The difference between the decisions and the sources, from which patches are built."""

from dataclasses import dataclass

import polars as pl

from kgbf2.errors import UnknownNameError
from kgbf2.graph.events import drop_applied_mappings
from kgbf2.graph.merge import Graph
from kgbf2.graph.resolution import IS_TERM, STATUS
from kgbf2.graph.schema import TRIPLE
from kgbf2.graph.synonyms import IS_SYNONYM, SYNONYM_SCOPE

INCOMPLETE_MOVE_REASON = "The link that replaces it is held back."
_DISPUTED_REASON = "Curators disagree."
_PROVENANCE_COLUMNS = ("curator", "curators", "time", "model", "comment", "batch")


@dataclass(frozen=True)
class PendingChanges:
    """The decisions that the sources do not reflect yet. All tables but `held_back` include provenance."""

    added: pl.DataFrame
    """The accepted triples that the sources lack."""
    removed: pl.DataFrame
    """The removed triples exactly as the sources assert them, with their `axiom`."""
    terms: pl.DataFrame
    """The `id`, `label` and `description` of the new terms."""
    held_back: pl.DataFrame
    """The decisions that no patch includes until a curator resolves them, with `status` and `reason`."""
    synonyms: pl.DataFrame
    """The term `id`, `text` and `scope` of each synonym to add or, if `is_removal`, to remove."""


def compute_changes(graph: Graph, source: str | None = None) -> PendingChanges:
    """Return the pending changes to `source`, or to the union of all sources if it is None."""
    resolution = graph.resolution
    if source is not None and source not in graph.sources:
        raise UnknownNameError.among("source", source, graph.sources)
    baseline = resolution.source_graph if source is None else resolution.select_source(source)
    verdicts = graph.verdicts.sort("time", maintain_order=True)
    link_verdicts = verdicts.filter("applies", ~IS_TERM)

    def find_asserted_triples(rows: pl.DataFrame) -> pl.DataFrame:
        return resolution.find_asserted_triples(rows, baseline).sort("time", maintain_order=True)

    accepted = drop_applied_mappings(
        link_verdicts.filter(status="accepted"), resolution.normalized_log, source
    )
    added = accepted.join(find_asserted_triples(accepted), "link", "anti", maintain_order="left")
    removed = find_asserted_triples(link_verdicts.filter(status="removed"))
    synonyms = pl.concat([removed, added]).filter(IS_SYNONYM)
    added, removed = added.remove(IS_SYNONYM), removed.remove(IS_SYNONYM)
    reason = pl.when(STATUS == "disputed").then(pl.lit(_DISPUTED_REASON)).otherwise("flag")
    held_back = verdicts.with_columns(reason=reason).drop_nulls("reason")

    # If the new link of a move is held back, so is its removal, which would leave the term without a parent.
    add_moved_terms = resolution.source_graph.add_moved_terms
    blocked_moves = add_moved_terms(resolution.get_history(held_back["link"]).filter(status="accepted"))
    removals = add_moved_terms(resolution.normalized_log.filter(status="removed"))
    is_blocked = pl.col("link").is_in(
        removals.join(blocked_moves, ["batch", "moved_term"], "semi")["link"].implode()
    )
    blocked_removals = removed.filter(is_blocked).unique("link")
    held_back = pl.concat([held_back, blocked_removals.with_columns(reason=pl.lit(INCOMPLETE_MOVE_REASON))])
    removed = removed.filter(~is_blocked)

    # Without removals, avoid merging the fact table.
    axioms = (
        baseline.facts.select(*TRIPLE, "axiom") if len(removed) else removed.select(*TRIPLE, axiom="status")
    )
    terms = verdicts.filter(IS_TERM, "applies", ~pl.col("stated"), status="accepted")
    return PendingChanges(
        added=added.select(*TRIPLE, *_PROVENANCE_COLUMNS),
        removed=removed.select(*TRIPLE, *_PROVENANCE_COLUMNS).join(axioms, TRIPLE, maintain_order="left"),
        terms=terms.select(pl.col("head").alias("id"), "label", "description", *_PROVENANCE_COLUMNS),
        held_back=held_back.sort("time", maintain_order=True).select(*TRIPLE, "status", "reason"),
        synonyms=synonyms.select(
            pl.col("tail").alias("id"),
            "text",
            SYNONYM_SCOPE.alias("scope"),
            (STATUS == "removed").alias("is_removal"),
            *_PROVENANCE_COLUMNS,
        ),
    )
