"""Capacity, replay time and hangs, on a clock that the tests turn."""

import queue
import random
import signal
import threading
import time

import pytest

from tests import h100_stand_in
from tests.engine.test_scheduler import PERIOD, Simulation
from tests.h100_stand_in import H100StandIn
from tests.processes import serve_stand_in, wait_until
from tests.stand_in import StandIn
from tests.wire import RawGrpc
from worldserve.engine import measuring
from worldserve.engine.costs import Costs
from worldserve.engine.engine import Engine
from worldserve.engine.events import Opened
from worldserve.engine.line import Arrival
from worldserve.engine.slots import Quotas
from worldserve.engine.watchdog import Watchdog
from worldserve.errors import NotServingError
from worldserve.model import timing
from worldserve.model.interface import Snapshot, Start
from worldserve.service.backups import REPLAY_SECONDS, Backups
from worldserve_client import Client


class Device(StandIn):
    """It is its own clock, and its steps take `factor` times as long, plus `delay`."""

    def __init__(self, monkeypatch, factor=1.0, delay=0.0):
        super().__init__(slots=64)
        self.now, self.factor, self.delay = 0.0, factor, delay
        for module in (measuring, timing):
            monkeypatch.setattr(module, "time", self)
        self.costs = measuring.measure_costs(self)
        self.scheduler = Simulation().scheduler
        self.scheduler.costs = self.costs
        self.prober = measuring.Prober(self, self.costs, is_wanted=lambda: False)

    def monotonic(self):
        return self.now

    perf_counter = monotonic

    def seconds(self, batch):
        return (0.002 + 0.0019 * batch) * self.factor + self.delay

    def step(self, slots, actions):
        self.now += self.seconds(len(slots))
        return super().step(slots, actions)

    def serve(self, seconds, batch=0, wait=0.5, probes=True):
        """Returns the capacity after this long of steps with a wait between them."""
        until = self.now + seconds
        while self.now < until:
            self.now += wait
            self.costs.rest(wait)
            if batch:
                self.now += self.seconds(batch)
                self.costs.observe(batch, self.seconds(batch))
            if probes and self.prober.is_due:
                self.prober.probe(self.scheduler.slots_to_probe())
        return self.costs.realtime_capacity


LOADS = {
    "idle": {},
    "a light lockstep client": {"batch": 1, "wait": 0.2},
    "one player": {"batch": 1, "wait": PERIOD, "probes": False},
    "busy": {"batch": 6, "wait": 0, "probes": False},
}


@pytest.mark.parametrize("load", LOADS)
def test_capacity_follows_a_slow_spell_both_ways_within_15_s(monkeypatch, load):
    device = Device(monkeypatch)
    usual = device.serve(15, **LOADS[load])
    assert usual == 12
    device.factor = 3
    assert device.serve(15, **LOADS[load]) <= 4
    device.factor = 1
    assert usual - 1 <= device.serve(15, **LOADS[load]) <= usual


@pytest.mark.parametrize("slowness", [{"factor": 12}, {"delay": 0.1}], ids=str)
@pytest.mark.parametrize("load", LOADS)
def test_a_slow_warm_up_is_corrected_within_15_s_and_not_overdone(monkeypatch, load, slowness):
    device = Device(monkeypatch, **slowness)
    assert device.costs.realtime_capacity == 1
    device.factor, device.delay = 1, 0
    least = 6 if load == "one player" else 11  # nothing shows yet what batching gains
    assert least <= device.serve(15, **LOADS[load]) <= 12
    assert not device.worlds


def test_neither_young_worlds_nor_a_hiccup_move_capacity():
    costs = Costs([0.003, 0.005], PERIOD)
    usual = costs.realtime_capacity
    for _ in range(100):
        costs.observe(2, 0.001, is_young=True)
    assert costs.realtime_capacity == usual
    costs.observe(2, 14.0)
    assert costs.realtime_capacity == usual


def test_start_up_times_every_size_that_players_wait_for_and_few_others(monkeypatch):
    device = Device(monkeypatch)
    assert device.costs.measured == pytest.approx([device.seconds(n) for n in range(1, 17)])
    assert device.now < 0.6
    assert Device(monkeypatch, factor=10).now < 1.5


def test_a_gpus_queued_commit_is_measured():
    costs = measuring.measure_costs(H100StandIn(slots=2))
    assert costs.measured[1] >= h100_stand_in.step_seconds(2)
    assert costs.is_queued and not measuring.measure_costs(StandIn(slots=2)).is_queued


def test_slots_are_closed_without_the_engines_lock_and_before_they_open_again():
    calls, events = [], queue.SimpleQueue()

    class Model(StandIn):
        def open(self, slot, start):
            calls.append("open")
            return super().open(slot, start)

        def close(self, slot):
            if engine:
                calls.append("close")
                engine.census()  # takes the lock
            super().close(slot)

    engine, model = None, Model(slots=1, fps=1)
    engine = Engine(model, lambda outputs: [events.put(e) for _, e in outputs], Quotas())
    calls.clear()
    arrival = Arrival(False, start=model.prepare(Start()))
    engine.leave(engine.join(print, arrival), park=False)
    engine.join(print, arrival)
    threading.Thread(target=engine.run, daemon=True).start()
    assert isinstance(events.get(timeout=30), Opened)
    assert calls == ["close", "open"]
    engine.stop(NotServingError("the test is over"))


def test_a_probe_uses_only_free_slots_and_never_delays_a_tick():
    sim = Simulation(slots=4)
    first, _ = sim.open(realtime=False), sim.open(realtime=False)
    sim.scheduler.seats.leave(first, sim.now, park=False)
    assert sim.scheduler.slots_to_probe() == [0, 2, 3]
    sim.open()
    sim.run(0.1)
    assert sim.scheduler.slots_to_probe() == []


@pytest.mark.slow
def test_a_server_whose_warm_up_was_slow_finds_its_capacity():
    settings = {"each": 0.001, "max_batch": 2, "slow_steps": 6}
    with serve_stand_in(**settings) as server, Client(server.address) as client:
        assert "Room for 1 real-time" in server.log
        wait_until(lambda: client.describe().realtime_capacity > 2, 60)


@pytest.mark.parametrize(("each", "sessions"), [(0.043, 1), (0.004, 1), (0.004, 12), (0.0001, 1)])
def test_what_lockstep_clients_must_replay_fits_its_time(each, sessions):
    sim = Simulation(each=each)
    clients = [sim.open(realtime=False) for _ in range(sessions)]
    backups = Backups(StandIn().description, None, sim.scheduler.replayable_steps)
    # Two pieces, so it is whole one frame after it began.
    backups.begin(Snapshot(lambda: random.Random(0).randbytes(60_000)))
    sim.run(1)
    began = sim.now
    for client in clients * (backups.every + 1):
        sim.keep_busy(client)
    sim.run(5)
    replay = sim.steps[-1][2] - began
    assert replay <= REPLAY_SECONDS
    assert replay > REPLAY_SECONDS / 2 or backups.every == 4 * 30 - 2


def test_only_time_that_the_process_ran_counts_towards_a_hang():
    watchdog, step = Watchdog(), object()
    watchdog.watch(step, 100.0)
    assert watchdog.watch(step, 114.0) < 1
    assert max(watchdog.watch(step, 114 + tenth / 10) for tenth in range(101)) > 10
    assert watchdog.watch(object(), 124.1) == 0


@pytest.mark.slow
def test_a_server_that_is_stopped_inside_a_step_goes_on():
    with (
        serve_stand_in(impatient=True, open_seconds=0.3, max_batch=1) as server,
        RawGrpc(server) as stream,
    ):
        stream.open()
        for _ in range(10):
            stream.send(restart={})
        stream.receive()
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(2)
        server.process.send_signal(signal.SIGCONT)
        assert all(stream.receive().HasField("opened") for _ in range(9))
