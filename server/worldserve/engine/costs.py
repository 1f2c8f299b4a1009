"""How long a batch takes, and so how many players the device can keep on time."""

import math
from collections import defaultdict, deque
from functools import partial

# A player may wait out one batch before theirs, and both must fit in a period with time to send.
BATCH_SHARE_OF_PERIOD = 0.45
LONGEST_SHARE_OF_PERIOD = 0.53  # more, so that a slow moment does not split a group in two
# How full admission lets the device get: a CPU, whose cores the service shares; a GPU; and a GPU
# that has a commit of at least QUEUED_SHARE to run while the host prepares the next step.
BUSY_CPU, BUSY_GPU, BUSY_QUEUED_GPU = 0.85, 0.9, 0.97
QUEUED_SHARE = 0.2
# Players tick in groups about this far apart. A group shares a batch, and the host's wake-ups.
GROUP_SECONDS = 0.011
WORTH_SPLITTING = 1.03  # a smaller batch must be this much faster a frame
FOLLOW_SECONDS = 2.5  # over which the slowdown is averaged
FORGET_SECONDS = 10.0  # of idleness, after which nothing is known of a slow spell
COLD_SHARE = 0.5  # of its best time, which cold caches alone may add to a step after a wait
GPU_WAKE_SECONDS, GPU_STEPS = 0.0001, 4  # see `_without_waking`
MOST_RISE = 3.0  # of one observation over the average, so that a hiccup counts for little
FASTER, FASTER_STEPS = 0.9, 3  # so many steps in a row, this much faster, correct a measurement


class Costs:
    """Each batch size's time on the device at its best, and how much slower it is just now."""

    def __init__(
        self, measured: list[float], period: float, queued_share: float | None = None
    ) -> None:
        """`queued_share` of a step runs after the host has its frames; None if none is queued."""
        self._queued_share, self._queued_seconds = queued_share or 0.0, 0.0
        self.is_queued, self._busy_share = queued_share is not None, BUSY_CPU
        if self.is_queued:
            self._busy_share = BUSY_QUEUED_GPU if self._queued_share >= QUEUED_SHARE else BUSY_GPU
        self.measured, self.period = measured, period  # seconds, for a batch of 1, 2 and so on
        self.slowdown = 1.0
        self.rested = 0.0  # seconds of idleness in all
        self._ratios = deque[float](maxlen=GPU_STEPS)  # to their best, of steps after a wait
        self._observed_at = 0.0  # on the scale of `rested`
        self._recent = defaultdict[int, deque[float]](partial(deque, maxlen=FASTER_STEPS))

    @property
    def max_batch(self) -> int:
        return len(self.measured)

    def seconds(self, batch: int) -> float:
        return self.measured[batch - 1] * max(1.0, self.slowdown)

    def rate(self, batch: int) -> float:
        return batch / self.seconds(batch)

    def rest(self, seconds: float) -> None:
        self.rested += seconds
        self._queued_seconds = max(0, self._queued_seconds - seconds)
        if self.rested - self._observed_at > FORGET_SECONDS:
            self.slowdown = 1.0

    def drained(self) -> None:
        """The device has finished all that was queued."""
        self._queued_seconds = 0.0

    def observe(
        self, batch: int, seconds: float, after: float = 0.0, *, is_young: bool = False
    ) -> None:
        """A step for clients, until its frames were on the host, and the thread's time `after`.

        Young worlds cost less, so they cannot show a faster device.
        """
        idle = self.rested - self._observed_at
        # The frames waited for what was left of the last step's commit. This one's runs on after.
        queued = self._queued_share * self.seconds(batch)
        seconds = max(seconds - self._queued_seconds, 0) + max(queued, after)
        self._queued_seconds = max(queued - after, 0)
        if not is_young:
            (recent := self._recent[batch]).append(seconds)
            if len(recent) == FASTER_STEPS:
                self._correct(batch, max(recent))
        best = self.measured[batch - 1]
        if idle:
            seconds = max(self._without_waking(seconds, best, idle), min(seconds, best))
        self._follow(batch, seconds)

    def _without_waking(self, seconds: float, best: float, idle: float) -> float:
        """What a step after a wait would have taken on a busy device."""
        if not self.is_queued:
            return seconds - COLD_SHARE * best * idle / (idle + best)
        # The host's delays come and go, and a queue hides them. A lower clock slows every step.
        self._ratios.append((seconds - GPU_WAKE_SECONDS) / best)
        return min(self._ratios) * best

    def remeasure(self, batch: int, seconds: float) -> None:
        """A time that was taken as at warm-up."""
        self.drained()
        self._correct(batch, seconds)
        self._follow(batch, seconds)

    def best_batch(self, most: int) -> int:
        """Usually `most`; but a GPU whose tiles just fit 11 sessions is much slower with 12."""
        most = min(most, self.max_batch)
        best = max(range(most - most // 3, most + 1), key=self.rate)
        return best if self.rate(best) > WORTH_SPLITTING * self.rate(most) else most

    @property
    def brief_batch(self) -> int:
        """The largest batch that a real-time player can afford to wait behind."""
        return self._largest_batch(BATCH_SHARE_OF_PERIOD * self.period)

    @property
    def longest_batch(self) -> int:
        """For players, however many are due."""
        brief, longest = (
            self.brief_batch,
            self._largest_batch(LONGEST_SHARE_OF_PERIOD * self.period),
        )
        return longest if self.rate(longest) > WORTH_SPLITTING * self.rate(brief) else brief

    @property
    def most_players(self) -> float:
        """Who would take all the device's time."""
        return self.period * self.rate(self.best_batch(self.brief_batch))

    @property
    def realtime_capacity(self) -> int:
        """At least 1: a lone player on a slow machine gets a slow world rather than none."""
        players = min(self._busy_share * self.most_players, self._players_in(self.tick_groups))
        return max(1, int(players))

    @property
    def tick_groups(self) -> int:
        """Only two, if a device needs batches that take longer than the usual spacing."""
        usual = max(2, round(self.period / GROUP_SECONDS))
        return usual if self._players_in(usual) >= BUSY_CPU * self._players_in(2) else 2

    def _players_in(self, groups: int) -> float:
        """Each group's batch must end before the next group ticks, or they would queue up."""
        batch = self.best_batch(self._largest_batch(self.period / groups))
        players = self.period * self.rate(batch)
        # A group that outgrew one batch would pay for two, unless that is so in any case.
        is_split = 2 * self.seconds(self.brief_batch) <= self.period / groups
        return players if is_split else min(players, groups * self.brief_batch)

    def _largest_batch(self, seconds: float) -> int:
        room = seconds / max(1.0, self.slowdown)
        return max((size for size, cost in enumerate(self.measured, 1) if cost <= room), default=1)

    def _follow(self, batch: int, seconds: float) -> None:
        """An observation stands for all the time since the last, so a light load counts in full."""
        span, self._observed_at = self.rested - self._observed_at + self.seconds(batch), self.rested
        ratio = min(seconds / self.measured[batch - 1], MOST_RISE * max(1.0, self.slowdown))
        self.slowdown -= math.expm1(-span / FOLLOW_SECONDS) * (ratio - self.slowdown)

    def _correct(self, batch: int, seconds: float) -> None:
        """Warm-up was slow. Other sizes gain no more than this one, nor more than it proves."""
        gain = seconds / self.measured[batch - 1]
        if gain < FASTER:
            self.measured = [
                max(gain * cost, min(cost, seconds * max(1, size / batch)))
                for size, cost in enumerate(self.measured, 1)
            ]
