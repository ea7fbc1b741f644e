"""In-memory indices for low-latency queries about one entity or one key at a time."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl

from kgbf2.curation.explanation.records import EntityRef, LabeledFact
from kgbf2.graph.generic_concepts import GENERIC_TYPES
from kgbf2.graph.lookup import NameResolver, add_mapping_relations, select_name_columns
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import ENTITIES, TRIPLE, UNKNOWN_ENTITY
from kgbf2.graph.traversal import compute_subtree_sizes
from kgbf2.graph.vocabulary import BoolArray, IndexArray, Vocabulary, drop_incomplete

# The columns of an entity's edge array: the directed relation from the entity to the neighbor, the neighbor,
# 1 if the graph asserts the fact in that direction, and the fact's count.
RELATION, NEIGHBOR, _IS_ASSERTED_DIRECTION, COUNT = range(4)

# A hub exceeds both the degree and the degree quantile.
_HUB_DEGREE = 40
_HUB_QUANTILE = 0.995
# A broad class subsumes more than this fraction of the hierarchy, and is a root or exceeds this size.
_BROAD_CLASS_FRACTION = 0.1
_BROAD_CLASS_SIZE = 200
_MAX_VISITED_ENTITIES = 5000


class LinkIndex:
    """A mutable adjacency index of the graph's facts, without text edges.

    Entities and relations are integer indices. A relation index is directed: with R relations, `r + R` is the
    inverse of `r`, and a symmetric relation uses `r` for both directions. Each fact is listed under both of
    its entities.
    """

    def __init__(self, graph: Graph) -> None:
        self.entities = select_name_columns(graph.entities)
        self._id_mapping = graph.id_mapping
        self._relations = add_mapping_relations(graph.effective_relations)
        self.vocabulary = vocabulary = Vocabulary(self.entities["id"], self._relations)
        self.entity_ids: list[str] = self.entities["id"].to_list()
        self._labels: list[str | None] = self.entities["label"].to_list()
        self._entity_to_index = dict(zip(self.entity_ids, range(len(self.entity_ids)), strict=True))
        self._index_to_relation = {index: id for id, index in vocabulary.relation_to_index.items()}

        relation_count = len(vocabulary.relations)
        directed_relations = np.arange(2 * relation_count)
        is_symmetric = vocabulary.get_relation_flags("symmetric")
        self._normalized = np.where(is_symmetric, directed_relations % relation_count, directed_relations)
        """Maps both directions of a symmetric relation to one index."""
        self.inverses: list[int] = self._normalized[vocabulary.invert_relation(directed_relations)].tolist()
        self.parent_relations: list[int] = np.flatnonzero(vocabulary.is_hierarchical).tolist()
        self.child_relations = [self.inverses[relation] for relation in self.parent_relations]

        facts = deduplicate_facts(vocabulary, encode_asserted_facts(graph, vocabulary))
        self._degrees = np.bincount(facts[:, ::2].ravel(), minlength=len(self.entity_ids))
        types = graph.entities.select(entity=pl.int_range(pl.len()), type="types")
        self.types = types.explode("type").drop_nulls()
        """One row for each pair of an `entity` index and one of its types, `type`."""
        self.costs, self.is_generic = self._compute_traversal_costs(vocabulary.canonicalize_triples(facts))
        """[entity]: the cost of a path through it, and whether it is a hub or is too general."""
        counts = _find_fact_counts(graph, vocabulary, facts)
        self.has_counts = bool((counts > 1).any())
        self._edges = self._build_edges(facts, counts)
        self._offsets = np.append(0, self._degrees.cumsum())
        self._modified_edges: dict[int, IndexArray] = {}
        """Overrides `_edges` for the entities whose links changed after construction."""

    def resolve_entity(self, name: str) -> int:
        """Return the index of the entity with the id, label or synonym `name`."""
        if name not in self._entity_to_index:
            resolver = NameResolver(self.entities, self._relations, lambda: self._id_mapping.replacements)
            name = resolver.resolve_entity(name)
        return self._entity_to_index[name]

    def resolve_relation_id(self, name: str) -> str:
        """Return the id of the relation with the id or label `name`."""
        if name in self.vocabulary.relation_to_index:
            return name
        return NameResolver(self.entities, self._relations).resolve_relation(name)

    def encode_relation(self, relation_id: str) -> int:
        """Return the directed relation index of `relation_id`."""
        return int(self._normalized[self.vocabulary.relation_to_index[relation_id]])

    def get_entity_ref(self, entity: int) -> EntityRef:
        return EntityRef(self.entity_ids[entity], self._labels[entity] or self.entity_ids[entity])

    def get_label(self, entity: int) -> str | None:
        return self._labels[entity]

    def find_fact(self, head_id: str, relation_id: str, tail_id: str) -> LabeledFact | None:
        """Return the triple of ids with its labels, or None if it is not a fact."""
        head, tail = self._entity_to_index.get(head_id), self._entity_to_index.get(tail_id)
        if (
            head is None
            or tail is None
            or tail not in self.get_targets(head, [self.encode_relation(relation_id)])
        ):
            return None
        return LabeledFact(self.get_entity_ref(head), relation_id, self.get_entity_ref(tail))

    def get_neighbors(self, entity: int, limit: int) -> IndexArray:
        """Return the neighbor on each of the first `limit` edges of `entity`, lowest cost first."""
        return self.get_edges(entity)[:limit, NEIGHBOR]

    def get_targets(self, entity: int, relations: Collection[int]) -> list[int]:
        """Return the distinct entities that one of the directed `relations` leads to from `entity`."""
        edges = self.get_edges(entity)
        groups = (edges[edges[:, RELATION] == relation, NEIGHBOR].tolist() for relation in relations)
        return list(dict.fromkeys(target for group in groups for target in group))

    def get_facts_between(self, entity: int, neighbor: int) -> list[tuple[int, LabeledFact]]:
        """Return each asserted fact between the two, after its directed relation from `entity`."""
        edges = self.get_edges(entity)
        return [
            (int(edge[RELATION]), self.get_fact(entity, edge))
            for edge in edges[edges[:, NEIGHBOR] == neighbor]
        ]

    def get_fact(self, entity: int, edge: IndexArray) -> LabeledFact:
        """Return one `edge` [4] of `entity` as a fact, in its asserted direction."""
        relation, neighbor, is_asserted_direction, _ = edge.tolist()
        entity_ref, neighbor_ref = self.get_entity_ref(entity), self.get_entity_ref(neighbor)
        if is_asserted_direction:
            return LabeledFact(entity_ref, self._index_to_relation[relation], neighbor_ref)
        return LabeledFact(neighbor_ref, self._index_to_relation[self.inverses[relation]], entity_ref)

    def find_reachable(
        self, start: int, relations: Collection[int], first_hop: list[int] | None = None
    ) -> dict[int, int]:
        """Search breadth-first from `start` along `relations`, and map each entity to its predecessor.

        The keys are ordered by distance. `first_hop` overrides the entities at distance 1.
        """
        queue = list(self.get_targets(start, relations) if first_hop is None else first_hop)
        predecessors = dict.fromkeys(queue, start)
        for entity in queue:
            if len(predecessors) < _MAX_VISITED_ENTITIES and entity != start:
                targets = self.get_targets(entity, relations)
                unvisited = [target for target in targets if target not in predecessors]
                predecessors |= dict.fromkeys(unvisited, entity)
                queue += unvisited
        return predecessors

    def set_link(self, head: int, relation: int, tail: int, *, is_present: bool) -> None:
        """Add or remove a link. Adding an existing link or removing an absent one has no effect."""
        if is_present and tail in self.get_targets(head, [relation]):
            return
        for entity, edge in ((head, [relation, tail, 1, 1]), (tail, [self.inverses[relation], head, 0, 1])):
            edges = self.get_edges(entity)
            other_edges = edges[(edges[:, :_IS_ASSERTED_DIRECTION] != edge[:_IS_ASSERTED_DIRECTION]).any(1)]
            self._modified_edges[entity] = np.vstack([edge, other_edges]) if is_present else other_edges

    def add_term(self, id: str, label: str, description: str | None) -> None:
        """Add an entity without links or, if `id` is already indexed, replace its label and description."""
        row = ENTITIES.from_columns(id=[id], label=[label], description=[description]).collect()
        if id in self._entity_to_index:
            self.entities = self.entities.update(row["id", "label", "description"], "id", include_nulls=True)
            self._labels[self._entity_to_index[id]] = label
            return
        self.entities = pl.concat([self.entities, select_name_columns(row)])
        self.costs, self.is_generic = np.append(self.costs, 1.0), np.append(self.is_generic, False)
        entity = len(self.entity_ids)
        self._modified_edges[entity] = self._edges[:0]
        self._entity_to_index[id] = entity
        self.entity_ids.append(id)
        self._labels.append(label)

    def get_edges(self, entity: int) -> IndexArray:
        """Return the edges [edge, 4] of `entity`, to its neighbors of lowest cost first."""
        if entity in self._modified_edges:
            return self._modified_edges[entity]
        return self._edges[self._offsets[entity] : self._offsets[entity + 1]]

    def _build_edges(self, facts: IndexArray, counts: IndexArray) -> IndexArray:
        """Return edges [2 * fact, 4] for `facts` [fact, 3], sorted by entity and then by neighbor cost."""
        heads, relations, tails = facts.T
        entities = np.concatenate([heads, tails])
        edges = np.stack(
            [
                self._normalized[np.concatenate([relations, self.vocabulary.invert_relation(relations)])],
                np.concatenate([tails, heads]),
                np.repeat([1, 0], len(facts)),
                np.tile(counts, 2),
            ],
            1,
        )
        cost_ranks = np.lexsort((self.costs, self.is_generic)).argsort()
        order = np.argsort(entities * len(self.entity_ids) + cost_ranks[edges[:, NEIGHBOR]], kind="stable")
        sorted_edges: IndexArray = edges[order]
        return sorted_edges

    def _compute_traversal_costs(self, facts: IndexArray) -> tuple[np.ndarray, BoolArray]:
        """Return `costs`, which grow with degree and subtree size, and `is_generic`, for canonical facts."""
        entity_count = len(self.entity_ids)
        hierarchy_edges = facts[self.vocabulary.is_hierarchical[facts[:, 1]]][:, ::2]  # (child, parent) rows
        subtree_sizes = compute_subtree_sizes(hierarchy_edges, entity_count)
        hierarchy_size = np.count_nonzero(np.bincount(hierarchy_edges.ravel()))
        is_root = np.bincount(hierarchy_edges[:, 0], minlength=entity_count) == 0
        is_broad = subtree_sizes > max(_BROAD_CLASS_FRACTION * hierarchy_size, 1)
        is_broad &= is_root | (subtree_sizes > _BROAD_CLASS_SIZE)
        is_hub = self._degrees > max(_HUB_DEGREE, np.quantile(np.append(self._degrees, 0), _HUB_QUANTILE))
        has_generic_types = np.zeros(entity_count, bool)
        has_generic_types[
            self.types.filter(pl.col("type").is_in(GENERIC_TYPES).mean().over("entity") >= 0.5)[
                "entity"
            ].to_numpy()
        ] = True
        return np.log1p(self._degrees) + np.log(subtree_sizes) / 4, is_broad | is_hub | has_generic_types


class SortedTable:
    """A table sorted by `key_columns`. Binary search takes microseconds, where a filter takes a millisecond.

    >>> SortedTable(pl.DataFrame({"a": ["y", "x", "y"], "b": ["q", "q", "p"]}), "a", "b").find_rows("y", "q")
    [{'a': 'y', 'b': 'q'}]
    """

    def __init__(self, table: pl.DataFrame, *key_columns: str) -> None:
        self._table = table.sort(key_columns).rechunk()
        self._key_columns = [self._table[name] for name in key_columns]

    def find_rows(self, *key: str) -> list[dict[str, Any]]:
        """Return the rows whose key columns equal `key`."""
        start, stop = 0, len(self._table)
        for column, value in zip(self._key_columns, key, strict=True):
            start, stop = bisect_left(column, value, start, stop), bisect_right(column, value, start, stop)
        return self._table.slice(start, stop - start).to_dicts() if stop > start else []


def encode_asserted_facts(graph: Graph, vocabulary: Vocabulary) -> IndexArray:
    """Return the facts [fact, 3] in their asserted direction, without text edges and incomplete facts."""
    text_relations = graph.relations.filter("text")["id"].implode()
    has_both_entities = pl.all_horizontal(pl.col("head", "tail") != UNKNOWN_ENTITY)
    facts = graph.facts.filter(~pl.col("relation").is_in(text_relations), has_both_entities)
    return drop_incomplete(vocabulary.encode_triples(facts))


def _find_fact_counts(graph: Graph, vocabulary: Vocabulary, facts: IndexArray) -> IndexArray:
    """Return how often the sources state each of `facts` [fact, 3] in its direction, which is at least 1."""
    repeated = graph.facts.filter(pl.col("weight") > 1)
    counts = pl.DataFrame(vocabulary.encode_triples(repeated), TRIPLE, orient="row").with_columns(
        repeated["weight"]
    )
    rows = pl.DataFrame(facts, TRIPLE, orient="row").join(
        counts.unique(TRIPLE, maintain_order=True), TRIPLE, "left", maintain_order="left"
    )
    return rows["weight"].fill_null(1).clip(1, 2**53).round().cast(pl.Int64).to_numpy()


def deduplicate_facts(vocabulary: Vocabulary, facts: IndexArray) -> IndexArray:
    """Keep one row of `facts` [fact, 3] per canonical triple, preferring the forward relation."""
    is_inverse = facts[:, 1] >= len(vocabulary.relations)
    facts = facts[np.argsort(is_inverse, kind="stable")]
    canonical = pl.DataFrame(vocabulary.canonicalize_triples(facts), TRIPLE, orient="row")
    unique_facts: IndexArray = facts[canonical.to_struct().is_first_distinct().to_numpy()]
    return unique_facts
