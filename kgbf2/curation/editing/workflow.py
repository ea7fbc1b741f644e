"""Applies the accepted changes to a file: edits it, reads the result back, replaces it and ingests it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import polars as pl

from kgbf2.curation.editing.records import AppliedChanges, ApplyOptions
from kgbf2.curation.editing.selection import ChangeKey, FileSelection
from kgbf2.curation.editing.syntaxes.detection import create_editor, detect_syntax
from kgbf2.curation.editing.syntaxes.editor import EditorInput, FileChanges
from kgbf2.curation.editing.text_edits import TextEdit, format_diff
from kgbf2.curation.editing.text_file import TextFile, compress_bytes, get_suffix_compression
from kgbf2.curation.editing.verification import build_triples, find_failed_changes, iter_side_effects
from kgbf2.curation.editing.versions import (
    EditTarget,
    FileVersion,
    build_ingest_options,
    build_target,
    read_version,
    select_options,
)
from kgbf2.curation.patches.consistency import ConsistencyChecker
from kgbf2.curation.patches.contents import LinkEdit
from kgbf2.curation.patches.identifiers import IdRange, build_export_events
from kgbf2.curation.patches.ontologies import get_namespace
from kgbf2.curation.patches.records import PatchProblem, require_consistency
from kgbf2.errors import InputError, UsageError
from kgbf2.graph.events import APPLIED, build_log_batch
from kgbf2.ingestion.origins import load_origins
from kgbf2.ingestion.sources import ingest_sources
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import IngestOptions
from kgbf2.stores.outputs import OutputGuard
from kgbf2.stores.protocol import GraphStore
from kgbf2.utils.files import write_atomically

_SUFFIXES_BY_SYNTAX = {
    "obo": ".obo",
    "functional": ".ofn .owl",
    "rdf/xml": ".owl .rdf .rdfs .xml",
    "turtle": ".ttl .owl .n3",
    "table": "",
    "other": ".nt .tsv .csv .json .jsonld .owx .omn .nq .xlsx .zip",
}
"""The suffixes that name each syntax. The output may also have the input's suffix, or one that names none."""
_MANUAL_REMEDY = "Nothing was written. Export the changes as a patch instead."


@dataclass(frozen=True)
class _EditedFile:
    """The verified result of editing a file. `data` is uncompressed, and `version` is its graph."""

    selection: FileSelection
    changes: FileChanges
    raw_edits: list[TextEdit]
    data: bytes
    version: FileVersion


def apply_changes(store: GraphStore, guard: OutputGuard, path: Path, options: ApplyOptions) -> AppliedChanges:
    """Write the accepted changes that the file `path` lacks into it, or into `options.output`.

    After an edit in place, the file replaces its source in `store`, unless the two differ in other ways.
    """
    if not path.is_file():
        problem = "it is not a file" if path.exists() else "there is no such file"
        raise InputError(path, problem, "Name the ontology or the table that you ingested.")
    if not store.get_manifest().sources:
        raise UsageError(f"The workspace has no sources. Ingest {path} first.")
    output = None if options.output and options.output.resolve() == path.resolve() else options.output
    workspace, is_read_only = guard.workspace, options.dry_run or not guard.workspace.is_writable()
    with (
        nullcontext() if is_read_only else workspace.lock_for_writing(),
        TemporaryDirectory(prefix="kgbf2-apply-") as name,
    ):
        directories = (Path(name, str(index)) for index in count())
        origins = load_origins(store, workspace)
        ingest_options = select_options(path, origins)
        file = InputFile(path, ingest_options.encoding)
        syntax = detect_syntax(file, ingest_options)
        _check_destination(file, syntax, output, guard, dry_run=options.dry_run)
        content = TextFile(file)
        version = read_version(path, ingest_options, next(directories))
        revision = replace(store.load_revision(), graph=store.load_graph())
        target = build_target(path, version, revision, origins, reapply=options.reapply)
        decided_ids = pl.concat([*target.graph.verdicts["head", "tail"]]).unique()
        source = EditorInput(content, ingest_options, version.graph, version.info.language, decided_ids)
        edited = _edit_file(source, syntax, version, target, options, directories)
        contents = edited.changes.contents
        problems = ConsistencyChecker(target.graph).find_problems(contents.edits)

        if target.origin and not (target.is_part or target.is_current):
            contents.warnings.append(
                f"{path} has changed since it was ingested. Its present content was used."
            )
        result = _summarize_changes(content, syntax, target, edited, problems, output)
        if options.dry_run:
            return result

        require_consistency(problems, force=options.force)
        # The ids are recorded first, so that a run that is killed later gives the same ones again.
        if len(events := build_export_events(revision.graph, result.new_terms)):
            store.append_decisions(events)
        if is_written := bool(edited.raw_edits or output):
            _write_result(content, edited, output, guard)
        source_tables = revision.graph.sources[target.source_name]
        is_source = not output and bool(
            target.origin or target.is_current or edited.version.has_same_graph(source_tables)
        )
        if is_ingested := is_source and (is_written or not target.is_current):
            ingest_sources(store, workspace, [path], build_ingest_options(target, version, ingest_options))
        if is_source:
            _record_mappings(store, target, edited.selection.mappings)
        written_path = str(output or path) if is_written else None
        return msgspec.structs.replace(result, output=written_path, ingested=is_ingested, dry_run=False)


def _summarize_changes(
    content: TextFile,
    syntax: str,
    target: EditTarget,
    edited: _EditedFile,
    problems: list[PatchProblem],
    output: Path | None,
) -> AppliedChanges:
    """Return the result of a dry run."""
    contents, path = edited.changes.contents, content.file.path
    removals = [edit.graph_triple for edit in contents.edits if edit.is_removal]
    addition_count = len(contents.edits) - len(removals)
    # A file may state one link in both directions.
    removed_links = target.graph.resolution.source_graph.add_link_keys(build_triples(removals))
    removal_count = removed_links["link"].n_unique()
    return AppliedChanges(
        format=syntax,
        facts=addition_count + removal_count,
        ontology=target.ontology.name,
        additions=addition_count,
        removals=removal_count,
        new_terms={term.provisional_id: term.id for term in contents.terms},
        synonyms=len(contents.synonyms),
        left_out=edited.selection.omitted,
        problems=problems,
        warnings=contents.warnings,
        path=str(path),
        output=None,
        source=target.source_name,
        ingested=False,
        dry_run=True,
        diff=format_diff(content.raw_text, edited.raw_edits, str(path), str(output or path)),
    )


def _record_mappings(store: GraphStore, target: EditTarget, mappings: list[LinkEdit]) -> None:
    """Record that the source of `target` has `mappings`, so that no patch includes them again."""
    if triples := [
        edit.graph_triple for edit in mappings if edit.graph_triple not in target.applied_mappings
    ]:
        rows = build_triples(triples).with_columns(status=pl.lit(APPLIED), curator=pl.lit(target.source_name))
        store.append_decisions(build_log_batch(rows))


def _check_destination(
    file: InputFile, syntax: str, output: Path | None, guard: OutputGuard, *, dry_run: bool
) -> None:
    """Raise an error unless the result may be written to `output`, or to `file` if that is None."""
    if output is None:
        guard.check_location(file.path)
        if not dry_run and not all(
            os.access(path, os.W_OK) for path in (file.path, file.path.resolve().parent)
        ):
            raise file.error(
                "it is read-only, or its directory is", "Make it writable, or give --output PATH."
            )
        return
    suffix = InputFile(output).suffix
    known_suffixes = " ".join(_SUFFIXES_BY_SYNTAX.values()).split()
    if suffix in known_suffixes and suffix not in (file.suffix, *_SUFFIXES_BY_SYNTAX[syntax].split()):
        raise UsageError(
            f"{output} ends in {suffix}, but `apply` keeps the syntax of {file.path}. "
            f"End the name in {file.suffix}."
        )
    guard.check_path(output)


def _edit_file(
    source: EditorInput,
    syntax: str,
    version: FileVersion,
    target: EditTarget,
    options: ApplyOptions,
    directories: Iterator[Path],
) -> _EditedFile:
    """Edit the file of `source` in memory, omitting each change that the result is not read back with."""
    file, editor = source.content.file, create_editor(syntax, source)
    id_range = _parse_id_range(options.ids, target)
    rejections: dict[ChangeKey, str] = {}
    while True:
        selection = FileSelection(file.path, target, version.graph, editor, id_range, rejections)
        changes = selection.build_changes(has_provenance=options.provenance)
        has_changes = changes.contents.terms or changes.contents.edits or changes.contents.synonyms
        raw_edits = source.content.convert_edits(editor.build_edits(changes)) if has_changes else []
        data = source.content.encode_result(raw_edits)
        if not has_changes:
            return _EditedFile(selection, changes, raw_edits, data, version)
        result = _read_result(file, data, source.options, next(directories))
        if not (failures := find_failed_changes(result.graph, changes)):
            break
        rejections |= failures
    if side_effect := next(iter_side_effects(version.graph, result.graph, changes), None):
        raise file.error(f"after the edit, it would also {side_effect}", _MANUAL_REMEDY)
    return _EditedFile(selection, changes, raw_edits, data, result)


def _parse_id_range(text: str | None, target: EditTarget) -> IdRange | None:
    if not text:
        return None
    name = target.ontology.name
    id_range = IdRange.from_text(text, [name] if name else [])
    if name and get_namespace(f"{id_range.stem}0") != name:
        raise UsageError(
            f"--ids starts with {id_range.stem!r}, which is outside {name}. Give a range in that namespace."
        )
    return id_range


def _read_result(file: InputFile, data: bytes, options: IngestOptions, directory: Path) -> FileVersion:
    """Read `data`, the edited content of `file`, as an ingest of that file would."""
    directory.mkdir()
    (path := directory / file.name).write_bytes(data)
    try:
        return read_version(path, options, directory / ".scratch")
    except InputError as error:
        raise file.error(f"after the edit, it could not be read ({error.problem})", _MANUAL_REMEDY) from None


def _write_result(content: TextFile, edited: _EditedFile, output: Path | None, guard: OutputGuard) -> None:
    """Write `edited` to `output`, or atomically replace the file of `content` unless it has changed."""
    compression = get_suffix_compression(output) if output else content.compression
    is_copy = not edited.raw_edits and compression == content.compression
    data = content.stored_bytes if is_copy else compress_bytes(edited.data, compression)
    if output:
        with guard.open_file(output) as stream:
            stream.write(data)
        return
    path = content.file.path.resolve()
    with write_atomically(path) as temporary_path:
        temporary_path.touch(mode=0o600)
        temporary_path.write_bytes(data)
        if hasattr(os, "chown"):
            status = path.stat()
            for owner in (-1, status.st_uid):  # Any member may keep the group, but only root the owner.
                with suppress(PermissionError):
                    os.chown(temporary_path, owner, status.st_gid)
        shutil.copymode(path, temporary_path)
        if path.read_bytes() != content.stored_bytes:
            raise content.file.error(
                "another program changed it meanwhile", "Nothing was written. Apply the changes again."
            )
