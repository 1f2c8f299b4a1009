"""What TensorModel adds to a step: `python -m tests.benchmarks.overhead [MODEL ...]`.

It times the model's own `step` on ready-made tensors, and all that the server does for the same
step: building the inputs, reading and writing the state pool, the checks, and handing out frames.
"""

import json
import random
import statistics
import sys
import time
from pathlib import Path

import torch

import worldserve
from worldserve.model.interface import random_action
from worldserve.model.registry import load_model
from worldserve.runtime.noise import normal_table

EXAMPLE = f"{Path(__file__).parents[2]}/docs/examples/drift.py:Drift"
ROUNDS = 1000


class Dot(worldserve.TensorModel):
    """As cheap as a step can be."""

    description = worldserve.Description(name="dot", width=64, height=48, fps=24, keys=["a", "d"])

    def reset(self, seed):
        return {"x": torch.zeros(())}, torch.zeros(48, 64, 3, dtype=torch.uint8)

    def step(self, state, inputs):
        x = state["x"] + inputs.keys[:, 1].float() - inputs.keys[:, 0].float() + inputs.randn()
        row = ((torch.arange(64 * 3) // 3 - x[:, None] % 64).abs() < 2).byte() * 255
        return worldserve.Step({"x": x}, row.repeat(1, 48).view(-1, 48, 64, 3), reward=x)


class FrameStack(worldserve.TensorModel):
    """Next to no arithmetic on a state like a small diffusion model's: four frames, 49 kB."""

    description = worldserve.Description(name="stack", width=64, height=64, fps=15, keys=["a"])

    def reset(self, seed):
        frames = torch.randint(256, (4, 64, 64, 3), dtype=torch.uint8)
        return {"frames": frames}, frames[-1]

    def step(self, state, inputs):
        frames = state["frames"].roll(1, dims=1)
        return worldserve.Step({"frames": frames}, frames[:, -1])


@torch.no_grad()
def measure(name, compiled, batch):
    torch.compiler.reset()
    served = load_model(name, worldserve.Runtime.choose("cpu", compile=compiled), None)
    served.warm_up()
    rng, runner, noise = random.Random(0), served.runner, normal_table()
    slots = sorted(rng.sample(range(served.slots), batch))  # not neighbours, as in real play
    for slot in slots:
        served.open(slot, worldserve.Start(slot))
    actions = [random_action(served.description, rng) for _ in slots]
    rows = served._rows(slots, actions)
    state = runner.pool.gather(rows.slots)

    def direct():
        inputs = worldserve.Inputs(rows.keys, rows.mouse, rows.axes, rows.counters, noise)
        return runner.model.step(state, inputs)

    calls = {"direct": direct, "served": lambda: served.advance(slots, actions)}
    times = {label: [] for label in calls}
    for _ in range(ROUNDS):  # in turns, so that all see the same machine
        for label, call in calls.items():
            began = time.perf_counter()
            call()
            times[label].append(time.perf_counter() - began)
    ms = {label: statistics.median(each) * 1e3 for label, each in times.items()}
    figures = {f"{label}_ms": value for label, value in ms.items()}
    figures["overhead_ms"] = ms["served"] - ms["direct"]
    row = {"model": served.description.name, "runs_on": served.runs_on, "batch": batch}
    return row | {label: round(value, 3) for label, value in figures.items()}


if __name__ == "__main__":
    torch.set_num_threads(1)  # as `serve` does on two cores
    for name in sys.argv[1:] or [f"{__spec__.name}:Dot", EXAMPLE, f"{__spec__.name}:FrameStack"]:
        for compiled in (False, True):
            for batch in (1, 32):
                print(json.dumps(measure(name, compiled, batch)), flush=True)
