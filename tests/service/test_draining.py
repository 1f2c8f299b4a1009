"""A stopping server or gateway waits for its saves to cross a slow line."""

import json
import os
import signal
import threading
from contextlib import contextmanager

import pytest

from tests.processes import WORLDSERVE, Process, gateway_pid, serve_stand_in
from tests.wire import Cable, RawGrpc, RawSocket, port_of
from worldserve_client.v1 import world_pb2 as pb

pytestmark = pytest.mark.slow

SAVE_BYTES, MEGABITS = 738_000, 2


def assert_saved_over_a_slow_line(transport, target, stopping, number):
    address = target.address if transport is RawGrpc else target.url
    with Cable(port_of(address), MEGABITS) as cable:
        cable.url = f"http://{cable.address}/"
        with transport(cable) as stream, keep_sending(stream):
            stopping.process.send_signal(number)
            saved = stream.receive().saved
            assert saved.draining
            assert json.loads(saved.blob[:-SAVE_BYTES])["seed"] == 5
            assert stream.ending().code == "UNAVAILABLE"
        assert stopping.process.wait(60) == 0


@contextmanager
def keep_sending(stream):
    """As a player does. Bytes that reach a closed socket make the kernel drop what it holds."""
    stream.open(start={"seed": 5}, mode=pb.MODE_REALTIME)
    done = threading.Event()

    def send():
        while not done.wait(0.1):
            stream.send(input={})

    threading.Thread(target=send).start()
    try:
        yield
    finally:
        done.set()


@pytest.mark.parametrize(
    ("transport", "number"), [(RawGrpc, signal.SIGTERM), (RawSocket, signal.SIGHUP)]
)
def test_a_server_waits_for_its_saves_to_arrive(transport, number):
    with serve_stand_in(save_bytes=SAVE_BYTES) as server:
        os.kill(gateway_pid(server), number)  # as when a whole group is signalled
        assert_saved_over_a_slow_line(transport, server, server, number)


def test_so_does_a_gateway():
    with (
        serve_stand_in(save_bytes=SAVE_BYTES) as server,
        Process([*WORLDSERVE, "gateway", "--port", 0, "--server", server.address]) as gateway,
    ):
        assert_saved_over_a_slow_line(RawSocket, gateway, gateway, signal.SIGHUP)


def test_a_stream_that_never_opened_is_told_to_go_elsewhere():
    with serve_stand_in() as server, RawGrpc(server) as mute, RawGrpc(server) as player:
        player.open()
        server.process.terminate()
        assert mute.ending().message == "the server is shutting down"


def test_a_client_that_has_gone_silent_holds_it_only_for_its_grace():
    with (
        serve_stand_in("--grace-seconds", 1) as server,
        Cable(port_of(server.address)) as direct,
        Cable(port_of(server.url)) as relayed,
    ):
        direct.url = f"http://{relayed.address}/"
        with RawGrpc(direct) as one, RawSocket(direct) as two:
            assert one.open().HasField("opened")
            assert two.open().HasField("opened")
            direct.carries_down = relayed.carries_down = False
            server.process.terminate()
            assert server.process.wait(60) == 0
