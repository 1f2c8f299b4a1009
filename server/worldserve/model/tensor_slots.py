"""A TensorModel behind the slot interface: its sessions, batches, failures and saves."""

import hashlib
import logging
import math
import random
import time
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from worldserve.errors import BadInputError
from worldserve.model import saves
from worldserve.model.global_randomness import watching_randomness
from worldserve.model.interface import (
    Action,
    Compact,
    Diverged,
    Failed,
    Picture,
    SlotModel,
    Snapshot,
    Start,
    StepResult,
    random_action,
)
from worldserve.model.tensor_compiling import accelerate
from worldserve.model.tensor_frames import TensorSession, record
from worldserve.model.tensor_model import State, Step, TensorModel
from worldserve.model.tensor_runner import BatchRows, Draw, TensorRunner
from worldserve.model.tensor_shapes import check_description
from worldserve.runtime.device import Runtime
from worldserve.runtime.noise import frame_stream, scramble
from worldserve.runtime.streams import HostBuffer, mark, once_done

LONGEST_BATCH_SECONDS = 0.25  # a larger batch would only make the warm-up, and players, wait

log = logging.getLogger(__name__)


class _Header(saves.Header):
    format_version: Literal[1, 2] = 2
    ended: bool
    info: dict[str, float] = Field(default_factory=dict)  # the latest frame's, since version 2


class TensorSlots(SlotModel):
    compact_frames = 1

    def __init__(self, model: TensorModel, runtime: Runtime, slots: int | None = None) -> None:
        check_description(model)
        weights = model.fingerprint()
        self.runner = runner = TensorRunner(model, runtime, slots)
        self.description, self.slots = runner.description, runner.slots
        self.max_batch, self.session_bytes = min(model.max_batch, self.slots), runner.state_bytes
        self._runtime = runner.runtime
        self._draw: Draw = runner.draw
        self.runs_on = str(replace(self._runtime, compile=runtime.compile and model.compile_step))
        identity = f"{weights};{runner.pool.layout}".encode()
        self.fingerprint = hashlib.sha256(identity).hexdigest()[:32]
        self._sessions: dict[int, TensorSession] = {}
        self._drawn: tuple[Tensor, State] | None = None  # slots and states, until `commit`
        self._frames_on_host = HostBuffer()
        self._copies_frames, self._is_warm, self._has_warned = True, False, False
        names = self.description.key_names
        self._key_bytes = lru_cache(1024)(lambda down: bytes(name in down for name in names))
        if not self.can_save:
            log.warning("%s: it gets no backups either", self._too_large)

    @torch.no_grad()
    def warm_up(self) -> float:
        for slot in range(self.max_batch):
            if slot < 2:
                self.open(slot, Start(seed=slot))
            else:  # a reset may be slow
                self.fork(slot % 2, slot)
        trial = partial(self._trial_rows, random.Random(0))
        with watching_randomness() as used:
            self.max_batch = self._affordable_batch(trial)
        if used:
            log.warning("forks and saves will not repeat, and step runs uncompiled: %s", *used)
        compiles = self._runtime.compile and self.runner.model.compile_step and not used
        fast = accelerate(self.runner, trial, self.max_batch) if compiles else None
        self.runs_on = str(replace(self._runtime, compile=bool(fast)))
        self._draw, error = fast or (self.runner.draw, 0.0)
        # From a GPU they come in pinned memory, which the next step writes over.
        self._copies_frames = self._runtime.on_gpu or self._reuses_frames(trial(1))
        self._sessions.clear()
        self._is_warm = True
        return error

    def open(self, slot: int, start: Start) -> tuple[int, Picture]:
        if start.save is None:
            image = self.runner.reset(slot, start.seed, start.images)
            session = TensorSession(start.seed, scramble(start.seed), Picture(image, 0))
        else:
            session = self._restore(slot, start.save)
        self._sessions[slot] = session
        return session.seed, session.latest

    def step(
        self, slots: Sequence[int], actions: Sequence[Action]
    ) -> list[StepResult] | Callable[[], list[StepResult]]:
        try:
            return self._step(self._draw, slots, actions)
        except Exception as error:
            if len(slots) == 1 and self._draw == self.runner.draw:
                return [Failed(self.contain(error))]
            self.wait()
            results = [self._step_alone(*pair) for pair in zip(slots, actions, strict=True)]
            if not any(isinstance(result, Failed) for result in results):
                self._failed_together(error)
            return results

    def commit(self) -> None:
        if self._drawn:
            drawn, self._drawn = self._drawn, None
            self.runner.pool.scatter(*drawn)

    def wait(self) -> None:
        self._runtime.wait()

    def fork(self, source: int, target: int) -> None:
        self.runner.pool.put(target, self.runner.pool.get(source))
        self._sessions[target] = replace(self._sessions[source])

    def save(self, slot: int) -> bytes:
        return self.snapshot(slot).exact()

    def snapshot(self, slot: int) -> Snapshot:
        if not self.can_save:
            raise BadInputError(self._too_large)
        session = self._sessions[slot]
        header = _Header(
            model=self.description.name,
            fingerprint=self.fingerprint,
            seed=session.seed,
            index=session.latest.index,
            ended=session.latest.ended,
            info={k: v for k, v in (session.latest.info or {}).items() if math.isfinite(v)},
        )
        state, image = {"state": self.runner.pool.to_bytes(slot)}, session.latest.image
        return Snapshot(
            lambda: saves.write(header, state | {"image": image}),
            # The picture is only shown, so the world still goes on exactly.
            lambda: Compact(saves.write(header, state), frames=[image]),
        )

    def close(self, slot: int) -> None:
        self._sessions.pop(slot, None)

    def memory_bytes(self) -> int:
        return self._runtime.held_bytes(self.slots * self.session_bytes)

    def baselines(self) -> Mapping[str, Callable[[], object]]:
        """Needs a world in slot 0."""
        runner, rows = self.runner, self._rows([0], [Action()])

        @torch.no_grad()
        def plain() -> Tensor:
            return runner.draw(rows)[0].frames.cpu()

        return runner.model.baselines() or {"plain": plain}

    @cached_property
    def step_flops(self) -> float:  # type: ignore[override]
        """Needs a world in slot 0."""
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            self.runner.draw(self._rows([0], [Action()]))
        return float(counter.get_total_flops())

    @property
    def can_save(self) -> bool:
        return self._save_bytes <= saves.MAX_SAVE_BYTES

    @property
    def _save_bytes(self) -> int:
        image = self.description.width * self.description.height * 3
        return self.session_bytes + image + saves.MAX_LAYOUT_BYTES

    @property
    def _too_large(self) -> str:
        return (
            f"this world cannot be saved, as its state and frame take {self._save_bytes:,} bytes "
            f"and a save may take {saves.MAX_SAVE_BYTES:,}"
        )

    def _restore(self, slot: int, blob: bytes) -> TensorSession:
        description = self.description
        header, arrays = saves.read(blob, _Header, description.name, self.fingerprint)
        if "frames" in arrays and arrays["frames"].shape[:1] == (1,):  # the client's own copy
            arrays["image"] = arrays.pop("frames")[0]
        if {name: (array.dtype.name, array.shape) for name, array in arrays.items()} != {
            "state": ("uint8", (self.session_bytes,)),
            "image": ("uint8", (description.height, description.width, 3)),
        }:
            raise BadInputError("the save's state or frame does not fit this model")
        self.runner.model.check_state(state := self.runner.pool.from_bytes(arrays["state"]))
        self.runner.pool.put(slot, state)
        latest = Picture(arrays["image"], header.index, header.ended, info=header.info or None)
        return TensorSession(header.seed, scramble(header.seed), latest)

    def _failed_together(self, error: Exception) -> None:
        """Each world worked alone and uncompiled, so play goes on; but it must not go unseen."""
        if not self._is_warm:
            raise error
        if not self._has_warned:
            log.warning("a batch failed, but each of its worlds worked alone", exc_info=error)
        self._has_warned = True

    def _step_alone(self, slot: int, action: Action) -> StepResult:
        """Uncompiled, so that a traceback shows the author's own lines."""
        try:
            drawn = self._step(self.runner.draw, [slot], [action])
            self.commit()
            return (drawn() if callable(drawn) else drawn)[0]
        except Exception as error:
            return Failed(self.contain(error))

    @torch.no_grad()
    def _step(
        self, draw: Draw, slots: Sequence[int], actions: Sequence[Action]
    ) -> list[StepResult] | Callable[[], list[StepResult]]:
        rows = self._rows(slots, actions)
        step, total = draw(rows)
        self._drawn = rows.slots, step.state
        if not self._runtime.on_gpu:
            return self._record(slots, step, total)
        fetch = partial(Tensor.to, device="cpu", non_blocking=True)
        reward, ended = (
            None if each is None else fetch(each) for each in (step.reward, step.ended)
        )
        info = {name: fetch(value) for name, value in (step.info or {}).items()}
        frames = self._frames_on_host.fetch(step.frames)
        on_host, total = Step(step.state, frames, reward, ended, info), fetch(total)
        return once_done(mark(self._runtime.device), lambda: self._record(slots, on_host, total))

    def _rows(self, slots: Sequence[int], actions: Sequence[Action]) -> BatchRows:
        counters, keys = array("q"), bytearray()
        for slot, action in zip(slots, actions, strict=True):
            session = self._sessions[slot]
            counters.append(index := session.latest.index)
            counters.append(frame_stream(session.noise_key, index))
            keys += self._key_bytes(action.keys)
        mouse = np.zeros((size := len(slots), 2), np.float32)
        if self.description.takes_mouse:
            mouse.flat[:] = [axis for action in actions for axis in action.mouse]
        axes = np.zeros((size, len(self.description.axes)), np.float32)
        for column, axis in enumerate(self.description.axes):
            axes[:, column] = [axis.clip(action.axes.get(axis.name, 0.0)) for action in actions]
        rows = BatchRows(
            torch.from_numpy(np.array(slots, np.int64)),
            torch.from_numpy(np.ndarray((size, 2), np.int64, counters)),
            torch.from_numpy(np.ndarray((size, len(self.description.keys)), np.bool_, keys)),
            torch.from_numpy(mouse),
            torch.from_numpy(axes),
        )
        if self._runtime.on_gpu:
            return BatchRows(*(row.to(self._runtime.device, non_blocking=True) for row in rows))
        return rows

    def _record(self, slots: Sequence[int], step: Step, total: Tensor) -> list[StepResult]:
        if self._copies_frames:
            step.frames = step.frames.clone()
        sessions = [self._sessions[slot] for slot in slots]
        drawn = record(sessions, step, self.description.frames_per_step)
        if math.isfinite(total.item()):
            return [*drawn]
        broken = (self.runner.not_finite(step, row) for row in range(len(slots)))
        return [
            Diverged(where) if where else each for where, each in zip(broken, drawn, strict=True)
        ]

    def _reuses_frames(self, rows: BatchRows) -> bool:
        """Whether the model draws into a buffer of its own, which its next step would overwrite."""
        frames = [self._draw(rows)[0].frames for _ in range(3)]
        return len({each.untyped_storage().data_ptr() for each in frames}) < len(frames)

    def _trial_rows(self, rng: random.Random, size: int) -> BatchRows:
        actions = [random_action(self.description, rng) for _ in range(size)]
        return self._rows(rng.sample(range(self.max_batch), size), actions)

    def _affordable_batch(self, trial: Callable[[int], BatchRows]) -> int:
        def seconds(size: int) -> float:
            began = time.perf_counter()
            self.runner.draw(trial(size))
            self.wait()
            return time.perf_counter() - began

        size = 1  # a size's first step also loads kernels, so it gets a second try
        while size < self.max_batch and any(
            seconds(size) <= LONGEST_BATCH_SECONDS / 2 for _ in range(2)
        ):
            size = min(2 * size, self.max_batch)
        return size
