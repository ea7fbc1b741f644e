"""Turning a prediction request into queries, and their answers into rows of links."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from kgbf2.errors import UnknownNameError, UsageError
from kgbf2.graph.curies import normalize_relation_ids
from kgbf2.graph.hierarchy import describe_moves
from kgbf2.graph.resolution import ResolvedDecisions
from kgbf2.graph.schema import MAPPING_RELATIONS, PREDICTIONS, TRIPLE
from kgbf2.graph.vocabulary import BoolArray
from kgbf2.inference.predictor import Predictor
from kgbf2.inference.recalibration import IS_EVIDENCE, Recalibration
from kgbf2.inference.search import search_answers
from kgbf2.reading.input import InputFile
from kgbf2.reading.triples import read_columns

log = logging.getLogger(__name__)

DEFAULT_BULK_LIMIT = 10_000
SEARCH_METHODS = ("auto", "exact", "approximate")


@dataclass(frozen=True, kw_only=True)
class PredictionRequest:
    """The options of `predict`, as described in docs/predicting.md."""

    head: str | None = None
    relation: str | None = None
    tail: str | None = None
    relations: Sequence[str] = ()
    exclude_relations: Sequence[str] = ()
    queries: InputFile | None = None
    top: int = 10
    limit: int | None = None
    head_type: str | None = None
    tail_type: str | None = None
    branch: str | None = None
    candidates: InputFile | None = None
    include_text: bool = False
    unfiltered: bool = False
    search: str = "auto"

    def __post_init__(self) -> None:
        if self.search not in SEARCH_METHODS:
            raise UnknownNameError.among("search method", self.search, SEARCH_METHODS)
        for option, value in (("--top", self.top), ("--limit", self.limit)):
            if value is not None and value < 1:
                raise UsageError(f"{option} must be 1 or more, got {value}.")
        elements = self.head, self.relation, self.tail
        if None not in elements:
            raise UsageError(
                f"At most two of head, relation and tail may be given, got {elements}. "
                "For complete triples, use `score`."
            )
        if self.relation is not None and (self.relations or self.exclude_relations):
            raise UsageError(
                f"--relation {self.relation} gives the relation. Omit --relations and --exclude-relations."
            )
        if self.queries and elements != (None, None, None):
            raise UsageError(
                f"--queries {self.queries} gives the queries. Omit --head, --relation and --tail."
            )

    @property
    def asks_for_mappings(self) -> bool:
        """Whether only mapping relations are requested, and not the model's unfiltered answers."""
        if self.unfiltered or self.queries or self.exclude_relations or (self.head and self.tail):
            return False
        names = [self.relation] if self.relation else ",".join(self.relations).split(",")
        return (
            any(names)
            and normalize_relation_ids(pl.Series(names).str.strip_chars()).is_in(MAPPING_RELATIONS).all()
        )

    @property
    def is_bulk(self) -> bool:
        """Whether every entity is queried."""
        return self.head is None and self.tail is None and self.queries is None


@dataclass(frozen=True)
class PredictionResult:
    rows: pl.DataFrame
    queries: pl.DataFrame
    """The fixed elements of each query, as a subset of the columns `head`, `relation` and `tail`."""
    model_probabilities: pl.Series
    """The probability of each row before the refit to verdicts, which is the one that is stored."""
    resolution: ResolvedDecisions

    def merge_into(self, stored: pl.DataFrame, model: str) -> pl.DataFrame:
        """Return the `stored` predictions of `model`, with `rows` replacing the answers to `queries`.

        Accepted and rejected predictions remain, because the refit learns from them.
        """
        stored = stored.filter(model=model).join(self.rows, TRIPLE, "anti")
        is_decided = self.resolution.add_status(stored).select(IS_EVIDENCE).to_series()
        undecided = stored.filter(~is_decided).join(self.queries, self.queries.columns, "anti")
        rows = self.rows.with_columns(probability=self.model_probabilities, model=pl.lit(model))
        rows = rows.select(PREDICTIONS.schema.names()).cast(PREDICTIONS.schema)
        return pl.concat([stored.filter(is_decided), undecided, rows])


def predict_links(
    predictor: Predictor,
    request: PredictionRequest,
    *,
    heads: pl.Series | None = None,
    tails: pl.Series | None = None,
    recalibration: Recalibration | None = None,
) -> PredictionResult:
    """Return the top new links for `request`, ordered by the `recalibration` of this model if there is one.

    `heads` or `tails` are entity ids to query instead of all entities. No answer is itself one of `tails`.
    """
    if request.head is not None and request.tail is not None:
        return _predict_relations(predictor, request, request.head, request.tail, recalibration)
    vocabulary, anchor_ids = predictor.vocabulary, heads if tails is None else tails
    anchor_column, answer_column = (
        ("head", "tail") if request.tail is None and tails is None else ("tail", "head")
    )
    is_bulk = request.is_bulk and anchor_ids is None
    if request.queries:
        queries = _read_queries(predictor, request.queries)
        if request.relations or request.exclude_relations:
            names = _filter_relations(predictor, predictor.lookup.relation_names, request)
            queries = queries.filter(pl.col("relation").is_in(names))
    else:
        queries = _build_queries(predictor, request, anchor_column, anchor_ids)
    relations = (
        queries["relation"].replace_strict(vocabulary.relation_to_index, return_dtype=pl.Int64).to_numpy()
    )
    directed_relations = relations if anchor_column == "head" else vocabulary.invert_relation(relations)
    indexed_queries = np.stack([vocabulary.encode_entities(queries[anchor_column]), directed_relations], 1)

    is_text_query = bool(len(relations) and vocabulary.get_relation_flags("text")[relations].all())
    allowed = _build_entity_mask(
        predictor, request, answer_column, apply_branch=not is_bulk, is_text_query=is_text_query
    )
    if file := request.candidates:
        candidate_ids = _resolve_column(predictor, file, read_columns(file, ["id"], required=1), "id")
        allowed &= vocabulary.entity_ids.is_in(candidate_ids.implode()).to_numpy()
    if tails is not None:
        allowed &= ~vocabulary.entity_ids.is_in(tails.implode()).to_numpy()
    answer_type = request.head_type if answer_column == "head" else request.tail_type
    limit = request.limit or (DEFAULT_BULK_LIMIT if is_bulk else None)
    answers = search_answers(
        predictor,
        indexed_queries,
        allowed,
        request.top,
        # The refit may promote rows from beyond a small limit.
        max(limit, DEFAULT_BULK_LIMIT) if limit and recalibration else limit,
        unfiltered=request.unfiltered,
        filter_by_type=not (request.unfiltered or answer_type or request.candidates),
        is_bulk=is_bulk,
        answers_are_heads=answer_column == "head",
        method=request.search,
    )
    if is_bulk and request.limit is None and len(answers) == limit:
        log.info("Kept the best %s predictions. --limit changes that.", f"{limit:,}")

    answer_ids = vocabulary.entity_ids.gather(answers["answer"]).alias(answer_column)
    rows = queries[answers["query"]].hstack(answers).with_columns(answer_ids).sort("query", "rank")
    rows = _refit_rows(predictor, rows, recalibration)
    if recalibration:
        rows = rows.with_columns(rank=pl.int_range(1, pl.len() + 1).over("query")).head(limit or len(rows))
    if is_bulk:
        # A symmetric link is predicted from both of its ends.
        canonical = vocabulary.canonicalize_triples(vocabulary.encode_triples(rows))
        rows = rows.filter(pl.DataFrame(canonical, orient="row").to_struct().is_first_distinct())
        if not (request.branch or request.head_type):
            # The result also replaces the stored predictions for the entities that were skipped.
            queries = queries.select("relation").unique()
    elif request.relation is None and not request.queries:
        rows = _rank_across_relations(rows, anchor_column, request.top)
    else:
        rows = rows.sort("query", "rank")
    return _build_result(predictor, request, rows, queries)


def _refit_rows(
    predictor: Predictor, rows: pl.DataFrame, recalibration: Recalibration | None
) -> pl.DataFrame:
    """Return `rows` best first, with the refitted `probability` and the original `model_probability`."""
    rows = rows.with_columns(model_probability="probability", model=pl.lit(predictor.bundle.card.name))
    if recalibration is None:
        return rows.sort("score", descending=True, maintain_order=True)
    rows = rows.with_columns(recalibration.compute_probabilities(rows))
    return rows.sort("probability", "score", descending=True, nulls_last=True, maintain_order=True)


def _build_result(
    predictor: Predictor, request: PredictionRequest, rows: pl.DataFrame, queries: pl.DataFrame
) -> PredictionResult:
    labeled_rows = predictor.add_labels(rows.select(*TRIPLE, "score", "probability", "rank"))
    is_entailed = predictor.is_entailed(rows, unfiltered=request.unfiltered)
    return PredictionResult(
        describe_moves(predictor.hierarchy, labeled_rows, predictor.entities).with_columns(
            entailed=is_entailed
        ),
        queries,
        rows["model_probability"],
        predictor.graph.resolution,
    )


def _predict_relations(
    predictor: Predictor,
    request: PredictionRequest,
    head: str,
    tail: str,
    recalibration: Recalibration | None,
) -> PredictionResult:
    """Rank the relations between the entities `head` and `tail`."""
    lookup = predictor.lookup
    pair = pl.DataFrame({"head": [lookup.resolve_entity(head)], "tail": [lookup.resolve_entity(tail)]})
    relations = pl.Series("relation", _select_relations(predictor, request, include_inverses=True))
    queries = pair.join(relations.to_frame(), how="cross").select(TRIPLE)
    triples = predictor.vocabulary.encode_triples(queries)
    rows = queries.hstack(predictor.score_indexed_triples(triples, classify=False))
    is_excluded = predictor.is_excluded(triples, unfiltered=request.unfiltered)
    if not request.unfiltered:
        is_excluded |= predictor.type_constraints.is_violated(triples)
    rows = rows.filter(~is_excluded).sort("relation")
    rows = (
        _refit_rows(predictor, rows, recalibration)
        .head(min(request.top, request.limit or request.top))
        .with_columns(rank=pl.int_range(1, pl.len() + 1))
    )
    return _build_result(
        predictor, request, rows, queries if request.relations or request.exclude_relations else pair
    )


def _read_queries(predictor: Predictor, file: InputFile) -> pl.DataFrame:
    """Return the unique pairs of `head` id and `relation` in `file`."""
    rows = read_columns(file, ["head", "relation"], required=2)
    relations = predictor.lookup.resolve_relations(rows["relation"])
    if relations.has_nulls():
        name, line = rows.filter(relations.is_null()).select("relation", "line").row(0)
        raise predictor.lookup.build_unknown_relation_error(name).at(file, line)
    queries = pl.DataFrame({"head": _resolve_column(predictor, file, rows, "head"), "relation": relations})
    return queries.drop_nulls().unique(maintain_order=True)


def _build_queries(
    predictor: Predictor, request: PredictionRequest, anchor_column: str, anchor_ids: pl.Series | None
) -> pl.DataFrame:
    """Return `anchor_column` and `relation` for the request's entity, `anchor_ids`, or all entities."""
    vocabulary = predictor.vocabulary
    if (anchor_name := getattr(request, anchor_column)) is not None:
        anchor_ids = pl.Series([predictor.lookup.resolve_entity(anchor_name)])
    is_bulk = anchor_ids is None
    # If every entity is queried, a relation's inverse would only repeat its links.
    relation_names = _select_relations(predictor, request, include_inverses=not is_bulk)
    relations = [vocabulary.relation_to_index[name] for name in relation_names]
    if anchor_ids is None:
        is_text_query = bool(vocabulary.get_relation_flags("text")[relations].all())
        all_anchors = np.flatnonzero(
            _build_entity_mask(
                predictor, request, anchor_column, apply_branch=True, is_text_query=is_text_query
            )
        )
    else:
        all_anchors = vocabulary.encode_entities(anchor_ids)
    frames = [pl.DataFrame(schema={anchor_column: pl.String, "relation": pl.String})]
    for name, relation in zip(relation_names, relations, strict=True):
        anchors = all_anchors
        if is_bulk and request.relation is None and not request.relations:
            anchors = anchors[predictor.profiles.find_plausible_anchors(relation)[anchors]]
        if is_bulk and not (request.unfiltered or request.head_type):
            anchors = anchors[predictor.type_constraints.get_anchor_mask(relation)[anchors]]
        frame = vocabulary.entity_ids.gather(anchors).to_frame(anchor_column)
        frames.append(frame.with_columns(relation=pl.lit(name)))
    return pl.concat(frames)


def _select_relations(
    predictor: Predictor, request: PredictionRequest, *, include_inverses: bool
) -> list[str]:
    """Return the requested relations, else the model's targets, else all, except the excluded ones.

    If there are others, text relations need `include_text`, and mapping relations are left to `align`.
    """
    if request.relation is not None:
        return [predictor.lookup.resolve_relation(request.relation)]
    vocabulary = predictor.vocabulary
    indices, is_text = vocabulary.relation_to_index, vocabulary.get_relation_flags("text")
    include_text = request.include_text or is_text.all()
    names = [name for name in predictor.lookup.relation_names if include_text or not is_text[indices[name]]]
    if targets := predictor.bundle.model.catalogue.target_relations:
        names = [name for name in names if name in targets or is_text[indices[name]]]
    else:
        names = [name for name in names if name not in MAPPING_RELATIONS] or names
        if include_inverses:
            used = set(predictor.graph.encoded.get_used_relations())
            names = [name for name in names if name in used or indices[name] < len(vocabulary.relations)]
    names = _filter_relations(predictor, names, request)
    if include_inverses:
        return names
    # In descending order of index, a relation's own name overwrites that of its inverse.
    names.sort(key=indices.__getitem__, reverse=True)
    return list({indices[name] % len(vocabulary.relations): name for name in names}.values())


def _filter_relations(
    predictor: Predictor, default_names: list[str], request: PredictionRequest
) -> list[str]:
    """Return `request.relations`, or else `default_names`, without the excluded ones and their inverses."""
    resolve, vocabulary = predictor.lookup.resolve_relation_list, predictor.vocabulary
    names, indices = resolve(request.relations) or default_names, vocabulary.relation_to_index
    if not (excluded_names := resolve(request.exclude_relations)):
        return names
    excluded = {indices[name] % len(vocabulary.relations) for name in excluded_names}
    if not (names := [name for name in names if indices[name] % len(vocabulary.relations) not in excluded]):
        raise UsageError(f"--exclude-relations {','.join(excluded_names)} leaves no relation to predict.")
    return names


def _build_entity_mask(
    predictor: Predictor, request: PredictionRequest, column: str, *, apply_branch: bool, is_text_query: bool
) -> BoolArray:
    """Return a mask of the entities that `request` allows in `column`, which is "head" or "tail"."""
    allowed = predictor.is_in_graph & (predictor.is_term | is_text_query | request.include_text)
    if entity_type := request.head_type if column == "head" else request.tail_type:
        members = predictor.types.filter(pl.col("type").str.to_lowercase() == entity_type.lower())["entity"]
        if members.is_empty():
            raise UnknownNameError.among("type", entity_type, predictor.types["type"].unique().sort())
        allowed &= np.isin(np.arange(len(allowed)), members.to_numpy())
    if apply_branch and request.branch is not None:
        branch_root = predictor.get_entity_index(request.branch)
        allowed &= predictor.reasoner.get_descendant_mask(np.array([branch_root]))
    return allowed


def _rank_across_relations(rows: pl.DataFrame, anchor_column: str, top: int) -> pl.DataFrame:
    """Keep each anchor's first `top` of the sorted `rows`, with the anchors in the order of their queries."""
    rank = pl.int_range(1, pl.len() + 1).over(anchor_column)
    return (
        rows.with_columns(rank=rank)
        .filter(pl.col("rank") <= top)
        .sort(pl.col("query").min().over(anchor_column), "rank")
    )


def _resolve_column(predictor: Predictor, file: InputFile, rows: pl.DataFrame, column: str) -> pl.Series:
    """Resolve `rows[column]` to entity ids. Unknown names give null and a warning, or an error if all are."""
    ids = predictor.lookup.resolve_entities(rows[column])
    if unknown_count := ids.null_count():
        name, line = rows.filter(ids.is_null()).select(column, "line").row(0)
        error = predictor.lookup.build_unknown_entity_error(name).at(file, line)
        if unknown_count == len(ids):
            raise error
        log.warning(
            "%s rows name an unknown entity, and are skipped. The first: %s", f"{unknown_count:,}", error
        )
    return ids
