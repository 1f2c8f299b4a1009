import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.processes import figures, free_port, run
from worldserve.families.pixel.baselines import frame_flops
from worldserve.families.pixel.config import PRESETS
from worldserve.measure.load import find_capacity
from worldserve.measure.tally import Arrival, Press, Visit, tally

PERIOD = 0.1


def visit(delays, **fields):
    """Tick n is at 1000.05 + n periods. The server owns up to only 10 ms of any delay."""
    arrivals = [
        Arrival(1000.05 + tick * PERIOD + delay, tick, 0.01)
        for tick, delay in enumerate(delays)
        if delay
    ]
    return Visit(
        **{"began": 1000, "ended": 1010, "opened": 1000, "period": PERIOD, "arrivals": arrivals}
        | fields
    )


@pytest.mark.parametrize(
    ("seen", "on_time"),
    [
        (visit([0.01] * 100), 1),
        (visit([0.01, 0.15] * 50), 0.5),
        (visit([0.01, None] * 50), 0.5),
        (visit([0.01] * 30), 0.3),
        (visit([0.01 + 0.01 * tick for tick in range(100)]), 0.1),
        (visit([], opened=None, failure="full"), 0),
        (visit([None] * 50 + [0.01] * 50, opened=1005), 50 / 95),
        (visit([0.01] * 100, presses=[Press(1001, 0.5, 0.4)]), 0),
    ],
    ids=[
        "punctual",
        "late",
        "skipped",
        "stopped",
        "drifting",
        "refused",
        "slow to open",
        "far away",
    ],
)
def test_a_slow_server_cannot_hide(seen, on_time):
    assert tally([seen], 1000, 1010, PERIOD)["on_time"] == pytest.approx(on_time, abs=0.011)


def test_each_frame_of_a_step_is_judged_and_a_short_first_step_is_owed_less():
    arrivals = [
        Arrival(
            1000.06 + tick * PERIOD + (place == 3) * 0.2, tick, 0.01, absent=(tick, place) == (0, 0)
        )
        for tick in range(100)
        for place in range(4 if tick else 3)
    ]
    counted = tally([visit([], arrivals=arrivals)], 1000, 1010, PERIOD, 4)
    assert (counted["frames_due"], counted["on_time"]) == (399, 300 / 399)


@given(st.integers(0, 80), st.integers(1, 100))
def test_the_search_finds_the_capacity(capacity, first):
    async def trial(sessions):
        return {"sessions": sessions, "passed": sessions <= capacity}

    trials = asyncio.run(find_capacity(trial, first, most=60))
    assert max([0] + [trial["sessions"] for trial in trials if trial["passed"]]) == min(
        capacity, 60
    )
    assert len(trials) <= 12


def test_a_base_frame_is_322_gflop():
    assert frame_flops(PRESETS["flappy-base"]) == pytest.approx(322e9, rel=0.01)


@pytest.mark.slow
def test_bench_reports_its_ratios():
    result = figures("bench", "tiny", "--seconds", 0, "--no-compile", "--device", "cpu")
    assert [row["batch"] for row in result["batches"]] == [1, 2, 4, 8, 12]
    for name in ("plain", "compiled"):
        assert result[f"speedup_vs_{name}"] == pytest.approx(result["fps"] / result[f"{name}_fps"])


@pytest.mark.parametrize("route", ["address", "url"])
@pytest.mark.slow
def test_load_with_churn_writes_its_report(server, tmp_path, route):
    flags = "--sessions", 2, "--seconds", 2, "--ramp", 0.1, "--churn", 1, "--min-on-time", 0.01
    result = figures("load", getattr(server, route), *flags, "--report", tmp_path)
    assert result["frames"] > 0
    assert result["key_to_frame_p99_ms"] >= result["key_to_frame_p50_ms"] > 0
    assert json.loads((tmp_path / "load.json").read_text()) == result
    assert (tmp_path / "load.png").stat().st_size > 5000


@pytest.mark.slow
def test_load_counts_refused_players_against_the_target(server, tmp_path):
    result = run(
        "load",
        server.address,
        "--sessions",
        8,
        "--seconds",
        1,
        "--ramp",
        0,
        "--json",
        "--report",
        tmp_path,
    )
    assert result.returncode == 1
    assert json.loads(result.stdout)["on_time"] < 0.6
    assert "the server is full" in result.stdout


def test_load_with_no_server(tmp_path):
    assert "cannot play at" in run("load", f"127.0.0.1:{free_port()}", "--report", tmp_path).stderr
