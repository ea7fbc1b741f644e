"""Adds the gradient of a PyKEEN regularizer to the analytic gradients of `kgbf2.nn`."""

from collections.abc import Callable, Sequence

import torch
from pykeen.regularizers import Regularizer
from torch import Tensor

from kgbf2.nn.batches import RunLayout
from kgbf2.nn.config import Bf2Config
from kgbf2.nn.optimizers import UpdateFunction
from kgbf2.nn.parameters import GraphSpec, Parameters


class RegularizedParameters(Parameters):
    """`Parameters` whose updates also minimize `regularizer` on the rows that each step gathers."""

    def __init__(
        self, graph_spec: GraphSpec, config: Bf2Config, generator: torch.Generator, regularizer: Regularizer
    ) -> None:
        super().__init__(graph_spec, config, generator)
        self._regularizer = regularizer

    def gather_vectors(self, rows: Tensor) -> tuple[Tensor, UpdateFunction]:
        vectors, update = super().gather_vectors(rows)
        penalty_gradient = self._compute_penalty_gradient(vectors, lambda values: [values[:, :-1]])
        return vectors, lambda gradient: update(gradient + penalty_gradient)

    def gather_operators(
        self, sorted_relations: Tensor, max_operators: int | None = None
    ) -> tuple[Tensor, RunLayout, UpdateFunction]:
        operators, layout, update = super().gather_operators(sorted_relations, max_operators)
        # `BF2` has one representation for the matrices, and one for the translations.
        penalty_gradient = self._compute_penalty_gradient(
            operators, lambda values: [values[:, :-1, :-1].flatten(1), values[:, -1, :-1]]
        )
        return operators, layout, lambda gradient: update(gradient + penalty_gradient)

    def _compute_penalty_gradient(
        self, values: Tensor, split_representations: Callable[[Tensor], Sequence[Tensor]]
    ) -> Tensor:
        """Return the gradient for `values` of the weighted penalty on `split_representations(values)`.

        It is multiplied by the batch size, because PyKEEN adds the penalty to the mean loss of a batch, while
        the estimators differentiate the sum.
        """
        with torch.inference_mode(False), torch.enable_grad():
            leaf = values.to(torch.float32, copy=True).requires_grad_()
            penalties = [self._regularizer.forward(part).sum() for part in split_representations(leaf)]
            (gradient,) = torch.autograd.grad(torch.stack(penalties).sum(), leaf)
        return gradient * self._regularizer.weight * self.config.batch_size
