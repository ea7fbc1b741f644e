"""Copying a graph, with its predictions and decisions, from one store to another."""

import dataclasses
from contextlib import closing

import msgspec
import polars as pl

from kgbf2.errors import UsageError
from kgbf2.stores.change import Change, Source
from kgbf2.stores.connect import create_store
from kgbf2.stores.journal import flush_journal
from kgbf2.stores.local import LOCAL, LocalStore, Workspace
from kgbf2.stores.ownership import translate_label
from kgbf2.stores.private_words import load_private_sources
from kgbf2.stores.protocol import CopyResult, GraphStore
from kgbf2.stores.revision import Revision
from kgbf2.stores.settings import edit_settings, find_referenced_corpora


def copy_store(
    origin: GraphStore, workspace: Workspace, uri: str, database: str | None, *, replace: bool
) -> CopyResult:
    """Copy the sources, predictions and decisions of `origin` that the store at `uri` lacks.

    With `replace`, the target's sources and predictions become exactly those of `origin`. Without it, a
    source or prediction set that differs between the stores is an error. Decisions are only added.
    """
    with closing(create_store(workspace, uri, database)) as target:
        if target.store_id == origin.store_id:
            raise UsageError(
                f"The workspace already uses {uri}, so there is nothing to copy. "
                "Select the store to copy from with --neo4j URI or --neo4j local."
            )
        with workspace.lock_for_writing(), target.lock_for_writing():
            flush_journal(origin)
            flush_journal(target)
            origin_revision, target_revision = origin.load_revision(), target.load_revision()
            if not origin_revision.manifest.table_keys:
                raise UsageError(f"The graph to copy ({origin.store_id}) is empty. Ingest a source first.")
            change = _build_change(origin_revision, target_revision, replace)
            private_sources = load_private_sources(origin_revision.manifest, workspace)
            sources = {name: private_sources.get(name, source) for name, source in change.put.items()}
            manifest = target.commit_change(dataclasses.replace(change, put=sources))
            if LOCAL in (origin.store_id, target.store_id):
                with edit_settings(workspace) as settings:
                    settings.copied_revision = LocalStore(workspace).get_manifest().revision
            workspace.delete_unreferenced(
                workspace.corpora_directory, find_referenced_corpora(target, workspace)
            )
    return CopyResult(
        target=uri,
        sources=list(change.put),
        predictions=sum(map(len, change.predictions.values())),
        decisions=0 if change.decisions is None else len(change.decisions),
        entities=manifest.entities,
        facts=sum(manifest.relations.values()),
    )


def _build_change(origin: Revision, target: Revision, replace: bool) -> Change:
    """Return the change that adds the content of `origin` to `target`."""
    target_sources = target.manifest.sources
    # An attached graph is copied as an ordinary source, and is never modified in the server that holds it.
    attached_names = {name for name, info in target_sources.items() if info.attachment}
    sources = {
        name: Source(msgspec.structs.replace(info, attachment=None), origin.graph.sources[name])
        for name, info in origin.manifest.sources.items()
        if name not in attached_names and (name not in target_sources or target_sources[name].key != info.key)
    }

    target_predictions = {model: rows.collect() for model, rows in target.predictions_by_model.items()}
    # A different model of the same name keeps its predictions, and those of `origin` get another label.
    origin_predictions, model_keys = {}, {}
    for label, info in origin.manifest.predictions.items():
        target_label = (
            label if replace else translate_label(label, info.model_key, target.manifest.predictions)
        )
        rows = origin.predictions_by_model[label].with_columns(model=pl.lit(target_label))
        origin_predictions[target_label], model_keys[target_label] = rows.collect(), info.model_key
    predictions = {
        model: rows
        for model, rows in origin_predictions.items()
        if not (model in target_predictions and rows.equals(target_predictions[model]))
        or (replace and model_keys[model] != target.manifest.predictions[model].model_key)
    }

    origin_log = origin.graph.decisions
    new_decisions = origin_log.join(
        target.graph.decisions, origin_log.columns, "anti", nulls_equal=True, maintain_order="left"
    )
    decisions = new_decisions if len(new_decisions) else None

    if replace:
        predictions |= {
            model: rows.clear()
            for model, rows in target_predictions.items()
            if model not in origin_predictions
        }
        removed_names = target_sources.keys() - origin.manifest.sources.keys() - attached_names
        return Change(sources, removed_names, predictions, decisions, model_keys=model_keys)

    conflicts = [f"the source {name}" for name in sources if name in target_sources]
    conflicts += [f"the predictions of {model}" for model in predictions if model in target_predictions]
    if conflicts:
        raise UsageError(
            f"The target holds another version of {', '.join(conflicts)}. Nothing was copied. "
            "Use --replace to overwrite all of the target's sources and predictions."
        )
    return Change(sources, (), predictions, decisions, model_keys=model_keys)
