"""A stacked network behind the engine's interface. A world's frames stay on the host."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.history import History
from worldserve.families.pixel.outputs import state_of
from worldserve.families.pixel.segments import with_verdicts
from worldserve.families.pixel.sessions import Move, PixelSessions
from worldserve.families.pixel.stacked import (
    LONGEST_WAIT,
    Drawn,
    Past,
    StackedNetwork,
    stacked_flops,
)
from worldserve.model.interface import Action, Image, Picture, Start, StepResult
from worldserve.runtime.device import Runtime


class StackedModel(PixelSessions):
    """It runs as it was trained, in fp32 and uncompiled, so there is no fast path to check."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        runtime: Runtime,
        slots: int | None = None,
        cache_bytes: int = 0,
    ) -> None:
        super().__init__(checkpoint, runtime)
        sizes = self._sizes
        self._network = StackedNetwork(sizes).requires_grad_(False).to(runtime.device)
        self._network.load_state_dict(checkpoint.network.state_dict())
        self.session_bytes = 3 * sizes.span * sizes.size**2 + cache_bytes
        self.slots = runtime.fit_slots(self.session_bytes, slots)
        self.max_batch = min(self.slots, checkpoint.config.largest_batch(runtime.on_gpu))
        self.step_flops = stacked_flops(sizes)
        self.runs_on = str(Runtime(runtime.device))

    def warm_up(self) -> float:
        self.open(0, Start())
        self.step([0], [Action()])
        self.close(0)
        return 0.0

    def open(self, slot: int, start: Start) -> tuple[int, Picture]:
        world = self._worlds[slot] = self._begin(start)
        return world.seed, world.picture()

    def step(self, slots: Sequence[int], actions: Sequence[Action]) -> list[StepResult]:
        moves = dict(zip(slots, map(self._move, actions), strict=True))
        results: list[StepResult] = []
        for part in self._together(slots):
            worlds, made = [self._worlds[slot] for slot in part], [moves[slot] for slot in part]
            frames, readings, _ = self._predict(part, made, self._history(part))
            rows = with_verdicts(self._network.images(frames), frames, self._checkpoint.config)
            results += map(self._record, worlds, rows.cpu().numpy(), readings.cpu().numpy(), made)
        return results

    def _together(self, slots: Sequence[int]) -> list[Sequence[int]]:
        """On a CPU each runs alone, which costs little, and its rounding then never varies."""
        return [slots] if slots and self._runtime.on_gpu else [[slot] for slot in slots]

    def _history(self, slots: Sequence[int]) -> History | None:
        return None

    def _tokens(self, images: list[list[Image]]) -> Tensor:
        return self._network.tokens(torch.from_numpy(np.array(images)).to(self._runtime.device))

    @torch.inference_mode()
    def _predict(
        self, slots: Sequence[int], moves: Sequence[Move], history: History | None
    ) -> Drawn:
        worlds = [self._worlds[slot] for slot in slots]
        sizes, device = self._sizes, self._runtime.device
        images, made_by, faces = [], [], []
        for world, move in zip(worlds, moves, strict=True):
            # As in training, the time before a game's first frame is that frame over again.
            recent = [world.recent[max(at, -len(world.recent))] for at in range(-sizes.memory, 0)]
            images.append([image for image, _ in recent])
            made_by += [*(earlier for _, earlier in recent[1:]), move]
            faces.append(sizes.face(self._noise_table.draw(world.seed, world.index + 1).number))
        states = [state_of(sizes.outputs, world.outcome.info) for world in worlds]
        past = Past(
            self._tokens(images),
            torch.from_numpy(self._encode(made_by)[1]).unflatten(0, (len(worlds), -1)).to(device),
            torch.tensor(states, device=device),
            torch.tensor([min(w.outcome.waited, LONGEST_WAIT) for w in worlds], device=device),
            torch.tensor(faces, device=device),
            history,
        )
        return self._network.forward(past)
