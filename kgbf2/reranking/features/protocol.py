"""The interface between the reranker and a source of its input features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from kgbf2.graph.type_constraints import TypeConstraints
from kgbf2.graph.vocabulary import BoolArray, IndexArray, get_unique_rows
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.protocol import Facts
from kgbf2.utils.caching import cached_property

Array = NDArray[Any]


@dataclass(frozen=True)
class FeatureContext:
    """The entities, relations and facts from which features may be computed.

    While the reranker is trained, the held-out facts that it must predict are not among `facts`.
    """

    metadata: ModelMetadata
    facts: IndexArray
    """[fact, 3]: unique complete triples in canonical direction, without co-occurrences."""
    entity_types: IndexArray = field(default_factory=lambda: np.empty((0, 3), np.int64))
    """A result of `encode_entity_types`. Without rows, every entity may answer every relation."""
    mentions: IndexArray = field(default_factory=lambda: np.empty((0, 4), np.int64))
    """Sorted rows of an entity, a document, the mention count, and 1 if the first sentence has a mention.

    They are set only while the providers are fitted.
    """

    @cached_property
    def directed_facts(self) -> IndexArray:
        """[triple, 3]: `facts` with their inverse and symmetric equivalents."""
        return self.metadata.vocabulary.expand_equivalent_triples(self.facts)

    @cached_property
    def edges(self) -> IndexArray:
        """[edge, 3]: the sorted `directed_facts`, without the redundant inverses of symmetric relations."""
        vocabulary, facts = self.metadata.vocabulary, self.directed_facts
        is_inverse = facts[:, 1] >= len(vocabulary.relations)
        return get_unique_rows(facts[~(is_inverse & vocabulary.get_triple_flags("symmetric", facts))])

    @cached_property
    def type_constraints(self) -> TypeConstraints:
        return TypeConstraints(self.metadata.vocabulary, self.entity_types, self.facts)

    @cached_property
    def is_term(self) -> BoolArray:
        """[entity]: false for the nodes that occur only in text."""
        return ~self.metadata.entities["text_only"].to_numpy()

    def get_answer_mask(self, relation: int) -> BoolArray:
        """Return a mask of the terms whose types may answer the directed `relation`."""
        return self.is_term & self.type_constraints.get_answer_mask(relation)

    def build_relation_matrix(self, relation: int) -> csr_array:
        """Return the binary matrix [anchor, answer] of the directed `relation`."""
        vocabulary = self.metadata.vocabulary
        is_inverse, forward_relation = divmod(relation, len(vocabulary.relations))
        facts = vocabulary.add_symmetric_triples(self.facts[self._rows_by_relation[forward_relation]])
        cells = (facts[:, 2], facts[:, 0]) if is_inverse else (facts[:, 0], facts[:, 2])
        return csr_array((np.ones(len(facts), np.float32), cells), (len(self.metadata.entities),) * 2)

    @cached_property
    def _rows_by_relation(self) -> list[IndexArray]:
        """The indices into `facts` for each forward relation."""
        relations = self.facts[:, 1]
        counts = np.bincount(relations, minlength=len(self.metadata.vocabulary.relations))
        return np.split(np.argsort(relations, kind="stable"), counts.cumsum()[:-1])


class FeatureProvider(Protocol):
    """A group of named features of candidate links. Register the class under `kgbf2.features`.

    A provider is immutable, apart from caches. Queries use directed relations: with n relations, index
    r + n is the inverse of r, so that every query asks for the targets of an anchor.

    An optional attribute `compared_features` names features that the reranker also gets as their margin to
    the largest value in the candidate list.
    """

    @classmethod
    def fit(cls, context: FeatureContext, facts: Facts, max_anchors: int, rng: np.random.Generator) -> Self:
        """Learn the provider's state from the training data.

        `facts` are all training facts with their weights, including co-occurrences and incomplete triples.
        A provider with a high cost per entity should sample at most `max_anchors` entities with `rng`.
        """

    @property
    def feature_names(self) -> Sequence[str]:
        """One name per feature. If there is none, `compute_features` is never called."""

    def compute_features(self, anchors: IndexArray, relation: int, candidates: IndexArray) -> Array:
        """Return finite features [anchor, candidate, feature] for `candidates` [anchor, candidate]."""

    def extend(self, context: FeatureContext) -> Self:
        """Return a provider for `context`, which has more facts or appended entities. Do not refit."""

    def save(self) -> Mapping[str, Array]:
        """Return the numeric arrays to store with the model. The context is stored separately."""

    @classmethod
    def load(cls, context: FeatureContext, arrays: Mapping[str, Array]) -> Self:
        """Restore a provider from the `arrays` that `save` returned."""


@runtime_checkable
class CandidateProposer(Protocol):
    """A provider that also adds candidates to the general reranker's lists."""

    def propose_candidates(self, anchors: IndexArray, relation: int) -> IndexArray:
        """Return entities [anchor, rank], best first and padded with −1. They may repeat or be known."""


class StatelessProvider:
    """A base class for providers that compute their features from the context alone."""

    def __init__(self, context: FeatureContext) -> None:
        self.context = context

    @classmethod
    def fit(cls, context: FeatureContext, facts: Facts, max_anchors: int, rng: np.random.Generator) -> Self:
        return cls(context)

    def extend(self, context: FeatureContext) -> Self:
        return type(self)(context)

    def save(self) -> Mapping[str, Array]:
        return {}

    @classmethod
    def load(cls, context: FeatureContext, arrays: Mapping[str, Array]) -> Self:
        return cls(context)
