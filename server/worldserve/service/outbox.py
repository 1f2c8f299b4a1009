"""A session's events, waiting to be sent in order."""

import asyncio
from collections.abc import Awaitable, Callable

from worldserve.engine.events import BackedUp, Drawn, Ended, Event, Opened
from worldserve.service.responses import EarlyEncoding, Responder


class Outbox:
    def __init__(self, responder: Responder) -> None:
        self._responder = responder
        self._queue: asyncio.Queue[tuple[Event, EarlyEncoding]] = asyncio.Queue()
        self._urgent = 0  # events in the queue that should not wait for paced frames
        self.unsent = 0  # answers, a step's frames being one
        self.sent = asyncio.Event()

    def put(self, event: Event) -> None:
        self._queue.put_nowait((event, self._responder.encode_early(event)))
        self._count(event, +1)

    async def run(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        """Until the session's last event. Raises the error that it brings."""
        try:
            while True:
                event, early = await self._queue.get()
                if isinstance(event, Ended):
                    break
                for response in await self._responder.respond(event, early, self._urgent > 0):
                    await write(self._responder.serialize(response))
                self._count(event, -1)
                self.sent.set()
        finally:
            while not self._queue.empty():
                if unneeded := self._queue.get_nowait()[1]:
                    unneeded.cancel()
        if event.error:
            raise event.error

    def _count(self, event: Event, change: int) -> None:
        if not (isinstance(event, BackedUp) or (isinstance(event, Drawn) and event.remaining)):
            self.unsent += change
        if isinstance(event, Opened | Ended):
            self._urgent += change
