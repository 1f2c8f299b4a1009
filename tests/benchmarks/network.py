"""The figures in docs/network.md: `python -m tests.benchmarks.network PART [VIDEO] [--browser]`.

codecs [VIDEO]  each codec's size, fidelity and CPU time, on flappy-mini and on a film at 832x480
lines           flappy-mini on loopback, on a long line and on a thin one
rough           flappy-mini with jitter, through a stall, and on lines too thin for it
films VIDEO     stand-ins that replay a film, with the sizes and backups of flappy-base and LongLive
thin            ten minutes of flappy-mini's frames, replayed over a line too thin for them
"""

import math
import sys
import tempfile
import time
from contextlib import contextmanager
from fractions import Fraction
from statistics import mean

import av
import numpy as np

from tests.benchmarks import autopiloted
from tests.benchmarks.failover import BASE, VIDEO
from tests.benchmarks.relayed_players import PAGE_QUALITY, PagePlayer, PythonPlayer
from tests.footage import clip, psnr
from tests.network import Relay
from tests.processes import serve, serve_stand_in
from tests.wire import port_of
from worldserve import Description
from worldserve.service.codecs import Encoder
from worldserve_client import Client
from worldserve_client.decoding import Decoder
from worldserve_client.requests import CODECS
from worldserve_client.v1 import world_pb2 as pb

SMALL, LARGE, SETTLE_SECONDS, SECONDS = (128, 128), (832, 480), 3, 8
THIN = {"round_trip": 0.04, "kilobits": 600}
PLAYER = PagePlayer if "--browser" in sys.argv else PythonPlayer


def serve_mini():
    return serve("--no-compile", "--device", "cpu", program=autopiloted.PROGRAM)


def flappy_film():
    with serve_mini() as server, Client(server.address) as client:
        world = client.open(seed=1, codec="raw", backups=False)
        return np.stack([world.step().image for _ in range(300)])


@contextmanager
def replaying(film, players=4, **settings):
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, film)
        with serve_stand_in("--max-sessions", players, film=file.name, **settings) as server:
            yield server


def ours(film, codec, quality):
    size = {"width": film.shape[2], "height": film.shape[1]}
    encode = Encoder(
        pb.Open(codec=CODECS[codec], quality=quality), Description(name="film", fps=30, **size)
    )
    decode = Decoder(pb.Opened(video=encode.video, world=size), CODECS[codec])
    return encode, lambda data: decode(pb.Frame(data=data)).image


def x264(film, crf):
    """With less colour at any size: H.264 in full colour is a profile that few decoders have."""
    encoder, decoder = av.CodecContext.create("libx264", "w"), av.CodecContext.create("h264", "r")
    encoder.height, encoder.width = film.shape[1:3]
    encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, 30)
    encoder.thread_count = decoder.thread_count = 1
    encoder.options = {"preset": "veryfast", "tune": "zerolatency", "crf": str(crf)}
    return (
        lambda image: bytes(*encoder.encode(av.VideoFrame.from_ndarray(image, "rgb24"))),
        lambda data: decoder.decode(av.Packet(data))[0].to_ndarray(format="rgb24"),
    )


def codecs(video=None):
    films = {"flappy-mini": flappy_film()} | ({"832x480": clip(video, LARGE)} if video else {})
    for name, film in films.items():
        pairs = {
            f"{codec} at {quality}": ours(film, codec, quality)
            for codec in ("video", "jpeg")
            for quality in (90, PAGE_QUALITY)
        }
        pairs |= {f"x264 at CRF {crf}": x264(film, crf) for crf in (23, 18)}
        for label, (encode, decode) in pairs.items():
            began = time.thread_time()
            files = list(map(encode, film))
            milliseconds = (time.thread_time() - began) / len(film) * 1e3
            fidelity = psnr(list(map(decode, files)), film)
            size = mean(map(len, files)) / 1e3
            print(f"{name}, {label}: {size:.2f} kB, {fidelity:.1f} dB, {milliseconds:.2f} ms")


@contextmanager
def playing(server, conditions, codec="video"):
    with (
        Relay(port_of(PLAYER.address(server)), **conditions) as relay,
        PLAYER.behind(relay, codec) as player,
    ):
        player.play(SETTLE_SECONDS)
        yield player


def report(name, server, conditions, codec="video", recovers=False):
    with playing(server, conditions, codec) as player:
        print(f"{name}: {player.play(SECONDS)}", flush=True)
        if recovers:
            player.relay.conditions.kilobits = math.inf
            print(f"  throttled for {player.play(4).throttled_until:.1f} s after the limit went")


def lines():
    with serve_mini() as server:
        report("loopback", server, {})
        report("350 ms", server, {"round_trip": 0.35})
        report("600 kbit/s, 40 ms", server, THIN)


def rough():
    with serve_mini() as server:
        with playing(server, THIN | {"jitter": 0.02}) as player:
            print(f"600 kbit/s, 40 ms, 20 ms of jitter: {player.play(SECONDS)}", flush=True)
            player.relay.stall(2)
            spell = player.play(5)
            print(f"  throttled for {max(0, spell.throttled_until - 2):.1f} s after a 2 s stall")
            print(f"  from 3 s after it: {player.play(4)}", flush=True)
        report("150 kbit/s, 40 ms", server, THIN | {"kilobits": 150}, recovers=True)
        report("600 kbit/s, 40 ms, JPEG", server, THIN, "jpeg", recovers=True)


def films(video):
    with replaying(clip(video, SMALL), **BASE) as server:
        report("flappy-base's size, loopback", server, {})
    with replaying(clip(video, LARGE), **VIDEO) as server:
        report("832x480, loopback", server, {})
        report("832x480, loopback, JPEG", server, {}, "jpeg")
        with playing(server, THIN | {"kilobits": 1000}) as player:
            for name in ("832x480, 1,000 kbit/s, 40 ms", "  and after that"):
                print(f"{name}: {player.play(SECONDS)}", flush=True)


def thin():
    conditions = THIN | {"kilobits": 200, "jitter": 0.01}
    with replaying(flappy_film(), **BASE) as server, playing(server, conditions) as player:
        for minute in range(1, 11):
            print(f"minute {minute}: {player.play(60)}", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (codecs, lines, rough, films, thin)}
    name, *arguments = [each for each in sys.argv[1:] if each != "--browser"] or [None]
    if name not in parts:
        sys.exit(__doc__)
    parts[name](*arguments)
