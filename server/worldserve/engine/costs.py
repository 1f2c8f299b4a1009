"""How long a batch takes, and so how many players the device can keep on time."""

from dataclasses import dataclass

# A player may wait out one batch before theirs, and both must fit in a period with time to send.
BATCH_SHARE_OF_PERIOD = 0.45
BUSY_SHARE = 0.9
SLOWDOWN_SECONDS = 5.0  # of device time, over which the slowdown is averaged
WORTH_SPLITTING = 1.03  # a smaller batch must be this much faster a frame


@dataclass
class Costs:
    measured: list[float]  # seconds at warm-up, for a batch of 1, 2 and so on
    period: float
    slowdown: float = 1.0  # of recent batches, against warm-up

    @property
    def max_batch(self) -> int:
        return len(self.measured)

    def seconds(self, batch: int) -> float:
        return self.measured[batch - 1] * max(1.0, self.slowdown)

    def observe(self, batch: int, seconds: float) -> None:
        expected = self.measured[batch - 1]
        weight = min(0.1, expected / SLOWDOWN_SECONDS)
        self.slowdown += weight * (min(seconds / expected, 5.0) - self.slowdown)

    def rest(self, seconds: float) -> None:
        """An idle device drifts back to its warm-up speed, or a slow spell would last for ever."""
        self.slowdown += min(1.0, seconds / (10 * SLOWDOWN_SECONDS)) * (1 - self.slowdown)

    def best_batch(self, most: int) -> int:
        """Usually `most`; but a GPU whose tiles just fit 11 sessions is much slower with 12."""
        most = min(most, self.max_batch)
        best = max(range(most - most // 3, most + 1), key=self._rate)
        return best if self._rate(best) > WORTH_SPLITTING * self._rate(most) else most

    @property
    def brief_batch(self) -> int:
        """The largest batch that a real-time player can afford to wait behind."""
        room = BATCH_SHARE_OF_PERIOD * self.period / max(1.0, self.slowdown)
        return max((size for size, cost in enumerate(self.measured, 1) if cost <= room), default=1)

    @property
    def realtime_capacity(self) -> int:
        """At least 1: a lone player on a slow machine gets a slow world rather than none."""
        return max(1, int(BUSY_SHARE * self.period * self._rate(self.best_batch(self.brief_batch))))

    def _rate(self, batch: int) -> float:
        return batch / self.seconds(batch)
