"""The links from terms to their parents, and the ones that a new parent makes redundant.

A new link and the removal of those links together are a move. A move loses no information, because the graph
still entails each removed link.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from kgbf2.graph.reasoner import Reasoner
from kgbf2.graph.resolution import IS_DENIAL
from kgbf2.graph.schema import EQUIVALENT_TO, INSTANCE_OF, IS_A, TRIPLE
from kgbf2.graph.source_graph import SourceGraph, remap_entity_ids
from kgbf2.graph.vocabulary import (
    MISSING_INDEX,
    BoolArray,
    IndexArray,
    Vocabulary,
    drop_incomplete,
    get_unique_entities,
    get_unique_rows,
    isin_rows,
)
from kgbf2.utils.caching import cached_property


@dataclass(frozen=True)
class Hierarchy:
    """The hierarchy links and equivalences of `graph`. Methods take tables with the `TRIPLE` columns."""

    graph: SourceGraph
    vocabulary: Vocabulary
    """All relations of `graph`, but only the entities of `links`."""
    links: IndexArray
    definition_links: IndexArray
    """Canonical triples [n, 3]: all links, and those in a logical definition, which no move removes."""
    relation_ids: list[str]

    @classmethod
    def from_graph(cls, graph: SourceGraph, relation_ids: list[str] | None = None) -> Self:
        """Select the links of `graph` that have one of `relation_ids`.

        These default to the hierarchy relations and equivalence, or to none if no properties are declared.
        """
        full, links = graph.vocabulary, np.empty((0, 3), np.int64)
        if not (relation_ids := relation_ids or _list_relation_ids(full)):
            return cls(graph, Vocabulary(full.entity_ids.clear(), full.declared_relations), links, links, [])
        statements = graph.encoded
        has_relation = statements.relation_ids.is_in(relation_ids).to_numpy()[statements.triples[:, 1]]
        links = full.canonicalize_triples(statements.to_triples(full, statements.is_fact & has_relation))
        entities = get_unique_entities(links)
        links[:, ::2] = np.searchsorted(entities, links[:, ::2])
        vocabulary = Vocabulary(full.entity_ids.gather(entities), full.declared_relations)
        definitions = pl.concat(
            tables.facts.filter(pl.col("relation").is_in(relation_ids), axiom="equivalence").select(TRIPLE)
            for tables in graph.sources.values()
        )
        definition_links = _encode_links(
            vocabulary, remap_entity_ids(definitions.collect(), graph.merged_ids)
        )
        return cls(graph, vocabulary, get_unique_rows(links), definition_links, relation_ids)

    def apply_verdicts(self, verdicts: pl.DataFrame) -> Self:
        """Return a copy with the links whose `status` in `verdicts` is accepted, and without denied ones."""
        vocabulary = self.vocabulary
        verdicts = verdicts.filter(pl.col("relation").is_in(self.relation_ids))
        if verdicts.is_empty():
            return self
        accepted = verdicts.filter(status="accepted")
        ids = pl.concat([accepted["head"], accepted["tail"]]).unique()
        if len(new_ids := ids.filter(vocabulary.encode_entities(ids) == MISSING_INDEX)):
            vocabulary = replace(vocabulary, entity_ids=pl.concat([vocabulary.entity_ids, new_ids]))
        added, denied = (_encode_links(vocabulary, rows) for rows in (accepted, verdicts.filter(IS_DENIAL)))
        is_decided = isin_rows(self.links, np.concatenate([added, denied]))
        return replace(self, vocabulary=vocabulary, links=np.concatenate([self.links[~is_decided], added]))

    def is_entailed(self, rows: pl.DataFrame) -> BoolArray:
        """Return whether each of `rows` follows from the links."""
        triples = self.vocabulary.encode_triples(rows)
        mask: BoolArray = (triples != MISSING_INDEX).all(1)
        mask[mask] = self.reasoner.is_entailed(triples[mask])
        return mask

    def find_replaced_links(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return each link from a child to a parent that one of `rows` makes redundant, with that `row`."""
        vocabulary = self.vocabulary
        triples = vocabulary.encode_triples(rows)
        indices = np.flatnonzero((triples != MISSING_INDEX).all(1))
        candidates = _to_frame(vocabulary.canonicalize_triples(triples[indices])).with_columns(row=indices)
        pairs = candidates.join(self._replaceable_links, ["head", "relation"]).sort("row", "parent")
        heads, relations, tails, parents = (pairs[name].to_numpy() for name in (*TRIPLE, "parent"))
        # The classes of an instance are ordered by `is_a`.
        relation_indices = vocabulary.relation_to_index
        is_membership = relations == relation_indices.get(INSTANCE_OF, MISSING_INDEX)
        steps = np.where(is_membership, relation_indices.get(IS_A, relations), relations)

        lower, upper = np.concatenate([tails, parents, tails]), np.concatenate([parents, tails, heads])
        is_below = (lower == upper) | self.reasoner.is_entailed(
            np.stack([lower, np.tile(steps, 3), upper], 1)
        )
        tail_below_parent, parent_below_tail, tail_below_head = np.split(is_below, 3)
        # If the tail is below the head, its path to the parent may use the very link that would be removed.
        is_replaced = tail_below_parent & ~parent_below_tail & ~tail_below_head
        replaced = vocabulary.decode_triples(np.stack([heads, relations, parents], 1)[is_replaced])
        return replaced.with_columns(pairs["row"].filter(is_replaced))

    def list_replaced_parents(self, rows: pl.DataFrame) -> pl.Series:
        """Return, for each of `rows`, the list of the parents that it makes redundant."""
        parents = self.find_replaced_links(rows).group_by("row").agg(replaces="tail")
        indices = pl.DataFrame({"row": np.arange(len(rows))})
        return indices.join(parents, "row", "left", maintain_order="left")["replaces"].fill_null([])

    @cached_property
    def reasoner(self) -> Reasoner:
        """The reasoner over `links`."""
        return Reasoner(self.vocabulary, self.graph, self.links)

    @cached_property
    def _replaceable_links(self) -> pl.DataFrame:
        links = self.links[self.vocabulary.is_hierarchical[self.links[:, 1]]]
        return _to_frame(links[~isin_rows(links, self.definition_links)]).rename({"tail": "parent"})


def describe_moves(hierarchy: Hierarchy, rows: pl.DataFrame, entities: pl.DataFrame) -> pl.DataFrame:
    """Add `replaces` and `replaces_label`: the parents that each of `rows` makes redundant, or null.

    `entities` has the labels. Several parents are joined by "; ", so that the table can be written as CSV.
    """
    parents, parent = hierarchy.list_replaced_parents(rows), pl.element()
    named = entities.filter(pl.col("id").is_in(parents.explode().implode())).drop_nulls("label")
    labels = parents.list.eval(parent.replace(dict(named.select("id", "label").iter_rows())))
    return rows.with_columns(
        replaces=parents.list.join("; ").replace("", None),
        replaces_label=labels.list.join("; ").replace("", None),
    )


def _list_relation_ids(vocabulary: Vocabulary) -> list[str]:
    """Return the ids of the hierarchy relations, their inverses and equivalence, if any can entail a link."""
    relations, is_hierarchical = vocabulary.relations, vocabulary.is_hierarchical
    if not (is_hierarchical & (relations["transitive"] | relations["acyclic"]).to_numpy()).any():
        return []
    return [
        id
        for id, index in vocabulary.relation_to_index.items()
        if is_hierarchical[index % len(relations)] or id == EQUIVALENT_TO
    ]


def _encode_links(vocabulary: Vocabulary, rows: pl.DataFrame) -> IndexArray:
    return vocabulary.canonicalize_triples(drop_incomplete(vocabulary.encode_triples(rows)))


def _to_frame(triples: IndexArray) -> pl.DataFrame:
    return pl.DataFrame(dict(zip(TRIPLE, triples.T, strict=True)))
