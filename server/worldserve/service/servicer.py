"""The WorldService's calls, and how their errors become gRPC statuses."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeAlias

import grpc
from prometheus_client import generate_latest

from worldserve.collector import LARGE_BYTES, return_memory_soon
from worldserve.engine.engine import Engine
from worldserve.engine.sessions import Caller
from worldserve.errors import (
    AccessError,
    BadInputError,
    IdleError,
    NotServingError,
    WorldserveError,
)
from worldserve.service import limits, messages
from worldserve.service.access import REVOKED, Access
from worldserve.service.metrics import Metrics
from worldserve.service.stream import PeerGoneError, SessionSettings, Stream
from worldserve.service.visitors import FORWARDED_FOR, grpc_peer
from worldserve.version import VERSION
from worldserve_client import rpc
from worldserve_client.v1 import world_pb2 as pb

# For a client to read its save and leave: a proxy's reset would discard one that is not read yet.
LINGER_SECONDS = 0.5

Context: TypeAlias = "grpc.aio.ServicerContext[Any, bytes]"


class _GrpcTransport:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.largest_read = 0

    async def read(self) -> bytes | None:
        data = await self._context.read()
        if not isinstance(data, bytes):
            return None
        self.largest_read = max(self.largest_read, len(data))
        return data

    async def write(self, data: bytes) -> None:
        try:
            await self._context.write(data)
        except (grpc.aio.BaseError, asyncio.InvalidStateError):
            raise PeerGoneError from None


class Servicer:
    """Messages stay bytes in gRPC, so that a malformed one gets our error and not a traceback."""

    def __init__(self, access: Access, metrics: Metrics, settings: SessionSettings) -> None:
        self.engine: Engine | None = None  # until warm-up ends
        self.streams: dict[Stream, Caller] = {}  # with a session, or in the line
        self._access, self._metrics, self._settings = access, metrics, settings
        self._openings: set[asyncio.Timeout] = set()  # of streams that have yet to send `open`
        self._is_stopping = False

    def end_unopened(self) -> None:
        """Or a stream that has nothing to read would keep a stopping server for all its grace."""
        self._is_stopping = True
        for patience in self._openings:
            if not patience.expired():
                patience.reschedule(0)

    def handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "Describe": grpc.unary_unary_rpc_method_handler(self._describe),
            "Play": grpc.stream_stream_rpc_method_handler(self._play),
            "GetMetrics": grpc.unary_unary_rpc_method_handler(self._get_metrics),
        }
        return grpc.method_handlers_generic_handler(rpc.SERVICE, methods)

    def end_revoked(self) -> None:
        for stream, caller in self.streams.items():
            if not self._access.accepts(caller.owner):
                stream.end(AccessError(REVOKED))

    async def _describe(self, _: bytes, context: Context) -> bytes:
        async with self._admission(context):
            engine = self._ready_engine()
        return pb.DescribeResponse(
            world=messages.world(engine.description),
            slots=engine.model.slots,
            realtime_capacity=engine.scheduler.realtime_capacity,
            version=VERSION,
            fingerprint=engine.model.fingerprint,
        ).SerializeToString()

    async def _get_metrics(self, _: bytes, context: Context) -> bytes:
        async with self._admission(context):
            text = generate_latest(self._metrics.registry).decode()
        return pb.GetMetricsResponse(text=text).SerializeToString()

    async def _play(self, _: object, context: Context) -> None:
        transport = _GrpcTransport(context)
        try:
            await self._run_session(transport, context)
        finally:
            if transport.largest_read > LARGE_BYTES:
                return_memory_soon()

    async def _run_session(self, transport: _GrpcTransport, context: Context) -> None:
        async with self._admission(context) as owner:
            caller = Caller(owner, "" if owner else self._visitor(context))
            stream = await self._open(transport, caller)
        self.streams[stream] = caller
        try:
            await stream.run()
        except WorldserveError as error:
            if isinstance(error, NotServingError):
                await asyncio.sleep(LINGER_SECONDS)
            await _abort(context, error)
        finally:
            del self.streams[stream]

    def _visitor(self, context: Context) -> str:
        metadata = context.invocation_metadata() or ()
        forwarded = [str(value) for name, value in metadata if name == FORWARDED_FOR]
        return self._access.proxies.visitor(grpc_peer(context.peer()), forwarded)

    async def _open(self, transport: _GrpcTransport, caller: Caller) -> Stream:
        engine = self._ready_engine()
        try:
            async with asyncio.timeout(limits.OPEN_SECONDS) as patience:
                self._openings.add(patience)
                try:
                    request = messages.parse_request(await transport.read() or b"")
                finally:
                    self._openings.remove(patience)
        except TimeoutError:
            if self._is_stopping:
                raise NotServingError("the server is shutting down") from None
            raise IdleError(f"no `open` came within {limits.OPEN_SECONDS:g} s") from None
        if not request.HasField("open"):
            raise BadInputError("a stream's first request must be `open`")
        if not self._access.accepts(caller.owner):  # removed while `open` was on its way
            raise AccessError(REVOKED)
        label = self._access.label(caller.owner)
        return Stream(transport, engine, self._metrics, self._settings, request.open, caller, label)

    def _ready_engine(self) -> Engine:
        if self.engine is None:
            raise NotServingError("the model is still loading")
        return self.engine

    @asynccontextmanager
    async def _admission(self, context: Context) -> AsyncIterator[str]:
        """Gives the caller's identity, and turns whatever refuses the call into its status."""
        metadata: dict[str, Any] = dict(context.invocation_metadata() or ())
        try:
            yield self._access.identify(metadata.get("authorization", ""))
        except Exception as error:
            refusal = messages.for_client(error)
            self._metrics.refusals[messages.outcome(refusal).reason].inc()
            await _abort(context, refusal)


async def _abort(context: Context, error: WorldserveError) -> None:
    problem = messages.problem(error)
    # HAProxy follows a status with a reset, which can replace the status but not the trailers.
    trailers: list[tuple[str, str | bytes]] = [(rpc.PROBLEM_TRAILER, problem.SerializeToString())]
    if problem.retry_ms:
        trailers.append((rpc.RETRY_TRAILER, str(problem.retry_ms)))
    with suppress(grpc.aio.InternalError):  # the client has left already
        await context.abort(grpc.StatusCode[problem.code], problem.message, tuple(trailers))
    raise asyncio.CancelledError
