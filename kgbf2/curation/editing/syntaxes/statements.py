"""The model that Turtle, RDF/XML and OWL functional syntax share: statements with their text ranges."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol
from urllib.parse import urljoin

from kgbf2.curation.editing.text_edits import TextEdit
from kgbf2.graph.curies import NAMESPACES, OBO

RDF, RDFS, OWL, XSD, SKOS, OBO_IN_OWL, DC, DCTERMS = (
    NAMESPACES[prefix][0] for prefix in ("rdf", "rdfs", "owl", "xsd", "skos", "oboInOwl", "dc", "dcterms")
)
TYPE, SUBCLASS_OF = f"{RDF}type", f"{RDFS}subClassOf"
DOCUMENT_BASE = "http://document.invalid/"
"""The base of relative IRIs in a file that declares none. An id lacks it."""
_STANDARD_NAMESPACES = {
    "obo": OBO,
    **{name: iris[0] for name, iris in NAMESPACES.items() if name.islower() or name == "oboInOwl"},
}
_ABSOLUTE_IRI = re.compile(r"[A-Za-z][\w+.-]*:")


class Literal(NamedTuple):
    text: str
    language: str | None = None
    datatype: str | None = None


class Restriction(NamedTuple):
    """The class of the things with a `property` link to `filler`, an individual if `has_value`."""

    property: str
    filler: str
    has_value: bool = False


Value = str | Literal | Restriction
"""A string is an IRI, or a blank node if it starts with `_:`."""
Annotation = tuple[str, str | Literal]


@dataclass(eq=False, slots=True)
class Statement:
    """A triple that the file states in the range from `start` to `end`."""

    subject: str
    predicate: str
    value: Value
    start: int
    end: int


class Assertion(NamedTuple):
    """A triple to add, with the `annotations` of its axiom."""

    subject: str
    predicate: str
    value: Value
    annotations: Sequence[Annotation] = ()
    is_object_property: bool = False


class Document(Protocol):
    """A parsed file. A statement whose object is an existential restriction has a `Restriction` value."""

    statements: list[Statement]
    has_axioms: bool
    """Whether every statement is an OWL axiom, whatever the types of its subject."""

    def check_text(self, text: str) -> str | None:
        """Return the reason why a literal cannot hold `text`, or None."""
        ...

    def check_removal(self, statement: Statement) -> str | None:
        """Return the reason why `statement` cannot be removed on its own, or None."""
        ...

    def build_edits(
        self, additions: Sequence[Assertion], removals: Sequence[Statement], labels: Mapping[str, str]
    ) -> list[TextEdit]:
        """Return the edits that make these changes. `labels` are by IRI, for comments."""
        ...


def is_blank(node: Value) -> bool:
    return isinstance(node, str) and node.startswith("_:")


def group_by_subject(statements: Iterable[Statement]) -> dict[str, list[Statement]]:
    groups = defaultdict(list)
    for statement in statements:
        groups[statement.subject].append(statement)
    return dict(groups)


def get_sort_key(value: Value) -> tuple[bool, str]:
    """Return the key by which serializers order the values of a property: named classes first."""
    if isinstance(value, Restriction):
        return True, f"{value.property} {value.filler}"
    return is_blank(value), value if isinstance(value, str) else value.text


def resolve_iri(reference: str, base: str) -> str:
    """Resolve `reference` against `base`. Unlike `urljoin`, this keeps an empty fragment."""
    if _ABSOLUTE_IRI.match(reference):
        return reference
    path, separator, fragment = reference.partition("#")
    return (urljoin(base, path) if path else base.partition("#")[0]) + separator + fragment


class PrefixTable:
    """The prefixes that a file declares, and those that an edit adds to it."""

    def __init__(self, namespaces: Mapping[str, str], local_name_pattern: str) -> None:
        self.namespaces = dict(namespaces)
        self.added: dict[str, str] = {}
        self._local_name = re.compile(local_name_pattern)

    def split_iri(self, iri: str, *, can_declare: bool = False) -> tuple[str, str] | None:
        """Return the prefix and the local name of `iri`. `can_declare` allows adding a standard prefix."""
        candidates = [sorted(self.namespaces.items(), key=lambda item: (-len(item[1]), not item[0]))]
        if can_declare:
            candidates.append(
                [(name, iri) for name, iri in _STANDARD_NAMESPACES.items() if name not in self.namespaces]
            )
        for prefix, namespace in (pair for pairs in candidates for pair in pairs):
            if iri.startswith(namespace) and self._local_name.fullmatch(iri, len(namespace)):
                if prefix not in self.namespaces:
                    self.declare_prefix(prefix, namespace)
                return prefix, iri.removeprefix(namespace)
        return None

    def declare_prefix(self, prefix: str, namespace: str) -> None:
        self.namespaces[prefix] = self.added[prefix] = namespace
