"""The pixel family's `config.json`, and its presets."""

import math
from typing import Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from worldserve.families.pixel.controls import control_sizes
from worldserve.model.family import FamilyConfig
from worldserve.model.game_rules import GameRules
from worldserve.model.settings import Settings
from worldserve.worlds.flappy import FLAPPY

# Past these, a larger batch draws frames no faster.
CPU_BATCH_TOKENS, GPU_BATCH_TOKENS, LARGEST_BATCH = 768, 8192, 32
SAVED_FRAMES_BYTES = 7 << 20  # a server takes saves of 8 MiB


class Output(Settings):
    """A number that the network predicts beside each frame."""

    name: str
    kind: Literal["reward", "ended", "info"] = "info"
    values: tuple[float, ...] = ()  # it is one of these, the commonest first; or else continuous
    mean: float = 0
    scale: PositiveFloat = 1
    counts: bool = False  # the network predicts each frame's increase, and the session adds them up

    @property
    def width(self) -> int:
        return len(self.values) or 1

    @property
    def is_state(self) -> bool:
        """Whether it is a quantity such as a speed, which helps to predict the next frame."""
        return self.kind == "info" and not self.values and not self.counts


class NetworkConfig(Settings):
    size: PositiveInt = 128
    patch: PositiveInt = 8
    width: PositiveInt = 768
    depth: PositiveInt = 16
    heads: PositiveInt = 12
    actions: PositiveInt = 2  # action 0 presses nothing
    memory: PositiveInt = 15  # past frames that a frame attends to
    predicts: Literal["slope", "frame"] = "slope"
    centred: bool = False  # work on the difference from the mean frame, and fade noisy input
    noise_gain: NonNegativeFloat = 0  # what is left of faded input, so that one pass sees noise
    gated: bool = False  # paint over the background, only in the pixels that a gate opens
    die_faces: NonNegativeInt = 0  # faces of the die that decides what is new; 0 for no die
    stacked: bool = False  # take the past frames as input, in place of a KV cache
    history: NonNegativeInt = 0  # past frames that the queries read; 0 for none
    queries: PositiveInt = 16  # learned tokens that carry the history to the frame
    querying_blocks: PositiveInt = 2  # the first blocks, in which they read it
    controls: NonNegativeInt = 0  # keys and axes that come as a vector; 0 for numbered actions
    outputs: tuple[Output, ...] = ()
    time_base: PositiveFloat = 10_000.0
    rope_base: PositiveFloat = 10_000.0
    norm_eps: PositiveFloat = 1e-6
    head_norm_eps: PositiveFloat = 1e-6
    gelu: Literal["exact", "tanh"] = "exact"
    out_order: Literal["shift_scale", "scale_shift"] = "shift_scale"

    @model_validator(mode="after")
    def _sizes_divide(self) -> Self:
        if self.size % self.patch and not self.stacked:
            raise ValueError(f"size ({self.size}) must be a multiple of patch ({self.patch})")
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the number of heads")
        if self.gated and self.predicts != "frame":
            raise ValueError("a gated network must predict the frame")
        if self.stacked and (self.gated or self.centred):
            raise ValueError("a stacked network has gates of its own, and is not gated or centred")
        if self.history and not self.stacked:
            raise ValueError("only a stacked network can have a history")
        if 0 < self.history <= self.memory:
            raise ValueError(f"history must be longer than memory ({self.memory}), or 0")
        if self.history and self.querying_blocks >= self.depth:
            raise ValueError(
                f"querying_blocks ({self.querying_blocks}) must be less than depth ({self.depth}), "
                "so that a later block passes on what the queries found"
            )
        if self.history and self.span > (most := SAVED_FRAMES_BYTES // (3 * self.size**2)):
            raise ValueError(
                f"the history has {self.history} frames, and a save holds {most} of this size"
            )
        states = [output.is_state for output in self.outputs]
        if states != sorted(states, reverse=True):
            raise ValueError("the continuous numbers must come first among the outputs")
        return self

    def face(self, number: int) -> int:
        """The face, from 1, that a random number throws; 0 where there is no die."""
        return number % self.die_faces + 1 if self.die_faces else 0

    @property
    def side(self) -> int:
        """Patches in a row."""
        return math.ceil(self.size / self.patch)

    @property
    def groups(self) -> int:
        """Squares of 2 x 2 patches in a row, which are the tokens of a stacked network's blocks."""
        return (self.side + 1) // 2

    @property
    def span(self) -> int:
        """All the past frames that bear on the next."""
        return max(self.memory, self.history)

    @property
    def tokens(self) -> int:
        return self.side**2

    @property
    def patch_values(self) -> int:
        return 3 * self.patch**2

    @property
    def readings(self) -> int:
        return sum(output.width for output in self.outputs)

    @property
    def info_names(self) -> list[str]:
        return [output.name for output in self.outputs if output.kind == "info"]

    @property
    def head_size(self) -> int:
        return self.width // self.heads


class PixelConfig(FamilyConfig):
    format_version: Literal[1, 2] = 2
    family: Literal["pixel"] = "pixel"
    network: NetworkConfig
    world: GameRules
    passes: PositiveInt = 2
    context_noise: float = Field(default=0.05, ge=0, lt=1)

    @model_validator(mode="after")
    def _takes_the_controls(self) -> Self:
        if len({key.name for key in self.world.keys}) < len(self.world.keys):
            raise ValueError("world.keys must name different keys")
        for name, size in control_sizes(self.world, self.network.stacked).items():
            if getattr(self.network, name) != size:
                raise ValueError(f"world.keys and world.axes need network.{name} to be {size}")
        return self

    def largest_batch(self, on_gpu: bool) -> int:
        tokens = GPU_BATCH_TOKENS if on_gpu else CPU_BATCH_TOKENS
        return max(1, min(tokens // self.network.tokens, LARGEST_BATCH))


def _preset(name: str, passes: int, network: NetworkConfig) -> tuple[str, PixelConfig]:
    return name, PixelConfig(name=name, network=network, world=FLAPPY, passes=passes)


_SMALL = NetworkConfig(patch=16, memory=3, predicts="frame", centred=True)
PRESETS = dict(
    [
        _preset("flappy-base", 2, NetworkConfig()),
        _preset(
            "flappy-mini",
            1,
            _SMALL.model_copy(
                update={"width": 256, "depth": 4, "heads": 4, "die_faces": 8, "gated": True}
            ),
        ),
        # Next to no arithmetic at full frame size: for timing the serving layer, and for tests.
        _preset("tiny", 1, _SMALL.model_copy(update={"width": 16, "depth": 1, "heads": 1})),
    ]
)
