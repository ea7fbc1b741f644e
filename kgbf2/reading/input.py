"""Read an input file independently of its compression, encoding and line endings."""

import codecs
import io
import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import webencodings

from kgbf2.errors import InputError, UsageError
from kgbf2.reading.compression import open_decompressed
from kgbf2.reading.encoding import UTF_8, WINDOWS_1252, detect_encoding
from kgbf2.reading.limits import MAX_LINE_LENGTH
from kgbf2.utils.caching import cached_property

logger = logging.getLogger(__name__)

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
HEAD_BYTES = 1 << 16
BLOCK_BYTES = 1 << 23
LATIN_1 = webencodings.Encoding("latin-1", codecs.lookup("latin-1"))
"""True ISO 8859-1. `webencodings` treats Latin-1 as windows-1252, which rejects five byte values."""
_MAX_PROBLEM_LENGTH = 400
_MAX_LOOKAHEAD_BYTES = 1 << 10
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


@dataclass(frozen=True)
class InputFile:
    """A file to read, which may be compressed. Subclasses present archive members and binary tables."""

    path: Path
    """For a member of an archive or a sheet of a workbook, this is the container's path and then its name."""
    encoding: str | None = None
    """The encoding that the user specified. A byte-order mark overrides it."""
    has_header: bool = field(default=False, kw_only=True)
    """Whether the first line is known to hold column names, as in a Parquet file or a data frame."""
    _logged_encodings: set[str] = field(default_factory=set, init=False, compare=False, repr=False)

    def __fspath__(self) -> str:
        """Return `path`, so that an error can name this file. Use `open` to read it."""
        return str(self.path)

    __str__ = __fspath__

    @cached_property
    def name(self) -> str:
        """The lowercase file name without its compression suffix."""
        return (
            self.path.stem if self.path.suffix.lower() in COMPRESSION_SUFFIXES else self.path.name
        ).lower()

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix

    @cached_property
    def head(self) -> str:
        """The first `HEAD_BYTES` of text with invalid bytes replaced. Use it only to detect the format."""
        with self.open() as stream:
            data = stream.read(HEAD_BYTES) + stream.readline(_MAX_LOOKAHEAD_BYTES)
        is_western = not self.encoding and detect_encoding(data) == WINDOWS_1252
        text, _ = webencodings.decode(data[:HEAD_BYTES], self.codec(WINDOWS_1252 if is_western else UTF_8))
        return io.StringIO(text, newline=None).read()

    @property
    def is_empty(self) -> bool:
        """Whether the file contains only whitespace."""
        return not self.head.strip() and not any(text.strip() for _, text in self.blocks())

    def open(self) -> AbstractContextManager[BinaryIO]:
        """Open the decompressed bytes, for formats that declare their encoding."""
        return open_decompressed(self.path)

    def blocks(self, default_encoding: str = UTF_8, size: int = BLOCK_BYTES) -> Iterator[tuple[int, str]]:
        """Yield (first line number, text) for blocks of about `size` bytes. Every block ends with `\\n`."""
        newline_decoder = io.IncrementalNewlineDecoder(None, translate=True)
        line_number, partial_line, partial_length = 1, list[str](), 0
        with self.open() as stream:
            try:
                for chunk in self._decode_stream(stream, default_encoding, size):
                    complete_lines, newline, remainder = newline_decoder.decode(chunk).rpartition("\n")
                    if newline:
                        yield line_number, "".join([*partial_line, complete_lines, newline])
                        line_number += complete_lines.count("\n") + 1
                        partial_line, partial_length = [], 0
                    partial_line.append(remainder)
                    partial_length += len(remainder)
                    if partial_length > MAX_LINE_LENGTH:
                        problem = f"a line is over {MAX_LINE_LENGTH:,} characters"
                        raise self.error(problem, "Split it.", line_number)
            except UnicodeDecodeError as error:
                raise self.error(
                    f"the text is not in the encoding {error.encoding}",
                    "Correct that line, save the file as UTF-8, or name its encoding with --encoding.",
                    line_number + error.object.count(b"\n", 0, error.start),
                ) from None
        if last_line := "".join(partial_line) + newline_decoder.decode("", final=True):
            yield line_number, last_line.removesuffix("\n") + "\n"

    def lines(self, default_encoding: str = UTF_8) -> Iterator[tuple[int, str]]:
        """Yield (line number, text) for each line, without the line ending."""
        for first_line, block in self.blocks(default_encoding):
            yield from enumerate(block[:-1].split("\n"), first_line)

    def text(self, default_encoding: str = UTF_8) -> str:
        """Return the entire decoded text."""
        return "".join(block for _, block in self.blocks(default_encoding))

    def error(self, problem: str, remedy: str, line: int | None = None) -> InputError:
        """Return an `InputError` for this file. `problem` is truncated, since it may quote file content."""
        if len(problem) > _MAX_PROBLEM_LENGTH:
            problem = f"{problem[: _MAX_PROBLEM_LENGTH // 2]} … {problem[-_MAX_PROBLEM_LENGTH // 2 :]}"
        return InputError(self.path, problem, remedy, line)

    def codec(self, default: str) -> webencodings.Encoding:
        """Return the codec for `self.encoding`, or for `default` if that is None."""
        name = self.encoding or default
        if name.lower() == LATIN_1.name:
            return LATIN_1
        if (codec := webencodings.lookup(name)) is None:
            raise UsageError(f"{self.encoding!r} is not an encoding. Try utf-8, utf-16 or windows-1252.")
        return codec

    def _decode_stream(self, stream: BinaryIO, default_encoding: str, size: int) -> Iterator[str]:
        """Yield the text of `stream` in chunks of about `size` bytes.

        Where UTF-8 is only the default, the first chunk that is not ASCII determines the encoding.
        """
        codec, data = self.codec(default_encoding), stream.read(max(size, len(codecs.BOM_UTF8)))
        if not self.encoding and default_encoding == UTF_8 and not data.startswith(_BYTE_ORDER_MARKS):
            while data and data.isascii():
                yield data.decode()
                data = stream.read(size)
            data += stream.readline(_MAX_LOOKAHEAD_BYTES)  # Completes the last character.
            codec = self._select_codec(data)
        chunks = chain([data], iter(lambda: stream.read(size), b""))
        yield from webencodings.iter_decode(chunks, codec, "strict")[0]

    def _select_codec(self, data: bytes) -> webencodings.Encoding:
        """Return UTF-8 or Windows-1252. Any other encoding of `data` is a guess for the user to confirm."""
        encoding = detect_encoding(data)
        if encoding not in (UTF_8, WINDOWS_1252):
            remedy = f"Save it as UTF-8, or name its encoding, which is probably --encoding {encoding}."
            raise self.error("the text is in neither UTF-8 nor Windows-1252", remedy)
        if encoding != UTF_8 and encoding not in self._logged_encodings:
            self._logged_encodings.add(encoding)
            logger.info("%s is not UTF-8, and is read as %s. --encoding changes that.", self.path, encoding)
        return self.codec(encoding)
