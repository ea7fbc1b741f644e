"""The implausible-fact audit: facts that get a low score under cross-validation.

The facts are split into folds, and a link model is trained without each fold. Each held-out fact is then
compared with other tails for the same head and relation, by two small MLPs over the reranker's features. One
separates the fact from random negatives, and the other ranks it among the link model's top predictions.

Both MLPs compare only tails of one head, so a head that loses its only link to the fold is not penalized.
Neither MLP is trained on the fold that it scores.
"""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import torch
from torch import Tensor

from kgbf2.evaluation.datasets import extract_facts
from kgbf2.graph.merge import Graph
from kgbf2.graph.reasoner import Reasoner
from kgbf2.graph.vocabulary import MISSING_INDEX, BoolArray, IndexArray, isin_rows
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.protocol import load_family
from kgbf2.models.ranker import Ranker, iter_relation_batches
from kgbf2.models.text_features import TextFeatures
from kgbf2.reranking.bundle import resolve_device
from kgbf2.reranking.candidates import PATH_CANDIDATE_COUNT, CandidateGenerator
from kgbf2.reranking.feature_set import FeatureSet
from kgbf2.reranking.network import CandidateBatch, fit_reranker_mlp
from kgbf2.training.trainer import train_for_epochs

log = logging.getLogger(__name__)

_FOLD_COUNT = 5
_MIN_FACTS_PER_FOLD = 10

# The columns of a candidate list: the fact's tail, tails of other facts, and the model's top predictions.
_ASSERTED_COLUMN = 0
_RANDOM_COLUMNS = slice(1, 9)
_PREDICTED_COLUMNS = slice(9, None)
_GENERATOR_COLUMNS = [*range(6), *range(PATH_CANDIDATE_COUNT, PATH_CANDIDATE_COUNT + 10)]
"""The columns of `CandidateGenerator`'s output that become `_PREDICTED_COLUMNS`."""

# Models that are larger or train for longer find no more wrong links.
_EPOCH_FRACTION = 0.25
_MAX_SETTINGS = {"dim": 127, "pool": 256}

# Limits for each fold.
_MAX_LOW_SCORING_FACTS = 5000
_MAX_RANDOM_FACTS = 1500
_MAX_RULE_ANCHORS = 10_000

_MLP_STEPS = 200
_VALIDATION_STRIDE = 8
_RANKING_WEIGHT = 1 / 3
_MIN_REPORTED_LOGIT = 2.0
_MIDPOINT_LOGIT = 4.0
"""The error logit that maps to a score of 0.5."""


@dataclass(frozen=True)
class HeldOutFold:
    """The held-out facts of one fold, each with alternative tails for its head and relation."""

    triples: IndexArray
    """[fact, column, 3]"""
    candidates: CandidateBatch
    is_random_sample: BoolArray
    """[fact]: true if the fact was sampled at random, false if it was selected only for its low score."""


class CrossValidator:
    """Splits the facts of `graph` into folds, and scores each with a model trained on the others."""

    def __init__(self, graph: Graph, seed: int, device: torch.device) -> None:
        metadata = ModelMetadata.from_graph(graph)
        self._graph = graph
        self._family = load_family("bf2")
        self._facts = facts = extract_facts(graph, metadata)
        defaults = self._family.settings(metadata, facts, None, {}, classify=False)
        capped = {name: min(defaults[name], limit) for name, limit in _MAX_SETTINGS.items()}
        self._settings = {**defaults, **capped}
        self.metadata = replace(metadata, text_features=TextFeatures.from_entities(metadata.entities))
        self._rng = np.random.default_rng(seed)
        self.generator = torch.Generator(device).manual_seed(seed)
        self._is_auditable = ~metadata.is_text(facts.triples) & (facts.triples != MISSING_INDEX).all(1)
        self._true_triples = facts.triples[self._is_auditable]
        self._reasoner = Reasoner(self.metadata.vocabulary, graph, self._true_triples)

    def iter_folds(self) -> Iterator[HeldOutFold]:
        """Train a model for each fold that has enough scorable facts, and yield the fold's candidates."""
        # All facts between two entities go into one fold, because one often restates another.
        endpoints = np.sort(self._facts.triples[:, ::2], 1)  # [fact, 2]
        pair_keys, pair_indices = np.unique((endpoints[:, 0] << 32) + endpoints[:, 1], return_inverse=True)
        fold_indices = self._rng.permutation(len(pair_keys))[pair_indices] % _FOLD_COUNT
        for fold_index in range(_FOLD_COUNT):
            is_held_out = self._is_auditable & (fold_indices == fold_index)
            triples = self._select_scorable_triples(is_held_out)
            if len(triples) >= _MIN_FACTS_PER_FOLD:
                yield self._build_fold(self._train_fold_model(is_held_out, fold_index), triples)

    def _select_scorable_triples(self, is_held_out: BoolArray) -> IndexArray:
        """Return the held-out triples whose two entities each have text features or a training fact."""
        assert self.metadata.text_features
        triples = self._facts.triples
        is_known = np.diff(self.metadata.text_features.matrix.indptr) > 0  # [entity]
        is_known[triples[self._is_auditable & ~is_held_out][:, ::2]] = True
        scorable_triples: IndexArray = triples[is_held_out & is_known[triples[:, ::2]].all(1)]
        return scorable_triples

    def _train_fold_model(self, is_held_out: BoolArray, fold_index: int) -> CandidateGenerator:
        facts = self._facts[~is_held_out]
        epochs = math.ceil(_EPOCH_FRACTION * self._settings["epochs"])
        learner = self._family.learner(self.metadata, facts, self._settings, self.generator, None)
        description = f"Training fold {fold_index + 1} of {_FOLD_COUNT}"
        model = train_for_epochs(learner, epochs, description)
        return CandidateGenerator(model, FeatureSet.fit(self.metadata, facts, _MAX_RULE_ANCHORS, self._rng))

    def _build_fold(self, candidate_generator: CandidateGenerator, held_out: IndexArray) -> HeldOutFold:
        """Build the candidate lists and their features for the `held_out` triples [fact, 3]."""
        ranker = Ranker(candidate_generator.model)
        held_out = held_out[np.argsort(held_out[:, 1], kind="stable")]
        extra_tails = np.concatenate([held_out[:, 2:], self._sample_negative_tails(held_out)], 1)
        is_selected, is_random_sample = self._select_facts(ranker, held_out)
        held_out, extra_tails = held_out[is_selected], extra_tails[is_selected]

        # The generator appends `extra_tails` after its predictions. Move them to the front.
        columns = [*range(-extra_tails.shape[1], 0), *_GENERATOR_COLUMNS]
        batches = []
        for relation, rows in iter_relation_batches(candidate_generator.model, held_out[:, 1]):
            heads = ranker.to_tensor(held_out[rows, 0])
            batch = candidate_generator.generate_candidates(
                heads, relation, ranker.to_tensor(extra_tails[rows])
            )
            batches.append([tensor[:, columns] for tensor in (batch.candidates, batch.mask, batch.features)])
        tails, mask, features = map(torch.cat, zip(*batches, strict=True))
        triples = np.stack(np.broadcast_arrays(held_out[:, :1], held_out[:, 1:2], tails.cpu().numpy()), 2)

        mask &= ~ranker.to_tensor(
            self._find_invalid_negatives(triples, candidate_generator.feature_set.facts)
        )
        labels = torch.zeros_like(mask)
        mask[:, _ASSERTED_COLUMN] = labels[:, _ASSERTED_COLUMN] = True
        candidates = CandidateBatch(features, ranker.to_tensor(held_out[:, 1]), mask, labels)
        return HeldOutFold(triples, candidates, is_random_sample[is_selected])

    def _sample_negative_tails(self, held_out: IndexArray) -> IndexArray:
        """Sample tails [fact, negative] of same-relation triples in `held_out`, which is sorted by relation.

        The negatives are held-out tails too, so a reduced training degree does not identify the true tail.
        """
        relations = held_out[:, 1]
        starts, stops = (np.searchsorted(relations, relations, side) for side in ("left", "right"))
        negative_count = _RANDOM_COLUMNS.stop - _RANDOM_COLUMNS.start
        tails: IndexArray = held_out[self._rng.integers(starts, stops, (negative_count, len(held_out))).T, 2]
        return tails

    def _select_facts(self, ranker: Ranker, held_out: IndexArray) -> tuple[BoolArray, BoolArray]:
        """Return two masks [fact]: the facts to audit, and the random sample that is part of them.

        The other selected facts are those that score lowest relative to the mean of their relation.
        """
        relations = held_out[:, 1]
        scores = ranker.score_triples(held_out).cpu().numpy()
        relation_means = np.bincount(relations, scores) / np.bincount(relations).clip(1)
        ranks = (scores - relation_means[relations]).argsort().argsort()
        is_random_sample = self._rng.permutation(len(held_out)) < _MAX_RANDOM_FACTS
        return is_random_sample | (ranks < _MAX_LOW_SCORING_FACTS), is_random_sample

    def _find_invalid_negatives(self, triples: IndexArray, training_facts: IndexArray) -> BoolArray:
        """Return a mask [fact, column] of the `triples` [fact, column, 3] that cannot serve as negatives."""
        vocabulary = self.metadata.vocabulary
        fold_reasoner = Reasoner(vocabulary, self._graph, training_facts)
        flat_triples = triples.reshape(-1, 3)
        is_true = isin_rows(vocabulary.canonicalize_triples(flat_triples), self._true_triples)
        is_invalid: BoolArray = (is_true | fold_reasoner.is_entailed(flat_triples)).reshape(triples.shape[:2])
        # A predicted tail may be suggested as a replacement, so it must also be consistent with the graph.
        predicted = triples[:, _PREDICTED_COLUMNS].reshape(-1, 3)
        is_invalid[:, _PREDICTED_COLUMNS] |= (
            fold_reasoner.is_entailed_or_inconsistent(predicted)
            | self._reasoner.creates_cycle(predicted)
            | self._reasoner.is_unattested_loop(predicted)
        ).reshape(len(triples), -1)
        return is_invalid


def find_implausible_facts(graph: Graph, device: str, seed: int = 0) -> pl.DataFrame:
    """Return the implausible facts of `graph` as canonical triples with `score` and `suggestion` columns.

    `score` is between 0 and 1. `suggestion` is a tail that outranks the asserted one, or null.
    """
    validator = CrossValidator(graph, seed, resolve_device(device))
    vocabulary = validator.metadata.vocabulary
    folds = list(validator.iter_folds())
    if len(folds) < 2:
        log.warning("Too few facts can be held out to find implausible ones. The audit needs about 50.")
        no_findings = vocabulary.decode_triples(np.empty((0, 3), np.int64))
        return no_findings.with_columns(score=0.0, suggestion=pl.lit(""))

    findings = []
    for fold in folds:
        training_folds = [other for other in folds if other is not fold]
        binary_logits = _predict_logits(validator, training_folds, fold, slice(_RANDOM_COLUMNS.stop))
        ranking_logits = _predict_logits(validator, training_folds, fold, slice(None))
        asserted_logits = ranking_logits[:, _ASSERTED_COLUMN]  # [fact]
        margins = ranking_logits[:, _RANDOM_COLUMNS.start :].logsumexp(1).clamp(min=-10) - asserted_logits
        error_logits = torch.lerp(-binary_logits[:, _ASSERTED_COLUMN], margins, _RANKING_WEIGHT)  # [fact]

        best_logits, best_offsets = ranking_logits[:, _PREDICTED_COLUMNS].max(1)
        best_columns = _PREDICTED_COLUMNS.start + best_offsets.numpy()
        best_tails = fold.triples[np.arange(len(best_columns)), best_columns, 2]
        is_outranked = pl.Series((best_logits > asserted_logits).numpy())
        scored_facts = vocabulary.decode_triples(fold.triples[:, _ASSERTED_COLUMN]).with_columns(
            score=(error_logits - _MIDPOINT_LOGIT).sigmoid().double().numpy(),
            suggestion=pl.when(is_outranked).then(vocabulary.entity_ids.gather(best_tails)),
        )
        findings.append(scored_facts.filter((error_logits > _MIN_REPORTED_LOGIT).numpy()))
    return pl.concat(findings)


def _predict_logits(
    validator: CrossValidator, training_folds: list[HeldOutFold], test_fold: HeldOutFold, columns: slice
) -> Tensor:
    """Fit an MLP on `columns` of `training_folds`, and return its logits [fact, column] for `test_fold`.

    Masked candidates get -inf.
    """
    random_samples = [fold.candidates[torch.from_numpy(fold.is_random_sample)] for fold in training_folds]
    examples = CandidateBatch.concatenate([_select_columns(batch, columns) for batch in random_samples])
    is_validation = torch.arange(len(examples)) % _VALIDATION_STRIDE == 0
    relation_count = len(validator.metadata.vocabulary.relations)
    mlp = fit_reranker_mlp(
        examples[~is_validation], examples[is_validation], relation_count, _MLP_STEPS, validator.generator
    )
    test_batch = _select_columns(test_fold.candidates, columns)
    logits: Tensor = mlp(test_batch.features, test_batch.relations)
    return logits.masked_fill_(~test_batch.mask, -torch.inf).cpu()


def _select_columns(batch: CandidateBatch, columns: slice) -> CandidateBatch:
    return CandidateBatch(
        batch.features[:, columns], batch.relations, batch.mask[:, columns], batch.labels[:, columns]
    )
