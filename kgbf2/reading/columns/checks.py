"""Test an assignment of roles against the data. Each `find_*_problem` returns a description, or None."""

import re
from collections.abc import Sequence
from enum import Enum, auto

from kgbf2.reading.columns.lexicon import can_be_relation_name, is_column_name, is_relation_name
from kgbf2.reading.columns.profile import NUMBER, ColumnProfile

MAJORITY = 0.5
MIN_OVERLAP = 0.2
"""Two columns with this `compute_overlap` are taken to hold the same kind of entity."""
_MIN_ROWS_FOR_COUNTS = 4
"""With fewer rows, the numbers of distinct values are no evidence."""
_MIN_ROWS_FOR_REPEATS = 8
"""With this many rows, some relation is expected to occur twice."""
_MAX_UNRECOGNIZED_RELATIONS = 30
_PROVENANCE = re.compile(r"(?i)pmid|pmc|pubmed|doi|https?:|\d{4}-\d\d|(?:\S+ ){4}")
_NOT_RELATIONS = "the relation column does not look like relations"


class FirstRow(Enum):
    """The interpretation of a first row whose cells are not known column names."""

    DATA = auto()
    UNCLEAR = auto()
    HEADER = auto()


def classify_first_row(cells: Sequence[str], columns: Sequence[ColumnProfile]) -> FirstRow:
    """Compare the first row's `cells` with the profiles of the other rows' `columns`."""
    pairs = [(cell, column) for cell, column in zip(cells, columns, strict=False) if cell and column.values]
    if not pairs or any(NUMBER.fullmatch(cell) and column.is_numeric for cell, column in pairs):
        return FirstRow.DATA
    has_enough_rows = max(len(column.values) for _, column in pairs) >= 2
    if has_enough_rows and any(column.is_numeric for _, column in pairs[3:]):
        return FirstRow.HEADER  # A name above a column of weights.
    name_count = sum(is_column_name(cell) for cell, _ in pairs)
    data_name_count = sum(column.compute_fraction(is_column_name) for _, column in pairs)
    # One column name may also be a value, as `disease` is in a column of types.
    is_all_names = (
        name_count == len(pairs) > 2 and data_name_count < 1 and pairs[1][0] not in pairs[1][1].counts
    )
    if sum(cell in column.counts for cell, column in pairs) > is_all_names:
        return FirstRow.DATA
    if any(is_relation_name(cell) and column.relation_fraction > 0 for cell, column in pairs):
        return FirstRow.DATA
    if any(column.id_pattern == re.sub(r"\d+", "0", cell) for cell, column in pairs):
        return FirstRow.DATA
    has_relation = any(is_relation_name(cell) for cell, _ in pairs[1:2]) and len(pairs) > 2
    if name_count >= max(2, data_name_count + 1) and not has_relation:
        return FirstRow.HEADER
    if not has_enough_rows:
        return FirstRow.DATA
    # Count the columns in which all other values share a form that the first cell lacks.
    id_mismatch_count = sum(
        column.compute_fraction(_has_id_syntax) == 1 and not _has_id_syntax(cell) for cell, column in pairs
    )
    case_mismatch_count = sum(
        column.compute_fraction(lambda value: value[0].isupper()) == (not cell[0].isupper())
        for cell, column in pairs
    )
    if has_relation and case_mismatch_count < 2 and id_mismatch_count < 2:
        return FirstRow.DATA
    if id_mismatch_count >= 2 or (id_mismatch_count and name_count):
        return FirstRow.HEADER
    if any(cell in column.counts for cell, _ in pairs for column in columns):
        return FirstRow.DATA
    if id_mismatch_count or case_mismatch_count >= 2:
        return FirstRow.UNCLEAR
    if len(pairs) < 3:
        return FirstRow.UNCLEAR if name_count > data_name_count + MAJORITY else FirstRow.DATA
    cell, column = max(pairs, key=lambda pair: (pair[1].relation_fraction, -pair[1].distinct_count))
    if can_be_relation_name(cell) and not is_column_name(cell):
        return FirstRow.DATA
    # By the Good-Turing estimate, this is the probability that a data row has a relation of its own.
    singleton_fraction = sum(count == 1 for count in column.counts.values()) / len(column.values)
    is_outlier = singleton_fraction < 0.05 and len(column.values) >= 3
    is_outlier |= column.relation_fraction == 1 and (name_count > 0 or not can_be_relation_name(cell))
    return FirstRow.UNCLEAR if is_outlier else FirstRow.DATA


def find_named_order_problem(head: ColumnProfile, relation: ColumnProfile, tail: ColumnProfile) -> str | None:
    """Return how the data contradicts a header that names these columns."""
    if not relation.values or _has_relation_names(relation, head, tail):
        return None
    if problem := _find_misplaced_relation(head, relation, tail):
        return problem
    if relation.is_measurement or (relation.is_row_number and len(relation.values) >= _MIN_ROWS_FOR_REPEATS):
        return f"{_NOT_RELATIONS}: it holds measurements or row numbers"
    if (
        head.is_numeric
        and tail.is_numeric
        and not head.is_row_number
        and len(relation.values) >= 20
        and _has_unique_names(head, relation, tail)
    ):
        return f"{_NOT_RELATIONS}: its values do not repeat"
    if relation.is_integer:
        few, many = sorted((head.distinct_count, tail.distinct_count))
        is_swapped = head.is_integer and tail.is_integer and 10 * few < min(many, relation.distinct_count)
    else:
        overlap = max(relation.compute_overlap(head), relation.compute_overlap(tail))
        is_swapped = overlap >= MAJORITY and not head.compute_overlap(tail)
        is_swapped &= relation.distinct_count > min(head.distinct_count, tail.distinct_count)
    return f"{_NOT_RELATIONS}: it resembles a column of entities" if is_swapped else None


def find_order_problem(head: ColumnProfile, relation: ColumnProfile, tail: ColumnProfile) -> str | None:
    """Return why three unnamed columns may not be in the order head, relation, tail."""
    if not (head.values and tail.values):
        return "a column is empty" if relation.values else None
    if not relation.values:
        return _find_misplaced_relation(head, relation, tail)
    if _has_relation_names(relation, head, tail):
        return None
    if problem := _find_misplaced_relation(head, relation, tail):
        return problem
    if head.is_integer and relation.is_integer and tail.is_integer:
        return _find_integer_order_problem(head, relation, tail)
    plausibility = relation.possible_relation_fraction
    if plausibility >= MAJORITY and all(
        plausibility > other.possible_relation_fraction or relation.distinct_count < other.distinct_count
        for other in (head, tail)
    ):
        return None
    if (
        relation.is_measurement
        or head.is_measurement != tail.is_measurement
        or _has_scores(head, relation, tail)
    ):
        return f"{_NOT_RELATIONS}, and a column holds numbers that may be scores"
    if head.is_row_number and not tail.is_integer and relation.distinct_count > 1:
        return "the first column holds row numbers"
    if _has_unique_names(head, relation, tail):
        return f"{_NOT_RELATIONS}: its values do not repeat"
    endpoint_overlap = head.compute_overlap(tail)
    relation_overlap = max(relation.compute_overlap(head), relation.compute_overlap(tail))
    if relation_overlap > endpoint_overlap and (
        relation_overlap >= MIN_OVERLAP or relation.distinct_count > _MAX_UNRECOGNIZED_RELATIONS
    ):
        return f"{_NOT_RELATIONS}: it shares values with a column of entities"
    if head.id_pattern != tail.id_pattern and relation.id_pattern in {head.id_pattern, tail.id_pattern} - {
        None
    }:
        return f"{_NOT_RELATIONS}: its ids have the form of the entities' ids"
    if endpoint_overlap >= MIN_OVERLAP or (head.id_pattern and head.id_pattern == tail.id_pattern):
        return None
    return None if _has_relation_statistics(head, relation, tail) else _NOT_RELATIONS


def find_extra_column_problem(
    head: ColumnProfile, relation: ColumnProfile, tail: ColumnProfile, extra: ColumnProfile
) -> str | None:
    """Return why the unused column `extra` may hold the relation or an endpoint."""
    if (
        not extra.values
        or extra.is_measurement
        or extra.compute_fraction(_PROVENANCE.match)
        >= MAJORITY
        > max(head.compute_fraction(_PROVENANCE.match), tail.compute_fraction(_PROVENANCE.match))
    ):
        return None
    has_relation_names = relation.possible_relation_fraction >= MAJORITY
    if not relation.values and not extra.is_numeric:
        return "the relation column is empty"
    if not extra.is_numeric and (
        extra.relation_fraction >= MAJORITY > relation.relation_fraction
        or (
            not has_relation_names
            and extra.distinct_count <= max(2 * relation.distinct_count, 5) < len(extra.values)
        )
    ):
        return "a further column may hold the relations"
    is_joined = head.compute_overlap(tail) >= MIN_OVERLAP
    holds_values = [other.is_measurement or _is_year(other) or other.is_row_number for other in (head, tail)]
    if extra.is_numeric:
        # An integer may be an id if only one of the endpoints is such an integer.
        is_id = [
            other.is_integer and not is_value
            for other, is_value in zip((head, tail), holds_values, strict=True)
        ]
        is_endpoint = (
            extra.is_integer and not (is_joined or _is_year(extra) or extra.is_row_number) and sum(is_id) == 1
        )
    elif max(extra.compute_overlap(head), extra.compute_overlap(tail)) >= MIN_OVERLAP or (
        extra.id_pattern and extra.id_pattern in (head.id_pattern, tail.id_pattern)
    ):
        is_endpoint = True
    else:
        # Either endpoint may be a column of types, dates or scores.
        has_few_values = len(extra.values) >= _MIN_ROWS_FOR_COUNTS - 1 and any(
            other.is_categorical and other.distinct_count < extra.distinct_count for other in (head, tail)
        )
        is_endpoint = not is_joined and (
            has_few_values or any(holds_values) or (tail.is_numeric and not head.is_numeric)
        )
    return "a further column looks like entities" if is_endpoint else None


def is_time_or_id(column: ColumnProfile) -> bool:
    """Return whether a numeric `column` holds years, dates, timestamps or serial numbers, and not weights."""
    if not column.is_integer or len(column.values) < 2:
        return False
    is_row_number = column.is_row_number and len(column.values) >= _MIN_ROWS_FOR_REPEATS
    return is_row_number or _is_year(column) or min(map(int, column.counts)) >= 1_000_000


def _is_year(column: ColumnProfile) -> bool:
    return column.is_integer and all(1400 <= int(value) <= 2100 for value in column.counts)


def _has_id_syntax(value: str) -> bool:
    return bool(re.search(r"[:/\d]", value))


def _has_relation_names(relation: ColumnProfile, *others: ColumnProfile) -> bool:
    return relation.relation_fraction >= max(MAJORITY, *(other.relation_fraction for other in others))


def _find_misplaced_relation(head: ColumnProfile, relation: ColumnProfile, tail: ColumnProfile) -> str | None:
    for role, column, opposite in (("head", head, tail), ("tail", tail, head)):
        has_names = column.relation_fraction >= max(0.3, 2 * relation.relation_fraction)
        has_names &= column.relation_fraction > 2 * opposite.relation_fraction
        if has_names and column.distinct_count <= 2 * relation.distinct_count + 2:
            return f"{_NOT_RELATIONS}, but the {role} column does"
    return None


def _has_scores(head: ColumnProfile, relation: ColumnProfile, tail: ColumnProfile) -> bool:
    """Return whether `tail` is the only numeric endpoint, and `relation` is not a set of attribute names."""
    if not tail.is_numeric or head.is_numeric:
        return False
    is_repeated = relation.distinct_count == 1 or 5 * relation.distinct_count <= tail.distinct_count
    return not is_repeated or relation.id_pattern is not None or bool(relation.compute_overlap(head))


def _has_unique_names(head: ColumnProfile, relation: ColumnProfile, tail: ColumnProfile) -> bool:
    """Return whether `relation` has a new value in each row, as the names in (id, name, parent) do."""
    row_count = len(relation.values)
    if relation.distinct_count <= 0.9 * row_count or relation.possible_relation_fraction > 0.25:
        return False
    has_ids = head.distinct_count == row_count > 2 and (head.id_pattern or tail.distinct_count < row_count)
    return row_count >= _MIN_ROWS_FOR_REPEATS or bool(has_ids and head.compute_overlap(tail))


def _has_relation_statistics(head: ColumnProfile, relation: ColumnProfile, tail: ColumnProfile) -> bool:
    """Return whether `relation` has few and short values, compared with the endpoints."""
    row_count, distinct_count = len(relation.values), relation.distinct_count
    endpoint_count = min(head.distinct_count, tail.distinct_count)
    if distinct_count == 1 or row_count < 3:
        return distinct_count <= tail.distinct_count or relation.compute_fraction(str.islower) == 1
    has_words = (
        relation.compute_fraction(lambda value: not re.search(r"\s|\d\d|^[A-Z][^A-Z]", value)) > MAJORITY
    )
    if row_count < _MIN_ROWS_FOR_COUNTS:
        return distinct_count < endpoint_count or (has_words and tail.distinct_count > 1)
    if distinct_count > 0.9 * row_count:
        return has_words and distinct_count <= endpoint_count + 1
    if distinct_count > _MAX_UNRECOGNIZED_RELATIONS and relation.compute_fraction(str.isascii) == 1:
        return relation.possible_relation_fraction >= 0.1 and distinct_count < endpoint_count
    return distinct_count < endpoint_count or (has_words and distinct_count == endpoint_count)


def _find_integer_order_problem(
    head: ColumnProfile, relation: ColumnProfile, tail: ColumnProfile
) -> str | None:
    """Integers overlap by chance, so only the sizes and ranges of the value sets are compared."""
    head_max, relation_max, tail_max = (max(map(int, column.counts)) for column in (head, relation, tail))
    row_count = len(relation.values)
    if max(head_max, tail_max) > 1000 * (min(head_max, tail_max) + 1000):
        return "the first and the third column hold numbers of different ranges"
    if row_count < _MIN_ROWS_FOR_COUNTS or relation.distinct_count == 1:
        return None
    if relation.distinct_count > 0.9 * row_count and row_count >= _MIN_ROWS_FOR_REPEATS:
        return f"{_NOT_RELATIONS}: its values do not repeat"
    if 2 * relation.distinct_count <= min(head.distinct_count, tail.distinct_count):
        return None
    # Heads and tails come from the same range of indices, so the relations' range is the outlier.
    pairs = ((head_max, tail_max), (relation_max, head_max), (relation_max, tail_max))
    endpoint_ratio, *other_ratios = ((min(pair) + 1) / (max(pair) + 1) for pair in pairs)
    if max(other_ratios) > 1.25 * endpoint_ratio:
        return f"{_NOT_RELATIONS}: its numbers have the range of the entities' numbers, as in OpenKE's order"
    return None
