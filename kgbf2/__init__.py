"""Predict missing links in ontologies and knowledge graphs. Start with `kgbf2.open`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence
    from os import PathLike
    from typing import Unpack

    from kgbf2.curation.check.records import CheckReport
    from kgbf2.project import Project
    from kgbf2.reading.loader import IngestKeywords

__all__ = ["check", "open"]


def open(
    workspace: str | PathLike[str] = ".kgbf2", *, neo4j: str | None = None, database: str | None = None
) -> Project:
    """Open the project in the directory `workspace`, which the first write creates.

    With `neo4j`, a server URI, the graph is stored in that server's `database`, and the workspace saves this
    setting. Call this before importing torch, so that its OpenMP spin count can still be limited.
    """
    # Imported here, because `kgbf2.nn` must be importable with only torch and numpy.
    from kgbf2.project import Project

    return Project(workspace, neo4j=neo4j, database=database)


def check(
    base: str | PathLike[str],
    new: str | PathLike[str],
    *,
    imports: Sequence[str | PathLike[str]] = (),
    fail_on: str | Sequence[str] = "error",
    advice: bool = False,
    cache: str | PathLike[str] | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    device: str = "auto",
    **reading: Unpack[IngestKeywords],
) -> CheckReport:
    """Return the problems that the ontology file `new` has and its earlier version `base` lacks.

    `imports` are files that both import. The report has `passed` unless a finding has a severity or a kind in
    `fail_on`. With `advice`, a model of `base` also judges the new links. It is trained with `time_limit`,
    `seed` and `device`, and kept in the directory `cache`. `reading` holds keyword arguments of `ingest`.
    """
    from kgbf2.curation.check.checker import check_files
    from kgbf2.project import limit_openmp_spinning
    from kgbf2.reading.loader import IngestOptions
    from kgbf2.training.options import TrainOptions

    limit_openmp_spinning()
    return check_files(
        Path(base),
        Path(new),
        imports=[Path(imports)] if isinstance(imports, str | Path) else [Path(path) for path in imports],
        fail_on=fail_on,
        ingest_options=IngestOptions(**reading),
        advice_options=TrainOptions(time_limit=time_limit, seed=seed, device=device) if advice else None,
        cache_directory=None if cache is None else Path(cache),
    )
