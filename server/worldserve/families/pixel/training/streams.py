"""A batch of worlds played frame by frame with a KV cache, through which gradients pass."""

from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor, nn

from worldserve.families.pixel.config import NetworkConfig
from worldserve.families.pixel.network import (
    attend_briefly,
    draw_levels,
    euler_step,
    rope_for,
    rotate,
)
from worldserve.families.pixel.training.data import Windows
from worldserve.families.pixel.training.objective import unwrapped


class Moves(NamedTuple):
    """What one frame of each of B worlds is drawn from, apart from its past and its noise."""

    actions: Tensor
    faces: Tensor
    controls: Tensor

    @classmethod
    def of(cls, windows: Windows, at: int) -> "Moves":
        return cls(windows.actions[:, at], windows.faces[:, at], windows.controls[:, at])


class Streams:
    """Frames are tokens [B, T, P], and noise levels are [B]."""

    def __init__(self, network: nn.Module, sizes: NetworkConfig, device: torch.device) -> None:
        self._network, self._sizes, self._device = network, sizes, device
        # For each remembered frame and each block, rotated k and v [B, H, T, d].
        self._past: deque[list[tuple[Tensor, Tensor]]] = deque(maxlen=sizes.memory)
        self._latest: list[tuple[Tensor, Tensor]] = []
        self._turn_to(0)

    def _turn_to(self, number: int) -> None:
        self._number = number
        self._rope = rope_for(torch.full((), number, device=self._device), self._sizes)

    def _hold(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Keep the frame's k and v, and return its q. All are rotated, and [B, H, T, d]."""
        heads = rotate(q, self._rope), rotate(k, self._rope), v
        q, k, v = (part.to(v.dtype).transpose(1, 2) for part in heads)
        self._latest.append((k, v))
        return q

    def _attend(self, block: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q = self._hold(q, k, v)
        seen = zip(*(frame[block] for frame in (*self._past, self._latest)), strict=True)
        return attend_briefly(q, *(torch.cat(parts, dim=2) for parts in seen)).transpose(1, 2)

    def run(self, noisy: Tensor, levels: Tensor, moves: Moves) -> tuple[Tensor, Tensor]:
        """One pass over the next frame: its slope, and its last residual stream."""
        self._latest = []
        actions, faces, controls = moves
        slope, stream = self._network(noisy, actions, levels, faces, self._attend, controls)
        return slope, stream

    def draw(
        self, noise: Tensor, passes: int, moves: Moves, skipped: int = 0
    ) -> tuple[Tensor, Tensor]:
        """The next frame, and its last stream. It is not clamped, which would hide errors."""
        for level in draw_levels(passes)[skipped:]:
            slope, stream = self.run(noise, noise.new_full((len(noise),), level), moves)
            noise = euler_step(noise, slope, passes)
        return noise, stream

    def push(self, noisy: Tensor, levels: Tensor, moves: Moves) -> None:
        """A pass that stops at the last block's k and v."""
        self._latest, network = [], unwrapped(self._network)
        condition = network.condition(moves.actions, levels, torch.zeros_like(moves.faces))
        x = network.steered(network.enter(noisy, levels[:, None, None]), moves.controls)
        *blocks, last = network.blocks.all()
        for number, block in enumerate(blocks):
            x = block(x, condition, self._attend, number)
        self._hold(*last.split_heads(last.project(x, last.ada(condition))))
        self._past.append(self._latest)
        self._turn_to(self._number + 1)
