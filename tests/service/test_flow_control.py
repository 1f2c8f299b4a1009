"""Flow control on a simulated clock: a world that wants 1,800 kbit/s, on networks of many kinds."""

import itertools
import math
from statistics import mean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.network import Conditions
from tests.service.simulated_player import SimulatedPlayer
from worldserve import Description
from worldserve.engine.sessions import most_credits
from worldserve.service.flow import FlowControl
from worldserve_client.receipts import credit_batch
from worldserve_client.v1 import world_pb2 as pb


def settled(conditions, kilobits=1800, **options):
    player = SimulatedPlayer(conditions, kilobits, **options)
    player.play(15)
    return player


def is_whole(frames):
    return all(frame.loss < 0.08 and not frame.is_slow for frame in frames)


@pytest.mark.parametrize("round_trip", [0, 0.1, 0.35, 1])
@pytest.mark.parametrize("jitter", [0, 0.04])
@pytest.mark.parametrize("frames_per_step", [1, 12])
def test_a_long_or_jittery_network_costs_neither_speed_nor_quality(
    round_trip, jitter, frames_per_step
):
    conditions = Conditions(round_trip, jitter=jitter)
    frames = settled(conditions, frames_per_step=frames_per_step).play(20)
    assert len(frames) >= 594 and is_whole(frames)


@pytest.mark.parametrize("kilobits", [200, 600, 1500])
@pytest.mark.parametrize(("round_trip", "jitter"), [(0.04, 0), (0.04, 0.02), (0.2, 0)])
def test_a_thin_network_costs_quality_until_it_recovers(kilobits, round_trip, jitter):
    player = settled(Conditions(round_trip, kilobits, jitter))
    frames = player.play(30)
    assert len(frames) >= 0.99 * 900 and mean(frame.lag for frame in frames) < 0.075
    assert sum(frame.size for frame in frames) / 30 / 125 > 0.7 * kilobits
    player.conditions.kilobits = math.inf
    player.play(3)
    assert is_whole(player.play(15))


@pytest.mark.parametrize("drift", [-2e-4, 2e-4])
@pytest.mark.parametrize(
    ("kilobits", "lossless"), [(1800, False), (590, True), (2300, True), (20_000, False)]
)
def test_lag_does_not_grow_in_ten_minutes(kilobits, lossless, drift):
    player = settled(Conditions(0.04, 600), kilobits, lossless=lossless, drift=drift)
    player.play(20)
    first, _, last = ([each.lag for each in player.play(seconds)] for seconds in (60, 480, 60))
    assert mean(last) < min(1.2 * mean(first), 0.4) and len(last) > 0.97 * len(first)


def test_the_player_is_told_when_no_quality_is_low_enough():
    player = settled(Conditions(0.04, 600), 2300, lossless=True)
    assert all(frame.is_slow for frame in player.play(10))
    player.conditions.kilobits = math.inf
    player.play(3)
    assert len(frames := player.play(5)) >= 149 and is_whole(frames)


def test_a_client_that_stumbles_now_and_then_still_gets_no_queue():
    player = settled(Conditions(0.04, 600))
    player.hold_ups = itertools.cycle([60_000, *[4000] * 4])
    assert mean(frame.lag for frame in player.play(30)) < 0.07


def test_a_far_too_thin_network_is_found_out_by_the_first_receipt():
    frames = SimulatedPlayer(Conditions(0.04, 150), 4000).play(12)
    assert [frame.is_slow for frame in frames[7:9]] == [False, True]  # 8 had their credit before


def test_jitter_is_not_taken_for_a_queue_at_the_start():
    assert is_whole(SimulatedPlayer(Conditions(0.3, jitter=0.08), 1800).play(10))


def test_a_delay_that_no_rate_cures_leaves_the_rate_above_a_floor():
    player = settled(Conditions(0.04), 300)
    for _ in range(20):
        player.conditions.round_trip += 0.1
        player.play(1)
        assert player.flow.rate >= 2000


def test_a_stall_stops_the_world_and_leaves_no_trace():
    player = settled(Conditions(0.04, 5000))
    player.conditions.stalled_until = player.now + 5
    assert len(player.play(5.5)) < 30  # those that had credit, and half a second of play
    player.play(2)
    assert len(frames := player.play(5)) >= 149 and is_whole(frames)


def test_a_route_that_gets_longer_is_not_taken_for_a_queue_for_long():
    player = settled(Conditions(0.04))
    player.conditions.round_trip = 0.35
    player.play(8)
    assert len(frames := player.play(5)) >= 149 and is_whole(frames)


TIMES = st.integers(0, 2**64 - 1) | st.integers(0, 10**7)
RECEIPTS = st.builds(
    pb.Receipt,
    frames=st.integers(0, 60),
    arrivals=st.lists(TIMES, max_size=8),
    sent=TIMES,
    busy=st.just(0) | TIMES,
)


@given(st.lists(st.tuples(st.floats(0, 3), RECEIPTS), max_size=20))
def test_no_receipt_takes_the_window_out_of_bounds(receipts):
    flow, now = FlowControl(Description(name="any", width=8, height=8, fps=30)), 0.0
    window = flow.grant(now, 8)
    for seconds, receipt in receipts:
        for _ in range(3):
            flow.send(now := now + seconds, 1000, 940)
        credits = flow.grant(now, 3, receipt)
        window += credits - 3
        assert credits >= 0 and credit_batch(8) <= window <= most_credits(1)
        assert flow.picture_bytes > 0
