"""The forms in which a backup travels, and the way back from each to the model's own save."""

import zlib

import numpy as np
from google.protobuf.message import DecodeError

from worldserve.errors import BadInputError
from worldserve.model import saves
from worldserve.model.description import Description
from worldserve.model.interface import Compact
from worldserve.model.saves import MAX_SAVE_BYTES
from worldserve_client.v1 import world_pb2 as pb

_PACKED = b"worldserve deflate\n"
_COMPACT = b"worldserve compact 1\n"
_SAMPLE_BYTES, _WORTH_PACKING = 16 << 10, 0.75
_QUALITY = 75  # of the frames that a client was never sent, which are always the oldest
_MOST_FRAMES = 1024


def pack(save: bytes) -> bytes:
    """Deflates pixels. A sample spares latents the attempt, which takes long and gains little."""
    sample = save[max(0, len(save) - _SAMPLE_BYTES) // 2 :][:_SAMPLE_BYTES]
    if len(zlib.compress(sample, 1)) > _WORTH_PACKING * len(sample):
        return save
    return _PACKED + zlib.compress(save, 1)


def segments(compact: Compact, held: int) -> list[bytes]:
    """Joined, they are the backup, less the newest `held` frames. Later ones may repeat some."""
    lacking = compact.frames[: len(compact.frames) - held]
    messages = [
        pb.CompactSave(save=pack(compact.save)),
        *(pb.CompactSave(parts=[part]) for part in compact.parts),
        *(pb.CompactSave(frames=[saves.to_jpeg(frame, _QUALITY)]) for frame in lacking),
    ]
    return [_COMPACT, *(message.SerializeToString() for message in messages)]


def unpack(blob: bytes, description: Description) -> bytes:
    """The model's own save, from a save or any backup."""
    if not blob.startswith(_COMPACT):
        return _inflate(blob)
    try:
        compact = pb.CompactSave.FromString(blob[len(_COMPACT) :])
    except DecodeError:
        raise BadInputError("the save is truncated or damaged") from None
    size = description.width, description.height
    if len(compact.frames) > min(_MOST_FRAMES, max(1, MAX_SAVE_BYTES // (size[0] * size[1] * 3))):
        raise BadInputError(f"the save has too many frames: {len(compact.frames)}")
    arrays: saves.Arrays = {}
    if compact.parts:
        arrays["parts"] = np.frombuffer(b"".join(compact.parts), np.uint8)
    if compact.frames:
        arrays["frames"] = np.stack([saves.read_picture(file, size) for file in compact.frames])
    return saves.add_arrays(_inflate(compact.save), arrays)


def _inflate(blob: bytes) -> bytes:
    if not blob.startswith(_PACKED):
        return blob
    inflater = zlib.decompressobj()
    try:
        save = inflater.decompress(blob[len(_PACKED) :], MAX_SAVE_BYTES)
    except zlib.error:
        raise BadInputError("the save is damaged") from None
    if not inflater.eof:
        raise BadInputError(f"the save is truncated, or unpacks to over {MAX_SAVE_BYTES} bytes")
    return save
