"""Measures what batches cost: before anybody plays, and again whenever the device is idle."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import numpy as np

from worldserve.engine.costs import Costs
from worldserve.model.interface import Action, SlotModel, Start
from worldserve.model.timing import open_copies, opening_copies, time_slots, time_step

BRIEF_TIMING_SECONDS, TIMING_SECONDS, MOST_ROUNDS = 0.35, 1.0, 5
EVERY_SIZE_SHARE = 0.6  # of a period
PROBE_STEPS = 3
REST_SECONDS, REST_FACTOR = 2.0, 8  # between probes: this long, or this many times the last one
YIELD_SECONDS = 0.1  # after this long, a probe gives way to any client
LONGEST_PERIOD_SECONDS = 0.25  # a video world's probe would hold up a newcomer for too long


def measure_costs(model: SlotModel) -> Costs:
    """Each size's best time, as other programs that start beside us only ever add to it."""
    open_copies(model)
    period, began = model.description.step_seconds, time.perf_counter()
    times: dict[int, tuple[float, float]] = {}  # until drawn, and until committed
    size = 0
    while size < model.max_batch:
        # Players never wait for the larger sizes, so it is enough to time some of those.
        is_brief = not times or times[size][1] < EVERY_SIZE_SHARE * period
        size = size + 1 if is_brief else min(2 * size, model.max_batch)
        times[size] = time_step(model, size)
    again = [size for size in times if size == 1 or times[size][1] < period]
    is_queued = _queues_work(model)
    for done in range(1, MOST_ROUNDS):
        # Admission leaves a GPU less slack than a CPU, so its times must be the more exact.
        limit = TIMING_SECONDS if is_queued or done == 1 else BRIEF_TIMING_SECONDS
        if time.perf_counter() - began > limit:
            break
        for size in again:
            times[size] = min(times[size], time_step(model, size), key=lambda pair: pair[1])
    queued_share = None
    if is_queued:
        queued_share = statistics.median(1 - drawn / whole for drawn, whole in times.values())
    for slot in range(model.max_batch):
        model.close(slot)
    sizes = range(1, model.max_batch + 1)
    measured = np.interp(sizes, list(times), [whole for _, whole in times.values()])
    return Costs(measured.tolist(), period, queued_share)


def _queues_work(model: SlotModel) -> bool:
    drawn = model.step([0], [Action()])
    model.commit()
    if callable(drawn):
        drawn()
    model.wait()
    return callable(drawn)


class Prober:
    """Times worlds of its own in free slots, so that capacity is right when players arrive."""

    def __init__(self, model: SlotModel, costs: Costs, is_wanted: Callable[[], bool]) -> None:
        self._model, self._costs, self._is_wanted = model, costs, is_wanted
        is_brief = costs.period <= LONGEST_PERIOD_SECONDS
        # Prepared now, as later only the service's thread may prepare.
        self._start = model.prepare(Start()) if is_brief else None
        self._due = REST_SECONDS

    @property
    def is_due(self) -> bool:
        return self._start is not None and self._costs.rested >= self._due

    def probe(self, slots: list[int]) -> None:
        """A slot may be given out meanwhile: this thread opens it only after it is closed here."""
        began = time.monotonic()
        try:
            with ExitStack() as closing:
                for slot in slots:
                    closing.callback(self._model.close, slot)
                for _ in self._time_steps(slots):
                    if time.monotonic() - began > YIELD_SECONDS and self._is_wanted():
                        break
        except Exception as error:
            self._model.contain(error)
            self._start = None  # clients' steps will have to tell
        self._due = self._costs.rested + max(REST_SECONDS, REST_FACTOR * (time.monotonic() - began))

    def _time_steps(self, slots: list[int]) -> Iterator[None]:
        assert self._start
        yield from opening_copies(self._model, slots, self._start)
        times = []
        for _ in range(PROBE_STEPS):
            yield
            times.append(time_slots(self._model, slots)[1])
        self._costs.remeasure(len(slots), statistics.median(times))
