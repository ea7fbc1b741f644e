"""The errors that a user can cause or correct. Each message states the cause and then the remedy."""

from collections.abc import Iterable
from os import PathLike

_MAX_CHOICES_BESIDE_MATCHES = 20
_MAX_LISTED_CHOICES = 60
_MAX_ENUMERABLE_NAMES = 1000
"""With more names than this, such as a graph's entities, a sample of them would not help."""


class Kgbf2Error(Exception):
    """The base class of all expected errors. The CLI prints these without a traceback."""


class UsageError(Kgbf2Error):
    """An argument, or a combination of arguments, is invalid."""


class InputError(Kgbf2Error):
    """An input file is missing, malformed or beyond a limit.

    >>> print(InputError("edges.tsv", "the tail is empty", "Fill it in.", line=3))
    edges.tsv, line 3: the tail is empty. Fill it in.
    """

    def __init__(self, path: str | PathLike[str], problem: str, remedy: str, line: int | None = None) -> None:
        super().__init__(path, problem, remedy, line)
        self.path, self.problem, self.remedy, self.line = path, problem, remedy, line

    def __str__(self) -> str:
        location = f"{self.path}" if self.line is None else f"{self.path}, line {self.line}"
        return f"{location}: {self.problem.rstrip('.')}. {self.remedy}"


class UnknownNameError(Kgbf2Error):
    """No entity, relation, source, model or format has this name."""

    @classmethod
    def among(cls, kind: str, name: str, known: Iterable[str]) -> "UnknownNameError":
        """Return the error for the `kind` called `name`, with suggestions from the `known` names.

        >>> print(UnknownNameError.among("relation", "hypernim", ["hypernym", "cause"]))
        There is no relation 'hypernim'. Did you mean 'hypernym'? Choose from 'hypernym', 'cause'.
        """
        return cls(f"There is no {kind} {name!r}. {suggest(name, known)}")

    def at(self, path: str | PathLike[str], line: int) -> InputError:
        """Return this error as an `InputError` for `line` of the file `path`."""
        problem, _, remedy = str(self).partition(". ")
        return InputError(path, problem[0].lower() + problem[1:], remedy, line)


class StoreError(Kgbf2Error):
    """The workspace or the Neo4j server cannot be used."""


class QueryError(Kgbf2Error):
    """A Cypher query is invalid, or is not read-only."""


class ModelError(Kgbf2Error):
    """A model cannot be trained, loaded or applied."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return the `known` names most similar to `name`, and the valid choices if they are few, as text."""
    from rapidfuzz import fuzz, process

    names = list(dict.fromkeys(known))
    matches = process.extract(
        name, names, scorer=fuzz.ratio, processor=str.casefold, limit=3, score_cutoff=60
    )
    choices = ", ".join(map(repr, names[:_MAX_LISTED_CHOICES]))
    if matches:
        question = f"Did you mean {' or '.join(repr(match) for match, _, _ in matches)}?"
        has_few_others = len(matches) < len(names) <= _MAX_CHOICES_BESIDE_MATCHES
        return f"{question} Choose from {choices}." if has_few_others else question
    if not names:
        return "There are none yet."
    if len(names) > _MAX_ENUMERABLE_NAMES:
        return "Check its spelling."
    omitted_count = len(names) - _MAX_LISTED_CHOICES
    return f"Choose from {choices}" + (f" and {omitted_count} more." if omitted_count > 0 else ".")
