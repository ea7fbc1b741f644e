"""Data parallelism under torchrun. Each process holds the whole model and one shard of the data."""

import os
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as distributed
from torch import Tensor
from torch.distributed.rendezvous import rendezvous

Value = TypeVar("Value")
_TIMEOUT = timedelta(days=1)
"""Long, because the other ranks wait while rank 0 fits the reranker. torchrun detects failed workers."""


@dataclass(frozen=True)
class ProcessGroup:
    """Collective operations, which every rank must call in the same order. They are no-ops if `size` is 1."""

    rank: int = 0
    size: int = 1

    @classmethod
    def from_environment(cls) -> "ProcessGroup":
        """Join the group that torchrun launched, or return `SINGLE_PROCESS` if there is none."""
        if not distributed.is_torchelastic_launched() or os.environ["WORLD_SIZE"] == "1":
            return SINGLE_PROCESS
        if not distributed.is_initialized():
            store, rank, size = next(rendezvous("env://", timeout=_TIMEOUT))
            # torchrun's store survives a restart, and still holds the addresses of the previous workers.
            prefix = f"attempt-{get_restart_count()}"
            distributed.init_process_group(
                "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo",
                store=distributed.PrefixStore(prefix, store),  # type: ignore[attr-defined]
                rank=rank,
                world_size=size,
                timeout=_TIMEOUT,
            )
        return cls(distributed.get_rank(), distributed.get_world_size())

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def get_shard(self, row_count: int) -> Tensor | slice:
        """Return this rank's indices in `range(row_count)`. Shards have equal sizes, so rows may repeat."""
        if self.size == 1 or not row_count:
            return slice(None)
        return torch.arange(self.rank, row_count + -row_count % self.size, self.size) % row_count

    def gather_row_gradients(self, rows: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Concatenate every rank's `rows` [n] and `gradient` [n, ...] in rank order. n may vary by rank."""
        if self.size == 1:
            return rows, gradient
        row_counts = self._gather_padded(torch.tensor([len(rows)]), 1).flatten().tolist()

        def gather_tensor(tensor: Tensor) -> Tensor:
            padded = self._gather_padded(tensor, max(row_counts))
            return torch.cat([shard[:count] for shard, count in zip(padded, row_counts, strict=True)])

        return gather_tensor(rows), gather_tensor(gradient)

    def reduce_sum(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` over all ranks in place, and return it."""
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def reduce_any(self, flag: bool) -> bool:
        """Return whether `flag` is true on any rank."""
        return flag if self.size == 1 else bool(self.reduce_sum(torch.tensor(int(flag))))

    def broadcast_tensor(self, tensor: Tensor) -> None:
        """Overwrite `tensor` with rank 0's."""
        if self.size > 1 and tensor.numel():
            distributed.broadcast(tensor, 0)

    def broadcast_scalar(self, value: float) -> float:
        """Return rank 0's `value` on every rank."""
        tensor = torch.tensor(value, dtype=torch.float64)
        self.broadcast_tensor(tensor)
        return tensor.item()

    def gather_objects(self, value: Value) -> list[Value]:
        """Return every rank's `value`, in rank order."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def _gather_padded(self, tensor: Tensor, length: int) -> Tensor:
        """Stack every rank's `tensor`, zero-padded to `length` rows: [rank, length, ...]."""
        buffer = tensor.new_zeros(self.size + 1, length, *tensor.shape[1:])  # The last slot is the input.
        buffer[-1, : len(tensor)] = tensor
        if length:
            distributed.all_gather(list(buffer[:-1]), buffer[-1])
        return buffer[:-1]


SINGLE_PROCESS = ProcessGroup()


def get_restart_count() -> int:
    """Return how many times torchrun has restarted the job after a failure."""
    return int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))
