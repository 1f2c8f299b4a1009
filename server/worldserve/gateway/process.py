"""Runs the gateway: alone, or as the child of a server, with an interpreter of its own."""

import asyncio
import multiprocessing
import signal
import socket
from collections.abc import Generator
from contextlib import AbstractContextManager, contextmanager, suppress
from multiprocessing.connection import Connection

import uvicorn
import uvloop

from worldserve.collector import exempt_start_up_objects
from worldserve.gateway.app import Gateway, GatewaySettings, create_app
from worldserve.logs import log_as_json
from worldserve.signals import stop_signals
from worldserve_client import rpc

EXIT_SECONDS = 3


def _config(gateway: Gateway, settings: GatewaySettings) -> uvicorn.Config:
    config = uvicorn.Config(
        create_app(gateway),
        lifespan="off",
        proxy_headers=False,  # --trusted-proxy decides whom to believe
        ws="websockets-sansio",
        ws_per_message_deflate=False,  # frames are compressed already
        ws_max_size=rpc.MAX_REQUEST_BYTES,
        ws_ping_interval=rpc.KEEPALIVE_SECONDS,
        ws_ping_timeout=rpc.KEEPALIVE_SECONDS,
        ssl_certfile=settings.tls.certificate if settings.tls else None,
        ssl_keyfile=settings.tls.key if settings.tls else None,
        timeout_graceful_shutdown=EXIT_SECONDS - 1,
        log_config=None,
        access_log=False,
    )
    config.load()
    exempt_start_up_objects()
    return config


class _Server(uvicorn.Server):
    def __init__(self, settings: GatewaySettings) -> None:
        self._gateway, self._grace_seconds = Gateway(settings), settings.grace_seconds
        self._access = settings.access
        super().__init__(_config(self._gateway, settings))

    async def main_loop(self) -> None:
        following = asyncio.create_task(self._access.follow_file(self._gateway.end_revoked))
        await super().main_loop()
        following.cancel()

    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for listening in self.servers:  # first, so that those who leave cannot come back here
            listening.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._grace_seconds):
                await self._gateway.hand_over()
                # A socket stays until its client answers our close, which follows the save.
                while self._has_sockets():  # noqa: ASYNC110
                    await asyncio.sleep(0.02)
        await super().shutdown(sockets)

    def _has_sockets(self) -> bool:
        kind: object = self.config.ws_protocol_class
        return any(type(connection) is kind for connection in self.server_state.connections)


def run_alone(listener: socket.socket, settings: GatewaySettings) -> None:
    server = _Server(settings)
    for number in stop_signals():
        signal.signal(number, server.handle_exit)
    uvloop.run(server.serve([listener]))


class ChildGateway(AbstractContextManager["ChildGateway"]):
    """The child lives as long as a pipe from us stays open, so it goes even if we are killed."""

    def __init__(self, listener: socket.socket, settings: GatewaySettings) -> None:
        context = multiprocessing.get_context("spawn")
        child_end, self._our_end = context.Pipe(duplex=False)
        self.process = context.Process(target=_run_as_child, args=(listener, settings, child_end))
        with listener, child_end:
            self.process.start()

    def stop(self, grace_seconds: float) -> None:
        """Blocks while its clients read what is still on its way to them."""
        self._our_end.close()
        self.process.join(grace_seconds + EXIT_SECONDS)
        self.process.kill()

    def __exit__(self, *_: object) -> None:
        self.stop(0)


def _run_as_child(listener: socket.socket, settings: GatewaySettings, parent: Connection) -> None:
    # Signals reach the whole process group, but we must go on relaying while the parent drains.
    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN)
    log_as_json()
    server = _Server(settings)

    def leave() -> None:
        asyncio.get_running_loop().remove_reader(parent.fileno())
        server.should_exit = True

    async def serve() -> None:
        asyncio.get_running_loop().add_reader(parent.fileno(), leave)
        await server.serve([listener])

    uvloop.run(serve())
