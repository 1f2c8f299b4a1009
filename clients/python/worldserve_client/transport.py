"""What a world needs from a connection, and what all gRPC connections share."""

from pathlib import Path
from typing import Protocol

import grpc

from worldserve_client.errors import WorldError, WorldTimeoutError
from worldserve_client.receipts import Receipts
from worldserve_client.v1 import world_pb2 as pb


class Stream(Protocol):
    """One Play call. It is cancelled when nothing refers to it any more."""

    receipts: Receipts

    def send(self, request: pb.PlayRequest) -> None:
        """Never waits, and never fails: `receive` reports a broken stream."""

    async def receive(self, seconds: float | None) -> pb.PlayResponse | WorldError | None:
        """The next response; or how the stream ended, None if well. Raises only on a timeout."""

    def cancel(self) -> None: ...


class Connection(Protocol):
    def stream(self) -> Stream: ...

    async def sleep(self, seconds: float) -> None: ...


def timed_out(seconds: float | None) -> WorldTimeoutError:
    return WorldTimeoutError(f"the server did not answer within {seconds:g} s", "DEADLINE_EXCEEDED")


def credentials(tls: bool | str | Path) -> grpc.ChannelCredentials:
    """True trusts the usual authorities; a path trusts that PEM file."""
    return grpc.ssl_channel_credentials(None if isinstance(tls, bool) else Path(tls).read_bytes())


def bearer(token: str | None) -> tuple[tuple[str, str], ...]:
    return (("authorization", f"Bearer {token.strip()}"),) if token else ()
