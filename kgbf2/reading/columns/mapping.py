"""The mapping from roles to columns, and the parsers of the options `columns` and `where`."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from kgbf2.errors import UsageError, suggest
from kgbf2.reading.delimited import filter_rows, reject_rows
from kgbf2.reading.input import InputFile
from kgbf2.reading.layout import TableLayout, normalize_column_name
from kgbf2.reading.loader import ColumnsOption, Report, WhereOption

ENDPOINTS = ("head", "tail")
EDGE_ROLES = (
    *("head", "relation", "tail", "weight", "truth", "negated", "document"),
    *(f"{endpoint}_{attribute}" for endpoint in ENDPOINTS for attribute in ("label", "type", "prefix")),
)
ENTITY_ROLES = ("id", "label", "description", "synonyms", "types", "xrefs", "obsolete", "prefix", "parent")
CONSTANT_MARK = "@"
"""In `columns`, `head_type=@drug` assigns the value `drug` to every row."""
_ROLE_ALIASES = {
    **{"subject": "head", "predicate": "relation", "object": "tail", "source": "head", "target": "tail"},
    **{"name": "label", "head_name": "head_label", "tail_name": "tail_label", "head_id": "head"},
    **{"tail_id": "tail", "type": "types", "definition": "description", "synonym": "synonyms"},
}
_NUMERIC_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class RowFilter:
    """A condition on one column. For `=` and `!=`, `value` lists alternatives that are separated by `|`."""

    column: str
    operator: str
    value: str
    skip_reason: str = ""
    """The report's name for the rows that fail, if it is not derived from the condition."""

    def __str__(self) -> str:
        return f"{self.column}{self.operator}{self.value}"

    def select_rows(self, file: InputFile, rows: pl.DataFrame, name: str, report: Report) -> pl.DataFrame:
        """Return the `rows` whose column `name` satisfies the condition, and count the others in `report`."""
        cell = pl.col(name)
        if compare := _NUMERIC_OPERATORS.get(self.operator):
            number = cell.cast(pl.Float64, strict=False)
            remedy = f"--where {self} compares numbers such as 1234.5."
            reject_rows(
                file, rows, cell.is_not_null() & number.is_null(), f"{{{name}!r}} is not a number", remedy
            )
            predicate = compare(number, float(self.value))
        else:
            values = [value.strip() for value in self.value.lower().split("|")]
            predicate = cell.fill_null("").str.to_lowercase().is_in(values) == (self.operator == "=")
        return filter_rows(rows, predicate, report, self.skip_reason or f"rows that do not satisfy {self}")


@dataclass(frozen=True)
class LinkColumn:
    """A column of an entity table whose cells are the tails of `relation`, as ids or labels."""

    column: int
    relation: str
    separator: str = "|"
    axiom: str = "asserted"
    is_manchester: bool = False
    """Whether a cell may be a class expression in Manchester syntax, such as `'part of' some leaf`."""


@dataclass(frozen=True)
class ColumnMapping:
    """The source of each role in a table with `layout`."""

    layout: TableLayout
    columns: Mapping[str, int]
    """The column index of each role."""
    constants: Mapping[str, str] = field(default_factory=dict)
    """The roles that have the same value in every row."""
    filters: Sequence[RowFilter] = ()
    links: Sequence[LinkColumn] = ()

    def get_column_name(self, index: int) -> str:
        """Return the text that selects the column `index` in `columns`: its name, or else its position."""
        names = self.layout.raw_header
        name = names[index] if index < len(names) else ""
        is_usable = name and not name.isdecimal() and "=" not in name and names.index(name) == index
        return name if is_usable else str(index + 1)

    def describe_roles(self) -> dict[str, str]:
        """Return the column or the constant of each role, in the syntax of the option `columns`."""
        sources = {role: self.get_column_name(index) for role, index in self.columns.items()}
        sources |= {role: CONSTANT_MARK + value for role, value in self.constants.items()}
        ordered = {role: sources[role] for role in (*EDGE_ROLES, *ENTITY_ROLES) if role in sources} | sources
        for link in self.links:
            name = self.get_column_name(link.column)
            ordered[link.relation] = f"{ordered[link.relation]}+{name}" if link.relation in ordered else name
        return ordered


def parse_columns(columns: ColumnsOption) -> dict[str, str]:
    """Return the column reference of each role in the option `columns`. An empty reference disables the role.

    >>> parse_columns("head=Drug, trade name,tail=3,weight=")
    {'head': 'Drug, trade name', 'tail': '3', 'weight': ''}
    """
    if isinstance(columns, str):
        assignments = [text.partition("=") for text in re.split(r",(?=\s*\w+\s*=)", columns) if text.strip()]
        if not all(separator for _, separator, _ in assignments):
            raise UsageError(f"Write columns as head=COLUMN,relation=COLUMN,tail=COLUMN, got {columns!r}.")
        pairs = [(role, reference) for role, _, reference in assignments]
    else:
        pairs = [(role, "" if reference is None else str(reference)) for role, reference in columns.items()]
    references: dict[str, str] = {}
    for name, reference in pairs:
        role = _ROLE_ALIASES.get(name.strip().lower(), name.strip().lower())
        if role not in (roles := (*EDGE_ROLES, *ENTITY_ROLES)):
            raise UsageError(f"columns has the unknown role {name.strip()!r}. {suggest(role, roles)}")
        if role in references:
            raise UsageError(f"columns assigns the role {role!r} twice. Remove one assignment.")
        references[role] = reference.strip()
    return references


def format_roles(roles: Mapping[str, str]) -> str:
    """Return the value of the option `columns` that `parse_columns` parses to `roles`."""
    return ",".join(f"{role}={column}" for role, column in roles.items())


def parse_filters(where: WhereOption) -> list[RowFilter]:
    """Return the conditions in the option `where`.

    >>> [str(condition) for condition in (*parse_filters("score >= 0.5"), *parse_filters({"active": 1}))]
    ['score>=0.5', 'active=1']
    """
    if isinstance(where, Mapping):
        return [
            RowFilter(str(name), "=", "" if value is None else str(value)) for name, value in where.items()
        ]
    filters = []
    for text in [where] if isinstance(where, str) else where:
        if not (match := re.fullmatch(r"\s*([^<>=]+?)\s*(!=|<=|>=|==?|<|>)\s*(.*?)\s*", text)):
            raise UsageError(f"Write where as COLUMN=VALUE, COLUMN!=VALUE or COLUMN>=NUMBER, got {text!r}.")
        if match[2] in _NUMERIC_OPERATORS and not re.fullmatch(r"[-+]?\d*\.?\d+(e[-+]?\d+)?", match[3], re.I):
            raise UsageError(f"where compares with {match[2]} and needs a number, got {match[3]!r}.")
        filters.append(RowFilter(match[1], match[2].replace("==", "="), match[3]))
    return filters


def find_named_column(names: Sequence[str], reference: str) -> int | None:
    """Return the index of `reference` in the header `names`, ignoring case and punctuation if necessary."""
    if reference in names:
        return names.index(reference)
    keys = [normalize_column_name(name) for name in names]
    key = normalize_column_name(reference)
    return keys.index(key) if key and keys.count(key) == 1 else None


def resolve_column(file: InputFile, layout: TableLayout, reference: str) -> int:
    """Return the index of `reference`, which is a column name or a position from 1, or raise `InputError`."""
    if reference.isdecimal():
        if not 1 <= int(reference) <= layout.width:
            raise file.error(f"it has no column {reference}", f"Use a position from 1 to {layout.width}.")
        return int(reference) - 1
    if (index := find_named_column(layout.raw_header, reference)) is None:
        if layout.raw_header:
            remedy = suggest(reference, layout.raw_header)
        else:
            remedy = f"It has no header, so use a position from 1 to {layout.width}."
        raise file.error(f"it has no column {reference!r}", remedy)
    return index
