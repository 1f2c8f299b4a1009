"""A game whose every rule is known: a dot in a corridor, with a prize at one end."""

import numpy as np

from worldserve.model.description import Axis, Key
from worldserve.model.game_rules import GameRules, Number
from worldserve.recording.episodes import Episode, Header, Step, write_episode, write_header

SIZE, CELLS = 14, 7
RULES = GameRules(
    title="Corridor",
    keys=(Key(name="right"), Key(name="fire")),
    combinations="any",
    axes=(Axis(name="dial", low=-2, high=2),),
    numbers=(Number(name="cell"), Number(name="dial"), Number(name="shots", counter=True)),
    has_rewards=True,
    has_endings=True,
)


def picture(cell, size=SIZE):
    frame = np.zeros((size, size, 3), np.uint8)
    frame[6:8, 2 * cell : 2 * cell + 2] = 255
    return frame


def play(rng, size=SIZE):
    """Right moves one cell. Fire counts a shot, but only together with right."""
    cell, shots, steps = 0, 0, [Step(picture(0, size), 0, (0,), numbers=(0, 0, 0))]
    while cell < CELLS - 1:
        action, dial = int(rng.integers(4)), rng.uniform(-2, 2)
        cell, shots = cell + action % 2, shots + (action == 3)
        won, told = cell == CELLS - 1, (cell, dial, shots)
        steps.append(Step(picture(cell, size), action, (dial,), 0.1 * won, won, False, told))
    return Episode.of(steps)


def record(folder, games, size=SIZE):
    folder.mkdir(parents=True, exist_ok=True)
    write_header(folder, Header(size=size, world=RULES))
    rng = np.random.default_rng(0)
    for number in range(games):
        write_episode(folder, number, play(rng, size))
    return folder
