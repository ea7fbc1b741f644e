"""Grouping of documents into batches of similar size, independent of file boundaries."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import polars as pl

from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import Documents, IngestOptions, Report
from kgbf2_loaders.corpora.markup import strip_html

BATCH_CHARACTERS = 1 << 23
Document = tuple[str, str]
"""A document's id and text."""
_ItemT = TypeVar("_ItemT")


def make_batch_reader(
    read_file: Callable[[InputFile, Report], Iterator[Document]],
) -> Callable[[Sequence[InputFile], IngestOptions, Report], Iterator[Documents]]:
    """Build a `Loader.read` function from `read_file`, which yields the documents of one file."""

    def read_files(files: Sequence[InputFile], options: IngestOptions, report: Report) -> Iterator[Documents]:
        return batch_documents((document for file in files for document in read_file(file, report)), report)

    return read_files


def batch_documents(documents: Iterable[Document], report: Report) -> Iterator[Documents]:
    """Yield `documents` in batches without their HTML markup, and report those without text as skipped."""
    for group in group_by_length(documents, lambda document: len(document[1])):
        stripped = ((id, strip_html(text)) for id, text in group)
        non_empty = [(id, text) for id, text in stripped if text and not text.isspace()]
        report.skip("documents with no text", len(group) - len(non_empty))
        if non_empty:
            yield Documents(to_text_frame(non_empty))


def group_by_length(items: Iterable[_ItemT], get_length: Callable[[_ItemT], int]) -> Iterator[list[_ItemT]]:
    """Yield consecutive `items` in groups that end once their total length reaches `BATCH_CHARACTERS`."""
    group, total_length = [], 0
    for item in items:
        group.append(item)
        total_length += get_length(item)
        if total_length >= BATCH_CHARACTERS:
            yield group
            group, total_length = [], 0
    if group:
        yield group


def to_text_frame(documents: Sequence[Document]) -> pl.DataFrame:
    """Return `documents` as a frame of `id` and `text`."""
    ids, texts = zip(*documents, strict=True)
    return pl.DataFrame({"id": ids, "text": texts}, schema={"id": pl.String, "text": pl.String})


def join_paragraphs(*paragraphs: str | None) -> str:
    """Join the non-empty `paragraphs` with newlines, so that no sentence spans two of them."""
    return "\n".join(filter(None, paragraphs))
