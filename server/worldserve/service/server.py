"""The gRPC server's life: listen, warm up, serve, then drain or fail."""

import asyncio
import logging
import math
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from worldserve.addresses import join_address, listen
from worldserve.engine.engine import Engine
from worldserve.engine.line import Outputs
from worldserve.engine.slots import Quotas
from worldserve.errors import FaultError, NotServingError, WorldserveError
from worldserve.model.interface import SlotModel
from worldserve.service.access import Access, Tls
from worldserve.service.metrics import Metrics
from worldserve.service.servicer import Servicer
from worldserve.service.stream import SessionSettings
from worldserve.tracebacks import summarise
from worldserve_client import rpc

WATCH_SECONDS = 0.1
# The device thread takes the interpreter back between torch calls; Python's 5 ms would starve it.
SWITCH_SECONDS = 0.0005
_OPTIONS = (
    *rpc.KEEPALIVE_OPTIONS,
    ("grpc.so_reuseport", 0),  # or a second server would silently share the port
    ("grpc.max_concurrent_streams", 2_000),  # on a connection, so that none can lock others out
    ("grpc.max_receive_message_length", rpc.MAX_REQUEST_BYTES),
    ("grpc.http2.min_ping_interval_without_data_ms", rpc.KEEPALIVE_SECONDS * 500),
    ("grpc.keepalive_permit_without_calls", 1),
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServerSettings:
    host: str = "127.0.0.1"
    port: int = 50051
    access: Access = field(default_factory=Access)
    tls: Tls | None = None
    quotas: Quotas = field(default_factory=Quotas)
    sessions: SessionSettings = field(default_factory=SessionSettings)
    grace_seconds: float = 10
    local_socket: str | None = None  # for this server's own gateway


class Server:
    """Build it inside the event loop that will run it."""

    def __init__(self, load_model: Callable[[], SlotModel], settings: ServerSettings) -> None:
        self._load_model, self._settings = load_model, settings
        self._loop = asyncio.get_running_loop()
        self._metrics = Metrics()
        self._servicer = Servicer(settings.access, self._metrics, settings.sessions)
        self._health = health.aio.HealthServicer()
        self._changed = asyncio.Event()
        self._stop_asked = False
        self._grace_ends = -math.inf
        self._failure: WorldserveError | None = None
        self._device_thread = threading.Thread(target=self._drive, name="device", daemon=True)
        self._grpc = grpc.aio.server(options=_OPTIONS)
        self._grpc.add_generic_rpc_handlers([self._servicer.handler()])
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._grpc)
        names = [rpc.SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self._grpc)
        self.port = self._bind()

    def _bind(self) -> int:
        settings = self._settings
        listen(settings.host, settings.port, "--grpc-port").close()  # gRPC's error names no cause
        if settings.local_socket:
            self._grpc.add_insecure_port(f"unix:{settings.local_socket}")
        address = join_address(settings.host, settings.port)
        if not settings.tls:
            return self._grpc.add_insecure_port(address)
        pair = settings.tls.key.read_bytes(), settings.tls.certificate.read_bytes()
        return self._grpc.add_secure_port(address, grpc.ssl_server_credentials([pair]))

    def stop(self, failure: WorldserveError | None = None) -> None:
        """Make `run` drain and return; or, with a failure, end every stream and raise it."""
        self._stop_asked, self._failure = True, self._failure or failure
        self._changed.set()

    @property
    def grace_left(self) -> float:
        """Seconds that clients still have for reading their saves."""
        return 0 if self._failure else max(0, self._grace_ends - time.monotonic())

    async def run(self, on_ready: Callable[[Engine], None]) -> None:
        sys.setswitchinterval(SWITCH_SECONDS)
        await self._report(health_pb2.HealthCheckResponse.NOT_SERVING)
        await self._grpc.start()
        self._device_thread.start()
        following = asyncio.create_task(
            self._settings.access.follow_file(self._servicer.end_revoked)
        )
        await self._changed.wait()
        engine = self._servicer.engine
        if engine and not self._stop_asked:
            await self._report(health_pb2.HealthCheckResponse.SERVING)
            on_ready(engine)
            await self._watch(engine)
        await self._report(health_pb2.HealthCheckResponse.NOT_SERVING)
        if engine:
            await self._wind_down(engine)
        self._servicer.end_unopened()
        # gRPC pings each client and waits for the answer, which comes once all before it is read.
        await self._grpc.stop(max(1, self.grace_left))
        following.cancel()
        if self._failure:
            raise self._failure

    async def _watch(self, engine: Engine) -> None:
        while not self._stop_asked:
            await asyncio.sleep(WATCH_SECONDS)
            engine.review_seats()
            try:
                engine.check_progress()
            except FaultError as error:
                self.stop(error)

    async def _wind_down(self, engine: Engine) -> None:
        if not self._failure:
            log.info("draining")
            engine.drain()
        self._grace_ends = time.monotonic() + self._settings.grace_seconds
        while self._servicer.streams and self.grace_left:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        engine.stop(self._failure or NotServingError("the server is shutting down"))

    async def _report(self, status: int) -> None:
        for service in ("", rpc.SERVICE):
            await self._health.set(service, status)

    def _drive(self) -> None:
        """The device thread's whole life."""
        log.info("device thread %d is loading the model", threading.get_native_id())
        engine = None
        try:
            model = self._load_model()
            engine = Engine(
                model, self._deliver, self._settings.quotas, self._metrics.batch_size.observe
            )
            self._loop.call_soon_threadsafe(self._begin_serving, engine)
            engine.run()
        except BaseException as error:
            if isinstance(error, WorldserveError) and not engine:
                failure = error
            else:
                what = "the device failed" if engine else "the model failed to start"
                log.exception(what)
                failure = FaultError(f"{what}: {summarise(error)}")
            self._loop.call_soon_threadsafe(self.stop, failure)

    def _begin_serving(self, engine: Engine) -> None:
        if not self._stop_asked:
            self._servicer.engine = engine
            self._metrics.watch(engine)
            log.info("step times allow %d players", engine.scheduler.costs.realtime_capacity)
            self._changed.set()

    def _deliver(self, outputs: Outputs) -> None:
        """One wake-up of the event loop for a whole batch."""
        self._loop.call_soon_threadsafe(_hand_out, outputs)


def _hand_out(outputs: Outputs) -> None:
    for session, event in outputs:
        session.notify(event)
