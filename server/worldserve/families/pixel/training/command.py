"""`worldserve train`, for a pixel world."""

import statistics

from worldserve.errors import WorldserveError
from worldserve.families.pixel.checkpoint import load_checkpoint
from worldserve.families.pixel.training.recipes import find_recipe
from worldserve.families.pixel.training.run import Run, join_torchrun
from worldserve.model.family import Figures, TrainRequest
from worldserve.runtime.device import Runtime


def train(request: TrainRequest) -> Figures | None:
    changes = {"steps": request.steps, "batch": request.batch}
    recipe = find_recipe(request.recipe).model_copy(
        update={name: value for name, value in changes.items() if value}
    )
    runtime = Runtime.choose(join_torchrun(request.device), compile=request.compile)
    source = load_checkpoint(request.source) if request.source else None
    run = Run(request.recording, request.folder, recipe, runtime, request.seed, source)
    reports = []
    with request.progress(not run.leads) as show:
        for report in run.train(request.minutes, request.save_seconds):
            reports.append(report)
            show(
                report.progress,
                f"stage {report.stage}, step {report.step}, loss {report.loss:.3g}, "
                f"{report.steps_per_second:.3g} steps/s",
            )
    if not run.leads:
        return None
    if not reports:
        raise WorldserveError(
            f"the run in {request.folder} is finished: raise --steps or --minutes to go on"
        )
    figures = {"steps": reports[-1].step, "held_out_loss": reports[-1].held_out_loss}
    for stage in sorted({report.stage for report in reports if report.steps_per_second}):
        rates = [report.steps_per_second for report in reports if report.stage == stage]
        figures[f"stage_{stage}_steps_per_second"] = statistics.median(rates)
    return figures
