"""The plain streamer: one world, with no shortcuts. It is the reference and the baseline."""

from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from worldserve.families.pixel.config import PixelConfig
from worldserve.families.pixel.frames import mix
from worldserve.families.pixel.network import Network, denoise, draw_levels, rope_for, rotate

Shelf: TypeAlias = list[tuple[Tensor, Tensor]]  # per block, unrotated k and v [frames, T, H, d]


def plain_pass(
    network: Network,
    shelf: Shelf,
    noisy: Tensor,
    action: Tensor,
    level: Tensor,
    face: Tensor,
    controls: Tensor | None = None,
) -> tuple[Tensor, Tensor, Shelf]:
    """The slope of one frame [T, P], its last stream, and the shelf with it joined on."""
    joined: Shelf = []

    def attend(block: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        k, v = (torch.cat([old, new[None]]) for old, new in zip(shelf[block], (k, v), strict=True))
        joined.append((k, v))
        cos, sin = rope_for(torch.arange(len(k), device=k.device), network.config)
        q, k = rotate(q[None], (cos[-1:], sin[-1:])), rotate(k, (cos, sin))
        q, k, v = (part.flatten(0, 1).transpose(0, 1)[None] for part in (q, k, v))
        return functional.scaled_dot_product_attention(q, k, v)[0].transpose(0, 1)

    slope, stream = network(noisy, action, level, face, attend, controls)
    return slope, stream, joined


class PlainStreamer:
    """Frames are tokens [T, P]; actions and faces are tensors of one number."""

    stream: Tensor  # the last residual stream of the latest draw

    def __init__(self, network: Network, config: PixelConfig) -> None:
        sizes = config.network
        self.run_pass = plain_pass
        self._network, self._config = network, config
        empty = network.pos_s.new_empty(0, sizes.tokens, sizes.heads, sizes.head_size)
        self.shelf: Shelf = [(empty, empty)] * sizes.depth
        levels = [*draw_levels(config.passes), config.context_noise]
        self._levels = [torch.tensor(level, device=empty.device) for level in levels]

    @torch.no_grad()
    def draw(
        self, action: Tensor, face: Tensor, noise: Tensor, controls: Tensor | None = None
    ) -> Tensor:
        def slope_at(noisy: Tensor, index: int) -> Tensor:
            level = self._levels[index]
            slope, self.stream, _ = self.run_pass(
                self._network, self.shelf, noisy, action, level, face, controls
            )
            return slope

        return denoise(noise, self._config.passes, slope_at)

    @torch.no_grad()
    def push(
        self, frame: Tensor, action: Tensor, noise: Tensor, controls: Tensor | None = None
    ) -> None:
        level, memory = self._levels[-1], self._config.network.memory
        noisy, no_face = mix(frame, noise, level), torch.zeros_like(action)
        *_, joined = self.run_pass(
            self._network, self.shelf, noisy, action, level, no_face, controls
        )
        self.shelf = [(k[-memory:], v[-memory:]) for k, v in joined]
