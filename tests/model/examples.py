"""Small models as their authors might write them. Each broken one has one mistake."""

import random
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

import worldserve
from worldserve import Description, Picture, Step

DRIFT = f"{Path(__file__).parents[2]}/docs/examples/drift.py:Drift"
SIZE = {"width": 16, "height": 8}


def dot_at(x):
    """[B] to [B, 8, 16, 3]: one lit pixel, so that a mistake moves next to nothing."""
    lit = torch.arange(8 * 16) == x.round().long()[:, None] % (8 * 16)
    return (lit * 255).byte().view(-1, 8, 16, 1).expand(-1, -1, -1, 3)


class Dot(worldserve.TensorModel):
    description = Description(name="dot", fps=2, keys=["left", "right"], **SIZE)

    def reset(self, seed):
        x = torch.rand(1) * 100
        return {"x": x[0]}, dot_at(x)[0]

    def move(self, x, inputs):
        return x + 3 * (inputs.keys[:, 1].float() - inputs.keys[:, 0].float()) + 2 * inputs.randn()

    def step(self, state, inputs):
        x = self.move(state["x"], inputs)
        return Step({"x": x}, dot_at(x), reward=x - state["x"], info={"x": x})


class Film(nn.Module, worldserve.TensorModel):
    """A module itself, with a mouse, start images, three frames a step and every kind of state."""

    description = Description(
        name="film", fps=6, frames_per_step=3, takes_mouse=True, start_images=2, **SIZE
    )

    def __init__(self, lasts: int = 7, tint="red"):
        super().__init__()
        self.lasts, self.tint, self.gain = lasts, tint, nn.Linear(2, 2)

    def reset(self, seed, images=None):
        frame = torch.full((8, 16, 3), seed % 200).byte() if images is None else images[-1]
        state = {"frame": frame, "mouse": torch.zeros(2).bfloat16(), "odd": torch.tensor(False)}
        return state | {"mask": torch.tensor([0, -torch.inf]).double()}, frame

    def step(self, state, inputs):
        frames = state["frame"][:, None] + torch.tensor([1, 2, 3]).byte().view(1, 3, 1, 1, 1)
        state["mouse"] += inputs.mouse
        state.update(frame=frames[:, -1], odd=~state["odd"])
        numbers = inputs.frame[:, None] + torch.tensor([1, 2, 3])
        info = {
            "number": numbers,
            "right": state["mouse"][:, 0],
            "gain": self.gain(inputs.mouse)[:, 0],
        }
        return Step(state, frames, torch.ones(len(frames)), numbers == self.lasts, info)


class Buggy(Dot):
    """It fails at seed 13, and for a player who presses a wrong key."""

    description = Description(name="buggy", fps=20, keys=["left", "right", "bug", "nan"], **SIZE)

    def reset(self, seed):
        assert seed != 13, "an unlucky seed"
        return super().reset(seed)

    def step(self, state, inputs):
        state["x"] += 1  # in place, before the failure
        if inputs.keys[:, 2].any() and inputs.frame.max() > 0:
            raise KeyError("a wrong key")
        state["x"][inputs.keys[:, 3] & (inputs.frame > 0)] = torch.nan
        return super().step(state, inputs)


class Counter(worldserve.SlotModel):
    """As little as the slot interface needs."""

    description = Description(name="counter", fps=2, keys=["up"], **SIZE)
    max_batch = 4

    def __init__(self, runtime, slots):
        self.slots, self.worlds = slots or 8, {}

    def picture(self, slot):
        index, value = self.worlds[slot]
        return Picture(np.full((8, 16, 3), value % 256, np.uint8), index)

    def open(self, slot, start):
        self.worlds[slot] = (
            list(map(int, start.save.split())) if start.save else [0, start.seed * 50]
        )
        return start.seed, self.picture(slot)

    def step(self, slots, actions):
        for slot, action in zip(slots, actions, strict=True):
            self.worlds[slot][0] += 1
            self.worlds[slot][1] += 1 + 5 * len(action.keys)
        return [[self.picture(slot)] for slot in slots]


class SavingCounter(Counter):
    def save(self, slot):
        return b"%d %d" % tuple(self.worlds[slot])


def returning(change):
    class Changed(Dot):
        def step(self, state, inputs):
            return change(super().step(state, inputs))

    return Changed


FloatFrames = returning(lambda step: Step(step.state, step.frames / 255))
ColoursFirst = returning(lambda step: Step(step.state, step.frames.movedim(-1, 1)))
WrongSize = returning(lambda step: Step(step.state, step.frames[:, :4]))
NumpyFrames = returning(lambda step: Step(step.state, step.frames.numpy()))
NoStep = returning(lambda step: (step.state, step.frames))
LostState = returning(lambda step: Step({}, step.frames))
GrowingState = returning(lambda step: Step({"x": step.state["x"][:, None]}, step.frames))
OtherType = returning(lambda step: Step({"x": step.state["x"].long()}, step.frames))
OneReward = returning(lambda step: Step(step.state, step.frames, step.reward.sum()))
OneWorldOnly = returning(
    lambda step: Step({"x": torch.tensor([float(step.state["x"])])}, step.frames)
)
Exploding = returning(lambda step: Step({"x": step.state["x"] * 1e9}, step.frames))


class NoDescription(Dot):
    description = None


class PlainNumber(Dot):
    def reset(self, seed):
        return {"x": 0.0}, dot_at(torch.zeros(1))[0]


class IgnoresImages(Dot):
    description = Description(name="dot", fps=2, keys=["left", "right"], start_images=1, **SIZE)


class GlobalNoise(Dot):
    def move(self, x, inputs):
        return x + torch.randn_like(x)


class RareNoise(Dot):
    def move(self, x, inputs):
        return torch.where(inputs.frame % 500 == 499, np.random.rand(), x)


class UnseededReset(Dot):
    def reset(self, seed):
        state, frame = super().reset(seed)
        return {"x": state["x"] + random.random()}, frame


class MemoryOnSelf(Dot):
    def reset(self, seed):
        self.wind = seed
        return super().reset(seed)

    def move(self, x, inputs):
        return x + self.wind


class BatchMean(Dot):
    def move(self, x, inputs):
        return super().move(x, inputs) + 1e-3 * (x - x.mean())


class BatchSize(Dot):
    def move(self, x, inputs):
        return super().move(x, inputs) + len(x)


class ShallowFork(SavingCounter):
    def fork(self, source, target):
        self.worlds[target] = self.worlds[source]


class PartialSave(Counter):
    def fork(self, source, target):
        self.worlds[target] = list(self.worlds[source])

    def save(self, slot):
        return b"%d 0" % self.worlds[slot][0]


class OtherWeightsEachLoad(Dot):
    def __init__(self):
        self.weight = torch.tensor(random.random())


class HugeState(Dot):
    def reset(self, seed):
        state, frame = super().reset(seed)
        return state | {"past": torch.zeros(9 << 20, dtype=torch.uint8)}, frame

    def step(self, state, inputs):
        step = super().step(state, inputs)
        return Step(state | step.state, step.frames)


class Slow(Dot):
    description = Description(name="slow", fps=1000, keys=["left", "right"], **SIZE)
    max_batch = 2

    def move(self, x, inputs):
        time.sleep(0.002)
        return super().move(x, inputs)
