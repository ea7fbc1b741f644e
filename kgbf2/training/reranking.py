"""Training the reranker and the triple classifier, on facts that the embedding model was not trained on."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from msgspec import structs

from kgbf2.errors import UsageError
from kgbf2.evaluation.splits import LabeledTriples, Split, select_parallel_triples, split_randomly
from kgbf2.graph.reasoner import Reasoner
from kgbf2.graph.schema import APPEARS_IN, CO_OCCURRENCE
from kgbf2.graph.vocabulary import MISSING_INDEX, find_indices
from kgbf2.models.protocol import Facts
from kgbf2.models.ranker import Ranker
from kgbf2.reranking.bundle import ModelBundle
from kgbf2.reranking.candidates import CandidateGenerator
from kgbf2.reranking.feature_set import FeatureSet
from kgbf2.reranking.features.documents import DocumentFeatures
from kgbf2.reranking.features.protocol import FeatureContext
from kgbf2.reranking.features.typed_paths import TypedPathFeatures
from kgbf2.reranking.network import CandidateBatch, RerankerMlp, fit_platt_scaling, fit_reranker_mlp
from kgbf2.training.context import TrainingContext
from kgbf2.training.cross_fitting import build_fold_examples, fit_stacked_reranker
from kgbf2.training.reranker_examples import ExampleSource
from kgbf2.training.trainer import train_for_epochs
from kgbf2.utils.progress import show_progress

_MAX_ANCHORS, _MAX_QUERIES, _MAX_STEPS = 20_000, 12_000, 1000
_CALIBRATION_TOP_K = 10
_TARGET_HELD_OUT_COUNT, _MAX_EXTRA_SPLITS = 1500, 6
_EXTRA_SPLIT_LATEST_START, _EXTRA_SPLIT_DEADLINE = 0.5, 0.6
"""Fractions of the time limit."""


@dataclass(frozen=True)
class _RerankerDataset:
    """One model's candidates for queries whose answers it was not trained on."""

    train: CandidateBatch
    """From `Split.valid`."""
    valid: CandidateBatch
    """From `Split.test`."""
    is_predictable: torch.Tensor
    """[query, candidate]: the candidates in `valid` that pass the filters of `predict`."""


def add_reranker(context: TrainingContext, bundle: ModelBundle, split: Split) -> ModelBundle:
    """Return `bundle` with a calibrated reranker, and a classifier if `split` has enough false triples."""
    generator = CandidateGenerator(bundle.model, _fit_general_feature_set(context, split.train))
    feature_set, datasets = generator.feature_set, [_build_dataset(context, generator, split)]
    has_targets = context.metadata.target_relations and context.metadata.is_target(feature_set.facts).any()
    if has_targets and len(split.held_out.positives) < _TARGET_HELD_OUT_COUNT:
        folds = build_fold_examples(context, generator, split.held_out.positives)
        model_feature_count = folds.features.shape[2] - sum(map(len, feature_set.feature_names.values()))
        with show_progress("Training the reranker"):
            network = fit_stacked_reranker(context, folds, datasets[0].train, model_feature_count)
    else:
        if context.validation_triples is None:
            datasets += _build_extra_datasets(context, split, bundle.card.epochs)
        network = _fit_network(context, datasets)
    calibration = _fit_calibration(network, datasets)
    classifier = None
    if split.can_fit_classifier:
        classifier = _fit_classifier(context, generator, split)
    card = structs.replace(
        bundle.card,
        calibration=calibration,
        classifier=classifier is not None,
        features=feature_set.feature_names,
    )
    return ModelBundle(card, bundle.model, bundle.split, feature_set, network, classifier)


def check_transferable(context: TrainingContext, source: ModelBundle, facts: Facts) -> None:
    """Raise `UsageError` if the reranker of `source` would get other feature columns from `facts`."""
    if source.feature_set is None:
        return
    feature_context = FeatureContext(context.metadata, facts.triples[:0])
    has_documents = bool(DocumentFeatures.fit(feature_context, facts, 0, context.rng).feature_names)
    if has_documents != bool(source.feature_set.feature_names["documents"]):
        raise UsageError(
            f"--from {source.card.name} keeps that model's reranker, but the graph has "
            f"{'gained' if has_documents else 'lost'} its {APPEARS_IN} edges, which change the reranker's "
            "features. Train without --from."
        )


def transfer_reranker(
    context: TrainingContext, bundle: ModelBundle, source: ModelBundle, facts: Facts
) -> ModelBundle:
    """Return `bundle` with the reranker of `source`, if it has one, and features refitted on `facts`."""
    if source.reranker_network is None or source.feature_set is None:
        return bundle
    source_relations = source.vocabulary.relations["id"]
    indices = find_indices(bundle.vocabulary.relations["id"], source_relations)
    inverse_indices = np.where(indices == MISSING_INDEX, MISSING_INDEX, indices + len(source_relations))
    network = source.reranker_network.reindex_relations(
        torch.from_numpy(np.concatenate([indices, inverse_indices]))
    )
    providers = source.feature_set.providers
    feature_set = _fit_providers(
        context, facts, source.feature_set.extra_providers, has_types=not source.card.edit_features
    )
    if isinstance(typed_paths := providers.get("typed_paths"), TypedPathFeatures):
        feature_set = feature_set.with_provider("typed_paths", typed_paths.transfer(feature_set.context))
    card = structs.replace(
        bundle.card,
        calibration=source.card.calibration,
        features=feature_set.feature_names,
        edit_features=source.card.edit_features,
    )
    return replace(bundle, card=card, feature_set=feature_set, reranker_network=network)


def fit_feature_set(
    context: TrainingContext, facts: Facts, extra_providers: Sequence[str], *, has_types: bool = False
) -> FeatureSet:
    """Fit the default providers, `extra_providers` and, if there is a corpus, the one for its mentions."""
    has_corpus = len(context.mentions) or CO_OCCURRENCE in context.metadata.vocabulary.relation_to_index
    providers = ["mentions", *extra_providers] if has_corpus else extra_providers
    return _fit_providers(context, facts, providers, has_types=has_types)


def _fit_general_feature_set(context: TrainingContext, facts: Facts) -> FeatureSet:
    typed_paths = ["typed_paths"] if context.metadata.target_relations else []
    providers = ["collaborative", *typed_paths, *context.options.features]
    return fit_feature_set(context, facts, providers, has_types=True)


def _fit_providers(
    context: TrainingContext, facts: Facts, extra_providers: Sequence[str], *, has_types: bool
) -> FeatureSet:
    """Fit the default and the `extra_providers`. With `has_types`, entity types limit the candidates."""
    max_anchors = math.ceil(context.reranker_budget * _MAX_ANCHORS)
    fields = {"mentions": context.mentions} if "mentions" in extra_providers else {}
    if has_types:
        fields["entity_types"] = context.entity_types
    with show_progress("Fitting reranker features"):
        return FeatureSet.fit(context.metadata, facts, max_anchors, context.rng, extra_providers, **fields)


def _build_extra_datasets(context: TrainingContext, split: Split, epochs: int) -> list[_RerankerDataset]:
    """Split `split.train` again and train more models, if `split` holds out too few facts for a reranker.

    This happens only for a small graph, where training is fast.
    """
    datasets = []
    for _ in range(min(_TARGET_HELD_OUT_COUNT // len(split.held_out.positives), _MAX_EXTRA_SPLITS)):
        extra_split = split_randomly(context.metadata, context.graph, split.train, context.rng)
        has_time = time.monotonic() < context.get_deadline(_EXTRA_SPLIT_LATEST_START)
        if has_time and extra_split.can_fit_reranker:
            learner = context.build_learner(extra_split.train, distributed=False)
            deadline = context.get_deadline(_EXTRA_SPLIT_DEADLINE)
            model = train_for_epochs(learner, epochs, "Training on another split", deadline)
            generator = CandidateGenerator(model, _fit_general_feature_set(context, extra_split.train))
            datasets.append(_build_dataset(context, generator, extra_split))
    return datasets


def _build_dataset(context: TrainingContext, generator: CandidateGenerator, split: Split) -> _RerankerDataset:
    """Sample queries from the held-out parts of `split`, and compute the features of their candidates."""
    reasoner = Reasoner(context.metadata.vocabulary, context.graph, generator.feature_set.facts)
    train_triples, valid_triples, rng = split.valid.positives, split.test.positives, context.rng
    if context.validation_triples is None:
        is_revealed = select_parallel_triples(train_triples, rng)
        if is_revealed.any():
            generator = replace(
                generator, feature_set=generator.feature_set.with_facts(train_triples[is_revealed])
            )
            train_triples = train_triples[~is_revealed]
    train_source = ExampleSource(generator, train_triples, valid_triples)
    valid_source = ExampleSource(generator, valid_triples, train_triples)

    # Many real queries have no missing answer, so half of the calibration queries have a random anchor.
    max_queries = round(context.reranker_budget * _MAX_QUERIES)
    train_queries = train_source.sample_queries(max_queries, 0.5, rng)
    valid_queries = valid_source.sample_queries(max_queries // 5, 1, rng)
    with show_progress("Computing reranker features", len(train_queries) + len(valid_queries)) as advance:
        train, _ = train_source.label_candidates(train_queries, advance, context.get_stage_deadline(0.3))
        valid, triples = valid_source.label_candidates(
            valid_queries, advance, context.get_stage_deadline(0.1)
        )
    is_filtered = torch.from_numpy(reasoner.is_entailed_or_inconsistent(triples.reshape(-1, 3)))
    return _RerankerDataset(train, valid, valid.mask & ~is_filtered.to(valid.mask.device).view_as(valid.mask))


def _fit_network(context: TrainingContext, datasets: list[_RerankerDataset]) -> RerankerMlp:
    train = CandidateBatch.concatenate([dataset.train for dataset in datasets])
    valid = CandidateBatch.concatenate([dataset.valid for dataset in datasets])
    relation_count = 2 * len(context.metadata.vocabulary.relations)
    max_steps = round(context.reranker_budget * _MAX_STEPS)
    with show_progress("Training the reranker"):
        return fit_reranker_mlp(
            train,
            valid,
            relation_count,
            max_steps,
            context.generator,
            deadline=context.get_stage_deadline(0.25),
        )


def _fit_calibration(network: RerankerMlp, datasets: list[_RerankerDataset]) -> tuple[float, float]:
    """Return the Platt scaling of the logits of `network`, on the candidates that `predict` would show."""
    valid = CandidateBatch.concatenate([dataset.valid for dataset in datasets])
    logits = network(valid.features, valid.relations)
    logits.masked_fill_(~torch.cat([dataset.is_predictable for dataset in datasets]), -torch.inf)
    top_logits, columns = logits.topk(min(_CALIBRATION_TOP_K, logits.shape[1]))
    is_finite = top_logits.isfinite()
    return fit_platt_scaling(top_logits[is_finite], valid.labels.gather(1, columns)[is_finite])


def _fit_classifier(context: TrainingContext, generator: CandidateGenerator, split: Split) -> RerankerMlp:
    """Return a network for the logit that a triple, distributed like the validation file's, is true."""
    to_tensor = Ranker(generator.model).to_tensor

    def build_batch(examples: LabeledTriples) -> CandidateBatch:
        labels = to_tensor(examples.labels)[:, None]
        features = generator.compute_bidirectional_features(examples.triples)
        return CandidateBatch(features, to_tensor(examples.triples[:, 1]), torch.ones_like(labels), labels)

    relation_count = 2 * len(context.metadata.vocabulary.relations)
    with show_progress("Training the classifier"):
        train, valid = build_batch(split.valid), build_batch(split.test)
        return fit_reranker_mlp(
            train,
            valid,
            relation_count,
            _MAX_STEPS,
            context.generator,
            base_logit_weight=0.0,
            deadline=context.get_stage_deadline(0.25),
        )
