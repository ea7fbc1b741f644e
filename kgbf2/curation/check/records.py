"""The result types of `check`. `--json` prints the same fields."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from kgbf2.errors import UnknownNameError

SEVERITIES = ("error", "warning", "advice")
ERROR, WARNING, ADVICE = SEVERITIES
TITLES_BY_KIND = {
    "cycle": "Cycles",
    "unsatisfiable": "Unsatisfiable classes",
    "equivalent": "Classes that became equivalent",
    "duplicate": "Duplicates",
    "obsolete": "Links of obsolete terms",
    "undefined": "Links to undefined terms",
    "orphan": "Orphans",
    "deleted": "Deleted terms",
    "related": "Concepts related to their ancestors",
    "redundant": "Redundant links",
    "implausible": "Implausible links",
    "parent": "Likelier parents",
}
ADVICE_KINDS = ("implausible", "parent")
_NEVER = "never"


class CheckFinding(Struct, frozen=True, kw_only=True):
    """A problem that the new version has and the base version lacks."""

    severity: str
    kind: str
    head: str
    head_label: str
    relation: str | None = None
    """None if the finding is about the term `head`, or about the pair of `head` and `tail`."""
    tail: str | None = None
    tail_label: str | None = None
    reason: str
    suggestion: str | None = None
    """The id of a term to use instead of `tail`."""
    affected: list[str] = []
    """The classes that are unsatisfiable only because they depend on `head`."""


class CheckReport(Struct, frozen=True, kw_only=True):
    """The findings of one check, most severe first, and the size of the change."""

    base: str
    new: str
    passed: bool
    """Whether no finding matches `fail_on`."""
    counts: dict[str, int]
    """The number of findings of each severity."""
    terms_added: int
    terms_retired: int
    """The number of terms that were made obsolete, merged or deleted."""
    links_added: int
    links_removed: int
    notes: list[str]
    """What was not checked, and why."""
    findings: list[CheckFinding]


def parse_fail_on(fail_on: str | Sequence[str]) -> frozenset[str]:
    """Return the severities and kinds that fail a check. A severity includes the more severe ones.

    >>> sorted(parse_fail_on("warning")), sorted(parse_fail_on(["cycle, orphan"])), parse_fail_on("never")
    (['error', 'warning'], ['cycle', 'orphan'], frozenset())
    """
    values: Iterable[str] = [fail_on] if isinstance(fail_on, str) else fail_on
    selected = set[str]()
    for name in (part.strip().lower() for value in values for part in value.split(",")):
        if name in SEVERITIES:
            selected.update(SEVERITIES[: SEVERITIES.index(name) + 1])
        elif name in TITLES_BY_KIND:
            selected.add(name)
        elif name != _NEVER:
            raise UnknownNameError.among("severity or kind", name, [*SEVERITIES, _NEVER, *TITLES_BY_KIND])
    return frozenset(selected)
