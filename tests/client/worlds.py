"""Small worlds that give rewards and named numbers."""

import torch

import worldserve

NAMES = "up down left right fire jump use reload crouch sprint map inventory"


class Walk(worldserve.TensorModel):
    """Three frames a step. Each is worth 0.5, or -1 with the first key, which also moves on."""

    description = worldserve.Description(
        name="walk", width=64, height=48, fps=24, frames_per_step=3,
        keys=[*NAMES.split(), *(f"weapon {number}" for number in range(1, 7))],
    )  # fmt: skip
    goal = 3

    def reset(self, seed):
        state = {"x": torch.tensor(0), "shade": torch.tensor(seed % 200)}
        return state, self.draw(state["shade"][None])[0, 0]

    def step(self, state, inputs):
        moves = self.moves(inputs)
        x, shade = state["x"] + moves, state["shade"]
        reward = (0.5 - 1.5 * moves)[:, None].repeat(1, 3)
        info = {"x": x, "<b>half</b>": x / 2}
        return worldserve.Step(
            {"x": x, "shade": shade}, self.draw(shade + x), reward, x >= self.goal, info
        )

    def moves(self, inputs):
        return inputs.keys[:, 0].long()

    def draw(self, shade):
        stripes = torch.arange(64)[:, None] // 8 * torch.tensor([20, 5, 10])
        return (shade.view(-1, 1, 1, 1, 1) + stripes).byte().expand(-1, 3, 48, 64, 3).contiguous()


class Film(Walk):
    """It has no keys, and moves on by itself."""

    description = worldserve.Description(
        name="film", width=64, height=48, fps=24, frames_per_step=3
    )
    goal = 12

    def moves(self, inputs):
        return torch.ones(len(inputs.keys), dtype=torch.long)
