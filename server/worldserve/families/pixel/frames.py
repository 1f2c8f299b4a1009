"""Frames as bytes [..., S, S, 3], and as the network's tokens [..., T, P] in [-1, 1]."""

import math

import torch
from torch import Tensor


def patchify(images: Tensor, patch: int) -> Tensor:
    """Patches row by row; within a patch all red, all green, then all blue."""
    side = images.shape[-2] // patch
    grid = images.reshape(-1, side, patch, side, patch, images.shape[-1])
    return grid.permute(0, 1, 3, 5, 2, 4).reshape(*images.shape[:-3], side * side, -1)


def unpatchify(tokens: Tensor, patch: int) -> Tensor:
    side = math.isqrt(tokens.shape[-2])
    # Two moves of one axis each, which ONNX Runtime makes much faster than one of both.
    pixels = tokens.reshape(-1, 3, patch * patch).permute(0, 2, 1)
    rows = pixels.reshape(-1, side, patch, 3 * patch).permute(0, 2, 1, 3)
    return rows.reshape(*tokens.shape[:-2], side * patch, side * patch, 3)


def to_tokens(images: Tensor, patch: int) -> Tensor:
    return patchify(images, patch).float() / 127.5 - 1


def to_images(tokens: Tensor, patch: int) -> Tensor:
    return unpatchify((tokens * 127.5 + 128).to(torch.uint8), patch)


def mix(frames: Tensor, noise: Tensor, level: Tensor | float) -> Tensor:
    return (1 - level) * frames + level * noise
