"""What a client's receipts show of the network between us. No I/O or clock.

A frame's delay is its arrival on the client's clock less its sending on ours. The clocks' offset
is unknown, but it cancels: in the delay above the least, and in the sum of the two directions.
"""

import math
import statistics
from collections import deque
from itertools import pairwise
from typing import NamedTuple

from worldserve_client.v1 import world_pb2 as pb

RECENT_SECONDS, FEWEST_RECENT = 0.2, 3  # the frames that a queue is judged by
STALE_SECONDS = 1.0
DRIFT = 0.0003  # between two clocks, at most
MOST_UNANSWERED = 256  # far more than credit allows, unless the client sends no receipts
JITTER_WEIGHT, MOST_JITTER_SECONDS = 0.02, 0.03
# A client that is always being held up for about a frame period falls behind. A frame may then
# wait through one hold-up for each frame before it in the window.
LEAST_BUSY_SECONDS, BUSY_FACTOR, BUSY_RECEIPTS = 0.025, 12, 5


class _Sent(NamedTuple):
    number: int  # from 1
    at: float
    total_bytes: int  # of the stream, up to this frame's end


class _Arrival(NamedTuple):
    at: float
    delay: float
    total_bytes: int


class Network:
    def __init__(self) -> None:
        self.jitter = 0.0  # seconds
        self._hold_ups: deque[float] = deque(maxlen=BUSY_RECEIPTS)  # seconds
        self._unanswered: deque[_Sent] = deque(maxlen=MOST_UNANSWERED)
        self._recent: deque[_Arrival] = deque(maxlen=MOST_UNANSWERED)
        self._frames = self._bytes = self._falls = 0
        self._least_down = self._least_up = math.inf
        self._heard_at = 0.0

    def send(self, now: float, size: int, *, is_frame: bool) -> None:
        self._bytes += size
        if is_frame:
            self._frames += 1
            self._unanswered.append(_Sent(self._frames, now, self._bytes))

    def receive(self, now: float, receipt: pb.Receipt) -> None:
        self._hold_ups.append(receipt.busy / 1e6)
        drift, self._heard_at = DRIFT * (now - self._heard_at), now
        self._least_down += drift
        self._least_up = min(self._least_up + drift, now - receipt.sent / 1e6)
        while self._unanswered and self._unanswered[0].number <= receipt.frames:
            sent = self._unanswered.popleft()
            if (from_end := receipt.frames - sent.number) < len(receipt.arrivals):
                arrived = receipt.arrivals[-1 - from_end] / 1e6
                self._add(_Arrival(arrived, arrived - sent.at, sent.total_bytes))

    def forget_delays(self) -> None:
        """For when nothing is on its way, so that the next frame meets no queue of our making."""
        self._least_down = self._least_up = math.inf
        self._recent.clear()

    @property
    def is_empty(self) -> bool:
        return not self._unanswered

    @property
    def is_known(self) -> bool:
        """The properties below need this."""
        return len(self._recent) > 1

    @property
    def round_trip(self) -> float:
        return max(0, self._least_down + self._least_up)

    @property
    def queue(self) -> float:
        """Seconds that every recent frame has waited. Jitter holds up only some of them."""
        delays = [each.delay for each in self._recent]
        is_oldest_stale = self._recent[-1].at - self._recent[0].at > STALE_SECONDS
        return max(0, min(delays[is_oldest_stale:]) - self._least_down)

    @property
    def own_delay(self) -> float:
        """Seconds of `queue` that may have passed inside a busy client."""
        usual, latest = statistics.median_high(self._hold_ups), self._hold_ups[-1]
        return max(BUSY_FACTOR * usual * (usual > LEAST_BUSY_SECONDS), latest)

    @property
    def wait(self) -> float:
        """Seconds that recent frames took on average, beyond the quickest frame of all."""
        return statistics.fmean(each.delay for each in self._recent) - self._least_down

    @property
    def bytes_a_second(self) -> float:
        """As they arrived. While there is a queue, that is all that the network can carry."""
        first, last = self._recent[0], self._recent[-1]
        return (last.total_bytes - first.total_bytes) / max(last.at - first.at, 1e-6)

    @property
    def spacing(self) -> float:
        """Seconds between arrivals, without the gaps that pauses and late credit leave."""
        return statistics.median_low(b.at - a.at for a, b in pairwise(self._recent))

    def _add(self, arrival: _Arrival) -> None:
        recent = self._recent
        if recent:  # only falls count, as a growing queue makes rises
            fall = min(max(0, recent[-1].delay - arrival.delay), MOST_JITTER_SECONDS)
            self._falls += 1  # the first few count for more, or jitter would pass for a queue
            self.jitter += max(JITTER_WEIGHT, 1 / self._falls) * (3 * fall - self.jitter)
        self._least_down = min(self._least_down, arrival.delay)
        recent.append(arrival)
        while len(recent) > FEWEST_RECENT and recent[0].at < arrival.at - RECENT_SECONDS:
            recent.popleft()
