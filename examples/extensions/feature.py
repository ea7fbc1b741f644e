"""A reranker feature provider: the PageRank of the anchor and of the candidate.

Register it in your package's pyproject.toml, then run `kgbf2 train --feature pagerank`:

    [project.entry-points."kgbf2.features"]
    pagerank = "your_package.feature:PageRankFeatures"
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import networkx as nx
import numpy as np

from kgbf2.graph.vocabulary import IndexArray
from kgbf2.models.protocol import Facts
from kgbf2.reranking.features.protocol import Array, FeatureContext


@dataclass(frozen=True)
class PageRankFeatures:
    ranks: Array
    """[entity], scaled to a mean of 1."""

    feature_names = ("anchor_log_pagerank", "candidate_log_pagerank")

    @classmethod
    def fit(cls, context: FeatureContext, facts: Facts, max_anchors: int, rng: np.random.Generator) -> Self:
        entities = range(len(context.metadata.entities))
        graph = nx.DiGraph(context.facts[:, [0, 2]].tolist())
        graph.add_nodes_from(entities)
        ranks = nx.pagerank(graph)
        return cls(np.array([ranks[entity] * len(entities) for entity in entities], np.float32))

    def compute_features(self, anchors: IndexArray, relation: int, candidates: IndexArray) -> Array:
        """Return [anchor, candidate, 2]."""
        columns = np.broadcast_arrays(self.ranks[anchors, None], self.ranks[candidates])
        return np.log(np.stack(columns, axis=2))

    def extend(self, context: FeatureContext) -> Self:
        """Give each new entity the lowest rank."""
        new_count = len(context.metadata.entities) - len(self.ranks)
        return type(self)(np.pad(self.ranks, (0, new_count), "minimum"))

    def save(self) -> Mapping[str, Array]:
        return {"ranks": self.ranks}

    @classmethod
    def load(cls, context: FeatureContext, arrays: Mapping[str, Array]) -> Self:
        return cls(arrays["ranks"])
