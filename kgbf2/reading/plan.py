"""Expand the inputs of an ingest into files, select a loader for each, and group them into sources."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kgbf2.errors import InputError, UsageError
from kgbf2.reading.containers import ARCHIVE, detect_container, expand_file, list_archive_members
from kgbf2.reading.frames import is_data_frame, open_data_frame
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import MAX_WARNINGS, IngestOptions, Loader, Match, Report
from kgbf2.reading.registry import get_loader_for_object, get_loaders, select_loader

_DOCUMENTATION_NAME = re.compile(r"(readme|licen[cs]e|copying|changelog|notice)(\.(md|txt|rst))?")
_HELD_OUT_NAME = re.compile(r"(?<![a-z])(valid|validation|val|dev|test|testing)(?![a-z])")
_TRAINING_NAME = re.compile(r"(?<![a-z])(train|training)(?![a-z])")


@dataclass
class SourcePlan:
    """The files and in-memory objects of one source, with their loaders."""

    paths: list[Path] = field(default_factory=list)
    """The paths from which the source's default name is derived."""
    files: dict[Loader, list[InputFile]] = field(default_factory=lambda: defaultdict(list))
    objects: list[tuple[Loader, object]] = field(default_factory=list)
    report: Report = field(default_factory=Report)
    is_collection: bool = False
    """Whether the files are those of a directory, or are several from one archive or workbook."""


def plan_sources(inputs: Sequence[object], options: IngestOptions, workspace: Path) -> list[SourcePlan]:
    """Return one plan for each of `inputs`, or a single plan if `options.source` is set.

    If the inputs include a companion file, all file inputs of its format are merged into one plan.
    """
    plans = [_plan_input(value, options, workspace) for value in inputs]
    if options.source:
        return [_merge_plans(plans)]
    file_plans: dict[Loader, list[SourcePlan]] = defaultdict(list)
    for plan in plans:
        if plan.paths and not plan.is_collection:
            file_plans[next(iter(plan.files))].append(plan)
    for loader, group in file_plans.items():
        main_paths = [plan.paths[0] for plan in group if not loader.is_companion(plan.files[loader][0])]
        if 0 < len(main_paths) < len(group):
            merged = _merge_plans(group)
            merged.paths = main_paths
            plans = [merged, *(plan for plan in plans if plan not in group)]
    return plans


def _merge_plans(plans: Sequence[SourcePlan]) -> SourcePlan:
    """Return the union of `plans`. A file that is in several plans is included once."""
    merged = SourcePlan()
    for plan in plans:
        for loader, files in plan.files.items():
            seen = {file.path.resolve() for file in merged.files[loader]}
            merged.files[loader] += [file for file in files if file.path.resolve() not in seen]
        merged.paths += plan.paths
        merged.objects += plan.objects
        merged.report.skipped += plan.report.skipped
        merged.report.warnings = [*merged.report.warnings, *plan.report.warnings][:MAX_WARNINGS]
        merged.report.warning_count += plan.report.warning_count
    return merged


def _plan_input(value: object, options: IngestOptions, workspace: Path) -> SourcePlan:
    if is_data_frame(value):
        if not options.source:
            raise UsageError("Give the data frame a name: ingest(frame, source=NAME).")
        return _plan_file(SourcePlan(), open_data_frame(value), options)
    if not isinstance(value, str | os.PathLike):
        return SourcePlan(objects=[(get_loader_for_object(value), value)])
    path = Path(value)
    plan = SourcePlan([path])
    if path.is_dir():
        files = _iter_directory_files(path, options, workspace, plan.report)
        return _plan_files(plan, list(_select_data_files(files, options, plan.report)), options)
    if not path.exists():
        raise InputError(path, "there is no such file or directory", "Check the path.")
    if not path.is_file():
        raise InputError(path, "it is a pipe or a device", "Save its content to a file first.")
    file = InputFile(path, options.encoding)
    if detect_container(file) == ARCHIVE:
        members = list(_select_data_files(list_archive_members(file, plan.report), options, plan.report))
    else:
        members = expand_file(file, options.sheets, plan.report)
    return _plan_file(plan, members[0], options) if len(members) == 1 else _plan_files(plan, members, options)


def _plan_file(plan: SourcePlan, file: InputFile, options: IngestOptions) -> SourcePlan:
    """Add `file` to `plan` as its only file, which must therefore be readable."""
    if file.is_empty:
        raise file.error("the file is empty", "Export or download it again.")
    match, loader = select_loader(file, options)
    if not match:
        raise file.error(
            "its format is not recognised", f"Name it with --format: {', '.join(get_loaders())}."
        )
    plan.files[loader].append(file)
    return plan


def _plan_files(plan: SourcePlan, files: list[InputFile], options: IngestOptions) -> SourcePlan:
    """Add the readable `files` of a directory, archive or workbook to `plan`, and count the others."""
    plan.is_collection = True
    training_files = _remove_held_out_files(files, plan.report)
    recognized = []
    for file in files:
        match, loader = select_loader(file, options)
        parent = file.path.parent
        if not match or (options.format and loader.owns_folder and not loader.recognise(file)):
            plan.report.skip("files in no known format")
        elif parent in training_files and file not in training_files[parent] and match < Match.CERTAIN:
            # Benchmark datasets include id lists and negatives, which would be misread as text or facts.
            plan.report.skip(f"files beside a training file that may not be data ({file.path.name})")
        else:
            recognized.append((loader, file))
    owners = {file.path.parent: loader for loader, file in recognized if loader.owns_folder}
    for loader, file in recognized:
        owner = next((owners[ancestor] for ancestor in file.path.parents if ancestor in owners), None)
        if owner and not loader.owns_folder:
            plan.report.skip(f"other files of the {owner.name} folder")
        else:
            plan.files[loader].append(file)
    if not plan.files:
        skipped = "; ".join(f"{reason}: {count:,}" for reason, count in plan.report.skipped.items())
        problem = "it has no file in a known format" + (f" (skipped {skipped})" if skipped else "")
        raise InputError(plan.paths[0], problem, "Check its content, or name the format with --format.")
    return plan


def _remove_held_out_files(files: list[InputFile], report: Report) -> dict[Path, list[InputFile]]:
    """Remove from `files`, in place, the validation and test files that have a matching training file.

    Returns those training files, grouped by directory.
    """

    def get_dataset_key(file: InputFile, split_name: re.Pattern[str]) -> tuple[Path, str]:
        return file.path.parent, split_name.sub("*", Path(file.name).stem)

    training_by_dataset = defaultdict(list)
    for file in files:
        if _TRAINING_NAME.search(file.name):
            training_by_dataset[get_dataset_key(file, _TRAINING_NAME)].append(file)
    training_by_directory: dict[Path, list[InputFile]] = defaultdict(list)
    held_out_names = []
    for file in list(files):
        if not _HELD_OUT_NAME.search(file.name):
            continue
        if training_files := training_by_dataset.get(get_dataset_key(file, _HELD_OUT_NAME)):
            training_by_directory[file.path.parent] += training_files
            held_out_names.append(file.path.name)
            files.remove(file)
    names = ", ".join(sorted(set(held_out_names)))
    report.skip(f"held-out files, since only the training file is ingested ({names})", len(held_out_names))
    return training_by_directory


def _select_data_files(
    files: Iterable[InputFile], options: IngestOptions, report: Report
) -> Iterator[InputFile]:
    """Yield the nonempty `files` except READMEs and archives, with binary tables replaced by their text."""
    for file in files:
        if _DOCUMENTATION_NAME.fullmatch(file.name):
            report.skip("README and licence files")
        elif file.name.startswith("~$"):
            report.skip("lock files of open workbooks")
        elif detect_container(file) == ARCHIVE:
            # Its content is often beside it, already extracted, and would then count twice.
            report.skip("archives, which are read only if they are named as an input")
        elif file.is_empty:
            report.skip("empty files")
        else:
            yield from expand_file(file, options.sheets, report)


def _iter_directory_files(
    directory: Path, options: IngestOptions, workspace: Path, report: Report
) -> Iterator[InputFile]:
    """Yield the regular files below `directory`, except hidden files and those in `workspace`."""

    def raise_input_error(error: OSError) -> None:
        raise InputError(error.filename, error.strerror or str(error), "Check the directory.")

    for parent, subdirectories, file_names in os.walk(directory, onerror=raise_input_error):
        subdirectories[:] = sorted(
            name for name in subdirectories if Path(parent, name).resolve() != workspace.resolve()
        )
        report.skip("hidden files and folders", sum(name[0] == "." for name in subdirectories + file_names))
        report.skip("links to folders", sum(Path(parent, name).is_symlink() for name in subdirectories))
        subdirectories[:] = [name for name in subdirectories if name[0] != "."]
        for name in sorted(name for name in file_names if name[0] != "."):
            if (path := Path(parent, name)).is_file():
                yield InputFile(path, options.encoding)
            else:
                report.skip("pipes, devices and broken links")
