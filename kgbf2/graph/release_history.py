"""Derive the events that a change of sources adds to the decision log."""

from collections.abc import Collection, Mapping

import polars as pl

from kgbf2.graph.events import DELETED, IS_EVENT, RELEASED, build_log_batch, summarize_link_events
from kgbf2.graph.merge import Graph
from kgbf2.graph.resolution import IS_TERM, STATUS
from kgbf2.graph.schema import TRIPLE, Tables


def build_release_events(
    graph: Graph, source_names: Collection[str], *, is_new_release: bool
) -> pl.DataFrame:
    """Return the `DECISIONS` rows that record what the sources `source_names` of `graph` contain.

    Call it for the graph before the sources change, and with `is_new_release` for the graph after. The first
    call starts the history of each decided link that a source asserts, and the second extends it.
    """
    parts = [_build_term_events(graph)]
    resolution = graph.resolution
    is_tracked = ~IS_TERM & STATUS.is_in(["accepted", "removed"])
    links = resolution.normalized_log.with_row_index().filter(is_tracked).unique("link", maintain_order=True)
    histories = summarize_link_events(resolution.normalized_log)
    for name in source_names:
        rows = links.join(histories.filter(source=name), "link", "left", maintain_order="left")
        rows = rows.filter(pl.col("is_asserted").is_not_null() == is_new_release)
        if rows.is_empty():
            continue
        asserted = resolution.find_asserted_triples(rows, resolution.select_source(name))
        is_asserted = pl.col("link").is_in(asserted["link"].implode())
        rows = rows.filter(is_asserted != pl.col("is_asserted").fill_null(False))
        statuses = rows.select(status=pl.when(is_asserted).then(pl.lit(RELEASED)).otherwise(pl.lit(DELETED)))
        # An event has the ids of the decision as it was recorded, so that both always resolve to one link.
        triples = resolution.log.select(*TRIPLE, "pinned")[rows["index"]]
        parts.append(triples.hstack(statuses).with_columns(curator=pl.lit(name)))
    return build_log_batch(pl.concat(parts, how="diagonal"))


def build_inherited_events(graph: Graph, old_name: str, new_sources: Mapping[str, Tables]) -> pl.DataFrame:
    """Return copies of the events of the source `old_name` for its successor, which continues its history.

    The successor is the one of `new_sources` that shares the most entities with it, if any shares one.
    """
    events = graph.decisions.filter(IS_EVENT, curator=old_name)
    if events.is_empty() or not new_sources:
        return events.clear()
    old_ids = graph.sources[old_name].entities.select("id")
    shared_count, successor = max(
        (len(tables.entities.select("id").join(old_ids, "id", "semi").collect()), name)
        for name, tables in new_sources.items()
    )
    return events.with_columns(curator=pl.lit(successor)) if shared_count else events.clear()


def _build_term_events(graph: Graph) -> pl.DataFrame:
    """Return a `released` event for each new term and each source that has it, unless there is one."""
    terms = graph.resolution.terms
    schema = dict.fromkeys(("head", "tail", "curator"), pl.String)
    rows = []
    if terms.adopted:
        id_mapping = graph.resolution.source_graph.id_mapping
        adopted = pl.DataFrame({"term": list(terms.adopted), "id": list(terms.adopted.values())})
        releases = adopted.join(id_mapping.get_sources(adopted["id"]), "id").select("term", "id", "source")
        rows = sorted(set(releases.rows()) - terms.releases)
    return pl.DataFrame(rows, schema, orient="row").with_columns(status=pl.lit(RELEASED))
