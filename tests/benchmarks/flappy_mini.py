"""Figures that no command prints: `python -m tests.benchmarks.flappy_mini [PART]`."""

import asyncio
import json
import os
import statistics
import sys
import tempfile
import time

import numpy as np
import torch

from tests.e2e.soak import megabytes
from tests.processes import run, serve, serve_stand_in
from worldserve.model.interface import Action
from worldserve.model.registry import load_model
from worldserve.model.timing import open_copies, time_step
from worldserve.runtime.device import Runtime, leave_cores_free
from worldserve_client import AsyncClient, ServerFullError
from worldserve_client.gym import WorldVectorEnv


def on_time(server, players):
    with tempfile.TemporaryDirectory() as folder:
        result = run(
            "load",
            server.address,
            "--sessions",
            players,
            "--seconds",
            15,
            "--json",
            "--report",
            folder,
        )
    return {
        name: json.loads(result.stdout)[name]
        for name in (
            "sessions",
            "on_time",
            "fps",
            "key_to_frame_p50_ms",
            "key_to_frame_p99_ms",
            "failures",
        )
    }


async def under_siege(server, seats):
    """Every seat taken, three times as many knocking, and two lockstep clients flat out."""
    refusals, steps = [], []
    async with AsyncClient(server.address, attempts=1) as client:

        async def knock():
            while True:
                began = time.perf_counter()
                try:
                    await (await client.open(realtime=True)).close()
                except ServerFullError:
                    refusals.append(time.perf_counter() - began)
                await asyncio.sleep(0.25)

        async def step():
            world = await client.open()
            while True:
                steps.append((await world.step()).index)

        players = asyncio.create_task(asyncio.to_thread(on_time, server, seats))
        while await asyncio.to_thread(server.playing) < seats and not players.done():  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        siege = [asyncio.create_task(job()) for job in [knock] * (3 * seats) + [step] * 2]
        result = await players
        for task in siege:
            task.cancel()
    return result | {
        "lockstep_steps": len(steps),
        "refusal_p99_ms": np.percentile(refusals or [0], 99) * 1e3,
    }


def vector_share(server, model):
    """Gymnasium's frames a second over the engine's own, in turns, at the same batch size."""
    batch, shares = model.max_batch, []
    env = WorldVectorEnv(batch, server.address)
    for seed in range(5):
        env.reset(seed=seed)
        began = time.perf_counter()
        for _ in range(25):
            env.step(np.zeros(batch, int))
        through_grpc = time.perf_counter() - began
        shares.append(sum(time_step(model, batch)[1] for _ in range(25)) / through_grpc)
    env.close()
    return {"batch": batch, "share_of_engine": statistics.median(shares)}


def long_life():
    """A tiny network, for speed: nothing that could grow depends on its size."""
    model, marks = load_model("random:tiny", Runtime(torch.device("cpu")), 2), {}
    open_copies(model)
    for frame in range(1, 100_001):
        time_step(model, 1)
        if frame in (100, 100_000):
            marks[f"mb_at_{frame}"] = megabytes(os.getpid())
    times = {"old": [], "young": []}  # slot 1 has waited at its first frame
    for _ in range(200):
        for slot, samples in enumerate(times.values()):
            began = time.perf_counter()
            model.advance([slot], [Action()])
            samples.append(time.perf_counter() - began)
    return marks | {
        f"{name}_ms": statistics.median(samples) * 1e3 for name, samples in times.items()
    }


def starts():
    """The first has no compile cache."""
    with tempfile.TemporaryDirectory() as folder:
        empty = {"TORCHINDUCTOR_CACHE_DIR": folder}
        for name in ("first", "second"):
            began = time.monotonic()
            with serve("--device", "cpu", env=empty):
                print({f"{name}_start_seconds": time.monotonic() - began})


def players():
    with serve("--device", "cpu") as server:
        seats = int(server.metric("worldserve_realtime_capacity"))
        for count in sorted({min(3, seats), min(6, seats), seats}):
            print({"seats": seats} | on_time(server, count), flush=True)


def overload():
    leave_cores_free(None)
    mini = load_model("flappy-mini", Runtime.choose("cpu"), None)
    mini.warm_up()
    open_copies(mini)
    with serve("--device", "cpu") as server:
        print(vector_share(server, mini))
        seats = int(server.metric("worldserve_realtime_capacity"))
        print(asyncio.run(under_siege(server, seats)), flush=True)
    with serve_stand_in(fixed=0.002, each=0.0007, game_like=True) as server:
        seats = int(server.metric("worldserve_realtime_capacity"))
        print("With a stand-in that takes a GPU's time:", asyncio.run(under_siege(server, seats)))


PARTS = {
    "starts": starts,
    "players": players,
    "overload": overload,
    "life": lambda: print(long_life()),
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
