"""The normalized words of the corpora and of the graph's names, and the keys of phrases.

A phrase's key is a polynomial hash of its normalized words without spaces. Variants in case, number, British
spelling, hyphenation and word segmentation therefore share a key.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from kgbf2.graph.normalization import normalize_duplicate_text, normalize_token
from kgbf2.text.english import FUNCTION_WORDS, generate_singulars
from kgbf2.text.kernel import Array
from kgbf2.text.segmentation import UNSPACED_CHARACTER
from kgbf2.text.tokenizer import PUNCTUATION

MAX_PHRASE_WORDS = 6
PADDING = -1
"""Fills a row of words or tokens up to `MAX_PHRASE_WORDS`."""
ALIAS_MARKERS = [
    f"also {verb}{article}"
    for verb in ("known as", "called", "termed", "named")
    for article in ("", " the", " a", " an")
]
_HASH_BASE = np.uint64(0x9E3779B97F4A7C15)
_MAX_WORD_LENGTH = 60


@dataclass(frozen=True)
class WordIndex:
    """The tokens of all corpora, and the word that each is a form of. Special tokens are words too."""

    tokens: pl.DataFrame
    """For each token: `surface_form`, `word`, and the flags of `_classify_tokens`."""
    token_offsets: Array
    """[corpus]: the row in `tokens` of the corpus's token id 0."""
    words: pl.Series
    lemmas: pl.DataFrame
    """The `word` index of each normalized token `key`."""
    hashes: Array
    multipliers: Array
    """[word + 1]: appending word w, or `PADDING`, to the key k gives `k * multipliers[w] + hashes[w]`."""

    @classmethod
    def from_surface_forms(cls, surface_forms: Sequence[pl.Series], name_words: pl.Series) -> Self:
        """Index the `surface_forms` of each corpus, and `name_words`, which are normalized tokens."""
        surface_form, key = pl.col("surface_form"), pl.col("key")
        tokens = pl.concat(forms.to_frame("surface_form").with_row_index("id") for forms in surface_forms)
        is_special = pl.col("id") <= PUNCTUATION
        tokens = tokens.with_columns(
            key=pl.when(is_special).then(surface_form).otherwise(normalize_token(surface_form))
        )
        keys = (
            pl.concat([tokens["key"], name_words, pl.Series(" ".join(ALIAS_MARKERS).split())])
            .unique(maintain_order=True)
            .to_frame("key")
        )
        singulars = generate_singulars(keys.with_columns(plural=key)).join(
            keys, "key", "semi", maintain_order="left"
        )
        singulars = singulars.unique("plural", keep="first").select(key="plural", singular="key")
        lemmas = keys.join(singulars, "key", "left", maintain_order="left").select(
            key, lemma=normalize_duplicate_text(pl.coalesce("singular", "key")).str.head(_MAX_WORD_LENGTH)
        )
        words = lemmas.select(pl.col("lemma").unique(maintain_order=True)).with_row_index("word")
        lemmas = lemmas.join(words, "lemma", maintain_order="left").select(key, pl.col("word").cast(pl.Int32))
        tokens = tokens.join(lemmas, "key", maintain_order="left").select(
            surface_form, "word", **_classify_tokens(is_special)
        )
        offsets = np.cumsum([0, *map(len, surface_forms[:-1])])
        return cls(tokens, offsets, words["lemma"], lemmas, *_hash_words(words["lemma"]))

    def encode_keys(self, keys: pl.Series) -> Array:
        """Return [key, MAX_PHRASE_WORDS]: the words of `keys`, which are normalized tokens with spaces."""
        columns = [keys.str.split(" ").list.get(index, null_on_oob=True) for index in range(MAX_PHRASE_WORDS)]
        words = pl.concat(columns).replace_strict(
            self.lemmas["key"], self.lemmas["word"], default=PADDING, return_dtype=pl.Int32
        )
        return words.to_numpy().reshape(MAX_PHRASE_WORDS, -1).T

    def get_token_words(self, tokens: Array) -> Array:
        """Return the word of each of `tokens`, of any shape. `PADDING` stays."""
        words: Array = np.append(self.tokens["word"].to_numpy(), np.int32(PADDING))[tokens]
        return words

    def find_head_positions(self, words: Array) -> Array:
        """Return [phrase]: the position in `words` [phrase, position] before the first "of", or the last."""
        is_of = np.append((self.words == "of").to_numpy(), False)[words]
        positions: Array = np.where(is_of.any(1), is_of.argmax(1), (words != PADDING).sum(1)) - 1
        return positions

    def compute_keys(self, words: Array) -> Array:
        """Return [phrase]: the key of each row of `words` [phrase, position]."""
        keys = np.zeros(len(words), np.uint64)
        for column in words.T:
            keys = keys * self.multipliers[column] + self.hashes[column]
        return keys


def get_last_words(words: Array) -> Array:
    """Return [phrase]: the last word before the padding in each row of `words` [phrase, position]."""
    last_words: Array = words[np.arange(len(words)), (words != PADDING).sum(1) - 1]
    return last_words


def _classify_tokens(is_special: pl.Expr) -> dict[str, pl.Expr]:
    """Return flags for where in a phrase a token can be, and whether it has content or capital letters."""
    surface_form, key = pl.col("surface_form"), pl.col("key")
    is_measurement = key.str.contains(r"^\d+[.,]\d|^\d{4,}$")
    is_free = ~is_special & ~key.is_in(FUNCTION_WORDS) & ~is_measurement
    is_designator = surface_form.is_in(["A", "I"])  # As in "vitamin A" and "type I".
    is_acronym = surface_form.str.contains(r".\p{Lu}")
    return {
        "is_word": ~is_special,
        "can_start": is_free,
        "can_end": is_free | is_designator,
        "can_continue": is_free | is_designator | (key == "of"),
        "has_content": is_free & (key.str.contains(rf"\pL{{3}}|{UNSPACED_CHARACTER}{{2}}") | is_acronym),
        "is_acronym": is_acronym,
        "is_capitalized": surface_form.str.contains(r"^\p{Lu}"),
    }


def _hash_words(words: pl.Series) -> tuple[Array, Array]:
    """Return the `hashes` and the `multipliers` of `WordIndex` for `words`."""
    lengths = words.str.len_bytes().to_numpy().astype(np.int64)
    utf8 = np.frombuffer(words.str.join("").item().encode(), np.uint8)
    powers = _HASH_BASE ** np.arange(lengths.max() + 1, dtype=np.uint64)
    ends = np.cumsum(lengths)
    terms = utf8 * powers[np.repeat(ends, lengths) - 1 - np.arange(len(utf8))]
    sums = np.append(np.uint64(0), np.cumsum(terms))
    return np.append(sums[ends] - sums[ends - lengths], np.uint64(0)), np.append(
        powers[lengths], np.uint64(1)
    )
