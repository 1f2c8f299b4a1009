"""A game of chance whose every frame can be read back, so that a blend of two futures shows.

A ball of one of two colours appears over any column, and falls a row a frame, to the left or to
the right. The keys move a tray along the bottom row.
"""

import gymnasium
import numpy as np

ID, CELLS, CELL = "tests.recording.pachinko:Pachinko-v0", 8, 2
SIZE = CELLS * CELL
EMPTY, TRAY, *BALLS = range(4)
PALETTE = np.array([(20, 20, 50), (230, 230, 230), (240, 60, 40), (60, 220, 90)], np.uint8)
CLEAR = 50  # of 255: a quarter of the way from an empty cell to a ball


class Pachinko(gymnasium.Env):
    """Without `chance`, the ball appears over the tray and moves away from it."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_space = gymnasium.spaces.Discrete(3)
    observation_space = gymnasium.spaces.Box(0, 255, (SIZE, SIZE, 3), np.uint8)

    def __init__(self, render_mode, chance=True):
        self.render_mode, self.chance = render_mode, chance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tray = int(self.np_random.integers(CELLS))
        self._drop()
        return self.render(), {}

    def _drop(self):
        thrown = int(self.np_random.integers(2 * CELLS)) if self.chance else self.tray
        self.row, self.column = 0, thrown % CELLS
        self.colour = BALLS[thrown // CELLS if self.chance else thrown % 2]

    def step(self, action):
        self.tray = min(max(self.tray + (0, -1, 1)[action], 0), CELLS - 1)
        if self.row == CELLS - 2:
            self._drop()
        else:
            right = self.np_random.integers(2) if self.chance else self.column > self.tray
            self.row, self.column = self.row + 1, (self.column + 2 * int(right) - 1) % CELLS
        return self.render(), 0.0, False, False, {}

    def render(self):
        cells = np.full((CELLS, CELLS), EMPTY)
        cells[self.row, self.column], cells[-1, self.tray] = self.colour, TRAY
        return PALETTE[cells].repeat(CELL, 0).repeat(CELL, 1)


gymnasium.register("Pachinko-v0", Pachinko)


def read(frame):
    """The ball's row, column and colour; None unless it shows one clear ball and one tray."""
    cells = frame.reshape(CELLS, CELL, CELLS, CELL, 3).mean(axis=(1, 3))
    distances = np.abs(cells[:, :, None] - PALETTE).max(axis=-1)
    kinds = distances.argmin(axis=-1)
    balls = np.argwhere(np.isin(kinds, BALLS))
    if distances.min(axis=-1).max() > CLEAR or len(balls) != 1 or (kinds == TRAY).sum() != 1:
        return None
    return *balls[0].tolist(), int(kinds[*balls[0]])


def may_follow(ball, before):
    if before[0] == CELLS - 2:
        return ball[0] == 0
    sideways = (ball[1] - before[1]) % CELLS
    return (ball[0], ball[2]) == (before[0] + 1, before[2]) and sideways in (1, CELLS - 1)
