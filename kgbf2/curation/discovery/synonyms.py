"""Finds the candidates that are variants of a known name, and the abbreviations of known names."""

import numpy as np
import polars as pl

from kgbf2.curation.discovery.candidates import Candidates
from kgbf2.curation.discovery.names import KnownNames
from kgbf2.curation.discovery.taxonomy import Taxonomy
from kgbf2.curation.discovery.words import MAX_PHRASE_WORDS, PADDING, WordIndex
from kgbf2.text.kernel import Array
from kgbf2.text.lexicon import EXACT

_MIN_SUBSTITUTION_TERMS = 2
_MIN_SUBSTITUTION_PRECISION = 0.8
_MAX_NAMES_PER_TEMPLATE = 20
_MIN_ALIAS_SCORE = 0.15
_NUMERALS = {"i": "1", "ii": "2", "iii": "3", "iv": "4", "α": "alpha", "β": "beta", "γ": "gamma"}
_ORTHOGRAPHIC_RULES = {
    "ph": "f",
    r"ae\B": "e",
    "oe": "e",
    "y": "i",
    "k": "c",
    "z": "s",
    "ll": "l",
    "re$": "er",
    "ine$": "in",
}


def find_variants(words: Array, word_index: WordIndex, names: KnownNames) -> pl.Series:
    """Return, for each phrase in `words` [phrase, position], the entity whose name it varies, or null.

    A variant differs in the order of its modifiers, "of", spelling and numerals, or in one word that the
    graph's own synonyms show to be interchangeable, such as "renal" and "kidney".
    """
    is_exact = (names.rows["tier"] == EXACT).to_numpy()
    name_words, entities = names.words[is_exact], names.rows["entity"].filter(is_exact)
    word_hashes = _hash_normalized_forms(word_index.words)

    def hash_bags(phrases: Array) -> Array:
        heads = phrases[np.arange(len(phrases)), word_index.find_head_positions(phrases)]
        hashes: Array = word_hashes[phrases].sum(1) + word_hashes[heads]
        return hashes

    bags = pl.DataFrame({"bag": hash_bags(name_words), "entity": entities}).unique()
    substitutions = _learn_substitutions(name_words, entities, word_index)
    replaced_rows, replaced_words = _apply_substitutions(words, substitutions)[:2]
    matches = [
        pl.DataFrame({"row": rows, "bag": hash_bags(variants)}).join(bags, "bag")
        for rows, variants in ((np.arange(len(words)), words), (replaced_rows, replaced_words))
    ]
    unambiguous = pl.concat(matches).select("row", "entity").unique().filter(pl.col("row").is_unique())
    return pl.Series(np.arange(len(words))).replace_strict(
        unambiguous["row"], unambiguous["entity"], default=None, return_dtype=pl.String
    )


def find_abbreviations(candidates: Candidates, names: KnownNames) -> pl.DataFrame:
    """Return the `short_key`, long form's `key`, `entity` and `score` of each new abbreviation of a name.

    The score grows with the documents that define it so, and falls with those that define it otherwise.
    """
    definitions = candidates.definitions.unique(["key", "short_key", "corpus", "document"])
    counts = definitions.group_by("key", "short_key").agg(count=pl.len())
    count = pl.col("count")
    rows = counts.with_columns(score=count / (count.sum().over("short_key") + 4) * 0.7)
    rows = rows.remove(pl.col("short_key").is_in(names.all_keys.implode())).join(
        names.list_unambiguous(), "key"
    )
    return rows.sort("score", "key", descending=True).unique("short_key", keep="first").drop("count")


def find_expansions(candidates: Candidates, names: KnownNames) -> pl.DataFrame:
    """Return the `key` and `entity` of each long form that the text abbreviates to a known acronym."""
    matches = candidates.definitions.join(names.acronyms, left_on="short_key", right_on="key")
    return matches.select("key", "entity").unique().filter(pl.col("key").is_unique())


def find_aliases(
    candidates: Candidates, scores: Array, names: KnownNames, taxonomy: Taxonomy
) -> pl.DataFrame:
    """Return the `key` and `entity` of each term-like candidate that the text equates with a name.

    `scores` [candidate] are those of `score_candidates`. In "a (b)", b is often an example or a role of a. So
    this form counts only if a is a term without children, and b has it in at least half of its documents.
    """
    scored = candidates.rows.select("key", "documents", score=scores)
    known, pairs = names.list_unambiguous().rename({"key": "name_key"}), candidates.appositions
    matches = pl.concat(
        pairs.rename({side: "key", other: "name_key"})
        .join(known, "name_key")
        .join(scored, "key")
        .select(
            "apposition", "is_explicit", "key", "entity", "documents", "score", is_outer=side == "outer_key"
        )
        for side, other in (("outer_key", "inner_key"), ("inner_key", "outer_key"))
    ).remove(pl.col("key").is_in(names.all_keys.implode()))
    matches = matches.sort("score", "key", "entity", descending=True).unique("apposition", keep="first")
    is_leaf = taxonomy.parents.sum(0)[taxonomy.encode_entities(matches["entity"])] == 0
    matches = matches.filter(
        pl.col("is_explicit") | (~pl.col("is_outer") & pl.Series(is_leaf, dtype=pl.Boolean))
    )
    is_term_like = pl.col("score") >= _MIN_ALIAS_SCORE
    matches = matches.filter(is_term_like | (pl.col("is_explicit") & ~pl.col("is_outer")))
    is_reliable = pl.col("is_explicit").any() | (2 * pl.len() >= pl.col("documents").first())
    aliases = matches.group_by("key", "entity").agg(is_reliable=is_reliable).filter("is_reliable")
    return aliases.filter(pl.col("key").is_unique()).drop("is_reliable")


def _hash_normalized_forms(words: pl.Series) -> Array:
    """Return [word + 1]: a hash that spelling variants share. It is 0 for "of" and for `PADDING`."""
    word = normalized = pl.col("word")
    for pattern, replacement in _ORTHOGRAPHIC_RULES.items():
        normalized = normalized.str.replace_all(pattern, replacement)
    # In a short word, one letter is rarely a matter of spelling.
    normalized = pl.when(word.str.len_chars() > 5).then(normalized).otherwise(word.replace(_NUMERALS))
    hashes = words.to_frame("word").select(pl.when(word != "of").then(normalized.hash()).otherwise(0))
    return np.append(hashes.to_series().to_numpy(), np.uint64(0))


def _learn_substitutions(words: Array, entities: pl.Series, word_index: WordIndex) -> pl.DataFrame:
    """Return each `word` and `substitute` that turn multiword names into other names of the same entity."""
    parts = []
    for position in range(MAX_PHRASE_WORDS):
        rows = np.flatnonzero((words[:, position] != PADDING) & (words[:, 1] != PADDING))
        template = word_index.compute_keys(np.delete(words[rows], position, 1)) + np.uint64(position)
        parts.append(
            pl.DataFrame(
                {"entity": entities.gather(rows), "template": template, "word": words[rows, position]}
            )
        )
    templates = pl.concat(parts).filter(
        pl.len().over("entity", "template").is_between(2, _MAX_NAMES_PER_TEMPLATE)
    )
    pairs = templates.join(templates.rename({"word": "substitute"}), ["entity", "template"])
    groups = pairs.filter(pl.col("word") != pl.col("substitute")).group_by("word", "substitute")
    pairs = groups.agg(term_count=pl.col("entity").n_unique()).filter(
        pl.col("term_count") >= _MIN_SUBSTITUTION_TERMS
    )

    # "X deficiency" and "X disease" may name one term, but they name two different terms more often.
    rows, replaced_words, applied = _apply_substitutions(words, pairs.drop("term_count"))
    known = pl.DataFrame({"key": word_index.compute_keys(words), "other": entities})
    outcomes = applied.with_columns(entity=entities.gather(rows), key=word_index.compute_keys(replaced_words))
    precisions = (
        outcomes.join(known, "key")
        .group_by("word", "substitute")
        .agg(precision=(pl.col("entity") == pl.col("other")).mean())
    )
    return precisions.filter(pl.col("precision") >= _MIN_SUBSTITUTION_PRECISION).drop("precision")


def _apply_substitutions(words: Array, substitutions: pl.DataFrame) -> tuple[Array, Array, pl.DataFrame]:
    """Return the row, the new words and the substitution of each way to replace a word of a multiword row."""
    rows, positions = np.nonzero((words != PADDING) & (words[:, 1:2] != PADDING))
    matches = pl.DataFrame({"row": rows, "position": positions, "word": words[rows, positions]})
    matches = matches.join(substitutions, "word")
    replaced = words[matches["row"].to_numpy()]
    replaced[np.arange(len(matches)), matches["position"].to_numpy()] = matches["substitute"].to_numpy()
    return matches["row"].to_numpy(), replaced, matches.select("word", "substitute")
