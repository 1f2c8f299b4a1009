"""Frames to bytes."""

import io
from typing import Any

import numpy as np
import PIL.Image
import simplejpeg

from worldserve.errors import BadInputError
from worldserve.model.description import Description
from worldserve.model.interface import Image
from worldserve_client.v1 import world_pb2 as pb

DEFAULT_QUALITY = 90
_SMALL_PIXELS = 256 * 256
_PILLOW_FORMATS: dict[int, dict[str, Any]] = {
    pb.CODEC_PNG: {"format": "PNG", "compress_level": 1},
    pb.CODEC_WEBP: {"format": "WEBP", "method": 0},
}


class Encoder:
    def __init__(self, codec: int, quality: int, description: Description) -> None:
        if codec not in pb.Codec.values():
            raise BadInputError(f"unknown codec {codec}")
        if quality > 100:
            raise BadInputError(f"quality is {quality}, and must be at most 100")
        self._codec = codec = codec or pb.CODEC_JPEG
        self._quality = quality or DEFAULT_QUALITY
        small = description.width * description.height <= _SMALL_PIXELS
        self._colour = "444" if small else "420"  # small frames are shown enlarged
        # These keep no state, and a hop to a thread for each frame would cost more than they do.
        self.is_quick = codec == pb.CODEC_RAW or (codec == pb.CODEC_JPEG and small)

    def __call__(self, image: Image) -> bytes:
        if self._codec == pb.CODEC_RAW:
            return image.tobytes()
        if self._codec == pb.CODEC_JPEG:
            pixels = np.ascontiguousarray(image)
            return bytes(simplejpeg.encode_jpeg(pixels, self._quality, "RGB", self._colour))
        encoded = io.BytesIO()
        PIL.Image.fromarray(image).save(
            encoded, quality=self._quality, **_PILLOW_FORMATS[self._codec]
        )
        return encoded.getvalue()
