"""flappy-base on an H100, as the host sees it, for load tests on a machine that has no GPU.

Work is queued on a device that takes the times in docs/performance.md. Frames are noise, as random
weights draw it, and saves are the pixel family's own.
"""

import ctypes
import math
import time
import zlib
from collections import deque

import numpy as np

from worldserve import Description, Picture, SlotModel
from worldserve.model.interface import Snapshot

BATCHES = (1, 2, 4, 8, 16, 32)
FRAMES_A_SECOND = (393, 623, 894, 1174, 1247, 1285)
DRAW_SECONDS = (0.00188, 0.00236, 0.00327, 0.00493, 0.00910, 0.0176)
# The torch calls of a step and of a commit. Each lets go of the interpreter lock.
STEP_CALLS, COMMIT_CALLS = 7, 1
_RELEASES_THE_LOCK = bytes(8 << 10)  # zlib does so from 5 kB up


def step_seconds(batch):
    return float(np.interp(batch, BATCHES, np.divide(BATCHES, FRAMES_A_SECOND)))


def draw_seconds(batch):
    return float(np.interp(batch, BATCHES, DRAW_SECONDS))


class H100StandIn(SlotModel):
    def __init__(self, slots, stall_seconds=0.0, stall_every=math.inf):
        """A stall keeps the interpreter lock, so it stops the service as well as the steps."""
        from worldserve.families.pixel import saves
        from worldserve.families.pixel.config import PRESETS

        config = PRESETS["flappy-base"]
        self._saves, self._config, size = saves, config, config.network.size
        self.slots, self.max_batch = slots, min(slots, BATCHES[-1])
        self.description = Description(
            name="h100-stand-in", title="Noise", width=size, height=size,
            fps=config.world.fps, keys=config.world.keys,
        )  # fmt: skip
        self.compact_frames = config.network.memory
        self._times = {n: (draw_seconds(n), step_seconds(n)) for n in range(1, BATCHES[-1] + 1)}
        self._rng, self._shape = np.random.default_rng(0), (size, size, 3)
        normal = self._rng.standard_normal(4 << 20, np.float32)
        self._noise = (128 + 128 * normal).clip(0, 255).astype(np.uint8)
        self._worlds, self._free_at, self._batch = {}, 0.0, 0
        self._stall_seconds, self._stall_every = stall_seconds, stall_every
        self._stall_at = time.monotonic() + stall_every

    def open(self, slot, start):
        memory = self._config.network.memory
        recent = deque(((self._frame(), 0) for _ in range(memory)), memory)
        self._worlds[slot] = {"seed": start.seed, "index": 0, "recent": recent}
        self._queue(step_seconds(1) - draw_seconds(1), STEP_CALLS)
        return start.seed, Picture(recent[-1][0], 0)

    def step(self, slots, actions):
        if time.monotonic() >= self._stall_at:
            self._stall_at += self._stall_every
            ctypes.PyDLL(None).usleep(int(self._stall_seconds * 1e6))
        self._batch = len(slots)
        drawn_at = self._queue(self._times[self._batch][0], STEP_CALLS)

        def record():
            time.sleep(max(0, drawn_at - time.monotonic()))
            return [self._record(self._worlds[slot]) for slot in slots]

        return record

    def commit(self):
        draw, whole = self._times[self._batch]
        self._queue(whole - draw, COMMIT_CALLS)

    def wait(self):
        time.sleep(max(0, self._free_at - time.monotonic()))

    def save(self, slot):
        return self.snapshot(slot).exact()

    def snapshot(self, slot):
        world = self._worlds[slot]
        header = self._saves.Header(
            model=self.description.name, fingerprint="", seed=world["seed"], index=world["index"],
            frames_without_player=0, ended=False, game=self._saves.Game.of(self._config.world),
        )  # fmt: skip
        save = self._saves.Save(header, list(world["recent"]))
        return Snapshot(save.to_bytes, save.compact)

    def close(self, slot):
        self._worlds.pop(slot, None)

    def _queue(self, seconds, calls):
        """Returns when the device will have done it."""
        for _ in range(calls):
            zlib.crc32(_RELEASES_THE_LOCK)
        self._free_at = max(self._free_at, time.monotonic()) + seconds
        return self._free_at

    def _frame(self):
        """Unlike any other, so that no backup can leave it out."""
        size = math.prod(self._shape)
        at, salt = divmod(int(self._rng.integers(16 * (len(self._noise) - size))), 16)
        return (self._noise[at : at + size] ^ salt).reshape(self._shape)

    def _record(self, world):
        world["index"] += 1
        world["recent"].append((image := self._frame(), 0))
        return [Picture(image, world["index"])]
