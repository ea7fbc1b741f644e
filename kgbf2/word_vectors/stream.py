"""The corpora as one memory-mapped stream of token indices, in which a linked phrase is a single token."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

import numpy as np
import polars as pl

from kgbf2.errors import ModelError
from kgbf2.graph.merge import Graph
from kgbf2.graph.normalization import normalize_case, normalize_token
from kgbf2.graph.schema import WORD_PREFIX
from kgbf2.text.corpus import Corpus, CorpusPart
from kgbf2.text.kernel import Array
from kgbf2.text.lexicon import Lexicon, is_stop_word
from kgbf2.text.linking import BOUNDARY, Linker
from kgbf2.text.tokenizer import PUNCTUATION
from kgbf2.utils.threads import map_in_threads

_REMAP_BLOCK_SIZE = 1 << 20


@dataclass(frozen=True)
class TokenStream:
    """The training input of a word model. Documents without tokens are left out."""

    tokens: Array
    """[token]: a row index into `vocabulary`, or −1 for a token below `min_count`."""
    document_starts: Array
    """[document + 1]: offsets into `tokens`."""
    vocabulary: pl.DataFrame
    """`spelling`, `entity` and `count`, by descending count."""
    documents: pl.DataFrame
    """`document` and `source`."""

    @classmethod
    def from_corpora(
        cls, corpora: Mapping[str, Corpus], graph: Graph, scratch_directory: Path, min_count: int
    ) -> "TokenStream":
        """Link `corpora`, keyed by source name, against `graph` and encode them with one vocabulary.

        The tokens are mapped from an unnamed file in `scratch_directory`, which is freed with the stream.
        """
        lexicon = Lexicon.from_graph(graph)
        with TemporaryFile(dir=scratch_directory) as file:
            encoded_corpora = [_EncodedCorpus(corpus, lexicon, file) for corpus in corpora.values()]
            file.flush()
            tokens = np.asarray(np.memmap(file, np.int32, "r+"))
        code_counts = pl.concat(
            encoded.code_counts.with_columns(corpus=index) for index, encoded in enumerate(encoded_corpora)
        )
        code_counts = _add_surface_forms(code_counts, graph)
        vocabulary = _build_vocabulary(code_counts, min_count)

        # Replace each corpus's local codes with vocabulary rows, in place.
        code_rows = code_counts.join(vocabulary.with_row_index("row"), "spelling")
        offset = 0
        for index, encoded in enumerate(encoded_corpora):
            rows, code_to_row = code_rows.filter(corpus=index), np.full(encoded.code_count, -1, np.int32)
            code_to_row[rows["code"].to_numpy()] = rows["row"].to_numpy()
            corpus_tokens = tokens[offset : offset + encoded.document_lengths.sum()]
            offset += len(corpus_tokens)
            for start in range(0, len(corpus_tokens), _REMAP_BLOCK_SIZE):
                block = slice(start, start + _REMAP_BLOCK_SIZE)
                corpus_tokens[block] = code_to_row.take(corpus_tokens[block])

        lengths = np.concatenate([encoded.document_lengths for encoded in encoded_corpora])
        documents = pl.concat(
            pl.DataFrame({"document": corpus.read_document_ids()}).with_columns(source=pl.lit(name))
            for name, corpus in corpora.items()
        )
        document_starts = np.append(0, np.cumsum(lengths[lengths > 0]))
        return cls(tokens, document_starts, vocabulary, documents.filter(lengths > 0))


class _EncodedCorpus:
    """Writes `corpus` to `file` as local codes: token ids for words, shifted node indices for phrases."""

    code_counts: pl.DataFrame
    """The `count` of each pair of a `code` and its linked `node`. `word` is null for a phrase."""
    document_lengths: Array

    def __init__(self, corpus: Corpus, lexicon: Lexicon, file: BinaryIO) -> None:
        self._corpus, self._linker = corpus, Linker(corpus, lexicon)
        nodes = self._linker.nodes
        words = pl.select(normalize_token(pl.lit(corpus.read_surface_forms()))).to_series()
        self._phrase_offset, self.code_count = len(words), len(words) + len(nodes)
        is_name = ~nodes.str.starts_with(WORD_PREFIX) | nodes.is_in(self._linker.senses["node"].implode())
        # The two extra elements are those that BOUNDARY and UNLINKED index.
        self._is_name = np.append(is_name.to_numpy(), [False, False])

        counts, linked, lengths = np.zeros(self.code_count, np.int64), pl.DataFrame(), []
        for codes, part_lengths, part_linked in map_in_threads(self._encode_part, corpus.metadata.parts):
            file.write(codes.data)
            counts += np.bincount(codes, minlength=self.code_count)
            linked = pl.concat([linked, part_linked]).group_by("code", "node").sum()
            lengths.append(part_lengths)
        self.document_lengths = np.concatenate(lengths)
        counts -= np.bincount(linked["code"], linked["count"], self.code_count).astype(np.int64)
        unlinked = pl.DataFrame({"code": np.arange(self.code_count, dtype=np.int32), "count": counts})
        rows = pl.concat([linked, unlinked], how="diagonal").filter(pl.col("count") > 0)
        self.code_counts = rows.with_columns(
            word=words.extend_constant(None, len(nodes)).gather(rows["code"]), node=nodes.gather(rows["node"])
        )

    def _encode_part(self, part: CorpusPart) -> tuple[Array, Array, pl.DataFrame]:
        """Return the codes of `part`, its document lengths, and the counts of linked (`code`, `node`)."""
        tokens = self._corpus.read_tokens(part)
        items, item_starts = self._linker.link_part(part)
        codes, mentions = tokens.take(item_starts).astype(np.int32), np.flatnonzero(self._is_name.take(items))
        # A mention is a phrase if a second word, possibly after punctuation, precedes the next item.
        second_words = item_starts[mentions] + 1
        second_words += tokens[second_words] <= PUNCTUATION
        phrases = mentions if part.annotated else mentions[second_words < item_starts[mentions + 1]]
        codes[phrases] = self._phrase_offset + items[phrases]
        linked = pl.DataFrame({"code": codes[mentions], "node": items[mentions]})
        linked_counts = linked.group_by("code", "node").agg(count=pl.len().cast(pl.Int64))

        sentence_lengths = np.diff(np.flatnonzero(items == BOUNDARY), prepend=-1) - 1
        documents = self._corpus.read_sentence_spans()[slice(*part.sentences), 0] - part.documents[0]
        document_lengths = np.bincount(documents, sentence_lengths, part.documents[1] - part.documents[0])
        return codes[items != BOUNDARY], document_lengths.astype(np.int64), linked_counts


def _add_surface_forms(code_counts: pl.DataFrame, graph: Graph) -> pl.DataFrame:
    """Add `spelling`: the word, or for a phrase its entity's label, or the id if the label is ambiguous."""
    node, label = pl.col("node"), pl.col("label")
    phrases = (
        code_counts.filter(pl.col("word").is_null())
        .select(node.unique())
        .join(graph.entities.select("label", node="id"), "node", "left")
        .with_columns(
            label=pl.when(node.str.starts_with(WORD_PREFIX))
            .then(node.str.strip_prefix(WORD_PREFIX))
            .otherwise(normalize_case(label))
        )
    )
    word_nodes = code_counts.drop_nulls(["word", "node"]).select("word", word_node="node").unique()
    conflicts = phrases.join(word_nodes, left_on="label", right_on="word").filter(node != pl.col("word_node"))
    is_unambiguous = label.is_unique() & ~is_stop_word(label) & ~node.is_in(conflicts["node"].implode())
    phrases = phrases.select(node, phrase=pl.when(is_unambiguous).then(label).otherwise(node))
    return code_counts.join(phrases, "node", "left").with_columns(spelling=pl.coalesce("word", "phrase"))


def _build_vocabulary(code_counts: pl.DataFrame, min_count: int) -> pl.DataFrame:
    """Return the tokens that reach `min_count`, each with the entity of more than half of its occurrences."""
    count = pl.col("count")
    token_counts = code_counts.group_by("spelling").agg(count.sum()).filter(count >= min_count)
    if len(token_counts) < 2:
        condition = f" that occur {min_count:,} times (min_count)" if min_count > 1 else ""
        remedy = "Add more text" + (", or lower it: --set min_count=1" if min_count > 1 else ".")
        raise ModelError(f"The text has fewer than two different words{condition}. {remedy}")
    token_entities = (
        code_counts.filter(~pl.col("node").str.starts_with(WORD_PREFIX))
        .group_by("spelling", entity="node")
        .agg(linked_count=count.sum())
        .join(token_counts, "spelling")
        .filter(2 * pl.col("linked_count") > count)
    )
    return (
        token_counts.join(token_entities.select("spelling", "entity"), "spelling", "left")
        .select("spelling", "entity", "count")
        .sort("count", "spelling", descending=[True, False])
    )
