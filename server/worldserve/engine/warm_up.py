"""Times a model through its own interface."""

import time

from worldserve.engine.costs import Costs
from worldserve.models.interface import Action, Start, WorldModel

TIMING_SECONDS, MOST_ROUNDS = 0.25, 30


def time_step(model: WorldModel, batch: int) -> tuple[float, float]:
    """Seconds until one batch's frames are on the host, and until it is committed too."""
    began = time.perf_counter()
    model.step(range(batch), [Action()] * batch)
    drawn = time.perf_counter()
    model.commit()
    model.wait()
    return drawn - began, time.perf_counter() - began


def open_copies(model: WorldModel) -> None:
    """A world in each slot of the largest batch."""
    model.open(0, Start())
    for slot in range(1, model.max_batch):
        model.fork(0, slot)


def measure_costs(model: WorldModel) -> Costs:
    largest = model.max_batch
    open_copies(model)
    alone, together = (_typical_seconds(model, batch) for batch in (1, largest))
    for slot in range(largest):
        model.close(slot)
    each = (together - alone) / (largest - 1) if largest > 1 else alone
    each = min(max(each, alone / 100), alone)  # noise must not make either part negative
    return Costs(alone - each, each, largest, model.description.step_seconds)


def _typical_seconds(model: WorldModel, batch: int) -> float:
    """The lower quartile, because other programs starting up beside us only ever add time."""
    times: list[float] = []
    while sum(times) < TIMING_SECONDS and len(times) < MOST_ROUNDS:
        times.append(time_step(model, batch)[1])
    return sorted(times)[len(times) // 4]
