"""The figures in docs/failover.md: `python -m tests.benchmarks.failover [PART ...]`.

Rounds take turns between video and JPEG frames. ROUNDS in the environment sets their number.
"""

import json
import os
import sys
import time
from contextlib import ExitStack
from itertools import pairwise

from playwright.sync_api import sync_playwright

from tests.e2e import fleet
from tests.e2e.page.chromium import launch
from tests.processes import serve, serve_stand_in, wait_until

ROUNDS = int(os.environ.get("ROUNDS", 4))
CODECS = "video", "jpeg"
MINI = serve, "--device", "cpu", "--max-sessions", 4
# flappy-base's step times on an H100, and its memory. A restore pushes 15 frames.
BASE = {"fixed": 0.0019, "each": 0.00072, "open_seconds": 0.005, "compact_frames": 15}
BASE["save_bytes"] = 738_000
VIDEO = {
    "frames_per_step": 12,
    "fps": 16,
    "size": (832, 480),
    "save_bytes": 2_400_000,
    "save_steps": 4,
    "part_bytes": 112_320,  # three latent frames in 3 bits a value
}
MOVES = "moves", "move_gap_max_ms", "move_lost_frames_max", "on_time", "failures"


def report(name, figures, kept):
    shown = {key: figures[key] for key in kept} | {"load_average": os.getloadavg()[0]}
    print(name, json.dumps(shown, default=str), flush=True)


def disturb(name, target, replicas, sessions, victims, signal, after=2):
    for number in range(ROUNDS):
        flags = [*target, "--codec", codec := CODECS[number % 2]]
        with fleet.load(flags, replicas, sessions, after + 3, ramp=1) as figures:
            time.sleep(after + number / 4)
            getattr(victims[0].process, signal)()
        report(f"{name}, {signal}, {codec}", figures, MOVES)
        victims.replace(0)
        time.sleep(1)  # for the balancer's check


def mini():
    with fleet.replicas(*MINI) as replicas, ExitStack() as stack:
        balancer = [stack.enter_context(fleet.haproxy(replicas))]
        gateways = fleet.Pair(lambda port, _: fleet.gateway(replicas.addresses, port))
        site = stack.enter_context(fleet.caddy(stack.enter_context(gateways)))
        for name, target in (("mini, HAProxy", balancer), ("mini, Caddy", site)):
            for signal in ("terminate", "kill"):
                disturb(name, target, replicas, 4, replicas, signal)
        disturb("mini, Caddy, a gateway", site, replicas, 4, gateways, "terminate")


def crowd():
    with (
        fleet.replicas(serve_stand_in, "--max-sessions", 36, game_like=True, **BASE) as replicas,
        fleet.haproxy(replicas) as balancer,
    ):
        for signal in ("terminate", "kill"):
            disturb("36 players, HAProxy", [balancer], replicas, 36, replicas, signal)


def video():
    """LongLive's rhythm and saves. A step or a restore sleeps a quarter of a second."""
    settings = {"photo_like": True, "each": 0.25, "open_seconds": 0.25} | VIDEO
    with (
        fleet.replicas(serve_stand_in, "--max-sessions", 2, **settings) as replicas,
        fleet.haproxy(replicas) as balancer,
    ):
        disturb("video, HAProxy", [balancer], replicas, 2, replicas, "kill", after=5)


def browser():
    watch = """() => { window.paints = []; const count = document.getElementById("survived");
      new MutationObserver(() => paints.push([performance.now(), +count.textContent]))
        .observe(count, { childList: true }) }"""
    with (
        fleet.replicas(serve_stand_in, game_like=True, **BASE) as replicas,
        fleet.haproxy(replicas) as balancer,
        fleet.gateway(balancer) as gateway,
        sync_playwright() as playwright,
    ):
        chromium = launch(playwright)
        for number in range(ROUNDS):
            with chromium.new_page() as page:
                page.goto(f"{gateway.url.rstrip('/')}/?codec={CODECS[number % 2]}")
                page.click("#pause")
                time.sleep(2)
                page.evaluate(watch)
                time.sleep(0.3)
                victim = fleet.players(replicas).index(1)
                replicas[victim].process.kill()
                time.sleep(3)
                steps = [
                    (b[0] - a[0], a[1] + 1 - b[1]) for a, b in pairwise(page.evaluate("paints"))
                ]
                figures = dict(zip(("gap_ms", "lost_frames"), map(max, *steps), strict=True))
                assert replicas[1 - victim].playing() == 1
                report(f"browser, kill, {CODECS[number % 2]}", figures, figures)
            replicas.replace(victim)
            wait_until(lambda: not any(fleet.players(replicas)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (mini, crowd, video, browser)}
    for name in sys.argv[1:] or parts:
        parts[name]()
