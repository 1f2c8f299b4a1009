"""The contract, on both transports of a real server."""

import math

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.processes import wait_until
from tests.stand_in import told
from tests.wire import RawGrpc, RawSocket, content
from worldserve.model.saves import MAX_SAVE_BYTES
from worldserve.service import limits
from worldserve_client import rpc
from worldserve_client.v1 import world_pb2 as pb


@pytest.fixture(params=[RawGrpc, RawSocket])
def connect(request, server):
    streams = []

    def connect():
        streams.append(request.param(server))
        return streams[-1]

    yield connect
    for stream in streams:
        stream.drop()


@pytest.fixture
def bystander(client):
    """Its world must come through whatever the test's other clients do."""
    with client.open(seed=99, codec="raw") as world:
        yield
        assert told(world.step().image).items() >= {"seed": 99, "index": 1}.items()


def test_health_and_reflection(server):
    with grpc.insecure_channel(server.address) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=rpc.SERVICE)
        )
        assert reply.status == health_pb2.HealthCheckResponse.SERVING
        database = ProtoReflectionDescriptorDatabase(channel)
        assert rpc.SERVICE in database.get_services()
        methods = database.FindFileContainingSymbol(rpc.SERVICE).service[0].method
        assert "Play" in [method.name for method in methods]


@pytest.mark.slow
def test_lockstep_applies_each_input_to_its_own_frame(connect):
    stream = connect()
    opened = stream.open(start={"seed": 7}).opened
    assert (opened.seed, opened.frame.index, opened.world.keys[1].name) == (7, 0, "left")
    inputs = [["jump"], [], ["jump", "left"]] * 20  # more than the server reads ahead
    for number, keys in enumerate(inputs, 1):
        stream.send(input={"id": number, "keys": keys})
    stream.send(close={})
    for number, keys in enumerate(inputs, 1):
        frame = stream.receive().frame
        assert (frame.index, frame.input_id, content(frame)["keys"]) == (number, number, keys)
    assert stream.receive() is None


@pytest.mark.slow
def test_real_time_keeps_a_tap_and_a_held_key_and_honours_credit(connect):
    stream = connect()
    stream.open(mode=pb.MODE_REALTIME)
    stream.send(input={"id": 1, "keys": ["jump", "left"], "mouse_x": 1})
    stream.send(input={"id": 2, "keys": ["left"], "mouse_x": 2})
    first, second = stream.ask(credit=2).frame, stream.receive().frame
    assert (first.input_id, content(first)["keys"], content(first)["mouse"]) == (
        2,
        ["jump", "left"],
        [3, 0],
    )
    assert (content(second)["keys"], content(second)["mouse"]) == (["left"], [0, 0])
    assert second.tick > first.tick
    assert stream.ask(save={}).HasField("saved")  # and not a third frame


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"input": {"keys": ["fly\n<b>"]}}, "unknown key 'fly\\n<b>'"),
        ({"input": {"mouse_x": math.nan}}, "not finite"),
        ({"input": {"prompt": "x" * 4001}}, "4000 characters"),
        ({"restart": {"save": b"junk"}}, "not a save"),
        ({"restart": {"images": [b"junk"]}}, "not a JPEG"),
        ({"restart": {"save": b"x" * (MAX_SAVE_BYTES + 1)}}, "oversized"),
        ({"open": {}}, "already open"),
        ({}, "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
def test_a_refused_request_names_its_cause_and_the_session_goes_on(
    connect, bystander, request_, cause
):
    stream = connect()
    stream.open(start={"seed": 5})
    rejected = stream.ask(**request_).rejected
    assert rejected.code == "INVALID_ARGUMENT"
    assert cause in rejected.message
    assert content(stream.ask(input={}).frame).items() >= {"seed": 5, "index": 1}.items()


@pytest.mark.parametrize(
    ("data", "code", "cause"),
    [
        (b"\xff\xff\xff", "INVALID_ARGUMENT", "malformed message"),
        (pb.PlayRequest(input={}), "INVALID_ARGUMENT", "must be `open`"),
        (pb.PlayRequest(open={"codec": 77}), "INVALID_ARGUMENT", "unknown codec 77"),
        (pb.PlayRequest(open={"mode": 9}), "INVALID_ARGUMENT", "unknown mode 9"),
        (pb.PlayRequest(open={"quality": 101}), "INVALID_ARGUMENT", "quality"),
        (pb.PlayRequest(open={"world_token": "guess"}), "NOT_FOUND", "not here"),
        (pb.PlayRequest(input={"keys": ["a"] * 20_000}), "INVALID_ARGUMENT", "32768 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
def test_a_bad_first_message_gets_one_clear_error(connect, bystander, data, code, cause):
    stream = connect()
    stream.send_bytes(data if isinstance(data, bytes) else data.SerializeToString())
    failed = stream.receive().failed
    assert failed.code == code
    assert cause in failed.message


@pytest.mark.slow
def test_an_oversized_message_is_refused(connect, bystander):
    stream = connect()
    stream.send_bytes(bytes(rpc.MAX_REQUEST_BYTES + 1))
    ending = stream.ending()
    if isinstance(stream, RawGrpc):
        assert ending.code == "RESOURCE_EXHAUSTED"
    else:
        assert stream.socket.close_code in (1009, 1006)


@pytest.mark.slow
def test_a_flood_of_inputs_ends_only_its_own_session(connect, bystander):
    stream = connect()
    stream.open(mode=pb.MODE_REALTIME)
    for _ in range(20 * limits.REQUEST_BURST):
        stream.send(input={})
    assert "requests a second" in stream.ending().message


def test_random_bytes_harm_nothing(server, bystander):
    @settings(max_examples=40)
    @given(st.sampled_from([RawGrpc, RawSocket]), st.lists(st.binary(max_size=12), max_size=4))
    def run(transport, messages):
        with transport(server) as stream:
            stream.open()
            for data in messages:
                stream.send_bytes(data)
            stream.send(close={})
            ending = stream.ending()
            assert not ending or ending.code == "INVALID_ARGUMENT"

    run()


@pytest.mark.slow
def test_a_full_server_refuses_with_a_hint_and_a_clean_close_frees_the_slot(connect):
    seated = [connect() for _ in range(4)]
    assert all(stream.open(resumable=True).HasField("opened") for stream in seated)
    refusal = connect().open().failed
    assert (refusal.code, refusal.retry_ms) == ("RESOURCE_EXHAUSTED", 2000)
    assert seated[0].ask(fork={}).rejected.code == "RESOURCE_EXHAUSTED"
    assert seated[0].ask(close={}) is None
    assert connect().open().HasField("opened")


@pytest.mark.slow
def test_a_dropped_world_resumes_exactly_and_can_be_taken_over(connect, server):
    first = connect()
    token = first.open(resumable=True).opened.world_token
    last = first.ask(input={"id": 4, "keys": ["left"]}).frame
    first.drop()
    wait_until(lambda: server.playing() == 0)
    second, third = connect(), connect()
    resumed = second.open(world_token=token, resumable=True).opened.frame
    assert (resumed.data, resumed.input_id) == (last.data, 4)
    third.open(world_token=token)
    assert second.ending().code == "ABORTED"
    assert third.ask(input={}).frame.index == 2
    assert token not in server.log


@pytest.mark.slow
def test_a_world_that_is_not_finite_ends_alone(connect, bystander):
    stream = connect()
    stream.open()
    assert stream.ask(input={"prompt": "nan"}).failed.code == "DATA_LOSS"


def test_a_half_close_is_answered_to_the_end(server):
    with RawGrpc(server) as stream:
        stream.send(open={})
        stream.send(input={"id": 1})
        stream.half_close()
        assert stream.receive().HasField("opened")
        assert stream.receive().frame.input_id == 1
        assert stream.receive() is None


@pytest.mark.slow
def test_a_stream_that_says_nothing_holds_no_slot(connect, server):
    for _ in range(6):
        connect()
    assert connect().open().HasField("opened")
    assert server.playing() == 1


@pytest.mark.slow
def test_a_reader_that_stalls_stops_only_its_own_world(connect, server, client):
    stalled = connect()
    stalled.open(mode=pb.MODE_REALTIME, credit=3)
    with client.open(realtime=True) as lively:
        while lively.receive().index < 20:
            pass
    assert [stalled.receive().frame.index for _ in range(3)] == [1, 2, 3]
    fresh = stalled.ask(credit=1).frame
    assert fresh.index == 4
    assert fresh.tick >= 19
