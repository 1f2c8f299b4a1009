"""The fast path on a CPU: each session of a batch runs by itself, on ONNX Runtime.

One frame has tokens enough to fill a core. So batching would gain nothing, and no session's
8-bit scales can depend on another's.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.config import NetworkConfig
from worldserve.families.pixel.folded import FoldedNetwork
from worldserve.families.pixel.network import rope_for
from worldserve.families.pixel.onnx_graphs import HEAD_NAMES, Graphs, plain_linear, shelf_names
from worldserve.families.pixel.runner import BatchRow, shelf_shape
from worldserve.runtime.device import Runtime
from worldserve.runtime.onnx.program import Arrays, Call, Program
from worldserve.runtime.onnx.threads import Threads
from worldserve.runtime.pool import ShelfPool

_ROPE_FRAMES = 256


class OnnxRunner:
    """It is used as `ModelRunner` is."""

    def __init__(
        self, checkpoint: Checkpoint, int8: bool, slots: int, max_batch: int, noise: Tensor
    ) -> None:
        config, sizes, cpu = checkpoint.config, checkpoint.config.network, torch.device("cpu")
        self._config, self._sizes = config, sizes
        self.folded = FoldedNetwork(checkpoint.cached_network, config, Runtime(cpu), plain_linear)
        self.pool = ShelfPool(shelf_shape(sizes), slots, torch.float32, cpu)
        self.frames = torch.zeros(max_batch, sizes.tokens, sizes.patch_values)
        self._frames, self._noise = self.frames.numpy(), noise.numpy()
        self.controls = torch.zeros(max_batch, sizes.controls)
        self.readings = torch.zeros(max_batch, sizes.readings)
        self._controls, self._readings = self.controls.numpy(), self.readings.numpy()
        self._bytes = np.zeros((max_batch, 3 * sizes.size**2 + 1), np.uint8)
        # By row and pass. An array that a call is given again need not be bound again.
        self._outputs = [self._outputs_of(number) for number in range(max_batch)]
        # Nothing else looks inside a slot, so here it is laid out by token: [slot, tokens, H * d].
        halves = (
            half.view(slots, -1, sizes.width).numpy()
            for block in self.pool.blocks
            for half in block
        )
        self._shelves = dict(zip(shelf_names(config), halves, strict=True))
        self._rope_from = lru_cache(2 * slots)(partial(_rope_from, sizes))

        graphs = Graphs(self.folded, config)
        self._conditions = len(self.folded.out_table[0])
        self._levels = [level[None].numpy() for level in self.folded.levels[:-1]]
        self._first_heads = [
            dict(zip(HEAD_NAMES, heads.numpy(), strict=True))
            for heads in (() if graphs.first_heads is None else graphs.first_heads)
        ]
        self._threads = Threads(torch.get_num_threads())
        self._pass = Program(graphs.denoising_pass(int8), self._threads.count)
        self._push = Program(graphs.push(int8), self._threads.count)
        self._calls: dict[tuple[Program, bool, int, int], Call] = {}
        self.set_rows([BatchRow(0, sizes.memory, 0, 0, 0)])
        self._threads.measure(partial(self._push_row, 0))

    def set_rows(self, rows: Sequence[BatchRow]) -> None:
        self._rows = rows

    def draw(self) -> Tensor:
        self._threads.run(self._draw_row, len(self._rows))
        return torch.from_numpy(self._bytes[: len(self._rows)])

    def push(self) -> None:
        in_order = len({row.slot for row in self._rows}) < len(self._rows)
        self._threads.run(self._push_row, len(self._rows), in_order)

    def _outputs_of(self, number: int) -> list[Arrays]:
        drawn = {"frames": self._frames[number, None], "bytes": self._bytes[number, None]}
        if self._sizes.outputs:
            drawn["readings"] = self._readings[number]
        passes = range(self._config.passes)
        return [drawn | {"denoised": np.empty_like(self._frames[0])} for _ in passes]

    def _draw_row(self, number: int, all_threads: bool) -> None:
        noisy = self._noise_at(self._rows[number].draw_noise)
        heads = self._first_heads[self._rows[number].condition] if self._first_heads else {}
        for index, outputs in enumerate(self._outputs[number]):
            inputs = heads | {"noisy": noisy, "level": self._levels[index]}
            self._run(self._pass, all_threads, number, index, inputs, outputs)
            noisy = outputs["denoised"]

    def _push_row(self, number: int, all_threads: bool) -> None:
        noise = self._noise_at(self._rows[number].push_noise)
        inputs = {"frame": self._frames[number], "noise": noise}
        self._run(self._push, all_threads, number, 0, inputs, {})

    def _noise_at(self, offset: int) -> NDArray[Any]:
        frame = self._frames[0]
        return self._noise[offset : offset + frame.size].reshape(frame.shape)

    def _run(
        self,
        program: Program,
        all_threads: bool,
        number: int,
        pass_index: int,
        inputs: Arrays,
        outputs: Arrays,
    ) -> None:
        row, sizes = self._rows[number], self._sizes
        cos, sin = self._rope_from(row.age - row.age % _ROPE_FRAMES)[row.age % _ROPE_FRAMES]
        inputs = {
            **inputs,
            "cos": cos,
            "sin": sin,
            "first_token": np.array([row.age % (sizes.memory + 1) * sizes.tokens]),
        }
        if sizes.controls:
            inputs["controls"] = self._controls[number]
        places = min(row.age, sizes.memory) + 1
        key = program, all_threads, row.slot, places
        if not (call := self._calls.get(key)):
            seen = {
                n: pool[row.slot, None, : places * sizes.tokens]
                for n, pool in self._shelves.items()
            }
            call = program.bind(all_threads, seen, {f"new_{n}": a for n, a in seen.items()})
            if places > sizes.memory:
                self._calls[key] = call
        call(inputs, outputs, pass_index * self._conditions + row.condition)


def _rope_from(sizes: NetworkConfig, first_age: int) -> NDArray[Any]:
    """[frames, 2, d / 2]. Working it out for each frame would take a fiftieth of a small step."""
    rotation = rope_for(torch.arange(first_age, first_age + _ROPE_FRAMES), sizes)
    return torch.cat(rotation, dim=2)[:, 0].numpy()
