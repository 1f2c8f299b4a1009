"""The fast path: draws and pushes a batch of sessions of any ages, on a CPU or a GPU.

A pass is cut at each attention into stretches that torch.compile fuses. All blocks share the
middle stretch, so compiling takes no longer for a deep network.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from worldserve.models.attention import attend
from worldserve.models.device import Runtime
from worldserve.models.graphs import Graphs
from worldserve.models.pixel.checkpoint import Checkpoint
from worldserve.models.pixel.config import NetworkConfig, PixelConfig
from worldserve.models.pixel.folded import FoldedNetwork
from worldserve.models.pixel.frames import mix, to_images
from worldserve.models.pixel.network import Block, Network, denoise, rotate, turn_for
from worldserve.models.pool import ShelfPool, ShelfShape, shelve

PLAYER_MISSING, NOT_FINITE = 1, 2  # a drawn frame's last byte; 0 when all is well
Function = TypeVar("Function", bound=Callable[..., Any])


class Order(NamedTuple):
    """One session's row in a batch."""

    slot: int
    age: int  # frames pushed so far, which is this frame's position
    condition: int  # a row of the folded tables
    draw_noise: int  # offsets into the noise table
    push_noise: int


class _Batch(NamedTuple):
    slots: Tensor
    places: Tensor
    conditions: Tensor
    cos: Tensor
    sin: Tensor


class _Layer(NamedTuple):
    block: Block
    table: Tensor
    keys: Tensor
    values: Tensor


def shelf_shape(sizes: NetworkConfig) -> ShelfShape:
    return ShelfShape(sizes.depth, sizes.heads, sizes.memory + 1, sizes.tokens, sizes.head_size)


def _shelve_and_ask(layer: _Layer, x: Tensor, batch: _Batch, dtype: torch.dtype) -> Tensor:
    """Put the frame in hand in the ring's spare place, and return its scaled queries."""
    q, k, v = layer.block.before_attention(x, layer.table[batch.conditions])
    turn = batch.cos, batch.sin
    shelve(layer.keys, batch.slots, batch.places, rotate(k, turn))
    shelve(layer.values, batch.slots, batch.places, v)
    return (rotate(q, turn) / math.sqrt(q.shape[-1])).to(dtype).transpose(1, 2).contiguous()


def _first_stretch(
    network: Network, layer: _Layer, noisy: Tensor, level: Tensor, batch: _Batch, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    x = network.enter(noisy, level)
    return x, _shelve_and_ask(layer, x, batch, dtype)


def _middle_stretch(
    before: _Layer, layer: _Layer, x: Tensor, attended: Tensor, batch: _Batch
) -> tuple[Tensor, Tensor]:
    x = before.block.after_attention(x, attended, before.table[batch.conditions])
    return x, _shelve_and_ask(layer, x, batch, attended.dtype)


def _last_stretch(
    network: Network,
    before: _Layer,
    out_table: Tensor,
    x: Tensor,
    attended: Tensor,
    noisy: Tensor,
    level: Tensor,
    batch: _Batch,
) -> Tensor:
    x = before.block.after_attention(x, attended, before.table[batch.conditions])
    return network.leave(x, out_table[batch.conditions], noisy, level)


def _to_bytes(frames: Tensor, config: PixelConfig) -> Tensor:
    """[B, S * S * 3 + 1]: pixels and a verdict, so that one transfer brings all to the host."""
    images = to_images(frames, config.network.patch)
    verdicts = frames.sum(dim=(1, 2)).isnan() * NOT_FINITE
    if ending := config.world.ending:
        missing = ending.mask(images).sum(dim=(1, 2)) < ending.pixels
        verdicts = torch.maximum(verdicts, missing * PLAYER_MISSING)
    return torch.cat([images.flatten(1), verdicts[:, None].to(torch.uint8)], dim=1)


class Stepper:
    """Give it orders, then draw, push, or draw and then push."""

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime, slots: int, noise: Tensor) -> None:
        config, sizes, device = checkpoint.config, checkpoint.config.network, runtime.device
        self._config, self._runtime = config, runtime
        self.folded = folded = FoldedNetwork(checkpoint.network, config, runtime)
        self.pool = ShelfPool(shelf_shape(sizes), slots, runtime.shelf_dtype, device)
        # Each slot's latest frame, from its draw until its push.
        self.frames = torch.zeros(slots, sizes.tokens, sizes.patch_values, device=device)
        self._noise = noise.to(device).unfold(0, self.frames[0].numel(), 1)
        self._orders = torch.zeros(slots, len(Order._fields), dtype=torch.int64, device=device)
        self._count = 0
        self._graphs = Graphs(device)
        blocks = list(
            zip(folded.network.blocks.all(), folded.block_tables, self.pool.blocks, strict=True)
        )
        self._layers = [
            [_Layer(block, tables[index], *shelves) for block, tables, shelves in blocks]
            for index in range(config.passes + 1)
        ]
        self._first = self._compiled(_first_stretch)
        self._middle = self._compiled(_middle_stretch)
        self._last = self._compiled(_last_stretch)
        self._to_bytes = self._compiled(_to_bytes)

    def order(self, orders: Sequence[Order]) -> None:
        self._count = len(orders)
        self._orders[: self._count].copy_(torch.tensor(orders), non_blocking=True)

    def draw(self) -> Tensor:
        """Bytes on the device, as `_to_bytes` lays them out. Leaves the shelves' past alone."""
        return self._graphs.run(("draw", self._count), self._draw)

    def push(self) -> None:
        self._graphs.run(("push", self._count), self._push)

    @torch.no_grad()
    def _draw(self) -> Tensor:
        batch, lengths, noise = self._read_orders("draw_noise")
        folded = self.folded

        def slope_at(noisy: Tensor, index: int) -> Tensor:
            x, q = self._run_to_last_attention(noisy, index, batch, lengths)
            last = self._layers[index][-1]
            attended = attend(
                q, last.keys, last.values, batch.slots, lengths, folded.score_bounds[-1]
            )
            self._any_batch_size(x, attended)
            table, level = folded.out_table[index], folded.levels[index]
            return self._last(folded.network, last, table, x, attended, noisy, level, batch)

        frames = denoise(noise, self._config.passes, slope_at)
        self.frames.index_copy_(0, batch.slots, frames)
        self._any_batch_size(frames)
        return self._to_bytes(frames, self._config)

    @torch.no_grad()
    def _push(self) -> None:
        batch, lengths, noise = self._read_orders("push_noise")
        noisy = mix(self.frames.index_select(0, batch.slots), noise, self._config.context_noise)
        self._run_to_last_attention(noisy, self._config.passes, batch, lengths)

    def _read_orders(self, noise_field: str) -> tuple[_Batch, Tensor, Tensor]:
        """The batch, how many tokens each session sees, and each session's noise."""
        sizes = self._config.network
        columns = self._orders[: self._count].unbind(1)
        slots, ages, conditions = (column.clone() for column in columns[:3])
        # Keys are turned once, by their absolute position, so their order in the ring is free.
        batch = _Batch(slots, ages % (sizes.memory + 1), conditions, *turn_for(ages, sizes))
        self._any_batch_size(*batch)
        lengths = (ages.clamp(max=sizes.memory) + 1) * sizes.tokens
        noise = self._noise.index_select(0, columns[Order._fields.index(noise_field)])
        return batch, lengths, noise.view(-1, *self.frames.shape[1:])

    def _run_to_last_attention(
        self, noisy: Tensor, index: int, batch: _Batch, lengths: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The residual stream and queries once the last block's k and v are shelved."""
        layers, folded = self._layers[index], self.folded
        self._any_batch_size(noisy)
        level = folded.levels[index]
        x, q = self._first(folded.network, layers[0], noisy, level, batch, self._runtime.dtype)
        for before, layer, bound in zip(layers, layers[1:], folded.score_bounds, strict=False):
            attended = attend(q, before.keys, before.values, batch.slots, lengths, bound)
            self._any_batch_size(x, attended)
            x, q = self._middle(before, layer, x, attended, batch)
        return x, q

    def _compiled(self, function: Function) -> Function:
        if not self._runtime.compile:
            return function
        return cast(Function, torch.compile(function, dynamic=False, fullgraph=True))

    def _any_batch_size(self, *tensors: Tensor) -> None:
        if self._runtime.compile:
            for tensor in tensors:
                torch._dynamo.maybe_mark_dynamic(tensor, 0)
