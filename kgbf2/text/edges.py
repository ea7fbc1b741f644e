"""The edges that a corpus adds to the graph: co-occurrences, word senses and document edges."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from kgbf2.graph.schema import (
    APPEARS_IN,
    CO_OCCURRENCE,
    ENTITIES,
    EVIDENCE,
    FACTS,
    HAS_SENSE,
    RELATIONS,
    WORD_PREFIX,
    Tables,
)
from kgbf2.reading.loader import Report
from kgbf2.text.cooccurrence import select_top_pairs
from kgbf2.text.corpus import Corpus, CorpusPart
from kgbf2.text.kernel import Array, allocate_array
from kgbf2.text.lexicon import Lexicon
from kgbf2.text.linking import BOUNDARY, Linker
from kgbf2.utils.threads import map_in_threads

DOCUMENT_PREFIX = "doc:"


class _LinkedCorpus(NamedTuple):
    items: Array
    """The concatenated linked sequences of all parts."""
    mention_counts: Array
    """[node]"""
    sentence_ends: Array
    """[sentence]: the position of each `BOUNDARY` in `items`."""


def build_text_tables(
    corpus: Corpus, source: str, lexicon: Lexicon, scratch_directory: Path, report: Report
) -> Tables:
    """Link `corpus` against `lexicon` and return its edges, their evidence and their `text_only` entities."""
    linker, metadata = Linker(corpus, lexicon), corpus.metadata
    linked = _link_corpus(corpus, linker, scratch_directory)
    word_count = len(linked.items) - len(linked.sentence_ends)
    pairs, pair_count = select_top_pairs(
        linked.items, linked.mention_counts, word_count, metadata.window, metadata.max_edges
    )
    limit = f"--max-text-edges {metadata.max_edges}"
    report.read["mentions"] = int(linked.mention_counts.sum())
    report.skip(f"weaker pairs of the text, past {limit}", pair_count - len(pairs))

    nodes = linker.nodes.gather(pl.concat([pairs["head"], pairs["tail"]]).unique())
    endpoints = [pl.lit(linker.nodes.gather(pairs[column])) for column in ("head", "tail")]
    pair_edges = pl.select(
        head=pl.min_horizontal(endpoints), tail=pl.max_horizontal(endpoints), relation=pl.lit(CO_OCCURRENCE)
    )
    document_edges = pl.DataFrame(schema={"head": pl.String, "tail": pl.String, "weight": pl.Float64})
    if metadata.document_edges:
        selected, edge_count = _select_document_edges(corpus, linked)
        report.skip(f"weaker links to documents, past {limit}", edge_count - len(selected))
        documents = _build_document_node_ids(corpus.read_document_ids().gather(selected["document"]), source)
        heads = linker.nodes.gather(selected["node"])
        document_edges = selected.select(head=heads, tail=documents, weight="weight")
        nodes = pl.concat([nodes, heads.unique(), documents.unique()])
    sense_edges = (
        linker.senses.filter(pl.col("node").is_in(nodes.implode()))
        .explode("entities")
        .select(head="node", tail="entities", relation=pl.lit(HAS_SENSE), weight=1.0)
        .unique()
    )
    edge_tables = [
        pair_edges.with_columns(pairs["weight"]),
        sense_edges,
        document_edges.with_columns(relation=pl.lit(APPEARS_IN)),
    ]
    facts = pl.concat(edge_tables, how="diagonal").with_columns(against=0.0)

    node_id = pl.col("id")
    label = pl.when(node_id.str.starts_with(WORD_PREFIX)).then(node_id.str.strip_prefix(WORD_PREFIX))
    entities = pl.LazyFrame({"id": pl.concat([nodes, sense_edges["tail"]]).unique()})
    relations = RELATIONS.from_columns(
        id=[CO_OCCURRENCE, HAS_SENSE, APPEARS_IN], symmetric=[True, False, False], text=[True] * 3
    )
    return Tables(
        entities=ENTITIES.conform_frame(entities.with_columns(label=label, text_only=True)),
        relations=relations.filter(pl.col("id").is_in(facts["relation"].unique().implode())),
        facts=FACTS.conform_frame(facts.lazy()),
        evidence=_build_evidence(corpus, pair_edges, pairs, linked.sentence_ends),
    )


def count_mentions(corpus: Corpus, lexicon: Lexicon, scratch_directory: Path) -> pl.DataFrame:
    """Return the rows of `_select_document_edges` for `corpus`, with the `entity` id instead of `node`."""
    linker = Linker(corpus, lexicon)
    rows, _ = _select_document_edges(corpus, _link_corpus(corpus, linker, scratch_directory))
    return rows.with_columns(entity=linker.nodes.gather(rows["node"])).drop("node")


def _link_corpus(corpus: Corpus, linker: Linker, scratch_directory: Path) -> _LinkedCorpus:
    def link_and_count(part: CorpusPart) -> _LinkedCorpus:
        items, _ = linker.link_part(part)
        # Shifted, because BOUNDARY and UNLINKED are negative.
        counts = np.bincount(items - BOUNDARY, minlength=len(linker.nodes) - BOUNDARY)
        return _LinkedCorpus(items, counts[-BOUNDARY:], np.flatnonzero(items == BOUNDARY))

    capacity = corpus.metadata.token_count + len(corpus.read_mentions())
    items = allocate_array(capacity, np.int32, scratch_directory)
    mention_counts, sentence_ends, size = np.zeros(len(linker.nodes), np.int64), [], 0
    for linked_part in map_in_threads(link_and_count, corpus.metadata.parts):
        items[size : size + len(linked_part.items)] = linked_part.items
        mention_counts += linked_part.mention_counts
        sentence_ends.append(linked_part.sentence_ends + size)
        size += len(linked_part.items)
    return _LinkedCorpus(items[:size], mention_counts, np.concatenate(sentence_ends))


def _select_document_edges(corpus: Corpus, linked: _LinkedCorpus) -> tuple[pl.DataFrame, int]:
    """Return the `max_edges` best (`node`, `document`) rows by TF-IDF, and the count of all such rows.

    The `weight` of a row is the number of mentions of the node in the document, and `is_lead` says whether
    one of them is in its first sentence.
    """
    inverse_frequencies = np.log1p(len(linked.items) / linked.mention_counts.clip(1))
    score = (1 + pl.col("weight").log()) * pl.lit(pl.Series(inverse_frequencies)).gather("node")
    max_edges = corpus.metadata.max_edges
    selected, edge_count, start = pl.DataFrame(), 0, 0
    for part in corpus.metadata.parts:
        sentences = slice(*part.sentences)
        sentence_lengths = np.diff(linked.sentence_ends[sentences], prepend=start - 1)
        sentence_documents = corpus.read_sentence_spans()[sentences, 0]
        documents = np.repeat(sentence_documents, sentence_lengths)
        is_lead = np.repeat(np.diff(sentence_documents, prepend=-1) != 0, sentence_lengths)
        nodes = linked.items[start : start + len(documents)]
        start += len(documents)
        mentions = pl.DataFrame({"node": nodes, "document": documents, "is_lead": is_lead})
        edges = (
            mentions.filter(pl.col("node") >= 0)
            .group_by("node", "document")
            .agg(pl.col("is_lead").any(), weight=pl.len().cast(pl.Float64))
        )
        selected, edge_count = pl.concat([selected, edges]), edge_count + len(edges)
        if len(selected) > max_edges:
            selected = selected.top_k(max_edges, by=[score, "document", "node"])
    return selected, edge_count


def _build_document_node_ids(document_ids: pl.Series, source: str) -> pl.Series:
    """Return node ids for `document_ids`. A PubMed id is global, and any other gets a hash of `source`.

    >>> _build_document_node_ids(pl.Series(["PMID:7", "7"]), "notes").to_list()
    ['doc:PMID:7', 'doc:7@fcc5c49e']
    """
    document_id = pl.lit(document_ids)
    source_hash = hashlib.blake2b(source.encode(errors="replace"), digest_size=4).hexdigest()
    is_pubmed_id = document_id.str.contains(r"^PMID:\d+$")
    unique_id = pl.when(is_pubmed_id).then(document_id).otherwise(document_id + f"@{source_hash}")
    return pl.select(DOCUMENT_PREFIX + unique_id).to_series()


def _build_evidence(
    corpus: Corpus, edges: pl.DataFrame, pairs: pl.DataFrame, sentence_ends: Array
) -> pl.LazyFrame:
    """Return evidence rows for the first and the last sentence in which each of `pairs` co-occurs."""
    boundaries = pl.Series(sentence_ends)
    first, last = (boundaries.search_sorted(pairs[column]).to_numpy() for column in ("first", "last"))
    documents, starts, ends = corpus.read_sentence_spans()[np.concatenate([first, last[last != first]])].T
    rows = pl.concat([edges, edges.filter(last != first)])
    rows = rows.with_columns(document=corpus.read_document_ids().gather(documents), start=starts, end=ends)
    return EVIDENCE.conform_frame(rows.lazy())
