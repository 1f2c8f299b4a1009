"""A player that sees only pixels, and plans ahead with the game's published physics.

Lengths here are in the game's own 288 x 512 pixels, with y downwards.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from worldserve.model.interface import Image
from worldserve.recording.flappy import sight

HORIZON = 36  # frames
FLAP_SPEED, FALL_SPEED, PIPE_SPEED = -9, 10, 4
BIRD_LEFT, BIRD_RIGHT, BIRD_HEIGHT = 57, 91, 24
ORANGE_BELOW_TOP = 18  # from the top of the bird's box to the middle of its orange pixels
TRUST_IN_SIGHT = 0.2  # the orange moves within the box as the bird turns and beats its wing
PIPE_WIDTH, GAP, GROUND = 52, 100, 403
COLUMN, ROW = 288 / sight.SIZE, 512 / sight.SIZE

_HEIGHTS = np.arange(GROUND, dtype=np.int16)  # the top of the bird's box
_SPEEDS = np.arange(FLAP_SPEED, FALL_SPEED + 1)
_OPEN_SKY = np.minimum(_HEIGHTS, GROUND - BIRD_HEIGHT - _HEIGHTS)


def _successors(speeds: NDArray[np.int_]) -> NDArray[np.intp]:
    """Flat indices into [speed, height] of where each state goes at these new speeds."""
    heights = np.clip(_HEIGHTS + speeds[:, None], 0, GROUND - 1)
    return np.asarray((speeds[:, None] - FLAP_SPEED) * GROUND + heights)


_AFTER_ACTION = (
    _successors(np.minimum(_SPEEDS + 1, FALL_SPEED)),
    _successors(np.array([FLAP_SPEED])).repeat(len(_SPEEDS), axis=0),
)


class Autopilot:
    """Call it with each frame for the safest action. Its speed follows from its own taps."""

    def __init__(self, past_actions: tuple[int, ...] = ()) -> None:
        self._speed = FLAP_SPEED  # a game begins as if with a tap
        self._height: float | None = None
        for action in past_actions:
            self.took(action)

    def __call__(self, frame: Image) -> int:
        glide, flap = self.clearances(frame)
        return self.took(int(flap > glide))

    def took(self, action: int) -> int:
        self._speed = FLAP_SPEED if action else min(self._speed + 1, FALL_SPEED)
        if self._height is not None:
            self._height += self._speed
        return action

    def clearances(self, frame: Image) -> tuple[int, int]:
        """After gliding and after a tap: the narrowest squeeze ahead, if all goes well."""
        row = sight.bird_row(frame)
        if row is None:
            return 0, 0
        pipes = sight.pipes(frame)
        best = _plan(tuple(_gap_top(pipes, ahead) for ahead in range(1, HORIZON + 1)))
        seen = (row + 0.5) * ROW - ORANGE_BELOW_TOP
        expected = seen if self._height is None else self._height
        self._height = expected + TRUST_IN_SIGHT * (seen - expected)
        height = int(np.clip(round(self._height), 0, GROUND - 1))
        glide, flap = (
            best.take(after[self._speed - FLAP_SPEED, height]) for after in _AFTER_ACTION
        )
        return int(glide), int(flap)


@lru_cache(4096)  # 16 kB each, and a game shows the same pipes again and again
def _plan(gap_tops: tuple[int | None, ...]) -> NDArray[np.int16]:
    """[speed, height]: the narrowest squeeze on the best way through the coming frames' gaps."""
    best = np.full((len(_SPEEDS), GROUND), GROUND, dtype=np.int16)
    for ahead, top in reversed(list(enumerate(gap_tops, 1))):
        onward = np.maximum(best.take(_AFTER_ACTION[0]), best.take(_AFTER_ACTION[1][0]))
        room = _OPEN_SKY
        if top is not None:
            room = np.minimum(_HEIGHTS - top, top + GAP - BIRD_HEIGHT - _HEIGHTS)
        # A far squeeze counts as a little wider, or it would excuse an equal one close by.
        best = np.minimum(onward, room + ahead // 3)
    return best


def _gap_top(pipes: list[sight.Pipe], ahead: int) -> int | None:
    """Of the pipe that the bird could hit `ahead` frames from now."""
    for pipe in pipes:
        left = pipe.left * COLUMN if pipe.left else pipe.right * COLUMN - PIPE_WIDTH
        left -= PIPE_SPEED * ahead
        if left - PIPE_SPEED < BIRD_RIGHT and left + PIPE_WIDTH + PIPE_SPEED > BIRD_LEFT:
            return round(pipe.gap_top * ROW)
    return None
