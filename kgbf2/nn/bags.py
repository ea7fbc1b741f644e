"""Weighted bags of words, one per entity."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from kgbf2.nn.devices import add_to_rows, stable_sort


@dataclass(frozen=True)
class WordBags:
    """Bags in compressed sparse row form: bag i holds `words[starts[i]:starts[i + 1]]`.

    The field names are tensor keys in saved models.
    """

    starts: Tensor
    """[bag + 1]: offsets into `words` and `weights`."""
    words: Tensor
    """[entry]: word indices."""
    weights: Tensor
    """[entry]"""

    def to(self, device: torch.device) -> "WordBags":
        return WordBags(self.starts.to(device), self.words.to(device), self.weights.to(device))

    def __getitem__(self, rows: Tensor) -> "WordBags":
        old_starts = self.starts[rows]
        sizes = self.starts[rows + 1] - old_starts
        starts = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
        shifts = (old_starts - starts[:-1]).repeat_interleave(sizes)
        positions = shifts + torch.arange(len(shifts), device=rows.device)
        return WordBags(
            starts, self.words.index_select(0, positions), self.weights.index_select(0, positions)
        )

    def embed(self, word_vectors: Tensor) -> Tensor:
        """Return each bag's weighted sum [bag, d] of `word_vectors` [word, d]."""
        return embedding_bag(
            self.words,
            word_vectors,
            self.starts,
            mode="sum",
            per_sample_weights=self.weights,
            include_last_offset=True,
        )

    def is_empty(self) -> Tensor:
        """Return a mask [bag] of the bags that have no words."""
        return self.starts.diff() == 0

    def compute_word_gradients(self, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Backpropagate the `gradient` [bag, d] of `embed` to unique words [k] and their gradients [k, d]."""
        words, order = stable_sort(self.words)
        unique_words, counts = words.unique_consecutive(return_counts=True)
        bag_indices = torch.repeat_interleave(self.starts.diff()).index_select(0, order)
        starts = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
        transposed = WordBags(starts, bag_indices, self.weights.index_select(0, order))
        return unique_words, transposed.embed(gradient)


@dataclass(frozen=True)
class PaddedWordBags:
    """`WordBags` padded to one length with zero-weight words, for fixed-shape training steps."""

    words: Tensor
    """[bag, max_length]"""
    weights: Tensor
    """[bag, max_length]"""
    word_count: int

    @classmethod
    def from_bags(cls, bags: WordBags, word_count: int) -> "PaddedWordBags":
        """Pad `bags`, whose word indices are below `word_count`, to the length of the longest."""
        sizes = bags.starts.diff()
        mask = torch.arange(int(sizes.max()), device=sizes.device) < sizes[:, None]
        # The padding indices differ, because a GPU serializes additions to the same row.
        words = torch.arange(mask.numel(), device=sizes.device).view_as(mask) % word_count
        weights = bags.weights.new_zeros(mask.shape)
        return cls(
            words.masked_scatter(mask, bags.words), weights.masked_scatter(mask, bags.weights), word_count
        )

    def __getitem__(self, rows: Tensor) -> "PaddedWordBags":
        return PaddedWordBags(self.words[rows], self.weights[rows], self.word_count)

    def embed(self, word_vectors: Tensor) -> Tensor:
        """Return each bag's weighted sum [bag, d] of `word_vectors` [word, d]."""
        return torch.bmm(self.weights[:, None], word_vectors[self.words]).squeeze(1)

    def is_empty(self) -> Tensor:
        """Return a mask [bag] of the bags that hold only padding."""
        return (self.weights == 0).all(1)

    def compute_word_gradients(self, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Backpropagate the `gradient` [bag, d] of `embed` to all words and their gradients [word, d]."""
        entry_gradients = (self.weights[..., None] * gradient[:, None]).flatten(0, 1)
        word_gradients = gradient.new_zeros(self.word_count, gradient.shape[1])
        all_words = torch.arange(self.word_count, device=gradient.device)
        return all_words, add_to_rows(word_gradients, self.words.flatten(), entry_gradients)
