"""Convert inline markup to plain text without hiding a mention, changing a number or joining two sentences.

Each syntax first replaces its markup with the markers below, which are Unicode noncharacters.
`resolve_markers` then decides from the adjacent text what each marker becomes.
"""

import html
import re

from kgbf2.reading.xml import Element, get_local_name

SEPARATOR = "\ufdd0"
"""Replaces omitted content, such as a footnote. It never joins the words on its two sides."""
_STYLE_BOUNDARY = "\ufdd1"
"""The start or end of a link or of styled text, which may lie inside a word."""
_SUPERSCRIPT, _SUBSCRIPT, _SCRIPT_END = "\ufdd2", "\ufdd3", "\ufdd4"
_SCRIPT_MARKERS = {"sup": _SUPERSCRIPT, "sub": _SUBSCRIPT}
_DELETE_MARKERS = dict.fromkeys(range(ord(SEPARATOR), ord(_SCRIPT_END) + 1))

_BLOCK_TAGS = {
    *("p", "br", "hr", "div", "li", "ul", "ol", "dl", "dt", "dd", "blockquote", "pre", "poem"),
    *("table", "tr", "td", "th", "caption", "section", "h1", "h2", "h3", "h4", "h5", "h6"),
    *("sec", "title", "list-item", "def-item", "term", "disp-quote", "verse-line", "break"),  # JATS
}
_OMITTED_XML_TAGS = {
    *("table", "array", "fn", "fn-group", "ref-list", "label", "object-id", "alt-text", "permissions"),
    *("disp-formula", "tex-math", "annotation", "annotation-xml", "sec-meta", "table-wrap-foot"),
}
_INLINE_HTML_TAGS = (
    "a abbr b big body center cite code del em font html i img ins italic bold kbd mark nowiki q s small span"
    " strike strong sub sup tbody thead tt u var wbr onlyinclude includeonly noinclude"
)
_OMITTED_HTML_TAGS = "ref|references|templatestyles|style|script"
_HTML_TAGS = "|".join(
    [*_INLINE_HTML_TAGS.split(), *sorted(_BLOCK_TAGS), _OMITTED_HTML_TAGS, "SU[BP]|BR|[PBI]"]
)
_ATTRIBUTES = r"""(?:\s++[\w:-]++\s*+=\s*+(?:"[^"<>]*+"|'[^'<>]*+'|[^\s"'<>]+?(?=[\s>]|/>)))*+\s*+"""
# Only known names with well-formed attributes are tags, so "p<0.05" and "a<b and c>d" remain text.
_HTML_TAG = re.compile(
    rf"<(?:!--[^<>]*?-->|({_OMITTED_HTML_TAGS}){_ATTRIBUTES}>[^<]*+</\1>|/?({_HTML_TAGS}){_ATTRIBUTES}/?>)"
)
_HTML_ENTITY = re.compile(r"&(?:[A-Za-z][A-Za-z0-9]{1,31}|#[0-9]{1,7}|#[xX][0-9A-Fa-f]{1,6});")

_SCRIPT = re.compile(f"([{_SUPERSCRIPT}{_SUBSCRIPT}])([^{_SUPERSCRIPT}-{_SCRIPT_END}]*+){_SCRIPT_END}")
_BOUNDARY_RUN = re.compile(f"[{SEPARATOR}-{_SCRIPT_END}]+")
_CONTEXT_LENGTH = 12
_CITATION = re.compile(r"\[?(\d{1,4}(?:\s*[-–,;]\s*\d{1,4})*|[a-z](?:,[a-z])*)[\])]?,?")
_NUMERIC = re.compile(r"[-+−–]?\d")


def extract_text(element: Element) -> str:
    """Return the text of an XML `element` of PubMed or JATS, with a line for each paragraph."""
    if not len(element):
        return " ".join((element.text or "").split())
    lines = resolve_markers(_render_element(element)).split("\n")
    return "\n".join(" ".join(words) for line in lines if (words := line.split()))


def strip_html(text: str) -> str:
    """Return `text` without HTML tags and character references, whether or not the tags are escaped.

    >>> strip_html('An &lt;a href="Quercus"&gt;oak&lt;/a&gt; has 10<sup>5</sup> leaves, if p<0.05.')
    'An oak has 10^5 leaves, if p<0.05.'
    """
    if "&" in text:
        text = _HTML_ENTITY.sub(lambda match: html.unescape(match[0]), text)
    if "<" not in text:
        return text
    marked_text, tag_count = _HTML_TAG.subn(_replace_html_tag, text)
    return resolve_markers(marked_text) if tag_count else text


def wrap_text(tag: str, text: str) -> str:
    """Return `text`, the content of an element named `tag`, between the markers for that element."""
    if tag in _SCRIPT_MARKERS:
        return _SCRIPT_MARKERS[tag] + text.translate(_DELETE_MARKERS) + _SCRIPT_END
    boundary = "\n" if tag in _BLOCK_TAGS else _STYLE_BOUNDARY
    return boundary + text + boundary if text else boundary


def resolve_markers(text: str) -> str:
    """Replace the markers in `text` with plain text."""
    if _SCRIPT_END in text:
        text = _SCRIPT.sub(_resolve_script, text)
    return _BOUNDARY_RUN.sub(_resolve_boundary, text)


def _render_element(element: Element) -> str:
    parts = [(element.text or "").replace("\n", " ")]
    for child in element:
        tag = get_local_name(child)
        text = "" if tag in _OMITTED_XML_TAGS or not isinstance(child.tag, str) else _render_element(child)
        if tag in _OMITTED_XML_TAGS:
            parts.append(SEPARATOR)
        elif tag == "xref" and child.get("ref-type") in ("bibr", "fn", "table-fn"):
            # Unless it is in brackets, a numeric reference is displayed as a superscript.
            is_bare = not re.search(r"[\[(][^\])]*$", "".join(parts[-40:])[-200:])
            is_superscript = is_bare and _CITATION.fullmatch(plain := text.translate(_DELETE_MARKERS))
            parts.append(f"[{plain.strip('[]')}]" if is_superscript else SEPARATOR + text + SEPARATOR)
        elif tag == "sup" and child.find("{*}xref") is not None:
            parts.append(f"[{re.sub(r'[][]', '', text.translate(_DELETE_MARKERS))}]{SEPARATOR}")
        elif tag in ("msup", "msub") and len(child) == 2:  # MathML
            parts.append(_render_element(child[0]) + wrap_text(tag[1:], _render_element(child[1])))
        elif tag == "mfrac":
            parts.append("/".join(map(_render_element, child)))
        else:
            parts.append(wrap_text(tag, text))
        parts.append((child.tail or "").replace("\n", " "))
    return "".join(parts)


def _replace_html_tag(match: re.Match[str]) -> str:
    tag = (match[2] or "").lower()
    if tag in _SCRIPT_MARKERS:
        return _SCRIPT_END if match[0].startswith("</") else _SCRIPT_MARKERS[tag]
    if tag in _BLOCK_TAGS:
        return "\n"
    return SEPARATOR if tag in ("", "img", *_OMITTED_HTML_TAGS.split("|")) else _STYLE_BOUNDARY


def _get_context(match: re.Match[str]) -> tuple[str, str]:
    """Return the few characters before and after `match`, without markers."""
    before = match.string[max(match.start() - _CONTEXT_LENGTH, 0) : match.start()]
    after = match.string[match.end() : match.end() + _CONTEXT_LENGTH]
    return before.translate(_DELETE_MARKERS), after.translate(_DELETE_MARKERS)


def _resolve_script(match: re.Match[str]) -> str:
    """Return a superscript or subscript as part of a symbol (`D3`), an exponent (`10^6`) or a mark (`[12]`).

    The tokenizer skips a citation mark in brackets.
    """
    text, (before, after) = match[2].translate(_DELETE_MARKERS).strip(), _get_context(match)
    follows_digit, follows_word = before[-1:].isdigit(), re.search(r"[^\W\d][a-z]{3}$", before)
    end = SEPARATOR if after[:1].isdigit() or re.match(r"[^\W\d][a-z]{2}", after) else ""
    if match[1] == _SUBSCRIPT:
        return ("_" if follows_digit and text[:1].isdigit() else " " if follows_word else "") + text + end
    if not text or not before.strip():
        return text + end
    if follows_digit and text in ("st", "nd", "rd", "th"):
        return text + end
    if not before[-1].isalnum() and before[-1] not in ".,;:!?)]”’\"'" and after[:1].isalpha():
        return text + end  # An isotope, such as 14C.
    if citation := _CITATION.fullmatch(text):
        is_power = re.search(r"(?:^|[^\w-])(?:\d+ ?|[a-z]{1,2}|[A-Z])$", before) and text.isalnum()
        return f"^{text}{SEPARATOR}" if is_power else f"[{citation[1]}]{SEPARATOR}"
    if not any(map(str.isalnum, text)):
        return text  # A charge, a genotype or a footnote sign.
    if re.fullmatch(r"\d[-+−–]", text) and not (follows_digit or follows_word):
        return text  # An ion, such as Ca2+.
    return ("^" if _NUMERIC.match(text) else " ") + text + SEPARATOR


def _resolve_boundary(match: re.Match[str]) -> str:
    """Return a space if the markers `match` lie between two words or two sentences."""
    text, start, end = match.string, match.start(), match.end()
    last, following = text[start - 1 : start], text[end : end + 2]
    if not following[:1].isalnum() or not (last.isalnum() or (last and last in ".!?:;,)]")):
        return ""
    if SEPARATOR in match[0]:
        return " "
    # A heading that runs into its paragraph, as in "<b>Results</b>The".
    starts_sentence = following[0].isupper() and (
        last in ".!?:" or (last.islower() and following[1:].islower())
    )
    are_adjacent_words = len(match[0]) > 1 and min(map(_count_letters, _get_context(match), (-1, 1))) > 2
    return " " if starts_sentence or are_adjacent_words else ""


def _count_letters(text: str, direction: int) -> int:
    """Count the consecutive letters at the start of `text`, or at its end if `direction` is -1."""
    return len(re.split(r"[\W\d]", text[::direction], maxsplit=1)[0])
