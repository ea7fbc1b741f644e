"""Decompress input within the expansion limit."""

import io
import zipfile
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO

from xopen import xopen

from kgbf2.errors import InputError
from kgbf2.reading.limits import MAX_EXPANSION_RATIO, exceeds_expansion_limit

_MAX_COMPRESSED_READ_BYTES = 1 << 13
_ZIP_ENCRYPTION_FLAG = 1


class ExpansionBudget:
    """Limits the total size of everything that is expanded from the archive or table file `path`.

    All members of an archive share one budget, so nesting does not multiply the limit.
    """

    def __init__(self, path: Path, remedy: str) -> None:
        self._path, self._remedy, self._file_size = path, remedy, path.stat().st_size
        self._sizes: dict[Hashable, int] = {}
        self._total_size = 0

    def record_size(self, key: Hashable, size: int) -> None:
        """Record that the part `key` expands to at least `size` bytes. Raises `InputError` past the limit."""
        if (growth := size - self._sizes.get(key, 0)) > 0:
            self._sizes[key] = size
            self._total_size += growth
        if exceeds_expansion_limit(self._file_size, self._total_size):
            problem = f"it expands to over {MAX_EXPANSION_RATIO} times its size"
            raise InputError(self._path, problem, self._remedy)


@contextmanager
def open_decompressed(path: Path) -> Iterator[BinaryIO]:
    """Open `path` and decompress it if necessary. Reading beyond the expansion limit raises `InputError`."""

    def check_size(size: int) -> None:
        if exceeds_expansion_limit(compressed.tell(), size):
            problem = f"it decompresses to over {MAX_EXPANSION_RATIO} times its size"
            raise InputError(path, problem, "If you trust it, decompress it first.")

    try:
        with _SmallReadFile(path) as compressed, xopen(compressed, "rb", threads=0) as stream:
            if stream is compressed:
                with path.open("rb") as uncompressed:
                    yield uncompressed
            else:
                yield wrap_decompressor(path, stream, check_size)
    except OSError as error:
        raise InputError(path, error.strerror or str(error), "Check the path and the file.") from None


def open_zip(path: Path, stream: IO[bytes]) -> zipfile.ZipFile:
    """Open the zip file `stream`, and raise `InputError` unless its members can be read in bounded memory."""
    zip_file = zipfile.ZipFile(stream)
    for info in zip_file.infolist():
        if info.flag_bits & _ZIP_ENCRYPTION_FLAG:
            raise InputError(path, "it is protected by a password", "Extract it first.")
        # For the other methods, zipfile does not limit the output of one read.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(path, f"{info.filename} is not compressed with Deflate", "Extract it first.")
    return zip_file


def wrap_decompressor(path: Path, stream: Any, check_size: Callable[[int], None]) -> BinaryIO:
    """Return a reader of `stream` that passes its byte count to `check_size`, and raises `InputError`."""
    return io.BufferedReader(_CheckedReader(path, stream, check_size))


@contextmanager
def report_damage(path: Path) -> Iterator[None]:
    """Convert the exceptions of a decompressor or a binary parser, which vary by library, to `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        problem = f"it is truncated or damaged ({str(error).partition(chr(10))[0][:200]})"
        raise InputError(path, problem, "Download or copy it again.") from None


class _SmallReadFile(io.FileIO):
    """A file that limits the size of each read, so that `tell` tracks what a decompressor has consumed."""

    def read(self, size: int | None = -1) -> bytes:
        return super().read(size and min(size, _MAX_COMPRESSED_READ_BYTES))

    def readinto(self, buffer: Any) -> int:
        return super().readinto(memoryview(buffer)[:_MAX_COMPRESSED_READ_BYTES])


class _CheckedReader(io.RawIOBase):
    def __init__(self, path: Path, stream: Any, check_size: Callable[[int], None]) -> None:
        self._path, self._stream, self._check_size = path, stream, check_size
        self._size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with report_damage(self._path):
            byte_count: int = self._stream.readinto(buffer)
        self._size += byte_count
        self._check_size(self._size)
        return byte_count
