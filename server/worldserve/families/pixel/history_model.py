"""A stacked network with a history, whose keys and values each world keeps in a ring."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from worldserve.families.pixel.check import tolerance
from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.history import History, age_bias
from worldserve.families.pixel.stacked_model import StackedModel
from worldserve.model.interface import Action, Picture, Start, StepResult
from worldserve.runtime.device import Runtime


class HistoryModel(StackedModel):
    """A frame's place in the ring is its number, modulo the history's length."""

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime, slots: int | None = None) -> None:
        sizes = checkpoint.config.network
        ring = sizes.heads, sizes.history, sizes.groups**2, sizes.head_size
        super().__init__(checkpoint, runtime, slots, 8 * sizes.querying_blocks * math.prod(ring))
        self._rings = torch.zeros(
            sizes.querying_blocks, 2, self.slots, *ring, device=runtime.device
        )
        self._encode_history = self._network.history_encoder()
        self._bias = lru_cache(2 * sizes.history)(self._ring_bias)
        self.steps_to_fill = sizes.span
        self._stepped: Sequence[int] = ()

    def warm_up(self) -> float:
        """Compares worlds of mixed ages, until their rings wrap, with their frames read afresh."""
        sizes, slots = self._sizes, range(min(self.max_batch, 3))
        rng, rules = np.random.default_rng(0), self._rules
        for slot in slots:
            images = rng.integers(256, size=(1 + slot * sizes.span // 2, sizes.size, sizes.size, 3))
            self.open(slot, Start(slot, images=tuple(images.astype(np.uint8))))
        errors = []
        for age in range(sizes.memory + 2):
            actions = [rules.action((age + slot) % rules.action_count) for slot in slots]
            moves = [*map(self._move, actions)]
            cached = self._predict(slots, moves, self._history(slots)).frames
            for slot in slots:
                plain = self._predict([slot], [moves[slot]], self._plain_history(slot)).frames
                errors.append((cached[slot] - plain).square().mean().sqrt())
            self.advance(slots, actions)
        for slot in slots:
            self.close(slot)
        error, in_fp32 = torch.stack(errors).max().item(), Runtime(self._runtime.device)
        self._runtime.require_close(error, tolerance(in_fp32))
        return error

    def open(self, slot: int, start: Start) -> tuple[int, Picture]:
        opened = super().open(slot, start)
        for age in range(1, len(self._worlds[slot].recent) + 1):  # singly, to round as in play
            self._remember([slot], age)
        return opened

    def step(self, slots: Sequence[int], actions: Sequence[Action]) -> list[StepResult]:
        self._stepped = slots
        return super().step(slots, actions)

    def commit(self) -> None:
        for slots in self._together(self._stepped):
            self._remember(slots, 1)

    def fork(self, source: int, target: int) -> None:
        super().fork(source, target)
        self._rings[:, :, target] = self._rings[:, :, source]

    def _place(self, slot: int, age: int) -> int:
        return (self._worlds[slot].index - age) % self._sizes.history

    @torch.inference_mode()
    def _remember(self, slots: Sequence[int], age: int) -> None:
        images = [[self._worlds[slot].recent[-age][0]] for slot in slots]
        new = self._encode_history(self._tokens(images))
        for row, slot in enumerate(slots):
            self._rings[:, :, slot, :, self._place(slot, age)] = new[:, :, row, :, 0]

    def _history(self, slots: Sequence[int]) -> History:
        biases = [self._bias(self._place(s, 1), len(self._worlds[s].recent)) for s in slots]
        if len(slots) == 1:  # its ring need not be copied
            return History(biases[0], cache=self._rings.narrow(2, slots[0], 1))
        return History(torch.cat(biases), cache=self._rings[:, :, list(slots)])

    def _ring_bias(self, newest: int, held: int) -> Tensor:
        places = torch.arange(self._sizes.history, device=self._runtime.device)
        ages = (newest - places) % len(places) + 1
        return age_bias((ages * (ages <= held)).view(1, 1, -1), self._sizes)

    def _plain_history(self, slot: int) -> History:
        """As training has it: the frames themselves, in order."""
        images = [image for image, _ in self._worlds[slot].recent]
        ages = torch.arange(len(images), 0, -1, device=self._runtime.device).view(1, 1, -1)
        return History(age_bias(ages, self._sizes), self._tokens([images]))
