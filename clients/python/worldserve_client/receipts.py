"""When frames arrived. From that, the server fits the session to the network."""

import math
import time
from collections import deque

from worldserve_client.v1 import world_pb2 as pb

MOST_ARRIVALS = 128


def credit_batch(window: int) -> int:
    """Credits go back once this many are owed. The server never makes a window smaller."""
    return math.ceil(window / 3)


class Receipts:
    """One stream's. Frames are noted as they come, so a slow reader is not a slow network."""

    def __init__(self) -> None:
        self.bytes = self._frames = self._reported = 0
        self._arrivals: deque[tuple[int, int]] = deque(maxlen=MOST_ARRIVALS)  # number, and time

    def note(self, response: pb.PlayResponse, size: int) -> pb.PlayResponse:
        self.bytes += size
        if response.HasField("frame"):
            self._frames += 1
            self._arrivals.append((self._frames, _microseconds()))
        return response

    def take(self) -> pb.Receipt:
        """Another thread may be noting meanwhile."""
        arrivals = []
        while self._arrivals:
            self._reported, arrived = self._arrivals.popleft()
            arrivals.append(arrived)
        return pb.Receipt(frames=self._reported, arrivals=arrivals, sent=_microseconds())


def _microseconds() -> int:
    return time.perf_counter_ns() // 1000
