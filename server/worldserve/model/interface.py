"""The slot interface: all that the engine knows of a model. A slot is room for one world."""

import logging
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeAlias, final

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar

from worldserve.errors import (
    BadInputError,
    FaultError,
    FullError,
    ModelError,
    WorldserveError,
)
from worldserve.model.description import Description
from worldserve.tracebacks import summarise

Image: TypeAlias = NDArray[np.uint8]  # [H, W, 3], RGB
PreparedStart = TypeVar("PreparedStart", default=Any)
PreparedPrompt = TypeVar("PreparedPrompt", default=Any)

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Action(Generic[PreparedPrompt]):
    """What the player did for one step."""

    keys: frozenset[str] = frozenset()
    mouse: tuple[float, float] = (0.0, 0.0)  # pixels moved, right and down
    prompt: str | None = None
    prepared: PreparedPrompt | None = None  # what `prepare_prompt` made of the prompt
    # Empty, or the keys and mouse of each frame, which `keys` and `mouse` then sum up.
    frames: "tuple[Action, ...]" = ()
    axes: Mapping[str, float] = field(default_factory=dict, hash=False)  # 0 for one left out


def random_action(description: Description, rng: random.Random) -> Action:
    """For trying a model out."""
    keys = frozenset(name for name in description.key_names if rng.random() < 0.3)
    moves = description.takes_mouse
    mouse = (rng.uniform(-40, 40), rng.uniform(-40, 40)) if moves else (0.0, 0.0)
    axes = {axis.name: rng.uniform(axis.low, axis.high) for axis in description.axes}
    return Action(keys, mouse, axes=axes)


@dataclass(frozen=True, slots=True)
class Start(Generic[PreparedStart]):
    """How a world begins: from a seed, with or without the client's own images, or from a save."""

    seed: int = 0
    prompt: str | None = None
    images: tuple[Image, ...] = ()  # oldest first, at the world's frame size
    image_actions: tuple[Action, ...] = ()  # what made each image, where that is known
    save: bytes | None = None
    view: str | None = None  # one of `Description.views`; by default the first
    prepared: PreparedStart | None = None  # what `prepare_start` made of the rest


Request = TypeVar("Request", Start, Action)


@dataclass(slots=True)  # not frozen, which would cost a microsecond a frame
class Picture:
    """One frame. It is sent later, from another thread, so its image must not be reused."""

    image: Image
    index: int  # frames drawn so far; 0 is the picture that the world starts from
    ended: bool = False
    # Set while the device may still be filling `image`: it blocks, on any thread, until it has.
    wait: Callable[[], None] | None = None
    reward: float | None = None
    info: Mapping[str, float] | None = None


@dataclass(frozen=True, slots=True)
class Scene:
    """What a world is set to now. None is for what the model does not have, or does not know."""

    prompt: str | None = None
    view: str | None = None
    from_images: bool | None = None  # it began from a client's own


@dataclass(frozen=True, slots=True)
class Compact:
    """A save that costs little to send, and may be less exact for it.

    `Start.save` brings back `save` with two more arrays, if they are not empty: "parts", joined,
    and "frames", stacked, as the client's codec left them.
    """

    save: bytes  # from `saves.write`
    parts: Sequence[bytes] = ()  # one that the last backup had too is not sent again
    frames: Sequence[Image] = ()  # the world's newest, oldest first, which the client has


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A world as it was. Its functions are called later, on another thread, to make a backup."""

    exact: Callable[[], bytes]  # as from `save`
    compact: Callable[[], Compact] | None = None  # for real time


@dataclass(frozen=True, slots=True)
class Diverged:
    """A step's result for a world whose values are no longer finite. Its session ends."""

    where: str = field(default="", compare=False)  # such as the name of a tensor


@dataclass(frozen=True, slots=True)
class Failed:
    """A step's result for a world that could not be stepped. Its session ends with this error."""

    error: WorldserveError


StepResult: TypeAlias = list[Picture] | Diverged | Failed


class SlotModel(ABC, Generic[PreparedStart, PreparedPrompt]):
    """A model that keeps `slots` worlds itself. Only the device thread calls it, unless stated.

    It needs a `description`, `slots`, `open` and `step`. Everything else has a default.
    """

    description: Description
    slots: int
    max_batch = 1  # the most slots in one step
    steps_to_fill = 0  # a new world's steps cost less until it has taken this many
    session_bytes = 0
    compact_frames = 0  # the most in `Compact.frames`
    step_flops = 0.0  # for one world, once its memory is full
    runs_on = ""  # the device and precision, in words, if they are not those that were asked for
    fingerprint = ""  # a digest of the weights, for `Describe` and the metrics

    @abstractmethod
    def open(self, slot: int, start: Start[PreparedStart]) -> tuple[int, Picture]:
        """Begin a world, and return its seed and picture. If it raises, the slot is as it was."""

    @abstractmethod
    def step(
        self, slots: Sequence[int], actions: Sequence[Action[PreparedPrompt]]
    ) -> list[StepResult] | Callable[[], list[StepResult]]:
        """Draw each slot's next frames.

        While the device is still drawing, return a function that waits for them instead.
        """

    def commit(self) -> None:
        """The last step's cache update, which no player waits for. It follows each step once."""

    def warm_up(self) -> float:
        """Compile every batch size. Returns the error against the reference, or raises if large."""
        return 0.0

    def prepare_start(self, start: Start[PreparedStart]) -> PreparedStart | None:
        """Slow work that needs no slot, such as an encoder's. It runs on one other thread."""
        return None

    def prepare_prompt(self, prompt: str) -> PreparedPrompt | None:
        """The same, for a prompt that arrives during play."""
        return None

    def wait(self) -> None:
        """Block until the device has finished all that it was given. If it is broken, raise."""

    def save(self, slot: int) -> bytes:
        """What `Start.save` needs to continue this world on any server with this model."""
        raise BadInputError("this model cannot save or fork its worlds")

    def snapshot(self, slot: int) -> Snapshot:
        """For a backup. It comes right after `commit`, so it should not wait for the device."""
        blob = self.save(slot)
        return Snapshot(lambda: blob)

    def scene(self, slot: int) -> Scene:
        """For clients, which cannot know this of a world that was loaded or forked."""
        return Scene()

    def fork(self, source: int, target: int) -> None:
        """Make the target slot an exact copy of the source."""
        self.open(target, self.prepare(Start(save=self.save(source))))

    def close(self, slot: int) -> None:
        """Forget the slot's world."""

    def memory_bytes(self) -> int:
        """All that is held on a GPU; on a CPU, what is set aside for slots. For any thread."""
        return self.slots * self.session_bytes

    def baselines(self) -> Mapping[str, Callable[[], object]]:
        """Plainer ways to take one world's step, by name, for `bench` to compare with."""
        return {}

    def peers(self, batch: int) -> Mapping[str, Callable[[], object]]:
        """Other engines' steps of `batch` worlds, by name, for `bench` to compare with."""
        return {}

    @property
    def can_save(self) -> bool:
        return type(self).save is not SlotModel.save

    @final
    def prepare(self, request: Request) -> Request:
        """Comes before every `open`, and before every step with a prompt."""
        if isinstance(request, Start):
            return replace(request, prepared=self.prepare_start(request))
        if request.prompt is None:
            return request
        return replace(request, prepared=self.prepare_prompt(request.prompt))

    @final
    def advance(
        self,
        slots: Sequence[int],
        actions: Sequence[Action[PreparedPrompt]],
        on_drawn: Callable[[list[StepResult]], None] = lambda results: None,
    ) -> list[StepResult]:
        """`step` and then `commit`, on any device. `on_drawn` gets the frames as soon as can be."""
        drawn = self.step(slots, actions)
        if callable(drawn):
            self.commit()  # only queued, so the device does not idle while the host sends
            on_drawn(results := drawn())
            return results
        on_drawn(drawn)
        self.commit()
        return drawn

    @final
    def contain(self, error: Exception) -> WorldserveError:
        """What to tell the one client whom this exception fails. Raises if the device is broken."""
        if isinstance(error, FaultError):
            raise error
        if isinstance(error, BadInputError | FullError):
            return error
        self.wait()  # a CUDA error is sticky, and comes again here
        log.error("the model raised an exception", exc_info=error)
        failure = ModelError(f"the model failed: {summarise(error)}")
        failure.__cause__ = error
        return failure
