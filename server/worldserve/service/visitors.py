"""Which address a call comes from. Only a trusted proxy is believed about that."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import unquote

from worldserve.errors import WorldserveError

FORWARDED_FOR = "x-forwarded-for"
IPV6_PREFIX = 64  # one household or phone has all of these addresses
UNKNOWN = "unknown"

log = logging.getLogger(__name__)


def _parse(hop: str) -> IPv4Address | IPv6Address | None:
    """With or without a port."""
    for host in (hop, hop.rpartition(":")[0]):
        with suppress(ValueError):
            address = ip_address(host.strip().strip("[]").partition("%")[0])
            return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address
    return None


def grpc_peer(peer: str) -> str:
    """Only our own gateway can reach the Unix socket."""
    kind, _, address = unquote(peer).partition(":")
    return address if kind in ("ipv4", "ipv6") else "127.0.0.1"


class Proxies:
    """This machine, and the networks of `--trusted-proxy`."""

    def __init__(self, networks: Iterable[str] = ()) -> None:
        try:
            self._networks = [ip_network(each, strict=False) for each in networks]
        except ValueError as error:
            raise WorldserveError(f"cannot read --trusted-proxy: {error}") from None
        self._has_warned = False

    def origin(self, peer: str, forwarded_for: Iterable[str]) -> str:
        """The nearest hop that is not trusted: whatever comes before it, it could have made up."""
        hops = [hop for header in forwarded_for for hop in header.split(",")] + [peer]
        address = _parse(hops.pop())
        while hops and self._trusts(address):
            address = _parse(hops.pop())
        return str(address or UNKNOWN)

    def visitor(self, peer: str, forwarded_for: list[str]) -> str:
        """What the caller's limit is counted under. Empty for the operator's own machines."""
        if forwarded_for and not self._has_warned and not self._trusts(_parse(peer)):
            self._has_warned = True
            log.warning("%s forwards for others, but is one visitor: see --trusted-proxy", peer)
        address = _parse(self.origin(peer, forwarded_for))
        if self._trusts(address):
            return ""
        if isinstance(address, IPv6Address):
            return str(ip_network((address, IPV6_PREFIX), strict=False))
        return str(address or UNKNOWN)

    def _trusts(self, address: IPv4Address | IPv6Address | None) -> bool:
        if address is None:
            return False
        return address.is_loopback or any(address in each for each in self._networks)
