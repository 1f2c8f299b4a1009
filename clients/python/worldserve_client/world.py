"""A session's logic, for any connection. The blocking client runs this same code."""

import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self, Unpack
from weakref import WeakSet

from worldserve_client import requests
from worldserve_client.errors import (
    ConnectionLostError,
    ServerFullError,
    WorldError,
    WorldGoneError,
    error_for,
)
from worldserve_client.frame import Frame
from worldserve_client.transport import Connection, Stream
from worldserve_client.v1 import world_pb2 as pb

RETRY_SECONDS, CLOSE_SECONDS = 0.1, 2.0
_ANSWERS = {"opened": "restart", "forked": "fork", "saved": "save"}


@dataclass
class Link:
    """What a client's worlds share."""

    connection: Connection
    timeout: float | None
    resume_seconds: float
    worlds: "WeakSet[AsyncWorld]" = field(default_factory=WeakSet)

    async def open(self, opening: pb.Open) -> "AsyncWorld":
        world = AsyncWorld(self, opening)
        await world._connect()
        self.worlds.add(world)
        return world

    async def close(self) -> None:
        for world in list(self.worlds):
            await world.close()


class AsyncWorld:
    """One session. Use it from one task at a time; `send` and `tap` may come from another."""

    description: pb.World
    seed: int
    session_id: str
    frame: Frame  # the latest; at first, the picture that the world starts from
    _stream: Stream

    def __init__(self, link: Link, opening: pb.Open) -> None:
        self.realtime = opening.mode == pb.MODE_REALTIME
        self.last_save: bytes | None = None  # handed over by a server that is shutting down
        self._link, self._opening = link, opening
        self._frames: deque[Frame] = deque()
        self._unanswered: list[pb.PlayRequest] = []  # sent again after a resume
        self._held = pb.Input()
        self._paused = False
        self._credits_owed = 0
        self._lost: WorldError | None = None  # what ended the stream, until it is resumed
        self._failure: WorldError | None = None  # for good

    async def step(
        self,
        keys: Iterable[str] = (),
        mouse: tuple[float, float] = (0, 0),
        prompt: str | None = None,
    ) -> Frame:
        """Send an input, and wait for the first frame that applies it."""
        input_id = self.send(keys, mouse, prompt)
        while (frame := await self.receive()).input_id < input_id:
            pass
        return frame

    def send(
        self,
        keys: Iterable[str] = (),
        mouse: tuple[float, float] = (0, 0),
        prompt: str | None = None,
    ) -> int:
        """Send an input without waiting, and return its id. In real time, keys stay down."""
        names = [keys] if isinstance(keys, str) else list(keys)
        self._held = pb.Input(id=self._held.id + 1, keys=names)
        request = pb.PlayRequest(input=self._held)
        request.input.MergeFrom(pb.Input(mouse_x=mouse[0], mouse_y=mouse[1], prompt=prompt))
        if not self.realtime:
            self._unanswered.append(request)
        self._stream.send(request)
        return self._held.id

    def tap(self, *keys: str) -> int:
        """Real time: press keys for the next frame only."""
        if not self.realtime:
            raise ValueError("tap is for real-time worlds: in lockstep, use step")
        held = list(self._held.keys)
        self.send([*held, *keys])
        return self.send(held)

    def pause(self, paused: bool = True) -> None:
        self._paused = paused
        self._stream.send(pb.PlayRequest(pause=paused))

    async def receive(self) -> Frame:
        """The next frame. A real-time world waits for a reader that falls 8 frames behind."""
        while not self._frames:
            streams = self.realtime or self.description.frames_per_step > 1
            if not (streams or self._unanswered or self._failure):
                raise ValueError("a lockstep world draws one frame for each input: use step")
            await self._next_response()
        self.frame = self._frames.popleft()
        self._credits_owed += self.realtime
        if self._credits_owed >= requests.CREDIT_WINDOW // 2:
            self._stream.send(pb.PlayRequest(credit=self._credits_owed))
            self._credits_owed = 0
        return self.frame

    async def __aiter__(self) -> AsyncIterator[Frame]:
        while True:
            yield await self.receive()

    async def restart(self, **options: Unpack[requests.StartOptions]) -> Frame:
        """Begin another world without giving up the slot."""
        response = await self._ask(pb.PlayRequest(restart=requests.start(**options)))
        if self.realtime and self._frames:
            self._stream.send(pb.PlayRequest(credit=len(self._frames)))
        self._frames.clear()
        self._adopt(response.opened)
        return self.frame

    async def save(self) -> bytes:
        return (await self._ask(pb.PlayRequest(save=pb.Save()))).saved.blob

    async def fork(self) -> "AsyncWorld":
        """An exact, independent copy, in the same mode and codec."""
        response = await self._ask(pb.PlayRequest(fork=pb.Fork()))
        opening = pb.Open()
        opening.CopyFrom(self._opening)
        opening.credit = requests.CREDIT_WINDOW
        opening.world_token = response.forked.world_token
        return await self._link.open(opening)

    async def close(self) -> None:
        """Returns once the server has freed the slot."""
        if not self._failure:
            self._failure = WorldGoneError("this world is closed", "NOT_FOUND")
            self._frames.clear()
            self._stream.send(pb.PlayRequest(close=pb.Close()))
            with suppress(WorldError):
                while not self._lost and isinstance(
                    await self._stream.receive(CLOSE_SECONDS), pb.PlayResponse
                ):
                    pass
        self._stream.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _ask(self, request: pb.PlayRequest) -> pb.PlayResponse:
        self._unanswered.append(request)
        self._stream.send(request)
        while True:
            response = await self._next_response()
            if response and not any(waiting is request for waiting in self._unanswered):
                return response

    async def _next_response(self) -> pb.PlayResponse | None:
        if self._failure:
            raise self._failure
        if self._lost:
            await self._resume(self._lost)
            return None
        response = await self._stream.receive(self._link.timeout)
        if not isinstance(response, pb.PlayResponse):
            self._lost = response or WorldGoneError("the server closed this world", "NOT_FOUND")
            return None
        kind = response.WhichOneof("kind")
        if kind == "rejected":
            self._forget(lambda request: request.input.id == response.rejected.input_id)
            raise error_for(response.rejected)
        if response.saved.draining:
            self.last_save = response.saved.blob
            return None
        if kind == "frame":
            self._frames.append(self._frame(response.frame))
            self._forget(lambda request: request.input.id == response.frame.input_id > 0)
        self._forget(lambda request: request.WhichOneof("kind") == _ANSWERS.get(kind or ""))
        return response

    def _forget(self, is_answered: Callable[[pb.PlayRequest], bool]) -> None:
        for position, request in enumerate(self._unanswered):
            if is_answered(request):
                del self._unanswered[position]
                return

    async def _connect(self) -> pb.Opened:
        self._stream = stream = self._link.connection.stream()
        stream.send(pb.PlayRequest(open=self._opening))
        try:
            response = await stream.receive(self._link.timeout)
        except BaseException:
            stream.cancel()
            raise
        if not isinstance(response, pb.PlayResponse):
            raise response or WorldError("the server closed the stream without opening a world")
        self._opening.ClearField("start")
        self._opening.world_token = response.opened.world_token
        self._adopt(response.opened)
        return response.opened

    async def _resume(self, cause: WorldError) -> None:
        """Continue the same world by its token, or else from the save that its server left."""
        deadline = time.monotonic() + self._link.resume_seconds
        if self.last_save:
            self._opening.start.save = self.last_save
        self._opening.credit = 0 if self._paused else requests.CREDIT_WINDOW
        seen = self._frames[-1] if self._frames else self.frame
        while (
            isinstance(cause, ConnectionLostError | ServerFullError) and time.monotonic() < deadline
        ):
            try:
                await self._connect()
            except WorldError as error:
                cause = error
                await self._link.connection.sleep(RETRY_SECONDS)
            else:
                self._catch_up(seen)
                return
        self._failure = cause
        raise cause

    def _catch_up(self, seen: Frame) -> None:
        self.last_save, self._lost, self._credits_owed = None, None, -len(self._frames)
        if self.frame.index > seen.index:  # drawn while the connection was failing
            self._frames.append(self.frame)
            self._credits_owed -= 1
        self._unanswered = [
            request
            for request in self._unanswered
            if not (request.HasField("input") and request.input.id <= self.frame.input_id)
        ]
        if self.realtime:
            self._stream.send(pb.PlayRequest(pause=self._paused))
            self._stream.send(pb.PlayRequest(credit=requests.CREDIT_WINDOW - self._opening.credit))
            self._stream.send(pb.PlayRequest(input=self._held))
        for request in self._unanswered:
            self._stream.send(request)
        if not self.realtime and (missed := self.frame.index - seen.index - 1) > 0:
            message = f"the world was resumed, but {missed} frames before its latest were lost"
            raise ConnectionLostError(message, "DATA_LOSS")

    def _adopt(self, opened: pb.Opened) -> None:
        self.description, self.seed, self.session_id = opened.world, opened.seed, opened.session_id
        self.frame = self._frame(opened.frame)

    def _frame(self, message: pb.Frame) -> Frame:
        is_raw = self._opening.codec == pb.CODEC_RAW
        shape = (self.description.height, self.description.width, 3) if is_raw else None
        return Frame(
            message.index,
            message.ended,
            message.input_id,
            message.tick,
            message.timings,
            message.data,
            shape,
        )
