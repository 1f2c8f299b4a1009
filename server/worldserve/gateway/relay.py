"""Passes one WebSocket's messages to a Play stream and back, without parsing them."""

import asyncio
import base64
import binascii
from contextlib import suppress

import grpc
from starlette.websockets import WebSocket, WebSocketDisconnect

from worldserve.errors import BadInputError, WorldserveError
from worldserve.service.access import Access
from worldserve.service.messages import problem
from worldserve_client import rpc
from worldserve_client.grpc_errors import problem_of, write_unless_over
from worldserve_client.v1 import world_pb2 as pb

SUBPROTOCOL = "worldserve.v1"
TOKEN_SUBPROTOCOL = "bearer."  # then the token in base64url: a browser can set no other header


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


async def relay(socket: WebSocket, channel: grpc.aio.Channel, access: Access) -> None:
    await socket.accept(SUBPROTOCOL if SUBPROTOCOL in socket.scope["subprotocols"] else None)
    with suppress(WebSocketDisconnect):
        if failure := await _play(socket, channel, access):
            await socket.send_bytes(pb.PlayResponse(failed=failure).SerializeToString())
        await socket.close()


async def _play(socket: WebSocket, channel: grpc.aio.Channel, access: Access) -> pb.Problem | None:
    authorization = _authorization(socket)
    try:
        access.identify(authorization)
    except WorldserveError as error:
        return problem(error)
    call: grpc.aio.StreamStreamCall[bytes, bytes]
    call = channel.stream_stream(rpc.PLAY)(metadata=forwarded(authorization))
    up = asyncio.create_task(_pass_requests(socket, call))
    down = asyncio.create_task(_pass_responses(call, socket))
    try:
        done, _ = await asyncio.wait([up, down], return_when=asyncio.FIRST_COMPLETED)
        return (down if down in done else up).result()
    finally:
        call.cancel()
        up.cancel()
        # The read ends by itself. Cancelling it would make grpc.aio leak a frame that has arrived.
        await asyncio.wait([down], timeout=1)
        down.cancel()
        await asyncio.gather(up, down, return_exceptions=True)


async def _pass_requests(
    socket: WebSocket, call: "grpc.aio.StreamStreamCall[bytes, bytes]"
) -> pb.Problem:
    while (message := await socket.receive())["type"] == "websocket.receive":
        if message.get("bytes") is None:
            return problem(
                BadInputError("malformed message: send PlayRequests as binary, not text")
            )
        await write_unless_over(call, message["bytes"])
    raise WebSocketDisconnect


async def _pass_responses(
    call: "grpc.aio.StreamStreamCall[bytes, bytes]", socket: WebSocket
) -> pb.Problem | None:
    try:
        while isinstance(data := await call.read(), bytes):
            await socket.send_bytes(data)
    except grpc.aio.AioRpcError as error:
        failure = problem_of(error)
        if failure.code == "UNAVAILABLE" and not failure.retry_ms:
            failure.message = "the gateway cannot reach the server"  # gRPC's text holds its address
        return failure
    return None
