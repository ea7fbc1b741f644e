"""Filtered ranks and top-k selection over rows of scores."""

import torch
from torch import Tensor

_TOP_K_GROUP_SIZE = 16
_CACHE_BLOCK_SIZE = 1 << 19
"""This many scores stay in the CPU cache between passes."""


def get_query_batch_size(entity_count: int, device: torch.device) -> int:
    """Return how many rows of `entity_count` scores fit the CPU cache, or a fraction of the GPU memory."""
    if device.type == "cuda":
        return min(max(torch.cuda.get_device_properties(device).total_memory // 64 // entity_count, 1), 2048)
    return min(max((6 << 20) // entity_count, 32), 256)


class AnswerIndex:
    """An index of `triples` [n, 3] from (anchor, relation) queries to their known answers."""

    def __init__(self, triples: Tensor) -> None:
        self._keys, order = _encode_queries(triples[:, 0], triples[:, 1]).sort()
        self._answers = triples[order, 2]

    def find_answers(self, anchors: Tensor, relations: Tensor) -> tuple[Tensor, Tensor]:
        """Return the query index and the entity of every known answer, to index scores [query, entity]."""
        keys = _encode_queries(anchors, relations)
        starts = torch.searchsorted(self._keys, keys)
        counts = torch.searchsorted(self._keys, keys, right=True) - starts
        rows = torch.repeat_interleave(counts)
        offsets = torch.arange(len(rows), device=rows.device) - (counts.cumsum(0) - counts)[rows]
        return rows, self._answers[starts[rows] + offsets]


def _encode_queries(anchors: Tensor, relations: Tensor) -> Tensor:
    return (relations << 32) + anchors


def find_subset_columns(subset: Tensor, entities: Tensor) -> tuple[Tensor, Tensor]:
    """Return the indices of those `entities` that are in the sorted `subset`, and their positions in it.

    >>> find_subset_columns(torch.tensor([2, 5, 7]), torch.tensor([9, 7, 3, 2]))
    (tensor([1, 3]), tensor([2, 0]))
    """
    columns = torch.searchsorted(subset, entities.contiguous()).clamp_(max=len(subset) - 1)
    indices = (subset[columns] == entities).nonzero()[:, 0]
    return indices, columns[indices]


def compute_filtered_ranks(scores: Tensor, answers: Tensor, known_answers: tuple[Tensor, Tensor]) -> Tensor:
    """Return the rank [query] of `answers` [query] in `scores` [query, candidate], which is overwritten.

    The (row, column) indices `known_answers` are filtered out. Tied candidates get their mean rank.

    >>> known_answers = torch.tensor([0]), torch.tensor([0])
    >>> compute_filtered_ranks(torch.tensor([[9.0, 5, 5, 7]]), torch.tensor([1]), known_answers)
    tensor([2.5000], dtype=torch.float64)
    """
    rows = torch.arange(len(scores), device=scores.device)
    answer_scores = scores[rows, answers][:, None].clamp(min=torch.finfo(scores.dtype).min)
    scores[known_answers] = -torch.inf
    scores[rows, answers] = -torch.inf
    block_rows = max(_CACHE_BLOCK_SIZE // scores.shape[1], 1) if scores.is_cpu else len(scores)
    blocks = zip(scores.split(block_rows), answer_scores.float().split(block_rows), strict=True)
    sign_sums = torch.cat([block.float().sub_(reference).sign_().sum(1) for block, reference in blocks])
    # A candidate adds 1 to the rank if it scores higher, ½ if it ties and 0 if lower: (sign + 1) / 2.
    return 1 + (sign_sums.double() + scores.shape[1]) / 2


def select_top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the `k` highest values in each row of `scores` [query, candidate], and their columns.

    This is several times faster than `Tensor.topk`. It divides the columns into groups, and searches only the
    `k` groups with the highest maxima.
    """
    row_count, column_count = scores.shape
    group_count = column_count // _TOP_K_GROUP_SIZE
    if group_count < 4 * k:
        return scores.topk(min(k, column_count))
    grouped_count = group_count * _TOP_K_GROUP_SIZE
    group_maxima = scores[:, :grouped_count].view(row_count, _TOP_K_GROUP_SIZE, group_count).amax(1)
    member_offsets = torch.arange(_TOP_K_GROUP_SIZE, device=scores.device) * group_count
    columns = (group_maxima.topk(k, sorted=False).indices[..., None] + member_offsets).flatten(1)
    remainder = torch.arange(grouped_count, column_count, device=scores.device).expand(row_count, -1)
    columns = torch.cat([columns, remainder], 1)
    top_scores, indices = scores.gather(1, columns).topk(k)
    return top_scores, columns.gather(1, indices)
