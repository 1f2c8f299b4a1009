"""The fast path: draws and pushes a batch of sessions of any ages, on a CPU or a GPU."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from worldserve.families.pixel import segments
from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.config import NetworkConfig
from worldserve.families.pixel.folded import FoldedNetwork
from worldserve.families.pixel.frames import mix
from worldserve.families.pixel.network import denoise, rope_for
from worldserve.families.pixel.segments import BatchTensors, Layer
from worldserve.runtime.attention import attend
from worldserve.runtime.compiling import any_length, compiled
from worldserve.runtime.device import Runtime, runs_triton
from worldserve.runtime.graphs import Graphs
from worldserve.runtime.pool import ShelfPool, ShelfShape


class BatchRow(NamedTuple):
    """One row of a batch."""

    slot: int
    age: int  # frames pushed so far, which is this frame's position
    condition: int  # a row of the folded tables
    draw_noise: int  # offsets into the noise table
    push_noise: int


def shelf_shape(sizes: NetworkConfig) -> ShelfShape:
    return ShelfShape(sizes.depth, sizes.heads, sizes.memory + 1, sizes.tokens, sizes.head_size)


class ModelRunner:
    """Give it rows and `controls`, then draw and push; or fill `frames` yourself, and push.

    Until a ring wraps, one push may hold successive frames of one slot: each block shelves all
    rows before any attends, and a row sees no further than its own age.
    """

    def __init__(
        self, checkpoint: Checkpoint, runtime: Runtime, slots: int, max_batch: int, noise: Tensor
    ) -> None:
        config, sizes, device = checkpoint.config, checkpoint.config.network, runtime.device
        self._config, self._runtime = config, runtime
        self.folded = folded = FoldedNetwork(checkpoint.cached_network, config, runtime)
        self.pool = ShelfPool(shelf_shape(sizes), slots, runtime.shelf_dtype, device)
        self.frames = torch.zeros(max_batch, sizes.tokens, sizes.patch_values, device=device)
        self.controls = torch.zeros(max_batch, sizes.controls, device=device)
        self.readings = torch.zeros(max_batch, sizes.readings, device=device)
        self._noise = noise.to(device).unfold(0, self.frames[0].numel(), 1)
        self._rows = torch.zeros(max_batch, len(BatchRow._fields), dtype=torch.int64, device=device)
        self._count = 0
        self._any_length = partial(any_length, runtime)
        self._graphs = Graphs(device)
        blocks = list(
            zip(folded.network.blocks.all(), folded.block_tables, self.pool.blocks, strict=True)
        )
        self._layers = [
            [
                Layer(block, tables[index], *shelves, runs_triton(device))
                for block, tables, shelves in blocks
            ]
            for index in range(config.passes + 1)
        ]
        self._any_length(*(half for shelves in self.pool.blocks for half in shelves))
        self._first = compiled(segments.first, runtime)
        self._middle = compiled(segments.middle, runtime)
        self._last = compiled(segments.last, runtime)
        self._to_bytes = compiled(segments.to_bytes, runtime)

    def set_rows(self, rows: Sequence[BatchRow]) -> None:
        self._count = len(rows)
        self._rows[: self._count].copy_(torch.tensor(rows), non_blocking=True)

    def draw(self) -> Tensor:
        """Fills `frames` and `readings`, and returns `segments.to_bytes`. The past is kept."""
        return self._graphs.run(("draw", self._count), self._draw)

    def push(self) -> None:
        self._graphs.run(("push", self._count), self._push)

    @torch.no_grad()
    def _draw(self) -> Tensor:
        batch, lengths, noise = self._read_rows("draw_noise")
        folded = self.folded

        def slope_at(noisy: Tensor, index: int) -> Tensor:
            x, q = self._run_to_last_attention(noisy, index, batch, lengths)
            last = self._layers[index][-1]
            attended = attend(
                q, last.keys, last.values, batch.slots, lengths, folded.score_bounds[-1]
            )
            self._any_length(x, attended)
            table, level = folded.out_table[index], folded.levels[index]
            slope, readings = self._last(
                folded.network, last, table, x, attended, noisy, level, batch
            )
            self.readings[: self._count] = readings
            return slope

        frames = denoise(noise, self._config.passes, slope_at)
        self.frames[: self._count] = frames
        self._any_length(frames)
        return self._to_bytes(frames, self._config)

    @torch.no_grad()
    def _push(self) -> None:
        batch, lengths, noise = self._read_rows("push_noise")
        noisy = mix(self.frames[: self._count], noise, self._config.context_noise)
        self._run_to_last_attention(noisy, self._config.passes, batch, lengths)

    def _read_rows(self, noise_field: str) -> tuple[BatchTensors, Tensor, Tensor]:
        """The batch, how many tokens each row sees, and each row's noise."""
        sizes = self._config.network
        columns = self._rows[: self._count].unbind(1)
        slots, ages, conditions = (column.clone() for column in columns[:3])
        # Keys are turned once, by their absolute position, so their order in the ring is free.
        batch = BatchTensors(slots, ages % (sizes.memory + 1), conditions, *rope_for(ages, sizes))
        self._any_length(*batch)
        lengths = (ages.clamp(max=sizes.memory) + 1) * sizes.tokens
        noise = self._noise.index_select(0, columns[BatchRow._fields.index(noise_field)])
        return batch, lengths, noise.view(-1, *self.frames.shape[1:])

    def _run_to_last_attention(
        self, noisy: Tensor, index: int, batch: BatchTensors, lengths: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The residual stream and queries once the last block's k and v are shelved."""
        layers, folded = self._layers[index], self.folded
        controls = self.controls[: self._count].clone()
        self._any_length(noisy, controls)
        x, asked = self._first(
            folded.network, layers[0], noisy, folded.levels[index], controls, batch
        )
        for before, layer, bound in zip(layers, layers[1:], folded.score_bounds, strict=False):
            q = _queries(before, asked, batch)
            attended = attend(q, before.keys, before.values, batch.slots, lengths, bound)
            self._any_length(x, attended)
            x, asked = self._middle(before, layer, x, attended, batch)
        return x, _queries(layers[-1], asked, batch)


def _queries(layer: Layer, asked: Tensor, batch: BatchTensors) -> Tensor:
    """Finishes with Triton what a segment has already done without it."""
    if not layer.by_kernel:
        return asked
    from worldserve.families.pixel.shelve_kernel import shelve_and_ask

    places, rotation = (batch.slots, batch.places), (batch.cos, batch.sin)
    return shelve_and_ask(layer.block, asked, layer.keys, layer.values, *places, rotation)
