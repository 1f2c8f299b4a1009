"""What the player did, and what the game told, as a key log has it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from worldserve.errors import WorldserveError
from worldserve.model.game_rules import MOUSE_AXES
from worldserve.recording.captures.tables import FLAGS, Table, read_table

REWARD, TERMINATED, INFO = "reward", "terminated", "info."
SUMMED = (*MOUSE_AXES, REWARD)  # each row has its own part of these
NOT_INPUTS = re.compile(r"time|frame|(note|comment|remark)s?")  # columns
SAME_TIME = 1e-3  # seconds; logs round their times


@dataclass(frozen=True)
class Track:
    """A value that holds from each time until the next."""

    times: NDArray[np.float64]  # seconds from the video's first frame, in order
    values: NDArray[np.float64]

    @classmethod
    def of(cls, times: NDArray[np.float64], values: NDArray[np.float64]) -> Self:
        order = np.argsort(times, kind="stable")
        return cls(times[order], values[order])

    def at(self, moments: NDArray[np.float64], before: float = 0.0) -> NDArray[np.float64]:
        return np.append(before, self.values)[self._rows_until(moments)]

    def summed(self, moments: NDArray[np.float64]) -> NDArray[np.float64]:
        """Since the moment before each."""
        totals = np.append(0, self.values.cumsum())[self._rows_until(moments)]
        return np.diff(totals, prepend=totals[0])

    def held(self, moments: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Down at each moment, or pressed since the one before, so that no short tap is lost."""
        presses = Track(self.times, np.diff(self.values, prepend=0).clip(0))
        return (self.at(moments) > 0) | (presses.summed(moments) > 0)

    def _rows_until(self, moments: NDArray[np.float64]) -> NDArray[np.intp]:
        return np.searchsorted(self.times, moments + SAME_TIME, "right")


def read_key_log(path: Path, frame_times: NDArray[np.float64], offset: float) -> dict[str, Track]:
    """By the name of each key or column. `offset` is added to the log's times."""
    table = read_table(path)
    for name in table.columns:
        if name != "time" and name.startswith("time"):
            raise WorldserveError(f"{path} has the column {name!r}: it needs time, in seconds")
    if "time" in table.columns:
        times = table.numbers("time", empty=None) + offset
    elif {"key", "state"} <= table.columns.keys():
        raise WorldserveError(f"{path} needs a column time, in seconds, beside key and state")
    else:
        times = _times_of_rows(table, frame_times) + offset
    if not ((times > -SAME_TIME) & (times < frame_times[-1] + SAME_TIME)).any():
        raise WorldserveError(
            f"{path} runs from {times.min():.2f} to {times.max():.2f} s, and its video from 0 to "
            f"{frame_times[-1]:.2f} s: give times in seconds, and line them up with --offset"
        )
    if {"key", "state"} <= table.columns.keys():
        return _events(table, times)
    if table.columns.keys() & {"key", "state"}:
        raise WorldserveError(
            f"{path} needs the columns time, key and state: it has {[*table.columns]}"
        )
    return {
        _key_name(name): Track.of(
            times, table.numbers(name, empty=np.nan if name.startswith(INFO) else 0)
        )
        for name in table.columns
        if not NOT_INPUTS.fullmatch(name)
    }


def _times_of_rows(table: Table, frame_times: NDArray[np.float64]) -> NDArray[np.float64]:
    rows = np.arange(len(table.lines))
    if "frame" in table.columns:
        rows = table.numbers("frame", empty=None).argsort(kind="stable").argsort()
    if len(rows) != len(frame_times):
        raise WorldserveError(
            f"{table.path} has {len(rows)} filled rows for the {len(frame_times)} frames of its "
            "video: give each frame a row, with 0 for a key that is up, or add a column time. "
            "A log of events must name its columns time, key and state"
        )
    return frame_times[rows]


def _events(table: Table, times: NDArray[np.float64]) -> dict[str, Track]:
    names, states = [*map(_key_name, table.columns["key"])], FLAGS | {"1": 1.0, "0": 0.0}
    rows_by_key: dict[str, list[int]] = {}
    for row, (name, state) in enumerate(zip(names, table.columns["state"], strict=True)):
        is_taken = name in (*SUMMED, TERMINATED) or name.startswith(INFO)
        if is_taken or not (name and name.isprintable()):
            raise table.problem(row, f"{name[:40]!r} is not the name of a key")
        if state.lower() not in states:
            raise table.problem(row, f"state must be down or up, and is {state[:40]!r}")
        rows_by_key.setdefault(name, []).append(row)
    down = np.array([states[state.lower()] for state in table.columns["state"]])
    return {name: Track.of(times[rows], down[rows]) for name, rows in rows_by_key.items()}


def _key_name(cell: str) -> str:
    """Browsers write ArrowLeft and KeyW, and pynput writes Key.left and 'w'."""
    name = " ".join(cell.lower().split())
    plain = re.fullmatch(r"(?:arrow ?|key\.)(\w+)|(?:key|digit)(\w)|'(.)'", name)
    name = next(filter(None, plain.groups())) if plain else name
    return {
        "mouse x": "mouse_x",
        "mouse y": "mouse_y",
        "done": TERMINATED,
        "ended": TERMINATED,
    }.get(name, name)
