"""Evidence from a link model: its score, probability and feature contributions for one triple."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl
from msgspec.structs import replace

from kgbf2.curation.explanation.index import SortedTable
from kgbf2.curation.explanation.reasons import FeatureEvidence
from kgbf2.curation.explanation.records import EvidencePath, ModelScore
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import TRIPLE
from kgbf2.graph.vocabulary import drop_incomplete
from kgbf2.inference.recalibration import Recalibration, fit_model_recalibration
from kgbf2.models.registry import Card
from kgbf2.utils.caching import cached_property

if TYPE_CHECKING:
    from kgbf2.reranking.bundle import ModelBundle
    from kgbf2.reranking.edits.candidates import EditCandidateGenerator
    from kgbf2.reranking.reranker import Reranker


class LinkScorer:
    """Scores triples with the model `card`. It calls `load_bundle` only for what its `predictions` lack."""

    def __init__(
        self, card: Card, load_bundle: Callable[[], ModelBundle], graph: Graph, predictions: pl.DataFrame
    ) -> None:
        self.name = card.name
        self._has_contributions = card.edit_features is not None
        self._has_reranker = card.calibration is not None
        self._load_bundle = load_bundle
        self._graph = graph
        self._prediction_rows = predictions
        self._predictions = SortedTable(predictions, *TRIPLE)

    def warm_up(self) -> None:
        """Score one triple, so that the first query has nothing to load or compile."""
        hierarchy_relations = np.flatnonzero(self._bundle.vocabulary.is_hierarchical)
        relation = int(hierarchy_relations[0]) if len(hierarchy_relations) else 0
        self._score_encoded_triple(min(self._entity_to_index.values()), relation, 0)

    def score_link(self, head: str, relation: str, tail: str) -> ModelScore:
        """Score a triple of ids. The score is None if the model's vocabulary lacks one of them."""
        if stored := self._predictions.find_rows(head, relation, tail):
            score = ModelScore(self.name, stored[0]["score"], stored[0]["probability"], learned=False)
        elif triple := self._encode_link(head, relation, tail):
            score = self._score_encoded_triple(*triple)
        else:
            return ModelScore(self.name, None, None, learned=False)
        if score.probability is None or score.learned or self._recalibration is None:
            return score
        values = head, relation, tail, self.name, score.probability
        row = pl.DataFrame([values], [*TRIPLE, "model", "probability"], orient="row")
        return replace(score, probability=self._recalibration.compute_probabilities(row).item())

    def explain_features(self, head: str, relation: str, tail: str) -> FeatureEvidence | None:
        """Return what the reranker computes for a triple of ids, or None if it cannot explain the score."""
        if not (self._has_contributions and (triple := self._encode_link(head, relation, tail))):
            return None
        bundle, triples = self._bundle, np.array([triple])
        vocabulary = bundle.vocabulary
        if vocabulary.get_triple_flags("text", triples)[0] or not (result := bundle.explain_triples(triples)):
            return None
        is_inverse = triple[1] >= len(vocabulary.relations)
        forward_triple = (vocabulary.invert_triples(triples) if is_inverse else triples)[0].tolist()
        generator = cast("EditCandidateGenerator", cast("Reranker", bundle.get_ranker()).candidate_generator)
        pairs = generator.pair_features.find_analogous_links(*forward_triple)
        heads, tails = (
            vocabulary.entity_ids.gather(end) for end in (pairs[:, ::-1] if is_inverse else pairs).T
        )
        return FeatureEvidence(
            values=dict(zip(result.names, result.values[0].tolist(), strict=True)),
            contributions=dict(zip(result.names, result.contributions[0].tolist(), strict=True)),
            analogous_links=list(zip(heads, tails, strict=True)),
        )

    def weigh_paths(
        self, link: tuple[str, str, str], paths: Sequence[EvidencePath]
    ) -> list[EvidencePath] | None:
        """Return `paths` with what each adds to the score of `link`, or None if the model cannot tell."""
        if not (self._has_reranker and paths and (triple := self._encode_link(*link))):
            return None
        from kgbf2.reranking.path_weights import compute_path_weights
        from kgbf2.reranking.reranker import Reranker

        if not isinstance(reranker := self._bundle.get_ranker(triple[1]), Reranker):
            return None
        encoded_paths = [self._encode_path(path) for path in paths]
        weights = compute_path_weights(
            reranker, self._bundle.card.edit_features, np.array(triple), encoded_paths
        )
        return [
            replace(path, weight=weight, model=self.name)
            for path, weight in zip(paths, weights.tolist(), strict=True)
        ]

    def _encode_path(self, path: EvidencePath) -> np.ndarray:
        """Return the directed triples [link, 3] along `path`, or none if the model lacks an id."""
        triples = [self._encode_link(link.head.id, link.relation, link.tail.id) for link in path.links]
        if None in triples:
            return np.empty((0, 3), np.int64)
        is_forward = [[link.head == term] for link, term in zip(path.links, path.terms, strict=False)]
        return np.where(
            is_forward, np.array(triples), self._bundle.vocabulary.invert_triples(np.array(triples))
        )

    def _encode_link(self, head: str, relation: str, tail: str) -> tuple[int, int, int] | None:
        head_index, tail_index = self._entity_to_index.get(head), self._entity_to_index.get(tail)
        relation_index = self._bundle.vocabulary.relation_to_index.get(relation)
        if head_index is None or relation_index is None or tail_index is None:
            return None
        return head_index, relation_index, tail_index

    def _score_encoded_triple(self, head: int, relation: int, tail: int) -> ModelScore:
        triples = np.array([[head, relation, tail]])
        scores, probabilities = self._bundle.score_triples(triples, classify=False)
        score, probability = float(scores[0]), float(probabilities[0])
        canonical = self._bundle.vocabulary.canonicalize_triples(triples)[0]
        same_head = self._training_triples[self._training_triples[:, 0] == canonical[0]]
        is_learned = bool((same_head == canonical).all(1).any())
        return ModelScore(self.name, score, None if math.isnan(probability) else probability, is_learned)

    @cached_property
    def _recalibration(self) -> Recalibration | None:
        return fit_model_recalibration(self._graph.resolution, self.name, lambda: self._prediction_rows)

    @cached_property
    def _bundle(self) -> ModelBundle:
        from kgbf2.inference.predictor import Predictor

        return Predictor(self._load_bundle(), self._graph).bundle

    @cached_property
    def _entity_to_index(self) -> dict[str, int]:
        return {id: index for index, id in enumerate(self._bundle.vocabulary.entity_ids.to_list())}

    @cached_property
    def _training_triples(self) -> np.ndarray:
        """The canonical training triples [fact, 3], column-major for fast scans of the head column."""
        vocabulary = self._bundle.vocabulary
        triples = drop_incomplete(vocabulary.encode_triples(self._bundle.split.filter("learned")))
        return np.asfortranarray(vocabulary.canonicalize_triples(triples))
