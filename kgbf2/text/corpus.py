"""Reading and writing a tokenized corpus, which is a directory in the workspace.

corpus.json          the ingest options and the ranges of each part
tokens.u32           the id of every token, in order, for memory mapping
vocabulary.parquet   the surface form (`spelling`) of each token id
sentences.u32        for each `SENTENCE_END` token: the document index, and the character start and end
documents.parquet    the `id` of each document
mentions.parquet     annotated mentions: `part`, the token range from `first` to `after`, and `entity`
citations.parquet    for PubMed, the records of revisions and deletions: see `kgbf2.text.citations`
text/N.parquet       the `text` of the documents of part N
stated/              the tables that the source itself asserts, saved when it is first linked
private/             on a server, the tables with words that it does not get: see `kgbf2.stores.private_words`
"""

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from kgbf2.errors import InputError, StoreError, UsageError
from kgbf2.graph.curies import normalize_entity_ids
from kgbf2.reading.loader import Documents, IngestOptions, Report
from kgbf2.text.citations import CITATIONS, find_superseded_documents, select_superseded, write_citations
from kgbf2.text.kernel import Array
from kgbf2.text.tokenizer import (
    MAX_SENTENCE_WORDS,
    PUNCTUATION,
    SENTENCE_END,
    Tokens,
    TokenVocabulary,
    tokenize_texts,
)
from kgbf2.utils.caching import cached_property
from kgbf2.utils.files import fsync_tree
from kgbf2.utils.threads import DEFAULT_THREAD_COUNT

DEFAULT_MAX_EDGES = 500_000
_MAX_PENDING_BATCHES = 8
_TOKEN_BYTES, _SENTENCE_BYTES = 4, 12
_MENTION_SCHEMA = pl.Schema({"part": pl.Int64, "first": pl.Int64, "after": pl.Int64, "entity": pl.String})


class CorpusPart(msgspec.Struct, frozen=True):
    """One batch of complete documents. The field names are keys in corpus.json."""

    number: int
    documents: tuple[int, int]
    sentences: tuple[int, int]
    tokens: tuple[int, int]
    """`documents`, `sentences` and `tokens` are half-open index ranges in the corpus."""
    annotated: bool
    """Whether the source annotates its mentions, in which case entity names are not matched."""


class CorpusMetadata(msgspec.Struct, frozen=True):
    """The content of corpus.json."""

    window: int
    max_edges: int
    all_words: bool
    parts: list[CorpusPart]
    document_edges: bool = False

    @property
    def token_count(self) -> int:
        return self.parts[-1].tokens[1] if self.parts else 0

    @property
    def sentence_count(self) -> int:
        return self.parts[-1].sentences[1] if self.parts else 0


@dataclass(frozen=True)
class Corpus:
    """Read access to the corpus in the directory `path`."""

    path: Path
    superseded_documents: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """The sorted indices of the documents whose words are masked."""

    @property
    def is_empty(self) -> bool:
        """Whether every document is superseded, or the corpus has only deletion notices."""
        parts = self.metadata.parts
        return not parts or parts[-1].documents[1] == len(self.superseded_documents)

    @cached_property
    def metadata(self) -> CorpusMetadata:
        # The kernels do not check bounds, so a truncated file must be detected here.
        with suppress(OSError, msgspec.DecodeError):
            metadata = msgspec.json.decode((self.path / "corpus.json").read_bytes(), type=CorpusMetadata)
            sizes = [(self.path / name).stat().st_size for name in ("tokens.u32", "sentences.u32")]
            if sizes == [_TOKEN_BYTES * metadata.token_count, _SENTENCE_BYTES * metadata.sentence_count]:
                return metadata
        raise StoreError(f"The corpus in {self.path} is damaged. Remove its source, and ingest it again.")

    def read_tokens(self, part: CorpusPart) -> Array:
        """Return the token ids of `part`. Each word of a superseded document is `PUNCTUATION`."""
        start, end = part.tokens
        tokens = np.fromfile(self.path / "tokens.u32", np.uint32, end - start, offset=_TOKEN_BYTES * start)
        if len(self.superseded_documents) and len(tokens):
            documents = self.read_sentence_spans()[slice(*part.sentences), 0]
            sentence_lengths = np.diff(np.flatnonzero(tokens == SENTENCE_END), prepend=-1)
            is_superseded = np.repeat(np.isin(documents, self.superseded_documents), sentence_lengths)
            tokens[is_superseded & (tokens != SENTENCE_END)] = PUNCTUATION
        return tokens

    def read_surface_forms(self) -> pl.Series:
        """Return the surface form of each token id."""
        return pl.read_parquet(self.path / "vocabulary.parquet")["spelling"]

    def read_sentence_spans(self) -> Array:
        """Return [sentence, 3]: the document index, and the character start and end."""
        return np.memmap(self.path / "sentences.u32", np.uint32, "r").reshape(-1, 3)

    def read_document_ids(self) -> pl.Series:
        """Return the id of each document."""
        return pl.read_parquet(self.path / "documents.parquet")["id"]

    def read_mentions(self) -> pl.DataFrame:
        """Return the mentions that the source annotates."""
        return pl.read_parquet(self.path / "mentions.parquet")

    def compute_text_hashes(self) -> pl.Series:
        """Return a hash of each document's text, which is valid within this process."""
        paths = (self.path / "text" / f"{part.number}.parquet" for part in self.metadata.parts)
        hashes = (pl.read_parquet(path.read_bytes())["text"].hash() for path in paths)
        return pl.concat([pl.Series(dtype=pl.UInt64), *hashes])

    def iter_texts(self, document_ids: pl.Series) -> Iterator[tuple[str, str]]:
        """Yield the id and the text of each of `document_ids`, in corpus order."""
        documents = self.read_document_ids().to_frame().with_row_index()
        requested = documents.filter(pl.col("id").is_in(document_ids.implode()))
        for part in self.metadata.parts:
            rows = requested.filter(pl.col("index").is_between(*part.documents, closed="left"))
            if len(rows):
                texts = pl.read_parquet(self.path / "text" / f"{part.number}.parquet")["text"]
                yield from zip(rows["id"], texts.gather(rows["index"] - part.documents[0]), strict=True)


def open_corpora(directories: Mapping[str, Path]) -> dict[str, Corpus]:
    """Return the corpus in each of `directories`, by source name, with its superseded citations masked."""
    superseded = find_superseded_documents(directories)
    return {
        name: Corpus(directory, superseded.filter(source=name)["document"].sort().to_numpy())
        for name, directory in directories.items()
    }


@dataclass(frozen=True)
class _TokenizedBatch:
    document_count: int
    token_ids: Array
    sentence_spans: Array
    word_count: int
    mentions: pl.DataFrame | None


class CorpusWriter:
    """Writes a corpus to `path`, tokenizing batches on worker threads while the loader reads the next.

    Only the caller's thread writes files, so none can appear after a failed ingest has been cleaned up.
    """

    def __init__(self, path: Path, options: IngestOptions, report: Report) -> None:
        if not 1 <= options.window <= MAX_SENTENCE_WORDS:
            raise UsageError(f"window must be between 1 and {MAX_SENTENCE_WORDS}, got {options.window}.")
        if options.max_text_edges is not None and options.max_text_edges < 0:
            raise UsageError(f"max_text_edges must be at least 0, got {options.max_text_edges}.")
        self._path, self._options, self._report = path, options, report
        self._vocabulary = TokenVocabulary()
        self._executor = ThreadPoolExecutor(DEFAULT_THREAD_COUNT)
        self._pending: list[Future[_TokenizedBatch]] = []
        self._parts: list[CorpusPart] = []
        self._document_ids: list[pl.Series] = []
        self._mentions = [pl.DataFrame(schema=_MENTION_SCHEMA)]
        self._citations = [pl.DataFrame(schema=CITATIONS)]
        self._document_count = 0
        (path / "text").mkdir(parents=True)
        for name in ("tokens.u32", "sentences.u32"):
            (path / name).touch()

    def add_documents(self, documents: Documents) -> None:
        """Append `documents` to the corpus as one part."""
        if documents.citations is not None:
            records = documents.citations.select(CITATIONS.names()).cast(CITATIONS)
            self._citations.append(records.with_columns(pl.col("document") + self._document_count))
            if documents.texts.is_empty():
                return
        self._document_count += len(documents.texts)
        self._pending.append(self._executor.submit(self._tokenize_batch, documents, self._pending[-1:]))
        text_path = self._path / "text" / f"{len(self._document_ids)}.parquet"
        documents.texts.select("text").write_parquet(text_path, compression="lz4", statistics=False)
        self._document_ids.append(documents.texts["id"].cast(pl.String))
        while len(self._pending) > _MAX_PENDING_BATCHES or (self._pending and self._pending[0].done()):
            self._write_batch(self._pending.pop(0).result())

    def finish_corpus(self) -> None:
        """Write the pending batches and the metadata, and flush the directory to disk."""
        for future in self._pending:
            self._write_batch(future.result())
        self._executor.shutdown()
        options, path = self._options, self._path
        citations = pl.concat(self._citations)
        if len(citations):
            write_citations(path, citations, time.time_ns())
        elif not self._parts or not self._parts[-1].tokens[1]:
            raise InputError(options.source or "The corpus", "it has no words", "Check the files.")
        surface_forms = self._vocabulary.get_surface_forms()
        surface_forms.to_frame().write_parquet(path / "vocabulary.parquet", compression="lz4")
        self._build_unique_document_ids(select_superseded(citations)["document"]).write_parquet(
            path / "documents.parquet"
        )
        pl.concat(self._mentions).write_parquet(path / "mentions.parquet")
        metadata = CorpusMetadata(
            window=options.window,
            max_edges=DEFAULT_MAX_EDGES if options.max_text_edges is None else options.max_text_edges,
            all_words=options.all_words,
            parts=self._parts,
            document_edges=options.document_edges,
        )
        (path / "corpus.json").write_bytes(msgspec.json.encode(metadata))
        fsync_tree(path)

    def _tokenize_batch(
        self, documents: Documents, previous: list[Future[_TokenizedBatch]]
    ) -> _TokenizedBatch:
        tokens = tokenize_texts(documents.texts["text"].fill_null(""))
        spans = tokens.get_character_spans(np.flatnonzero(tokens.keys == SENTENCE_END))
        sentence_spans = np.stack(spans, axis=1).astype(np.uint32)
        mentions = None if documents.mentions is None else self._align_mentions(documents.mentions, tokens)
        wait(previous)  # Batches are encoded in order, so that token ids are deterministic.
        token_ids = self._vocabulary.encode_tokens(tokens)
        word_count = int(np.count_nonzero(token_ids > PUNCTUATION))
        return _TokenizedBatch(len(documents.texts), token_ids, sentence_spans, word_count, mentions)

    def _align_mentions(self, mentions: pl.DataFrame, tokens: Tokens) -> pl.DataFrame:
        """Convert the character spans of `mentions` to token ranges."""
        spans = (mentions[column].to_numpy() for column in ("document", "start", "end"))
        starts, ends = tokens.find_token_ranges(*spans)
        entities = normalize_entity_ids(mentions["entity"], self._options.prefix)
        return pl.DataFrame({"first": starts, "after": ends, "entity": entities})

    def _write_batch(self, batch: _TokenizedBatch) -> None:
        previous = self._parts[-1] if self._parts else CorpusPart(-1, (0, 0), (0, 0), (0, 0), False)
        part = CorpusPart(
            number=len(self._parts),
            documents=(previous.documents[1], previous.documents[1] + batch.document_count),
            sentences=(previous.sentences[1], previous.sentences[1] + len(batch.sentence_spans)),
            tokens=(previous.tokens[1], previous.tokens[1] + len(batch.token_ids)),
            annotated=batch.mentions is not None,
        )
        self._parts.append(part)

        batch.sentence_spans[:, 0] += part.documents[0]
        for name, array in (("tokens.u32", batch.token_ids), ("sentences.u32", batch.sentence_spans)):
            with (self._path / name).open("ab") as file:
                file.write(array.data)
        self._report.read.update(
            documents=batch.document_count, sentences=len(batch.sentence_spans), words=batch.word_count
        )

        if batch.mentions is not None:
            mentions = batch.mentions.filter(pl.col("first") < pl.col("after"))
            self._report.skip("mentions that cover no word", len(batch.mentions) - len(mentions))
            mentions = mentions.unique().sort(pl.all()).with_columns(part=pl.lit(part.number, pl.Int64))
            self._mentions.append(mentions.select(_MENTION_SCHEMA.names()))

    def _build_unique_document_ids(self, superseded_documents: pl.Series) -> pl.DataFrame:
        """Rename the second document with an id to `id#2`, and so on, because evidence refers to ids.

        The indices `superseded_documents` are counted last, so that a citation's revision has the plain id.
        """
        document_id, occurrence = pl.col("id"), pl.int_range(1, pl.len() + 1).over("id")
        suffixed_id = pl.format("{}#{}", document_id, occurrence)
        unique_id = pl.when(occurrence == 1).then(document_id).otherwise(suffixed_id)
        rows = pl.concat([pl.Series(dtype=pl.String), *self._document_ids]).to_frame("id").with_row_index()
        rows = rows.sort(pl.col("index").cast(pl.Int64).is_in(superseded_documents.implode()), "index")
        return rows.with_columns(id=unique_id).sort("index").drop("index")
