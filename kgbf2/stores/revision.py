"""Snapshots of a store's content, and the application of a `Change` to one. Both stores share this code.

An "id list" below is a series with one element, the list of ids, which is the form that `is_in` takes.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import msgspec
import polars as pl

from kgbf2.graph.merge import Graph
from kgbf2.graph.release_history import build_inherited_events, build_release_events
from kgbf2.graph.schema import DECISIONS, PREDICTIONS, SOURCE_TABLES, Tables
from kgbf2.stores.change import Change
from kgbf2.stores.manifest import Manifest, PredictionsInfo
from kgbf2.stores.migrations import has_outdated_links, upgrade_decisions, upgrade_manifest
from kgbf2.utils.files import generate_unique_name

MAX_LOG_PARTS = 32
"""A decision log with this many parts is compacted into one by the next append, to keep reading fast."""
MAX_COUNTED_TYPES = 200
"""Bounds the manifest, which every command reads: in Wikidata or DBpedia, any class can be a type."""
_ALL_ROWS = pl.lit(True)


@dataclass(frozen=True)
class Revision:
    """An immutable snapshot of a store's manifest, graph and predictions."""

    manifest: Manifest
    graph: Graph
    predictions_by_model: Mapping[str, pl.LazyFrame]

    @classmethod
    def from_manifest(cls, manifest: Manifest, scan_table: Callable[[str, str], pl.LazyFrame]) -> "Revision":
        """Load the tables that `manifest` lists with `scan_table(key, table_name)`."""
        sources = {
            name: Tables(
                **{
                    table_name: scan_table(info.key, table_name)
                    for table_name in SOURCE_TABLES
                    if table_name != "axioms" or info.has_axioms
                }
            )
            for name, info in manifest.sources.items()
        }
        decisions = concat_decision_log(scan_table(key, "decisions") for key in manifest.decisions)
        predictions_by_model = {
            model: scan_table(info.key, "predictions") for model, info in manifest.predictions.items()
        }
        return cls(manifest, Graph(sources, decisions), predictions_by_model)

    def collect_predictions(self) -> pl.DataFrame:
        """Return the `PREDICTIONS` rows of all models."""
        return self._concat_predictions().collect()

    def select_neighborhood(self, ids: pl.Series, models: Collection[str] = ()) -> tuple[Graph, pl.DataFrame]:
        """Return a subgraph and the predictions that involve the id list `ids` or belong to `models`.

        The subgraph has the facts whose head is in `ids`, the entities in `ids`, and the endpoints of the
        returned predictions.
        """
        has_endpoint = pl.any_horizontal(pl.col("head", "tail").is_in(ids))
        is_selected = pl.col("model").is_in(list(models)) | has_endpoint
        predictions = self._concat_predictions().filter(is_selected).collect()
        entities = pl.col("id").is_in(ids) | pl.col("id").is_in(get_endpoint_ids(self.graph, predictions))
        return filter_graph(self.graph, entities=entities, facts=pl.col("head").is_in(ids)), predictions

    def apply_change(self, change: Change) -> "Revision":
        """Return the revision that results from `change`, without storing it."""
        predictions_by_model = dict(self.predictions_by_model) | {
            model: PREDICTIONS.conform_frame(rows.lazy()) for model, rows in change.predictions.items()
        }
        if change.put or change.remove:
            graph, change = _apply_source_change(self, change)
        else:
            graph = apply_change_to_graph(self.graph, change)
        recount = bool(change.put or change.remove) or has_outdated_links(self.manifest, self.graph)
        manifest = _update_counts(
            _update_contents(self.manifest, change), change, self.graph, graph, recount=recount
        )
        return Revision(
            manifest, graph, {model: predictions_by_model[model] for model in manifest.predictions}
        )

    def iter_new_tables(self, previous: "Revision") -> Iterator[tuple[str, dict[str, pl.LazyFrame]]]:
        """Yield each storage key that `previous` lacks, with its tables by name.

        The content of a key never changes, so these are all the tables that a commit must write.
        """
        manifest, stored_keys = self.manifest, previous.manifest.table_keys
        tables_by_key = {
            info.key: dict(self.graph.sources[name].items()) for name, info in manifest.sources.items()
        }
        tables_by_key |= {
            info.key: {"predictions": self.predictions_by_model[model]}
            for model, info in manifest.predictions.items()
        }
        if manifest.decisions:
            # The last part has the appended rows, or all rows if the log was compacted.
            first_row = len(previous.graph.decisions) if len(manifest.decisions) > 1 else 0
            tables_by_key[manifest.decisions[-1]] = {"decisions": self.graph.decisions[first_row:].lazy()}
        return ((key, tables) for key, tables in tables_by_key.items() if key not in stored_keys)

    def _concat_predictions(self) -> pl.LazyFrame:
        return pl.concat([PREDICTIONS.create_empty(), *self.predictions_by_model.values()])


def concat_decision_log(parts: Iterable[pl.LazyFrame]) -> pl.DataFrame:
    """Return the rows of the log `parts`, which may be in any format version, as one `DECISIONS` table."""
    return pl.concat([DECISIONS.create_empty(), *map(upgrade_decisions, parts)]).collect()


def apply_change_to_graph(graph: Graph, change: Change) -> Graph:
    """Return `graph` with the sources and decisions of `change` applied."""
    new_decisions = concat_decision_log([] if change.decisions is None else [change.decisions.lazy()])
    if not (change.put or change.remove):
        return graph.append_decisions(new_decisions) if len(new_decisions) else graph
    remaining_sources = {name: tables for name, tables in graph.sources.items() if name not in change.remove}
    new_sources = {name: source.tables for name, source in change.put.items()}
    return Graph(remaining_sources | new_sources, pl.concat([graph.decisions, new_decisions]))


def filter_graph(graph: Graph, *, entities: pl.Expr = _ALL_ROWS, facts: pl.Expr = _ALL_ROWS) -> Graph:
    """Return `graph` with each source filtered by the predicates `entities` and `facts`.

    The result is faster to merge. It retains all decisions.
    """
    sources = {
        name: dataclasses.replace(
            tables, entities=tables.entities.filter(entities), facts=tables.facts.filter(facts)
        )
        for name, tables in graph.sources.items()
    }
    return graph.restrict_to_sources(sources)


def get_endpoint_ids(graph: Graph, triples: pl.DataFrame) -> pl.Series:
    """Return an id list of the heads and tails of `triples`, with all their equivalent ids in `graph`."""
    ids = pl.concat([triples["head"], triples["tail"]]).drop_nulls().unique()
    if len(ids) and (replacements := graph.resolution.source_graph.id_mapping.replacements):
        ids = ids.replace(replacements)
        pairs = pl.DataFrame({"id": list(replacements), "into": list(replacements.values())})
        ids = pl.concat([ids, pairs.filter(pl.col("into").is_in(ids.implode()))["id"]])
    return ids.implode()


def find_changed_verdict_endpoints(old_graph: Graph, new_graph: Graph) -> pl.Series:
    """Return `get_endpoint_ids` of the verdicts that differ between two graphs with the same sources."""
    verdicts = pl.concat([old_graph.verdicts, new_graph.verdicts]).drop("curators")
    return get_endpoint_ids(new_graph, verdicts.filter(verdicts.hash_rows().is_unique()))


def _apply_source_change(revision: Revision, change: Change) -> tuple[Graph, Change]:
    """Return the graph after `change`, and `change` with the events of the sources that it replaces."""
    old_graph = apply_change_to_graph(revision.graph, Change(decisions=change.decisions))
    if old_graph.decisions.is_empty():
        return apply_change_to_graph(revision.graph, change), change
    # The edges of a corpus depend on the other sources' names, and no editor deletes them.
    old_names = [
        name
        for name, info in revision.manifest.sources.items()
        if (name in change.put or name in change.remove) and not info.corpus
    ]
    old_events = build_release_events(old_graph, old_names, is_new_release=False)
    # A source that was moved or renamed is removed, and put again under its new name.
    recorded = Graph(old_graph.sources, pl.concat([old_graph.decisions, old_events]))
    new_sources = {name: source.tables for name, source in change.put.items() if not source.info.corpus}
    inherited = [
        build_inherited_events(recorded, name, new_sources) for name in old_names if name in change.remove
    ]
    graph = apply_change_to_graph(
        recorded,
        dataclasses.replace(change, decisions=concat_decision_log(rows.lazy() for rows in inherited)),
    )
    if len(new_events := build_release_events(graph, change.put, is_new_release=True)):
        graph = graph.append_decisions(new_events)
    new_rows = graph.decisions[len(revision.graph.decisions) :]
    return graph, dataclasses.replace(change, decisions=new_rows if len(new_rows) else None)


def _update_contents(manifest: Manifest, change: Change) -> Manifest:
    """Return `manifest` with a new revision id, and the sources, predictions and log after `change`."""
    sources = {name: info for name, info in manifest.sources.items() if name not in change.remove}
    sources |= {name: source.info for name, source in change.put.items()}
    predictions = manifest.predictions | {
        model: PredictionsInfo(
            count=len(rows), key=generate_unique_name(), model_key=change.model_keys.get(model)
        )
        for model, rows in change.predictions.items()
    }
    log_keys = manifest.decisions
    if change.decisions is not None:
        new_key = generate_unique_name()
        log_keys = [*log_keys, new_key] if len(log_keys) < MAX_LOG_PARTS else [new_key]
    return msgspec.structs.replace(
        upgrade_manifest(manifest),
        revision=generate_unique_name(),
        sources=dict(sorted(sources.items())),
        predictions={model: info for model, info in sorted(predictions.items()) if info.count},
        decisions=log_keys,
    )


def _update_counts(
    manifest: Manifest, change: Change, old_graph: Graph, new_graph: Graph, *, recount: bool
) -> Manifest:
    """Return `manifest` with the entity and fact counts of `new_graph`.

    Without `recount`, the counts are updated incrementally from the entities that new decisions affect.
    """
    if recount:
        entity_count, fact_counts = new_graph.count_entities(), _count_facts_by_relation(new_graph)
        manifest = msgspec.structs.replace(manifest, types=count_entity_types(new_graph))
    elif change.decisions is not None:
        ids = find_changed_verdict_endpoints(old_graph, new_graph)
        old_subgraph, new_subgraph = (
            filter_graph(graph, entities=pl.col("id").is_in(ids), facts=pl.col("head").is_in(ids))
            for graph in (old_graph, new_graph)
        )
        entity_count = manifest.entities + new_subgraph.count_entities() - old_subgraph.count_entities()
        fact_counts = (
            Counter(manifest.relations)
            + _count_facts_by_relation(new_subgraph)
            - _count_facts_by_relation(old_subgraph)
        )
    else:
        return manifest
    return msgspec.structs.replace(
        manifest, entities=entity_count, relations=dict(sorted(fact_counts.items()))
    )


def count_entity_types(graph: Graph) -> dict[str, int]:
    """Return the entity counts of the `MAX_COUNTED_TYPES` most frequent types, in descending order."""
    pairs = graph.scan_entity_rows().select("id", "types").explode("types").drop_nulls().unique()
    counts = pairs.group_by("types").len().sort("len", "types", descending=[True, False])
    return dict(counts.head(MAX_COUNTED_TYPES).collect().iter_rows())


def _count_facts_by_relation(graph: Graph) -> Counter[str]:
    return Counter(dict(graph.compute_fact_keys()["relation"].value_counts().iter_rows()))
