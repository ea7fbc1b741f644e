"""Detect corrupt files with CRC-32 checksums. Neither Parquet nor safetensors detects a changed byte."""

import hashlib
import zlib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import msgspec

from kgbf2.utils.files import write_atomically

_CHECKSUM_FILE_NAME = "checksums.json"


def write_checksums(directory: Path, pending_files: Mapping[str, bytes] | None = None) -> None:
    """Record the checksum of each file below `directory`.

    `pending_files` maps the names of files that the caller will write afterward to their content.
    """
    checksums = {
        path.relative_to(directory).as_posix(): _compute_checksum(path)
        for path in directory.rglob("*")
        if path.is_file() and not path.name.startswith(".")
    }
    checksums |= {name: zlib.crc32(content) for name, content in (pending_files or {}).items()}
    with write_atomically(directory / _CHECKSUM_FILE_NAME) as temporary_path:
        temporary_path.write_bytes(msgspec.json.encode(checksums, order="sorted"))


def has_checksums(directory: Path) -> bool:
    """Return whether `directory` has a checksum file."""
    return (directory / _CHECKSUM_FILE_NAME).exists()


def find_corrupt_file(directory: Path, *, require_checksums: bool = True) -> Path | None:
    """Return the first file that is missing or has the wrong checksum, or None.

    A missing checksum file counts too. Set `require_checksums` to false for a format that predates them.
    """
    checksums_path = directory / _CHECKSUM_FILE_NAME
    if not directory.is_dir():
        return directory
    try:
        checksums = msgspec.json.decode(checksums_path.read_bytes(), type=dict[str, int])
    except FileNotFoundError:
        return checksums_path if require_checksums else None
    except ValueError:
        return checksums_path
    for name, expected in checksums.items():
        path = directory / name
        if not path.is_file() or _compute_checksum(path) != expected:
            return path
    return None if checksums else checksums_path


def compute_directory_digest(directory: Path) -> str:
    """Return a digest of the names and contents of the files below `directory`.

    Hidden files and Markdown files are left out, since tools add and edit those.
    """
    names = sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())
    checksums = [
        (name, _compute_checksum(directory / name))
        for name in names
        if "/." not in f"/{name}" and not name.endswith(".md")
    ]
    return hashlib.sha256(repr(checksums).encode()).hexdigest()[:32]


def _compute_checksum(path: Path) -> int:
    stat = path.stat()
    return _compute_cached_checksum(path, stat.st_size, stat.st_ctime_ns)


@lru_cache(maxsize=1024)
def _compute_cached_checksum(path: Path, size: int, ctime_ns: int) -> int:
    """Return the CRC-32 of `path`. `size` and `ctime_ns` serve only as part of the cache key."""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum
