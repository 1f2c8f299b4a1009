"""The speeds that a GPU should reach, the most important first. Their limits add up to 30 min."""

from collections.abc import Callable
from typing import NamedTuple


class Target(NamedTuple):
    parts: tuple[str, ...]
    limit_seconds: int
    wanted: str
    read: Callable[..., tuple[str, bool]]  # each part's figures to words, and whether it is met


def _passes(tests, bench):
    return f"passes, with a start-up error of {bench['reference_error']:.2g}", True


def _on_time(load):
    runs = load["grpc"], load["websocket"]
    words = "{:.2%} on time over gRPC, {:.2%} over WebSockets".format(*(r["on_time"] for r in runs))
    if any(run["tester_was_bottleneck"] and run["on_time"] < 0.999 for run in runs):
        words += ", but the tester was a bottleneck"
    return words, all(run["on_time"] >= 0.999 for run in runs)


def _crowd(bench, load):
    words, is_met = _on_time(load)
    return f"{bench['fps']:,.0f} frames/s; {words}", is_met


def _speed(target):
    def read(*benches):
        words = "; ".join(f"{bench['fps']:,.1f} frames/s ({bench['runtime']})" for bench in benches)
        return words, max(bench["fps"] for bench in benches) >= target

    return f"{target:,} frames/s", read


def _agree(bench, load):
    timed, served = bench["fps"], load["grpc"]["total_fps"]
    words = f"bench says {timed:.1f} frames/s, and an overloaded server delivers {served:.1f}"
    return words, abs(timed - served) <= 0.05 * served


TARGETS = {
    "pixel-checks": Target(("pixel/tests", "pixel/bench"), 240, "passes", _passes),
    "players": Target(("pixel/players",), 270, "40 players, 99.9% on time for 60 s", _on_time),
    "engine": Target(("pixel/bench", "pixel/bench-fp8-linears"), 180, *_speed(1700)),
    "longlive-vae": Target(("wan/longlive-vae",), 360, *_speed(30)),
    "longlive": Target(("wan/bench-longlive",), 240, *_speed(55)),
    "matrix-game": Target(("wan/bench-matrix-game", "wan/overload"), 330, "within 5%", _agree),
    "student": Target(
        ("pixel/bench-student", "pixel/student-players"), 180, "100 players, 99.9% on time", _crowd
    ),
}


def judge(target, summary):
    """The figure in words, and whether it meets the target."""
    if failed := [part for part in target.parts if not summary[part]["ok"]]:
        return f"no figure, as {' and '.join(failed)} failed", False
    return target.read(*(summary[part].get("figures") for part in target.parts))
