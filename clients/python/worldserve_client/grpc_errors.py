"""A failed gRPC call as the contract's own `Problem`."""

from typing import Any

from worldserve_client.rpc import RETRY_TRAILER
from worldserve_client.v1 import world_pb2 as pb


def problem_of(error: Any) -> pb.Problem:
    """Takes the error of a blocking or an asyncio call, which share no type."""
    if error.code().name == "INTERNAL" and "Internal error from Core" in (error.details() or ""):
        # grpc.aio says this when a write finds the call over, and forgets the real status.
        return pb.Problem(code="UNAVAILABLE", message="the connection was lost")
    trailers = dict(tuple(error.trailing_metadata() or ()))
    retry_ms = max(0, int(trailers.get(RETRY_TRAILER, 0)))
    return pb.Problem(code=error.code().name, message=error.details() or "", retry_ms=retry_ms)
