"""A pixel network with a KV cache, behind the engine's interface."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from worldserve.families.pixel import check, runners
from worldserve.families.pixel.baselines import frame_flops, plain_frame
from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.frames import to_tokens
from worldserve.families.pixel.noise import NoiseTable
from worldserve.families.pixel.runner import BatchRow, shelf_shape
from worldserve.families.pixel.sessions import Move, PixelSessions
from worldserve.model.interface import Action, Picture, Start, StepResult
from worldserve.runtime.device import Runtime
from worldserve.runtime.streams import HostBuffer, mark, once_done

log = logging.getLogger(__name__)


class PixelModel(PixelSessions):
    def __init__(
        self,
        checkpoint: Checkpoint,
        runtime: Runtime,
        slots: int | None = None,
        noise_table: NoiseTable | None = None,
    ) -> None:
        config, sizes = checkpoint.config, checkpoint.config.network
        super().__init__(checkpoint, runtime, noise_table)
        self._runtimes = runners.runtimes_to_try(runtime, config)
        largest = max(shelf_shape(sizes).bytes(each.shelf_dtype) for each in self._runtimes)
        self.slots = runtime.fit_slots(largest, slots)
        self.max_batch = min(self.slots, config.largest_batch(runtime.on_gpu))
        self.steps_to_fill = max(0, sizes.memory - checkpoint.start_frames.shape[1])
        self.step_flops = frame_flops(config)
        self._use(self._runtimes[0])
        self._on_host, self._read_on_host = HostBuffer(), HostBuffer()

    def _use(self, runtime: Runtime) -> None:
        self.runs_on = runners.describe(runtime)
        self.compact_frames = self.description.start_images
        self.session_bytes = shelf_shape(self._sizes).bytes(runtime.shelf_dtype)
        self.runner = runners.make_runner(
            self._checkpoint, runtime, self.slots, self.max_batch, self._noise_table.noise
        )

    def warm_up(self) -> float:
        runtime = self._runtimes[0]
        # ONNX Runtime's graphs are the same at any batch size.
        batch = min(self.max_batch, 3) if runtime.onnx else self.max_batch
        error = check.fast_path_error(self.runner, self._checkpoint, self._noise_table, batch)
        if not error <= check.tolerance(runtime) and len(self._runtimes) > 1:
            del self._runtimes[0], self.runner
            self._use(self._runtimes[0])
            log.warning("int8 is off the reference by %.3g: using %s", error, self.runs_on)
            return self.warm_up()
        runtime.require_close(error, check.tolerance(runtime))
        return error

    def open(self, slot: int, start: Start) -> tuple[int, Picture]:
        world = self._worlds[slot] = self._begin(start)
        images = torch.from_numpy(np.stack([image for image, _ in world.recent]))
        frames = to_tokens(images.to(self._runtime.device), self._sizes.patch)
        moves = [move for _, move in world.recent]
        for first in range(0, len(moves), self.max_batch):
            together = frames[first : first + self.max_batch]
            self.runner.frames[: len(together)] = together
            oldest = world.index + 1 - len(moves) + first
            rows = [(slot, oldest + number) for number in range(len(together))]
            self._set_rows(rows, moves[first : first + self.max_batch])
            self.runner.push()
        return world.seed, world.picture()

    def step(
        self, slots: Sequence[int], actions: Sequence[Action]
    ) -> list[StepResult] | Callable[[], list[StepResult]]:
        moves = [self._move(action) for action in actions]
        self._set_rows([(slot, self._worlds[slot].index + 1) for slot in slots], moves)
        on_host = self._on_host.fetch(self.runner.draw())
        readings = self._read_on_host.fetch(self.runner.readings)

        def record() -> list[StepResult]:
            worlds = (self._worlds[slot] for slot in slots)
            return list(map(self._record, worlds, on_host.numpy(), readings.numpy(), moves))

        return once_done(mark(self._runtime.device), record)

    def commit(self) -> None:
        self.runner.push()

    def fork(self, source: int, target: int) -> None:
        self.runner.pool.copy(source, target)
        super().fork(source, target)

    def memory_bytes(self) -> int:
        return self._runtime.held_bytes(self.runner.pool.bytes + self.runner.frames.nbytes)

    def baselines(self) -> dict[str, Callable[[], None]]:
        runtime = self._runtime
        build = partial(plain_frame, self._checkpoint, runtime.device, compile=runtime.compile)
        plain = build(runtime.dtype if runtime.on_gpu else torch.float32, tuned=False)
        return {"plain": plain, "compiled": build(runtime.dtype, tuned=True)}

    def peers(self, batch: int) -> dict[str, Callable[[], object]]:
        if self._runtime.on_gpu:
            return {}
        from worldserve.families.pixel.stock_onnx import stock_steps

        return stock_steps(self._checkpoint, batch)

    def _set_rows(self, frames: Sequence[tuple[int, int]], moves: Sequence[Move]) -> None:
        """For each frame's slot and index, and what makes it."""
        actions = [move.action for move in moves]
        if self._sizes.controls:
            numbers, controls = self._encode(moves)
            actions = numbers.tolist()
            self.runner.controls[: len(moves)].copy_(torch.from_numpy(controls), non_blocking=True)
        rows = []
        for (slot, index), action in zip(frames, actions, strict=True):
            world = self._worlds[slot]
            noise = self._noise_table.draw(world.seed, index)
            condition = self.runner.folded.row(action, self._sizes.face(noise.number))
            rows.append(BatchRow(slot, world.age, condition, noise.draw_noise, noise.push_noise))
            world.age += 1
        self.runner.set_rows(rows)
