"""Training runs in a workspace: resuming them, and saving and removing their models.

Importing this module loads no heavy library.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from kgbf2.errors import UnknownNameError, UsageError
from kgbf2.models.registry import Card, ModelRegistry
from kgbf2.results import RemoveModelResult
from kgbf2.stores.change import Change
from kgbf2.stores.local import LOCAL, Workspace
from kgbf2.stores.manifest import PredictionsInfo
from kgbf2.stores.ownership import ModelIdentity, find_prediction_label
from kgbf2.stores.pending_deletion import delete_predictions_with_model
from kgbf2.stores.protocol import GraphStore
from kgbf2.training.options import MentionLoader, TrainOptions

if TYPE_CHECKING:
    from pathlib import Path

    import polars as pl

    from kgbf2.graph.merge import Graph
    from kgbf2.reranking.bundle import ModelBundle
    from kgbf2.training.checkpoint import Checkpoint

log = logging.getLogger(__name__)


class ModelWriter:
    """Saves and removes a workspace's models, and keeps the store's predictions consistent with them."""

    def __init__(self, store: GraphStore, workspace: Workspace, registry: ModelRegistry) -> None:
        self.store = store
        self.workspace = workspace
        self.registry = registry
        self.checkpoints = ModelRegistry(workspace.checkpoints_directory)

    def save_model(self, card: Card, name: str | None, write_files: Callable[[Path], None]) -> Card:
        """Save a model as `name`, or under an unused name. A replaced model's predictions are deleted."""
        with self.workspace.lock_for_writing():
            # Another user of the same server may have stored predictions under a name that is unused here.
            name = self.registry.choose_name(
                name, card.model, reserved_names=self.store.get_manifest().predictions
            )
            with delete_predictions_with_model(self.store, self.workspace, name):
                return self.registry.save_model(card, name, write_files)

    def save_run(
        self, card: Card, planned_name: str, write_files: Callable[[Path], None], *, has_explicit_name: bool
    ) -> Card:
        """Save the model of a finished or interrupted run, as `planned_name` if possible.

        An existing finished model is replaced only by a finished run with an explicit name.
        """
        stopped_name = f"{planned_name[:56]}-stopped"
        with self.workspace.lock_for_writing():
            unfinished_names = {other.name for other in self.registry.list_cards() if not other.finished}
            used_names = {*self.registry.list_names(), *self.store.get_manifest().predictions}
            used_names -= unfinished_names
            name: str | None = planned_name
            if name in used_names and not (card.finished and has_explicit_name):
                name = None if card.finished or stopped_name in used_names else stopped_name
            card = self.save_model(card, name, write_files)
            if card.finished and stopped_name in unfinished_names:
                self.registry.remove_model(stopped_name)
        return card

    def remove_model(self, name: str, *, force: bool = False) -> RemoveModelResult:
        """Delete the model `name`, its predictions and its checkpoint.

        If the workspace has no such model, `name` is the label of predictions. On a server they are those
        of another workspace's model, and deleting them needs `force`.
        """
        predictions = self.store.get_stored_manifest().predictions
        local_names = [*self.registry.list_names(), *self.checkpoints.list_names()]
        if name in local_names:
            label = find_prediction_label(self.registry.directory / name, predictions)
            with delete_predictions_with_model(self.store, self.workspace, name):
                self.registry.remove_model(name)
                self.checkpoints.remove_model(name)
            return RemoveModelResult(model=name, predictions=predictions[label].count if label else 0)
        if name not in predictions:
            raise UnknownNameError.among("model", name, [*local_names, *predictions])
        if self.store.store_id != LOCAL and not force:
            raise UsageError(
                f"The predictions of {name} belong to a model in another workspace. "
                "Remove the model there, or delete its predictions with --force."
            )
        from kgbf2.graph.schema import PREDICTIONS

        self.store.commit_change(Change(predictions={name: PREDICTIONS.create_empty().collect()}))
        return RemoveModelResult(model=name, predictions=predictions[name].count)

    def save_predictions(self, card: Card, merge_into: Callable[[pl.DataFrame, str], pl.DataFrame]) -> None:
        """Replace the predictions of the model `card` with `merge_into(stored predictions, their label)`."""
        with self.store.lock_for_writing():
            identity = ModelIdentity(card.name, card.key, card.format_version)
            label = identity.choose_label(self.store.get_stored_manifest().predictions)
            rows = merge_into(self.store.load_predictions(), label)
            self.store.commit_change(Change(predictions={label: rows}, model_keys={label: card.key}))
        if label != card.name:
            log.warning("Another model's predictions are named %s, so these are named %s.", card.name, label)

    def find_prediction_labels(self, predictions: Mapping[str, PredictionsInfo]) -> dict[str, str]:
        """Return the label of each model's entry in a manifest's `predictions`, by model name."""
        directory, names = self.registry.directory, self.registry.list_names()
        return {
            name: label for name in names if (label := find_prediction_label(directory / name, predictions))
        }


def run_link_training(
    writer: ModelWriter,
    name: str | None,
    options: TrainOptions,
    *,
    checkpoint_every: float,
    encodings_directory: Path,
    load_graph: Callable[[], Graph],
    load_mentions: MentionLoader,
    load_model: Callable[[str, str], ModelBundle],
    read_release: Callable[[Path], pl.DataFrame],
) -> Card:
    """Train or resume a link model, save it on the main process, and return its card on every process.

    The last two functions load `options.start_from` and `options.history`, which a resumed run reads from its
    checkpoint.
    On Ctrl-C, the best model so far is saved and `KeyboardInterrupt` raised.
    """
    from kgbf2.nn.distributed import ProcessGroup, get_restart_count
    from kgbf2.training.checkpoint import Checkpoint
    from kgbf2.training.pipeline import TrainingInterrupted, train_model

    if options.start_from is not None:
        family = writer.registry.find_model(options.start_from, capability="links")[0].model
        if options.model not in (TrainOptions.model, family):
            raise UsageError(
                f"--from {options.start_from} is a {family} model, but got --model {options.model}. "
                "Leave out --model."
            )
        options = replace(options, model=family)
    process_group = ProcessGroup.from_environment()
    planned_name = writer.registry.choose_name(name, options.model)
    if options.resume or (get_restart_count() and planned_name in writer.checkpoints.list_names()):
        checkpoint = Checkpoint.from_stopped_run(
            writer.checkpoints, name if options.resume else planned_name, checkpoint_every
        )
        options = checkpoint.restore_options(options)
    else:
        checkpoint = Checkpoint(
            writer.checkpoints, planned_name, has_explicit_name=name is not None, interval=checkpoint_every
        )

    warm_start = None if options.start_from is None else load_model(options.start_from, options.device)
    try:
        bundle = train_model(
            load_graph(),
            options,
            encodings_directory,
            warm_start,
            history=[read_release(path) for path in options.history],
            load_mentions=load_mentions,
            checkpoint=checkpoint,
            process_group=process_group,
        )
    except TrainingInterrupted as interruption:
        if process_group.is_main_process:
            card = _save_bundle(writer, interruption.bundle, checkpoint)
            log.warning(
                "Stopped. Kept the best model so far as %s. Continue with: kgbf2 train --resume", card.name
            )
        raise KeyboardInterrupt from None
    card = _save_bundle(writer, bundle, checkpoint) if process_group.is_main_process else bundle.card
    return process_group.gather_objects(card)[0]


def _save_bundle(writer: ModelWriter, bundle: ModelBundle, checkpoint: Checkpoint) -> Card:
    """Save `bundle` under the name of its run, and delete `checkpoint` if the run finished."""
    with writer.workspace.lock_for_writing():
        card = writer.save_run(
            bundle.card, checkpoint.name, bundle.save, has_explicit_name=checkpoint.has_explicit_name
        )
        if card.finished:
            checkpoint.delete()
    return card
