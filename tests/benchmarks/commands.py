"""Times each command and client call on a small and a large input.

`python -m tests.benchmarks.commands [commands] [calls]`. The large world for calls is a stand-in
with 832x480 frames and a 4 MB save, which takes no time itself.
"""

import io
import json
import resource
import statistics
import sys
import tempfile
import time
from functools import partial

import numpy as np
import PIL.Image

from tests.processes import run, serve, serve_stand_in
from worldserve_client import Client

SMALL_AND_LARGE = (
    ("--version",),
    ("serve --help",),
    ("check random:tiny", "check flappy-mini"),
    ("bench tiny --seconds 0.2 --no-baselines", "bench flappy-mini --seconds 0.2 --no-baselines"),
    ("play {grpc} --frames 10 -o a.gif", "play {grpc} --frames 1000 -o b.gif"),
    ("play {url} --frames 10 -o a.mp4", "play {url} --frames 1000 -o b.mp4"),
    ("load {grpc} --sessions 1 --seconds 1", "load {url} --sessions 3 --seconds 5"),
    ("record small --frames 1000", "record large --frames 20000"),
    ("train small a --steps 1", "train large b --steps 1"),
)


def commands(server):
    with tempfile.TemporaryDirectory() as folder:
        for line in (line for pair in SMALL_AND_LARGE for line in pair):
            began, before = time.perf_counter(), children_cpu_seconds()
            result = run(*line.format(grpc=server.address, url=server.url).split(), cwd=folder)
            seconds, cpu_seconds = time.perf_counter() - began, children_cpu_seconds() - before
            figures = {"seconds": round(seconds, 2), "cpu_seconds": round(cpu_seconds, 2)}
            print(json.dumps({"command": line, **figures, "status": result.returncode}), flush=True)


def children_cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def photo(width, height):
    coarse = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
    PIL.Image.fromarray(coarse).resize((width, height)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def median_ms(call, repeats=21):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return round(statistics.median(times) * 1e3, 2)


def calls(name, server, image):
    with Client(server.address) as client, client.open() as world:
        save = world.save()
        timed = {
            "describe": client.describe,
            "open and close": lambda: client.open().close(),
            "open from a photo": lambda: client.open(images=[image]).close(),
            "open from a save": lambda: client.open(restore=save).close(),
            "restart": world.restart,
            "save": world.save,
            "fork and close": lambda: world.fork().close(),
        }
        for codec in ("raw", "jpeg", "png", "webp", "video"):
            timed[f"step, {codec}"] = partial(lambda w: w.step().image, client.open(codec=codec))
        print(json.dumps({"world": name} | {n: median_ms(call) for n, call in timed.items()}))


if __name__ == "__main__":
    parts = sys.argv[1:] or ["commands", "calls"]
    with serve("--device", "cpu") as server:
        if "commands" in parts:
            commands(server)
        if "calls" in parts:
            calls("flappy-mini", server, photo(640, 480))
    if "calls" in parts:
        with serve_stand_in(size=(832, 480), photo_like=True, save_bytes=4 << 20) as server:
            calls("large", server, photo(8160, 6144))
