"""From a game to its world's scores: `python -m tests.benchmarks.own_games GAME FOLDER`.

It records, trains and evaluates, and keeps the film in FOLDER. A step that is done is not repeated.
"""

import argparse
import resource
import shlex
import subprocess
import time
from pathlib import Path

from tests.processes import WORLDSERVE

# What to record, the minutes of training, and the flags of `eval`.
GAMES = {
    "lake": (
        "--env FrozenLake-v1 --env-arg is_slippery=false --size 64 --frames 10000",
        10,
        "--games 200 --frames 100",
    ),
    "cartpole": ("--env CartPole-v1 --size 64 --frames 30000", 30, "--games 100"),
    "pong": (
        "--env ALE/Pong-v5 --size 64 --frames 60000",
        60,
        "--games 8 --frames 300 --decisions 32",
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


if __name__ == "__main__":
    main()
