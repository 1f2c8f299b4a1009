"""Simulated players. They press keys on their own schedule, whatever the server does."""

import asyncio
import math
import random
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from worldserve.measure.tally import Arrival, Move, Press, Visit
from worldserve.measure.websocket import WebSocketConnection
from worldserve_client import AsyncClient, AsyncWorld, Frame, WorldError, requests
from worldserve_client.transport import Connection
from worldserve_client.v1 import world_pb2 as pb
from worldserve_client.world import Link

PRESSES_PER_SECOND = 2.0
MOUSE_SECONDS, MOUSE_PIXELS = 0.05, 8.0  # between movements, and the spread of each
OPEN_SECONDS = 30.0
LINGER_PERIODS = 3  # after leaving time, for the last frames that were due


@dataclass(frozen=True)
class Target:
    address: str  # HOST:PORT for gRPC, or a URL for a gateway
    token: str | None = None
    tls: bool = False
    authority: Path | None = None
    codec: requests.Codec = "jpeg"
    backups: bool = True

    async def located(self) -> Self:
        """With its scheme, if a bare address is a page's. A proxy that serves both means gRPC."""
        if "://" in self.address or self.address.startswith("unix:"):
            return self
        page = replace(
            self, address=f"http{'s' * bool(self.tls or self.authority)}://{self.address}"
        )
        if "/" in self.address or (not await self._answers_grpc() and await page._is_page()):
            return page
        return self

    async def _answers_grpc(self) -> bool:
        async with AsyncClient(
            self.address, token=self.token, tls=self.authority or self.tls
        ) as client:
            try:
                await client.describe()
            except WorldError as error:
                return error.code != "UNAVAILABLE"
        return True

    async def _is_page(self) -> bool:
        return await WebSocketConnection(self.address, None, self.authority).is_there()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[AsyncWorld]:
        """A real-time world on a connection of its own, as a real player has."""
        async with self.connect(OPEN_SECONDS) as link:
            yield await link.open(
                requests.opening(realtime=True, codec=self.codec, backups=self.backups)
            )

    @asynccontextmanager
    async def connect(self, wait_seconds: float) -> AsyncIterator[Link]:
        client: AsyncClient | None = None
        connection: Connection
        if "://" in self.address:
            connection = WebSocketConnection(self.address, self.token, self.authority)
        else:
            connection = client = AsyncClient(
                self.address, token=self.token, tls=self.authority or self.tls
            )
        link = Link(connection, wait_seconds, OPEN_SECONDS)
        try:
            yield link
        finally:
            await link.close()
            if client:
                await client.close()


async def play(
    target: Target, joins: float, leaves: float, churn: float | None, seed: int, visits: list[Visit]
) -> None:
    """One seat. With churn, its player is replaced after that many seconds on average."""
    rng = random.Random(seed)
    await asyncio.sleep(joins - time.monotonic())
    while (now := time.monotonic()) < leaves:
        visit = Visit(now, min(leaves, now + rng.expovariate(1 / churn)) if churn else leaves)
        visits.append(visit)
        try:
            async with target.open() as world:
                await _visit(world, visit, rng)
        except WorldError as error:
            visit.failure = f"{error.code}: {error}"
            await asyncio.sleep(min(error.retry_seconds or 1, visit.ended - time.monotonic()))
            visit.ended = min(visit.ended, time.monotonic())


async def _visit(world: AsyncWorld, visit: Visit, rng: random.Random) -> None:
    description = world.description
    visit.opened, visit.period = time.monotonic(), description.frames_per_step / description.fps
    unanswered: deque[tuple[int, float]] = deque()

    async def press_keys() -> None:
        while True:
            await asyncio.sleep(rng.expovariate(PRESSES_PER_SECOND))
            keys = [rng.choice(description.keys).name] if description.keys else []
            # A tap is two inputs, and the first is the one that shows.
            unanswered.append((world.tap(*keys) - 1, time.monotonic()))

    async def move_mouse() -> None:
        while description.takes_mouse:
            await asyncio.sleep(MOUSE_SECONDS)
            world.send(mouse=(rng.gauss(0, MOUSE_PIXELS), rng.gauss(0, MOUSE_PIXELS)))

    hands = asyncio.create_task(press_keys()), asyncio.create_task(move_mouse())
    session, before, before_at = world.session_id, world.frame, visit.opened
    stay = visit.ended + LINGER_PERIODS * visit.period - time.monotonic()
    try:
        async with asyncio.timeout(stay) as staying:
            async for frame in world:
                now, timings = time.monotonic(), frame.timings
                if not timings.ByteSize():  # a resumed world's latest, which belongs to no tick
                    continue
                if world.session_id != session:
                    visit.moves.append(Move(now - before_at, abs(frame.index - before.index - 1)))
                session, before, before_at = world.session_id, frame, now
                visit.arrivals.append(_arrival(frame, now, len(visit.moves), description))
                visit.picture_bytes += len(frame.data)
                visit.throttled += bool(frame.throttled)
                while unanswered and unanswered[0][0] <= frame.input_id:
                    _, at = unanswered.popleft()
                    visit.presses.append(
                        Press(at, now - at, now - at - (timings.input_wait + timings.total) / 1e6)
                    )
    except TimeoutError:
        if not staying.expired():
            raise
    finally:
        for hand in hands:
            hand.cancel()
        visit.received_bytes, visit.left = world.received_bytes, time.monotonic()
        # A key that never showed took at least this long.
        now = time.monotonic()
        visit.presses += [Press(at, now - at, math.inf) for _, at in unanswered]


def _arrival(frame: Frame, now: float, stream: int, world: pb.World) -> Arrival:
    absent = 0 if frame.place else world.frames_per_step - 1 - frame.remaining
    at = now - frame.place / world.fps
    return Arrival(at, frame.tick, frame.timings.total / 1e6, stream, absent)
