"""Assign each file of an ingest to one source, so that no file counts twice.

An input that contains earlier sources absorbs them. An input that is part of an earlier source stands for
that source, which is read again with its own options.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from kgbf2.errors import InputError, UsageError
from kgbf2.ingestion.origins import (
    Origin,
    encode_options,
    is_below,
    is_present,
    list_plan_files,
    resolve_path,
)
from kgbf2.reading.loader import IngestOptions
from kgbf2.reading.plan import SourcePlan, plan_sources


@dataclass
class SourceRequest:
    """A source to read: its `plan`, its `options`, and the existing sources that it replaces."""

    plan: SourcePlan
    options: IngestOptions
    absorbed_names: list[str] = field(default_factory=list)
    """The sources whose files are all among those of `plan`."""
    reread_name: str | None = None
    """The existing source that this is, if an input is only a part of it."""

    def build_origin(self) -> Origin:
        """Return the record of this request's files and options."""
        return Origin(
            paths=[resolve_path(path) for path in self.plan.paths],
            files=list_plan_files(self.plan),
            options=encode_options(self.options),
            has_explicit_name=bool(self.options.source),
        )


def assign_files(
    plans: Sequence[SourcePlan], options: IngestOptions, origins: Mapping[str, Origin], workspace: Path
) -> list[SourceRequest]:
    """Return the sources to read for `plans`, given the `origins` of the existing sources, oldest first."""
    plans = _drop_nested_plans(plans)
    input_paths = [resolve_path(path) for plan in plans for path in plan.paths]
    origins = {name: _add_files(origin, input_paths, workspace) for name, origin in origins.items()}
    # A path that was reused for another source belongs to the newer one.
    owners = {path: name for name, origin in origins.items() for path in origin.files or ()}
    requests, inputs_by_source = [], dict[str, list[SourcePlan]]()
    for plan in plans:
        request = SourceRequest(plan, options)
        paths, files = [resolve_path(path) for path in plan.paths], set(list_plan_files(plan))
        # A file that is a source of its own stays one, even if an older workspace also has its directory.
        is_own_source = len(paths) == 1 and paths[0] in files and paths[0] in origins
        for name in sorted({owners[path] for path in files if path in owners and not is_own_source}):
            origin = origins[name]
            if name == options.source or sorted(origin.paths) == sorted(paths):
                continue
            if _can_absorb(origin, paths, files, options):
                request.absorbed_names.append(name)
            elif options.source:
                plan.report.warn(
                    options.source, f"it shares files with the source {name}, so they count twice"
                )
            else:
                is_inside = all(is_below(path, origin.paths) for path in paths)
                shared_files = {
                    path for path in files if owners.get(path, name if is_inside else None) == name
                }
                inputs_by_source.setdefault(name, []).append(_split_plan(plan, shared_files))
                plan.report.skip(f"files that belong to the source {name}", len(shared_files))
        if plan.files or plan.objects:
            requests.append(request)
    return requests + [
        _request_rereading(name, origins[name], parts, options, owners, workspace)
        for name, parts in inputs_by_source.items()
    ]


def _drop_nested_plans(plans: Sequence[SourcePlan]) -> list[SourcePlan]:
    """Drop each plan whose files are all read by the plan of a directory that contains it."""
    directories = [
        (resolve_path(plan.paths[0]), set(list_plan_files(plan)))
        for plan in plans
        if plan.paths and plan.paths[0].is_dir()
    ]

    def is_nested(plan: SourcePlan) -> bool:
        return any(
            plan.paths
            and directory != resolve_path(plan.paths[0])
            and is_below(resolve_path(plan.paths[0]), [directory])
            and files.issuperset(list_plan_files(plan))
            for directory, files in directories
        )

    return [plan for plan in plans if not is_nested(plan)]


def _add_files(origin: Origin, input_paths: Sequence[str], workspace: Path) -> Origin:
    """Fill in the `files` of a source without a record: the files that it would have now."""
    if origin.files is not None:
        return origin
    files = []
    for path in origin.paths:
        if not Path(path).is_dir():
            files.append(path)
        elif any(
            is_below(other, [path]) or is_below(path, [other]) for other in input_paths if other != path
        ):
            with suppress(InputError):  # The directory no longer has files in a known format.
                files += list_plan_files(plan_sources([path], IngestOptions(), workspace)[0])
    return msgspec.structs.replace(origin, files=files)


def _can_absorb(origin: Origin, paths: list[str], files: set[str], options: IngestOptions) -> bool:
    """Return whether reading `files` from `paths` with `options` covers all that `origin` was read from."""
    is_covered = all(
        path in files or (is_below(path, paths) and not is_present(path)) for path in origin.files or ()
    )
    is_inside = all(path in files or is_below(path, paths) for path in origin.paths)
    return (
        is_covered
        and is_inside
        and not origin.has_explicit_name
        and origin.options.items() <= encode_options(options).items()
    )


def _split_plan(plan: SourcePlan, files: set[str]) -> SourcePlan:
    """Move `files` out of `plan`, and return them as a plan with the same `paths`."""
    part = SourcePlan(plan.paths)
    for loader, loader_files in list(plan.files.items()):
        part.files[loader] = [file for file in loader_files if resolve_path(file.path) in files]
        plan.files[loader] = [file for file in loader_files if resolve_path(file.path) not in files]
        for files_by_loader in (part.files, plan.files):
            if not files_by_loader[loader]:
                del files_by_loader[loader]
    return part


def _request_rereading(
    name: str,
    origin: Origin,
    parts: Sequence[SourcePlan],
    options: IngestOptions,
    owners: Mapping[str, str],
    workspace: Path,
) -> SourceRequest:
    """Return the request to read the source `name` again, because the inputs include `parts` of it."""
    part_paths = [resolve_path(path) for part in parts for path in part.paths]
    part_files = [path for part in parts for path in list_plan_files(part)]
    context = f"{part_files[0]} is part of the source {name}, which would be read again"
    remedy = "Ingest that whole source, or make this a separate one with --source NAME."
    # The options of a directory that merely contains the source are meant for its other files.
    if all(is_below(path, origin.paths) or path in part_files for path in part_paths):
        given_options = encode_options(replace(options, format=None))
        if other_options := [key for key, value in given_options.items() if origin.options.get(key) != value]:
            raise UsageError(f"{context}, but not with this value of {other_options[0]}. {remedy}")
    files = dict.fromkeys([*(origin.files or ()), *part_files])
    for path in files:
        if not is_below(path, part_paths) and not (is_present(path) and owners.get(path) == name):
            raise UsageError(f"{context}, but its file {path} was deleted or reused. {remedy}")

    paths = [Path(path) for path in origin.paths if is_present(path)]
    companions = [Path(path) for path in files if not is_below(path, origin.paths) and Path(path).is_file()]
    source_options = replace(origin.get_options(), source=name)
    # A symbolic link in a directory resolves to a path outside it, which merging the plans includes once.
    [whole_plan] = plan_sources([*paths, *companions], source_options, workspace)
    plan = _split_plan(whole_plan, set(files))
    plan.paths = paths
    for part in parts if options.format else ():
        for loader, loader_files in part.files.items():
            if not {resolve_path(file.path) for file in loader_files} <= {
                resolve_path(file.path) for file in plan.files.get(loader, ())
            }:
                raise UsageError(f"{context}, but not in the format {options.format}. {remedy}")
    return SourceRequest(plan, source_options, reread_name=name)
