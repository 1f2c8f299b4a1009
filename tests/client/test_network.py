"""Video and flow control in the Python client, through a relay. Each wait is for a state."""

import asyncio
import itertools
import math
import time

import numpy as np
import pytest

from tests.client.scripted import awaits, says
from tests.footage import psnr, scrolling
from tests.network import Relay
from tests.processes import figures, serve_stand_in, wait_until
from tests.stand_in import frame_at
from tests.wire import port_of
from worldserve import Description
from worldserve.service.codecs import Encoder
from worldserve_client import AsyncClient, Client
from worldserve_client.v1 import world_pb2 as pb

pytestmark = pytest.mark.slow
FILM = scrolling()


@pytest.fixture(scope="module")
def cinema(tmp_path_factory):
    np.save(film := tmp_path_factory.mktemp("film") / "film.npy", FILM)
    with serve_stand_in("--max-sessions", 4, film=str(film)) as server:
        yield server
        assert "Traceback" not in server.log


def fidelity(frame):
    return psnr(frame.image, frame_at(FILM, frame.index))


def play_until(world, condition, least_fidelity=20):
    """No frame on the way is missing, or shows another's picture."""
    deadline, index = time.monotonic() + 60, world.frame.index
    for frame in world:
        assert frame.index == (index := index + 1) and fidelity(frame) > least_fidelity
        assert time.monotonic() < deadline
        if condition(frame):
            return frame
    raise AssertionError


def test_a_restart_a_fork_a_save_and_a_resume_each_begin_a_new_chain(cinema):
    with Relay(port_of(cinema.address)) as relay, Client(relay.address) as client:
        world = client.open(codec="video")
        frames = [world.frame, *(world.step() for _ in range(9))]
        for other in (world.fork(), client.open(codec="video", restore=world.save())):
            frames += [other.frame, other.step(), other.step()]
            other.close()
        relay.cut()
        frames += [world.step(), world.step()]
        for _ in range(5):  # their frames are on their way, and nobody reads them
            world.send()
        frames += [world.restart(), world.step()]
    assert [frame.index for frame in frames] == [*range(10), 9, 10, 11, 9, 10, 11, 10, 11, 0, 1]
    assert min(map(fidelity, frames)) > 35


def test_a_frame_that_cannot_be_decoded_is_not_shown_and_the_world_resumes(scripted):
    size = {"width": 128, "height": 128, "fps": 30}
    encode = Encoder(pb.Open(codec=pb.CODEC_VIDEO), Description(name="film", **size))

    def opens(index):
        frame = {"index": index, "data": encode(FILM[index], is_first=True)}
        world = size | {"frames_per_step": 1}
        return says(
            opened={"world": world, "video": encode.video, "world_token": "a", "frame": frame}
        )

    damaged = says(frame={"index": 1, "data": b"\xff" * 40})
    token, calls = scripted.follow([[opens(0), awaits("credit"), damaged], [opens(2)]])
    with Client(scripted.address, token=token) as client:
        frame = client.open(realtime=True, codec="video").receive()
    assert frame.index == 2 and fidelity(frame) > 35 and len(calls) == 2


@pytest.mark.parametrize(("codec", "kilobits"), [("video", 60), ("jpeg", 450)])
def test_a_thin_network_lowers_the_quality_until_it_recovers(cinema, codec, kilobits):
    conditions = {"round_trip": 0.04, "jitter": 0.01, "kilobits": kilobits}
    with Relay(port_of(cinema.address), **conditions) as relay, Client(relay.address) as client:
        world = client.open(realtime=True, codec=codec)
        play_until(world, lambda frame: frame.throttled == "quality" and fidelity(frame) < 34)
        assert cinema.metric("worldserve_throttled_frames_total", cost="quality")
        relay.conditions.kilobits = math.inf
        play_until(world, lambda frame: not frame.throttled and fidelity(frame) > 36)


def test_lossless_frames_on_a_thin_network_slow_the_world_and_say_so(cinema):
    starved = cinema.metric("worldserve_starved_ticks_total")
    with Relay(port_of(cinema.address), kilobits=1500) as relay, Client(relay.address) as client:
        world = client.open(realtime=True, codec="png")
        with np.errstate(divide="ignore"):
            play_until(world, lambda frame: frame.throttled == "speed", least_fidelity=99)
    assert cinema.metric("worldserve_starved_ticks_total") > starved


@pytest.mark.parametrize("adaptive", [True, False])
def test_the_credit_window_grows_with_the_round_trip(cinema, adaptive):
    def drawn():
        return cinema.metric("worldserve_usage_frames_total")

    with Client(cinema.address) as client:
        client.open().close()  # the metric appears with the first session
    wait_until(lambda: not cinema.playing())
    before = drawn()
    # Each way takes 12 frames, so only a larger window lets the server get over 8 ahead.
    with Relay(port_of(cinema.address), round_trip=0.8) as relay, Client(relay.address) as client:
        world = client.open(realtime=True, codec="video", adaptive=adaptive)

        def is_past_first_window(frame):
            return drawn() - before > frame.index + 8

        if adaptive:
            play_until(world, is_past_first_window)
        else:
            assert not any(map(is_past_first_window, itertools.islice(world, 24)))


def test_a_reader_that_blocks_its_event_loop_is_not_taken_for_a_slow_network(cinema):
    async def read_slowly():
        async with AsyncClient(cinema.address) as client:
            world = await client.open(realtime=True)
            for _ in range(24):
                assert fidelity(frame := await world.receive()) > 35 and not frame.throttled
                time.sleep(0.1)  # noqa: ASYNC251

    asyncio.run(read_slowly())


def test_a_stall_loses_ticks_and_no_frames(cinema):
    with Relay(port_of(cinema.address), round_trip=0.04) as relay, Client(relay.address) as client:
        world = client.open(realtime=True, codec="video")
        frame = play_until(world, lambda frame: frame.index == 10)
        starved = cinema.metric("worldserve_starved_ticks_total")
        relay.stall(1.5)
        play_until(world, lambda later: later.index == 60)
        assert world.frame.tick - frame.tick > 50 + 10
        assert cinema.metric("worldserve_starved_ticks_total") > starved


def test_load_reports_each_players_traffic(cinema, tmp_path):
    before = cinema.metric("worldserve_sent_bytes_total")
    flags = "--sessions", 2, "--seconds", 1, "--ramp", 0, "--min-on-time", 0, "--report", tmp_path
    result = figures("load", cinema.url, "--codec", "video", *flags)
    sent = (cinema.metric("worldserve_sent_bytes_total") - before) / 125  # kbit
    assert 0 < result["kb_per_frame"] < 2 and 0 < result["kbit_per_player"] < sent / 2
