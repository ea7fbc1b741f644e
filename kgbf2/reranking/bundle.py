"""A trained link model with its card, data split and reranker, stored as one self-contained directory."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
import torch

from kgbf2.errors import UsageError
from kgbf2.graph.vocabulary import FloatArray, IndexArray, Vocabulary
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.protocol import Model, load_family
from kgbf2.models.ranker import Ranker
from kgbf2.models.registry import Card
from kgbf2.models.storage import read_tensors, scan_table, write_table, write_tensors
from kgbf2.models.text_features import SentenceEncoder
from kgbf2.reranking.candidates import CandidateGenerator
from kgbf2.reranking.edits.candidates import EditCandidateGenerator
from kgbf2.reranking.edits.pair_features import TextIndex
from kgbf2.reranking.edits.scorer import EditScorer, FeatureContributions
from kgbf2.reranking.edits.tokens import TermTokens
from kgbf2.reranking.feature_set import FeatureSet
from kgbf2.reranking.network import RerankerMlp
from kgbf2.reranking.reranker import KNOWN_FACT_BONUS, Reranker
from kgbf2.utils.caching import cached_property


@dataclass(frozen=True)
class ModelBundle:
    """Everything that training produces."""

    card: Card
    model: Model
    split: pl.LazyFrame
    """Each fact except text edges, with its `part` (train, tune or check) and whether it was `learned`."""
    feature_set: FeatureSet | None = None
    reranker_network: RerankerMlp | EditScorer | None = None
    classifier: RerankerMlp | None = None
    """Present only if the validation file had both true and false triples."""
    term_tokens: TermTokens | None = None
    """The stored tokens of an `EditScorer`'s entities. They are computed on demand if this is None."""

    @property
    def vocabulary(self) -> Vocabulary:
        return self.model.catalogue.vocabulary

    def get_ranker(self, relation: int | None = None) -> Ranker:
        """Return the reranker if there is one, unless `relation` is text or only context."""
        is_reranked = relation is None or self.model.catalogue.is_predicted[relation]
        return self._reranker if self._reranker and is_reranked else self._base_ranker

    def score_triples(self, triples: IndexArray, *, classify: bool = True) -> tuple[FloatArray, FloatArray]:
        """Return the score and the probability of each of `triples`. Without a reranker, the latter is NaN.

        With `classify`, the classifier is used instead of the reranker if the bundle has one.
        """
        scores, probabilities = np.full((2, len(triples)), np.nan)
        reranker = self._reranker
        is_reranked = self.model.catalogue.is_predicted[triples[:, 1]] & (reranker is not None)
        scores[~is_reranked] = self._base_ranker.score_triples(triples[~is_reranked]).cpu()
        if reranker and len(reranked_triples := triples[is_reranked]):
            if classify and self.classifier:
                generator = reranker.candidate_generator
                features = generator.compute_bidirectional_features(reranked_triples)
                logits = self.classifier(features, reranker.to_tensor(reranked_triples[:, 1]))[:, 0]
                logits += KNOWN_FACT_BONUS * generator.is_known(reranked_triples)
                probabilities[is_reranked] = logits.sigmoid().cpu()
            else:
                logits = reranker.score_triples(reranked_triples)
                probabilities[is_reranked] = reranker.compute_probabilities(logits).cpu()
            scores[is_reranked] = logits.cpu()
        return scores, probabilities

    def explain_triples(self, triples: IndexArray) -> FeatureContributions | None:
        """Return each feature's value and its part in the score of `triples` [n, 3], where n > 0.

        The result is None unless the reranker was trained on edits. No triple may have a text relation.
        """
        if not (isinstance(self.reranker_network, EditScorer) and self._reranker):
            return None
        features = self._reranker.candidate_generator.compute_triple_features(triples)
        return self.reranker_network.explain_features(features.cpu().numpy(), triples[:, 1])

    def with_entities(
        self,
        entities: pl.DataFrame,
        links: Callable[[Vocabulary], IndexArray] | None = None,
        *,
        reuse: bool = False,
    ) -> Self:
        """Return a bundle that also scores the new rows of `entities`, from their text and their links.

        `links` encodes the known facts with the extended vocabulary. Only facts of new entities are used.
        With `reuse`, the result and its indexes are kept while the new entities and facts are the same.
        """
        new_entities = self.model.catalogue.select_new_entities(entities)
        if new_entities.is_empty():
            return self
        metadata = self.model.catalogue.with_entities(new_entities)
        triples = np.empty((0, 3), np.int64) if links is None else links(metadata.vocabulary)
        has_new_entity = (triples[:, ::2] >= len(self.vocabulary.entity_ids)).any(1)
        triples = triples[(triples >= 0).all(1) & has_new_entity]
        extensions = self._reused_extensions if reuse else []
        for known_entities, known_triples, bundle in extensions[:]:
            if known_entities.equals(new_entities) and np.array_equal(known_triples, triples):
                return bundle
        extensions.clear()
        feature_set = self.feature_set.extend(metadata, triples) if self.feature_set else None
        bundle = replace(self, model=self.model.extended(metadata, triples), feature_set=feature_set)
        extensions.append((new_entities, triples, bundle))
        return bundle

    def without_reranker(self) -> Self:
        return replace(self, feature_set=None, reranker_network=None, classifier=None)

    def save(self, directory: Path) -> None:
        """Write everything except the card, which `ModelRegistry.save_model` writes last."""
        self.model.catalogue.save(directory)
        self.model.save(directory)
        write_table(directory, "split", self.split)
        if self.feature_set:
            self.feature_set.save(directory)
        for name, network in (("reranker", self.reranker_network), ("classifier", self.classifier)):
            if isinstance(network, EditScorer):
                network.save(directory)
                TermTokens.from_entities(self.model.catalogue.entities).save(directory)
            elif network:
                write_tensors(directory, name, **network.to_stored_tensors())

    @classmethod
    def load(cls, card: Card, directory: Path, device: torch.device, encodings_directory: Path) -> Self:
        """Load the files of `card` from `directory`. `encodings_directory` is the encoder's cache."""
        encoder = (
            SentenceEncoder(card.encoder, encodings_directory, device, card.encoder_digest)
            if card.encoder
            else None
        )
        metadata = ModelMetadata.load(directory, words=card.settings["words"], encoder=encoder)
        model = load_family(card.model).load(directory, metadata, card.settings, device)
        split = scan_table(directory, "split")
        if card.calibration is None:
            return cls(card, model, split)

        def load_network(name: str) -> RerankerMlp:
            return RerankerMlp.from_stored_tensors(read_tensors(directory, name, device))

        return cls(
            card,
            model,
            split,
            feature_set=FeatureSet.load(directory, metadata, card.features),
            reranker_network=EditScorer.load(directory, card.edit_features)
            if card.edit_features
            else load_network("reranker"),
            classifier=load_network("classifier") if card.classifier else None,
            term_tokens=TermTokens.load(directory, len(metadata.entities)) if card.edit_features else None,
        )

    @cached_property
    def _reused_extensions(self) -> list[tuple[pl.DataFrame, IndexArray, Self]]:
        """The new entities, their facts and the result of the last `with_entities` with `reuse`, if any."""
        return []

    @cached_property
    def _base_ranker(self) -> Ranker:
        return Ranker(self.model)

    @cached_property
    def _reranker(self) -> Reranker | None:
        if not (self.feature_set and self.reranker_network and self.card.calibration):
            return None
        generator = CandidateGenerator(self.model, self.feature_set)
        if isinstance(self.reranker_network, EditScorer):
            text_index = TextIndex(self.feature_set.context.metadata, self.term_tokens)
            generator = EditCandidateGenerator(
                self.model, self.feature_set, text_index, self.reranker_network.ensemble
            )
        return Reranker(
            self.model,
            candidate_generator=generator,
            network=self.reranker_network,
            calibration=self.card.calibration,
        )


def resolve_device(name: str) -> torch.device:
    """Return the device `name`. "auto" is CUDA if available, and under torchrun the GPU `LOCAL_RANK`."""
    if name == "auto":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cpu", *(["cuda"] if gpus else []), *gpus]
    if name not in available:
        raise UsageError(f"There is no device {name!r} here. Choose from auto, {', '.join(available)}.")
    return torch.device(name)
