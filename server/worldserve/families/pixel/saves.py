"""A saved pixel world: its recent frames and their actions, which suit any weights of its game."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from worldserve.errors import BadInputError
from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.config import PRESETS
from worldserve.model import saves
from worldserve.model.game_rules import GameRules
from worldserve.model.interface import Compact, Image
from worldserve.model.settings import Settings

_KNOWN_MODELS = ("flappy-mini", "flappy-base")  # whose name tells a version 1 save's game
# In levels of 255. Flappy Bird's frames lie within 15 of its start frames, and FrozenLake's 45 off.
_COLOUR_TOLERANCE = 28


class Game(Settings):
    """What makes two checkpoints show the same world, whatever their names and networks."""

    title: str
    environment: str | None
    keys: tuple[str, ...]  # in the order that numbers the actions

    @classmethod
    def of(cls, rules: GameRules) -> Self:
        keys = tuple(key.name for key in rules.keys)
        return cls(title=rules.title, environment=rules.environment, keys=keys)

    def is_same(self, other: Self) -> bool:
        if self.environment and other.environment:
            return (self.environment, self.keys) == (other.environment, other.keys)
        return (self.title, self.keys) == (other.title, other.keys)

    def __str__(self) -> str:
        return f"{self.environment or self.title!r} with the keys {list(self.keys)}"


class Header(saves.Header):
    format_version: Literal[1, 2, 3] = 3
    frames_without_player: int = Field(ge=0)
    ended: bool
    game: Game | None = None  # since version 2
    # Since version 3: the axes that made each frame, if the world has any, and the last outcome.
    axes: tuple[tuple[float, ...], ...] = ()
    info: dict[str, float] = Field(default_factory=dict)
    reward: float | None = None
    waited: int = Field(default=0, ge=0)


@dataclass(frozen=True)
class Save:
    header: Header
    recent: list[tuple[Image, int]]  # oldest first, each with the action that made it

    def to_bytes(self) -> bytes:
        return saves.write(self.header, {"frames": np.stack(self._frames)} | self._other_arrays)

    def compact(self) -> Compact:
        """The network adds noise to its past, which hides what a codec has done to the frames."""
        return Compact(saves.write(self.header, self._other_arrays), frames=self._frames)

    @property
    def _frames(self) -> list[Image]:
        return [frame for frame, _ in self.recent]

    @property
    def _other_arrays(self) -> saves.Arrays:
        return {"actions": np.array([action for _, action in self.recent], np.int64)}


def read_save(blob: bytes, checkpoint: Checkpoint) -> Save:
    """It may hold more or fewer frames than this checkpoint remembers."""
    config, size = checkpoint.config, checkpoint.config.network.size
    header, arrays = saves.read(
        blob, Header, config.name, checkpoint.fingerprint, portable={"frames", "actions"}
    )
    frames, actions = (arrays.get(name, np.empty(0)) for name in ("frames", "actions"))
    if not (
        (frames.dtype.name, frames.ndim, actions.dtype.name) == ("uint8", 4, "int64")
        and actions.shape == frames.shape[:1]
        and frames.shape[-1] == 3
        and frames.size
    ):
        raise BadInputError("the save's frames and actions are damaged")
    if header.fingerprint != checkpoint.fingerprint:
        _require_same_game(header, frames[-1], checkpoint)
    if frames.shape[1:3] != (size, size):
        raise BadInputError(
            f"the save is from another model, whose frames are {frames.shape[2]} pixels wide, "
            f"where this one's are {size}"
        )
    shapes = [len(axes) for axes in header.axes]
    if shapes and shapes != [len(config.world.axes)] * len(frames):
        raise BadInputError("the save holds axes that this world does not have")
    if not 0 <= actions.min() <= actions.max() < config.world.action_count:
        raise BadInputError("the save holds actions that this world does not have")
    kept = slice(-config.network.span, None)
    # Copied, or a world would hold on to all of a long save.
    return Save(header, list(zip(frames[kept].copy(), actions[kept].tolist(), strict=True)))


def _require_same_game(header: Header, frame: Image, checkpoint: Checkpoint) -> None:
    ours, theirs = Game.of(checkpoint.config.world), header.game
    if not theirs and header.model in _KNOWN_MODELS:
        theirs = Game.of(PRESETS[header.model].world)
    if theirs:
        is_same = ours.is_same(theirs)
    else:  # version 1 names no game, and retraining changes a model's name: its frames must tell
        starts = checkpoint.start_frames[:8, -1].numpy()
        distance = np.abs(_colours(frame) - _colours(starts)).mean()
        is_same = header.model == checkpoint.config.name or distance <= _COLOUR_TOLERANCE
    if not is_same:
        raise BadInputError(
            f"the save is from another model, {header.model!r}, of another world: it shows "
            f"{theirs or 'other colours'}, and this is {ours}"
        )


def _colours(frames: Image) -> NDArray[np.float64]:
    """Each channel's deciles, which neither scrolling nor blur changes much."""
    sample = frames[..., ::2, ::2, :].reshape(-1, 3)
    return np.asarray(np.quantile(sample, np.linspace(0.05, 0.95, 10), axis=0))
