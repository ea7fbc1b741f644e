"""Loader for the original bf2 program's files: the counts `W R`, then one triple of indices per line."""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from kgbf2.graph.schema import TRIPLE, Tables
from kgbf2.reading.columns.checks import find_order_problem
from kgbf2.reading.columns.profile import ColumnProfile
from kgbf2.reading.delimited import iter_numbered_lines, reject_rows
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import IngestOptions, Loader, Match, Report

_COUNTS_LINE = re.compile(r"\s*(\d{1,18})[ \t]+(\d{1,18})[ \t]*\n")
_TRIPLE_LINES = re.compile(r"(\s*\d+ +\d+ +\d+[ \t]*(\n|$)){1,20}")


def _detect_bf2(file: InputFile) -> Match:
    counts = _COUNTS_LINE.match(file.head)
    if _get_list_type(file) or (
        counts and _TRIPLE_LINES.match(file.head[counts.end() : 999].replace("\t", " "))
    ):
        return Match.CERTAIN
    if not _TRIPLE_LINES.match(file.head):
        return Match.NO
    # Without the counts line, the file may be in OpenKE's order. The triples loader then asks for the order.
    rows = [row for line in file.head.split("\n")[:-1] if len(row := line.split()) == len(TRIPLE)]
    profiles = [ColumnProfile(row[index] for row in rows) for index in range(len(TRIPLE))]
    return Match.NO if find_order_problem(*profiles) else Match.LIKELY


def _read_bf2(files: Sequence[InputFile], options: IngestOptions, report: Report) -> Iterator[Tables]:
    """Yield the triples of `files`. Indices become names if a word list or a relation list is among them."""
    name_lists = {
        list_type: _read_name_list(file, report) for file in files if (list_type := _get_list_type(file))
    }
    if not (triple_files := [file for file in files if not _get_list_type(file)]):
        raise files[0].error(
            "it only lists the names for a file of triples", "Pass that file in the same command."
        )
    for file in triple_files:
        for rows in _read_index_triples(file):
            report.read["rows"] += len(rows)
            facts = rows.with_columns(pl.col(TRIPLE).cast(pl.String))
            for column in TRIPLE:
                if names := name_lists.get("rela" if column == "relation" else "word"):
                    is_unlisted = ~pl.col(column).is_in(list(names))
                    problem = f"the {column} index {{{column}}} is not in the list of names"
                    reject_rows(file, facts, is_unlisted, problem, "Pass the list that belongs to this file.")
                    facts = facts.with_columns(pl.col(column).replace(names))
            # An explicit weight makes repeated rows add up, as they do in the original program's training.
            yield Tables(facts=facts.lazy().select(*TRIPLE, weight=1.0))


def _read_index_triples(file: InputFile) -> Iterator[pl.DataFrame]:
    """Yield batches of `line` and integer triples, checked against the counts line if `file` has one."""
    counts = _COUNTS_LINE.match(file.head)
    fields = pl.col("text").str.extract_all(r"\d+")
    for lines in iter_numbered_lines(file.blocks()):
        lines = lines.filter(pl.col("line") > (counts[0].count("\n") if counts else 0))
        is_invalid = ~pl.col("text").str.contains(r"^[0-9]{1,18}(?:\s+[0-9]{1,18}){2}$")
        remedy = "Write the indices of the source, the relation and the target."
        reject_rows(file, lines, is_invalid, "expected three non-negative integers, got {text!r}", remedy)
        rows = lines.select(
            "line", *(fields.list.get(index).cast(pl.Int64).alias(name) for index, name in enumerate(TRIPLE))
        )
        if counts:
            word_count, relation_count = map(int, counts.groups())
            is_out_of_range = (pl.max_horizontal("head", "tail") >= word_count) | (
                pl.col("relation") >= relation_count
            )
            problem = (
                f"an index is out of range for the {word_count:,} words and {relation_count:,} relations "
                "that the first line declares"
            )
            reject_rows(
                file, rows, is_out_of_range, problem, "Start the indices at 0, or fix the first line."
            )
        yield rows


def _get_list_type(file: InputFile) -> str | None:
    """Return "word" or "rela" if `file` is a word list or a relation list, and otherwise None."""
    match = re.search("(word|rela)list", file.name)
    return match[1] if match and re.match(r"\s*\d+[ \t]+\S", file.head) else None


def _read_name_list(file: InputFile, report: Report) -> dict[str, str]:
    """Return the name of each index in `file`. Indices are strings without leading zeros."""
    lines = pl.concat(iter_numbered_lines(file.blocks()))
    text = pl.col("text")
    is_invalid = ~text.str.contains(r"^[0-9]+\s+\S")
    reject_rows(file, lines, is_invalid, "expected an index and a name, got {text!r}", "Fix that line.")
    report.read["names"] += len(lines)
    return dict(lines.select(text.str.extract_groups(r"^0*([0-9]+)\s+(.*)")).unnest("text").iter_rows())


BF2 = Loader(
    "bf2",
    "The integer triples of the original bf2 program",
    _detect_bf2,
    _read_bf2,
    is_companion=lambda file: bool(_get_list_type(file)),
)
