"""`worldserve compress`, for a pixel world: the student's recipe, and its run."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import distributed

from worldserve.errors import WorldserveError
from worldserve.families.pixel.checkpoint import Checkpoint, load_checkpoint
from worldserve.families.pixel.config import PixelConfig
from worldserve.families.pixel.saves import Game
from worldserve.families.pixel.training.command import choose_runtime, follow, with_flags
from worldserve.families.pixel.training.fitting import require_same_size
from worldserve.families.pixel.training.gate_probe import probe
from worldserve.families.pixel.training.recipes import RECIPES, Recipe, Redraw, Stage, Teacher
from worldserve.families.pixel.training.run import CHUNK_CACHE_BYTES, Run, begun_run
from worldserve.model.family import CompressRequest, Figures
from worldserve.recording.checks.evaluation import HELD_OUT
from worldserve.recording.episodes import Recording
from worldserve.runtime.device import Runtime

CPU_STEPS, GPU_STEPS = 3_000, 10_000
CPU_TOKENS, GPU_TOKENS = 1_024, 16_384  # that a batch's frames attend to
GRADED_FRAMES = 6
NOISE_GAIN = 0.5


def student_recipe(
    config: PixelConfig, passes: int, teacher: Teacher, recording: Recording, on_gpu: bool
) -> Recipe:
    sizes, has_fewer_passes = config.network, passes < config.passes
    changes: dict[str, object] = {"depth": len(teacher.kept_blocks)}
    if sizes.centred and has_fewer_passes:
        changes["noise_gain"] = NOISE_GAIN
    fields = {
        "network": sizes.model_copy(update=changes),
        "passes": passes,
        "steps": GPU_STEPS if on_gpu else CPU_STEPS,
        "held_out_games": HELD_OUT,  # those that the report may check against
        "teacher": teacher,
    }
    rate = min(3e-3, 0.4 / sizes.width)
    if sizes.stacked:
        preset = RECIPES["history" if sizes.history else "small"]
        stage = preset.stages[-1].model_copy(update={"rate": rate, "warm_up": 20})
        return preset.model_copy(update=fields | {"stages": (stage,)})
    first = Stage(
        share=0.4,
        rate=rate,
        warm_up=20,
        player_weight=9,
        rare_share=0.25,
        huber=0.02 if has_fewer_passes else 0.04,
    )
    # Where the two may choose different futures, an exaggerated difference is no error to learn.
    own = Redraw(frames="all", passes=passes, exaggeration=1 if config.passes > 1 else 2)
    tokens = GPU_TOKENS if on_gpu else CPU_TOKENS
    window = min(sizes.memory + GRADED_FRAMES, _longest_window(recording))
    fields |= {
        "stages": (first, first.model_copy(update={"share": 0.6, "warm_up": 1, "redraw": own})),
        "batch": max(1, tokens // (sizes.tokens * (sizes.memory + 1))),
        "window": window,
        "ungraded_frames": max(1, window - GRADED_FRAMES),
        "past_noise": 2 * config.context_noise,
        "average_decay": 0.98,
        "outputs_weight": 1e-4,
    }
    return RECIPES["flappy-mini"].model_copy(update=fields)


def _longest_window(recording: Recording) -> int:
    """One that half of the games hold, both those that are learned from and those held out."""
    parts = recording.split(HELD_OUT)
    return max(3, min(statistics.median_high(map(len, games)) for games in parts))


def _sizes_asked(request: CompressRequest, config: PixelConfig) -> tuple[int, int]:
    """The student's passes and blocks."""
    sizes = config.network
    passes, blocks = request.passes or config.passes, request.blocks or sizes.depth
    has = f"{request.teacher} has passes={config.passes} and blocks={sizes.depth}"
    if passes > config.passes or blocks > sizes.depth:
        raise WorldserveError(f"{has}, and its student can have no more of either")
    if (passes, blocks) == (config.passes, sizes.depth):
        flags = "--passes, --blocks or both" if config.passes > 1 else "--blocks"
        raise WorldserveError(f"{has}: ask for fewer with {flags}")
    if sizes.history and blocks <= sizes.querying_blocks:
        raise WorldserveError(
            f"the first {sizes.querying_blocks} blocks read the history, and another must follow "
            f"them: --blocks must be at least {sizes.querying_blocks + 1}"
        )
    return passes, blocks


def blocks_to_keep(
    sensitivities: Sequence[float], count: int, config: PixelConfig
) -> tuple[int, ...]:
    """The last, the first, and the most sensitive of each of some equal runs of those between.

    The ends suit the output layer and the embedding, and the others' sensitivity grows with depth.
    A student that lacks an end, or many blocks in a row, recovers slowly.
    """
    sizes = config.network
    first = sizes.querying_blocks if sizes.history else 1
    kept = [sizes.depth - 1, *range(first)][:count]
    if count > len(kept):
        runs = np.array_split(np.arange(first, sizes.depth - 1), count - len(kept))
        kept += [max(run.tolist(), key=sensitivities.__getitem__) for run in runs]
    return tuple(sorted(kept))


def _require_its_game(teacher: Checkpoint, recording: Recording) -> None:
    ours, theirs = teacher.config.world, recording.header.world
    if not Game.of(ours).is_same(Game.of(theirs)):
        raise WorldserveError(
            f"the checkpoint shows {Game.of(ours)}, and the recording {Game.of(theirs)}"
        )
    if (ours.combinations, ours.axes) != (theirs.combinations, theirs.axes):
        raise WorldserveError("the recording has other axes or combinations than the checkpoint")
    require_same_size(teacher, recording)


def _chosen_blocks(
    teacher: Checkpoint, blocks: int, recording: Recording, runtime: Runtime, seed: int
) -> Teacher:
    config = teacher.config
    whole = Teacher(kept_blocks=tuple(range(config.network.depth)))
    if blocks == config.network.depth:
        return whole
    recipe = student_recipe(config, config.passes, whole, recording, runtime.on_gpu)
    measured = probe(teacher, recording, recipe, runtime.device, seed)
    if distributed.is_initialized():  # so that all drop the same blocks
        distributed.broadcast(measured, src=0)
    shares = tuple(measured.tolist())
    return Teacher(kept_blocks=blocks_to_keep(shares, blocks, config), sensitivities=shares)


def _require_same_student(begun: Recipe, passes: int, blocks: int, folder: Path) -> None:
    if not begun.teacher:
        raise WorldserveError(f"{folder} holds a world that `train` made: give a new folder")
    if (begun.passes, begun.network.depth) != (passes, blocks):
        raise WorldserveError(
            f"{folder} was begun with --passes {begun.passes} --blocks {begun.network.depth}: "
            "give those, or a new folder"
        )


def _ranking(taken: Teacher) -> list[Figures]:
    ranked = sorted(enumerate(taken.sensitivities), key=lambda pair: -pair[1])
    return [
        {"block": number, "share_of_sensitivity": share, "kept": number in taken.kept_blocks}
        for number, share in ranked
    ]


def compress(request: CompressRequest) -> Figures | None:
    teacher = load_checkpoint(request.teacher)
    passes, blocks = _sizes_asked(request, teacher.config)
    recording = Recording(request.recording, CHUNK_CACHE_BYTES)
    _require_its_game(teacher, recording)
    runtime = choose_runtime(request)
    if begun := begun_run(request.folder):
        recipe = begun.recipe
        _require_same_student(recipe, passes, blocks, request.folder)
        if not (request.minutes or request.steps):  # so that asking for the report trains no more
            request = replace(request, minutes=begun.minutes)
    else:
        taken = _chosen_blocks(teacher, blocks, recording, runtime, request.seed)
        recipe = student_recipe(teacher.config, passes, taken, recording, runtime.on_gpu)
    recipe = with_flags(recipe, request)
    run = Run(recording, request.folder, recipe, runtime, request.seed, teacher)
    if run.leads and recipe.teacher and recipe.teacher.sensitivities:
        request.show({"ranking": _ranking(recipe.teacher)})
    follow(run, request)
    if distributed.is_initialized():  # the others need not wait for the leader's report
        distributed.barrier()
        distributed.destroy_process_group()
    figures = {
        "passes": f"{teacher.config.passes} to {passes}",
        "blocks": f"{teacher.config.network.depth} to {blocks}",
        "steps": run.saved_step,
    }
    return figures if run.leads else None
