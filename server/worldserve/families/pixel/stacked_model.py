"""A stacked network behind the engine's interface. It keeps nothing of a world on the device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.outputs import state_of
from worldserve.families.pixel.segments import with_verdicts
from worldserve.families.pixel.sessions import Move, PixelSessions, Session
from worldserve.families.pixel.stacked import LONGEST_WAIT, Past, StackedNetwork, stacked_flops
from worldserve.model.interface import Action, Picture, Start, StepResult
from worldserve.runtime.device import Runtime


class StackedModel(PixelSessions):
    """It runs as it was trained, in fp32 and uncompiled, so there is no fast path to check."""

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime, slots: int | None = None) -> None:
        super().__init__(checkpoint, runtime)
        sizes = self._sizes
        self._network = StackedNetwork(sizes).requires_grad_(False).to(runtime.device)
        self._network.load_state_dict(checkpoint.network.state_dict())
        self.session_bytes = 3 * sizes.memory * sizes.size**2
        self.slots = runtime.fit_slots(self.session_bytes, slots)
        self.max_batch = min(self.slots, checkpoint.config.largest_batch(runtime.on_gpu))
        self.step_flops = stacked_flops(sizes)
        self.runs_on = str(Runtime(runtime.device))

    def warm_up(self) -> float:
        self._draw([self._begin(Start())], [self._move(Action())])
        return 0.0

    def open(self, slot: int, start: Start) -> tuple[int, Picture]:
        world = self._worlds[slot] = self._begin(start)
        return world.seed, world.picture()

    def step(self, slots: Sequence[int], actions: Sequence[Action]) -> list[StepResult]:
        worlds, moves = [self._worlds[slot] for slot in slots], [*map(self._move, actions)]
        # On a CPU each runs alone, which costs little, and its rounding then never varies.
        together = len(worlds) if self._runtime.on_gpu else 1
        results: list[StepResult] = []
        for first in range(0, len(worlds), together):
            part = slice(first, first + together)
            rows, readings = self._draw(worlds[part], moves[part])
            results += map(self._record, worlds[part], rows.numpy(), readings.numpy(), moves[part])
        return results

    @torch.inference_mode()
    def _draw(self, worlds: Sequence[Session], moves: Sequence[Move]) -> tuple[Tensor, Tensor]:
        sizes, device = self._sizes, self._runtime.device
        images, made_by, faces = [], [], []
        for world, move in zip(worlds, moves, strict=True):
            # As in training, the time before a game's first frame is that frame over again.
            recent = [world.recent[0]] * (sizes.memory - len(world.recent)) + [*world.recent]
            images.append([image for image, _ in recent])
            made_by += [*(earlier for _, earlier in recent[1:]), move]
            faces.append(sizes.face(self._noise_table.draw(world.seed, world.index + 1).number))
        states = [state_of(sizes.outputs, world.outcome.info) for world in worlds]
        past = Past(
            self._network.tokens(torch.from_numpy(np.array(images)).to(device)),
            torch.from_numpy(self._encode(made_by)[1]).unflatten(0, (len(worlds), -1)).to(device),
            torch.tensor(states, device=device),
            torch.tensor([min(w.outcome.waited, LONGEST_WAIT) for w in worlds], device=device),
            torch.tensor(faces, device=device),
        )
        frames, readings, _ = self._network(past)
        rows = with_verdicts(self._network.images(frames), frames, self._checkpoint.config)
        return rows.cpu(), readings.cpu()
