"""Play over a real network: `python -m tests.benchmarks.network PART [VIDEO]`.

codecs [VIDEO]   each codec's size, fidelity and CPU time, on flappy-mini and on a film at 832x480
lines            flappy-mini through relays of several kinds
large VIDEO      the traffic of a stand-in that replays a film at 832x480
thin             ten minutes of flappy-mini's frames, replayed over a line too thin for them
"""

import asyncio
import math
import random
import sys
import tempfile
import time
from collections import deque
from contextlib import contextmanager
from statistics import mean, median
from typing import NamedTuple

import numpy as np

from tests.footage import clip, psnr
from tests.network import Relay
from tests.processes import serve, serve_stand_in
from tests.wire import port_of
from worldserve import Description
from worldserve.recording.flappy.autopilot import Autopilot
from worldserve.service.codecs import Encoder
from worldserve_client import AsyncClient, Client
from worldserve_client.decoding import Decoder
from worldserve_client.requests import CODECS
from worldserve_client.v1 import world_pb2 as pb

LARGE, PAGE_QUALITY, SETTLE_SECONDS = (832, 480), 95, 3


def serve_mini():
    return serve("--no-compile", "--device", "cpu", "--max-sessions", 2)


def flappy_film():
    with serve_mini() as server, Client(server.address) as client:
        world, pilot = client.open(seed=1, codec="raw", backups=False), Autopilot()
        film = [world.frame.image]
        while len(film) < 300 and not world.frame.ended:
            film.append(world.step(["flap"] * pilot(film[-1])).image)
    return np.stack(film)


@contextmanager
def replaying(film, **settings):
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, film)
        with serve_stand_in("--max-sessions", 2, film=file.name, **settings) as server:
            yield server


def codecs(video=None):
    films = {"flappy-mini": flappy_film()} | ({"832x480": clip(video, LARGE)} if video else {})
    for name, film in films.items():
        height, width = film.shape[1:3]
        world = Description(name="film", width=width, height=height, fps=30)
        for codec in ("video", "jpeg", "png"):
            for quality in (90,) if codec == "png" else (90, PAGE_QUALITY):
                encode = Encoder(pb.Open(codec=CODECS[codec], quality=quality), world)
                began = time.thread_time()
                files = [encode(image, is_first=not at) for at, image in enumerate(film)]
                seconds = (time.thread_time() - began) / len(film)
                opened = pb.Opened(video=encode.video, world={"width": width, "height": height})
                decode = Decoder(opened, CODECS[codec])
                shown = [decode(pb.Frame(data=file)).image for file in files]
                fidelity = "exact" if codec == "png" else f"{psnr(shown, film):.1f} dB"
                size = mean(map(len, files)) / 1e3
                print(
                    f"{name}, {codec} at {quality}:",
                    f"{size:.2f} kB, {fidelity}, {seconds * 1e3:.2f} ms",
                )


class Player:
    """Taps twice a second, and notes how much longer than the round trip each tap takes to show."""

    def __init__(self, world, relay):
        self._world, self._relay, self._taps = world, relay, deque()
        self._hand = asyncio.create_task(self._tap())

    async def _tap(self):
        rng, key = random.Random(0), self._world.description.keys[0].name
        while True:
            await asyncio.sleep(rng.uniform(0.3, 0.7))
            self._taps.append((self._world.tap(key) - 1, time.monotonic()))

    async def play(self, seconds):
        relay, began, lags, frames, throttled = self._relay, time.monotonic(), [], 0, []
        bytes_before = relay.bytes_down
        while (now := time.monotonic()) < began + seconds:
            frame = await self._world.receive()
            frames, now = frames + 1, time.monotonic()
            throttled += [now - began] * bool(frame.throttled)
            while self._taps and self._taps[0][0] <= frame.input_id:
                lags.append(now - self._taps.popleft()[1] - relay.conditions.round_trip)
        kilobits = (relay.bytes_down - bytes_before) / 125 / (now - began)
        return Spell(frames / (now - began), kilobits, lags, throttled)


class Spell(NamedTuple):
    fps: float
    kilobits: float
    lags: list
    throttled: list  # when each such frame came

    def __str__(self):
        lag = f"{median(self.lags) * 1e3:.0f} ms (at most {max(self.lags) * 1e3:.0f})"
        return (
            f"{self.fps:.1f} frames/s, {self.kilobits:.0f} kbit/s, lag {lag}, "
            f"{len(self.throttled)} frames throttled"
        )


def through(server, conditions, script, **options):
    async def run(relay):
        async with AsyncClient(relay.address) as client:
            player = Player(await client.open(realtime=True, seed=1, **options), relay)
            await player.play(SETTLE_SECONDS)
            await script(player, relay)

    with Relay(port_of(server.address), **conditions) as relay:
        asyncio.run(run(relay))


def report(name, seconds=8, recovers=False):
    async def script(player, relay):
        print(f"{name}: {await player.play(seconds)}", flush=True)
        if recovers:
            relay.conditions.kilobits = math.inf
            last = max((await player.play(5)).throttled, default=0)
            print(f"  full quality {last:.1f} s after the limit went", flush=True)

    return script


def lines():
    thin = {"round_trip": 0.04, "kilobits": 600}
    cases = [
        ("loopback", {}, {"codec": "video"}),
        ("loopback, at the page's quality", {}, {"codec": "video", "quality": PAGE_QUALITY}),
        ("350 ms", {"round_trip": 0.35}, {"codec": "video"}),
        ("600 kbit/s, 40 ms", thin, {"codec": "video"}),
        ("600 kbit/s, 40 ms, 20 ms of jitter", thin | {"jitter": 0.02}, {"codec": "video"}),
        ("150 kbit/s, 40 ms", thin | {"kilobits": 150}, {"codec": "video"}),
        ("600 kbit/s, 40 ms, JPEG", thin, {"codec": "jpeg"}),
    ]
    with serve_mini() as server:
        for case in cases:
            recovers = case in cases[-2:]
            through(server, case[1], report(case[0], recovers=recovers), **case[2])


def large(video):
    with replaying(clip(video, LARGE), fps=24, frames_per_step=12) as server:
        for codec in ("video", "jpeg"):
            options = {"codec": codec, "quality": PAGE_QUALITY}
            through(server, {}, report(f"{codec}, loopback"), **options)
        thin = {"round_trip": 0.04, "kilobits": 1000}
        script = report("video, 1,000 kbit/s, 40 ms", recovers=True)
        through(server, thin, script, codec="video", quality=PAGE_QUALITY)


def thin():
    async def script(player, relay):
        for minute in range(1, 11):
            print(f"minute {minute}: {await player.play(60)}", flush=True)

    with replaying(flappy_film()) as server:
        conditions = {"round_trip": 0.04, "kilobits": 200, "jitter": 0.01}
        through(server, conditions, script, codec="video")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (codecs, lines, large, thin)}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]](*sys.argv[2:])
