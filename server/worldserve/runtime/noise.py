"""Noise as windows of one fixed table: the same on any device and in any batch, for a copy."""

import hashlib

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

OFFSETS = 1 << 20  # where a window may begin
_LONGEST_WINDOW = 1 << 20
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_HALF, _SPARE = np.uint64(32), np.uint64(24)


def normal_table(longest_window: int = _LONGEST_WINDOW) -> Tensor:
    # RandomState, unlike Generator, promises the same numbers in every release of numpy.
    table = np.random.RandomState(0).standard_normal(OFFSETS + longest_window)
    return torch.from_numpy(table).float()


def scramble(seed: int) -> int:
    """A seed's 64 bits, mixed so that nearby seeds have nothing in common."""
    digest = hashlib.blake2b(seed.to_bytes(8, "little"), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def frame_streams(keys: list[int], frames: NDArray[np.int64]) -> NDArray[np.int64]:
    """40 mixed bits for each world, from its scrambled seed and its frame number."""
    mixed = (np.array(keys, np.uint64) ^ frames.view(np.uint64)) * _MULTIPLIERS[0]
    mixed = (mixed ^ mixed >> _HALF) * _MULTIPLIERS[1]
    return np.asarray(mixed >> _SPARE, np.int64)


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
