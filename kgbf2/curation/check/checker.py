"""Reads two versions of a file, runs the checks on what changed, and builds the report."""

import filecmp
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import polars as pl

from kgbf2.curation.check import links, terms
from kgbf2.curation.check.change import FINDINGS, Change, Version
from kgbf2.curation.check.logic import find_logical_errors
from kgbf2.curation.check.records import (
    ADVICE,
    ADVICE_KINDS,
    SEVERITIES,
    TITLES_BY_KIND,
    CheckFinding,
    CheckReport,
    parse_fail_on,
)
from kgbf2.errors import InputError, UsageError
from kgbf2.ingestion.releases import read_release
from kgbf2.reading.loader import IngestOptions
from kgbf2.training.options import TrainOptions
from kgbf2.utils.progress import show_progress

log = logging.getLogger(__name__)

_CHECKS = (
    links.find_cycles,
    links.find_obsolete_links,
    links.find_undefined_links,
    links.find_related_ancestors,
    links.find_redundant_links,
    terms.find_duplicates,
    terms.find_orphans,
    terms.find_deleted_terms,
)


def check_files(
    base: Path,
    new: Path,
    *,
    imports: Sequence[Path],
    fail_on: str | Sequence[str],
    ingest_options: IngestOptions,
    advice_options: TrainOptions | None,
    cache_directory: Path | None,
) -> CheckReport:
    """Return the problems that the file `new` has and `base` lacks. Both are read together with `imports`.

    With `advice_options`, a model of `base` adds advice. It is cached in `cache_directory`.
    """
    failing_names = parse_fail_on(fail_on)
    if advice_options is None and (names := failing_names & {ADVICE, *ADVICE_KINDS}):
        raise UsageError(f"--fail-on {min(names)} needs --advice.")
    with TemporaryDirectory(prefix="kgbf2-check-") as directory:
        change = _read_change(base, new, imports, Path(directory), ingest_options)
        frames, notes = [FINDINGS.create_empty().collect()], list(_iter_notes(change))
        if change.base is not change.new:
            with show_progress("Checking"), ThreadPoolExecutor(1) as executor:
                logical_errors = executor.submit(find_logical_errors, change)
                frames += [*(find_findings(change) for find_findings in _CHECKS), logical_errors.result()]
            if advice_options:
                frames += _find_advice(change, pl.concat(frames), advice_options, cache_directory, notes)
        rows = pl.concat(frames).sort(
            pl.col("severity").cast(pl.Enum(SEVERITIES)),
            pl.col("kind").cast(pl.Enum(list(TITLES_BY_KIND))),
            maintain_order=True,
        )
        rows = rows.with_columns(head_label=change.get_label("head"), tail_label=change.get_label("tail"))
        return CheckReport(
            base=str(base),
            new=str(new),
            passed=failing_names.isdisjoint([*rows["severity"].unique(), *rows["kind"].unique()]),
            counts={severity: len(rows.filter(severity=severity)) for severity in SEVERITIES},
            terms_added=len(change.added_ids),
            terms_retired=len(change.retired_ids),
            links_added=len(change.added_links),
            links_removed=len(change.removed_links),
            notes=notes,
            findings=msgspec.convert(rows.to_dicts(), list[CheckFinding]),
        )


def _read_change(
    base: Path, new: Path, imports: Sequence[Path], scratch_directory: Path, options: IngestOptions
) -> Change:
    """Read the files in parallel. If `base` and `new` have the same bytes, they share one `Version`."""
    paths = {
        "new": _save_pipe(new, scratch_directory / "new"),
        "base": _save_pipe(base, scratch_directory / "base"),
    }
    if all(path.is_file() for path in paths.values()) and filecmp.cmp(
        paths["base"], paths["new"], shallow=False
    ):
        del paths["base"]
    imported = {}
    for index, path in enumerate(imports):
        release = read_release(
            path, scratch_directory / str(index), IngestOptions(languages=options.languages)
        )
        imported[f"import {index}"] = release.tables

    def read_version(name: str) -> Version:
        return Version.from_release(read_release(paths[name], scratch_directory / name, options), imported)

    with show_progress(f"Reading {new.name}"), ThreadPoolExecutor(len(paths)) as executor:
        versions = list(executor.map(read_version, paths))
    report = versions[0].release.report
    for warning in report.warnings:
        log.warning("warning: %s", warning)
    change = Change(versions[-1], versions[0], has_unread_imports=bool(report.imports) and not imports)
    base_ids, new_ids = (
        version.release.tables.entities.select("id") for version in (change.base, change.new)
    )
    if len(change.base.terms) and new_ids.join(base_ids, "id", "semi").collect().is_empty():
        raise InputError(new, f"it shares no term with {base}", "Give two versions of one ontology.")
    return change


def _save_pipe(path: Path, directory: Path) -> Path:
    """Return `path` or, if it is a pipe such as `<(git show main:so.obo)`, a copy in `directory`."""
    if not path.is_fifo():
        return path
    directory.mkdir()
    with path.open("rb") as pipe, (directory / path.name).open("wb") as file:
        shutil.copyfileobj(pipe, file)
        if not file.tell():
            raise InputError(path, "the pipe is empty", "Check the command that writes to it.")
    return directory / path.name


def _iter_notes(change: Change) -> Iterator[str]:
    if change.has_unread_imports:
        imports = change.new.release.report.imports
        others = f" and {len(imports) - 1} more" if len(imports) > 1 else ""
        yield f"The file imports {imports[0]}{others}. Pass each with --import to use its axioms."


def _find_advice(
    change: Change,
    findings: pl.DataFrame,
    options: TrainOptions,
    cache_directory: Path | None,
    notes: list[str],
) -> list[pl.DataFrame]:
    """Return the advice on the added links that are not among `findings`, or else append to `notes`."""
    from kgbf2.curation.check import advice

    if len(change.base.links) < advice.MIN_TRAINING_LINKS:
        notes.append(
            f"There is no advice, because a model needs {advice.MIN_TRAINING_LINKS} links to learn from."
        )
        return []
    added_links = change.subtract_links(
        advice.select_advisable_links(change), findings.drop_nulls("relation")
    )
    if added_links.is_empty():
        return []
    if cache_directory is None:
        cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kgbf2", "check")
    return [
        advice.find_advice(change, added_links, advice.load_or_train_model(change, cache_directory, options))
    ]
