"""Edges derived from text: name mentions, similar texts and co-occurrence.

Soft links are never treated as facts. They only add edges for paths to follow, which lets the path features
reach a term that has no facts. Each is a row of (source, edge type, target).
"""

import numpy as np
import polars as pl
import torch

from kgbf2.graph.vocabulary import IndexArray
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.text_features import tokenize_descriptions, tokenize_names
from kgbf2.nn.devices import get_fast_dtype
from kgbf2.nn.ranking import select_top_k
from kgbf2.reranking.features.protocol import Array
from kgbf2.reranking.features.similarity import find_nearest_bags
from kgbf2.utils.threads import map_slices_in_threads

# An edge type is one of these bases plus a rank bucket or a mention type. Saved models store the values.
_SIMILAR_WORDS, _SIMILAR_ENCODING, _CO_OCCURS, _MENTIONS, _MENTIONED_BY = 0, 3, 6, 9, 14
_SAME_NAME, _NAME_SUFFIX, _IN_NAME, _DESCRIPTION_START, _IN_DESCRIPTION = range(5)
_NEIGHBOR_RANK_BUCKETS = np.repeat([0, 1, 2], [1, 3, 8])
_CO_OCCURRENCE_RANK_BUCKETS = np.repeat([0, 1, 2], [2, 8, 30])
_MAX_NAME_TOKENS, _MAX_ENTITIES_PER_NAME = 8, 12


def build_text_links(metadata: ModelMetadata, first_entity: int = 0) -> IndexArray:
    """Return the similarity and mention links [link, 3] with an end of index `first_entity` or higher."""
    if (text := metadata.text_features) is None:
        return np.empty((0, 3), np.int64)
    terms = np.flatnonzero(~metadata.entities["text_only"].to_numpy())
    bags, inverted_index = (
        (matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data)
        for matrix in (text.matrix[terms], text.matrix[terms].T.tocsr())
    )
    # Until the end of this function, entities are indices into `terms`.
    sources = np.flatnonzero(terms >= first_entity)
    neighbor_chunks = map_slices_in_threads(
        lambda rows: find_nearest_bags(bags, inverted_index, sources[rows], len(_NEIGHBOR_RANK_BUCKETS)),
        len(sources),
        torch.get_num_threads(),
    )
    link_groups = [
        _build_neighbor_links(sources, np.concatenate(neighbor_chunks), _SIMILAR_WORDS),
        _build_mention_links(metadata.entities[terms]),
    ]
    if text.encodings is not None:
        neighbors = _find_nearest_encodings(text.encodings[terms], sources)
        link_groups.append(_build_neighbor_links(sources, neighbors, _SIMILAR_ENCODING))
    links = np.concatenate(link_groups)
    links[:, ::2] = terms[links[:, ::2]]
    new_links: IndexArray = links[(links[:, ::2] >= first_entity).any(1)]
    return new_links


def build_co_occurrence_links(pairs: IndexArray, weights: Array) -> IndexArray:
    """Return links [link, 3] from each entity in `pairs` [n, 2] to its partners with the top `weights`."""
    directed_pairs = np.concatenate([pairs, pairs[:, ::-1]])
    sources, targets = directed_pairs[np.lexsort((-np.tile(weights, 2), directed_pairs[:, 0]))].T
    ranks = np.arange(len(sources)) - np.searchsorted(sources, sources)
    is_selected = ranks < len(_CO_OCCURRENCE_RANK_BUCKETS)
    edge_types = _CO_OCCURS + _CO_OCCURRENCE_RANK_BUCKETS[ranks[is_selected]]
    return np.stack([sources[is_selected], edge_types, targets[is_selected]], 1)


def _build_neighbor_links(sources: IndexArray, neighbors: IndexArray, base_type: int) -> IndexArray:
    """Link `sources` to their `neighbors` [source, rank], which are padded with −1."""
    rows, ranks = np.nonzero(neighbors >= 0)
    return np.stack([sources[rows], base_type + _NEIGHBOR_RANK_BUCKETS[ranks], neighbors[rows, ranks]], 1)


def _find_nearest_encodings(encodings: torch.Tensor, rows: IndexArray) -> IndexArray:
    """Return [row, rank]: the other rows of `encodings` with the highest cosine to each of `rows`."""
    encodings = encodings.to(get_fast_dtype(encodings.device))
    neighbor_count = min(len(_NEIGHBOR_RANK_BUCKETS), len(encodings) - 1)
    neighbors = []
    for batch in torch.from_numpy(rows).split(256):
        cosines = encodings[batch] @ encodings.T
        cosines[torch.arange(len(batch)), batch] = -1
        neighbors.append(select_top_k(cosines, neighbor_count)[1])
    return torch.cat(neighbors).numpy()


def _build_mention_links(entities: pl.DataFrame) -> IndexArray:
    """Link each entity, in both directions, to those whose name occurs in its names or description."""
    name_ngrams = _hash_ngrams(tokenize_names(entities))
    description_ngrams = _hash_ngrams(tokenize_descriptions(entities))
    is_suffix = pl.col("tokens_after") == 0
    is_full_name = (pl.col("start") == 0) & is_suffix
    lexicon = (
        name_ngrams.filter(is_full_name)
        .select("ngram", target="entity")
        .unique()
        .filter(pl.len().over("ngram") <= _MAX_ENTITIES_PER_NAME)
    )
    name_type = pl.when(is_full_name).then(_SAME_NAME).when(is_suffix).then(_NAME_SUFFIX).otherwise(_IN_NAME)
    description_type = pl.when(pl.col("start") < 4).then(_DESCRIPTION_START).otherwise(_IN_DESCRIPTION)
    ngrams = [
        name_ngrams.with_columns(mention_type=name_type),
        description_ngrams.with_columns(mention_type=description_type),
    ]
    mentions = (
        pl.concat(ngrams)
        .join(lexicon, "ngram")
        .filter(pl.col("entity") != pl.col("target"))
        # A very frequent name, such as "a" or "in", is a common word rather than a mention.
        .filter(pl.len().over("ngram", "target") <= max(0.02 * len(entities), 50))
        .group_by("entity", "target")
        .agg(pl.col("mention_type").min())
        .select("entity", "mention_type", "target")
        .collect()
        .to_numpy()
        .astype(np.int64)
    )
    return np.concatenate(
        [mentions + np.array([0, _MENTIONS, 0]), mentions[:, ::-1] + np.array([0, _MENTIONED_BY, 0])]
    )


def _hash_ngrams(texts: pl.DataFrame) -> pl.LazyFrame:
    """Return `entity`, `start`, `tokens_after` and the hash `ngram` for each n-gram of `texts["tokens"]`."""
    size = pl.col("tokens").list.len().cast(pl.Int32)
    tokens = texts.select("entity", "tokens", start=pl.int_ranges(size, dtype=pl.Int32), size=size)
    tokens = tokens.explode("tokens", "start")
    token_hashes = ngram_hashes = tokens["tokens"].hash().to_numpy()
    frames = []
    for length in range(1, _MAX_NAME_TOKENS + 1):
        tokens_after = pl.col("size") - pl.col("start") - length
        frames.append(
            tokens.lazy().select("entity", "start", tokens_after=tokens_after, ngram=pl.Series(ngram_hashes))
        )
        ngram_hashes = ngram_hashes * np.uint64(0x9E3779B97F4A7C15) + np.roll(token_hashes, -length)
    return pl.concat(frames).filter(pl.col("tokens_after") >= 0)
