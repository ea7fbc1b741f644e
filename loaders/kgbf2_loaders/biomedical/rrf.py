"""Reader for the UMLS Rich Release Format (RRF): `|`-terminated fields, without quoting or a header."""

import re
from collections.abc import Iterator, Mapping

import polars as pl

from kgbf2.reading.delimited import read_rows, require_values
from kgbf2.reading.input import InputFile
from kgbf2.reading.layout import TableDialect, TableLayout
from kgbf2.reading.loader import Report

_CUI_FIELD = r"C[A-Z0-9]\d+\|"
_TYPE_NAME_FIELD = r"[A-Z][^|\n]*\|"
# For each table, its field count and a pattern for the start of a row.
_TABLE_FORMATS = {
    "mrconso": (18, _CUI_FIELD + r"[A-Z]{3}\|[PSps]\|L"),
    "mrrel": (16, _CUI_FIELD + r"(A\w+)?\|[A-Z_]*\|[A-Z]{2,3}\|" + _CUI_FIELD),
    "mrsty": (6, _CUI_FIELD + r"T\d{3}\|[AB]"),
    "mrdef": (8, _CUI_FIELD + r"A\w+\|AT\w+\|"),
    "srdef": (10, r"(STY|RL)\|T\d{3}\|"),
    "srstr": (4, _TYPE_NAME_FIELD + r"[a-z_-]+\|[^|\n]*\|(D|B|DNI)\|"),
    "srstre1": (3, r"(T\d{3}\|){3}"),
    "srstre2": (3, _TYPE_NAME_FIELD + r"[a-z_-]+\|" + _TYPE_NAME_FIELD),
}


def detect_rrf_table(file: InputFile) -> str | None:
    """Return the name of the UMLS table in `file`, such as "mrrel", or None.

    The file name takes precedence over the content, because other UMLS tables have similar rows.
    """
    stem = file.name.partition(".")[0]
    if stem in _TABLE_FORMATS:
        return stem if "|" in file.head else None
    line = file.head.lstrip().partition("\n")[0].rstrip()
    matches = (
        table
        for table, (field_count, pattern) in _TABLE_FORMATS.items()
        if line.count("|") == field_count and re.match(pattern, line)
    )
    return next((table for table in matches if table != "srstre2" or table in file.name), None)


def read_rrf_rows(file: InputFile, columns: Mapping[str, int], report: Report) -> Iterator[pl.DataFrame]:
    """Yield batches of `columns`, which maps names to field indices. The first column must not be empty."""
    table = detect_rrf_table(file)
    assert table
    layout = TableLayout(TableDialect("|", quote=""), _TABLE_FORMATS[table][0] + 1, allows_short_rows=False)
    for rows in read_rows(file, layout, columns, report):
        require_values(file, rows, next(iter(columns)))
        report.read[f"{table.upper()} rows"] += len(rows)
        yield rows
