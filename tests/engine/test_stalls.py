"""What a stall costs, and whom admission lets in: the real scheduler on a simulated device."""

import math
import random
from collections import Counter
from itertools import count

import pytest

from tests import h100_stand_in as h100
from tests.engine.test_scheduler import PERIOD, Simulation
from worldserve.engine.costs import Costs
from worldserve.engine.punctuality import WINDOW_SECONDS, Punctuality
from worldserve.errors import FullError

H100 = [h100.step_seconds(batch) for batch in range(1, 33)], 0.28
ONE_CORE = [0.008 * batch for batch in range(1, 13)], None


def random_device(rng):
    if rng.random() < 0.5:
        fixed, each = rng.uniform(0, 0.012), rng.uniform(0.0004, 0.002)
        return [fixed + each * batch for batch in range(1, 33)], rng.uniform(0.1, 0.3)
    fixed, each = rng.uniform(0, 0.004), rng.uniform(0.002, 0.012)
    return [fixed + each * batch for batch in range(1, 13)], None


class Play:
    """Steps take their time give or take `jitter`, and a GPU commits behind the host's back."""

    SEND_SECONDS = 0.002  # from the host to the player

    def __init__(self, device, rng, share=1.0, jitter=0.0):
        self.times, queued = device
        self._queued, self._rng, self._jitter = queued, rng, jitter
        self.sim = sim = Simulation(slots=128)
        sim.scheduler.costs = Costs(list(self.times), PERIOD, queued)
        players = max(1, round(share * sim.scheduler.realtime_capacity))
        self.players = [sim.open() for _ in range(players)]
        sim.run(8, sim.keep_busy)
        self._free_at = sim.now

    def lost(self, seconds, stall=0.0):
        """Each player's late and skipped frames. The stall comes inside a step, or between two."""
        sim, scheduler, lost = self.sim, self.sim.scheduler, Counter()
        until, stall_at = sim.now + seconds, sim.now + self._rng.uniform(0, 2 * PERIOD)
        expected = {player: player.clock.tick for player in self.players}
        while sim.now < until:
            began, batch = sim.now, scheduler.choose(sim.now)
            if batch:
                whole = self.times[len(batch) - 1] * self._rng.lognormvariate(0, self._jitter)
                self._free_at = max(self._free_at, began) + whole
                drawn = self._free_at - whole * (self._queued or 0.3)
                sim.now = drawn if self._queued else self._free_at
            else:
                drawn = sim.now = max(scheduler.next_tick(), math.nextafter(began, math.inf))
                scheduler.costs.rest(sim.now - began)
            if sim.now >= stall_at:
                sim.now, drawn, stall_at = sim.now + stall, drawn + stall, math.inf
            if batch:
                scheduler.step_done(batch, drawn)
                scheduler.costs.observe(len(batch), drawn - began, sim.now - drawn)
            for player, step in batch or ():
                is_late = drawn + self.SEND_SECONDS > step.due + PERIOD
                lost[player] += step.tick - expected[player] + is_late
                expected[player] = step.tick + 1
                sim.keep_busy(player)
        assert all(sim.now - player.clock.due < 2 * PERIOD for player in self.players)
        return lost


def test_an_h100_takes_40_players_and_one_core_3():
    assert len(Play(H100, random.Random(0)).players) == 40
    assert len(Play(ONE_CORE, random.Random(0)).players) == 3


@pytest.mark.parametrize("device", [H100, ONE_CORE, None], ids=["h100", "one core", "random"])
@pytest.mark.parametrize("seed", range(8))
def test_a_stall_costs_each_player_at_most_a_frame_for_each_period_begun(device, seed):
    rng = random.Random(seed)
    play = Play(device or random_device(rng), rng, share=rng.choice([1, 1, rng.random()]))
    assert not play.lost(0.5).total()
    for stall in (0.025, rng.uniform(0, PERIOD), rng.uniform(PERIOD, 0.2)):
        assert max(play.lost(2, stall).values()) <= math.ceil(stall / PERIOD)


@pytest.mark.parametrize("device", [H100, ONE_CORE, None], ids=["h100", "one core", "random"])
@pytest.mark.parametrize("seed", range(4))
def test_those_admitted_are_99_percent_on_time_though_steps_vary(device, seed):
    rng = random.Random(seed)
    device = device or random_device(rng)
    play = Play(device, rng, jitter=0.05 if device[1] else 0.2)
    assert play.lost(10).total() <= 0.01 * len(play.players) * 10 / PERIOD


def test_a_gpu_that_rests_between_steps_does_not_seem_faster():
    play = Play(H100, random.Random(0), share=0.75)
    play.lost(2)
    assert play.sim.scheduler.realtime_capacity == 40


def test_a_gpu_that_lowers_its_clock_is_seen_to_before_it_is_full():
    play = Play(H100, random.Random(0), share=0.75)
    play.times = [1.12 * seconds for seconds in play.times]
    assert not play.lost(8).total()
    assert 35 <= play.sim.scheduler.realtime_capacity <= PERIOD * 32 / play.times[31]


def test_the_host_limits_a_device_that_is_far_too_fast():
    sim = Simulation(slots=128, fixed=0.0005, each=0.00001)
    assert sim.scheduler.realtime_capacity == 80


def most_players(playing, lost_by_second):
    """After each second in which these shares of the steps were lost."""
    punctuality, limits = Punctuality(), []
    for now, share in zip(count(), lost_by_second):
        punctuality.due, punctuality.lost = 30 * playing, round(share * 30 * playing)
        punctuality.review(now, playing, 40)
        limits.append(punctuality.most_players)
    return limits


def test_only_lateness_that_recurs_under_load_takes_seats_away():
    assert min(most_players(30, [0, 0.9] + [0] * 20)) == math.inf
    assert min(most_players(30, [0.005] * 30)) == math.inf
    assert min(most_players(5, [0.5] * 30)) == math.inf
    assert most_players(30, [0.011] * WINDOW_SECONDS)[-1] == 29


def test_seats_come_back_a_few_at_a_time_and_all_at_once_when_nobody_plays():
    limits = most_players(30, [0.5] * 2 + [0] * 6 * WINDOW_SECONDS)
    assert limits[1::WINDOW_SECONDS] == [29, 31, 33, 35, 37, 39, math.inf]
    punctuality = Punctuality()
    punctuality.most_players = 11
    for now in range(WINDOW_SECONDS):
        punctuality.review(now, 0, 40)
    assert punctuality.most_players == math.inf


def test_a_newcomer_is_refused_while_the_service_sends_frames_late():
    play = Play(H100, random.Random(0), share=0.5)
    scheduler = play.sim.scheduler
    for _ in range(3):
        play.lost(1)
        scheduler.punctuality.lost += 1000
        scheduler.review(play.sim.now)
    with pytest.raises(FullError):
        play.sim.open()
