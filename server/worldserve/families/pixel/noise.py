"""All of a world's randomness, as a function of its seed and frame number alone."""

import hashlib
import struct
from typing import NamedTuple

from worldserve.runtime.noise import OFFSETS, normal_table


class NoiseDraw(NamedTuple):
    draw_noise: int  # offsets into `NoiseTable.noise`
    push_noise: int
    number: int  # for the die, and for choosing a start


class NoiseTable:
    """A frame's noise is a window of one fixed table, so it costs a copy on any device."""

    def __init__(self, frame_values: int) -> None:
        self.noise = normal_table(frame_values)

    def draw(self, seed: int, index: int) -> NoiseDraw:
        digest = hashlib.blake2b(struct.pack("<Qq", seed, index), digest_size=12).digest()
        draw, push, number = struct.unpack("<3I", digest)
        return NoiseDraw(draw % OFFSETS, push % OFFSETS, number)
