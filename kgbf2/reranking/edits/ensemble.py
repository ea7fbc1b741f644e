"""The edit reranker's classifier: the mean logit of gradient-boosted trees and small neural networks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from torch import Tensor

from kgbf2.reranking.edits.trees import TreeEnsemble
from kgbf2.reranking.features.protocol import Array

FOLD_COUNT = 2
_MIN_REFINED_LOGIT = -7.0
_MAX_STANDARD_SCORE = 6
_CHUNK_SIZE = 1024
"""The activations of this many rows stay in the CPU cache."""


@dataclass(frozen=True)
class MlpEnsemble:
    """The mean of networks with two hidden layers, whose inputs are standardized logarithms."""

    input_means: Tensor
    input_scales: Tensor
    """[feature]"""
    first_weights: Tensor
    """[member, input, output], like the other weights."""
    first_biases: Tensor
    """[member, 1, output], like the other biases."""
    second_weights: Tensor
    second_biases: Tensor
    output_weights: Tensor
    output_biases: Tensor

    @property
    def parameters(self) -> list[Tensor]:
        return list(vars(self).values())[2:]

    def select_member(self, index: int) -> Self:
        return type(self)(self.input_means, self.input_scales, *(p[index, None] for p in self.parameters))

    def normalize_inputs(self, rows: Array) -> Tensor:
        """Return the network's inputs for the float32 `rows` [..., feature]."""
        inputs = compress_values(rows).sub_(self.input_means).mul_(self.input_scales)
        return inputs.clamp_(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)

    def compute_member_logits(self, inputs: Tensor) -> Tensor:
        """Return [member, row] for `inputs` [member, row, feature], or [row, feature] for all members."""
        inputs = inputs.expand(len(self.first_weights), -1, -1)
        hidden = torch.baddbmm(self.first_biases, inputs, self.first_weights).relu_()
        hidden = torch.baddbmm(self.second_biases, hidden, self.second_weights).relu_()
        return torch.baddbmm(self.output_biases, hidden, self.output_weights)[..., 0]

    def compute_logits(self, rows: Array) -> Array:
        """Return the output [row] for the float32 `rows` [row, feature]."""
        logits = np.empty(len(rows), np.float32)
        for start in range(0, len(rows), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            logits[chunk] = self.compute_member_logits(self.normalize_inputs(rows[chunk])).mean(0).numpy()
        return logits

    def compute_contributions(self, rows: Array, step_count: int = 16) -> Array:
        """Return [row, feature]: the integrated gradients along the line from the mean input to each row."""
        inputs, fractions = self.normalize_inputs(rows), (torch.arange(step_count) + 0.5) / step_count
        with torch.enable_grad():
            points = (fractions[:, None, None] * inputs).requires_grad_()
            logits = self.compute_member_logits(points.flatten(0, 1)).mean(0)
            (gradients,) = torch.autograd.grad(logits.sum(), points)
        return (gradients.mean(0) * inputs).numpy()


@dataclass(frozen=True)
class Ensemble:
    """Trees and a network for each of `FOLD_COUNT` folds of the training queries."""

    trees: Sequence[TreeEnsemble]
    networks: MlpEnsemble

    @property
    def input_count(self) -> int:
        return len(self.networks.input_means)

    def compute_logits(self, rows: Array) -> Array:
        """Return the output [row] for the float32 `rows`, whose first `input_count` columns are read.

        Most candidates are clearly wrong. A row that the first trees score below `_MIN_REFINED_LOGIT` keeps
        that score.
        """
        logits = self.trees[0].compute_logits(rows)
        indices = np.flatnonzero(logits >= _MIN_REFINED_LOGIT)
        inputs = rows[indices, : self.input_count]
        tree_sums = sum((trees.compute_logits(inputs) for trees in self.trees[1:]), logits[indices])
        logits[indices] = (tree_sums / len(self.trees) + self.networks.compute_logits(inputs)) / 2
        return logits

    def compute_out_of_fold_logits(self, rows: Array, folds: Array) -> Array:
        """Score each of `rows` [row, feature] with the members that have not seen its value in `folds`."""
        logits = np.empty(len(rows), np.float32)
        for fold, trees in enumerate(self.trees):
            member = Ensemble([trees], self.networks.select_member(fold))
            logits[folds != fold] = member.compute_logits(rows[folds != fold])
        return logits

    def compute_contributions(self, rows: Array) -> Array:
        """Return [row, input]: each input's part in how far the logit is from that of an average row."""
        inputs = rows[:, : self.input_count]
        tree_contributions = TreeEnsemble.average(self.trees).compute_contributions(inputs)[1]
        return np.asarray((tree_contributions + self.networks.compute_contributions(inputs)) / 2)

    def to_tensors(self) -> dict[str, Tensor]:
        return vars(self.networks) | {
            f"{fold}.{key}": torch.from_numpy(array)
            for fold, trees in enumerate(self.trees)
            for key, array in vars(trees).items()
        }

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        trees = [
            TreeEnsemble(*(tensors[f"{fold}.{field.name}"].numpy() for field in fields(TreeEnsemble)))
            for fold in range(FOLD_COUNT)
        ]
        return cls(trees, MlpEnsemble(*(tensors[field.name] for field in fields(MlpEnsemble))))


def compress_values(values: Array) -> Tensor:
    """Return sign(x) · log(1 + |x|) for each x in `values`, which puts counts and rates on one scale."""
    tensor = torch.from_numpy(values)
    return tensor.abs().add_(1).log_().copysign_(tensor)
