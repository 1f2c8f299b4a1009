"""What a recording and the checkpoints trained on it say of their game."""

from collections.abc import Sequence, Set
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue, PositiveFloat, PositiveInt, model_validator

from worldserve.model.description import Axis, Key
from worldserve.model.interface import Action
from worldserve.model.settings import Settings

if TYPE_CHECKING:  # `play` would spend most of a short run importing torch
    from torch import Tensor

Byte = Annotated[int, Field(ge=0, le=255)]
Pixels = TypeVar("Pixels", "Tensor", NDArray[np.generic])
MOUSE_AXES = ("mouse_x", "mouse_y")  # axes of these names are `Action.mouse`
MOST_KEYS_AT_ONCE = 62  # each is a bit of an int64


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


class Number(Settings):
    """Something that the game tells beside each frame. It is served in `frame.info`."""

    name: str
    # A running total, such as a score. No picture need show it, so a model has to predict how much
    # each frame adds, and keep the sum, from 0, itself.
    counter: bool = False

    @classmethod
    def named(cls, name: str) -> Self:
        """Where nothing but its name is known."""
        return cls(name=name, counter=name == "score")


class GameRules(Settings):
    """A game's controls, and what it tells beside its frames.

    What the player did for a frame is an action number, which stands for the keys that were held,
    and a value for each of `axes`. Action 0 holds no key. `combinations` numbers the others:

    - "single": one key at a time, and key i is action i + 1.
    - "any": bit i of the number is key i, so there are too many actions to learn one by one.
    - a list: action i holds the keys `combinations[i]`, as in an Atari game.

    `held` turns the numbers of all three kinds into one flag a key. To serve, give `controls()` to
    `Description`, and read each `Action` with `action_number` and `axis_values`.
    """

    title: str
    fps: PositiveFloat = 30.0
    aspect: PositiveFloat = 1.0
    keys: tuple[Key, ...]
    combinations: Literal["single", "any"] | tuple[tuple[str, ...], ...] = "single"
    axes: tuple[Axis, ...] = ()
    numbers: tuple[Number, ...] = ()
    has_rewards: bool = False  # neither is known of a video, or in a recording of version 1
    has_endings: bool = False
    ending: Ending | None = None
    environment: str | None = None  # the Gymnasium id of the game that was recorded
    environment_arguments: dict[str, JsonValue] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _controls_agree(self) -> Self:
        for named in (self.axes, self.numbers):
            if len({each.name for each in named}) < len(named):
                raise ValueError(f"a name comes twice in {[each.name for each in named]}")
        if self.combinations == "any" and len(self.keys) > MOST_KEYS_AT_ONCE:
            raise ValueError(f"at most {MOST_KEYS_AT_ONCE} keys can be combined freely")
        if isinstance(self.combinations, tuple):
            if self.combinations[:1] != ((),):
                raise ValueError("the first of the combinations must hold no key")
            if unknown := set().union(*self.combinations) - {key.name for key in self.keys}:
                raise ValueError(f"the combinations name keys that are not listed: {unknown}")
        return self

    @property
    def action_count(self) -> int:
        if isinstance(self.combinations, tuple):
            return len(self.combinations)
        return len(self.keys) + 1 if self.combinations == "single" else 1 << len(self.keys)

    def keys_of(self, action: int) -> frozenset[str]:
        if isinstance(self.combinations, tuple):
            return frozenset(self.combinations[action])
        bits = action if self.combinations == "any" else (1 << action) >> 1
        return frozenset(key.name for bit, key in enumerate(self.keys) if bits >> bit & 1)

    def held(self, actions: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Action numbers [...] as [..., K]: whether each of `keys` is held."""
        kinds, places = np.unique(actions, return_inverse=True)
        table = [
            [key.name in down for key in self.keys] for down in map(self.keys_of, kinds.tolist())
        ]
        return np.array(table, np.bool_).reshape(len(kinds), len(self.keys))[places]

    def action_number(self, held: Set[str]) -> int:
        """Of the actions whose keys are all held, the one with most keys, and then the first."""
        if isinstance(self.combinations, tuple):
            possible = (keys for keys in self.combinations if held >= set(keys))
            return self.combinations.index(max(possible, key=len))
        down = [number for number, key in enumerate(self.keys) if key.name in held]
        if self.combinations == "any":
            return sum(1 << number for number in down)
        return down[0] + 1 if down else 0

    def axis_values(self, action: Action) -> tuple[float, ...]:
        """One for each of `axes`, in the game's own units and within its range."""
        given = {**action.axes, **dict(zip(MOUSE_AXES, action.mouse, strict=True))}
        return tuple(axis.clip(given.get(axis.name, 0.0)) for axis in self.axes)

    def action(self, number: int, axes: Sequence[float] = ()) -> Action:
        """The reverse of `action_number` and `axis_values`."""
        given = {axis.name: float(value) for axis, value in zip(self.axes, axes, strict=False)}
        right, down = (given.pop(name, 0.0) for name in MOUSE_AXES)
        return Action(self.keys_of(number), (right, down), axes=given)

    def controls(self) -> dict[str, Any]:
        """`Description`'s arguments for the keys, the axes and the mouse."""
        axes = [axis for axis in self.axes if axis.name not in MOUSE_AXES]
        listed = self.combinations if isinstance(self.combinations, tuple) else ()
        return {
            "keys": self.keys,
            "combinations": listed,
            "axes": axes,
            "takes_mouse": len(axes) < len(self.axes),
        }
