import asyncio
from contextlib import ExitStack

import grpc
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from tests.deploy.proxy import adapt, caddy
from tests.processes import fetch, figures, free_port, serve_stand_in
from tests.programs import need
from worldserve_client import AccessDeniedError, Client, rpc

pytestmark = pytest.mark.slow

TOKEN = "a-token-for-these-tests"


@pytest.fixture(scope="module")
def replicas():
    need("caddy")
    with ExitStack() as stack:
        started = [serve_stand_in(env={"WORLDSERVE_TOKEN": TOKEN}) for _ in range(2)]
        yield [stack.enter_context(replica) for replica in started]


@pytest.fixture(scope="module")
def proxy(replicas, tmp_path_factory):
    """In front of two replicas, and a third that is down."""
    down = f"127.0.0.1:{free_port()}"
    pages = [down, *(replica.url.split("/")[2] for replica in replicas)]
    services = [down, *(replica.address for replica in replicas)]
    with caddy(tmp_path_factory.mktemp("caddy"), pages, services) as proxy:
        yield proxy


def test_a_public_name_needs_no_port_but_443():
    config = adapt(DOMAIN="play.example.com")
    (server,) = config["apps"]["http"]["servers"].values()
    assert server["listen"] == [":443"] and server["automatic_https"]["disable_redirects"]
    (issuer,) = config["apps"]["tls"]["automation"]["policies"][0]["issuers"]
    assert issuer == {"module": "acme", "challenges": {"http": {"disabled": True}}}
    assert config["admin"]["disabled"]


@pytest.mark.parametrize("transport", ["grpc", "websocket"])
def test_players_reach_every_live_replica_through_one_port(proxy, replicas, transport, tmp_path):
    def frames():
        return [r.metric("worldserve_frames_total", TOKEN, mode="realtime") for r in replicas]

    before = frames()
    figures(
        *("load", proxy.address if transport == "grpc" else proxy.url, "--tls-ca", proxy.root),
        *("--sessions", 4, "--seconds", 0.5, "--ramp", 0.2, "--min-on-time", 0),
        *("--report", tmp_path),
        env={"WORLDSERVE_TOKEN": TOKEN},
    )
    assert all(now > then for now, then in zip(frames(), before, strict=True))


def test_the_page_may_connect_and_a_stranger_may_not(proxy):
    assert "<canvas" in fetch(proxy.url, context=proxy.trust())[1]
    assert shake_hands(proxy, "worldserve.v1") == "worldserve.v1"
    with Client(proxy.address, tls=proxy.root) as client, pytest.raises(AccessDeniedError):
        client.open()


def shake_hands(proxy, *protocols):
    """With the asyncio client: the threaded one has hung over TLS."""
    url, origin = f"wss://{proxy.address}/ws", proxy.url.rstrip("/")

    async def agree():
        options = {"ssl": proxy.trust(), "origin": origin, "subprotocols": protocols}
        async with connect(url, proxy=None, **options) as socket:
            return socket.subprotocol

    return asyncio.run(agree())


@pytest.mark.parametrize("path", ["metrics", "metrics/", "%6detrics", "./metrics", "metrics?a"])
def test_metrics_are_not_public_even_with_a_token(proxy, path):
    assert fetch(proxy.url + path, TOKEN, proxy.trust()) == (404, "")


def test_nor_are_they_over_grpc(proxy):
    credentials = grpc.ssl_channel_credentials(proxy.root.read_bytes())
    options = {"metadata": [("authorization", f"Bearer {TOKEN}")], "timeout": 10}
    with grpc.secure_channel(proxy.address, credentials) as channel:
        assert channel.unary_unary(rpc.DESCRIBE)(b"", **options)
        with pytest.raises(grpc.RpcError) as refusal:
            channel.unary_unary(rpc.GET_METRICS)(b"", **options)
    assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED


def test_a_failed_request_leaves_no_token_in_the_log(tmp_path):
    down = [f"127.0.0.1:{free_port()}"]
    with caddy(tmp_path, down, down, {502, 503}) as proxy:
        with pytest.raises(InvalidStatus):
            shake_hands(proxy, "worldserve.v1", f"bearer.{TOKEN}")
        log = proxy.log.read_text()
    assert '"/ws"' in log and TOKEN not in log
