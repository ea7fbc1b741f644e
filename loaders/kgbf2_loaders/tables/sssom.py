"""Loader for SSSOM: a table of mappings between ontology terms, with a metadata block in comments."""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from kgbf2.graph.curies import expand_curie, normalize_entity_ids
from kgbf2.graph.schema import CITED_LABEL_RANK, RELATIONS, TRIPLE, Tables
from kgbf2.reading.delimited import add_missing_columns, filter_rows, read_rows, require_values
from kgbf2.reading.input import HEAD_BYTES, InputFile
from kgbf2.reading.layout import TableLayout, detect_layout, find_columns
from kgbf2.reading.loader import IngestOptions, Loader, Match, Report
from kgbf2.reading.values import parse_weights

_COLUMNS = {
    "head": ["subject_id"],
    "relation": ["predicate_id"],
    "tail": ["object_id"],
    "head_label": ["subject_label"],
    "tail_label": ["object_label"],
    "head_type": ["subject_type"],
    "tail_type": ["object_type"],
    "modifier": ["predicate_modifier"],
    "confidence": ["confidence"],
}
_EQUIVALENCE_PREDICATES = ["skos:exactMatch", "owl:equivalentClass", "owl:sameAs"]
_SYMMETRIC_PREDICATES = [
    *_EQUIVALENCE_PREDICATES,
    "owl:equivalentProperty",
    "skos:closeMatch",
    "skos:relatedMatch",
]
_INVERSES = {"skos:broadMatch": "skos:narrowMatch", "skos:narrowMatch": "skos:broadMatch"}
_MIN_MERGE_CONFIDENCE = 0.5
_NO_TERM = "sssom:NoTermFound"
_IS_NEGATED = pl.col("modifier").str.to_lowercase().eq_missing("not")
_SYNONYM_SCOPES = {
    **dict.fromkeys(_EQUIVALENCE_PREDICATES, "exact"),
    "skos:broadMatch": "broad",
    "skos:narrowMatch": "narrow",
}
_RESOLVER_NAMESPACE = r"^https?://(bioregistry\.io|n2t\.net|w3id\.org/(semapv|sssom))/"
"""The namespaces of CURIE resolvers and of SSSOM itself, which no ontology uses for its terms."""
_MULTILINE_CELL = re.compile(r'"(?<![^\t\n]")(?:[^"\t\n]|"")*+[\t\n](?:[^"]|"")*+"(?=[\t\n])')
"""A quoted cell that contains a tab or a line break."""
_LINE_BREAK_MARKER = "\x1e"


def _detect_sssom(file: InputFile) -> Match:
    if ".sssom." in file.name and file.suffix in (".tsv", ".csv"):
        return Match.SPECIAL
    layout = _detect_sssom_layout(file, file.head)
    sssom_columns = {"mapping_justification", "match_type", "predicate_modifier"}.intersection(layout.header)
    return Match.SPECIAL if sssom_columns or re.search(r"(?m)^#\s*curie_map:", file.head) else Match.NO


def _read_sssom(files: Sequence[InputFile], options: IngestOptions, report: Report) -> Iterator[Tables]:
    for file in files:
        text = file.text()
        header = re.search(r"(?im)^[^#\n]*\bpredicate.id\b", text)
        head_text = text[: (header.end() if header else 0) + HEAD_BYTES]  # The curie_map may be long.
        if not (layout := _detect_sssom_layout(file, head_text)).header:
            raise file.error(
                "it has no SSSOM header", "Add the columns subject_id, predicate_id and object_id."
            )
        columns = find_columns(layout.header, _COLUMNS)
        if not options.merge:
            columns.pop("confidence", None)
        blocks = [(1, _flatten_quoted_cells(text, layout))]
        frames = read_rows(file, layout, columns, report, blocks)
        rows = add_missing_columns(pl.concat(frames), list(_COLUMNS))
        report.read["mappings"] += len(rows)
        is_literal = _is_literal("head") | _is_literal("tail")
        require_values(file, rows.filter(~is_literal), *TRIPLE)
        has_terms = pl.col("head").ne_missing(_NO_TERM) & pl.col("tail").ne_missing(_NO_TERM)
        rows = filter_rows(rows, has_terms, report, "rows that say no term was found")
        if set_id := re.search(r"""(?m)^#\s*mapping_set_id:\s*["']?([^\s"']+)""", head_text):
            report.declared_name = set_id[1]
            report.all_declared_names.add(set_id[1])
        rows = _resolve_curies(rows, _parse_curie_map(head_text), report)
        rows = rows.with_columns(parse_weights(file, rows, "confidence"))
        yield _build_tables(rows.filter(~is_literal), options.merge, report)
        yield _convert_literals(rows.filter(is_literal), report)


def _detect_sssom_layout(file: InputFile, head_text: str) -> TableLayout:
    return detect_layout(
        file, lambda keys: find_columns(keys, _COLUMNS).keys() >= {*TRIPLE}, head_text=head_text
    )


def _flatten_quoted_cells(text: str, layout: TableLayout) -> str:
    """Replace the tabs and line breaks in the quoted cells of a TSV with spaces, keeping the line numbers.

    SSSOM allows them, although in other TSV files a tab always ends the cell.
    """
    if layout.dialect.separator != "\t" or '"' not in text:
        return text

    def flatten_cell(match: re.Match[str]) -> str:
        # Stray quotes in two complete rows do not enclose a cell.
        line_start, line_end = text.rfind("\n", 0, match.start()) + 1, text.index("\n", match.end())
        if all(line.count("\t") == layout.width - 1 for line in text[line_start:line_end].split("\n")):
            return match[0]
        return match[0].replace("\t", " ").replace("\n", _LINE_BREAK_MARKER)

    def restore_line_count(match: re.Match[str]) -> str:
        return match[0].replace(_LINE_BREAK_MARKER, " ") + "\n" * match[0].count(_LINE_BREAK_MARKER)

    return re.sub(f"{_LINE_BREAK_MARKER}.*", restore_line_count, _MULTILINE_CELL.sub(flatten_cell, text))


def _parse_curie_map(head_text: str) -> dict[str, str]:
    """Return the namespace of each prefix. A YAML parser would reject metadata that a spreadsheet saved."""
    block = re.search(r"(?m)^\"?#( *)curie_map:.*\n(?:\"?#\1 .*\n|#?\s*?\n)*", head_text)
    entry = r"""([\w.-]+)["']?: +["']*((?:https?://|urn:)[^\s"',;}]+)"""
    return dict(re.findall(entry, block[0])) if block else {}


def _resolve_curies(rows: pl.DataFrame, curie_map: dict[str, str], report: Report) -> pl.DataFrame:
    """Replace each CURIE in `rows` with the id that an RDF file would give its IRI.

    If that id is a full IRI, the CURIE is kept if its prefix is a standard one, or if the graph has ids with
    that prefix and none in its namespace.
    """
    curie, prefix, namespace = pl.col("curie"), pl.col("prefix"), pl.col("namespace")
    table = (
        pl.concat(rows[column] for column in TRIPLE)
        .unique()
        .to_frame("curie")
        .with_columns(prefix=curie.str.extract("^([^:]*):"))
        .with_columns(namespace=prefix.replace_strict(curie_map, default=None, return_dtype=pl.String))
        .drop_nulls()
    )
    iris = table.select(namespace + curie.str.replace("^[^:]*:", "")).to_series()
    table = table.with_columns(id=normalize_entity_ids(iris))
    is_iri = pl.col("id").str.contains("^(https?|urn):")
    prefixes = table.filter(is_iri, ~namespace.str.contains(_RESOLVER_NAMESPACE))["prefix"].unique()
    expanded = [
        name
        for name, probe in zip(prefixes, normalize_entity_ids(prefixes + ":0"), strict=True)
        if expand_curie(probe) is None
    ]
    if expanded and report.load_existing_ids:
        ids = report.load_existing_ids()
        expanded = [
            name
            for name in expanded
            if ids.str.starts_with(curie_map[name]).any() or not ids.str.starts_with(f"{name}:").any()
        ]
    table = table.filter(~is_iri | prefix.is_in(expanded))
    return rows.with_columns(pl.col(TRIPLE).replace(table["curie"], table["id"]))


def _is_literal(role: str) -> pl.Expr:
    """Return whether the mapping's `role`, "head" or "tail", is a text and not an entity."""
    return pl.col(f"{role}_type").str.contains("(?i)literal$").fill_null(False) & pl.col(role).is_null()


def _convert_literals(rows: pl.DataFrame, report: Report) -> Tables:
    """Make the text of each literal mapping in `rows` a synonym of the entity that it is mapped to."""
    relation, is_head = pl.col("relation"), _is_literal("head")
    # The scope describes the text relative to the entity, and a predicate its object relative to its subject.
    predicate = pl.when(is_head).then(relation.replace(_INVERSES)).otherwise(relation)
    synonyms = rows.filter(~_IS_NEGATED).select(
        id=pl.coalesce("head", "tail"),
        label=pl.when(is_head).then("tail_label").otherwise("head_label"),
        text=pl.when(is_head).then("head_label").otherwise("tail_label"),
        scope=predicate.replace_strict(_SYNONYM_SCOPES, default="related", return_dtype=pl.String),
    )
    synonyms = synonyms.drop_nulls(["id", "text"])
    report.skip("literal mappings that are negated or incomplete", len(rows) - len(synonyms))
    synonym_list = pl.concat_list(pl.struct("text", "scope"))
    return Tables(
        entities=synonyms.lazy().select("id", "label", synonyms=synonym_list, rank=CITED_LABEL_RANK)
    )


def _build_tables(rows: pl.DataFrame, merge: bool, report: Report) -> Tables:
    """Convert mapping `rows` to tables. If `merge`, confident equivalences also become merges."""
    merges = rows.clear()
    if merge:
        is_equivalence = pl.col("relation").is_in(_EQUIVALENCE_PREDICATES)
        pair = pl.min_horizontal("head", "tail"), pl.max_horizontal("head", "tail")
        is_confident = pl.col("confidence").fill_null(1) >= _MIN_MERGE_CONFIDENCE
        is_mergeable = is_confident & ~(is_equivalence & _IS_NEGATED).any().over(pair)
        merges = filter_rows(
            rows.with_columns(is_mergeable=is_mergeable).filter(is_equivalence, ~_IS_NEGATED),
            pl.col("is_mergeable"),
            report,
            "merges that are denied or have a confidence under 0.5",
        )
    entities = [
        rows.lazy().select(id=role, label=f"{role}_label", rank=CITED_LABEL_RANK) for role in ("head", "tail")
    ]
    relation = pl.col("id")
    return Tables(
        entities=pl.concat(entities).unique(),
        relations=RELATIONS.from_columns(id=rows["relation"].unique()).with_columns(
            symmetric=relation.is_in(_SYMMETRIC_PREDICATES),
            transitive=relation.is_in(_EQUIVALENCE_PREDICATES),
            inverse=relation.replace_strict(_INVERSES, default=None),
        ),
        facts=rows.lazy().select(*TRIPLE, against=pl.when(_IS_NEGATED).then(1.0)),
        merges=merges.lazy().select(id="tail", into="head"),
    )


SSSOM = Loader("sssom", "SSSOM mappings", _detect_sssom, _read_sssom)
