"""What a network's readings say of a frame: its reward, whether it ends the game, and its info.

Each output has its own columns of the readings, in order: a logit for each of its `values`, or
else one column that holds (value - mean) / scale.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from worldserve.families.pixel.config import Output


class Outcome(NamedTuple):
    info: Mapping[str, float]
    reward: float | None = None
    ended: bool = False
    waited: int = 0  # frames since the game began, or gave a reward other than its commonest


def first_outcome(outputs: Sequence[Output], known: Mapping[str, float]) -> Outcome:
    """Counts begin at 0. Other numbers that are not known stay absent until a frame is drawn."""
    return Outcome(
        {
            output.name: known.get(output.name, 0.0)
            for output in outputs
            if output.kind == "info" and (output.counts or output.name in known)
        }
    )


def next_outcome(outputs: Sequence[Output], readings: list[float], last: Outcome) -> Outcome:
    info, reward, ended, waited, column = {}, None, False, last.waited + 1, 0
    for output in outputs:
        own, column = readings[column : column + output.width], column + output.width
        choice = own.index(max(own))
        value = output.values[choice] if output.values else output.mean + output.scale * own[0]
        if output.kind == "info":
            info[output.name] = last.info[output.name] + value if output.counts else value
        elif output.kind == "reward":
            reward, waited = value, 0 if choice else waited
        else:
            ended = bool(value)
    return Outcome(info, reward, ended, waited)


def state_of(outputs: Sequence[Output], info: Mapping[str, float]) -> list[float]:
    """The readings of the `is_state` outputs that would give this info; NaN where it has none."""
    return [
        (info.get(output.name, math.nan) - output.mean) / output.scale
        for output in outputs
        if output.is_state
    ]
