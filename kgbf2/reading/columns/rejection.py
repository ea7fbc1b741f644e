"""Build the error for an ambiguous table: its first rows, and the `ingest` command that probably fits."""

import re
import shlex
from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path

from kgbf2.errors import InputError
from kgbf2.reading.columns.checks import MAJORITY, MIN_OVERLAP, is_time_or_id
from kgbf2.reading.columns.header import (
    find_endpoint_attributes,
    find_endpoint_pairs,
    is_metadata_name,
    is_relation_column_name,
    parse_column_name,
)
from kgbf2.reading.columns.mapping import ENDPOINTS, ColumnMapping, format_roles, parse_filters
from kgbf2.reading.columns.profile import ColumnProfile, profile_sample
from kgbf2.reading.frames import TableFile
from kgbf2.reading.input import InputFile
from kgbf2.reading.layout import TableLayout
from kgbf2.reading.loader import IngestOptions

_SHOWN_ROW_COUNT = 4
_MAX_SHOWN_COLUMNS = 16
_MAX_CELL_WIDTH = 24
_MAX_CANDIDATE_COLUMNS = 40
_WEIGHT_NAME = re.compile("(?i)weight|count|score|rating|confidence|similarity|strength")


def build_ambiguity_error(
    file: InputFile, layout: TableLayout, options: IngestOptions, problem: str, note: str = ""
) -> InputError:
    """Return an error that states `problem`, shows the first rows, suggests a command and adds `note`."""
    mapping = ColumnMapping(layout, guess_columns(layout, has_relation=not options.relation))
    lines = [
        "It starts with:",
        *_format_rows(layout),
        "Name its columns. This probably fits, and a dry run shows its result:",
        f"  {_format_command(file, mapping, options)}",
    ]
    return file.error(problem, "\n".join([*lines, note] if note else lines))


def guess_columns(layout: TableLayout, *, has_relation: bool) -> dict[str, int]:
    """Return the most probable role of each useful column. The result is only suggested, never applied."""
    profiles = profile_sample(layout)[:_MAX_CANDIDATE_COLUMNS]
    names = [*layout.raw_header, *[""] * layout.width][: len(profiles)]
    filled = [index for index, profile in enumerate(profiles) if profile.values]
    candidates = [index for index in filled if not profiles[index].is_measurement]
    exclusion_rules: tuple[Callable[[int], bool], ...] = (
        lambda index: profiles[index].is_row_number,
        lambda index: is_time_or_id(profiles[index]) and not parse_column_name(names[index]).attribute,
        lambda index: profiles[index].is_numeric and not parse_column_name(names[index]).attribute,
    )
    for is_unlikely in exclusion_rules:
        remaining = [index for index in candidates if not is_unlikely(index)]
        candidates = (
            remaining
            if sum(profiles[index].relation_fraction < MAJORITY for index in remaining) > 1
            else candidates
        )
    if len(candidates) < 2:
        return {"id": 0, "label": 1} if layout.width > 1 else {"id": 0}
    if not layout.raw_header and _is_entity_table([profiles[index] for index in filled]):
        return dict(zip(("id", "label", "description"), filled, strict=False))
    if layout.width == 3 and _is_taxonomy(*profiles):
        return {"id": 0, "label": 1, "parent": 2}
    columns = {}
    if (
        has_relation
        and len(candidates) > 2
        and (relation := _guess_relation(names, profiles, candidates)) is not None
    ):
        columns["relation"] = relation
        candidates.remove(relation)
    columns |= zip(ENDPOINTS, _guess_endpoints(names, profiles, candidates), strict=True)
    for endpoint in ENDPOINTS:
        for attribute, index in find_endpoint_attributes(names, profiles, columns[endpoint]).items():
            if index not in columns.values():
                columns[f"{endpoint}_{attribute}"] = index
    unused = [
        index for index in filled if index not in columns.values() and not profiles[index].is_row_number
    ]
    weights = [
        index
        for index in unused
        if profiles[index].is_numeric and not is_time_or_id(profiles[index])
        if not layout.raw_header or _WEIGHT_NAME.search(names[index])
    ]
    if len(weights) == 1:
        columns["weight"] = weights[0]
    return columns


def _format_command(file: InputFile, mapping: ColumnMapping, options: IngestOptions) -> str:
    """Return the command that reads `file` with `mapping`, or the Python call if `file` is a data frame."""
    roles, has_header = mapping.describe_roles(), bool(mapping.layout.raw_header)
    keywords = {"columns": format_roles(roles)}
    if "head" in roles and "relation" not in roles:
        keywords["relation"] = options.relation or "RELATION"
    if not (path := next(filter(Path.is_file, (file.path, *file.path.parents)), None)):
        assignments = ", ".join(f"{name}={value!r}" for name, value in keywords.items())
        return f"ingest(frame, source=NAME, {assignments})"
    arguments = ["kgbf2", "ingest", str(path)]
    for name, value in (
        *keywords.items(),
        *(("where", str(value)) for value in parse_filters(options.where)),
    ):
        arguments += [f"--{name}", value]
    if isinstance(file, TableFile) and path != file.path and path.suffix.lower().startswith(".xl"):
        arguments += ["--sheet", file.table_name]
    if options.header is not None or (has_header and all(map(str.isdecimal, roles.values()))):
        arguments.append("--header" if has_header else "--no-header")
    return shlex.join(arguments)


def _is_entity_table(profiles: Sequence[ColumnProfile]) -> bool:
    """Return whether the first column has unique ids, and the second their names."""
    ids, texts, *others = profiles
    return (
        len(others) < 2
        and not (ids.is_row_number and others)
        and all(column.distinct_count == len(column.values) for column in (ids, texts))
        and not any(ids.compute_overlap(column) or column.relation_fraction for column in profiles[1:])
        and ids.id_pattern not in (None, texts.id_pattern)
    )


def _is_taxonomy(ids: ColumnProfile, labels: ColumnProfile, parents: ColumnProfile) -> bool:
    is_unique = all(column.distinct_count == len(column.values) for column in (ids, labels))
    return is_unique and not labels.relation_fraction and ids.compute_overlap(parents) >= MAJORITY


def _guess_relation(
    names: Sequence[str], profiles: Sequence[ColumnProfile], candidates: Sequence[int]
) -> int | None:
    def rank_column(index: int) -> tuple[bool, bool, bool, bool, bool, int]:
        profile, name = profiles[index], parse_column_name(names[index])
        has_names = profile.relation_fraction >= 0.3
        others = (profiles[other] for other in candidates if other != index)
        return (
            has_names,
            is_relation_column_name(names[index]),
            profile.possible_relation_fraction >= MAJORITY,
            profile.is_categorical and not name.stem[1:] and not (name.stem and name.attribute),
            profile.is_integer or all(profile.compute_overlap(other) < MIN_OVERLAP for other in others),
            -profile.distinct_count,
        )

    eligible = [
        index
        for index in reversed(candidates)
        if profiles[index].relation_fraction or not (names[index] and is_metadata_name(names[index]))
    ]
    if len(eligible) < 3:  # Two columns are needed for the endpoints.
        eligible = [index for index in eligible if any(rank_column(index)[:2])]
    best = max(eligible, key=rank_column, default=None)
    return best if best is not None and (any(rank_column(best)[:4]) or len(candidates) == 3) else None


def _guess_endpoints(
    names: Sequence[str], profiles: Sequence[ColumnProfile], candidates: Sequence[int]
) -> tuple[int, int]:
    named_pairs = find_endpoint_pairs(names)
    parsed = [parse_column_name(name) for name in names]

    def rank_pair(pair: tuple[int, int]) -> tuple[object, ...]:
        first, second = (profiles[index] for index in pair)
        is_same_entity = bool(parsed[pair[0]].stem) and parsed[pair[0]].stem == parsed[pair[1]].stem
        has_variety = min(first.distinct_count, second.distinct_count) > 1
        return (
            not is_same_entity and all(parsed[index].attribute != "type" for index in pair),
            has_variety and (pair in named_pairs or pair[::-1] in named_pairs),
            -sum(bool(names[index]) and is_metadata_name(names[index]) for index in pair),
            sum(parsed[index].attribute == "id" for index in pair),
            has_variety and first.compute_overlap(second) >= MIN_OVERLAP,
            has_variety,
            -sum(pair),
        )

    pair = max(combinations(candidates, 2), key=rank_pair)
    return (pair[1], pair[0]) if pair[::-1] in named_pairs else pair


def _format_rows(layout: TableLayout) -> list[str]:
    """Return the column positions, the header and the first rows as aligned lines."""
    width = min(layout.width, _MAX_SHOWN_COLUMNS)
    rows = [[str(index + 1) for index in range(width)], layout.raw_header, *layout.sample[:_SHOWN_ROW_COUNT]]
    cells = [[_shorten_cell(cell) for cell in [*row, *[""] * width][:width]] for row in rows if row]
    widths = [max(len(row[index]) for row in cells) for index in range(width)]
    ending = " | …" if layout.width > width else ""
    return [f"  {' | '.join(map(str.ljust, row, widths))}{ending}".rstrip() for row in cells]


def _shorten_cell(cell: str) -> str:
    text = " ".join(cell[: 2 * _MAX_CELL_WIDTH].split())
    return text if len(text) <= _MAX_CELL_WIDTH else f"{text[: _MAX_CELL_WIDTH - 1]}…"
