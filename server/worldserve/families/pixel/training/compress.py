"""`worldserve compress`, for a pixel world: the student's recipe, and its run."""

import statistics
from collections.abc import Sequence

from torch import distributed

from worldserve.errors import WorldserveError
from worldserve.families.pixel.checkpoint import Checkpoint, load_checkpoint
from worldserve.families.pixel.config import PixelConfig
from worldserve.families.pixel.saves import Game
from worldserve.families.pixel.training.command import choose_runtime, follow, with_flags
from worldserve.families.pixel.training.fitting import require_same_size
from worldserve.families.pixel.training.gate_probe import probe
from worldserve.families.pixel.training.recipes import RECIPES, Recipe, Redraw, Stage, Teacher
from worldserve.families.pixel.training.run import CHUNK_CACHE_BYTES, Run, begun_recipe
from worldserve.model.family import CompressRequest, Figures
from worldserve.recording.episodes import Recording
from worldserve.runtime.device import Runtime

CPU_STEPS, GPU_STEPS = 3_000, 10_000
CPU_TOKENS, GPU_TOKENS = 1_024, 16_384  # that a batch's frames attend to
GRADED_FRAMES, HELD_OUT_GAMES = 6, 14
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
        "held_out_games": HELD_OUT_GAMES,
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
    parts = recording.split(HELD_OUT_GAMES)
    return max(3, min(statistics.median_high(map(len, games)) for games in parts))


def _sizes_asked(request: CompressRequest, config: PixelConfig) -> tuple[int, int]:
    """The student's passes and blocks."""
    sizes = config.network
    passes, blocks = request.passes or config.passes, request.blocks or sizes.depth
    has = f"{request.teacher} has passes={config.passes} and blocks={sizes.depth}"
    if passes > config.passes or blocks > sizes.depth:
        raise WorldserveError(f"{has}, and its student can have no more of either")
    if (passes, blocks) == (config.passes, sizes.depth):
        raise WorldserveError(f"{has}: ask for fewer with --passes, --blocks or both")
    if sizes.history and blocks <= sizes.querying_blocks:
        raise WorldserveError(
            f"the first {sizes.querying_blocks} blocks read the history, and another must follow "
            f"them: --blocks must be at least {sizes.querying_blocks + 1}"
        )
    return passes, blocks


def by_need(sensitivities: Sequence[float], config: PixelConfig) -> list[int]:
    """The blocks' numbers, in the order in which to keep them.

    The last and the first come before all others, whatever the probe says. They suit the output
    layer and the embedding, and a block that takes the place of either recovers slowly.
    """
    sizes = config.network
    ends = [sizes.depth - 1, *range(sizes.querying_blocks if sizes.history else 1)]
    others = set(range(sizes.depth)) - set(ends)
    return ends + sorted(others, key=lambda number: -sensitivities[number])


def _require_its_game(teacher: Checkpoint, recording: Recording) -> None:
    ours, theirs = teacher.config.world, recording.header.world
    if not Game.of(ours).is_same(Game.of(theirs)):
        raise WorldserveError(
            f"the checkpoint shows {Game.of(ours)}, and the recording {Game.of(theirs)}"
        )
    if (ours.combinations, ours.axes) != (theirs.combinations, theirs.axes):
        raise WorldserveError("the recording has other axes or combinations than the checkpoint")
    require_same_size(teacher, recording)


def _sensitivities(
    teacher: Checkpoint, recording: Recording, runtime: Runtime, request: CompressRequest
) -> tuple[float, ...]:
    """A resumed run, and all the processes of one run, must drop the same blocks."""
    config, begun = teacher.config, begun_recipe(request.folder)
    if begun and begun.teacher and len(begun.teacher.sensitivities) == config.network.depth:
        return begun.teacher.sensitivities
    whole = Teacher(kept_blocks=tuple(range(config.network.depth)))
    recipe = student_recipe(config, config.passes, whole, recording, runtime.on_gpu)
    measured = probe(teacher, recording, recipe, runtime.device, request.seed)
    if distributed.is_initialized():
        distributed.broadcast(measured, src=0)
    return tuple(measured.tolist())


def compress(request: CompressRequest) -> Figures | None:
    teacher = load_checkpoint(request.teacher)
    config = teacher.config
    passes, blocks = _sizes_asked(request, config)
    recording = Recording(request.recording, CHUNK_CACHE_BYTES)
    _require_its_game(teacher, recording)
    runtime = choose_runtime(request)

    kept, shares = tuple(range(config.network.depth)), tuple[float, ...]()
    if blocks < config.network.depth:
        shares = _sensitivities(teacher, recording, runtime, request)
        kept = tuple(sorted(by_need(shares, config)[:blocks]))
    taken = Teacher(kept_blocks=kept, sensitivities=shares)
    recipe = student_recipe(config, passes, taken, recording, runtime.on_gpu)
    run = Run(
        recording, request.folder, with_flags(recipe, request), runtime, request.seed, teacher
    )
    ranking = [
        {"block": number, "share_of_sensitivity": shares[number], "kept": number in kept}
        for number in sorted(range(len(shares)), key=lambda number: -shares[number])
    ]
    if run.leads and ranking:
        request.show({"ranking": ranking})
    follow(run, request)
    if distributed.is_initialized():  # the others need not wait for the leader's report
        distributed.barrier()
        distributed.destroy_process_group()
    figures: Figures = {"steps": run.saved_step} | ({"ranking": ranking} if ranking else {})
    return figures if run.leads else None
