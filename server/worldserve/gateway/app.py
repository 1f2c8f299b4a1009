"""The gateway's routes."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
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

from worldserve.errors import AccessError
from worldserve.gateway.relay import forwarded, relay
from worldserve.gateway.schema import wire_schema
from worldserve.service.access import Access, Tls, is_loopback
from worldserve_client import rpc
from worldserve_client.v1 import world_pb2 as pb

log = logging.getLogger(__name__)

CALL_SECONDS = 2.0
_PAGE_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' blob: data:",
    "access-control-allow-origin": "*",  # public files: other pages may import the modules
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",  # revalidated, so an upgrade never mixes old and new scripts
}


@dataclass(frozen=True)
class GatewaySettings:
    server: str  # a gRPC target
    server_tls: bool = False
    access: Access = field(default_factory=Access)
    tls: Tls | None = None
    allowed_origins: tuple[str, ...] = ()
    local_only: bool = True  # nobody chose to let other machines in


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


class _Gateway:
    _channel: grpc.aio.Channel

    def __init__(self, settings: GatewaySettings) -> None:
        self._settings = settings
        self._registry = CollectorRegistry()
        self._sockets = Gauge(
            "worldserve_gateway_sockets", "Open WebSockets.", registry=self._registry
        )

    @asynccontextmanager
    async def connected(self, _: Starlette) -> AsyncIterator[None]:
        target, options = self._settings.server, rpc.CHANNEL_OPTIONS
        if self._settings.server_tls:
            self._channel = grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(), options)
        else:
            self._channel = grpc.aio.insecure_channel(target, options)
        async with self._channel:
            yield

    async def play(self, socket: WebSocket) -> None:
        if not origin_is_allowed(socket.headers, self._settings):
            log.warning(
                "refused a page from %r: see --allow-origin", socket.headers["origin"][:200]
            )
            await socket.close()  # before the handshake, so the answer is 403
            return
        with self._sockets.track_inprogress():
            await relay(socket, self._channel, self._settings.access)

    async def ready(self, _: Request) -> Response:
        try:
            health: Any = HealthStub(self._channel)
            reply = await health.Check(HealthCheckRequest(), timeout=CALL_SECONDS)
        except grpc.aio.AioRpcError:
            return PlainTextResponse("the server does not answer\n", 503)
        if reply.status != HealthCheckResponse.SERVING:
            return PlainTextResponse("the server is starting or stopping\n", 503)
        return PlainTextResponse("ready\n")

    async def metrics(self, request: Request) -> Response:
        authorization = request.headers.get("authorization", "")
        try:
            self._settings.access.identify(authorization)
            call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
            call = self._channel.unary_unary(rpc.GET_METRICS)
            reply = await call(b"", metadata=forwarded(authorization), timeout=CALL_SECONDS)
        except AccessError as error:
            return PlainTextResponse(f"{error}\n", 401, {"www-authenticate": "Bearer"})
        except grpc.aio.AioRpcError as error:
            status = 401 if error.code() == grpc.StatusCode.UNAUTHENTICATED else 503
            return PlainTextResponse(f"the server answered {error.code().name}\n", status)
        text = (
            pb.GetMetricsResponse.FromString(reply).text + generate_latest(self._registry).decode()
        )
        return Response(text, media_type="text/plain; version=0.0.4")


def create_app(settings: GatewaySettings) -> Starlette:
    gateway = _Gateway(settings)
    routes = [
        WebSocketRoute("/ws", gateway.play),
        Route("/healthz", PlainTextResponse("ok\n"), methods=["GET"]),
        Route("/readyz", gateway.ready),
        Route("/metrics", gateway.metrics),
        Route("/schema.json", JSONResponse(wire_schema(), headers=_PAGE_HEADERS), methods=["GET"]),
        WebSocketRoute("/{elsewhere:path}", WebSocket.close),
        Mount("/", _Page(packages=[("worldserve_web", "page")], html=True)),
    ]
    return Starlette(routes=routes, lifespan=gateway.connected)
