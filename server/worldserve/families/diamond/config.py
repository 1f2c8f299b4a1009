"""DIAMOND's `config.json`. Sizes and sampler settings keep their published names."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from worldserve.families.diamond.games import ACTIONS
from worldserve.model.family import FamilyConfig
from worldserve.model.settings import Settings

CSGO, CSGO_ACTION_BITS = "csgo", 51
HEAD_SIZE, GROUP_SIZE = 8, 32  # channels of an attention head, and about those of a norm's group
# Denoising steps of CS:GO's denoiser and upsampler. Its published presets differ in nothing else.
QUALITY_STEPS = {"fast": (1, 1), "higher_quality": (3, 10)}


class LevelsConfig(Settings):
    """One entry for each level. Every level after the first halves the height and width."""

    channels: tuple[PositiveInt, ...] = Field(min_length=1, max_length=8)
    depths: tuple[PositiveInt, ...]
    attn_depths: tuple[bool, ...]
    cond_channels: int = Field(gt=0, multiple_of=2)

    @model_validator(mode="after")
    def _levels_agree(self) -> Self:
        if not len(self.channels) == len(self.depths) == len(self.attn_depths):
            raise ValueError("channels, depths and attn_depths must have the same length")
        if any(width % HEAD_SIZE for width in self.channels):
            raise ValueError(f"channels must be multiples of {HEAD_SIZE}")
        return self

    @property
    def stride(self) -> int:
        """Pixels to one position of the last level, along a side."""
        return 1 << len(self.channels) - 1


class DenoiserConfig(LevelsConfig):
    num_steps_conditioning: PositiveInt = 4  # past frames that it sees
    sigma_data: PositiveFloat = 0.5
    sigma_offset_noise: NonNegativeFloat


class UpsamplerConfig(DenoiserConfig):
    num_steps_conditioning: int = Field(default=1, ge=1, le=1)
    upsampling_factor: PositiveInt = 5


class RewardConfig(LevelsConfig):
    lstm_dim: PositiveInt = 512


class SamplerConfig(Settings):
    num_steps_denoising: int | None = Field(default=None, ge=1, le=100)  # None: as `quality` says
    sigma_min: PositiveFloat = 0.002
    sigma_max: PositiveFloat = 5
    rho: PositiveFloat = 7
    s_churn: NonNegativeFloat = 0
    s_noise: NonNegativeFloat = 1
    s_cond: NonNegativeFloat = 0  # noise on the past frames


class DiamondConfig(FamilyConfig):
    format_version: Literal[1] = 1
    family: Literal["diamond"] = "diamond"
    game: str  # an Atari game, or "csgo"
    height: PositiveInt  # of the denoiser's frames, before any upsampling
    width: PositiveInt
    fps: PositiveFloat = 15
    denoiser: DenoiserConfig
    sampler: SamplerConfig
    rew_end_model: RewardConfig | None = None  # Atari only
    upsampler: UpsamplerConfig | None = None  # CS:GO only, as are the next three
    upsampler_sampler: SamplerConfig | None = None
    quality: Literal["fast", "higher_quality"] = "fast"
    mouse_scale: PositiveFloat = 1  # the game's mouse units for each pixel moved
    compile_on_cpu: bool = False
    licence: str = ""

    @model_validator(mode="after")
    def _parts_suit_the_game(self) -> Self:
        if self.game == CSGO:
            if self.rew_end_model or not (self.upsampler and self.upsampler_sampler):
                raise ValueError("csgo needs upsampler and upsampler_sampler, and no rew_end_model")
        elif self.game not in ACTIONS:
            raise ValueError(f"game must be csgo or one of {', '.join(sorted(ACTIONS))}")
        elif not self.rew_end_model or self.upsampler or self.upsampler_sampler:
            raise ValueError("an Atari game needs rew_end_model, and has no upsampler")
        elif self.quality != "fast" or not self.sampler.num_steps_denoising:
            raise ValueError("quality is for csgo: for Atari, set sampler.num_steps_denoising")
        elif self.height % self.rew_end_model.stride or self.width % self.rew_end_model.stride:
            raise ValueError(f"height and width must be multiples of {self.rew_end_model.stride}")
        if self.history < 2 or self.denoiser.cond_channels % self.history:
            raise ValueError("num_steps_conditioning must be at least 2, and divide cond_channels")
        return self

    @property
    def history(self) -> int:
        return self.denoiser.num_steps_conditioning

    @property
    def num_actions(self) -> int:
        return CSGO_ACTION_BITS if self.game == CSGO else len(ACTIONS[self.game])

    @property
    def frame_size(self) -> tuple[int, int]:
        """The height and width that players see."""
        factor = self.upsampler.upsampling_factor if self.upsampler else 1
        return factor * self.height, factor * self.width
