"""Baselines without training: frequency and vote for `compare`, and lexical similarity for `backtest`."""

from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
import torch
from scipy.sparse import csr_array
from torch import Tensor

from kgbf2.evaluation.datasets import extract_facts, load_validation_triples
from kgbf2.evaluation.evaluator import evaluate_held_out
from kgbf2.evaluation.splits import split_by_validation_triples
from kgbf2.experiments.results import FREQUENCY_BASELINE, VOTE_BASELINE
from kgbf2.graph.merge import Graph
from kgbf2.graph.vocabulary import IndexArray, drop_incomplete
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.registry import Card
from kgbf2.reranking.bundle import ModelBundle
from kgbf2.reranking.features.profiles import RelationProfiles
from kgbf2.reranking.features.protocol import FeatureContext
from kgbf2.utils.caching import cached_property

_TIE_WEIGHT = 1e-9
_NEIGHBOR_COUNT = 10
_WORKING_MEMORY_MB = 64
_ANSWER_SCHEMA = pl.Schema({"query": pl.Int64, "answer": pl.Int64, "score": pl.Float64})


class FrequencyBaseline:
    """Scores (h, r, t) as log(1 + count(h, r, *)) + log(1 + count(*, r, t)).

    It implements the `Model` protocol only as far as evaluation needs, and cannot be saved.
    """

    device = torch.device("cpu")

    def __init__(self, metadata: ModelMetadata, facts: IndexArray) -> None:
        self.catalogue = metadata
        self._facts = facts
        self._profiles = RelationProfiles(metadata.vocabulary, facts)

    def scores(self, anchors: Tensor, relation: int, *, rough: bool = False) -> Tensor:
        """Return the scores [n, entities] of all answers for `anchors` [n]."""
        anchor_scores, answer_scores = self._compute_log_counts(relation)
        return anchor_scores[anchors, None] + answer_scores

    def signals(self, anchors: Tensor, relation: int, candidates: Tensor) -> Tensor:
        """Return the scores [n, k, 1] of `candidates` [n, k]."""
        anchor_scores, answer_scores = self._compute_log_counts(relation)
        return (anchor_scores[anchors, None] + answer_scores[candidates])[..., None]

    def extended(self, catalogue: ModelMetadata, links: IndexArray) -> Self:
        return type(self)(catalogue, self._facts)

    def vectors(self) -> Tensor:
        raise TypeError("a baseline has no vectors")

    def save(self, folder: Path) -> None:
        raise TypeError("a baseline cannot be saved")

    def _compute_log_counts(self, relation: int) -> list[Tensor]:
        """Return log(1 + count) per entity, for `relation` and then for its inverse."""
        directed_relations = relation, self.catalogue.vocabulary.invert_relation(relation)
        return [torch.from_numpy(self._profiles.count_answers(index)).log1p() for index in directed_relations]


class VoteBaseline(FrequencyBaseline):
    """Scores (h, r, t) by the summed cubed similarity to h of the other entities that have (r, t).

    The similarity adds up, over the directed relations, the cosine of two entities' sets of neighbors.
    Frequency breaks ties.
    """

    def scores(self, anchors: Tensor, relation: int, *, rough: bool = False) -> Tensor:
        rows, answers = anchors.numpy(), self._context.build_relation_matrix(relation)
        voters = np.flatnonzero(np.diff(answers.indptr))
        similarities = (self._vectors[rows] @ self._vectors[voters].T).tocoo()
        similarities.data *= rows[similarities.row] != voters[similarities.col]
        votes = torch.from_numpy((similarities.power(3) @ answers[voters]).toarray())
        return votes.add_(_TIE_WEIGHT * (1 + self._compute_log_counts(relation)[1])).log_()

    def signals(self, anchors: Tensor, relation: int, candidates: Tensor) -> Tensor:
        return self.scores(anchors, relation).gather(1, candidates)[..., None]

    @cached_property
    def _context(self) -> FeatureContext:
        return FeatureContext(self.catalogue, self._facts)

    @cached_property
    def _vectors(self) -> csr_array:
        """[entity, (relation, neighbor)], with unit length for each of an entity's relations."""
        entities, relations, neighbors = self._context.edges.T
        _, groups, sizes = np.unique((entities << 32) + relations, return_inverse=True, return_counts=True)
        keys, columns = np.unique((relations << 32) + neighbors, return_inverse=True)
        weights = sizes[groups].astype(np.float32) ** -0.5
        return csr_array((weights, (entities, columns)), (len(self.catalogue.entities), len(keys)))


def fit_baseline(name: str, graph: Graph, valid: pl.DataFrame, seed: int) -> ModelBundle:
    """Index the facts of `graph` for the baseline `name`, and fit its thresholds on `valid`."""
    metadata, rng = ModelMetadata.from_graph(graph), np.random.default_rng(seed)
    facts = extract_facts(graph, metadata)
    metadata, validation = load_validation_triples(metadata, valid)
    split = split_by_validation_triples(metadata, facts, validation, rng)
    train_triples = drop_incomplete(split.train.triples[~metadata.is_text(split.train.triples)])
    known_triples = pl.concat(
        metadata.vocabulary.decode_triples_lazily(triples).with_columns(learned=is_learned)
        for triples, is_learned in ((train_triples, True), (validation.positives, False))
    )
    card = Card(model=name, key="", created="", sources=[], seed=seed, settings={}, epochs=0)
    model_class = {FREQUENCY_BASELINE: FrequencyBaseline, VOTE_BASELINE: VoteBaseline}[name]
    bundle = ModelBundle(card, model_class(metadata, train_triples), known_triples)
    return evaluate_held_out(bundle, split, train_triples, rng)


class LexicalBaseline:
    """A nearest-neighbor vote, by cosine similarity of the TF-IDF vectors of labels and definitions.

    The ten nearest terms that have the query's relation vote for their answers, weighted by similarity. In a
    hierarchy, parents and children often have similar text, so the ten nearest also vote for themselves.
    """

    def __init__(self, metadata: ModelMetadata, facts: pl.DataFrame) -> None:
        # Imported here, so that it does not add to the peak memory that `compare` reports for each model.
        from sklearn.feature_extraction.text import TfidfVectorizer

        self._vocabulary = vocabulary = metadata.vocabulary
        self._triples = vocabulary.expand_equivalent_triples(
            drop_incomplete(vocabulary.encode_triples(facts))
        )
        text = pl.concat_str(pl.coalesce("label", "id"), "description", separator=" ", ignore_nulls=True)
        vectorizer = TfidfVectorizer(sublinear_tf=True, token_pattern=r"[^\W_]+", dtype=np.float32)
        self._vectors = vectorizer.fit_transform(metadata.entities.select(text).to_series())

    def predict_answers(self, queries: IndexArray) -> pl.DataFrame:
        """Return `query`, `answer` and `score` for `queries` [n, 2] of anchor and relation, best first."""
        entity_count, frames = len(self._vocabulary.entity_ids), [pl.DataFrame(schema=_ANSWER_SCHEMA)]
        for relation in np.unique(queries[:, 1]).tolist():
            rows = np.flatnonzero(queries[:, 1] == relation)
            pairs = self._triples[self._triples[:, 1] == relation][:, ::2]
            adjacency = csr_array((np.ones(len(pairs)), pairs.T), shape=(entity_count, entity_count))
            votes = self._find_neighbors(queries[rows, 0], np.unique(pairs[:, 0])) @ adjacency
            if self._vocabulary.is_hierarchical[relation % len(self._vocabulary.relations)]:
                votes += self._find_neighbors(queries[rows, 0], np.arange(entity_count))
            entries = votes.tocoo()
            columns = {"query": rows[entries.row], "answer": entries.col, "score": entries.data}
            frames.append(pl.DataFrame(columns, _ANSWER_SCHEMA))
        answers = pl.concat(frames).filter(pl.col("score") > 0)
        return answers.sort("query", "score", "answer", descending=[False, True, False])

    def _find_neighbors(self, anchors: IndexArray, candidates: IndexArray) -> csr_array:
        """Return the similarities [anchors, entities] to each anchor's nearest `candidates` except itself."""
        from sklearn import config_context
        from sklearn.neighbors import NearestNeighbors

        shape = len(anchors), self._vectors.shape[0]
        if not len(candidates):
            return csr_array(shape)
        index = NearestNeighbors(n_neighbors=min(_NEIGHBOR_COUNT + 1, len(candidates)), metric="cosine")
        with config_context(working_memory=_WORKING_MEMORY_MB):
            distances, indices = index.fit(self._vectors[candidates]).kneighbors(self._vectors[anchors])
        mask = candidates[indices] != anchors[:, None]
        mask &= mask.cumsum(1) <= _NEIGHBOR_COUNT
        return csr_array((1 - distances[mask], (mask.nonzero()[0], candidates[indices[mask]])), shape=shape)
