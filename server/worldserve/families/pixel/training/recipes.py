"""How each preset is trained."""

from fnmatch import fnmatch
from typing import Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from worldserve.families.pixel.config import PRESETS, NetworkConfig
from worldserve.model.settings import Settings


class Redraw(Settings):
    """Frames of the past are replaced by what the averaged model draws in their place."""

    frames: Literal["pair", "all"]
    passes: PositiveInt
    rounds: PositiveInt = 2  # a round redraws from the last round's past, so errors add up
    exaggeration: float = Field(default=1, ge=1)  # errors are scaled by up to this much


class Stage(Settings):
    share: PositiveFloat  # of the run's steps or minutes
    rate: PositiveFloat
    warm_up: PositiveInt  # steps
    from_average: bool = False  # begin from the averaged weights
    redraw: Redraw | None = None
    rollout: PositiveInt = 1  # frames that a stacked network draws in a row
    # Of windows, which are blanked, so that a network with a history has to draw from that.
    blind_share: float = Field(default=0, ge=0, le=1)
    motion_weight: NonNegativeFloat = 0  # extra loss in the pixels that have just changed
    player_weight: NonNegativeFloat = 0  # extra loss around the pixels of the player's colour
    rare_share: float = Field(default=0, ge=0, le=1)  # of windows, chosen to end in a rare frame
    huber: PositiveFloat | None = None  # errors above this count linearly, which draws no blends


class Teacher(Settings):
    """What a student takes from the checkpoint that it learns to imitate."""

    kept_blocks: tuple[NonNegativeInt, ...]
    sensitivities: tuple[float, ...] = ()  # the probe's, for each block, if any is dropped


class Recipe(Settings):
    network: NetworkConfig
    passes: PositiveInt
    steps: PositiveInt
    batch: PositiveInt  # windows a step, or frames for a stacked network; on each process
    window: int = Field(default=12, ge=3)  # frames, for a cached network
    stages: tuple[Stage, ...] = Field(min_length=1)
    optimizer: Literal["adamw", "muon"] = "adamw"
    learns: tuple[str, ...] = ("*",)  # globs of the parameters that may change
    rate_decays: bool = False  # linearly, to 0 at the end of the run
    past_noise: float = Field(default=0.35, ge=0, lt=1)
    pure_noise_share: float = Field(default=0, ge=0, le=1)  # of questions, asked at t = 1
    ungraded_frames: NonNegativeInt = 0  # a window's first frames have too little past to grade
    player_margin: NonNegativeInt = 3  # px
    position_std: PositiveFloat = 0.02
    first_gate: float = 0
    average_decay: float = Field(default=0.9995, ge=0, lt=1)
    held_out_games: PositiveInt = 14
    # What to learn beside the frames, as far as the recording has it.
    outputs: tuple[Literal["reward", "ended", "info"], ...] = ("reward", "ended", "info")
    outputs_weight: PositiveFloat = 0.002
    # If set, only the readout learns: from this many frames, which the network draws just once.
    readout_frames: PositiveInt | None = None
    teacher: Teacher | None = None  # `compress` sets it

    @model_validator(mode="after")
    def _suits_its_network(self) -> Self:
        if not self.network.history and any(stage.blind_share for stage in self.stages):
            raise ValueError("a blind_share needs a network with a history")
        if self.network.stacked:
            if self.passes > 1 or self.readout_frames or any(s.redraw for s in self.stages):
                raise ValueError(
                    "a stacked network takes one pass, and no redraw or readout_frames"
                )
        elif any(stage.rollout > 1 for stage in self.stages):
            raise ValueError("only a stacked network takes a rollout: use redraw")
        elif self.ungraded_frames >= self.window:
            raise ValueError(
                f"ungraded_frames ({self.ungraded_frames}) leaves no frame of the window "
                f"({self.window}) to learn from: lower it, or raise window"
            )
        return self

    def trains(self, parameter: str) -> bool:
        globs = ("readout.*",) if self.readout_frames else self.learns
        return any(fnmatch(parameter, glob) for glob in globs)

    @property
    def frames_per_step(self) -> int:
        return self.batch * (1 if self.network.stacked else self.window)


_PUBLISHED_LATER = Stage(
    share=7_500,
    rate=1e-4,
    warm_up=200,
    from_average=True,
    redraw=Redraw(frames="pair", passes=4),
    player_weight=4,
)
_MINI_FIRST = Stage(share=0.3, rate=2e-3, warm_up=100, player_weight=9, rare_share=0.25)
_MINI = Recipe(
    network=PRESETS["flappy-mini"].network.model_copy(update={"gated": False}),
    passes=1,
    steps=20_000,
    batch=64,
    window=12,
    stages=(
        _MINI_FIRST,
        _MINI_FIRST.model_copy(
            update={
                "share": 0.7,
                "warm_up": 1,
                "huber": 0.04,
                "redraw": Redraw(frames="all", passes=1, rounds=2, exaggeration=3),
            }
        ),
    ),
    optimizer="muon",
    rate_decays=True,
    past_noise=0.15,
    pure_noise_share=1,
    ungraded_frames=2,
    player_margin=5,
    position_std=0.7,
    first_gate=0.5,
    average_decay=0.998,
    held_out_games=64,
)


def _stacked(patch: int, width: int, depth: int, steps: int, batch: int, rate: float) -> Recipe:
    """The patch is for frames of 128 pixels, and is scaled with them."""
    first = Stage(share=0.5, rate=rate, warm_up=30, motion_weight=8, rare_share=0.1, huber=0.2)
    return Recipe(
        network=NetworkConfig(
            stacked=True,
            patch=patch,
            width=width,
            depth=depth,
            heads=width // 32,
            memory=4,
            predicts="frame",
            die_faces=8,
        ),
        passes=1,
        steps=steps,
        batch=batch,
        stages=(first, first.model_copy(update={"warm_up": 1, "rollout": 4})),
        optimizer="muon",
        rate_decays=True,
        position_std=0.3,
        first_gate=0.5,
        average_decay=0.99,
        held_out_games=64,
        outputs_weight=0.1,
    )


_SMALL = _stacked(patch=8, width=64, depth=2, steps=10_000, batch=32, rate=5e-3)
# With its window in sight, a network learns to shut the history out before it finds any use for it.
_BLIND = Stage(share=0.15, rate=5e-3, warm_up=30, blind_share=1)
_HISTORY = _SMALL.model_copy(
    update={
        "network": _SMALL.network.model_copy(update={"patch": 16, "depth": 4, "history": 32}),
        "steps": 5_000,
        "batch": 64,
        "stages": (_BLIND, Stage(share=0.85, rate=5e-3, warm_up=1, blind_share=0.5)),
        "position_std": 0.5,
    }
)

RECIPES = {
    "small": _SMALL,
    "history": _HISTORY,
    "medium": _stacked(patch=8, width=128, depth=4, steps=30_000, batch=32, rate=3e-3),
    "large": _stacked(patch=4, width=256, depth=6, steps=50_000, batch=64, rate=2e-3),
    "flappy-base": Recipe(
        network=PRESETS["flappy-base"].network,
        passes=2,
        steps=44_525,
        batch=8,
        window=16,
        stages=(
            Stage(share=29_525, rate=2e-4, warm_up=1_000),
            _PUBLISHED_LATER,
            _PUBLISHED_LATER.model_copy(update={"rare_share": 0.25}),
        ),
    ),
    "flappy-mini": _MINI,
    # For a finished `flappy-mini`, given with --from. The rest stays fixed, and so plays as before.
    "flappy-mini-gate": _MINI.model_copy(
        update={
            "network": PRESETS["flappy-mini"].network,
            "learns": ("gate.*",),
            "steps": 2_000,
            "batch": 4,
            "window": 9,
            "stages": (
                Stage(share=1, rate=0.04, warm_up=100, player_weight=1, rare_share=0.1, huber=0.01),
            ),
            "optimizer": "adamw",
            "past_noise": 0.1,
            "ungraded_frames": 3,
            "average_decay": 0.995,
            "held_out_games": 32,
        }
    ),
    # Also for --from. It adds the named numbers, and no picture changes.
    "flappy-mini-info": _MINI.model_copy(
        update={
            "network": PRESETS["flappy-mini"].network,
            "readout_frames": 12_000,
            "outputs": ("info",),
            "steps": 6_000,
            "batch": 64,
            "window": 26,
            "stages": (Stage(share=1, rate=4e-3, warm_up=100, rare_share=0.1),),
            "optimizer": "adamw",
            "outputs_weight": 1,
            "average_decay": 0.99,
            "held_out_games": 8,
        }
    ),
    "tiny": _MINI.model_copy(
        update={"network": PRESETS["tiny"].network, "steps": 200, "batch": 4, "window": 5}
    ),
}
