"""From a game to its world's scores: `python -m tests.benchmarks.own_games GAME FOLDER`.

It records, trains and evaluates, and keeps the film in FOLDER. A step that is done is not repeated.
"""

import argparse
import resource
import shlex
import subprocess
import time
from pathlib import Path

import numpy as np

from tests.processes import WORLDSERVE
from worldserve.model.registry import find, load_model
from worldserve.recording.dreams import Dreamer, Plan
from worldserve.recording.players import constant_player, plain_controls, random_player
from worldserve.runtime.device import Runtime

# What to record, the minutes of training, and the flags of `eval`.
GAMES = {
    "lake": (
        "--env FrozenLake-v1 --env-arg is_slippery=false --size 64 --frames 30000 --game-frames 40",
        10,
        "--games 100 --frames 50 --decisions 32",
    ),
    "cartpole": ("--env CartPole-v1 --size 64 --frames 30000", 30, "--games 50 --decisions 32"),
    "pong": (
        "--env ALE/Pong-v5 --size 64 --frames 60000",
        60,
        "--games 8 --frames 300 --decisions 0",
    ),
}


def cpu_seconds():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def worldserve(*arguments):
    words = [str(argument) for argument in arguments]
    print("$ worldserve", shlex.join(words), flush=True)
    began, used = time.monotonic(), cpu_seconds()
    subprocess.run([*WORLDSERVE, *words], check=True)
    print(f"{time.monotonic() - began:.0f} s, {cpu_seconds() - used:.0f} CPU-seconds", flush=True)


def watch_pong(world):
    """No mean error sees a ball of one pixel. The rows and columns are those of the open field."""
    rules = find(str(world)).config.world
    dreamer = Dreamer(load_model(str(world), Runtime.choose("cpu"), 1), rules)
    for key in ("right", "left"):
        (game,) = dreamer.dream([Plan(None, constant_player(plain_controls(rules)[key]), 30)])
        green = game.frames[-1, 10:59, 55:58, 1].max(axis=1)
        print(f"holding {key} for 30 frames puts the paddle in row {10 + green.argmax()}")
    players = (random_player(rules, np.random.default_rng(seed), 0.3) for seed in range(20))
    games = list(dreamer.dream(Plan(None, player, 300) for player in players))
    alive = sum(game.frames[-50:, 11:58, 10:54, 2].max() > 50 for game in games)
    print(f"{alive} of {len(games)} games of 300 frames still show a ball in their last 50")
    print(f"their mean total reward is {np.mean([game.rewards.sum() for game in games]):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", choices=GAMES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, help="of training, in place of the game's own")
    options = parser.parse_args()
    record, minutes, evaluate = GAMES[options.game]
    minutes = options.minutes or minutes
    games = options.folder / options.game
    world = options.folder / f"{options.game}-{minutes:g}-minutes"
    trained = world / "trained"

    if not (games / "recording.json").exists() or (games / "unfinished.json").exists():
        worldserve("record", games, *record.split())
    if not trained.exists():
        worldserve("train", games, world, "--minutes", minutes)
        trained.touch()
    worldserve("eval", world, *evaluate.split(), "--video", world / "film.gif")
    if options.game == "pong":
        watch_pong(world)


if __name__ == "__main__":
    main()
