"""The verdicts whose head is a phrase and not an entity: synonyms, and the terms that `discover` proposes.

A phrase has two ids, which are digests: a text id as a synonym, and a provisional id as a new term. Its text
enters the decision log only when it is accepted or removed.
"""

from collections.abc import Callable, Iterable, Mapping

import polars as pl

from kgbf2.curation.decisions.batches import RowError
from kgbf2.curation.decisions.new_terms import build_term_rows
from kgbf2.curation.decisions.records import NewTerm, make_provisional_id
from kgbf2.graph.lookup import NameResolver
from kgbf2.graph.resolution import IS_TERM, STATUS, ResolvedDecisions
from kgbf2.graph.schema import PROVISIONAL_PREFIX, TRIPLE
from kgbf2.graph.synonyms import (
    EXACT_SYNONYM_OF,
    IS_SYNONYM,
    SCOPE_BY_RELATION,
    TEXT_PREFIX,
    list_synonym_triples,
    make_text_id,
    normalize_synonym,
)
from kgbf2.stores.proposals import DISCOVERY_MODEL

MAX_SYNONYM_LENGTH = 1000
_SYNONYM_RELATIONS = {"synonym_of": EXACT_SYNONYM_OF, **{id: id for id in SCOPE_BY_RELATION}}
_UPDATE_SCHEMA = {"row_index": pl.UInt32, **dict.fromkeys(("head", "relation", "text"), pl.String)}
_UNKNOWN_PHRASE_MESSAGE = "{} is not the id of a current proposal. Give the synonym's text instead."


def index_phrases(phrases: Iterable[str]) -> dict[str, str]:
    """Map the text id and the provisional id of each of `phrases` to it."""
    return {make_id(phrase): phrase for phrase in phrases for make_id in (make_text_id, make_provisional_id)}


def resolve_phrases(
    rows: pl.DataFrame,
    resolution: ResolvedDecisions,
    proposed_phrases: Mapping[str, str],
    build_resolver: Callable[[], NameResolver],
) -> pl.DataFrame:
    """Replace each `head` of the verdict `rows` that is a phrase with its id, and add the phrase as `text`.

    `proposed_phrases` is a result of `index_phrases`. The id depends on the relation, so correcting the
    relation of a proposal turns a new term into a synonym, or the reverse.
    """
    source_graph = resolution.source_graph
    may_be_phrase = rows["relation"].is_in(list(_SYNONYM_RELATIONS))
    if proposed_phrases:
        may_be_phrase |= ~source_graph.id_mapping.contains_ids(rows["head"])
    rows = rows.with_columns(text=pl.lit(None, pl.String))
    if not may_be_phrase.any():
        return rows
    rows = rows.with_row_index("row_index")
    candidates = rows.filter(may_be_phrase).select("row_index", *TRIPLE)
    phrases = {**resolution.synonym_texts, **proposed_phrases}
    names = [name for name in candidates["head"].unique() if make_provisional_id(name) in proposed_phrases]
    if names:  # An entity has priority over a proposal with its name.
        entity_ids = build_resolver().resolve_entities(pl.Series(names))
        for name, entity_id in zip(names, entity_ids, strict=True):
            if entity_id is None:
                phrases[name] = proposed_phrases[make_provisional_id(name)]
    link_relations, updates = set(source_graph.relations["id"]), []
    for index, head, relation, tail in candidates.iter_rows():
        if relation in _SYNONYM_RELATIONS and (
            relation not in link_relations or head.startswith(TEXT_PREFIX)
        ):
            text = _find_synonym_text(head, tail, phrases, resolution)
            if text is None and not (head.startswith(TEXT_PREFIX) and head in resolution.log["head"]):
                raise RowError(index, _UNKNOWN_PHRASE_MESSAGE.format(head))
            updates.append(
                (index, head if text is None else make_text_id(text), _SYNONYM_RELATIONS[relation], text)
            )
        elif head in phrases and make_provisional_id(phrases[head]) in proposed_phrases:
            updates.append((index, make_provisional_id(phrases[head]), relation, phrases[head]))
    return rows.update(pl.DataFrame(updates, _UPDATE_SCHEMA, orient="row"), "row_index").drop("row_index")


def _find_synonym_text(
    head: str, tail: str, phrases: Mapping[str, str], resolution: ResolvedDecisions
) -> str | None:
    """Return `head` if it is a text, or else the text that has this id in `phrases` or at the term `tail`."""
    if not head.startswith((TEXT_PREFIX, PROVISIONAL_PREFIX)):
        return normalize_synonym(head)
    if head in phrases:
        return phrases[head]
    asserted = list_synonym_triples(resolution.source_graph.scan_entity_rows(), pl.Series([tail]))
    return next(iter(asserted.filter(head=head)["text"]), None)


def validate_synonyms(rows: pl.DataFrame, resolution: ResolvedDecisions) -> None:
    """Raise `RowError` if the verdict `rows`, whose names are resolved, accept an unusable synonym."""
    synonyms = rows.with_row_index().filter(IS_SYNONYM, status="accepted")
    if synonyms.is_empty():
        return
    terms = resolution.source_graph.scan_entity_rows().filter(pl.col("id").is_in(synonyms["tail"].implode()))
    labels = set(terms.select("id", "label").collect().iter_rows())
    for index, head, text, term_id in synonyms["index", "head", "text", "tail"].iter_rows():
        if text is None:
            raise RowError(index, _UNKNOWN_PHRASE_MESSAGE.format(head))
        if not 0 < len(text) <= MAX_SYNONYM_LENGTH:
            raise RowError(
                index, f"A synonym needs 1 to {MAX_SYNONYM_LENGTH:,} characters, got {len(text):,}."
            )
        if (term_id, text) in labels:
            raise RowError(index, f"{text!r} is already the label of {term_id}.")


def match_phrase_ids(links: pl.DataFrame, resolution: ResolvedDecisions) -> pl.DataFrame:
    """Give each `head` of `links` that is an id of an accepted phrase the id that fits its `relation`."""
    if not resolution.synonym_texts:
        return links
    phrases = index_phrases(resolution.synonym_texts.values())
    heads = []
    for head, relation in links["head", "relation"].iter_rows():
        make_id = make_text_id if relation in SCOPE_BY_RELATION else make_provisional_id
        is_other_kind = head.startswith(TEXT_PREFIX) != (relation in SCOPE_BY_RELATION)
        heads.append(make_id(phrases[head]) if is_other_kind and head in phrases else head)
    return links.with_columns(head=pl.Series(heads, dtype=pl.String))


def add_proposed_terms(batch: pl.DataFrame, resolution: ResolvedDecisions) -> pl.DataFrame:
    """Return the pending `batch`, followed by the verdicts on the proposed terms whose links it decides.

    Accepting a link of a proposed term creates the term, and giving up its last link withdraws it.
    """
    parts = [*_build_creations(batch, resolution), *_build_withdrawals(batch, resolution)]
    if not parts:
        return batch
    no_id = pl.lit(None, pl.String)
    terms = pl.concat(parts, how="diagonal").with_columns(relation=no_id, tail=no_id)
    return pl.concat([batch, resolution.source_graph.add_link_keys(terms)], how="diagonal")


def withhold_texts(batch: pl.DataFrame) -> pl.DataFrame:
    """Delete the `text` of each row of the log `batch` that neither accepts nor removes its phrase."""
    return batch.with_columns(text=pl.when(STATUS.is_in(["accepted", "removed"])).then("text"))


def _build_creations(batch: pl.DataFrame, resolution: ResolvedDecisions) -> list[pl.DataFrame]:
    if "text" not in batch or not batch["text"].count():
        return []
    existing_ids = {*resolution.terms.provisional, *resolution.terms.adopted, *batch.filter(IS_TERM)["head"]}
    accepted = (
        batch.filter(~IS_SYNONYM, status="accepted").drop_nulls("text").unique("head", maintain_order=True)
    )
    accepted = accepted.remove(pl.col("head").is_in(pl.Series(list(existing_ids), dtype=pl.String).implode()))
    return [
        build_term_rows(
            [NewTerm(text, id=id) for id, text in rows["head", "text"].iter_rows()], resolution, str(curator)
        ).with_columns(model=pl.lit(DISCOVERY_MODEL))
        for (curator,), rows in accepted.group_by("curator", maintain_order=True)
    ]


def _build_withdrawals(batch: pl.DataFrame, resolution: ResolvedDecisions) -> list[pl.DataFrame]:
    if not (provisional_ids := resolution.terms.provisional):
        return []
    declined = batch.filter(~IS_TERM, STATUS != "accepted", pl.col("head").is_in(list(provisional_ids)))
    if declined.is_empty():
        return []
    proposed_ids = resolution.log.filter(IS_TERM, model=DISCOVERY_MODEL)["head"]
    accepted = resolution.verdicts.filter(~IS_TERM, status="accepted")
    remaining = [accepted.join(batch, "link", "anti"), batch.filter((STATUS == "accepted") | IS_TERM)]
    used_ids = pl.concat([rows[side] for rows in remaining for side in ("head", "tail")])
    withdrawn = declined.join(accepted, "link", "semi", maintain_order="left").filter(
        pl.col("head").is_in(proposed_ids.implode()), ~pl.col("head").is_in(used_ids.drop_nulls().implode())
    )
    terms = withdrawn.unique("head", maintain_order=True).select("head", "status", "curator", "comment")
    return [terms] if len(terms) else []
