"""A streaming XML reader that never accesses the network or other files. All loaders use it."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from kgbf2.errors import UsageError
from kgbf2.reading.input import LATIN_1, InputFile
from kgbf2.reading.limits import WRONG_FILE_REMEDY
from kgbf2.reading.loader import Report

Element = Any
"""An lxml element."""

_ROOT_ELEMENT = re.compile(
    r"\s*(?:(?:<!--.*?-->|<\?|<!(?!--))[^<]*)*+<(?:[\w.-]+:)?([\w.-]+)[\s/>]", re.DOTALL
)
_EXTERNAL_REFERENCE = re.compile(
    r"""<!(?:DOCTYPE|ENTITY)[^<>"']+(?:SYSTEM|PUBLIC\s+\S.*?["'])\s+(["'])(.+?)\1"""
)


def get_root_name(file: InputFile) -> str | None:
    """Return the local name of the root element, for format detection, or None if `file` is not XML."""
    return match[1] if (match := _ROOT_ELEMENT.match(file.head)) else None


def get_local_name(element: Element) -> str:
    """Return the tag of `element` without its namespace."""
    return str(element.tag).rpartition("}")[2]


def iter_elements(file: InputFile, *local_names: str, report: Report) -> Iterator[Element]:
    """Yield each fully parsed element whose tag is in `local_names`, in any namespace.

    To bound memory, an element is cleared when iteration resumes, unless an ancestor will also be yielded.
    Its ancestors keep their attributes.
    """
    tags = [f"{{*}}{name}" for name in local_names]
    for element in _iter_parsed_elements(file, tags, report):
        yield element
        if next(element.iterancestors(tags), None) is None:
            _release_element(element)


def iter_root_children(file: InputFile, report: Report) -> Iterator[Element]:
    """Like `iter_elements`, for all children of the root element."""
    for element in _iter_parsed_elements(file, None, report):
        if (parent := element.getparent()) is not None and parent.getparent() is None:
            yield element
            _release_element(element)


def check_well_formed(file: InputFile, report: Report) -> None:
    """Raise the errors that `iter_elements` would raise, for a file that another parser will read."""
    from lxml import etree

    with _open_for_parsing(file, report) as (stream, parser_options):
        etree.parse(stream, etree.XMLParser(target=SimpleNamespace(close=lambda: None), **parser_options))


def _release_element(element: Element) -> None:
    element.clear()
    while element.getprevious() is not None:
        del element.getparent()[0]


def _iter_parsed_elements(file: InputFile, tags: list[str] | None, report: Report) -> Iterator[Element]:
    from lxml import etree

    with _open_for_parsing(file, report) as (stream, parser_options):
        parser = etree.iterparse(stream, tag=tags, remove_comments=True, remove_pis=True, **parser_options)
        for _, element in parser:
            yield element


@contextmanager
def _open_for_parsing(file: InputFile, report: Report) -> Iterator[tuple[object, dict[str, Any]]]:
    """Yield the stream and the parser options for lxml, and convert its syntax errors to `InputError`."""
    from lxml import etree

    for _, address in _EXTERNAL_REFERENCE.findall(file.head):
        report.skip(f"external DTDs and entities, which are never followed ({address})")
    with file.open() as stream:
        has_bom = stream.read(3).startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    parser_options: dict[str, Any] = {"load_dtd": False, "no_network": True, "resolve_entities": "internal"}
    if file.encoding and not has_bom:
        parser_options["encoding"] = file.codec("utf-8").name.replace(LATIN_1.name, "iso-8859-1")
        try:
            etree.XMLParser(**parser_options)
        except LookupError:
            raise UsageError(f"XML cannot be read as {file.encoding}. Save the file as UTF-8.") from None
    with file.open() as stream:
        try:
            # lxml reopens a stream that has a `name` attribute by its path, so expose only `read`.
            yield SimpleNamespace(read=stream.read), parser_options
        except etree.XMLSyntaxError as error:
            problem = re.sub(r",? line \d+, column \d+$", "", error.msg).strip()
            raise file.error(
                f"the XML cannot be read ({problem})", _suggest_remedy(problem), error.lineno or None
            ) from None


def _suggest_remedy(problem: str) -> str:
    if re.search("amplification|XML_PARSE_HUGE|xmlCtxtSet", problem):
        return f"It is past the limits on nesting, entities or the length of a text. {WRONG_FILE_REMEDY}"
    if problem.startswith("Entity"):
        return "Entities in other files are never followed: write the text in its place."
    if "encoding" in problem:
        return "Save it as UTF-8, or name its encoding with --encoding."
    return "If the file is truncated, download it again; otherwise correct that line."
