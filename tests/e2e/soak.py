"""`make soak`: sessions opened and dropped in every rude way, beside steady players.

The model is the stand-in, whose frames say which world they are of. Linux only.
"""

import argparse
import json
import random
import re
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.processes import gateway_pid, serve_stand_in, wait_until
from tests.stand_in import told
from tests.wire import RawGrpc, RawSocket, content
from worldserve_client import Client
from worldserve_client.v1 import world_pb2 as pb

SLOTS, STEADY, RUDE_THREADS = 10, 3, 4
WAYS = {
    "vanishes": lambda stream: None,
    "vanishes in a step": lambda stream: stream.send(input={}),
    "leaves a backlog": lambda stream: [stream.send(input={}) for _ in range(30)],
    "abandons a fork": lambda stream: stream.ask(fork={}),
    "vanishes in a save": lambda stream: stream.send(save={}),
    "vanishes in a restart": lambda stream: stream.send(restart={}),
    "sends garbage": lambda stream: (stream.send_bytes(b"\xff\xff"), stream.ending()),
    "breaks its world": lambda stream: (
        stream.send(input={"prompt": "nan"}),
        stream.send(credit=2),
        stream.ending(),
    ),
    "closes without waiting": lambda stream: stream.send(close={}),
    "closes twice": lambda stream: (stream.send(close={}), stream.send(close={}), stream.ending()),
}


def megabytes(pid):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1e3


def be_rude(server, seed):
    """Returns how the visit went."""
    rng = random.Random(seed)
    transport, way = rng.choice([RawGrpc, RawSocket]), rng.choice([*WAYS, "is taken over"])
    mode = rng.choice([pb.MODE_LOCKSTEP, pb.MODE_REALTIME])
    if rng.random() < 0.1:  # an extra visit, which does not wait to be let in
        with transport(server) as impatient:
            impatient.send(open={})
    with transport(server) as stream:
        response = stream.open(
            start={"seed": seed}, mode=mode, resumable=rng.random() < 0.7, credit=1
        )
        if response.failed.code == "RESOURCE_EXHAUSTED":
            return "refused"
        first = stream.ask(input={}).frame
        if {content(response.opened.frame)["seed"], content(first)["seed"]} != {seed}:
            return "WRONG FRAME"
        if way in WAYS:
            WAYS[way](stream)
        elif token := response.opened.world_token:
            with transport(server) as heir:
                if content(heir.open(world_token=token).opened.frame)["seed"] != seed:
                    return "WRONG FRAME"
    return way


def play_steadily(world, stop):
    """Returns the frames seen, and how many were not the next one of this world."""
    seen = wrong = 0
    while not stop.is_set():
        seen += 1
        wrong += (
            not told(world.receive().image).items() >= {"seed": world.seed, "index": seen}.items()
        )
    return seen, wrong


def soak(sessions, seconds):
    deadline, stop, outcomes, memory = time.monotonic() + seconds, threading.Event(), Counter(), []
    with (
        serve_stand_in("--max-sessions", SLOTS) as server,
        Client(server.address) as client,
        ThreadPoolExecutor(STEADY + RUDE_THREADS) as pool,
    ):
        worlds = [client.open(seed=2**40 + n, realtime=True, codec="raw") for n in range(STEADY)]
        players = [pool.submit(play_steadily, world, stop) for world in worlds]
        try:
            for fifth in range(5):  # the first is the warm-up
                seeds = range(fifth * sessions // 5, (fifth + 1) * sessions // 5)
                outcomes.update(
                    pool.map(
                        lambda s: be_rude(server, s) if time.monotonic() < deadline else "NO TIME",
                        seeds,
                    )
                )
                memory.append([megabytes(pid) for pid in (server.process.pid, gateway_pid(server))])
        finally:
            stop.set()
        frames, wrong = map(sum, zip(*(player.result() for player in players), strict=True))
        wait_until(lambda: server.playing() == STEADY)
        regained = [client.open() for _ in range(SLOTS - STEADY)]  # raises if a slot was lost
        return {
            "sessions_opened": server.log.count("session opened") - STEADY - len(regained),
            "outcomes": outcomes,
            "steady_frames": frames,
            "wrong_frames": wrong + outcomes["WRONG FRAME"],
            "slots_in_use_at_the_end": server.metric("worldserve_sessions"),
            "tracebacks": server.log.count("Traceback"),
            "server_and_gateway_mb": memory,
            "memory_growth": max(
                last / first - 1 for first, last in zip(memory[0], memory[-1], strict=True)
            ),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=600)
    result = soak(**vars(parser.parse_args()))
    print(json.dumps(result, indent=2))
    faults = result["wrong_frames"] + result["tracebacks"] + result["outcomes"]["NO TIME"]
    sys.exit(bool(faults or result["memory_growth"] > 0.05))
