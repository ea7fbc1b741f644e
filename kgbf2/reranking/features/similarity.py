"""Similarity between the texts of two entities, as reranker features and as a neighbor search."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import csr_array

from kgbf2.graph.vocabulary import BoolArray, IndexArray
from kgbf2.reranking.features.protocol import Array, StatelessProvider
from kgbf2.utils.jit import njit

CsrArrays = tuple[Array, Array, Array]
"""The `indptr`, `indices` and `data` of a CSR matrix."""

_MAX_POSTINGS = 4000
"""The postings read per entity. Its rarest words, which are the most informative, are read first."""
_MAX_NEIGHBOR_PAIRS, _MIN_NEIGHBORS, _MAX_NEIGHBORS = 1_000_000, 8, 128


class TextSimilarityFeatures(StatelessProvider):
    """Bag-of-words overlap and, if the model has a sentence encoder, the cosine of the encodings."""

    @property
    def feature_names(self) -> Sequence[str]:
        if (text := self.context.metadata.text_features) is None:
            return ()
        word_features = ("word_cosine", "anchor_word_coverage", "candidate_word_coverage")
        return word_features if text.encodings is None else (*word_features, "encoding_cosine")

    def compute_features(self, anchors: IndexArray, relation: int, candidates: IndexArray) -> Array:
        text = self.context.metadata.text_features
        assert text is not None
        bags = text.bags.starts.numpy(), text.bags.words.numpy(), text.bags.weights.numpy()
        overlaps = compute_overlaps(bags, len(text.words), anchors, candidates)
        if text.encodings is None:
            return overlaps
        cosines = torch.bmm(text.encodings[candidates], text.encodings[anchors, :, None])
        return np.concatenate([overlaps, cosines.numpy()], 2)


def to_csr_arrays(matrix: csr_array) -> CsrArrays:
    """Return the arrays of `matrix` with fixed dtypes, so that a kernel is compiled only once."""
    return (
        matrix.indptr.astype(np.int64, copy=False),
        matrix.indices.astype(np.int64, copy=False),
        matrix.data.astype(np.float32, copy=False),
    )


def select_rows(matrix: csr_array, mask: BoolArray) -> csr_array:
    """Return `matrix` with the rows outside `mask` [row] emptied."""
    selected, starts = matrix[mask], np.append(0, np.cumsum(np.diff(matrix.indptr) * mask))
    return csr_array((selected.data, selected.indices, starts), matrix.shape)


def to_unit_tf_idf(matrix: csr_array) -> csr_array:
    """Return the binary `matrix` [entity, attribute] with IDF weights and with rows of unit length."""
    row_sizes, frequencies = np.diff(matrix.indptr), np.bincount(matrix.indices)
    weights = np.log1p(np.count_nonzero(row_sizes) / frequencies[matrix.indices])
    rows = np.repeat(np.arange(len(row_sizes)), row_sizes)
    weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
    return csr_array((weights.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)


def build_neighbor_matrix(vectors: csr_array) -> csr_array:
    """Return [entity, entity]: the dot products of each row of `vectors` with only its nearest other rows."""
    bags, rows = to_csr_arrays(vectors), np.flatnonzero(np.diff(vectors.indptr))
    count = int(np.clip(_MAX_NEIGHBOR_PAIRS // max(len(rows), 1), _MIN_NEIGHBORS, _MAX_NEIGHBORS))
    neighbors = find_nearest_bags(bags, to_csr_arrays(vectors.T.tocsr()), rows, count)
    products = compute_overlaps(bags, vectors.shape[1], rows, neighbors.clip(0))[..., 0]
    cells = np.nonzero(neighbors >= 0)
    return csr_array((products[cells], (rows[cells[0]], neighbors[cells])), (vectors.shape[0],) * 2)


@njit(cache=True, nogil=True)
def compute_overlaps(bags: CsrArrays, word_count: int, anchors: Array, candidates: Array) -> Array:
    """Return [anchor, candidate, 3] for the rows of `bags` [entity, word].

    The three values are the dot product, and the squared norms of the anchor's and of the candidate's row
    over their shared words. For unit rows they are the cosine and the covered fraction of each bag.
    """
    starts, words, weights = bags
    overlaps = np.zeros((len(anchors), candidates.shape[1], 3), np.float32)
    dense_anchor = np.zeros(word_count, np.float32)
    for query, anchor in enumerate(anchors):
        anchor_words = words[starts[anchor] : starts[anchor + 1]]
        dense_anchor[anchor_words] = weights[starts[anchor] : starts[anchor + 1]]
        for column, candidate in enumerate(candidates[query]):
            for entry in range(starts[candidate], starts[candidate + 1]):
                anchor_weight = dense_anchor[words[entry]]
                if anchor_weight > 0:
                    overlaps[query, column, 0] += anchor_weight * weights[entry]
                    overlaps[query, column, 1] += anchor_weight * anchor_weight
                    overlaps[query, column, 2] += weights[entry] * weights[entry]
        dense_anchor[anchor_words] = 0
    return overlaps


@njit(cache=True, nogil=True)
def find_nearest_bags(bags: CsrArrays, inverted_index: CsrArrays, rows: Array, count: int) -> Array:
    """Return [row, count]: the other rows of `bags` with the largest dot products, best first.

    `inverted_index` is the transpose of `bags`. Rows with fewer than `count` neighbors are padded with −1.
    """
    starts, words, weights = bags
    posting_starts, posting_rows, posting_weights = inverted_index
    neighbors = np.full((len(rows), count), -1, np.int64)
    similarities, visited = np.zeros(len(starts), np.float32), np.zeros(_MAX_POSTINGS, np.int64)
    for query, row in enumerate(rows):
        entries = np.arange(starts[row], starts[row + 1])
        frequencies = posting_starts[words[entries] + 1] - posting_starts[words[entries]]
        budget, visited_count = _MAX_POSTINGS, 0
        for entry in entries[np.argsort(frequencies)]:
            start, stop = posting_starts[words[entry]], posting_starts[words[entry] + 1]
            budget -= stop - start
            if budget < 0:
                break
            for posting in range(start, stop):
                other = posting_rows[posting]
                visited[visited_count] = other
                visited_count += similarities[other] == 0 and visited_count < len(visited) - 1
                similarities[other] += weights[entry] * posting_weights[posting]

        # Insertion sort into the top `count`, which also resets `similarities` for the next row.
        top_similarities = np.zeros(count, np.float32)
        for other in visited[: visited_count + 1]:
            rank, similarity = count, similarities[other] * (other != row)
            similarities[other] = 0
            while rank and similarity > top_similarities[rank - 1]:
                rank -= 1
                if rank + 1 < count:
                    top_similarities[rank + 1] = top_similarities[rank]
                    neighbors[query, rank + 1] = neighbors[query, rank]
                top_similarities[rank], neighbors[query, rank] = similarity, other
    return neighbors
