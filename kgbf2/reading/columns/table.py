"""Read any table as rows whose columns are named by role, or reject it as ambiguous."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from kgbf2.errors import InputError, UsageError
from kgbf2.graph.schema import TRIPLE
from kgbf2.reading.columns import checks, inference, line_formats
from kgbf2.reading.columns.checks import FirstRow
from kgbf2.reading.columns.header import find_endpoint_pairs, is_default_header, is_relation_column_name
from kgbf2.reading.columns.mapping import (
    CONSTANT_MARK,
    ENDPOINTS,
    ColumnMapping,
    format_roles,
    parse_columns,
    parse_filters,
    resolve_column,
)
from kgbf2.reading.columns.matching import LayoutMatch, match_known_layout
from kgbf2.reading.columns.profile import ColumnProfile
from kgbf2.reading.columns.rejection import build_ambiguity_error
from kgbf2.reading.columns.robot import map_robot_template
from kgbf2.reading.columns.rows import drop_total_row, separate_local_ids
from kgbf2.reading.delimited import add_missing_columns, filter_rows, read_rows
from kgbf2.reading.input import InputFile
from kgbf2.reading.layout import TableDialect, TableLayout
from kgbf2.reading.loader import IngestOptions, Report
from kgbf2.reading.values import infer_value_role

_MAX_UNNAMED_WIDTH = 6


@dataclass(frozen=True)
class Table:
    """The rows of a table. `batches` have `line`, a string column per role, and the columns of the links."""

    mapping: ColumnMapping
    batches: Iterable[pl.DataFrame]
    symmetric: Sequence[str] = ()


def read_table(
    file: InputFile,
    options: IngestOptions,
    report: Report,
    *,
    is_checked: bool = True,
    text_role: str | None = None,
    companions: Sequence[InputFile] = (),
) -> Table:
    """Read `file` with the roles that `options`, a known layout, the header or the column order give.

    Unless `is_checked`, columns without names are head, relation and tail even if the data disagrees. With
    `text_role`, they are `id` and that role. `companions` are OpenKE's lists of names.
    """
    return _TableReader(file, options, report, is_checked).read_table(text_role, companions)


def get_cell_name(index: int) -> str:
    """Return the name in a batch of the file's column `index`."""
    return f"column{index}"


class _TableReader:
    def __init__(self, file: InputFile, options: IngestOptions, report: Report, is_checked: bool) -> None:
        self._file, self._options, self._report, self._is_checked = file, options, report, is_checked
        self._references = parse_columns(options.columns)
        self._filters = parse_filters(options.where)
        if options.relation is not None and (
            not options.relation.strip() or self._references.get("relation")
        ):
            raise UsageError(
                "Give either a nonempty --relation or relation=COLUMN in --columns, but not both."
            )
        self._is_explicit = any(self._references.get(role) for role in ("id", *ENDPOINTS))
        if self._references.get("id") and any(self._references.get(role) for role in ENDPOINTS):
            raise UsageError("columns has both id and head or tail. Use id and parent, or head and tail.")

    def read_table(self, text_role: str | None, companions: Sequence[InputFile]) -> Table:
        file, options = self._file, self._options
        format_name = (options.format or "").lower()
        match = match_known_layout(file) if options.header is not False else None
        if not self._is_explicit:
            if format_name == "openke" or line_formats.is_openke_triples(file):
                rows = line_formats.read_openke_rows(file, companions, self._report)
                return self._convert_lines(rows, line_formats.OPENKE_COLUMNS)
            if format_name == "sif" or (not match and line_formats.is_sif(file)):
                return self._convert_lines(
                    line_formats.read_sif_rows(file, self._report), line_formats.SIF_COLUMNS
                )
            if template := map_robot_template(file):
                mapping = self._apply_options(template)
                return self._build_table(mapping, self._read_cells(mapping))
            if match:
                return self._read_known_layout(match)
        references = [*self._references.values(), *(condition.column for condition in self._filters)]
        names = [name for name in references if name and not name.isdecimal() and name[0] != CONSTANT_MARK]
        if match and (match.known.has_header or not options.header):
            layout, verdict = match.mapping.layout, FirstRow.HEADER
        else:
            layout, verdict = inference.detect_header(file, names, file.has_header or options.header)
        if verdict == FirstRow.UNCLEAR and not names and (text_role or not self._is_checked):
            layout, verdict = inference.detect_header(file, (), False)
        if verdict == FirstRow.UNCLEAR and not names:
            problem = f"its first row may be a header with unknown names ({', '.join(layout.raw_header)})"
            raise self._build_error(
                layout,
                problem,
                "If the first row is a header, pass --header. If it is data, pass --no-header.",
            )
        if layout.header and not is_default_header(layout.raw_header):
            return self._read_named_columns(layout, text_role)
        if self._is_explicit:
            return self._read_numbered_columns(layout, match)
        self._report.skip("headers that only number the columns", bool(layout.header))
        first_index = int(bool(layout.header) and not layout.raw_header[0])  # The index of pandas.
        layout = replace(layout, header=(), raw_header=())
        if text_role:
            return self._read_texts(layout, text_role)
        return self._read_unnamed_columns(layout, first_index)

    def _convert_lines(self, batches: Iterable[pl.DataFrame], columns: Mapping[str, int]) -> Table:
        mapping = self._apply_options(ColumnMapping(TableLayout(TableDialect(" "), len(columns)), columns))
        cells = {get_cell_name(index): pl.col(role) for role, index in columns.items()}
        self._record_mapping(mapping)
        return Table(
            mapping,
            (
                self._assign_roles(mapping, self._filter_rows(mapping, rows.with_columns(**cells)))
                for rows in batches
            ),
        )

    def _read_known_layout(self, match: LayoutMatch) -> Table:
        known, mapping = match.known, self._apply_options(match.mapping)
        overridden = {*self._references, *(["relation"] if self._options.relation else [])}
        derived = {role: value for role, value in known.derived.items() if role not in overridden}

        def convert_batch(cells: pl.DataFrame) -> pl.DataFrame:
            rows = self._assign_roles(mapping, cells)
            if derived or known.skipped:
                inputs = {
                    name
                    for value in (*derived.values(), *known.skipped.values())
                    for name in value.meta.root_names()
                }
                rows = add_missing_columns(rows, sorted(inputs & known.optional.keys()))
            for reason, is_skipped in known.skipped.items():
                rows = filter_rows(rows, ~is_skipped.fill_null(False), self._report, reason)
            rows = (
                rows.lazy().with_columns(**derived).with_columns(pl.col(pl.Boolean).cast(pl.String)).collect()
            )
            for role in ENDPOINTS:
                rows = rows.explode(role) if rows.schema.get(role) == pl.List else rows
            return rows if known.is_streamed else separate_local_ids(self._file, rows, self._report)

        self._record_mapping(mapping)
        blocks = match.iter_blocks(self._file)
        batches = (
            self._iter_cells(mapping, blocks) if known.is_streamed else [self._read_cells(mapping, blocks)]
        )
        return Table(mapping, map(convert_batch, batches), known.symmetric)

    def _read_named_columns(self, layout: TableLayout, text_role: str | None) -> Table:
        assigned = self._resolve_references(layout)
        if text_role and list(layout.header) == ["id", "text"]:
            assigned = {"id": 0, text_role: 1} | assigned
        mapping = self._apply_options(
            inference.map_named_table(layout, assigned, bool(self._options.relation))
        )
        columns = mapping.columns
        if "id" in columns:
            is_inferred = not self._is_explicit and not (text_role and self._options.format)
            if is_inferred and (problem := inference.find_entity_mapping_problem(mapping)):
                roles = format_roles(mapping.describe_roles())
                raise self._build_error(
                    layout, problem, f"If each row is one entity, pass --columns '{roles}'."
                )
            return self._build_table(mapping, self._read_cells(mapping))
        if missing := [role for role in ENDPOINTS if role not in columns]:
            if text_role and not self._is_explicit:
                return self._read_texts(layout, text_role)
            if len(find_endpoint_pairs(layout.raw_header)) > 1:
                raise self._build_error(layout, "the header names several pairs of head and tail")
            raise self._build_error(
                layout, f"the header names no {missing[0]} ({', '.join(layout.raw_header)})"
            )
        self._check_endpoints(mapping)
        cells = self._read_cells(mapping)
        if (
            self._is_checked
            and "relation" in columns
            and not self._is_explicit
            and "relation" not in assigned
        ):
            profiles = self._profile_columns(cells, [columns[role] for role in TRIPLE])
            if problem := checks.find_named_order_problem(*profiles):
                raise self._build_error(layout, f"its header and its data disagree: {problem}")
        return self._build_table(mapping, cells)

    def _check_endpoints(self, mapping: ColumnMapping) -> None:
        """Raise `InputError` if inferred endpoints are doubtful. Explicit ones cause at most a warning."""
        if not self._is_checked:
            return
        layout, columns = mapping.layout, mapping.columns
        needs_relation = "relation" not in mapping.constants and "relation" not in self._references
        if not self._is_explicit:
            problem = inference.find_edge_mapping_problem(mapping, needs_relation=needs_relation)
            if not problem and "relation" in columns and not find_endpoint_pairs(layout.raw_header):
                problem = inference.find_unnamed_extra_problem(mapping)
            if problem:
                raise self._build_error(layout, problem)
        if inference.has_unrelated_number_ranges(mapping):
            head, tail = (mapping.get_column_name(columns[role]) for role in ENDPOINTS)
            problem = f"the same numbers occur in {head} and in {tail}"
            note = "If they number different things, add head_prefix=@NAME,tail_prefix=@OTHER to --columns."
            if not self._is_explicit:
                raise self._build_error(layout, f"{problem}, and may denote different entities", note)
            self._report.warn(self._file.path, f"{problem}, and were read as the same entities. {note}")

    def _read_numbered_columns(self, layout: TableLayout, match: LayoutMatch | None) -> Table:
        """Read the columns that the user named by position."""
        if not layout.header:
            layout = replace(layout, width=max([layout.width, *map(len, layout.sample)]))
        mapping = self._apply_options(ColumnMapping(layout, {}))
        if "id" not in mapping.columns and (
            missing := [role for role in ENDPOINTS if role not in mapping.columns]
        ):
            raise self._build_error(layout, f"--columns names no {missing[0]}")
        return self._build_table(mapping, self._read_cells(mapping, match and match.iter_blocks(self._file)))

    def _read_texts(self, layout: TableLayout, text_role: str) -> Table:
        """Read the first columns as an id and its `text_role`."""
        if layout.width < 2 or layout.dialect.separator == " ":
            remedy = f"Write rows of id and {text_role}, separated by a tab or comma."
            raise self._file.error("it has only one column", remedy)
        # An unquoted comma in a label would look like a third column, so only a TSV file may have one.
        has_description = text_role == "label" and layout.width > 2 and layout.dialect.separator == "\t"
        columns = {"id": 0, text_role: 1} | ({"description": 2} if has_description else {})
        layout = layout if layout.header else replace(layout, width=len(columns))
        mapping = self._apply_options(ColumnMapping(layout, columns))
        return self._build_table(mapping, self._read_cells(mapping))

    def _read_unnamed_columns(self, layout: TableLayout, first_index: int) -> Table:
        """Read head, relation and tail from `first_index`, and identify weights and truth by their values."""
        roles = ENDPOINTS if self._options.relation else TRIPLE
        columns = {role: first_index + index for index, role in enumerate(roles)}
        core_width = first_index + len(roles)
        problem: str | None
        if layout.sample and max(map(len, layout.sample)) < core_width:
            problem = f"it has {layout.width} column{'s' * (layout.width > 1)} and no known header"
            note = "For ids with their names or definitions, pass --format labels or --format descriptions."
            raise self._build_error(layout, problem, note)
        if self._is_checked and layout.width > first_index + _MAX_UNNAMED_WIDTH:
            raise self._build_error(layout, f"it has {layout.width} columns and no known header")
        padded = replace(layout, width=max(layout.width, core_width + 1, *map(len, layout.sample[:1])))
        mapping = self._apply_options(ColumnMapping(padded, columns))
        cells = self._read_cells(mapping, indices=range(padded.width))
        profiles = self._profile_columns(cells, range(padded.width))
        core = [profiles[index] for index in columns.values()]
        problem = checks.find_order_problem(*core) if len(core) == len(TRIPLE) else None
        values: dict[str, int] = {}
        for index in range(core_width, padded.width):
            if index in mapping.columns.values() or not cells[get_cell_name(index)].count():
                continue
            role = infer_value_role(cells[get_cell_name(index)])
            if len(core) == len(TRIPLE) and role != "truth" and not cells[get_cell_name(index)].has_nulls():
                head, relation, tail = core
                problem = problem or checks.find_extra_column_problem(head, relation, tail, profiles[index])
            elif not role and len(core) < len(TRIPLE):
                problem = "it has more than two columns of names, so its head and tail are ambiguous"
            if role == "weight" and checks.is_time_or_id(profiles[index]):
                message = f"column {index + 1} looks like dates or ids, and was not read as weights"
                self._report.warn(self._file.path, f"{message}. If it is, pass --columns weight={index + 1}")
            elif role and role not in values and role not in self._references:
                values[role] = index
                continue
            self._report.skip("columns that are neither a weight nor a truth")
        if problem and self._is_checked:
            raise self._build_error(
                layout, f"it has no known header, and the column order is unclear: {problem}"
            )
        if problem:
            self._report.warn(self._file.path, f"it was read as head, relation and tail, although {problem}")
        return self._build_table(replace(mapping, columns={**mapping.columns, **values}), cells)

    def _resolve_references(self, layout: TableLayout) -> dict[str, int]:
        """Return the index of each role that the option `columns` assigns to a column."""
        return {
            role: resolve_column(self._file, layout, reference)
            for role, reference in self._references.items()
            if reference and (reference[0] != CONSTANT_MARK or reference in layout.raw_header)
        }

    def _apply_options(self, mapping: ColumnMapping) -> ColumnMapping:
        """Return `mapping` with the roles and the filters that the user specified."""
        assigned = self._resolve_references(mapping.layout)
        columns = {role: index for role, index in mapping.columns.items() if role not in self._references}
        constants = {role: value for role, value in mapping.constants.items() if role not in self._references}
        constants |= {
            role: text[1:] for role, text in self._references.items() if text and role not in assigned
        }
        if relation := self._options.relation:
            index, cells = columns.pop("relation", None), mapping.layout.raw_header
            if index is not None and (not cells or is_relation_column_name(cells[index].strip(":~_"))):
                problem = f"its column {mapping.get_column_name(index)} holds relations"
                raise self._file.error(
                    problem, "Omit --relation, or add --columns relation= to ignore that column."
                )
            constants["relation"] = relation
        columns |= assigned
        indices = [columns[role] for role in TRIPLE if role in columns]
        if len(set(indices)) < len(indices):
            raise self._file.error(
                "one column has two of the roles head, relation and tail", "Check --columns."
            )
        filtered = {
            resolve_column(self._file, mapping.layout, condition.column) for condition in self._filters
        }
        defaults = [
            condition
            for condition in mapping.filters
            if resolve_column(self._file, mapping.layout, condition.column) not in filtered
        ]
        return replace(mapping, columns=columns, constants=constants, filters=[*defaults, *self._filters])

    def _iter_cells(
        self,
        mapping: ColumnMapping,
        blocks: Iterable[tuple[int, str]] | None = None,
        indices: Iterable[int] = (),
    ) -> Iterator[pl.DataFrame]:
        """Yield the rows that pass the filters, with the columns of `mapping` and `indices` by cell name."""
        file, layout = self._file, mapping.layout
        filtered = [resolve_column(file, layout, condition.column) for condition in mapping.filters]
        used = {*mapping.columns.values(), *(link.column for link in mapping.links), *filtered, *indices}
        columns = {get_cell_name(index): index for index in sorted(used)}
        yield pl.DataFrame(schema={**dict.fromkeys(columns, pl.String), "line": pl.Int64})
        if layout.header:
            layout = replace(layout, raw_header=[*layout.raw_header, *[""] * layout.width][: layout.width])
        for cells in read_rows(file, layout, columns, self._report, blocks):
            yield self._filter_rows(mapping, cells)

    def _read_cells(
        self,
        mapping: ColumnMapping,
        blocks: Iterable[tuple[int, str]] | None = None,
        indices: Iterable[int] = (),
    ) -> pl.DataFrame:
        cells = pl.concat(self._iter_cells(mapping, blocks, indices))
        return drop_total_row(cells, self._report) if mapping.layout.header else cells

    def _filter_rows(self, mapping: ColumnMapping, cells: pl.DataFrame) -> pl.DataFrame:
        self._report.read["rows"] += len(cells)
        for condition in mapping.filters:
            name = get_cell_name(resolve_column(self._file, mapping.layout, condition.column))
            cells = condition.select_rows(self._file, cells, name, self._report)
        return cells

    def _build_table(self, mapping: ColumnMapping, cells: pl.DataFrame) -> Table:
        self._record_mapping(mapping)
        return Table(
            mapping, [separate_local_ids(self._file, self._assign_roles(mapping, cells), self._report)]
        )

    def _record_mapping(self, mapping: ColumnMapping) -> None:
        self._report.columns[str(self._file.path)] = mapping.describe_roles()

    def _build_error(self, layout: TableLayout, problem: str, note: str = "") -> InputError:
        if not self._is_checked and not self._options.format:  # The command has no option `--columns`.
            return self._file.error(problem, "Add a header that names the columns head, relation and tail.")
        return build_ambiguity_error(self._file, layout, self._options, problem, note)

    @staticmethod
    def _assign_roles(mapping: ColumnMapping, cells: pl.DataFrame) -> pl.DataFrame:
        return cells.with_columns(
            **{role: pl.col(get_cell_name(index)) for role, index in mapping.columns.items()},
            **{role: pl.lit(value, pl.String) for role, value in mapping.constants.items()},
        )

    @staticmethod
    def _profile_columns(cells: pl.DataFrame, indices: Iterable[int]) -> list[ColumnProfile]:
        return [ColumnProfile.from_series(cells[get_cell_name(index)]) for index in indices]
