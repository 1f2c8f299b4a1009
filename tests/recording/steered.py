"""A world that tells, in its named numbers, which controls reached it."""

import torch

import worldserve


class Steered(worldserve.TensorModel):
    description = worldserve.Description(
        name="steered", width=32, height=32, fps=30, keys=["left", "fire"],
        combinations=[(), ("fire",), ("left", "fire")],
        axes=[worldserve.Axis(name="torque", low=-2, high=2), worldserve.Axis(name="gas", low=0)],
    )  # fmt: skip

    def reset(self, seed):
        return {"image": torch.zeros(32, 32, 3).byte()}, torch.zeros(32, 32, 3).byte()

    def step(self, state, inputs):
        given = torch.cat([inputs.keys.float(), inputs.axes], 1).unbind(1)
        info = dict(zip(("left", "fire", "torque", "gas"), given, strict=True))
        return worldserve.Step(state, state["image"], info=info)
