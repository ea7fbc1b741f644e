"""Representations of entity text: TF-IDF bags of words and sentence encodings."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import torch
from scipy.sparse import csr_array, vstack
from torch import Tensor
from torch.nn.functional import normalize

from kgbf2.errors import ModelError
from kgbf2.graph.normalization import normalize_feature_text
from kgbf2.models.storage import read_table, read_tensors, write_table, write_tensors
from kgbf2.nn.bags import WordBags
from kgbf2.nn.devices import get_fast_dtype
from kgbf2.utils.caching import cached_property
from kgbf2.utils.checksums import compute_directory_digest
from kgbf2.utils.files import write_atomically
from kgbf2.utils.progress import show_progress

_MAX_WORDS = 200_000
_MAX_BAG_SIZE = 48
_MAX_DOCUMENT_FREQUENCY = 0.2
"""In a large graph, a word that occurs in more than this fraction of the entities is a stop word."""
_MAX_SYNONYMS, _MAX_TOKENS = 8, 60
_LEADING_NAME_PATTERN = r"^([^\s,:]+(?: [^\s,:]+){0,4})[,:] (.*)"
"""In graphs without labels, descriptions often have the form "name, definition" or "name: definition"."""

_ENCODING_BATCH_SIZE = 512
_MAX_ENCODER_TOKENS = 64
"""A term's name and the start of its definition identify it. More tokens cost time and add little."""
_PROBE_COUNT = 16
_MAX_ROUNDING_DISTANCE = 0.04
"""An upper bound on the distance between one encoder's unit vectors in bfloat16 and in float32."""


@dataclass(frozen=True)
class SentenceEncoder:
    """A pretrained sentence-transformers model, with a disk cache so that each text is encoded once."""

    name: str
    """A Hugging Face model name or a local directory."""
    cache_directory: Path
    device: torch.device
    expected_digest: str | None = None
    """The result of `compute_digest` when the model that uses this encoder was trained."""

    def encode(self, entities: pl.DataFrame) -> Tensor:
        """Return unit vectors [entity, dim] for the label and description of each of `entities`."""
        text = pl.concat_str(pl.coalesce("label", "id"), "description", separator=": ", ignore_nulls=True)
        texts = entities.select(text=text).with_columns(
            key=pl.col("text").map_elements(_hash_text, pl.Binary)
        )
        cache_path = (
            self.cache_directory / f"{_hash_text(repr([self.compute_digest() or self.name])).hex()}.parquet"
        )
        tables = [pl.read_parquet(cache_path.read_bytes())] if cache_path.exists() else []
        uncached = texts.join(tables[0], "key", "anti") if tables else texts
        uncached = uncached.unique("key").sort(pl.col("text").str.len_bytes(), "key")
        if len(uncached):
            tables.append(uncached.select("key", vector=pl.Series(self._run_model(uncached["text"]).numpy())))
            self.cache_directory.mkdir(exist_ok=True)
            with write_atomically(cache_path) as temporary_path, temporary_path.open("wb") as file:
                pl.concat(tables).write_parquet(file, compression="uncompressed")
        vectors = texts.join(pl.concat(tables), "key", "left", maintain_order="left")["vector"]
        return torch.from_numpy(vectors.to_numpy(writable=True))

    def compute_digest(self) -> str | None:
        """Return a digest of the files of a local encoder, or None if `name` is not a directory."""
        return compute_directory_digest(Path(self.name)) if Path(self.name).is_dir() else None

    def verify_unchanged(self, entities: pl.DataFrame, encodings: Tensor) -> None:
        """Raise `ModelError` unless this is the encoder that gave `encodings` [entity, dim] to `entities`.

        Without an `expected_digest`, it compares the encodings of the first `_PROBE_COUNT` entities.
        """
        if self.expected_digest:
            is_unchanged = self.compute_digest() == self.expected_digest
        else:
            actual, expected = self.encode(entities[:_PROBE_COUNT]), encodings[:_PROBE_COUNT]
            is_unchanged = actual.shape == expected.shape and bool(
                (actual - expected).norm(dim=1).mean() <= _MAX_ROUNDING_DISTANCE
            )
        if not is_unchanged:
            raise ModelError(
                f"The encoder {self.name} was changed or moved after this model was trained, so it cannot "
                "encode new terms for it. Restore the encoder, or train the model again."
            )

    def _run_model(self, texts: pl.Series) -> Tensor:
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError as error:
            raise ModelError(
                f'--encoder needs an optional package ({error}). Run: pip install "sentence-transformers>=5"'
            ) from None
        try:
            model = SentenceTransformer(self.name, device=str(self.device))
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise ModelError(f"The encoder {self.name} cannot be loaded. Check its name. {cause}") from None
        model.to(get_fast_dtype(self.device))
        # A static encoder has no token limit, and does not let one be set.
        if _MAX_ENCODER_TOKENS < (model.max_seq_length or math.inf) < math.inf:
            model.max_seq_length = _MAX_ENCODER_TOKENS
        encodings = []
        with show_progress("Encoding", len(texts)) as advance:
            for start in range(0, len(texts), _ENCODING_BATCH_SIZE):
                batch = texts[start : start + _ENCODING_BATCH_SIZE].to_list()
                vectors = model.encode(batch, convert_to_tensor=True, show_progress_bar=False)
                encodings.append(vectors.float().cpu())
                advance(len(batch))
        return normalize(torch.cat(encodings))


@dataclass(frozen=True)
class TextFeatures:
    """A weighted bag of words for each entity and, with an encoder, a sentence encoding."""

    words: pl.DataFrame
    """The columns `word` and `rarity`, which is its inverse document frequency."""
    matrix: csr_array
    """[entity, word], with rows of norm 1 or 0."""
    encoder: SentenceEncoder | None = None
    encodings: Tensor | None = None
    """[entity, dim]: the encoder's unit vectors."""

    @classmethod
    def from_entities(cls, entities: pl.DataFrame, encoder: SentenceEncoder | None = None) -> "TextFeatures":
        """Build the word list from the words that at least two of `entities` share, and then their bags."""
        entity_words, frequency = _extract_words(entities), pl.col("len")
        words = (
            entity_words.group_by("word")
            .len()
            .filter(frequency > 1, frequency <= max(_MAX_DOCUMENT_FREQUENCY * len(entities), 100))
            .sort("len", "word", descending=[True, False])
            .head(_MAX_WORDS)
            .select("word", rarity=(1 + len(entities) / frequency).log())
        )
        matrix = _build_tfidf_matrix(entity_words, words, len(entities))
        return cls(words, matrix, encoder, encoder.encode(entities) if encoder else None)

    def with_entities(self, entities: pl.DataFrame) -> "TextFeatures":
        """Return a copy with rows appended for `entities`, over the same word list."""
        new_rows = _build_tfidf_matrix(_extract_words(entities), self.words, len(entities))
        matrix = csr_array(vstack([self.matrix, new_rows]))
        if self.encoder is None or self.encodings is None:
            return TextFeatures(self.words, matrix)
        encodings = torch.cat([self.encodings, self.encoder.encode(entities)])
        return TextFeatures(self.words, matrix, self.encoder, encodings)

    @cached_property
    def bags(self) -> WordBags:
        """`matrix` as tensors."""
        starts = torch.from_numpy(self.matrix.indptr.astype(np.int64))
        words = torch.from_numpy(self.matrix.indices.astype(np.int64))
        return WordBags(starts, words, torch.from_numpy(self.matrix.data))

    def save(self, directory: Path) -> None:
        write_table(directory, "words", self.words)
        tensors = {"starts": self.bags.starts, "words": self.bags.words, "weights": self.bags.weights}
        if self.encodings is not None:
            tensors["encodings"] = self.encodings
        write_tensors(directory, "wording", **tensors)

    @classmethod
    def load(cls, directory: Path, encoder: SentenceEncoder | None) -> "TextFeatures":
        words, tensors = read_table(directory, "words"), read_tensors(directory, "wording")
        csr_arrays = tuple(tensors[key].numpy() for key in ("weights", "words", "starts"))
        matrix = csr_array(csr_arrays, shape=(len(tensors["starts"]) - 1, len(words)))
        return cls(words, matrix, encoder, tensors.get("encodings"))


def tokenize_names(entities: pl.DataFrame) -> pl.DataFrame:
    """Return `entity` (the row index), `is_label` and `tokens` for each label and synonym of `entities`.

    A missing label is taken from the start of the description, or from an id that is not a serial number.
    """
    local_id = pl.col("id").str.replace(r"^.*[:/#](.)", "$1")
    label_from_id = pl.when(~local_id.str.contains(r"\d{3}|^0\w")).then(
        local_id.str.replace_all(r"(\p{Ll})(\p{Lu})", "$1 $2")
    )
    label = pl.coalesce("label", pl.col("description").str.extract(_LEADING_NAME_PATTERN, 1), label_from_id)
    rows = entities.lazy().with_row_index("entity")
    labels = rows.select("entity", text=label, is_label=True)
    synonyms = rows.select("entity", text=pl.col("synonyms").list.head(_MAX_SYNONYMS), is_label=False)
    return _tokenize_texts(pl.concat([labels, synonyms.explode("text")]))


def tokenize_descriptions(entities: pl.DataFrame) -> pl.DataFrame:
    """Return `entity` and `tokens` for each description, without a leading name that serves as the label."""
    definition = pl.when(pl.col("label").is_null()).then(
        pl.col("description").str.extract(_LEADING_NAME_PATTERN, 2)
    )
    rows = entities.lazy().with_row_index("entity")
    return _tokenize_texts(rows.select("entity", text=pl.coalesce(definition, "description")))


def _tokenize_texts(rows: pl.LazyFrame) -> pl.DataFrame:
    """Replace the column `text` with `tokens`, and drop the rows that have none."""
    text = normalize_feature_text(pl.col("text"))
    tokens = text.str.extract_all(r"\p{Han}|[\pL\pM\pN--\p{Han}]+").list.head(_MAX_TOKENS)
    return rows.with_columns(tokens=tokens).drop("text").filter(pl.col("tokens").list.len() > 0).collect()


def _extract_words(entities: pl.DataFrame) -> pl.DataFrame:
    """Return `entity`, `word` and `weight`. Labels weigh more than synonyms, and those than descriptions.

    The words are the tokens, the prefixes and suffixes of long tokens (which approximate morphemes), and the
    last word of each label.
    """
    names, token, weight = tokenize_names(entities).lazy(), pl.col("tokens"), pl.col("weight")
    tokens = pl.concat(
        [
            names.select("entity", token, weight=pl.when("is_label").then(2.0).otherwise(1.4)),
            tokenize_descriptions(entities).lazy().with_columns(weight=1.0),
        ],
        how="vertical_relaxed",
    ).explode("tokens")
    long_tokens = tokens.filter(token.str.len_chars() >= 7)
    last_word = token.list.filter(pl.element().str.contains(r"\pL")).list.last()
    words = [
        tokens.select("entity", word=token, weight="weight"),
        long_tokens.select("entity", word=token.str.head(5) + "-", weight=weight * 0.6),
        long_tokens.filter(weight > 1).select("entity", word="-" + token.str.tail(5), weight=weight * 0.5),
        names.filter("is_label").select("entity", word=last_word + "$", weight=1.5).drop_nulls(),
    ]
    return pl.concat(words, how="vertical_relaxed").group_by("entity", "word").agg(weight.max()).collect()


def _build_tfidf_matrix(entity_words: pl.DataFrame, words: pl.DataFrame, entity_count: int) -> csr_array:
    """Return [entity, word]: each entity's `_MAX_BAG_SIZE` largest TF-IDF weights, scaled to norm 1."""
    weight = pl.col("weight")
    entries = (
        entity_words.join(words.with_row_index("column"), "word")
        .select("entity", "column", weight=weight * pl.col("rarity"))
        .sort("entity", "weight", "column", descending=[False, True, False])
        .filter(pl.int_range(pl.len()).over("entity") < _MAX_BAG_SIZE)
        .with_columns(weight / (weight**2).sum().over("entity").sqrt())
    )
    indices = entries["entity"].to_numpy().astype(np.int64), entries["column"].to_numpy().astype(np.int64)
    values = entries["weight"].to_numpy().astype(np.float32)
    return csr_array((values, indices), shape=(entity_count, len(words)))


def _hash_text(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()
