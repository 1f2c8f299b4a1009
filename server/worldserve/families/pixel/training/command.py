"""`worldserve train`, for a pixel world."""

import logging
import statistics
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from worldserve.errors import WorldserveError
from worldserve.families.pixel.checkpoint import load_checkpoint
from worldserve.families.pixel.config import PixelConfig
from worldserve.families.pixel.training.choice import choose_recipe, find_recipe
from worldserve.families.pixel.training.recipes import Recipe
from worldserve.families.pixel.training.run import (
    CHUNK_CACHE_BYTES,
    Report,
    Run,
    begun_run,
    join_torchrun,
)
from worldserve.model.family import Figures, RunRequest, TrainRequest
from worldserve.recording.episodes import Recording
from worldserve.runtime.device import Runtime

log = logging.getLogger(__name__)


def _warn_of_missing_outputs(config: PixelConfig) -> None:
    """An agent would otherwise learn from them without knowing that they are not the game's."""
    outputs = {output.kind: output for output in config.network.outputs}
    if "reward" not in outputs:
        log.warning(
            "this world learns no rewards, so its Gymnasium environment pays 1 for each frame"
        )
    if not config.world.ending and not ("ended" in outputs and any(outputs["ended"].values)):
        log.warning("this world learns from no game that ends, so its own games will never end")


@contextmanager
def _telling_what_is_kept(run: Run) -> Iterator[None]:
    if run.leads and run.saved_step:
        log.warning("resuming at step %d", run.saved_step)
    try:
        yield
    except KeyboardInterrupt:
        if run.leads and run.saved_step:
            log.warning("stopped: repeat the command to resume at step %d", run.saved_step)
        elif run.leads:
            log.warning("stopped before the first checkpoint, so nothing was saved")
        raise


def choose_runtime(request: RunRequest) -> Runtime:
    torch.set_flush_denormal(True)  # closed gates make them, and some CPUs are very slow at them
    return Runtime.choose(join_torchrun(request.device), compile=request.compile)


def with_flags(recipe: Recipe, request: RunRequest) -> Recipe:
    changes = {"steps": request.steps, "batch": request.batch}
    return recipe.model_copy(update={name: value for name, value in changes.items() if value})


def follow(run: Run, request: RunRequest) -> list[Report]:
    """Train to the end, and show the progress."""
    reports = []
    with _telling_what_is_kept(run), request.progress(not run.leads) as show:
        for report in run.train(request.minutes, request.save_seconds):
            reports.append(report)
            show(
                report.progress,
                f"stage {report.stage}, step {report.step}, loss {report.loss:.3g}, "
                f"{report.steps_per_second:.3g} steps/s",
            )
    return reports


def train(request: TrainRequest) -> Figures | None:
    runtime = choose_runtime(request)
    recording = Recording(request.recording, CHUNK_CACHE_BYTES)
    source = load_checkpoint(request.source) if request.source else None

    def automatic() -> Recipe:
        if begun := begun_run(request.folder):
            return begun.recipe
        return choose_recipe(recording, runtime, request.minutes, source)

    recipe = with_flags(find_recipe(request.recipe, recording.header.size, automatic), request)
    if recipe.teacher:
        raise WorldserveError("this recipe is a student's, which only `worldserve compress` trains")
    run = Run(recording, request.folder, recipe, runtime, request.seed, source)
    if run.leads and not recipe.readout_frames:
        _warn_of_missing_outputs(run.config)
    reports = follow(run, request)
    if not run.leads:
        return None
    if not reports:
        raise WorldserveError(
            f"the run in {request.folder} is finished: raise --steps or --minutes to go on"
        )
    sizes = recipe.network
    figures: Figures = {
        "network": f"{'stacked' if sizes.stacked else 'cached'}, {sizes.depth} blocks of width "
        f"{sizes.width}, patches of {sizes.patch} px"
        + (f", a history of {sizes.history} frames" if sizes.history else ""),
        "outputs": ", ".join(output.name for output in run.config.network.outputs) or None,
        "batch": recipe.batch,
        "steps": reports[-1].step,
        "held_out_loss": reports[-1].held_out_loss,
    }
    for stage in sorted({report.stage for report in reports if report.steps_per_second}):
        rates = [report.steps_per_second for report in reports if report.stage == stage]
        figures[f"stage_{stage}_steps_per_second"] = statistics.median(rates)
    return figures
