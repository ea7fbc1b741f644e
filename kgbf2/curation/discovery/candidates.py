"""Counts the phrases of the corpora, and samples their occurrences.

A candidate is a run of up to `MAX_PHRASE_WORDS` words that has no punctuation and no function word but "of",
and that does not split a known name. The known names are candidates too, as examples to learn from. Two
passes read one corpus part at a time, so memory is bounded by the limits below.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from kgbf2.curation.discovery.abbreviations import find_definitions
from kgbf2.curation.discovery.names import KnownNames
from kgbf2.curation.discovery.words import ALIAS_MARKERS, MAX_PHRASE_WORDS, PADDING, WordIndex
from kgbf2.text.corpus import Corpus, CorpusPart
from kgbf2.text.kernel import Array
from kgbf2.text.tokenizer import OPEN_PARENTHESIS, SENTENCE_END

MAX_CANDIDATES = 200_000
"""Beyond this many candidates, those in the most documents are kept."""
_MAX_COUNTED_PHRASES = 8_000_000
"""Beyond this many distinct phrases, the rarer half is forgotten while counting."""
_MAX_SINGLETON_WORDS = 3
"""A longer phrase needs a second mention or an abbreviation."""
_SAMPLED_MENTIONS = 30
"""The expected number of sampled occurrences of a phrase that has more."""
CONTEXT_COLUMNS = ("before_2", "before_1", "after_1", "after_2")
_COUNT_COLUMNS = ("mentions", "documents", "definitions")


@dataclass(frozen=True)
class Candidates:
    """The candidate phrases of some corpora."""

    rows: pl.DataFrame
    """The `key` of each, its `mentions`, and its numbers of `documents` and abbreviation `definitions`."""
    words: Array
    """[candidate, MAX_PHRASE_WORDS]: the words of `rows`."""
    occurrences: pl.DataFrame
    """A sample of mentions, sorted by `candidate`, the index in `rows`. See `_PartScan.describe_spans`."""
    definitions: pl.DataFrame
    """The long form's `key`, the `short_key`, and the short form's `tokens`, `corpus`, `document` and
    `sentence`, for each definition of an abbreviation."""
    appositions: pl.DataFrame
    """The rows of `_PartScan.find_appositions`."""
    word_counts: Array
    """[word]: the frequency in the corpora."""


def find_candidates(corpora: Sequence[Corpus], word_index: WordIndex, names: KnownNames) -> Candidates:
    """Return the candidates of `corpora`. A short form counts as its long form in the defining document."""
    word_counts, definitions = np.zeros(len(word_index.words), np.int64), []
    counts: list[pl.DataFrame] = []
    for scan in _iter_scans(corpora, word_index, names):
        word_counts += np.bincount(scan.words, minlength=len(word_counts))
        definitions.append(scan.definitions)
        counts.append(scan.count_phrases())
        if sum(map(len, counts)) > _MAX_COUNTED_PHRASES:
            counts = [_select_most_frequent(_sum_counts(counts), _MAX_COUNTED_PHRASES // 2)]
    is_supported = (pl.col("mentions") > 1) | (pl.col("length") <= _MAX_SINGLETON_WORDS)
    rows = _select_most_frequent(_sum_counts(counts).filter(is_supported), MAX_CANDIDATES).drop("length")

    rng, samples, appositions = np.random.default_rng(0), [], []
    for scan in _iter_scans(corpora, word_index, names):
        spans = scan.spans.join(rows.select("key", "mentions"), "key", maintain_order="left")
        is_sampled = rng.random(len(spans)) * spans["mentions"].to_numpy() < _SAMPLED_MENTIONS
        samples.append(scan.describe_spans(spans.filter(is_sampled | spans["is_definition"].to_numpy())))
        appositions.append(scan.find_appositions(spans))
    occurrences = pl.concat(samples)
    long_forms = occurrences.remove("is_short_form").unique("key", keep="first").select("key", "tokens")
    rows = rows.join(long_forms, "key").sort("key")
    occurrences = occurrences.join(
        rows.select("key").with_row_index("candidate"), "key", maintain_order="left"
    )
    return Candidates(
        rows.drop("tokens"),
        word_index.get_token_words(rows["tokens"].to_numpy()),
        occurrences.drop("key").sort("candidate", maintain_order=True),
        pl.concat(definitions),
        pl.concat(appositions),
        word_counts,
    )


def _iter_scans(corpora: Sequence[Corpus], word_index: WordIndex, names: KnownNames) -> Iterator["_PartScan"]:
    name_keys = names.rows["key"].implode()
    for corpus_index, corpus in enumerate(corpora):
        surface_forms = corpus.read_surface_forms().to_list()
        for part in corpus.metadata.parts:
            if part.tokens[0] < part.tokens[1]:
                yield _PartScan(corpus, corpus_index, part, surface_forms, word_index, name_keys)


def _sum_counts(counts: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(counts).group_by("key").agg(pl.col(_COUNT_COLUMNS).sum(), pl.col("length").min())


def _select_most_frequent(counts: pl.DataFrame, limit: int) -> pl.DataFrame:
    """Return `limit` rows of `counts`. Among equal counts, the shorter phrases are kept."""
    return counts.top_k(
        limit, by=["documents", "mentions", "length", "key"], reverse=[False, False, True, False]
    )


class _PartScan:
    """The candidate spans and the abbreviations of one `part` of `corpus`."""

    def __init__(
        self,
        corpus: Corpus,
        corpus_index: int,
        part: CorpusPart,
        surface_forms: list[str],
        word_index: WordIndex,
        name_keys: pl.Series,
    ) -> None:
        token_ids, offset = corpus.read_tokens(part), word_index.token_offsets[corpus_index]
        self._word_index, self._corpus_index = word_index, corpus_index
        self._first_token = part.tokens[0]
        self._tokens = (token_ids + offset).astype(np.int32)
        self.words = word_index.get_token_words(self._tokens)
        is_end = token_ids == SENTENCE_END
        self._sentences = (part.sentences[0] + np.cumsum(is_end) - is_end).astype(np.uint32)
        self._sentence_documents = corpus.read_sentence_spans()[:, 0]
        has_capital = (word_index.tokens["is_acronym"] | word_index.tokens["is_capitalized"]).to_numpy()
        definitions = find_definitions(token_ids, surface_forms, has_capital[offset:])
        self.definitions = self._describe_definitions(definitions)

        spans = self._find_spans(name_keys)
        short_forms = self.definitions.select("document", key="short_key", long_key="key")
        spans = spans.with_columns(document=self._get_documents(spans["start"].to_numpy())).join(
            short_forms.unique(["document", "key"], keep="first"),
            ["document", "key"],
            "left",
            maintain_order="left",
        )
        long_forms = definitions.select(start="long_start", length="long_length", is_definition=True)
        self.spans = spans.join(long_forms, ["start", "length"], "left", maintain_order="left").select(
            "start",
            "length",
            "document",
            pl.col("is_definition").fill_null(False),
            key=pl.coalesce("long_key", "key"),
            is_short_form=pl.col("long_key").is_not_null(),
        )

    def count_phrases(self) -> pl.DataFrame:
        """Return the `key`, the `_COUNT_COLUMNS` and the smallest `length` of each phrase."""
        by_document = self.spans.group_by("key", "document").agg(
            pl.col("length").min().cast(pl.UInt8),
            mentions=pl.len(),
            definitions=pl.col("is_definition").any(),
        )
        return by_document.group_by("key").agg(
            pl.col("mentions").sum(),
            pl.len().alias("documents"),
            pl.col("definitions").sum(),
            pl.col("length").min(),
        )

    def describe_spans(self, spans: pl.DataFrame) -> pl.DataFrame:
        """Return the `key`, location, `tokens`, `CONTEXT_COLUMNS` words and flags of each of `spans`."""
        starts, lengths = spans["start"].to_numpy(), spans["length"].to_numpy()
        ends, last_index = starts + lengths, len(self.words) - 1
        sentences = self._sentences[starts]
        # The last token is a sentence end, so it stands for the positions outside the part.
        indices = np.stack([starts - 2, starts - 1, ends, ends + 1]).clip(-1, last_index)
        is_first_sentence = (
            self._sentence_documents[sentences] != self._sentence_documents[np.maximum(sentences, 1) - 1]
        )
        is_name = np.append(self._is_in_name, False)
        return spans.select("key", "document", "is_short_form").with_columns(
            corpus=pl.lit(self._corpus_index, pl.UInt32),
            sentence=sentences,
            tokens=self._gather_tokens(starts, lengths),
            is_first_sentence=is_first_sentence | (sentences == 0),
            **dict(zip(CONTEXT_COLUMNS, self.words[indices], strict=True)),
            **{f"is_name_{name}": is_name[row] for name, row in zip(CONTEXT_COLUMNS, indices, strict=True)},
        )

    def find_appositions(self, spans: pl.DataFrame) -> pl.DataFrame:
        """Return the `outer_key` and `inner_key` of the `spans` in each "outer (inner)".

        `is_explicit` marks the forms such as "outer, also known as inner". Several outer spans may end at one
        position, and their rows have the same `apposition`.
        """
        words, word_index = self.words, self._word_index
        is_special = np.append(~word_index.tokens["is_word"].to_numpy()[self._tokens], True)
        parentheses = np.flatnonzero(words == OPEN_PARENTHESIS)
        gaps = [
            pl.DataFrame(
                {
                    "end": parentheses,
                    "start": parentheses + 1,
                    "is_explicit": np.zeros(len(parentheses), bool),
                }
            )
        ]
        for marker in word_index.encode_keys(pl.Series(ALIAS_MARKERS)):
            starts = np.flatnonzero(words == marker[0])
            length = np.count_nonzero(marker != PADDING)
            for offset in range(1, length):
                starts = starts[words.take(starts + offset, mode="clip") == marker[offset]]
            ends = starts - is_special[starts - 1]
            gaps.append(
                pl.DataFrame(
                    {"end": ends, "start": starts + length, "is_explicit": np.ones(len(starts), bool)}
                )
            )
        spans = spans.remove("is_short_form").select("key", "start", end=pl.col("start") + pl.col("length"))
        inner = spans.filter(is_special[spans["end"].to_numpy()]).select("start", inner_key="key")
        pairs = pl.concat(gaps).join(inner, "start").join(spans.select("end", outer_key="key"), "end")
        position = pl.col("start") + self._first_token
        return pairs.select(
            "outer_key",
            "inner_key",
            "is_explicit",
            apposition=pl.struct(position, corpus=pl.lit(self._corpus_index)),
        )

    def _find_spans(self, name_keys: pl.Series) -> pl.DataFrame:
        """Return the `start`, `length` and `key` of each candidate span."""
        word_index, tokens = self._word_index, self._tokens
        is_word, can_start, can_end, can_continue, has_content = (
            word_index.tokens[name].to_numpy()[tokens]
            for name in ("is_word", "can_start", "can_end", "can_continue", "has_content")
        )
        starts = np.flatnonzero(can_start)
        keys = np.zeros(len(starts), np.uint64)
        is_valid, is_meaningful = np.ones(len(starts), bool), np.zeros(len(starts), bool)
        name_ends, levels = np.zeros(len(tokens), np.int64), []
        for length in range(1, MAX_PHRASE_WORDS + 1):
            last = starts + length - 1
            keys = keys * word_index.multipliers[self.words[last]] + word_index.hashes[self.words[last]]
            is_valid, is_meaningful = is_valid & can_continue[last], is_meaningful | has_content[last]
            name_starts = starts[pl.Series(keys).is_in(name_keys).to_numpy()]
            name_ends[name_starts] = name_starts + length
            is_span = is_valid & is_meaningful & can_end[last]
            levels.append((starts[is_span], np.full(is_span.sum(), length), keys[is_span]))
            is_active = is_word[last + 1]
            starts, keys, is_valid, is_meaningful = (
                values[is_active] for values in (starts, keys, is_valid, is_meaningful)
            )
        starts, lengths, keys = map(np.concatenate, zip(*levels, strict=True))
        reach = np.append(0, np.maximum.accumulate(name_ends))  # Of the names that start before each token.
        self._is_in_name = reach[1:] > np.arange(len(tokens))
        splits_name = (reach[starts] > starts) | (reach[starts + lengths] > starts + lengths)
        return pl.DataFrame({"start": starts, "length": lengths, "key": keys}).filter(~splits_name)

    def _describe_definitions(self, definitions: pl.DataFrame) -> pl.DataFrame:
        long_tokens, short_tokens = (
            self._gather_tokens(
                definitions[f"{form}_start"].to_numpy(), definitions[f"{form}_length"].to_numpy()
            )
            for form in ("long", "short")
        )
        word_index, starts = self._word_index, definitions["short_start"].to_numpy()
        return pl.DataFrame(
            {
                "key": word_index.compute_keys(word_index.get_token_words(long_tokens)),
                "short_key": word_index.compute_keys(word_index.get_token_words(short_tokens)),
                "tokens": pl.Series(short_tokens, dtype=pl.Array(pl.Int32, MAX_PHRASE_WORDS)),
                "corpus": np.full(len(starts), self._corpus_index, np.uint32),
                "document": self._get_documents(starts),
                "sentence": self._sentences[starts],
            }
        )

    def _get_documents(self, token_indices: Array) -> Array:
        return np.array(self._sentence_documents[self._sentences[token_indices]])

    def _gather_tokens(self, starts: Array, lengths: Array) -> Array:
        """Return [span, MAX_PHRASE_WORDS]: the tokens of each span, followed by `PADDING`."""
        positions = np.arange(MAX_PHRASE_WORDS)
        tokens = self._tokens.take(starts[:, None] + positions, mode="clip")
        return np.where(positions < lengths[:, None], tokens, np.int32(PADDING))
