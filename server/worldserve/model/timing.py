"""Times a model through its own interface."""

import time

from worldserve.model.interface import Action, Failed, SlotModel, Start, StepResult


def time_step(model: SlotModel, batch: int) -> tuple[float, float]:
    """Seconds until one batch's frames are on the host, and until it is committed too."""
    began = drawn = time.perf_counter()

    def note(results: list[StepResult]) -> None:
        nonlocal drawn
        if isinstance(last := results[-1], list) and last[-1].wait:
            last[-1].wait()
        drawn = time.perf_counter()

    results = model.advance(range(batch), [Action()] * batch, note)
    model.wait()
    finished = time.perf_counter()
    for result in results:
        if isinstance(result, Failed):
            raise result.error
    return drawn - began, finished - began


def open_copies(model: SlotModel) -> None:
    """A world in each slot of the largest batch, old enough for a step to cost all that it can."""
    start = model.prepare(Start())
    opened = 1 if model.steps_to_fill and model.can_save else model.max_batch
    for slot in range(opened):
        model.open(slot, start)
    for _ in range(model.steps_to_fill):
        time_step(model, opened)
    for slot in range(opened, model.max_batch):
        model.fork(0, slot)
