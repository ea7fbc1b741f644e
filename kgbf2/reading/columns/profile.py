"""Statistics of a column's sampled values, from which its role is inferred."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import polars as pl

from kgbf2.reading.columns.lexicon import can_be_relation_name, is_relation_name
from kgbf2.reading.layout import TableLayout
from kgbf2.utils.caching import cached_property

_SAMPLE_SIZE = 1000
_MAX_TESTED_VALUES = 100
_MIN_ROW_NUMBERS = 3
NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][-+]?\d+)?%?")
_DATE = re.compile(r"\d{4}-\d\d(?:-\d\d.*)?|\d\d?[/.]\d\d?[/.]\d{2,4}(?: .*)?")


class ColumnProfile:
    """The nonempty `values` of one column, in file order."""

    def __init__(self, values: Iterable[str | None]) -> None:
        self.values = [value for value in values if value]
        self.counts = Counter(self.values)
        self.distinct_count = len(self.counts)

    @classmethod
    def from_series(cls, cells: pl.Series) -> "ColumnProfile":
        """Sample the first `cells` and evenly spaced later ones, since a file may be sorted."""
        later_cells = cells.slice(_SAMPLE_SIZE).gather_every(max(len(cells) // _SAMPLE_SIZE, 1))
        return cls([*cells.head(_SAMPLE_SIZE).to_list(), *later_cells.to_list()])

    def compute_fraction(self, predicate: Callable[[str], object]) -> float:
        """Return the fraction of up to `_MAX_TESTED_VALUES` values that satisfy `predicate`."""
        # An odd stride avoids aliasing with files that alternate between two kinds of row.
        values = self.values[:: len(self.values) // _MAX_TESTED_VALUES | 1]
        return sum(bool(predicate(value)) for value in values) / max(len(values), 1)

    def compute_overlap(self, other: "ColumnProfile") -> float:
        """Return the number of distinct values shared with `other`, as a fraction of the smaller set."""
        shared_count = len(self.counts.keys() & other.counts.keys())
        return shared_count / max(min(self.distinct_count, other.distinct_count), 1)

    @cached_property
    def relation_fraction(self) -> float:
        """The fraction of values that are almost certainly relation names."""
        return self.compute_fraction(is_relation_name)

    @cached_property
    def possible_relation_fraction(self) -> float:
        """The fraction of values that are plausible relation names."""
        return self.compute_fraction(can_be_relation_name)

    @cached_property
    def is_numeric(self) -> bool:
        return self.compute_fraction(NUMBER.fullmatch) >= 0.9

    @cached_property
    def is_integer(self) -> bool:
        return bool(self.values) and all(value.isdecimal() and len(value) < 30 for value in self.counts)

    @cached_property
    def is_measurement(self) -> bool:
        """Whether the values are dates or numbers with fractions, which are unlikely to be ids."""
        has_fractions = self.is_numeric and any(re.search(r"[.,]\d*[1-9]|e-", value) for value in self.counts)
        return has_fractions or self.compute_fraction(_DATE.fullmatch) >= 0.9

    @cached_property
    def is_row_number(self) -> bool:
        """Whether the first values count upward from 0 or 1."""
        if not self.is_integer or len(self.values) < _MIN_ROW_NUMBERS or int(self.values[0]) > 1:
            return False
        return all(int(below) == int(above) + 1 for above, below in pairwise(self.values[:_SAMPLE_SIZE]))

    @property
    def is_categorical(self) -> bool:
        """Whether each value occurs twice or more on average."""
        return 0 < 2 * self.distinct_count <= len(self.values)

    @cached_property
    def id_pattern(self) -> str | None:
        """The form of most values with their numbers masked, as `HP:0`, or None if they are not such ids."""
        values = self.values[:: len(self.values) // _MAX_TESTED_VALUES | 1]
        patterns = Counter(re.sub(r"\d+", "0", value) for value in values if re.search(r"\d", value))
        return next(
            (pattern for pattern, count in patterns.most_common(1) if count > 0.6 * len(values)), None
        )


def profile_sample(layout: TableLayout) -> Sequence[ColumnProfile]:
    """Return the profile of each column of `layout.sample`."""
    return [ColumnProfile(layout.get_sample_values(index)) for index in range(layout.width)]
