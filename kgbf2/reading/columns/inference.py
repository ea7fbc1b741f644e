"""Choose the header and the column mapping of a table that has no known layout."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from kgbf2.graph.schema import TRIPLE
from kgbf2.reading.columns.checks import (
    MAJORITY,
    MIN_OVERLAP,
    FirstRow,
    classify_first_row,
    find_extra_column_problem,
)
from kgbf2.reading.columns.header import (
    find_endpoint_attributes,
    find_endpoint_pairs,
    find_entity_columns,
    is_default_header,
    is_edge_header,
    is_known_header,
    is_metadata_name,
    is_relation_column_name,
    map_edge_table,
    map_entity_table,
    parse_column_name,
)
from kgbf2.reading.columns.lexicon import is_relation_name
from kgbf2.reading.columns.mapping import ENDPOINTS, ColumnMapping, find_named_column
from kgbf2.reading.columns.profile import ColumnProfile, profile_sample
from kgbf2.reading.input import InputFile
from kgbf2.reading.layout import TableLayout, detect_text_layout


def detect_known_header(file: InputFile) -> TableLayout:
    """Return the layout of `file`, which has a header only if its names determine some roles."""
    return _detect_known_header(file.head, file.suffix)


@lru_cache(maxsize=4)  # Each table loader inspects the file.
def _detect_known_header(text: str, suffix: str) -> TableLayout:
    layout = detect_text_layout(text, suffix, is_known_header)
    if layout.header and _is_data_row(layout):
        return detect_text_layout(text, suffix, lambda cells: False)
    if layout.sample and layout.header and {len(row) for row in layout.sample} == {layout.width + 1}:
        first_column = ColumnProfile(layout.get_sample_values(0))
        if first_column.is_row_number:  # R's `write.table` has no header cell above the row names.
            header, raw_header = ["", *layout.header], ["", *layout.raw_header]
            return replace(layout, width=len(header), header=header, raw_header=raw_header)
    return layout


def detect_header(
    file: InputFile, names: Sequence[str], has_header: bool | None
) -> tuple[TableLayout, FirstRow]:
    """Return the layout of `file` and how certain its header is. `names` are columns that the user named.

    With `FirstRow.UNCLEAR`, the layout has the first row as its header.
    """

    def has_names(cells: Sequence[str]) -> bool:
        return all(find_named_column(cells, name) is not None for name in names)

    if has_header is False:
        return detect_text_layout(file.head, file.suffix, lambda cells: False), FirstRow.DATA
    if names and (layout := detect_text_layout(file.head, file.suffix, has_names)).header:
        return layout, FirstRow.HEADER
    if (layout := detect_known_header(file)).header:
        return layout, FirstRow.HEADER
    if not layout.sample:
        return layout, FirstRow.DATA
    first_row = layout.sample[0]
    headed = detect_text_layout(file.head, file.suffix, lambda cells: cells == first_row)
    headed = replace(headed, width=max(headed.width, layout.width))
    profiles = profile_sample(headed)
    if has_header:
        verdict = FirstRow.HEADER
    elif is_default_header(first_row) and headed.sample:
        verdict = _classify_numbered_row(first_row, profiles, layout.dialect.separator)
    else:
        verdict = classify_first_row(first_row, profiles)
    return (layout, FirstRow.DATA) if verdict == FirstRow.DATA or not headed.header else (headed, verdict)


def map_named_table(layout: TableLayout, assigned: Mapping[str, int], has_pairs: bool) -> ColumnMapping:
    """Return the mapping of a table with a header. `has_pairs` is whether `--relation` is set."""
    cells = layout.raw_header
    is_entity_table = "id" in assigned or (
        not assigned.keys() & {*ENDPOINTS, "relation"}
        and not is_edge_header(cells)
        and len(set(find_entity_columns(cells).values())) > 1
    )
    if is_entity_table:
        return map_entity_table(layout, assigned)
    mapping = map_edge_table(layout, assigned)
    if mapping.columns.keys() & {*ENDPOINTS}:
        return mapping
    profiles = profile_sample(layout)
    named = [index for index, cell in enumerate(cells) if cell and index not in mapping.columns.values()]
    if has_pairs and len(named) == 2:
        return map_edge_table(layout, {**assigned, "head": named[0], "tail": named[1]})
    # The names are unknown, but the middle column may be recognizable by its values.
    if (
        len(named) >= 3
        and profiles[named[1]].possible_relation_fraction >= MAJORITY
        and "relation" not in mapping.columns
    ):
        return map_edge_table(layout, {**assigned, "relation": named[1]})
    return mapping


def find_edge_mapping_problem(mapping: ColumnMapping, *, needs_relation: bool) -> str | None:
    """Return why the sample makes the endpoints that the header names doubtful, or None."""
    layout, columns = mapping.layout, mapping.columns
    profiles, cells = profile_sample(layout), layout.raw_header
    head, tail = (profiles[columns[role]] for role in ENDPOINTS)
    is_disjoint = not head.compute_overlap(tail)
    unused = _find_unused_text_columns(mapping, profiles)
    head_name = parse_column_name(cells[columns["head"]])
    is_interval = head_name[:2] == (("start",), "") and head.is_numeric and tail.is_numeric and bool(unused)
    if (
        "relation" not in columns
        and is_disjoint
        and (is_interval or (head.is_measurement and tail.is_measurement))
    ):
        return "the head and tail columns hold dates or measurements"
    if head_name.stem == ("source",) and is_disjoint:
        is_late = columns["head"] > columns["tail"]
        for index in unused:
            if (
                profiles[index].distinct_count >= head.distinct_count + (not is_late)
                and index < columns["head"]
            ):
                return f"the column {cells[columns['head']]!r} may be the head or the provenance of each row"
    if needs_relation and "relation" not in columns:
        for index in unused:
            if profiles[index].possible_relation_fraction >= MAJORITY:
                return f"the header names no relation, and the column {cells[index]!r} may be one"
    return None


def find_unnamed_extra_problem(mapping: ColumnMapping) -> str | None:
    """Return why an unused column may be an endpoint, if the header names only the relation."""
    profiles = profile_sample(mapping.layout)
    head, relation, tail = (profiles[mapping.columns[role]] for role in TRIPLE)
    extras = (profiles[index] for index in _find_unused_text_columns(mapping, profiles))
    return next(
        filter(None, (find_extra_column_problem(head, relation, tail, extra) for extra in extras)), None
    )


def has_unrelated_number_ranges(mapping: ColumnMapping) -> bool:
    """Return whether the endpoints may be row numbers of two tables, as `user_id` and `item_id` are."""
    columns, cells = mapping.columns, mapping.layout.raw_header
    roles = {*columns, *mapping.constants}
    if not cells or roles & {"head_type", "tail_type", "head_prefix", "tail_prefix"}:
        return False
    indices = columns["head"], columns["tail"]
    head, tail = (ColumnProfile(mapping.layout.get_sample_values(index)) for index in indices)
    is_paired = bool(find_endpoint_pairs([cells[index] for index in indices if index < len(cells)]))
    return head.is_integer and tail.is_integer and head.compute_overlap(tail) > 0 and not is_paired


def find_entity_mapping_problem(mapping: ColumnMapping) -> str | None:
    """Return why a table with a header like that of an entity table may hold edges, or None."""
    columns, cells = mapping.columns, mapping.layout.raw_header
    profiles = profile_sample(mapping.layout)
    unused = _find_unused_text_columns(mapping, profiles)
    others = [index for index in range(len(cells)) if index not in columns.values()]
    for role in columns.keys() & {"label", "types"}:
        profile = profiles[columns[role]]
        if (
            others
            and columns[role] != columns["id"]
            and profile.relation_fraction >= MAJORITY
            and profile.distinct_count < max(len(profile.values), 4)
        ):
            return f"the column {cells[columns[role]]!r} looks like relations, but no column is named head"
    has_names = "description" in columns or (
        "label" in columns and not profiles[columns["label"]].is_categorical
    )
    if "parent" in columns or mapping.links:
        return None
    ids = profiles[columns["id"]]
    if not has_names and len(unused) >= 2:
        has_overlap = profiles[unused[0]].compute_overlap(profiles[unused[1]]) >= MIN_OVERLAP
        if has_overlap or ids.is_row_number or "label" in columns:
            return "it has no column of names, and may hold edges"
    own_stem = parse_column_name(cells[columns["id"]]).stem
    for index in others:
        name = parse_column_name(cells[index])
        if (
            name.attribute == "id"
            and name.stem
            and name.stem != own_stem
            and not is_metadata_name(cells[index])
        ):
            has_label = bool(own_stem) and "label" in find_endpoint_attributes(cells, profiles, index)
            if has_label or ids.distinct_count < len(ids.values):
                return f"it has two kinds of id ({cells[columns['id']]}, {cells[index]}), and may hold edges"
    return None


def _find_unused_text_columns(mapping: ColumnMapping, profiles: Sequence[ColumnProfile]) -> list[int]:
    return [
        index
        for index, cell in enumerate(mapping.layout.raw_header)
        if index not in mapping.columns.values() and not is_metadata_name(cell)
        if profiles[index].values and not (profiles[index].is_numeric or profiles[index].is_measurement)
    ]


def _is_data_row(layout: TableLayout) -> bool:
    """Return whether the supposed header is a fact whose cells happen to be named like columns."""
    cells = layout.raw_header
    if len(cells) < 3:
        return False
    second_column = ColumnProfile(layout.get_sample_values(1))
    if cells[1] in second_column.counts and not find_endpoint_pairs(cells[:2]):
        return True
    if is_relation_name(cells[1]) and (
        not layout.sample or second_column.possible_relation_fraction >= MAJORITY
    ):
        return True
    if any(map(is_relation_column_name, cells)):
        return False
    # Numbered names such as `gene1` and `gene2` are data if the rows below have ids of the same form.
    patterns = [ColumnProfile(layout.get_sample_values(index)).id_pattern for index in range(len(cells))]
    return any(
        cell[-1:].isdigit() and pattern == cell.rstrip("0123456789") + "0"
        for cell, pattern in zip(cells, patterns, strict=True)
    )


def _classify_numbered_row(
    cells: Sequence[str], profiles: Sequence[ColumnProfile], separator: str
) -> FirstRow:
    """Classify a first row such as `0,1,2` or `V1,V2,V3`, which is data if the other rows have its form."""
    pattern = cells[-1].rstrip("0123456789") + "0"
    if not cells[0] or sum(profile.id_pattern == pattern for profile in profiles) < 2:
        return FirstRow.HEADER
    if pattern != "0" or separator == " ":
        return FirstRow.DATA
    return FirstRow.UNCLEAR if all(profile.is_integer for profile in profiles[:3]) else FirstRow.HEADER
