import os
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from worldserve.addresses import join_address, listen
from worldserve.cli import options
from worldserve.gateway.origins import read_origin
from worldserve.service.access import Access, Tls

if TYPE_CHECKING:
    from worldserve.gateway.app import GatewaySettings

GraceSeconds = Annotated[float, typer.Option(min=0, help="For clients, on SIGTERM.")]


def gateway(
    server: Annotated[
        str, typer.Option(help="HOST:PORT[,HOST:PORT]. Each address is a replica.")
    ] = "127.0.0.1:50051",
    server_tls: Annotated[bool, typer.Option("--server-tls", help="Reach it over TLS.")] = False,
    host: options.Host = "127.0.0.1",
    port: options.Port = 8000,
    token_file: options.TokenFile = None,
    open_access: options.OpenAccess = False,
    trusted_proxy: options.TrustedProxy = None,
    tls_cert: options.TlsCert = None,
    tls_key: options.TlsKey = None,
    allow_origin: options.AllowOrigin = None,
    grace_seconds: GraceSeconds = 10,
) -> None:
    """Serve the page and WebSockets in front of servers that run elsewhere."""
    from worldserve.gateway.process import run_alone
    from worldserve.gateway.replicas import split_servers

    split_servers(server)  # refused before it is announced
    settings = gateway_settings(
        server,
        host,
        token_file,
        open_access,
        trusted_proxy,
        tls_cert,
        tls_key,
        allow_origin,
        grace_seconds,
        server_tls,
    )
    listener = listen(host, port, "--port")
    print(f"Play at {page_url(listener, settings)}", flush=True)
    run_alone(listener, settings)


def gateway_settings(
    server: str,
    host: str,
    token_file: Path | None,
    open_access: bool,
    trusted_proxy: list[str] | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    allow_origin: list[str] | None,
    grace_seconds: float,
    server_tls: bool = False,
) -> "GatewaySettings":
    from worldserve.gateway.app import GatewaySettings

    token = os.environ.get("WORLDSERVE_TOKEN")
    access = Access.configure(host, token, token_file, open_access, trusted_proxy or ())
    return GatewaySettings(
        server,
        server_tls,
        access,
        Tls.configure(tls_cert, tls_key),
        tuple(map(read_origin, allow_origin or ())),
        local_only=not (open_access or access.needs_token),
        grace_seconds=grace_seconds,
    )


def page_url(listener: socket.socket, settings: "GatewaySettings") -> str:
    host, port = listener.getsockname()[:2]
    host = "localhost" if host in ("0.0.0.0", "::") else host
    return f"http{'s' if settings.tls else ''}://{join_address(host, port)}/"
