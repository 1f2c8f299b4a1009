"""Slow encoders, late pictures, steps of many frames and large saves, through a real server."""

import asyncio
import io
import re
import time

import av
import numpy as np
import PIL.Image
import pytest

from tests.processes import figures, run, serve_stand_in, wait_until
from tests.stand_in import told
from tests.wire import RawGrpc, RawSocket, content
from worldserve.service import limits
from worldserve_client import AsyncClient, Client, InvalidRequestError, WorldError, video_frames
from worldserve_client.gym import WorldEnv, WorldVectorEnv
from worldserve_client.v1 import world_pb2 as pb

pytestmark = pytest.mark.slow

FPS = 50


@pytest.fixture(scope="module")
def video():
    settings = {"frames_per_step": 12, "fps": FPS, "size": (480, 320), "start_images": 33}
    with serve_stand_in(
        **settings, decode_seconds=0.02, save_bytes=4_000_000, save_steps=4
    ) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture
def gate(tmp_path):
    """The stand-in prepares the prompt `after GATE` until this file exists."""
    yield (path := tmp_path / "go")
    path.touch()


def write_clip(path, count, fps, size=(96, 64), codec="h264"):
    """Frame n is grey, of value 2 n."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, fps, {"crf": "4"})
        stream.width, stream.height = size
        for number in range(count):
            picture = PIL.Image.new("RGB", size, (2 * number,) * 3)
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())
    return path


def test_keys_flow_while_a_prompt_is_encoded_and_the_latest_prompt_wins(server, client, gate):
    world, other = client.open(realtime=True, codec="raw"), client.open()
    world.send(prompt=f"after {gate}")
    wait_until(lambda: str(gate) in server.log)
    last = [world.send(prompt=f"draft {number}") for number in range(50)][-1]
    for _ in range(20):  # more than its credit
        frame = world.step(["left"], mouse=(3, 0))
        assert told(frame.image).items() >= {"keys": ["left"], "prompt": None}.items()
    assert (frame.prompt_id, other.step().index) == (0, 1)
    gate.touch()
    frame = next(frame for frame in world if frame.prompt_id == last)
    assert told(frame.image)["prompt"] == "draft 49"
    assert re.findall(r"preparing 'draft (\d+)' on (\w+)", server.log) == [("49", "preparer_0")]


def test_lockstep_keeps_its_order_around_a_slow_prompt(server, client, gate):
    world = client.open(codec="raw")
    for prompt in (None, f"after {gate}", None):
        world.send(prompt=prompt)
    assert told(world.receive().image)["prompt"] is None
    wait_until(lambda: str(gate) in server.log)
    gate.touch()
    assert [told(world.receive().image)["prompt"] for _ in range(2)] == [f"after {gate}"] * 2


def test_a_full_server_prepares_nothing_and_a_resume_needs_no_encoder(server, client, gate):
    with RawGrpc(server) as first, RawGrpc(server) as slow, RawGrpc(server) as heir:
        token = first.open(resumable=True).opened.world_token
        _others = client.open(), client.open()
        slow.send(open={"start": {"prompt": f"after {gate}"}})
        wait_until(lambda: str(gate) in server.log)
        with RawSocket(server) as late:
            refusal = late.open(start={"prompt": "too late", "images": [b"junk"]}).failed
        assert refusal.code == "RESOURCE_EXHAUSTED"
        assert heir.open(world_token=token, start={"prompt": "too late"}).HasField("opened")
        gate.touch()
        assert slow.receive().HasField("opened")
    assert "too late" not in server.log


def test_a_restart_drops_the_prompt_that_was_meant_for_the_old_world(server, gate):
    with RawGrpc(server) as stream:
        stream.open(mode=pb.MODE_REALTIME)
        stream.send(input={"id": 1, "prompt": f"after {gate}"})
        stream.send(input={"id": 2, "prompt": "stale"})
        stream.send(restart={"prompt": "fresh"})
        wait_until(lambda: str(gate) in server.log)
        gate.touch()
        assert stream.receive().HasField("opened")
        frames = [stream.ask(credit=1).frame for _ in range(3)]
        assert [content(frame)["prompt"] for frame in frames] == ["fresh"] * 3


def test_inputs_that_pile_up_behind_a_slow_restart_are_no_flood(server, gate):
    with RawGrpc(server) as stream:
        stream.open(mode=pb.MODE_REALTIME)
        stream.send(restart={"prompt": f"after {gate}"})
        wait_until(lambda: str(gate) in server.log)
        for _ in range(limits.REQUEST_BURST + limits.REQUESTS_PER_SECOND):
            stream.send(input={"mouse_x": 1})
        time.sleep(1.1)
        gate.touch()
        stream.send(close={})
        assert stream.ending() is None


@pytest.mark.parametrize("realtime", [False, True])
def test_refused_prompts_and_views_leave_the_session_running(client, realtime):
    with pytest.raises(InvalidRequestError, match="encoder refuses"):
        client.open(prompt="forbidden")
    world = client.open(realtime=realtime, codec="raw", prompt="snow", view="far")
    world.send(prompt="forbidden")
    with pytest.raises(InvalidRequestError, match="encoder refuses"):
        list(world)
    with pytest.raises(InvalidRequestError, match=r"unknown view 'up'.*\['near', 'far'\]"):
        world.restart(view="up")
    assert told(world.step().image).items() >= {"prompt": "snow", "view": "far"}.items()


def test_a_failing_encoder_spares_the_session_and_a_drain_ends_an_unopened_one(gate):
    with serve_stand_in() as server, Client(server.address) as client, RawGrpc(server) as slow:
        world = client.open()
        with pytest.raises(WorldError, match=r"encoders failed.*out of memory"):
            world.step(prompt="no memory")
        assert world.step().index == 1
        slow.send(open={"start": {"prompt": f"after {gate}"}})
        wait_until(lambda: str(gate) in server.log)
        server.process.terminate()
        assert slow.receive().failed.code == "UNAVAILABLE"
        assert server.process.wait(30) == 0


def test_lockstep_gets_every_frame_of_a_step(video):
    async def main():
        async with AsyncClient(video.address) as client, await client.open(codec="raw") as world:
            world.send()
            return await world.receive_step(), await world.step()

    first, last = asyncio.run(main())
    assert [(f.place, f.remaining) for f in first] == [(n, 8 - n) for n in range(9)]
    assert [told(frame.image)["index"] for frame in (*first, last)] == [*range(1, 10), 21]
    with WorldEnv(video.address) as env:
        assert [env.step(0)[1] for _ in range(2)] == [9, 12]
        assert [frame.index for frame in env.frames] == list(range(10, 22))
    vector = WorldVectorEnv(2, video.address)
    assert [list(vector.step(np.array([0, 1]))[1]) for _ in range(2)] == [[9, 9], [12, 12]]
    vector.close()


def test_real_time_frames_come_singly_and_a_credit_is_a_step(video):
    with RawSocket(video, max_size=None) as stream:
        stream.open(mode=pb.MODE_REALTIME, codec=pb.CODEC_JPEG)
        asked = time.monotonic()
        stream.send(credit=2)
        for index in range(1, 22):
            frame = stream.receive().frame
            assert frame.index == index
            assert time.monotonic() - asked >= frame.place / FPS + (index > 9) * 12 / FPS
        assert len(stream.ask(save={}).saved.blob) > 4e6  # and not a third step


def test_a_large_backup_arrives_in_pieces_and_restores(video):
    with Client(video.address) as client:
        world = client.open(seed=6, realtime=True)
        indices = []
        while not world.last_save:
            indices.append(world.receive().index)
        assert indices == list(range(1, len(indices) + 1))
        assert len(indices) > 12  # no frame waited for the whole of it
        restored = client.open(restore=world.last_save)
        assert (restored.seed, restored.frame.index % 12) == (6, 9)
        first = world.last_save
        while world.last_save == first:
            world.receive()
        assert client.open(restore=world.last_save).frame.index > restored.frame.index


def test_load_is_owed_every_frame_of_a_step(video, tmp_path):
    flags = "--sessions", 2, "--seconds", 2, "--ramp", 0, "--min-on-time", 0.01
    result = figures("load", video.address, *flags, "--report", tmp_path)
    assert 2 * (2 * FPS - 16) <= result["frames_due"] <= 2 * (2 * FPS + 12)
    assert 0 < result["frames"] <= result["frames_due"]


@pytest.mark.parametrize(
    ("count", "fps", "greys"), [(100, 100, range(70, 200, 4)), (3, 50, [0, 2, 4])]
)
def test_a_videos_last_frames_are_taken_at_the_worlds_rate(tmp_path, count, fps, greys):
    world = pb.World(width=48, height=48, aspect=1.5, fps=FPS, start_images=33)
    frames = video_frames(write_clip(tmp_path / "clip.mp4", count, fps), world)
    assert {frame.shape for frame in frames} == {(48, 48, 3)}
    assert [frame.mean() for frame in frames] == pytest.approx(list(greys), abs=1.6)


def test_frames_too_large_for_one_request_as_png_go_as_jpeg(video):
    grain = np.random.default_rng(0).integers(108, 148, (480, 832, 3), np.uint8)
    with Client(video.address) as client, client.open(images=[grain] * 33, codec="raw") as world:
        assert world.frame.image.mean() == pytest.approx(127.5, abs=1)
        assert told(world.step().image)["images"] == 33


def test_play_films_every_frame_from_a_video_with_prompts(video, tmp_path):
    clip, film = write_clip(tmp_path / "clip.mp4", 60, FPS), tmp_path / "film.mp4"
    script = "--keys", "left@5/-3*2 .", "--view", "far", "--prompt", "dawn", "--switch", "20:end"
    result = figures("play", video.address, "--video", clip, *script, "-o", film)
    assert (result["frames"], result["ended"]) == (33, True)
    frames = list(av.open(io.BytesIO(film.read_bytes())).decode())
    assert len(frames) == 34
    assert frames[0].to_ndarray(format="rgb24").mean() == pytest.approx(118, abs=3)
    assert "preparing 'dawn'" in video.log
    clip.write_bytes(b"junk")
    assert "as a video" in run("play", video.address, "--video", clip, "-o", film).stderr
