"""When frames arrived. From that, the server fits the session to the network."""

import asyncio
import math
import time
from collections import deque

from worldserve_client.v1 import world_pb2 as pb

MOST_ARRIVALS = 128
FRAMES_A_RECEIPT = 3  # even within a long step, or a thin line would be found out seconds later
PROBE_MICROSECONDS = 5000


def credit_batch(window: int) -> int:
    """Credits go back once this many are owed. The server never makes a window smaller."""
    return math.ceil(window / 3)


class Receipts:
    """One stream's. Frames are noted as they come, so a slow reader is not a slow network."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        """Give it the `loop` that notes the frames, if the caller's code can hold that up."""
        self._loop = loop
        self.bytes = self._frames = self._reported = self._busy = 0
        self._arrivals: deque[tuple[int, int]] = deque(maxlen=MOST_ARRIVALS)  # number, and time

    def note(self, response: pb.PlayResponse, size: int) -> pb.PlayResponse:
        self.bytes += size
        if response.HasField("frame"):
            self._frames += 1
            self._arrivals.append((self._frames, now := _microseconds()))
            if self._loop:  # whatever holds up this timer holds up the next frames too
                self._loop.call_later(
                    PROBE_MICROSECONDS / 1e6, self._probe, now + PROBE_MICROSECONDS
                )
        return response

    @property
    def is_due(self) -> bool:
        return len(self._arrivals) >= FRAMES_A_RECEIPT

    def take(self) -> pb.Receipt:
        """Another thread may be noting meanwhile."""
        arrivals = []
        while self._arrivals:
            self._reported, arrived = self._arrivals.popleft()
            arrivals.append(arrived)
        now, busy, self._busy = _microseconds(), self._busy, 0
        return pb.Receipt(frames=self._reported, arrivals=arrivals, sent=now, busy=busy)

    def _probe(self, due: int) -> None:
        self._busy = max(self._busy, _microseconds() - due)


def _microseconds() -> int:
    return time.perf_counter_ns() // 1000
