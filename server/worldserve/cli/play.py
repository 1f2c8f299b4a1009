import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from worldserve.cli import options
from worldserve.errors import WorldserveError
from worldserve.models.interface import Image


def play(
    address: Annotated[str, typer.Argument(help="The gRPC service.")] = "localhost:50051",
    output: Annotated[Path, typer.Option("--output", "-o", help="A .gif or .mp4.")] = Path(
        "play.gif"
    ),
    keys: Annotated[
        str | None,
        typer.Option(help="A script that repeats, such as 'flap .*17'. By default, the autopilot."),
    ] = None,
    frames: Annotated[int, typer.Option(min=1, max=20_000, help="At most.")] = 300,
    seed: options.Seed = 0,
    tls: options.Tls = False,
    tls_ca: options.TlsCa = None,
    json: options.Json = False,
) -> None:
    """Play one game on a running server, with the token in WORLDSERVE_TOKEN, and film it."""
    from worldserve.video import VideoFile
    from worldserve_client import Client, WorldError

    with options.needs_extra("video"):
        video_file = VideoFile(output)
    script = None if keys is None else _steps(_parse_script(keys))
    try:
        with Client(address, token=os.environ.get("WORLDSERVE_TOKEN"), tls=tls_ca or tls) as client:
            world = client.open(seed=seed, codec="png")
            description, images = world.description, [world.frame.image]
            choose = (lambda _: next(script)) if script else _autopilot(description.title)
            while len(images) <= frames and not world.frame.ended:
                images.append(world.step(choose(images[-1])).image)
    except WorldError as error:
        raise WorldserveError(f"cannot play at {address}: {error}") from None
    video_file.write(images, description.fps, description.aspect)
    figures = {"frames": world.frame.index, "ended": world.frame.ended, "output": str(output)}
    options.print_figures(figures, json)


def _parse_script(script: str) -> list[tuple[list[str], int]]:
    """A word is a frame: keys joined by +, or a dot for none; *N repeats it."""
    moves = []
    for word in script.replace(",", " ").split() or [""]:
        if not (match := re.fullmatch(r"([^*]+)(?:\*([1-9][0-9]{0,8}))?", word)):
            raise WorldserveError(f"cannot read {word!r} in --keys: write KEY, KEY+KEY, . or KEY*N")
        moves.append(([] if match[1] == "." else match[1].split("+"), int(match[2] or 1)))
    return moves


def _steps(moves: list[tuple[list[str], int]]) -> Iterator[list[str]]:
    while True:
        for pressed, count in moves:
            yield from (pressed for _ in range(count))


def _autopilot(title: str) -> Callable[[Image], list[str]]:
    from worldserve.models.pixel.config import FLAPPY
    from worldserve.training.flappy.autopilot import Autopilot

    if title != FLAPPY.title:
        raise WorldserveError(f"there is no autopilot for {title!r}: give a script with --keys")
    pilot = Autopilot()
    return lambda image: [FLAPPY.keys[0].name] * pilot(image)
