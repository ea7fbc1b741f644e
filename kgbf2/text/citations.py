"""Revised and deleted citations: of the records of one PubMed id in all corpora, at most one counts.

The record with the latest revision date counts, and among equal or unknown dates the one that was ingested
last. A deletion notice removes it if the notice was ingested later or is not older. Corpora are immutable,
so superseded documents are only masked, and removing an update restores them.
"""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

import polars as pl

from kgbf2.utils.files import write_atomically

CITATION_FORMATS = frozenset(("pubmed", "medline"))
CITATIONS = pl.Schema({"id": pl.String, "document": pl.Int64, "revised": pl.Int32, "is_deletion": pl.Boolean})
"""A record's `document` index, or null if it has no text, and its date as YYYYMMDD, or null."""
_FILE_NAME = "citations.parquet"


def find_superseded_documents(directories: Mapping[str, Path]) -> pl.DataFrame:
    """Return the `source` and the `document` index of each superseded citation in `directories`."""
    records = [
        pl.read_parquet(path.read_bytes()).with_row_index("row").with_columns(source=pl.lit(name))
        for name, directory in directories.items()
        if (path := directory / _FILE_NAME).exists()
    ]
    if not records:
        return pl.DataFrame(schema={"source": pl.String, "document": pl.Int64})
    return select_superseded(pl.concat(records).sort("ingested", "source", "row")).select(
        "source", "document"
    )


def has_citations(directory: Path) -> bool:
    """Return whether the corpus in `directory` has citation records."""
    return (directory / _FILE_NAME).exists()


def inherit_position(directory: Path, previous_directory: Path) -> None:
    """Give the new corpus in `directory` the position of its previous version in the order of ingests.

    Ingesting a baseline again then does not undo the updates that followed it.
    """
    path, previous_path = directory / _FILE_NAME, previous_directory / _FILE_NAME
    if path.exists() and previous_path.exists():
        ingested = pl.read_parquet(previous_path.read_bytes())["ingested"][0]
        write_citations(directory, pl.read_parquet(path.read_bytes()), ingested)


def derive_citations(directory: Path, document_ids: pl.Series, ingested: str) -> None:
    """Write the records of a PubMed corpus of store format 2, which has none. `ingested` is in ISO 8601."""
    ids = document_ids.str.extract(r"^(PMID:\d+)(?:#\d+)?$")
    records = ids.to_frame("id").with_row_index("document").drop_nulls()
    if len(records):
        records = records.with_columns(revised=None, is_deletion=False)
        write_citations(directory, records, int(datetime.fromisoformat(ingested).timestamp()) * 10**9)


def write_citations(directory: Path, records: pl.DataFrame, ingested: int) -> None:
    """Save the `CITATIONS` `records` of a corpus with `ingested`, a time in nanoseconds since 1970."""
    records = records.select(CITATIONS.names()).cast(CITATIONS)
    with write_atomically(directory / _FILE_NAME) as path, path.open("wb") as file:
        records.with_columns(ingested=pl.lit(ingested, pl.Int64)).write_parquet(file)


def select_superseded(records: pl.DataFrame) -> pl.DataFrame:
    """Return the `records` whose document is revised or deleted by another. They are in ingest order."""
    records = records.with_row_index("position").filter(pl.col("id").is_duplicated())
    citations = records.filter(~pl.col("is_deletion"))
    deletions = (
        records.filter("is_deletion")
        .group_by("id")
        .agg(deletion_position=pl.col("position").max(), deletion_date=pl.col("revised").max())
    )
    latest = citations.sort("revised", "position").unique("id", keep="last").join(deletions, "id", "left")
    is_deleted = (pl.col("deletion_position") > pl.col("position")) | (
        pl.col("deletion_date") >= pl.col("revised")
    )
    current = latest.filter(~is_deleted.fill_null(False))
    return citations.join(current, "position", "anti").drop_nulls("document")
