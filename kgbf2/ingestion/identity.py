"""Recognize an input as a new version of an existing source whose name it does not share.

Content decides, but only among sources whose files are gone or are the input itself. Two files that both
exist are therefore always two sources.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import msgspec
import polars as pl

from kgbf2.errors import UsageError
from kgbf2.graph.schema import TRIPLE_KEY, Tables
from kgbf2.ingestion.origins import PATH_SEPARATOR, Origin, is_path_name, is_present, load_origins
from kgbf2.ingestion.overlap import SourceRequest
from kgbf2.reading.loader import Report
from kgbf2.stores.change import Source
from kgbf2.stores.local import Workspace
from kgbf2.stores.manifest import SourceInfo
from kgbf2.stores.protocol import GraphStore
from kgbf2.text.citations import inherit_position

MIN_DICE_COEFFICIENT = 0.6
"""Two versions of a source under different file names must overlap at least this much."""


@dataclass(frozen=True)
class NewSource:
    """A source that has been read for `request`, and is not yet committed."""

    name: str
    source: Source
    request: SourceRequest
    origin: Origin
    first_triples: pl.DataFrame
    replaced_names: Sequence[str] = ()
    """The existing sources that it replaces."""

    @property
    def report(self) -> Report:
        return self.request.plan.report


def identify_sources(
    new_sources: Sequence[NewSource], store: GraphStore, workspace: Workspace, load_workspace: Workspace
) -> list[NewSource]:
    """Return `new_sources` with their final names, and the sources of `store` that each replaces.

    `load_workspace` holds their corpora. It is `workspace`, except in a dry run.
    """
    infos, origins = store.get_stored_manifest().sources, load_origins(store, workspace)
    matcher = _SourceMatcher(store, infos, origins, (workspace, load_workspace))
    taken_names = {name for item in new_sources for name in (item.name, *item.request.absorbed_names)}
    identified = []
    for item in new_sources:
        name, origin = item.name, item.origin
        replaced_names = [old for old in (name, *item.request.absorbed_names) if old in infos]
        if item.request.reread_name and name in origins:
            if origins[name].files is None and not matcher.is_similar(name, item.source):
                raise UsageError(
                    f"The input is part of the source {name}, whose ingest options are not recorded. "
                    "Ingest that whole source with its options."
                )
            origin = msgspec.structs.replace(origin, has_explicit_name=origins[name].has_explicit_name)
            if is_path_name(name) and not origin.has_explicit_name:
                name = PATH_SEPARATOR.join(sorted(origin.paths))
        elif name not in infos:
            previous_names = matcher.find_previous_versions(
                item.source, origin, is_named_by_path=is_path_name(name), excluded_names=taken_names
            )
            taken_names.update(previous_names)
            replaced_names += previous_names
            if explicit_names := [old for old in previous_names if origins[old].has_explicit_name]:
                name, origin = explicit_names[0], msgspec.structs.replace(origin, has_explicit_name=True)

        if is_path_name(name):
            # A source without a record has no known files, so `assign_files` cannot absorb it by its path.
            unrecorded_names = (item.report.all_declared_names & infos.keys()) - origins.keys() - taken_names
            contained_names = [
                old for old in sorted(unrecorded_names) if matcher.is_similar(old, item.source)
            ]
            taken_names.update(contained_names)
            replaced_names += contained_names

        former_names = set(replaced_names).union(
            *(origins[old].former_names for old in replaced_names if old in origins)
        )
        origin = msgspec.structs.replace(origin, former_names=sorted(former_names - {name}))
        old_corpus = infos[replaced_names[0]].corpus if len(replaced_names) == 1 else None
        if old_corpus and (corpus := item.source.info.corpus):
            inherit_position(
                load_workspace.corpora_directory / corpus, workspace.corpora_directory / old_corpus
            )
        identified.append(replace(item, name=name, origin=origin, replaced_names=replaced_names))
    return identified


@dataclass(frozen=True)
class _Overlap:
    """The numbers of content keys in the old source, in the new one, and in both."""

    old_count: int
    new_count: int
    shared_count: int

    @property
    def dice_coefficient(self) -> float:
        return 2 * self.shared_count / max(self.old_count + self.new_count, 1)

    @property
    def is_nested(self) -> bool:
        """Whether most of the smaller version is in the larger."""
        return 2 * self.shared_count > min(self.old_count, self.new_count)


class _SourceMatcher:
    """Compares new sources with those of `store`, whose metadata are `infos` and `origins`.

    `workspaces` hold the corpora of both.
    """

    def __init__(
        self,
        store: GraphStore,
        infos: Mapping[str, SourceInfo],
        origins: Mapping[str, Origin],
        workspaces: Sequence[Workspace],
    ) -> None:
        self._infos, self._origins, self._workspaces = infos, origins, workspaces
        load_tables = cache(lambda: store.load_revision().graph.sources)
        self._get_old_keys = cache(lambda name: self._compute_content_keys(infos[name], load_tables()[name]))

    def find_previous_versions(
        self, source: Source, origin: Origin, *, is_named_by_path: bool, excluded_names: Collection[str]
    ) -> list[str]:
        """Return the names of the sources that `source` replaces, other than `excluded_names`.

        Raises `UsageError` if replacing a similar source, and keeping it, could both be wrong.
        """
        get_new_keys = cache(lambda: self._compute_content_keys(source.info, source.tables))
        similar_sources, contained_names = {}, []
        for name, old_origin in self._origins.items():
            if name in excluded_names or name not in self._infos or not origin.paths:
                continue
            has_same_paths = sorted(old_origin.paths) == sorted(origin.paths)
            was_named_by_path = is_path_name(name)
            if has_same_paths and was_named_by_path and is_named_by_path:
                return [name]
            if origin.has_explicit_name:
                # A new explicit name asks for a separate source, unless it only names an unchanged one.
                if (
                    has_same_paths
                    and was_named_by_path
                    and self._measure_overlap(name, get_new_keys).dice_coefficient == 1
                ):
                    return [name]
                continue
            is_candidate = has_same_paths or (
                is_named_by_path
                and was_named_by_path
                and not all(map(is_present, old_origin.files or old_origin.paths))
            )
            if not is_candidate or not _get_formats(source.info) & _get_formats(self._infos[name]):
                continue
            overlap = self._measure_overlap(name, get_new_keys)
            if has_same_paths:
                if overlap.dice_coefficient >= MIN_DICE_COEFFICIENT:
                    similar_sources[name] = overlap
            elif _is_partial_version(origin, old_origin, overlap):
                raise UsageError(
                    f"{origin.paths[0]} seems to be part of the source {name}, whose files were moved or "
                    "renamed. Ingest that whole source, or make this a separate one with --source NAME."
                )
            elif not any(map(is_present, old_origin.paths)):
                if _was_moved_into(origin, old_origin, overlap):
                    contained_names.append(name)
                elif overlap.dice_coefficient >= MIN_DICE_COEFFICIENT or (
                    overlap.is_nested and _get_base_names(old_origin.paths) == _get_base_names(origin.paths)
                ):
                    similar_sources[name] = overlap
        if not similar_sources:
            return contained_names
        name = max(similar_sources, key=lambda name: similar_sources[name].dice_coefficient)
        if self._origins[name].is_external and similar_sources[name].dice_coefficient < 1:
            raise UsageError(
                f"{origin.paths[0]} resembles the source {name}, which another workspace may have ingested. "
                f"Replace that source with --source '{name}', or keep both with another --source NAME."
            )
        return [name, *contained_names]

    def is_similar(self, name: str, source: Source) -> bool:
        """Return whether most of the smaller of `source` and the existing source `name` is in the other."""
        return self._measure_overlap(
            name, lambda: self._compute_content_keys(source.info, source.tables)
        ).is_nested

    def _measure_overlap(self, name: str, get_new_keys: Callable[[], pl.Series]) -> _Overlap:
        old_keys, new_keys = self._get_old_keys(name), get_new_keys()
        return _Overlap(len(old_keys), len(new_keys), int(new_keys.is_in(old_keys.implode()).sum()))

    def _compute_content_keys(self, info: SourceInfo, tables: Tables) -> pl.Series:
        """Return unique hashes of a source's documents, or else of its triples, or else of its entities."""
        for workspace in self._workspaces:
            if info.corpus and (directory := workspace.corpora_directory / info.corpus).is_dir():
                from kgbf2.text.corpus import Corpus

                return Corpus(directory).compute_text_hashes().unique()
        keys = tables.facts.select(TRIPLE_KEY).collect(engine="streaming").to_series()
        if keys.is_empty():
            keys = tables.entities.select("id", "label", "description").collect().hash_rows()
        return keys.unique()


def _get_formats(info: SourceInfo) -> set[str]:
    return set(info.format.split("+"))


def _get_base_names(paths: list[str]) -> set[str]:
    return {Path(path).name for path in paths}


def _was_moved_into(origin: Origin, old_origin: Origin, overlap: _Overlap) -> bool:
    """Return whether the files of `old_origin` are now among those of the directory of `origin`."""
    return (
        origin.files != origin.paths
        and not old_origin.is_external
        and _get_base_names(old_origin.files or old_origin.paths) <= _get_base_names(origin.files or [])
        and 2 * overlap.shared_count > overlap.old_count
    )


def _is_partial_version(origin: Origin, old_origin: Origin, overlap: _Overlap) -> bool:
    """Return whether the single file of `origin` holds only some of the several files of `old_origin`."""
    return (
        len(old_origin.files or ()) > 1
        and origin.files == origin.paths
        and len(origin.paths) == 1
        and overlap.shared_count >= MIN_DICE_COEFFICIENT * overlap.new_count > 0
        and (overlap.shared_count < overlap.old_count or any(map(is_present, old_origin.paths)))
    )
