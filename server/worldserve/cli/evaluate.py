from pathlib import Path
from typing import Annotated

import typer

from worldserve.cli import options
from worldserve.errors import WorldserveError
from worldserve.extras import needs_extra


def evaluate(
    model: options.Model = options.DEFAULT_MODEL,
    games: Annotated[int, typer.Option(min=1, max=256)] = 32,
    frames: Annotated[int, typer.Option(min=1, max=10_000, help="The cap on a game.")] = 1_000,
    video: Annotated[Path, typer.Option(help="The real game beside the model.")] = Path(
        "reports/eval.gif"
    ),
    passes: Annotated[int | None, typer.Option(min=1, help="In place of the checkpoint's.")] = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    compile: options.Compile = True,
    fp8_linears: options.Fp8Linears = False,
    fp8_shelf: options.Fp8Shelf = False,
    json: options.Json = False,
) -> None:
    """Check how a world plays, on the serving path, against games that it has never seen."""
    with needs_extra("train"):
        from worldserve.model.registry import find
        from worldserve.recording.dreams import Dreamer
        from worldserve.recording.games import game_for
        from worldserve.runtime.device import Runtime
        from worldserve.video import VideoFile
    with needs_extra("video"):
        video_file = VideoFile(video)

    found = find(model)
    config, world = found.config, found.family.game(found.config)
    if world.environment is None:
        raise WorldserveError(f"{model} names no world.environment to be checked against")
    if passes:
        found = found.changed([f"passes={passes}"])
    runtime = Runtime.choose(
        device, precision, compile=compile, fp8_linears=fp8_linears, fp8_shelf=fp8_shelf
    )
    served = found.load_one_batch(runtime)
    error = served.warm_up()
    runs_on = served.runs_on or str(runtime)
    figures = {"model": config.name, "runtime": runs_on, "reference_error": error}
    with options.progress(config.name) as show:
        game = game_for(world.environment, served.description.width)
        findings = game.checks(Dreamer(served, show), games, frames)
    video_file.write(findings.video, world.fps, 2 * world.aspect)
    rows = [row._asdict() for row in findings.rows]
    options.print_figures(figures | {"video": str(video), "checks": rows}, json)
