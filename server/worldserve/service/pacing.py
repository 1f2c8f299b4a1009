"""When each frame of a real-time step is sent. No I/O or clock."""

import math

from worldserve.engine.events import Drawn
from worldserve.model.description import Description

# After a slow step, the frames of a quicker one follow at this share of their spacing.
CATCH_UP = 0.9
LATEST_SHARE = 0.8  # of a period: smoothing never holds a frame until it is late


class Pacer:
    """Each step is spaced from its own first frame, so lateness is never carried along."""

    def __init__(self, description: Description) -> None:
        self._spacing, self._period = 1 / description.fps, description.step_seconds
        self._first_ready = self._previous = -math.inf

    def send_at(self, drawn: Drawn, ready: float) -> float:
        if drawn.place == 0:
            self._first_ready = ready
        offset = drawn.place * self._spacing
        latest = drawn.due + LATEST_SHARE * self._period + offset
        smooth = min(self._previous + CATCH_UP * self._spacing, latest)
        self._previous = max(ready, self._first_ready + offset, smooth)
        return self._previous
