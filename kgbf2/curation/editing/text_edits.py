"""Replacements of character ranges in a text whose lines end with `\\n`, and their unified diff."""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

_CONTEXT_LINE_COUNT = 3
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class TextEdit(NamedTuple):
    """Replaces the characters from `start` up to `end` with `text`."""

    start: int
    end: int
    text: str = ""

    @classmethod
    def from_insertion(cls, offset: int, text: str) -> "TextEdit":
        return cls(offset, offset, text)


class _LineChange(NamedTuple):
    """Replaces the lines from the index `start` up to `end` with `lines`."""

    start: int
    end: int
    lines: list[str]


def sort_edits(edits: Iterable[TextEdit]) -> list[TextEdit]:
    """Sort `edits` by offset, and clip overlapping ranges. Insertions at one offset keep their order."""
    result, offset = [], 0
    for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
        start = max(start, offset)
        result.append(TextEdit(start, offset := max(start, end), text))
    return result


def apply_edits(text: str, edits: Sequence[TextEdit], start: int = 0, end: int | None = None) -> str:
    """Return `text[start:end]` with the sorted `edits` applied.

    >>> apply_edits("a b c", [TextEdit(0, 2), TextEdit.from_insertion(5, " d")])
    'b c d'
    """
    parts: list[str] = []
    for edit in edits:
        parts += text[start : edit.start], edit.text
        start = edit.end
    return "".join([*parts, text[start:end]])


def find_line_start(text: str, offset: int) -> int:
    return text.rfind("\n", 0, offset) + 1


def find_line_end(text: str, offset: int) -> int:
    """Return the offset of the first newline at or after `offset`, or else the length of `text`."""
    return end if (end := text.find("\n", offset)) >= 0 else len(text)


def skip_whitespace_before(text: str, offset: int, characters: str = " \t\n") -> int:
    """Return the start of the run of `characters` that ends at `offset`."""
    while offset and text[offset - 1] in characters:
        offset -= 1
    return offset


def get_indent(text: str, offset: int) -> str | None:
    """Return the whitespace between `offset` and the start of its line, or None if other text is there."""
    start = skip_whitespace_before(text, offset, " \t")
    return text[start:offset] if not start or text[start - 1] == "\n" else None


def skip_line_suffix(text: str, offset: int, comment_pattern: str) -> int:
    """Return the end of the line if only whitespace and a comment follow `offset`, and otherwise `offset`."""
    match = re.compile(rf"[ \t]*(?:{comment_pattern})?[ \t]*(?=\n|\Z)").match(text, offset)
    return match.end() if match else offset


def build_deletion(text: str, start: int, end: int, *, with_blank_lines: bool = False) -> TextEdit:
    """Delete a range, with its lines if they hold nothing else, and optionally the blank lines above it."""
    line_end = skip_line_suffix(text, end, "")
    if text[line_end : line_end + 1] not in ("", "\n"):
        while text[end] in " \t":
            end += 1
        return TextEdit(start, end)
    if get_indent(text, start) is None:
        return TextEdit(skip_whitespace_before(text, start, " \t"), end)
    if with_blank_lines:
        newline = text.find("\n", skip_whitespace_before(text, start), start)
    else:
        newline = find_line_start(text, start) - 1
    return TextEdit(newline, line_end) if newline >= 0 else TextEdit(0, min(line_end + 1, len(text)))


def format_diff(text: str, edits: Sequence[TextEdit], old_name: str, new_name: str) -> str:
    r"""Return the unified diff of applying the sorted `edits` to `text`.

    Only the edited lines are compared, because `difflib.unified_diff` is quadratic on a repetitive file.

    >>> print(format_diff("a\nb\n", [TextEdit(2, 3, "c")], "old", "new"), end="")
    --- old
    +++ new
    @@ -1,2 +1,2 @@
     a
    -b
    +c
    """
    hunks: list[list[_LineChange]] = []
    for change in _iter_line_changes(text, edits):
        if not hunks or change.start - hunks[-1][-1].end > 2 * _CONTEXT_LINE_COUNT:
            hunks.append([])
        hunks[-1].append(change)
    if not hunks:
        return ""
    lines, output, shift = _LINE.findall(text), [f"--- {old_name}\n", f"+++ {new_name}\n"], 0
    for hunk in hunks:
        start = index = max(hunk[0].start - _CONTEXT_LINE_COUNT, 0)
        end = min(hunk[-1].end + _CONTEXT_LINE_COUNT, len(lines))
        growth = sum(len(change.lines) - (change.end - change.start) for change in hunk)
        output.append(f"@@ -{start + 1},{end - start} +{start + shift + 1},{end - start + growth} @@\n")
        shift += growth
        for change in (*hunk, _LineChange(end, end, [])):
            output += (f" {line}" for line in lines[index : change.start])
            output += (f"-{line}" for line in lines[change.start : change.end])
            output += (f"+{line}" for line in change.lines)
            index = change.end
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in output
    )


def _iter_line_changes(text: str, edits: Sequence[TextEdit]) -> Iterator[_LineChange]:
    """Extend the sorted `edits` to whole lines, and yield the lines that differ."""
    groups: list[list[TextEdit]] = []
    for edit in edits:
        if not groups or edit.start > find_line_end(text, groups[-1][-1].end):
            groups.append([])
        groups[-1].append(edit)
    line_index = offset = 0
    for group in groups:
        start, end = find_line_start(text, group[0].start), find_line_end(text, group[-1].end) + 1
        line_index, offset = line_index + text.count("\n", offset, start), start
        old, new = _LINE.findall(text[start:end]), _LINE.findall(apply_edits(text, group, start, end))
        for operation, old_start, old_end, new_start, new_end in SequenceMatcher(
            None, old, new
        ).get_opcodes():
            if operation != "equal":
                yield _LineChange(line_index + old_start, line_index + old_end, new[new_start:new_end])
