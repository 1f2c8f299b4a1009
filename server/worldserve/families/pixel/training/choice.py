"""From `--recipe` to a recipe: a preset, a file that changes one, or the automatic choice."""

import json
import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from worldserve.errors import WorldserveError, explain
from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.stacked import stacked_flops
from worldserve.families.pixel.training.recipes import RECIPES, Recipe
from worldserve.recording.episodes import Recording
from worldserve.recording.games import game_for
from worldserve.runtime.device import Runtime

AUTO = "auto"
# What training gets out of a device. They are constants, and not timed, so that a command chooses
# the same on a busy machine. Small batches keep only a few cores busy. The GPU's is an estimate.
CORE_FLOPS, MOST_CORES, GPU_FLOPS = 25e9, 8, 10e12
USUAL_MINUTES = 30  # to choose for, where none are given
FEWEST_FRAMES = {"large": 100_000, "medium": 20_000}  # on fewer, it learns them by heart
_NOT_FOR_A_FILE: dict[str, Any] = {
    "network": {"size", "actions", "controls", "outputs"},
    "teacher": True,
}

log = logging.getLogger(__name__)


def choose_recipe(
    recording: Recording, runtime: Runtime, minutes: float | None, source: Checkpoint | None
) -> Recipe:
    """The largest network that gets its preset's number of frames in the time."""
    header = recording.header
    rate = GPU_FLOPS if runtime.on_gpu else CORE_FLOPS * min(torch.get_num_threads(), MOST_CORES)
    flops = rate * 60 * (minutes or USUAL_MINUTES)

    def frames_seen(recipe: Recipe) -> float:
        return flops / (3 * stacked_flops(recipe.network))  # backward costs twice the forward

    if source and not source.config.network.stacked:
        return _continued(RECIPES["flappy-mini"], source, 64 if runtime.on_gpu else 2)
    if source:
        recipe = _continued(RECIPES["small"], source, 1)
    elif runtime.on_gpu and game_for(header.world.environment or "", header.size).die_faces:
        return _sized(RECIPES["flappy-mini"], header.size)
    else:
        recorded, recipe = sum(map(len, recording.games)), _sized(RECIPES["small"], header.size)
        for name, fewest in reversed(FEWEST_FRAMES.items()):
            larger = _sized(RECIPES[name], header.size)
            if recorded >= fewest and frames_seen(larger) >= larger.steps * larger.batch:
                recipe = larger
    # A longer run gains more from steadier steps than from more of them.
    batch = min(max(2 ** round(math.log2(frames_seen(recipe) ** 0.5 / 32)), 16), 128)
    steps = max(1, round(frames_seen(recipe) / batch))
    return recipe.model_copy(update={"batch": batch, "steps": steps})


def _continued(preset: Recipe, source: Checkpoint, batch: int) -> Recipe:
    """The preset's last stage, more gently, on a network that has been trained already."""
    stage, sizes = preset.stages[-1], source.config.network
    changes: dict[str, Any] = {"rate": min(stage.rate, 0.25 / sizes.width) / 4, "warm_up": 100}
    if stage.redraw:
        changes["redraw"] = stage.redraw.model_copy(update={"passes": source.config.passes})
    fields = {
        "network": sizes,
        "passes": source.config.passes,
        "batch": batch,
        "window": max(preset.window, sizes.memory + 1),
        "stages": (stage.model_copy(update=changes),),
        "pure_noise_share": 1 / source.config.passes**2,
    }
    return preset.model_copy(update=fields)


def _sized(preset: Recipe, size: int) -> Recipe:
    """With a patch that suits frames of this size."""
    sizes = preset.network
    if sizes.stacked:
        patch = math.ceil(sizes.patch * size / sizes.size)
    else:
        divisors = [patch for patch in range(1, size + 1) if size % patch == 0]
        patch = min(divisors, key=lambda patch: abs(math.log(patch / sizes.patch)))
    return preset.model_copy(
        update={"network": sizes.model_copy(update={"size": size, "patch": patch})}
    )


def _preset(name: Any) -> Recipe:
    if name not in list(RECIPES):
        raise WorldserveError(f"there is no preset {name!r}: there are {list(RECIPES)}")
    return RECIPES[name]


def preset_text(name: str) -> str:
    """A recipe file, without the fields that the recording decides."""
    return _preset(name).model_dump_json(indent=2, exclude=_NOT_FOR_A_FILE)


def find_recipe(
    name: str, size: int | None = None, automatic: Callable[[], Recipe] | None = None
) -> Recipe:
    """For frames of `size` pixels, if that is given."""

    def named(preset: Any) -> Recipe:
        if preset == AUTO and automatic:
            return automatic()
        return _sized(_preset(preset), size) if size else _preset(preset)

    if name == AUTO or name in RECIPES:
        return named(name)
    try:
        changes = json.loads(Path(name).read_text("utf-8-sig"))
        if not (isinstance(changes, dict) and isinstance(changes.get("network", {}), dict)):
            raise ValueError("it, and its `network`, must be JSON objects")
        base = named(changes.pop("preset")).model_dump() if "preset" in changes else {}
        network = base.get("network", {}) | changes.get("network", {})
        if size and network.get("size", size) != size:
            log.warning(
                "%s has a network.size of %s, but a world draws frames of its recording's size, "
                "which is %s: for another, record with --size",
                name,
                network["size"],
                size,
            )
        network |= {"size": size} if size else {}
        return Recipe.model_validate(base | changes | {"network": network})
    except FileNotFoundError:
        raise WorldserveError(f"{name!r} is not a file, nor one of {list(RECIPES)}") from None
    except (OSError, ValueError) as error:
        raise WorldserveError(f"cannot read the recipe {name}: {explain(error)}") from None
