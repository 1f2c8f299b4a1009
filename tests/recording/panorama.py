"""A view that turns inside a round room, whose landmarks only memory can bring back.

The wall's panels are the same in every game, so a frame shows where it is. The landmarks on them
are drawn anew for each game.
"""

import gymnasium
import numpy as np

ID = "tests.recording.panorama:Panorama-v0"
CELL, VIEW, PANELS = 8, 4, 32  # pixels a cell; cells across the view; cells around the room
LEFT, RIGHT = 1, 2
COLOURS = np.array([(230, 30, 30), (30, 200, 60), (40, 70, 240), (250, 220, 30), (245, 245, 245)])
# A panel repeats a tile of 2 x 2 colours, whose 12 values each wax and wane around the room.
_ANGLES = np.outer(np.arange(PANELS) * 2 * np.pi / PANELS, [1, 2, 3, 5, 7, 10])
_WAVES = np.hstack([np.sin(_ANGLES), np.cos(_ANGLES)]).reshape(PANELS, 2, 2, 3)
_TILES = (110 + 70 * _WAVES).repeat(2, 1).repeat(2, 2)
WALL = np.hstack([np.tile(tile, (2 * VIEW, 2, 1)) for tile in _TILES]).astype(np.uint8)


class Panorama(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_space = gymnasium.spaces.Discrete(3)
    observation_space = gymnasium.spaces.Box(0, 255, (VIEW * CELL, VIEW * CELL, 3), np.uint8)

    def __init__(self, render_mode):
        self.render_mode = render_mode

    def get_action_meanings(self):
        return ["NOOP", "LEFT", "RIGHT"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng, self.scene = self.np_random, WALL.copy()
        for top, left in CELL * np.argwhere(rng.random((VIEW, PANELS)) < 0.6):
            self.scene[top + 1 : top + CELL - 1, left + 1 : left + CELL - 1] = rng.choice(COLOURS)
        self.panel = rng.integers(PANELS)
        return self.render(), {}

    def step(self, action):
        self.panel += int(action == RIGHT) - int(action == LEFT)
        return self.render(), 0.0, False, False, {}

    def render(self):
        return self.scene.take(self.panel * CELL + np.arange(VIEW * CELL), axis=1, mode="wrap")


gymnasium.register("Panorama-v0", Panorama)


class Wanderer:
    """Turns away and back again, for a few steps or for many, and sometimes rests."""

    def __init__(self):
        self.rng, self.plan = None, []

    def __call__(self, frame):
        if self.rng is None:  # by the scene, so that a recording can be made again
            self.rng = np.random.default_rng(frame.ravel()[::7])
            self.turn, self.reach = self.rng.choice([LEFT, RIGHT]), self.rng.choice([8, 12, 19])
        if not self.plan:
            self.turn = LEFT + RIGHT - self.turn
            steps = self.rng.integers(self.reach // 3, self.reach)
            self.plan = [self.turn] * steps + [0] * self.rng.choice([0, 0, 0, 1, 5])
        return self.plan.pop()
