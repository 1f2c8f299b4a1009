"""The asyncio client."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Self, TypeAlias, Unpack

import grpc

from worldserve_client import requests, rpc
from worldserve_client.errors import WorldError, error_for
from worldserve_client.grpc_errors import problem_of, write_unless_over
from worldserve_client.receipts import Receipts
from worldserve_client.transport import bearer, credentials, timed_out
from worldserve_client.v1 import world_pb2 as pb
from worldserve_client.world import AsyncWorld, Link

Exchange: TypeAlias = Callable[[AsyncIterator[bytes]], AsyncGenerator[bytes, None]]


class AsyncStream:
    """A `Stream` over any exchange of bytes that raises WorldError when it fails."""

    def __init__(self, exchange: Exchange) -> None:
        self._requests: asyncio.Queue[bytes] = asyncio.Queue()
        self._responses: asyncio.Queue[pb.PlayResponse | WorldError | None] = asyncio.Queue()
        self.receipts = Receipts(asyncio.get_running_loop())
        # The task holds no reference to us, so dropping the stream cancels it.
        self._task = asyncio.create_task(
            _pump(exchange, self._requests, self._responses, self.receipts)
        )

    def send(self, request: pb.PlayRequest) -> None:
        self._requests.put_nowait(request.SerializeToString())

    async def receive(self, seconds: float | None) -> pb.PlayResponse | WorldError | None:
        try:
            async with asyncio.timeout(seconds):
                return await self._responses.get()
        except TimeoutError:
            raise timed_out(seconds) from None

    def cancel(self) -> None:
        self._task.cancel()

    def __del__(self) -> None:
        with suppress(RuntimeError):  # the loop has closed, and the call with it
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)


async def _pump(
    exchange: Exchange,
    outgoing: asyncio.Queue[bytes],
    responses: asyncio.Queue[pb.PlayResponse | WorldError | None],
    receipts: Receipts,
) -> None:
    async def requests_forever() -> AsyncIterator[bytes]:
        while True:
            yield await outgoing.get()

    ending = None
    try:
        async with aclosing(exchange(requests_forever())) as incoming:
            async for data in incoming:
                response = pb.PlayResponse.FromString(data)
                if response.HasField("failed"):  # how a gateway reports the call's status
                    raise error_for(response.failed)
                responses.put_nowait(receipts.note(response, len(data)))
    except WorldError as error:
        ending = error
    finally:
        responses.put_nowait(ending)


class AsyncClient:
    """Takes the same arguments as `Client`. Create it inside the loop that uses it."""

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
            self._channel = grpc.aio.secure_channel(target, credentials(tls), rpc.CHANNEL_OPTIONS)
        else:
            self._channel = grpc.aio.insecure_channel(target, rpc.CHANNEL_OPTIONS)
        self._metadata = bearer(token)
        self._link = Link(self, timeout, resume_seconds, attempts)

    async def describe(self) -> pb.DescribeResponse:
        call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
        call = self._channel.unary_unary(rpc.DESCRIBE)
        try:
            reply = await call(b"", metadata=self._metadata, timeout=self._link.timeout)
        except grpc.RpcError as error:
            raise error_for(problem_of(error)) from None
        return pb.DescribeResponse.FromString(reply)

    async def open(self, **options: Unpack[requests.OpenOptions]) -> AsyncWorld:
        return await self._link.open_with(**options)

    async def close(self) -> None:
        await self._link.close()
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def stream(self) -> AsyncStream:
        return AsyncStream(self._exchange)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def _exchange(self, outgoing: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
        play: grpc.aio.StreamStreamMultiCallable[bytes, bytes]
        play = self._channel.stream_stream(rpc.PLAY)
        call = play(metadata=self._metadata)

        async def write() -> None:
            async for data in outgoing:
                await write_unless_over(call, data)

        writer = asyncio.create_task(write())
        try:
            while isinstance(data := await call.read(), bytes):
                yield data
        except grpc.RpcError as error:
            raise error_for(problem_of(error)) from None
        finally:
            call.cancel()
            writer.cancel()
