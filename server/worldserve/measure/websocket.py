"""The Python client's connection, through a gateway."""

import asyncio
import ssl
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from pathlib import Path

from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, WebSocketException

from worldserve_client.aio import AsyncStream
from worldserve_client.errors import ConnectionLostError
from worldserve_client.transport import bearer

_FAILURES = OSError, ValueError, WebSocketException


class WebSocketConnection:
    def __init__(self, url: str, token: str | None, authority: Path | None) -> None:
        """`url` is the page's address or the socket's own."""
        url = url.replace("http", "ws", 1) if url.startswith("http") else url
        self._url = url if url.endswith("/ws") else f"{url.rstrip('/')}/ws"
        self._headers = bearer(token)
        self._tls = ssl.create_default_context(cafile=authority) if url.startswith("wss") else None

    def stream(self) -> AsyncStream:
        return AsyncStream(self._exchange)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def is_there(self) -> bool:
        with suppress(*_FAILURES):
            async with self._connect():
                return True
        return False

    def _connect(self) -> connect:
        return connect(
            self._url,
            additional_headers=self._headers,
            ssl=self._tls,
            compression=None,
            max_size=None,
            proxy=None,
        )

    async def _exchange(self, outgoing: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
        async def write() -> None:
            with suppress(ConnectionClosed):
                async for data in outgoing:
                    await socket.send(data)

        try:
            async with self._connect() as socket:
                writer = asyncio.create_task(write())
                try:
                    while True:
                        yield await socket.recv(decode=False)
                finally:
                    writer.cancel()
        except _FAILURES as error:
            raise ConnectionLostError(f"{self._url}: {error}", "UNAVAILABLE") from None
