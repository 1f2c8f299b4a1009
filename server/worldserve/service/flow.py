"""Fits a real-time session's credit window and bit rate to its network. No I/O or clock."""

import math

from worldserve.engine.sessions import most_credits
from worldserve.model.description import Description
from worldserve.service.network import Network
from worldserve_client.receipts import credit_batch
from worldserve_client.v1 import world_pb2 as pb

QUEUE_SECONDS = 0.025  # beyond the jitter: a longer queue means that we send too much
USED_SHARE = 0.8  # of what the network was last seen to carry
# Bytes a second. A delay that we did not cause would otherwise talk the rate down without end.
LEAST_CAPACITY = 5000
DRAIN_SECONDS, LEAST_SHARE = 0.5, 0.4  # the rate is lower still until the queue has gone
# The rate grows by up to e to this power each second, and less just after a queue.
GROWTH, CAUTION_SECONDS = 1.8, 0.7
# A frame takes time to pass a thin network even with no queue. So the rate only creeps up while
# frames wait as long as usual, and leaps when the wait shrinks to a small share of that.
BOLD_SECONDS, BOLD_SHARE, BOLD_JITTERS, USUAL_SECONDS = 0.004, 0.5, 1.8, 4.0
CREEP = 0.01  # a second, for each second since the last queue
LONGEST_STEP_SECONDS = 0.4  # a pause earns no growth
HEADROOM = 2.0  # over what is in use, as a rate that was never tried may be far too high
RELEASE_SECONDS = 10.0  # without a queue, after which there is no limit
STUCK_SECONDS = 1.5  # a queue that lasts may be a longer route instead
# The world is slowed if frames queue for this long, and arrive this many frame periods apart.
SLOW_AFTER_SECONDS, SLOW_SPACING, SLOW_FOR_SECONDS = 0.7, 1.25, 1.5
OVERHEAD_WEIGHT = 0.05
LEAST_PICTURE_SHARE, BACKUP_SHARE = 0.3, 0.25


class FlowControl:
    def __init__(self, description: Description) -> None:
        self.network = Network()
        self.rate = math.inf  # bytes a second
        self._description = description
        self._asked = 0  # the client's own window, in steps
        self._window = 0  # credits that are in use or at hand, on either side
        self._capacity = math.inf  # bytes a second, when there last was a queue
        self._usual_wait = 0.0
        self._overhead = 0.0  # bytes a frame, other than its picture
        self._heard_at = self._queued_at = self._slow_at = -math.inf
        self._queued_since = math.inf

    @property
    def picture_bytes(self) -> float:
        """What a picture may take, on average."""
        whole = self.rate / self._description.fps
        return max(whole - self._overhead, LEAST_PICTURE_SHARE * whole)

    @property
    def backup_bytes(self) -> float:
        """What may follow each frame."""
        return BACKUP_SHARE * self.rate / self._description.fps

    @property
    def is_slow(self) -> bool:
        """Whether the network has been holding the world below its speed."""
        return self._heard_at - self._slow_at < SLOW_FOR_SECONDS

    def send(self, now: float, size: int, picture_size: int | None) -> None:
        """Call it for each message. One that is not a `frame` has no picture."""
        self.network.send(now, size, is_frame=picture_size is not None)
        if picture_size is not None:
            self._overhead *= 1 - OVERHEAD_WEIGHT
        self._overhead += OVERHEAD_WEIGHT * (size - (picture_size or 0))

    def grant(self, now: float, credits: int, receipt: pb.Receipt | None = None) -> int:
        """The credits to pass on, for those that the client gave."""
        if not self._asked:
            self._asked = self._window = min(credits, self._most_credits)
            return credits
        if receipt is None:
            return credits
        network = self.network
        network.receive(now, receipt)
        if network.is_known:
            self._follow(now)
        self._heard_at = now
        is_stuck = now - self._queued_since > STUCK_SECONDS
        if is_stuck and network.is_empty:
            network.forget_delays()
            self._queued_since = math.inf
            wanted = max(self._window, credit_batch(self._asked) + 1)
        elif is_stuck:  # let the network run empty once, to see its delay without our queue
            wanted = credit_batch(self._asked)
        else:
            wanted = self._wanted_window() if network.is_known else self._window
        change = max(wanted - self._window, -credits)
        self._window += change
        return credits + change

    @property
    def _most_credits(self) -> int:
        return most_credits(self._description.frames_per_step)

    def _wanted_window(self) -> int:
        """The client's window and a round trip, both as times: slow frames need fewer credits."""
        fps, frames_per_step = self._description.fps, self._description.frames_per_step
        slowdown = max(1, self.network.spacing * fps)
        own = self._asked / slowdown if self.is_slow else self._asked
        steps = round(own + self.network.round_trip * fps / frames_per_step / slowdown)
        return min(max(steps, credit_batch(self._asked) + 1), self._most_credits)

    def _follow(self, now: float) -> None:
        network = self.network
        if network.queue > QUEUE_SECONDS + network.jitter + network.own_delay:
            self._back_off(now)
            return
        self._queued_since = math.inf
        if now - self._queued_at > RELEASE_SECONDS and self.rate >= self._rate_in_reach:
            self.rate = math.inf
        else:
            self._grow(now)

    def _back_off(self, now: float) -> None:
        network = self.network
        self._capacity = max(LEAST_CAPACITY, network.bytes_a_second)
        self.rate = self._capacity * max(LEAST_SHARE, USED_SHARE - network.queue / DRAIN_SECONDS)
        self._queued_at, self._queued_since = now, min(self._queued_since, now)
        has_lasted = (
            self.is_slow or max(now - self._queued_since, network.queue) > SLOW_AFTER_SECONDS
        )
        if has_lasted and network.spacing * self._description.fps > SLOW_SPACING:
            self._slow_at = now

    def _grow(self, now: float) -> None:
        wait, calm = self.network.wait, min(now - self._queued_at, RELEASE_SECONDS)
        seconds = min(now - self._heard_at, LONGEST_STEP_SECONDS)
        self._usual_wait += (wait - self._usual_wait) * seconds / USUAL_SECONDS
        short = max(
            BOLD_SECONDS + BOLD_SHARE * self._usual_wait, BOLD_JITTERS * self.network.jitter
        )
        boldness = max(0, 1 - wait / short) * min(1, calm / CAUTION_SECONDS)
        grown = self.rate * math.exp((CREEP * calm + GROWTH * boldness) * seconds)
        self.rate = max(self.rate, min(grown, self._rate_in_reach), USED_SHARE * self._capacity)

    @property
    def _rate_in_reach(self) -> float:
        return HEADROOM * self.network.bytes_a_second
