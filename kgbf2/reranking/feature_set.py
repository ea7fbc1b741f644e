"""The feature providers of one model, which are fitted, extended and stored together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import entry_points
from pathlib import Path
from typing import Self, cast

import numpy as np
import torch

from kgbf2.errors import ModelError, UnknownNameError
from kgbf2.graph.schema import CO_OCCURRENCE
from kgbf2.graph.vocabulary import IndexArray, get_unique_rows
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.protocol import Facts
from kgbf2.models.storage import read_tensors, write_tensors
from kgbf2.models.text_features import TextFeatures
from kgbf2.reranking.features.collaborative import CollaborativeFeatures
from kgbf2.reranking.features.documents import DocumentFeatures
from kgbf2.reranking.features.mentions import MentionFeatures
from kgbf2.reranking.features.paths import PathFeatures
from kgbf2.reranking.features.profiles import ProfileFeatures, RelationProfiles
from kgbf2.reranking.features.protocol import Array, CandidateProposer, FeatureContext, FeatureProvider
from kgbf2.reranking.features.similarity import TextSimilarityFeatures
from kgbf2.reranking.features.typed_paths import TypedPathFeatures

ENTRY_POINT_GROUP = "kgbf2.features"
DEFAULT_PROVIDERS: Mapping[str, type[FeatureProvider]] = {
    "paths": PathFeatures,
    "profiles": ProfileFeatures,
    "text": TextSimilarityFeatures,
    "documents": DocumentFeatures,
}
"""Every reranker has these providers, in this order of columns. Saved networks depend on the order."""
OPTIONAL_PROVIDERS: Mapping[str, type[FeatureProvider]] = {
    "collaborative": CollaborativeFeatures,
    "typed_paths": TypedPathFeatures,
    "mentions": MentionFeatures,
}
"""Training adds these where they apply."""
_MAX_MARGIN = 20
_FILE_STEM = "evidence"


def load_feature_provider(name: str) -> type[FeatureProvider]:
    """Return the built-in provider `name`, or the class that is registered under `kgbf2.features`."""
    built_in = {**DEFAULT_PROVIDERS, **OPTIONAL_PROVIDERS}
    if name in built_in:
        return built_in[name]
    registered = entry_points(group=ENTRY_POINT_GROUP)
    if name not in registered.names:
        raise UnknownNameError.among("feature provider", name, sorted({*built_in, *registered.names}))
    provider_class: type[FeatureProvider] = registered[name].load()
    return provider_class


@dataclass(frozen=True)
class FeatureSet:
    """Fitted providers by name: `DEFAULT_PROVIDERS`, followed by those that the user selected."""

    context: FeatureContext
    providers: Mapping[str, FeatureProvider]

    @classmethod
    def fit(
        cls,
        metadata: ModelMetadata,
        facts: Facts,
        max_anchors: int,
        rng: np.random.Generator,
        extra_providers: Sequence[str] = (),
        **context_fields: IndexArray,
    ) -> Self:
        """Fit the default providers and those named in `extra_providers` on the training `facts`.

        `context_fields` are the optional fields of `FeatureContext`.
        """
        context = FeatureContext(metadata, np.empty((0, 3), np.int64), **context_fields)
        context = _add_facts(context, facts.triples)
        providers = {
            name: load_feature_provider(name).fit(context, facts, max_anchors, rng)
            for name in dict.fromkeys([*DEFAULT_PROVIDERS, *extra_providers])
        }
        return cls(context, providers)

    @property
    def feature_names(self) -> dict[str, list[str]]:
        """The names of each provider's features, in column order. A model's card stores them."""
        return {name: _list_feature_names(provider) for name, provider in self.providers.items()}

    @property
    def extra_providers(self) -> list[str]:
        return [name for name in self.providers if name not in DEFAULT_PROVIDERS]

    @property
    def facts(self) -> IndexArray:
        return self.context.facts

    @property
    def profiles(self) -> RelationProfiles:
        return cast(ProfileFeatures, self.providers["profiles"]).profiles

    def with_facts(self, triples: IndexArray) -> Self:
        """Return a feature set that also knows `triples`, without refitting."""
        return self._with_context(_add_facts(self.context, triples))

    def with_provider(self, name: str, provider: FeatureProvider) -> Self:
        return replace(self, providers={**self.providers, name: provider})

    def replace_facts(self, triples: IndexArray) -> Self:
        """Return a feature set that knows only `triples`, without refitting."""
        return self._with_context(_add_facts(replace(self.context, facts=self.facts[:0]), triples))

    def extend(self, metadata: ModelMetadata, links: IndexArray) -> Self:
        """Return a feature set for the entities that `metadata` appends and their `links`."""
        if text := metadata.text_features:
            # Rebuild the word list, because a new entity may share a word that only one entity had before.
            # The model has no vector for that word, but it is a useful feature.
            text = replace(TextFeatures.from_entities(metadata.entities), encodings=text.encodings)
            metadata = replace(metadata, text_features=text)
        return self._with_context(_add_facts(replace(self.context, metadata=metadata), links))

    def propose_candidates(self, anchors: IndexArray, relation: int) -> IndexArray:
        """Return [anchor, column]: the providers' proposals, merged by their relative rank."""
        proposers = (
            provider for provider in self.providers.values() if isinstance(provider, CandidateProposer)
        )
        blocks = [np.empty((len(anchors), 0), np.int64)]
        blocks += [proposer.propose_candidates(anchors, relation) for proposer in proposers]
        relative_ranks = np.concatenate([np.linspace(0, 1, block.shape[1]) for block in blocks])
        return np.concatenate(blocks, 1)[:, np.argsort(relative_ranks, kind="stable")]

    def compute_features(
        self,
        anchors: IndexArray,
        relation: int,
        candidates: IndexArray,
        proposal_count: int,
        list_size: int,
    ) -> Array:
        """Return all features [anchor, candidate, feature] of `candidates`, which are padded with −1.

        The path provider first overwrites `proposal_count` columns of `candidates` with its proposals: see
        `PathFeatures.compute_features`.
        """
        paths = cast(PathFeatures, self.providers["paths"])
        blocks = [paths.compute_features(anchors, relation, candidates, proposal_count, list_size)]
        is_listed, candidates = candidates[:, :list_size, None] >= 0, candidates.clip(0)
        for name, provider in self.providers.items():
            if provider is not paths and (feature_count := len(provider.feature_names)):
                blocks.append(provider.compute_features(anchors, relation, candidates))
                if name not in DEFAULT_PROVIDERS:
                    _validate_features(name, blocks[-1], (*candidates.shape, feature_count))
                if compared := getattr(provider, "compared_features", ()):
                    values = blocks[-1][..., list(map(provider.feature_names.index, compared))]
                    maxima = values[:, :list_size].max(
                        1, keepdims=True, where=is_listed, initial=-_MAX_MARGIN
                    )
                    blocks.append(values - maxima)
        return np.concatenate(blocks, 2, dtype=np.float32)

    def save(self, directory: Path) -> None:
        tensors = {
            "facts": torch.from_numpy(self.facts),
            "entity_types": torch.tensor(self.context.entity_types),
        }
        for name, provider in self.providers.items():
            for key, array in provider.save().items():
                # A copy, because safetensors rejects tensors that share memory.
                tensors[_get_key_prefix(name) + key] = torch.from_numpy(np.array(array))
        write_tensors(directory, _FILE_STEM, **tensors)

    @classmethod
    def load(
        cls, directory: Path, metadata: ModelMetadata, feature_names: Mapping[str, list[str]] | None
    ) -> Self:
        """Load the providers in a card's `feature_names`, or the default ones if the card lists none."""
        arrays = {key: tensor.numpy() for key, tensor in read_tensors(directory, _FILE_STEM).items()}
        if feature_names is None and not arrays.keys() & {"appearances", "appearance_weights"}:
            # The model was saved before document features existed.
            arrays |= {
                "appearances": np.empty((0, 2), np.int64),
                "appearance_weights": np.empty(0, np.float32),
            }
        try:
            provider_classes = {
                name: load_feature_provider(name) for name in feature_names or DEFAULT_PROVIDERS
            }
        except UnknownNameError as error:
            raise ModelError(
                f"The model in {directory} needs a feature provider that is not installed. {error} "
                "Install its package, or train the model again."
            ) from None
        try:
            context = FeatureContext(
                metadata, arrays["facts"], arrays.get("entity_types", arrays["facts"][:0])
            )
            providers = {
                name: provider_class.load(context, _select_arrays(arrays, _get_key_prefix(name)))
                for name, provider_class in provider_classes.items()
            }
        except KeyError as error:
            path = directory / f"{_FILE_STEM}.safetensors"
            raise ModelError(f"{path} has no tensor {error}. Train the model again.") from None
        for name, expected in (feature_names or {}).items():
            if (actual := _list_feature_names(providers[name])) != expected:
                raise ModelError(
                    f"The feature provider {name!r} computes {actual}, but the model was trained with "
                    f"{expected}. Install the provider's earlier version, or train the model again."
                )
        return cls(context, providers)

    def _with_context(self, context: FeatureContext) -> Self:
        providers = {name: provider.extend(context) for name, provider in self.providers.items()}
        return replace(self, context=context, providers=providers)


def _add_facts(context: FeatureContext, triples: IndexArray) -> FeatureContext:
    """Return `context` with those `triples` added that are complete and are not co-occurrences."""
    vocabulary = context.metadata.vocabulary
    is_fact = (triples >= 0).all(1) & (triples[:, 1] != vocabulary.relation_to_index.get(CO_OCCURRENCE))
    facts = np.concatenate([context.facts, vocabulary.canonicalize_triples(triples[is_fact])])
    return replace(context, facts=get_unique_rows(facts))


def _list_feature_names(provider: FeatureProvider) -> list[str]:
    margin_names = (f"margin_of_{name}" for name in getattr(provider, "compared_features", ()))
    return [*provider.feature_names, *margin_names]


def _get_key_prefix(provider_name: str) -> str:
    """Return the namespace of a provider's tensors. The stored format has none for the default providers."""
    return "" if provider_name in DEFAULT_PROVIDERS else f"{provider_name}/"


def _select_arrays(arrays: Mapping[str, Array], prefix: str) -> dict[str, Array]:
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}


def _validate_features(provider_name: str, features: Array, expected_shape: tuple[int, ...]) -> None:
    if features.shape != expected_shape:
        raise ModelError(
            f"The feature provider {provider_name!r} must return shape {expected_shape} "
            f"(anchors, candidates, feature_names), got {features.shape}."
        )
    if not np.isfinite(features).all():
        raise ModelError(f"The feature provider {provider_name!r} must return finite values, got NaN or inf.")
