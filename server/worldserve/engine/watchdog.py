"""How long the device thread has been inside one piece of work. No I/O or clock."""

LONGEST_GAP_SECONDS = 0.5


class Watchdog:
    """Counts only time that it saw pass: while the whole process is stopped, no step can end."""

    def __init__(self) -> None:
        self._work: object = None
        self._seconds = self._watched_at = 0.0

    def watch(self, work: object, now: float) -> float:
        """Call it often, with None while the device is idle."""
        gap = min(now - self._watched_at, LONGEST_GAP_SECONDS)
        self._seconds = self._seconds + gap if work and work is self._work else 0.0
        self._work, self._watched_at = work, now
        return self._seconds
