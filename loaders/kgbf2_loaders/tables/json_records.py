"""Reading of graph files that hold either one JSON value per line or a single JSON document."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from kgbf2.reading.input import InputFile
from kgbf2.reading.limits import WRONG_FILE_REMEDY


def is_plain_json(file: InputFile) -> bool:
    """Return whether `file` starts like a JSON object or an array of objects, and is not JSON-LD."""
    return bool(re.match(r'\s*(\[\s*)?\{\s*"', file.head)) and '"@context"' not in file.head


def iter_json_values(file: InputFile) -> Iterator[tuple[int | None, Any]]:
    """Yield (line number, value) for each line of JSON Lines, or (None, value) for a multi-line document."""
    lines = ((number, text) for number, text in file.lines() if text.strip())
    for index, (number, text) in enumerate(lines):
        try:
            value = _decode_json(file, text, number)
        except msgspec.DecodeError as error:
            if index == 0:
                break
            raise _build_syntax_error(file, error, number) from None
        yield number, value
    else:
        return
    try:
        yield None, _decode_json(file, text := file.text(), None)
    except msgspec.DecodeError as error:
        offset = int(match[1]) if (match := re.search(r"\(byte (\d+)\)", str(error))) else -1
        raise _build_syntax_error(file, error, text.encode().count(b"\n", 0, offset) + 1) from None


def _decode_json(file: InputFile, text: str, line: int | None) -> Any:
    try:
        return msgspec.json.decode(text)
    except RecursionError:
        raise file.error("the JSON is nested too deeply", WRONG_FILE_REMEDY, line) from None


def _build_syntax_error(file: InputFile, error: msgspec.DecodeError, line: int) -> Exception:
    remedy = "If the file is truncated, export it again. Otherwise fix that line."
    return file.error(f"it is not valid JSON ({error})", remedy, line)
