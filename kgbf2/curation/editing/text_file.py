"""A text file that is edited without changing its encoding, byte-order mark, line endings or compression."""

import codecs
import io
import re
from bisect import bisect_left
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from xopen import xopen

from kgbf2.curation.editing.text_edits import TextEdit, apply_edits, sort_edits
from kgbf2.reading.encoding import detect_encoding
from kgbf2.reading.input import InputFile

_ENCODINGS_BY_MARK = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16le",
    codecs.BOM_UTF16_BE: "utf-16be",
}
_COMPRESSION_BY_MAGIC = {b"\x1f\x8b": "gz", b"BZh": "bz2", b"\xfd7zXZ\0": "xz", b"\x28\xb5\x2f\xfd": "zst"}
_XML_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")


class TextFile:
    """The content of `file`. Editors see `text`, in which every line ending is `\\n`."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        self.stored_bytes = file.path.read_bytes()
        self.compression = next(
            (name for magic, name in _COMPRESSION_BY_MAGIC.items() if self.stored_bytes.startswith(magic)),
            None,
        )
        with file.open() as stream:
            data = stream.read()
        self._mark = next(filter(data.startswith, _ENCODINGS_BY_MARK), b"")
        data = data.removeprefix(self._mark)
        if self._mark:
            self._codec = codecs.lookup(_ENCODINGS_BY_MARK[self._mark])
        else:
            declaration = _XML_ENCODING.match(data)
            self._codec = file.codec(
                declaration[1].decode() if declaration else detect_encoding(data)
            ).codec_info
        self.raw_text: str = self._codec.decode(data, "replace")[0]
        if self._codec.encode(self.raw_text, "replace")[0] != data:
            raise file.error(f"its bytes are not canonical {self._codec.name}", "Save it as UTF-8.")
        self.text = self.raw_text.replace("\r\n", "\n").replace("\r", "\n")
        self._crlf_offsets = [
            match.start() - index for index, match in enumerate(re.finditer("\r\n", self.raw_text))
        ]
        """The offset in `text` of each newline that stands for two characters of `raw_text`."""
        crlf_count = len(self._crlf_offsets)
        counts = {newline: self.raw_text.count(newline) - crlf_count for newline in "\n\r"}
        self._newline = max((counts | {"\r\n": crlf_count}).items(), key=lambda item: item[1])[0]

    def can_encode(self, text: str) -> bool:
        """Return whether the file's encoding has all characters of `text`."""
        try:
            self._codec.encode(text)
        except UnicodeEncodeError:
            return False
        return True

    def convert_edits(self, edits: Iterable[TextEdit]) -> list[TextEdit]:
        """Convert `edits` of `text` to sorted edits of `raw_text`, with the file's usual line ending."""

        def convert_offset(offset: int) -> int:
            return offset + bisect_left(self._crlf_offsets, offset)

        return [
            TextEdit(convert_offset(start), convert_offset(end), text.replace("\n", self._newline))
            for start, end, text in sort_edits(edits)
        ]

    def encode_result(self, raw_edits: list[TextEdit]) -> bytes:
        """Return the uncompressed bytes of the file after `raw_edits`, a result of `convert_edits`."""
        try:
            return self._mark + self._codec.encode(apply_edits(self.raw_text, raw_edits))[0]
        except UnicodeEncodeError as error:
            problem = f"its encoding {self._codec.name} lacks the character {error.object[error.start]!r}"
            raise self.file.error(problem, "Save it as UTF-8, and apply the changes again.") from None


def get_suffix_compression(path: Path) -> str | None:
    """Return the compression format that the suffix of `path` names, or None."""
    name = path.suffix.lower().removeprefix(".")
    return name if name in _COMPRESSION_BY_MAGIC.values() else None


def compress_bytes(data: bytes, compression: Any) -> bytes:
    """Return `data` in the xopen format `compression`, or unchanged if that is None."""
    if compression is None:
        return data
    buffer = io.BytesIO()
    with xopen(buffer, "wb", compresslevel=6, threads=0, format=compression) as stream:
        stream.write(data)
    return buffer.getvalue()
