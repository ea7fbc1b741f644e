"""The in-memory cache of a project's graph, model and predictor. Importing it loads no heavy library."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from cachetools import LRUCache

from kgbf2.models.registry import ModelRegistry
from kgbf2.stores.protocol import GraphStore, get_graph_version

if TYPE_CHECKING:
    from pathlib import Path

    from kgbf2.graph.merge import Graph
    from kgbf2.inference.predictor import Predictor
    from kgbf2.reranking.bundle import ModelBundle


class ModelCache:
    """Holds the current graph, and the last `capacity` link models and predictors. Thread-safe.

    Each entry has its own lock, so a thread that loads a model does not block one that reads the graph.
    """

    def __init__(
        self, store: GraphStore, registry: ModelRegistry, encodings_directory: Path, capacity: int = 1
    ) -> None:
        self.registry = registry
        self.encodings_directory = encodings_directory
        self._store = store
        self._graph_entry: tuple[str, Graph] | None = None
        self._models: LRUCache[tuple[str, str], ModelBundle] = LRUCache(capacity)
        """By name and device."""
        self._predictors: LRUCache[tuple[str, bool], tuple[ModelBundle, Predictor]] = LRUCache(capacity)
        """By model name and `rerank`, with the model that each was built from."""
        self._graph_lock = threading.Lock()
        self._model_lock = threading.Lock()
        self._predictor_lock = threading.Lock()

    def clear(self) -> None:
        """Drop all entries."""
        self._graph_entry = None
        self._models, self._predictors = LRUCache(self._models.maxsize), LRUCache(self._models.maxsize)

    def load_graph(self) -> Graph:
        """Return the store's current graph, reading it only if its version has changed."""
        with self._graph_lock:
            version = get_graph_version(self._store)
            if (entry := self._graph_entry) and entry[0] == version:
                return entry[1]
            # Release the stale graph first: two large graphs may not fit in memory.
            self._graph_entry = entry = None
            self._predictors = LRUCache(self._predictors.maxsize)
            graph = self._store.load_graph()
            if version is not None and version == get_graph_version(self._store):
                self._graph_entry = version, graph
            return graph

    def load_model(self, name: str | None, device: str) -> ModelBundle:
        """Return the link model `name` on `device`, or the newest link model if `name` is None."""
        card, directory = self.registry.find_model(name, capability="links")
        with self._model_lock:
            from kgbf2.reranking.bundle import ModelBundle, resolve_device

            resolved_device = resolve_device(device)
            key = card.name, str(resolved_device)
            if (bundle := self._models.get(key)) is None or bundle.card.key != card.key:
                bundle = ModelBundle.load(card, directory, resolved_device, self.encodings_directory)
                self._models[key] = bundle
            return bundle

    def load_predictor(self, name: str | None, device: str, *, rerank: bool = True) -> Predictor:
        """Return a predictor of the model `name` on the current graph.

        It is reused while the model, the graph and `rerank` are unchanged, so its indexes are built once.
        """
        from kgbf2.inference.predictor import Predictor

        bundle, graph = self.load_model(name, device), self.load_graph()
        key = bundle.card.name, rerank
        with self._predictor_lock:
            entry = self._predictors.get(key)
            if entry is None or entry[0] is not bundle or entry[1].graph is not graph:
                predictor = Predictor(bundle if rerank else bundle.without_reranker(), graph)
                self._predictors[key] = entry = bundle, predictor
            return entry[1]
