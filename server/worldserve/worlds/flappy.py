"""Flappy Bird, the game that `flappy-mini` shows."""

from worldserve.model.description import Key
from worldserve.model.game_rules import Ending, GameRules

ORANGE = Ending(low=(170, 0, 0), high=(255, 190, 100))
FLAPPY = GameRules(
    title="Flappy Bird",
    aspect=288 / 512,
    keys=(Key(name="flap", bindings=("Space", "ArrowUp"), momentary=True),),
    ending=ORANGE,
    environment="FlappyBird-v0",
)
