"""The links from a new term to its parents and from its children, in the graph's own hierarchy relation."""

from collections.abc import Sequence

import polars as pl

from kgbf2.curation.decisions.records import MOVE_VERDICT, NewTerm, Verdict, make_provisional_id
from kgbf2.errors import UsageError
from kgbf2.graph.lookup import NameResolver
from kgbf2.graph.merge import Graph
from kgbf2.graph.relations import map_inverses
from kgbf2.graph.schema import CLASS_HIERARCHY_RELATIONS, CURATION


def build_parent_links(
    graph: Graph, term: NewTerm, parents: Sequence[str], relation: str | None
) -> list[Verdict]:
    """Return verdicts that accept `relation` from `term` to each of `parents`, which are ids or names.

    By default, each link has the hierarchy relation of its parent.
    """
    return [
        Verdict(
            make_provisional_id(term.label),
            relation or _find_hierarchy_relation(graph, parent),
            parent,
            "accept",
            comment=term.comment,
        )
        for parent in ([parents] if isinstance(parents, str) else parents)
    ]


def build_child_links(
    graph: Graph, term: NewTerm, children: Sequence[str], relation: str | None
) -> list[Verdict]:
    """Return verdicts that move each of `children`, which are ids or names, below `term`."""
    return [
        Verdict(
            child,
            relation or _find_hierarchy_relation(graph, child),
            make_provisional_id(term.label),
            MOVE_VERDICT,
            comment=term.comment,
        )
        for child in ([children] if isinstance(children, str) else children)
    ]


def _find_hierarchy_relation(graph: Graph, parent: str) -> str:
    """Return the hierarchy relation with the most links at `parent`, then in its sources, then overall."""
    candidates = [id for id in CLASS_HIERARCHY_RELATIONS if id in graph.relations["id"]]
    if not candidates:
        raise UsageError(
            f"The graph has no hierarchy relation ({', '.join(CLASS_HIERARCHY_RELATIONS)}). "
            f"Give the relation to the parent {parent!r} with --relation."
        )
    if len(candidates) == 1:
        return candidates[0]
    parent_id = NameResolver.from_graph(graph).resolve_entities(pl.Series([parent])).item()
    parent_sources = graph.id_mapping.get_sources(pl.Series([parent_id], dtype=pl.String))["source"]
    upward = {inverse: id for id, inverse in map_inverses(graph.relations).items() if id in candidates}
    links = graph.facts.with_columns(pl.col("relation").replace(upward))
    is_in_parent_source = pl.element().is_in(parent_sources.filter(parent_sources != CURATION).to_list())
    counts = (
        links.filter(pl.col("relation").is_in(candidates))
        .group_by("relation")
        .agg(
            at_parent=pl.any_horizontal(pl.col("head", "tail").eq_missing(parent_id)).sum(),
            in_sources=pl.col("sources").list.eval(is_in_parent_source).list.any().sum(),
            overall=pl.len(),
        )
    )
    counts_by_relation = {id: tuple(row) for id, *row in counts.iter_rows()}
    return max(candidates, key=lambda id: counts_by_relation.get(id, ()))
