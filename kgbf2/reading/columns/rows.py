"""Validate rows whose columns are named by role, and keep apart the ids that are local to a type."""

import re
from collections.abc import Sequence

import polars as pl

from kgbf2.graph.schema import UNKNOWN_ENTITY
from kgbf2.reading.columns.mapping import ENDPOINTS
from kgbf2.reading.columns.profile import NUMBER
from kgbf2.reading.delimited import add_missing_columns, require_values
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import Report
from kgbf2.reading.values import is_truth_column, parse_optional_flags, parse_truth_values, parse_weights

_TOTAL_LABEL = re.compile("(?:Grand [Tt]|T)otal:?|(?:GRAND )?TOTAL:?|Sum:?")


def parse_edge_rows(file: InputFile, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the edges among `rows`, with prefixed ids, a float `weight` and a Boolean `truth`.

    `relation` and `weight` are null where the cell is empty. `truth` is null only if there is no such column.
    """
    if "id" in rows:
        rows = rows.filter(~is_entity_row(rows))
    require_values(file, rows, *ENDPOINTS, remedy=f"Fill it in, with {UNKNOWN_ENTITY} if it is unknown.")
    if "weight" in rows and "truth" not in rows and is_truth_column(rows["weight"], ignore=("0", "0.0")):
        rows = rows.rename({"weight": "truth"})
    is_true = parse_truth_values(file, rows, "truth") if "truth" in rows else pl.lit(None, pl.Boolean)
    if "negated" in rows:
        is_true = is_true.fill_null(True) & ~parse_optional_flags(file, rows, "negated")
    rows = add_missing_columns(rows, ("relation", "weight"))
    return rows.with_columns(
        parse_weights(file, rows, "weight"),
        is_true.alias("truth"),
        *(add_prefix(role, f"{role}_prefix") for role in ENDPOINTS if f"{role}_prefix" in rows),
    )


def drop_total_row(cells: pl.DataFrame, report: Report) -> pl.DataFrame:
    """Return `cells` without a spreadsheet's last row of sums: the word Total, numbers and empty cells."""
    if len(cells) < 2:
        return cells
    values = cells.drop("line").row(-1)
    texts = [value for value in values if value and not NUMBER.fullmatch(value)]
    if None in values and len(texts) == 1 and _TOTAL_LABEL.fullmatch(texts[0]):
        report.skip("rows of totals")
        return cells.head(-1)
    return cells


def is_entity_row(rows: pl.DataFrame) -> pl.Expr:
    """Match the `rows` that describe an entity. A table may mix them with edges, as APOC's export does."""
    return pl.col("id").is_not_null() & pl.col("head").is_null() if "head" in rows else pl.lit(True)


def add_prefix(id_column: str, prefix_column: str) -> pl.Expr:
    """Return `id_column` as `prefix:id`, except where the prefix is null or the id is unknown."""
    id = pl.col(id_column)
    return pl.coalesce(pl.when(id != UNKNOWN_ENTITY).then(pl.col(prefix_column) + ":" + id), id).alias(
        id_column
    )


def separate_local_ids(file: InputFile, rows: pl.DataFrame, report: Report) -> pl.DataFrame:
    """Add prefix columns to `rows` if an id has several types, so that it becomes one entity per type.

    An id with a colon is global, and so is an id that has the same label under each type. If a code such as
    `101` has several types, every local id is prefixed. If only names such as `Paris` do, only those are.
    """
    if "head" in rows:
        sides = [(role, f"{role}_type", f"{role}_label", f"{role}_prefix") for role in ENDPOINTS]
    else:
        sides = [("id", "types", "label", "prefix")] if "label" in rows else []
    sides = [side for side in sides if side[1] in rows and side[3] not in rows]
    if not sides or (shared_ids := _find_ids_with_several_types(rows, sides)).is_empty():
        return rows
    has_codes = shared_ids.str.contains(r"^\S*\d\S*$").any()
    for id, type_column, label, prefix in sides:
        if has_codes:
            is_local = ~pl.col(id).str.contains(":", literal=True)
        else:
            is_local = pl.col(id).is_in(shared_ids.implode())
            rows = add_missing_columns(rows, [label])
            rows = rows.with_columns(pl.col(label).fill_null(pl.when(is_local).then(id)))
        rows = rows.with_columns(pl.when(is_local).then(type_column).alias(prefix))
    scope = "every id without a prefix" if has_codes else "each of them"
    examples = ", ".join(map(repr, shared_ids.sort().head(3)))
    report.warn(file.path, f"ids such as {examples} have several types, so {scope} was read as TYPE:ID")
    return rows


def _find_ids_with_several_types(rows: pl.DataFrame, sides: Sequence[tuple[str, str, str, str]]) -> pl.Series:
    rows = add_missing_columns(rows, [label for _, _, label, _ in sides])
    entities = pl.concat(
        rows.lazy().select(id=id, type=type_column, label=label).unique()
        for id, type_column, label, _ in sides
    )
    id, label = pl.col("id"), pl.col("label")
    local = entities.drop_nulls(["id", "type"]).filter(
        ~id.str.contains(":", literal=True), id != UNKNOWN_ENTITY
    )
    is_shared = (pl.col("type").n_unique() > 1) & ((label.n_unique() > 1) | label.is_null().all())
    return local.group_by("id").agg(is_shared=is_shared).filter("is_shared").collect()["id"]
