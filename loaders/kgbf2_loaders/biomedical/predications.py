"""Conversion of SemRep predications to facts, shared by the SemMedDB and SemRep loaders."""

import re
from collections.abc import Iterator
from contextlib import suppress

import polars as pl

from kgbf2.graph.schema import CITED_LABEL_RANK, TRIPLE, Tables
from kgbf2.reading.delimited import filter_rows, split_list_column
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import MAX_WARNINGS, Report

CUI_PATTERN = r"C[A-Z0-9][0-9]{5,}"
ROLES = ("subject", "object")
_PREDICATE_NAMES = """
    ADMINISTERED_TO AFFECTS ASSOCIATED_WITH AUGMENTS CAUSES COEXISTS_WITH COMPLICATES CONVERTS_TO DIAGNOSES
    DISRUPTS INHIBITS INTERACTS_WITH ISA LOCATION_OF MANIFESTATION_OF MEASURES METHOD_OF OCCURS_IN PART_OF
    PRECEDES PREDISPOSES PREVENTS PROCESS_OF PRODUCES STIMULATES TREATS USES
    compared_with different_from different_than higher_than lower_than same_as
"""
PREDICATES = frozenset(_PREDICATE_NAMES.split())
_PREDICATE_BY_LOWERCASE = {predicate.lower(): predicate for predicate in PREDICATES}
_OPTIONAL_COLUMNS = {
    **{f"{role}_{field}": pl.String for role in ROLES for field in ("name", "type")},
    "document": pl.String,
    "weight": pl.Float64,
    "truth": pl.Boolean,
    "negated": pl.Boolean,
}
_MAX_IDS_PER_ARGUMENT = 200
"""Bounds the cross product of a subject's genes with an object's genes."""
_MAX_PENDING_CONCEPTS = 1_000_000
"""Accumulated concept rows are deduplicated when more than this many are new."""


class PredicationConverter:
    """Converts batches of predications to facts, and accumulates the concepts that they refer to."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._concepts: list[pl.DataFrame] = []

    def convert_batch(self, file: InputFile, rows: pl.DataFrame, *, is_coded: bool = True) -> Tables:
        """Return the facts and evidence of `rows`.

        `rows` has `subject`, `predicate`, `object` and `line`, and any of `_OPTIONAL_COLUMNS`. If `is_coded`,
        an argument is a CUI, gene ids, or both, joined by `|`. Otherwise it is used as an id unchanged.
        """
        missing = {
            name: pl.lit(None, dtype) for name, dtype in _OPTIONAL_COLUMNS.items() if name not in rows.columns
        }
        relations = {name: _normalize_predicate(name) for name in rows["predicate"].drop_nulls().unique()}
        rows = rows.with_columns(**missing).with_columns(
            relation=pl.col("predicate").replace(relations),
            negated=pl.col("predicate").str.contains(r"^(?i:NEG_)") | pl.col("negated").fill_null(False),
        )
        rows = self._drop_malformed(file, rows, is_coded)
        is_negated, is_false = pl.col("negated"), pl.col("truth").eq_missing(False)
        rows = filter_rows(rows, ~(is_negated & is_false), self._report, "negations that are marked as false")
        self._add_concepts(rows, is_coded)
        statements = rows.select(
            "relation",
            "document",
            head="subject",
            tail="object",
            is_negative=is_negated | is_false,
            count=pl.col("weight").fill_null(1),
        )
        if is_coded:
            statements = _expand_codes(_expand_codes(statements, "head"), "tail")
        is_negative, count, document = pl.col("is_negative"), pl.col("count"), pl.col("document")
        return Tables(
            facts=statements.lazy().select(*TRIPLE, weight=count * ~is_negative, against=count * is_negative),
            evidence=statements.lazy().filter(~is_negative, document.is_not_null()).select(*TRIPLE, document),
        )

    def iter_entities(self) -> Iterator[Tables]:
        """Yield the names and semantic types of the concepts in all batches converted so far."""
        if not self._concepts:
            return
        unique_rows = pl.concat(self._concepts).unique()
        concepts = unique_rows.lazy().with_columns(
            repair_mojibake(unique_rows["name"]), types=split_list_column("type", ",|")
        )
        uncoded = concepts.filter(~pl.col("is_coded")).select("id", "types", label=pl.coalesce("name", "id"))
        codes, names = pl.col("id").str.split("|"), pl.col("name").str.split("|")
        genes = codes.list.eval(("NCBIGene:" + pl.element()).filter(pl.element().str.contains(r"^\d+$")))
        coded = (
            concepts.filter("is_coded")
            .with_columns(
                index=pl.int_ranges(codes.list.len()), has_cui=pl.col("id").str.contains(CUI_PATTERN)
            )
            .explode("index")
            .select(
                "types",
                "has_cui",
                id=to_concept_or_gene_id(codes.list.get("index")),
                label=names.list.get("index", null_on_oob=True).str.strip_chars().replace("", None),
                xrefs=pl.when("has_cui").then(genes),
            )
            .filter(pl.col("id").str.starts_with("UMLS:") == pl.col("has_cui"))
            .drop("has_cui")
        )
        for rows in (uncoded, coded):
            yield Tables(entities=rows.with_columns(rank=CITED_LABEL_RANK))

    def _drop_malformed(self, file: InputFile, rows: pl.DataFrame, is_coded: bool) -> pl.DataFrame:
        """Skip malformed rows with a warning, because real releases have a few among many millions."""
        argument_pattern = rf"(?:^|\|)(?:{CUI_PATTERN}|[0-9]+)(?:\||$)" if is_coded else "."
        is_valid = pl.all_horizontal(
            pl.col(*ROLES).str.contains(argument_pattern),
            pl.col(*ROLES).str.count_matches("|", literal=True) < _MAX_IDS_PER_ARGUMENT,
            pl.col("relation").str.contains("^[A-Za-z]"),
        ).fill_null(False)
        rows = rows.with_columns(is_valid=is_valid)
        for line in rows.filter(~pl.col("is_valid"))["line"].head(MAX_WARNINGS):
            self._report.warn(file.path, "the subject, predicate or object is missing or garbled", line)
        return filter_rows(
            rows, pl.col("is_valid"), self._report, "predications with a missing or garbled part"
        )

    def _add_concepts(self, rows: pl.DataFrame, is_coded: bool) -> None:
        arguments = [rows.select(id=role, name=f"{role}_name", type=f"{role}_type") for role in ROLES]
        self._concepts.append(pl.concat(arguments).unique().with_columns(is_coded=is_coded))
        if sum(map(len, self._concepts[1:])) > max(_MAX_PENDING_CONCEPTS, len(self._concepts[0])):
            self._concepts = [pl.concat(self._concepts).unique()]


def repair_mojibake(names: pl.Series) -> pl.Series:
    """Repair UTF-8 that was decoded as Latin-1, such as "SjÃ¶gren".

    SemMedDB's tables are declared as Latin-1, but some copies contain UTF-8.
    """
    repairs = {}
    for name in names.filter(names.str.contains("[\xc2-\xf4][\x80-\xbf]")).unique():
        with suppress(UnicodeError):
            repairs[name] = name.encode("latin-1").decode()
    return names.replace(repairs)


def _normalize_predicate(predicate: str) -> str:
    """Strip `NEG_`, `(INFER)` and `(SPEC)` from `predicate`, and restore its standard letter case."""
    name = re.sub(r"(?i)^NEG_|\((INFER|SPEC)\)$", "", predicate)
    return _PREDICATE_BY_LOWERCASE.get(name.lower(), name)


def to_pubmed_id(column: str) -> pl.Expr:
    """Convert the PMIDs in `column` to CURIEs, even if a spreadsheet or pandas wrote 1,234 or 1234.0.

    SemMedDB appends the version of a revised citation, as in `21000001 [2]`, which is removed.
    """
    text = pl.col(column).str.strip_prefix("PMID:").str.replace(r"\s*\[\d+\]$", "")
    ungrouped = text.str.replace_all(r"[,.\s](\d{3})\b", "$1")
    number = ungrouped.cast(pl.Float64, strict=False).cast(pl.Int64, strict=False).cast(pl.String)
    return "PMID:" + pl.when(text.str.contains(r"[,.\s]")).then(number).fill_null(text)


def to_concept_or_gene_id(code: pl.Expr) -> pl.Expr:
    """Convert a CUI or a numeric gene id to a CURIE, and any other `code` to null."""
    gene = pl.when(code.str.contains(r"^[0-9]+$")).then("NCBIGene:" + code)
    return pl.when(code.str.contains(f"^{CUI_PATTERN}$")).then("UMLS:" + code).otherwise(gene)


def _expand_codes(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    """Convert the codes in `column` to CURIEs, with one row per CUI, or per gene if there is no CUI."""
    code = pl.col(column)
    has_several = code.str.contains("|", literal=True)
    concepts, genes = code.str.extract_all(CUI_PATTERN), code.str.extract_all("[0-9]+")
    codes = pl.when(concepts.list.len() > 0).then(concepts).otherwise(genes).list.unique()
    rows = pl.concat(
        [rows.filter(~has_several), rows.filter(has_several).with_columns(codes).explode(column)]
    )
    prefix = pl.when(code.str.starts_with("C")).then(pl.lit("UMLS:")).otherwise(pl.lit("NCBIGene:"))
    return rows.with_columns((prefix + code).alias(column))
