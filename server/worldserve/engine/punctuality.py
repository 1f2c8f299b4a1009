"""Lowers capacity when frames are late for a cause that step times do not show. No I/O or clock."""

import math
from collections import deque

WINDOW_SECONDS = 10
MOST_LOST = 0.007  # of the steps in a window, which leaves a margin under 1%
LEAST_SEATS, LEAST_SHARE = 2, 0.25  # with fewer players than these, the load is not to blame
REGAIN_SHARE = 0.05  # of the seats, after each window that was on time


class Punctuality:
    def __init__(self) -> None:
        self.due = self.lost = 0  # real-time steps this second, and those late or skipped
        self.most_players = math.inf
        self._seconds = deque[tuple[int, int]](maxlen=WINDOW_SECONDS)  # of (lost, due)
        self._began = -math.inf

    def review(self, now: float, playing: int, capacity: int) -> None:
        """Call it often, with the capacity that step times allow."""
        if now - self._began < 1:
            return
        self._seconds.append((self.lost, self.due))
        self._began, self.due, self.lost = now, 0, 0
        # Without the worst second, as one stall says nothing about the load.
        lost = sum(sorted(lost for lost, _ in self._seconds)[:-1])
        due = max((due for _, due in self._seconds), default=0) * WINDOW_SECONDS
        if lost > MOST_LOST * due and playing > max(LEAST_SEATS, LEAST_SHARE * capacity):
            self.most_players = min(self.most_players, playing - 1)
            self._seconds.clear()
        elif len(self._seconds) == WINDOW_SECONDS and self.most_players < math.inf:
            raised = self.most_players + math.ceil(REGAIN_SHARE * capacity)
            self.most_players = raised if due and raised < capacity else math.inf
            self._seconds.clear()
