"""Reads the bird and the pipes from a 128 x 128 frame. Rows and columns are the frame's own."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from worldserve.model.interface import Image
from worldserve.worlds.flappy import ORANGE

SIZE = 128
SKY = np.array([78, 192, 202], dtype=np.int16)
SKY_ROWS = 74  # clouds begin below; every gap ends above
SPECK_LEVELS = 6  # of 255
PIPE_ROWS = slice(2, 20)  # an upper pipe always covers these
BIRD_COLUMNS = slice(22, 44)


@dataclass(frozen=True)
class Pipe:
    left: int
    right: int  # the first column past the pipe
    gap_top: int
    gap_rows: int


def bird_row(frame: Image) -> float | None:
    rows, _ = np.nonzero(ORANGE.mask(frame[:, BIRD_COLUMNS]))
    return float(rows.mean()) if len(rows) >= ORANGE.pixels else None


def _off_sky(pixels: Image) -> list[NDArray[np.int16]]:
    """By channel, as numpy is slow along an axis of three."""
    return [np.abs(pixels[..., at].astype(np.int16) - level) for at, level in enumerate(SKY)]


def _is_sky(pixels: Image) -> NDArray[np.bool_]:
    return np.asarray(sum(_off_sky(pixels)) < 90)


def specks(frame: Image) -> int:
    """Pixels of open sky, 2 or more from anything else, that are visibly off its colour."""
    upper = frame[:SKY_ROWS]
    is_open = sliding_window_view(_is_sky(upper), (5, 5)).all(axis=(-2, -1))
    return int((is_open & (np.max(_off_sky(upper), axis=0) > SPECK_LEVELS)[2:-2, 2:-2]).sum())


def _runs(flags: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """The start and end of each run of true values."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def pipe_at_edge(frames: Image) -> NDArray[np.bool_]:
    """Whether a pipe covers the last column of frames [..., S, S, 3]."""
    return np.asarray(_is_sky(frames[..., PIPE_ROWS, -1, :]).mean(axis=-1) < 0.25)


def pipes(frame: Image) -> list[Pipe]:
    """From left to right."""
    sky = _is_sky(frame[:SKY_ROWS])
    found = []
    for left, right in _runs(sky[PIPE_ROWS].mean(axis=0) < 0.25):
        # The bird may hide part of a gap, but a row with any sky in it is open.
        margin = min(2, (right - left - 1) // 2)
        open_rows = np.asarray(sky[:, left + margin : right - margin].any(axis=1))
        if BIRD_COLUMNS.start <= right and left <= BIRD_COLUMNS.stop:
            open_rows = _bridge(open_rows)
        top, bottom = max(_runs(open_rows), key=lambda run: run[1] - run[0], default=(0, 0))
        found.append(Pipe(left, right, top, bottom - top))
    return found


def _bridge(open_rows: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Count as open whatever lies between two open rows: it is the bird."""
    from_above = np.logical_or.accumulate(open_rows)
    return np.asarray(from_above & np.logical_or.accumulate(open_rows[::-1])[::-1])


def births(frames: Image) -> NDArray[np.intp]:
    """The numbers of the frames that are the first to show a pipe."""
    at_edge = pipe_at_edge(frames)
    return np.flatnonzero(at_edge[1:] & ~at_edge[:-1]) + 1


def pipe_pixels_at_edge(frame: Image) -> int:
    """How much of the right-hand strip, above the clouds, is not sky."""
    return int((~_is_sky(frame[:SKY_ROWS, -4:])).sum())
