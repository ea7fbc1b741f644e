"""Numba kernels for collaborative filtering over the neighborhoods of entities.

An entity's *attributes* are its (directed relation, neighbor) pairs. They form a sparse unit vector, whose
columns are ordered from the rarest attribute on. Long lists are truncated or sampled at a fixed stride, so
the work per query is bounded whatever the degrees.
"""

from typing import Any, NamedTuple

import numpy as np

from kgbf2.reranking.features.protocol import Array
from kgbf2.reranking.features.similarity import CsrArrays
from kgbf2.utils.jit import njit

_MAX_ATTRIBUTES, _MAX_ANSWERS = 128, 64
"""The attributes and the answers that are read per entity."""
_to_int64: Any = np.int64
"""Numba would compile a kernel again for each literal argument. The result is used as an `int`."""
_POSTING_BUDGET, _RULE_POSTING_BUDGET = 16_000, 3000
"""The postings that are read per query, to find similar anchors and to count rules."""
_VOTER_COUNT, _RIDGE_COUNT = 128, 32
_RIDGE_PENALTY, _RIDGE_SWEEPS = 1.0, 6
_PRIOR_RULE_COUNT = 3

STATISTIC_NAMES = (
    *(
        f"{side}_{name}"
        for side in ("anchor", "candidate")
        for name in (
            "max_similarity",
            "similarity_sum",
            "cubed_similarity_sum",
            "max_confidence",
            "second_confidence",
            "confidence_sum",
            "squared_confidence_sum",
        )
    ),
    "vote_fraction",
    "mean_confidence",
    "ridge_vote",
    "pair_similarity",
    "is_linked",
)
"""An anchor's statistics are over the entities that have the candidate as an answer. A candidate's are over
the anchor's known answers. A confidence is that of a rule "who has this attribute has this link"."""
_STATISTIC_COUNT = len(STATISTIC_NAMES)
_SIMILARITY, _CONFIDENCE, _CANDIDATE_SIDE = 0, 3, 7
_VOTE_FRACTION, _MEAN_CONFIDENCE, _RIDGE_VOTE, _PAIR_SIMILARITY, _IS_LINKED = range(14, 19)


class RelationIndex(NamedTuple):
    """The sparse matrices for the queries of one directed relation."""

    attributes: CsrArrays
    """[entity, attribute]"""
    answers: CsrArrays
    """[entity, entity]: the relation's facts."""
    anchor_postings: CsrArrays
    answer_postings: CsrArrays
    """Both are [attribute, entity], for the entities that are an anchor, or an answer, of such a fact."""


@njit(cache=True)
def _get_attribute_range(starts: Array, entity: int) -> tuple[int, int]:
    return starts[entity], min(starts[entity + 1], starts[entity] + _MAX_ATTRIBUTES)


@njit(cache=True)
def _sample_row(starts: Array, row: int, max_count: int) -> tuple[int, int, int]:
    """Return the start, stop and stride that select at most `max_count` entries of a CSR `row`."""
    return starts[row], starts[row + 1], max((starts[row + 1] - starts[row] + max_count - 1) // max_count, 1)


@njit(cache=True)
def _accumulate_similarities(
    attributes: CsrArrays,
    postings: CsrArrays,
    entity: int,
    budget: int,
    sums: Array,
    visited: Array,
    count: int,
) -> int:
    """Add each other entity's cosine with `entity` to `sums`, list it in `visited[count:]`, and count it."""
    start, stop = _get_attribute_range(attributes[0], entity)
    for entry in range(start, stop):
        first, last, stride = _sample_row(postings[0], attributes[1][entry], budget // (stop - entry) + 1)
        budget -= (last - first) // stride
        for posting in range(first, last, stride):
            other = postings[1][posting]
            if other != entity:
                visited[count] = other
                count += sums[other] == 0
                sums[other] += attributes[2][entry] * postings[2][posting]
    return count


@njit(cache=True)
def _pop_top(values: Array, visited: Array, count: int, top_items: Array, top_values: Array) -> int:
    """Fill the `top_` arrays with the largest positive `values[visited[:count]]`, and reset those values.

    The result is the number of items written.
    """
    size = 0
    for item in visited[:count]:
        value, values[item] = values[item], 0
        if value > 0 and (size < len(top_items) or value > top_values[size - 1]):
            size = min(size + 1, len(top_items))
            rank = size - 1
            while rank and value > top_values[rank - 1]:
                top_items[rank], top_values[rank] = top_items[rank - 1], top_values[rank - 1]
                rank -= 1
            top_items[rank], top_values[rank] = item, value
    return size


@njit(cache=True, nogil=True)
def propose_answers(index: RelationIndex, anchors: Array, proposals: Array) -> None:
    """Write new answers, best first, to `proposals` [anchor, 2, rank].

    Row 0 has the answers of similar anchors, and row 1 the entities that resemble the known answers.
    """
    answer_starts, answers, _ = index.answers
    sums, visited = np.zeros(len(answer_starts), np.float32), np.empty(len(answer_starts), np.int64)
    voters, similarities = np.empty(_RIDGE_COUNT, np.int64), np.empty(_RIDGE_COUNT, np.float32)
    top_values = np.empty(proposals.shape[2], np.float32)
    for query, anchor in enumerate(anchors):
        for side in range(2):
            count = _to_int64(0)
            if side == 0:
                voter_count = _accumulate_similarities(
                    index.attributes,
                    index.anchor_postings,
                    anchor,
                    _to_int64(_POSTING_BUDGET // 4),
                    sums,
                    visited,
                    count,
                )
                for rank in range(_pop_top(sums, visited, voter_count, voters, similarities)):
                    first, last, stride = _sample_row(answer_starts, voters[rank], _MAX_ANSWERS)
                    for answer in answers[first:last:stride]:
                        visited[count] = answer
                        count += sums[answer] == 0
                        sums[answer] += similarities[rank] ** 3 + 1e-12
            else:
                first, last, stride = _sample_row(answer_starts, anchor, _MAX_ANSWERS // 4)
                for answer in answers[first:last:stride]:
                    budget = _POSTING_BUDGET // 2 * stride // (last - first)
                    count = _accumulate_similarities(
                        index.attributes, index.answer_postings, answer, budget, sums, visited, count
                    )
            for answer in answers[answer_starts[anchor] : answer_starts[anchor + 1]]:
                sums[answer] = 0
            _pop_top(sums, visited, count, proposals[query, side], top_values)


@njit(cache=True, inline="always")
def _add_similarity(out: Array, row: int, offset: int, similarity: float) -> None:
    out[row, offset] = max(out[row, offset], similarity)
    out[row, offset + 1] += similarity
    out[row, offset + 2] += similarity * similarity * similarity


@njit(cache=True, inline="always")
def _add_confidence(out: Array, row: int, offset: int, confidence: float) -> None:
    out[row, offset + 1] = max(out[row, offset + 1], min(out[row, offset], confidence))
    out[row, offset] = max(out[row, offset], confidence)
    out[row, offset + 2] += confidence
    out[row, offset + 3] += confidence * confidence


@njit(cache=True)
def _fit_ridge_weights(attributes: CsrArrays, voters: Array, similarities: Array, dense: Array) -> Array:
    """Return the weights with which the vectors of `voters` reconstruct the one of their `similarities`.

    A group of near duplicates thus shares one weight. `dense` [attribute] is a zeroed buffer.
    """
    starts, columns, values = attributes
    gram, weights = np.zeros((len(voters), len(voters)), np.float32), np.zeros(len(voters), np.float32)
    for row, voter in enumerate(voters):
        start, stop = _get_attribute_range(starts, voter)
        for entry in range(start, stop):
            dense[columns[entry]] = values[entry]
        for column in range(row):
            first, last = _get_attribute_range(starts, voters[column])
            product = np.float32(0)
            for entry in range(first, last):
                product += dense[np.uint32(columns[entry])] * values[entry]
            gram[row, column] = gram[column, row] = product
        for entry in range(start, stop):
            dense[columns[entry]] = 0
    for _ in range(_RIDGE_SWEEPS):  # Gauss-Seidel. The diagonal of the Gram matrix is 1.
        for row in range(len(voters)):
            residual = similarities[row]
            for column in range(len(voters)):
                residual -= gram[row, column] * weights[column]
            weights[row] = residual / (1 + _RIDGE_PENALTY)
    return weights


@njit(cache=True)
def _add_anchor_rules(index: RelationIndex, anchor: int, rows: Array, out: Array) -> None:
    """Add the confidence of each rule from an attribute of `anchor` to the candidate in `rows` [entity]."""
    answer_starts, answers, _ = index.answers
    posting_starts, postings, _ = index.anchor_postings
    start, stop = _get_attribute_range(index.attributes[0], anchor)
    counts, budget, weight_sum = np.zeros(len(out), np.float32), _RULE_POSTING_BUDGET, 1e-6
    for entry in range(start, stop):
        max_count = min(budget // (stop - entry) + 1, 256)
        first, last, stride = _sample_row(posting_starts, index.attributes[1][entry], max_count)
        support = 0
        for other in postings[first:last:stride]:
            if other != anchor:
                support += 1
                low, high, step = _sample_row(answer_starts, other, _MAX_ANSWERS)
                for answer in range(low, high, step):
                    counts[rows[answers[answer]]] += 1
        if support:
            budget -= support
            weight = index.attributes[2][entry]
            weight_sum += weight
            for row in range(1, len(out)):
                if counts[row]:
                    confidence, counts[row] = counts[row] / (support + _PRIOR_RULE_COUNT), 0
                    _add_confidence(out, row, _CONFIDENCE, confidence)
                    out[row, _MEAN_CONFIDENCE] += weight * confidence
    for row in range(len(out)):
        out[row, _MEAN_CONFIDENCE] /= weight_sum


@njit(cache=True)
def _add_candidate_side(
    index: RelationIndex, anchor: int, candidates: Array, list_heads: Array, dense: Array, out: Array
) -> None:
    """Compare `candidates[1:]` with `anchor` and with its known answers.

    `list_heads` and `dense` [attribute] are zeroed buffers. The first gets a linked list of the known answers
    that have each attribute.
    """
    starts, columns, values = index.attributes
    first, last, stride = _sample_row(index.answers[0], anchor, _MAX_ANSWERS)
    known_answers = index.answers[1][first:last:stride]
    nodes = np.empty((1 + len(known_answers) * _MAX_ATTRIBUTES, 3), np.int64)  # Next node, answer, entry.
    node_count = 1
    for position, answer in enumerate(known_answers):
        start, stop = _get_attribute_range(starts, answer)
        for entry in range(start, stop):
            nodes[node_count, 0] = list_heads[columns[entry]]
            nodes[node_count, 1], nodes[node_count, 2] = position, entry
            list_heads[columns[entry]] = node_count
            node_count += 1
    anchor_start, anchor_stop = _get_attribute_range(starts, anchor)
    for entry in range(anchor_start, anchor_stop):
        dense[columns[entry]] = values[entry]

    similarities, posting_starts = np.zeros(len(known_answers), np.float32), index.answer_postings[0]
    for row in range(1, len(out)):
        start, stop = _get_attribute_range(starts, candidates[row])
        for entry in range(start, stop):
            attribute, count = columns[entry], 0
            out[row, _PAIR_SIMILARITY] += dense[attribute] * values[entry]
            node = list_heads[attribute]
            while node:
                similarities[nodes[node, 1]] += values[entry] * values[nodes[node, 2]]
                node, count = nodes[node, 0], count + 1
            if count:
                support = (posting_starts[attribute + 1] - posting_starts[attribute]) / stride
                confidence = min(count / (support + _PRIOR_RULE_COUNT), 1)
                _add_confidence(out, row, _CANDIDATE_SIDE + _CONFIDENCE, confidence)
        for position in range(len(known_answers)):
            _add_similarity(out, row, _CANDIDATE_SIDE + _SIMILARITY, similarities[position])
            similarities[position] = 0

    for node in range(1, node_count):
        list_heads[columns[nodes[node, 2]]] = 0
    for entry in range(anchor_start, anchor_stop):
        dense[columns[entry]] = 0


@njit(cache=True, nogil=True)
def compute_statistics(
    index: RelationIndex, neighbors: CsrArrays, anchors: Array, candidates: Array, out: Array
) -> None:
    """Write the `STATISTIC_NAMES` of `candidates` [anchor, column] to `out` [anchor, column, statistic].

    `neighbors` [entity, entity] has the links of all relations.
    """
    answer_starts, answers, _ = index.answers
    entity_count, attribute_count = len(answer_starts), len(index.anchor_postings[0])
    sums, visited = np.zeros(entity_count, np.float32), np.empty(entity_count, np.int64)
    dense, list_heads = np.zeros(attribute_count, np.float32), np.zeros(attribute_count, np.int32)
    voters, similarities = np.empty(_VOTER_COUNT, np.int64), np.empty(_VOTER_COUNT, np.float32)
    # Maps an entity to its row of `statistics`. Row 0 collects the entities that are not candidates.
    rows, row_to_entity = np.zeros(entity_count, np.int32), np.zeros(candidates.shape[1] + 1, np.int64)
    for query, anchor in enumerate(anchors):
        row_count = 1
        for candidate in candidates[query]:
            if rows[candidate] == 0:
                rows[candidate], row_to_entity[row_count] = row_count, candidate
                row_count += 1
        statistics = np.zeros((row_count, _STATISTIC_COUNT), np.float32)

        count = _accumulate_similarities(
            index.attributes,
            index.anchor_postings,
            anchor,
            _to_int64(_POSTING_BUDGET),
            sums,
            visited,
            _to_int64(0),
        )
        count = _pop_top(sums, visited, count, voters, similarities)
        ridge_count = min(count, _RIDGE_COUNT)
        weights = _fit_ridge_weights(index.attributes, voters[:ridge_count], similarities, dense)
        total_vote = 1e-6
        for rank in range(count):
            total_vote += similarities[rank] ** 3
            first, last, stride = _sample_row(answer_starts, voters[rank], 8 * _MAX_ANSWERS)
            for answer in answers[first:last:stride]:
                row = rows[answer]
                if row:
                    _add_similarity(statistics, row, _SIMILARITY, similarities[rank])
                    if rank < ridge_count:
                        statistics[row, _RIDGE_VOTE] += weights[rank]
        for row in range(row_count):
            statistics[row, _VOTE_FRACTION] = statistics[row, _SIMILARITY + 2] / total_vote
        _add_anchor_rules(index, anchor, rows, statistics)
        _add_candidate_side(index, anchor, row_to_entity, list_heads, dense, statistics)
        for neighbor in neighbors[1][neighbors[0][anchor] : neighbors[0][anchor + 1]]:
            statistics[rows[neighbor], _IS_LINKED] = 1

        for column, candidate in enumerate(candidates[query]):
            for statistic in range(_STATISTIC_COUNT):
                out[query, column, statistic] = statistics[rows[candidate], statistic]
        for entity in row_to_entity[1:row_count]:
            rows[entity] = 0
