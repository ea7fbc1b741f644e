"""Deleting a model's predictions atomically with the model, although they may be in another store.

The model's card is replaced or removed first. A record in the workspace marks the predictions for deletion,
so that the next command completes the operation if the process is killed between the two steps.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import msgspec

from kgbf2.stores.change import Change
from kgbf2.stores.local import BusyError, Workspace
from kgbf2.stores.ownership import find_prediction_label
from kgbf2.stores.protocol import GraphStore
from kgbf2.utils.files import write_atomically


class _PendingDeletion(msgspec.Struct, frozen=True):
    """The predictions to delete once the model's card differs from `old_card_hex`.

    Each `name` is the field's key in the stored file.
    """

    store_id: str = msgspec.field(name="place")
    model_name: str = msgspec.field(name="model")
    predictions_key: str = msgspec.field(name="predictions")
    old_card_hex: str = msgspec.field(name="card")


@contextmanager
def delete_predictions_with_model(store: GraphStore, workspace: Workspace, model_name: str) -> Iterator[None]:
    """Delete the predictions that `model_name` owns in `store` if the block replaces or removes its card."""
    with workspace.lock_for_writing():
        finish_pending_deletion(store, workspace)
        predictions = store.get_stored_manifest().predictions
        if label := find_prediction_label(workspace.models_directory / model_name, predictions):
            card_hex = _read_card_hex(workspace, model_name)
            deletion = _PendingDeletion(store.store_id, model_name, predictions[label].key, card_hex)
            with write_atomically(workspace.pending_deletion_path) as temporary_path:
                temporary_path.write_bytes(msgspec.json.encode(deletion))
        try:
            yield
        finally:
            finish_pending_deletion(store, workspace)


def finish_pending_deletion(store: GraphStore, workspace: Workspace) -> None:
    """Complete the deletion that `workspace` has recorded for `store`, if there is one.

    Does nothing while another process holds the writer lock: that process owns the record or has handled it.
    """
    if not (workspace.pending_deletion_path.exists() and workspace.is_writable()):
        return
    from kgbf2.graph.schema import PREDICTIONS

    with ExitStack() as locks:
        try:
            locks.enter_context(workspace.lock_for_writing(wait=False))
            deletion = msgspec.json.decode(
                workspace.pending_deletion_path.read_bytes(), type=_PendingDeletion
            )
        except (BusyError, FileNotFoundError):
            return
        if deletion.store_id != store.store_id:
            return
        if _read_card_hex(workspace, deletion.model_name) != deletion.old_card_hex:
            locks.enter_context(store.lock_for_writing())
            for label, info in store.get_stored_manifest().predictions.items():
                if info.key == deletion.predictions_key:
                    store.commit_change(Change(predictions={label: PREDICTIONS.create_empty().collect()}))
        workspace.pending_deletion_path.unlink()


def _read_card_hex(workspace: Workspace, model_name: str) -> str:
    """Return the bytes of the model's card in hexadecimal, or an empty string if it has none."""
    path = workspace.models_directory / model_name / "card.json"
    return path.read_bytes().hex() if path.exists() else ""
