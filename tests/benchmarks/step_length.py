"""The lag and cost of video worlds at 3 and 1 latent frames a step. Prints JSON."""

import json
import statistics
import time

import torch

from tests.families.wan.worlds import WALK, begin, images, play, small_config
from worldserve.families.wan import costs
from worldserve.families.wan.checkpoint import Checkpoint
from worldserve.families.wan.model import WanModel
from worldserve.families.wan.presets import PRESETS
from worldserve.model.interface import Action
from worldserve.model.settings import changed
from worldserve.runtime.device import Runtime

FRAMES = 120


def frames_of_lag(model):
    """From a press, at any moment of a step, to the first frame that differs for it.

    The press waits for the next tick, whose frames are then paced out. Drawing time is left out.
    """
    begin(model, 0)
    play(model, 0, [Action()] * model.steps_to_fill)
    model.fork(0, 1)
    idle, pressed = (images(play(model, *each)[1]) for each in [(0, [Action()]), (1, [WALK])])
    first = (idle != pressed).any(axis=(1, 2, 3)).tolist().index(True)
    step = model.description.frames_per_step
    return {"mean": first + step / 2, "most": first + step}


def cpu_ms_a_frame(model):
    began = time.process_time()
    play(model, 0, [WALK] * (FRAMES // model.description.frames_per_step))
    return (time.process_time() - began) / FRAMES * 1e3


def main():
    torch.set_num_threads(1)
    figures, models = {}, {}
    for chunk in (3, 1):
        tiny = changed(PRESETS["dreamforge-tiny"], [f"chunk={chunk}"])
        game = small_config("matrix-game-universal", chunk=chunk)
        models[chunk], small_game = (
            WanModel(Checkpoint.random(config), Runtime(torch.device("cpu")), slots=2)
            for config in (tiny, game)
        )
        full = (changed(PRESETS[name], [f"chunk={chunk}"]) for name in (game.name, "dreamforge"))
        figures[chunk] = {
            "frames_of_lag": [frames_of_lag(model) for model in (models[chunk], small_game)],
            "tflop_a_frame": {
                c.name: costs.chunk_flops(c) / c.frames_per_step / 1e12 for c in full
            },
            "passes_a_frame": len(game.levels) / game.frames_per_step,
        }
    rounds = [{chunk: cpu_ms_a_frame(model) for chunk, model in models.items()} for _ in range(5)]
    for chunk, each in figures.items():
        each["tiny_cpu_ms_a_frame"] = statistics.median(times[chunk] for times in rounds)
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
