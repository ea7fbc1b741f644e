"""The short paths between the two ends of a link, and the terms and relations that they must pass through."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from kgbf2.curation.explanation.index import COUNT, NEIGHBOR, RELATION, LinkIndex
from kgbf2.curation.explanation.records import EvidencePath, LabeledFact, LinkSupport
from kgbf2.errors import UnknownNameError
from kgbf2.graph.vocabulary import BoolArray, IndexArray

_MAX_PATHS = 20
"""The number of paths that are found, of which a model then selects those to show."""
_MAX_FIRST_HOP_EDGES, _MAX_SECOND_HOP_EDGES = 5000, 500
_BEAM_WIDTH = 40
_EDGE_COST, _SINGLE_COUNT_COST, _VIA_COST = 1.0, 8.0, 20.0
"""Each edge has the first cost. The second falls with its count, and the third applies unless it matches."""


@dataclass(frozen=True)
class PathFilter:
    """A path must pass through one of `entities` and use one of `relations`, where these are not None."""

    entities: BoolArray | None = None
    """[entity]"""
    relations: BoolArray | None = None
    """[directed relation]"""

    @classmethod
    def from_names(cls, index: LinkIndex, names: Sequence[str]) -> Self:
        """Resolve `names`, each of which is an entity type or a relation, in any case."""
        entities, relations = np.zeros(len(index.entity_ids), bool), np.zeros(len(index.inverses), bool)
        for name in names:
            members = index.types.filter(pl.col("type").str.to_lowercase() == name.lower())["entity"]
            if len(members):
                entities[members.to_numpy()] = True
                continue
            try:
                relation = index.encode_relation(index.resolve_relation_id(name))
            except UnknownNameError:
                known_names = [*index.types["type"].unique().sort(), *index.vocabulary.relation_to_index]
                raise UnknownNameError.among("type or relation", name, known_names) from None
            relations[[relation, index.inverses[relation]]] = True
        return cls(entities if entities.any() else None, relations if relations.any() else None)

    def accepts_path(self, entities: Sequence[int], relations: Sequence[int]) -> bool:
        """Return whether the path through `entities`, which include its ends, along `relations` matches."""
        has_entity = self.entities is None or self.entities[list(entities[1:-1])].any()
        return bool(has_entity and (self.relations is None or self.relations[list(relations)].any()))


class _PartialPath(NamedTuple):
    cost: float
    entities: tuple[int, ...]
    relations: tuple[int, ...]
    """The directed relation from each entity to the next."""


def find_connecting_paths(
    index: LinkIndex, head: int, relation: int, tail: int, path_filter: PathFilter
) -> list[EvidencePath]:
    """Return the direct links from `head` to `tail` other than `relation`, then the cheapest short paths.

    A cheap path has few links, with high counts, and passes through terms of low degree.
    """
    edges = index.get_edges(head)
    edges = edges[(edges[:, NEIGHBOR] == tail) & (edges[:, RELATION] != relation)]
    direct_relations = edges[np.argsort(-edges[:, COUNT], kind="stable"), RELATION].tolist()
    paths = [_PartialPath(0, (head, tail), (other,)) for other in dict.fromkeys(direct_relations)]
    paths = [path for path in paths if path_filter.accepts_path(path.entities, path.relations)]
    inner_sets: list[set[int]] = []
    for path in sorted(_iter_paths(index, head, tail, path_filter)) if head != tail else ():
        inner_entities = set(path.entities[1:-1])
        # A path that contains all entities of a selected path adds no information.
        if (
            len(inner_entities) == len(path.entities) - 2
            and path_filter.accepts_path(path.entities, path.relations)
            and not any(selected <= inner_entities for selected in inner_sets)
        ):
            inner_sets.append(inner_entities)
            paths.append(path)
            if len(inner_sets) == _MAX_PATHS:
                break
    return [_build_evidence_path(index, path) for path in paths]


def _iter_paths(index: LinkIndex, head: int, tail: int, path_filter: PathFilter) -> Iterator[_PartialPath]:
    """Yield paths of two to four links, by joining the searches from both ends. An entity may repeat."""
    backward_levels = _search_two_hops(index, tail, head, path_filter)
    for forward in _search_two_hops(index, head, tail, path_filter):
        for backward in backward_levels:
            for entity in forward.keys() & backward.keys():
                first, second = forward[entity], backward[entity]
                yield _PartialPath(
                    first.cost + second.cost - index.costs[entity],
                    first.entities + second.entities[-2::-1],
                    first.relations + tuple(index.inverses[other] for other in reversed(second.relations)),
                )


def _search_two_hops(
    index: LinkIndex, start: int, goal: int, path_filter: PathFilter
) -> list[dict[int, _PartialPath]]:
    """Return the cheapest path of one link, and that of two, to each entity near `start`, avoiding `goal`."""

    def extend_paths(
        prefixes: list[_PartialPath], edge_limit: int, path_limit: int
    ) -> dict[int, _PartialPath]:
        blocks = [index.get_edges(prefix.entities[-1])[:edge_limit] for prefix in prefixes]
        edges, sources = np.concatenate(blocks), np.repeat(np.arange(len(blocks)), list(map(len, blocks)))
        costs = _compute_edge_costs(index, edges, path_filter) + np.array([p.cost for p in prefixes])[sources]
        is_usable = np.isfinite(costs) & (edges[:, NEIGHBOR] != start) & (edges[:, NEIGHBOR] != goal)
        rows = np.flatnonzero(is_usable)[np.argsort(costs[is_usable], kind="stable")]
        rows = rows[np.sort(np.unique(edges[rows, NEIGHBOR], return_index=True)[1])][:path_limit]
        columns = costs[rows], sources[rows], edges[rows, RELATION], edges[rows, NEIGHBOR]
        return {
            end: _PartialPath(
                cost, (*prefixes[source].entities, end), (*prefixes[source].relations, relation)
            )
            for cost, source, relation, end in zip(*(column.tolist() for column in columns), strict=True)
        }

    first_hops = extend_paths([_PartialPath(0, (start,), ())], _MAX_FIRST_HOP_EDGES, _MAX_FIRST_HOP_EDGES)
    beam = list(first_hops.values())[:_BEAM_WIDTH]
    return [first_hops, extend_paths(beam, _MAX_SECOND_HOP_EDGES, _BEAM_WIDTH**2)] if beam else []


def _compute_edge_costs(index: LinkIndex, edges: IndexArray, path_filter: PathFilter) -> np.ndarray:
    """Return the cost [edge] of following `edges`. It is infinite for an unrequested generic term."""
    neighbors = edges[:, NEIGHBOR]
    costs = _EDGE_COST + index.costs[neighbors]
    if index.has_counts:
        costs += _SINGLE_COUNT_COST / (1 + np.log(edges[:, COUNT]))
    is_excluded = index.is_generic[neighbors]
    if path_filter.entities is not None:
        costs += _VIA_COST * ~path_filter.entities[neighbors]
        is_excluded &= ~path_filter.entities[neighbors]
    if path_filter.relations is not None:
        costs += _VIA_COST * ~path_filter.relations[edges[:, RELATION]]
    return np.where(is_excluded, np.inf, costs)


def _build_evidence_path(index: LinkIndex, path: _PartialPath) -> EvidencePath:
    links: list[LabeledFact] = []
    support = []
    for (source, target), relation in zip(pairwise(path.entities), path.relations, strict=True):
        edges = index.get_edges(source)
        edge = edges[(edges[:, NEIGHBOR] == target) & (edges[:, RELATION] == relation)][0]
        links.append(index.get_fact(source, edge))
        support.append(LinkSupport(int(edge[COUNT]), []))
    return EvidencePath([index.get_entity_ref(entity) for entity in path.entities], links, support)
