"""Reads the example sentences of phrases, and how the phrases are written in them."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
import polars as pl

from kgbf2.curation.discovery.words import PADDING, WordIndex
from kgbf2.graph.synonyms import normalize_synonym
from kgbf2.ingestion.corpora import read_sentences
from kgbf2.stores.local import Workspace
from kgbf2.stores.proposals import EXAMPLE
from kgbf2.text.corpus import Corpus

EXAMPLE_COUNT = 3
_MAX_READ_OCCURRENCES = 8
_WORD_SEPARATOR_PATTERN = r"(?:['’][sS]?)?[\s\-_‐‑–]*"


def describe_phrases(
    occurrences: pl.DataFrame, corpora: Mapping[str, Corpus], word_index: WordIndex, workspace: Workspace
) -> pl.DataFrame:
    """Return the `phrase` as written, its `examples` and their `sentences`, for each `row` of `occurrences`.

    `occurrences` also has the columns `corpus`, `sentence` and `tokens`. The examples are from different
    documents where possible.
    """
    rows = _locate_sentences(occurrences, corpora).unique(
        ["row", "source", "document", "start"], maintain_order=True
    )
    rows = rows.sort(pl.int_range(pl.len()).over("row", "source", "document"), maintain_order=True)
    rows = rows.filter(pl.int_range(pl.len()).over("row") < _MAX_READ_OCCURRENCES)
    span_columns = list(EXAMPLE.to_schema())
    directories = {name: corpus.path for name, corpus in corpora.items()}
    sentences = read_sentences(workspace, directories, rows.select(span_columns))
    rows = rows.join(sentences, span_columns, maintain_order="left")
    surface_forms, pairs = word_index.tokens["surface_form"].to_list(), rows["tokens", "sentence"].iter_rows()
    forms = [
        _extract_form([surface_forms[token] for token in tokens if token != PADDING], sentence)
        for tokens, sentence in pairs
    ]
    grouped = (
        rows.with_columns(form=pl.Series(forms, dtype=pl.String))
        .group_by("row", maintain_order=True)
        .agg(
            "form",
            examples=pl.struct(span_columns).head(EXAMPLE_COUNT),
            sentences=pl.col("sentence").head(EXAMPLE_COUNT),
        )
    )
    phrases = pl.Series(list(map(_choose_form, grouped["form"].to_list())), dtype=pl.String)
    return grouped.with_columns(phrase=phrases).drop("form")


def _locate_sentences(occurrences: pl.DataFrame, corpora: Mapping[str, Corpus]) -> pl.DataFrame:
    """Replace the indices `corpus` and `sentence` with the fields of an `EXAMPLE`."""
    parts = []
    for index, (name, corpus) in enumerate(corpora.items()):
        rows = occurrences.filter(corpus=index)
        documents, starts, ends = corpus.read_sentence_spans()[rows["sentence"].to_numpy()].astype(np.int64).T
        document_ids = corpus.read_document_ids().gather(documents)
        parts.append(
            rows.select("row", "tokens").with_columns(
                source=pl.lit(name), document=document_ids, start=starts, end=ends
            )
        )
    return pl.concat(parts)


def _extract_form(words: list[str], sentence: str) -> str:
    """Return `words` with the hyphens and possessives that they have in `sentence`.

    >>> _extract_form(["Crohn", "like", "colitis"], "A Crohn's-like colitis.")
    "Crohn's-like colitis"
    """
    match = len(words) > 1 and re.search(_WORD_SEPARATOR_PATTERN.join(map(re.escape, words)), sentence)
    return normalize_synonym(match[0] if match else " ".join(words))


def _choose_form(forms: list[str]) -> str:
    """Return the most frequent of `forms`, preferring the singular, and lowercase to a capitalized word.

    >>> _choose_form(["Stem cells", "Stem cells", "stem cells", "stem cell"])
    'stem cell'
    """
    counts = Counter(forms)
    return min(
        counts,
        key=lambda form: (form.endswith("s"), len(re.findall(r"\b[A-Z][a-z]|[A-Z]{6}", form)), -counts[form]),
    )
