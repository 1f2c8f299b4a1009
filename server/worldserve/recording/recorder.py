"""Plays games in worker processes and writes them as a recording."""

import multiprocessing
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np

from worldserve.files import require_empty
from worldserve.recording.dreamer4 import Alignment, Dreamer4Task
from worldserve.recording.episodes import Header, write_episode, write_header
from worldserve.recording.game import Env, Game
from worldserve.recording.games import game_for

LONGEST_GAME = 400  # frames


@cache
def _open(environment: str, size: int) -> tuple[Game, Env]:
    game = game_for(environment, size)
    return game, game.make_env()


def _record_episode(folder: Path, environment: str, size: int, seed: int, number: int) -> int:
    game, env = _open(environment, size)
    episode = game.play(env, np.random.default_rng([seed, number]), LONGEST_GAME)
    write_episode(folder, number, episode)
    return len(episode)


def _begin(folder: Path, environment: str, size: int) -> None:
    require_empty(folder)
    write_header(folder, _header(environment, size))


def _header(environment: str, size: int) -> Header:
    game, env = _open(environment, size)
    return Header(size=size, world=game.world(env))


def open_dreamer4(
    path: Path, environment: str, size: int, alignment: Alignment | None
) -> Dreamer4Task:
    return Dreamer4Task(path, len(_header(environment, size).world.keys) + 1, size, alignment)


def convert(task: Dreamer4Task, folder: Path, environment: str, size: int) -> Iterator[int]:
    """Write another layout's games as a recording, yielding each game's length."""
    _begin(folder, environment, size)
    for number, episode in enumerate(task.episodes()):
        write_episode(folder, number, episode)
        yield len(episode)


def record(
    folder: Path, environment: str, *, size: int, frames: int, seed: int, workers: int
) -> Iterator[int]:
    """Record whole games until there are `frames` frames, yielding each game's length."""
    _begin(folder, environment, size)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        jobs = (pool.submit(_record_episode, folder, environment, size, seed, n) for n in count())
        running = deque(next(jobs) for _ in range(3 * workers))
        while running:
            length = running.popleft().result()
            frames -= length
            if frames > 0:
                running.append(next(jobs))
            yield length
