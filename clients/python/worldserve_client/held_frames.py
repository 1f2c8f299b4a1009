"""Makes a save from a backup and the frames that it left out."""

import io
from collections.abc import Sequence
from dataclasses import replace

import PIL.Image

from worldserve_client.frame import Frame
from worldserve_client.v1 import world_pb2 as pb


def with_frames(backup: bytes, frames: Sequence[Frame]) -> bytes:
    return backup + bytes(pb.CompactSave(frames=map(_file, frames)).SerializeToString())


def _file(frame: Frame) -> bytes:
    if not frame.raw_shape:
        return frame.data
    image = replace(frame).image  # afresh, as the caller may have drawn on its own
    PIL.Image.fromarray(image).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()
