"""One Play stream: requests go to the engine, and its events go back as responses."""

import asyncio
import logging
import secrets
import time
from typing import Protocol

from worldserve.engine.engine import Engine
from worldserve.engine.events import Drawn, Ended, Event, Forked, Opened, Rejected, Saved
from worldserve.engine.sessions import Task
from worldserve.errors import BadInputError, IdleError, WorldserveError
from worldserve.models.interface import Start
from worldserve.service import limits, messages
from worldserve.service.codecs import Encoder
from worldserve.service.metrics import Metrics
from worldserve_client.v1 import world_pb2 as pb

_CHORES = {"fork": Task.FORK, "save": Task.SAVE, "close": Task.CLOSE}

log = logging.getLogger(__name__)


class PeerGoneError(Exception):
    """The transport is closed, so there is nobody left to tell anything."""


class Transport(Protocol):
    async def read(self) -> bytes | None:
        """The next message, or None after the last."""

    async def write(self, data: bytes) -> None:
        """Raises PeerGoneError once the client has left."""


class Stream:
    def __init__(
        self,
        transport: Transport,
        engine: Engine,
        metrics: Metrics,
        opening: pb.Open,
        start: Start,
        owner: str,
    ) -> None:
        if opening.mode not in pb.Mode.values():
            raise BadInputError(f"unknown mode {opening.mode}")
        self._transport, self._engine, self._metrics = transport, engine, metrics
        self._id = secrets.token_hex(6)
        self._realtime, self._resumable = opening.mode == pb.MODE_REALTIME, opening.resumable
        self._mode = "realtime" if self._realtime else "lockstep"
        self._encoder = Encoder(opening.codec, opening.quality, engine.description)
        self._outbox: asyncio.Queue[Event] = asyncio.Queue()
        self._sent = asyncio.Event()
        self._closing = False
        self._heard_at = time.monotonic()
        self._rate = limits.RateLimit(self._heard_at)
        self._session = engine.open(
            self._outbox.put_nowait,
            realtime=self._realtime,
            start=start,
            owner=owner,
            world_token=opening.world_token,
        )
        engine.pace(self._session, credits=opening.credit)

    async def run(self, idle_seconds: float) -> None:
        """Until the session ends. Raises the error that ended it, if one did."""
        log.info("session opened", extra={"session": self._id, "mode": self._mode})
        reason, failure = "dropped", None
        try:
            async with asyncio.TaskGroup() as group:
                helpers = (
                    group.create_task(self._read()),
                    group.create_task(self._reap(idle_seconds)),
                )
                await self._write()
                for helper in helpers:
                    helper.cancel()
            reason = "closed"
        except* PeerGoneError:
            pass
        except* WorldserveError as errors:
            failure = errors.exceptions[0]
            assert isinstance(failure, WorldserveError)
            reason = messages.OUTCOMES[type(failure)].reason
        finally:
            if self._closing and reason == "dropped":  # it did not wait for the answer
                reason = "closed"
            self._engine.leave(
                self._session, park=self._resumable and reason in ("dropped", "idle")
            )
            self._metrics.endings[reason].inc()
            log.info("session ended", extra={"session": self._id, "reason": reason})
        if failure:
            raise failure

    async def _reap(self, idle_seconds: float) -> None:
        while (left := self._heard_at + idle_seconds - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left)
        raise IdleError(f"the client was silent, or did not read, for {idle_seconds:g} s")

    async def _read(self) -> None:
        while (data := await self._transport.read()) is not None:
            self._heard_at = time.monotonic()
            request = messages.parse_request(data)
            kind = request.WhichOneof("kind")
            try:
                await self._handle(kind, request)
            except BadInputError as error:
                self._rate.count(self._heard_at)
                self._outbox.put_nowait(Rejected(error, request.input.id))
            if kind == "close":
                self._closing = True
                return
            del data, request  # a start can be large, and the wait below long
            while len(self._session.queue) + self._outbox.qsize() >= limits.MAX_UNANSWERED:
                self._sent.clear()
                await self._sent.wait()
        # gRPC ends the requests in just this way when a client vanishes.
        if self._resumable:
            raise PeerGoneError
        self._engine.ask(self._session, Task.CLOSE)

    async def _handle(self, kind: str | None, request: pb.PlayRequest) -> None:
        engine, session = self._engine, self._session
        if kind == "input":
            action = messages.read_action(request.input, engine.description)
            if self._realtime:
                self._rate.count(self._heard_at)
            engine.input(session, action, request.input.id)
        elif kind in ("credit", "pause"):
            self._rate.count(self._heard_at)
            paused = request.pause if kind == "pause" else None
            engine.pace(session, credits=request.credit, paused=paused)
        elif kind == "restart":
            engine.ask(
                session, Task.BEGIN, await messages.read_start(request.restart, engine.description)
            )
        elif kind in _CHORES:
            engine.ask(session, _CHORES[kind])
        else:
            raise BadInputError("the session is already open" if kind else "the request is empty")

    async def _write(self) -> None:
        while not isinstance(event := await self._outbox.get(), Ended):
            await self._transport.write((await self._response(event)).SerializeToString())
            self._sent.set()
        if event.error:
            raise event.error

    async def _response(self, event: Drawn | Opened | Forked | Saved | Rejected) -> pb.PlayResponse:
        response = pb.PlayResponse()
        match event:
            case Drawn():
                self._time(response.frame, event, await self._fill(response.frame, event))
            case Opened():
                opened = response.opened
                opened.session_id, opened.seed = self._id, event.seed
                opened.world_token = event.world_token if self._resumable else ""
                opened.world.CopyFrom(messages.world(self._engine.description))
                await self._fill(opened.frame, event.latest)
            case Forked():
                response.forked.world_token = event.world_token
            case Saved():
                response.saved.blob, response.saved.draining = event.blob, event.draining
            case Rejected():
                self._metrics.rejections[messages.OUTCOMES[type(event.error)].reason].inc()
                response.rejected.CopyFrom(messages.problem(event.error, event.input_id))
        return response

    async def _fill(self, frame: pb.Frame, drawn: Drawn) -> float:
        """Returns the seconds that encoding took."""
        picture, encoder, began = drawn.picture, self._encoder, time.monotonic()
        if encoder.is_quick:
            frame.data = encoder(picture.image)
        else:
            frame.data = await asyncio.to_thread(encoder, picture.image)
        frame.index, frame.ended = picture.index, picture.ended
        frame.input_id, frame.tick = drawn.input_id, drawn.tick
        return time.monotonic() - began

    def _time(self, frame: pb.Frame, drawn: Drawn, encode: float) -> None:
        metrics, timings = self._metrics, frame.timings
        queue, model = drawn.began - drawn.due, drawn.finished - drawn.began
        total = time.monotonic() - drawn.due
        timings.input_wait, timings.queue, timings.model, timings.encode, timings.total = (
            min(int(seconds * 1e6), 2**32 - 1)
            for seconds in (drawn.input_wait, queue, model, encode, total)
        )
        metrics.frames[self._mode].inc()
        metrics.queue.observe(queue)
        metrics.model.observe(model)
        metrics.encode.observe(encode)
        if self._realtime:
            metrics.tick_to_send.observe(total)
            if total > self._engine.description.step_seconds:
                metrics.late.inc()
