"""A small recurrent network as a world: `worldserve serve drift.py:Drift`."""

import torch
from torch import nn

import worldserve


class Drift(worldserve.TensorModel):
    description = worldserve.Description(
        name="drift", title="Drift", width=64, height=48, fps=24, keys=["left", "right"]
    )

    def __init__(self, hidden: int = 32):
        # These weights are random. Load your own here, with load_state_dict.
        self.cell = nn.GRUCell(4, hidden)
        self.decoder = nn.Linear(hidden, 3 * 6 * 8)

    def reset(self, seed):
        """One world: its state, and its first frame."""
        state = {"memory": torch.randn(self.cell.hidden_size), "x": torch.tensor(0)}
        return state, self.draw(state["memory"][None], state["x"][None])[0]

    def step(self, state, inputs):
        """A batch of worlds: every tensor has a leading axis B."""
        keys = inputs.keys.long()  # [B, 2], in the description's order
        signals = torch.cat([keys.float(), inputs.randn(2)], dim=1)
        memory = self.cell(signals, state["memory"])
        x = state["x"] + keys[:, 1] - keys[:, 0]
        return worldserve.Step(
            state={"memory": memory, "x": x}, frames=self.draw(memory, x),
            reward=keys[:, 1].float(), ended=x.abs() > 30, info={"x": x},
        )  # fmt: skip

    def draw(self, memory, x):
        """The network's colours, under a white bar at x: uint8 [B, 48, 64, 3]."""
        colours = (4 * self.decoder(memory)).sigmoid().view(-1, 3, 6, 8)
        picture = nn.functional.interpolate(colours, scale_factor=8, mode="bilinear")
        bar = (torch.arange(64) - 32 - x.view(-1, 1, 1, 1)).abs() < 2
        return (picture.masked_fill(bar, 1) * 255).byte().movedim(1, -1)
