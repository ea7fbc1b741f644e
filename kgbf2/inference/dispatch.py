"""Operations that select a model by its capabilities and dispatch to the link-model or word-model code.

Imports are local, so that a word model does not load torch and an error is reported before any slow import.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from kgbf2.errors import ModelError, UsageError

if TYPE_CHECKING:
    from pathlib import Path

    import numpy as np
    import polars as pl
    from numpy.typing import NDArray

    from kgbf2.inference.cache import ModelCache
    from kgbf2.inference.distribution import TripleDistribution
    from kgbf2.inference.plot_types import PlotOptions, PlotResult
    from kgbf2.models.metrics import ClassificationMetrics, RankingMetrics
    from kgbf2.models.registry import Capability
    from kgbf2.reading.input import InputFile
    from kgbf2.stores.outputs import OutputGuard
    from kgbf2.word_vectors.metrics import WordMetrics
    from kgbf2.word_vectors.vectors import WordSearch


def load_word_search(models: ModelCache, name: str | None, capability: Capability = "words") -> WordSearch:
    """Load the word model `name`, or the newest with `capability`. The graph is read only on demand."""
    from kgbf2.graph.lookup import NameResolver
    from kgbf2.word_vectors.vectors import WordSearch, WordVectors

    _, directory = models.registry.find_model(name, capability=capability)
    get_resolver = cache(lambda: NameResolver.from_graph(models.load_graph()))
    return WordSearch(WordVectors.load(directory), get_resolver)


def load_distribution(
    models: ModelCache, name: str | None, device: str, seed: int, *, exact: bool
) -> TripleDistribution:
    """Return the Boltzmann distribution of the model `name`, or of the newest bf2 model."""
    from kgbf2.inference.distribution import TripleDistribution

    newest = next((card.name for card in reversed(models.registry.list_cards()) if card.model == "bf2"), None)
    return TripleDistribution(models.load_predictor(name or newest, device, rerank=False), seed, exact=exact)


def load_entity_vectors(models: ModelCache, name: str | None) -> tuple[str, pl.Series, NDArray[np.float32]]:
    """Return the model's name, its entity ids, and their embeddings of shape (entity_count, dim)."""
    card, _ = models.registry.find_model(name, capability="vectors")
    if "words" in card.capabilities:
        word_vectors = load_word_search(models, name or card.name).vectors
        return card.name, *word_vectors.get_entity_vectors(models.load_graph().entities)
    bundle = models.load_model(name or card.name, "cpu")
    return bundle.card.name, bundle.vocabulary.entity_ids, bundle.model.vectors().contiguous().numpy().copy()


def find_similar(
    models: ModelCache,
    name: str | None,
    device: str,
    term: str,
    top: int,
    *,
    syntagmatic: bool,
    documents: bool,
    include_text: bool,
) -> pl.DataFrame:
    """Return the `top` entities, words or documents that are nearest to `term`."""
    if syntagmatic and documents:
        raise UsageError("Give --syntagmatic or --documents, not both.")
    if documents:
        return load_word_search(models, name, "documents").find_similar_documents(term, top)
    card, _ = models.registry.find_model(name, capability="links" if syntagmatic else "vectors")
    if "words" in card.capabilities:
        return load_word_search(models, name or card.name).find_similar_words(term, top)
    from kgbf2.inference.inspection import find_similar_entities

    predictor = models.load_predictor(name or card.name, device, rerank=False)
    return find_similar_entities(predictor, term, top, syntagmatic=syntagmatic, include_text=include_text)


def plot_model(
    models: ModelCache,
    name: str | None,
    guard: OutputGuard,
    output: Path,
    options: PlotOptions,
    *,
    include_text: bool,
) -> PlotResult:
    """Plot a 2D projection of the token or entity embeddings of the model `name` to `output`."""
    guard.check_path(output)
    from kgbf2.inference.plot import build_entity_points, build_word_points, plot_embeddings

    card, _ = models.registry.find_model(name, capability="vectors")
    if "words" in card.capabilities:
        word_vectors = load_word_search(models, name or card.name).vectors
        points, vectors = build_word_points(word_vectors.tokens), word_vectors.matrix
    else:
        _, entity_ids, vectors = load_entity_vectors(models, name or card.name)
        points = build_entity_points(models.load_graph(), entity_ids, include_text=include_text)
    return plot_embeddings(models.load_graph(), card.name, points, vectors, guard, output, options)


def evaluate_saved_model(
    models: ModelCache, name: str | None, device: str, test_file: InputFile | None, *, rerank: bool
) -> RankingMetrics | ClassificationMetrics | WordMetrics:
    """Evaluate the model `name` on `test_file`, or return the held-out metrics of its card."""
    if (word_metrics := _evaluate_word_model(models, name, test_file)) is not None:
        return word_metrics
    if test_file is not None:
        from kgbf2.evaluation.evaluator import evaluate_model

        return evaluate_model(models.load_model(name, device), models.load_graph(), test_file, rerank=rerank)
    card, _ = models.registry.find_model(name, capability="links")
    if not rerank or (metrics := card.classification or card.ranking) is None:
        raise ModelError(
            f"{card.name} has no metrics on held-out facts for rerank={rerank}. "
            "Give triples with --test FILE."
        )
    return metrics


def _evaluate_word_model(
    models: ModelCache, name: str | None, test_file: InputFile | None
) -> WordMetrics | None:
    """Return None unless the model is a word model or, without `name`, the file is a word benchmark."""
    cards = models.registry.list_cards() if name is None else [models.registry.find_model(name)[0]]
    only_word_models = bool(cards) and all("words" in card.capabilities for card in cards)
    if test_file is None:
        if only_word_models:
            raise UsageError(
                "A word model has no held-out data. Give analogies or rated pairs with --test FILE."
            )
        return None
    from kgbf2.word_vectors.evaluation import evaluate_word_vectors, is_word_benchmark

    if not only_word_models and (name is not None or not is_word_benchmark(test_file)):
        return None
    return evaluate_word_vectors(load_word_search(models, name).vectors, test_file)
