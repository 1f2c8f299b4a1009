"""Builds requests from the arguments that users give."""

import importlib.util
import io
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias, TypedDict, Unpack, get_args

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from worldserve_client import rpc
from worldserve_client.v1 import world_pb2 as pb

Codec: TypeAlias = Literal["jpeg", "png", "webp", "raw", "video"]
Picture: TypeAlias = NDArray[np.uint8] | bytes | str | Path
CODECS = {name: getattr(pb, f"CODEC_{name.upper()}") for name in get_args(Codec)}
FRAMES_ON_THEIR_WAY = 8
FEWEST_CREDITS = 3  # steps: one that is drawn, one that is paced out, and one for the way back
JPEG_QUALITY = 95


class FrameAction(NamedTuple):
    """What the player does during one frame of a step."""

    keys: Iterable[str] = ()
    mouse: tuple[float, float] = (0, 0)  # pixels right and down


class StartOptions(TypedDict, total=False):
    seed: int | None  # random by default
    restore: bytes | None  # from `save`
    images: Sequence[Picture]  # to begin from, oldest first: arrays, files' bytes, or paths
    prompt: str | None
    view: str | None  # one of the description's `views`


class OpenOptions(StartOptions, total=False):
    realtime: bool  # lockstep by default
    codec: Codec  # "jpeg" by default
    quality: int
    adaptive: bool  # True by default: in real time, the credit and the quality follow the network
    backups: bool  # True by default: the world outlives its server
    wait_seconds: float  # in a full server's line; by default, it is not joined
    on_wait: Callable[[int], object]  # is told each new place in the line; 1 is next


def credit_window(frames_per_step: int) -> int:
    return max(FEWEST_CREDITS, FRAMES_ON_THEIR_WAY // frames_per_step)


def key_names(keys: Iterable[str]) -> list[str]:
    return [keys] if isinstance(keys, str) else list(keys)


def frame_actions(actions: Iterable[FrameAction], world: pb.World) -> list[pb.FrameAction]:
    actions = list(actions)
    if not all(isinstance(each, tuple) and len(each) == 2 for each in actions):
        raise TypeError("each of per_frame must be a FrameAction(keys, mouse)")
    messages = [
        pb.FrameAction(keys=key_names(keys), mouse_x=right, mouse_y=down)
        for keys, (right, down) in actions
    ]
    if messages and not world.takes_frame_actions:  # an older server would ignore them
        raise ValueError("this world takes one action a step, and not one a frame")
    return messages


def start(**options: Unpack[StartOptions]) -> pb.Start:
    if unknown := options.keys() - StartOptions.__optional_keys__:
        raise TypeError(f"unexpected argument {min(unknown)!r}")
    if options.get("restore") == b"":
        raise ValueError("the save is empty")
    return pb.Start(
        seed=options.get("seed"),
        prompt=options.get("prompt"),
        save=options.get("restore"),
        images=_files(options.get("images", ())),
        view=options.get("view"),
    )


def opening(
    realtime: bool = False,
    codec: Codec = "jpeg",
    quality: int = 0,
    backups: bool = True,
    adaptive: bool = True,
    **options: Unpack[StartOptions],
) -> pb.Open:
    if codec not in CODECS:
        raise ValueError(f"unknown codec {codec!r}: use one of {list(CODECS)}")
    if quality not in range(101):
        raise ValueError(f"quality is {quality!r}: use a whole number up to 100, or 0 for 90")
    if codec == "video" and not importlib.util.find_spec("av"):
        raise ModuleNotFoundError("video needs PyAV: install the client's `video` extra", name="av")
    return pb.Open(
        mode=pb.MODE_REALTIME if realtime else pb.MODE_LOCKSTEP,
        codec=CODECS[codec],
        quality=int(quality),
        start=start(**options),
        resumable=True,
        backups=backups,
        holds_frames=True,
        adaptive=adaptive and realtime,
    )


def _files(pictures: Sequence[Picture]) -> list[bytes]:
    """Arrays go without loss, unless they fit in a request only as JPEG."""
    if isinstance(pictures, str | bytes | Path):
        raise TypeError("images takes a list of pictures")
    room = rpc.MAX_REQUEST_BYTES - (64 << 10)  # less the rest of the request
    for kind in ("PNG", "JPEG"):
        files = [_file_bytes(picture, kind) for picture in pictures]
        if sum(map(len, files)) <= room:
            return files
    raise ValueError(f"the images take over {room:,} bytes: make them smaller")


def _file_bytes(picture: Picture, kind: str) -> bytes:
    if isinstance(picture, bytes):
        return picture
    if isinstance(picture, str | Path):
        return Path(picture).read_bytes()
    file = io.BytesIO()
    PIL.Image.fromarray(picture).save(file, kind, compress_level=1, quality=JPEG_QUALITY)
    return file.getvalue()
