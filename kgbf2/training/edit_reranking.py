"""Training the edit reranker, on copies of an ontology that lack what curators add."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl
from msgspec import structs

from kgbf2.evaluation.splits import Split
from kgbf2.graph.reasoner import Reasoner
from kgbf2.models.protocol import Facts
from kgbf2.reranking.bundle import ModelBundle
from kgbf2.reranking.edits.candidates import EditCandidateGenerator
from kgbf2.reranking.edits.ensemble import FOLD_COUNT
from kgbf2.reranking.edits.links import Hierarchy
from kgbf2.reranking.edits.pair_features import TextIndex
from kgbf2.reranking.edits.scorer import EditScorer
from kgbf2.reranking.edits.trees import TreeEnsemble
from kgbf2.training.context import TrainingContext
from kgbf2.training.edit_calibration import add_context_columns, add_model_weight, fit_calibration
from kgbf2.training.edit_classifier import fit_ensemble, fit_pilot
from kgbf2.training.edit_examples import ExampleBuilder, Examples
from kgbf2.training.edits import OTHER_RELATION_COPIES, EditedGraph, EditSimulator
from kgbf2.training.reranking import fit_feature_set
from kgbf2.utils.progress import show_progress

_TARGET_LINK_COUNT, _MAX_COPIES = 50_000, 10
"""Edits are simulated on enough copies to have the first number of hierarchy links in total.

Each relation adds to the cost of a copy, so other relations lower the limit to `OTHER_RELATION_COPIES`.
"""
_MAX_REFITTED_LINKS = 10_000
"""Up to this size, each copy gets its own feature providers. Path rules that were mined from the hidden links
of a small graph would reveal them."""
_LATEST_COPY_START = 0.55
"""A fraction of the time limit."""
_PILOT_QUERY_COUNT = 600
_RELEASE_BUDGET = 0.5


def add_edit_reranker(
    context: TrainingContext,
    bundle: ModelBundle,
    split: Split,
    hierarchy_relation: int,
    releases: Sequence[EditedGraph],
) -> ModelBundle:
    """Return `bundle` with a calibrated classifier, which also learns from the earlier `releases`."""
    vocabulary, providers, rng = context.metadata.vocabulary, context.options.features, context.rng
    feature_set = fit_feature_set(context, split.train, providers)
    text_index = TextIndex(context.metadata)
    facts = split.train.append(split.withheld)
    link_count = int((facts.triples[:, 1] == hierarchy_relation).sum())
    max_copies = _MAX_COPIES if vocabulary.is_hierarchical.all() else OTHER_RELATION_COPIES
    copy_count = min(math.ceil(_TARGET_LINK_COUNT / link_count), max_copies)
    parts, hierarchies, names = list[Examples](), list[Hierarchy](), list[str]()
    pilot: TreeEnsemble | None = None
    for edited, budget in _iter_copies(context, facts, hierarchy_relation, copy_count, releases):
        copy_features = (
            fit_feature_set(context, edited.facts, providers)
            if link_count <= _MAX_REFITTED_LINKS
            else feature_set.replace_facts(edited.facts.triples)
        )
        generator = EditCandidateGenerator(bundle.model, copy_features, text_index)
        names = names or generator.list_input_names(hierarchy_relation)
        reasoner = Reasoner(vocabulary, context.graph, copy_features.facts)
        builder = ExampleBuilder(generator, names, edited, reasoner, split.test.positives, rng)
        queries = builder.sample_queries(context.reranker_budget * budget)
        pilot_queries = queries.head(0 if pilot else _PILOT_QUERY_COUNT)
        with show_progress("Computing reranker features", len(pilot_queries) + len(queries)) as advance:
            pilot = pilot or fit_pilot(builder.build_examples(pilot_queries, None, advance), rng)
            examples = builder.build_examples(queries, pilot, advance)
        # A release says too little about precision, because it lacks many true links as well.
        is_shown = pl.col("is_shown") & (len(parts) >= len(releases))
        parts.append(replace(examples, rows=examples.rows.with_columns(is_shown, copy=len(parts))))
        hierarchies.append(generator.pair_features.hierarchy)

    with show_progress("Training the reranker"):
        examples = Examples.concatenate(parts)
        folds = rng.integers(FOLD_COUNT, size=len(context.metadata.entities))
        # A short time limit leaves so few queries that a random fold could be empty.
        anchors = examples.rows.filter("is_labeled")["anchor"].unique(maintain_order=True)
        folds[anchors.head(FOLD_COUNT).to_numpy()] = range(FOLD_COUNT)
        example_folds = folds[examples.rows["anchor"].to_numpy()]
        ensemble = fit_ensemble(examples, example_folds, rng)
        logits = ensemble.compute_out_of_fold_logits(examples.features, example_folds)
        rows = add_context_columns(examples.rows.with_columns(logit=logits), hierarchies, vocabulary)
        scorer = EditScorer(names, ensemble, fit_calibration(rows, vocabulary))
        generator = EditCandidateGenerator(bundle.model, feature_set, text_index, ensemble)
        scorer = add_model_weight(scorer, folds, generator, split, hierarchy_relation, rng)
    card = structs.replace(
        bundle.card, calibration=(1.0, 0.0), features=feature_set.feature_names, edit_features=names
    )
    return replace(bundle, card=card, feature_set=feature_set, reranker_network=scorer)


def _iter_copies(
    context: TrainingContext,
    facts: Facts,
    hierarchy_relation: int,
    copy_count: int,
    releases: Sequence[EditedGraph],
) -> Iterator[tuple[EditedGraph, float]]:
    """Yield the earlier releases, and then `copy_count` simulated copies, or as many as time permits.

    Each comes with its fraction of the query budgets.
    """
    yield from ((release, _RELEASE_BUDGET) for release in releases)
    simulator = EditSimulator(context.metadata, facts, hierarchy_relation, context.rng)
    for index in range(copy_count):
        if index == 0 or time.monotonic() < context.get_deadline(_LATEST_COPY_START):
            yield simulator.build_copy(index), 1 / copy_count
