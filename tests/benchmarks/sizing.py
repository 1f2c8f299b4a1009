"""The figures that docs/deploy.md sizes with: `python -m tests.benchmarks.sizing`."""

import os
import statistics
import tempfile
from pathlib import Path

from tests.deploy.proxy import caddy
from tests.processes import WORLDSERVE, Process, figures, serve, serve_stand_in
from worldserve_client import Client

PAGE_QUALITY = 95


def frame_sizes():
    with serve("--no-compile", "--device", "cpu") as server, Client(server.address) as client:
        for codec, quality in (("jpeg", PAGE_QUALITY), ("jpeg", 0), ("png", 0)):
            sizes = []
            for seed in range(3):
                with client.open(seed=seed, codec=codec, quality=quality) as world:
                    sizes += [len(world.step([] if n % 18 else ["flap"]).data) for n in range(100)]
            print(f"{codec}, quality {quality or 'default'}: {statistics.mean(sizes) / 1e3:.1f} kB")


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def relay_costs(folder):
    with (
        serve_stand_in("--max-sessions", 28, game_like=True) as server,
        Process([*WORLDSERVE, "gateway", "--port", 0, "--server", server.address]) as gateway,
        caddy(folder, [gateway.url.split("/")[2]], [server.address]) as proxy,
    ):
        relays = {"gateway": gateway.process, "Caddy": proxy.process}
        before = {name: cpu_seconds(process) for name, process in relays.items()}
        figures(
            *("load", proxy.url, "--tls-ca", proxy.root, "--sessions", 28, "--seconds", 20),
            *("--min-on-time", 0, "--report", folder),
        )
        frames = server.metric("worldserve_frames_total", mode="realtime")
        for name, process in relays.items():
            print(f"{name}: {(cpu_seconds(process) - before[name]) / frames * 1e3:.2f} ms a frame")


if __name__ == "__main__":
    frame_sizes()
    with tempfile.TemporaryDirectory() as folder:
        relay_costs(Path(folder))
