"""What a history gains and costs: `python -m tests.benchmarks.memory --seed N --json`.

It plays fresh panoramas on the two checkpoints in tests/families/pixel/panorama_worlds, which
`--train FOLDER` makes anew.
"""

import argparse
import json
import os
import statistics
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from tests.benchmarks.own_games import worldserve
from tests.e2e.soak import megabytes
from tests.recording import panorama
from worldserve.model.registry import load_model
from worldserve.model.timing import open_copies, time_slots, time_step
from worldserve.recording.checks.revisits import AWAY_FRAMES, revisit_psnr
from worldserve.recording.dreams import CHECK_SEED, Dreamer
from worldserve.recording.game import Game
from worldserve.recording.players import Control
from worldserve.runtime.device import Runtime

WORLDS = Path(__file__).parents[1] / "families/pixel/panorama_worlds"
GAME = Game(panorama.ID, panorama.VIEW * panorama.CELL)
FURTHEST = 16  # steps out, so that the history of 32 frames still holds the first view


def out_and_back(seed, count):
    """Every part of a scored view has been out of sight for 17 frames or more."""
    rng = np.random.default_rng([CHECK_SEED, seed])
    with closing(GAME.make_env()) as env:
        for _ in range(count):
            steps = int(rng.integers(AWAY_FRAMES // 2, FURTHEST + 1))
            path = rng.permutation([panorama.LEFT, panorama.RIGHT]).repeat(steps).tolist()
            yield GAME.play(env, rng, 2 * steps + 1, lambda view, p=path: Control(p[view.moves]))


def frame_ms(models):
    """Of a step and its cache update, with a full history, in turns."""
    times = {name: [] for name in models}
    for model in models.values():
        open_copies(model)
    for _ in range(40):
        for name, model in models.items():
            time_step(model, 1)
            times[name] += [time_step(model, 1)[1] for _ in range(10)]
    return {name: statistics.median(samples) * 1e3 for name, samples in times.items()}


def long_life(model):
    open_copies(model)
    figures, times = {}, {"100": [], "10000": []}
    for frame in range(1, 10_001):
        time_slots(model, [0, 1] if frame <= 100 else [1])
        if str(frame) in times:
            figures[f"mb_at_frame_{frame}"] = megabytes(os.getpid())
    for _ in range(100):
        for slot, samples in enumerate(times.values()):
            samples.append(time_slots(model, [slot])[1] * 1e3)
    return figures | {f"ms_at_frame_{at}": statistics.median(ms) for at, ms in times.items()}


def train(folder):
    game = "--env", panorama.ID, "--policy", "tests.recording.panorama:Wanderer", "--size", 32
    worldserve("record", folder / "games", *game, "--frames", 80_000, "--game-frames", 100)
    for recipe in sorted(WORLDS.glob("*.json")):
        worldserve("train", folder / "games", folder / recipe.stem, "--recipe", recipe)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scenes", type=int, default=48)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--long", action="store_true", help="also play to frame 10,000")
    parser.add_argument("--worlds", type=Path, default=WORLDS, help="a folder of checkpoints")
    parser.add_argument("--train", type=Path, metavar="FOLDER")
    flags = parser.parse_args()
    if flags.train:
        train(flags.train)
    torch.set_num_threads(1)
    models = {
        config.parent.name: load_model(str(config.parent), Runtime.choose("cpu"), None)
        for config in sorted((flags.train or flags.worlds).glob("*/config.json"))
    }
    games = list(out_and_back(flags.seed, flags.scenes))
    for model in models.values():
        model.warm_up()
    psnr = {name: revisit_psnr(Dreamer(model, GAME.rules), games) for name, model in models.items()}
    cost = frame_ms(models)
    figures = {
        "psnr_gain_db": psnr["history"] - psnr["plain"],
        "cost_ratio": cost["history"] / cost["plain"],
        **{f"{name}_psnr_db": value for name, value in psnr.items()},
        **{f"{name}_frame_ms": value for name, value in cost.items()},
        **(long_life(models["history"]) if flags.long else {}),
    }
    lines = (f"{name:24}{value:.4g}" for name, value in figures.items())
    print(json.dumps(figures) if flags.json else "\n".join(lines))


if __name__ == "__main__":
    main()
