import asyncio
import os
import sys
import tempfile
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from worldserve.addresses import join_address, listen
from worldserve.cli import options
from worldserve.cli.gateway import GraceSeconds, gateway_settings, page_url
from worldserve.collector import exempt_start_up_objects, importing
from worldserve.engine.engine import Engine
from worldserve.engine.slots import MOST_WAITING, Quotas
from worldserve.errors import FaultError, WorldserveError
from worldserve.model.interface import SlotModel
from worldserve.signals import stop_signals

if TYPE_CHECKING:
    from worldserve.gateway.process import ChildGateway
    from worldserve.service.server import ServerSettings


def serve(
    model: options.Model = options.DEFAULT_MODEL,
    host: options.Host = "127.0.0.1",
    port: options.Port = 8000,
    grpc_port: Annotated[int, typer.Option(min=0, max=65535)] = 50051,
    max_sessions: Annotated[
        int | None, typer.Option(min=1, help="By default, from memory and measured step time.")
    ] = None,
    set: options.Set = None,  # its name makes the variable WORLDSERVE_SET
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    compile: options.Compile = True,
    fp8_linears: options.Fp8Linears = False,
    fp8_shelf: options.Fp8Shelf = False,
    threads: options.ServingThreads = None,
    token_file: options.TokenFile = None,
    open_access: options.OpenAccess = False,
    sessions_per_token: Annotated[int | None, typer.Option(min=1, help="Forks included.")] = None,
    sessions_per_visitor: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="For each address, where there are no tokens; 0 is no limit. "
            "By default a quarter of the slots, from 2 to 8.",
        ),
    ] = None,
    trusted_proxy: options.TrustedProxy = None,
    max_waiting: Annotated[
        int, typer.Option(min=0, help="Newcomers who may wait in the line.")
    ] = MOST_WAITING,
    turn_seconds: Annotated[
        float | None, typer.Option(min=0.1, help="Of play, after which one gives way to the line.")
    ] = None,
    tls_cert: options.TlsCert = None,
    tls_key: options.TlsKey = None,
    allow_origin: options.AllowOrigin = None,
    idle_seconds: Annotated[float, typer.Option(min=0.1, help="Ends a silent session.")] = 300,
    grace_seconds: GraceSeconds = 10,
    backup_mbps: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1e5,
            help="A player's backups take at most this; 0 sends none. "
            "By default 10, or more for large frames.",
        ),
    ] = None,
) -> None:
    """Serve a world over gRPC, with the page and WebSockets in front."""
    import uvloop

    from worldserve.gateway.process import ChildGateway
    from worldserve.service.server import ServerSettings
    from worldserve.service.stream import SessionSettings

    def load() -> SlotModel:
        with importing():
            from worldserve.model.registry import load_model
            from worldserve.runtime.device import Runtime, leave_cores_free

        leave_cores_free(threads)
        runtime = Runtime.choose(
            device, precision, compile=compile, fp8_linears=fp8_linears, fp8_shelf=fp8_shelf
        )
        loaded = load_model(model, runtime, max_sessions, set or ())
        runs_on = loaded.runs_on or str(runtime)
        first_time = " (the first start takes a minute or more)" if "compiled" in runs_on else ""
        print(f"Warming up {loaded.description.name} on {runs_on}{first_time}", flush=True)
        return loaded

    with tempfile.TemporaryDirectory(prefix="worldserve-") as private:
        local_socket = f"{private}/grpc"
        front = gateway_settings(
            f"unix:{local_socket}",
            host,
            token_file,
            open_access,
            trusted_proxy,
            tls_cert,
            tls_key,
            allow_origin,
            grace_seconds,
        )
        quotas = Quotas(
            max_sessions, sessions_per_token, sessions_per_visitor, max_waiting, turn_seconds
        )
        settings = ServerSettings(
            host,
            grpc_port,
            front.access,
            front.tls,
            quotas,
            SessionSettings(idle_seconds, backup_mbps),
            grace_seconds,
            local_socket,
        )
        listener = listen(host, port, "--port")
        url = page_url(listener, front)
        with ChildGateway(listener, front) as child:
            failure = uvloop.run(_run(load, settings, url, child))
    _exit_at_once(failure)


async def _run(
    load: Callable[[], SlotModel], settings: "ServerSettings", url: str, gateway: "ChildGateway"
) -> WorldserveError | None:
    from worldserve.service.server import Server

    loop, server = asyncio.get_running_loop(), Server(load, settings)
    gateway_exit = gateway.process.sentinel

    def on_gateway_exit() -> None:
        loop.remove_reader(gateway_exit)
        server.stop(FaultError("the gateway's process has exited"))

    def announce(engine: Engine) -> None:
        exempt_start_up_objects()
        seats = engine.scheduler.realtime_capacity
        print(
            f"Room for {seats} real-time player{'s' * (seats != 1)} in "
            f"{engine.model.slots} slots; off the reference by {engine.reference_error:.1e}\n"
            f"gRPC at {join_address(settings.host, server.port)}\nPlay at {url}",
            flush=True,
        )

    for number in stop_signals():
        loop.add_signal_handler(number, server.stop)
    loop.add_reader(gateway_exit, on_gateway_exit)
    try:
        await server.run(announce)
    except WorldserveError as error:
        return error
    finally:
        gateway.stop(server.grace_left)
    return None


def _exit_at_once(failure: WorldserveError | None) -> NoReturn:
    """Python's own exit would wait for, or crash in, a device thread that hangs or compiles."""
    if failure:
        print(f"worldserve: {failure}", file=sys.stderr, flush=True)
    os._exit(1 if failure else 0)
