"""A tiny game, and a world of it whose faults can be switched on, so `eval` has a known answer.

The player starts in the middle of a corridor. Its right end pays 1, and its left end pays nothing.
"""

import gymnasium
import numpy as np
import torch

import worldserve

ID, CELLS = "tests.recording.corridor:Corridor-v0", 9


def picture(place):
    return (255 * (torch.arange(CELLS) == place)).byte()[None, :, None].repeat(CELLS, 1, 3)


class Corridor(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_space, observation_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(CELLS)

    def __init__(self, render_mode):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = CELLS // 2
        return self.place, {}

    def step(self, action):
        self.place += 2 * int(action) - 1
        return self.place, float(self.place == CELLS - 1), self.place in (0, CELLS - 1), False, {}

    def render(self):
        return np.asarray(picture(self.place))


gymnasium.register("Corridor-v0", Corridor)


def rightwards(observation):
    return int(observation > 2)


class World(worldserve.TensorModel):
    description = worldserve.Description(
        name="corridor", width=CELLS, height=CELLS, fps=10, keys=["action-1"], start_images=2
    )

    def __init__(self, fault: str = ""):
        self.fault = fault

    def reset(self, seed, images=None):
        place = torch.tensor(CELLS // 2) if images is None else images[-1, 0, :, 0].argmax()
        return {"place": place}, picture(place)

    def step(self, state, inputs):
        right = inputs.keys[:, 0] | (self.fault == "deaf")
        place = (state["place"] + 2 * right - 1).clamp(0, CELLS - 1)
        reward = place == (0 if self.fault == "pays wrongly" else CELLS - 1)
        reward |= self.fault == "always pays"
        ended = (place % (CELLS - 1) == 0) & (self.fault != "endless")
        frames = torch.stack([picture(each) for each in place])
        return worldserve.Step(
            {"place": place}, frames, reward.float(), ended, {"observation": place}
        )
