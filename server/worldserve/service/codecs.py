"""Frames to bytes."""

import io
import math
from typing import Any

import numpy as np
import PIL.Image
import simplejpeg

from worldserve.errors import BadInputError
from worldserve.model.description import Description
from worldserve.model.interface import Image
from worldserve.service.quality import Quality
from worldserve.service.vp9 import COARSEST_QUANTIZER, Vp9Encoder
from worldserve_client.v1 import world_pb2 as pb

DEFAULT_QUALITY = 90
_SMALL_PIXELS = 256 * 256
_FULL_COLOUR_QUALITY = 50  # a JPEG that is lowered past it is better off with less colour
# Adaptive video stays within the larger of these, however much its pictures change.
MOST_BITS_A_PIXEL, MOST_BITS_A_SECOND = 0.35, 360_000
_NOTICED_LOSS = 0.08  # of coarseness: about 2 dB
_PILLOW_FORMATS: dict[int, dict[str, Any]] = {
    pb.CODEC_PNG: {"format": "PNG", "compress_level": 1},
    pb.CODEC_WEBP: {"format": "WEBP", "method": 0},
}


class Encoder:
    """One stream's. Video must be given every picture that is sent, in order."""

    def __init__(self, opening: pb.Open, description: Description) -> None:
        if opening.codec not in pb.Codec.values():
            raise BadInputError(f"unknown codec {opening.codec}")
        if opening.quality > 100:
            raise BadInputError(f"quality is {opening.quality}, and must be at most 100")
        pixels = description.width * description.height
        small = pixels <= _SMALL_PIXELS
        self._colour = "444" if small else "420"  # small frames are shown enlarged
        video = pb.VIDEO_VP9_444 if small else pb.VIDEO_VP9_420
        codec = pb.CODEC_VIDEO if video in opening.videos else opening.codec or pb.CODEC_JPEG
        self._codec, self._quality = codec, Quality(opening.quality or DEFAULT_QUALITY)
        self._vp9 = Vp9Encoder(description, self._colour) if codec == pb.CODEC_VIDEO else None
        self.video = video if self._vp9 else pb.VIDEO_UNSPECIFIED
        most_bits = max(MOST_BITS_A_PIXEL * pixels, MOST_BITS_A_SECOND / description.fps)
        self._ceiling = most_bits / 8 if self._vp9 else math.inf
        # These keep no state, and a hop to a thread for each frame would cost more than they do.
        self.is_quick = codec == pb.CODEC_RAW or (codec == pb.CODEC_JPEG and small)

    def limit(self, most_bytes: float) -> None:
        """Lower the quality as far as it takes for pictures to average this size."""
        self._quality.most_bytes = min(most_bytes, self._ceiling)

    @property
    def is_lowered(self) -> bool:
        """Enough to be seen, and by `limit` rather than by the ceiling."""
        return self._quality.loss > _NOTICED_LOSS and self._quality.most_bytes < self._ceiling

    def __call__(self, image: Image, *, is_first: bool = False) -> bytes:
        """The first picture of a game does not depend on any before it."""
        if self._codec == pb.CODEC_RAW:
            return image.tobytes()
        data = self._compress(image, is_first)
        if self._codec != pb.CODEC_PNG and not is_first:
            self._quality.follow(len(data))
        return data

    def _compress(self, image: Image, is_first: bool) -> bytes:
        quality = self._quality
        if self._vp9:
            return self._vp9(image, round(COARSEST_QUANTIZER * quality.coarseness), is_key=is_first)
        if self._codec == pb.CODEC_JPEG:
            colour = (
                "420" if quality.loss and quality.percent < _FULL_COLOUR_QUALITY else self._colour
            )
            pixels = np.ascontiguousarray(image)
            return bytes(simplejpeg.encode_jpeg(pixels, quality.percent, "RGB", colour))
        encoded = io.BytesIO()
        PIL.Image.fromarray(image).save(
            encoded, quality=quality.percent, **_PILLOW_FORMATS[self._codec]
        )
        return encoded.getvalue()
