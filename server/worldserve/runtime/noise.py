"""Noise as windows of one fixed table: the same on any device and in any batch, for a copy."""

import hashlib

import numpy as np
import torch
from torch import Tensor

OFFSETS = 1 << 20  # where a window may begin
_LONGEST_WINDOW = 1 << 20


def normal_table(longest_window: int = _LONGEST_WINDOW) -> Tensor:
    # RandomState, unlike Generator, promises the same numbers in every release of numpy.
    table = np.random.RandomState(0).standard_normal(OFFSETS + longest_window)
    return torch.from_numpy(table).float()


def scramble(seed: int) -> int:
    """A seed's 64 bits, mixed so that nearby seeds have nothing in common."""
    digest = hashlib.blake2b(seed.to_bytes(8, "little"), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def frame_stream(key: int, frame: int) -> int:
    """40 mixed bits from a scrambled seed and a frame number: the middle of a square."""
    return (key + frame * 0x9E3779B97F4A7C15) ** 2 >> 44 & (OFFSETS**2 - 1)


def normal_rows(table: Tensor, streams: Tensor, draws: int, values: int) -> tuple[Tensor, int]:
    """[B, values], and the new count of draws. `streams` is int64 [B] of well-mixed bits."""
    windows = []
    for first in range(0, values, _LONGEST_WINDOW):
        # An odd stride visits every offset before it repeats one.
        offsets = (streams + draws * (streams >> 20 | 1) if draws else streams) & (OFFSETS - 1)
        length = min(values - first, _LONGEST_WINDOW)
        windows.append(table.unfold(0, length, 1).index_select(0, offsets))
        draws += 1
    return (windows[0] if len(windows) == 1 else torch.cat(windows, dim=1)), draws
