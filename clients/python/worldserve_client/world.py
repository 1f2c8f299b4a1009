"""What a user can do with a world, over any connection. The blocking client runs this same code."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self, Unpack
from weakref import WeakSet

from worldserve_client import requests
from worldserve_client.errors import WorldError
from worldserve_client.frame import Frame
from worldserve_client.retries import Dialer, Patience, Setbacks
from worldserve_client.session import Session, State
from worldserve_client.v1 import world_pb2 as pb


@dataclass
class Link(Dialer):
    """A client's worlds."""

    worlds: "WeakSet[AsyncWorld]" = field(default_factory=WeakSet)

    async def open_with(self, **options: Any) -> "AsyncWorld":
        """Takes `OpenOptions`."""
        patience = Patience(options.pop("wait_seconds", None) or 0, options.pop("on_wait", None))
        if not patience.seconds >= 0:
            raise ValueError("wait_seconds cannot be negative")
        return await self.open(requests.opening(**options), patience)

    async def open(self, opening: pb.Open, patience: Patience | None = None) -> "AsyncWorld":
        patience = patience or Patience()
        opening.may_set_aside = self.resume_seconds > 0
        found = await (
            self.redial(opening, Setbacks(), patience) if patience.seconds else self.dial(opening)
        )
        world = AsyncWorld(self, Session(self, opening, *found, patience))
        self.worlds.add(world)
        return world

    async def close(self) -> None:
        for world in list(self.worlds):
            await world.close()


class AsyncWorld:
    """One session. Use it from one task at a time; `send` and `tap` may come from another.

    A call that is cancelled or times out may still take effect, but no later call gets its answer.
    """

    def __init__(self, link: Link, session: Session) -> None:
        self.realtime = session.realtime
        self._link, self._session = link, session
        self._abandoned: set[int] = set()  # inputs whose `step` stopped waiting

    @property
    def description(self) -> pb.World:
        return self._session.opened.world

    @property
    def seed(self) -> int:
        return self._session.opened.seed

    @property
    def scene(self) -> pb.Scene:
        """Its `prompt`, `view` and `from_images`, as of the newest frame that has arrived."""
        return pb.Scene.FromString(self._session.opened.scene.SerializeToString())

    @property
    def session_id(self) -> str:
        return self._session.opened.session_id

    @property
    def frame(self) -> Frame:
        """The latest; at first, the picture that the world starts from."""
        return self._session.frame

    @property
    def received_bytes(self) -> int:
        """Of all its messages so far, backups included."""
        return sum(receipts.bytes for receipts in self._session.receipts)

    @property
    def last_save(self) -> bytes | None:
        """The newest save or backup, which remains when the world could not be resumed."""
        start = self._session.journal.start
        return (start and start.save) or None

    async def step(
        self,
        keys: Iterable[str] = (),
        mouse: tuple[float, float] = (0, 0),
        prompt: str | None = None,
        per_frame: Iterable[requests.FrameAction] = (),
        axes: Mapping[str, float] | None = None,
    ) -> Frame:
        """Send an input, and wait for its step's last frame; in real time, for its first."""
        input_id = self.send(keys, mouse, prompt, per_frame, axes)
        try:
            if not self.realtime:
                return (await self.receive_step(input_id))[-1]
            await self._wait_for(lambda frame: True, input_id)
            return self._session.take_frame()
        except BaseException:
            self._abandoned.add(input_id)
            raise

    def send(
        self,
        keys: Iterable[str] = (),
        mouse: tuple[float, float] = (0, 0),
        prompt: str | None = None,
        per_frame: Iterable[requests.FrameAction] = (),
        axes: Mapping[str, float] | None = None,
    ) -> int:
        """Send an input without waiting, and return its id. In real time, keys and axes stay."""
        session, held = self._session, self._session.journal.held
        names = requests.key_names(keys)
        message = pb.Input(
            id=held.id + 1, keys=names, mouse_x=mouse[0], mouse_y=mouse[1], prompt=prompt, axes=axes
        )
        message.frames.extend(requests.frame_actions(per_frame, self.description))
        if self.realtime and message.frames:
            raise ValueError("per_frame is for lockstep worlds: in real time, use send")
        request_id = session.send(pb.PlayRequest(input=message), keep=not self.realtime)
        held.id = message.id
        if self.realtime and {key.name for key in self.description.keys}.issuperset(names):
            held.keys[:] = names  # or the server refuses them, and the keys before stay down
        if self.realtime and {axis.name for axis in self.description.axes} >= set(message.axes):
            held.axes.clear()
            held.axes.update(message.axes)
        if self.realtime and prompt is not None:
            alone = pb.Input(id=message.id, prompt=prompt)
            session.journal.unanswered.append(pb.PlayRequest(id=request_id, input=alone))
        return message.id

    def tap(self, *keys: str) -> int:
        """Real time: press keys for the next step only."""
        if not self.realtime:
            raise ValueError("tap is for real-time worlds: in lockstep, use step")
        held = self._session.journal.held
        down, axes = list(held.keys), dict(held.axes)
        self.send([*down, *keys], axes=axes)
        return self.send(down, axes=axes)

    def pause(self, paused: bool = True) -> None:
        """A paused world holds no seat. On a full server, it goes on at the front of the line."""
        self._session.pause(paused)

    async def receive(self) -> Frame:
        """The next frame. A real-time world waits for a reader that falls behind."""
        await self._wait_for(lambda frame: True)
        return self._session.take_frame()

    async def receive_step(self, input_id: int = 0) -> list[Frame]:
        """The next frames, up to the last of their step. Given an id from `send`, it skips the
        steps before that input."""
        await self._wait_for(lambda frame: not frame.remaining, input_id)
        frames = [self._session.take_frame()]
        while frames[-1].remaining:
            frames.append(self._session.take_frame())
        return frames

    async def __aiter__(self) -> AsyncIterator[Frame]:
        while True:
            yield await self.receive()

    async def restart(self, **options: Unpack[requests.StartOptions]) -> Frame:
        """Begin another world without giving up the slot, or in a new one if this world failed."""
        session, start = self._session, requests.start(**options)
        try:
            await session.ask(pb.PlayRequest(restart=start))
        except WorldError:
            if session.state is not State.FAILED:
                raise
            await session.begin_anew(start)
        self._abandoned.clear()
        return self.frame

    async def save(self) -> bytes:
        return (await self._session.ask(pb.PlayRequest(save=pb.Save()))).saved.blob

    async def fork(self) -> "AsyncWorld":
        """An exact, independent copy, in the same mode and codec."""
        session = self._session
        # An interrupted fork leaves a copy behind, and a full server refuses to make a second.
        while session.journal.awaits("fork"):
            await session.read()
        if session.unopened_fork:
            with suppress(WorldError):
                await (await self._open_fork()).close()
        await session.ask(pb.PlayRequest(fork=pb.Fork()))
        return await self._open_fork()

    async def _open_fork(self) -> "AsyncWorld":
        session = self._session
        twin = await self._link.open(session.opening(session.unopened_fork))
        twin._session.journal, session.unopened_fork = session.journal.fork(), ""
        return twin

    async def close(self) -> None:
        """Returns once the server has freed the slot."""
        await self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _wait_for(self, is_enough: Callable[[Frame], bool], input_id: int = 0) -> None:
        """Leaves the frames unread, so that a wait that is cut short loses none."""
        session = self._session
        while True:
            while session.errors:
                about, error = session.errors.popleft()
                if about not in self._abandoned:
                    raise error
            while session.frames and self._is_stale(session.frames[0], input_id):
                session.take_frame()
            if any(map(is_enough, session.frames)):
                return
            is_live = session.state in (State.OPEN, State.LOST)
            if is_live and not (self.realtime or session.journal.awaits("input")):
                raise ValueError("a lockstep world draws one step for each input: use step")
            await session.read()

    def _is_stale(self, frame: Frame, input_id: int) -> bool:
        """`receive` can still collect an abandoned step, but only until the next input."""
        is_replaced = not self.realtime and frame.input_id < self._session.journal.held.id
        return frame.input_id < input_id or (is_replaced and frame.input_id in self._abandoned)
