"""How long a batch takes, and so how many players the device can keep on time."""

from dataclasses import dataclass

# A player may wait out one batch before theirs, and both must fit in a period with time to send.
BATCH_SHARE_OF_PERIOD = 0.4
BUSY_SHARE = 0.9
SLOWDOWN_SECONDS = 5.0  # of device time, over which the slowdown is averaged


@dataclass
class Costs:
    fixed: float  # seconds a batch
    each: float  # seconds a session
    max_batch: int
    period: float
    slowdown: float = 1.0  # of recent batches, against warm-up

    def seconds(self, batch: int) -> float:
        return (self.fixed + self.each * batch) * max(1.0, self.slowdown)

    def observe(self, batch: int, seconds: float) -> None:
        expected = self.fixed + self.each * batch
        weight = min(0.1, expected / SLOWDOWN_SECONDS)
        self.slowdown += weight * (min(seconds / expected, 5.0) - self.slowdown)

    def rest(self, seconds: float) -> None:
        """An idle device drifts back to its warm-up speed, or a slow spell would last for ever."""
        self.slowdown += min(1.0, seconds / (10 * SLOWDOWN_SECONDS)) * (1 - self.slowdown)

    @property
    def brief_batch(self) -> int:
        """The largest batch that a real-time player can afford to wait behind."""
        room = BATCH_SHARE_OF_PERIOD * self.period / max(1.0, self.slowdown) - self.fixed
        return max(1, min(self.max_batch, int(room / self.each)))

    @property
    def realtime_capacity(self) -> int:
        """At least 1: a lone player on a slow machine gets a slow world rather than none."""
        batch = self.brief_batch
        return max(1, int(BUSY_SHARE * self.period * batch / self.seconds(batch)))
