"""A call that is interrupted, cancelled or timed out leaves later calls right."""

import asyncio
import itertools
import signal
import sys
import threading
from contextlib import closing, suppress

import grpc
import numpy as np
import pytest

from tests.client.scripted import awaits, breaks, draws, ends, opens
from tests.processes import wait_until
from tests.stand_in import told
from worldserve_client import AsyncClient, Client, WorldError, WorldTimeoutError, rpc
from worldserve_client.gym import WorldEnv, WorldVectorEnv

# An interrupt can come between making a coroutine and starting it, which loses nothing.
pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


def interrupt_everywhere(call):
    """Runs it again and again, with Ctrl-C at the client's first line, its second, and so on."""
    for line in itertools.count():
        lines = itertools.count()

        def trace(frame, event, _, line=line, lines=lines):
            if "worldserve_client" not in frame.f_code.co_filename:
                return None
            if event == "line" and next(lines) == line:
                signal.raise_signal(signal.SIGINT)
            return trace

        before, was_interrupted = sys.gettrace(), False
        try:
            sys.settrace(trace)
            call()
        except KeyboardInterrupt:
            was_interrupted = True
        finally:
            sys.settrace(before)
        assert was_interrupted == (next(lines) > line), "an interrupt was swallowed"
        if not was_interrupted:
            return
        yield


@pytest.mark.parametrize("name", ["step", "restart", "save", "refused step"])
@pytest.mark.slow
def test_ctrl_c_at_any_line_of_a_blocking_call(client, name):
    world = client.open(seed=1, codec="raw")

    def refused_step():
        with suppress(WorldError):
            world.step(["no such key"])

    call = {"step": lambda: world.step(["jump"]), "refused step": refused_step}.get(name)
    index, count = 0, 0
    for _ in interrupt_everywhere(call or getattr(world, name)):
        frame = world.step(["left"])
        assert told(frame.image)["keys"] == ["left"]
        assert frame.index in {"step": (index + 1, index + 2), "restart": (index + 1, 1)}.get(
            name, (index + 1,)
        )
        assert f'"index": {frame.index},'.encode() in world.save()
        index, count = frame.index, count + 1
    assert count > 30


@pytest.mark.parametrize("name", ["step", "reset"])
@pytest.mark.slow
def test_ctrl_c_at_any_line_of_an_environment(server, name):
    with WorldEnv(server.address) as env:
        call = env.reset if name == "reset" else lambda: env.step(1)
        seen = [told(env.step(2)[0])["keys"] for _ in interrupt_everywhere(call)]
    assert len(seen) > 30
    assert seen == [["left"]] * len(seen)


@pytest.mark.slow
def test_ctrl_c_at_any_line_of_a_vector_step(server):
    with closing(WorldVectorEnv(2, server.address)) as envs:
        seen = [
            [told(image)["keys"] for image in envs.step(np.array([2, 0]))[0]]
            for _ in interrupt_everywhere(lambda: envs.step(np.array([1, 1])))
        ]
    assert len(seen) > 60
    assert seen == [[["left"], []]] * len(seen)


def test_ctrl_c_ends_a_wait_at_once(server, client, tmp_path):
    world, slow, handler = client.open(codec="raw"), f"after {tmp_path / 'go'}", signal.getsignal(2)

    def press():
        wait_until(lambda: slow in server.log)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=press).start()
    with pytest.raises(KeyboardInterrupt):
        world.step(prompt=slow)
    assert (world.frame.index, signal.getsignal(2)) == (0, handler)
    (tmp_path / "go").touch()
    assert world.step().index == 2


@pytest.mark.slow
def test_a_step_that_timed_out_is_there_until_the_next_input(server, tmp_path):
    with Client(server.address, timeout=1) as client, client.open(codec="raw") as world:
        for index, is_followed in ((1, False), (3, True)):
            gate = tmp_path / str(index)
            with pytest.raises(WorldTimeoutError):
                world.step(prompt=f"after {gate}")
            gate.touch()
            if is_followed:
                world.send()
            assert [frame.index for frame in world.receive_step()] == [index]


@pytest.mark.parametrize(
    ("name", "arguments", "index"),
    [
        ("step", {}, 3),
        ("step", {"keys": ["no such key"]}, 2),
        ("restart", {}, 1),
        ("restart", {"restore": b"junk"}, 2),
        ("restart", {"view": "no such view"}, 2),
        ("save", {}, 2),
        ("fork", {}, 2),
    ],
)
@pytest.mark.slow
def test_a_cancelled_call_answers_no_later_one(server, name, arguments, index):
    async def main():
        async with AsyncClient(server.address) as client, await client.open(codec="raw") as world:
            _others = [await client.open() for _ in range(2)]  # which leaves one slot for forks
            await world.step()
            task = asyncio.create_task(getattr(world, name)(**arguments))
            await asyncio.sleep(0)  # it has sent its request
            assert task.cancel()
            await asyncio.wait([task])
            frame = await world.step(["left"])
            assert (frame.index, told(frame.image)["keys"]) == (index, ["left"])
            assert f'"index": {index},'.encode() in await world.save()
            async with await world.fork() as twin:
                assert twin.frame.index == index

    asyncio.run(main())


@pytest.mark.slow
def test_a_wait_that_times_out_within_a_step_loses_none_of_its_frames(scripted):
    first, last = draws(1, input_id=1, remaining=1), draws(2, input_id=1)
    token, _ = scripted.follow([[opens("a"), awaits("input"), first, awaits("pause"), last]])
    with Client(scripted.address, token=token, timeout=1) as client, client.open() as world:
        world.send()
        with pytest.raises(WorldTimeoutError):
            world.receive_step()
        world.pause()
        assert [frame.index for frame in world.receive_step()] == [1, 2]


def test_a_resume_that_ran_out_of_time_is_tried_again_by_the_next_call(scripted):
    streams = [[opens("a"), breaks()], [ends("UNAVAILABLE")]]
    token, _ = scripted.follow(streams)
    with Client(scripted.address, token=token, resume_seconds=0.05) as client:
        world = client.open()
        with pytest.raises(WorldError, match="scripted"):
            world.step()
        streams[1] = [opens("b"), awaits("input"), draws(1, input_id=1), draws(2, input_id=2)]
        assert world.step().index == 2


def test_an_exception_that_grpc_catches_is_not_taken_for_a_lost_connection():
    calls = []

    async def play(requests, context):
        calls.append(context)
        raise TypeError("a bug in the server")

    async def main():
        handlers = {"Play": grpc.stream_stream_rpc_method_handler(play)}
        server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler(rpc.SERVICE, handlers)]
        )
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        try:
            async with AsyncClient(f"127.0.0.1:{port}") as client:
                with pytest.raises(WorldError, match="a bug in the server") as failure:
                    await client.open()
        finally:
            await server.stop(0)
        return failure.value.code

    assert (asyncio.run(main()), len(calls)) == ("UNKNOWN", 1)
