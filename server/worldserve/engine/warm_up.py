"""Measures what each batch size costs, before anybody plays."""

from worldserve.engine.costs import Costs
from worldserve.model.interface import SlotModel
from worldserve.model.timing import open_copies, time_step

TIMING_SECONDS, MOST_ROUNDS = 1.0, 5


def measure_costs(model: SlotModel) -> Costs:
    """Each size's best time, as other programs that start beside us only ever add to it."""
    open_copies(model)
    sizes, rounds = range(1, model.max_batch + 1), list[list[float]]()
    while sum(map(sum, rounds)) < TIMING_SECONDS and len(rounds) < MOST_ROUNDS:
        rounds.append([time_step(model, batch)[1] for batch in sizes])
    for slot in range(model.max_batch):
        model.close(slot)
    return Costs(
        [min(times) for times in zip(*rounds, strict=True)], model.description.step_seconds
    )
