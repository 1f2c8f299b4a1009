"""What one client's request may cost the others, and how a bug in handling it ends."""

import asyncio
import sys
import threading
from pathlib import Path

import pytest

from tests.processes import serve, wait_until
from tests.service.test_start_images import with_its_resolution_as_text
from tests.stand_in import StandIn
from tests.wire import RawGrpc, RawSocket
from worldserve.service import preparing
from worldserve_client import rpc
from worldserve_client.v1 import world_pb2 as pb

WITH_BUGS = """
import runpy
from worldserve.service import messages

def failing(function, is_cause):
    return lambda message, *rest: 1 + "1" if is_cause(message) else function(message, *rest)

messages.check_start = failing(messages.check_start, lambda start: start.seed == 13)
messages.read_action = failing(messages.read_action, lambda input: input.id == 13)
runpy.run_module("tests.stand_in", run_name="__main__")
"""


def test_a_photo_with_odd_metadata_restarts_a_world(client):
    with client.open() as world:
        assert world.restart(images=[with_its_resolution_as_text()]).index == 0
        assert world.step().index == 1


def test_a_start_without_images_does_not_wait_for_the_decoder():
    async def start():
        return await asyncio.wait_for(preparing.prepare_start(StandIn(), pb.Start(seed=5)), 60)

    preparing._DECODER.submit((decoded := threading.Event()).wait)
    try:
        assert asyncio.run(start()).seed == 5
    finally:
        decoded.set()


@pytest.mark.slow
def test_refused_opens_leave_no_memory_behind(server):
    def resident_megabytes():
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(status.partition("VmRSS:")[2].split()[0]) >> 10

    before, junk = resident_megabytes(), bytes(rpc.MAX_REQUEST_BYTES - 100)
    for _ in range(20):
        with RawGrpc(server) as stream:
            assert stream.open(start={"images": [junk]}).failed.code == "INVALID_ARGUMENT"
    wait_until(lambda: resident_megabytes() < before + 200)


@pytest.mark.slow
def test_a_bug_ends_one_stream_with_a_status_that_nobody_retries():
    program = [sys.executable, "-c", WITH_BUGS]
    with serve("--device", "cpu", program=program, cwd=Path(__file__).parents[2]) as server:
        for transport in (RawGrpc, RawSocket):
            with transport(server) as opening, transport(server) as playing:
                playing.open(resumable=True)
                for answer in (opening.open(start={"seed": 13}), playing.ask(input={"id": 13})):
                    assert (answer.failed.code, answer.failed.retry_ms) == ("UNKNOWN", 0)
                    assert "unexpected TypeError" in answer.failed.message
        assert server.metric("worldserve_endings_total", reason="unexpected") == 2
        assert server.metric("worldserve_sessions") == 0
        assert "Traceback" in server.log
