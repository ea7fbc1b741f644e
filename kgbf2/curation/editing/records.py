"""The options and the result of `apply`. `--json` prints the result's fields."""

from dataclasses import dataclass
from pathlib import Path

from kgbf2.curation.patches.records import ExportedPatch


@dataclass(frozen=True, kw_only=True)
class ApplyOptions:
    """The arguments of `Project.apply`."""

    output: Path | None
    ids: str | None
    dry_run: bool
    force: bool
    reapply: bool
    provenance: bool


class AppliedChanges(ExportedPatch, frozen=True, kw_only=True):
    """The changes that were applied to the file `path`, or that a dry run would apply."""

    path: str
    output: str | None
    """The file that was written. None in a dry run, and if `path` needed no change."""
    source: str
    """The name of the source that `path` is a version of."""
    ingested: bool
    """Whether that source was replaced with the file's content."""
    dry_run: bool
    diff: str
    """The changes to the decompressed text, as a unified diff."""
