"""Rotary positions, in which adjacent channels pair. Angles are float64, so any frame is exact."""

from typing import NamedTuple

import torch
from torch import Tensor

ACTION_CHANNELS, ACTION_BASE = 8, 256.0  # of an action head, only these first ones turn


class Rope(NamedTuple):
    """Both [..., 1, d], to go with heads [..., H, d]."""

    cos: Tensor
    sin: Tensor  # negated in each pair's first channel


def rotate(heads: Tensor, rotation: Rope) -> Tensor:
    partners: Tensor = heads.unflatten(-1, (-1, 2)).flip(-1).flatten(-2)
    return (heads * rotation.cos + partners * rotation.sin).to(heads.dtype)


def time_channels(head_size: int) -> int:
    return head_size - 4 * (head_size // 6)


def _angles(positions: Tensor, channels: int, base: float = 10_000.0) -> Tensor:
    pairs = torch.arange(0, channels, 2, dtype=torch.float64, device=positions.device)
    return positions[..., None] * torch.pow(base, -pairs / channels)


def _rope(angles: Tensor) -> Rope:
    cos, sin = angles.cos().float(), angles.sin().float()
    paired = torch.stack([cos, cos], dim=-1), torch.stack([-sin, sin], dim=-1)
    return Rope(*(part.flatten(-2).unsqueeze(-2) for part in paired))


def video_rope(positions: Tensor, grid: tuple[int, int], head_size: int) -> Rope:
    """[N, T, 1, d] for frames at these positions: a head's parts are time, row and column."""
    rows, columns = (
        _angles(torch.arange(side, device=positions.device), 2 * (head_size // 6)) for side in grid
    )
    parts = _angles(positions, time_channels(head_size))[:, None, None], rows[:, None], columns
    angles = torch.cat([part.expand(len(positions), *grid, -1) for part in parts], dim=-1)
    return _rope(angles.flatten(1, 2))


def action_rope(frames: Tensor, head_size: int) -> Rope:
    """[N, 1, 1, d]."""
    angles = _angles(frames[:, None], ACTION_CHANNELS, ACTION_BASE)
    return _rope(torch.nn.functional.pad(angles, (0, (head_size - ACTION_CHANNELS) // 2)))


def move_in_time(shelves: list[Tensor], frames: int) -> None:
    """Give keys [..., d] that are already rotated a position this many frames later, in place."""
    channels = time_channels(shelves[0].shape[-1])
    angles = _angles(torch.tensor(frames), channels)
    phases = torch.complex(angles.cos().float(), angles.sin().float())
    phases = phases.to(shelves[0].device, non_blocking=True)
    for keys in shelves:
        pairs = keys[..., :channels].unflatten(-1, (-1, 2))
        pairs.copy_(torch.view_as_real(torch.view_as_complex(pairs.float().contiguous()) * phases))
