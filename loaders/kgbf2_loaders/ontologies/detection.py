"""Detection of ontology syntaxes. Content overrides the suffix, because a `.owl` file may use any of them."""

import re

from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import Match
from kgbf2.reading.xml import get_root_name

_SYNTAX_BY_SUFFIX = {
    ".ttl": "ttl",
    ".n3": "ttl",
    ".trig": "trig",
    ".nt": "nt",
    ".nq": "nq",
    ".jsonld": "jsonld",
}
_COMMENTS = r"(?:\s|#.*\n)*+"
_FUNCTIONAL_START = rf"{_COMMENTS}(?:Prefix\s*\(\s*[\w.-]*:\s*=|Ontology\s*\(\s*(?:<|[A-Z]\w+\())"
_NODE = r"(?:<[A-Za-z][\w+.-]*:[^<>\s]*>|_:\S+)"
_STATEMENT = rf'{_COMMENTS}{_NODE}\s+{_NODE}\s+(?:{_NODE}|"(?:"".*?"""|(?:[^"\\\n]|\\.)*+")\S*?)'
_OBO_START = r"(?:\s|!.*\n)*+(format-version:|data-version:|\[(Term|Typedef)\]\s*id:)"


def detect_rdf_syntax(file: InputFile) -> str | None:
    """Return the standard extension of `file`'s RDF syntax, such as "ttl", or None if it is not RDF."""
    head, suffix_syntax, root_name = file.head, _SYNTAX_BY_SUFFIX.get(file.suffix), get_root_name(file)
    if root_name and "http://www.w3.org/1999/02/22-rdf-syntax-ns#" in head:
        if root_name == "RDF" or (file.suffix in (".rdf", ".rdfs", ".owl") and not _is_owl_xml(file)):
            return "rdf"
        return suffix_syntax
    if re.match(r'\s*(\[\s*)?\{\s*"', head) and re.search(r'"@(context|graph|id)"\s*:', head):
        return None if file.suffix in (".jsonl", ".ndjson") else "jsonld"
    if re.match(rf"{_COMMENTS}(?i:@?prefix\s+\S*:|@?base)\s*<", head) and suffix_syntax != "nq":
        return "ttl" if suffix_syntax == "ttl" else "trig"  # TriG is a superset of Turtle.
    if suffix_syntax:
        return suffix_syntax
    if re.match(rf"{_STATEMENT}\s+{_NODE}\s*\.\s", head):
        return "nq"
    if re.match(rf"{_STATEMENT}\s*[.;,]\s", head):
        return "ttl"
    return "rdf" if file.suffix in (".rdf", ".rdfs") else None


def _is_owl_xml(file: InputFile) -> bool:
    return get_root_name(file) == "Ontology" and "rdf:about" not in file.head


def is_manchester_syntax(file: InputFile) -> bool:
    return bool(re.match(rf"{_COMMENTS}(Prefix: \S*:|Ontology:) *<", file.head))


def detect_rdf(file: InputFile) -> Match:
    return Match.CERTAIN if detect_rdf_syntax(file) else Match.NO


def detect_owl(file: InputFile) -> Match:
    """Match OWL/XML and functional syntax, and also Manchester syntax so that it gets a specific error."""
    if _is_owl_xml(file) or is_manchester_syntax(file) or re.match(_FUNCTIONAL_START, file.head):
        return Match.SPECIAL
    has_owl_suffix = file.suffix in (".owl", ".owx", ".ofn")
    return Match.CERTAIN if has_owl_suffix and not (detect_rdf(file) or detect_obo(file)) else Match.NO


def detect_obo(file: InputFile) -> Match:
    is_obo = re.match(_OBO_START, file.head) or (file.suffix == ".obo" and not detect_rdf(file))
    return Match.CERTAIN if is_obo else Match.NO


def detect_obographs(file: InputFile) -> Match:
    has_graphs = file.head.lstrip().startswith("{") and re.search(r'"graphs"\s*:\s*\[', file.head)
    return Match.SPECIAL if has_graphs and file.suffix != ".jsonl" else Match.NO
