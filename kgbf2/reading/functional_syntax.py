"""The tokens of OWL functional syntax, which its loader and its editor share."""

import re

from kgbf2.graph.curies import NAMESPACES

STANDARD_PREFIXES = {prefix: NAMESPACES[prefix][0] for prefix in ("rdf", "rdfs", "owl", "xsd")}
"""The prefixes that need no declaration."""
TOKEN_PATTERN = re.compile(
    r"""(?:\s|\#.*)*+(?:
        (?P<open>[A-Za-z]*\s*\() | (?P<close>\)) | <(?P<iri>[^<>\n]*)>
        | "(?P<text>(?:[^"\\]++|\\[\s\S])*+)"(?:@(?P<language>[\w-]+)|\^\^(?P<datatype><[^>]*>|[^\s()]+))?
        | (?P<name>[^\s()<>"]+) | (?P<invalid>\S) | \Z)""",
    re.VERBOSE,
)
"""Matches the next token, after any whitespace and comments. At the end of the text, no group matches."""


def unescape_string(text: str) -> str:
    """Return the value of a literal whose `text` group is `text`."""
    return re.sub(r'\\(["\\])', r"\1", text)
