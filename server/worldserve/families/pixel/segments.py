"""A pass, cut at each attention into segments that torch.compile fuses.

All blocks share the middle segment, so compiling takes no longer for a deep network.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from worldserve.families.pixel.config import PixelConfig
from worldserve.families.pixel.frames import to_images
from worldserve.families.pixel.network import Block, Network, Rope, rotate
from worldserve.runtime.pool import shelve

PLAYER_MISSING, NOT_FINITE = 1, 2  # a drawn frame's last byte; 0 when all is well


class BatchTensors(NamedTuple):
    slots: Tensor
    places: Tensor
    conditions: Tensor
    cos: Tensor
    sin: Tensor


class Layer(NamedTuple):
    block: Block
    table: Tensor  # of modulations, at one noise level
    keys: Tensor
    values: Tensor
    by_kernel: bool  # whether our Triton kernel does `shelve_and_ask`, outside the segments


def shelve_and_ask(
    block: Block,
    projected: Tensor,
    keys: Tensor,
    values: Tensor,
    slots: Tensor,
    places: Tensor,
    rotation: Rope,
) -> Tensor:
    """Shelve the frame in hand in the ring's spare place. Returns scaled queries [B, H, T, d]."""
    q, k, v = block.split_heads(projected)
    shelve(keys, slots, places, rotate(k, rotation))
    shelve(values, slots, places, v)
    scaled = rotate(q, rotation) / math.sqrt(q.shape[-1])
    return scaled.to(projected.dtype).transpose(1, 2).contiguous()


def _up_to_attention(layer: Layer, x: Tensor, batch: BatchTensors) -> Tensor:
    """Queries; or the projection that a kernel of our own makes them from."""
    projected = layer.block.project(x, layer.table[batch.conditions])
    if layer.by_kernel:
        return projected
    places, rotation = (batch.slots, batch.places), (batch.cos, batch.sin)
    return shelve_and_ask(layer.block, projected, layer.keys, layer.values, *places, rotation)


def first(
    network: Network,
    layer: Layer,
    noisy: Tensor,
    level: Tensor,
    controls: Tensor,
    batch: BatchTensors,
) -> tuple[Tensor, Tensor]:
    x = network.steered(network.enter(noisy, level), controls)
    return x, _up_to_attention(layer, x, batch)


def middle(
    before: Layer, layer: Layer, x: Tensor, attended: Tensor, batch: BatchTensors
) -> tuple[Tensor, Tensor]:
    x = before.block.after_attention(x, attended, before.table[batch.conditions])
    return x, _up_to_attention(layer, x, batch)


def last(
    network: Network,
    before: Layer,
    out_table: Tensor,
    x: Tensor,
    attended: Tensor,
    noisy: Tensor,
    level: Tensor,
    batch: BatchTensors,
) -> tuple[Tensor, Tensor]:
    """The slope and the readings."""
    x = before.block.after_attention(x, attended, before.table[batch.conditions])
    return network.leave(x, out_table[batch.conditions], noisy, level), network.read(x)


def to_bytes(frames: Tensor, config: PixelConfig) -> Tensor:
    return with_verdicts(to_images(frames, config.network.patch), frames, config)


def with_verdicts(images: Tensor, frames: Tensor, config: PixelConfig) -> Tensor:
    """[B, S * S * 3 + 1]: pixels and a verdict, so that one transfer brings all to the host."""
    verdicts = frames.sum(dim=(1, 2)).isnan() * NOT_FINITE
    if (ending := config.world.ending) is not None:  # torch 2.11 cannot trace its truth
        missing = ending.mask(images).sum(dim=(1, 2)) < ending.pixels
        verdicts = torch.maximum(verdicts, missing * PLAYER_MISSING)
    return torch.cat([images.flatten(1), verdicts.unsqueeze(1).to(torch.uint8)], dim=1)
