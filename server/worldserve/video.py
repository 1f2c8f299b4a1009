"""Writes frames as a GIF or an MP4, enlarged with hard edges."""

import io
import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import TypeAlias

import av
import numpy as np
import PIL.Image
import PIL.ImageDraw

from worldserve.errors import WorldserveError
from worldserve.files import write_atomically
from worldserve.model.interface import Image

SMALLEST_HEIGHT = 384
SMALLEST_CAPTIONED, CAPTION_HEIGHT = 128, 14  # px
Encode: TypeAlias = Callable[[list[PIL.Image.Image], tuple[int, int], float, io.BytesIO], None]


def captioned(pictures: Image, words: str) -> Image:
    """Pictures [..., H, W, 3], enlarged until the words above them can be read."""
    scale = math.ceil(SMALLEST_CAPTIONED / pictures.shape[-3])
    pictures = pictures.repeat(scale, axis=-3).repeat(scale, axis=-2)
    caption = PIL.Image.new("RGB", (pictures.shape[-2], CAPTION_HEIGHT))
    PIL.ImageDraw.Draw(caption).text((2, 1), words)
    captions = np.tile(np.asarray(caption), (*pictures.shape[:-3], 1, 1, 1))
    return np.concatenate([captions, pictures], axis=-3)


class VideoFile:
    """Refuses a path that it could not write before any frame is made."""

    def __init__(self, path: Path) -> None:
        encoders: dict[str, Encode] = {".gif": _encode_gif, ".mp4": _encode_mp4}
        if path.suffix.lower() not in encoders:
            raise WorldserveError(f"{path} must end in .gif or .mp4")
        self._path, self._encode = path, encoders[path.suffix.lower()]

    def write(self, frames: Iterable[Image], fps: float, aspect: float) -> None:
        pictures = [PIL.Image.fromarray(frame) for frame in frames]
        height = max(pictures[0].height, SMALLEST_HEIGHT)
        size = round(height * aspect / 2) * 2, height // 2 * 2  # H.264 needs even sides
        encoded = io.BytesIO()
        self._encode(pictures, size, fps, encoded)
        write_atomically(self._path, encoded.getvalue())


def _encode_gif(
    pictures: list[PIL.Image.Image], size: tuple[int, int], fps: float, file: io.BytesIO
) -> None:
    # One palette for all frames, so that what stands still compresses to nothing.
    samples = pictures[:: len(pictures) // 16 + 1]
    sheet = PIL.Image.new("RGB", (samples[0].width, samples[0].height * len(samples)))
    for row, sample in enumerate(samples):
        sheet.paste(sample, (0, row * sample.height))
    palette = sheet.quantize(128, PIL.Image.Quantize.MAXCOVERAGE, kmeans=2)
    first, *rest = (
        picture.quantize(palette=palette, dither=PIL.Image.Dither.NONE).resize(size)
        for picture in pictures
    )
    ends = [
        round(number * 100 / fps) * 10 for number in range(len(pictures) + 1)
    ]  # GIF counts in 10 ms
    durations = [end - begin for begin, end in pairwise(ends)]
    first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)


def _encode_mp4(
    pictures: list[PIL.Image.Image], size: tuple[int, int], fps: float, file: io.BytesIO
) -> None:
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("h264", Fraction(fps).limit_denominator(1001), {"crf": "18"})
        (stream.width, stream.height), stream.pix_fmt = size, "yuv420p"
        for picture in pictures:
            enlarged = picture.resize(size, PIL.Image.Resampling.NEAREST)
            container.mux(stream.encode(av.VideoFrame.from_image(enlarged)))
        container.mux(stream.encode())
