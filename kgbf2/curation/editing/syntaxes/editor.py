"""The interface of the editors, and the conventions that all syntaxes share."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol, TypeVar

import polars as pl

from kgbf2.curation.editing.text_edits import TextEdit
from kgbf2.curation.editing.text_file import TextFile
from kgbf2.curation.patches.contents import LinkEdit, PatchContents, PatchTerm, Provenance, SynonymEdit
from kgbf2.graph.curies import normalize_entity_ids, normalize_relation_ids
from kgbf2.graph.source_graph import SourceGraph
from kgbf2.reading.loader import IngestOptions

NOT_FOUND_REASON = "The file states it indirectly, such as inside a larger axiom. Remove it manually."
_MIN_SORTED_FRACTION = 0.9
_Value = TypeVar("_Value", bound=Hashable)


@dataclass(frozen=True)
class EditorInput:
    """A file, the `options` with which it is read, and the `graph` that results."""

    content: TextFile
    options: IngestOptions
    graph: SourceGraph
    language: str | None
    """The language tag of the file's labels."""
    decided_ids: pl.Series
    """The heads and the tails of all decisions, which include the terms of every change."""

    def map_entity_ids(self, names: Collection[str]) -> dict[str, str]:
        """Map each of `names`, an id or an IRI as the file has it, to its id in the graph."""
        ids = normalize_entity_ids(pl.Series(list(names), dtype=pl.String), self.options.prefix)
        return dict(zip(names, ids, strict=True))

    @staticmethod
    def map_relation_ids(names: Collection[str]) -> dict[str, str]:
        """Like `map_entity_ids`, for relations."""
        return dict(zip(names, normalize_relation_ids(pl.Series(list(names), dtype=pl.String)), strict=True))


@dataclass(frozen=True)
class FileChanges:
    """The changes to write to a file."""

    contents: PatchContents
    reciprocals: list[LinkEdit]
    """The inverse forms of added links, where the file states both. They get no provenance."""
    templates: dict[str, str]
    """For the id of a new term, the existing term whose type, scheme and namespace it gets."""
    has_provenance: bool


class FileEditor(Protocol):
    """Edits a file in one syntax. Each `check_` method returns why a change is impossible, or None."""

    @property
    def ids(self) -> Collection[str]:
        """Every id that the file mentions, which a new term must not get."""
        ...

    def check_term(self, term: PatchTerm) -> str | None: ...

    def check_link(self, edit: LinkEdit) -> str | None: ...

    def check_synonym(self, edit: SynonymEdit) -> str | None: ...

    def has_link(self, edit: LinkEdit) -> bool:
        """Return whether the file states the link of `edit`, even in a form that gives no fact."""
        ...

    def build_edits(self, changes: FileChanges) -> list[TextEdit]:
        """Return the text edits for `changes`, all of which passed their checks."""
        ...


def find_mode(values: Iterable[_Value], default: _Value) -> _Value:
    """Return the most frequent of `values`, or `default` if there are none."""
    return next((value for value, _ in Counter(values).most_common(1)), default)


def is_sorted(keys: Sequence[str]) -> bool:
    """Return whether nearly all `keys` are in ascending order."""
    return sum(first <= second for first, second in pairwise(keys)) >= _MIN_SORTED_FRACTION * (len(keys) - 1)


def find_predecessors(keys: Sequence[str], new_keys: Iterable[str]) -> dict[str, int]:
    """Map each of `new_keys` to the index in `keys` that it follows: in order if they are sorted, else last.

    A key that sorts before all others gets the index -1.

    >>> find_predecessors(["a", "c"], ["b"]), find_predecessors(["c", "a"], ["b"])
    ({'b': 0}, {'b': 1})
    """
    if not is_sorted(keys):
        return dict.fromkeys(new_keys, len(keys) - 1)
    return {
        new_key: max(((key, index) for index, key in enumerate(keys) if key <= new_key), default=("", -1))[1]
        for new_key in new_keys
    }


def format_timestamp(provenance: Provenance) -> str:
    """Return the time of the decision in UTC with whole seconds, as Protégé writes it."""
    return f"{provenance.time[:19]}Z"


def list_curators(provenance: Provenance) -> list[str]:
    """Return each curator's ORCID as an IRI, or else their name."""
    return [*(f"https://orcid.org/{orcid}" for orcid in provenance.orcids), *provenance.names]
