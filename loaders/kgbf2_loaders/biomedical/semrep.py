"""Loader for SemRep output: plain, full-fielded or XML."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

import polars as pl

from kgbf2.graph.schema import Tables
from kgbf2.reading.delimited import filter_rows, iter_numbered_lines, reject_rows
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import IngestOptions, Loader, Match, Report
from kgbf2.reading.xml import Element, get_local_name, get_root_name, iter_elements
from kgbf2_loaders.biomedical.predications import ROLES, PredicationConverter, to_pubmed_id

_RELATION_PREFIX = r"^(?:SE\|([^|]*)\|[^|]*\|[^|]*\|[^|]*|([^|\s]*)\.[a-z]+\.\d+)\|relation\|"
_SEMREP_LINE = re.compile(
    rf"{_RELATION_PREFIX}|^SE\|[^|]*\|[^|]*\|[^|]*\|\d+\|text\||^-+ Citation \S+ -+$", re.MULTILINE
)
# Fields are counted from the end of `_RELATION_PREFIX`. Pairs are (plain, full-fielded).
_PLAIN_FIELD_COUNT, _FULL_FIELD_COUNT = 13, 35
_START_INDICES = {"subject": (0, 2), "predicate": (6, 16), "object": (7, 22)}
_FULL_NEGATION_INDEX = 17
_ARGUMENT_OFFSETS = {"cui": 0, "name": 1, "type": 3, "genes": 4, "gene_names": 5}
_XML_ATTRIBUTES = {"cui": "cui", "name": "name", "genes": "entrezID", "gene_names": "entrezName"}
_XML_BATCH_SIZE = 50_000


def _detect_semrep(file: InputFile) -> Match:
    is_match = get_root_name(file) == "SemRepAnnotation" or _SEMREP_LINE.search(file.head)
    return Match.SPECIAL if is_match else Match.NO


def _read_semrep(files: Sequence[InputFile], options: IngestOptions, report: Report) -> Iterator[Tables]:
    if options.drop_generic:
        raise files[0].error("SemRep output does not mark generic concepts", "Omit --drop-generic.")
    converter = PredicationConverter(report)
    for file in files:
        for rows in _read_xml_rows(file, report) if get_root_name(file) else _read_text_rows(file, report):
            report.read["predications"] += len(rows)
            yield converter.convert_batch(file, _to_semmeddb_columns(rows))
    yield from converter.iter_entities()


def _to_semmeddb_columns(rows: pl.DataFrame) -> pl.DataFrame:
    """Join each argument's concept and genes with `|`, as SemMedDB does, and normalize the document ids."""

    def join_columns(concept_column: str, gene_column: str) -> pl.Expr:
        genes = pl.col(gene_column).str.replace_all(",", "|").fill_null("")
        return pl.concat_str(pl.col(concept_column).fill_null(""), genes, separator="|")

    document = pl.col("document")
    return rows.with_columns(
        *(join_columns(f"{role}_cui", f"{role}_genes").alias(role) for role in ROLES),
        *(join_columns(f"{role}_name", f"{role}_gene_names") for role in ROLES),
        # SemRep writes 00000000 for input without an id, which becomes null.
        document=pl.when(document.str.contains(r"^[1-9]\d*$"))
        .then(to_pubmed_id("document"))
        .when(document.str.contains("[^0]"))
        .then(document),
    )


def _read_text_rows(file: InputFile, report: Report) -> Iterator[pl.DataFrame]:
    """Yield batches of predications from plain or full-fielded output."""
    text, fields = pl.col("text"), pl.col("fields")
    is_full = fields.list.len() == _FULL_FIELD_COUNT

    def get_field(group: str, offset: int = 0) -> pl.Expr:
        plain_start, full_start = _START_INDICES[group]
        return fields.list.get(
            pl.when(is_full).then(full_start).otherwise(plain_start) + offset
        ).str.strip_chars()

    for lines in iter_numbered_lines(file.blocks()):
        relations = filter_rows(
            lines, text.str.contains(_RELATION_PREFIX), report, "lines of text and of entities"
        )
        rows = relations.select(
            "line",
            document=pl.coalesce(
                text.str.extract(_RELATION_PREFIX, 1), text.str.extract(_RELATION_PREFIX, 2)
            ),
            fields=text.str.replace(_RELATION_PREFIX, "").str.split("|"),
        )
        reject_rows(
            file,
            rows,
            ~fields.list.len().is_in([_PLAIN_FIELD_COUNT, _FULL_FIELD_COUNT]),
            f"expected {_PLAIN_FIELD_COUNT} or {_FULL_FIELD_COUNT} fields after 'relation'",
            "If the file is truncated, download it again. Otherwise fix that line.",
        )
        yield rows.select(
            "line",
            "document",
            *(
                get_field(role, offset).alias(f"{role}_{name}")
                for role in ROLES
                for name, offset in _ARGUMENT_OFFSETS.items()
            ),
            predicate=get_field("predicate"),
            negated=is_full & fields.list.get(_FULL_NEGATION_INDEX, null_on_oob=True).ne_missing(""),
        )


def _read_xml_rows(file: InputFile, report: Report) -> Iterator[pl.DataFrame]:
    """Yield batches of predications from XML output."""
    schema = {
        **dict.fromkeys(("document", "predicate"), pl.String),
        **{f"{role}_{name}": pl.String for role in ROLES for name in _ARGUMENT_OFFSETS},
        "negated": pl.Boolean,
        "line": pl.Int64,
    }
    documents = iter_elements(file, "Document", report=report)
    rows = (row for document in documents for row in _parse_xml_document(document))
    while batch := list(islice(rows, _XML_BATCH_SIZE)):
        yield pl.DataFrame(batch, schema=schema)


def _parse_xml_document(document: Element) -> Iterator[dict[str, object]]:
    entities = {entity.get("id"): entity.attrib for entity in document.iter("{*}Entity")}
    for predication in document.iter("{*}Predication"):
        children = {get_local_name(child).lower(): child.attrib for child in predication}
        row = {
            "document": document.get("id", "").removeprefix("D"),
            "predicate": children.get("predicate", {}).get("type"),
            "negated": predication.get("negated", "").strip().lower() in ("true", "1"),
            "line": predication.sourceline,
        }
        for role in ROLES:
            argument = children.get(role, {})
            entity = entities.get(argument.get("entityID"), {})
            row |= {f"{role}_{name}": entity.get(attribute) for name, attribute in _XML_ATTRIBUTES.items()}
            row[f"{role}_type"] = argument.get("relSemType")
        yield row


SEMREP = Loader("semrep", "SemRep output: plain, full-fielded or XML", _detect_semrep, _read_semrep)
