"""One stream's place in the line."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace

from worldserve.engine.events import Placed
from worldserve.service.metrics import Metrics

REPEAT_SECONDS = 2.0  # well within the silence after which a client gives a stream up
LOOKING_PLACES = 8  # so that room on another replica goes to the front, and costs few calls


class Place:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self.newest: Placed | None = None
        self._since = 0.0

    def see(self, placed: Placed) -> None:
        if not placed.place:
            self.end("admitted")
            return
        if not self.newest:
            self._since = time.monotonic()
            if placed.gave_way:
                self._metrics.gave_way[placed.gave_way.name.lower()].inc()
        self.newest = placed

    def end(self, outcome: str = "left") -> None:
        if self.newest:
            self._metrics.line_wait[outcome].observe(time.monotonic() - self._since)
        self.newest = None

    async def repeat(self, send: Callable[[Placed], None]) -> None:
        while True:
            await asyncio.sleep(REPEAT_SECONDS)
            if placed := self.newest:
                send(replace(placed, look_elsewhere=placed.place <= LOOKING_PLACES))
