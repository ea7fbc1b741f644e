"""Convert rows whose columns are named by role to the tables of a graph."""

from collections.abc import Iterator, Sequence

import polars as pl

from kgbf2.graph.combine import to_exact_synonyms
from kgbf2.graph.schema import (
    CITED_LABEL_RANK,
    IS_A,
    RELATIONS,
    TRIPLE,
    UNKNOWN_RELATION,
    USER_LABEL_RANK,
    Tables,
)
from kgbf2.reading.columns.mapping import ENDPOINTS, ColumnMapping, LinkColumn
from kgbf2.reading.columns.rows import add_prefix, is_entity_row, parse_edge_rows
from kgbf2.reading.columns.table import Table, get_cell_name
from kgbf2.reading.delimited import filter_rows, require_values, split_list_column
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import IngestOptions, Report
from kgbf2.reading.values import parse_optional_flags

_NO_PARENT_VALUES = ["0", "0.0", "-1", "-", "null", "none", "na", "n/a", "nan", r"\n", "root"]
"""The cells that mark a root, unless an entity has such an id or label."""
_QUOTED_OR_WORD = r"('[^']+'|[^\s()']+)"
_RESTRICTION = rf"^\(?{_QUOTED_OR_WORD} (?:some|value) {_QUOTED_OR_WORD}\)?$"
_CLASS_EXPRESSION = r"(?:^|[\s)])(?:some|only|and|or|not|value|min|max|exactly)[\s(]"
_BUILT_IN_TYPE = r"(?i)^(?:owl:)?(?:class|(?:named ?)?individual|datatype|\w+ ?property)$"


def convert_table(file: InputFile, table: Table, options: IngestOptions, report: Report) -> Iterator[Tables]:
    """Yield the entities, relations, facts and evidence of `table`."""
    for rows in table.batches:
        if rows.is_empty():
            continue
        if "head" in rows:
            yield _convert_edges(parse_edge_rows(file, rows), table.symmetric, report)
        if "id" in rows:
            entities = rows.filter(is_entity_row(rows))
            require_values(file, entities, "id")
            if "language" in entities:
                is_requested = pl.col("language").str.extract(r"^(\w+)").is_in(list(options.languages))
                entities = filter_rows(entities, is_requested, report, "labels in other languages")
            yield Tables(entities=_convert_entities(file, entities))
            for link in _get_links(table.mapping):
                yield _convert_links(entities, link, report)
    if table.mapping.constants.get("relation") == IS_A or any(
        link.relation == IS_A for link in _get_links(table.mapping)
    ):
        yield Tables(relations=RELATIONS.from_columns(id=[IS_A], transitive=[True], acyclic=[True]))


def _convert_edges(rows: pl.DataFrame, symmetric: Sequence[str], report: Report) -> Tables:
    """Return the facts of `rows`. A row whose truth value is false counts against its triple."""
    weight, is_false = pl.col("weight"), pl.col("truth").eq_missing(False)
    rows = filter_rows(rows, weight.ne_missing(0), report, "rows with a weight of 0")
    tables = {
        "facts": rows.lazy().select(
            *TRIPLE,
            weight=pl.when(~is_false).then(weight),
            against=pl.when(is_false).then(weight.fill_null(1)),
        )
    }
    if entities := [
        frame for role in ENDPOINTS if (frame := _select_endpoint_entities(rows, role)) is not None
    ]:
        tables["entities"] = pl.concat(entities, how="diagonal")
    if "document" in rows:
        documents = rows.lazy().filter(~is_false).select(*TRIPLE, split_list_column("document", "|;"))
        tables["evidence"] = documents.explode("document").drop_nulls()
    if "direction" in rows:
        is_undirected = pl.col("direction").str.to_lowercase().eq_missing("undirected").all()
        by_relation = rows.group_by(pl.col("relation").fill_null(UNKNOWN_RELATION)).agg(is_undirected)
        symmetric = by_relation.filter("direction")["relation"].to_list()
    elif symmetric:
        symmetric = rows["relation"].filter(rows["relation"].is_in(symmetric)).unique().to_list()
    if symmetric:
        tables["relations"] = RELATIONS.from_columns(id=list(symmetric)).with_columns(symmetric=True)
    return Tables(**tables)


def _select_endpoint_entities(rows: pl.DataFrame, role: str) -> pl.LazyFrame | None:
    """Return the labels and types of the endpoint `role`, or None if `rows` have neither."""
    columns = {"label": f"{role}_label", "types": f"{role}_type"}
    if not (columns := {name: column for name, column in columns.items() if column in rows}):
        return None
    entities = rows.lazy().select(id=role, **columns).unique().with_columns(rank=CITED_LABEL_RANK)
    return entities.with_columns(split_list_column("types", "|;")) if "types" in columns else entities


def _convert_entities(file: InputFile, rows: pl.DataFrame) -> pl.LazyFrame:
    columns: dict[str, pl.Expr | pl.Series] = {
        "label": pl.col("label"),
        "description": pl.col("description"),
        "types": split_list_column("types", "|,;"),
        "xrefs": split_list_column("xrefs"),
        "synonyms": to_exact_synonyms(split_list_column("synonyms")),
    }
    columns = {role: value for role, value in columns.items() if role in rows}
    if "obsolete" in rows:
        columns["obsolete"] = parse_optional_flags(file, rows, "obsolete")
    id = add_prefix("id", "prefix") if "prefix" in rows else pl.col("id")
    return rows.lazy().select(id, **columns, rank=USER_LABEL_RANK)


def _get_links(mapping: ColumnMapping) -> list[LinkColumn]:
    if "parent" not in mapping.columns:
        return list(mapping.links)
    return [LinkColumn(mapping.columns["parent"], mapping.constants.get("relation", IS_A)), *mapping.links]


def _convert_links(entities: pl.DataFrame, link: LinkColumn, report: Report) -> Tables:
    """Return a fact from each of `entities` to each id or label in its cell of the column `link`."""
    tail, cell = pl.col("tail"), pl.col(get_cell_name(link.column))
    rows = entities.select(
        *entities.select(pl.col("^prefix$")).columns,
        head="id",
        relation=pl.lit(link.relation),
        tail=cell.str.split(link.separator) if link.separator else pl.concat_list(cell),
        axiom=pl.lit(link.axiom),
    )
    rows = rows.explode("tail").with_columns(tail.str.strip_chars()).filter(tail != "")
    ids = entities["id"].unique()
    named = entities.select("id", "label").drop_nulls().unique() if "label" in entities else None
    if link.is_manchester:
        is_name = tail.is_in(named["label"].implode()) if named is not None else pl.lit(False)
        rows = _parse_class_expressions(rows, is_name, report)
    # pandas writes integers as `7.0` in a column with empty cells.
    resolved: list[pl.Expr] = [
        pl.when(name.is_in(ids.implode())).then(name) for name in (tail, tail.str.strip_suffix(".0"))
    ]
    if named is not None and len(named := named.filter(pl.col("label").is_unique())):
        resolved.append(tail.replace_strict(named["label"], named["id"], default=None))
    external = pl.when(~tail.str.to_lowercase().is_in(_NO_PARENT_VALUES)).then(tail)
    rows = rows.with_columns(tail=pl.coalesce(*resolved, external))
    rows = filter_rows(
        rows, (tail != pl.col("head")).fill_null(False), report, "parent cells that mark a root"
    )
    if "prefix" in rows:
        rows = rows.with_columns(add_prefix(role, "prefix") for role in ENDPOINTS)
    return Tables(facts=rows.lazy().select(*TRIPLE, "axiom"))


def _parse_class_expressions(rows: pl.DataFrame, is_name: pl.Expr, report: Report) -> pl.DataFrame:
    """Rewrite each superclass `R some X` as a fact of R, unquote labels, and skip other class expressions."""
    tail, relation = pl.col("tail"), pl.col("relation")
    rows = rows.filter((relation != "instance_of") | ~tail.str.contains(_BUILT_IN_TYPE))
    is_restriction = (relation == IS_A) & ~is_name & tail.str.contains(_RESTRICTION)
    property_id = tail.str.extract(_RESTRICTION, 1).str.strip_chars("'").str.replace_all(" ", "_")
    rows = rows.with_columns(
        relation=pl.when(is_restriction).then(property_id).otherwise(relation),
        tail=pl.when(is_restriction).then(tail.str.extract(_RESTRICTION, 2)).otherwise(tail),
        axiom=pl.when(is_restriction).then(pl.lit("restriction")).otherwise("axiom"),
    )
    is_named = is_name | ~tail.str.replace_all("'[^']*'", "_").str.contains(_CLASS_EXPRESSION)
    rows = filter_rows(rows, is_named, report, "complex class expressions")
    return rows.with_columns(tail.str.replace("^'(.*)'$", "$1"))
