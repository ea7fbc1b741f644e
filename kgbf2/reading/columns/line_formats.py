"""Read the two edge lists whose lines are not rows of one width: Cytoscape's SIF and OpenKE's id files."""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from kgbf2.reading.columns.header import is_edge_header
from kgbf2.reading.columns.profile import ColumnProfile
from kgbf2.reading.delimited import filter_rows, iter_numbered_lines, reject_rows
from kgbf2.reading.input import InputFile
from kgbf2.reading.layout import detect_text_layout
from kgbf2.reading.loader import Report

SIF_COLUMNS = {"head": 0, "relation": 1, "tail": 2}
OPENKE_COLUMNS = {"head": 0, "tail": 1, "relation": 2}
_OPENKE_TRIPLES = re.compile(r"\s*\d+[ \t]*\n(?:\d+[ \t]+\d+[ \t]+\d+[ \t]*(?:\n|\Z)){1,20}")
_OPENKE_LIST_NAME = re.compile(r"(entity|relation)2id\.txt")
_COUNT_LINE = re.compile(r"\s*(\d{1,18})[ \t]*\n")


def is_sif(file: InputFile) -> bool:
    """Return whether `file` has the suffix `.sif`, and has neither a header nor a column of scores."""
    if file.suffix != ".sif":
        return False
    layout = detect_text_layout(file.head, file.suffix, is_edge_header)
    has_header = bool(layout.header) and layout.raw_header[1] not in layout.get_sample_values(1)
    return not has_header and not ColumnProfile(layout.get_sample_values(3)).is_measurement


def read_sif_rows(file: InputFile, report: Report) -> Iterator[pl.DataFrame]:
    """Yield a row of `head`, `relation` and `tail` for each target, and a row of `id` for each lone node."""
    # In a file with tabs, names may contain spaces.
    field = r"\S(?:[^\t]*\S)?" if "\t" in file.head.strip() else r"\S+"
    cells = pl.col("cells")
    for lines in iter_numbered_lines(file.blocks()):
        lines = filter_rows(lines, ~pl.col("text").str.starts_with("# "), report, "title and comment lines")
        lines = lines.select("line", cells=pl.col("text").str.extract_all(field))
        rows = lines.select(
            "line",
            head=pl.when(cells.list.len() > 1).then(cells.list.first()),
            id=pl.when(cells.list.len() == 1).then(cells.list.first()),
            relation=cells.list.get(1, null_on_oob=True),
            tail=cells.list.slice(2),
        ).explode("tail", empty_as_null=True)
        has_no_target = pl.col("relation").is_not_null() & pl.col("tail").is_null()
        problem = "the relation {relation!r} has no target node"
        reject_rows(file, rows, has_no_target, problem, "Add a target node, or remove the relation.")
        yield rows


def is_openke_triples(file: InputFile) -> bool:
    """Return whether `file` has a count line above rows of three integers."""
    return bool(_OPENKE_TRIPLES.match(file.head))


def is_openke_list(file: InputFile) -> bool:
    """Return whether `file` is `entity2id.txt` or `relation2id.txt` with OpenKE's count line."""
    return bool(_OPENKE_LIST_NAME.fullmatch(file.name) and _COUNT_LINE.match(file.head))


def read_openke_rows(file: InputFile, lists: Sequence[InputFile], report: Report) -> Iterator[pl.DataFrame]:
    """Yield the triples of `file`, named by the `lists` or by those in its directory, or else by index."""
    siblings = [
        InputFile(file.path.with_name(f"{kind}2id.txt"), file.encoding) for kind in ("entity", "relation")
    ]
    candidates = [
        *(sibling for sibling in siblings if sibling.path.is_file()),
        *sorted(lists, key=lambda other: other.path.parent == file.path.parent),
    ]
    list_files = {other.name.partition("2")[0]: other for other in candidates if is_openke_list(other)}
    names = {kind: _read_openke_list(other) for kind, other in list_files.items()}
    rows = _read_counted_lines(file, r"^(\d{1,18})\s+(\d{1,18})\s+(\d{1,18})$", list(OPENKE_COLUMNS))
    for role in OPENKE_COLUMNS:
        if (kind := "relation" if role == "relation" else "entity") in names:
            indices, values = names[kind]["index"], names[kind]["name"]
            problem = f"the {role} index {{{role}}} is not in {list_files[kind].path.name}"
            is_unlisted = ~pl.col(role).is_in(indices.implode())
            reject_rows(file, rows, is_unlisted, problem, "Use the list that belongs to this file.")
            rows = rows.with_columns(pl.col(role).replace_strict(indices, values))
        elif role == "relation":
            rows = rows.with_columns(relation="r" + pl.col(role))
    if names:
        report.read["names"] += sum(map(len, names.values()))
    yield rows


def _read_openke_list(file: InputFile) -> pl.DataFrame:
    rows = _read_counted_lines(file, r"^(.*\S)\s+(\d{1,18})$", ["name", "index"])
    is_repeated = ~pl.col("index").is_first_distinct()
    reject_rows(file, rows, is_repeated, "the index {index} has two names", "Remove one of them.")
    return rows


def _read_counted_lines(file: InputFile, pattern: str, columns: Sequence[str]) -> pl.DataFrame:
    """Return `line` and the groups of `pattern` as `columns`, for the lines below the count line."""
    lines = pl.concat(iter_numbered_lines(file.blocks()))
    if count_line := _COUNT_LINE.match(file.head):
        lines = lines.slice(1)
    groups = pl.col("text").str.extract_groups(pattern).struct.rename_fields(columns)
    rows = lines.with_columns(groups.alias("groups")).unnest("groups")
    problem = f"expected {', '.join(columns)}, got {{text!r}}"
    reject_rows(file, rows, pl.col(columns[0]).is_null(), problem, "Fix that line.")
    if count_line and len(rows) < int(count_line[1]):
        problem = f"its first line declares {int(count_line[1]):,} rows, but it has {len(rows):,}"
        raise file.error(problem, "Download it again, or correct the first line.")
    return rows.drop("text")
