"""One real-time session over a simulated network, with the server's own flow control."""

import heapq
import itertools
import math
import random
from typing import NamedTuple

from tests.network import Direction
from worldserve import Description
from worldserve.service.flow import FlowControl
from worldserve.service.quality import Quality
from worldserve_client.receipts import FRAMES_A_RECEIPT, credit_batch
from worldserve_client.requests import credit_window
from worldserve_client.v1 import world_pb2 as pb

OVERHEAD_BYTES = 60


class Shown(NamedTuple):
    at: float
    lag: float  # from its sending, beyond half the round trip
    size: int
    loss: float  # of quality
    is_slow: bool


class SimulatedPlayer:
    """Pictures vary by 20%, and shrink with their quality as flappy-mini's do in VP9."""

    def __init__(self, conditions, kilobits, fps=30, frames_per_step=1, lossless=False, drift=0):
        self.conditions, self.shown, self.now = conditions, [], 0.0
        self._world = Description(
            name="film", width=8, height=8, fps=fps, frames_per_step=frames_per_step
        )
        self.flow, self._quality = FlowControl(self._world), Quality(90)
        self._size, self._lossless, self._rng = kilobits * 125 / fps, lossless, random.Random(1)
        self._down, self._up = Direction(conditions, True), Direction(conditions, False)
        self._clock = lambda: round((777 + self.now * (1 + drift)) * 1e6)
        self._events, self._order = [], itertools.count()
        self._window, self._owed, self._arrivals = credit_window(frames_per_step), 0, []
        self.hold_ups = itertools.repeat(0)  # microseconds, as each receipt reports them
        self.credits = self.flow.grant(0, self._window)
        self._at(0, self._tick)

    def play(self, seconds):
        """Returns the frames that arrived meanwhile."""
        first, end = len(self.shown), self.now + seconds
        while self._events[0][0] <= end:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        self.now = end
        return self.shown[first:]

    def _at(self, time, action, *arguments):
        heapq.heappush(self._events, (time, next(self._order), action, arguments))

    def _tick(self):
        world, quality = self._world, self._quality
        self._at(self.now + world.step_seconds, self._tick)
        if not self.credits:
            return
        self.credits -= 1
        for place in range(world.frames_per_step):
            size = round(self._size * math.exp(-4.5 * quality.loss) * self._rng.uniform(0.8, 1.2))
            is_last = place == world.frames_per_step - 1
            self._at(self.now + place / world.fps, self._send, size, quality.loss, is_last)
            if not self._lossless:
                quality.follow(size)

    def _send(self, size, loss, is_last):
        self.flow.send(self.now, size + OVERHEAD_BYTES, size)
        arrives = self._down.arrival(self.now, size + OVERHEAD_BYTES)
        lag = arrives - self.now - self.conditions.round_trip / 2
        self._at(arrives, self._arrive, Shown(arrives, lag, size, loss, self.flow.is_slow), is_last)

    def _arrive(self, frame, is_last):
        self.shown.append(frame)
        self._arrivals.append(self._clock())
        self._owed += is_last
        if self._owed >= credit_batch(self._window) or len(self._arrivals) >= FRAMES_A_RECEIPT:
            receipt = pb.Receipt(
                frames=len(self.shown),
                arrivals=self._arrivals,
                sent=self._clock(),
                busy=next(self.hold_ups),
            )
            self._at(self._up.arrival(self.now, 40), self._hear, self._owed, receipt)
            self._owed, self._arrivals = 0, []

    def _hear(self, credits, receipt):
        self.credits += self.flow.grant(self.now, credits, receipt)
        self._quality.most_bytes = self.flow.picture_bytes
