"""What a world looks like and how it is controlled. Clients build their controls from this."""

from collections.abc import Iterable, Iterator, Sequence
from string import ascii_lowercase, digits
from typing import Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from worldserve.model.settings import Settings

_USUAL_BINDINGS = {
    **{letter: (f"Key{letter.upper()}",) for letter in ascii_lowercase},
    **{digit: (f"Digit{digit}",) for digit in digits},
    **dict.fromkeys(("up", "forward"), ("ArrowUp", "KeyW")),
    **dict.fromkeys(("down", "back"), ("ArrowDown", "KeyS")),
    "left": ("ArrowLeft", "KeyA"),
    "right": ("ArrowRight", "KeyD"),
    **dict.fromkeys(("space", "jump", "fire", "flap"), ("Space",)),
}
_SPARE_BINDINGS = (
    *(f"Digit{digit}" for digit in digits[1:]),
    *(f"Key{letter.upper()}" for letter in ascii_lowercase),
)


class Key(Settings):
    name: str
    bindings: tuple[str, ...] = ()  # KeyboardEvent.code values
    momentary: bool = False  # clients send one tap per press, however long it is held


class Axis(Settings):
    """A continuous control, such as a torque or a stick."""

    name: str
    low: float = -1.0
    high: float = 1.0

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"the axis {self.name} needs a low that is below its high")
        return self

    def clip(self, value: float) -> float:
        return min(max(value, self.low), self.high)


class Description(Settings):
    name: str = Field(max_length=255)
    title: str
    width: PositiveInt
    height: PositiveInt
    aspect: PositiveFloat  # width over height on screen, for frames that were squashed
    fps: PositiveFloat
    keys: tuple[Key, ...]
    combinations: tuple[tuple[str, ...], ...]  # the keys of each of the game's own actions, if any
    axes: tuple[Axis, ...]
    frames_per_step: PositiveInt  # a world's first step may give fewer
    start_images: NonNegativeInt  # the most that a world can start from
    takes_mouse: bool
    takes_prompt: bool
    views: tuple[str, ...]
    info: tuple[str, ...]  # the names of the numbers beside each frame
    takes_frame_actions: bool  # its step reads `Action.frames`

    def __init__(
        self,
        *,
        name: str,
        width: int,
        height: int,
        fps: float,
        keys: Sequence[Key | str] = (),
        combinations: Iterable[Sequence[str]] = (),
        axes: Iterable[Axis] = (),
        title: str | None = None,
        aspect: float | None = None,
        frames_per_step: int = 1,
        start_images: int = 0,
        takes_mouse: bool = False,
        takes_prompt: bool = False,
        views: Iterable[str] = (),
        info: Sequence[str] = (),
        takes_frame_actions: bool = False,
    ) -> None:
        """A key that is given by its name alone is bound to the keyboard key that suits it."""
        if isinstance(keys, str):
            raise TypeError(f"keys takes a list of names, such as {keys.split()}")
        super().__init__(  # type: ignore[call-arg]
            name=name,
            title=title or name,
            width=width,
            height=height,
            aspect=aspect or (width / height if width and height else 1),
            fps=fps,
            keys=tuple(bind(keys)),
            combinations=combinations,
            axes=axes,
            frames_per_step=frames_per_step,
            start_images=start_images,
            takes_mouse=takes_mouse,
            takes_prompt=takes_prompt,
            views=views,
            info=info,
            takes_frame_actions=takes_frame_actions,
        )

    @model_validator(mode="after")
    def _keys_differ(self) -> Self:
        if len(set(self.key_names)) < len(self.keys):
            raise ValueError(f"two keys have the same name: {self.key_names}")
        return self

    @property
    def key_names(self) -> list[str]:
        return [key.name for key in self.keys]

    @property
    def step_seconds(self) -> float:
        return self.frames_per_step / self.fps


def bind(keys: Sequence[Key | str]) -> Iterator[Key]:
    """No keyboard key is given out twice, and the shortest names choose first: `w` before `up`."""
    taken = {code for key in keys if isinstance(key, Key) for code in key.bindings}
    bound: dict[str, tuple[str, ...]] = {}
    for name in sorted((key for key in keys if isinstance(key, str)), key=len):
        bound[name] = tuple(c for c in _USUAL_BINDINGS.get(name.lower(), ()) if c not in taken)
        taken.update(bound[name])
    spare = ((code,) for code in _SPARE_BINDINGS if code not in taken)
    for key in keys:
        yield Key(name=key, bindings=bound[key] or next(spare, ())) if isinstance(key, str) else key
