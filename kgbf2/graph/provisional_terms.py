"""Match the terms that curators created to the entities of the sources."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from kgbf2.graph.events import EXPORTED, RELEASED
from kgbf2.graph.normalization import normalize_provisional_label
from kgbf2.graph.schema import SAME_AS
from kgbf2.graph.source_graph import SourceGraph, remap_entity_ids


class AcceptedTerm(NamedTuple):
    """The active decision that creates a term."""

    id: str
    label: str
    description: str | None
    curators: list[str]


@dataclass(frozen=True)
class ProvisionalTerms:
    """The current state of the terms that curators created."""

    accepted: list[AcceptedTerm] = field(default_factory=list)
    adopted: dict[str, str] = field(default_factory=dict)
    """A mapping from a term's id to the id that a release gave it, even if a later release deleted that."""
    problems: dict[str, str] = field(default_factory=dict)
    """A mapping from an id to the reason why decisions about it cannot be applied."""
    releases: set[tuple[str, str, str]] = field(default_factory=set)
    """The term, its permanent id and the source of each `released` event that is in effect."""
    exported_ids: dict[str, list[str]] = field(default_factory=dict)
    """The ids that patches assigned to each term, oldest first."""
    retired_ids: set[str] = field(default_factory=set)
    """The permanent ids that a current source has given to a term in any release."""

    @property
    def provisional(self) -> set[str]:
        """The ids of the accepted terms that no release has adopted."""
        return {term.id for term in self.accepted} - self.adopted.keys()


def resolve_provisional_terms(
    source_graph: SourceGraph, verdicts: pl.DataFrame, events: pl.DataFrame, term_ids: pl.Series
) -> ProvisionalTerms:
    """Classify the `term_ids` of a decision log.

    `verdicts` are the log's combined decisions on these terms and their links, with the ids as recorded, and
    `events` are its events about terms.
    """
    id_mapping = source_graph.id_mapping
    is_term = pl.col("relation").is_null()
    terms = verdicts.filter(is_term, status="accepted").rename({"head": "id"})
    accepted = [AcceptedTerm(*row) for row in terms.select(AcceptedTerm._fields).iter_rows()]
    withdrawn_ids = set(term_ids.filter(~id_mapping.contains_ids(term_ids))) - set(terms["id"])
    problems = {id: f"The new term {id} was withdrawn or is disputed." for id in withdrawn_ids}

    events = events.sort("time", maintain_order=True)
    exports = events.filter(status=EXPORTED).group_by("head").agg("tail")
    exported_ids: dict[str, list[str]] = dict(exports.iter_rows())
    releases = events.filter(status=RELEASED)
    releases = releases.with_columns(
        exists=id_mapping.contains_ids(releases["tail"].replace(id_mapping.replacements))
    )
    # An id that disappeared together with its source was not deleted by that source's editors.
    releases = releases.filter(pl.col("exists") | pl.col("curator").is_in(list(source_graph.sources)))
    retired_ids = set(releases["tail"])
    # Adding a term again after its release starts a new history.
    releases = releases.join(terms.select(head="id", created="time"), "head", maintain_order="left")
    releases = releases.filter(pl.col("time") >= pl.col("created"))
    adopted = {id: id for id in terms["id"].filter(id_mapping.contains_ids(terms["id"]))}
    adopted |= dict(releases.select("head", "tail").iter_rows())
    problems |= {
        id: f"{source} had the new term {id}, and has since deleted it. Undo it, or add it again."
        for id, source in releases.remove("exists").select("tail", "curator").iter_rows()
    }

    pending = terms.filter(~pl.col("id").is_in(list(adopted)))
    matcher = _TermMatcher(source_graph, verdicts.filter(~is_term), accepted, exported_ids, dict(adopted))
    for term, (ids, is_certain) in matcher.find_candidates(pending).items():
        if is_certain:
            adopted[term] = ids[0]
        else:
            candidates = ids[0] if len(ids) == 1 else f"any of {', '.join(ids)}"
            problems[term] = (
                f"The new term {term} may now be {candidates}. "
                f"Decide with: kgbf2 decide {term} {SAME_AS} {ids[0]} accept (or reject)"
            )
    release_rows = set(releases.select("head", "tail", "curator").iter_rows())
    return ProvisionalTerms(accepted, adopted, problems, release_rows, exported_ids, retired_ids)


class _TermMatcher:
    """Finds the entities that a release may have created from a pending term.

    `link_verdicts` are the verdicts on the links of the `accepted` terms, and `adopted` are the terms whose
    permanent id is already known.
    """

    def __init__(
        self,
        source_graph: SourceGraph,
        link_verdicts: pl.DataFrame,
        accepted: list[AcceptedTerm],
        exported_ids: dict[str, list[str]],
        adopted: dict[str, str],
    ) -> None:
        self._source_graph = source_graph
        self._replacements = source_graph.id_mapping.replacements
        self._exported_ids = exported_ids
        self._adopted = adopted
        verdicts = remap_entity_ids(link_verdicts, adopted, self._replacements)
        self._links = verdicts.filter(status="accepted")
        self._identity_statuses = {
            frozenset(pair): status
            for *pair, status in verdicts.filter(relation=SAME_AS)["head", "tail", "status"].iter_rows()
        }
        self._labels = {term.id: normalize_provisional_label(term.label or term.id) for term in accepted}
        ids_by_label = defaultdict(set)
        for id, label in self._labels.items():
            ids_by_label[label].add(id)
        self._homonyms = {id: ids - {id} for ids in ids_by_label.values() for id in ids}

    def find_candidates(self, terms: pl.DataFrame) -> dict[str, tuple[list[str], bool]]:
        """Map each of `terms` that has candidates to their ids, and to whether the first is certain."""
        name_matches = self._find_name_matches(terms) if len(terms) else {}
        id_matches = self._find_exported_id_matches(terms["id"])
        results = {}
        for term in terms["id"]:
            candidates = name_matches.get(term, set()) | id_matches.get(term, set())
            statuses = {id: self._identity_statuses.get(frozenset((term, id))) for id in sorted(candidates)}
            homonyms = self._homonyms[term]
            homonym_ids = {
                id
                for homonym in homonyms
                for id in (self._adopted.get(homonym), *self._exported_ids.get(homonym, ()))
            }
            own_ids = set(self._exported_ids.get(term, ()))
            ids = [
                id
                for id, status in statuses.items()
                if status not in ("rejected", "removed") and id not in homonym_ids - own_ids
            ]
            # In a table without labels, the id is the name.
            named_ids = [
                id
                for id in ids
                if id in name_matches.get(term, ()) or normalize_provisional_label(id) == self._labels[term]
            ]
            certain_ids = (
                [id for id in ids if statuses[id] == "accepted"]
                or [id for id in named_ids if id in own_ids]
                or (named_ids if homonyms <= self._adopted.keys() else [])
            )
            if ids:
                results[term] = (certain_ids, True) if len(certain_ids) == 1 else (ids, False)
        return results

    def _find_name_matches(self, terms: pl.DataFrame) -> dict[str, set[str]]:
        """Return the entities with a term's label or definition that a source it is linked to has gained."""
        replacements = self._replacements
        preexisting_matches = {
            term: {replacements.get(id, id) for id in ids}
            for term, ids in terms["id", "namesakes"].iter_rows()
        }
        rows = self._source_graph.id_mapping.find_name_matches(terms)
        linked_sources = self._find_linked_sources(rows["term"]) if len(rows) else {}
        matches = defaultdict(set)
        for term, id, source in rows.iter_rows():
            id = replacements.get(id, id)
            if id not in preexisting_matches[term] and source in linked_sources.get(term, (source,)):
                matches[term].add(id)
        return matches

    def _find_linked_sources(self, terms: pl.Series) -> dict[str, list[str]]:
        """Map each of `terms` to the sources of the entities to which an accepted decision links it."""
        links = self._links
        pairs = pl.concat([links.select(term="head", id="tail"), links.select(term="tail", id="head")])
        pairs = pairs.filter(pl.col("term").is_in(terms.implode()))
        sources = self._source_graph.id_mapping.get_sources(pairs["id"])
        return dict(pairs.join(sources, "id").group_by("term").agg("source").iter_rows())

    def _find_exported_id_matches(self, terms: pl.Series) -> dict[str, set[str]]:
        """Return the entities that have the id that a patch gave a term, and also one of its links.

        Editors may have renamed the term before releasing it, or used the id for a sibling.
        """
        pairs = pl.DataFrame(
            [(term, id) for term in terms for id in self._exported_ids.get(term, ())],
            dict.fromkeys(("term", "id"), pl.String),
            orient="row",
        )
        pairs = pairs.filter(self._source_graph.id_mapping.contains_ids(pairs["id"]))
        if pairs.is_empty():
            return {}
        links = pl.concat(
            pairs.join(self._links, left_on="term", right_on=side, coalesce=False).with_columns(
                pl.col("id").alias(side)
            )
            for side in ("head", "tail")
        )
        links = remap_entity_ids(links, {term: ids[-1] for term, ids in self._exported_ids.items()})
        matches = links.filter(self._source_graph.contains_triples(links)).group_by("term").agg("id")
        return {term: set(ids) for term, ids in matches.iter_rows()}
