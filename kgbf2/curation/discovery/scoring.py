"""Scores how much each candidate resembles the terms of the graph.

A classifier learns to tell the known names that the corpora mention from all other candidates. The unknown
phrases that it takes for names are the likeliest terms. This is positive-unlabeled learning, and needs
neither a part-of-speech tagger nor annotations.
"""

import numpy as np
import polars as pl

from kgbf2.curation.discovery.candidates import Candidates
from kgbf2.curation.discovery.features import (
    assign_folds,
    average_by_candidate,
    compute_features,
    compute_nesting_features,
    compute_usage_features,
)
from kgbf2.curation.discovery.names import KnownNames
from kgbf2.curation.discovery.taxonomy import Taxonomy
from kgbf2.curation.discovery.words import PADDING, WordIndex
from kgbf2.text.kernel import Array
from kgbf2.utils.threads import map_in_threads

MIN_TRAINING_NAMES = 50
"""With fewer mentioned names, or fewer other candidates, a fixed rule scores the candidates."""
_MAX_COUNTED_ANCESTORS = 12
_PRIOR_WEIGHT = 5
_TECHNICAL_WORD_LENGTH = 9
_SAMPLED_NEGATIVES = 25_000
_ROUND_COUNT = 200
_LIGHTGBM_PARAMETERS = {
    "objective": "binary",
    "learning_rate": 0.07,
    "num_leaves": 20,
    "extra_trees": True,
    "feature_fraction": 0.3,
    "lambda_l2": 10,
    "max_bin": 31,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,  # The folds run in parallel.
    "verbosity": -1,
}


def score_candidates(
    candidates: Candidates, word_index: WordIndex, names: KnownNames, taxonomy: Taxonomy
) -> Array:
    """Return [candidate]: a score from 0 to 1. That of a known name is computed as if it were unknown."""
    keys, mentions = candidates.rows["key"], candidates.rows["mentions"].to_numpy()
    is_unknown = ~keys.is_in(names.all_keys.implode()).to_numpy()
    if min(int(keys.is_in(names.rows["key"].implode()).sum()), is_unknown.sum()) < MIN_TRAINING_NAMES:
        return _score_by_rule(candidates, word_index, names)
    name_weights = _compute_name_weights(candidates, names, taxonomy)
    by_key = names.rows.select("key", weight=name_weights).group_by("key").agg(pl.col("weight").max())
    weights = keys.replace_strict(by_key["key"], by_key["weight"], default=0.0).to_numpy()
    scale = weights[weights > 0].mean()
    features = compute_features(candidates, word_index, names, name_weights / scale)
    scores = _predict_out_of_fold(
        features.to_numpy(), weights / scale, is_unknown, mentions, assign_folds(keys.to_numpy())
    )
    factors = _compute_fragment_factors(candidates, word_index, names, features["delimited"].to_numpy())
    discounted: Array = scores * factors * mentions / (mentions + 0.5)
    return discounted


def _compute_fragment_factors(
    candidates: Candidates, word_index: WordIndex, names: KnownNames, delimited_fractions: Array
) -> Array:
    """Return [candidate]: a factor below 1 for a single word that is a part of longer names.

    Such a word resembles a name in every feature. If it is short, or rarely stands without a modifier, it is
    usually an everyday word such as "arm" or "site".
    """
    first_words = candidates.words[:, 0]
    is_fragment = (candidates.words[:, 1] == PADDING) & np.isin(first_words, names.words)
    lengths = word_index.words.str.len_chars().to_numpy()[first_words]
    factors = (lengths / _TECHNICAL_WORD_LENGTH).clip(0, 1) * (0.4 + 1.5 * delimited_fractions).clip(0, 1)
    return np.where(is_fragment, factors, 1)


def _compute_name_weights(candidates: Candidates, names: KnownNames, taxonomy: Taxonomy) -> Array:
    """Return [name]: how well each name stands for the terms that the corpora can add.

    New terms are specific, and are in the branches that the documents are about. So the weight grows with a
    term's depth, and with how often the terms below its ancestors are in the first sentence of a document.
    """
    rows = candidates.rows
    in_first_sentence = average_by_candidate(
        candidates, candidates.occurrences["is_first_sentence"].to_numpy()
    )
    topicality = (in_first_sentence * rows["mentions"].to_numpy() / rows["documents"].to_numpy()).clip(
        0.01, 1
    )
    mentioned = rows.select("key", topicality=topicality).join(names.rows, "key", maintain_order="left_right")
    ancestors, values = taxonomy.ancestors, mentioned["topicality"].to_numpy()
    below = ancestors[taxonomy.encode_entities(mentioned["entity"])].T
    branch_means = (below @ values + _PRIOR_WEIGHT * values.mean()) / (below.sum(1) + _PRIOR_WEIGHT)
    depths = ancestors.sum(1)
    means = np.where(depths > 0, ancestors @ branch_means / depths.clip(1), values.mean())
    weights: Array = (depths.clip(0, _MAX_COUNTED_ANCESTORS) + 0.5) * means**2
    return weights.take(taxonomy.encode_entities(names.rows["entity"]))


def _predict_out_of_fold(
    features: Array, weights: Array, is_unknown: Array, mentions: Array, folds: Array
) -> Array:
    """Return [candidate]: the output of a classifier that was trained on the other `folds`.

    `weights` are positive for the known names. A sample of the `is_unknown` candidates are the negatives.
    """
    import lightgbm

    is_known, scores = weights > 0, np.zeros(len(features))
    rates = np.where(mentions > 1, 5.0, 1.0)  # Most candidates occur once, and are easy negatives.
    rates = (rates * _SAMPLED_NEGATIVES / rates.sum()).clip(0, 1)
    weights = np.where(is_known, weights, 1 / rates)

    def predict_fold(fold: int) -> None:
        is_sampled = is_unknown & (np.random.default_rng(fold).random(len(rates)) < rates)
        is_used = (folds != fold) & (is_known | is_sampled)
        dataset = lightgbm.Dataset(
            features[is_used], is_known[is_used], weight=weights[is_used], params=_LIGHTGBM_PARAMETERS
        )
        booster = lightgbm.train(_LIGHTGBM_PARAMETERS, dataset, _ROUND_COUNT)
        scores[folds == fold] = booster.predict(features[folds == fold], num_threads=1)

    list(map_in_threads(predict_fold, np.unique(folds).tolist()))
    return scores


def _score_by_rule(candidates: Candidates, word_index: WordIndex, names: KnownNames) -> Array:
    """Score the phrases that end in a known name, and that recur or have an abbreviation."""
    usage = compute_usage_features(candidates, word_index)
    has_known_head = compute_nesting_features(candidates.words, word_index, names)["known_suffix"] > 0
    support = usage["mentions"] + usage["definitions"]
    is_complete = usage["delimited_before"] * (1 - usage["same_word_after"] * (support > 1))
    scores: Array = has_known_head * (support > 1) * is_complete * support / (support + 3)
    return scores
