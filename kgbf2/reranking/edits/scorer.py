"""The trained part of the edit reranker: a classifier, and a calibration of its output for each relation."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from kgbf2.errors import ModelError
from kgbf2.graph.vocabulary import MISSING_INDEX, IndexArray
from kgbf2.models.storage import read_tensors, write_tensors
from kgbf2.reranking.edits.candidates import LINEAR_FEATURES, STATE_FEATURE
from kgbf2.reranking.edits.ensemble import Ensemble
from kgbf2.reranking.features.protocol import Array

_FILE_STEM = "trees"


@dataclass(frozen=True)
class FeatureContributions:
    """Why some triples got their scores: `bias + contributions.sum(1)` is each triple's score."""

    names: list[str]
    values: Array
    """[triple, feature]"""
    contributions: Array
    """[triple, feature], in logits."""
    bias: Array
    """[triple]"""


@dataclass(frozen=True)
class EditScorer:
    """Maps a candidate's features to the logit of the probability that a curator accepts it."""

    input_names: list[str]
    """The classifier's inputs. A candidate's features are these, followed by `LINEAR_FEATURES`."""
    ensemble: Ensemble
    calibration: Array
    """[directed relation + 1, anchor state, coefficient]

    The coefficients are the slope of the classifier's logit, the weights of `LINEAR_FEATURES`, and the
    intercept. The last row is for a relation that is added by a warm start.
    """

    def __call__(self, features: Tensor, relations: Tensor) -> Tensor:
        """Return logits [query, candidate] for `features` [query, candidate, feature], like `RerankerMlp`."""
        rows = features.cpu().flatten(0, 1).numpy()
        row_relations = relations.cpu()[:, None].expand(features.shape[:2]).flatten().numpy()
        logits = self.calibrate_logits(self.ensemble.compute_logits(rows), rows, row_relations)
        return torch.from_numpy(logits).view(features.shape[:2]).to(features.device)

    def calibrate_logits(self, logits: Array, rows: Array, relations: IndexArray) -> Array:
        """Return the scores of `rows` [row, feature], to which the classifier has given `logits` [row]."""
        coefficients = self._get_coefficients(rows, relations)
        linear_terms = np.einsum("ij,ij->i", coefficients[:, 1:-1], rows[:, len(self.input_names) :])
        return np.asarray(coefficients[:, 0] * logits + linear_terms + coefficients[:, -1])

    def explain_features(self, values: Array, relations: IndexArray) -> FeatureContributions:
        """Return the contribution of each of `values` [triple, feature] to the triple's logit."""
        coefficients = self._get_coefficients(values, relations)
        contributions = np.hstack(
            [
                coefficients[:, :1] * self.ensemble.compute_contributions(values),
                coefficients[:, 1:-1] * values[:, len(self.input_names) :],
            ]
        )
        scores = self.calibrate_logits(self.ensemble.compute_logits(values), values, relations)
        names = [*self.input_names, *LINEAR_FEATURES]
        return FeatureContributions(names, values, contributions, scores - contributions.sum(1))

    def reindex_relations(self, old_indices: Tensor) -> Self:
        """Return a copy in which relation r has the calibration of `old_indices[r]`, which may be −1."""
        return replace(self, calibration=self.calibration[np.append(old_indices.numpy(), MISSING_INDEX)])

    def save(self, directory: Path) -> None:
        calibration = torch.from_numpy(self.calibration)
        write_tensors(directory, _FILE_STEM, **self.ensemble.to_tensors(), calibration=calibration)

    @classmethod
    def load(cls, directory: Path, input_names: list[str]) -> Self:
        tensors, path = read_tensors(directory, _FILE_STEM), directory / f"{_FILE_STEM}.safetensors"
        try:
            ensemble, calibration = Ensemble.from_tensors(tensors), tensors["calibration"].numpy()
        except KeyError as error:
            raise ModelError(f"{path} has no tensor {error}. Train the model again.") from None
        # The compiled kernel does not check its indices.
        for trees in ensemble.trees:
            targets = np.append(trees.roots, trees.children + np.isfinite(trees.thresholds))
            if not (
                _is_in_range(targets, len(trees.values))
                and _is_in_range(trees.features, ensemble.input_count)
            ):
                raise ModelError(f"{path} is damaged. Train the model again.")
        return cls(input_names, ensemble, calibration)

    def _get_coefficients(self, rows: Array, relations: IndexArray) -> Array:
        """Return [row, coefficient] from `calibration` for the features `rows` [row, feature]."""
        states = rows[:, self.input_names.index(STATE_FEATURE)].astype(np.int64)
        return np.asarray(self.calibration[relations, states])


def _is_in_range(indices: Array, size: int) -> bool:
    return bool(((indices >= 0) & (indices < size)).all())
