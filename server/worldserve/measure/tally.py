"""Turns what each session saw into on-time shares and latencies. No I/O or clock."""

import math
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

OPENING_SECONDS = 0.5  # a session that takes longer to open is owed the frames that it misses


class Arrival(NamedTuple):
    at: float  # on the tester's clock, as all times here; less `place / fps` within its step
    tick: int
    in_server: float  # from the tick to the send, by the server's own account
    stream: int = 0  # each resume begins another, with ticks of its own
    absent: int = 0  # on the first frame of a short step, the frames that it lacks


class Move(NamedTuple):
    gap: float  # between the last frame of one stream and the first of the next
    lost_frames: int  # played again, or never seen


class Press(NamedTuple):
    at: float
    to_frame: float
    on_wire: float  # the part of `to_frame` that the server does not account for


@dataclass
class Visit:
    """One session's log. Its player was there from `began` to `ended`, served or not."""

    began: float
    ended: float = math.inf
    opened: float | None = None
    left: float = 0.0  # when it stopped reading
    period: float = 0.0
    failure: str | None = None
    arrivals: list[Arrival] = field(default_factory=list)
    presses: list[Press] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)
    picture_bytes: int = 0
    received_bytes: int = 0  # backups included
    throttled: int = 0  # frames

    def delays(self) -> list[tuple[float, float]]:
        """Each frame's tick on our clock, and how long after that tick it arrived.

        The grid of ticks is fixed by the frame that spent least time outside the server, taken to
        have spent half the quickest round trip there. So late frames cannot move it.
        """
        one_way = min((p.on_wire for p in self.presses if p.on_wire < math.inf), default=0.0) / 2
        delays: list[tuple[float, float]] = []
        for _, arrivals in groupby(self.arrivals, lambda arrival: arrival.stream):
            run = list(arrivals)
            quickest = min(each.at - each.in_server - each.tick * self.period for each in run)
            ticks = [quickest - max(0, one_way) + arrival.tick * self.period for arrival in run]
            delays += [(tick, arrival.at - tick) for tick, arrival in zip(ticks, run, strict=True)]
        return delays


def percentiles(name: str, seconds: list[float]) -> dict[str, float | None]:
    return {
        f"{name}_p{rank}_ms": float(np.percentile(seconds, rank)) * 1e3 if seconds else None
        for rank in (50, 99)
    }


def tally(
    visits: list[Visit], began: float, ended: float, period: float, frames_per_step: int = 1
) -> dict[str, float | None]:
    """Figures for the ticks from `began` to `ended`.

    A step's frames are due at every tick while a player is there, whether or not they were drawn.
    """
    due, delays, presses = 0, [], []
    for visit in visits:
        owed_from = min(visit.opened or math.inf, visit.began + OPENING_SECONDS)
        first = max(began, visit.began if visit.failure and not visit.opened else owed_from)
        last = min(ended, visit.ended)
        known = visit.delays()
        phase = known[0][0] if known else first
        ticks = max(0, math.ceil((last - phase) / period) - math.ceil((first - phase) / period))
        pairs = zip(known, visit.arrivals, strict=True)
        absent = sum(arrival.absent for (tick, _), arrival in pairs if first <= tick < last)
        due += ticks * frames_per_step - absent
        delays += [delay for tick, delay in known if first <= tick < last]
        presses += [press.to_frame for press in visit.presses if first <= press.at < last]
    moves = [move for visit in visits for move in visit.moves]
    on_time = sum(delay <= period for delay in delays)
    return {
        "frames_due": due,
        "frames": len(delays),
        "on_time": min(1.0, on_time / due) if due else 0.0,
        "total_fps": len(delays) / (ended - began),
        **percentiles("key_to_frame", presses),
        **percentiles("tick_to_frame", delays),
        "moves": len(moves),
        "move_gap_max_ms": max((move.gap * 1e3 for move in moves), default=None),
        "move_lost_frames_max": max((move.lost_frames for move in moves), default=None),
    }
