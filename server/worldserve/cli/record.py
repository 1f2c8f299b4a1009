import os
import time
from pathlib import Path
from typing import Annotated

import typer

from worldserve.cli import options


def record(
    folder: Annotated[Path, typer.Argument(help="A new folder for the recording.")],
    env: Annotated[str, typer.Option(help="A Gymnasium id.")] = "FlappyBird-v0",
    frames: Annotated[int, typer.Option(min=1, help="At least this many.")] = 100_000,
    size: Annotated[int, typer.Option(min=8, max=1024, help="Frame side in pixels.")] = 128,
    workers: Annotated[int, typer.Option(min=1)] = os.cpu_count() or 1,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Record a Gymnasium game as training data."""
    with options.needs_extra("train"):
        from worldserve.training import recorder

    began, lengths = time.monotonic(), []
    with options.progress(env) as show:
        games = recorder.record(folder, env, size=size, frames=frames, seed=seed, workers=workers)
        for length in games:
            lengths.append(length)
            show(min(1, sum(lengths) / frames), f"{len(lengths)} games")
    rate = sum(lengths) / (time.monotonic() - began)
    options.print_figures({"games": len(lengths), "frames": sum(lengths), "fps": rate}, json)
