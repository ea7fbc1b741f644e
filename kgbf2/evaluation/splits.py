"""Train, validation and test splits that keep all facts between two entities in the same part."""

import math
from dataclasses import dataclass, replace

import numpy as np

from kgbf2.graph.merge import Graph
from kgbf2.graph.reasoner import Reasoner
from kgbf2.graph.schema import MAPPING_RELATIONS
from kgbf2.graph.vocabulary import MISSING_INDEX, BoolArray, FloatArray, IndexArray, isin_rows
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.protocol import Facts

HELD_OUT_FRACTION, MAX_HELD_OUT, MIN_FACTS = 0.1, 10_000, 50
_TEST_PAIR_INTERVAL = 5
"""One in this many held-out entity pairs goes to the test part."""
_RARE_TARGET_FRACTION, _MIN_TARGET_HELD_OUT, _MIN_TARGET_TEST_PAIRS = 0.3, 100, 10
"""A target relation has `_MIN_TARGET_HELD_OUT` facts held out, unless that exceeds this fraction of them."""
_MAX_SMALL_PARENT_DEGREE = 6
_MIN_RERANKER_POSITIVES, _MIN_CLASSIFIER_EXAMPLES_PER_CLASS = 12, 50


@dataclass(frozen=True)
class LabeledTriples:
    triples: IndexArray
    """[n, 3]"""
    labels: BoolArray
    """[n]: whether each triple is true."""

    def __getitem__(self, mask: BoolArray) -> "LabeledTriples":
        return LabeledTriples(self.triples[mask], self.labels[mask])

    @property
    def positives(self) -> IndexArray:
        return self.triples[self.labels]


@dataclass(frozen=True)
class Split:
    train: Facts
    valid: LabeledTriples
    """Used for early stopping, and as the reranker's training data."""
    test: LabeledTriples
    """Used for the reported metrics, and to select and calibrate the reranker."""
    withheld: Facts
    """The graph's facts that are not in `train`."""

    @property
    def can_fit_reranker(self) -> bool:
        return len(self.valid.positives) >= _MIN_RERANKER_POSITIVES and len(self.test.positives) > 0

    @property
    def can_fit_classifier(self) -> bool:
        labels = self.valid.labels
        return bool(min(labels.sum(), (~labels).sum()) >= _MIN_CLASSIFIER_EXAMPLES_PER_CLASS)

    @property
    def held_out(self) -> LabeledTriples:
        """`valid` followed by `test`."""
        return LabeledTriples(
            np.concatenate([self.valid.triples, self.test.triples]),
            np.concatenate([self.valid.labels, self.test.labels]),
        )


def split_by_validation_triples(
    metadata: ModelMetadata, facts: Facts, validation_triples: LabeledTriples, rng: np.random.Generator
) -> Split:
    """Hold out the user's `validation_triples`, and remove them from `facts` if they occur there."""
    canonicalize = metadata.vocabulary.canonicalize_triples
    is_withheld = isin_rows(facts.triples, canonicalize(validation_triples.positives))
    false_triples = facts.false[~isin_rows(facts.false, canonicalize(validation_triples.triples))]
    targets = validation_triples[metadata.is_target(validation_triples.triples)]
    return _build_split(metadata, replace(facts, false=false_triples), is_withheld, targets, rng)


def split_randomly(metadata: ModelMetadata, graph: Graph, facts: Facts, rng: np.random.Generator) -> Split:
    """Hold out all `facts` between random pairs of entities, because such facts often restate each other.

    Text edges, and facts that the training part entails, are never held out. If `metadata` has target
    relations, only pairs with one of them are held out, and only their facts are scored. Otherwise mappings,
    which `align` predicts, are not scored unless there are no other facts.
    """
    triples = facts.triples
    is_fact = ~metadata.is_text(triples)
    is_complete = is_fact & (triples != MISSING_INDEX).all(1)
    is_scorable = is_complete & metadata.is_target(triples) if metadata.target_relations else is_complete
    indices = metadata.vocabulary.relation_to_index
    is_mapping = np.isin(triples[:, 1], [indices[id] for id in MAPPING_RELATIONS if id in indices])
    if not metadata.target_relations and (is_scorable & ~is_mapping).any():
        is_scorable = is_scorable & ~is_mapping
    is_held_out = np.zeros(len(triples), bool)

    def return_pairs_to_train(rows: IndexArray) -> None:
        """Clear `is_held_out` for all triples that have the entity pair of one of `rows`."""
        held_out_rows = np.flatnonzero(is_held_out)
        is_held_out[held_out_rows] = ~np.isin(
            _encode_pairs(triples[held_out_rows]), _encode_pairs(triples[rows])
        )

    if metadata.target_relations or is_scorable.sum() >= MIN_FACTS:
        priorities = _sample_pair_priorities(
            triples, _find_small_parents(metadata, triples, is_complete), rng
        )
        if metadata.target_relations:
            pairs = _select_target_pairs(triples[is_scorable], priorities[is_scorable])
            is_held_out = is_fact & np.isin(_encode_pairs(triples), pairs)
        else:
            cutoff_index = math.ceil(min(HELD_OUT_FRACTION * is_scorable.sum(), MAX_HELD_OUT)) - 1
            cutoff = np.partition(priorities[is_scorable], cutoff_index)[cutoff_index]
            is_held_out = is_fact & (priorities <= cutoff)
        del priorities  # Frees 8 bytes per fact before the reasoner is built.

        # An incomplete triple is held out only together with a scorable one.
        rows = np.flatnonzero(is_held_out)
        scorable_pairs = _encode_pairs(triples[is_held_out & is_scorable])
        return_pairs_to_train(rows[~np.isin(_encode_pairs(triples[rows]), scorable_pairs)])

        # An entity needs training facts or words to get a vector. The last element is for `MISSING_INDEX`.
        is_embeddable = np.zeros(len(metadata.entities) + 1, bool)
        for column in (0, 2):
            is_embeddable[triples[:, column][is_fact & ~is_held_out]] = True
        if metadata.text_features:
            is_embeddable[:-1] |= np.diff(metadata.text_features.matrix.indptr) > 0
        return_pairs_to_train(rows[~is_embeddable[triples[rows, ::2]].all(1)])

        # Returning an entailed triple to the training part can entail another, so repeat to a fixed point.
        while len(rows := np.flatnonzero(is_held_out & is_scorable)):
            is_entailed = Reasoner(metadata.vocabulary, graph, triples[is_fact & ~is_held_out]).is_entailed(
                triples[rows]
            )
            if not is_entailed.any():
                break
            return_pairs_to_train(rows[is_entailed])
    held_out = triples[is_held_out & is_scorable]
    return _build_split(
        metadata, facts, is_held_out, LabeledTriples(held_out, np.ones(len(held_out), bool)), rng
    )


def select_parallel_triples(triples: IndexArray, rng: np.random.Generator) -> BoolArray:
    """Return a mask [n] that selects, for a random half of the entity pairs, all their `triples` but one.

    Real graphs often lack only one direction of a pair. Revealing these triples trains the reranker for that.
    """
    pair_indices, order = assign_random_pair_indices(triples, rng), rng.permutation(len(triples))
    is_selected: BoolArray = pair_indices % 2 == 0
    is_selected[order[np.unique(pair_indices[order], return_index=True)[1]]] = False
    return is_selected


def _select_target_pairs(triples: IndexArray, priorities: FloatArray) -> IndexArray:
    """Return the keys of the entity pairs to hold out: those of lowest priority in each relation."""
    relations, rows = np.unique(triples[:, 1]), [np.empty(0, np.int64)]
    for relation in relations:
        indices = np.flatnonzero(triples[:, 1] == relation)
        min_count = min(_RARE_TARGET_FRACTION * len(indices), _MIN_TARGET_HELD_OUT)
        count = max(min_count, min(HELD_OUT_FRACTION * len(indices), MAX_HELD_OUT / len(relations)))
        rows.append(indices[np.argsort(priorities[indices])[: min(math.ceil(count), len(indices) - 1)]])
    return _encode_pairs(triples[np.concatenate(rows)])


def _build_split(
    metadata: ModelMetadata,
    facts: Facts,
    is_withheld: BoolArray,
    held_out: LabeledTriples,
    rng: np.random.Generator,
) -> Split:
    pair_indices = assign_random_pair_indices(held_out.triples, rng)
    is_test = pair_indices % _TEST_PAIR_INTERVAL == _TEST_PAIR_INTERVAL - 1
    if metadata.target_relations:
        # Every target relation is measured, however rare it is.
        for relation in np.unique(held_out.triples[:, 1]):
            has_relation = held_out.triples[:, 1] == relation
            missing_count = _MIN_TARGET_TEST_PAIRS - len(np.unique(pair_indices[has_relation & is_test]))
            added_pairs = np.unique(pair_indices[has_relation & ~is_test])[: max(missing_count, 0)]
            is_test |= np.isin(pair_indices, added_pairs)
        # Early stopping on so few triples would select noise.
        is_test |= (~is_test).sum() < _MIN_RERANKER_POSITIVES
    return Split(facts[~is_withheld], held_out[~is_test], held_out[is_test], facts[is_withheld])


def _find_small_parents(metadata: ModelMetadata, triples: IndexArray, mask: BoolArray) -> IndexArray:
    """Return the entities that are a parent, and have a low degree, in `triples[mask]`.

    New terms arrive with children, so the split holds out all facts of some of these entities.
    """
    is_hierarchical = mask & np.append(metadata.vocabulary.is_hierarchical, False)[triples[:, 1]]
    entity_count = len(metadata.entities)
    degrees = sum(np.bincount(triples[:, column][mask], minlength=entity_count) for column in (0, 2))
    is_parent = np.bincount(triples[:, 2][is_hierarchical], minlength=entity_count) > 0
    return np.flatnonzero(is_parent & (degrees <= _MAX_SMALL_PARENT_DEGREE))


def _encode_pairs(triples: IndexArray) -> IndexArray:
    """Return one integer key [n] for the unordered entity pair of each triple."""
    keys: IndexArray = np.minimum(triples[:, 0], triples[:, 2]) << 32
    keys += np.maximum(triples[:, 0], triples[:, 2])
    return keys


def assign_random_pair_indices(triples: IndexArray, rng: np.random.Generator) -> IndexArray:
    """Return the index [n] of each triple's entity pair in a random permutation of the distinct pairs."""
    keys, inverse = np.unique(_encode_pairs(triples), return_inverse=True)
    return rng.permutation(len(keys))[inverse]


def _sample_pair_priorities(
    triples: IndexArray, grouped_entities: IndexArray, rng: np.random.Generator
) -> FloatArray:
    """Return a random value [n] in [0, 1) for each triple's entity pair, without sorting the pairs.

    The values of all triples of one of `grouped_entities` have a common random upper bound, so those triples
    are often held out together.
    """
    # The low-order digits of the product of the two entities' random numbers are a symmetric hash.
    entity_values = rng.random(triples.max() + 2)
    priorities: FloatArray = entity_values[triples[:, 0]]
    priorities *= entity_values[triples[:, 2]]
    priorities *= 1 << 20
    priorities %= 1
    upper_bounds = np.ones_like(entity_values)
    upper_bounds[grouped_entities] = 1.5 * rng.random(len(grouped_entities))
    for column in (0, 2):
        np.minimum(priorities, upper_bounds[triples[:, column]], out=priorities)
    return priorities
