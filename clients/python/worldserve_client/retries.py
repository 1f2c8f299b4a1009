"""When to try again. The page's retries.js has the same rules, and one table tests both."""

import inspect
import random
import time
from collections.abc import Callable
from dataclasses import dataclass

from worldserve_client import rpc
from worldserve_client.errors import (
    ConnectionLostError,
    ServerFullError,
    WorldError,
    WorldTimeoutError,
)
from worldserve_client.transport import Connection, Stream
from worldserve_client.v1 import world_pb2 as pb

FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.1, 1.0
FULL_SECONDS = 5.0  # after all tries were refused, asking again must not multiply the load
MOST_FAULTS = 2  # a world that servers fail on may be the cause, and would bring down them all
MOST_LOSSES = 5  # to a client, an error that nobody expected can look like a broken connection
STEADY_SECONDS = 10.0  # a paused world shows no progress, other than that its stream lasts
LINE_SILENCE_SECONDS = 10.0  # the server repeats the place every 2 s
LOOK_AGAIN_SECONDS = 2.0  # the retry hint after a wait in the line
# A replica lacks the token's world, or refuses the save. Another may have it, or other weights.
NOT_HERE = "NOT_FOUND", "INVALID_ARGUMENT"


@dataclass
class Setbacks:
    """What has gone wrong since a world last made progress."""

    faults: int = 0  # servers that failed
    losses: int = 0  # streams that opened and then broke

    def clear(self) -> None:
        self.faults = self.losses = 0

    def allows_retry(self, error: WorldError) -> bool:
        """Counts the error, if it is a server's fault."""
        if error.code == "INTERNAL":
            self.faults += 1
            return self.faults < MOST_FAULTS
        return isinstance(error, ConnectionLostError | ServerFullError)


@dataclass
class Patience:
    """How long a caller waits for room, and who is told its place in the line."""

    seconds: float = 0
    on_wait: Callable[[int], object] | None = None
    place: int = 0

    async def see(self, place: int) -> None:
        before, self.place = self.place, place
        told = self.on_wait(place) if place and place != before and self.on_wait else None
        if inspect.isawaitable(told):
            await told

    def run_out(self) -> ServerFullError:
        message = f"the server is full: the wait ended at place {self.place} in its line"
        return ServerFullError(message, "RESOURCE_EXHAUSTED", LOOK_AGAIN_SECONDS)


@dataclass
class Dialer:
    """Opens streams for one client."""

    connection: Connection
    timeout: float | None
    resume_seconds: float
    attempts: int = rpc.OPEN_ATTEMPTS
    _full_until: float = 0.0

    async def dial(self, opening: pb.Open) -> tuple[Stream, pb.Opened]:
        """Try each replica, and never wait: the caller decides what a full server means."""
        # A fork is on one replica only, which every try may be needed to reach.
        was_full = time.monotonic() < self._full_until and not opening.world_token
        most, attempts, setbacks = 1 if was_full else self.attempts, 0, Setbacks()
        while True:
            try:
                return await self._try(opening)
            except WorldError as error:
                attempts += error.attempts
                if attempts >= most > 1 and isinstance(error, ServerFullError):
                    self._full_until = time.monotonic() + FULL_SECONDS
                may_retry = error.code == "NOT_FOUND" or setbacks.allows_retry(error)
                if attempts >= most or not may_retry:
                    raise

    async def redial(
        self, opening: pb.Open, setbacks: Setbacks, patience: Patience
    ) -> tuple[Stream, pb.Opened]:
        """Try each replica at once. Then wait in a full one's line, or else try at intervals."""
        deadline, wait = time.monotonic() + patience.seconds, FIRST_RETRY_SECONDS
        attempts = misses = 0
        was_full = False
        while True:
            try:
                return await self._try(opening, patience, deadline)
            except WorldError as error:
                attempts += error.attempts
                was_full |= isinstance(error, ServerFullError)
                if opening.world_token and error.code in NOT_HERE:
                    misses += error.attempts
                    may_retry = misses < self.attempts
                else:
                    may_retry = setbacks.allows_retry(error)
                if not may_retry or time.monotonic() >= deadline:
                    raise
            if attempts >= self.attempts and was_full and not opening.wait:
                opening.wait = True
            elif attempts >= self.attempts:
                await self.connection.sleep(wait * random.uniform(0.75, 1.25))
                wait = min(2 * wait, LONGEST_RETRY_SECONDS)

    async def look_elsewhere(self, opening: pb.Open) -> tuple[Stream, pb.Opened] | None:
        """One try that does not wait, which a balancer gives to the next replica."""
        hasty = pb.Open()
        hasty.CopyFrom(opening)
        hasty.wait = False
        try:
            return await self._try(hasty)
        except WorldError:
            return None

    async def receive(
        self, stream: Stream, patience: Patience, deadline: float
    ) -> pb.PlayResponse | WorldError | None:
        """In the line, patience bounds the wait, and `timeout` only a silence of the server."""
        if not patience.place:
            return await stream.receive(self.timeout)
        left = deadline - time.monotonic()
        silence = max(self.timeout or 0, LINE_SILENCE_SECONDS)
        try:
            # What has arrived is still taken, as it may end the wait.
            return await stream.receive(min(max(left, 0.001), silence))
        except WorldTimeoutError:
            if left > silence:
                raise
            raise patience.run_out() from None

    async def _try(
        self, opening: pb.Open, patience: Patience | None = None, deadline: float = 0
    ) -> tuple[Stream, pb.Opened]:
        stream, patience = self.connection.stream(), patience or Patience()
        patience.place = 0
        try:
            stream.send(pb.PlayRequest(open=opening))
            while True:
                response = await self.receive(stream, patience, deadline)
                if not (isinstance(response, pb.PlayResponse) and response.HasField("waiting")):
                    break
                await patience.see(response.waiting.place)
                if response.waiting.look_elsewhere and (
                    found := await self.look_elsewhere(opening)
                ):
                    stream.cancel()
                    patience.place = 0
                    return found
        except BaseException:
            stream.cancel()
            raise
        if not isinstance(response, pb.PlayResponse):
            raise response or ended_early()
        self._full_until = 0.0
        return stream, response.opened


def ended_early() -> ConnectionLostError:
    return ConnectionLostError("the stream ended without being closed", "UNAVAILABLE")
