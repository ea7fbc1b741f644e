"""The format-independent representation of a patch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, Self

from kgbf2.curation.decisions.records import parse_orcid
from kgbf2.curation.patches.identifiers import IriResolver
from kgbf2.curation.patches.records import ChangeAction, OmittedChange
from kgbf2.graph.curies import NAMESPACES, OBO

Triple = tuple[str, str, str]
_DCTERMS, _OWL, _RDFS, _SKOS = (NAMESPACES[prefix][0] for prefix in ("dcterms", "owl", "rdfs", "skos"))

# The annotation properties that record provenance.
CONTRIBUTOR = f"{_DCTERMS}contributor"
CONTRIBUTOR_NAME = f"{NAMESPACES['dc'][0]}contributor"
DATE = f"{_DCTERMS}date"
SOURCE = f"{NAMESPACES['oboInOwl'][0]}source"
COMMENT = f"{_RDFS}comment"


class AxiomType(Enum):
    """How the ontology asserts a link. The ROBOT template uses the member names in its column headers."""

    SUBCLASS = auto()
    RESTRICTION = auto()
    EQUIVALENCE = auto()
    MEMBERSHIP = auto()
    """An OWL class assertion."""
    ASSERTION = auto()
    """An OWL object property assertion between two individuals."""
    INDIVIDUAL_RESTRICTION = auto()
    """A restriction as the type of an individual. No format writes it, because no loader reads it back."""
    PLAIN = auto()
    """Any other triple, which OWL treats as an annotation."""
    MAPPING = auto()


class TermKind(NamedTuple):
    """The `rdf:type` of a term, and the IRIs of the properties for its label and its definition."""

    type_iri: str
    label_property: str = f"{_RDFS}label"
    definition_property: str = f"{OBO}IAO_0000115"


CLASS = TermKind(f"{_OWL}Class")
INDIVIDUAL = TermKind(f"{_OWL}NamedIndividual")
CONCEPT = TermKind(f"{_SKOS}Concept", f"{_SKOS}prefLabel", f"{_SKOS}definition")


@dataclass(frozen=True)
class Provenance:
    """Who made a decision and when, and which model predicted the link."""

    curators: list[str]
    time: str
    model: str | None
    comment: str | None
    confidence: float | None = 1.0
    """The probability of a mapping that no curator has decided, if it has one."""

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        return cls(row["curators"], row["time"], row["model"], row["comment"])

    @property
    def orcids(self) -> list[str]:
        return sorted(set(filter(None, map(parse_orcid, self.curators))))

    @property
    def names(self) -> list[str]:
        """The curators who are not identified by an ORCID."""
        return [curator for curator in self.curators if not parse_orcid(curator)]

    def format_confidence(self) -> str:
        return "" if self.confidence is None else str(round(self.confidence, 4))

    def to_annotations(self) -> dict[str, list[str]]:
        """Return the values by property: IRIs for `CONTRIBUTOR`, xsd:dateTime for `DATE`, else strings."""
        return {
            CONTRIBUTOR: [f"https://orcid.org/{orcid}" for orcid in self.orcids],
            CONTRIBUTOR_NAME: self.names,
            DATE: [self.time],
            SOURCE: [f"kgbf2:{self.model}"] if self.model else [],
            COMMENT: [self.comment] if self.comment else [],
        }


@dataclass(frozen=True)
class LinkEdit:
    """A link to add or remove. `head`, `relation` and `tail` are the ids that the patch uses."""

    is_removal: bool
    head: str
    relation: str
    tail: str
    relation_iri: str
    axiom_type: AxiomType
    provenance: Provenance
    has_individual: bool
    """Whether the head or the tail is known to be an individual."""
    graph_triple: Triple
    """The link with the graph's ids and direction."""

    def to_omitted_change(self, reason: str) -> OmittedChange:
        head, relation, tail = self.graph_triple
        action: ChangeAction = "remove" if self.is_removal else "add"
        return OmittedChange(action=action, head=head, relation=relation, tail=tail, reason=reason)


@dataclass(frozen=True)
class PatchTerm:
    """A term to create, under the `id` that the patch uses."""

    id: str
    label: str
    definition: str | None
    kind: TermKind
    provenance: Provenance
    provisional_id: str


@dataclass(frozen=True)
class SynonymEdit:
    """A synonym to add to the term that has `id` in the patch, or to remove from it."""

    is_removal: bool
    id: str
    text: str
    scope: str
    """`exact`, `broad`, `narrow` or `related`."""
    kind: TermKind
    provenance: Provenance
    graph_id: str

    @property
    def relation(self) -> str:
        return f"{self.scope}_synonym_of"

    @property
    def property_iri(self) -> str:
        """The annotation property. SKOS has none for a scope other than `exact`."""
        if self.kind is CONCEPT and self.scope == "exact":
            return f"{_SKOS}altLabel"
        return f"{NAMESPACES['oboInOwl'][0]}has{self.scope.title()}Synonym"

    def to_omitted_change(self, reason: str) -> OmittedChange:
        action: ChangeAction = "remove" if self.is_removal else "add"
        return OmittedChange(
            action=action, head=self.text, relation=self.relation, tail=self.graph_id, reason=reason
        )


@dataclass
class PatchContents:
    """The input of a `PatchWriter`, which may append to `warnings`."""

    iri_resolver: IriResolver
    is_obo_source: bool
    language: str | None
    """The language tag of new labels and definitions, if the ontology tags its labels."""
    labels: dict[str, str]
    term_kinds: dict[str, TermKind]
    """The kind of each term in the patch, where it is known."""
    terms: list[PatchTerm]
    edits: list[LinkEdit]
    warnings: list[str] = field(default_factory=list)
    synonyms: list[SynonymEdit] = field(default_factory=list)


class PatchWriter(NamedTuple):
    """The serializer and the capabilities of a patch format."""

    serialize_patch: Callable[[PatchContents], str]
    check_edit: Callable[[LinkEdit], str | None]
    """Returns the reason why the format cannot represent an edit, or None if it can."""
    edits_ontology: bool = True
    creates_terms: bool = True
    check_term: Callable[[PatchTerm], str | None] = lambda term: None
    """Returns the reason why the format cannot represent a term exactly, or None if it can."""
    check_synonym: Callable[[SynonymEdit], str | None] = lambda synonym: None
    """Returns the reason why the format cannot represent a synonym exactly, or None if it can."""


def reject_mappings(edit: LinkEdit) -> str | None:
    """A `check_edit` for the formats that cannot represent mappings."""
    return "It is a mapping. Export it as sssom." if edit.axiom_type is AxiomType.MAPPING else None


def reject_removals(edit: LinkEdit | SynonymEdit) -> str | None:
    """A `check_synonym` for the formats that are merged into an ontology, and so can only add axioms."""
    return "This format can only add. Export removals as kgcl or csv." if edit.is_removal else None


def reject_mappings_and_removals(edit: LinkEdit) -> str | None:
    """A `check_edit` for the formats that are merged into an ontology, and so can only add axioms."""
    return reject_mappings(edit) or reject_removals(edit)
