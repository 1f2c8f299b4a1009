"""Clients' pictures to frames, at a bounded cost."""

import io
import warnings
from collections.abc import Sequence

import numpy as np
import PIL.ExifTags
import PIL.Image
import PIL.ImageOps

from worldserve.errors import BadInputError, explain
from worldserve.model.description import Description
from worldserve.model.interface import Image

# For all the images of one start. Each takes about as long: only JPEG decodes at a reduced size.
MOST_MEGAPIXELS = {"JPEG": 160, "progressive JPEG": 64, "PNG": 50, "WebP": 25}
MOST_SCANS = 64  # each is a pass over a whole progressive JPEG, and encoders write about 10
LONGEST_SIDE = 65_535  # as in JPEG. Every row costs memory and time, however narrow it is
_START_OF_SCAN = b"\xff\xda"
_STRIP_PIXELS = 1 << 20
_ORIENTATION = PIL.ExifTags.Base.Orientation

# A client's odd metadata or large photo is nothing for the server's log.
warnings.filterwarnings("ignore", module=r"PIL\.")


def decode_start_images(files: Sequence[bytes], description: Description) -> tuple[Image, ...]:
    """Upright, on white, and cropped to the shape at which the world is shown."""
    if len(files) > description.start_images:
        raise BadInputError(
            f"{len(files)} start images were sent, and this world takes {description.start_images}"
        )
    try:
        if sum(map(_share_of_limit, files)) > 1:
            raise PIL.Image.DecompressionBombError
        return tuple(_fit(file, description) for file in files)
    except PIL.Image.DecompressionBombError:
        limits = ", ".join(f"{most} as {kind}" for kind, most in MOST_MEGAPIXELS.items())
        raise BadInputError(
            f"the start images are too large: the limit in millions of pixels is {limits}"
        ) from None
    except PIL.UnidentifiedImageError:
        raise BadInputError("a start image is not a JPEG, PNG or WebP file") from None
    except Exception as error:  # Pillow's parsers let errors of every type through
        raise BadInputError(f"a start image is damaged: {explain(error)}") from None


def _open(file: bytes) -> PIL.Image.Image:
    return PIL.Image.open(io.BytesIO(file), formats=["JPEG", "PNG", "WEBP"])


def _share_of_limit(file: bytes) -> float:
    picture = _open(file)
    if max(picture.size) > LONGEST_SIDE:
        raise ValueError(f"it is over {LONGEST_SIDE:,} pixels long")
    kind = {"PNG": "PNG", "WEBP": "WebP"}.get(picture.format or "", "JPEG")
    if kind == "JPEG" and picture.info.get("progressive"):
        kind = "progressive JPEG"
        if _scans(file) > MOST_SCANS:
            raise ValueError(f"it has over {MOST_SCANS} scans")
    return picture.width * picture.height / (MOST_MEGAPIXELS[kind] * 1e6)


def _scans(file: bytes) -> int:
    """Less those that turn up by chance, one in 65,536 bytes, in an attached video or profile."""
    return file.count(_START_OF_SCAN) - len(file) // 65_536


def _fit(file: bytes, description: Description) -> Image:
    size = description.width, description.height
    shown = max(1, round(2 * description.height * description.aspect)), 2 * description.height
    source = _open(file)
    side = max(*shown, *size)  # enough whichever way up it is
    source.draft(None, (side, side))
    picture = _reduced(source, max(1, min(source.size) // side))
    # On a picture with no other metadata, which `exif_transpose` may fail to write back.
    picture.getexif()[_ORIENTATION] = _orientation(source)
    PIL.ImageOps.exif_transpose(picture, in_place=True)
    if picture.size != size:  # one of the world's own frames stays as it is
        picture = PIL.ImageOps.fit(picture, shown).resize(size, PIL.Image.Resampling.BOX)
    return np.asarray(picture)


def _reduced(source: PIL.Image.Image, factor: int) -> PIL.Image.Image:
    """RGB. It goes in strips, as each conversion of the whole would be another full-size copy."""
    width, height = source.size
    reduced = PIL.Image.new("RGB", (-(-width // factor), -(-height // factor)), "white")
    rows = factor * max(1, _STRIP_PIXELS // (width * factor))
    for top in range(0, height, rows):
        strip = source.crop((0, top, width, min(top + rows, height)))
        if strip.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
            strip = strip.point(lambda value: value / 256)
        is_clear = strip.has_transparency_data
        strip = strip.convert("RGBA" if is_clear else "RGB").reduce(factor)
        reduced.paste(strip, (0, top // factor), strip if is_clear else None)
    return reduced


def _orientation(picture: PIL.Image.Image) -> int:
    try:
        return int(picture.getexif().get(_ORIENTATION, 1))
    except Exception:  # damaged metadata does not spoil the pixels
        return 1
