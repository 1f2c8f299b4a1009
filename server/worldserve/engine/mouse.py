"""When the mouse moved between two ticks, for worlds that take an action for each frame."""

import math

from worldserve.model.description import Description
from worldserve.model.interface import Action


class MousePath:
    """The period before a tick is cut into the step's frames, and each gets its own movement."""

    def __init__(self) -> None:
        self._moves: list[tuple[float, float]] = []  # by frame; empty until the mouse moves
        self._moved_at = -math.inf

    def add(self, move: tuple[float, float], now: float, due: float, world: Description) -> None:
        """A move is spread over the time since the last, up to a frame's length. Otherwise 60
        even moves a second would fall unevenly on 25 frames."""
        if not (world.takes_frame_actions and any(move)):
            return
        count = world.frames_per_step
        self._moves = self._moves or [(0.0, 0.0)] * count
        end, length = count - (due - now) * world.fps, min(1.0, (now - self._moved_at) * world.fps)
        self._moved_at = now
        share = end % 1 / length if end % 1 < length else 1.0
        for frame, part in ((math.floor(end), share), (math.floor(end) - 1, 1 - share)):
            right, down = self._moves[place := min(max(frame, 0), count - 1)]
            self._moves[place] = right + part * move[0], down + part * move[1]

    def take(self, keys: frozenset[str]) -> tuple[Action, ...]:
        """The step's `Action.frames`. Keys hold for all of them, or a press would show later."""
        moves, self._moves = self._moves, []
        return tuple(Action(keys, move) for move in moves)
