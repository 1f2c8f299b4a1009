"""The gateway's routes."""

import asyncio
import logging
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from prometheus_client import CollectorRegistry, Gauge, generate_latest
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.types import Scope
from starlette.websockets import WebSocket

from worldserve.collector import LARGE_BYTES, return_memory_soon
from worldserve.errors import AccessError
from worldserve.gateway.relay import Relay, forwarded
from worldserve.gateway.replicas import Replica, Replicas
from worldserve.gateway.schema import wire_schema
from worldserve.service.access import Access, Tls, is_loopback
from worldserve_client import rpc
from worldserve_client.v1 import world_pb2 as pb

log = logging.getLogger(__name__)

CALL_SECONDS = 2.0
_PAGE_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' blob: data:; media-src blob:",
    "access-control-allow-origin": "*",  # public files: other pages may import the modules
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",  # revalidated, so an upgrade never mixes old and new scripts
}


@dataclass(frozen=True)
class GatewaySettings:
    server: str  # HOST:PORT, several with commas between, or its own server's unix:PATH
    server_tls: bool = False
    access: Access = field(default_factory=Access)
    tls: Tls | None = None
    allowed_origins: tuple[str, ...] = ()
    local_only: bool = True  # nobody chose to let other machines in
    grace_seconds: float = 10


def origin_is_allowed(headers: Headers, settings: GatewaySettings) -> bool:
    """Keeps other sites' pages from using a visitor's browser to reach this gateway."""
    origin = headers.get("origin")
    if origin is None or origin in settings.allowed_origins:
        return True
    try:
        page = urlsplit(origin)
    except ValueError:
        return False
    # A site can point its own name at 127.0.0.1, and then its origin and our host agree.
    rebound = settings.local_only and not is_loopback(page.hostname or "")
    return page.netloc == headers.get("host") and not rebound


class _Page(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_PAGE_HEADERS)
        return response


class Gateway:
    def __init__(self, settings: GatewaySettings) -> None:
        self._settings = settings
        self._replicas = Replicas(settings.server, settings.server_tls)
        self._relays: set[Relay] = set()
        self._registry = CollectorRegistry()
        sockets = Gauge("worldserve_gateway_sockets", "Open WebSockets.", registry=self._registry)
        sockets.set_function(lambda: len(self._relays))

    async def hand_over(self) -> None:
        """Send each player off with a save, and wait until their sessions have ended."""
        asked: set[Relay] = set()
        while self._relays:
            ready = {relay for relay in self._relays - asked if relay.is_open}
            asked |= ready
            await asyncio.gather(asyncio.sleep(0.02), *(each.hand_over() for each in ready))

    def end_revoked(self) -> None:
        for relay in self._relays:
            relay.end_if_revoked()

    async def play(self, socket: WebSocket) -> None:
        if not origin_is_allowed(socket.headers, self._settings):
            log.warning(
                "refused a page from %r: see --allow-origin", socket.headers["origin"][:200]
            )
            await socket.close()  # before the handshake, so the answer is 403
            return
        self._relays.add(relay := Relay(socket, self._replicas, self._settings.access))
        try:
            await relay.run()
        finally:
            self._relays.remove(relay)
            if relay.largest_read > LARGE_BYTES:
                return_memory_soon()

    async def ready(self, _: Request) -> Response:
        """While any replica is. They are asked together, as a dead one may take long to fail."""
        replicas = await self._replicas.attempts(takes_turn=False)
        checks = [asyncio.create_task(self._health(replica)) for replica in replicas]
        cause = "the server does not answer\n"
        try:
            for check in asyncio.as_completed(checks):
                if (status := await check) == HealthCheckResponse.SERVING:
                    return PlainTextResponse("ready\n")
                if status is not None:
                    cause = "the server is starting or stopping\n"
        finally:
            for unneeded in checks:
                unneeded.cancel()
        return PlainTextResponse(cause, 503)

    async def _health(self, replica: Replica) -> int | None:
        async with self._replicas.channel(replica) as channel:
            health: Any = HealthStub(channel)
            try:
                return int((await health.Check(HealthCheckRequest(), timeout=CALL_SECONDS)).status)
            except grpc.aio.AioRpcError:
                return None

    async def metrics(self, request: Request) -> Response:
        """A gateway that stands alone has no one server's figures to give."""
        authorization, text = request.headers.get("authorization", ""), ""
        try:
            self._settings.access.identify(authorization)
            if self._replicas.is_own_server:
                text = await self._server_metrics(authorization)
        except AccessError as error:
            return PlainTextResponse(f"{error}\n", 401, {"www-authenticate": "Bearer"})
        except grpc.aio.AioRpcError as error:
            return PlainTextResponse(f"the server answered {error.code().name}\n", 503)
        text += generate_latest(self._registry).decode()
        return Response(text, media_type="text/plain; version=0.0.4")

    async def _server_metrics(self, authorization: str) -> str:
        (server,) = await self._replicas.attempts()
        async with self._replicas.channel(server) as channel:
            call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
            call = channel.unary_unary(rpc.GET_METRICS)
            reply = await call(b"", metadata=forwarded(authorization), timeout=CALL_SECONDS)
        return pb.GetMetricsResponse.FromString(reply).text


def create_app(gateway: Gateway) -> Starlette:
    routes = [
        WebSocketRoute("/ws", gateway.play),
        Route("/healthz", PlainTextResponse("ok\n"), methods=["GET"]),
        Route("/readyz", gateway.ready),
        Route("/metrics", gateway.metrics),
        Route("/schema.json", JSONResponse(wire_schema(), headers=_PAGE_HEADERS), methods=["GET"]),
        WebSocketRoute("/{elsewhere:path}", WebSocket.close),
        Mount("/", _Page(packages=[("worldserve_web", "page")], html=True)),
    ]
    return Starlette(routes=routes)
