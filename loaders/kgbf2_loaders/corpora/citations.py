"""Batches of PubMed records, which may revise or delete the citations of earlier files."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import polars as pl

from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import Documents, IngestOptions, Report
from kgbf2_loaders.corpora.batches import group_by_length

_SCHEMA = pl.Schema({"id": pl.String, "text": pl.String, "revised": pl.Int32, "is_deletion": pl.Boolean})


class Citation(NamedTuple):
    """A citation, or a notice that deletes it. `revised` is a date as YYYYMMDD, if the record has one."""

    id: str
    text: str
    revised: int | None
    is_deletion: bool = False


def parse_date(year: str, month: str, day: str) -> int | None:
    """Return the date as YYYYMMDD, or None unless all three parts are numbers.

    >>> parse_date("2024", "3", "09"), parse_date("", "", "")
    (20240309, None)
    """
    digits = f"{year.strip()}{month.strip():0>2}{day.strip():0>2}"
    return int(digits) if len(digits) == 8 and digits.isdecimal() else None


def make_citation_reader(
    read_file: Callable[[InputFile, Report], Iterator[Citation]],
) -> Callable[[Sequence[InputFile], IngestOptions, Report], Iterator[Documents]]:
    """Build a `Loader.read` function from `read_file`, which yields the records of one file."""

    def read_files(files: Sequence[InputFile], options: IngestOptions, report: Report) -> Iterator[Documents]:
        citations = (citation for file in files for citation in read_file(file, report))
        for group in group_by_length(citations, lambda citation: len(citation.text)):
            rows = pl.DataFrame(dict(zip(_SCHEMA, zip(*group, strict=True), strict=True)), _SCHEMA)
            has_text = pl.col("text").str.contains(r"\S")
            texts = rows.filter(has_text).select("id", "text")
            if deletion_count := int(rows["is_deletion"].sum()):
                report.read["deletion notices"] += deletion_count
            report.skip("documents with no text", len(rows) - len(texts) - deletion_count)
            records = rows.with_columns(
                document=pl.when(has_text).then(has_text.cum_sum().cast(pl.Int64) - 1)
            )
            yield Documents(texts, citations=records.drop("text"))

    return read_files
