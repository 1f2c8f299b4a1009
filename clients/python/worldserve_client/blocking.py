"""The blocking client: `AsyncWorld` over a connection that blocks in place of suspending."""

import queue
import threading
import time
from collections import deque
from collections.abc import Coroutine, Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

import grpc

from worldserve_client import interrupts, requests, rpc
from worldserve_client.errors import WorldError, error_for
from worldserve_client.frame import Frame
from worldserve_client.grpc_errors import problem_of
from worldserve_client.receipts import Receipts
from worldserve_client.transport import bearer, credentials, timed_out
from worldserve_client.v1 import world_pb2 as pb
from worldserve_client.world import AsyncWorld, Link

Result = TypeVar("Result")


def _finish(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine that never suspends, which takes no event loop."""
    with closing(coroutine), interrupts.held():
        try:
            coroutine.send(None)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking connection suspended")


class _Mailbox:
    """A queue whose wait takes nothing out, so that an interrupt there loses nothing."""

    def __init__(self) -> None:
        self._items: deque[pb.PlayResponse | WorldError | None] = deque()
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()

    def put(self, item: pb.PlayResponse | WorldError | None) -> None:
        self._items.append(item)
        if self._bell.empty():
            self._bell.put(None)

    def get(self, seconds: float | None) -> pb.PlayResponse | WorldError | None:
        while not self._items:
            try:
                interrupts.wait(lambda: self._bell.get(timeout=seconds))
            except queue.Empty:
                raise timed_out(seconds) from None
        return self._items.popleft()


class _Stream:
    def __init__(self, channel: grpc.Channel, metadata: tuple[tuple[str, str], ...]) -> None:
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._responses, self.receipts = _Mailbox(), Receipts()
        self._call: Any = None
        play: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(rpc.PLAY)
        self._call = play(iter(self._requests.get, None), metadata=metadata)
        # The thread holds no reference to us, so dropping the stream cancels it.
        arguments = self._call, self._responses, self.receipts
        threading.Thread(target=_pump, args=arguments, daemon=True).start()

    def send(self, request: pb.PlayRequest) -> None:
        self._requests.put(request.SerializeToString())

    async def receive(self, seconds: float | None) -> pb.PlayResponse | WorldError | None:
        return self._responses.get(seconds)

    def cancel(self) -> None:
        if self._call is not None:
            self._call.cancel()
        self._requests.put(None)

    __del__ = cancel


def _pump(call: Any, responses: _Mailbox, receipts: Receipts) -> None:
    ending = None
    try:
        for data in call:
            responses.put(receipts.note(pb.PlayResponse.FromString(data), len(data)))
    except grpc.RpcError as error:
        ending = error_for(problem_of(error))
    finally:
        responses.put(ending)


class _Connection:
    def __init__(self, channel: grpc.Channel, token: str | None) -> None:
        self.channel, self.metadata = channel, bearer(token)

    def stream(self) -> _Stream:
        return _Stream(self.channel, self.metadata)

    async def sleep(self, seconds: float) -> None:
        interrupts.wait(lambda: time.sleep(seconds))


class World:
    """One session. `AsyncWorld` describes each method."""

    def __init__(self, inner: AsyncWorld) -> None:
        self._inner = inner
        whole = interrupts.held()  # as a decorator, it holds them anew for each call
        self.send, self.tap, self.pause = whole(inner.send), whole(inner.tap), whole(inner.pause)

    @property
    def description(self) -> pb.World:
        return self._inner.description

    @property
    def seed(self) -> int:
        return self._inner.seed

    @property
    def scene(self) -> pb.Scene:
        return self._inner.scene

    @property
    def frame(self) -> Frame:
        return self._inner.frame

    @property
    def received_bytes(self) -> int:
        return self._inner.received_bytes

    @property
    def last_save(self) -> bytes | None:
        return self._inner.last_save

    def step(
        self,
        keys: Iterable[str] = (),
        mouse: tuple[float, float] = (0, 0),
        prompt: str | None = None,
        per_frame: Iterable[requests.FrameAction] = (),
        axes: Mapping[str, float] | None = None,
    ) -> Frame:
        return _finish(self._inner.step(keys, mouse, prompt, per_frame, axes))

    def receive(self) -> Frame:
        return _finish(self._inner.receive())

    def receive_step(self, input_id: int = 0) -> list[Frame]:
        return _finish(self._inner.receive_step(input_id))

    def __iter__(self) -> Iterator[Frame]:
        while True:
            yield self.receive()

    def restart(self, **options: Unpack[requests.StartOptions]) -> Frame:
        return _finish(self._inner.restart(**options))

    def save(self) -> bytes:
        return _finish(self._inner.save())

    def fork(self) -> "World":
        return World(_finish(self._inner.fork()))

    def close(self) -> None:
        _finish(self._inner.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Client:
    """A connection to a server. Closing it closes its worlds.

    `tls` is True to trust the usual authorities, or the path of a PEM file to trust. `timeout`
    bounds each wait for the server. A lost connection is resumed for up to `resume_seconds`.
    A refused `open` is tried `attempts` times in all, which a balancer gives to other replicas.
    """

    def __init__(
        self,
        target: str = "localhost:50051",
        *,
        token: str | None = None,
        tls: bool | str | Path = False,
        timeout: float | None = 30,
        resume_seconds: float = 30,
        attempts: int = rpc.OPEN_ATTEMPTS,
    ) -> None:
        if tls:
            channel = grpc.secure_channel(target, credentials(tls), rpc.CHANNEL_OPTIONS)
        else:
            channel = grpc.insecure_channel(target, rpc.CHANNEL_OPTIONS)
        self._connection = _Connection(channel, token)
        self._link = Link(self._connection, timeout, resume_seconds, attempts)

    def describe(self) -> pb.DescribeResponse:
        call: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        call = self._connection.channel.unary_unary(rpc.DESCRIBE)
        try:
            reply = call(b"", metadata=self._connection.metadata, timeout=self._link.timeout)
        except grpc.RpcError as error:
            raise error_for(problem_of(error)) from None
        return pb.DescribeResponse.FromString(reply)

    def open(self, **options: Unpack[requests.OpenOptions]) -> World:
        return World(_finish(self._link.open_with(**options)))

    def close(self) -> None:
        _finish(self._link.close())
        self._connection.channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
