"""One Play stream: requests go to the engine, and its events go back as responses."""

import asyncio
import logging
import secrets
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from worldserve.engine.engine import Engine
from worldserve.engine.events import Rejected, RequestIds
from worldserve.engine.sessions import OpKind
from worldserve.errors import BadInputError, IdleError, RateError, WorldserveError
from worldserve.model.interface import Action
from worldserve.service import limits, messages
from worldserve.service.backups import Backups
from worldserve.service.metrics import Metrics
from worldserve.service.outbox import Outbox
from worldserve.service.preparing import Prompter, prepare, prepare_start
from worldserve.service.responses import Responder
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
    """Building one admits the session, so nothing slow is done for a client that is refused."""

    def __init__(
        self,
        transport: Transport,
        engine: Engine,
        metrics: Metrics,
        settings: SessionSettings,
        opening: pb.Open,
        owner: str,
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
            backups = Backups(description, settings.backup_mbps, replayable, self._respace)
        self._outbox = Outbox(Responder(self._id, opening, description, metrics, backups))
        self._closing = False
        self._heard_at = time.monotonic()
        self._rate = limits.RateLimit(self._heard_at)
        self._session = session = engine.open(
            self._outbox.put,
            realtime=self._realtime,
            owner=owner,
            world_token=opening.world_token,
            or_new=opening.HasField("start"),
        )
        self._start = None if session.world.latest else opening.start
        self._prompter = Prompter(
            engine.model, partial(engine.switch_prompt, session), self._reject
        )
        engine.pace(session, credits=opening.credit)
        if backups:
            self._respace(backups.every)

    async def run(self) -> None:
        """Until the session ends. Raises the error that ended it, if one did."""
        mode = "realtime" if self._realtime else "lockstep"
        log.info("session opened", extra={"session": self._id, "mode": mode})
        reason, failure = "dropped", None
        try:
            async with asyncio.TaskGroup() as group:
                helpers = group.create_task(self._read()), group.create_task(self._reap())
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
            self._engine.leave(
                self._session, park=self._resumable and reason in ("dropped", "idle")
            )
            self._metrics.endings[reason].inc()
            log.info("session ended", extra={"session": self._id, "reason": reason})
        if failure:
            raise failure

    async def _reap(self) -> None:
        idle_seconds = self._idle_seconds
        while (left := self._heard_at + idle_seconds - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left)
        raise IdleError(f"the client was silent, or did not read, for {idle_seconds:g} s")

    async def _read(self) -> None:
        if self._start is not None:
            await self._begin(self._start)
            self._start = None
        most_unanswered = limits.most_unanswered(self._engine.description.frames_per_step)
        while (data := await self._transport.read()) is not None:
            self._heard_at = time.monotonic()
            request = messages.parse_request(data)
            kind = request.WhichOneof("kind")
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
        # gRPC ends the requests in just this way when a client vanishes.
        if self._resumable:
            raise PeerGoneError
        self._engine.ask(self._session, OpKind.CLOSE)

    async def _handle(self, kind: str | None, request: pb.PlayRequest) -> None:
        engine, session = self._engine, self._session
        if kind == "input":
            action = messages.read_action(request.input, engine.description)
            await self._input(action, RequestIds(request.id, request.input.id))
        elif kind in ("credit", "pause"):
            self._rate.count(self._heard_at)
            paused = request.pause if kind == "pause" else None
            engine.pace(session, credits=request.credit, paused=paused)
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
            self._rate.count(self._heard_at)
            if action.prompt is not None:
                self._prompter.offer(Action(prompt=action.prompt), ids)
                action = replace(action, prompt=None)
        elif action.prompt is not None:
            action = await prepare(self._engine.model, action)
        self._engine.input(self._session, action, ids.input)

    def _reject(self, error: WorldserveError, ids: RequestIds) -> None:
        self._outbox.put(Rejected(error, ids))

    def _respace(self, frames: int) -> None:
        self._engine.back_up_every(self._session, frames)
