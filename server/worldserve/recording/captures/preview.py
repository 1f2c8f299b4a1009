"""A film with the keys drawn on the frames, to see by eye whether a log and its video line up."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw

from worldserve.model.interface import Image
from worldserve.recording.captures.captures import Captures
from worldserve.video import SMALLEST_HEIGHT, VideoFile

PREVIEW_FILE = "preview.mp4"
PREVIEW_FRAMES = 300
TEXT_PIXELS = 22


def write_preview(captures: Captures, path: Path) -> None:
    """Of the first video, from a second before its first input."""
    VideoFile(path).write(preview_frames(captures), captures.rules.fps, captures.rules.aspect)


def preview_frames(captures: Captures) -> Iterator[Image]:
    rules, capture = captures.rules, captures.all[0]
    facts = captures.facts(capture)
    first = max(0, int(((facts.actions > 0) | facts.axes.any(axis=1)).argmax() - rules.fps))
    part = facts[first : first + PREVIEW_FRAMES]
    width = round(SMALLEST_HEIGHT * rules.aspect)
    frames = capture.footage.frames(part.frames.astype(np.intp), width, SMALLEST_HEIGHT)
    for row, frame in enumerate(frames):
        picture = PIL.Image.fromarray(np.ascontiguousarray(frame))
        moved = zip(rules.axes, part.axes[row], strict=True)
        lines = [
            f"{(first + row) / rules.fps:.2f} s",
            *sorted(rules.keys_of(int(part.actions[row]))),
            *(f"{axis.name} {value:+.3g}" for axis, value in moved if value),
        ]
        PIL.ImageDraw.Draw(picture).text(
            (8, 4),
            "\n".join(lines),
            "yellow",
            font_size=TEXT_PIXELS,
            stroke_width=2,
            stroke_fill="black",
        )
        yield np.asarray(picture)
