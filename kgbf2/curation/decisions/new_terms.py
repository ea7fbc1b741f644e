"""Validates new terms against the sources and the earlier new terms, and chooses their ids."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import polars as pl

from kgbf2.curation.decisions.records import NewTerm, TermEdit, make_provisional_id, normalize_curator
from kgbf2.errors import UnknownNameError, UsageError
from kgbf2.graph.curies import normalize_entity_ids
from kgbf2.graph.normalization import normalize_provisional_label
from kgbf2.graph.provisional_terms import AcceptedTerm
from kgbf2.graph.resolution import IS_TERM, ResolvedDecisions
from kgbf2.graph.schema import DECISIONS

_TERM_SCHEMA = pl.Schema(dict.fromkeys(("id", "label", "description"), pl.String))


class DuplicateTermError(UsageError):
    """The terms `term_ids` already have the label or the definition of a new term."""

    def __init__(self, message: str, term_ids: list[str]) -> None:
        super().__init__(message)
        self.term_ids = term_ids


def build_term_rows(terms: Sequence[NewTerm], resolution: ResolvedDecisions, curator: str) -> pl.DataFrame:
    """Convert the `terms` of `curator` to `DECISIONS` rows. Raise `UsageError` if one exists already."""
    if not terms:
        return DECISIONS.create_empty().collect()
    builder = _TermRowBuilder(resolution, curator)
    return pl.DataFrame([builder.build_row(term) for term in terms], DECISIONS.schema)


def build_edit_row(edit: TermEdit, resolution: ResolvedDecisions, curator: str) -> pl.DataFrame:
    """Return the `DECISIONS` row that gives a new term the label and the definition of `edit`."""
    row = _TermRowBuilder(resolution, curator).build_edit_row(find_new_term(edit.term, resolution), edit)
    return pl.DataFrame([row], DECISIONS.schema)


def find_new_term(name: str, resolution: ResolvedDecisions) -> AcceptedTerm:
    """Return the new term with the id or label `name`. Raise `UsageError` unless it is unreleased."""
    accepted, adopted = resolution.terms.accepted, resolution.terms.adopted
    matches = [term for term in accepted if term.id == name.strip()]
    matches = matches or [term for term in accepted if _has_label(term, name)]
    if not matches:
        labels = [term.label for term in accepted if term.id not in adopted]
        raise UnknownNameError.among("new term", name, labels)
    unreleased = [term for term in matches if term.id not in adopted]
    if not unreleased:
        raise UsageError(f"{name!r} was released as {adopted[matches[0].id]}. Change it in the ontology.")
    if len(unreleased) > 1:
        ids = ", ".join(term.id for term in unreleased)
        raise UsageError(f"{name!r} names {len(unreleased)} new terms. Give the id of one: {ids}")
    return unreleased[0]


def map_default_ids(terms: Sequence[NewTerm], term_rows: pl.DataFrame) -> dict[str, str]:
    """Map the `make_provisional_id` of each of `terms`, which its batch may use, to its id in `term_rows`."""
    ids: dict[str, str] = {}
    for term, id in zip(terms, term_rows["head"], strict=True):
        ids.setdefault(make_provisional_id(term.label), id)
    return ids


class _TermRowBuilder:
    """Builds the rows of one batch, in which each term is also checked against the ones before it."""

    def __init__(self, resolution: ResolvedDecisions, curator: str) -> None:
        self._id_mapping = resolution.source_graph.id_mapping
        self._terms = resolution.terms
        self._curator = curator
        self._logged_ids = set(resolution.log.filter(IS_TERM)["head"])
        self._pending: dict[str, AcceptedTerm] = {}
        self._pending_ids_by_text: dict[str, set[str]] = defaultdict(set)
        self._deleted: dict[str, AcceptedTerm] = {}
        """The terms that one release adopted and a later one deleted."""
        self._released_ids: set[str] = set()
        for term in self._terms.accepted:
            if term.id not in self._terms.adopted:
                self._add_pending_term(term)
            elif self._terms.adopted[term.id] in self._terms.problems:
                self._deleted[term.id] = term
            else:
                self._released_ids.add(term.id)

    def build_row(self, term: NewTerm) -> dict[str, object]:
        label, description = _clean_label(term.label), (term.description or "").strip() or None
        if requested_id := (term.id or "").strip():
            term_id = self._validate_id(requested_id, label)
        else:
            term_id = self._choose_id(label, description, is_homonym=term.homonym)

        source_ids = self._find_source_matches(term_id, label, description)
        previous = self._pending.get(term_id) or self._deleted.pop(term_id, None)
        if not (term.homonym or (requested_id and previous)):
            self._reject_duplicates(term_id, label, description, source_ids)
        if previous and not description:
            description = previous.description
        return self._register_term(term_id, label, description, term.comment, source_ids)

    def build_edit_row(self, term: AcceptedTerm, edit: TermEdit) -> dict[str, object]:
        label = term.label if edit.label is None else _clean_label(edit.label)
        description = term.description if edit.description is None else edit.description.strip() or None
        if not edit.homonym:
            # A text that is unchanged was checked, or declared a homonym, when the term got it.
            new_label = None if _has_label(term, label) else label
            new_description = None if description == term.description else description
            source_ids = self._find_source_matches(term.id, new_label, new_description)
            self._reject_duplicates(term.id, new_label, new_description, source_ids)
        source_ids = self._find_source_matches(term.id, label, description)
        return self._register_term(term.id, label, description, edit.comment, source_ids)

    def _register_term(
        self, term_id: str, label: str, description: str | None, comment: str | None, source_ids: list[str]
    ) -> dict[str, object]:
        """Add the term to the pending ones, and return its row. `source_ids` have its label or definition."""
        self._add_pending_term(AcceptedTerm(term_id, label, description, [self._curator]))
        self._logged_ids.add(term_id)
        return {
            "head": term_id,
            "status": "accepted",
            "curator": self._curator,
            "comment": comment,
            "label": label,
            "description": description,
            "namesakes": source_ids,
        }

    def _find_source_matches(self, term_id: str, label: str | None, description: str | None) -> list[str]:
        texts = pl.DataFrame([(term_id, label, description)], _TERM_SCHEMA, orient="row")
        return self._id_mapping.find_name_matches(texts)["id"].unique(maintain_order=True).to_list()

    def _validate_id(self, requested_id: str, label: str) -> str:
        """Return the normalized `requested_id`, which must be unused or name a pending term with `label`."""
        ids = normalize_entity_ids(pl.Series([requested_id]))
        term_id: str = ids.item()
        if (
            self._id_mapping.contains_ids(ids)[0]
            or term_id in self._id_mapping.replacements
            or term_id in self._released_ids
            or (term_id in self._pending and not _has_label(self._pending[term_id], label))
        ):
            raise UsageError(f"The id {term_id} is already in use. Omit the id to get a provisional one.")
        return term_id

    def _choose_id(self, label: str, description: str | None, *, is_homonym: bool) -> str:
        """Return an unused provisional id, or the id of the term that the curator is adding again."""
        default_id = make_provisional_id(label)
        if not is_homonym:
            for term in self._deleted.values():
                if _has_label(term, label):
                    return term.id
            other = self._pending.get(default_id)  # It may have been renamed.
            if other and _has_label(other, label) and self._is_concurring(other, description):
                return default_id
        if not any(default_id in ids for ids in (self._pending, self._deleted, self._released_ids)):
            return default_id
        numbered_ids = (f"{default_id}-{number}" for number in count(2))
        return next(id for id in numbered_ids if id not in self._logged_ids)

    def _is_concurring(self, other: AcceptedTerm, description: str | None) -> bool:
        """Return whether only other curators have added `other`, with no definition but `description`."""
        is_own = normalize_curator(self._curator) in map(normalize_curator, other.curators)
        return not is_own and (other.description == description or None in (other.description, description))

    def _reject_duplicates(
        self, term_id: str, label: str | None, description: str | None, source_ids: list[str]
    ) -> None:
        problem = (
            f"already has the name or definition of {label or description!r}. "
            "Use that term, or add the new one as a homonym."
        )
        if active_ids := [id for id in source_ids if id not in self._id_mapping.obsolete_ids]:
            raise DuplicateTermError(f"{', '.join(active_ids[:5])} {problem}", active_ids)
        pending_ids = sorted(
            {id for key in _get_text_keys(label, description) for id in self._pending_ids_by_text[key]}
            - {term_id}
        )
        if pending_ids:
            raise DuplicateTermError(
                f"The new term {', '.join(pending_ids[:5])} {problem} "
                f"To change it, run: kgbf2 edit-term {pending_ids[0]}",
                pending_ids,
            )

    def _add_pending_term(self, term: AcceptedTerm) -> None:
        self._pending[term.id] = term
        for key in _get_text_keys(term.label, term.description):
            self._pending_ids_by_text[key].add(term.id)


def _clean_label(label: str) -> str:
    if not label.strip():
        raise UsageError(f"The label of a new term must not be blank, got {label!r}.")
    return " ".join(label.split())


def _get_text_keys(label: str | None, description: str | None) -> list[str]:
    return [normalize_provisional_label(text).rstrip(".") for text in (label, description) if text]


def _has_label(term: AcceptedTerm, label: str) -> bool:
    return normalize_provisional_label(term.label) == normalize_provisional_label(label)
