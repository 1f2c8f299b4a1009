"""One Play stream: requests go to the engine, and its events go back as responses."""

import asyncio
import logging
import secrets
import time
from dataclasses import dataclass, replace
from typing import Protocol

from worldserve.engine.engine import Engine
from worldserve.engine.events import Drawn, Event, GaveWay, Opened, Placed, Rejected, RequestIds
from worldserve.engine.line import Arrival
from worldserve.engine.sessions import Caller, OpKind, Session
from worldserve.errors import BadInputError, IdleError, NotServingError, RateError, WorldserveError
from worldserve.model.interface import Action
from worldserve.service import limits, messages
from worldserve.service.backups import Backups
from worldserve.service.metrics import Metrics
from worldserve.service.outbox import Outbox
from worldserve.service.preparing import Prompter, prepare, prepare_start
from worldserve.service.responses import Responder
from worldserve.service.waiting import Place
from worldserve_client.v1 import world_pb2 as pb

_OPS = {"fork": OpKind.FORK, "save": OpKind.SAVE, "close": OpKind.CLOSE, "hand_over": OpKind.DRAIN}

log = logging.getLogger(__name__)


class PeerGoneError(Exception):
    """The transport is closed, so there is nobody left to tell anything."""


class Transport(Protocol):
    async def read(self) -> bytes | None:
        """The next message, or None after the last."""

    async def write(self, data: bytes) -> None:
        """Raises PeerGoneError once the client has left."""


@dataclass(frozen=True)
class SessionSettings:
    idle_seconds: float = 300
    backup_mbps: float | None = None  # by the size of the frames


class Stream:
    """Building one admits the session or lines it up, so nothing slow is done for any other."""

    def __init__(
        self,
        transport: Transport,
        engine: Engine,
        metrics: Metrics,
        settings: SessionSettings,
        opening: pb.Open,
        caller: Caller,
        label: str,
    ) -> None:
        if opening.mode not in pb.Mode.values():
            raise BadInputError(f"unknown mode {opening.mode}")
        messages.check_start(opening.start, engine.description)
        self._transport, self._engine, self._metrics = transport, engine, metrics
        self._id, self._idle_seconds = secrets.token_hex(6), settings.idle_seconds
        self._realtime, self._resumable = opening.mode == pb.MODE_REALTIME, opening.resumable
        description, backups = engine.description, None
        if opening.backups and settings.backup_mbps != 0 and engine.model.can_save:
            replayable = None if self._realtime else engine.replayable_steps
            held = engine.model.compact_frames if opening.holds_frames else 0
            backups = Backups(description, settings.backup_mbps, replayable, self._respace, held)
        self._responder = Responder(self._id, opening, engine, metrics, backups)
        self._outbox = Outbox(self._responder)
        self._closing = self._has_opened = False
        self._heard_at = time.monotonic()
        self._rate = limits.RateLimit(self._heard_at)
        self._opening, self._backups, self._label = opening, backups, label
        self._frames = metrics.usage_frames.labels(label)
        self._place, self._admitted, self._begun = Place(metrics), asyncio.Event(), asyncio.Event()
        self._failure: asyncio.Future[WorldserveError] = asyncio.Future()
        self._prompter = Prompter(engine.model, self._switch_prompt, self._reject)
        arrival = Arrival(
            self._realtime,
            caller,
            world_token=opening.world_token,
            or_new=opening.HasField("start"),
            paused=opening.paused,
            wait=opening.wait,
            returning=opening.returning,
            can_move=opening.may_set_aside and engine.model.can_save,
        )
        self._ticket = engine.join(self._hear, arrival)
        if self._ticket.session:
            self._admitted.set()

    @property
    def _session(self) -> Session:
        assert self._ticket.session
        return self._ticket.session

    def end(self, error: WorldserveError) -> None:
        """At once, even if the client does not read."""
        if not self._failure.done():
            self._failure.set_result(error)

    async def run(self) -> None:
        """Until the session ends. Raises the error that ended it, if one did."""
        reason, failure = "dropped", None
        try:
            async with asyncio.TaskGroup() as group:
                jobs = self._enter(), self._read(), self._reap(), self._place.repeat(self._remind)
                helpers = [group.create_task(job) for job in jobs]
                await self._outbox.run(self._transport.write)
                for helper in helpers:
                    helper.cancel()
            reason = "closed"
        except* PeerGoneError:
            pass
        except* Exception as errors:
            failure = messages.for_client(errors.exceptions[0])
            reason = messages.outcome(failure).reason
        finally:
            self._prompter.cancel()
            if self._closing and reason == "dropped":  # it did not wait for the answer
                reason = "closed"
            self._place.end()
            self._engine.leave(self._ticket, park=self._resumable and reason in ("dropped", "idle"))
            if self._ticket.session:
                self._metrics.endings[reason].inc()
                self._log("session ended", reason=reason)
        if failure:
            raise failure

    def _log(self, message: str, **fields: str) -> None:
        log.info(message, extra={"session": self._id, "label": self._label, **fields})

    def _hear(self, event: Event) -> None:
        if isinstance(event, Drawn):
            self._frames.inc()
        elif isinstance(event, Placed):
            self._place.see(event)
            self._tell_place(event)
            if not event.place:
                self._admitted.set()
            return
        self._outbox.put(event)
        if isinstance(event, Opened) and not self._has_opened:
            self._has_opened = True
            if self._place.newest:
                self._tell_place(self._place.newest)

    def _tell_place(self, placed: Placed) -> None:
        """A client that did not ask to wait takes its first response for `opened`."""
        if self._has_opened or not self._admitted.is_set():
            self._outbox.put(placed)

    def _remind(self, placed: Placed) -> None:
        if self._outbox.unsent:
            return
        self._tell_place(placed)
        if placed.gave_way is not GaveWay.IDLE:  # others have nothing to say while they wait
            self._heard_at = time.monotonic()

    async def _reap(self) -> None:
        while (left := self._heard_at + self._idle_seconds - time.monotonic()) > 0:
            if (await asyncio.wait([self._failure], timeout=left))[0]:
                raise self._failure.result()
        raise IdleError(f"the client was silent, or did not read, for {self._idle_seconds:g} s")

    async def _enter(self) -> None:
        await self._admitted.wait()
        self._log("session opened", mode="realtime" if self._realtime else "lockstep")
        self._metrics.usage_sessions.labels(self._label).inc()
        opening, self._opening = self._opening, pb.Open()  # a start can be large
        self._engine.pace(self._session, credits=self._responder.grant(opening.credit))
        if self._backups:
            self._respace(self._backups.every)
        if not self._session.world.latest:
            await self._begin(opening.start)
        self._begun.set()

    async def _wait_for_world(self, kind: str | None) -> None:
        """A client that says that it leaves the line is believed. Other requests wait with it."""
        if not self._ticket.session and kind == "close":
            raise PeerGoneError
        if not self._ticket.session and kind == "hand_over":
            raise NotServingError("the gateway is shutting down")
        await self._begun.wait()

    async def _read(self) -> None:
        most_unanswered = limits.most_unanswered(self._engine.description.frames_per_step)
        while (data := await self._transport.read()) is not None:
            self._heard_at = time.monotonic()
            request = messages.parse_request(data)
            kind = request.WhichOneof("kind")
            await self._wait_for_world(kind)
            try:
                await self._handle(kind, request)
            except RateError:
                raise
            except WorldserveError as error:
                self._rate.count(self._heard_at)
                self._reject(error, RequestIds(request.id, request.input.id))
            if kind == "close":
                self._closing = True
                return
            del data, request  # a start can be large, and the wait below long
            while self._engine.backlog(self._session) + self._outbox.unsent >= most_unanswered:
                self._outbox.sent.clear()
                await self._outbox.sent.wait()
        await self._wait_for_world("close")
        # gRPC ends the requests in just this way when a client vanishes.
        if self._resumable:
            raise PeerGoneError
        self._engine.ask(self._session, OpKind.CLOSE)

    async def _handle(self, kind: str | None, request: pb.PlayRequest) -> None:
        engine, session = self._engine, self._session
        if kind == "input":
            action = messages.read_action(request.input, engine.description)
            await self._input(action, RequestIds(request.id, request.input.id))
        elif kind == "credit":
            self._rate.count(self._heard_at)
            receipt = request.receipt if request.HasField("receipt") else None
            engine.pace(session, credits=self._responder.grant(request.credit, receipt))
        elif kind == "pause":
            self._rate.count(self._heard_at)
            engine.pace(session, paused=request.pause)
            if request.pause:  # after any place that the engine has told already
                asyncio.get_running_loop().call_soon(self._place.end)
        elif kind == "reserve":
            self._rate.count(self._heard_at)
            engine.pace(session, paused=True, reserving=True)
        elif kind == "restart":
            messages.check_start(request.restart, engine.description)
            await self._begin(request.restart, request.id)
        elif kind in _OPS:
            engine.ask(session, _OPS[kind], request_id=request.id)
        else:
            raise BadInputError("the session is already open" if kind else "the request is empty")

    async def _begin(self, message: pb.Start, request_id: int = 0) -> None:
        start = await prepare_start(self._engine.model, message)
        self._prompter.cancel()  # what was meant for one world must not shape the next
        self._engine.ask(self._session, OpKind.BEGIN, start, request_id)

    async def _input(self, action: Action, ids: RequestIds) -> None:
        if self._realtime:
            if action.frames:
                raise BadInputError("an action for each frame is for lockstep only")
            self._rate.count(self._heard_at)
            if action.prompt is not None:
                self._prompter.offer(Action(prompt=action.prompt), ids)
                action = replace(action, prompt=None)
        elif action.prompt is not None:
            action = await prepare(self._engine.model, action)
        self._engine.input(self._session, action, ids.input)

    def _switch_prompt(self, action: Action, input_id: int) -> None:
        self._engine.switch_prompt(self._session, action, input_id)

    def _reject(self, error: WorldserveError, ids: RequestIds) -> None:
        self._outbox.put(Rejected(error, ids))

    def _respace(self, frames: int) -> None:
        self._engine.back_up_every(self._session, frames)
