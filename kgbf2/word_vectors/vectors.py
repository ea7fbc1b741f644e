"""Trained word and document vectors: storage, lookup by name, and nearest-neighbor search."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from kgbf2.errors import ModelError, UnknownNameError, UsageError
from kgbf2.graph.lookup import NameResolver
from kgbf2.graph.normalization import normalize_token
from kgbf2.text.kernel import Array
from kgbf2.utils.caching import cached_property

_DOCUMENT_SCHEMA = pl.Schema({"document": pl.String, "source": pl.String})
_FILE_STEMS = ("tokens", "documents")
_SEARCH_BATCH_SIZE = 1 << 14


@dataclass(frozen=True)
class WordVectors:
    """The result of a word model, stored as Parquet tables and memory-mappable `.npy` matrices."""

    tokens: pl.DataFrame
    """`spelling`, `entity` and `count`, by descending count. Several tokens can denote one entity."""
    matrix: Array
    """[token, dim]"""
    documents: pl.DataFrame
    """`document` and `source`."""
    document_matrix: Array
    """[document, dim]"""

    @classmethod
    def from_matrix(cls, names: pl.Series, matrix: Array) -> "WordVectors":
        """Wrap external vectors, which have `names` but no entities, counts or documents."""
        tokens = names.to_frame("spelling").with_columns(
            entity=pl.lit(None, pl.String), count=pl.lit(None, pl.Int64)
        )
        return cls(tokens, matrix, _DOCUMENT_SCHEMA.to_frame(), matrix[:0])

    def find_rows(self, names: pl.Series) -> pl.Series:
        """Return the row of each of `names`, or null. An exact match is preferred to a normalized one."""
        queries = names.cast(pl.String).to_frame("spelling")
        tokens = self.tokens.select("spelling").with_row_index("row")
        exact_rows = queries.join(tokens, "spelling", "left", maintain_order="left")["row"]
        return exact_rows.fill_null(self.find_normalized_rows(names))

    def find_normalized_rows(self, names: pl.Series) -> pl.Series:
        """Return the first row that matches each of `names`, ignoring case and separators, or null."""
        queries = names.cast(pl.String).to_frame("name").select(key=_build_lookup_key(pl.col("name")))
        rows = queries.join(self._rows_by_key, "key", "left", maintain_order="left")["row"]
        if not rows.has_nulls():
            return rows
        # Lowercase alone does not match Irak to ırak, or STRASSE to straße.
        queries = queries.select(pl.col("key").str.to_uppercase())
        return rows.fill_null(
            queries.join(self._rows_by_uppercase, "key", "left", maintain_order="left")["row"]
        )

    def get_entity_vectors(self, entities: pl.DataFrame | None = None) -> tuple[pl.Series, Array]:
        """Return entity ids and vectors [entity, dim], each the count-weighted mean of the entity's tokens.

        `entities` (`id` and `label`) restricts the result. One without a token is looked up by id or label.
        """
        members = self.tokens.with_row_index("row").drop_nulls("entity").select("entity", "row", "count")
        if entities is not None:
            members = members.filter(pl.col("entity").is_in(entities["id"].implode()))
            unlinked = entities.filter(~pl.col("id").is_in(members["entity"].implode()))
            rows = self.find_rows(unlinked["id"]).fill_null(self.find_rows(unlinked["label"]))
            matches = pl.DataFrame({"entity": unlinked["id"], "row": rows}).drop_nulls()
            members = pl.concat([members, matches.with_columns(count=pl.lit(1, pl.Int64))])
        members = members.sort("entity", "row").with_columns(
            weight=pl.col("count") / pl.col("count").sum().over("entity"),
            is_first=pl.col("entity").is_first_distinct(),
        )
        weights = members["weight"].to_numpy()[:, None].astype(np.float32)
        group_starts = members["is_first"].arg_true().to_numpy()
        vectors = np.add.reduceat(self.matrix[members["row"].to_numpy()] * weights, group_starts)
        return members.filter("is_first")["entity"], vectors

    def save(self, directory: Path) -> None:
        tables, matrices = (self.tokens, self.documents), (self.matrix, self.document_matrix)
        for stem, table, matrix in zip(_FILE_STEMS, tables, matrices, strict=True):
            with (directory / f"{stem}.parquet").open("wb") as file:
                table.write_parquet(file, compression_level=1)
            with (directory / f"{stem}.npy").open("wb") as file:
                np.lib.format.write_array_header_1_0(
                    file, {"descr": matrix.dtype.str, "fortran_order": False, "shape": matrix.shape}
                )
                # np.save would write a non-contiguous matrix one element at a time.
                file.writelines(block.tobytes() for block in np.array_split(matrix, len(matrix) // 4096 + 1))

    @classmethod
    def load(cls, directory: Path) -> "WordVectors":
        try:
            tokens, documents = (
                pl.read_parquet((directory / f"{stem}.parquet").read_bytes()) for stem in _FILE_STEMS
            )
            matrix, document_matrix = (
                np.asarray(np.load(directory / f"{stem}.npy", "r")) for stem in _FILE_STEMS
            )
        except (OSError, ValueError, EOFError, pl.exceptions.PolarsError):
            raise ModelError(f"A file in {directory} is missing or damaged. Train the model again.") from None
        return cls(tokens, matrix, documents, document_matrix)

    @cached_property
    def _rows_by_key(self) -> pl.DataFrame:
        keys = self.tokens.select(key=_build_lookup_key(pl.col("spelling"))).with_row_index("row")
        return keys.filter(pl.col("key").is_first_distinct())

    @cached_property
    def _rows_by_uppercase(self) -> pl.DataFrame:
        keys = self._rows_by_key.with_columns(pl.col("key").str.to_uppercase())
        return keys.filter(pl.col("key").is_first_distinct())


@dataclass(frozen=True)
class WordSearch:
    """Cosine search in `vectors`. A term is a token, or the id, label or synonym of an entity."""

    vectors: WordVectors
    lookup: Callable[[], NameResolver]
    """Returns the graph's name resolver. It is called only for a term that is not a token."""

    def find_similar_words(self, term: str, top: int) -> pl.DataFrame:
        """Return the `top` tokens nearest to `term`."""
        return self._search_words([term], [1], top)

    def solve_analogy(self, a: str, b: str, c: str, top: int) -> pl.DataFrame:
        """Return the `top` tokens nearest to b − a + c."""
        return self._search_words([a, b, c], [-1, 1, 1], top)

    def find_similar_documents(self, term: str, top: int) -> pl.DataFrame:
        """Return the `top` documents nearest to the document with the id `term`, or else to that word."""
        documents, matrix = self.vectors.documents, self.vectors.document_matrix
        query_rows = (documents["document"] == term).arg_true().to_numpy()[:1]
        query = matrix[query_rows[0]] if len(query_rows) else self._embed_term(term, "document or word")[0]
        return _rank_by_cosine(documents, matrix, query, query_rows, top)

    def _search_words(self, terms: list[str], signs: list[int], top: int) -> pl.DataFrame:
        vectors, rows = zip(*(self._embed_term(term, "word") for term in terms), strict=True)
        query = np.array(signs, np.float32) @ normalize_vectors(np.stack(vectors))
        words = self.vectors.tokens.select(word="spelling", entity="entity")
        return _rank_by_cosine(words, self.vectors.matrix, query, np.concatenate(rows), top)

    def _embed_term(self, term: str, description: str) -> tuple[Array, Array]:
        """Return the vector [dim] of `term`, and the token rows that it is computed from."""
        tokens, matrix, names = self.vectors.tokens, self.vectors.matrix, pl.Series([term])
        if (row := self.vectors.find_rows(names)[0]) is not None:
            return matrix[row], np.array([row])
        entity = term if term in tokens["entity"] else self.lookup().resolve_entities(names)[0]
        if entity is None:
            raise UnknownNameError.among(description, term, tokens["spelling"])
        rows = (tokens["entity"] == entity).arg_true().to_numpy()
        if not len(rows):
            raise UnknownNameError(
                f"{entity} has no vector in this model: the text mentions it too rarely, or never. "
                "Try a word of its name."
            )
        return tokens["count"].gather(rows).to_numpy().astype(np.float32) @ matrix[rows], rows


def normalize_vectors(vectors: Array) -> Array:
    """Scale `vectors` [..., dim] to unit length. Zero vectors stay zero."""
    normalized: Array = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-30)
    return normalized


def _build_lookup_key(name: pl.Expr) -> pl.Expr:
    return normalize_token(name).str.replace_all(r"[\s_-]+", " ").str.strip_chars()


def _rank_by_cosine(
    items: pl.DataFrame, matrix: Array, query: Array, excluded_rows: Array, top: int
) -> pl.DataFrame:
    """Return the `top` `items` whose row of `matrix` is nearest to `query`, with `similarity` and `rank`."""
    if top < 1:
        raise UsageError(f"--top must be at least 1, got {top}.")
    blocks = np.array_split(matrix, len(matrix) // _SEARCH_BATCH_SIZE + 1)
    query = normalize_vectors(query)
    cosines = np.concatenate([normalize_vectors(block) @ query for block in blocks]).astype(np.float64)
    cosines[excluded_rows] = np.nan
    rows = items.with_columns(similarity=cosines).drop_nans("similarity")
    rows = rows.sort("similarity", descending=True, maintain_order=True).head(min(top, len(rows)))
    return rows.with_columns(rank=pl.int_range(1, len(rows) + 1))
