"""Frames are kept as bytes, and the networks take them as values from -1 to 1."""

from torch import Tensor


def to_values(frames: Tensor) -> Tensor:
    return frames.float() / 255 * 2 - 1


def truncate_to_bytes(values: Tensor) -> Tensor:
    """Not rounded: the published weights were trained on frames that were truncated so."""
    return ((values.clamp(-1, 1) + 1) / 2 * 255).byte()
