"""The table and the film that `eval` gives."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from worldserve.model.interface import Image
from worldserve.recording.dreams import Dreamer
from worldserve.recording.episodes import Episode

VIDEO_FRAMES = 300


class Row(NamedTuple):
    check: str
    model: float | None
    real_game: float | None


@dataclass(frozen=True)
class Findings:
    rows: list[Row]
    video: Image | None  # [N, H, 2W, 3]: the real game, then the model


def mean(values: Iterable[float | np.bool_ | np.floating]) -> float | None:
    """Of those that are known."""
    known = [value for value in map(float, values) if not np.isnan(value)]
    return float(np.mean(known)) if known else None


def side_by_side(dreamer: Dreamer, games: Iterable[Episode], context: int) -> Image:
    """Replays of as many of the games as fill the film."""
    pairs, left = [], VIDEO_FRAMES
    for game in games:
        if left and len(game) > context:
            (drawn,) = dreamer.replay([game[: context + left]], context)
            pairs.append(np.concatenate([game.frames[context:][:left], drawn.frames], axis=2))
            left -= len(drawn)
    return np.concatenate(pairs)
