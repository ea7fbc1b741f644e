"""Anchors: the unambiguous matches by name, from which everything else is learned."""

import numpy as np
import polars as pl

from kgbf2.alignment.candidates import PAIR
from kgbf2.alignment.structure import StructureFeatures
from kgbf2.graph.vocabulary import IndexArray
from kgbf2.reranking.edits.links import Hierarchy

MIN_ANCHOR_STRENGTH = 0.8
"""Two exact synonyms reach this, but a related synonym or an acronym does not."""
_LABEL_PRECISION, _SYNONYM_PRECISION = 0.99, 0.94
_SUPPORT_RATE, _CHANCE_SUPPORT_RATE = 0.7, 0.05
"""How often the relatives of a true match, and those of two homonyms, include another match."""
_RELATED_OVERLAP = 0.25
"""Two vocabularies are about the same subject if they share the names of this fraction of the smaller."""
_MIN_SPECIFIC_PRIOR, _MAX_PRIOR = 0.85, 0.98
_SUPPORT_FEATURES = ("common_ancestor", "child_agreement", "neighbor_agreement")


def select_anchors(equal_names: pl.DataFrame, seeds: pl.DataFrame, *, one_to_one: bool) -> pl.DataFrame:
    """Return the rows of `find_equal_names` that are strong, and the strongest of both their terms.

    If `one_to_one`, a tie gives no anchor, and neither does a term of the known matches `seeds`.
    """
    strength = pl.col("name_strength")
    rows = equal_names.filter(strength >= MIN_ANCHOR_STRENGTH)
    is_best = [strength == strength.max().over(end) for end in PAIR]
    if not one_to_one:
        return rows.filter(pl.any_horizontal(is_best))
    rows = rows.join(seeds, "source", "anti").join(seeds, "target", "anti")
    is_only_best = [best & (best.sum().over(end) == 1) for best, end in zip(is_best, PAIR, strict=True)]
    return rows.filter(is_only_best).sort(PAIR)


def add_anchor_probabilities(
    anchors: pl.DataFrame, structure: StructureFeatures, hierarchy: Hierarchy, overlap: float
) -> pl.DataFrame:
    """Add the `probability` that each of `anchors` is a match, and not two homonyms.

    The prior follows from the fraction of the anchors whose relatives match too, and from `overlap`, the
    matched fraction of the smaller vocabulary. It is estimated separately for short names.
    """
    sources, targets = (anchors[end].to_numpy() for end in PAIR)
    features, has_relatives = (
        structure.compute_features(sources, targets),
        hierarchy.parent_counts + hierarchy.child_counts > 0,
    )
    is_supported, is_testable, is_short = map(pl.col, ("is_supported", "is_testable", "is_short_name"))
    rows = anchors.with_columns(
        is_supported=np.any([features[name] > 0 for name in _SUPPORT_FEATURES], 0),
        # Siblings are often matched by chance below a large parent, so they leave the prior as it is.
        is_testable=has_relatives[sources] & has_relatives[targets] & (features["sibling_agreement"] == 0),
    )
    support_rate = (is_supported.sum() / ((is_testable | is_supported).sum() + 5)).over(is_short)
    # Unrelated vocabularies share few names other than short ones.
    specific_fraction = (~is_short).sum() / (pl.len() + 5)
    prior = pl.max_horizontal(
        support_rate / _SUPPORT_RATE,
        overlap / _RELATED_OVERLAP,
        pl.when(is_short).then(specific_fraction).otherwise(_MIN_SPECIFIC_PRIOR),
    ).clip(0.02, _MAX_PRIOR)
    likelihood_ratio = (
        pl.when(is_supported)
        .then(_SUPPORT_RATE / _CHANCE_SUPPORT_RATE)
        .when(is_testable)
        .then((1 - _SUPPORT_RATE) / (1 - _CHANCE_SUPPORT_RATE))
        .otherwise(1)
    )
    odds = likelihood_ratio * prior / (1 - prior)
    precision = pl.when(pl.col("name_strength") > 0.95).then(_LABEL_PRECISION).otherwise(_SYNONYM_PRECISION)
    return rows.select(*PAIR, probability=precision * odds / (1 + odds))


def get_partners(matches: pl.DataFrame, term_count: int) -> IndexArray:
    """Return [term]: the other term of one of its `matches`, or −1."""
    partners, (sources, targets) = np.full(term_count, -1), (matches[end].to_numpy() for end in PAIR)
    partners[sources], partners[targets] = targets, sources
    return partners
