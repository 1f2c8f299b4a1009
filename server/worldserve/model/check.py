"""`worldserve check`: plays a model through the slot interface, and says what to change."""

import math
import random
import statistics
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from worldserve.errors import BadInputError, ModelError, WorldserveError
from worldserve.model.global_randomness import watching_randomness
from worldserve.model.interface import Action, SlotModel, Start, random_action
from worldserve.model.timing import open_copies, time_step
from worldserve.model.trial_play import Trace, begin, play, step_together
from worldserve.tracebacks import summarise

BATCH_SIZES = (1, 2, 3, 5)  # broadcasting can hide a mistake at any one of them
PLAY_SECONDS, FEWEST_STEPS, MOST_STEPS = 1.0, 2, 40
# Rounding grows with each step, so inexact runs are compared over their first few. They may differ
# by this share of what sets two unrelated worlds apart.
CLOSE_STEPS, CLOSE_SHARE = 4, 0.25
TIMING_SECONDS = 1.0
_ON_SELF = "keep all that changes in the state, and nothing of it on self or in a global"


class Finding(NamedTuple):
    check: str
    result: Literal["ok", "failed", "skipped"]
    detail: str


class _SkippedError(Exception):
    """The model does not offer what a check is for."""


def check_model(load: Callable[[bool], SlotModel]) -> Iterator[Finding]:
    """`load(True)` builds the model as a server would, and `load(False)` without compiling."""
    checks, is_playable = _Checks(load), True
    for name, check in {
        "loading": checks.load,
        "shapes and types": checks.shapes,
        "same seed, same frames": checks.same_seed,
        "no shared state": checks.no_shared_state,
        "batched equals alone": checks.batched,
        "fork": checks.fork,
        "save and restore": checks.restore,
        "speed": checks.speed,
    }.items():
        if not is_playable:
            yield Finding(name, "skipped", "mend the failure above first")
            continue
        yield (finding := _attempt(name, check))
        is_playable = finding.result != "failed" or check == checks.restore


def _attempt(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, "ok", check())
    except _SkippedError as reason:
        return Finding(name, "skipped", str(reason))
    except (ModelError, BadInputError) as error:
        return Finding(name, "failed", str(error).removeprefix("the model failed: "))
    except WorldserveError:
        raise  # such as a file that is not there
    except Exception as error:
        traceback.print_exc()
        return Finding(name, "failed", summarise(error))


class _Checks:
    """In order: each builds on those before it."""

    def __init__(self, load: Callable[[bool], SlotModel]) -> None:
        self._load, self._is_warm = load, False

    def load(self) -> str:
        self._model = self._load(False)
        return f"{self._model.description.name}, with {self._model.session_bytes:,} bytes a world"

    def shapes(self) -> str:
        model, description, rng = self._model, self._model.description, random.Random(0)
        sizes = sorted({min(size, model.max_batch) for size in BATCH_SIZES})
        for size in sizes:
            for slot in range(size):
                begin(model, slot, Start(seed=slot))
            began = time.perf_counter()
            step_together(model, {slot: random_action(description, rng) for slot in range(size)})
            seconds = (time.perf_counter() - began) / size
        shape, pixels = (description.height, description.width, 3), np.random.default_rng(0)
        for count in {min(1, description.start_images), description.start_images} - {0}:
            images = tuple(pixels.integers(256, size=(count, *shape), dtype=np.uint8))
            begin(model, 0, Start(images=images))
            play(model, 0, [Action()])
        steps = min(max(round(PLAY_SECONDS / seconds), FEWEST_STEPS), MOST_STEPS)
        self._script, self._other_script = (
            [random_action(description, rng) for _ in range(steps)] for _ in range(2)
        )
        self._alone, self._other = (
            self._replay(1, self._script),
            self._replay(2, self._other_script),
        )
        return f"{steps} steps, and batches of {', '.join(map(str, sizes))}"

    def same_seed(self) -> str:
        begin(self._model, 0, Start(seed=1))
        with watching_randomness() as advice:
            play(self._model, 0, self._script)
        if advice:
            raise ModelError(*advice)
        if where := self._replay(1, self._script).difference(self._alone):
            raise ModelError(
                f"with the same seed and keys, the {where} was different: take random numbers in "
                f"reset from torch or the seed, and {_ON_SELF}"
            )
        return "bit for bit"

    def no_shared_state(self) -> str:
        model = self._needs_slots(2)
        trace = begin(model, 1, Start(seed=1))
        for number, (action, other) in enumerate(self._both_scripts()):
            if number in (0, len(self._script) // 2):
                begin(model, 0, Start(seed=2 + number))
            play(model, 0, [other])
            trace.steps += play(model, 1, [action]).steps
        if where := trace.ending_with(model, 1).difference(self._alone):
            raise ModelError(f"playing another world changed this one's {where}: {_ON_SELF}")
        return "a world is the same while another is played and restarted"

    def batched(self) -> str:
        if (size := min(self._model.max_batch, 3)) < 2:
            raise _SkippedError("the model takes one world at a time")
        first, second = self._among_others(size, 10), self._among_others(size, 20)
        advice = (
            "each row may use only its own values: look for a sum, mean, any or softmax over axis "
            "0, an `if` or a [0] on it, batch norm in training mode, or a reshape that mixes rows"
        )
        if where := first.difference(second):
            raise ModelError(f"a world's {where} depends on who shares its batch; {advice}")
        off = self._require_close(first, f"in a batch than alone; {advice}")
        return f"others in the batch change nothing, and frames are {off:.2g} of 255 from alone"

    def fork(self) -> str:
        model, half = self._needs_slots(2), len(self._script) // 2
        if not model.can_save and type(model).fork is SlotModel.fork:
            raise _SkippedError("the model has neither fork nor save")
        begin(model, 0, Start(seed=1))
        play(model, 0, self._script[:half])
        model.close(1)
        model.fork(0, 1)
        for slot in (1, 0):
            rest = play(model, slot, self._script[half:]).ending_with(model, slot)
            if where := rest.difference(self._alone.after(half)):
                raise ModelError(
                    f"after a fork, the {'copy' if slot else 'original'}'s {where} changed: fork "
                    "must copy all of a world, and leave nothing that both go on to change"
                )
        return "the copy is exact and independent"

    def restore(self) -> str:
        if type(self._model).save is SlotModel.save:
            raise _SkippedError("the model has no save, so its players get no failover either")
        begin(self._model, 0, Start(seed=1))
        played = play(self._model, 0, self._script[: (half := len(self._script) // 2)])
        try:
            blob = self._model.save(0)
        except BadInputError as error:
            raise ModelError(f"{error}: keep less in the state, or keep frames as uint8") from None
        self._warm_up()
        advice = "the save must hold all of a world, and each load must give the same weights"
        try:
            restored = begin(self._model, 0, Start(save=blob))
        except BadInputError as error:
            raise ModelError(f"a second load refused the save ({error}): {advice}") from None
        if restored.steps[0][-1].index != played.steps[-1][-1].index:
            raise ModelError(f"a restored world lost its frame number: {advice}")
        rest = play(self._model, 0, self._script[half:])
        off = self._require_close(rest, f"after a restore on a second load: {advice}", half)
        return f"{len(blob):,} bytes; a second load goes on {off:.2g} of 255 from the original"

    def speed(self) -> str:
        self._warm_up()
        open_copies(model := self._model)
        alone, batch = (self._step_seconds(size) for size in (1, model.max_batch))
        description, period = model.description, model.description.step_seconds
        figures = (
            f"{alone * 1e3:.3g} ms a step alone, and "
            f"{model.max_batch * description.frames_per_step / batch:,.0f} frames a second "
            f"in batches of {model.max_batch}" + (f" ({model.runs_on})" if model.runs_on else "")
        )
        if alone > period:
            fps = math.floor(10 * description.frames_per_step / alone) / 10
            raise ModelError(
                f"{figures}, but real time allows {period * 1e3:.3g} ms: lower fps to "
                f"{fps}, make the step cheaper or use a GPU. "
                "Lockstep clients work as it is"
            )
        return figures

    def _warm_up(self) -> None:
        if not self._is_warm:
            del self._model  # two may not fit in memory
            self._model, self._is_warm = self._load(True), True
            self._model.warm_up()

    def _step_seconds(self, size: int) -> float:
        times = [time_step(self._model, size)[1]]
        while sum(times) < TIMING_SECONDS and len(times) < MOST_STEPS:
            times.append(time_step(self._model, size)[1])
        return statistics.median_low(times)

    def _needs_slots(self, count: int) -> SlotModel:
        if self._model.slots < count:
            raise _SkippedError("the model has room for one world only")
        return self._model

    def _both_scripts(self) -> Iterator[tuple[Action, Action]]:
        return zip(self._script, self._other_script, strict=True)

    def _replay(self, seed: int, script: list[Action]) -> Trace:
        trace = begin(self._model, 0, Start(seed=seed))
        trace.steps += play(self._model, 0, script).steps
        return trace.ending_with(self._model, 0)

    def _among_others(self, size: int, their_seed: int) -> Trace:
        """The usual world in row 1, between worlds that are a step older."""
        model, rng = self._model, random.Random(their_seed)
        for slot in range(size):
            begin(model, slot, Start(seed=their_seed + slot))
        step_together(model, dict.fromkeys(range(size), Action()))
        trace = begin(model, 1, Start(seed=1))
        for action in self._script:
            moves = {slot: random_action(model.description, rng) for slot in range(size)}
            trace.steps.append(step_together(model, moves | {1: action})[1])
        return trace.ending_with(model, 1)

    def _require_close(self, trace: Trace, problem: str, after: int | None = None) -> float:
        alone, other = (t if after is None else t.after(after) for t in (self._alone, self._other))
        off = trace.distance(alone, CLOSE_STEPS)
        if off > CLOSE_SHARE * other.distance(alone, CLOSE_STEPS):
            raise ModelError(f"frames are {off:.2g} of 255 different {problem}")
        return off
