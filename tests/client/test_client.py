import asyncio
import gc

import numpy as np
import pytest

from tests.processes import free_port, serve_stand_in, wait_until
from tests.stand_in import told
from tests.wire import Cable, port_of
from worldserve_client import (
    AsyncClient,
    Client,
    ConnectionLostError,
    InvalidRequestError,
    ServerFullError,
    WorldGoneError,
    WorldTimeoutError,
)


@pytest.mark.slow
def test_the_public_example(mini):
    with Client(mini.address) as client, client.open(seed=7, codec="png") as world:
        frame = world.step(keys=["flap"])
        assert (frame.image.shape, frame.image.dtype) == ((128, 128, 3), np.uint8)
        assert (frame.index, frame.ended) == (1, False)
        twin = world.fork()
        blob = world.save()
        later = client.open(restore=blob, codec="png")
        assert len(blob) < 1e6
        for number in range(50):
            keys = ["flap"] * (number % 18 == 17)
            original = world.step(keys).image
            assert np.array_equal(twin.step(keys).image, original)
            assert np.abs(later.step(keys).image.astype(int) - original).mean() < 1
    assert mini.playing() == 0


@pytest.mark.parametrize(("codec", "error"), [("png", 0), ("jpeg", 4), ("webp", 6)])
def test_every_codec_gives_the_same_picture(mini, codec, error):
    with Client(mini.address) as client:
        exact, coded = (client.open(seed=1, codec=each).step().image for each in ("raw", codec))
    assert np.abs(exact.astype(int) - coded).mean() <= error


def test_a_world_starts_from_the_clients_own_frames(mini):
    with Client(mini.address) as client:
        world = client.open(seed=1, codec="raw")
        frames = [world.step().image for _ in range(12)]
        copy = client.open(images=frames[-3:], codec="raw")
        assert np.array_equal(copy.frame.image, frames[-1])
        assert np.abs(copy.step().image.astype(int) - world.step().image).mean() < 1


def test_a_control_that_the_world_lacks_is_refused_and_it_goes_on(mini):
    with Client(mini.address) as client, client.open() as world:
        for cause, controls in {
            "'jump'": {"keys": ["jump"]},
            "mouse": {"mouse": (1, 0)},
            "prompt": {"prompt": ""},
        }.items():
            with pytest.raises(InvalidRequestError, match=cause):
                world.step(**controls)
        assert world.step("flap").index == 1


@pytest.mark.slow
def test_real_time_taps_holds_pauses_and_restarts(client):
    world = client.open(realtime=True, codec="raw")
    world.send(["left"])
    tap = world.tap("jump")
    seen = []
    while len(seen) < 20 or world.frame.input_id < tap:
        seen.append(told(world.receive().image)["keys"])
    assert seen.count(["jump", "left"]) == 1
    for seed in range(4):  # each restart throws away frames, but must not lose their credit
        assert (world.restart(seed=seed).index, world.seed) == (0, seed)
        assert [world.receive().index for _ in range(3)] == [1, 2, 3]


@pytest.mark.slow
def test_a_wait_that_times_out_leaves_the_world_usable(server):
    with Client(server.address, timeout=1) as client, client.open(realtime=True) as world:
        world.pause()
        with pytest.raises(WorldTimeoutError):
            for _ in world:
                pass
        world.pause(False)
        assert world.frame.index + 1 == world.receive().index


def test_misuse_is_named(client):
    with pytest.raises(ValueError, match="gif"):
        client.open(codec="gif")
    with pytest.raises(TypeError, match="sead"):
        client.open(sead=1)
    with client.open() as world, pytest.raises(ValueError, match="use step"):
        world.receive()
    with pytest.raises(WorldGoneError, match="closed"):
        world.step()


def test_no_server():
    with Client(f"127.0.0.1:{free_port()}") as client, pytest.raises(ConnectionLostError):
        client.open()


def test_a_full_server(client):
    worlds = [client.open() for _ in range(4)]
    for attempt in (client.open, worlds[0].fork):
        with pytest.raises(ServerFullError):
            attempt()
    assert worlds[0].step().index == 1


def test_a_world_that_is_dropped_without_closing_is_cancelled(client, server):
    client.open().step()
    gc.collect()
    wait_until(lambda: server.playing() == 0)


@pytest.mark.parametrize("lost", ["carries_up", "carries_down"])
def test_an_input_applies_exactly_once_across_a_dropped_connection(server, lost):
    with Cable(port_of(server.address)) as cable, Client(cable.address) as client:
        world, untroubled = (
            client.open(seed=1, codec="raw"),
            server.metric("worldserve_frames_total"),
        )
        setattr(cable, lost, False)
        world.send(["jump"])
        if lost == "carries_down":
            wait_until(lambda: server.metric("worldserve_frames_total") > untroubled)
        cable.cut()
        frame = world.receive()
        assert (frame.index, told(frame.image)["keys"]) == (1, ["jump"])
        assert world.step().index == 2


@pytest.mark.slow
def test_real_time_resumes_with_its_keys_held(server):
    with Cable(port_of(server.address)) as cable, Client(cable.address) as client:
        world = client.open(seed=8, realtime=True, codec="raw")
        before = world.step(["left"]).index
        cable.cut()
        frames = [world.receive() for _ in range(25)]
    indices = [before] + [frame.index for frame in frames]
    assert indices == sorted(set(indices))
    assert told(frames[-1].image).items() >= {"seed": 8, "keys": ["left"]}.items()


@pytest.mark.slow
def test_asyncio(server):
    async def main():
        async with AsyncClient(server.address) as client:
            assert (await client.describe()).world.takes_mouse
            world, live = await asyncio.gather(
                client.open(seed=2, codec="png"), client.open(realtime=True)
            )
            twin = await world.fork()
            frames = await asyncio.gather(world.step(["jump"]), twin.step(["jump"]))
            assert frames[0].data == frames[1].data
            async for frame in live:
                if frame.index == 12:
                    break
            with pytest.raises(InvalidRequestError):
                await client.open(restore=b"junk")
            del twin
            gc.collect()
            await asyncio.to_thread(wait_until, lambda: server.playing() == 2)

    asyncio.run(main())


def test_frames_lost_from_a_pipeline_are_owned_up_to(server):
    with Cable(port_of(server.address)) as cable, Client(cable.address) as client:
        world, before = client.open(), server.metric("worldserve_frames_total")
        cable.carries_down = False
        for _ in range(3):
            world.send()
        wait_until(lambda: server.metric("worldserve_frames_total") == before + 3)
        cable.cut()
        with pytest.raises(ConnectionLostError, match="2 frames"):
            world.receive()
        assert (world.receive().index, world.step().index) == (3, 4)


@pytest.mark.slow
def test_asyncio_resumes_whenever_the_cut_comes_and_after_a_cancelled_wait(server):
    async def main(cable):
        async with AsyncClient(cable.address) as client, await client.open() as world:
            for index in range(1, 13):
                cable.cut()
                assert (await world.step()).index == index
            cable.target = free_port()
            cable.cut()
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(world.step(), 0.3)
            cable.target = port_of(server.address)
            assert (await world.step()).index == 14

    with Cable(port_of(server.address)) as cable:
        asyncio.run(main(cable))


@pytest.mark.slow
def test_a_step_of_several_frames():
    with serve_stand_in(frames_per_step=3) as server, Client(server.address) as client:
        world = client.open()
        assert [world.step().index, world.step().index] == [3, 6]
        live = client.open(realtime=True)
        assert [live.receive().index for _ in range(12)] == list(range(1, 13))
