"""Learning truly how a gRPC call ended."""

from contextlib import suppress
from typing import Any

import grpc

from worldserve_client.rpc import PROBLEM_TRAILER
from worldserve_client.v1 import world_pb2 as pb

_UNCAUGHT = "Unexpected <class"  # how grpc.aio reports an exception that a live server let through


def problem_of(error: Any) -> pb.Problem:
    """Takes the error of a blocking or an asyncio call, which share no type."""
    trailers = dict(tuple(error.trailing_metadata() or ()))
    if PROBLEM_TRAILER in trailers:
        return pb.Problem.FromString(trailers[PROBLEM_TRAILER])
    code, message = error.code().name, error.details() or ""
    # A proxy ends a dead server's streams with any of these.
    if code in ("CANCELLED", "INTERNAL", "UNKNOWN") and not message.startswith(_UNCAUGHT):
        code = "UNAVAILABLE"
    return pb.Problem(code=code, message=message)


async def write_unless_over(call: Any, data: bytes) -> None:
    """Write to an asyncio call, and leave it to the call's reader to find that it has ended.

    When the public `write` loses a race with the end of the call, it replaces the status with
    INTERNAL and drops the responses that are not read yet, such as a stopping server's save.
    """
    with suppress(grpc.RpcError, grpc.aio.InternalError):
        await call.wait_for_connection()
        if not call.done():
            await call._cython_call.send_serialized_message(data)
