"""The training loop for every model family, with validation, early stopping, a deadline and checkpoints."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass, field

from kgbf2.errors import ModelError
from kgbf2.models.protocol import Learner, Model
from kgbf2.nn.distributed import SINGLE_PROCESS, ProcessGroup
from kgbf2.training.checkpoint import Checkpoint, RunIdentity, TrainingState
from kgbf2.training.early_stopping import ValidationMetric
from kgbf2.utils.interruption import Interruption, defer_interruption
from kgbf2.utils.progress import ProgressCallback, show_progress

log = logging.getLogger(__name__)

_TARGET_VALIDATION_COUNT = 20
_MIN_VALIDATIONS_BEFORE_DEADLINE = 8
"""A slow model may not finish one epoch before the deadline, so elapsed time also triggers validation."""


@dataclass
class Trainer:
    """Trains `learner` until `max_epochs`, early stopping, or `deadline` (a `time.monotonic` value)."""

    learner: Learner
    max_epochs: int
    deadline: float = math.inf
    process_group: ProcessGroup = SINGLE_PROCESS
    state: TrainingState = field(default_factory=TrainingState)
    metric: ValidationMetric | None = None
    """Without a metric there is no early stopping, and the last model counts as the best."""
    on_validation: Callable[[int, float], None] | None = None
    """Called with the epoch and the value of `metric`."""
    checkpoint: Checkpoint | None = None
    run: RunIdentity | None = None
    """Required with `checkpoint`."""

    def __post_init__(self) -> None:
        self._last_validation_time = time.monotonic()
        time_budget = self.deadline - self._last_validation_time
        self._max_validation_interval = time_budget / _MIN_VALIDATIONS_BEFORE_DEADLINE

    def fit(self, description: str) -> bool:
        """Train, leave the result in `state.best_model`, and return whether Ctrl-C was pressed.

        With a `checkpoint`, the first Ctrl-C saves it and returns. Otherwise it raises as usual.
        """
        state, reduce_any = self.state, self.process_group.reduce_any
        steps_per_epoch = self.learner.steps_per_epoch
        with (
            defer_interruption() if self.checkpoint else nullcontext(Interruption()) as interruption,
            show_progress(description, self.max_epochs * steps_per_epoch) as advance,
        ):
            advance(state.epoch * steps_per_epoch)
            while not state.is_finished:
                is_complete = self._run_epoch(interruption, advance)
                is_past_deadline = reduce_any(time.monotonic() > self.deadline)
                if not (is_complete or is_past_deadline):
                    break  # Interrupted in mid-epoch. A resumed run repeats this epoch.
                self._finish_epoch(is_past_deadline, advance)
                if self.checkpoint and self.checkpoint.is_due():
                    self._save_checkpoint()
                if reduce_any(interruption.time is not None):
                    break

            was_interrupted = reduce_any(interruption.time is not None)
            if was_interrupted:
                self._save_checkpoint()
            if not state.is_finished:
                # This comes after the save, so that a resumed run equals an uninterrupted one.
                self._update_best_model(state.epoch, advance)
        return was_interrupted

    def _run_epoch(self, interruption: Interruption, advance: ProgressCallback) -> bool:
        """Run the steps of one epoch. Return False if the deadline or `interruption` ended it early."""
        # Ranks would disagree about the elapsed time, so only a single process validates by the clock.
        validates_by_time = self.metric is not None and self.process_group.size == 1
        with closing(self.learner.epoch()) as steps:
            for _ in steps:
                advance()
                now = time.monotonic()
                if self.process_group.reduce_any(now > self.deadline or interruption.is_overdue()):
                    return False
                if validates_by_time and now > self._last_validation_time + self._max_validation_interval:
                    self._update_best_model(self.state.epoch + 1, advance)
        return True

    def _finish_epoch(self, is_past_deadline: bool, advance: ProgressCallback) -> None:
        """Count the epoch, validate if that is due, and decide whether training is finished."""
        state = self.state
        state.epoch += 1
        validation_interval = max(round(self.max_epochs / _TARGET_VALIDATION_COUNT), 1)
        is_last_epoch = is_past_deadline or state.epoch >= self.max_epochs
        if self.metric is None:
            if is_last_epoch:
                self._update_best_model(state.epoch, advance)
        elif is_last_epoch or state.epoch % validation_interval == 0:
            self._update_best_model(state.epoch, advance, counts_toward_patience=True)
            is_last_epoch |= state.early_stopper.should_stop
        state.is_finished = is_last_epoch

    def _update_best_model(
        self, epoch: int, advance: ProgressCallback, *, counts_toward_patience: bool = False
    ) -> None:
        """Store the current model in `state`, unless it validates worse than an earlier one."""
        if self.metric:
            value = self._validate_model(self.metric, epoch, advance)
            if not self.state.early_stopper.report_result(
                value, counts_toward_patience=counts_toward_patience
            ):
                return
        # A new copy, because the validated one holds caches of several times its size.
        self.state.best_model, self.state.best_epoch = self.learner.model(), epoch

    def _validate_model(self, metric: ValidationMetric, epoch: int, advance: ProgressCallback) -> float:
        """Compute `metric` for the current model, report it, and return rank 0's value."""
        value = self.process_group.broadcast_scalar(metric.compute(self.learner.model()))
        if math.isnan(value):
            raise ModelError(
                f"Training diverged: the validation {metric.name} is NaN at epoch {epoch}. "
                "Lower the learning rate."
            )
        if self.on_validation:
            self.on_validation(epoch, value)
        advance(0, f"epoch {epoch}, validation {metric.name} {value:.3f}")
        log.debug("epoch %d: validation %s %.4f", epoch, metric.name, value)
        self._last_validation_time = time.monotonic()
        return value

    def _save_checkpoint(self) -> None:
        if self.checkpoint and self.run and self.process_group.is_main_process:
            learner_state = {} if self.state.is_finished else self.learner.state()
            self.checkpoint.save_state(self.run, self.state, learner_state)


def train_for_epochs(
    learner: Learner,
    epochs: int,
    description: str,
    deadline: float = math.inf,
    process_group: ProcessGroup = SINGLE_PROCESS,
) -> Model:
    """Train `learner` for `epochs` or until `deadline`, without validation or checkpoints."""
    trainer = Trainer(learner, epochs, deadline, process_group)
    trainer.fit(description)
    assert trainer.state.best_model is not None
    return trainer.state.best_model
