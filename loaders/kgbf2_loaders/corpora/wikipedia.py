"""Loaders for Wikipedia: WikiExtractor's `<doc>` files and MediaWiki XML dumps."""

import html
import re
from collections.abc import Iterator
from typing import Any

from kgbf2.reading.input import InputFile
from kgbf2.reading.limits import MAX_LINE_LENGTH, MAX_REPARSED_LENGTH, MAX_UNCLOSED_MARKUP
from kgbf2.reading.loader import Match, Report
from kgbf2.reading.xml import get_root_name, iter_elements
from kgbf2_loaders.corpora.batches import Document, join_paragraphs
from kgbf2_loaders.corpora.markup import SEPARATOR, resolve_markers, wrap_text

_DOC_START_TAG = re.compile(r"""\s*+<doc\s++(?>(?:[^>\n]*?\s)??id=["'])([^"'\n]*+)["'].*>[ \t]*+\n""")
_DOC_END_TAG = "</doc>"
_BLOCK_BYTES = 1 << 18  # Small enough for the CPU cache.
_NON_PROSE_TAGS = {
    *("ref", "references", "table", "gallery", "math", "chem"),
    *("source", "syntaxhighlight", "timeline", "score", "graph", "imagemap", "inputbox"),
    *("categorytree", "section", "templatedata"),
}
_FORMATTING_TEMPLATE = re.compile(r"su[bp]|e|convert|cvt|nowrap|nobr|small|em|strong|abbr|transl|lang(-\w+)?")
_CHARACTER_BY_TEMPLATE = {"ndash": "–", "mdash": "—", "snd": " – ", "nbsp": " ", "'": "’", "'s": "’s"}
_DELIMITER = re.compile(r"[\[\]{}]|</|/>|<(?!(?:[bh]r|li|d[dt]|t[dhr])\b)(?=[a-z])", re.I)
_OPENER_BY_CLOSER = {"]": "[", "}": "{", "</": "<", "/>": "<"}
_MEDIA_OR_CATEGORY_LINK = re.compile(
    r"\s*+(?:(?:category|file|image):|[^:]++:.*\.(?:jpe?g|png|gif|svg|tiff?|og[gv])\s*$)", re.I
)


def detect_wikiextractor(file: InputFile) -> Match:
    return Match.CERTAIN if _DOC_START_TAG.match(file.head) else Match.NO


def read_wikiextractor(file: InputFile, report: Report) -> Iterator[Document]:
    """Yield each `<doc>` of `file`. Its text is not escaped reliably enough to use an XML parser."""
    pending_chunks, pending_length = list[str](), 0
    for first_line, block in file.blocks(size=_BLOCK_BYTES):
        *closed_chunks, remainder = block.split(_DOC_END_TAG)
        for index, chunk in enumerate(closed_chunks):
            document, pending_chunks = "".join([*pending_chunks, chunk]), []
            start_tag = _DOC_START_TAG.match(document)
            if not start_tag or document.find("\n<doc id=", start_tag.end()) >= 0:
                line = first_line + sum(text.count("\n") for text in closed_chunks[: index + 1])
                raise file.error(
                    "this </doc> does not match exactly one <doc id=...>", "Extract it again.", line
                )
            yield start_tag[1], html.unescape(document[start_tag.end() :])
        pending_chunks.append(remainder)
        pending_length = len(remainder) + (0 if closed_chunks else pending_length)
        if pending_length > MAX_LINE_LENGTH:
            raise file.error(
                f"a document is over {MAX_LINE_LENGTH:,} characters", "End it with </doc>.", first_line
            )
    if "".join(pending_chunks).strip():
        raise file.error("it is truncated: the last document has no </doc>", "Extract or copy it again.")


def detect_mediawiki(file: InputFile) -> Match:
    return Match.CERTAIN if get_root_name(file) == "mediawiki" else Match.NO


def read_mediawiki(file: InputFile, report: Report) -> Iterator[Document]:
    """Yield the title and plain text of the latest revision of each article in `file`."""
    for page in iter_elements(file, "page", report=report):
        revisions = page.findall("{*}revision")
        markup = revisions[-1].findtext("{*}text", "") if revisions else ""
        if page.findtext("{*}ns", "0").strip() != "0":
            report.skip("pages that are not articles")
        elif page.find("{*}redirect") is not None or markup[:9].upper() == "#REDIRECT":
            report.skip("redirects")
        elif _count_unclosed(markup) > min(MAX_UNCLOSED_MARKUP, MAX_REPARSED_LENGTH / (len(markup) + 1)):
            report.skip("pages with too many unclosed brackets and tags")
        else:
            report.skip("older revisions", max(len(revisions) - 1, 0))
            title = page.findtext("{*}title", "").strip()
            yield page.findtext("{*}id", title).strip(), join_paragraphs(title, _strip_markup(markup))


def _count_unclosed(markup: str) -> int:
    """Count the unclosed brackets and tags in `markup`. The parser scans to the end of the page for each.

    >>> _count_unclosed("]] [[a <br> <ref>b</ref> <i>")
    3
    """
    open_counts = dict.fromkeys("[{<", 0)
    for delimiter in _DELIMITER.findall(markup):
        if opener := _OPENER_BY_CLOSER.get(delimiter):
            open_counts[opener] -= open_counts[opener] > 0
        else:
            open_counts[delimiter] += 1
    return sum(open_counts.values())


def _strip_markup(markup: str) -> str:
    """Return the prose of `markup`, without templates, references, tables and media.

    >>> _strip_markup("A '''[[dog|hound]]''' barks.{{fact}}<ref>Book</ref>[[File:A.png|thumb|Rex]]")
    'A hound barks.'
    """
    import mwparserfromhell

    # With style tags enabled, unbalanced quotes make the parser read nearby tables and links as text.
    wikicode = mwparserfromhell.parse(markup, skip_style_tags=True)
    text = resolve_markers(re.sub("'{2,}", "", _render_wikicode(wikicode)))
    return re.sub("\n{3,}", "\n\n", text).strip()


def _render_wikicode(wikicode: Any) -> str:
    """Return the visible text of `wikicode`, with the markers of `markup` in place of its inline markup."""
    return "".join(map(_render_node, wikicode.nodes)) if wikicode else ""


def _render_node(node: Any) -> str:
    match type(node).__name__:
        case "Text":
            return str(node.value)
        case "Wikilink":
            is_media = _MEDIA_OR_CATEGORY_LINK.match(str(node.title))
            return SEPARATOR if is_media else wrap_text("a", _render_wikicode(node.text or node.title))
        case "Tag":
            name = str(node.tag).lower()
            return SEPARATOR if name in _NON_PROSE_TAGS else wrap_text(name, _render_wikicode(node.contents))
        case "Template":
            return _render_template(node)
        case "Heading":
            return _render_wikicode(node.title)
        case "ExternalLink":
            return _render_wikicode(node.title if node.brackets else node.url) or SEPARATOR
        case "HTMLEntity":
            return str(node.normalize())
    return ""


def _render_template(template: Any) -> str:
    """Return the text of a template that only formats its arguments. Any other template has no text."""
    name = str(template.name).strip().lower()
    if name in _CHARACTER_BY_TEMPLATE:
        return _CHARACTER_BY_TEMPLATE[name]
    if not _FORMATTING_TEMPLATE.fullmatch(name):
        return SEPARATOR
    values = [_render_wikicode(parameter.value) for parameter in template.params if not parameter.showkey]
    if not values:
        return SEPARATOR
    if name in ("convert", "cvt"):
        is_range = len(values) > 3 and values[2].strip()[:1].isdigit()
        return wrap_text("span", " ".join(values[: 4 if is_range else 2]))
    if name == "e":
        return "×10" + wrap_text("sup", values[0])
    return wrap_text(name, values[-1] if name in ("lang", "transl") else values[0])
