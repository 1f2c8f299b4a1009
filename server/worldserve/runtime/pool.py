"""Every session's keys and values, in memory that is set aside once."""

from dataclasses import dataclass
from math import prod
from typing import TypeAlias

import torch
from torch import Tensor

Shelves: TypeAlias = tuple[Tensor, Tensor]  # one block's keys and values

FP8_MAX = torch.finfo(torch.float8_e4m3fn).max


@dataclass(frozen=True)
class ShelfShape:
    blocks: int
    heads: int
    places: int  # frames in the ring, the one in hand included
    tokens: int  # a frame
    head_size: int

    def bytes(self, dtype: torch.dtype) -> int:
        sizes = (self.blocks, self.heads, self.places, self.tokens, self.head_size)
        return 2 * prod(sizes) * dtype.itemsize


class ShelfPool:
    """Per block, k and v as [slot, head, place, token, channel].

    Attention reads only the places that a session has filled, so a slot needs no wiping.
    """

    def __init__(
        self, shape: ShelfShape, slots: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        size = (slots, shape.heads, shape.places, shape.tokens, shape.head_size)
        # Separate tensors: torch.compile writes in place to a whole input, but copies for a view.
        self.blocks = [
            (
                torch.zeros(size, dtype=dtype, device=device),
                torch.zeros(size, dtype=dtype, device=device),
            )
            for _ in range(shape.blocks)
        ]
        self.bytes = slots * shape.bytes(dtype)

    def copy(self, source: int, target: int) -> None:
        for keys, values in self.blocks:
            keys[target], values[target] = keys[source], values[source]


def shelve(shelves: Tensor, slots: Tensor, places: Tensor, heads: Tensor) -> None:
    """Write one frame's heads [B, T, H, d] for each session."""
    if shelves.dtype == torch.float8_e4m3fn:
        heads = heads.clamp(-FP8_MAX, FP8_MAX)  # the format has no infinity, and overflows to NaN
    shelves[slots, :, places] = heads.transpose(1, 2).to(shelves.dtype)
