"""Plays games in worker processes and writes them as a recording."""

import multiprocessing
import os
import random
import signal
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch

from worldserve.errors import WorldserveError
from worldserve.recording.dreamer4 import Alignment, Dreamer4Task
from worldserve.recording.episodes import (
    HEADER_FILE,
    START_COUNT,
    Episode,
    Header,
    StoredGame,
    episode_path,
    read_header,
    write_episode,
    write_header,
)
from worldserve.recording.games import game_for
from worldserve.recording.players import exploring, policy_player
from worldserve.recording.unfinished import Plan, unfinished


def _record_episode(folder: Path, header: Header, plan: Plan, number: int) -> int:
    if (path := episode_path(folder, number)).exists():
        return len(StoredGame.open(path, header))
    game = game_for(plan.env, plan.size, plan.env_arguments)
    game.rules = header.world
    # A new one, because `reset` may keep something of the last game, such as a wing's position.
    with closing(game.make_env()) as env:
        rng = np.random.default_rng([plan.seed, number])
        _seed_libraries(int(rng.spawn(1)[0].integers(2**31)))
        player = policy_player(plan.policy, env) if plan.policy else None
        if player and plan.explore:
            player = exploring(player, game.player(rng), plan.explore, rng)
        episode = game.play(env, rng, plan.game_frames, player)
    write_episode(folder, number, episode)
    return len(episode)


def _seed_libraries(seed: int) -> None:
    """So that a policy which draws from them plays the same game in any worker."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def open_dreamer4(
    path: Path, environment: str, size: int, alignment: Alignment | None
) -> Dreamer4Task:
    return Dreamer4Task(path, game_for(environment, size).rules.action_count, size, alignment)


def convert_dreamer4(
    task: Dreamer4Task, folder: Path, environment: str, size: int, starts: int
) -> Iterator[int]:
    untold = {"numbers": (), "has_rewards": False, "has_endings": False}
    rules = game_for(environment, size).rules.model_copy(update=untold)
    source = f"{task.path.resolve()}, {task.alignment}"
    plan = Plan(env=environment, size=size, frames=task.frame_count, source=source)
    return convert(task.episodes(), folder, Header(size=size, world=rules, starts=starts), plan)


def convert(games: Iterable[Episode], folder: Path, header: Header, plan: Plan) -> Iterator[int]:
    """Write games from another source as a recording, yielding each one's length."""
    with unfinished(folder, plan):
        write_header(folder, header)
        for number, episode in enumerate(games):
            if not episode_path(folder, number).exists():
                write_episode(folder, number, episode)
            yield len(episode)


def record(
    folder: Path,
    environment: str,
    *,
    size: int,
    frames: int,
    seed: int,
    workers: int,
    arguments: Mapping[str, Any] | None = None,
    game_frames: int = 400,
    starts: int = START_COUNT,
    policy: str | None = None,
    explore: float = 0,
) -> Iterator[int]:
    """Record whole games until there are `frames` frames, yielding each game's length."""
    game = game_for(environment, size, arguments)
    header = Header(size=size, world=game.rules, starts=starts)
    if policy:  # tried here, so that a mistake in it leaves no folder behind
        with closing(game.make_env()) as env:
            game.play(env, np.random.default_rng(seed), 2, policy_player(policy, env))
    asked = Plan(
        env=environment,
        env_arguments=dict(arguments or {}),
        size=size,
        frames=frames,
        game_frames=game_frames,
        seed=seed,
        policy=policy,
        explore=explore if policy else 0,
        games_ahead=3 * workers,
    )
    with unfinished(folder, asked) as plan, _worker_pool(workers) as pool:
        if (folder / HEADER_FILE).exists():
            header = read_header(folder)  # which may promise less, if an earlier release began it
        else:
            write_header(folder, header)
        jobs = (pool.submit(_record_episode, folder, header, plan, n) for n in count())
        running = deque(next(jobs) for _ in range(plan.games_ahead))
        while running:
            length = running.popleft().result()
            frames -= length
            if frames > 0:
                running.append(next(jobs))
            yield length


@contextmanager
def _worker_pool(workers: int) -> Iterator[ProcessPoolExecutor]:
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _follow_parent)
    try:
        yield pool
    except BrokenProcessPool:
        raise WorldserveError(
            "a worker was killed: repeat the command, with fewer --workers if memory ran out"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """A pool's workers would wait for work for ever once their parent has been killed."""
    parent = multiprocessing.parent_process()
    assert parent

    def leave_with_it() -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    threading.Thread(target=leave_with_it, daemon=True).start()
