"""What a recording and the checkpoints trained on it say of their game."""

from typing import Annotated, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from worldserve.model.description import Key
from worldserve.model.settings import Settings

Byte = Annotated[int, Field(ge=0, le=255)]
Pixels = TypeVar("Pixels", Tensor, NDArray[np.generic])


class Ending(Settings):
    """The game is over once the player's colour has been missing for some frames in a row."""

    low: tuple[Byte, Byte, Byte]
    high: tuple[Byte, Byte, Byte]
    pixels: PositiveInt = 3
    frames: PositiveInt = 3

    def mask(self, images: Pixels) -> Pixels:
        """Bytes [..., 3] to booleans [...]: which pixels have the player's colour."""
        red, green, blue = (
            (images[..., channel] >= low) & (images[..., channel] <= high)  # type: ignore[operator]
            for channel, (low, high) in enumerate(zip(self.low, self.high, strict=True))
        )
        return red & green & blue  # type: ignore[no-any-return]


class GameRules(Settings):
    title: str
    fps: PositiveFloat = 30.0
    aspect: PositiveFloat = 1.0
    keys: tuple[Key, ...]  # key i is action i + 1
    ending: Ending | None = None
    environment: str | None = None  # the Gymnasium id of the game that was recorded
