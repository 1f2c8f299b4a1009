"""How each preset is trained."""

from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from worldserve.errors import WorldserveError, explain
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
    player_weight: NonNegativeFloat = 0  # extra loss around the pixels of the player's colour
    rare_share: float = Field(default=0, ge=0, le=1)  # of windows, chosen to end in a rare frame
    huber: PositiveFloat | None = None  # errors above this count linearly, which draws no blends


class Recipe(Settings):
    network: NetworkConfig
    passes: PositiveInt
    steps: PositiveInt
    batch: PositiveInt  # windows a step, on each process
    window: int = Field(ge=3)  # frames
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
RECIPES = {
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
    "tiny": _MINI.model_copy(
        update={"network": PRESETS["tiny"].network, "steps": 200, "batch": 4, "window": 5}
    ),
}


def find_recipe(name: str) -> Recipe:
    if name in RECIPES:
        return RECIPES[name]
    try:
        return Recipe.model_validate_json(Path(name).read_text("utf-8-sig"))
    except FileNotFoundError:
        raise WorldserveError(f"{name!r} is not a file, nor one of {list(RECIPES)}") from None
    except (OSError, ValueError) as error:
        raise WorldserveError(f"cannot read the recipe {name}: {explain(error)}") from None
