"""Writes predictions to a review spreadsheet, and records the verdicts that a curator entered in it."""

from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

import polars as pl

from kgbf2.curation.decisions.batches import RowError, expand_corrections
from kgbf2.curation.decisions.listing import add_entity_text
from kgbf2.curation.decisions.moves import mark_unapplied_moves
from kgbf2.curation.decisions.records import MOVE_VERDICT, STATUS_BY_VERDICT, SheetImportResult
from kgbf2.curation.decisions.rereading import classify_sheet_rows
from kgbf2.curation.decisions.session import DecisionSession
from kgbf2.errors import UnknownNameError
from kgbf2.graph.merge import Graph
from kgbf2.graph.resolution import IS_DENIAL, IS_TERM, STATUS
from kgbf2.graph.schema import TRIPLE
from kgbf2.reading.containers import open_input
from kgbf2.reading.delimited import add_missing_columns, read_all_rows, reject_rows, require_values
from kgbf2.reading.input import InputFile
from kgbf2.reading.layout import detect_layout, find_columns
from kgbf2.reading.loader import Report
from kgbf2.reading.values import COLUMN_NAMES, TRUTH_VALUES
from kgbf2.stores.manifest import compute_digest

_FORMULA_PATTERN = r"^(?:\s*[=+\-@＝＋－＠]|[\t\r\n'])"
# Spreadsheet programs convert 007, 1E5, 3-4, TRUE and SEPT2 to numbers, booleans and dates.
_AUTO_CONVERTED_PATTERN = (
    r"(?i)^(?:\P{L}|(?:true|false)$|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ ./-]?\d)"
)
_INPUT_COLUMNS = ("verdict", "to_relation", "to_tail", "comment", "curator")
_COLUMN_ALIASES = {
    **{name: [name, *COLUMN_NAMES[name]] for name in TRIPLE},
    "verdict": ["verdict", "decision"],
    "comment": ["comment", "comments", "note", "notes"],
    "curator": ["curator", "reviewer", "orcid"],
    **{
        name: [name]
        for name in ("to_relation", "to_tail", "model", "status", "decided_by", "decided_at", "flag")
    },
}
_STATUS_BY_CELL = {
    **{cell: "accepted" if is_true else "rejected" for cell, is_true in TRUTH_VALUES.items()},
    **STATUS_BY_VERDICT,
    **{status: status for status in STATUS_BY_VERDICT.values()},
    **{"ok": "accepted", "?": "unsure", "maybe": "unsure", "delete": "removed", MOVE_VERDICT: "accepted"},
    **dict.fromkeys(("pending", "skip"), "pending"),
}


def write_csv(rows: pl.DataFrame, file: BinaryIO, id_columns: Collection[str] = ()) -> None:
    """Write `rows` as CSV that is safe to open in a spreadsheet program.

    Every string is quoted, so that locales with a semicolon separator split no cell. Excel needs the BOM to
    detect UTF-8. The values of `id_columns` are also protected from conversion to numbers and dates.
    """
    rows = rows.with_columns(pl.col(pl.List(pl.String)).list.join("; "))
    text_columns = [name for name, dtype in rows.schema.items() if dtype == pl.String]
    rows = rows.with_columns(_escape_cells(pl.col(name), is_id=name in id_columns) for name in text_columns)
    file.write(rows.write_csv(include_bom=True, quote_style="non_numeric", float_precision=4).encode())


def write_sheet(graph: Graph, predictions: pl.DataFrame, proposals: pl.DataFrame, file: BinaryIO) -> int:
    """Write a row for each prediction, proposal and decided link to `file`, and return the row count.

    Pending links come first, by descending probability. `proposals` have none, so they follow by score.
    """
    # Imported here because reading a sheet does not need SciPy.
    from kgbf2.graph.hierarchy import Hierarchy, describe_moves
    from kgbf2.inference.recalibration import Recalibration

    resolution, predictions = graph.resolution, graph.drop_stale_predictions(predictions)
    if recalibration := Recalibration.fit(resolution, lambda: predictions):
        predictions = predictions.with_columns(recalibration.compute_probabilities(predictions))
    predictions = pl.concat([predictions, proposals.select(*TRIPLE, "score", "model")], how="diagonal")
    rows = predictions.sort("probability", "score", descending=True, nulls_last=True, maintain_order=True)
    rows = resolution.normalize_triples(rows).unique("link", keep="first", maintain_order=True)
    verdicts = resolution.verdicts.filter(~IS_TERM).sort("time", maintain_order=True)
    unpredicted_links = verdicts.join(rows, "link", "anti").select(*TRIPLE, "model", "link")
    rows = pl.concat([rows, unpredicted_links], how="diagonal")
    states = verdicts.select(
        "link", "status", "flag", decided_by="curators", decided_at="time", reason="comment"
    )
    rows = rows.join(states, "link", "left", maintain_order="left").with_columns(STATUS.fill_null("pending"))
    rows = add_entity_text(rows.sort(STATUS != "pending", maintain_order=True), graph, proposals)
    rows = describe_moves(Hierarchy.from_graph(graph), rows, graph.entities)
    rows = add_missing_columns(rows, _INPUT_COLUMNS).select(
        *("head", "head_label", "relation", "tail", "tail_label", "probability", *_INPUT_COLUMNS),
        *("head_description", "tail_description", "score", "model"),
        *("status", "decided_by", "decided_at", "reason", "flag", "replaces_label"),
    )
    write_csv(rows, file, id_columns=(*TRIPLE, "model"))
    return len(rows)


def read_sheet(
    session: DecisionSession, path: Path, curator: str | None, encoding: str | None, *, overrule: bool
) -> SheetImportResult:
    """Record the verdicts in the spreadsheet `path` as one batch. Reading it again records nothing."""
    file = open_input(path, encoding)
    sheet_rows = _read_sheet_rows(file)
    verdict_rows = _parse_verdicts(file, sheet_rows)
    try:
        pending_batch = session.prepare_batch(verdict_rows.drop("line"), curator=curator)
    except RowError as error:
        raise UnknownNameError(str(error)).at(path, verdict_rows["line"][error.row_index]) from None
    modified_time = datetime.fromtimestamp(path.stat().st_mtime, UTC).isoformat(timespec="microseconds")
    # The digest keeps the path, which may be private, off a shared server.
    pending_batch = pending_batch.with_columns(
        sheet=pl.lit(compute_digest(str(path.resolve()))),
        modified_time=pl.lit(modified_time),
        is_unapplied_move=mark_unapplied_moves(
            pending_batch, session.graph.resolution, session.get_hierarchy
        ),
    )
    outcomes = classify_sheet_rows(pending_batch, session.graph.resolution, overrule=overrule)
    new_rows = pending_batch.filter(outcomes == "new")
    recorded = session.commit_batch(new_rows, overrule=overrule) if len(new_rows) else None
    statuses = (new_rows if recorded is None else recorded.remove(IS_TERM))["status"]
    return SheetImportResult(
        batch=None if recorded is None else recorded["batch"][0],
        recorded=dict(statuses.value_counts().sort("status").iter_rows()),
        unchanged=int((outcomes == "unchanged").sum()),
        superseded=int((outcomes == "superseded").sum()),
        blank=len(sheet_rows) - verdict_rows["line"].n_unique(),
        disputed=0 if recorded is None else len(recorded.filter(state="disputed")),
        flagged=0 if recorded is None else recorded["flag"].count(),
    )


def _escape_cells(cells: pl.Expr, *, is_id: bool) -> pl.Expr:
    """Prefix an apostrophe to each cell that would be a formula or, if `is_id`, a number or a date."""
    pattern = f"{_FORMULA_PATTERN}|{_AUTO_CONVERTED_PATTERN}" if is_id else _FORMULA_PATTERN
    return pl.when(cells.str.contains(pattern)).then(cells.str.replace("^", "'")).otherwise(cells)


def _read_sheet_rows(file: InputFile) -> pl.DataFrame:
    """Return the unescaped cells of `file`, with the columns of `_COLUMN_ALIASES`, `seen_time` and `line`."""
    layout = detect_layout(
        file, lambda header: {"head", "tail"} <= find_columns(header, _COLUMN_ALIASES).keys()
    )
    columns = find_columns(layout.header, _COLUMN_ALIASES)
    if "status" in columns and not columns.keys() & {"verdict", "decided_by"}:
        columns["verdict"] = columns["status"]
    if missing_columns := [name for name in (*TRIPLE, "verdict") if name not in columns]:
        remedy = "A sheet needs head, relation, tail and verdict. `kgbf2 export --format sheet` writes one."
        raise file.error(f"it has no column {missing_columns[0]!r}", remedy)
    rows = add_missing_columns(read_all_rows(file, layout, columns, Report()), list(_COLUMN_ALIASES))
    if "decided_by" in columns:
        # A status without `decided_by` means that the curator typed the verdict over "pending".
        is_overwritten = pl.col("decided_by").is_null() & (STATUS.str.to_lowercase() != "pending")
        rows = rows.with_columns(pl.col("verdict").fill_null(pl.when(is_overwritten).then(STATUS)))
    # An exported sheet shows the time of each link's verdict. An empty cell precedes every time.
    seen_time = pl.col("decided_at").str.extract(r"^\d{4}-\d\d-\d\dT.*\+00:00$", 0).fill_null("")
    return rows.with_columns(
        pl.col(*_COLUMN_ALIASES).str.strip_prefix("'"),
        seen_time=seen_time if "decided_at" in columns else pl.lit(None, pl.String),
    )


def _parse_verdicts(file: InputFile, rows: pl.DataFrame) -> pl.DataFrame:
    """Return one row per verdict. A correction yields two: against the old link, and for the new one."""
    verdict = pl.col("verdict").str.to_lowercase()
    rows = rows.with_columns(
        status=verdict.replace_strict(_STATUS_BY_CELL, default=None, return_dtype=pl.String),
        is_move=verdict.eq_missing(MOVE_VERDICT),
    )
    remedy = "Write accept, move, reject, unsure or remove, or leave the cell empty."
    reject_rows(file, rows, verdict.is_not_null() & STATUS.is_null(), "{verdict!r} is not a verdict", remedy)

    replacements = {name: pl.coalesce(f"to_{name}", name) for name in ("relation", "tail")}
    is_correction = pl.any_horizontal(value.ne_missing(pl.col(name)) for name, value in replacements.items())
    is_invalid = is_correction & ~IS_DENIAL.fill_null(True)
    remedy = "To replace the link, write reject or remove. Otherwise leave to_relation and to_tail empty."
    reject_rows(file, rows, is_invalid, "the verdict {verdict!r} comes with a correction", remedy)

    rows = rows.with_columns(
        status=pl.when(is_correction).then(STATUS.fill_null("rejected")).otherwise(STATUS)
    )
    rows = rows.filter(STATUS != "pending")
    require_values(file, rows, *TRIPLE)
    return expand_corrections(rows, is_correction).select(
        *TRIPLE,
        *("status", "model", "comment", "to_relation", "to_tail", "is_move", "curator", "line", "seen_time"),
        seen_flag="flag",
    )
