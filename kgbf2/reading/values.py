"""The usual column names of user-written tables, and the parsers of their weight and truth cells."""

from collections.abc import Sequence

import polars as pl

from kgbf2.reading.delimited import add_missing_columns, reject_rows, require_values
from kgbf2.reading.input import InputFile


def _add_suffixes(words: str) -> list[str]:
    return [word + suffix for word in words.split() for suffix in ("_id", "_curie", "", "_name", "_label")]


COLUMN_NAMES = {
    "head": [*_add_suffixes("head subject source from start child entity1 node1"), "h", "s", "src"],
    "relation": [
        *("relation", "predicate", "relationship", "relation_type", "relationship_type", "edge_type"),
        *_add_suffixes("predicate relation rel property"),
        *("edge_label", "interaction", "metaedge", "r", "p"),
    ],
    "tail": [*_add_suffixes("tail object target to end parent entity2 node2"), "t", "o", "dst"],
    "weight": ["weight", "count", "frequency", "freq", "num_instances", "n"],
    "truth": ["truth", "true", "is_true", "correct", "valid"],
    "negated": ["negated", "is_negated"],
    "id": ["id", "identifier", "curie", "iri", "uri", "entity_id", "term_id", "entity"],
    "label": ["label", "name", "preferred_label", "pref_label", "preflabel", "term", "title"],
    "description": ["description", "definition", "def", "gloss"],
}
"""The header names of each column, in order of preference."""
TRUTH_VALUES = {
    **dict.fromkeys(("1", "+1", "1.0", "y", "yes", "t", "true"), True),
    **dict.fromkeys(("-1", "-1.0", "0", "0.0", "n", "no", "f", "false"), False),
}


def parse_weights(file: InputFile, rows: pl.DataFrame, column: str) -> pl.Expr:
    """Return `column` as floats. Raises `InputError` unless each cell is null, or finite and nonnegative."""
    weight = pl.col(column).cast(pl.Float64, strict=False)
    reject_rows(
        file,
        rows,
        pl.col(column).is_not_null() & ~(weight.is_finite() & (weight >= 0)).fill_null(False),
        f"the weight {{{column}!r}} is not a number of 0 or more",
        "Write it like 1234.5, or leave it empty. If this is no weight, name the columns with --columns.",
    )
    return weight


def parse_truth_values(file: InputFile, rows: pl.DataFrame, column: str) -> pl.Expr:
    """Return `column` as Booleans. Raises `InputError` unless each cell is in `TRUTH_VALUES`."""
    is_true = pl.col(column).str.to_lowercase().replace_strict(TRUTH_VALUES, default=None)
    remedy = "Write 1 or -1, y or n, true or false."
    require_values(file, rows, column, remedy=remedy)
    reject_rows(file, rows, is_true.is_null(), f"{{{column}!r}} is neither true nor false", remedy)
    return is_true


def parse_optional_flags(file: InputFile, rows: pl.DataFrame, column: str) -> pl.Series:
    """Like `parse_truth_values`, but an empty cell or a missing `column` means false."""
    filled = add_missing_columns(rows, [column]).select("line", pl.col(column).fill_null("false"))
    return filled.select(parse_truth_values(file, filled, column)).to_series()


def infer_value_role(cells: pl.Series) -> str | None:
    """Return "truth", "weight" or None. Invalid cells are rejected later, with their line number."""
    is_numeric = cells.cast(pl.Float64, strict=False).is_not_null()
    is_truth_word = cells.str.to_lowercase().is_in(list(TRUTH_VALUES)) & ~is_numeric
    if is_truth_word.any() or is_truth_column(cells) or cells.eq_missing("1").all():
        return "truth"
    # Text in only some rows indicates a stray separator. It must fail as a weight, not be skipped as notes.
    return "weight" if is_numeric.any() or cells.has_nulls() else None


def is_truth_column(cells: pl.Series, ignore: Sequence[str] = ()) -> bool:
    """Return whether all `cells` are truth values, and at least one that is not in `ignore` is false."""
    values = set(cells.drop_nulls().unique().head(100).str.to_lowercase())
    return values <= TRUTH_VALUES.keys() and not all(
        TRUTH_VALUES[value] for value in values.difference(ignore)
    )
