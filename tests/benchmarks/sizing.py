"""The CPU times that docs/deploy.md sizes with: `python -m tests.benchmarks.sizing`."""

import tempfile
from pathlib import Path

from tests.benchmarks.failover import BASE
from tests.benchmarks.network import flappy_film, replaying
from tests.benchmarks.serving_cost import cpu_seconds
from tests.deploy.proxy import caddy
from tests.processes import WORLDSERVE, Process, figures

PLAYERS = 16


def costs(folder):
    with (
        replaying(flappy_film(), PLAYERS, **BASE) as server,
        Process([*WORLDSERVE, "gateway", "--port", 0, "--server", server.address]) as gateway,
        caddy(folder, [gateway.url.split("/")[2]], [server.address]) as proxy,
    ):
        programs = {"replica": server, "gateway": gateway, "Caddy": proxy}

        def used():
            return [sum(cpu_seconds(each.process.pid).values()) for each in programs.values()]

        for codec in ("video", "jpeg"):
            before, frames = used(), -server.metric("worldserve_frames_total")
            result = figures(
                *("load", proxy.url, "--tls-ca", proxy.root, "--codec", codec, "--report", folder),
                *("--sessions", PLAYERS, "--seconds", 8, "--min-on-time", 0),
            )
            frames += server.metric("worldserve_frames_total")
            print(
                f"{codec}: {result['kbit_per_player']:.0f} kbit/s, {result['on_time']:.1%} on time"
            )
            for name, began, ended in zip(programs, before, used(), strict=True):
                print(f"  {name}: {(ended - began) / frames * 1e3:.2f} ms a frame")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        costs(Path(folder))
