"""What the serving layer costs: `python -m tests.benchmarks.serving_cost`. Linux only."""

import asyncio
import json
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

from tests.processes import run, serve, serve_stand_in
from worldserve.families.pixel.checkpoint import load_checkpoint
from worldserve.families.pixel.frames import to_tokens
from worldserve.measure.websocket import WebSocketConnection
from worldserve_client import AsyncClient, requests
from worldserve_client.world import Link


def write_tiny_world(folder):
    """Next to no arithmetic, but frames that take as long to encode as the game's."""
    tiny = load_checkpoint("random:tiny")
    tiny.network.mean.copy_(to_tokens(load_checkpoint("flappy-mini").start_frames[0, -1], 16))
    for parameter in tiny.network.out.parameters():
        parameter *= 0.02
    tiny.write(folder)


def cpu_seconds(pid):
    """By thread id."""
    used = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        fields = (task / "stat").read_text().rpartition(")")[2]
        used[task.name] = sum(map(int, fields.split()[11:13])) / os.sysconf("SC_CLK_TCK")
    return used


def cpu_per_frame(server, sessions):
    before, sent = cpu_seconds(server.process.pid), server.metric("worldserve_frames_total")
    with tempfile.TemporaryDirectory() as folder:
        result = run(
            "load",
            server.address,
            "--sessions",
            sessions,
            "--seconds",
            8,
            "--json",
            "--report",
            folder,
        )
    used = {name: s - before.get(name, 0) for name, s in cpu_seconds(server.process.pid).items()}
    frames = server.metric("worldserve_frames_total") - sent
    # The model's time is in here too; every other thread belongs to the service or to gRPC.
    device = used[re.search(r'"device thread (\d+)', server.log)[1]]
    kept = (
        "sessions",
        "on_time",
        "total_fps",
        "tick_to_frame_p50_ms",
        "tick_to_frame_p99_ms",
        "kb_per_frame",
        "tester_cpu_share",
    )
    return {name: round(json.loads(result.stdout)[name], 3) for name in kept} | {
        "serving_ms": round((sum(used.values()) - device) / frames * 1e3, 3),
        "device_thread_ms": round(device / frames * 1e3, 3),
    }


async def gateway_delay(server):
    """The median time of a lockstep step that is spent outside the server, by each route."""
    async with AsyncClient(server.address) as client:
        gateway = Link(WebSocketConnection(server.url, None, None), 10, 0)
        worlds = {
            "grpc_ms": await client.open(),
            "websocket_ms": await gateway.open(requests.opening()),
        }
        times = {name: [] for name in worlds}
        for _ in range(1000):
            for name, world in worlds.items():
                began = time.perf_counter()
                frame = await world.step()
                times[name].append((time.perf_counter() - began) * 1e3 - frame.timings.total / 1e3)
        await gateway.close()
    return {name: round(statistics.median(values), 3) for name, values in times.items()}


if __name__ == "__main__":
    folder = tempfile.TemporaryDirectory()
    write_tiny_world(Path(folder.name))
    with folder, serve(folder.name, "--device", "cpu", "--max-sessions", 96) as server:
        print(json.dumps(asyncio.run(gateway_delay(server))))
        for count in (10, 20, 30):
            print(json.dumps(cpu_per_frame(server, count)))
    print("With a stand-in that sleeps, as the device thread does beside a fast GPU:")
    with serve_stand_in("--max-sessions", 160, fixed=0.002, each=0.0001, game_like=True) as server:
        for count in (50, 80, 100, 130):
            print(json.dumps(cpu_per_frame(server, count)))
