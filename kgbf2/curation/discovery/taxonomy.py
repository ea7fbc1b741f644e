"""The graph's hierarchy as sparse matrices over its entities."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from kgbf2.graph.merge import Graph
from kgbf2.graph.relations import map_inverses
from kgbf2.graph.schema import CLASS_HIERARCHY_RELATIONS, TRIPLE
from kgbf2.graph.traversal import compute_closure
from kgbf2.graph.vocabulary import IndexArray, find_indices
from kgbf2.utils.caching import cached_property


@dataclass(frozen=True)
class Taxonomy:
    """The links from classes to their parents, under any of `CLASS_HIERARCHY_RELATIONS`."""

    entity_ids: pl.Series
    links: pl.DataFrame
    """Triples from a child to its parent."""
    default_relation: str | None
    """The relation with the most links, or None if the graph has no hierarchy relation."""

    @classmethod
    def from_graph(cls, graph: Graph) -> Self:
        relations = [id for id in CLASS_HIERARCHY_RELATIONS if id in graph.relations["id"]]
        upward = {inverse: id for id, inverse in map_inverses(graph.relations).items() if id in relations}
        facts = graph.facts.select(TRIPLE)
        inverted = facts.filter(pl.col("relation").is_in(list(upward))).select(
            head="tail", relation=pl.col("relation").replace(upward), tail="head"
        )
        links = pl.concat([facts.filter(pl.col("relation").is_in(relations)), inverted]).unique()
        default = max(relations, key=lambda id: (links["relation"] == id).sum(), default=None)
        return cls(graph.entities["id"], links, default)

    @cached_property
    def parents(self) -> csr_array:
        """[child, parent]: the Boolean adjacency matrix."""
        pairs, size = self.links.select("head", "tail").unique(), len(self.entity_ids)
        indices = self.encode_entities(pairs["head"]), self.encode_entities(pairs["tail"])
        return csr_array((np.ones(len(pairs), bool), indices), shape=(size, size))

    @cached_property
    def ancestors(self) -> csr_array:
        """[entity, ancestor]: 1 for each proper ancestor."""
        return compute_closure(self.parents, self.parents).astype(np.float32)

    def encode_entities(self, ids: pl.Series) -> IndexArray:
        return find_indices(ids, self.entity_ids)

    def list_branch(self, root_id: str) -> pl.Series:
        """Return the ids of `root_id` and its descendants."""
        is_root = (self.entity_ids == root_id).to_numpy()
        return self.entity_ids.filter(is_root | (self.ancestors @ is_root > 0))

    def get_child_relations(self, parent_ids: pl.Series) -> pl.Series:
        """Return the relation that most links at each of `parent_ids` have, or else `default_relation`."""
        links = pl.concat(self.links.select("relation", id=side) for side in ("head", "tail"))
        links = links.filter(pl.col("id").is_in(parent_ids.implode()))
        relations = links.group_by("id").agg(pl.col("relation").mode().min())
        return parent_ids.replace_strict(
            relations["id"], relations["relation"], default=self.default_relation, return_dtype=pl.String
        )
