"""Operations on sparse matrices for many pairs of rows at once."""

import numpy as np
from scipy.sparse import csr_array

from kgbf2.graph.traversal import get_values
from kgbf2.graph.vocabulary import IndexArray
from kgbf2.reranking.features.protocol import Array
from kgbf2.reranking.features.similarity import CsrArrays
from kgbf2.utils.jit import njit


def build_indicator(rows: Array, columns: Array, shape: tuple[int, int]) -> csr_array:
    """Return a matrix that is 1 at each (row, column), which may be repeated."""
    return binarize(csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape=shape))


def binarize(matrix: csr_array) -> csr_array:
    """Return a matrix that is 1 where `matrix` is positive."""
    is_positive = csr_array(matrix > 0)
    return _replace_values(is_positive, is_positive.data)


def transpose(matrix: csr_array) -> csr_array:
    transposed = csr_array(matrix.T)
    return _replace_values(transposed, transposed.data)


def count_entries(matrix: csr_array) -> Array:
    """Return the number of stored entries in each row."""
    counts: Array = np.diff(matrix.indptr)
    return counts


def scale_rows(matrix: csr_array, factors: Array) -> csr_array:
    data = matrix.data * np.repeat(factors, count_entries(matrix))
    return _replace_values(matrix, data)


def scale_columns(matrix: csr_array, factors: Array) -> csr_array:
    data = matrix.data * factors[matrix.indices]
    return _replace_values(matrix, data)


def normalize_rows(matrix: csr_array, order: int) -> csr_array:
    """Scale each nonempty row of the nonnegative `matrix` to an L1 or L2 norm of 1."""
    return scale_rows(matrix, matrix.power(order).sum(1).clip(1e-12) ** (-1 / order))


def truncate_rows(matrix: csr_array, count: int) -> csr_array:
    """Keep the `count` largest entries of each row."""
    rows, columns, ranks = rank_entries(matrix)
    rows, columns = rows[ranks < count], columns[ranks < count]
    return csr_array((get_values(matrix, rows, columns), (rows, columns)), shape=matrix.shape)


def rank_entries(matrix: csr_array) -> tuple[IndexArray, IndexArray, IndexArray]:
    """Return the row, the column and the zero-based rank within its row of each entry, largest first."""
    matrix.sort_indices()
    rows = np.repeat(np.arange(matrix.shape[0]), count_entries(matrix))
    # Nonnegative floats are ordered as their bit patterns are, so one integer key sorts by row and value.
    keys = (rows << 32) - matrix.data.astype(np.float32).view(np.int32)
    columns = matrix.indices[np.argsort(keys, kind="stable")].astype(np.int64)
    return rows, columns, np.arange(len(rows)) - matrix.indptr[rows]


def multiply_rows(left: csr_array, left_rows: Array, right: csr_array, right_rows: Array) -> Array:
    """Return [2, pair]: the sum and the maximum of the elementwise product of each pair of rows.

    A row of `right` is read once for each run of equal `right_rows`, so it should be the longer one.
    """
    return _multiply_rows(_get_arrays(left), left_rows, _get_arrays(right), right_rows, right.shape[1])


def dot_rows(left: csr_array, left_rows: Array, right: csr_array, right_rows: Array) -> Array:
    """Return [pair]: the dot product of each pair of rows. See `multiply_rows`."""
    return np.asarray(multiply_rows(left, left_rows, right, right_rows)[0])


def compute_max_dots(
    members: csr_array, groups: Array, vectors: csr_array, right: csr_array, right_rows: Array
) -> Array:
    """Return [pair]: the largest dot product of a row of `right` with the `vectors` of a group's members.

    `members` is [group, member], and `vectors` is [member, column]. `groups` and `right_rows` are [pair].
    """
    order, results = np.argsort(right_rows, kind="stable"), np.empty(len(groups), np.float32)
    arrays = _get_arrays(members), groups[order], _get_arrays(vectors), _get_arrays(right), right_rows[order]
    results[order] = _compute_max_dots(*arrays, right.shape[1])
    return results


def match_differences(words: csr_array, heads: Array, tails: Array, table: csr_array) -> Array:
    """Return [2, pair]: how well `table` [word, word] matches the words that only the tail has.

    Each such word b gets the largest `table[a, b]` over the words a that only the head has. The two values
    are the minimum and the maximum over b, or −1 if there is no b. `words` is [entity, word].
    """
    table.sort_indices()
    return _match_differences(_get_arrays(words), heads, tails, _get_arrays(table))


def _replace_values(matrix: csr_array, values: Array) -> csr_array:
    """Return a copy of `matrix` with `values`, in the types that `_get_arrays` need not convert."""
    arrays = values.astype(np.float32), matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return csr_array(arrays, shape=matrix.shape)


def _get_arrays(matrix: csr_array) -> CsrArrays:
    """Return the arrays of `matrix` in fixed types, so that each kernel is compiled only once."""
    return (
        matrix.indptr.astype(np.int32, copy=False),
        matrix.indices.astype(np.int32, copy=False),
        matrix.data.astype(np.float32, copy=False),
    )


@njit(cache=True, nogil=True)
def _multiply_rows(
    left: CsrArrays, left_rows: Array, right: CsrArrays, right_rows: Array, width: int
) -> Array:
    left_starts, left_columns, left_values = left
    right_starts, right_columns, right_values = right
    results, dense = np.zeros((2, len(left_rows)), np.float32), np.zeros(width, np.float32)
    dense_row, start, stop = -1, 0, 0
    for pair in range(len(left_rows)):
        if right_rows[pair] != dense_row:
            for entry in range(start, stop):
                dense[np.uint32(right_columns[entry])] = 0
            dense_row = right_rows[pair]
            start, stop = right_starts[dense_row], right_starts[dense_row + 1]
            for entry in range(start, stop):
                dense[np.uint32(right_columns[entry])] = right_values[entry]
        total, largest = np.float32(0), np.float32(0)
        for entry in range(left_starts[left_rows[pair]], left_starts[left_rows[pair] + 1]):
            product = left_values[np.uint32(entry)] * dense[np.uint32(left_columns[np.uint32(entry)])]
            total, largest = total + product, max(largest, product)
        results[0, pair], results[1, pair] = total, largest
    return results


@njit(cache=True, nogil=True)
def _compute_max_dots(
    members: CsrArrays, groups: Array, vectors: CsrArrays, right: CsrArrays, right_rows: Array, width: int
) -> Array:
    member_starts, member_indices, _ = members
    starts, columns, values = vectors
    right_starts, right_columns, right_values = right
    results, dense = np.zeros(len(groups), np.float32), np.zeros(width, np.float32)
    dense_row, start, stop = -1, 0, 0
    for pair, group in enumerate(groups):
        if right_rows[pair] != dense_row:
            for entry in range(start, stop):
                dense[right_columns[entry]] = 0
            dense_row = right_rows[pair]
            start, stop = right_starts[dense_row], right_starts[dense_row + 1]
            for entry in range(start, stop):
                dense[right_columns[entry]] = right_values[entry]
        for member_entry in range(member_starts[group], member_starts[group + 1]):
            member, total = member_indices[member_entry], np.float32(0)
            for entry in range(starts[member], starts[member + 1]):
                total += values[np.uint32(entry)] * dense[np.uint32(columns[np.uint32(entry)])]
            results[pair] = max(results[pair], total)
    return results


@njit(cache=True, nogil=True)
def _match_differences(words: CsrArrays, heads: Array, tails: Array, table: CsrArrays) -> Array:
    starts, columns, _ = words
    table_starts, table_columns, table_values = table
    results = np.full((2, len(heads)), -1, np.float32)
    # The last pair in which each word occurred in the head's label, and in the tail's.
    in_head, in_tail = np.full(len(table_starts), -1), np.full(len(table_starts), -1)
    for pair in range(len(heads)):
        head_entries = range(starts[heads[pair]], starts[heads[pair] + 1])
        tail_entries = range(starts[tails[pair]], starts[tails[pair] + 1])
        for entry in head_entries:
            in_head[columns[entry]] = pair
        for entry in tail_entries:
            in_tail[columns[entry]] = pair
        for tail_entry in tail_entries:
            tail_word, best = columns[tail_entry], np.float32(0)
            if in_head[tail_word] == pair:
                continue
            for head_entry in head_entries:
                head_word = columns[head_entry]
                if in_tail[head_word] == pair:
                    continue
                low, high = table_starts[head_word], table_starts[head_word + 1]
                while low < high:  # Binary search for `tail_word`.
                    middle = (low + high) >> 1
                    if table_columns[middle] == tail_word:
                        best = max(best, table_values[middle])
                        break
                    low, high = (middle + 1, high) if table_columns[middle] < tail_word else (low, middle)
            results[0, pair] = best if results[0, pair] < 0 else min(results[0, pair], best)
            results[1, pair] = max(results[1, pair], best)
    return results


@njit(cache=True, nogil=True, fastmath=True)
def dot_dense_rows(left: Array, left_rows: Array, right: Array, right_rows: Array) -> Array:
    """Like `dot_rows` for dense matrices, without the copies that indexing them would make."""
    results = np.empty(len(left_rows), np.float32)
    for pair in range(len(left_rows)):
        left_row, right_row, total = left[left_rows[pair]], right[right_rows[pair]], np.float32(0)
        for column in range(len(left_row)):
            total += left_row[column] * right_row[column]
        results[pair] = total
    return results
