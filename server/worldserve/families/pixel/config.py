"""The pixel family's `config.json`, and its presets."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from worldserve.model.family import FamilyConfig
from worldserve.model.game_rules import GameRules
from worldserve.model.settings import Settings
from worldserve.worlds.flappy import FLAPPY

# Past these, a larger batch draws frames no faster.
CPU_BATCH_TOKENS, GPU_BATCH_TOKENS, LARGEST_BATCH = 768, 8192, 32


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
    gated: bool = False  # paint over the background, only in the pixels that a gate opens
    die_faces: NonNegativeInt = 0  # faces of the die that decides what is new; 0 for no die
    time_base: PositiveFloat = 10_000.0
    rope_base: PositiveFloat = 10_000.0
    norm_eps: PositiveFloat = 1e-6
    head_norm_eps: PositiveFloat = 1e-6
    gelu: Literal["exact", "tanh"] = "exact"
    out_order: Literal["shift_scale", "scale_shift"] = "shift_scale"

    @model_validator(mode="after")
    def _sizes_divide(self) -> Self:
        if self.size % self.patch:
            raise ValueError("size must be a multiple of patch")
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the number of heads")
        if self.gated and self.predicts != "frame":
            raise ValueError("a gated network must predict the frame")
        return self

    def face(self, number: int) -> int:
        """The face, from 1, that a random number throws; 0 where there is no die."""
        return number % self.die_faces + 1 if self.die_faces else 0

    @property
    def tokens(self) -> int:
        return (self.size // self.patch) ** 2

    @property
    def patch_values(self) -> int:
        return 3 * self.patch**2

    @property
    def head_size(self) -> int:
        return self.width // self.heads


class PixelConfig(FamilyConfig):
    format_version: Literal[1] = 1
    family: Literal["pixel"] = "pixel"
    network: NetworkConfig
    world: GameRules
    passes: PositiveInt = 2
    context_noise: float = Field(default=0.05, ge=0, lt=1)

    @model_validator(mode="after")
    def _one_action_per_key(self) -> Self:
        if len({key.name for key in self.world.keys}) != self.network.actions - 1:
            raise ValueError(f"world.keys must name {self.network.actions - 1} different keys")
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
