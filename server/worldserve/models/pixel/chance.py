"""All of a world's chance, as a function of its seed and frame number alone."""

import hashlib
import struct
from typing import NamedTuple

import numpy as np
import torch

_OFFSETS = 1 << 20


class Throw(NamedTuple):
    draw_noise: int  # offsets into `Chance.noise`
    push_noise: int
    number: int  # for the die, and for choosing a start


class Chance:
    """A frame's noise is a stretch of one fixed table, so it costs a copy on any device."""

    def __init__(self, frame_values: int) -> None:
        # RandomState, unlike Generator, promises the same numbers in every release of numpy.
        table = np.random.RandomState(0).standard_normal(_OFFSETS + frame_values)
        self.noise = torch.from_numpy(table).float()

    def throw(self, seed: int, index: int) -> Throw:
        digest = hashlib.blake2b(struct.pack("<Qq", seed, index), digest_size=12).digest()
        draw, push, number = struct.unpack("<3I", digest)
        return Throw(draw % _OFFSETS, push % _OFFSETS, number)
