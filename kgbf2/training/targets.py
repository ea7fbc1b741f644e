"""Training for target relations: the other relations are context, of which a sample is enough."""

import numpy as np

from kgbf2.graph.vocabulary import MISSING_INDEX, get_unique_entities
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.protocol import Facts

_MAX_ADJACENT_FACTS, _MAX_DISTANT_FACTS = 200_000, 30_000
"""The facts that are kept of one context relation, unless the targets themselves have more."""
_MIN_ADJACENT_FRACTION = 0.05
"""A relation is adjacent if at least this fraction of its facts have an entity of a target fact."""
_TARGET_EPOCH_FRACTION, _MAX_TARGET_REPEATS = 0.02, 5


def subsample_context(metadata: ModelMetadata, facts: Facts, rng: np.random.Generator) -> Facts:
    """Return `facts` with a sample of each large context relation, which prefers the target facts' entities.

    Text edges are kept, because each epoch samples them anyway. Without target relations, all facts are.
    """
    if not metadata.target_relations:
        return facts
    triples, is_target = facts.triples, metadata.is_target(facts.triples)
    is_target_entity = np.zeros(len(metadata.entities) + 1, bool)  # The last element is for `MISSING_INDEX`.
    is_target_entity[get_unique_entities(triples[is_target])] = True
    is_incident = is_target_entity[triples[:, 0]] | is_target_entity[triples[:, 2]]
    is_context = ~is_target & ~metadata.is_text(triples) & (triples[:, 1] != MISSING_INDEX)
    is_selected = np.ones(len(triples), bool)
    for relation in np.flatnonzero(np.bincount(triples[is_context, 1]) > _MAX_DISTANT_FACTS):
        rows = np.flatnonzero(triples[:, 1] == relation)
        is_adjacent = is_incident[rows].mean() >= _MIN_ADJACENT_FRACTION
        count = max(_MAX_ADJACENT_FACTS if is_adjacent else _MAX_DISTANT_FACTS, is_target.sum())
        is_selected[rows[np.argsort(rng.random(len(rows)) - is_incident[rows])[count:]]] = False
    return facts if is_selected.all() else facts[is_selected]


def oversample_targets(metadata: ModelMetadata, facts: Facts) -> Facts:
    """Return `facts` with those of rare target relations repeated, so that an epoch does not neglect them."""
    if not metadata.target_relations:
        return facts
    targets = facts[metadata.is_target(facts.triples)]
    repeats = int(_TARGET_EPOCH_FRACTION * len(facts.triples) / max(len(targets.triples), 1))
    return facts.append(*[targets] * (min(repeats, _MAX_TARGET_REPEATS) - 1))
