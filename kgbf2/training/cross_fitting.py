"""Training the reranker on all facts of rare target relations, by hiding one fold of them at a time.

The embedding model has seen the folds, so the networks ignore its scores. Those are added afterwards, with a
weight that is fitted on the validation facts.
"""

import itertools
import time
from dataclasses import replace

import numpy as np
import torch

from kgbf2.evaluation.splits import assign_random_pair_indices
from kgbf2.graph.vocabulary import IndexArray
from kgbf2.reranking.candidates import CandidateGenerator
from kgbf2.reranking.network import (
    CandidateBatch,
    RerankerMlp,
    compute_feature_statistics,
    compute_ranking_loss,
    fit_reranker_mlp,
)
from kgbf2.training.context import TrainingContext
from kgbf2.training.reranker_examples import ExampleSource
from kgbf2.utils.progress import show_progress

_FOLD_COUNT, _NETWORK_COUNT = 10, 4
_MAX_QUERIES, _MAX_STEPS, _HIDDEN_SIZE = 8000, 600, 32
_WEIGHT_DECAY = 1.5
_MODEL_WEIGHTS, _NETWORK_WEIGHTS = (0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1), (1, 0.85, 0.7, 0.5, 0.25)


def build_fold_examples(
    context: TrainingContext, generator: CandidateGenerator, held_out: IndexArray
) -> CandidateBatch:
    """Return examples for the target facts that `generator` knows, each computed without its fold.

    In every second fold, the facts of other relations between the same entities are hidden too.
    """
    facts, metadata = generator.feature_set.facts, context.metadata
    is_target, is_fact = metadata.is_target(facts), ~metadata.is_text(facts)
    pair_indices = assign_random_pair_indices(facts, context.rng)
    folds = np.full(len(facts), -1)
    target_pairs = np.unique(pair_indices[is_target])
    folds[target_pairs] = np.arange(len(target_pairs)) % _FOLD_COUNT
    folds, batches = folds[pair_indices], []
    max_queries = round(context.reranker_budget * _MAX_QUERIES / _FOLD_COUNT)
    deadline = context.get_stage_deadline(0.4)
    with show_progress("Computing reranker features for folds", _FOLD_COUNT) as advance:
        for fold in range(min(_FOLD_COUNT, len(target_pairs))):
            if fold and time.monotonic() > deadline:
                break
            is_hidden = (folds == fold) & (is_target if fold % 2 else is_fact)
            feature_set = generator.feature_set.replace_facts(facts[~is_hidden])
            source = ExampleSource(
                replace(generator, feature_set=feature_set), facts[is_hidden & is_target], held_out
            )
            queries = source.sample_queries(max_queries, 0.5, context.rng)
            batches.append(source.label_candidates(queries, lambda *_: None, deadline)[0])
            advance()
    return CandidateBatch.concatenate(batches)


def fit_stacked_reranker(
    context: TrainingContext, folds: CandidateBatch, valid: CandidateBatch, model_feature_count: int
) -> RerankerMlp:
    """Return the mean of several networks on `folds` and `valid`, plus the weighted score of the model.

    The first `model_feature_count` features come from the model, which has not seen the answers in `valid`.
    """
    batch = CandidateBatch.concatenate([valid, folds])
    batch.features[..., :model_feature_count] = 0
    groups = (
        torch.randperm(len(batch), generator=context.generator, device=batch.mask.device) % _NETWORK_COUNT
    )
    relation_count = 2 * len(context.metadata.vocabulary.relations)
    max_steps = round(context.reranker_budget * _MAX_STEPS)
    statistics = compute_feature_statistics(batch, context.generator)
    networks, logits = [], valid.features.new_empty(valid.mask.shape)
    for group in range(_NETWORK_COUNT):
        train, test = batch[groups != group], batch[groups == group]
        deadline = context.get_stage_deadline(0.12)
        networks.append(
            fit_reranker_mlp(
                train,
                test,
                relation_count,
                max_steps,
                context.generator,
                0.0,
                _HIDDEN_SIZE,
                statistics,
                deadline,
                _WEIGHT_DECAY,
            )
        )
        rows = (groups[: len(valid)] == group).nonzero()[:, 0]
        logits[rows] = networks[-1](batch.features[rows], batch.relations[rows])
    network_weight, model_weight = min(
        itertools.product(_NETWORK_WEIGHTS, _MODEL_WEIGHTS),
        key=lambda weights: float(
            compute_ranking_loss(weights[0] * logits + weights[1] * valid.features[..., 0], valid)
        ),
    )
    return RerankerMlp.combine(networks, network_weight / len(networks), model_weight)
