"""A third-party loader for gene sets in the GMT format.

Each line has the name of a set, its description and any number of genes, separated by tabs:

    APOPTOSIS<tab>Programmed cell death<tab>TP53<tab>BAX

To register the loader, declare an entry point in the `pyproject.toml` of the package that contains it:

    [project.entry-points."kgbf2.loaders"]
    gmt = "my_package.loader:GMT"
"""

from collections.abc import Iterator, Sequence

import polars as pl

from kgbf2.graph.schema import TRIPLE, Tables
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import IngestOptions, Loader, Match, Report


def detect_gmt(file: InputFile) -> Match:
    """Match by suffix. `file.suffix` ignores a compression suffix such as `.gz`."""
    return Match.CERTAIN if file.suffix == ".gmt" else Match.NO


def read_gmt(files: Sequence[InputFile], options: IngestOptions, report: Report) -> Iterator[Tables]:
    """Yield one batch of tables per file. kgbf2 normalizes the ids and fills in the omitted columns."""
    for file in files:
        gene_sets: list[tuple[str, str | None]] = []
        triples: list[tuple[str, str, str]] = []
        for line_number, line in file.lines():
            if not line.strip():
                continue
            if "\t" not in line:
                problem = f"the gene set {line!r} has no description field"
                raise file.error(problem, "Separate the fields with tabs.", line_number)
            name, description, *genes = (field.strip() for field in line.split("\t"))
            gene_sets.append((name, description or None))
            triples.extend((gene, "member_of", name) for gene in genes if gene)
        report.read["gene sets"] += len(gene_sets)
        yield Tables(
            entities=pl.LazyFrame(gene_sets, {"id": pl.String, "description": pl.String}, orient="row"),
            facts=pl.LazyFrame(triples, dict.fromkeys(TRIPLE, pl.String), orient="row"),
        )


GMT = Loader(name="gmt", summary="Gene sets in the GMT format", recognise=detect_gmt, read=read_gmt)
