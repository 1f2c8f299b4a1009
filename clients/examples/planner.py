"""Knows nothing of birds or pipes: it forks the world and tries both keys before each move.

Usage: planner.py [HOST:PORT] [FRAMES]
"""

import sys

from worldserve_client import Client, World

STRIDE = 6  # frames a move


def make(world: World, keys: list[str]) -> bool:
    """Make one move, and say whether the game goes on."""
    world.step(keys)
    return not [world.step() for _ in range(STRIDE - 1)][-1].ended


def survives(world: World, keys: list[str], moves: int) -> bool:
    with world.fork() as future:
        if not make(future, keys):
            return False
        return moves == 1 or any(survives(future, then, moves - 1) for then in ([], ["flap"]))


frames = int(sys.argv[2]) if len(sys.argv) > 2 else 120
with Client(*sys.argv[1:2]) as client, client.open(seed=7) as world:
    while not world.frame.ended and world.frame.index < frames:
        make(world, [] if survives(world, [], moves=5) else ["flap"])
    print(f"survived {world.frame.index} frames")
