"""Which games have knowledge of their own."""

from collections.abc import Mapping
from typing import Any

from worldserve.recording.flappy.game import Flappy
from worldserve.recording.game import Game

GAMES: dict[str, type[Game]] = {"FlappyBird-v0": Flappy}


def game_for(environment: str, size: int, arguments: Mapping[str, Any] | None = None) -> Game:
    return GAMES.get(environment, Game)(environment, size, arguments)
