"""Whether a world still shows a place as it was, when the player comes back to it."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import pdist, squareform

from worldserve.recording.checks.findings import Row
from worldserve.recording.checks.replays import MOST_TRIALS, TRIALS_PER_GAME
from worldserve.recording.dreams import Dreamer, Plan
from worldserve.recording.episodes import Episode
from worldserve.recording.players import script_player

AWAY_FRAMES, MOST_AWAY_FRAMES = 24, 128
WINDOW_FRAMES = 4  # a control: what a world without a history would be shown
ALIKE = 0.05  # of the median distance between a game's frames
COMPARED_SIDE = 32  # pixels, about
_ROUNDING = 1 / 12  # the squared error of a byte, which keeps a perfect score finite


def revisits(game: Episode) -> list[tuple[int, int]]:
    """Each frame that repeats a view from long ago, after the number of that view's last frame."""
    stride = max(1, game.frames.shape[1] // COMPARED_SIDE)
    distances = pdist(game.frames[:, ::stride, ::stride].reshape(len(game), -1))
    is_alike = squareform(distances <= ALIKE * np.median(distances))
    last_seen = np.where(np.tril(is_alike), np.arange(len(game)), -1).max(axis=1)
    return [
        (left, back)
        for back, left in enumerate(last_seen.tolist())
        if left >= 0 and AWAY_FRAMES <= back - left <= MOST_AWAY_FRAMES
    ]


def revisit_psnr(
    dreamer: Dreamer, games: Sequence[Episode], shown: int = MOST_AWAY_FRAMES
) -> float | None:
    """In dB. The world gets the last `shown` real frames of the way out, and draws the way back."""
    found = [
        (game, (left + back) // 2 + 1, back) for game in games for left, back in revisits(game)
    ]
    if not found:
        return None
    trials = found[:: math.ceil(len(found) / min(MOST_TRIALS, TRIALS_PER_GAME * len(games)))]
    plans = (
        Plan(game[max(0, turn - shown) : turn], script_player(game[turn:]), back + 1 - turn, False)
        for game, turn, back in trials
    )
    errors = [
        np.square(drawn.frames[-1].astype(float) - game.frames[back]).mean()
        for drawn, (game, _, back) in zip(dreamer.dream(plans), trials, strict=True)
    ]
    return 10 * math.log10(255**2 / max(_ROUNDING, float(np.mean(errors))))


def revisit_score(dreamer: Dreamer, games: Sequence[Episode]) -> list[Row]:
    psnr = revisit_psnr(dreamer, games)
    if psnr is None:
        return []
    rows = [Row("PSNR of a view that it returns to, dB", psnr, None)]
    if dreamer.context > WINDOW_FRAMES:
        forgetful = revisit_psnr(dreamer, games, WINDOW_FRAMES)
        rows.append(Row(f"the same from only its last {WINDOW_FRAMES} frames", forgetful, None))
    return rows
