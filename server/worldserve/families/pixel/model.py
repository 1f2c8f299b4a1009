"""The pixel family behind the engine's interface."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from worldserve.families.pixel import check, runners, saves
from worldserve.families.pixel.baselines import frame_flops, plain_frame
from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.frames import to_tokens
from worldserve.families.pixel.noise import NoiseTable
from worldserve.families.pixel.runner import BatchRow, shelf_shape
from worldserve.families.pixel.segments import NOT_FINITE, PLAYER_MISSING
from worldserve.model.description import Description
from worldserve.model.interface import (
    Action,
    Diverged,
    Image,
    Picture,
    SlotModel,
    Snapshot,
    Start,
    StepResult,
)
from worldserve.runtime.device import Runtime
from worldserve.runtime.streams import HostBuffer, mark, once_done

log = logging.getLogger(__name__)


@dataclass
class _Session:
    seed: int
    recent: deque[tuple[Image, int]]  # the frames on the shelf, and the actions that made them
    index: int = 0
    age: int = 0  # frames pushed into this slot
    frames_without_player: int = 0
    ended: bool = False

    def picture(self) -> Picture:
        return Picture(self.recent[-1][0], self.index, self.ended)


class PixelModel(SlotModel):
    def __init__(
        self,
        checkpoint: Checkpoint,
        runtime: Runtime,
        slots: int | None = None,
        noise_table: NoiseTable | None = None,
    ) -> None:
        config, sizes = checkpoint.config, checkpoint.config.network
        self._checkpoint, self._sizes, self._runtime = checkpoint, sizes, runtime
        self.fingerprint = checkpoint.fingerprint
        self.description = Description(
            name=config.name,
            title=config.world.title,
            width=sizes.size,
            height=sizes.size,
            aspect=config.world.aspect,
            fps=config.world.fps,
            keys=config.world.keys,
            start_images=sizes.memory,
        )
        self._runtimes = runners.runtimes_to_try(runtime)
        largest = max(shelf_shape(sizes).bytes(each.shelf_dtype) for each in self._runtimes)
        self.slots = runtime.fit_slots(largest, slots)
        self.max_batch = min(self.slots, config.largest_batch(runtime.on_gpu))
        self.steps_to_fill = max(0, sizes.memory - checkpoint.start_frames.shape[1])
        self.step_flops = frame_flops(config)
        self._noise_table = noise_table or NoiseTable(sizes.tokens * sizes.patch_values)
        self._use(self._runtimes[0])
        self._worlds: dict[int, _Session] = {}
        self._on_host = HostBuffer()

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
        indices = enumerate(world.recent, start=world.index + 1 - len(frames))
        rows = [self._next_row(slot, index, action) for index, (_, action) in indices]
        for first in range(0, len(rows), self.max_batch):
            together = frames[first : first + self.max_batch]
            self.runner.frames[: len(together)] = together
            self.runner.set_rows(rows[first : first + self.max_batch])
            self.runner.push()
        return world.seed, world.picture()

    def step(
        self, slots: Sequence[int], actions: Sequence[Action]
    ) -> list[StepResult] | Callable[[], list[StepResult]]:
        numbers = [self._action_number(action) for action in actions]
        self.runner.set_rows(
            [
                self._next_row(slot, self._worlds[slot].index + 1, number)
                for slot, number in zip(slots, numbers, strict=True)
            ]
        )
        on_host = self._on_host.fetch(self.runner.draw())

        def record() -> list[StepResult]:
            return [
                self._record(self._worlds[slot], row, number)
                for slot, row, number in zip(slots, on_host.numpy(), numbers, strict=True)
            ]

        return once_done(mark(self._runtime.device), record)

    def commit(self) -> None:
        self.runner.push()

    def wait(self) -> None:
        self._runtime.wait()

    def fork(self, source: int, target: int) -> None:
        self.runner.pool.copy(source, target)
        world = self._worlds[source]
        self._worlds[target] = replace(world, recent=world.recent.copy())

    def save(self, slot: int) -> bytes:
        return self.snapshot(slot).exact()

    def snapshot(self, slot: int) -> Snapshot:
        world = self._worlds[slot]
        header = saves.Header(
            model=self.description.name,
            fingerprint=self.fingerprint,
            seed=world.seed,
            index=world.index,
            frames_without_player=world.frames_without_player,
            ended=world.ended,
            game=saves.Game.of(self._checkpoint.config.world),
        )
        save = saves.Save(header, list(world.recent))
        return Snapshot(save.to_bytes, save.compact)

    def close(self, slot: int) -> None:
        self._worlds.pop(slot, None)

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

    def _begin(self, start: Start) -> _Session:
        memory = self._sizes.memory
        if start.save is not None:
            save = saves.read_save(start.save, self._checkpoint)
            kept = save.header.model_dump(
                include={"seed", "index", "frames_without_player", "ended"}
            )
            return _Session(recent=deque(save.recent, memory), **kept)
        if start.images:
            made_by = map(self._action_number, start.image_actions)
            return _Session(
                start.seed, deque(((image, next(made_by, 0)) for image in start.images), memory)
            )
        frames, actions = self._checkpoint.start_frames, self._checkpoint.start_actions
        row = self._noise_table.draw(start.seed, 0).number % len(frames)
        recent = zip(frames[row].numpy(), actions[row].tolist(), strict=True)
        return _Session(start.seed, deque(recent, memory))

    def _action_number(self, action: Action) -> int:
        """The network takes one key at a time: the first of those that are down."""
        keys = enumerate(self.description.keys, start=1)
        return next((number for number, key in keys if key.name in action.keys), 0)

    def _next_row(self, slot: int, index: int, action: int) -> BatchRow:
        world = self._worlds[slot]
        noise = self._noise_table.draw(world.seed, index)
        condition = self.runner.folded.row(action, self._sizes.face(noise.number))
        world.age += 1
        return BatchRow(slot, world.age - 1, condition, noise.draw_noise, noise.push_noise)

    def _record(self, world: _Session, row: Image, action: int) -> StepResult:
        verdict, size = row[-1], self._sizes.size
        if verdict == NOT_FINITE:
            return Diverged()
        world.index += 1
        world.recent.append((row[:-1].reshape(size, size, 3).copy(), action))
        missing = verdict == PLAYER_MISSING
        world.frames_without_player = world.frames_without_player + 1 if missing else 0
        if ending := self._checkpoint.config.world.ending:
            world.ended |= world.frames_without_player >= ending.frames
        return [world.picture()]
