"""Parameter tables with built-in optimizers. A row-wise update costs the same for any size of table.

The keys of each `get_state` are stored in checkpoints.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from kgbf2.nn.devices import add_to_rows

UpdateFunction = Callable[[Tensor], None]
"""Takes one optimizer step, given the gradient of the gathered rows. The rows may have duplicates."""

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
_ADAM_OPTIONS: dict[str, Any] = {
    "beta1": BETA1,
    "beta2": BETA2,
    "weight_decay": 0.0,
    "eps": EPSILON,
    "amsgrad": False,
    "maximize": False,
}
_HORIZON = 1 << 15
"""After this many steps, Adam's moments have decayed to zero and its bias correction is negligible."""


class RowAdagrad:
    """Adagrad with one accumulator per row (the last dimension) of `values`."""

    def __init__(self, values: Tensor, learning_rate: float) -> None:
        self.values, self.learning_rate = values, learning_rate
        self.squares = values.new_full(values.shape[:-1], 1e-12)
        """The sum over steps of each row's mean squared gradient."""

    def read_rows(self, rows: Tensor | None = None) -> Tensor:
        """Return a copy of `values[rows]`, or all `values` uncopied."""
        return self.values if rows is None else self.values.index_select(0, rows)

    def get_state(self) -> dict[str, Tensor]:
        return {"values": self.values, "squares": self.squares}

    def gather_rows(self, rows: Tensor) -> tuple[Tensor, UpdateFunction]:
        """Return a copy of `values[rows]` and the function that applies its gradient."""
        return self.read_rows(rows), lambda gradient: self.apply_gradient(rows, gradient)

    def apply_gradient(self, rows: Tensor, gradient: Tensor) -> None:
        """Update `rows` [n] from their `gradient` [n, ...], which is overwritten."""
        norms = torch.linalg.vector_norm(gradient, dim=-1)
        add_to_rows(self.squares, rows, norms.square_().div_(gradient.shape[-1]))
        step_sizes = self.squares.index_select(0, rows).rsqrt_().mul_(-self.learning_rate)
        add_to_rows(self.values, rows, gradient.mul_(step_sizes[..., None]))


class DenseAdam:
    """Standard Adam, for a table that is small or whose rows all have weight decay in every step."""

    def __init__(self, values: Tensor, learning_rate: float) -> None:
        self.values, self.learning_rate = values, learning_rate
        self._first_moment, self._second_moment = torch.zeros_like(values), torch.zeros_like(values)
        self._step_count = values.new_zeros(())
        self._use_kernel = _has_fused_adam_kernel()

    def read_rows(self, rows: Tensor | None = None) -> Tensor:
        """Return a copy of `values[rows]`, or all `values` uncopied."""
        return self.values if rows is None else self.values.index_select(0, rows)

    def get_state(self) -> dict[str, Tensor]:
        return {
            "values": self.values,
            "mean": self._first_moment,
            "square": self._second_moment,
            "steps": self._step_count,
        }

    def apply_gradient(self, gradient: Tensor) -> None:
        """Update all `values` from their `gradient`."""
        tensors = [self.values], [gradient], [self._first_moment], [self._second_moment]
        if self._use_kernel:
            # This is the kernel that `adam(fused=True)` calls, whose Python wrapper doubles the time.
            step_count = self._step_count.add_(1)
            torch._fused_adam_(*tensors, [], [step_count], lr=self.learning_rate, **_ADAM_OPTIONS)
        else:
            adam(*tensors, [], [self._step_count], fused=True, lr=self.learning_rate, **_ADAM_OPTIONS)


@cache
def _has_fused_adam_kernel() -> bool:
    """Test that torch's private Adam kernel exists and accepts the arguments that `DenseAdam` passes."""
    values, gradient, first_moment, second_moment = ([torch.ones(1)] for _ in range(4))
    try:
        torch._fused_adam_(
            values, gradient, first_moment, second_moment, [], [torch.ones(())], lr=0.1, **_ADAM_OPTIONS
        )
    except (AttributeError, RuntimeError, TypeError):
        return False
    return True


class LazyRowAdam:
    """Adam that gives the dense result while touching only the rows that have a gradient.

    Under dense Adam a row without a gradient still moves: its k-th such step is m / √v · ρᵏ times that step's
    learning rate, with ρ = β₁ / √β₂. `values` stores the limit to which each row converges, and a read adds
    back the steps that have not happened yet. The result differs only in how ε affects a vanishing √v.
    """

    def __init__(self, values: Tensor, learning_rate: float, *, fixed_shapes: bool = False) -> None:
        self._fixed_shapes = fixed_shapes
        zeros = torch.zeros_like(values)
        self._state = torch.stack([values, zeros, zeros], 1)  # [row, (limit, m, v), d]
        self.values = self._state[:, 0]
        self._last_update_step = values.new_zeros(len(values), dtype=torch.long)
        self._next_step = self._last_update_step.new_ones(1)
        self._remaining_rates = _compute_remaining_rates(learning_rate).to(values)
        decays = torch.tensor([1, BETA1, BETA2], dtype=torch.float64) ** torch.arange(_HORIZON)[:, None]
        decays[decays < 1e-12] = 0  # Smaller factors would produce subnormal numbers, which are slow.
        self._decays = decays[..., None].to(values)

    def read_rows(self, rows: Tensor | None = None) -> Tensor:
        """Return the current values of `rows`, or of all rows."""
        if rows is None:
            rows = torch.arange(len(self._state), device=self._state.device)
        return self._compute_current_state(rows, self._get_remaining_rate())[:, 0]

    def get_state(self) -> dict[str, Tensor]:
        return {"state": self._state, "touched": self._last_update_step, "next_step": self._next_step}

    def gather_rows(self, rows: Tensor) -> tuple[Tensor, UpdateFunction]:
        """Return the current values [n, d] of `rows` [n] and the function that applies their gradient."""
        sorted_rows, positions = self._deduplicate_rows(rows)
        remaining_rate = self._get_remaining_rate()
        state = self._compute_current_state(sorted_rows, remaining_rate)
        values, first_moment, second_moment = state.unbind(1)

        def apply_gradient(gradient: Tensor) -> None:
            row_gradient = add_to_rows(gradient.new_zeros(values.shape), positions, gradient)
            if self._fixed_shapes:  # All duplicates of a row must write the same result.
                row_gradient = row_gradient.index_select(0, torch.searchsorted(sorted_rows, sorted_rows))
            first_moment.add_(row_gradient, alpha=1 - BETA1)
            second_moment.addcmul_(row_gradient, row_gradient, value=1 - BETA2)
            values.addcmul_(first_moment, _compute_step_scale(second_moment, remaining_rate), value=-1)
            self._state.index_copy_(0, sorted_rows, state)
            self._last_update_step.index_copy_(0, sorted_rows, self._next_step.expand(len(sorted_rows)))
            self._next_step.add_(1)

        return values.index_select(0, positions), apply_gradient

    def apply_gradient(self, rows: Tensor, gradient: Tensor) -> None:
        """Update `rows` [n] from their `gradient` [n, d]."""
        self.gather_rows(rows)[1](gradient)

    def _deduplicate_rows(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the sorted unique `rows` and each row's first index there. Fixed shapes keep duplicates."""
        if self._fixed_shapes:
            sorted_rows = rows.sort().values
            return sorted_rows, torch.searchsorted(sorted_rows, rows)
        sorted_rows, positions = torch.unique(rows, return_inverse=True)
        return sorted_rows, positions

    def _compute_current_state(self, rows: Tensor, remaining_rate: Tensor) -> Tensor:
        """Return [n, 3, d]: the current values of `rows`, and their moments decayed to the next step."""
        idle_steps = (self._next_step - self._last_update_step.index_select(0, rows)).clamp_(max=_HORIZON - 1)
        state = self._state.index_select(0, rows).mul_(self._decays.index_select(0, idle_steps))
        values, first_moment, second_moment = state.unbind(1)
        values.addcmul_(first_moment, _compute_step_scale(second_moment, remaining_rate))
        return state

    def _get_remaining_rate(self) -> Tensor:
        return self._remaining_rates.index_select(0, self._next_step.clamp(max=_HORIZON - 1))


def _compute_step_scale(second_moment: Tensor, remaining_rate: Tensor) -> Tensor:
    """Return the factor that converts a row's first moment into the sum of all its future steps."""
    return second_moment.add(EPSILON**2).rsqrt_().mul_(remaining_rate)


def _compute_remaining_rates(learning_rate: float) -> Tensor:
    """Return Σₖ ρᵏ · (the bias-corrected learning rate of step t + k) for each step t below `_HORIZON`."""
    ratio, term_count = BETA1 / BETA2**0.5, 256
    steps = torch.arange(_HORIZON + term_count - 1, dtype=torch.float64).clamp(min=1)
    rates = learning_rate * (1 - BETA2**steps).sqrt() / (1 - BETA1**steps)
    weights = ratio ** torch.arange(term_count, dtype=torch.float64)
    return torch.mv(rates.unfold(0, term_count, 1), weights)
