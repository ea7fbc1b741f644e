"""A training run, from a graph to a model that is ready to predict.

A pipeline first fits the embedding model, which is the only part that saves checkpoints. It then applies a
list of stages, each of which returns a complete model, so Ctrl-C can keep the latest one.
"""

import logging
import math
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import torch
from msgspec import structs

from kgbf2.errors import UsageError
from kgbf2.evaluation.evaluator import evaluate_held_out
from kgbf2.evaluation.splits import Split, split_by_validation_triples, split_randomly
from kgbf2.graph.merge import Graph
from kgbf2.graph.vocabulary import MISSING_INDEX, IndexArray, drop_incomplete, isin_rows
from kgbf2.models.protocol import Facts, Model
from kgbf2.models.registry import Card
from kgbf2.nn.distributed import SINGLE_PROCESS, ProcessGroup
from kgbf2.reranking.bundle import ModelBundle
from kgbf2.training.checkpoint import Checkpoint, RunIdentity, TrainingState
from kgbf2.training.context import TrainingContext
from kgbf2.training.early_stopping import EarlyStopper, ValidationMetric, build_validation_metric
from kgbf2.training.edit_reranking import add_edit_reranker
from kgbf2.training.edits import (
    MAX_HIERARCHY_LINKS,
    MIN_HIERARCHY_LINKS,
    compare_with_release,
    find_main_hierarchy,
)
from kgbf2.training.options import MentionLoader, TrainOptions, ValidationResult
from kgbf2.training.reranking import add_reranker, check_transferable, transfer_reranker
from kgbf2.training.trainer import Trainer, train_for_epochs

log = logging.getLogger(__name__)

Stage = Callable[[ModelBundle], ModelBundle]

TEXT_WEIGHT_CANDIDATES = (0.05, 0.25, 1.0)
"""Zero is not a candidate, because it would leave the words and the text operators untrained."""
_DEFAULT_TEXT_WEIGHT, _MAX_TRIAL_FACTS = 0.25, 20_000
"""A graph with more facts gets the default without trials, which would take half as long as the main fit."""
_TRIAL_EPOCH_FRACTION, _FINE_TUNING_EPOCH_FRACTION, _REFIT_EPOCH_FRACTION = 1 / 6, 1 / 4, 1 / 8
_REFIT_EXPOSURE_FRACTION = 0.75
"""The refit repeats the held-out facts until it has seen them this often, relative to the other facts."""
_NEW_FACT_REPEATS = 3
"""Fine-tuning sees each new fact this many times per epoch, to compensate for the epochs that it missed."""

# Fractions of the time limit. The main fit ends earlier by the fraction of each later stage.
_FIT_DEADLINE, _FINE_TUNING_DEADLINE = 0.9, 0.95
_RERANKER_TIME_FRACTION, _REFIT_TIME_FRACTION = 0.3, 0.15


class TrainingInterrupted(KeyboardInterrupt):
    """Ctrl-C stopped the run. `bundle` is the best model so far."""

    def __init__(self, bundle: ModelBundle) -> None:
        self.bundle = bundle


def train_model(
    graph: Graph,
    options: TrainOptions,
    encodings_directory: Path,
    start: ModelBundle | None,
    *,
    history: Sequence[pl.DataFrame] = (),
    load_mentions: MentionLoader | None = None,
    checkpoint: Checkpoint | None = None,
    process_group: ProcessGroup = SINGLE_PROCESS,
) -> ModelBundle:
    """Train a model on `graph`, from scratch or warm-started from `start`.

    `encodings_directory` caches the sentence encoder's output. `history` holds the facts of each file in
    `options.history`. With a `checkpoint`, Ctrl-C raises `TrainingInterrupted`.
    In a `process_group`, only the main process gets a reranker and metrics.
    """
    with _preserve_global_random_state():
        context = TrainingContext(graph, options, encodings_directory, start, process_group, load_mentions)
        if checkpoint and options.resume:
            context.settings = checkpoint.load_settings()
        if start:
            return _WarmStartPipeline(context, checkpoint, start).run()
        return _FromScratchPipeline(context, checkpoint, history).run()


class _Pipeline(ABC):
    """Runs `fit_model` and then each of `list_stages`, and handles Ctrl-C."""

    _run: RunIdentity
    _state: TrainingState
    """Both are set by `run_trainer`."""

    def __init__(self, context: TrainingContext, checkpoint: Checkpoint | None) -> None:
        self.context, self._checkpoint = context, checkpoint
        self._was_interrupted = False

    @abstractmethod
    def fit_model(self) -> ModelBundle:
        """Fit the embedding model, by calling `run_trainer` once."""

    @abstractmethod
    def list_stages(self) -> list[Stage]:
        """Return the stages that follow `fit_model` on this rank, in order."""

    def run(self) -> ModelBundle:
        bundle = self.fit_model()
        if self._was_interrupted:
            raise TrainingInterrupted(self._finalize_bundle(bundle, is_finished=False))
        try:
            for stage in self.list_stages():
                bundle = stage(bundle)
        except KeyboardInterrupt:
            if self._checkpoint is None:
                raise
            if self.context.process_group.is_main_process:
                # A resumed run skips the finished fit and repeats all stages.
                self._checkpoint.save_state(self._run, self._state, learner_state={})
            raise TrainingInterrupted(self._finalize_bundle(bundle, is_finished=False)) from None
        return self._finalize_bundle(bundle, is_finished=True)

    def run_trainer(
        self,
        facts: Facts,
        max_epochs: int,
        deadline: float,
        *,
        metric: ValidationMetric | None = None,
        start: Model | None = None,
    ) -> tuple[Card, Model]:
        """Train on `facts`, or resume from the checkpoint, and return the best model with its card."""
        context, checkpoint = self.context, self._checkpoint
        fingerprint = context.compute_fingerprint(facts) if checkpoint else ""
        self._run = RunIdentity(context.build_card(), context.options, fingerprint)
        resume_from = checkpoint if context.options.resume else None
        if resume_from:
            self._state = resume_from.load_state(self._run, context.load_model)
        else:
            self._state = TrainingState(EarlyStopper(context.settings["patience"]))

        def report_validation(epoch: int, value: float) -> None:
            if metric and (callback := context.options.on_validation):
                callback(ValidationResult(context.elapsed_seconds, epoch, metric.name, value))

        if not self._state.is_finished:
            learner = context.build_learner(facts, start)
            if resume_from:
                learner.restore(resume_from.load_learner_state())
            self._was_interrupted = Trainer(
                learner,
                max_epochs,
                deadline,
                context.process_group,
                state=self._state,
                metric=metric,
                on_validation=report_validation,
                checkpoint=checkpoint,
                run=self._run,
            ).fit("Training")
        # Reseed, so that the later stages do not depend on whether the run was resumed.
        context.generator.manual_seed(context.options.seed + 1)
        assert self._state.best_model is not None
        is_undertrained = time.monotonic() > deadline and not self._state.early_stopper.should_stop
        card = structs.replace(self._run.card, epochs=self._state.best_epoch, undertrained=is_undertrained)
        return card, self._state.best_model

    def _finalize_bundle(self, bundle: ModelBundle, *, is_finished: bool) -> ModelBundle:
        card = structs.replace(bundle.card, train_seconds=self.context.elapsed_seconds, finished=is_finished)
        return replace(bundle, card=card)


class _FromScratchPipeline(_Pipeline):
    """Split the facts, fit the model with early stopping, fit the reranker, evaluate, and refit."""

    def __init__(
        self, context: TrainingContext, checkpoint: Checkpoint | None, history: Sequence[pl.DataFrame]
    ) -> None:
        super().__init__(context, checkpoint)
        self._split = _split_facts(context)
        self._train_triples = context.select_scorable_triples(self._split.train.triples)
        is_automatic_split = context.validation_triples is None
        self._should_refit = (
            context.options.refit and is_automatic_split and len(self._split.held_out.triples) > 0
        )
        self._hierarchy_relation = None
        """The relation whose edits train the reranker, or None if held-out facts train it."""
        if is_automatic_split and context.settings["rerank"] and self._split.can_fit_reranker:
            self._hierarchy_relation = find_main_hierarchy(context.metadata, self._train_triples)
        if history and self._hierarchy_relation is None:
            raise UsageError(
                f"--history needs a hierarchy of {MIN_HIERARCHY_LINKS:,} to {MAX_HIERARCHY_LINKS:,} "
                "links between labeled terms, and does not work with --valid, --no-words or --no-rerank. "
                "Omit --history."
            )
        self._releases = [
            compare_with_release(
                context.metadata, self._split.train.append(self._split.withheld), context.graph, path, facts
            )
            for path, facts in zip(context.options.history, history, strict=True)
        ]

    def fit_model(self) -> ModelBundle:
        context, split = self.context, self._split
        true_triple_sets = [self._train_triples, split.held_out.positives]
        metric = build_validation_metric(split.valid, true_triple_sets, context.rng)
        time_fraction = (
            _FIT_DEADLINE
            - _RERANKER_TIME_FRACTION * context.settings["rerank"]
            - _REFIT_TIME_FRACTION * self._should_refit
        )
        if metric and _should_tune_text_weight(context, split.train):
            weight, trial_deadline = _DEFAULT_TEXT_WEIGHT, context.get_deadline(time_fraction / 3)
            if len(self._train_triples) <= _MAX_TRIAL_FACTS:
                weight = _tune_text_weight(context, split.train, metric, trial_deadline)
            context.settings = {**context.settings, "text_weight": weight}
        deadline = context.get_deadline(time_fraction)
        card, model = self.run_trainer(split.train, context.settings["epochs"], deadline, metric=metric)
        parts = {"train": self._train_triples, "tune": split.valid.positives, "check": split.test.positives}
        return ModelBundle(card, model, _build_split_table(context, parts))

    def list_stages(self) -> list[Stage]:
        stages: list[Stage] = []
        if self.context.process_group.is_main_process:
            if self.context.settings["rerank"] and self._split.can_fit_reranker:
                stages.append(self._fit_reranker)
            stages.append(self._evaluate_model)
        if self._should_refit:
            stages.append(self._refit_model)
        return stages

    def _fit_reranker(self, bundle: ModelBundle) -> ModelBundle:
        if self._hierarchy_relation is None:
            return add_reranker(self.context, bundle, self._split)
        return add_edit_reranker(self.context, bundle, self._split, self._hierarchy_relation, self._releases)

    def _evaluate_model(self, bundle: ModelBundle) -> ModelBundle:
        deadline = self.context.get_stage_deadline(0.4 if self._should_refit else 0.9)
        return evaluate_held_out(bundle, self._split, self._train_triples, self.context.rng, deadline)

    def _refit_model(self, bundle: ModelBundle) -> ModelBundle:
        """Fine-tune on all facts, so that predictions use the held-out facts too."""
        context, held_out = self.context, self._split.held_out.positives
        epochs = math.ceil(bundle.card.epochs * _REFIT_EPOCH_FRACTION)
        repeats = max(round(_REFIT_EXPOSURE_FRACTION * bundle.card.epochs / epochs), _NEW_FACT_REPEATS)
        # No reference to the facts outlives this call, because the learner makes a copy.
        learner = context.build_learner(self._take_refit_facts(repeats), bundle.model)
        deadline = context.get_deadline(_FINE_TUNING_DEADLINE)
        model = train_for_epochs(learner, epochs, "Refitting on all facts", deadline, context.process_group)
        feature_set = bundle.feature_set.with_facts(held_out) if bundle.feature_set else None
        split_table = bundle.split.with_columns(learned=True)
        return replace(bundle, model=model, feature_set=feature_set, split=split_table)

    def _take_refit_facts(self, repeats: int) -> Facts:
        """Return the training facts and `repeats` copies of the others, and free the large split."""
        facts = self._split.train.append(*[self._split.withheld] * repeats)
        del self._split, self._train_triples
        return facts


class _WarmStartPipeline(_Pipeline):
    """Fine-tune `start` and keep its reranker. Nothing is held out, because `start` has seen most facts."""

    def __init__(self, context: TrainingContext, checkpoint: Checkpoint | None, start: ModelBundle) -> None:
        super().__init__(context, checkpoint)
        self._start, self._facts = start, context.take_facts()
        check_transferable(context, start, self._facts)

    def fit_model(self) -> ModelBundle:
        context, start, triples = self.context, self._start, self._facts.triples
        vocabulary = context.metadata.vocabulary
        old_triples = drop_incomplete(vocabulary.encode_triples(start.split.filter("learned")))
        is_old = isin_rows(triples, vocabulary.canonicalize_triples(old_triples))
        is_new = ~is_old & (triples != MISSING_INDEX).all(1) & ~context.metadata.is_text(triples)
        facts = self._facts.append(*[self._facts[is_new]] * (_NEW_FACT_REPEATS - 1))
        default_epochs = math.ceil(max(start.card.epochs, 1) * _FINE_TUNING_EPOCH_FRACTION)
        epochs = int(context.options.settings.get("epochs") or default_epochs)
        deadline = context.get_deadline(_FINE_TUNING_DEADLINE)
        card, model = self.run_trainer(facts, epochs, deadline, start=start.model)
        sources = sorted({*card.sources, *start.card.sources})
        card = structs.replace(card, epochs=start.card.epochs, sources=sources)
        parts = {"train": context.select_scorable_triples(triples)}
        return ModelBundle(card, model, _build_split_table(context, parts))

    def list_stages(self) -> list[Stage]:
        return [self._transfer_reranker] if self.context.process_group.is_main_process else []

    def _transfer_reranker(self, bundle: ModelBundle) -> ModelBundle:
        return transfer_reranker(self.context, bundle, self._start, self._facts)


def _split_facts(context: TrainingContext) -> Split:
    facts = context.take_facts()
    if context.validation_triples is None:
        return split_randomly(context.metadata, context.graph, facts, context.rng)
    split = split_by_validation_triples(context.metadata, facts, context.validation_triples, context.rng)
    if not len(split.train.triples):
        raise UsageError(
            f"--valid holds all {len(facts.triples):,} facts of the graph, which leaves none to train on. "
            "Pass a file with other facts."
        )
    return split


def _should_tune_text_weight(context: TrainingContext, facts: Facts) -> bool:
    """Return whether `facts` has text edges whose weight is not fixed by an option or a checkpoint."""
    options = context.options
    if options.resume or options.preset or "text_weight" in options.settings:
        return False
    return "text_weight" in context.settings and bool(context.metadata.is_text(facts.triples).any())


def _tune_text_weight(
    context: TrainingContext, facts: Facts, metric: ValidationMetric, deadline: float
) -> float:
    """Return the best of `TEXT_WEIGHT_CANDIDATES`, from short trials with equal seeds and time budgets."""
    epochs = math.ceil(_TRIAL_EPOCH_FRACTION * context.settings["epochs"])
    trial_seconds = (deadline - time.monotonic()) / len(TEXT_WEIGHT_CANDIDATES)

    def run_trial(weight: float) -> float:
        context.generator.manual_seed(context.options.seed)
        trial_deadline, description = time.monotonic() + trial_seconds, f"Trying text weight {weight:g}"
        model = train_for_epochs(
            context.build_learner(facts, text_weight=weight),
            epochs,
            description,
            trial_deadline,
            context.process_group,
        )
        value = context.process_group.broadcast_scalar(metric.compute(model))
        log.debug("text weight %g: validation %s %.4f", weight, metric.name, value)
        return value

    best_weight = max(TEXT_WEIGHT_CANDIDATES, key=run_trial)
    context.generator.manual_seed(context.options.seed)
    return best_weight


def _build_split_table(context: TrainingContext, triples_by_part: dict[str, IndexArray]) -> pl.LazyFrame:
    """Return the table that is saved with the model: each triple's ids, `part` and `learned`."""
    decode_triples = context.metadata.vocabulary.decode_triples_lazily
    return pl.concat(
        decode_triples(triples).with_columns(part=pl.lit(part), learned=part == "train")
        for part, triples in triples_by_part.items()
    )


@contextmanager
def _preserve_global_random_state() -> Iterator[None]:
    """Restore the global generators on exit. PyKEEN's initializers and dropout must seed them."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    # Reading a CUDA generator would initialize CUDA, so those are restored only if it is in use already.
    cuda_devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(cuda_devices):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
