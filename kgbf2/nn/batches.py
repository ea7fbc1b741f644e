"""Batches of weighted triples, and matrix products over runs.

A run is a sequence of consecutive rows that have the same relation.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

MISSING = -1
SOURCE, RELATION, TARGET = range(3)
RunLayout = list[int] | Tensor
"""How sorted rows divide into runs: a list of run lengths, or a tensor [row] of run indices."""


@dataclass(frozen=True)
class WeightedTriples:
    triples: Tensor
    """[n, 3]: source, relation and target. At most one element of a triple is `MISSING`."""
    weights: Tensor
    """[n]: negative for a false triple."""

    def __len__(self) -> int:
        return len(self.triples)

    def __getitem__(self, rows: Tensor | slice) -> "WeightedTriples":
        return WeightedTriples(self.triples[rows], self.weights[rows])

    def __add__(self, other: "WeightedTriples") -> "WeightedTriples":
        return WeightedTriples(
            torch.cat([self.triples, other.triples]), torch.cat([self.weights, other.weights])
        )

    def to(self, device: torch.device) -> "WeightedTriples":
        return WeightedTriples(self.triples.to(device), self.weights.to(device))

    def split(self, size: int) -> Iterator["WeightedTriples"]:
        """Yield consecutive batches of `size` rows, like `Tensor.split`."""
        return map(WeightedTriples, self.triples.split(size), self.weights.split(size))

    def sort_by_relation(self) -> "WeightedTriples":
        """Return a copy that is stably sorted by relation."""
        return self[self.triples[:, RELATION].argsort(stable=True)]

    def iter_shuffled_chunks(
        self, run_length: int, generator: torch.Generator, chunk_size: int
    ) -> Iterator["WeightedTriples"]:
        """Yield all rows in random order, as int64 chunks of `chunk_size`.

        Within a chunk, each group of `run_length` rows has one relation wherever possible.
        """
        device = generator.device
        for order in torch.randperm(len(self), generator=generator, device=device).split(chunk_size):
            if run_length > 1:
                # Equal run lengths limit the number of matrix shapes, each of which compiles a new kernel.
                remainder, order = order.tensor_split([len(order) % run_length])
                runs = order[self.triples[order, RELATION].argsort(stable=True)].view(-1, run_length)
                run_order = torch.randperm(len(runs), generator=generator, device=device)
                order = torch.cat([runs[run_order].flatten(), remainder])
            yield WeightedTriples(self.triples[order].long(), self.weights[order])

    def count_max_batch_relations(self, batch_size: int) -> int:
        """Return the largest number of distinct relations in any batch of `split(batch_size)`."""
        relations = self.triples[:, RELATION]
        batches = torch.cat([relations, relations[-1:].expand(-len(self) % batch_size)]).view(-1, batch_size)
        return int(batches.sort().values.diff().count_nonzero(1).max()) + 1


def count_text_samples(fact_count: int, text_edge_count: int, text_weight: float, text_share: float) -> int:
    """Return the number of text edges per epoch, capped so that a corpus cannot dominate the facts."""
    if not fact_count:
        return text_edge_count
    if not text_weight:
        return 0
    return min(text_edge_count, round(text_share * fact_count))


def to_reciprocal_triples(triples: Tensor, relation_count: int) -> Tensor:
    """Map each (s, r, t) of `triples` [..., 3] to (t, reciprocal of r, s)."""
    flipped = triples.flip(-1)
    flipped[..., RELATION] = (flipped[..., RELATION] + relation_count) % (2 * relation_count)
    return flipped


def find_relation_runs(sorted_relations: Tensor, slot_count: int | None = None) -> tuple[Tensor, RunLayout]:
    """Return the distinct values of `sorted_relations` [n] and the layout of their runs.

    With `slot_count`, the distinct values are zero-padded to that length, so no shape depends on the data.
    """
    if slot_count is None:
        relations, run_lengths = sorted_relations.unique_consecutive(return_counts=True)
        return relations, run_lengths.tolist()
    run_indices = (sorted_relations.diff(prepend=sorted_relations[:1]) != 0).cumsum(0)
    return sorted_relations.new_zeros(slot_count).scatter_(0, run_indices, sorted_relations), run_indices


def matmul_by_run(rows: Tensor, matrices: Tensor, layout: RunLayout) -> Tensor:
    """Multiply each of `rows` [n, d] by its run's matrix in `matrices` [run, d, e], giving [n, e]."""
    if isinstance(layout, Tensor):
        return _to_block_rows(rows, layout, len(matrices)) @ matrices.flatten(0, 1)
    return torch.cat(list(map(torch.mm, rows.split_with_sizes(layout), matrices.unbind())))


def sum_outer_products_by_run(left: Tensor, right: Tensor, layout: RunLayout, run_count: int) -> Tensor:
    """Return `left.T @ right` within each run: [run_count, d, e] from `left` [n, d] and `right` [n, e]."""
    if isinstance(layout, Tensor):
        return (_to_block_rows(left, layout, run_count).T @ right).view(run_count, left.shape[1], -1)
    products = left.new_empty(run_count, left.shape[1], right.shape[1])
    runs = left.T.split_with_sizes(layout, 1), right.split_with_sizes(layout), products.unbind()
    for left_run, right_run, product in zip(*runs, strict=True):
        torch.mm(left_run, right_run, out=product)
    return products


def _to_block_rows(rows: Tensor, run_indices: Tensor, run_count: int) -> Tensor:
    """Expand `rows` [n, d] to [n, run_count · d], with zeros outside the column block of each row's run.

    On a GPU, multiplying by zeros is faster than synchronizing with the host to read the run lengths.
    """
    one_hot = run_indices[:, None] == torch.arange(run_count, device=run_indices.device)
    return (one_hot[..., None] * rows[:, None]).flatten(1)
