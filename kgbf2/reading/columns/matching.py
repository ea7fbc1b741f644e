"""Recognize the layouts of `KNOWN_LAYOUTS`, and map their columns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from kgbf2.reading.columns.header import map_edge_table
from kgbf2.reading.columns.known_layouts import KNOWN_LAYOUTS, KnownLayout
from kgbf2.reading.columns.mapping import ColumnMapping
from kgbf2.reading.input import InputFile
from kgbf2.reading.layout import TableDialect, TableLayout, detect_text_layout

_TESTED_ROW_COUNT = 20
_MAX_NAME_LENGTH = 200


class LayoutMatch(NamedTuple):
    """A known layout, and the columns that it has in one file."""

    known: KnownLayout
    mapping: ColumnMapping

    def iter_blocks(self, file: InputFile) -> Iterator[tuple[int, str]]:
        """Yield `file.blocks()` with the layout's comment lines emptied."""
        for line, text in file.blocks():
            yield line, _empty_comment_lines(text, self.known.comment_prefix)


def match_known_layout(file: InputFile) -> LayoutMatch | None:
    """Return the first of `KNOWN_LAYOUTS` that `file` has, or None."""
    return _match_text(file.head, file.name, file.suffix)


@lru_cache(maxsize=4)  # Each table loader inspects the file.
def _match_text(text: str, file_name: str, suffix: str) -> LayoutMatch | None:
    headed = detect_text_layout(
        text, suffix, lambda cells: any(_match_header(known, cells) for known in KNOWN_LAYOUTS)
    )
    for known in KNOWN_LAYOUTS:
        if not re.search(known.file_name, file_name):
            continue
        if known.has_header:
            mapping = _map_named_columns(known, headed)
        elif headed.header:
            continue
        elif (data_text := _empty_comment_lines(text, known.comment_prefix)) == text:
            mapping = _map_positional_columns(known, headed)
        else:
            mapping = _map_positional_columns(
                known, detect_text_layout(data_text, suffix, lambda cells: False)
            )
        if mapping and _has_expected_cells(known, mapping):
            layout = mapping.layout
            # Quotes are literal as published, but not in a copy that a spreadsheet has saved.
            if (
                not known.has_quoting
                and layout.dialect.separator == "\t"
                and not re.search(r'(?m)^"|\t"\{""', text)
            ):
                mapping = replace(mapping, layout=replace(layout, dialect=TableDialect("\t", quote="")))
            return LayoutMatch(known, mapping)
    return None


def _find_names(pattern: str, cells: Sequence[str]) -> list[tuple[int, re.Match[str]]]:
    # An id space keeps its spaces, since it becomes a prefix.
    names = (cell if "(" in cell else cell.replace(" ", "_") for cell in cells)
    matches = (re.fullmatch(pattern, name[:_MAX_NAME_LENGTH], re.IGNORECASE) for name in names)
    return [(index, match) for index, match in enumerate(matches) if match]


def _match_header(known: KnownLayout, cells: Sequence[str]) -> bool:
    return known.has_header and all(_find_names(str(pattern), cells) for pattern in known.columns.values())


def _map_named_columns(known: KnownLayout, layout: TableLayout) -> ColumnMapping | None:
    if not _match_header(known, layout.raw_header):
        return None
    if known.excluded and _find_names(known.excluded, layout.raw_header):
        return None
    columns, constants = {}, dict(known.constants)
    for role, pattern in {**known.columns, **known.optional}.items():
        # Of several columns, prefer one with values, and then one named `name`.
        matches = sorted(
            _find_names(str(pattern), layout.raw_header),
            key=lambda pair: (
                not layout.get_sample_values(pair[0]),
                not pair[1][0].lower().startswith("name"),
            ),
        )
        for index, match in matches[:1]:
            columns[role] = index
            if space := match.groupdict().get("space"):
                constants["prefix" if role == "id" else f"{role}_prefix"] = space
    return (
        map_edge_table(layout, columns) if known.is_extensible else ColumnMapping(layout, columns, constants)
    )


def _map_positional_columns(known: KnownLayout, layout: TableLayout) -> ColumnMapping | None:
    columns = {role: int(index) for role, index in known.columns.items()}
    if not (layout.sample and max(columns.values()) < layout.width <= known.width):
        return None
    return ColumnMapping(replace(layout, width=known.width), columns, known.constants)


def _has_expected_cells(known: KnownLayout, mapping: ColumnMapping) -> bool:
    rows = mapping.layout.sample[: min(_TESTED_ROW_COUNT, max(len(mapping.layout.sample) - 1, 1))]
    return all(
        re.fullmatch(
            pattern, "".join(row[mapping.columns[role] : mapping.columns[role] + 1])[:_MAX_NAME_LENGTH]
        )
        for role, pattern in known.cells.items()
        for row in rows
    ) and all(mapping.layout.get_sample_values(mapping.columns[role]) for role in list(known.cells)[:1])


def _empty_comment_lines(text: str, prefix: str) -> str:
    return re.sub(f'(?m)^"?{re.escape(prefix)}.*', "", text) if prefix and prefix in text else text
