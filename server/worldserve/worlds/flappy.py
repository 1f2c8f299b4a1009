"""Flappy Bird, the game that `flappy-mini` shows."""

from worldserve.model.description import Key
from worldserve.model.game_rules import Ending, GameRules, Number

ORANGE = Ending(low=(170, 0, 0), high=(255, 190, 100))
FLAPPY = GameRules(
    title="Flappy Bird",
    aspect=288 / 512,
    keys=(Key(name="flap", bindings=("Space", "ArrowUp"), momentary=True),),
    ending=ORANGE,
    environment="FlappyBird-v0",
)
# In the pixels of a 128 x 128 frame, from its top left corner.
NUMBERS = (
    Number(name="bird_y"),  # the row of the bird's centre
    Number(name="bird_speed"),  # the rows that it fell in this frame
    Number(name="gap_x"),  # the column of the left edge of the first pipe that it is not yet past
    Number(name="gap_y"),  # the row of the centre of that pipe's gap
    Number(name="score", counter=True),  # pipes passed
)
