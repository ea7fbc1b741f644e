"""The words of each term's label, synonyms and definition, as sparse matrices."""

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from kgbf2.graph.vocabulary import IndexArray
from kgbf2.reranking.edits.sparse import (
    binarize,
    build_indicator,
    count_entries,
    normalize_rows,
    scale_columns,
)
from kgbf2.reranking.edits.tokens import (
    CONJUNCTIONS,
    DEFINITION,
    LABEL,
    NEGATION_MARK,
    TermTokens,
    generate_word_hashes,
)
from kgbf2.reranking.features.protocol import Array
from kgbf2.utils.caching import cached_property

_NEGATING_PREFIX_PATTERN = r"^(?:non|un|in|im|ir|a|an|anti|dis|de|pre|post|pseudo)"


class TermTexts:
    """Sparse matrices [entity, word] of stemmed words. A negated word, as in "non-LTR", is another word."""

    def __init__(self, entities: pl.DataFrame, stored: TermTokens | None = None) -> None:
        """`entities` are rows of `ModelMetadata.entities`. `stored` may hold the tokens of the first ones."""
        self.entity_count = len(entities)
        tables = stored.extend(entities) if stored else TermTokens.from_entities(entities)
        self._tokens, self.words = tables.tokens.collect(), tables.words.collect().to_series()
        self._tables = tables
        kinds = self._tokens["kind"].to_numpy()
        self.labels = self._build_word_matrix(kinds == LABEL)
        self.names = self._build_word_matrix(kinds != DEFINITION)
        """The words of the label and the synonyms."""
        self.definitions = self._build_word_matrix(kinds == DEFINITION)
        self.all_words = binarize(self.names + self.definitions)
        self.idf: Array = np.log(1 + len(entities) / (1 + self.names.sum(0)))
        self.weighted_labels = scale_columns(self.labels, self.idf)
        self.label_lengths = count_entries(self.labels)
        self.label_weights: Array = self.weighted_labels.sum(1)
        self.word_hashes = generate_word_hashes(len(self.words))

    @cached_property
    def mentions(self) -> pl.DataFrame:
        """The occurrences of each term's names in the texts of the others. See `TermTokens.find_mentions`."""
        return self._tables.find_mentions()

    @cached_property
    def label_hashes(self) -> Array:
        """[entity]: the sum of the hashes of the label's words, modulo 2⁶⁴.

        The difference of two such sums identifies the words that only one of the two labels has.
        """
        sums = np.append(np.uint64(0), self.word_hashes[self.labels.indices].cumsum())
        return np.asarray(np.diff(sums[self.labels.indptr]))

    @cached_property
    def end_words(self) -> IndexArray:
        """[entity, 3]: the label's first word, last word, and last word before a preposition, or −1."""
        tokens, word = self._tokens.filter(kind=LABEL), pl.col("word")
        prepositions = self.words.is_in(["of", "in", "with", "by", "to", "for", "from"]).arg_true()
        is_before_preposition = word.is_in(prepositions.cast(pl.Int64).implode()).shift(-1, fill_value=True)
        rows = tokens.group_by("entity").agg(
            first=word.first(), last=word.last(), noun=word.filter(is_before_preposition).first()
        )
        end_words = np.full((self.entity_count, 3), -1)
        end_words[rows["entity"].to_numpy()] = rows.drop("entity").to_numpy()
        return end_words

    @cached_property
    def negated_words(self) -> csr_array:
        """[entity, word]: the words that the label negates, by a word such as "non" or by a prefix."""
        words = self.words.to_frame("word").with_row_index("index")
        bases = pl.concat(
            words.select("index", word=pl.col("word").str.extract(f"{prefix}(.{{{length},}})"))
            for prefix, length in ((f"^{NEGATION_MARK}", 1), (_NEGATING_PREFIX_PATTERN, 4))
        ).join(words, "word")
        shape = len(words), len(words)
        negations = build_indicator(bases["index"].to_numpy(), bases["index_right"].to_numpy(), shape)
        return binarize(self.labels @ negations - self.labels)

    @cached_property
    def conjunction_counts(self) -> Array:
        """[entity]: how many of "and" and "or" the label has."""
        return np.asarray(self.labels @ self.words.is_in(CONJUNCTIONS).to_numpy().astype(np.float32))

    @cached_property
    def trigrams(self) -> csr_array:
        """[entity, trigram]: unit TF-IDF vectors of the character trigrams of the label's words."""
        padded = pl.format(" {} ", "word")
        rows = (
            self.words.to_frame("word")
            .with_row_index("index")
            .filter(self.labels.sum(0) > 0)
            .with_columns(word=padded, offset=pl.int_ranges(padded.str.len_chars() - 2))
            .explode("offset")
            .select("index", trigram=pl.col("word").str.slice("offset", 3).rank("dense"))
        )
        indices, trigrams = rows["index"].to_numpy(), rows["trigram"].to_numpy()
        shape = len(self.words), int(trigrams.max(initial=0)) + 1
        return _apply_tfidf(binarize(self.labels @ build_indicator(indices, trigrams, shape)))

    @cached_property
    def genus_words(self) -> csr_array:
        """[entity, word]: the words of the definition's first phrase, which usually names a parent."""
        return self._build_word_matrix(self._select_tokens(kind=DEFINITION, phrase=0))

    @cached_property
    def genus_nouns(self) -> csr_array:
        """[entity, word]: the last word of the definition's first phrase."""
        return self._build_word_matrix(self._select_tokens(kind=DEFINITION, phrase=0, ends_phrase=True))

    @cached_property
    def name_nouns(self) -> csr_array:
        """[entity, word]: the last word of the first phrase of the label and of each synonym."""
        is_name = ~self._select_tokens(kind=DEFINITION)
        return self._build_word_matrix(is_name & self._select_tokens(phrase=0, ends_phrase=True))

    @cached_property
    def name_weights(self) -> tuple[csr_array, csr_array]:
        """The names [entity, name] of each term, and their words' IDF [name, word], scaled to sum to 1."""
        tokens = self._tokens.filter(pl.col("kind") != DEFINITION, ~pl.col("is_function_word"))
        entities, words = tokens["entity"].to_numpy(), tokens["word"].to_numpy()
        names = tokens["text"].rank("dense").to_numpy()
        name_count = int(names.max(initial=0)) + 1
        name_words = build_indicator(names, words, (name_count, len(self.words)))
        return (
            build_indicator(entities, names, (self.entity_count, name_count)),
            normalize_rows(scale_columns(name_words, self.idf), 1),
        )

    @cached_property
    def bigrams(self) -> csr_array:
        """[entity, bigram]: unit TF-IDF vectors of the pairs of adjacent words that several terms have."""
        word, is_inside = pl.col("word"), pl.col("remaining") > 0
        bigram = word * len(self.words) + word.shift(-1, fill_value=0) * is_inside
        rows = self._tokens.select("entity", bigram=bigram.rank("dense"))
        entities, bigrams = rows["entity"].to_numpy(), rows["bigram"].to_numpy()
        matrix = build_indicator(entities, bigrams, (self.entity_count, int(bigrams.max(initial=0)) + 1))
        return _apply_tfidf(matrix[:, np.flatnonzero(matrix.sum(0) > 1)])

    def _select_tokens(self, **values: int) -> Array:
        """Return a mask of the tokens whose columns have `values`."""
        conditions = (pl.col(name) == value for name, value in values.items())
        return self._tokens.select(pl.all_horizontal(conditions)).to_series().to_numpy()

    def _build_word_matrix(self, is_selected: Array) -> csr_array:
        entities, words = (self._tokens[column].to_numpy()[is_selected] for column in ("entity", "word"))
        return build_indicator(entities, words, (self.entity_count, len(self.words)))


def _apply_tfidf(indicator: csr_array) -> csr_array:
    """Return the rows of `indicator` [entity, column], weighted by IDF and scaled to unit norm."""
    idf = np.log(1 + indicator.shape[0] / (1 + indicator.sum(0)))
    return normalize_rows(scale_columns(indicator, idf), 2)
