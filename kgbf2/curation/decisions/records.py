"""The input and result types of decisions, and curator identity. `--json` prints the same fields."""

import getpass
import hashlib
import os
import re

from msgspec import Struct

from kgbf2.errors import UsageError

STATUS_BY_VERDICT = {"accept": "accepted", "reject": "rejected", "unsure": "unsure", "remove": "removed"}
MOVE_VERDICT = "move"
"""Accepts a link, and removes the links to the parents that it makes redundant."""
_ORCID_PATTERN = re.compile(
    r"(?:(?:https?://)?(?:www\.)?orcid\.org/|orcid:)?((?:\d{4}-){3}\d{3}[\dX])", re.IGNORECASE
)


class Verdict(Struct, frozen=True):
    """A curator's verdict on one link. Entities and the relation are identified by id or by label."""

    head: str
    relation: str
    tail: str
    verdict: str
    """`accept`, `move`, `reject`, `unsure` or `remove`."""
    model: str | None = None
    """Defaults to the model that predicted the link with the highest probability, if any."""
    comment: str | None = None
    """None keeps the comment of the curator's verdict that this one replaces, and "" deletes it."""
    to_relation: str | None = None
    to_tail: str | None = None
    """With `reject` or `remove`, a correction: the link with `to_relation` and `to_tail` is accepted."""


class NewTerm(Struct, frozen=True):
    """A term that a curator adds to the graph."""

    label: str
    description: str | None = None
    id: str | None = None
    """Defaults to `make_provisional_id(label)`, with a suffix if another term has that id. The id of a new
    term with the same label updates that term."""
    comment: str | None = None
    homonym: bool = False
    """Add the term even if another term has the same name or definition."""


class TermEdit(Struct, frozen=True):
    """Changes to a new term that no release has yet. A field that is None stays unchanged."""

    term: str
    """The id or the label of the new term."""
    label: str | None = None
    description: str | None = None
    """An empty string deletes the definition."""
    synonyms: list[str] | None = None
    """All exact synonyms that the term is to have."""
    comment: str | None = None
    homonym: bool = False
    """Change the term even if another term has the new label or definition."""


class RecordedDecision(Struct, frozen=True, kw_only=True):
    """One row of the decision log. `relation` and `tail` are None for a new term."""

    head: str
    relation: str | None
    tail: str | None
    status: str
    """The verdict of this curator, or `undone`, `redone` or `retracted`."""
    verdict: str
    """The status of the decision that was undone or redone. For any other row, it equals `status`."""
    curator: str
    time: str
    model: str | None
    comment: str | None
    batch: str
    state: str
    """The combined verdict of all curators on the link: a status, `disputed` or `pending`."""
    flag: str | None
    """Why the decision needs a curator's attention, if it does."""
    moved_from: list[str] = []
    """For an accepted link, the tails of its head's links that the same batch removed."""
    retracted: list[str] = []
    """The tails of the head's links that the same batch retracted, such as an earlier correction."""
    head_label: str | None = None
    tail_label: str | None = None
    moved_from_labels: list[str] = []
    retracted_labels: list[str] = []
    """With the three above: the label of each id, or the id itself if it has none."""


class RecordedBatch(Struct, frozen=True, kw_only=True):
    """Decisions that were recorded atomically. `batch` is the id to pass to `undo`."""

    batch: str
    curator: str
    time: str
    decisions: list[RecordedDecision]

    @property
    def disputed(self) -> list[RecordedDecision]:
        """The decisions that conflict with another curator's."""
        return [decision for decision in self.decisions if decision.state == "disputed"]


class SheetImportResult(Struct, frozen=True, kw_only=True):
    """The counts from reading a spreadsheet of verdicts."""

    batch: str | None
    """None if the spreadsheet had no new verdict."""
    recorded: dict[str, int]
    """The number of recorded verdicts per status."""
    unchanged: int
    """The number of verdicts that the same curator had already recorded."""
    superseded: int = 0
    """The number of verdicts that were skipped, because they were recorded earlier and changed since."""
    blank: int
    disputed: int
    flagged: int


def make_provisional_id(label: str) -> str:
    """Hash `label` into a provisional id, so that two curators who add the same term get the same id.

    >>> make_provisional_id("Bass  flute") == make_provisional_id("bass_flute")
    True
    """
    # Imported here because the CLI imports this module at start-up, and these import Polars.
    from kgbf2.graph.normalization import normalize_provisional_label
    from kgbf2.graph.schema import PROVISIONAL_PREFIX

    return PROVISIONAL_PREFIX + hashlib.sha256(normalize_provisional_label(label).encode()).hexdigest()[:8]


def parse_orcid(curator: str) -> str | None:
    """Return the bare ORCID in `curator`, or None if `curator` is not an ORCID.

    >>> parse_orcid("https://orcid.org/0000-0000-0000-001x"), parse_orcid("editor")
    ('0000-0000-0000-001X', None)
    """
    match = _ORCID_PATTERN.fullmatch(curator.strip())
    return match[1].upper() if match else None


def normalize_curator(curator: str) -> str:
    """Return a comparison key for `curator` that ignores case, whitespace and the ORCID's notation."""
    return parse_orcid(curator) or " ".join(curator.casefold().split())


def resolve_curator(curator: str | None) -> str:
    """Return `curator`, or else the environment variable `KGBF2_CURATOR`, or else the login name."""
    try:
        return (curator or os.environ.get("KGBF2_CURATOR", "")).strip() or getpass.getuser()
    except (KeyError, OSError):  # In a container, the user id may have no login name.
        raise UsageError("The current user has no login name. Set --curator or KGBF2_CURATOR.") from None
