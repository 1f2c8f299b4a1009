"""Runs a TensorModel on its device, over a pool that holds every world's state."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from worldserve.model.author_code import seeded
from worldserve.model.interface import Image
from worldserve.model.tensor_model import Inputs, State, Step, TensorModel, as_bytes
from worldserve.model.tensor_shapes import check_reset, check_step
from worldserve.runtime.device import Runtime
from worldserve.runtime.noise import normal_table

MOST_CPU_SLOTS, MOST_GPU_SLOTS = 64, 128


class BatchRows(NamedTuple):
    """Each has a leading axis B."""

    slots: Tensor
    frames: Tensor  # drawn so far
    noise_streams: Tensor
    keys: Tensor
    mouse: Tensor


# A step, and one sum that is finite if all that has to be is.
Draw: TypeAlias = Callable[[BatchRows], tuple[Step, Tensor]]


class TensorRunner:
    def __init__(self, model: TensorModel, runtime: Runtime, slots: int | None) -> None:
        self.model, self.description = model, model.description
        dtype = runtime.dtype if model.mixed_precision else torch.float32
        self.runtime = runtime = replace(runtime, dtype=dtype)
        model.setup(runtime)
        state, _ = check_reset(self._reset(0, ()), self.description, None)
        self.state_bytes = sum(value.nbytes for value in state.values())
        most = MOST_GPU_SLOTS if runtime.on_gpu else MOST_CPU_SLOTS
        self.slots = runtime.fit_slots(max(1, self.state_bytes), slots, most)
        self.pool: State = {
            name: torch.zeros(self.slots, *value.shape, dtype=value.dtype, device=runtime.device)
            for name, value in sorted(state.items())
        }
        # A tensor that begins with infinities, such as a mask, may keep them.
        self._finite = [n for n, v in state.items() if v.is_floating_point() and v.isfinite().all()]
        self._noise = normal_table().to(runtime.device)
        self._zero = torch.zeros((), device=runtime.device)

    @torch.no_grad()
    def reset(self, slot: int, seed: int, images: tuple[Image, ...]) -> Image:
        state, frame = check_reset(self._reset(seed, images), self.description, self.pool)
        self._put(slot, state)
        return frame.cpu().numpy().copy()

    def draw(self, rows: BatchRows) -> tuple[Step, Tensor]:
        """It works on copies, so the pool is as it was until `store`, whatever the model does."""
        step = check_step(self.call_model(rows), self.description, self.pool, rows.slots.shape[0])
        sums = [value.sum() for value in self._must_be_finite(step)]
        return step, sum(sums[1:], sums[0]) if sums else self._zero

    def call_model(self, rows: BatchRows) -> Step:
        state = {name: stored.index_select(0, rows.slots) for name, stored in self.pool.items()}
        inputs = Inputs(rows.keys, rows.mouse, rows.frames, self._noise, rows.noise_streams)
        with self._on_device(), self._at_precision():
            return self.model.step(state, inputs)

    def store(self, slots: Tensor, state: State) -> None:
        for name, stored in self.pool.items():
            stored.index_copy_(0, slots, state[name])

    def is_finite(self, step: Step, row: int) -> bool:
        return all(value[row].isfinite().all() for value in self._must_be_finite(step))

    def copy(self, source: int, target: int) -> None:
        self._put(target, {name: stored[source] for name, stored in self.pool.items()})

    @property
    def layout(self) -> str:
        """What `read` and `write` take a state's bytes to be."""
        return ";".join(f"{n}:{v.dtype}:{list(v.shape[1:])}" for n, v in self.pool.items())

    def read(self, slot: int) -> Image:
        parts = [as_bytes(stored[slot]) for stored in self.pool.values()]
        return torch.cat(parts or [torch.empty(0, dtype=torch.uint8)]).cpu().numpy()

    @torch.no_grad()
    def write(self, slot: int, data: Image) -> None:
        state, sizes = {}, [stored[0].nbytes for stored in self.pool.values()]
        for (name, stored), part in zip(
            self.pool.items(), torch.tensor(data).split(sizes), strict=False
        ):
            # Cloned, as a wider type must begin at a multiple of its size.
            value = part.bool() if stored.dtype == torch.bool else part.clone().view(stored.dtype)
            state[name] = value.view(stored.shape[1:])
        self.model.check_state(state)
        self._put(slot, state)

    def _put(self, slot: int, state: State) -> None:
        for name, stored in self.pool.items():
            stored[slot] = state[name]

    @torch.no_grad()
    def _reset(self, seed: int, images: tuple[Image, ...]) -> object:
        given = {}
        if images:
            given["images"] = torch.stack(list(map(torch.tensor, images))).to(self.runtime.device)
        with seeded(seed), self._on_device(), self._at_precision():
            return self.model.reset(seed, **given)

    def _must_be_finite(self, step: Step) -> list[Tensor]:
        values = [step.state[name] for name in self._finite]
        return values if step.reward is None else [*values, step.reward]

    def _on_device(self) -> AbstractContextManager[object]:
        """So that code which was written on a CPU makes its new tensors on the GPU."""
        return self.runtime.device if self.runtime.on_gpu else nullcontext()

    def _at_precision(self) -> AbstractContextManager[object]:
        runtime = self.runtime
        if runtime.dtype == torch.float32:
            return nullcontext()
        # A CUDA graph would keep the address of a cached cast.
        return torch.autocast(runtime.device.type, runtime.dtype, cache_enabled=False)
