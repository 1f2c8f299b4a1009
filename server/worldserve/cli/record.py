import os
import time
from pathlib import Path
from typing import Annotated, Literal

import typer

from worldserve.cli import options
from worldserve.extras import needs_extra


def record(
    folder: Annotated[
        Path, typer.Argument(help="For the recording; an unfinished one is resumed.")
    ],
    env: Annotated[str, typer.Option(help="A Gymnasium id.")] = "FlappyBird-v0",
    frames: Annotated[int, typer.Option(min=1, help="At least this many.")] = 100_000,
    size: Annotated[int, typer.Option(min=8, max=1024, help="Frame side in pixels.")] = 128,
    workers: Annotated[int, typer.Option(min=1)] = os.cpu_count() or 1,
    seed: options.Seed = 0,
    from_dreamer4: Annotated[
        Path | None, typer.Option(help="Convert this TASK.pt and its shards, in place of playing.")
    ] = None,
    action_makes: Annotated[
        Literal["same", "next"] | None, typer.Option(help="There, the frame that action i makes.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Record a Gymnasium game as training data."""
    with needs_extra("train"):
        from worldserve.recording import recorder

    began, count, done = time.monotonic(), 0, 0
    figures: dict[str, object] = {}
    if from_dreamer4:
        task = recorder.open_dreamer4(from_dreamer4, env, size, action_makes)
        games, frames = recorder.convert(task, folder, env, size), task.frame_count
        figures = {"action_makes": task.alignment, "actions_in_order": str(task.action_rows)}
    else:
        games = recorder.record(folder, env, size=size, frames=frames, seed=seed, workers=workers)
    with options.progress(env) as show:
        for length in games:
            count, done = count + 1, done + length
            show(min(1, done / frames), f"{count} games")
    rate = done / (time.monotonic() - began)
    options.print_figures(figures | {"games": count, "frames": done, "fps": rate}, json)
