"""The steps that validate verdicts and new terms and convert them to one batch of the decision log.

The `link` column is the key that all equivalent triples of one link share.
"""

from collections.abc import Callable, Sequence

import msgspec
import polars as pl

from kgbf2.curation.decisions.records import (
    MOVE_VERDICT,
    STATUS_BY_VERDICT,
    Verdict,
    normalize_curator,
)
from kgbf2.errors import UnknownNameError, UsageError
from kgbf2.graph.curies import normalize_entity_ids
from kgbf2.graph.events import build_log_batch
from kgbf2.graph.lookup import NameResolver
from kgbf2.graph.resolution import (
    BATCH_ID,
    IS_DECISION,
    IS_DENIAL,
    IS_TERM,
    STATUS,
    ResolvedDecisions,
    select_active_decisions,
)
from kgbf2.graph.schema import HIERARCHY_RELATIONS, MAPPING_RELATIONS, TRIPLE
from kgbf2.graph.source_graph import SourceGraph, remap_entity_ids
from kgbf2.graph.synonyms import IS_SYNONYM

_ENDPOINTS = ("head", "tail")
_VERDICT_SCHEMA = pl.Schema(
    dict.fromkeys((*TRIPLE, "status", "model", "comment", "to_relation", "to_tail"), pl.String)
)
IS_CORRECTION = pl.col("to_tail").is_not_null()
"""Selects the denials that name the link that is accepted in their place."""


class RowError(UsageError):
    """The verdict at `row_index` of a batch is invalid."""

    def __init__(self, row_index: int, message: str) -> None:
        super().__init__(message)
        self.row_index = row_index


class UnknownRowError(RowError, UnknownNameError):
    """The verdict at `row_index` of a batch names an entity or relation that is not in the graph."""


def build_verdict_rows(verdicts: Sequence[Verdict]) -> pl.DataFrame:
    """Convert `verdicts` to rows with their fields, `status` and `is_move`. See `expand_corrections`."""
    rows = pl.DataFrame(list(map(msgspec.structs.astuple, verdicts)), _VERDICT_SCHEMA, orient="row")
    lowercase, status_by_verdict = (
        rows["status"].str.to_lowercase(),
        STATUS_BY_VERDICT | {MOVE_VERDICT: "accepted"},
    )
    statuses = lowercase.replace_strict(status_by_verdict, default=None, return_dtype=pl.String)
    if statuses.has_nulls():
        invalid_verdicts = rows["status"].filter(statuses.is_null())
        raise UnknownNameError.among("verdict", invalid_verdicts[0], status_by_verdict)
    rows = rows.with_columns(statuses, is_move=lowercase == MOVE_VERDICT)
    has_target = pl.col("to_relation").is_not_null() | IS_CORRECTION
    if (is_invalid := rows.select(has_target & ~IS_DENIAL).to_series()).any():
        verdict = lowercase.filter(is_invalid)[0]
        raise UsageError(f"--to-relation and --to-tail need the verdict reject or remove, got {verdict!r}.")
    return expand_corrections(rows, has_target)


def expand_corrections(rows: pl.DataFrame, is_correction: pl.Expr) -> pl.DataFrame:
    """Insert, after each of `rows` that `is_correction`, a row that accepts its `to_relation` and `to_tail`.

    Both default to the denied link's, and are null in all other rows.
    """
    targets = {f"to_{name}": pl.coalesce(f"to_{name}", name) for name in ("relation", "tail")}
    rows = rows.with_columns(**{name: pl.when(is_correction).then(value) for name, value in targets.items()})
    if not rows["to_tail"].count():
        return rows
    rows = rows.with_row_index()
    acceptances = rows.filter(IS_CORRECTION).with_columns(
        relation="to_relation", tail="to_tail", status=pl.lit("accepted")
    )
    rows = pl.concat([rows, acceptances.drop("model", *targets)], how="diagonal")
    return rows.sort("index", maintain_order=True).drop("index")


def resolve_names(
    rows: pl.DataFrame,
    resolution: ResolvedDecisions,
    term_rows: pl.DataFrame,
    build_resolver: Callable[[], NameResolver],
) -> pl.DataFrame:
    """Replace the entity and relation names in `rows` with ids, or raise `UnknownRowError`.

    `term_rows` are the new terms of the same batch. `build_resolver` is expensive, and is called only if a
    name is not an id. A head that has a `text` is a phrase, whose id `resolve_phrases` has already set.
    """
    entity_ids = _map_entity_names(rows, resolution, term_rows, build_resolver)
    relations, is_synonym = rows["relation"], rows.select(IS_SYNONYM).to_series()
    if (
        not relations.filter(~is_synonym)
        .is_in([*MAPPING_RELATIONS, *resolution.source_graph.relations["id"]])
        .all()
    ):
        relations = relations.zip_with(is_synonym, build_resolver().resolve_relations(relations))
    endpoints = pl.col(*_ENDPOINTS).replace(entity_ids) if entity_ids else pl.col(*_ENDPOINTS)
    resolved = rows.with_columns(endpoints, relation=relations)
    for column in TRIPLE:
        if resolved[column].has_nulls():
            row_index = resolved[column].is_null().arg_true()[0]
            resolver, name = build_resolver(), rows[column][row_index]
            if column == "relation":
                raise UnknownRowError(row_index, str(resolver.build_unknown_relation_error(name)))
            raise UnknownRowError(row_index, str(resolver.build_unknown_entity_error(name)))
    return resolved


def _map_entity_names(
    rows: pl.DataFrame,
    resolution: ResolvedDecisions,
    term_rows: pl.DataFrame,
    build_resolver: Callable[[], NameResolver],
) -> dict[str, str | None]:
    """Map each entity name in `rows` that is not a current or former id to its id, or to None."""
    id_mapping = resolution.source_graph.id_mapping
    names = pl.concat([rows["head"].filter(rows["text"].is_null()), rows["tail"]]).unique()
    unresolved = set(names.filter(~id_mapping.contains_ids(names))) - set(term_rows["head"])
    if unresolved:
        logged_ids = {*resolution.log["head"], *resolution.log["tail"]}
        unresolved -= logged_ids | (unresolved & id_mapping.replacements.keys())
    entity_ids = {label: id for id, label in term_rows["head", "label"].iter_rows() if label in unresolved}
    remaining = pl.Series(list(unresolved - entity_ids.keys()), dtype=pl.String)
    if len(remaining):
        resolved_ids = build_resolver().resolve_entities(remaining)
        for name, id, normalized in zip(
            remaining, resolved_ids, normalize_entity_ids(remaining), strict=True
        ):
            entity_ids[name] = id or (normalized if normalized in id_mapping.replacements else None)
    return entity_ids


def validate_verdicts(rows: pl.DataFrame, resolution: ResolvedDecisions) -> pl.DataFrame:
    """Normalize verdicts on ids to one row per `link` and curator, or raise `RowError`."""
    source_graph = resolution.source_graph
    rows = remap_entity_ids(rows, source_graph.merged_ids).with_row_index("row_index")
    obsolete_ids = list(source_graph.id_mapping.obsolete_ids.intersection([*rows["head"], *rows["tail"]]))
    if obsolete_ids:
        # A verdict on an asserted link to an obsolete term must not move to that term's replacement.
        has_obsolete_entity = pl.any_horizontal(pl.col(*_ENDPOINTS).is_in(obsolete_ids))
        rows = rows.with_columns(pinned=has_obsolete_entity & source_graph.contains_triples(rows))
    rows = resolution.normalize_triples(rows)
    if rows["to_tail"].count():
        # `expand_corrections` puts the accepted link, whose names are ids by now, in the next row.
        rows = rows.with_columns(
            pl.when(IS_CORRECTION).then(pl.col(name).shift(-1)).alias(f"to_{name}")
            for name in ("relation", "tail")
        )
        unchanged = rows.filter(IS_CORRECTION, pl.col("link") == pl.col("link").shift(-1))
        _raise_if_any(unchanged, "The correction equals the link {link}. Choose another relation or tail.")
    if (rows["status"] == "removed").any():
        is_decided = pl.col("link").is_in(resolution.get_history(rows["link"])["link"].implode())
        absent = rows.filter(STATUS == "removed", ~source_graph.contains_triples(rows), ~is_decided)
        _raise_if_any(absent, "No source has the link {link}. Check its direction, or reject it instead.")
    collapsed = rows.filter(STATUS == "accepted", "collapsed")
    _raise_if_any(collapsed, "The head and tail of {link} are now the same term. Reject the link instead.")
    _raise_if_any(
        _select_invalid_self_loops(rows, source_graph),
        "A term cannot be linked to itself, as in {link}. Choose another tail.",
    )
    rows = rows.unique(["link", "status", "curator"], keep="first", maintain_order=True)
    conflicting = rows.filter(~pl.struct("link", "curator").is_first_distinct())
    _raise_if_any(conflicting, "The link {link} has two different verdicts. Keep one.")
    return rows.drop("row_index", "collapsed")


def _select_invalid_self_loops(rows: pl.DataFrame, source_graph: SourceGraph) -> pl.DataFrame:
    """Return the accepted self-loops of `rows` that no source asserts.

    A relation that has self-loops in the sources, such as a protein interaction, may get more of them, unless
    it is a hierarchy.
    """
    is_self_loop = pl.col("head") == pl.col("tail")
    self_loops = rows.filter(STATUS == "accepted", is_self_loop)
    if self_loops.is_empty():
        return self_loops
    reflexive = set(source_graph.facts.filter(is_self_loop)["relation"])
    reflexive -= {*HIERARCHY_RELATIONS, *source_graph.relations.filter("acyclic")["id"]}
    return self_loops.remove(
        pl.col("relation").is_in(list(reflexive)) | source_graph.contains_triples(self_loops)
    )


def fill_model_names(
    rows: pl.DataFrame, resolution: ResolvedDecisions, load_predictions: Callable[[], pl.DataFrame]
) -> pl.DataFrame:
    """Fill each null `model` with the model that predicted the link with the highest probability."""
    unattributed = rows.filter(pl.col("model").is_null(), ~IS_TERM, STATUS != "removed")
    if unattributed.is_empty():
        return rows
    entity_ids = pl.concat([unattributed[column] for column in _ENDPOINTS]).implode()
    best_models = (
        resolution.source_graph.add_link_keys(load_predictions().filter(pl.col("head").is_in(entity_ids)))
        .sort("probability", "model", descending=True, nulls_last=True)
        .unique("link", keep="first")
        .select("link", best_model="model")
    )
    rows = rows.join(best_models, "link", "left", maintain_order="left")
    return rows.with_columns(pl.col("model").fill_null(pl.col("best_model"))).drop("best_model")


def add_replaced_batches(
    rows: pl.DataFrame, resolution: ResolvedDecisions, *, overrule: bool
) -> pl.DataFrame:
    """Set `replaces` to the curator's earlier batches on each link or, with `overrule`, to everyone's."""
    history = resolution.get_history(rows["link"]).filter(IS_DECISION)
    if history.is_empty():
        return rows
    keys = ["link"] if overrule else ["link", "curator_key"]
    replaced = add_curator_keys(history).group_by(keys).agg(replaces=BATCH_ID.unique().sort())
    rows = add_curator_keys(rows.drop("replaces", strict=False))
    return rows.join(replaced, keys, "left", maintain_order="left").drop("curator_key")


def inherit_comments(rows: pl.DataFrame, resolution: ResolvedDecisions) -> pl.DataFrame:
    """Fill each null `comment` with that of the same curator's active verdict on the link."""
    history = resolution.get_history(rows["link"])
    if not history["comment"].count():
        return rows
    keys = ["link", "curator_key"]
    comments = add_curator_keys(select_active_decisions(history)).unique(keys, keep="last")
    comments = comments.select(*keys, previous_comment="comment")
    rows = add_curator_keys(rows).join(comments, keys, "left", maintain_order="left")
    rows = rows.with_columns(pl.coalesce("comment", "previous_comment"))
    return rows.drop("curator_key", "previous_comment")


def add_curator_keys(rows: pl.DataFrame) -> pl.DataFrame:
    """Add the column `curator_key`, the normalized form of `curator`."""
    keys = {curator: normalize_curator(curator) for curator in rows["curator"].unique()}
    return rows.with_columns(curator_key=pl.col("curator").replace(keys))


def finalize_batch(rows: pl.DataFrame) -> pl.DataFrame:
    """Conform `rows` to `DECISIONS`, with the current time and a new batch id."""
    return build_log_batch(rows).with_columns(pl.col("comment").str.strip_chars().replace("", None))


def _raise_if_any(invalid_rows: pl.DataFrame, message_template: str) -> None:
    """Raise `RowError` for the first of `invalid_rows`, whose triple fills `{link}` in the message."""
    if not invalid_rows.is_empty():
        row_index, *triple = invalid_rows.select("row_index", pl.coalesce("text", "head"), *TRIPLE[1:]).row(0)
        raise RowError(row_index, message_template.format(link=" ".join(triple)))
