"""Starting, draining, reaping and failing, each with a server process of its own."""

import json
import os
import signal

import pytest

from tests import stand_in
from tests.processes import (
    TINY,
    Process,
    fetch,
    free_port,
    gateway_pid,
    is_listening,
    run,
    serve_stand_in,
    wait_until,
)
from tests.stand_in import told
from tests.wire import Cable, RawGrpc, RawSocket, port_of
from worldserve_client import Client, ConnectionLostError, ServerFullError
from worldserve_client.v1 import world_pb2 as pb

pytestmark = pytest.mark.slow


def test_it_is_alive_but_not_ready_until_warm_up_ends():
    port, grpc_port = free_port(), free_port()
    env = {
        "STAND_IN": '{"loading_seconds": 600}',
        "WORLDSERVE_PORT": str(port),
        "WORLDSERVE_GRPC_PORT": str(grpc_port),
    }
    server = Process([*stand_in.PROGRAM, "serve"], env)
    try:
        wait_until(lambda: is_listening(port) and is_listening(grpc_port))
        assert fetch(f"http://127.0.0.1:{port}/healthz")[0] == 200
        assert fetch(f"http://127.0.0.1:{port}/readyz")[0] == 503
        with (
            Client(f"127.0.0.1:{grpc_port}") as client,
            pytest.raises(ConnectionLostError, match="loading"),
        ):
            client.open()
    finally:
        server.__exit__()
    assert server.process.returncode == 0


@pytest.mark.parametrize("flag", ["--port", "--grpc-port"])
def test_a_port_in_use(server, flag):
    port = port_of(server.url if flag == "--port" else server.address)
    result = run("serve", *TINY, "--port", 0, "--grpc-port", 0, flag, port)
    assert (result.returncode, result.stderr) == (
        1,
        f"worldserve: port {port} is in use: choose another with {flag}\n",
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["/no/such/world"], "there is no folder /no/such/world"),
        (["--device", "cuda:99"], "cuda:99 was asked for"),
    ],
)
def test_what_cannot_be_served_gets_one_clear_error(arguments, cause):
    result = run("serve", "--port", 0, "--grpc-port", 0, *arguments)
    assert result.returncode == 1
    assert cause in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


def test_a_drain_hands_every_client_a_save_and_exits():
    with serve_stand_in() as server, RawGrpc(server) as direct, RawSocket(server) as relayed:
        direct.open(start={"seed": 1})
        relayed.open(start={"seed": 2}, mode=pb.MODE_REALTIME)
        os.kill(gateway_pid(server), signal.SIGTERM)  # as when a whole group is signalled
        server.process.terminate()
        for seed, stream in ((1, direct), (2, relayed)):
            saved = stream.receive().saved
            assert saved.draining
            assert json.loads(saved.blob)["seed"] == seed
            assert stream.receive().failed.code == "UNAVAILABLE"
        assert server.process.wait(30) == 0
        assert not is_listening(port_of(server.url))


def test_a_client_moves_by_its_save_to_the_next_server_and_loses_no_frame(server):
    with (
        serve_stand_in() as old,
        Cable(port_of(old.address)) as cable,
        Client(cable.address) as client,
    ):
        live, stepped = (
            client.open(seed=3, realtime=True, codec="raw"),
            client.open(seed=4, codec="raw"),
        )
        indices = [live.receive().index for _ in range(5)]
        stepped.step()
        cable.target = port_of(server.address)
        old.process.terminate()
        old.process.wait(30)
        indices += [live.receive().index for _ in range(25)]
        assert indices == list(range(1, 31))
        assert told(stepped.step().image).items() >= {"seed": 4, "index": 2}.items()
        assert server.playing() == 2


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("device error", "illegal memory access"), ("hang", "hung"), ("exit", "SystemExit")],
)
def test_a_fault_ends_every_stream_and_the_process(fault, cause):
    with (
        serve_stand_in(impatient=True) as server,
        RawGrpc(server) as culprit,
        RawSocket(server) as other,
    ):
        culprit.open()
        other.open()
        culprit.send(input={"prompt": fault})
        for stream in (culprit, other):
            ending = stream.ending()
            assert ending.code == "INTERNAL"
            assert cause in ending.message
        assert server.process.wait(30) == 1
        assert cause in server.log.splitlines()[-1]


def test_the_server_and_its_gateway_never_outlive_each_other():
    with serve_stand_in() as server:
        os.kill(gateway_pid(server), signal.SIGKILL)
        assert server.process.wait(30) == 1
    with serve_stand_in() as server:
        server.process.kill()
        wait_until(lambda: not is_listening(port_of(server.url)))


def test_silent_clients_and_parked_worlds_are_reaped():
    with serve_stand_in("--idle-seconds", 0.5, impatient=True) as server:
        with RawGrpc(server) as mute, RawSocket(server) as idle, RawGrpc(server) as deaf:
            idle.open(resumable=True)
            deaf.open()
            for _ in range(2_000):  # 100 MB of frames that it never reads
                deaf.send(input={})
            assert "no `open`" in mute.ending().message
            assert idle.ending().code == "DEADLINE_EXCEEDED"
            wait_until(lambda: server.metric("worldserve_sessions") == 0)
        assert server.metric("worldserve_frames_total") < 500
        assert server.metric("worldserve_endings_total", reason="idle") == 2
        assert "Traceback" not in server.log


def test_a_peer_that_vanishes_without_a_word_is_reaped(server):
    with Cable(port_of(server.address)) as direct, Cable(port_of(server.url)) as relayed:
        direct.url = f"http://{relayed.address}/"
        with RawGrpc(direct) as one, RawSocket(direct) as two:
            assert one.open().HasField("opened")
            assert two.open().HasField("opened")
            for cable in (direct, relayed):
                cable.carries_up = cable.carries_down = False
            wait_until(lambda: server.playing() == 0, 60)


def test_capacity_comes_from_the_measured_step_time():
    with serve_stand_in(each=0.2, max_batch=1) as server, Client(server.address) as client:
        assert (client.describe().slots, client.describe().realtime_capacity) == (64, 1)
        admitted = client.open(realtime=True)
        with pytest.raises(ServerFullError) as refusal:
            client.open(realtime=True)
        assert refusal.value.retry_seconds == 2
        assert client.open().step().index == 1  # lockstep still gets in
        assert admitted.receive().index == 1
