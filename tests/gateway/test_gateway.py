import asyncio
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
from starlette.datastructures import Headers

from tests.processes import WORLDSERVE, Process, fetch, free_port, run, serve_stand_in
from tests.wire import RawSocket
from worldserve.gateway.app import GatewaySettings, origin_is_allowed
from worldserve.gateway.replicas import Replicas
from worldserve_client import Client
from worldserve_client.v1 import world_pb2 as pb


@pytest.mark.slow
def test_a_gateway_alone_relays_to_its_server(server):
    with Process([*WORLDSERVE, "gateway", "--port", 0, "--server", server.address]) as gateway:
        assert fetch(f"{gateway.url}readyz") == (200, "ready\n")
        assert "<canvas" in fetch(gateway.url)[1]
        with RawSocket(gateway) as stream:
            stream.open()
            assert stream.ask(input={"id": 3}).frame.input_id == 3
            assert gateway.metric("worldserve_gateway_sockets") == 1
        assert "worldserve_sessions" not in fetch(f"{gateway.url}metrics")[1]


@pytest.mark.slow
def test_a_gateway_passes_over_replicas_that_are_dead_or_full(server):
    with serve_stand_in("--max-sessions", 1) as full, Client(full.address) as client:
        _taken = client.open()
        servers = f"127.0.0.1:{free_port()},{full.address},{server.address}"
        with (
            Process([*WORLDSERVE, "gateway", "--port", 0, "--server", servers]) as gateway,
            ExitStack() as streams,
        ):
            for seed in range(4):
                assert fetch(f"{gateway.url}readyz")[0] == 200
                stream = streams.enter_context(RawSocket(gateway))
                stream.send(open={"start": {"seed": seed}})
                stream.send(input={"id": 7})  # before any replica has answered
                assert (stream.receive().opened.seed, stream.receive().frame.input_id) == (seed, 7)
            refusal = streams.enter_context(RawSocket(gateway)).open().failed
            assert (refusal.code, refusal.attempts) == ("RESOURCE_EXHAUSTED", 3)


@pytest.mark.slow
def test_a_gateway_gives_up_on_a_replica_that_never_answers():
    with (
        socket.create_server(("127.0.0.1", 0)) as mute,
        socket.create_server(("127.0.0.1", 0)) as deaf,
    ):
        servers = ",".join(f"127.0.0.1:{each.getsockname()[1]}" for each in (mute, deaf))
        command = [*WORLDSERVE, "gateway", "--port", 0, "--server", servers]
        with Process(command) as gateway, RawSocket(gateway) as stream:
            stream.send(open={})
            answer = stream.socket.recv(30)  # gRPC's own patience would take 40 s
            assert pb.PlayResponse.FromString(answer).failed.attempts == 2


def test_every_address_of_a_name_gets_its_turn_and_so_does_a_new_one(monkeypatch):
    hosts, look_up = ["127.0.0.2", "127.0.0.3"], socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda _, *rest: [look_up(host, *rest)[0] for host in hosts]
    )
    replicas = Replicas("replicas.test:50051", tls=False)

    def firsts():
        return sorted(asyncio.run(replicas.attempts())[0] for _ in hosts)

    assert firsts() == [(f"{host}:50051", "replicas.test:50051") for host in hosts]
    hosts.append("127.0.0.4")
    assert [replica.target for replica in firsts()] == [f"{host}:50051" for host in hosts]


def test_a_server_that_is_no_address_is_refused():
    assert "write HOST:PORT" in run("gateway", "--port", 0, "--server", "localhost").stderr


def test_a_gateway_without_its_server_says_so():
    command = [*WORLDSERVE, "gateway", "--port", 0, "--server", f"127.0.0.1:{free_port()}"]
    with Process(command) as gateway, RawSocket(gateway) as stream:
        assert [fetch(gateway.url + path)[0] for path in ("healthz", "readyz")] == [200, 503]
        assert stream.open().failed.message == "the gateway cannot reach the server"


def test_a_text_message_gets_one_clear_error(server):
    with RawSocket(server) as stream:
        stream.send_bytes('{"open": {}}')
        assert "binary, not text" in stream.receive().failed.message
        assert stream.receive() is None


def test_metrics_count_what_happened(server, client):
    names = [f"worldserve_{part}_seconds_count" for part in ("queue", "model", "encode")]
    before = [server.metric(name) for name in names]
    with client.open() as world:
        world.step()
        world.step()
        assert server.metric("worldserve_sessions", state="lockstep") == 1
    assert [server.metric(name) for name in names] == [count + 2 for count in before]
    assert server.metric("worldserve_slots") == server.metric("worldserve_realtime_capacity") == 4


@pytest.mark.parametrize(
    ("origin", "host", "settings", "allowed"),
    [
        ("http://localhost:9000", "localhost:9000", {}, True),
        ("http://rebound.example:8000", "rebound.example:8000", {}, False),
        ("https://play.example", "play.example", {"local_only": False}, True),
        ("https://other.example", "play.example", {"local_only": False}, False),
        (
            "https://other.example",
            "localhost",
            {"allowed_origins": ("https://other.example",)},
            True,
        ),
    ],
)
def test_origins(origin, host, settings, allowed):
    headers = Headers({"origin": origin, "host": host})
    assert origin_is_allowed(headers, GatewaySettings("", **settings)) == allowed


def test_the_gateway_and_the_command_line_load_no_torch():
    code = "import sys, worldserve.cli, worldserve.gateway.process; exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_writing_into_a_streams_end_never_hides_why_it_ended(server):
    for _ in range(30):
        with RawSocket(server) as stream:
            stream.open()
            stream.send(input={"prompt": "nan"})
            for _ in range(100):
                stream.send(credit=1)
            assert stream.ending().code == "DATA_LOSS"
