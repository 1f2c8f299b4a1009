"""Attention over each session's shelf, read where it lies in the pool."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from worldserve.runtime.device import runs_triton

_CPU_SCORE_BYTES = 1 << 20  # a product's scores should stay in the core's cache


def attend(
    q: Tensor, keys: Tensor, values: Tensor, slots: Tensor, lengths: Tensor, score_bound: float
) -> Tensor:
    """Scaled queries [B, H, T, d] over the first `lengths` tokens of their `slots`: [B, T, H, d].

    `keys` and `values` are one block of the pool. No score is further from 0 than `score_bound`.
    """
    if runs_triton(q.device):
        from worldserve.runtime import attention_kernel  # Triton comes with CUDA builds only

        return attention_kernel.attend(q, keys, values, slots, lengths, score_bound)
    if q.is_cuda:
        return attend_by_mask(q, keys, values, slots, lengths)

    # Two plain products beat SDPA on a CPU, which gains nothing from bf16.
    heads, tokens = q.shape[1:3]
    queries, attended = q.flatten(0, 1), torch.empty_like(q)
    keys, values = (shelves.flatten(2, 3).flatten(0, 1) for shelves in (keys, values))
    for row, slot, count, length in _runs(slots.tolist(), lengths.tolist()):
        together = max(_CPU_SCORE_BYTES // (tokens * length * q.itemsize), torch.get_num_threads())
        for first in range(0, count * heads, together):
            last = min(first + together, count * heads)
            asking = slice(row * heads + first, row * heads + last)
            shelved = slice(slot * heads + first, slot * heads + last)
            scores = torch.bmm(queries[asking], keys[shelved, :length].to(q.dtype).mT)
            remembered = values[shelved, :length].to(q.dtype)
            torch.bmm(scores.softmax(dim=-1), remembered, out=attended.flatten(0, 1)[asking])
    return attended.transpose(1, 2)


def attend_by_mask(
    q: Tensor, keys: Tensor, values: Tensor, slots: Tensor, lengths: Tensor
) -> Tensor:
    """`attend` by SDPA, on copies of whole shelves. A CUDA graph can hold it, as no shape
    depends on the slots or lengths, and the host reads neither."""
    keys, values = (shelves.flatten(2, 3).index_select(0, slots) for shelves in (keys, values))
    seen = torch.arange(keys.shape[2], device=q.device) < lengths[:, None, None, None]
    # Not left to the mask, as an earlier world may have left NaN in the slot.
    keys, values = (half.to(q.dtype).masked_fill_(~seen.mT, 0) for half in (keys, values))
    return functional.scaled_dot_product_attention(q, keys, values, seen, scale=1).transpose(1, 2)


def _runs(slots: list[int], lengths: list[int]) -> Iterator[tuple[int, int, int, int]]:
    """Neighbours in the pool with equal lengths: first row, first slot, how many, and length."""
    first = 0
    for row in range(1, len(slots) + 1):
        if row == len(slots) or (slots[row], lengths[row]) != (slots[row - 1] + 1, lengths[first]):
            yield first, slots[first], row - first, lengths[first]
            first = row
