"""40 players, 99.9% on time for 60 s, over gRPC and WebSockets, with backups and no manual cap.

`python -m tests.benchmarks.players` uses the H100 stand-in, and stalls the server once in each
trial. `--model random:flappy-base` uses a real GPU. It exits with status 1 on a miss.
"""

import argparse
import json
import sys

from tests.benchmarks.capacity import load
from tests.processes import serve, serve_stand_in
from worldserve_client import Client

TARGET = 0.999
SHOWN = (
    *("on_time", "frames_due", "frames", "late_inside_server", "failures", "kb_per_frame"),
    *("tick_to_frame_p50_ms", "tick_to_frame_p99_ms", "key_to_frame_p50_ms", "key_to_frame_p99_ms"),
    *("tester_cpu_share", "tester_pauses", "tester_lag_max_ms"),
)


def trial(server, address, players, seconds):
    with Client(server.address) as client:
        seats = client.describe().realtime_capacity
    before = server.metric("worldserve_backup_bytes_total")
    found = load(address, "--sessions", players, "--seconds", seconds, "--min-on-time", TARGET)
    backups = server.metric("worldserve_backup_bytes_total") - before
    shown = {name: round(v, 5) if isinstance(v := found[name], float) else v for name in SHOWN}
    return {"passed": found["passed"], "seats": seats, **shown, "backup_mb": backups / 1e6}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--players", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--stall-ms", type=float, default=25, help="of the stand-in")
    flags = parser.parse_args()
    stalls = {"stall_seconds": flags.stall_ms / 1e3, "stall_every": flags.seconds}
    passed = True
    with serve(flags.model) if flags.model else serve_stand_in(h100=True, **stalls) as server:
        for route, address in (("gRPC", server.address), ("WebSocket", server.url)):
            figures = trial(server, address, flags.players, flags.seconds)
            print(json.dumps({"route": route, **figures}), flush=True)
            passed &= figures["passed"]
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
