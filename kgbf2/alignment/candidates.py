"""Candidate pairs of terms, found through indexes of names, words, character trigrams and encodings."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
from scipy.sparse import csr_array
from torch import Tensor

from kgbf2.alignment.names import NameIndex
from kgbf2.alignment.substitutions import Substitutions
from kgbf2.alignment.vocabularies import SOURCE, TARGET
from kgbf2.graph.vocabulary import IndexArray
from kgbf2.models.nearest import ApproximateIndex
from kgbf2.nn.ranking import get_query_batch_size
from kgbf2.reranking.edits.sparse import normalize_rows, scale_columns, scale_rows, transpose, truncate_rows
from kgbf2.reranking.features.protocol import Array
from kgbf2.reranking.features.similarity import find_nearest_bags
from kgbf2.utils.threads import DEFAULT_THREAD_COUNT, map_slices_in_threads

PAIR = ("source", "target")
_MAX_HOMONYMS = 40
"""A name that more terms of one vocabulary share, such as "other", identifies none of them."""
_REORDERING_FACTOR = 0.99
_MAX_REPLACEMENTS = 3
_MAX_EXACT_SEARCH_SIZE, _PROBE_COUNT = 2_000_000_000, 16


def find_equal_names(names: pl.DataFrame) -> pl.DataFrame:
    """Return the pairs of terms that share a key in `names`, with the properties of the best such key.

    `name_strength` is the product of the two weights. `is_short_name` marks a single word that is short
    enough to have several senses, and `source_scope` and `target_scope` are the names' scopes.
    """
    names = names.filter(pl.len().over("side", "key") <= _MAX_HOMONYMS)
    pairs = names.filter(side=SOURCE).join(names.filter(side=TARGET), "key")
    order_factor = pl.when(pl.col("text") == pl.col("text_right")).then(1).otherwise(_REORDERING_FACTOR)
    pairs = pairs.select(
        source="term",
        target="term_right",
        name_strength=pl.col("weight") * pl.col("weight_right") * order_factor,
        is_short_name=pl.col("text").str.contains(r"^\S{1,9}$"),
        source_scope="scope",
        target_scope="scope_right",
    )
    pairs = pairs.sort(pairs.columns, descending=[False, False, True, False, False, False])
    return pairs.unique(PAIR, keep="first", maintain_order=True)


def find_similar_names(
    names: NameIndex, substitutions: Substitutions, idf: Array, count: int
) -> pl.DataFrame:
    """Return the pairs of terms of which a name is among the `count` nearest to a name of the other.

    Names are compared by their trigrams, and by their words with weights `idf` [word] and their replacements.
    """
    labels, trigrams = names.texts.labels, names.texts.trigrams
    words = normalize_rows(scale_columns(labels, idf), 2)
    replacements = truncate_rows(substitutions.replacements, _MAX_REPLACEMENTS)
    expanded_words = scale_columns(csr_array(labels + labels @ replacements), idf)
    parts = []
    for query_side, key_side in ((SOURCE, TARGET), (TARGET, SOURCE)):
        queries = np.flatnonzero(names.sides == query_side)
        for query_vectors, key_vectors in ((expanded_words, words), (trigrams, trigrams)):
            keys = scale_rows(key_vectors, names.sides == key_side)
            keys.eliminate_zeros()
            neighbors = _search_sparse(query_vectors, transpose(keys), queries, count)
            rows, columns = np.nonzero(neighbors >= 0)
            parts.append(_to_pairs(names.terms[queries[rows]], names.terms[neighbors[rows, columns]]))
    return pl.concat(parts).unique()


def find_similar_encodings(encodings: Array, sides: IndexArray, count: int) -> pl.DataFrame:
    """Return the pairs of each term and its `count` nearest on the other side, by `encodings` [term, dim]."""
    space, parts = _EncodingSpace(torch.from_numpy(encodings)), []
    for query_side, key_side in ((SOURCE, TARGET), (TARGET, SOURCE)):
        is_key = sides[: len(encodings)] == key_side
        queries, keys = np.flatnonzero(sides == query_side), np.flatnonzero(is_key)
        if len(queries) * len(keys) > _MAX_EXACT_SEARCH_SIZE:
            index = ApproximateIndex(space, is_key)
            index.probe_count = _PROBE_COUNT
            neighbors = index.search(torch.from_numpy(queries), 0, count).numpy()
        else:
            key_vectors = space.vectors[keys].T
            batches = space.vectors[queries].split(get_query_batch_size(len(keys), key_vectors.device))
            nearest = [(batch @ key_vectors).topk(min(count, len(keys))).indices for batch in batches]
            neighbors = keys[torch.cat(nearest).numpy()]
        rows, columns = np.nonzero(neighbors >= 0)
        parts.append(_to_pairs(queries[rows], neighbors[rows, columns]))
    return pl.concat(parts).unique()


@dataclass(frozen=True)
class _EncodingSpace:
    """The `Searchable` form of `vectors` [term, dim]."""

    vectors: Tensor

    def keys(self) -> Tensor:
        return self.vectors

    def queries(self, anchors: Tensor, relation: int) -> Tensor:
        return self.vectors[anchors]


def _search_sparse(vectors: csr_array, index: csr_array, queries: IndexArray, count: int) -> IndexArray:
    """Return [query, count]: the columns of `index` [feature, name] nearest to `vectors[queries]`."""
    bags, postings = ((matrix.indptr, matrix.indices, matrix.data) for matrix in (vectors, index))
    parts = map_slices_in_threads(
        lambda part: find_nearest_bags(bags, postings, queries[part], count),
        len(queries),
        DEFAULT_THREAD_COUNT,
    )
    return np.concatenate(parts)


def _to_pairs(first: IndexArray, second: IndexArray) -> pl.DataFrame:
    """Every source term has a lower index than every target term."""
    return pl.DataFrame({"source": np.minimum(first, second), "target": np.maximum(first, second)})
