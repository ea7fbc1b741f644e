"""Loader for SemMedDB: PREDICATION and GENERIC_CONCEPT as CSV or a MySQL dump, and tables with a header."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from kgbf2.graph.schema import CITED_LABEL_RANK, Tables
from kgbf2.reading.delimited import filter_rows, iter_numbered_lines, read_rows, reject_rows, split_records
from kgbf2.reading.input import LATIN_1, InputFile
from kgbf2.reading.layout import TableDialect, TableLayout, detect_layout, find_columns
from kgbf2.reading.loader import IngestOptions, Loader, Match, Report
from kgbf2.reading.values import (
    COLUMN_NAMES,
    TRUTH_VALUES,
    parse_optional_flags,
    parse_truth_values,
    parse_weights,
)
from kgbf2_loaders.biomedical.predications import (
    CUI_PATTERN,
    PREDICATES,
    ROLES,
    PredicationConverter,
    repair_mojibake,
    to_concept_or_gene_id,
    to_pubmed_id,
)

_PREDICATION_WIDTH = 15
_ARGUMENT_COLUMNS = [role + suffix for role in ROLES for suffix in ("", "_name", "_type", "_novelty")]
_PREDICATION_COLUMNS = {
    name: index for index, name in enumerate(["document", "predicate", *_ARGUMENT_COLUMNS], 2)
}
_GENERIC_CONCEPT_WIDTH = 3
_GENERIC_CONCEPT_COLUMNS = {"id": 1, "label": 2}
_HEADER_NAMES = {
    **{role: [f"{role}_cui", f"{role}_id", role, f"{role}_name"] for role in ROLES},
    **{f"{role}_name": [f"{role}_name", f"{role}_label"] for role in ROLES},
    **{f"{role}_type": [f"{role}_semtype", f"{role}_semtypes"] for role in ROLES},
    **{f"{role}_novelty": [f"{role}_novelty"] for role in ROLES},
    "predicate": ["predicate"],
    "document": ["pmid"],
    "weight": COLUMN_NAMES["weight"],
    "truth": [*COLUMN_NAMES["truth"], "label"],
    "negated": COLUMN_NAMES["negated"],
}
_CSV_ESCAPES = {"\\\\": "\\", '\\"': '""', "\\N": ""}

_SQL_INSERT = r"(?i:(?:INSERT|REPLACE)(?:\s+IGNORE)?\s+INTO)\s+(?:[`\w]+\.)?`?(\w+)`?\s*(?:\([^()]*\)\s*)?"
_SQL_TUPLE = r"\((?:'(?:[^'\\]|\\.)*'|[^'()])*\)"
_SQL_ESCAPES = {"\\\\": "\\", "\\'": "''", '\\"': '"', "\\n": " ", "\\r": " ", "\\t": " ", "\\0": ""}
_TRUNCATION_REMEDY = "The file may be truncated: download it again."


def _detect_semmeddb(file: InputFile) -> Match:
    if "PREDICATION" in _find_sql_tables(file) or _is_generic_concept_file(file):
        return Match.SPECIAL
    layout = _detect_predication_layout(file)
    if layout.header:
        predicates = layout.get_sample_values(layout.header.index("predicate"))
        known_count = sum(predicate in PREDICATES for predicate in predicates)
        has_negation = any(predicate.startswith("NEG_") for predicate in predicates)
        is_match = "subject_cui" in layout.header or has_negation or 2 * known_count > len(predicates)
    else:
        rows = (row for row in layout.sample if len(row) > _PREDICATION_COLUMNS["object_novelty"])
        is_match = any(re.match(CUI_PATTERN, row[4]) and re.fullmatch("[a-z]{4}", row[6]) for row in rows)
    return Match.SPECIAL if is_match else Match.NO


def _read_semmeddb(files: Sequence[InputFile], options: IngestOptions, report: Report) -> Iterator[Tables]:
    generic_files = [file for file in files if _is_generic_concept_file(file)]
    generic_batches = [rows for file in generic_files for rows in _read_generic_concepts(file, report)]
    generic_columns = [rows[name] for rows in generic_batches for name in ("id", "label")]
    generic_names = pl.concat(generic_columns) if generic_files else None
    if len(generic_files) == len(files) or not options.drop_generic:
        for rows in generic_batches:
            entities = rows.select(
                repair_mojibake(rows["label"]), id=to_concept_or_gene_id(pl.col("id")), rank=CITED_LABEL_RANK
            )
            yield Tables(entities=entities.lazy())
    converter = PredicationConverter(report)
    for file in (file for file in files if file not in generic_files):
        for rows, is_coded in _read_predications(file, report):
            report.read["predications"] += len(rows)
            if options.drop_generic:
                rows = filter_rows(
                    rows, ~_is_generic(file, rows, generic_names), report, "generic predications"
                )
            if "document" in rows.columns:
                rows = rows.with_columns(document=to_pubmed_id("document"))
            yield converter.convert_batch(file, rows, is_coded=is_coded)
    yield from converter.iter_entities()


def _read_predications(file: InputFile, report: Report) -> Iterator[tuple[pl.DataFrame, bool]]:
    """Yield batches of predications, each with whether its arguments are codes rather than names."""
    if _find_sql_tables(file):
        for rows in _read_sql_table(file, "PREDICATION", _PREDICATION_WIDTH, _PREDICATION_COLUMNS, report):
            yield rows, True
    elif (layout := _detect_predication_layout(file)).header:
        yield from _read_table_with_header(file, layout, report)
    else:
        layout, last_row = replace(layout, width=_PREDICATION_WIDTH), None
        for rows in read_rows(file, layout, _PREDICATION_COLUMNS, report, _unescape_mysql_csv(file)):
            last_row = rows.tail(1) if len(rows) else last_row
            yield rows, True
        if last_row is not None:
            is_short = pl.col("object_novelty").is_null()
            reject_rows(file, last_row, is_short, "the last row has fewer than 12 fields", _TRUNCATION_REMEDY)


def _read_table_with_header(
    file: InputFile, layout: TableLayout, report: Report
) -> Iterator[tuple[pl.DataFrame, bool]]:
    columns = find_columns(layout.header, _HEADER_NAMES)
    if "truth" in columns and not any(
        value.lower() in TRUTH_VALUES for value in layout.get_sample_values(columns["truth"])
    ):
        del columns["truth"]
    subjects = layout.get_sample_values(columns["subject"])
    is_coded = "subject_cui" in layout.header or any(re.match(CUI_PATTERN, subject) for subject in subjects)
    blocks = _unescape_mysql_csv(file, "utf-8") if ",\\N" in file.head else None
    for rows in read_rows(file, layout, columns, report, blocks):
        if is_coded:
            rows = rows.with_columns(pl.col(*ROLES).str.strip_prefix("UMLS:"))
        if "weight" in columns:
            rows = rows.with_columns(parse_weights(file, rows, "weight"))
        if "truth" in columns:
            rows = rows.with_columns(parse_truth_values(file, rows, "truth"))
        yield rows.with_columns(parse_optional_flags(file, rows, "negated")), is_coded


def _detect_predication_layout(file: InputFile) -> TableLayout:
    return detect_layout(file, lambda keys: find_columns(keys, _HEADER_NAMES).keys() >= {*ROLES, "predicate"})


def _unescape_mysql_csv(file: InputFile, encoding: str = LATIN_1.name) -> Iterator[tuple[int, str]]:
    """Yield `file.blocks()` with MySQL's backslash escapes converted to standard CSV."""
    for line, text in file.blocks(encoding):
        yield line, pl.Series([text]).str.replace_many(_CSV_ESCAPES).item()


def _is_generic_concept_file(file: InputFile) -> bool:
    tables = _find_sql_tables(file)
    if "GENERIC_CONCEPT" in tables:
        return "PREDICATION" not in tables
    return "generic" in file.name and bool(re.search(rf"(?m)^[^\w\n]*+\d++\W++{CUI_PATTERN}\b", file.head))


def _read_generic_concepts(file: InputFile, report: Report) -> Iterator[pl.DataFrame]:
    if _find_sql_tables(file):
        batches = _read_sql_table(
            file, "GENERIC_CONCEPT", _GENERIC_CONCEPT_WIDTH, _GENERIC_CONCEPT_COLUMNS, report
        )
    else:
        layout = replace(detect_layout(file, lambda keys: "cui" in keys), width=_GENERIC_CONCEPT_WIDTH)
        batches = read_rows(file, layout, _GENERIC_CONCEPT_COLUMNS, report, _unescape_mysql_csv(file))
    for rows in batches:
        is_invalid = to_concept_or_gene_id(pl.col("id")).is_null()
        remedy = "Each row must have a number, a CUI and a name."
        reject_rows(file, rows, is_invalid, "{id!r} is not a CUI or a gene id", remedy)
        report.read["generic concepts"] += len(rows)
        yield rows


def _is_generic(file: InputFile, rows: pl.DataFrame, generic_names: pl.Series | None) -> pl.Expr:
    """Match the `rows` with an argument whose novelty is 0, or whose id or name is in `generic_names`."""
    conditions = [pl.col(name).eq_missing("0") for name in rows.columns if name.endswith("_novelty")]
    if generic_names is not None:
        concept = pl.col(*ROLES).str.replace(r"\|.*", "")
        conditions.append(concept.is_in(generic_names.implode()).fill_null(False))
    if not conditions:
        raise file.error(
            "it has no novelty columns, so --drop-generic cannot identify generic concepts",
            "Pass SemMedDB's GENERIC_CONCEPT file in the same command.",
        )
    return pl.any_horizontal(conditions)


def _find_sql_tables(file: InputFile) -> set[str]:
    """Return the upper-case names of the tables that `file.head` creates or inserts into."""
    matches = re.findall(
        rf"(?m)^[ \t]*(?:{_SQL_INSERT}|(?i:CREATE TABLE(?: IF NOT EXISTS)?) `?(\w+))", file.head
    )
    return {(inserted or created).upper() for inserted, created in matches}


def _read_sql_table(
    file: InputFile, table: str, width: int, columns: Mapping[str, int], report: Report
) -> Iterator[pl.DataFrame]:
    """Yield `columns` and `line` for the rows of `table` in a MySQL dump, which have `width` fields.

    The dump is decoded as Latin-1 unless it declares UTF-8.
    """
    layout = TableLayout(TableDialect(",", "'"), width)
    encoding = "utf-8" if re.search("SET NAMES '?utf8", file.head) else LATIN_1.name
    text = pl.col("text")
    current_table, last_values, open_lock_count = None, None, 0
    for lines in iter_numbered_lines(file.blocks(encoding)):
        open_lock_count += int(lines["text"].str.starts_with("LOCK TABLES").sum())
        open_lock_count -= int(lines["text"].str.starts_with("UNLOCK TABLES").sum())
        # Tuples are either on the INSERT line or on the lines after it.
        values = lines.filter(text.str.contains(rf"^(?:{_SQL_INSERT}|\(|(?i:VALUES)\b)")).with_columns(
            table=text.str.head(200).str.extract(f"^{_SQL_INSERT}").str.to_uppercase().forward_fill(),
            text=text.str.replace(rf"^(?:{_SQL_INSERT})?(?i:VALUES)?\s*", ""),
        )
        if values.is_empty():
            continue
        values = values.with_columns(pl.col("table").fill_null(pl.lit(current_table, pl.String)))
        current_table, last_values = values["table"][-1], values.tail(1)
        values = filter_rows(values, pl.col("table") == table, report, "lines that fill other tables")
        is_complete = text.str.contains(rf"^(?:{_SQL_TUPLE}\s*[,;]?\s*)*$")
        reject_rows(file, values, ~is_complete, "a tuple of values is incomplete", _TRUNCATION_REMEDY)
        tuples = values.select("line", record=text.str.extract_all(_SQL_TUPLE)).explode("record").drop_nulls()
        csv_record = pl.col("record").str.slice(1).str.head(-1).str.replace_many(_SQL_ESCAPES) + "\n"
        rows = split_records(file, tuples.with_columns(csv_record), layout, columns, report)
        yield rows.with_columns(pl.col(*columns).replace("NULL", None))
    if last_values is not None:
        is_truncated = ~text.str.ends_with(";") | pl.lit(open_lock_count > 0)
        reject_rows(
            file, last_values, is_truncated, "the dump ends in the middle of a table", _TRUNCATION_REMEDY
        )


SEMMEDDB = Loader(
    "semmeddb",
    "SemMedDB predications as CSV, SQL or a table",
    _detect_semmeddb,
    _read_semmeddb,
    is_companion=_is_generic_concept_file,
)
