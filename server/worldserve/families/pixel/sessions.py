"""What both kinds of pixel network keep of a world on the host: all that a save holds."""

import logging
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldserve.families.pixel import saves
from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.controls import encode_controls
from worldserve.families.pixel.noise import NoiseTable
from worldserve.families.pixel.outputs import Outcome, first_outcome, next_outcome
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

MOST_WARNINGS = 32

log = logging.getLogger(__name__)


class Move(NamedTuple):
    """What the player did for a frame, as a recording has it."""

    action: int
    axes: tuple[float, ...]


@dataclass
class Session:
    seed: int
    recent: deque[tuple[Image, Move]]  # the frames that it remembers, and what made them
    outcome: Outcome
    index: int = 0
    age: int = 0  # frames pushed into this slot
    frames_without_player: int = 0

    def picture(self) -> Picture:
        info, reward, ended, _ = self.outcome
        return Picture(self.recent[-1][0], self.index, ended, None, reward, info or None)


class PixelSessions(SlotModel):
    def __init__(
        self, checkpoint: Checkpoint, runtime: Runtime, noise_table: NoiseTable | None = None
    ) -> None:
        config, sizes = checkpoint.config, checkpoint.config.network
        self._checkpoint, self._sizes, self._runtime = checkpoint, sizes, runtime
        self._rules = config.world
        self.fingerprint = checkpoint.fingerprint
        self.description = Description(
            name=config.name,
            title=config.world.title,
            width=sizes.size,
            height=sizes.size,
            aspect=config.world.aspect,
            fps=config.world.fps,
            start_images=sizes.span,
            info=sizes.info_names,
            **config.world.controls(),
        )
        self._noise_table = noise_table or NoiseTable(sizes.tokens * sizes.patch_values)
        self._worlds: dict[int, Session] = {}
        self._warned: set[frozenset[str]] = set()

    def wait(self) -> None:
        self._runtime.wait()

    def fork(self, source: int, target: int) -> None:
        world = self._worlds[source]
        self._worlds[target] = replace(world, recent=world.recent.copy())

    def save(self, slot: int) -> bytes:
        return self._save_of(slot).to_bytes()

    def snapshot(self, slot: int) -> Snapshot:
        save = self._save_of(slot)
        return Snapshot(save.to_bytes, save.compact if self.compact_frames else None)

    def close(self, slot: int) -> None:
        self._worlds.pop(slot, None)

    def _save_of(self, slot: int) -> saves.Save:
        world = self._worlds[slot]
        header = saves.Header(
            model=self.description.name,
            fingerprint=self.fingerprint,
            seed=world.seed,
            index=world.index,
            frames_without_player=world.frames_without_player,
            game=saves.Game.of(self._rules),
            axes=tuple(move.axes for _, move in world.recent if move.axes),
            **world.outcome._asdict(),
        )
        return saves.Save(header, [(frame, move.action) for frame, move in world.recent])

    def _begin(self, start: Start) -> Session:
        checkpoint, memory, outputs = self._checkpoint, self._sizes.span, self._sizes.outputs
        at_rest = self._move(Action())
        if start.save is not None:
            save = saves.read_save(start.save, checkpoint)
            header, (frames, actions) = save.header, zip(*save.recent, strict=True)
            moves = map(Move, actions, header.axes[-memory:] or [at_rest.axes] * memory)
            outcome = first_outcome(outputs, header.info)._replace(
                reward=header.reward, ended=header.ended, waited=header.waited
            )
            recent = deque(zip(frames, moves, strict=True), memory)
            return Session(
                header.seed, recent, outcome, header.index, 0, header.frames_without_player
            )
        if start.images:
            made_by, known = map(self._move, start.image_actions), {}
            recent = deque(((image, next(made_by, at_rest)) for image in start.images), memory)
        else:
            row = self._noise_table.draw(start.seed, 0).number % len(checkpoint.start_frames)
            axes = map(tuple, checkpoint.start_axes(row).tolist())
            moves = map(Move, checkpoint.start_actions[row].tolist(), axes)
            recent = deque(zip(checkpoint.start_frames[row].numpy(), moves, strict=True), memory)
            known = checkpoint.start_info(row)
        outcome = first_outcome(outputs, known)._replace(waited=len(recent) - 1)
        return Session(start.seed, recent, outcome)

    def _move(self, action: Action) -> Move:
        number = self._rules.action_number(action.keys)
        if len(action.keys) > 1 or (action.keys and not number):
            self._warn_of_unused(action.keys, self._rules.keys_of(number))
        return Move(number, self._rules.axis_values(action) if self._rules.axes else ())

    def _warn_of_unused(self, held: frozenset[str], used: frozenset[str]) -> None:
        if held != used and held not in self._warned and len(self._warned) < MOST_WARNINGS:
            self._warned.add(held)
            log.warning(
                "the game has no action for the keys %s, so they act as %s",
                sorted(held),
                sorted(used),
            )

    def _encode(self, moves: Sequence[Move]) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        actions, axes = zip(*moves, strict=True)
        arrays = np.array(actions, np.int64), np.array(axes, np.float32)
        return encode_controls(self._rules, self._sizes.stacked, *arrays)

    def _record(
        self, world: Session, row: Image, read: NDArray[np.float32], move: Move
    ) -> StepResult:
        """`row` is from `segments.to_bytes`."""
        verdict, size, last = row[-1], self._sizes.size, world.outcome
        readings = read.tolist()
        if verdict == NOT_FINITE or not math.isfinite(sum(readings)):
            return Diverged()
        world.index += 1
        world.recent.append((row[:-1].reshape(size, size, 3).copy(), move))
        missing = verdict == PLAYER_MISSING
        world.frames_without_player = world.frames_without_player + 1 if missing else 0
        info, reward, ended, waited = next_outcome(self._sizes.outputs, readings, last)
        if ending := self._rules.ending:
            ended |= world.frames_without_player >= ending.frames
        # No recording says what the numbers are once the player is gone, or the game is over.
        if last.ended or missing:
            info = {**info, **last.info}
        if last.ended and reward is not None:
            reward = 0.0
        world.outcome = Outcome(info, reward, ended or last.ended, waited)
        return [world.picture()]
