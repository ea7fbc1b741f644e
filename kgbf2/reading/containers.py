"""Present the members of zip and tar archives, and binary tables, as input files."""

import shutil
import tarfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from stat import S_ISLNK
from tempfile import TemporaryFile
from typing import IO, Any, BinaryIO

from xopen import xopen

from kgbf2.reading.compression import ExpansionBudget, open_zip, report_damage, wrap_decompressor
from kgbf2.reading.frames import is_data_frame, open_data_frame, open_parquet
from kgbf2.reading.input import COMPRESSION_SUFFIXES, InputFile
from kgbf2.reading.loader import Report

ARCHIVE, WORKBOOK, PARQUET = "archive", "workbook", "parquet"
_ZIP_MAGIC, _OLE_MAGIC = (b"PK\x03\x04", b"PK\x05\x06"), b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_TAR_MAGIC_OFFSET = 257
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xltx", ".xls")
_OFFICE_SUFFIXES = (".docx", ".pptx", ".odt", ".odp", ".ods", ".xlsb", ".numbers")
"""Documents that are zip files internally, and cannot be read."""


@dataclass(frozen=True, kw_only=True)
class ArchiveMember(InputFile):
    """A file in an archive. It is never extracted under its name, so the name cannot affect other files."""

    open_member: Callable[[], Any] = field(compare=False)
    budget: ExpansionBudget = field(compare=False)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with report_damage(self.path):
            stream = member = self.open_member()
            if (suffix := self.path.suffix.lower()) in COMPRESSION_SUFFIXES:
                stream = xopen(member, "rb", threads=0, format=suffix[1:])
        with member, stream:
            yield wrap_decompressor(self.path, stream, partial(self.budget.record_size, self.path))


def detect_container(file: InputFile) -> str | None:
    """Return `ARCHIVE`, `WORKBOOK`, `PARQUET` or None, from the first bytes and the suffix of `file`."""
    with file.open() as stream:
        start = stream.read(tarfile.BLOCKSIZE)
    if start.startswith((*_ZIP_MAGIC, _OLE_MAGIC)) and file.suffix in _WORKBOOK_SUFFIXES:
        return WORKBOOK
    if start.startswith(_ZIP_MAGIC):
        return ARCHIVE
    if start.startswith((b"ustar\0", b"ustar  \0"), _TAR_MAGIC_OFFSET):
        return ARCHIVE
    # Gene symbols also start with PAR1, but Parquet continues with a control character.
    is_parquet = start.startswith(b"PAR1") and (file.suffix == ".parquet" or start[4:5] == b"\x15")
    return PARQUET if is_parquet else None


def expand_file(file: InputFile, sheet_names: Sequence[str], report: Report) -> list[InputFile]:
    """Return the tables of a workbook or a Parquet `file` as text files, or else `file` itself.

    `sheet_names` selects sheets. If it is empty, all visible sheets that hold a table are returned.
    """
    if (container := detect_container(file)) not in (WORKBOOK, PARQUET):
        return [file]
    if isinstance(file, ArchiveMember):
        budget = file.budget
    else:
        budget = ExpansionBudget(file.path, "If you trust it, save it as CSV.")
    if container == PARQUET:
        is_on_disk = not isinstance(file, ArchiveMember) and file.path.suffix.lower() == file.suffix
        return [open_parquet(file.path, file.path if is_on_disk else _read_bytes(file), budget)]
    from kgbf2.reading.sheets import open_sheets

    return open_sheets(file.path, _read_bytes(file), sheet_names, budget, report)


def open_input(source: object, encoding: str | None = None) -> InputFile:
    """Return the one file or table in `source`, which is a path, a data frame or an `InputFile`.

    Raises `InputError` if `source` is an archive or a workbook with several candidates.
    """
    if isinstance(source, InputFile):
        return source
    if is_data_frame(source):
        return open_data_frame(source)
    file, report = InputFile(Path(source), encoding), Report()  # type: ignore[arg-type]
    members = list_archive_members(file, report) if detect_container(file) == ARCHIVE else [file]
    tables = [table for member in members for table in expand_file(member, (), report)]
    if len(tables) != 1:
        names = ", ".join(table.path.name for table in tables[:10]) or "none"
        raise file.error(f"it must hold one table or file, and has {names}", "Save that one separately.")
    return tables[0]


def list_archive_members(archive: InputFile, report: Report) -> list[InputFile]:
    """Return the regular files of the zip or tar `archive`, sorted by path. `report` counts the others."""
    if archive.suffix in _OFFICE_SUFFIXES:
        raise archive.error(f"{archive.suffix} files cannot be read", "Save it as .xlsx, CSV or plain text.")
    budget = ExpansionBudget(archive.path, "If you trust it, extract it first.")
    stream = _open_seekable(archive)
    weakref.finalize(budget, stream.close)  # Each member refers to `budget`.
    is_zip = stream.read(len(_ZIP_MAGIC[0])) in _ZIP_MAGIC
    stream.seek(0)
    with report_damage(archive.path):
        entries = list((_iter_zip_entries if is_zip else _iter_tar_entries)(archive, stream))
    members: dict[Path, InputFile] = {}
    for name, size, open_member in entries:
        parts = [part for part in PurePosixPath(name.replace("\\", "/")).parts if part.strip("/.")]
        if open_member is None:
            report.skip("links and devices in the archive")
        elif not parts or any(part.startswith(".") or part == "__MACOSX" for part in parts):
            report.skip("hidden files and folders")
        else:
            path = archive.path.joinpath(*parts)
            budget.record_size(path, size)
            report.skip("earlier versions of a file in the archive", path in members)
            members[path] = ArchiveMember(path, archive.encoding, open_member=open_member, budget=budget)
    return [members[path] for path in sorted(members)]


_Entry = tuple[str, int, Callable[[], Any] | None]
"""A member's name, its expanded size, and a function that opens it, or None if it is not a regular file."""


def _iter_zip_entries(archive: InputFile, stream: IO[bytes]) -> Iterator[_Entry]:
    zip_file = open_zip(archive.path, stream)
    if "xl/workbook.xml" in zip_file.namelist():
        raise archive.error("it is an Excel workbook with another suffix", "End its name in .xlsx.")
    for info in zip_file.infolist():
        if not info.is_dir():
            is_link = S_ISLNK(info.external_attr >> 16)
            yield info.filename, info.file_size, None if is_link else partial(zip_file.open, info)


def _iter_tar_entries(archive: InputFile, stream: IO[bytes]) -> Iterator[_Entry]:
    tar_file = tarfile.TarFile(fileobj=stream, errors="replace")
    for info in tar_file:
        if not info.isdir():
            yield info.name, info.size, partial(tar_file.extractfile, info) if info.isfile() else None
    # tarfile treats a missing or damaged header as the end of the archive.
    stream.seek(tar_file.offset)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("no end-of-archive marker")


def _open_seekable(file: InputFile) -> IO[bytes]:
    """Open `file` for random access. If it is compressed, it is first copied to an unnamed temporary file."""
    with file.open() as stream:
        if stream.seekable():
            return file.path.open("rb")
        copy = TemporaryFile()  # noqa: SIM115
        try:
            shutil.copyfileobj(stream, copy)
        except BaseException:
            copy.close()
            raise
    copy.seek(0)
    return copy


def _read_bytes(file: InputFile) -> bytes:
    with file.open() as stream:
        return stream.read()
