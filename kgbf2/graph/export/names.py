"""An export fails on an id that its format cannot represent exactly, and omits such a name."""

import logging

import polars as pl

from kgbf2.errors import UsageError

log = logging.getLogger(__name__)


def check_ids(rows: pl.DataFrame, columns: tuple[str, ...], pattern: str, format_name: str) -> None:
    """Raise `UsageError` if an id in the `columns` of `rows` matches `pattern`."""
    for column in columns:
        if len(invalid_ids := rows[column].filter(rows[column].str.contains(pattern))):
            raise UsageError(
                f"{format_name} cannot represent a control character in the id {invalid_ids[0]!r}. "
                "Correct the id in its source, and ingest that again."
            )


def drop_invalid_names(
    entities: pl.DataFrame, label_pattern: str, item_pattern: str, format_name: str
) -> pl.DataFrame:
    """Return `entities` without the labels that match `label_pattern`, and warn if there are any.

    The synonyms, types and xrefs that match `item_pattern` are dropped too.
    """
    label, item = pl.col("label"), pl.element()
    valid = entities.with_columns(
        pl.when(~label.str.contains(label_pattern)).then(label).alias("label"),
        pl.col("synonyms").list.filter(~item.struct.field("text").str.contains(item_pattern)),
        pl.col("types", "xrefs").list.filter(~item.str.contains(item_pattern)),
    )
    name_count = pl.sum_horizontal(label.is_not_null(), pl.col("synonyms", "types", "xrefs").list.len())
    is_affected = entities.select(name_count).to_series() != valid.select(name_count).to_series()
    if len(affected_ids := entities["id"].filter(is_affected)):
        log.warning(
            "Left out the names that %s cannot represent, of %d entities such as %s.",
            format_name,
            len(affected_ids),
            affected_ids[0],
        )
    return valid
