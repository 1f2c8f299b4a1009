"""Which games have knowledge of their own."""

from worldserve.recording.flappy.game import Flappy
from worldserve.recording.game import Game

GAMES: dict[str, type[Game]] = {"FlappyBird-v0": Flappy}


def game_for(environment: str, size: int) -> Game:
    return GAMES.get(environment, Game)(environment, size)
