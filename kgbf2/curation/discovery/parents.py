"""Proposes parents for new terms, from their words and contexts. It needs no trained model."""

from itertools import combinations

import numpy as np
import polars as pl
from scipy.sparse import csr_array, hstack

from kgbf2.curation.discovery.candidates import CONTEXT_COLUMNS, Candidates
from kgbf2.curation.discovery.names import KnownNames
from kgbf2.curation.discovery.taxonomy import Taxonomy
from kgbf2.curation.discovery.words import MAX_PHRASE_WORDS, PADDING, WordIndex, get_last_words
from kgbf2.graph.traversal import get_entries
from kgbf2.text.kernel import Array
from kgbf2.text.lexicon import EXACT

PARENT_COUNT = 3
_NEIGHBOR_COUNT = 10
_CONTEXT_WEIGHT = 0.5
_SUFFIX_LENGTHS = (3, 4, 5, 6, 8)
_MAX_SIMILARITIES = 1 << 23
"""The size of the block of the similarity matrix that is in memory at a time."""
_FEATURE_COUNT = 1 << 20


def propose_parents(
    indices: Array, candidates: Candidates, word_index: WordIndex, names: KnownNames, taxonomy: Taxonomy
) -> pl.DataFrame:
    """Return a `row` of the candidate `indices`, a `parent` and a `priority`, for up to a few parents each.

    A term whose name is the phrase without some modifiers gets 1 for each modifier that it keeps. The parents
    of the most similar names get their fraction of the votes.
    """
    general_names = _find_general_names(candidates.words[indices], word_index, names, taxonomy)
    votes = _vote_by_neighbors(indices, candidates, word_index, names, taxonomy)
    # A voted parent that is not below the best general name is probably the parent of that name.
    best = general_names.sort("priority", "parent").unique("row", keep="last")
    pairs = votes.join(best, "row", suffix="_general")
    is_below = get_entries(
        taxonomy.ancestors, *map(taxonomy.encode_entities, pairs["parent", "parent_general"])
    )
    penalties = pairs.filter(
        ~pl.Series(is_below, dtype=pl.Boolean), pl.col("parent") != pl.col("parent_general")
    ).select("row", "parent", priority=-pl.col("priority") * pl.col("priority_general").clip(0, 0.7))
    return (
        pl.concat([general_names, votes, penalties]).group_by("row", "parent").agg(pl.col("priority").sum())
    )


def _find_general_names(
    words: Array, word_index: WordIndex, names: KnownNames, taxonomy: Taxonomy
) -> pl.DataFrame:
    """Match the subsequences of `words` [phrase, position] that end with the head word against `names`."""
    head_positions = word_index.find_head_positions(words)
    parts = []
    for head in range(MAX_PHRASE_WORDS):
        rows = np.flatnonzero(head_positions == head)
        for size in range(head + 1):
            for modifiers in combinations(range(head), size):
                keys = word_index.compute_keys(words[rows][:, [*modifiers, head]])
                columns = {"row": rows, "key": keys, "head_word": words[rows, head]}
                parts.append(pl.DataFrame(columns).with_columns(size=size))
    matches = pl.concat(parts).join(names.rows.filter(tier=EXACT), "key")
    matches = matches.group_by("row", "entity").agg(pl.col("size").max(), pl.col("head_word").first())

    # Names that end in "leukemia" are below Leukemia, but few that end in "syndrome" are below Syndrome.
    heads = matches.filter(size=0).select("entity", "head_word").unique()
    users = names.rows.select(user="entity", head_word=get_last_words(names.words)).unique()
    pairs = heads.join(users, "head_word").filter(pl.col("user") != pl.col("entity"))
    is_below = get_entries(taxonomy.ancestors, *map(taxonomy.encode_entities, pairs["user", "entity"]))
    fractions = (
        pairs.with_columns(is_below=pl.Series(is_below, dtype=pl.Boolean))
        .group_by("entity", "head_word")
        .agg(fraction=(pl.col("is_below").sum() + 1) / (pl.len() + 1))
    )
    matches = matches.join(fractions, ["entity", "head_word"], "left")
    priority = pl.when(size=0).then(0.7 * pl.col("fraction").fill_null(1)).otherwise(pl.col("size"))
    return matches.select("row", parent="entity", priority=priority)


def _vote_by_neighbors(
    indices: Array, candidates: Candidates, word_index: WordIndex, names: KnownNames, taxonomy: Taxonomy
) -> pl.DataFrame:
    """Let the names that are most similar to each of the candidate `indices` vote for their parents."""
    name_parents = taxonomy.parents[taxonomy.encode_entities(names.rows["entity"])].astype(np.float32)
    has_parent = np.diff(name_parents.indptr) > 0
    name_parents, name_keys = name_parents[has_parent], names.rows["key"].filter(has_parent)
    if name_keys.is_empty() or not len(indices):
        return pl.DataFrame(schema={"row": pl.Int64, "parent": pl.String, "priority": pl.Float64})
    name_indices = name_keys.replace_strict(
        candidates.rows["key"], np.arange(len(candidates.rows)), default=-1
    )
    forms = _encode_forms(np.concatenate([candidates.words[indices], names.words[has_parent]]), word_index)
    contexts = _encode_contexts(np.concatenate([indices, name_indices.to_numpy()]), candidates)
    vectors = hstack([forms, contexts * _CONTEXT_WEIGHT**0.5], format="csr", dtype=np.float32)
    queries, targets = vectors[: len(indices)], vectors[len(indices) :].T.tocsr()

    neighbor_count, batch_size = (
        min(_NEIGHBOR_COUNT, len(name_keys)),
        max(_MAX_SIMILARITIES // len(name_keys), 1),
    )
    parts = []
    for start in range(0, len(indices), batch_size):
        similarities = (queries[start : start + batch_size] @ targets).toarray()
        neighbors = np.argpartition(-similarities, neighbor_count - 1, axis=1)[:, :neighbor_count]
        weights = np.take_along_axis(similarities, neighbors, 1) ** 3
        weights /= weights.sum(1, keepdims=True) + 1e-9
        offsets = np.arange(len(weights) + 1) * neighbor_count
        votes = (
            csr_array((weights.ravel(), neighbors.ravel(), offsets), similarities.shape) @ name_parents
        ).tocoo()
        parents = taxonomy.entity_ids.gather(votes.col)
        parts.append(
            pl.DataFrame(
                {
                    "row": votes.row.astype(np.int64) + start,
                    "parent": parents,
                    "priority": votes.data.astype(float),
                }
            )
        )
    return pl.concat(parts).filter(pl.col("priority") > 0)


def _encode_forms(words: Array, word_index: WordIndex) -> csr_array:
    """Return [phrase, feature]: TF-IDF vectors of the `words`, the last word, its prefix and its suffixes."""
    text, last_words = word_index.words, get_last_words(words)
    rows, positions = np.nonzero(words != PADDING)
    affixes = [text, text.str.head(5), *map(text.str.tail, _SUFFIX_LENGTHS)]
    features = [affix.hash(seed).to_numpy()[last_words] for seed, affix in enumerate(affixes, 1)]
    # The affixes of one word are redundant, so together they weigh about as much as two words.
    weights = np.concatenate([np.ones(len(rows)), np.full(len(affixes) * len(words), 0.5)])
    return _build_tfidf(
        np.concatenate([rows, np.tile(np.arange(len(words)), len(affixes))]),
        np.concatenate([text.hash(0).to_numpy()[words[rows, positions]], *features]),
        weights,
        len(words),
    )


def _encode_contexts(indices: Array, candidates: Candidates) -> csr_array:
    """Return [index, feature]: TF-IDF vectors of the documents and the context words of each candidate."""
    rows = pl.DataFrame({"row": np.arange(len(indices)), "candidate": indices})
    occurrences = rows.join(candidates.occurrences.cast({"candidate": pl.Int64}), "candidate")
    columns = [pl.struct("corpus", "document"), *map(pl.col, CONTEXT_COLUMNS)]
    pairs = pl.concat(
        occurrences.select("row", feature=column.hash(seed)) for seed, column in enumerate(columns)
    )
    pairs = pairs.unique()
    return _build_tfidf(
        pairs["row"].to_numpy(), pairs["feature"].to_numpy(), np.ones(len(pairs)), len(indices)
    )


def _build_tfidf(rows: Array, feature_hashes: Array, weights: Array, row_count: int) -> csr_array:
    """Return the L2-normalized matrix [row_count, feature] of `weights` times the inverse row frequency."""
    columns = (feature_hashes % np.uint64(_FEATURE_COUNT)).astype(np.int64)
    values = weights * np.log(1 + len(np.unique(rows)) / np.bincount(columns)[columns])
    values /= np.sqrt(np.bincount(rows, values**2))[rows]
    return csr_array((values, (rows, columns)), shape=(row_count, _FEATURE_COUNT))
