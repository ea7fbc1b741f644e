"""Encode entity and relation ids as consecutive integers, and operate on the encoded triples.

`triples` is always an array of shape [n, 3] with the columns head, relation and tail. A function that has
nothing to change returns its input array, not a copy.
"""

import math
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgbf2.graph.schema import HIERARCHY_RELATIONS, TRIPLE
from kgbf2.utils.caching import cached_property

IndexArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]
FloatArray = NDArray[np.floating]
RelationIndexT = TypeVar("RelationIndexT", int, IndexArray)
IntegerT = TypeVar("IntegerT", bound=np.integer)
FloatT = TypeVar("FloatT", bound=np.floating)

MISSING_INDEX = -1
"""The index of an id that is not in the vocabulary."""
_MAX_SCANNED_IDS = 8
"""Up to this many ids are found faster by scanning than by hashing."""


@dataclass(frozen=True)
class Vocabulary:
    """The mapping between ids and indices.

    A relation and its declared inverse share one row of `relations`. With R rows, there are 2R directed
    relations: index r + R is the inverse of index r.
    """

    entity_ids: pl.Series
    declared_relations: pl.DataFrame
    """`RELATIONS` rows, one for each direction. For a graph, these are its `effective_relations`."""

    @cached_property
    def relations(self) -> pl.DataFrame:
        """One row per relation or inverse pair, with the properties declared for either direction."""
        rows = {row["id"]: row for row in self.declared_relations.iter_rows(named=True)}
        inverses = {row["inverse"]: id for id, row in rows.items() if row["inverse"]}
        merged_rows, seen = [], set[str]()
        # Hierarchy relations come first, so that the child-to-parent direction is the forward one.
        for id in sorted(rows, key=lambda id: (id not in (*HIERARCHY_RELATIONS, "part_of"), id)):
            if id in seen:
                continue
            row, inverse_id = dict(rows[id]), rows[id]["inverse"] or inverses.get(id)
            row["symmetric"] |= inverse_id == id
            row["inverse"] = None if inverse_id == id or inverse_id in seen else inverse_id
            if inverse := rows.get(row["inverse"]):
                row |= {flag: row[flag] or inverse[flag] for flag in ("symmetric", "transitive", "acyclic")}
                row["domain"] = row["domain"] or inverse["range"]
                row["range"] = row["range"] or inverse["domain"]
            seen |= {id, row["inverse"]}
            merged_rows.append(row)
        return pl.DataFrame(merged_rows, schema=self.declared_relations.schema)

    @cached_property
    def relation_to_index(self) -> dict[str, int]:
        """A mapping from each relation id, including declared inverses, to its directed index."""
        relation_count = len(self.relations)
        forward = {id: index for index, id in enumerate(self.relations["id"])}
        inverse = {id: relation_count + index for index, id in enumerate(self.relations["inverse"]) if id}
        return forward | inverse

    @cached_property
    def is_hierarchical(self) -> BoolArray:
        """[R]: whether each relation points from an entity to its parent class."""
        return self.relations["id"].is_in(HIERARCHY_RELATIONS).to_numpy()

    def get_relation_flags(self, name: str) -> BoolArray:
        """Return the Boolean column `name` of `relations` for each directed relation, with shape [2R]."""
        return np.tile(self.relations[name].to_numpy(), 2)

    def get_triple_flags(self, name: str, triples: IndexArray) -> BoolArray:
        """Return the Boolean column `name` of `relations` for the relation of each triple, with shape [n]."""
        return np.append(self.get_relation_flags(name), False)[triples[:, 1]]  # MISSING_INDEX gives False.

    def invert_relation(self, relation: RelationIndexT) -> RelationIndexT:
        """Return the index of the inverse of the directed `relation`."""
        return (relation + len(self.relations)) % (2 * len(self.relations))

    def map_relations(self, target: "Vocabulary") -> IndexArray:
        """Return the index in `target` of each directed relation, with shape [2R].

        Relations are matched by id. A direction whose id is not in `target` maps to the inverse of the
        opposite direction, of which `target` must have the id.
        """
        indices = np.full(2 * len(self.relations), MISSING_INDEX)
        for id, index in self.relation_to_index.items():
            indices[index] = target.relation_to_index.get(id, MISSING_INDEX)
        opposites = np.roll(indices, len(self.relations))
        return np.where(indices == MISSING_INDEX, target.invert_relation(opposites), indices)

    def encode_entities(self, ids: pl.Series) -> IndexArray:
        """Return the index of each of `ids`, or `MISSING_INDEX`."""
        return find_indices(ids, self.entity_ids)

    def encode_triples(self, rows: pl.DataFrame | pl.LazyFrame) -> IndexArray:
        """Encode the columns `head`, `relation` and `tail` as [n, 3]. Unknown ids give `MISSING_INDEX`."""
        if isinstance(rows, pl.LazyFrame):  # Stream the rows, so that their strings are never all in memory.
            entity_enum, relation_enum = pl.Enum(self.entity_ids), pl.Enum(list(self.relation_to_index))
            codes = rows.select(map(encode_column, TRIPLE, (entity_enum, relation_enum, entity_enum)))
            triples = codes.collect(engine="streaming").to_numpy(order="c").astype(np.int64)
            triples[:, 1] = np.array([*self.relation_to_index.values(), MISSING_INDEX])[triples[:, 1]]
            return triples
        relations = (
            rows["relation"]
            .cast(pl.String)
            .replace_strict(self.relation_to_index, default=MISSING_INDEX, return_dtype=pl.Int64)
        )
        heads, tails = self.encode_entities(rows["head"]), self.encode_entities(rows["tail"])
        return np.stack([heads, relations.to_numpy(), tails], 1)

    def decode_triples(self, triples: IndexArray) -> pl.DataFrame:
        """Return the `head`, `relation` and `tail` ids of the canonical form of `triples`."""
        heads, relations, tails = self.canonicalize_triples(triples).T
        return pl.DataFrame(
            {
                "head": self.entity_ids.gather(heads),
                "relation": self.relations["id"].gather(relations),
                "tail": self.entity_ids.gather(tails),
            }
        )

    def decode_triples_lazily(self, triples: IndexArray) -> pl.LazyFrame:
        """Like `decode_triples`, for more triples than fit in memory as strings."""
        ids_by_column = {"head": self.entity_ids, "relation": self.relations["id"], "tail": self.entity_ids}
        columns = self.canonicalize_triples(triples).T.astype(np.int32, "C")
        return pl.LazyFrame(dict(zip(TRIPLE, columns, strict=True))).select(
            pl.col(column).map_batches(ids.gather, pl.String, is_elementwise=True)
            for column, ids in ids_by_column.items()
        )

    def invert_triples(self, triples: IndexArray) -> IndexArray:
        """Return (tail, inverse relation, head) for each triple."""
        inverted = triples[:, ::-1].copy()
        inverted[:, 1] = self.invert_relation(inverted[:, 1])
        return inverted

    def canonicalize_triples(self, triples: IndexArray) -> IndexArray:
        """Map equivalent triples to one form: a forward relation and, if it is symmetric, head <= tail."""
        is_inverse = triples[:, 1] >= len(self.relations)
        is_symmetric = self.get_triple_flags("symmetric", triples)
        needs_swap = np.where(is_symmetric, triples[:, 0] > triples[:, 2], is_inverse)
        if needs_swap.any() or is_inverse.any():
            triples = triples.copy()
            triples[needs_swap] = triples[needs_swap, ::-1]
            triples[is_inverse, 1] -= len(self.relations)
        return triples

    def has_symmetric_counterpart(self, triples: IndexArray) -> BoolArray:
        """Return whether each triple has a symmetric relation and is not a self-loop."""
        is_not_loop: BoolArray = triples[:, 0] != triples[:, 2]
        return self.get_triple_flags("symmetric", triples) & is_not_loop

    def add_symmetric_triples(self, triples: IndexArray) -> IndexArray:
        """Return `triples` followed by (tail, relation, head) for each one with a symmetric relation."""
        counterparts = triples[self.has_symmetric_counterpart(triples), ::-1]
        return np.concatenate([triples, counterparts]) if len(counterparts) else triples

    def expand_equivalent_triples(self, triples: IndexArray) -> IndexArray:
        """Return the unique triples that are equivalent to one of `triples`, in both directions."""
        forward = self.add_symmetric_triples(get_unique_rows(self.canonicalize_triples(triples)))
        return np.concatenate([forward, self.invert_triples(forward)])


@dataclass(frozen=True)
class EncodedStatements:
    """A graph's statements as integer arrays, which need about a tenth of the memory of the table."""

    entity_ids: pl.Series
    relation_ids: pl.Series
    triples: NDArray[np.int32]
    """[n, 3]: unique triples, as indices into `entity_ids` and `relation_ids`."""
    margins: NDArray[np.float32]
    """[n]: `weight - against` for each triple."""

    @classmethod
    def from_statements(
        cls, statements: pl.LazyFrame, entity_ids: pl.Series, relation_ids: pl.Series
    ) -> "EncodedStatements":
        """Encode the `FACTS` rows `statements`, summing the margins of duplicate triples."""
        entity_enum = pl.Enum(entity_ids)
        rows = statements.select(
            encode_column("head", entity_enum),
            encode_column("relation", pl.Enum(relation_ids)),
            encode_column("tail", entity_enum),
            margin=pl.col("weight") - pl.col("against"),
        )
        table = rows.filter(pl.all_horizontal(pl.nth(0, 1, 2) != MISSING_INDEX)).collect(engine="streaming")
        triples, margins = table[:, :3].to_numpy(order="c"), table["margin"].to_numpy()
        del table  # Lowers the peak memory of the sort.
        triples, margins = reduce_duplicate_rows(triples, margins, np.add)
        return cls(entity_ids, relation_ids, triples, margins.astype(np.float32))

    @property
    def is_fact(self) -> BoolArray:
        """[n]: whether each statement has a positive margin."""
        return self.margins > 0

    def to_triples(self, vocabulary: Vocabulary, mask: BoolArray | None = None) -> IndexArray:
        """Re-encode the statements in `mask` (by default the facts) with the indices of `vocabulary`.

        Ids that are not in `vocabulary` become `MISSING_INDEX`.
        """
        mask = self.is_fact if mask is None else mask
        entity_indices = vocabulary.encode_entities(self.entity_ids)
        relation_indices = np.array(
            [vocabulary.relation_to_index.get(id, MISSING_INDEX) for id in self.relation_ids], np.int64
        )
        triples = np.empty((mask.sum(), 3), np.int64)
        for column, indices in enumerate((entity_indices, relation_indices, entity_indices)):
            triples[:, column] = indices[self.triples[:, column][mask]]
        return triples

    def match_id(self, column: int, id: str) -> BoolArray:
        """Return whether each triple has `id` in `column`: 0 for the head, 1 the relation, 2 the tail."""
        index = (self.relation_ids if column == 1 else self.entity_ids).index_of(id)
        matches: BoolArray = self.triples[:, column] == (MISSING_INDEX if index is None else index)
        return matches

    def get_used_relations(self) -> pl.Series:
        """Return the ids of the relations that have at least one fact."""
        return self.relation_ids.gather(np.flatnonzero(np.bincount(self.triples[:, 1][self.is_fact])))

    def get_entities_with_relations(self, relations: pl.Series) -> pl.Series:
        """Return the ids of the entities that occur in a fact of one of `relations`."""
        mask = self.is_fact & self.relation_ids.is_in(relations.implode()).to_numpy()[self.triples[:, 1]]
        occurs = np.zeros(len(self.entity_ids), bool)
        occurs[self.triples[:, 0][mask]] = occurs[self.triples[:, 2][mask]] = True
        return self.entity_ids.filter(occurs)


def encode_column(column: str, categories: pl.Enum) -> pl.Expr:
    """Return the index of each value of `column` in `categories`, or `MISSING_INDEX`."""
    return pl.col(column).cast(categories, strict=False).to_physical().cast(pl.Int32).fill_null(MISSING_INDEX)


def find_indices(ids: pl.Series, unique_ids: pl.Series) -> IndexArray:
    """Return the index of each of `ids` in `unique_ids`, or `MISSING_INDEX`."""
    if len(ids) <= _MAX_SCANNED_IDS:
        indices = (None if id is None else unique_ids.index_of(id) for id in ids.cast(pl.String))
        return np.array([MISSING_INDEX if index is None else index for index in indices], np.int64)
    index_table = unique_ids.to_frame("id").with_row_index("index")
    if len(unique_ids) > 8 * len(ids):  # The join would build a hash table of all `unique_ids`.
        index_table = index_table.filter(unique_ids.is_in(ids.cast(pl.String).implode()))
    matches = ids.cast(pl.String).to_frame("id").join(index_table, "id", "left", maintain_order="left")
    return matches["index"].cast(pl.Int64).fill_null(MISSING_INDEX).to_numpy(writable=True)


def drop_incomplete(triples: IndexArray) -> IndexArray:
    """Return the rows of `triples` that do not contain `MISSING_INDEX`."""
    if triples.min(initial=0) > MISSING_INDEX:
        return triples
    return triples.compress((triples != MISSING_INDEX).all(1), 0)


def get_unique_entities(triples: IndexArray) -> IndexArray:
    """Return the sorted unique heads and tails of `triples`."""
    seen = np.zeros(triples.max(initial=0) + 2, bool)  # MISSING_INDEX selects the extra last element.
    seen[triples[:, 0]] = seen[triples[:, 2]] = True
    return np.flatnonzero(seen[:-1])


def select_incident_triples(triples: IndexArray, others: IndexArray) -> IndexArray:
    """Return the rows of `triples` whose head or tail is a head or tail in the triples `others`."""
    has_head, has_tail = (np.isin(triples[:, column], others[:, ::2], kind="table") for column in (0, 2))
    return triples.compress(has_head | has_tail, 0)


def get_unique_rows(rows: IndexArray) -> IndexArray:
    """Return the sorted unique rows of `rows` [n, k], like `np.unique(rows, axis=0)` but faster."""
    shape = _compute_key_shape(rows)
    keys = np.sort(_ravel_rows(rows, shape))
    columns = np.unravel_index(keys[np.diff(keys, prepend=-1) != 0], shape)
    return np.stack([column + MISSING_INDEX for column in columns], 1, dtype=np.int64)


def reduce_duplicate_rows(
    rows: NDArray[IntegerT], values: NDArray[FloatT], reduction: np.ufunc
) -> tuple[NDArray[IntegerT], NDArray[FloatT]]:
    """Return the sorted unique `rows` [n, k], and the `reduction` of `values` [n] for each of them."""
    keys = _ravel_rows(rows, _compute_key_shape(rows))
    if (keys[:-1] < keys[1:]).all():
        return rows, values
    order = keys.argsort()
    keys.sort()
    group_starts = np.flatnonzero(np.append(True, keys[:-1] != keys[1:]))
    del keys  # Lowers the peak memory.
    return rows.take(order[group_starts], 0), reduction.reduceat(values[order], group_starts)


def isin_rows(rows: IndexArray, others: IndexArray) -> BoolArray:
    """Return whether each row of `rows` [n, k] is a row of `others` [m, k]."""
    if len(others) > 8 * len(rows):  # Filtering by the first column is much faster than sorting every row.
        others = others.compress(np.isin(others[:, 0], rows[:, 0], kind="table"), 0)
    shape = _compute_key_shape(rows, others)
    keys, other_keys = _ravel_rows(rows, shape), np.append(np.sort(_ravel_rows(others, shape)), -1)
    is_member: BoolArray = other_keys[np.searchsorted(other_keys[:-1], keys)] == keys
    return is_member


def _compute_key_shape(*arrays: NDArray[np.integer]) -> tuple[int, ...]:
    """Return the number of possible values in each column of `arrays`, including `MISSING_INDEX`."""
    columns = zip(*(rows.T for rows in arrays), strict=True)
    return tuple(max(int(part.max(initial=0)) for part in column) + 1 - MISSING_INDEX for column in columns)


def _ravel_rows(rows: NDArray[np.integer], shape: tuple[int, ...]) -> IndexArray:
    """Pack each row into one order-preserving integer. Integers sort many times faster than rows."""
    assert math.prod(shape) < 2**63
    keys = np.zeros(len(rows), np.int64)
    for column, size in zip(rows.T, shape, strict=True):
        keys *= size
        keys += column
        keys -= MISSING_INDEX
    return keys
