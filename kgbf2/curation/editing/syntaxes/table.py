"""Edits a delimited table of triples, with its own columns, quoting and spelling of ids."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

import polars as pl

from kgbf2.curation.editing.syntaxes.editor import NOT_FOUND_REASON, EditorInput, FileChanges, find_mode
from kgbf2.curation.editing.text_edits import TextEdit
from kgbf2.curation.patches.contents import LinkEdit, PatchTerm, Provenance, SynonymEdit
from kgbf2.graph.curies import normalize_entity_ids, normalize_relation_ids
from kgbf2.graph.normalization import normalize_provisional_label
from kgbf2.graph.schema import TRIPLE, UNKNOWN_RELATION
from kgbf2.reading.columns.mapping import ENDPOINTS, resolve_column
from kgbf2.reading.columns.rows import parse_edge_rows
from kgbf2.reading.columns.table import get_cell_name, read_table
from kgbf2.reading.loader import Report
from kgbf2.utils.caching import cached_property

_PROVENANCE_COLUMNS = {
    "curator": ("curator", "created_by", "contributor", "author"),
    "date": ("date", "creation_date", "created"),
    "comment": ("comment", "comments", "note", "notes"),
}
_FORMULA_PREFIXES = ("=", "+", "-", "@")
_MIN_GROUPED_FRACTION = 0.9


class TableEditor:
    """The `FileEditor` of a table that has a row for each link."""

    def __init__(self, source: EditorInput) -> None:
        self._content, file, options = source.content, source.content.file, source.options
        table = read_table(file, options, Report(), is_checked=(options.format or "").lower() != "triples")
        self._mapping, self._prefix = table.mapping, options.prefix
        self._dialect = table.mapping.layout.dialect
        if "head" not in table.mapping.columns or "id" in table.mapping.columns:
            raise file.error("its rows are entities, and not links", "Export the changes as csv instead.")
        rows = parse_edge_rows(file, pl.concat(table.batches))
        self._rows = rows.with_columns(
            *(normalize_entity_ids(rows[role], options.prefix) for role in ENDPOINTS),
            normalize_relation_ids(rows["relation"].fill_null(UNKNOWN_RELATION)),
            is_true=pl.col("truth").fill_null(True),
        )
        self.ids = set(source.graph.entities["id"])
        self._decided_rows = {
            role: self._rows.filter(pl.col(role).is_in(source.decided_ids.implode())) for role in ENDPOINTS
        }
        self._example_rows = {
            (role, row[role]): row
            for role, rows in self._decided_rows.items()
            for row in rows.unique(role, keep="first").iter_rows(named=True)
        }
        candidates = self._decided_rows["head"].filter(pl.col("tail").is_in(source.decided_ids.implode()))
        self._lines = {
            tuple(key): lines for *key, lines in candidates.group_by(*TRIPLE, "is_true").agg("line").rows()
        }

    def check_term(self, term: PatchTerm) -> str | None:
        has_labels = not {"head_label", "tail_label"}.isdisjoint(self._mapping.columns)
        if not has_labels and normalize_provisional_label(term.id) != normalize_provisional_label(term.label):
            return "The table has no column for its label. Export it as csv."
        if term.label.startswith(_FORMULA_PREFIXES):
            return "A spreadsheet would evaluate its label as a formula."
        return self._check_cells(term.id, term.label)

    def check_link(self, edit: LinkEdit) -> str | None:
        if edit.is_removal:
            return None if self.has_link(edit) else NOT_FOUND_REASON
        if "relation" not in self._mapping.columns and edit.relation != self._rows["relation"][0]:
            return f"The table has no column for its relation, and holds only {self._rows['relation'][0]}."
        return self._check_cells(edit.head, edit.relation, edit.tail)

    def check_synonym(self, edit: SynonymEdit) -> str | None:
        return "A table of triples has no synonyms. Export it as csv."

    def has_link(self, edit: LinkEdit) -> bool:
        return bool(self._find_lines(edit, is_true=True))

    def build_edits(self, changes: FileChanges) -> list[TextEdit]:
        contents, text = changes.contents, self._content.text
        contents.warnings += [
            f"The table has no column for the definition of {term.id}, which only the decision log keeps."
            for term in contents.terms
            if term.definition
        ]
        edits: list[TextEdit] = []
        heads, new_records = self._rows["head"], defaultdict(list)
        head_count = heads.n_unique()
        is_grouped = _MIN_GROUPED_FRACTION * len(heads.rle()) <= head_count < len(heads)
        last_lines = dict(self._decided_rows["head"].select("head", "line").rows()) if is_grouped else {}
        for edit in (*contents.edits, *changes.reciprocals):
            # An accepted link also deletes the rows that call it false.
            edits += (
                TextEdit(*self._find_record(line)) for line in self._find_lines(edit, is_true=edit.is_removal)
            )
            if not edit.is_removal:
                line = last_lines.get(edit.head, self._rows["line"][-1])
                new_records[line].append(self._format_record(edit, changes, line))
        for line, records in new_records.items():
            start, end = self._find_record(line)
            needs_newline = not text.endswith("\n", 0, end) and TextEdit(start, end) not in edits
            inserted = "\n".join(records)
            edits.append(TextEdit.from_insertion(end, f"\n{inserted}" if needs_newline else f"{inserted}\n"))
        return edits

    @cached_property
    def _line_offsets(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self._content.text.split("\n"))]

    def _check_cells(self, *cells: str) -> str | None:
        forbidden = "\n\r" + (self._dialect.separator if self._dialect.separator in "\t " else "")
        if any(character in cell for cell in cells for character in forbidden):
            return "One of its names has a line break or the table's separator."
        return (
            None
            if self._content.can_encode("".join(cells))
            else "The file's encoding lacks one of its characters."
        )

    def _find_lines(self, edit: LinkEdit, *, is_true: bool) -> list[int]:
        """Return the line numbers of the rows that state the link of `edit`, or that deny it."""
        return list(self._lines.get((edit.head, edit.relation, edit.tail, is_true), ()))

    def _iter_fields(self, line: int) -> Iterator[re.Match[str]]:
        """Yield each field of the record that starts at `line`, with the character that ends it."""
        pattern = re.compile(rf"({self._dialect.field_pattern})(?:([{self._dialect.separator}])|\n|\Z)")
        for match in pattern.finditer(self._content.text, self._line_offsets[line - 1]):
            yield match
            if not match[2]:
                return

    def _find_record(self, line: int) -> tuple[int, int]:
        """Return the range of the record that starts at `line`, with its line ending."""
        fields = list(self._iter_fields(line))
        return fields[0].start(), fields[-1].end()

    def _format_record(self, edit: LinkEdit, changes: FileChanges, template_line: int) -> str:
        """Return the row of `edit`, with the quotes and the padding of the record at `template_line`."""
        mapping, layout = self._mapping, self._mapping.layout
        cells = {
            resolve_column(self._content.file, layout, condition.column): condition.value.partition("|")[0]
            for condition in mapping.filters
            if condition.operator in ("=", ">=", "<=")
        }
        if changes.has_provenance:
            cells = self._build_provenance_cells(edit.provenance) | cells
        values = {**self._value_cells, "relation": self._relation_cells.get(edit.relation, edit.relation)}
        for role, id in zip(ENDPOINTS, (edit.head, edit.tail), strict=True):
            values |= self._build_entity_cells(role, id, changes)
        cells |= {index: values[role] for role, index in mapping.columns.items() if role in values}

        templates = [match[1] for match in self._iter_fields(template_line)]
        width = max(
            len(templates), len(layout.header), *(mapping.columns.get(role, 0) + 1 for role in TRIPLE)
        )
        templates += [""] * (width - len(templates))
        fields = (
            self._format_field(cells.get(index, ""), template) for index, template in enumerate(templates)
        )
        return self._dialect.separator.join(fields)

    @cached_property
    def _value_cells(self) -> dict[str, str]:
        """The cells that mark a row as true, and give it the weight 1."""
        columns, cells = self._mapping.columns, {"weight": "1", "truth": "1", "negated": "false"}
        for role in cells.keys() & columns.keys():
            if role != "weight" or self._rows["weight"].is_null().all():  # Such a column holds truth values.
                true_cells = self._rows.filter("is_true")[get_cell_name(columns[role])]
                cells[role] = find_mode(true_cells.fill_null(""), cells[role])
        return cells

    @cached_property
    def _relation_cells(self) -> dict[str, str]:
        """The table's spelling of each of its relations."""
        if (index := self._mapping.columns.get("relation")) is None:
            return {}
        rows = self._rows.select("relation", pl.col(get_cell_name(index)).fill_null(""))
        return dict(rows.unique("relation", keep="first").rows())

    def _build_entity_cells(self, role: str, id: str, changes: FileChanges) -> dict[str, str]:
        """Return the cells of the endpoint `role`, copied from a row that has `id` or else its template."""
        cells: dict[str, str] = {}
        columns = self._mapping.columns
        template = changes.templates.get(id, id)
        for side in sorted(ENDPOINTS, key=lambda side: side == role):
            if row := self._example_rows.get((side, template)):
                suffixes = (
                    suffix for suffix in ("", "_label", "_type", "_prefix") if side + suffix in columns
                )
                cells |= {
                    role + suffix: row[get_cell_name(columns[side + suffix])] or "" for suffix in suffixes
                }
        if role not in cells or template != id:
            prefixes = (
                cells.get(f"{role}_prefix"),
                self._mapping.constants.get(f"{role}_prefix"),
                self._prefix,
            )
            prefix = next(filter(None, prefixes), None)
            cells[role] = id.removeprefix(f"{prefix.removesuffix(':')}:") if prefix else id
            cells.pop(f"{role}_label", None)
        label = changes.contents.labels.get(id, "")
        cells.setdefault(
            f"{role}_label", "" if self._check_cells(label) or label.startswith(_FORMULA_PREFIXES) else label
        )
        return cells

    def _build_provenance_cells(self, provenance: Provenance) -> dict[int, str]:
        """Return the cells of the table's columns for a curator, a date and a comment, if it has them."""
        values = {
            "curator": "; ".join(provenance.curators),
            "date": provenance.time[:10],
            "comment": provenance.comment,
        }
        cells = {}
        for index, name in enumerate(self._mapping.layout.header):
            for key in (key for key, names in _PROVENANCE_COLUMNS.items() if name in names):
                text = ("_" if self._dialect.separator == " " else " ").join((values[key] or "").split())
                cells[index] = f"'{text}" if text.startswith(_FORMULA_PREFIXES) else text
        return cells

    def _format_field(self, cell: str, template: str) -> str:
        separator, quote = self._dialect.separator, self._dialect.quote
        padding, value = template[: len(template) - len(template.lstrip(" "))], template.strip(" ")
        # Quotes around a cell that needs them say nothing about the column.
        is_quoted = bool(re.fullmatch(rf"{quote}[^{quote}{separator}\n]*{quote}", value))
        needs_quotes = cell.startswith((quote, "#")) or (
            separator != "\t" and (separator in cell or quote in cell)
        )
        return padding + (
            quote + cell.replace(quote, quote * 2) + quote if is_quoted or needs_quotes else cell
        )
