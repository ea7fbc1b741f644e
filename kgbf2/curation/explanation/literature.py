"""Evidence from text: the sentences and articles that mention both entities of a link."""

import re
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
from msgspec.structs import replace

from kgbf2.curation.explanation.index import SortedTable
from kgbf2.curation.explanation.records import EvidencePath, EvidenceSentence, LabeledFact, LinkSupport
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import HAS_SENSE
from kgbf2.ingestion.corpora import read_sentences
from kgbf2.stores.local import Workspace

_MAX_SENTENCES = 5
_MAX_PMIDS, _MAX_PMIDS_PER_LINK = 20, 5
_MAX_PRELOADED_ROWS = 10_000_000
"""A larger evidence table stays compressed, and is scanned for each query."""
_PMID_PATTERN = re.compile(r"PMID:([0-9]+)")
_SPAN_COLUMNS = ["source", "document", "start", "end"]


class LiteratureIndex:
    """Looks up the evidence table of `graph`. `corpora` maps each local corpus to its directory."""

    def __init__(self, graph: Graph, workspace: Workspace, corpora: Mapping[str, Path]) -> None:
        self._evidence = graph.scan_evidence()
        self._workspace = workspace
        self._corpora = corpora
        self._senses = SortedTable(graph.facts.filter(relation=HAS_SENSE).select("head", "tail"), "tail")
        self._preloaded: SortedTable | None = None

    def preload_sentences(self) -> None:
        """Read all example sentences, so that later queries open no corpus."""
        if self._evidence.select(pl.len()).collect().item() <= _MAX_PRELOADED_ROWS:
            self._preloaded = self._load_sentences(self._evidence)

    def find_mentions(self, head: str, relation: str, tail: str) -> tuple[list[EvidenceSentence], list[str]]:
        """Return the sentences and PMIDs that mention both `head` and `tail`.

        Evidence for `relation` comes before that for other relations, and ambiguous mentions come last.
        """
        head_ids, tail_ids = self._get_mention_ids(head), self._get_mention_ids(tail)
        table = self._preloaded or self._load_sentences(self._select_evidence(head_ids + tail_ids))
        pairs = {*product(head_ids, tail_ids), *product(tail_ids, head_ids)}
        rows: list[dict[str, Any]] = [
            row | {"ambiguous": {*pair} != {head, tail}} for pair in pairs for row in table.find_rows(*pair)
        ]

        def get_sort_key(row: dict[str, Any]) -> tuple[bool, bool, str, int]:
            return row["ambiguous"], row["relation"] != relation, row["document"], row["start"] or 0

        rows.sort(key=get_sort_key)
        sentences: dict[str, EvidenceSentence] = {}
        for row in rows:
            if row["sentence"] and len(sentences) < _MAX_SENTENCES:
                sentences.setdefault(row["sentence"], msgspec.convert(row, EvidenceSentence))
        return list(sentences.values()), _list_pmids(rows)[:_MAX_PMIDS]

    def add_citations(self, paths: Sequence[EvidencePath]) -> list[EvidencePath]:
        """Return `paths` with the PMIDs that the sources cite for each of their links."""
        ids = [term.id for path in paths for term in path.terms]
        table = self._preloaded or SortedTable(
            self._select_evidence(ids).drop_nulls("document").collect(), "head", "tail"
        )

        def cite_link(link: LabeledFact, support: LinkSupport) -> LinkSupport:
            rows = [
                row for row in table.find_rows(link.head.id, link.tail.id) if row["relation"] == link.relation
            ]
            return LinkSupport(
                support.count, sorted(_list_pmids(rows), key=int, reverse=True)[:_MAX_PMIDS_PER_LINK]
            )

        return [replace(path, support=list(map(cite_link, path.links, path.support))) for path in paths]

    def _select_evidence(self, ids: list[str]) -> pl.LazyFrame:
        return self._evidence.filter(pl.all_horizontal(pl.col("head", "tail").is_in(ids)))

    def _get_mention_ids(self, entity_id: str) -> list[str]:
        """Return `entity_id` and the ids of the ambiguous words that have it as a sense."""
        return [entity_id, *(row["head"] for row in self._senses.find_rows(entity_id))]

    def _load_sentences(self, evidence: pl.LazyFrame) -> SortedTable:
        rows = evidence.drop_nulls("document").collect()
        sentences = read_sentences(self._workspace, self._corpora, rows.select(_SPAN_COLUMNS))
        return SortedTable(rows.join(sentences, _SPAN_COLUMNS, "left"), "head", "tail")


def _list_pmids(rows: list[dict[str, Any]]) -> list[str]:
    """Return the distinct PubMed ids of the evidence `rows`, in order."""
    return list(dict.fromkeys(match[1] for row in rows if (match := _PMID_PATTERN.match(row["document"]))))
