"""The rows that a batch needs besides its verdicts, to complete a move or to revert one."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import polars as pl

from kgbf2.curation.decisions.batches import add_curator_keys
from kgbf2.graph.resolution import (
    IS_TERM,
    RETRACTED,
    STATUS,
    ResolvedDecisions,
    select_active_decisions,
    select_valid_decisions,
)
from kgbf2.graph.schema import TRIPLE

if TYPE_CHECKING:
    from kgbf2.graph.hierarchy import Hierarchy


def add_move_rows(
    batch: pl.DataFrame,
    resolution: ResolvedDecisions,
    get_hierarchy: Callable[[], "Hierarchy"],
    *,
    overrule: bool,
) -> pl.DataFrame:
    """Return the pending `batch`, followed by the removals of its moves and the links that it restores.

    `get_hierarchy` returns the current hierarchy. It is expensive, and is called only if a move is involved.
    """
    parts = []
    if batch["is_move"].any():
        parts.append(_build_removals(batch, resolution, get_hierarchy()))
    if not (removed := _find_reverted_removals(batch, resolution, overrule=overrule)).is_empty():
        hierarchy = get_hierarchy()
        # A removal that was not redundant is a verdict of its own, and stays.
        reverted = hierarchy.apply_verdicts(
            batch.with_columns(STATUS.replace(["unsure", RETRACTED], "rejected"))
        )
        # A disputed link is not in the hierarchy, although its removals relied on it.
        moved = hierarchy.apply_verdicts(batch.with_columns(status=pl.lit("accepted")))
        is_lost = moved.is_entailed(removed) & ~reverted.is_entailed(removed)
        parts.append(removed.filter(is_lost).with_columns(status=pl.lit("accepted")))
    if not parts:
        return batch
    rows = pl.concat(parts, how="diagonal").unique("link", keep="first", maintain_order=True)
    return pl.concat([batch, rows.join(batch, "link", "anti", maintain_order="left")], how="diagonal")


def mark_unapplied_moves(
    batch: pl.DataFrame, resolution: ResolvedDecisions, get_hierarchy: Callable[[], "Hierarchy"]
) -> pl.Series:
    """Return whether each row of `batch` is a move that would remove a link that has never been removed."""
    mask = pl.repeat(False, len(batch), eager=True)
    if not batch["is_move"].any():
        return mask
    replaced = resolution.source_graph.add_link_keys(get_hierarchy().find_replaced_links(batch))
    removals = select_valid_decisions(resolution.get_history(replaced["link"])).filter(status="removed")
    return mask.scatter(replaced.join(removals, "link", "anti")["row"].unique(), True) & batch["is_move"]


def _build_removals(
    batch: pl.DataFrame, resolution: ResolvedDecisions, hierarchy: "Hierarchy"
) -> pl.DataFrame:
    """Return a removal of each link that a move in `batch` makes redundant."""
    moves, hierarchy = batch.filter("is_move"), hierarchy.apply_verdicts(batch)
    replaced = hierarchy.find_replaced_links(moves)
    authors = moves.select("curator", "comment")[replaced["row"]]
    removals = replaced.drop("row").hstack(authors).with_columns(status=pl.lit("removed"))
    # Each move is redundant given the other links, which the other moves of the batch may remove.
    removals = removals.filter(hierarchy.apply_verdicts(removals).is_entailed(removals))
    return resolution.source_graph.add_link_keys(removals)


def _find_reverted_removals(
    batch: pl.DataFrame, resolution: ResolvedDecisions, *, overrule: bool
) -> pl.DataFrame:
    """Return the removals that were recorded with an unreleased link whose acceptance `batch` replaces."""
    reverts = batch.filter(STATUS != "accepted", ~IS_TERM)
    history = resolution.get_history(reverts["link"])
    if "accepted" not in history["status"]:
        return batch.clear()
    accepted = select_active_decisions(history).filter(status="accepted")
    accepted = add_curator_keys(accepted.filter(~resolution.source_graph.contains_triples(accepted)))
    keys = ["link"] if overrule else ["link", "curator_key"]
    add_moved_terms, move_keys = resolution.source_graph.add_moved_terms, ["batch", "moved_term"]
    reverted = add_moved_terms(accepted).select(*keys, *move_keys)
    reverted = reverted.join(add_curator_keys(reverts).select(*keys, "curator"), keys)
    removals = add_moved_terms(resolution.verdicts.filter(status="removed").select(*TRIPLE, "link", "batch"))
    return removals.join(reverted.select(*move_keys, "curator"), move_keys).drop(move_keys)
