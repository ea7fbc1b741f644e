"""Numba kernels that enumerate short paths, mine path rules and apply them.

A path's type is the sequence of its edge types, stored as a hash. Its mass is the probability that a random
walk along those edge types takes it. A rule pairs a path type with a relation, and is stored in a hash table
with open addressing.
"""

from typing import NamedTuple

import numpy as np

from kgbf2.reranking.features.protocol import Array
from kgbf2.utils.jit import njit

MAX_PATH_LENGTH = 4
MAX_PATHS_PER_LENGTH = 1024
_MASS_BUCKET_COUNT = 12

STATISTIC_NAMES = (
    "max_confidence_length_1",
    "max_confidence_length_2",
    "max_confidence_longer",
    "max_confidence_soft",
    "mass_weighted_confidence",
    "mass_weighted_confidence_soft",
    "confidence_sum",
    "mass_length_2",
    "mass_sum",
)
"""Aggregates over the paths from an anchor to a candidate. "Soft" paths are those with a soft link."""
_STATISTIC_COUNT = len(STATISTIC_NAMES)
_MAX_SOFT, _WEIGHTED_CONFIDENCE, _CONFIDENCE_SUM, _MASS_LENGTH_2, _MASS_SUM = 3, 4, 6, 7, 8


class Adjacency(NamedTuple):
    """A two-level CSR graph, whose edges are grouped by source and edge type."""

    group_starts: Array
    """[entity + 1]: offsets into the groups."""
    group_types: Array
    edge_starts: Array
    """[group + 1]: offsets into `targets`."""
    targets: Array
    first_soft_type: int
    """Edge types from this one on are soft links. A path may contain at most one."""


class PathTree(NamedTuple):
    """The paths from one anchor, as parallel arrays. Index 0 is the empty path."""

    end: Array
    path_type: Array
    mass: Array
    parent: Array
    length: Array
    is_soft: Array


@njit(cache=True, inline="always")
def combine_hash(seed: int, value: int) -> int:
    mixed = (seed ^ (value + 1)) * 0x2545F4914F6CDD1D
    return (mixed ^ (mixed >> 29)) | 1 << 62  # Never 0, which marks an empty slot.


@njit(cache=True, inline="always")
def _find_slot(keys: Array, key: int) -> int:
    """Return the slot of `key`, or the empty slot for it. `len(keys)` is a power of two."""
    slot = key & (len(keys) - 1)
    while keys[slot] != 0 and keys[slot] != key:
        slot = (slot + 1) & (len(keys) - 1)
    return slot


@njit(cache=True)
def _allocate_paths() -> PathTree:
    size = 1 + MAX_PATH_LENGTH * MAX_PATHS_PER_LENGTH
    columns = np.zeros((5, size), np.int64)
    return PathTree(columns[0], columns[1], np.ones(size, np.float32), columns[2], columns[3], columns[4])


@njit(cache=True, inline="always")
def _get_mass_bucket(mass: float) -> int:
    return min(int(-np.log2(mass)), _MASS_BUCKET_COUNT - 1)


@njit(cache=True)
def _enumerate_paths(graph: Adjacency, anchor: int, paths: PathTree) -> int:
    """Fill `paths[1:count]` with the simple paths of highest mass from `anchor`, and return `count`."""
    paths.end[0], level_start, count = anchor, 0, 1
    bucket_sizes = np.zeros(_MASS_BUCKET_COUNT, np.int64)
    for length in range(1, MAX_PATH_LENGTH + 1):
        level_stop, bucket_limit = count, 0
        bucket_sizes[:] = 0
        # The first pass counts the extensions per mass bucket. The second adds the buckets that fit.
        for is_counting in (True, False):
            for path in range(level_start, level_stop):
                source = paths.end[path]
                for group in range(graph.group_starts[source], graph.group_starts[source + 1]):
                    edge_type = graph.group_types[group]
                    is_soft = edge_type >= graph.first_soft_type
                    if is_soft and paths.is_soft[path]:
                        break
                    start, stop = graph.edge_starts[group], graph.edge_starts[group + 1]
                    mass = paths.mass[path] / (stop - start)
                    if is_counting:
                        bucket_sizes[_get_mass_bucket(mass)] += stop - start
                    elif _get_mass_bucket(mass) < bucket_limit:
                        for target in graph.targets[start:stop]:
                            prefix = path
                            while prefix and paths.end[prefix] != target:
                                prefix = paths.parent[prefix]
                            if paths.end[prefix] != target:
                                paths.end[count], paths.mass[count], paths.parent[count] = target, mass, path
                                paths.path_type[count] = combine_hash(paths.path_type[path], edge_type)
                                paths.length[count] = length
                                paths.is_soft[count] = paths.is_soft[path] | is_soft
                                count += 1
            capacity = MAX_PATHS_PER_LENGTH
            bucket_limit = 0
            while bucket_limit < _MASS_BUCKET_COUNT - 1 and bucket_sizes[bucket_limit] <= capacity:
                capacity -= bucket_sizes[bucket_limit]
                bucket_limit += 1
        level_start = level_stop
        if length >= 2 and count - level_start > MAX_PATHS_PER_LENGTH // length:
            break  # With this many short paths, longer ones add little information.
    return count


@njit(cache=True, nogil=True)
def count_rules(
    graph: Adjacency, anchors: Array, is_predicted: Array, slot_count: int
) -> tuple[Array, Array, Array]:
    """Return a hash table of the rules that hold at least once: keys, mass of correct paths, total mass.

    Rules are mined for the relations in the mask `is_predicted`. Only `anchors` that have the relation
    count, because nothing is known about the answers of the others.
    """
    keys = np.zeros(slot_count, np.int64)
    correct_mass, total_mass = np.zeros(slot_count, np.float32), np.zeros(slot_count, np.float32)
    paths, rule_count = _allocate_paths(), 0
    is_answer = np.zeros(len(graph.group_starts), np.bool_)
    # The first pass inserts the rules, and the second sums the mass of all paths that match them.
    for is_inserting in (True, False):
        for anchor in anchors:
            path_count = _enumerate_paths(graph, anchor, paths)
            groups = np.arange(graph.group_starts[anchor], graph.group_starts[anchor + 1])
            for group in groups:
                relation = graph.group_types[group]
                if relation >= len(is_predicted) or not is_predicted[relation]:
                    continue
                answers = graph.targets[graph.edge_starts[group] : graph.edge_starts[group + 1]]
                is_answer[answers] = True
                path_type, slot = 0, 0
                for path in range(1, path_count):
                    if is_inserting and is_answer[paths.end[path]] and rule_count < slot_count // 2:
                        key = combine_hash(paths.path_type[path], relation)
                        slot = _find_slot(keys, key)
                        rule_count += keys[slot] == 0
                        keys[slot] = key
                        correct_mass[slot] += paths.mass[path]
                    elif not is_inserting:
                        if paths.path_type[path] != path_type:
                            path_type = paths.path_type[path]
                            slot = _find_slot(keys, combine_hash(path_type, relation))
                        total_mass[slot] += paths.mass[path]
                is_answer[answers] = False
    return keys, correct_mass, total_mass


@njit(cache=True)
def build_rule_table(keys: Array, confidences: Array, slot_count: int) -> tuple[Array, Array]:
    """Return the keys and values of a hash table that maps `keys` to `confidences`."""
    table_keys, table_values = np.zeros(slot_count, np.int64), np.zeros(slot_count, np.float32)
    for rule in range(len(keys)):
        slot = _find_slot(table_keys, keys[rule])
        table_keys[slot], table_values[slot] = keys[rule], confidences[rule]
    return table_keys, table_values


@njit(cache=True, nogil=True)
def compute_path_statistics(
    graph: Adjacency,
    keys: Array,
    confidences: Array,
    anchors: Array,
    relation: int,
    candidates: Array,
    proposal_count: int,
    list_size: int,
    is_allowed: Array,
    out: Array,
) -> None:
    """Write the `STATISTIC_NAMES` of `candidates` [anchor, column] to `out` [anchor, column, statistic].

    The first `proposal_count` columns of `candidates` are overwritten with the path ends of highest summed
    confidence, or stay −1 if there are too few. A proposal is in the mask `is_allowed`, is not a known
    answer, and is not already in the first `list_size` columns.
    """
    paths = _allocate_paths()
    # Maps an entity to its row of `statistics`. Row 0 stays zero, for the entities that no path reaches.
    entity_to_row = np.zeros(len(graph.group_starts), np.int32)
    row_to_entity = np.zeros(len(paths.end), np.int64)
    statistics = np.zeros((len(paths.end), _STATISTIC_COUNT), np.float32)
    for query, anchor in enumerate(anchors):
        row_count, path_type, confidence = 1, 0, np.float32(0)
        for path in range(1, _enumerate_paths(graph, anchor, paths)):
            if paths.path_type[path] != path_type:
                path_type = paths.path_type[path]
                confidence = confidences[_find_slot(keys, combine_hash(path_type, relation))]
            end, length = paths.end[path], paths.length[path]
            is_soft, mass = paths.is_soft[path], paths.mass[path]
            if entity_to_row[end] == 0:
                entity_to_row[end], row_to_entity[row_count] = row_count, end
                row_count += 1
            row, max_column = entity_to_row[end], _MAX_SOFT if is_soft else min(length, 3) - 1
            statistics[row, max_column] = max(statistics[row, max_column], confidence)
            statistics[row, _WEIGHTED_CONFIDENCE + is_soft] += confidence * mass
            statistics[row, _CONFIDENCE_SUM] += confidence
            statistics[row, _MASS_LENGTH_2] += mass * (length == 2)
            statistics[row, _MASS_SUM] += mass

        priorities = statistics[:row_count, _CONFIDENCE_SUM].copy()
        for group in range(graph.group_starts[anchor], graph.group_starts[anchor + 1]):
            if graph.group_types[group] == relation:
                for answer in graph.targets[graph.edge_starts[group] : graph.edge_starts[group + 1]]:
                    priorities[entity_to_row[answer]] = 0
        for row in range(1, row_count):
            priorities[row] *= is_allowed[row_to_entity[row]]
        for column in range(proposal_count, list_size):
            if candidates[query, column] >= 0:
                priorities[entity_to_row[candidates[query, column]]] = 0
        for column in range(proposal_count):
            row, highest = (
                0,
                priorities[0],
            )  # Loading a kernel that calls `np.argmax` would import scipy.linalg.
            for other_row in range(1, len(priorities)):
                if priorities[other_row] > highest:
                    row, highest = other_row, priorities[other_row]
            if priorities[row] > 0:
                candidates[query, column], priorities[row] = row_to_entity[row], 0

        for column in range(candidates.shape[1]):
            row = entity_to_row[candidates[query, column]]  # The padding −1 reads a spare last element.
            for statistic in range(_STATISTIC_COUNT):
                out[query, column, statistic] = statistics[row, statistic]
        for row in range(1, row_count):
            entity_to_row[row_to_entity[row]] = 0
        statistics[:row_count] = 0
