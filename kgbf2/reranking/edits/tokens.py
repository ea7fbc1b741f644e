"""The tokens of each term's label, synonyms and definition, and the terms that those texts mention."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from kgbf2.models.storage import scan_table, write_table
from kgbf2.models.text_features import tokenize_descriptions, tokenize_names
from kgbf2.reranking.features.protocol import Array
from kgbf2.text.english import FUNCTION_WORDS

LABEL, SYNONYM, DEFINITION = range(3)
"""The values of the column `kind`."""

_SUFFIX_PATTERN = (
    r"^(\pL{4,}?)(?:ation|ated|ating|ate|ities|itie|ity|ion|ing|ical|ic|ed|al|ia|ie|ou|ous|e|y)$"
)
_NEXT_WORD_NEGATIONS = ("non", "anti", "pre", "post", "pseudo", "quasi")
_PHRASE_NEGATIONS = ("no", "not", "without", "except", "excluding", "lacking")
"""These negate the rest of a name, and the next word of a definition."""
NEGATION_MARK = "¬"
CONJUNCTIONS, _COPULAS = ("and", "or"), ("is", "are")
_CLASSIFIER_NOUNS = ("kind", "type", "subtype", "form", "class", "group", "family", "variety")
"""In "a kind of wheel", the phrase continues after "of"."""
_PARTICIPLE_PATTERN = r"^(?:\pL{2,}ed|made|found|(?:contain|consist|involv|result|aris|affect|occurr)ing)$"
_MAX_MENTION_LENGTH, _MAX_TERMS_PER_NAME = 8, 4
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_FILE_STEMS = "term_tokens", "term_words", "term_mentions"


@dataclass(frozen=True)
class TermTokens:
    """The tables of the first `entity_count` entities. A model stores them, as they are slow to build."""

    entity_count: int
    tokens: pl.LazyFrame
    words: pl.LazyFrame
    """The results of `_tokenize_entities`. The second has the one sorted column `word`."""
    stored_mentions: pl.LazyFrame | None = None

    @classmethod
    def from_entities(cls, entities: pl.DataFrame) -> Self:
        """`entities` are rows of `ModelMetadata.entities`. Text-only nodes get no tokens."""
        return cls._from_tables(len(entities), *_tokenize_entities(entities))

    def extend(self, entities: pl.DataFrame) -> Self:
        """Return the tables for `entities`, of which the first `entity_count` are not tokenized again."""
        if len(entities) == self.entity_count:
            return self
        old_tokens, old_words = self.tokens.collect(), self.words.collect().to_series()
        new_tokens, new_words = _tokenize_entities(entities[self.entity_count :])
        new_tokens = new_tokens.with_columns(
            pl.col("entity") + self.entity_count, pl.col("text") + old_tokens["text"].max() + 1
        )
        words = pl.concat([old_words, new_words]).unique().sort()
        tokens = pl.concat(
            table.with_columns(word=words.search_sorted(table_words).cast(pl.Int64).gather(table["word"]))
            for table, table_words in ((old_tokens, old_words), (new_tokens, new_words))
        )
        return self._from_tables(len(entities), tokens.rechunk(), words)

    def find_mentions(self) -> pl.DataFrame:
        """Return the stored or the computed result of `_find_mentions`."""
        if self.stored_mentions is not None:
            return self.stored_mentions.collect()
        return _find_mentions(self.tokens.collect(), generate_word_hashes(len(self.words.collect())))

    def save(self, directory: Path) -> None:
        tables: list[pl.DataFrame | pl.LazyFrame] = [self.tokens, self.words, self.find_mentions()]
        for stem, table in zip(_FILE_STEMS, tables, strict=True):
            write_table(directory, stem, table)

    @classmethod
    def load(cls, directory: Path, entity_count: int) -> Self:
        return cls(entity_count, *(scan_table(directory, stem) for stem in _FILE_STEMS))

    @classmethod
    def _from_tables(cls, entity_count: int, tokens: pl.DataFrame, words: pl.Series) -> Self:
        return cls(entity_count, tokens.lazy(), words.to_frame("word").lazy())


def generate_word_hashes(word_count: int) -> Array:
    """Return a random 64-bit number for each word index, which is the same in every call."""
    return np.random.default_rng(0).integers(0, 2**64, word_count, np.uint64)


def _tokenize_entities(entities: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """Return one row per token in text order, and the distinct words, which the column `word` indexes.

    The other columns are `entity`, `kind`, the index of the `text`, the counts of its earlier and later
    tokens, `position` and `remaining`, `is_function_word`, and those of `_add_phrases`.
    """
    token, kind, text = pl.col("tokens"), pl.col("kind"), pl.col("text")
    terms = entities["text_only"].not_().arg_true()
    names = tokenize_names(entities[terms]).select(
        "entity", token, kind=pl.when("is_label").then(LABEL).otherwise(SYNONYM)
    )
    definitions = tokenize_descriptions(entities[terms]).select("entity", token, kind=pl.lit(DEFINITION))
    # In a name, "A" is seldom an article: "A box", "vitamin A".
    is_article = (token == "the") | ((kind == DEFINITION) & token.is_in(["a", "an"]))
    follows_negation = token.is_in(_NEXT_WORD_NEGATIONS + _PHRASE_NEGATIONS).shift(1, fill_value=False)
    last_phrase_negation = pl.when(token.is_in(_PHRASE_NEGATIONS)).then(text).forward_fill().shift(1)
    is_negated = (follows_negation & (text == text.shift(1))) | (
        (kind != DEFINITION) & (last_phrase_negation == text)
    )
    tokens = (
        pl.concat([names, definitions])
        .with_columns(text=pl.int_range(pl.len()))
        .explode("tokens")
        .filter(~is_article)
        .with_columns(is_negated=is_negated.fill_null(False))
    )
    is_function_word = token.is_in(FUNCTION_WORDS) & (token.str.len_bytes() > 1)
    precedes_function_word = is_function_word.shift(-1) & (text == text.shift(-1))
    is_classifier = (kind == DEFINITION) & token.is_in(_CLASSIFIER_NOUNS) & (token.shift(-1) == "of")
    ends_noun_phrase = (token.str.contains(_PARTICIPLE_PATTERN) & precedes_function_word) | is_classifier
    is_boundary = (is_function_word & ~token.is_in(CONJUNCTIONS)) | ends_noun_phrase.fill_null(False)
    tokens = tokens.with_columns(
        is_function_word=is_function_word,
        is_copula=token.is_in(_COPULAS) & (kind == DEFINITION),
        is_boundary=is_boundary,
    )
    stem = token.str.replace(_SUFFIX_PATTERN, "$1")
    stems = (
        tokens.select("tokens", "is_negated")
        .unique()
        .with_columns(stem=pl.when("is_negated").then(NEGATION_MARK + stem).otherwise(stem))
    )
    words = pl.concat([pl.Series([""]), stems["stem"]]).unique().sort()
    stems = stems.with_columns(word=words.search_sorted(stems["stem"]).cast(pl.Int64))
    texts = tokens["text"].to_numpy()
    lengths, indices = np.bincount(texts), np.arange(len(texts))
    stops = lengths.cumsum()[texts]
    tokens = tokens.join(stems, ["tokens", "is_negated"], maintain_order="left").select(
        "kind",
        "word",
        "text",
        pl.col("^is_(function_word|copula|boundary)$"),
        entity=terms.gather(tokens["entity"]).cast(pl.Int64),
        position=indices - stops + lengths[texts],
        remaining=stops - indices - 1,
    )
    return _add_phrases(tokens), words


def _add_phrases(tokens: pl.DataFrame) -> pl.DataFrame:
    """Replace the columns `is_copula` and `is_boundary` of `tokens` with `phrase` and `ends_phrase`.

    `phrase` numbers the runs of tokens between the boundaries of a text. It is −1 for a boundary, and for
    the words "X is" with which a definition of X may start. A boundary is a function word, or a participle
    that ends a noun phrase.
    """
    texts, positions = tokens["text"].to_numpy(), tokens["position"].to_numpy()

    def count_preceding(mask: Array) -> Array:
        """Return [token]: how many earlier tokens of the same text are in `mask`."""
        counts = mask.cumsum() - mask
        return np.asarray(counts - counts[np.arange(len(mask)) - positions])

    keys = tokens["entity"] * (1 << 32) + tokens["word"]
    is_name_word = keys.is_in(keys.filter(tokens["kind"] != DEFINITION).implode()).to_numpy()
    ends_subject = tokens["is_copula"].to_numpy() & (count_preceding(~is_name_word) == 0)
    subject_lengths = np.zeros(texts.max(initial=0) + 1, np.int64)
    subject_lengths[texts[ends_subject]] = positions[ends_subject] + 1
    in_phrase = ~tokens["is_boundary"].to_numpy() & (positions >= subject_lengths[texts])
    ends_phrase = in_phrase & ~(np.roll(in_phrase, -1) & (tokens["remaining"].to_numpy() > 0))
    return tokens.drop("is_copula", "is_boundary").with_columns(
        phrase=np.where(in_phrase, count_preceding(ends_phrase), -1), ends_phrase=ends_phrase
    )


def _find_mentions(tokens: pl.DataFrame, word_hashes: Array) -> pl.DataFrame:
    """Return a row for each occurrence of a name of the term `tail` in a text of another term, `head`.

    `kind` is that of the text, and `is_label` tells whether the name is the label. `position` and
    `remaining` count the words before and after it. `before`, `before_2` and `after` are the adjacent
    words, or −1. `is_maximal` is false if the occurrence is part of a longer one. `phrase` is that of
    its first word, and `ends_phrase` that of its last. Rows are sorted by `head` and `tail`.
    """
    word, position, remaining = pl.col("word"), pl.col("position"), pl.col("remaining")
    tokens = tokens.with_row_index("start").with_columns(
        before=pl.when(position > 0).then(word.shift(1)).otherwise(-1),
        before_2=pl.when(position > 1).then(word.shift(2)).otherwise(-1),
    )
    words = np.append(tokens["word"].to_numpy(), np.zeros(_MAX_MENTION_LENGTH, np.int64))
    hashes, matches = np.zeros(len(tokens), np.uint64), []
    for length in range(1, _MAX_MENTION_LENGTH + 1):
        hashes = hashes * _HASH_MULTIPLIER + word_hashes[words[length - 1 :][: len(tokens)]]
        phrases = tokens.with_columns(
            pl.col("ends_phrase").shift(1 - length),
            hash=hashes,
            after=words[length:][: len(tokens)],
            remaining=remaining - (length - 1),
        )
        names = (
            phrases.filter(position == 0, remaining == 0, pl.col("kind") != DEFINITION)
            .select("hash", tail="entity", is_label=pl.col("kind") == LABEL)
            .filter(pl.col("tail").n_unique().over("hash") <= _MAX_TERMS_PER_NAME)
        )
        occurrences = phrases.join(names, "hash").filter(remaining >= 0)
        matches.append(occurrences.with_columns(stop=pl.col("start") + length))
    start, stop = pl.col("start"), pl.col("stop")
    # A definition may repeat the term's own name, whose parts are then not maximal either. A name is
    # no mention of itself.
    is_self_mention = (pl.col("entity") == pl.col("tail")) & (pl.col("kind") != DEFINITION)
    return (
        pl.concat(matches)
        .filter(~is_self_mention)
        .sort("start", "stop", "tail", "is_label", descending=[False, True, False, False])
        .with_columns(is_maximal=stop > stop.cum_max().shift(1, fill_value=0))
        .with_columns(
            pl.col("is_maximal").any().over(start, stop),
            after=pl.when(remaining > 0).then("after").otherwise(-1),
        )
        .filter(pl.col("entity") != pl.col("tail"))
        .rename({"entity": "head"})
        .drop("hash", "word", "start", "stop", "text", "is_function_word")
        .sort("head", "tail", maintain_order=True)
    )
