"""Runs a TensorModel on its device, over a pool that holds every world's state."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from worldserve.model.author_code import seeded
from worldserve.model.interface import Image
from worldserve.model.tensor_model import Inputs, State, Step, TensorModel
from worldserve.model.tensor_shapes import check_reset, check_step
from worldserve.runtime.device import Runtime
from worldserve.runtime.noise import normal_table
from worldserve.runtime.state_pool import StatePool


class BatchRows(NamedTuple):
    """Each has a leading axis B."""

    slots: Tensor
    counters: Tensor  # [B, 2]: frames drawn so far, and this frame's noise stream
    keys: Tensor
    mouse: Tensor
    axes: Tensor


# A step, and one sum that is finite if all that has to be is.
Draw: TypeAlias = Callable[[BatchRows], tuple[Step, Tensor]]
Compute: TypeAlias = Callable[[State, BatchRows], tuple[Step, Tensor]]


class TensorRunner:
    def __init__(self, model: TensorModel, runtime: Runtime, slots: int | None) -> None:
        self.model, self.description = model, model.description
        dtype = runtime.dtype if model.mixed_precision else torch.float32
        self.runtime = runtime = replace(runtime, dtype=dtype)
        # So that code which was written on a CPU makes its new tensors on the GPU.
        self._on_device = runtime.device if runtime.on_gpu else nullcontext()
        model.setup(runtime)
        state, _ = check_reset(self._reset(0, ()), self.description, None)
        self.state_bytes = sum(value.nbytes for value in state.values())
        self.slots = runtime.fit_slots(max(1, self.state_bytes), slots)
        self.pool = StatePool(state, self.slots, runtime.device)
        # A tensor that begins with infinities, such as a mask, may keep them.
        self._finite = [n for n, v in state.items() if v.is_floating_point() and v.isfinite().all()]
        self._noise = normal_table().to(runtime.device)
        self._zero = torch.zeros((), device=runtime.device)

    def reset(self, slot: int, seed: int, images: tuple[Image, ...]) -> Image:
        state, frame = check_reset(self._reset(seed, images), self.description, self.pool.tensors)
        self.pool.put(slot, state)
        return frame.numpy(force=True).copy()

    def draw(self, rows: BatchRows, compute: Compute | None = None) -> tuple[Step, Tensor]:
        """It works on copies, so the pool is as it was, whatever the model does."""
        with self._on_device:
            return (compute or self.compute)(self.pool.gather(rows.slots), rows)

    def compute(self, state: State, rows: BatchRows) -> tuple[Step, Tensor]:
        """All of a draw that is worth compiling."""
        inputs = Inputs(rows.keys, rows.mouse, rows.axes, rows.counters, self._noise)
        with self._at_precision():
            step = self.model.step(state, inputs)
        step = check_step(step, self.description, self.pool.tensors, rows.slots.shape[0])
        sums = [value.sum() for value in self._must_be_finite(step)]
        return step, sum(sums[1:], sums[0]) if sums else self._zero

    def not_finite(self, step: Step, row: int) -> str:
        """What is not, in words; empty if all is."""
        watched = self._must_be_finite(step)
        names = [*(f"state[{name!r}]" for name in self._finite), "the reward"]
        return " and ".join(
            name
            for name, value in zip(names, watched, strict=False)
            if not value[row].isfinite().all()
        )

    @torch.no_grad()
    def _reset(self, seed: int, images: tuple[Image, ...]) -> object:
        given = {}
        if images:
            given["images"] = torch.stack(list(map(torch.tensor, images))).to(self.runtime.device)
        with seeded(seed), self._on_device, self._at_precision():
            return self.model.reset(seed, **given)

    def _must_be_finite(self, step: Step) -> list[Tensor]:
        values = [step.state[name] for name in self._finite]
        return values if step.reward is None else [*values, step.reward]

    def _at_precision(self) -> AbstractContextManager[object]:
        runtime = self.runtime
        if runtime.dtype == torch.float32:
            return nullcontext()
        # A CUDA graph would keep the address of a cached cast.
        return torch.autocast(runtime.device.type, runtime.dtype, cache_enabled=False)
