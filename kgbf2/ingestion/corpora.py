"""Maintain the text edges of stored corpora, and read their sentences.

A corpus is linked again whenever the graph's names change, so the order of ingests does not matter, and
whenever another corpus revises or deletes one of its citations.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import msgspec
import polars as pl

from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import TRIPLE, Tables
from kgbf2.graph.source_graph import IS_FACT
from kgbf2.reading.loader import Report
from kgbf2.stores.change import Change, Source
from kgbf2.stores.local import Workspace
from kgbf2.stores.manifest import SourceInfo, compute_digest
from kgbf2.stores.protocol import GraphStore
from kgbf2.stores.revision import apply_change_to_graph
from kgbf2.stores.settings import find_referenced_corpora
from kgbf2.utils.files import fsync_tree, generate_unique_name
from kgbf2.utils.progress import show_progress

SENTENCES = pl.Schema(
    {"source": pl.String, "document": pl.String, "start": pl.Int64, "end": pl.Int64, "sentence": pl.String}
)
_ASSERTED_DIRECTORY = "stated"


def relink_corpora(
    store: GraphStore,
    workspace: Workspace,
    current_graph: Graph,
    change: Change,
    reports: Mapping[str, Report] | None = None,
) -> Change:
    """Return `change` with recomputed text edges for each local corpus whose linking it alters."""
    infos = {name: info for name, info in store.get_manifest().sources.items() if name not in change.remove}
    infos |= {name: source.info for name, source in change.put.items()}
    corpus_directories = get_local_corpora(infos, workspace)
    if not corpus_directories:
        return change

    from kgbf2.text.citations import CITATION_FORMATS, derive_citations, has_citations
    from kgbf2.text.corpus import Corpus, open_corpora
    from kgbf2.text.edges import build_text_tables
    from kgbf2.text.lexicon import Lexicon

    lexicon = Lexicon.from_graph(apply_change_to_graph(current_graph, change))
    sources = dict(change.put)
    for name, directory in corpus_directories.items():
        if CITATION_FORMATS.issuperset(infos[name].format.split("+")) and not has_citations(directory):
            derive_citations(directory, Corpus(directory).read_document_ids(), infos[name].ingested)
    for name, corpus in open_corpora(corpus_directories).items():
        info, report = infos[name], (reports or {}).get(name) or Report()
        if info.lexicon is None:  # The corpus is new, and has not been linked yet.
            _save_asserted_tables(sources[name].tables, corpus.path)
        superseded = corpus.superseded_documents.tolist()
        digest = lexicon.digest + (compute_digest(superseded) if superseded else "")
        if info.lexicon == digest:
            continue
        report.skip("citations that another record revises or deletes", len(superseded))
        tables = Tables.read_directory(corpus.path / _ASSERTED_DIRECTORY)
        if not corpus.is_empty:
            with show_progress(f"Linking {Path(name).name}"):
                text_tables = build_text_tables(corpus, name, lexicon, workspace.scratch_directory, report)
            tables = _add_text_tables(tables, text_tables)
        sources[name] = _build_linked_source(info, tables, digest)
        if not (sources[name].info.facts or corpus.is_empty):
            report.warn(name, "no two of the graph's names meet in it; --all-words counts every word")
    return replace(change, put=sources)


def load_mentions(store: GraphStore, workspace: Workspace, graph: Graph) -> pl.DataFrame | None:
    """Return which documents of the local corpora mention which entities, or None if there is no corpus.

    The columns are `entity`, `document` (an index over all corpora), `weight` (the number of mentions) and
    `is_lead`. The rows are computed anew and stored nowhere, because they are private.
    """
    if not (directories := get_local_corpora(store.get_manifest().sources, workspace)):
        return None
    from kgbf2.text.corpus import open_corpora
    from kgbf2.text.edges import count_mentions
    from kgbf2.text.lexicon import Lexicon

    lexicon, frames, document_count = Lexicon.from_graph(graph), [], 0
    with workspace.lock_for_reading(), show_progress("Counting mentions"):
        for corpus in open_corpora(dict(sorted(directories.items()))).values():
            if not corpus.is_empty:
                rows = count_mentions(corpus, lexicon, workspace.scratch_directory)
                frames.append(rows.with_columns(pl.col("document").cast(pl.Int64) + document_count))
                document_count += corpus.metadata.parts[-1].documents[1]
    return pl.concat(frames) if frames else None


def find_sentences(store: GraphStore, workspace: Workspace, first: str, second: str) -> pl.DataFrame:
    """Return `SENTENCES` rows in which the entity ids `first` and `second` co-occur, from local corpora.

    For an ambiguous word, pass the id of the word, such as `word:bank`.
    """
    head, tail = pl.col("head"), pl.col("tail")
    is_pair = ((head == first) & (tail == second)) | ((head == second) & (tail == first))
    evidence = store.load_graph().scan_evidence().filter(is_pair)
    spans = evidence.select("source", "document", "start", "end").collect()
    corpora = get_local_corpora(store.get_manifest().sources, workspace)
    return read_sentences(workspace, corpora, spans).sort(pl.all())


def read_sentences(workspace: Workspace, corpora: Mapping[str, Path], spans: pl.DataFrame) -> pl.DataFrame:
    """Return a `SENTENCES` row for each unique row of `spans` whose `source` is a key of `corpora`.

    `spans` has the columns `source`, `document`, `start` and `end`.
    """
    spans, rows = spans.drop_nulls().unique(), []
    with workspace.lock_for_reading():
        for name, directory in corpora.items():
            documents = spans.filter(source=name).group_by("document").agg("start", "end")
            if len(documents) and directory.is_dir():
                from kgbf2.text.corpus import Corpus

                offsets = {id: zip(starts, ends, strict=True) for id, starts, ends in documents.rows()}
                for id, text in Corpus(directory).iter_texts(documents["document"]):
                    rows += [(name, id, start, end, text[start:end]) for start, end in offsets[id]]
    return pl.DataFrame(rows, SENTENCES, orient="row")


def delete_unreferenced_corpora(store: GraphStore, workspace: Workspace) -> None:
    """Delete the corpora of removed or replaced sources, and of failed ingests."""
    workspace.delete_unreferenced(workspace.corpora_directory, find_referenced_corpora(store, workspace))


def get_local_corpora(infos: Mapping[str, SourceInfo], workspace: Workspace) -> dict[str, Path]:
    """Map source names to corpus directories. A shared server also lists other workspaces' corpora."""
    paths = {name: workspace.corpora_directory / info.corpus for name, info in infos.items() if info.corpus}
    return {name: path for name, path in paths.items() if path.is_dir()}


def _build_linked_source(info: SourceInfo, tables: Tables, lexicon_digest: str) -> Source:
    info = msgspec.structs.replace(
        info,
        entities=tables.entities.select(pl.len()).collect().item(),
        facts=tables.facts.select(IS_FACT.sum()).collect().item(),
        key=generate_unique_name(),
        lexicon=lexicon_digest,
    )
    return Source(info, tables)


def _save_asserted_tables(tables: Tables, corpus_directory: Path) -> None:
    """Save the tables that the source itself asserts, such as PubTator's relations, for later relinking."""
    directory = corpus_directory / _ASSERTED_DIRECTORY
    directory.mkdir()
    for name, rows in tables.items():
        rows.sink_parquet(directory / f"{name}.parquet")
    fsync_tree(directory)


def _add_text_tables(asserted: Tables, text_tables: Tables) -> Tables:
    """Concatenate both. An asserted entity, relation or fact takes precedence over one from text."""

    def drop_existing(rows: pl.LazyFrame, existing: pl.LazyFrame, *key: str) -> pl.LazyFrame:
        if existing.limit(1).collect().is_empty():
            return rows
        return rows.join(existing, key, "anti").collect().lazy()

    text_tables = replace(
        text_tables,
        entities=drop_existing(text_tables.entities, asserted.entities, "id"),
        relations=drop_existing(text_tables.relations, asserted.relations, "id"),
        facts=drop_existing(text_tables.facts, asserted.facts, *TRIPLE),
    )
    return Tables.concat(asserted, text_tables)
