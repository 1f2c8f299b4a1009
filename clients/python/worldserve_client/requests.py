"""Builds requests from the arguments that users give."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeAlias, TypedDict, Unpack

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from worldserve_client.v1 import world_pb2 as pb

Codec: TypeAlias = Literal["jpeg", "png", "webp", "raw"]
Picture: TypeAlias = NDArray[np.uint8] | bytes | str | Path
CODECS = {"jpeg": pb.CODEC_JPEG, "png": pb.CODEC_PNG, "webp": pb.CODEC_WEBP, "raw": pb.CODEC_RAW}
CREDIT_WINDOW = 8  # frames that may be on their way


class StartOptions(TypedDict, total=False):
    seed: int | None  # random by default
    restore: bytes | None  # from `save`
    images: Sequence[Picture]  # to begin from, oldest first: arrays, files' bytes, or paths
    prompt: str | None


class OpenOptions(StartOptions, total=False):
    realtime: bool  # lockstep by default
    codec: Codec  # "jpeg" by default
    quality: int


def start(**options: Unpack[StartOptions]) -> pb.Start:
    if unknown := options.keys() - StartOptions.__optional_keys__:
        raise TypeError(f"unexpected argument {min(unknown)!r}")
    if options.get("restore") == b"":
        raise ValueError("the save is empty")
    return pb.Start(
        seed=options.get("seed"),
        prompt=options.get("prompt"),
        save=options.get("restore"),
        images=map(_file_bytes, options.get("images", ())),
    )


def opening(
    realtime: bool = False, codec: Codec = "jpeg", quality: int = 0, **options: Unpack[StartOptions]
) -> pb.Open:
    if codec not in CODECS:
        raise ValueError(f"unknown codec {codec!r}: use one of {list(CODECS)}")
    return pb.Open(
        mode=pb.MODE_REALTIME if realtime else pb.MODE_LOCKSTEP,
        codec=CODECS[codec],
        quality=quality,
        start=start(**options),
        credit=CREDIT_WINDOW,
        resumable=True,
    )


def _file_bytes(picture: Picture) -> bytes:
    if isinstance(picture, bytes):
        return picture
    if isinstance(picture, str | Path):
        return Path(picture).read_bytes()
    file = io.BytesIO()
    PIL.Image.fromarray(picture).save(file, "PNG")
    return file.getvalue()
