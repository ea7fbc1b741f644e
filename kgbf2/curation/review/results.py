"""The arguments and results of `ReviewSession`. The field names are the JSON keys of the review page."""

from typing import Literal

from msgspec import Struct

from kgbf2.curation.explanation.records import Explanation

Triple = tuple[str, str, str]
ReviewStatus = Literal["pending", "accepted", "rejected", "unsure", "disputed"]
SaveMode = Literal["always", "unless_warned", "never"]
"""When a decision is stored. Except with `always`, it is checked first, and `SavedBatch.warnings` is set."""
AuditKind = Literal["implausible", "duplicate", "cycle", "disjoint", "redundant"]


class Filter(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Selects the candidates to review. A field that is None matches every candidate."""

    status: ReviewStatus | None = "pending"
    relation: str | None = None
    model: str | None = None
    branch: str | None = None
    """The id of a term that the head or the tail equals or descends from."""
    term: str | None = None
    """The id of the head or the tail."""
    least: float | None = None
    most: float | None = None
    """`least` and `most` are inclusive bounds on the probability."""
    doubt: AuditKind | None = None
    """Review the audit's findings of this kind instead of predictions."""


class SelectedLink(Struct, frozen=True):
    """A link to accept, with the model that predicted it."""

    link: Triple
    model: str | None = None
    move: bool = False
    """Also remove the links to the parents that it makes redundant."""
    comment: str | None = None
    """A comment on this link alone, which precedes that of the whole selection."""


class TermSummary(Struct, frozen=True, kw_only=True):
    """The fields of a term that are displayed beside a link."""

    id: str
    label: str
    description: str | None = None
    obsolete: bool = False
    is_new: bool = False
    """Whether a curator added the term, and no release has it yet."""
    is_phrase: bool = False
    """Whether it is a synonym's text or a proposed term, and so has no page of its own."""


class ReviewCandidate(Struct, frozen=True, kw_only=True):
    """A prediction or an audit finding in the queue."""

    position: int
    """The sort key. It is valid while the page's `edition` and `ordering` are unchanged."""
    head: TermSummary
    relation: str
    tail: TermSummary
    status: ReviewStatus
    score: float | None
    probability: float | None = None
    model: str | None = None
    reason: str | None = None
    """The reason for an audit finding."""
    suggestion: TermSummary | None = None
    """The replacement tail that the audit suggests."""
    replaces: list[TermSummary] = []
    """The present parents that this prediction makes redundant. The verdict `move` removes their links."""


class ProbabilityBin(Struct, frozen=True, kw_only=True):
    """The verdict counts of the candidates with a probability from `least` to `most`."""

    least: float
    most: float
    accepted: int
    rejected: int


class QueuePage(Struct, frozen=True, kw_only=True):
    """Consecutive candidates of a filtered queue, with statistics of the whole queue."""

    edition: str
    """The snapshot key."""
    ordering: int
    """Increases each time that the queue is reordered."""
    candidates: list[ReviewCandidate]
    earlier: int
    later: int
    """`earlier` and `later` count the matching candidates before and after this page."""
    counts: dict[ReviewStatus, int]
    bands: list[ProbabilityBin]
    """`counts` and `bands` cover all candidates that match the filter, ignoring its `status`."""


class Correction(Struct, frozen=True, kw_only=True):
    """The link from the same head that a curator accepted in place of a denied one."""

    relation: str
    tail: TermSummary


class CuratorOpinion(Struct, frozen=True, kw_only=True):
    """One curator's active verdict on a link."""

    curator: str
    status: str
    time: str
    comment: str | None
    is_own: bool = False
    """Whether `curator` is the curator of the session."""
    correction: Correction | None = None


class ExampleSentence(Struct, frozen=True, kw_only=True):
    """A sentence of a corpus in the workspace."""

    document: str
    sentence: str


class ProposalDetails(Struct, frozen=True, kw_only=True):
    """The evidence for a phrase that `discover` proposed."""

    phrase: str
    abbreviation: str | None
    mentions: int
    parents: list[TermSummary]
    """The candidate parents, best first."""
    sentences: list[ExampleSentence]


class LinkDetails(Struct, frozen=True, kw_only=True):
    """The status of a link, the opinions on it, and its evidence."""

    status: ReviewStatus
    opinions: list[CuratorOpinion]
    explanation: Explanation | None
    """None while the models are loading, or if there is a `problem`."""
    problem: str | None = None
    proposal: ProposalDetails | None = None
    """Set in place of `explanation` if the head is a proposed phrase."""


class SearchMatch(Struct, frozen=True, kw_only=True):
    """A term that matches a search."""

    term: TermSummary
    synonym: str | None
    """The name that matched, if it is not the label or the id."""


class TermLink(Struct, frozen=True, kw_only=True):
    """An asserted or accepted link of a term."""

    head: TermSummary
    relation: str
    tail: TermSummary
    status: ReviewStatus
    sources: list[str]
    """Empty for a link that only curators assert."""


class TermDetails(Struct, frozen=True, kw_only=True):
    """The names and links of one term."""

    term: TermSummary
    synonyms: list[str]
    xrefs: list[str]
    replaced_by: list[TermSummary]
    outgoing: list[TermLink]
    incoming: list[TermLink]
    unlisted: int
    """The number of links omitted from `outgoing` and `incoming`."""
    pending: int
    """The number of pending candidates with this term as head or tail."""
    exact_synonyms: list[str] = []
    """Those of `synonyms` that `ReviewSession.edit_term` replaces."""


class ProposedLink(Struct, frozen=True, kw_only=True):
    """A predicted link for a term that the graph lacks."""

    relation: str
    tail: TermSummary
    probability: float | None
    model: str


class HistoryEntry(Struct, frozen=True, kw_only=True):
    """The current decision on one link. A new term has no relation or tail."""

    head: TermSummary
    relation: str | None
    tail: TermSummary | None
    status: str
    curator: str
    time: str
    comment: str | None
    batch: str | None
    flag: str | None
    verdict: str | None = None
    """In a `SavedBatch`, the status of the decision that was recorded, undone or redone."""
    is_own: bool = False
    together: int = 1
    """The number of active decisions in `batch`. An undo reverts all of them."""
    opinions: list[CuratorOpinion] = []
    """Each curator's opinion, if the link is disputed."""


class SavedBatch(Struct, frozen=True, kw_only=True):
    """The decisions that one call recorded or undid."""

    batch: str | None
    """None if the decisions were not stored, because of their `SaveMode`."""
    entries: list[HistoryEntry]
    warnings: list[str] = []


class DecisionHistory(Struct, frozen=True, kw_only=True):
    """The active decisions of all curators."""

    entries: list[HistoryEntry]
    """Sorted by time, latest first."""
    counts: dict[str, int]
    """The number of decisions by status, and the number that are `flagged`."""


class PatchChoices(Struct, frozen=True, kw_only=True):
    """The valid `format` and `ontology` arguments of `ReviewSession.patch`."""

    formats: dict[str, str]
    """The description of each format, by name."""
    ontologies: list[str]


class SessionOverview(Struct, frozen=True, kw_only=True):
    """The data that every view of the page needs."""

    edition: str
    curator: str
    relations: dict[str, str]
    """The label of each relation that can be curated."""
    upward: str | None
    """The relation from a term to its parent."""
    models: list[str]
    predicting_models: list[str]
    predicted_relations: list[str]
    disputed: int
    undo_batch: str | None
    redo_batch: str | None
    """The batches that `undo` and `redo` choose by default, or None if there is none."""
