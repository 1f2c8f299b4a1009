"""Hosts and ports."""

import errno
import os
import socket
from urllib.parse import parse_qs

from worldserve.errors import WorldserveError


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_token(link: str) -> tuple[str, str | None]:
    """An address that is safe to print, and the link's `#token=` or else WORLDSERVE_TOKEN."""
    address, _, fragment = link.strip().partition("#")
    linked = parse_qs(fragment.replace("+", "%2B")).get("token")  # as the page reads it
    token = (linked[0] if linked else os.environ.get("WORLDSERVE_TOKEN", "")).strip()
    if not (token.isascii() and token.isprintable()):  # libraries would quote it in their errors
        raise WorldserveError("the token has characters that no token can have")
    return address.partition("?")[0], token or None


def listen(host: str, port: int, flag: str) -> socket.socket:
    """A listening socket, or an error that names the flag to change."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise WorldserveError(f"port {port} is in use: choose another with {flag}") from None
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise WorldserveError(f"cannot listen on {join_address(host, port)}: {cause}") from None
