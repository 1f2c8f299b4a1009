"""Frames to bytes, and clients' pictures to frames."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageOps
import simplejpeg

from worldserve.errors import BadInputError, explain
from worldserve.model.description import Description
from worldserve.model.interface import Image
from worldserve_client.v1 import world_pb2 as pb

DEFAULT_QUALITY = 90
MAX_IMAGE_PIXELS = 50_000_000  # over all the images of one start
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
        # A hop to another thread costs more than these do.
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


def decode_start_images(files: Sequence[bytes], description: Description) -> tuple[Image, ...]:
    """Upright, on white, and cropped to the shape at which the world is shown."""
    if len(files) > description.start_images:
        raise BadInputError(
            f"{len(files)} start images were sent, and this world takes {description.start_images}"
        )
    try:
        pictures = [
            PIL.Image.open(io.BytesIO(file), formats=["JPEG", "PNG", "WEBP"]) for file in files
        ]
        if sum(picture.width * picture.height for picture in pictures) > MAX_IMAGE_PIXELS:
            raise PIL.Image.DecompressionBombError
        return tuple(_fit(picture, description) for picture in pictures)
    except PIL.Image.DecompressionBombError:
        raise BadInputError(f"the start images exceed {MAX_IMAGE_PIXELS:,} pixels") from None
    except PIL.UnidentifiedImageError:
        raise BadInputError("a start image is not a JPEG, PNG or WebP file") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise BadInputError(f"a start image is damaged: {explain(error)}") from None


def _fit(picture: PIL.Image.Image, description: Description) -> Image:
    size = description.width, description.height
    picture.draft(None, (2 * max(size), 2 * max(size)))  # JPEG decodes at a fraction of its size
    picture = PIL.ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        picture = picture.point(lambda value: value / 256)
    picture = picture.convert("RGBA")
    if picture.size != size:  # one of the world's own frames stays as it is
        shown = max(1, round(2 * description.height * description.aspect)), 2 * description.height
        picture = PIL.ImageOps.fit(picture, shown).resize(size, PIL.Image.Resampling.BOX)
    white = PIL.Image.new("RGBA", size, "white")
    return np.asarray(PIL.Image.alpha_composite(white, picture).convert("RGB"))
