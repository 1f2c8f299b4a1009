"""A network that takes its last few frames as input, and draws the next in one pass.

It learns from a small part of the arithmetic that the cached network needs, as it does not have to
find out how to fetch the past through attention. Convolutions over the patches see what is near,
and transformer blocks over groups of 2 x 2 patches see the whole frame.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from worldserve.families.pixel.config import NetworkConfig
from worldserve.families.pixel.frames import to_images, to_tokens
from worldserve.families.pixel.history import History, attend_with_queries, key_value_layer
from worldserve.families.pixel.network import Attend, Block, Modules, Readout, attend_briefly

LONGEST_WAIT = 32  # frames


class Past(NamedTuple):
    """What B frames are drawn from, with a memory of M frames."""

    frames: Tensor  # tokens [B, M, T, P], oldest first
    controls: Tensor  # [B, M, C]: those that made each frame but the oldest, then the new ones
    state: Tensor  # [B, S]: the last frame's `is_state` outputs, normalised; NaN if not known
    # [B]: frames since the game began or gave an unusual reward. It times pauses that show nothing.
    waited: Tensor
    faces: Tensor  # [B]
    history: History | None = None  # where the network has one


class Drawn(NamedTuple):
    frames: Tensor  # tokens [B, T, P]
    readings: Tensor  # [B, R]
    painting: Tensor  # [B, T, pixels a patch]: logits of the gate that lets new paint through


class Neighbours(nn.Module):
    """A residual 3 x 3 convolution of [B, G, G, C]. Its weights are matrices, which Muon needs."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gather = nn.Linear(9 * channels, channels)
        self.mix = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.gather.weight.view(-1, 3, 3, x.shape[-1]).permute(0, 3, 1, 2)
        near = functional.conv2d(x.permute(0, 3, 1, 2), kernel, self.gather.bias, padding=1)
        mixed: Tensor = self.mix(functional.gelu(near.permute(0, 2, 3, 1)))
        return x + mixed


def _attend(_block: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    q, k, v = (part.to(v.dtype).transpose(1, 2) for part in (q, k, v))
    return attend_briefly(q, k, v).transpose(1, 2)


def _grouped(grid: Tensor) -> Tensor:
    """[B, side, side, C] to squares of 2 x 2, [B, G, 4C]."""
    if grid.shape[1] % 2:
        grid = functional.pad(grid, (0, 0, 0, 1, 0, 1))
    groups = grid.shape[1] // 2
    return grid.reshape(len(grid), groups, 2, groups, -1).transpose(2, 3).flatten(3).flatten(1, 2)


class StackedNetwork(nn.Module):
    background: Tensor  # [T, P]: the training data's median frame
    gain: Tensor  # []: brings differences from the background to a variance of about 1

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        width, channels = config.width, config.width // 2
        self.config, self._groups = config, config.groups
        self._states = sum(output.is_state for output in config.outputs)
        self.embed = nn.Linear(config.memory * config.patch_values, channels)
        self.inputs = nn.Linear(config.memory * config.controls + self._states + 1, width)
        self.waited = nn.Embedding(LONGEST_WAIT + 1, width)
        self.die = nn.Embedding(config.die_faces + 1, width)
        self.think = nn.Sequential(nn.SiLU(), nn.Linear(width, width))
        self.steer = nn.Linear(width, channels)
        self.near = nn.ModuleList([Neighbours(channels), Neighbours(channels)])
        self.down = nn.Linear(4 * channels, width)
        self.pos_s = nn.Parameter(torch.randn(self._groups**2, width) * 0.02)
        self.blocks = Modules[Block](Block(config) for _ in range(config.depth))
        self.up = nn.Linear(width, 4 * channels)
        self.out = nn.Linear(channels, config.patch_values)
        self.gate = nn.Linear(channels, 2 * config.patch**2)
        if config.outputs:
            self.readout = Readout(config, self._groups**2)
            self.direct = nn.Linear(width, config.readings)
        if config.history:
            self.queries = nn.Parameter(torch.randn(config.queries, width) * 0.02)
        self.register_buffer("background", torch.zeros(config.tokens, config.patch_values))
        self.register_buffer("gain", torch.ones(()))

    def tokens(self, images: Tensor) -> Tensor:
        """Bytes [..., S, S, 3], padded to whole patches."""
        if spare := -self.config.size % self.config.patch:
            images = functional.pad(images, (0, 0, 0, spare, 0, spare))
        return to_tokens(images, self.config.patch)

    def images(self, tokens: Tensor) -> Tensor:
        size = self.config.size
        return to_images(tokens.clamp(-1, 1), self.config.patch)[..., :size, :size, :]

    def history_encoder(self) -> Callable[[Tensor], Tensor]:
        """Tokens [W, F, T, P] to their keys and values, with the weights as they are now.

        A frame enters as the window's newest does, and no other frame bears on it.
        """
        as_newest = self.embed.weight[:, -self.config.patch_values :] * self.gain
        keys_and_values = key_value_layer(self.blocks.all()[: self.config.querying_blocks])

        def encode(frames: Tensor) -> Tensor:
            moving = frames.flatten(0, 1) - self.background
            fine = functional.linear(moving, as_newest, self.embed.bias)
            x = self.down(_grouped(fine.unflatten(1, (self.config.side, -1)))) + self.pos_s
            return keys_and_values(x.unflatten(0, frames.shape[:2]))

        return encode

    def _transform(self, x: Tensor, condition: Tensor, history: History | None) -> Tensor:
        attend: Attend = _attend
        if history:
            bias, frames, held = history
            held = held if frames is None else self.history_encoder()(frames)
            assert held is not None
            attend = attend_with_queries(held, bias, self.config)
            x = torch.cat([x, self.queries.expand(len(x), -1, -1)], dim=1)
        for number, block in enumerate(self.blocks.all()):
            modulation = block.ada(condition)
            attended = attend(number, *block.split_heads(block.project(x, modulation)))
            x = block.after_attention(x[:, : attended.shape[1]], attended, modulation)
        return x

    def forward(self, past: Past) -> Drawn:
        side, groups = self.config.side, self._groups
        known, state = past.state[:, :1].isfinite().any(1, keepdim=True), past.state.nan_to_num()
        given = self.inputs(torch.cat([past.controls.flatten(1), state, known], dim=1))
        given = given + self.waited(past.waited.clamp(max=LONGEST_WAIT)) + self.die(past.faces)
        given = given + self.think(given)
        condition = functional.silu(given).unsqueeze(1)

        moving = past.frames - self.background
        fine = functional.linear(
            moving.transpose(1, 2).flatten(2), self.embed.weight * self.gain, self.embed.bias
        )
        fine = self.near[0]((fine + self.steer(condition)).unflatten(1, (side, side)))
        x = self._transform(self.down(_grouped(fine)) + self.pos_s, condition, past.history)
        spread = self.up(functional.layer_norm(x, x.shape[-1:])).view(len(x), groups, groups, 2, -1)
        spread = spread.transpose(2, 3).reshape(len(x), 2 * groups, 2 * groups, -1)
        fine = self.near[1](fine + spread[:, :side, :side]).flatten(1, 2)

        # Each pixel keeps some of the last frame and takes some new paint, over the background.
        gates = self.gate(fine).float()
        keep, paint = gates.sigmoid().unsqueeze(-2).chunk(2, dim=-1)
        kept = keep * moving[:, -1].unflatten(-1, (3, -1))
        drawn = torch.addcmul(kept, paint, self.out(fine).float().unflatten(-1, (3, -1)))
        frames = self.background + drawn.flatten(-2)
        # States come first among the readings, and are predicted as changes.
        readings = functional.pad(state, (0, self.config.readings - self._states))
        if self.config.outputs:
            readings = readings + (self.readout(x) + self.direct(given)).float()
        return Drawn(frames, readings, gates.chunk(2, dim=-1)[1])


def stacked_flops(config: NetworkConfig) -> float:
    """The products in drawing one frame."""
    width, channels, groups = config.width, config.width // 2, config.groups**2
    patch = channels * ((config.memory + 5 / 3) * config.patch_values + 20 * channels)
    group = width * (8 * channels + config.depth * (12 * width + 2 * groups))
    total = config.tokens * patch + groups * group
    if config.history:
        kept = 4 * channels * (config.patch_values + width) + 3 * width**2 * config.querying_blocks
        reading = 2 * config.history * groups * config.querying_blocks
        query = width * (config.depth * (12 * width + 4 * groups) + reading)
        total += groups * kept + config.queries * query
    return 2.0 * total
