import asyncio
import gc
import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.processes import figures, free_port, run
from worldserve.families.pixel.baselines import frame_flops
from worldserve.families.pixel.config import PRESETS
from worldserve.measure.load import find_capacity
from worldserve.measure.players import Target
from worldserve.measure.self_check import SelfCheck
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


@pytest.mark.parametrize("flag", ["--backups", "--no-backups"])
@pytest.mark.slow
def test_load_takes_the_pages_bare_address_and_can_turn_backups_off(server, tmp_path, flag):
    before = server.metric("worldserve_backup_bytes_total")
    flags = "--sessions", 1, "--seconds", 2, "--ramp", 0, "--min-on-time", 0, "--report", tmp_path
    assert figures("load", server.url.split("/")[2], flag, *flags)["frames"] > 0
    assert (server.metric("worldserve_backup_bytes_total") > before) == (flag == "--backups")


def test_a_bare_address_is_grpc_unless_only_a_page_answers_there(server):
    page, nobody = server.url.split("/")[2], f"127.0.0.1:{free_port()}"
    for bare, found in [
        (server.address, server.address),
        (page, f"http://{page}"),
        (f"{nobody}/", f"http://{nobody}/"),
        (nobody, nobody),
    ]:
        assert asyncio.run(Target(bare).located()).address == found


def test_the_self_check_owns_up_to_a_single_pause_and_no_full_collection_runs():
    check, generations = SelfCheck(), set()

    def note(_, details):
        generations.add(details["generation"])

    async def run():
        async with check.watching(0):
            gc.callbacks.append(note)
            log = [[] for _ in range(200_000)]
            await asyncio.sleep(0.3)
            gc.callbacks.remove(note)
            del log
            time.sleep(0.07)  # noqa: ASYNC251

    asyncio.run(run())
    gc.unfreeze()
    found = check.figures(1 / 30)
    assert found["tester_was_bottleneck"] and found["tester_pauses"] >= 1
    assert found["tester_lag_max_ms"] > 65
    assert generations <= {0} and gc.isenabled()


def test_load_with_no_server(tmp_path):
    assert "cannot play at" in run("load", f"127.0.0.1:{free_port()}", "--report", tmp_path).stderr
