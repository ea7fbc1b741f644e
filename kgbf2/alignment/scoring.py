"""The odds that a candidate is an exact match, and its probability given the competing candidates.

A logistic model with fixed weights gives the odds for any two vocabularies. If there are enough anchors,
trees that learn from them correct it for these two.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from kgbf2.alignment.candidates import PAIR
from kgbf2.alignment.names import NameIndex
from kgbf2.graph.vocabulary import BoolArray, IndexArray
from kgbf2.reranking.edits.label_features import LabelFeatures
from kgbf2.reranking.edits.links import Hierarchy
from kgbf2.reranking.edits.trees import TreeEnsemble
from kgbf2.reranking.features.protocol import Array

INTERCEPT = -9.6
FITTED_WEIGHTS = {
    "similarity": 1.47,
    "squared_similarity": 1.91,
    "name_weight": 3.66,
    "name_pair_count": -0.37,
    "trigram_cosine": 4.57,
    "all_words_match": 2.58,
    "both_have_extra_words": -0.67,
    "extra_weight": -0.77,
    "max_unexplained_words": -0.43,
    "context_fraction": 2.39,
    "numbers_differ": -1.46,
    "qualifiers_differ": -0.54,
    "is_negated": -1.33,
    "rival_extensions": -0.52,
    "pattern_support": 4.4,
    "pattern_conflict": -0.46,
    "ancestor_agreement": 0.49,
    "ancestor_conflict": -0.68,
    "child_agreement": 6.92,
    "child_conflict": -0.22,
    "common_ancestor": 2.5,
    "sibling_agreement": 2.34,
}
"""From `benchmarks/alignment.py fit`, on development pairs that do not include the OAEI Anatomy track."""
CHOSEN_WEIGHTS = {"is_contradictory": -5.0, "neighbor_agreement": 2.5, "log_overlap": 1.5}
"""The development pairs have too few examples to fit these."""
TREE_WEIGHT = 0.3
ENCODER_WEIGHTS = (1.0, 1.15, -0.9)
"""With an encoder: the weights of the logit, of the cosine of the labels, and of 1.

The ratio of the first two was fitted on the Uberon pairs. The third makes a cosine near 0.8 neutral.
"""

_FOLD_COUNT, _MAX_FOLD_SIZE = 3, 1500
_MIN_POSITIVE_COUNT = 50
MIN_TREE_LOGIT = -7.0
"""The trees neither see nor correct a candidate with a lower logit."""
_TREE_OPTIONS = {
    "objective": "binary",
    "num_iterations": 80,
    "learning_rate": 0.06,
    "num_leaves": 12,
    "min_sum_hessian_in_leaf": 3.0,
    "lambda_l2": 10.0,
    "feature_fraction": 0.4,
    "max_bin": 63,
    "use_missing": False,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
    "num_threads": 1,
}
_TREE_FEATURES = (
    *(name for name in FITTED_WEIGHTS if name not in ("name_weight", "name_pair_count", "rival_extensions")),
    "min_unexplained_words",
    "substitution_cost",
    "parent_agreement",
    "parent_conflict",
    "neighbor_agreement",
    "neighbor_conflict",
    "same_parent",
)
"""Hiding names changes the three that are left out, so the trees cannot learn them."""
_MESSAGE_ROUNDS = 12


def compute_logits(pairs: pl.DataFrame) -> pl.Series:
    """Return the `logit` of the logistic model for `pairs`, which have a column for each weight."""
    terms = (
        pl.col(name).cast(pl.Float64) * weight for name, weight in (FITTED_WEIGHTS | CHOSEN_WEIGHTS).items()
    )
    return pairs.select(logit=pl.sum_horizontal(terms) + INTERCEPT).to_series()


def compute_match_probabilities(sources: IndexArray, targets: IndexArray, logits: Array) -> Array:
    """Return each pair's probability if a term has at most one match, by belief propagation.

    >>> compute_match_probabilities(np.array([0, 0, 1]), np.array([2, 3, 4]), np.log([4, 5, 1])).round(2)
    array([0.4, 0.5, 0.5])
    """

    def compute_vacancies(terms: IndexArray, odds: Array) -> Array:
        """Return the probability that no other pair takes each pair's term."""
        return np.asarray(1 / (1 + np.bincount(terms, odds)[terms] - odds))

    odds = np.exp(logits.clip(-30, 20))
    source_vacancies = target_vacancies = np.ones(len(odds))
    for _ in range(_MESSAGE_ROUNDS):
        source_vacancies = compute_vacancies(sources, odds * target_vacancies)
        target_vacancies = compute_vacancies(targets, odds * source_vacancies)
    odds = odds * source_vacancies * target_vacancies
    return np.asarray(odds / (1 + odds))


class TreeCorrection:
    """Learns from anchors whose shared names are hidden, which then resemble the matches that are left."""

    def __init__(self, names: NameIndex, hierarchy: Hierarchy) -> None:
        self._names = names
        # For the label features, each name is an entity whose parents are the labels of its term's parents.
        indices = np.arange(names.starts[-1])
        rows, parents = hierarchy.parents[names.terms[indices]].nonzero()
        links = np.stack([rows, names.starts[parents]], 1)[np.diff(names.starts)[parents] > 0]
        self._label_features = LabelFeatures(names.texts, Hierarchy(links, len(names.terms)))
        self._trees: TreeEnsemble | None = None

    def fit(
        self,
        pairs: pl.DataFrame,
        anchors: pl.DataFrame,
        describe_pairs: Callable[[pl.DataFrame, pl.DataFrame, BoolArray], pl.DataFrame],
    ) -> None:
        """Fit the trees to the candidates `pairs` of the `anchors`, unless too few have a second name.

        `describe_pairs(pairs, anchors, is_visible)` returns features from these anchors and names alone.
        """
        names = self._names.rows.with_row_index("name").with_columns(count=pl.len().over("term"))
        shared = anchors.select(PAIR).join(names, left_on="source", right_on="term")
        shared = shared.join(names, left_on=["target", "key"], right_on=["term", "key"])
        # The name is hidden on the side that has more of them, if that leaves it one.
        shared = shared.filter(pl.max_horizontal("count", "count_right") > pl.len().over(PAIR)).with_columns(
            hidden=pl.when(pl.col("count") > pl.col("count_right")).then("name").otherwise("name_right")
        )
        usable = shared.select(PAIR).unique().sort(PAIR).sample(fraction=1, shuffle=True, seed=0)
        if len(usable) < _MIN_POSITIVE_COUNT:
            return
        parts = []
        for fold_index in range(_FOLD_COUNT):
            fold = usable.gather_every(_FOLD_COUNT, fold_index).head(_MAX_FOLD_SIZE)
            is_visible = np.ones(len(names), bool)
            is_visible[shared.join(fold, PAIR, "semi")["hidden"].to_numpy()] = False
            remaining = anchors.join(fold, PAIR, "anti")
            rows = pairs.select(PAIR).filter(
                pl.any_horizontal(pl.col(end).is_in(fold[end].implode()) for end in PAIR),
                *(~pl.col(end).is_in(remaining[end].implode()) for end in PAIR),
            )
            rows = describe_pairs(rows, remaining, is_visible).filter(pl.col("logit") > MIN_TREE_LOGIT)
            parts.append(rows.join(fold.with_columns(label=1.0), PAIR, "left", maintain_order="left"))
        examples = pl.concat(parts)
        labels = examples["label"].fill_null(0).to_numpy()
        if _MIN_POSITIVE_COUNT <= labels.sum() <= len(labels) - _MIN_POSITIVE_COUNT:
            self._trees = self._fit_trees(examples, labels)

    def compute_corrections(self, pairs: pl.DataFrame) -> Array:
        """Return what the trees add to the `logit` of each of `pairs`."""
        corrections, is_selected = np.zeros(len(pairs)), pairs["logit"] > MIN_TREE_LOGIT
        if self._trees is not None and is_selected.any():
            features = self._build_matrix(pairs.filter(is_selected))
            corrections[is_selected.to_numpy()] = self._trees.compute_logits(features)
        return corrections

    def _fit_trees(self, examples: pl.DataFrame, labels: Array) -> TreeEnsemble:
        import lightgbm
        from sklearn.linear_model import LogisticRegression

        # The examples have their own rate of matches, which the trees must not carry over to real pairs.
        logits = examples.select("logit").to_numpy()
        baseline = LogisticRegression().fit(logits, labels).decision_function(logits)
        dataset = lightgbm.Dataset(self._build_matrix(examples), labels, init_score=baseline)
        return TreeEnsemble.from_lightgbm(lightgbm.train(_TREE_OPTIONS, dataset).dump_model())

    def _build_matrix(self, pairs: pl.DataFrame) -> Array:
        """Return [pair, feature]. The longer name is the head for the label features of links."""
        first, second = (pairs[f"{end}_name"].to_numpy() for end in PAIR)
        weights = self._names.texts.label_weights
        is_swapped = weights[first] < weights[second]
        heads, tails = np.where(is_swapped, second, first), np.where(is_swapped, first, second)
        columns = pairs.select(_TREE_FEATURES)
        label_columns = self._label_features.compute_features(heads, tails).values()
        return np.stack([*(column.to_numpy() for column in columns), *label_columns], 1, dtype=np.float32)
