"""Approximate top-k search with a Faiss index, for graphs that are too large to score exhaustively."""

from typing import Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from kgbf2.errors import UsageError
from kgbf2.graph.vocabulary import BoolArray

_SAMPLES_PER_CELL = 40
_KMEANS_ITERATIONS = 8
_ADD_BATCH_SIZE = 1 << 17


@runtime_checkable
class Searchable(Protocol):
    """A model whose top answers are the keys with the largest inner product with a query vector."""

    def keys(self) -> Tensor:
        """Return the key vectors [entity, dim]."""

    def queries(self, anchors: Tensor, relation: int) -> Tensor | None:
        """Return the query vectors [anchor, dim], or None if the directed `relation` has no such form."""


class ApproximateIndex:
    """An inverted-file index of the `allowed` entities. A query scans `probe_count` of `cell_count` cells."""

    def __init__(self, model: Searchable, allowed: BoolArray) -> None:
        try:
            import faiss
        except ImportError:
            raise UsageError(
                'Approximate search needs Faiss. Use --search exact, or run: pip install "faiss-cpu>=1.12"'
            ) from None
        self._model = model
        keys, entities = model.keys().cpu().numpy(), np.flatnonzero(allowed)
        self.cell_count = max(1, min(round(2 * len(entities) ** 0.5), len(entities) // _SAMPLES_PER_CELL))
        self.probe_count = 1
        self._index = faiss.index_factory(
            keys.shape[1], f"IVF{self.cell_count},Flat", faiss.METRIC_INNER_PRODUCT
        )
        self._inverted_file = faiss.extract_index_ivf(self._index)
        clustering = self._inverted_file.cp
        clustering.niter, clustering.min_points_per_centroid = _KMEANS_ITERATIONS, 1
        sample = np.random.default_rng(0).permutation(entities)[: _SAMPLES_PER_CELL * self.cell_count]
        self._index.train(keys[sample])
        for batch in np.array_split(entities, len(entities) // _ADD_BATCH_SIZE + 1):
            self._index.add_with_ids(keys[batch], batch)

    def search(self, anchors: Tensor, relation: int, count: int) -> Tensor:
        """Return entity indices [anchor, count], best first and padded with −1."""
        queries = self._model.queries(anchors, relation)
        assert queries is not None
        self._inverted_file.nprobe = self.probe_count
        _, answers = self._index.search(queries.cpu().numpy(), count)
        return torch.from_numpy(answers).to(anchors.device)
