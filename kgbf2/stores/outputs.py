"""The guard through which every command writes a file that the user names.

A file is replaced only if this workspace wrote it and its content is unchanged since, or with `overwrite`.
The workspace records the SHA-256 of each file that it writes under a digest of the file's location.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from kgbf2.errors import UsageError
from kgbf2.stores.local import Workspace
from kgbf2.utils.files import write_atomically


@dataclass(frozen=True)
class OutputGuard:
    """Opens output files on behalf of `workspace`. With `overwrite`, it replaces any file of the user's."""

    workspace: Workspace
    overwrite: bool = False

    def check_path(self, path: Path) -> None:
        """Raise `UsageError` unless `path` may be written. Call it before slow work, to fail early."""
        self.check_location(path)
        if not path.parent.is_dir():
            raise UsageError(f"There is no directory {path.parent}. Create it first.")
        if path.is_dir():
            raise UsageError(f"{path} is a directory. Name a file.")
        if self.overwrite or not path.is_file() or not path.stat().st_size:
            return
        if not (recorded_digests := self._read_recorded_digests(path)):
            problem = "exists, and this workspace did not write it"
        elif _compute_file_digest(path) not in recorded_digests:
            problem = "was changed after kgbf2 wrote it"
        else:
            return
        raise UsageError(f"{path} {problem}. Choose another name, or replace it with --overwrite.")

    def check_location(self, path: Path) -> None:
        """Raise `UsageError` if `path` is one of the internal paths of any workspace."""
        target = path.resolve()
        for directory in target.parents:
            if directory == self.workspace.path.resolve() or Workspace.exists_at(directory):
                if Workspace(directory).is_internal_name(target.relative_to(directory).parts[0]):
                    raise UsageError(
                        f"{path} is part of the workspace {directory}, which only kgbf2 may change. "
                        "Choose a path outside it."
                    )
                return

    def has_record(self, path: Path) -> bool:
        """Return whether the workspace has recorded a file that it wrote to `path`."""
        return bool(self._read_recorded_digests(path))

    @contextmanager
    def open_file(self, path: Path) -> Iterator[BinaryIO]:
        """Open `path` for writing: atomically for a regular file, and directly for a pipe or a device."""
        self.check_path(path)
        if path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
            return
        with write_atomically(path.resolve()) as temporary_path:
            with temporary_path.open("wb") as file:
                if path.exists():
                    shutil.copymode(path, temporary_path)
                yield file
            digest = _compute_file_digest(temporary_path)
            self.check_path(path)  # The file may have been created or edited while the block ran.
        if self.workspace.is_writable():
            self.workspace.outputs_directory.mkdir(exist_ok=True)
            for record_path in self._get_record_paths(path):
                with write_atomically(record_path) as temporary_path:
                    temporary_path.write_bytes(digest)

    def _read_recorded_digests(self, path: Path) -> set[bytes]:
        return {record.read_bytes() for record in self._get_record_paths(path) if record.exists()}

    def _get_record_paths(self, path: Path) -> list[Path]:
        """Return one record for the absolute path, and one for the path relative to the workspace.

        The first still matches if the workspace is moved, and the second if both are moved together.
        """
        locations = (str(path.resolve()), self.workspace.get_relative_path(path))
        names = (hashlib.sha256(os.fsencode(location)).hexdigest()[:32] for location in locations)
        return [self.workspace.outputs_directory / name for name in names]


def _compute_file_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()
