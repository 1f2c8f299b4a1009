"""Passes one WebSocket's messages to a Play stream and back, without parsing them."""

import asyncio
import base64
import binascii
from contextlib import suppress
from typing import Any

import grpc
from starlette.websockets import WebSocket, WebSocketDisconnect

from worldserve.errors import AccessError, BadInputError
from worldserve.gateway.replicas import Replicas
from worldserve.service.access import REVOKED, Access
from worldserve.service.messages import for_client, problem
from worldserve.service.visitors import FORWARDED_FOR, UNKNOWN
from worldserve_client import rpc
from worldserve_client.grpc_errors import problem_of, write_unless_over
from worldserve_client.v1 import world_pb2 as pb

SUBPROTOCOL = "worldserve.v1"
TOKEN_SUBPROTOCOL = "bearer."  # then the token in base64url: a browser can set no other header
UNREACHABLE = "the gateway cannot reach the server"
_HAND_OVER = pb.PlayRequest(hand_over=pb.Save()).SerializeToString()


def _authorization(socket: WebSocket) -> str:
    for offered in socket.scope["subprotocols"]:
        if offered.startswith(TOKEN_SUBPROTOCOL):
            with suppress(binascii.Error, ValueError):
                token = base64.urlsafe_b64decode(offered.removeprefix(TOKEN_SUBPROTOCOL) + "==")
                return f"Bearer {token.decode('ascii')}"
    return socket.headers.get("authorization", "")


def forwarded(authorization: str) -> list[tuple[str, str]]:
    """gRPC metadata, which takes printable ASCII only; no token is anything else."""
    fits = authorization.isascii() and authorization.isprintable() and len(authorization) < 1000
    return [("authorization", authorization)] if authorization and fits else []


class Relay:
    def __init__(self, socket: WebSocket, replicas: Replicas, access: Access) -> None:
        self._socket, self._replicas, self._access = socket, replicas, access
        self._authorization = _authorization(socket)
        self._call: grpc.aio.StreamStreamCall[bytes, bytes] | None = None
        self._early: list[bytes] | None = []  # until a replica answers, for the next one
        self._writing = asyncio.Lock()
        self._owner = ""
        self._revoked: asyncio.Future[pb.Problem] = asyncio.Future()
        self.largest_read = 0

    @property
    def is_open(self) -> bool:
        return self._early is None

    async def run(self) -> None:
        socket = self._socket
        await socket.accept(SUBPROTOCOL if SUBPROTOCOL in socket.scope["subprotocols"] else None)
        with suppress(WebSocketDisconnect):
            try:
                failure = await self._play()
            except WebSocketDisconnect:
                raise
            except Exception as error:
                failure = problem(for_client(error))
            if failure:
                await socket.send_bytes(pb.PlayResponse(failed=failure).SerializeToString())
            await socket.close()

    async def hand_over(self) -> None:
        """Have the server end the session with its save, as this gateway is stopping."""
        await self._write(_HAND_OVER)

    def end_if_revoked(self) -> None:
        if not (self._access.accepts(self._owner) or self._revoked.done()):
            self._revoked.set_result(problem(AccessError(REVOKED)))

    def _metadata(self) -> list[tuple[str, str]]:
        peer, headers = self._socket.client, self._socket.headers.getlist(FORWARDED_FOR)
        origin = self._access.proxies.origin(peer.host if peer else UNKNOWN, headers)
        return [*forwarded(self._authorization), (FORWARDED_FOR, origin)]

    async def _play(self) -> pb.Problem | None:
        self._owner = self._access.identify(self._authorization)
        refusal = pb.Problem(code="UNAVAILABLE", message=UNREACHABLE)
        replicas = await self._replicas.attempts()
        for replica in replicas:
            async with self._replicas.channel(replica) as channel:
                failure = await self._play_on(channel)
            if not failure or self.is_open:
                return failure
            if not rpc.another_may_open(failure.code, failure.retry_ms / 1000):
                return failure
            if failure.message != UNREACHABLE:  # a live replica's answer says more
                refusal = failure
        refusal.attempts = len(replicas)
        return refusal

    async def _play_on(self, channel: grpc.aio.Channel) -> pb.Problem | None:
        call: grpc.aio.StreamStreamCall[bytes, bytes]
        self._call = call = channel.stream_stream(rpc.PLAY)(metadata=self._metadata())
        up = asyncio.create_task(self._pass_requests())
        down = asyncio.create_task(self._pass_responses(call))
        try:
            endings: list[asyncio.Future[Any]] = [up, down, self._revoked]
            done, _ = await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if self._revoked.done():
                return self._revoked.result()
            client_left = up in done and not self.is_open  # so no other replica is tried
            return (down if down in done and not client_left else up).result()
        finally:
            call.cancel()
            up.cancel()
            # The read ends by itself. Cancelling it would make grpc.aio leak an arrived frame.
            await asyncio.wait([down], timeout=1)
            down.cancel()
            await asyncio.gather(up, down, return_exceptions=True)

    async def _pass_requests(self) -> pb.Problem:
        for data in list(self._early or ()):
            await self._write(data)
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            if message.get("bytes") is None:
                return problem(
                    BadInputError("malformed message: send PlayRequests as binary, not text")
                )
            self.largest_read = max(self.largest_read, len(message["bytes"]))
            if self._early is not None:
                self._early.append(message["bytes"])
            await self._write(message["bytes"])
        raise WebSocketDisconnect

    async def _write(self, data: bytes) -> None:
        async with self._writing:
            await write_unless_over(self._call, data)

    async def _pass_responses(
        self, call: "grpc.aio.StreamStreamCall[bytes, bytes]"
    ) -> pb.Problem | None:
        try:
            while isinstance(data := await call.read(), bytes):
                self._early = None
                await self._socket.send_bytes(data)
        except grpc.aio.AioRpcError as error:
            failure = problem_of(error)
            if failure.code == "UNAVAILABLE" and not failure.retry_ms:
                failure.message = UNREACHABLE  # gRPC's text holds its address
            return failure
        return None
