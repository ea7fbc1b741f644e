"""Train on an old ontology release, and rank the links that a later release added."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import polars as pl

from kgbf2.errors import InputError
from kgbf2.evaluation.edit_kinds import classify_edits
from kgbf2.evaluation.intervals import compute_mean_interval
from kgbf2.experiments.baselines import LexicalBaseline
from kgbf2.experiments.results import LEXICAL_BASELINE, LINK_KINDS, AddedLink, Backtest, BulkRecall, Recall
from kgbf2.graph.id_mapping import IdMapping
from kgbf2.graph.merge import Graph
from kgbf2.graph.reasoner import Reasoner
from kgbf2.graph.schema import TRIPLE
from kgbf2.graph.vocabulary import (
    MISSING_INDEX,
    IndexArray,
    Vocabulary,
    drop_incomplete,
    find_indices,
    get_unique_rows,
    isin_rows,
)
from kgbf2.inference.prediction import DEFAULT_BULK_LIMIT, PredictionRequest, predict_links
from kgbf2.inference.predictor import Predictor
from kgbf2.inference.search import search_answers
from kgbf2.ingestion.releases import load_release
from kgbf2.models.metadata import ModelMetadata, to_metadata_rows
from kgbf2.reading.loader import IngestOptions
from kgbf2.training.options import TrainOptions
from kgbf2.training.pipeline import train_model
from kgbf2.utils.caching import cached_property

logger = logging.getLogger(__name__)

_MAX_RANK = 100
_RANK_COLUMNS = ("rank", "lexical_rank")
_TRIPLE_COLUMNS = ["anchor", "relation", "answer"]


@dataclass(frozen=True)
class ReleaseDiff:
    """The differences between two releases, expressed in the ids of the old release."""

    old: Graph
    new: Graph

    @cached_property
    def old_metadata(self) -> ModelMetadata:
        return ModelMetadata.from_graph(self.old)

    @cached_property
    def lineage(self) -> pl.DataFrame:
        """One row per old term that still exists: its `old` id, its `new` id and a `representative`.

        `representative` is one old id, shared by all old terms that have the same new id.
        """
        old_ids = self.old_metadata.entities["id"]
        replacements = IdMapping(self.new.scan_entity_rows(), self.new.merged_ids).replacements
        pairs = pl.DataFrame({"old": old_ids, "new": old_ids.replace(replacements)}).filter(
            pl.col("new").is_in(self._new_metadata.entities["id"].implode())
        )
        unchanged_first = pairs.sort(pl.col("old") != pl.col("new"), "old")
        return unchanged_first.with_columns(representative=pl.col("old").first().over("new"))

    @cached_property
    def new_terms(self) -> pl.DataFrame:
        """Metadata rows for the added terms, with only the input of `place`: id, label and definition."""
        terms = self._new_metadata.entities.join(
            self.lineage, left_on="id", right_on="new", how="anti", maintain_order="left"
        )
        return to_metadata_rows(terms.select("id", "label", "description"))

    @cached_property
    def added_links(self) -> pl.DataFrame:
        """The unique facts that only the new release has. `implied` marks those that the old one entails."""
        entity_columns, new_metadata = pl.col("head", "tail"), self._new_metadata
        links = self.new.facts.select(TRIPLE).filter(
            pl.all_horizontal(entity_columns.is_in(new_metadata.entities["id"].implode())),
            pl.col("relation").is_in(new_metadata.relations.filter(~pl.col("text"))["id"].implode()),
        )
        lineage = self.lineage.unique("new")
        links = links.with_columns(entity_columns.replace(lineage["new"], lineage["representative"]))

        vocabulary = self._build_joint_vocabulary()
        triples = vocabulary.canonicalize_triples(vocabulary.encode_triples(links))
        old_facts = self.old.facts.with_columns(self.to_representatives(entity_columns))
        old_triples = drop_incomplete(vocabulary.encode_triples(old_facts))
        is_first = pl.DataFrame(triples, orient="row").to_struct().is_first_distinct().to_numpy()
        is_added = is_first & ~isin_rows(triples, vocabulary.canonicalize_triples(old_triples))
        is_entailed = Reasoner(vocabulary, self.old, old_triples).is_entailed(triples[is_added])
        return links.filter(is_added).with_columns(implied=is_entailed)

    def to_representatives(self, old_ids: pl.Expr) -> pl.Expr:
        """Map `old_ids` so that the terms that the new release merges have the same id."""
        return old_ids.replace(self.lineage["old"], self.lineage["representative"])

    @cached_property
    def _new_metadata(self) -> ModelMetadata:
        return ModelMetadata.from_graph(self.new)

    def _build_joint_vocabulary(self) -> Vocabulary:
        """Return a vocabulary for both releases, in which the old relation declarations take precedence."""
        relations = pl.concat([self.old_metadata.relations, self._new_metadata.relations])
        entity_ids = pl.concat([self.old_metadata.entities["id"], self.new_terms["id"]])
        return Vocabulary(entity_ids, relations.unique("id", keep="first", maintain_order=True))


@dataclass(frozen=True)
class _ModelMethod:
    """Proposes links with the trained model, as `predict` does."""

    predictor: Predictor

    def rank_answers(self, queries: IndexArray, top: int) -> pl.DataFrame:
        """Return `query`, `answer`, `score` and `rank` for the `top` answers to `queries` [n, 2]."""
        is_candidate = self.predictor.is_in_graph & self.predictor.is_term
        return search_answers(self.predictor, queries, is_candidate, top, None, unfiltered=False)

    def predict_in_bulk(self) -> IndexArray:
        """Return the triples [n, 3] of a bulk prediction over all entities, best first."""
        rows = predict_links(self.predictor, PredictionRequest(limit=DEFAULT_BULK_LIMIT)).rows
        return self.predictor.vocabulary.encode_triples(rows)


@dataclass(frozen=True)
class _LexicalMethod:
    """Like `_ModelMethod`, with `LexicalBaseline` scores. `predictor` provides only the terms and filters."""

    predictor: Predictor

    def rank_answers(self, queries: IndexArray, top: int) -> pl.DataFrame:
        baseline = LexicalBaseline(self.predictor.bundle.model.catalogue, self.predictor.graph.facts)
        answers = baseline.predict_answers(queries)
        answers = answers.filter(~self.predictor.is_excluded(_to_triples(queries, answers), unfiltered=False))
        answers = answers.with_columns(rank=pl.int_range(1, pl.len() + 1).over("query"))
        return answers.filter(pl.col("rank") <= top)

    def predict_in_bulk(self) -> IndexArray:
        relations = range(len(self.predictor.vocabulary.relations))
        is_plausible = [self.predictor.profiles.find_plausible_anchors(relation) for relation in relations]
        queries = np.argwhere(np.stack(is_plausible, 1))
        answers = self.rank_answers(queries, PredictionRequest().top)
        answers = answers.sort("score", descending=True, maintain_order=True)
        return _to_triples(queries, answers.head(DEFAULT_BULK_LIMIT))


def run_backtest(old: Path, new: Path, ingest_options: IngestOptions, options: TrainOptions) -> Backtest:
    """Train on the release `old` in a temporary workspace, and measure the recall of the links in `new`."""
    with TemporaryDirectory(prefix="kgbf2-backtest-") as scratch_directory:
        diff = ReleaseDiff(
            load_release(old, Path(scratch_directory, "old"), ingest_options),
            load_release(new, Path(scratch_directory, "new"), ingest_options),
        )
        if diff.lineage.is_empty():
            raise InputError(new, f"it shares no term with {old}", "Give two releases of one ontology.")
        links = diff.added_links.filter(~pl.col("implied")).drop("implied")
        if links.is_empty():
            raise InputError(new, f"it adds no link to what {old} implies", "Give the older release first.")
        _warn_if_swapped(diff, old, new)

        bundle = train_model(diff.old, options, Path(scratch_directory, "encodings"), None)
        predictor = Predictor(bundle, diff.old)
        placement_predictor = Predictor(bundle, diff.old, diff.new_terms)

        links = placement_predictor.add_labels(links).with_columns(kind=_classify_links(diff))
        links = links.with_columns(_classify_edits(placement_predictor.vocabulary, diff.old, links))
        old_term_links = links.filter(kind="old_to_old")
        new_term_links = links.filter(pl.col("kind") != "old_to_old")
        links = pl.concat(
            [
                _add_ranks(predictor, diff, old_term_links),
                _add_ranks(placement_predictor, diff, new_term_links),
            ]
        )
        links = links.sort(pl.col("kind").cast(pl.Enum(list(LINK_KINDS))), "rank", *TRIPLE, nulls_last=True)
        return Backtest(
            model=options.model,
            train_seconds=bundle.card.train_seconds,
            new_terms=len(diff.new_terms),
            followed_ids=int((diff.lineage["old"] != diff.lineage["new"]).sum()),
            added=len(links),
            already_implied=int(diff.added_links["implied"].sum()),
            barred=int(links["barred"].sum()),
            recall=list(_compute_recall(links, "kind", options.model)),
            recall_by_relation=list(_compute_recall(links, "relation", options.model)),
            recall_by_edit=list(_compute_recall(links, "edit", options.model)),
            bulk=list(_compute_bulk_recall(predictor, diff, old_term_links, options.model)),
            links=msgspec.convert(links.drop("anchor").to_dicts(), list[AddedLink]),
        )


def _warn_if_swapped(diff: ReleaseDiff, old: Path, new: Path) -> None:
    """Warn if more terms were deleted than added. Ontologies make terms obsolete, and rarely delete them."""
    remaining_ids = pl.concat([diff.new.entities["id"], diff.lineage["old"]])
    deleted_count = int((~diff.old_metadata.entities["id"].is_in(remaining_ids.implode())).sum())
    if deleted_count > len(diff.new_terms):
        message = "warning: %r lacks %s terms of %r. Is it the later release?"
        logger.warning(message, new.name, f"{deleted_count:,}", old.name)


def _classify_links(diff: ReleaseDiff) -> pl.Expr:
    """Return the `LINK_KINDS` key of each link, according to whether its head and tail are new terms."""
    new_ids = diff.new_terms["id"].implode()
    ages = (
        pl.when(pl.col(column).is_in(new_ids)).then(pl.lit("new")).otherwise(pl.lit("old"))
        for column in ("head", "tail")
    )
    return pl.concat_str(*ages, separator="_to_")


def _classify_edits(vocabulary: Vocabulary, old: Graph, links: pl.DataFrame) -> pl.Series:
    """Return the kind of edit of each of `links`. A term inserted above an old term moves that term down."""
    triples, facts = vocabulary.encode_triples(links), old.encoded.to_triples(vocabulary)
    has_new_head = links["kind"].str.starts_with("new").to_numpy()
    edits = classify_edits(vocabulary, facts, triples)
    facts = np.concatenate([facts, triples[has_new_head]])
    return edits.scatter(
        np.flatnonzero(~has_new_head), classify_edits(vocabulary, facts, triples[~has_new_head])
    )


def _add_ranks(predictor: Predictor, diff: ReleaseDiff, links: pl.DataFrame) -> pl.DataFrame:
    """Add `rank`, `lexical_rank`, `barred` and `anchor` to `links`.

    The anchor of the query is the head, or the tail if only the tail is a new term.
    """
    triples = predictor.vocabulary.encode_triples(links)
    has_relation = triples[:, 1] != MISSING_INDEX
    is_head_query = (links["kind"] == "old_to_new").to_numpy()
    triples = np.where(is_head_query[:, None], predictor.vocabulary.invert_triples(triples), triples)
    is_excluded = ~has_relation
    is_excluded[has_relation] = predictor.is_excluded(triples[has_relation], unfiltered=False)
    ranks = {column: pl.Series([None] * len(links), dtype=pl.Int64) for column in _RANK_COLUMNS}
    if has_relation.any():
        indices, known_triples = np.flatnonzero(has_relation), triples[has_relation]
        ranks["rank"].scatter(indices, _compute_query_ranks(_ModelMethod(predictor), diff, known_triples))
        ranks["lexical_rank"].scatter(
            indices, _compute_query_ranks(_LexicalMethod(predictor), diff, known_triples)
        )
    return links.with_columns(**ranks, barred=is_excluded, anchor=triples[:, 0])


def _compute_query_ranks(
    method: _ModelMethod | _LexicalMethod, diff: ReleaseDiff, links: IndexArray
) -> pl.Series:
    """Return the rank of each (anchor, relation, answer) in `links`, or null beyond `_MAX_RANK`."""
    queries = get_unique_rows(links[:, :2])
    answers = method.rank_answers(queries, _MAX_RANK)
    proposed = _to_triples(queries, answers)
    proposed[:, 2] = _get_representative_indices(method.predictor, diff)[proposed[:, 2]]
    return _find_best_ranks(links, proposed, answers["rank"].to_numpy())


def _compute_bulk_ranks(
    method: _ModelMethod | _LexicalMethod, diff: ReleaseDiff, links: IndexArray
) -> pl.Series:
    """Return the one-based row of each of `links` [n, 3] in a bulk prediction, or null."""
    proposed, canonicalize = method.predict_in_bulk(), method.predictor.vocabulary.canonicalize_triples
    proposed[:, ::2] = _get_representative_indices(method.predictor, diff)[proposed[:, ::2]]
    return _find_best_ranks(canonicalize(links), canonicalize(proposed), np.arange(len(proposed)) + 1)


def _to_triples(queries: IndexArray, answers: pl.DataFrame) -> IndexArray:
    return np.column_stack([queries[answers["query"].to_numpy()], answers["answer"].to_numpy()])


def _get_representative_indices(predictor: Predictor, diff: ReleaseDiff) -> IndexArray:
    """Map each entity to its representative, so that a term later merged into the answer is correct too."""
    ids = predictor.vocabulary.entity_ids
    return find_indices(ids.to_frame("id").select(diff.to_representatives(pl.col("id"))).to_series(), ids)


def _find_best_ranks(links: IndexArray, proposed: IndexArray, ranks: IndexArray) -> pl.Series:
    """Return the smallest of `ranks` at which each of `links` occurs in `proposed`, or null."""
    expected, actual = (pl.DataFrame(triples, _TRIPLE_COLUMNS, orient="row") for triples in (links, proposed))
    best_ranks = actual.with_columns(rank=ranks).group_by(_TRIPLE_COLUMNS).min()
    return expected.join(best_ranks, _TRIPLE_COLUMNS, "left", maintain_order="left")["rank"].cast(pl.Int64)


def _compute_recall(links: pl.DataFrame, group_column: str, model: str) -> Iterator[Recall]:
    for (kind,), rows in links.group_by(group_column, maintain_order=True):
        for method, column in zip((model, LEXICAL_BASELINE), _RANK_COLUMNS, strict=True):
            ranks = rows[column].cast(pl.Float64).fill_null(np.inf).to_numpy()
            top_1, top_10, top_100 = (int((ranks <= cutoff).sum()) for cutoff in (1, 10, 100))
            yield Recall(
                kind=kind,
                method=method,
                links=len(rows),
                top_1=top_1,
                top_10=top_10,
                top_100=top_100,
                mrr=float((1 / ranks).mean()),
                mrr_interval=compute_mean_interval(1 / ranks, rows["anchor"].to_numpy()),
            )


def _compute_bulk_recall(
    predictor: Predictor, diff: ReleaseDiff, links: pl.DataFrame, model: str
) -> Iterator[BulkRecall]:
    if links.is_empty():
        return
    for name, method in ((model, _ModelMethod(predictor)), (LEXICAL_BASELINE, _LexicalMethod(predictor))):
        ranks = _compute_bulk_ranks(method, diff, predictor.vocabulary.encode_triples(links))
        first_100, first_1000, first_10000 = (int((ranks <= cutoff).sum()) for cutoff in (100, 1000, 10_000))
        yield BulkRecall(
            method=name, links=len(links), first_100=first_100, first_1000=first_1000, first_10000=first_10000
        )
