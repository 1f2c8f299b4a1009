"""How long games last in a world, from its own starts, and in the real game."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from worldserve.recording.checks.findings import Row
from worldserve.recording.checks.replays import until_its_end
from worldserve.recording.dreams import CHECK_SEED, Dreamer, Plan
from worldserve.recording.game import Game
from worldserve.recording.players import (
    Control,
    Player,
    constant_player,
    plain_controls,
    random_player,
)
from worldserve.recording.spaces import Env

MOST_CONSTANT_PLAYERS = 6
CONSTANT_GAMES = 8  # they differ only by their starts


def game_lengths(game: Game, env: Env, dreamer: Dreamer, games: int, frames: int) -> Iterator[Row]:
    def always(control: Control, _: np.random.Generator) -> Player:
        return constant_player(control)

    constant = list(plain_controls(dreamer.rules).items())[:MOST_CONSTANT_PLAYERS]
    players: list[tuple[str, int, Callable[[np.random.Generator], Player]]] = [
        *(
            (f"holding {name}", min(games, CONSTANT_GAMES), partial(always, c))
            for name, c in constant
        ),
        ("with random keys", games, partial(random_player, dreamer.rules)),
    ]
    # A world has no time limit of its own, so both sides get the game's.
    frames = min(frames, (env.spec and env.spec.max_episode_steps) or frames)
    for name, count, player in players:
        keys = [[CHECK_SEED, 1, number] for number in range(count)]
        real = [
            len(
                until_its_end(
                    game.play(
                        env,
                        np.random.default_rng([*key, 1]),
                        frames + 1,
                        player(np.random.default_rng(key)),
                    )
                )
            )
            - 1
            for key in keys
        ]
        drawn = dreamer.dream(
            Plan(None, player(np.random.default_rng(key)), frames) for key in keys
        )
        yield Row(
            f"median game length {name}",
            float(np.median([*map(len, drawn)])),
            float(np.median(real)),
        )
