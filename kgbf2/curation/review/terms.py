"""Term lookup and search for the review page: the source graph, overlaid with the current decisions."""

import re
from collections.abc import Iterable
from typing import Any

import polars as pl
from rapidfuzz import fuzz, process

from kgbf2.curation.decisions.session import DecisionSession
from kgbf2.curation.review.results import SearchMatch, TermDetails, TermLink, TermSummary
from kgbf2.errors import UnknownNameError
from kgbf2.graph.curies import normalize_entity_ids
from kgbf2.graph.normalization import normalize_search_text
from kgbf2.graph.reasoner import Reasoner
from kgbf2.graph.schema import ENTITIES, HIERARCHY_RELATIONS, TRIPLE
from kgbf2.graph.synonyms import IS_SYNONYM, TEXT_PREFIX, apply_synonym_verdicts
from kgbf2.graph.vocabulary import MISSING_INDEX
from kgbf2.utils.caching import cached_property

_FORMER_ID_SCHEMA = pl.Schema({"id": pl.String, "synonym": pl.String})
_MAX_LISTED_LINKS = 200
_MIN_FUZZY_SCORE = 80
_NUMBERED_ID_PATTERN = re.compile(r"([^\W_]+)[:_]([A-Za-z]?\d+)")


class TermIndex:
    """Looks up the terms of the sources and the new terms of the curators, by id or by name."""

    def __init__(self, decision_session: DecisionSession) -> None:
        self._decision_session = decision_session
        # The source graph contains no decisions, so it is merged only once.
        self._source_graph = decision_session.graph.resolution.source_graph

    @cached_property
    def relation_labels(self) -> dict[str, str]:
        """The label of each relation by id, excluding text relations."""
        rows = self._source_graph.relations.remove("text")
        return dict(rows.select("id", label=pl.coalesce("label", "id")).iter_rows())

    def get_summaries(self, term_ids: Iterable[str | None]) -> dict[str, TermSummary]:
        """Return a summary of each of `term_ids`.

        A term that is not in the graph has its label in the decision log or in a proposal, or else its id.
        """
        unique_ids = {term_id for term_id in term_ids if term_id is not None}
        resolution = self._decision_session.graph.resolution
        rows = self._select_entities(unique_ids).select(
            "id", "description", "obsolete", label=pl.coalesce("label", "id")
        )
        new_ids = resolution.terms.provisional
        summaries = {row["id"]: TermSummary(**row, is_new=row["id"] in new_ids) for row in rows.to_dicts()}
        if missing_ids := unique_ids - summaries.keys():
            logged = resolution.log.filter(pl.col("head").is_in(list(missing_ids)))
            labels = dict(logged.select("head", pl.coalesce("label", "text")).drop_nulls().iter_rows())
            phrases = self._decision_session.proposed_phrases
            for id in missing_ids:
                is_phrase = id in phrases or id.startswith(TEXT_PREFIX)
                summaries[id] = TermSummary(
                    id=id, label=labels.get(id) or phrases.get(id, id), is_phrase=is_phrase
                )
        return summaries

    def expand_ids(self, rows: pl.DataFrame, *columns: str) -> list[dict[str, Any]]:
        """Return `rows` as dicts, with a `TermSummary` in place of the id in each of `columns`."""
        summaries = self.get_summaries(term_id for column in columns for term_id in rows[column])
        return [row | {column: summaries.get(row[column]) for column in columns} for row in rows.to_dicts()]

    def search_terms(self, text: str, limit: int) -> list[SearchMatch]:
        """Return up to `limit` terms whose label, id or synonym matches `text`, best match first.

        A numbered id such as `SO:0000649` matches only exactly: a similar id names an unrelated term.
        """
        names = self._source_names
        if len(new_terms := self._get_new_terms()):
            names = pl.concat([names, build_name_table(self._add_synonyms(new_terms))])
        id_match = _NUMBERED_ID_PATTERN.fullmatch(normalize_entity_ids(pl.Series([text.strip()])).item())
        if id_match and id_match[1].lower() in self._id_prefixes:
            text = f"{id_match[1]}:{id_match[2]}"
            names = names.filter(pl.col("name").is_in([text.lower(), text.lower().replace(":", " ")]))
        matches = search_names(names, text, limit)
        summaries = self.get_summaries(matches["id"])
        return [SearchMatch(term=summaries[term_id], synonym=synonym) for term_id, synonym in matches.rows()]

    def get_branch_ids(self, term_id: str) -> pl.Series:
        """Return `term_id` and its descendants in the source graph, which decisions do not change."""
        vocabulary = self._source_graph.vocabulary
        root = vocabulary.encode_entities(pl.Series([self._get_entity(term_id)["id"].item()]))
        if root[0] == MISSING_INDEX:
            return pl.Series([term_id])
        return vocabulary.entity_ids.filter(self._reasoner.get_descendant_mask(root))

    def get_details(self, term_id: str, pending_count: int) -> TermDetails:
        """Return the names and links of `term_id`. `pending_count` is its number of pending candidates."""
        entity = self._add_synonyms(self._get_entity(term_id)).row(0, named=True)
        term_id = entity["id"]
        links = self._get_links(term_id)
        outgoing, incoming = (
            [TermLink(**link) for link in self.expand_ids(rows.head(_MAX_LISTED_LINKS), "head", "tail")]
            for rows in (links.filter(head=term_id), links.remove(head=term_id))
        )
        summaries = self.get_summaries([term_id, *entity["replaced_by"]])
        return TermDetails(
            term=summaries[term_id],
            synonyms=[synonym["text"] for synonym in entity["synonyms"]],
            exact_synonyms=[synonym["text"] for synonym in entity["synonyms"] if synonym["scope"] == "exact"],
            xrefs=entity["xrefs"],
            replaced_by=[summaries[replacement_id] for replacement_id in entity["replaced_by"]],
            outgoing=outgoing,
            incoming=incoming,
            unlisted=len(links) - len(outgoing) - len(incoming),
            pending=pending_count,
        )

    def _get_new_terms(self) -> pl.DataFrame:
        """Return the curators' new terms as `ENTITIES` rows."""
        rows = self._decision_session.verdicts.filter(pl.col("relation").is_null(), status="accepted")
        return ENTITIES.conform_frame(rows.lazy().select("label", "description", id="head")).collect()

    def _add_synonyms(self, entities: pl.DataFrame) -> pl.DataFrame:
        """Return the `ENTITIES` rows with the curators' verdicts on their synonyms applied."""
        return apply_synonym_verdicts(entities, self._decision_session.graph.resolution.effective_verdicts)

    def _get_links(self, term_id: str) -> pl.DataFrame:
        """Return the asserted and accepted links of `term_id`, with their `sources` and `status`."""
        is_incident = is_incident_to([term_id])
        asserted = self._source_graph.facts.filter(
            is_incident, pl.col("relation").is_in(list(self.relation_labels))
        ).sort(~pl.col("relation").is_in(HIERARCHY_RELATIONS), maintain_order=True)
        accepted = self._decision_session.verdicts.filter(is_incident, ~IS_SYNONYM, status="accepted")
        links = pl.concat(
            [
                asserted.select(*TRIPLE, "sources"),
                accepted.drop_nulls("relation").select(*TRIPLE, sources=pl.lit([], pl.List(pl.String))),
            ]
        )
        # A link may be asserted in both directions, such as hypernym and hyponym.
        unique_links = self._source_graph.add_link_keys(links).filter(pl.col("link").is_first_distinct())
        return self._decision_session.add_status(unique_links.drop("link"))

    def _get_entity(self, term_id: str) -> pl.DataFrame:
        """Return the `ENTITIES` row of `term_id`, which may be an `alt_id` or a released term's former id."""
        if (rows := self._select_entities([term_id])).is_empty():
            current_id = self._decision_session.graph.resolution.terms.adopted.get(term_id, term_id)
            rows = self._select_entities(
                [self._source_graph.id_mapping.replacements.get(current_id, current_id)]
            )
        if rows.is_empty():
            raise UnknownNameError(f"There is no term {term_id!r} in the graph. Search for it by name.")
        return rows.tail(1)

    def _select_entities(self, term_ids: Iterable[str]) -> pl.DataFrame:
        requested_ids = pl.Series(list(term_ids), dtype=pl.String)
        is_requested = pl.col("id").is_in(requested_ids.implode())
        matches: pl.DataFrame = self._source_graph.entities.filter(is_requested)
        if len(matches) == len(requested_ids):
            return matches
        return pl.concat([self._get_new_terms().filter(is_requested), matches])

    @cached_property
    def _source_names(self) -> pl.DataFrame:
        """The name table of the sources, in which each former id is a synonym of its replacement."""
        replacements = self._source_graph.id_mapping.replacements
        former_ids = pl.DataFrame(
            [list(replacements.values()), list(replacements)], _FORMER_ID_SCHEMA, orient="col"
        )
        former_ids = former_ids.select(
            "id",
            low_priority=True,
            name=normalize_search_text(pl.col("synonym")),
            synonym="synonym",
            is_id=True,
        )
        return pl.concat([build_name_table(self._source_graph.entities), former_ids])

    @cached_property
    def _id_prefixes(self) -> set[str]:
        """The lowercase prefixes of the sources' ids."""
        return set(self._source_names.filter("is_id")["name"].str.extract(r"^([^:]+):").drop_nulls().unique())

    @cached_property
    def _reasoner(self) -> Reasoner:
        graph = self._source_graph
        return Reasoner(graph.vocabulary, graph, graph.encoded.to_triples(graph.vocabulary))


def is_incident_to(term_ids: pl.Series | list[str]) -> pl.Expr:
    """Return an expression that is true where `head` or `tail` is one of `term_ids`."""
    id_list = pl.Series(term_ids, dtype=pl.String).implode()
    return pl.col("head").is_in(id_list) | pl.col("tail").is_in(id_list)


def build_name_table(entities: pl.DataFrame) -> pl.DataFrame:
    """Return one row, with a normalized `name`, for each id, label and synonym of `entities`."""
    rows = entities.lazy().with_columns(low_priority=pl.col("obsolete") | pl.col("text_only"))
    no_synonym, synonym = pl.lit(None, pl.String), pl.col("synonyms").struct.field("text")
    parts = [
        rows.select("id", "low_priority", name="label", synonym=no_synonym, is_id=False),
        rows.select("id", "low_priority", name="id", synonym=no_synonym, is_id=True),
        rows.explode("synonyms").select("id", "low_priority", name=synonym, synonym=synonym, is_id=False),
    ]
    return pl.concat(parts).drop_nulls("name").with_columns(normalize_search_text(pl.col("name"))).collect()


def search_names(names: pl.DataFrame, text: str, limit: int) -> pl.DataFrame:
    """Return `id` and matching `synonym` of up to `limit` terms with a name that has all words of `text`.

    If there is no such term, fall back to fuzzy matching of labels and synonyms.

    >>> entities = ENTITIES.from_columns(id=["a", "b"], label=["cor_anglais", "Ménière disease"])
    >>> names = build_name_table(entities.collect())
    >>> texts = "anglais cor", "meniere", "cor anglias", ""
    >>> [search_names(names, text, 5)["id"].to_list() for text in texts]
    [['a'], ['b'], ['a'], []]
    """
    text_as_id = normalize_entity_ids(pl.Series([text.strip()]))
    query: str = pl.select(normalize_search_text(pl.lit(text_as_id))).item().strip()
    if not query:
        return names.select("id", "synonym").clear()
    name = pl.col("name")
    matches = names.filter(name.str.contains(word, literal=True) for word in query.split()).sort(
        ~((name == query) & pl.col("is_id")),
        pl.col("low_priority") & ~((name == query) & pl.col("is_id")),
        name != query,
        ~name.str.starts_with(query),
        pl.col("synonym").is_not_null(),
        name.str.len_chars(),
        "id",
    )
    if matches.is_empty():
        names = names.remove("is_id")
        fuzzy_matches = process.extract(
            query, names["name"].to_list(), scorer=fuzz.ratio, limit=limit, score_cutoff=_MIN_FUZZY_SCORE
        )
        if fuzzy_matches:
            matches = names[[index for _, _, index in fuzzy_matches]]
    return matches.filter(pl.col("id").is_first_distinct()).head(limit).select("id", "synonym")
