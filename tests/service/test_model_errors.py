"""An exception in a slot model's own code, over the wire."""

import pytest

from tests.processes import serve_stand_in, wait_until
from tests.wire import RawGrpc, content


@pytest.fixture(scope="module")
def server():
    with serve_stand_in(fixed=0.02) as server:
        yield server


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"restart": {"prompt": "bug"}}, "a bug in open"),
        ({"fork": {}}, "a bug in fork"),
        ({"save": {}}, "a bug in save"),
    ],
)
def test_it_refuses_that_request_by_its_id_and_the_session_goes_on(server, request_, cause):
    with RawGrpc(server) as stream:
        stream.open(start={"prompt": "no copies"})
        refusal = stream.ask(id=41, **request_).rejected
        assert (refusal.code, refusal.request_id, refusal.retry_ms) == ("UNKNOWN", 41, 0)
        assert cause in refusal.message
        assert any("Traceback" in line and cause in line for line in server.log.splitlines())
        assert content(stream.ask(input={}).frame)["index"] == 1
        assert server.metric("worldserve_sessions", state="parked") == 0


@pytest.mark.parametrize(
    "request_",
    [{"input": {"keys": ["nothing"]}}, {"input": {"prompt": "forbidden"}}, {"open": {}}, {}],
)
@pytest.mark.parametrize("mode", ["MODE_LOCKSTEP", "MODE_REALTIME"])
def test_every_other_rejection_quotes_its_id_too(server, request_, mode):
    with RawGrpc(server) as stream:
        stream.open(mode=mode)
        assert stream.ask(id=7, **request_).rejected.request_id == 7


def test_a_failed_step_ends_its_session_and_a_failed_backup_does_not(server):
    with RawGrpc(server) as culprit, RawGrpc(server) as other:
        culprit.open()
        other.open(start={"prompt": "no copies"}, mode="MODE_REALTIME", backups=True)
        assert culprit.ask(input={"prompt": "bug"}).failed.code == "UNKNOWN"
        other.send(credit=20)
        assert [other.receive().frame.index for _ in range(20)] == list(range(1, 21))
    wait_until(lambda: server.metric("worldserve_sessions") == 0)
