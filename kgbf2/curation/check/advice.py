"""Advice from a link model of the base version: implausible new links, and likelier parents for new terms."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
from filelock import FileLock

from kgbf2.curation.check.change import FINDINGS, Change, build_findings
from kgbf2.curation.check.records import ADVICE
from kgbf2.errors import ModelError
from kgbf2.graph.schema import HIERARCHY_RELATIONS, TRIPLE
from kgbf2.graph.vocabulary import MISSING_INDEX
from kgbf2.inference.prediction import PredictionRequest, predict_links
from kgbf2.inference.predictor import Predictor
from kgbf2.models.metadata import to_metadata_rows
from kgbf2.models.registry import ModelRegistry
from kgbf2.reranking.bundle import ModelBundle, resolve_device
from kgbf2.training.options import TrainOptions
from kgbf2.training.pipeline import train_model

log = logging.getLogger(__name__)

MIN_TRAINING_LINKS = 50
_MAX_CHANGED_FRACTION = 0.05
"""A cached model is reused while at most this fraction of the base version's links differ from its own."""
_TRAINING_LINKS_FILE = "training-links.parquet"
_MAX_PLAUSIBLE_RANK = 100
_MAX_PLAUSIBLE_FRACTION = 0.1
"""In a small ontology, only this fraction of the terms counts as plausible for one query."""
_NEIGHBOR_RANK = 10
"""A parent, child or ancestor of an answer up to this rank is plausible too."""
_MIN_SUGGESTED_PROBABILITY = 0.5
_MIN_PROBABILITY_RATIO = 2.0
_HEAD, _TAIL, _RANK, _PROBABILITY = map(pl.col, ("head", "tail", "rank", "probability"))
_QUERY = ("head", "relation")


def load_or_train_model(change: Change, cache_directory: Path, options: TrainOptions) -> ModelBundle:
    """Return the cached model of this ontology, or train one on the base version and cache it."""
    links, encodings_directory = change.base.links, cache_directory / "encodings"
    registry = ModelRegistry(cache_directory / "models")
    # Each version of an ontology has the same main namespace, whatever its file name.
    identity = change.main_namespace or " ".join(links["relation"].unique().sort())
    name = hashlib.sha256(identity.encode()).hexdigest()[:16]
    cache_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(cache_directory / f"{name}.lock"):
        if name in registry.list_names():
            with suppress(ModelError):  # A damaged or incompatible model is replaced.
                card, directory = registry.find_model(name)
                training_links = pl.read_parquet((directory / _TRAINING_LINKS_FILE).read_bytes())
                changed_count = pl.concat([links, training_links]).is_unique().sum()
                if changed_count <= _MAX_CHANGED_FRACTION * len(links):
                    return ModelBundle.load(
                        card, directory, resolve_device(options.device), encodings_directory
                    )
        log.info("Training a model for advice on the base version. It is cached in %s.", cache_directory)
        bundle = train_model(change.base.graph, options, encodings_directory, None)

        def write_files(directory: Path) -> None:
            bundle.save(directory)
            links.write_parquet(directory / _TRAINING_LINKS_FILE)

        registry.remove_model(name)
        registry.save_model(bundle.card, name, write_files)
        return bundle


def select_advisable_links(change: Change) -> pl.DataFrame:
    """Return the added links from an active term of the ontology to a term of the base version."""
    return change.added_links.filter(
        change.is_local("head"),
        _HEAD.is_in(change.new.active_ids.implode()),
        _TAIL.is_in(change.base.active_ids.implode()),
        pl.col("relation").is_in(change.base.links["relation"].unique().implode()),
    )


def find_advice(change: Change, links: pl.DataFrame, bundle: ModelBundle) -> pl.DataFrame:
    """Return advice on `links`. The model ranks each against the base version, with no added link known."""
    entities = change.new.graph.entities
    new_terms = to_metadata_rows(entities.filter(pl.col("id").is_in(change.added_ids.implode())))
    predictor = Predictor(bundle, change.base.graph, new_terms)
    triples = predictor.vocabulary.encode_triples(links)
    is_rankable = (triples != MISSING_INDEX).all(1) & predictor.is_in_graph[triples[:, 0]]
    # The model ranks no link that the base version entails or contradicts, such as a move to a grandparent.
    is_rankable[is_rankable] = ~predictor.is_excluded(triples[is_rankable], unfiltered=False)
    if (links := links.filter(is_rankable)).is_empty():
        return FINDINGS.create_empty().collect()
    top = int(
        np.clip(_MAX_PLAUSIBLE_FRACTION * predictor.is_in_graph.sum(), _NEIGHBOR_RANK, _MAX_PLAUSIBLE_RANK)
    )
    answers = pl.concat(
        predict_links(
            predictor,
            PredictionRequest(relation=relation, top=top),
            heads=rows["head"].unique(maintain_order=True),
        ).rows.select(*TRIPLE, "rank", "probability")
        for (relation,), rows in links.group_by("relation", maintain_order=True)
    )
    links = links.join(answers, TRIPLE, "left", maintain_order="left")
    links = links.join(_select_suggestions(change, answers), _QUERY, "left", maintain_order="left")
    implausible = _drop_near_answers(change, links.filter(_RANK.is_null()), answers, top)
    suggestion = change.describe_term("suggestion")
    implausible_reason = pl.lit(
        f"It is not among the model's first {top} answers, nor near its best ones."
    ) + (pl.format(" Its best is {}.", suggestion).fill_null(""))
    parents = _find_likelier_parents(change, links).join(implausible, _QUERY, "anti", maintain_order="left")
    parent_reason = pl.format(
        "The model prefers {}, with probability {}.", suggestion, pl.col("suggestion_probability").round(2)
    )
    return pl.concat(
        [
            build_findings(implausible, "implausible", ADVICE, implausible_reason),
            build_findings(parents, "parent", ADVICE, parent_reason),
        ]
    )


def _select_suggestions(change: Change, answers: pl.DataFrame) -> pl.DataFrame:
    """Return each query's best answer that the new version neither has, entails nor contradicts."""
    rows = answers.filter(_RANK <= _NEIGHBOR_RANK, _TAIL.is_in(change.new.active_ids.implode()))
    rows = change.subtract_links(rows, change.new.links)
    reasoner = change.new.structure.reasoner
    rows = rows.filter(~reasoner.is_entailed_or_inconsistent(reasoner.vocabulary.encode_triples(rows)))
    best = rows.sort("rank").unique(_QUERY, keep="first")
    return best.select(*_QUERY, suggestion=_TAIL, suggestion_probability=_PROBABILITY)


def _drop_near_answers(change: Change, links: pl.DataFrame, answers: pl.DataFrame, top: int) -> pl.DataFrame:
    """Drop the `links` whose tail is an ancestor or a child of one of the best `answers` to their query."""
    graph, neighbor_rank = change.base.graph, max(top * _NEIGHBOR_RANK // _MAX_PLAUSIBLE_RANK, 1)
    best = answers.filter(neighbor_rank >= _RANK).select(*_QUERY, answer=_TAIL)
    pairs = (
        links.select(TRIPLE).join(best, _QUERY).filter(pl.col("answer").is_in(graph.entities["id"].implode()))
    )
    hierarchy = change.base.links.filter(pl.col("relation").is_in(HIERARCHY_RELATIONS))
    near = [pairs.join(hierarchy.select(tail=_HEAD, answer=_TAIL), ["tail", "answer"], "semi")]
    for relation in hierarchy["relation"].unique():
        paths = pairs.select(head="answer", relation=pl.lit(relation), tail=_TAIL)
        near.append(
            pairs.filter(change.base.structure.reasoner.has_path(graph.vocabulary.encode_triples(paths)))
        )
    return links.join(pl.concat(near), TRIPLE, "anti", maintain_order="left")


def _find_likelier_parents(change: Change, links: pl.DataFrame) -> pl.DataFrame:
    """Return, for each new term with a much likelier parent than all of its own, its likeliest link."""
    is_parent_link = pl.col("relation").is_in(HIERARCHY_RELATIONS) & _HEAD.is_in(change.added_ids.implode())
    unranked = change.added_links.filter(is_parent_link).join(links, TRIPLE, "anti")
    likeliest = (
        links.filter(is_parent_link)
        .join(unranked, "head", "anti")
        .sort("head", "rank", "tail", nulls_last=True)
        .unique("head", keep="first", maintain_order=True)
    )
    probability = pl.col("suggestion_probability")
    return likeliest.filter(
        probability >= _MIN_SUGGESTED_PROBABILITY,
        probability >= _MIN_PROBABILITY_RATIO * _PROBABILITY.fill_null(0.0),
    ).sort(probability, descending=True, maintain_order=True)
