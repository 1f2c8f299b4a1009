"""One session's world in its slot: what goes on its shelves, and when."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Self

import torch
from torch import Tensor

from worldserve.families.wan.config import WanConfig
from worldserve.families.wan.decoding import State
from worldserve.families.wan.ring import Ring
from worldserve.families.wan.runner import BatchRow, ModelRunner
from worldserve.families.wan.start_encoder import EncodedStart
from worldserve.families.wan.state import LatentFrame, SessionState


@dataclass
class WanSession:
    config: WanConfig
    runner: ModelRunner
    slot: int
    state: SessionState
    condition: Tensor | None
    ring: Ring
    action_ring: Ring
    decoder_state: State = ()
    noise: Tensor | None = None  # for the next chunk, made while the last was drawn

    @classmethod
    def begin(
        cls, config: WanConfig, runner: ModelRunner, slot: int, encoded: EncodedStart
    ) -> Self:
        """Shelve its past as clean history, in the chunks that end where the next one begins."""
        told, condition = encoded.state, encoded.condition
        past = dict(told.past)
        condition = None if condition is None else runner.upload(condition)
        rings = Ring(config.window, config.sink), Ring(config.window)
        world = cls(config, runner, slot, replace(told, past=past), condition, *rings)
        runner.set_context(slot, context := encoded.sink_context)

        def follow_prompt() -> Tensor:
            if context is not encoded.context:
                runner.set_context(slot, encoded.context)
            return encoded.context

        for _, chunk in groupby(past, lambda frame: (told.next_frame - 1 - frame) // config.chunk):
            if len(world.ring.frames) >= config.sink:
                context = follow_prompt()
            world._shelve(list(chunk))
        follow_prompt()
        if encoded.switch:
            world.switch(*encoded.switch)
        return world

    def fork(self, slot: int) -> Self:
        for pool in self.runner.pools.values():
            pool.copy(self.slot, slot)
        state = replace(self.state, past=dict(self.state.past))
        ring, action_ring = deepcopy(self.ring), deepcopy(self.action_ring)
        return replace(self, slot=slot, state=state, ring=ring, action_ring=action_ring)

    def switch(self, prompt: str, context: Tensor) -> None:
        """Go on under another prompt, with the window shelved again under it in one pass."""
        config, state = self.config, self.state
        self.runner.set_context(self.slot, context)
        state.prompt = prompt
        if config.sink and config.keeps_sink and state.next_frame > config.window:
            frames = sorted(self.ring.frames[config.sink :])
        else:
            frames = self.recent()[-config.window :]
            self.ring, state.sink_prompt = Ring(config.window, config.sink), prompt
        if frames:
            self._shelve(frames)

    def batch_row(self, frames: Sequence[int], rows: Tensor) -> BatchRow:
        condition = self.condition
        if condition is not None:
            condition = torch.stack([condition[min(frame, len(condition) - 1)] for frame in frames])
        return BatchRow(self.slot, frames, self.ring, self.action_ring, rows, condition)

    def record(self, row: BatchRow, latents: Tensor) -> None:
        """Add a drawn chunk, and forget what neither a switch nor a save will need."""
        config, state = self.config, self.state
        state.past.update(zip(row.frames, map(LatentFrame, latents, row.rows), strict=True))
        oldest = state.next_frame - (0 if config.keeps_sink else config.window)
        state.past = {
            frame: latent_frame
            for frame, latent_frame in state.past.items()
            if frame in self.ring.frames or frame >= oldest
        }

    def recent(self) -> list[int]:
        """The frames of the past that lead up to the next one without a gap."""
        past = list(self.state.past)
        return [frame for at, frame in enumerate(past) if past[-1] - frame == len(past) - 1 - at]

    def _shelve(self, frames: list[int]) -> None:
        latent_frames = [self.state.past[frame] for frame in frames]
        latents, rows = (torch.stack(part) for part in zip(*latent_frames, strict=True))
        self.runner.remember(
            self.runner.admit([self.batch_row(frames, rows)]), self.runner.upload(latents)
        )
