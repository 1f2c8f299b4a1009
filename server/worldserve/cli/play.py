import asyncio
import re
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from worldserve.addresses import split_token
from worldserve.cli import options
from worldserve.errors import WorldserveError
from worldserve.model.interface import Image


class Move(NamedTuple):
    keys: list[str]
    mouse: tuple[float, float] = (0, 0)
    axes: dict[str, float] | None = None


WAIT_SECONDS = 600  # a video world's step on a CPU takes minutes
_WORD = re.compile(r"([^*@]+)(?:@(-?[0-9]{1,6})/(-?[0-9]{1,6}))?(?:\*([1-9][0-9]{0,8}))?")
_AXIS = re.compile(r"(.+)=(-?[0-9]*\.?[0-9]+)")


def play(
    address: options.Address = "localhost:50051",
    output: Annotated[Path, typer.Option("--output", "-o", help="A .gif or .mp4.")] = Path(
        "play.gif"
    ),
    keys: Annotated[
        str | None,
        typer.Option(help="A script that repeats, such as 'flap .*17'. By default, the autopilot."),
    ] = None,
    frames: Annotated[int, typer.Option(min=1, max=20_000, help="At most.")] = 300,
    seed: options.Seed = 0,
    prompt: Annotated[str | None, typer.Option(help="What the world begins as.")] = None,
    switch: Annotated[
        list[str] | None, typer.Option(help="FRAME:PROMPT, a new prompt from that frame on.")
    ] = None,
    view: Annotated[str | None, typer.Option(help="One of the world's views.")] = None,
    image: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A picture to start from.")
    ] = None,
    video: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Start from its last frames.")
    ] = None,
    tls: options.Tls = False,
    tls_ca: options.TlsCa = None,
    json: options.Json = False,
) -> None:
    """Play one game on a running server, with the link's token or WORLDSERVE_TOKEN, and film it."""
    from worldserve.measure.players import Target
    from worldserve.video import VideoFile
    from worldserve_client import AsyncWorld, WorldError, requests, video_frames

    if image and video:
        raise WorldserveError("give --image or --video, and not both")
    video_file = VideoFile(output)
    script = None if keys is None else _steps(_parse_script(keys))
    switches = deque(sorted(map(_parse_switch, switch or ())))
    target = Target(*split_token(address), tls, tls_ca)
    start = requests.StartOptions(
        seed=seed, prompt=prompt, view=view, images=[image] if image else []
    )

    async def film() -> tuple[AsyncWorld, list[Image]]:
        async with (await target.located()).connect(WAIT_SECONDS) as link:
            world = await link.open(requests.opening(codec="png", **start))
            if video:  # only an open world tells a WebSocket which frames it takes
                start["images"] = await asyncio.to_thread(video_frames, video, world.description)
                await world.restart(**start)
            choose = (lambda _: next(script)) if script else _autopilot(world.description.title)
            images = [world.frame.image]
            while len(images) <= frames and not world.frame.ended:
                is_due = switches and switches[0][0] <= len(images)
                move, new_prompt = choose(images[-1]), switches.popleft()[1] if is_due else None
                world.send(move.keys, move.mouse, new_prompt, axes=move.axes)
                images += [frame.image for frame in await world.receive_step()]
            return world, images

    try:
        world, images = asyncio.run(film())
    except (WorldError, ValueError) as error:
        raise WorldserveError(f"cannot play at {target.address}: {error}") from None
    del images[frames + 1 :]
    video_file.write(images, world.description.fps, world.description.aspect)
    figures = {"frames": len(images) - 1, "ended": world.frame.ended, "output": str(output)}
    options.print_figures(figures, json)


def _parse_script(script: str) -> list[tuple[Move, int]]:
    """A word is a step: keys joined by +, or a dot for none; @X/Y moves the mouse; *N repeats.

    AXIS=VALUE may stand in the place of a key.
    """
    moves: list[tuple[Move, int]] = []
    for word in script.replace(",", " ").split() or [""]:
        if not (match := _WORD.fullmatch(word)):
            raise WorldserveError(
                f"cannot read {word!r} in --keys: "
                "write KEY, KEY+KEY, ., AXIS=VALUE, KEY@X/Y or KEY*N"
            )
        keys, right, down, count = match.groups()
        pressed = [] if keys == "." else keys.split("+")
        axes = {found[1]: float(found[2]) for found in map(_AXIS.fullmatch, pressed) if found}
        pressed = [key for key in pressed if not _AXIS.fullmatch(key)]
        moves.append((Move(pressed, (float(right or 0), float(down or 0)), axes), int(count or 1)))
    return moves


def _parse_switch(text: str) -> tuple[int, str]:
    frame, colon, prompt = text.partition(":")
    if not (colon and frame.isdecimal()):
        raise WorldserveError(f"cannot read --switch {text[:40]!r}: write FRAME:PROMPT")
    return int(frame), prompt


def _steps(moves: list[tuple[Move, int]]) -> Iterator[Move]:
    while True:
        for move, count in moves:
            yield from (move for _ in range(count))


def _autopilot(title: str) -> Callable[[Image], Move]:
    from worldserve.recording.flappy.autopilot import Autopilot
    from worldserve.worlds.flappy import FLAPPY

    if title != FLAPPY.title:
        raise WorldserveError(f"there is no autopilot for {title!r}: give a script with --keys")
    pilot = Autopilot()
    return lambda image: Move([FLAPPY.keys[0].name] * pilot(image))
