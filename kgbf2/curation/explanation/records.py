"""The result types of `explain`. `--json` prints the same fields."""

from msgspec import Struct


class EntityRef(Struct, frozen=True):
    """The id and the label of an entity."""

    id: str
    label: str
    """Equals `id` if the entity has no label."""

    def __str__(self) -> str:
        return self.id if self.label == self.id else f"{self.label} ({self.id})"


class LabeledFact(Struct, frozen=True):
    """A fact, in the direction in which the graph asserts it."""

    head: EntityRef
    relation: str
    tail: EntityRef


class _TaggedRow(Struct, frozen=True, tag_field="kind"):
    """Base class of the row types, whose JSON encoding has a `kind` field."""


class TermContext(_TaggedRow, frozen=True, tag="term"):
    """An entity with its text and its position in the hierarchy."""

    id: str
    label: str
    description: str | None
    synonyms: list[str]
    parents: list[EntityRef]
    ancestors: list[EntityRef]
    """The ancestors other than the parents, nearest first."""
    children: list[EntityRef]
    child_count: int
    siblings: list[EntityRef]
    sibling_count: int
    links: list[LabeledFact]
    """The child-to-parent links among the term and the listed relatives."""


class EvidenceNote(_TaggedRow, frozen=True, tag="note"):
    """A remark on the link, such as that it is entailed or would close a cycle."""

    text: str


class ModelScore(_TaggedRow, frozen=True, tag="score"):
    """The score and the calibrated probability that one model gives the link."""

    model: str
    score: float | None
    """None if the model's vocabulary lacks the relation or an entity."""
    probability: float | None
    learned: bool
    """Whether the link was a training fact, in which case the score is not independent evidence."""


class Reason(_TaggedRow, frozen=True, tag="reason"):
    """One reason for a model's score, in words."""

    model: str
    text: str
    weight: float | None = None
    """What a group of features adds to the score, in logits, or None if the model cannot tell."""
    feature: str | None = None
    """The feature of the group that contributes most."""
    facts: list[LabeledFact] = []
    """The analogous facts behind it."""


class ExistingLink(_TaggedRow, frozen=True, tag="existing"):
    """Another link that the head already has with the same relation."""

    head: EntityRef
    relation: str
    tail: EntityRef


class LinkSupport(Struct, frozen=True):
    """How well the sources support one link of a path."""

    count: int
    """The number of times that they state it."""
    pmids: list[str]


class EvidencePath(_TaggedRow, frozen=True, tag="path"):
    """A path in the graph that connects the head and the tail of the link."""

    terms: list[EntityRef]
    """Ordered from the head to the tail."""
    links: list[LabeledFact]
    """`links[i]` connects `terms[i]` and `terms[i + 1]`, in either direction."""
    support: list[LinkSupport]
    """One element for each of `links`."""
    weight: float | None = None
    """What the path adds to the score of `model`, in logits, or None if no model can tell."""
    model: str | None = None


class SimilarFact(_TaggedRow, frozen=True, tag="similar"):
    """A fact with the same relation as the link and with similar entities."""

    head: EntityRef
    relation: str
    tail: EntityRef
    similarity: float
    reason: str


class EvidenceSentence(_TaggedRow, frozen=True, tag="sentence"):
    """A corpus sentence that mentions both entities, with its offsets in the document."""

    source: str
    document: str
    start: int
    end: int
    sentence: str
    ambiguous: bool
    """Whether an entity is mentioned by a word that has several senses."""


class Citation(_TaggedRow, frozen=True, tag="pmid"):
    """A PubMed article that mentions both entities or is cited for a link between them."""

    pmid: str


ExplanationRow = (
    TermContext
    | EvidenceNote
    | ModelScore
    | Reason
    | ExistingLink
    | EvidencePath
    | SimilarFact
    | EvidenceSentence
    | Citation
)


class Explanation(Struct, frozen=True, kw_only=True):
    """All evidence for and against one link."""

    head: TermContext
    relation: str
    tail: TermContext
    is_fact: bool
    notes: list[str]
    paths: list[EvidencePath]
    similar: list[SimilarFact]
    sentences: list[EvidenceSentence]
    pmids: list[str]
    scores: list[ModelScore]
    reasons: list[Reason]
    existing: list[ExistingLink]

    def to_rows(self) -> list[ExplanationRow]:
        """Return all evidence as a flat list. In JSON, each row has a `kind` field."""
        return [
            self.head,
            self.tail,
            *map(EvidenceNote, self.notes),
            *self.scores,
            *self.reasons,
            *self.existing,
            *self.paths,
            *self.similar,
            *self.sentences,
            *map(Citation, self.pmids),
        ]
