"""How soon after a seat comes free the next in line has its world, and its first step."""

import asyncio
import time

import numpy as np

from tests.processes import serve, serve_stand_in
from worldserve.measure.players import Target

ROUNDS, WAITING = 40, 5


async def measure(address, how):
    """Milliseconds from the player's request until the next has `opened`, and then a frame."""
    async with Target(address).connect(30) as link:

        async def wait():
            placed = asyncio.Event()
            opening = link.open_with(realtime=True, wait_seconds=60, on_wait=lambda _: placed.set())
            line.append(asyncio.create_task(opening))
            await placed.wait()

        player, line, delays = await link.open_with(realtime=True), [], []
        for _ in range(ROUNDS):
            while len(line) < WAITING:
                await wait()
            began = time.monotonic()
            closing = asyncio.create_task(player.close()) if how == "close" else player.pause()
            following = await line.pop(0)
            opened = time.monotonic()
            await following.receive()
            delays.append([opened - began, time.monotonic() - began])
            await (closing or player.close())
            player = following
        for waiting in line:
            waiting.cancel()
    return np.percentile(delays, [50, 100], axis=0).T * 1e3


def main():
    print("model, route, freed by: opened median, worst; first frame median, worst (ms)")
    for name, start in [
        ("stand-in", lambda: serve_stand_in("--max-sessions", 1)),
        ("flappy-mini", lambda: serve("--no-compile", "--device", "cpu", "--max-sessions", 1)),
    ]:
        with start() as server:
            for route, address in (("gRPC", server.address), ("gateway", server.url)):
                for how in ("close", "pause"):
                    opened, frame = asyncio.run(measure(address, how)).round(1)
                    print(f"{name}, {route}, {how}: {opened}; {frame}", flush=True)


if __name__ == "__main__":
    main()
