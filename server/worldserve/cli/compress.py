from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from worldserve.cli import options
from worldserve.errors import WorldserveError
from worldserve.extras import needs_extra


def compress(
    checkpoint: Annotated[
        str, typer.Argument(help="The teacher: a pixel world, which is not changed.")
    ],
    recording: Annotated[Path, typer.Argument(help="Of its game, made by `worldserve record`.")],
    folder: Annotated[Path, typer.Argument(help="For the student; a run in it is resumed.")],
    passes: Annotated[
        int | None, typer.Option(min=1, help="Denoising passes for each frame.")
    ] = None,
    blocks: Annotated[int | None, typer.Option(min=1, help="Transformer blocks to keep.")] = None,
    steps: options.Steps = None,
    batch: options.Batch = None,
    minutes: options.Minutes = None,
    save_seconds: options.SaveSeconds = 120,
    games: options.Games = options.DEFAULT_GAMES,
    frames: options.GameFrames = options.DEFAULT_GAME_FRAMES,
    decisions: options.Decisions = options.DEFAULT_DECISIONS,
    device: options.Device = "auto",
    compile: options.Compile = True,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Train a faster student of a pixel world, and show what was lost."""
    with needs_extra("train"):
        from worldserve.measure.comparison import compare
        from worldserve.model.family import CompressRequest, Figures
        from worldserve.model.registry import find
        from worldserve.recording.checks.evaluation import Effort
        from worldserve.recording.episodes import HEADER_FILE
        from worldserve.runtime.device import Runtime

    if Path(checkpoint, HEADER_FILE).exists():
        raise WorldserveError(f"{checkpoint} is a recording: give the checkpoint first")
    early: Figures = {}  # JSON is printed in one piece
    request = CompressRequest(
        teacher=checkpoint,
        recording=recording,
        folder=folder,
        passes=passes,
        blocks=blocks,
        steps=steps,
        batch=batch,
        minutes=minutes,
        save_seconds=save_seconds,
        device=device,
        compile=compile,
        seed=seed,
        progress=lambda quiet: options.progress(folder.name, quiet=quiet),
        show=early.update if json else partial(options.print_figures, as_json=False),
    )
    if figures := find(checkpoint).family.compress(request):
        runtime, effort = Runtime.choose(device, compile=compile), Effort(games, frames, decisions)
        with options.progress("report") as show:
            figures |= compare(checkpoint, folder, recording, runtime, effort, show)
        options.print_figures(early | figures, json)
