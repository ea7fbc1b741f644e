"""The patch formats and the result types of a patch export. `--json` prints the same fields."""

from typing import Literal, NamedTuple

from msgspec import Struct

from kgbf2.errors import UsageError
from kgbf2.results import ExportResult

ChangeAction = Literal["add", "remove", "create"]
_MAX_REPORTED_PROBLEMS = 10


class PatchFormat(NamedTuple):
    summary: str
    suffix: str
    media_type: str


PATCH_FORMATS = {
    "kgcl": PatchFormat("KGCL commands, for OAK", ".kgcl", "text/plain"),
    "robot": PatchFormat("A ROBOT template", ".tsv", "text/tab-separated-values"),
    "turtle": PatchFormat("OWL axioms in Turtle", ".ttl", "text/turtle"),
    "owl": PatchFormat("OWL axioms in RDF/XML", ".owl", "application/rdf+xml"),
    "sssom": PatchFormat("SSSOM mappings", ".sssom.tsv", "text/tab-separated-values"),
    "oaei": PatchFormat("Mappings in the OAEI Alignment format", ".rdf", "application/rdf+xml"),
    "csv": PatchFormat("Every change, for a spreadsheet", ".csv", "text/csv"),
}


class OmittedChange(Struct, frozen=True, kw_only=True):
    """A change that the patch omits. `relation` and `tail` are None for a new term.

    For a synonym, `head` is its text.
    """

    action: ChangeAction
    head: str
    relation: str | None
    tail: str | None
    reason: str


class PatchProblem(Struct, frozen=True, kw_only=True):
    """A cycle or a disjointness violation that applying the patch would introduce."""

    kind: Literal["cycle", "disjoint"]
    message: str
    terms: list[str]
    changes: list[tuple[str, str, str]]
    """The accepted links that cause the problem."""


class ExportedPatch(ExportResult, frozen=True, kw_only=True):
    """The summary of a patch. `facts` is the sum of `additions` and `removals`."""

    ontology: str | None
    additions: int
    removals: int
    new_terms: dict[str, str]
    """Maps the provisional id of each new term to its id in the patch."""
    synonyms: int = 0
    """The number of synonyms that the patch adds or removes."""
    left_out: list[OmittedChange]
    problems: list[PatchProblem]
    warnings: list[str]


class Patch(ExportedPatch, frozen=True, kw_only=True):
    """The summary of a patch together with its serialized `text`."""

    text: str
    filename: str
    media_type: str


def require_consistency(problems: list[PatchProblem], *, force: bool) -> None:
    """Raise a `UsageError` that lists `problems`, unless there are none or `force` is set."""
    if problems and not force:
        messages = [problem.message for problem in problems]
        if omitted := messages[_MAX_REPORTED_PROBLEMS:]:
            messages[_MAX_REPORTED_PROBLEMS:] = [f"There are {len(omitted):,} more."]
        remedy = "Reject one link of each with `kgbf2 decide`, or write the changes as they are with --force."
        raise UsageError("\n  ".join(["The accepted changes are inconsistent.", *messages]) + f"\n{remedy}")
