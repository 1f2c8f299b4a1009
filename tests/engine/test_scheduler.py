"""The scheduler on a clock that the tests turn."""

import math
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.stand_in import StandIn
from worldserve.engine.costs import Costs
from worldserve.engine.events import Drawn
from worldserve.engine.line import Arrival
from worldserve.engine.scheduler import Scheduler
from worldserve.engine.sessions import Caller, ControlOp, Controls, OpKind, most_credits
from worldserve.engine.slots import PARK_SECONDS, Quotas
from worldserve.errors import FullError, WorldGoneError
from worldserve.model.interface import Action, Start

PERIOD, MOST_CREDITS = 1 / 30, most_credits(1)


class Simulation:
    """A device that takes exactly the time that its costs say."""

    def __init__(self, slots=64, fixed=0.002, each=0.0007, op=0.003, cores=math.inf, **quotas):
        self._op = op
        costs = Costs([fixed + each * batch for batch in range(1, 33)], PERIOD)
        self.news = []  # of (session or ticket, event)
        self.scheduler = Scheduler(
            StandIn().description, slots, costs, Quotas(**quotas), self.news.extend, cores
        )
        self.now, self.steps = 100.0, []  # of (session, step, when it was drawn)

    def join(self, realtime=True, owner="", visitor="", **options):
        arrival = Arrival(realtime, Caller(owner, visitor), Start(), **options)
        return self.scheduler.seats.join(print, arrival, self.now)

    def open(self, realtime=True, credits=MOST_CREDITS, **options):
        session = self.join(realtime, **options).session
        self.scheduler.pace(session, self.now, credits=credits)
        return session

    def run(self, seconds, on_step=lambda session: None):
        scheduler, until = self.scheduler, self.now + seconds
        while self.now < until:
            began, work = self.now, scheduler.choose(self.now)
            if work is None:
                self.now = max(
                    min(scheduler.next_tick(), until), math.nextafter(self.now, math.inf)
                )
            elif isinstance(work, tuple):
                self.now += self._op
                work[0].world.latest = Drawn(None)
                scheduler.pace(work[0], self.now, opened=True)
                scheduler.op_done(began, self.now)
            else:
                assert len({session.world.slot for session, _ in work}) == len(work)
                self.now += scheduler.costs.seconds(len(work))
                for session, step in work:
                    self.steps.append((session, step, self.now))
                    on_step(session)

    def keep_busy(self, session):
        if session.clock:
            self.scheduler.pace(session, self.now, credits=1)
        else:
            self.scheduler.input(session, Action(), 0, self.now)

    def ticks(self, session):
        return [step.tick for owner, step, _ in self.steps if owner is session]


@settings(max_examples=25)
@given(st.floats(0, 0.006), st.floats(0.0004, 0.006), st.integers(0, 12))
@pytest.mark.slow
def test_everyone_admitted_is_on_time_beside_greedy_lockstep_clients(fixed, each, greedy):
    sim = Simulation(slots=200, fixed=fixed, each=each)
    for _ in range(greedy):
        sim.keep_busy(sim.open(realtime=False))
    players = [sim.open() for _ in range(sim.scheduler.realtime_capacity)]
    with pytest.raises(FullError):
        sim.open()
    sim.run(4, sim.keep_busy)
    sim.steps.clear()
    sim.run(1, sim.keep_busy)
    assert all(at - step.due <= PERIOD for session, step, at in sim.steps if session.clock)
    assert all(len(sim.ticks(player)) in (29, 30, 31) for player in players)


def test_lockstep_clients_share_what_real_time_leaves():
    sim = Simulation()
    for _ in range(20):
        sim.open()
    modest, greedy = sim.open(realtime=False), sim.open(realtime=False)
    for session, count in ((modest, 1), (greedy, 16)):
        for _ in range(count):
            sim.keep_busy(session)
    sim.run(3, sim.keep_busy)
    assert len(sim.ticks(modest)) > 100
    assert abs(len(sim.ticks(modest)) - len(sim.ticks(greedy))) < 10


def test_an_overloaded_device_skips_ticks_and_still_does_control_operations():
    sim = Simulation(each=0.004, realtime=20)
    players = [sim.open() for _ in range(20)]
    sim.run(6, sim.keep_busy)
    assert sim.scheduler.skipped_ticks > 0
    assert all(sim.ticks(player) for player in players)
    players[0].queue.append(ControlOp(OpKind.SAVE, sim.now))
    sim.run(0.4, sim.keep_busy)
    assert not players[0].queue


def test_those_who_play_tick_in_even_groups_over_the_period():
    sim = Simulation(realtime=40)
    players = [sim.open(paused=True) for _ in range(40)]  # as the page opens them
    for player in players[:36:2]:
        sim.scheduler.pace(player, sim.now, paused=False)
    phases = [round(3 * player.clock.origin / PERIOD, 3) % 3 for player in players[:36:2]]
    assert phases[:2] == [0, 1]
    assert Counter(phases) == {0: 6, 1: 6, 2: 6}


def test_a_world_without_credit_waits_and_then_sends_no_burst():
    sim = Simulation()
    session = sim.open(credits=3)
    sim.run(2)
    assert len(sim.steps) == 3
    sim.scheduler.pace(session, sim.now, credits=2**32 - 1)
    assert session.credits == MOST_CREDITS
    sim.run(0.1)
    assert len(sim.steps) <= 3 + 4
    assert sim.ticks(session)[3] >= 60
    assert sim.scheduler.skipped_ticks == 0


def test_a_paused_world_draws_nothing():
    sim = Simulation()
    session = sim.open()
    sim.scheduler.pace(session, sim.now, paused=True)
    sim.run(1)
    assert not sim.steps
    sim.scheduler.pace(session, sim.now, paused=False)
    sim.run(1)
    assert len(sim.steps) == 30


@given(st.lists(st.lists(st.frozensets(st.sampled_from("ab")), max_size=4)))
def test_no_press_is_lost_and_a_held_key_stays_held(inputs_by_tick):
    controls, held = Controls(), frozenset()
    for tick, inputs in enumerate(inputs_by_tick):
        for keys in inputs:
            controls.apply(Action(keys, (1.0, 0.0)), 0, 0.0)
            held = keys
        action = controls.take(tick, 0.0).action
        assert (action.keys, action.mouse) == (held.union(*inputs), (len(inputs), 0))


def test_a_parked_world_lasts_its_stated_time_and_gives_way():
    sim = Simulation(slots=2)
    first, second = sim.open(), sim.open()
    sim.run(0.1)
    scheduler = sim.scheduler
    scheduler.seats.leave(first, sim.now, park=True)
    scheduler.seats.leave(second, sim.now + 1, park=True)
    newcomer = sim.open()
    assert newcomer.world.slot == first.world.slot
    with pytest.raises(WorldGoneError):
        sim.open(world_token=first.world.token)
    scheduler.table.expire(sim.now + PARK_SECONDS)
    with pytest.raises(WorldGoneError):
        sim.open(world_token=second.world.token, owner="someone else")
    assert scheduler.table.find(second.world.token, "")
    scheduler.table.expire(sim.now + PARK_SECONDS + 1)
    assert not scheduler.table.find(second.world.token, "")


@given(st.integers())
def test_no_slot_is_lost_or_held_twice(seed):
    rng, sim, sessions = random.Random(seed), Simulation(slots=4, per_owner=3), []
    for _ in range(80):
        if rng.random() < 0.5 or not sessions:
            token = rng.choice(sessions).world.token if sessions and rng.random() < 0.4 else ""
            try:
                sessions.append(
                    sim.open(rng.random() < 0.5, owner=rng.choice("ab"), world_token=token)
                )
            except (FullError, WorldGoneError):
                continue
        else:  # also sessions that have left already
            sim.scheduler.seats.leave(rng.choice(sessions), sim.now, park=rng.random() < 0.5)
        sim.run(rng.choice([0, 0.01]))
        worlds = list(sim.scheduler.table)
        assert sorted([world.slot for world in worlds] + [*sim.scheduler.table._free]) == [
            0,
            1,
            2,
            3,
        ]
        assert all(sum(world.caller.owner == owner for world in worlds) <= 3 for owner in "ab")
        assert all(session.world in worlds for session in sessions if session.is_live)


def test_a_batch_size_that_the_device_is_bad_at_is_avoided():
    costs = Costs([2.0, 3.0, 4.0, 5.0, 6.0, 9.0], period=100)
    assert [costs.best_batch(size) for size in (1, 4, 5, 6, 99)] == [1, 4, 5, 5, 5]


def test_unclaimed_forks_push_out_at_most_one_parked_world():
    sim = Simulation(slots=5)
    table, greedy, modest = sim.scheduler.table, sim.open().world, sim.open().world
    for _ in range(3):
        table.park(table.take(Caller(), 0), 0)
    table.park(table.take(Caller(), 0, fork_of=greedy), 0)
    with pytest.raises(FullError):
        table.take(Caller(), 0, fork_of=greedy)
    assert table.take(Caller(), 0, fork_of=modest)


@pytest.mark.parametrize(("forks", "seconds", "evicted"), [(62, 0, 61), (62, 3, 62), (1, 3, 1)])
def test_hoarded_forks_give_way_before_a_parked_world(forks, seconds, evicted):
    sim = Simulation(slots=forks + 2)
    table, greedy = sim.scheduler.table, sim.open().world
    table.park(parked := table.take(Caller(), 0), 0)
    for _ in range(forks):
        table.park(table.take(Caller(), 1, fork_of=greedy), 1)
    for _ in range(evicted):
        table.take(Caller(), 1 + seconds)
    assert parked in table
    table.take(Caller(), 1 + seconds)  # a lone new fork's client is on its way
    assert parked not in table


def test_a_client_that_restarts_without_pause_makes_nobody_late():
    sim = Simulation()
    restless = sim.open(realtime=False)
    players = [sim.open() for _ in range(sim.scheduler.realtime_capacity * 2 // 3)]
    sim.run(2, sim.keep_busy)
    sim.steps.clear()
    restless.queue.extend([ControlOp(OpKind.BEGIN, sim.now)] * 1000)
    sim.run(1, sim.keep_busy)
    assert len(restless.queue) < 990
    assert len(sim.steps) > 29 * len(players)
    assert all(at - step.due <= PERIOD for _, step, at in sim.steps)


@pytest.mark.parametrize("share_playing", [0, 0.5])
def test_a_dead_servers_players_are_all_restored_soon_and_nobody_is_late(share_playing):
    sim = Simulation(op=0.008)
    capacity = sim.scheduler.realtime_capacity
    settled = [sim.open() for _ in range(int(capacity * share_playing))]
    sim.run(2, sim.keep_busy)
    sim.steps.clear()
    moved = [sim.open() for _ in range(int(0.9 * capacity) - len(settled))]
    sim.run(1.2, sim.keep_busy)
    assert len(moved) > 10
    assert all(sim.ticks(player) for player in moved)
    assert all(at - step.due <= PERIOD for _, step, at in sim.steps)


def test_costly_encoding_refuses_newcomers_and_ends_no_game():
    simulation = Simulation(cores=2)
    players = [simulation.open() for _ in range(5)]
    simulation.scheduler.encoding_cost.observe(0.008)
    simulation.run(1)
    assert simulation.scheduler.realtime_capacity == 4
    assert all(player.is_ticking for player in players)
    with pytest.raises(FullError):
        simulation.open()


def test_only_ticks_that_lacked_credit_count_as_starved():
    simulation = Simulation()
    scheduler, session = simulation.scheduler, simulation.open(credits=10)
    simulation.run(1)
    scheduler.pace(session, simulation.now, paused=True)
    assert (starved := scheduler.starved_ticks) == pytest.approx(20, abs=1)
    simulation.run(1)
    scheduler.pace(session, simulation.now, credits=10, paused=False)
    assert scheduler.starved_ticks == starved
