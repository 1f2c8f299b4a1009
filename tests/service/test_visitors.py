"""Whose address a call is counted under."""

import pytest

from tests.e2e import fleet
from tests.processes import serve_stand_in
from tests.wire import RawGrpc, RawSocket
from worldserve.errors import WorldserveError
from worldserve.service.visitors import Proxies, grpc_peer
from worldserve_client import Client


@pytest.mark.parametrize(
    ("peer", "headers", "visitor"),
    [
        ("ipv4:203.0.113.5:80", [], "203.0.113.5"),
        ("ipv4:203.0.113.5:80", ["127.0.0.1"], "203.0.113.5"),
        ("ipv4:10.0.0.2:80", ["127.0.0.1, 203.0.113.5:4711", "10.0.0.9"], "203.0.113.5"),
        ("ipv4:10.0.0.2:80", ["127.0.0.1, nonsense"], "unknown"),
        ("ipv6:%5B2001:db8:0:1::7%5D:80", [], "2001:db8:0:1::/64"),
        ("ipv6:[::ffff:203.0.113.5]:80", [], "203.0.113.5"),
        ("unix:", ["2001:db8:0:1:2:3:4:5"], "2001:db8:0:1::/64"),
        ("ipv6:%5B::1%5D:80", [], ""),
        ("unix:", ["10.0.0.9"], ""),
    ],
)
def test_only_a_trusted_proxy_is_believed(peer, headers, visitor):
    assert Proxies(["10.0.0.0/24"]).visitor(grpc_peer(peer), headers) == visitor


def test_a_name_is_no_network():
    with pytest.raises(WorldserveError, match="--trusted-proxy"):
        Proxies(["caddy"])


@pytest.mark.slow
def test_a_visitor_is_limited_on_every_route_and_this_machine_is_not():
    with (
        serve_stand_in("--open-access", "--max-sessions", 8) as server,
        fleet.gateway(server.address) as gateway,
        RawGrpc(server, address="2001:db8::1") as direct,
        RawSocket(server, address="2001:db8::2") as by_own_gateway,
        RawSocket(gateway, address="127.0.0.1, 2001:db8::3") as third,
        RawSocket(gateway, address="203.0.113.5") as other,
        Client(server.address) as operator,
    ):
        token = direct.open(resumable=True).opened.world_token
        assert by_own_gateway.open().HasField("opened")
        assert "this address already has 2" in third.open().failed.message
        assert "its limit" in direct.ask(fork={}).rejected.message
        assert other.open(world_token=token).HasField("opened")  # as when a phone changes network
        assert len([operator.open() for _ in range(6)]) == 6
