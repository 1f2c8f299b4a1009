"""Reads `--allow-origin`."""

import re
from urllib.parse import urlsplit

from worldserve.addresses import join_address
from worldserve.errors import WorldserveError

_USUAL_PORTS = {"http": 80, "https": 443}
_OF_LOCAL_FILES = ("null", "file://")


def read_origin(text: str) -> str:
    """Spelt as a browser spells it in its `Origin` header, or it would never match."""
    if text in _OF_LOCAL_FILES:
        return text
    try:
        url = urlsplit(text)
        host, port = (url.hostname or "").encode("idna").decode(), url.port
        if url.scheme in ("", "ws", "wss") or not re.fullmatch(r"[\w.:-]+", host):
            raise ValueError
        if url.path.strip("/") or url.query or url.fragment or url.username:
            raise ValueError
    except ValueError:
        raise WorldserveError(
            f"--allow-origin {text!r} matches no page: write one site's scheme and host, with no "
            "path or wildcard, such as https://example.com or http://localhost:3000"
        ) from None
    address = join_address(host, port or 0)
    is_usual = port in (None, _USUAL_PORTS.get(url.scheme))
    return f"{url.scheme}://{address.rpartition(':')[0] if is_usual else address}"
