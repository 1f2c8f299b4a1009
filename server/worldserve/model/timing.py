"""Times a model through its own interface."""

import time
from collections.abc import Iterator, Sequence

from worldserve.model.interface import Action, Failed, SlotModel, Start, StepResult

STRIDE_STEPS = 3


def time_step(model: SlotModel, batch: int) -> tuple[float, float]:
    return time_slots(model, range(batch))


def time_slots(model: SlotModel, slots: Sequence[int]) -> tuple[float, float]:
    """Seconds until one batch's frames are on the host, and until it is committed too."""
    began = drawn = time.perf_counter()

    def note(results: list[StepResult]) -> None:
        nonlocal drawn
        _wait_for_pictures(results)
        drawn = time.perf_counter()

    results = model.advance(slots, [Action()] * len(slots), note)
    model.wait()
    finished = time.perf_counter()
    for result in results:
        if isinstance(result, Failed):
            raise result.error
    return drawn - began, finished - began


def time_in_stride(model: SlotModel, batch: int) -> tuple[float, float]:
    """As `time_step`, but the second figure is the time between steps of a busy server.

    That queues a step while the device still decodes and commits the last. A wait after each step
    would leave a GPU idle while the host prepares the next.
    """
    slots, actions = range(batch), [Action()] * batch
    drawn, _ = time_step(model, batch)
    returned, last = [], model.advance(slots, actions)  # from an idle device, so not counted
    for _ in range(STRIDE_STEPS + 1):
        results = model.advance(slots, actions)
        _wait_for_pictures(last)  # or a slow decoder could fall ever further behind, unseen
        returned.append(time.perf_counter())
        last = results
    model.wait()
    return drawn, (returned[-1] - returned[0]) / STRIDE_STEPS


def _wait_for_pictures(results: list[StepResult]) -> None:
    if isinstance(last := results[-1], list) and last[-1].wait:
        last[-1].wait()


def open_copies(model: SlotModel) -> None:
    """A world in each slot of the largest batch, old enough for a step to cost all that it can."""
    for _ in opening_copies(model, range(model.max_batch), model.prepare(Start())):
        pass


def opening_copies(model: SlotModel, slots: Sequence[int], start: Start) -> Iterator[None]:
    """The same in these slots, with a pause after each call of the model."""
    opened = 1 if model.steps_to_fill and model.can_save else len(slots)
    for slot in slots[:opened]:
        model.open(slot, start)
        yield
    for _ in range(model.steps_to_fill):
        time_slots(model, slots[:opened])
        yield
    for slot in slots[opened:]:
        model.fork(slots[0], slot)
        yield
