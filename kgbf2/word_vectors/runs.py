"""Training or importing a word model, and saving it in a workspace. Heavy imports are local."""

from __future__ import annotations

import logging
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from kgbf2.errors import ModelError, UsageError
from kgbf2.models.registry import Card
from kgbf2.utils.files import generate_unique_name

if TYPE_CHECKING:
    from kgbf2.graph.merge import Graph
    from kgbf2.training.options import TrainOptions
    from kgbf2.training.runs import ModelWriter

log = logging.getLogger(__name__)


def run_word_training(
    writer: ModelWriter,
    name: str | None,
    options: TrainOptions,
    corpus_paths: dict[str, Path],
    load_graph: Callable[[], Graph],
) -> Card:
    """Train the word model `options.model` on `corpus_paths`, and save it as `name`.

    On Ctrl-C, the vectors so far are saved and `KeyboardInterrupt` is raised.
    """
    _reject_link_model_options(options)
    if not corpus_paths:
        raise ModelError(
            f"{options.model} learns from text, and the workspace has no corpus. "
            "Add one with: kgbf2 ingest FILE"
        )
    from kgbf2.word_vectors.training import train_word_model

    planned_name = writer.registry.choose_name(name, options.model)
    card, vectors = train_word_model(
        options.model,
        corpus_paths,
        load_graph(),
        writer.workspace.path,
        preset=options.preset,
        overrides=options.settings,
        seed=options.seed,
        time_limit=options.time_limit,
    )
    card = writer.save_run(card, planned_name, vectors.save, has_explicit_name=name is not None)
    if not card.finished:
        log.warning("Stopped. Kept the vectors so far as %s.", card.name)
        raise KeyboardInterrupt
    return card


def import_word_model(
    writer: ModelWriter, name: str | None, path: Path, limit: int | None, encoding: str | None
) -> Card:
    """Save the first `limit` vectors of the word2vec, GloVe or fastText file `path` as the model `name`."""
    from kgbf2.reading.containers import open_input
    from kgbf2.word_vectors.vectors import WordVectors
    from kgbf2.word_vectors.word2vec_format import read_word2vec

    writer.registry.choose_name(name, "word2vec")  # Rejects an invalid name before the file is read.
    tokens, matrix = read_word2vec(open_input(path, encoding), limit)
    card = Card(
        model="word2vec",
        capabilities=("vectors", "words"),
        made_by="import",
        key=generate_unique_name(),
        created=datetime.now(UTC).isoformat(),
        sources=[],
        seed=0,
        settings={"dim": matrix.shape[1], "tokens": len(tokens)},
        epochs=0,
    )
    return writer.save_model(card, name, WordVectors.from_matrix(tokens, matrix).save)


def _reject_link_model_options(options: TrainOptions) -> None:
    link_model_options = {
        "--valid": options.valid,
        "--relations": options.relations,
        "--exclude-relations": options.exclude_relations,
        "--encoder": options.encoder,
        "--from": options.start_from,
        "--history": options.history,
        "--resume": options.resume,
        f"--device {options.device}": options.device not in ("auto", "cpu"),
    }
    for flag, value in link_model_options.items():
        if value:
            raise UsageError(f"{options.model} is a word model, which does not support {flag}. Leave it out.")
