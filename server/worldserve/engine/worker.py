"""Does on the model what the scheduler chose, and tells each session what came of it."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar, TypeVarTuple

from worldserve.engine.events import (
    BackedUp,
    Drawn,
    Ended,
    Event,
    Forked,
    Opened,
    Rejected,
    RequestIds,
    Saved,
)
from worldserve.engine.line import Outputs
from worldserve.engine.scheduler import Batch, Scheduler
from worldserve.engine.sessions import ControlOp, OpKind, Session
from worldserve.errors import (
    BadInputError,
    FaultError,
    FullError,
    ModelError,
    NotFiniteError,
    NotServingError,
    SetAsideError,
    WorldserveError,
)
from worldserve.model.interface import Diverged, Failed, SlotModel, StepResult

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_CONTAINED = BadInputError, FullError, ModelError  # they fail one client, and not the server


class Worker:
    """The device thread's own. It takes the lock only while it changes the scheduler's state."""

    def __init__(
        self,
        model: SlotModel,
        scheduler: Scheduler,
        lock: threading.Condition,
        deliver: Callable[[Outputs], None],
        on_batch: Callable[[int], None],
    ) -> None:
        self._model, self._scheduler, self._lock = model, scheduler, lock
        self._deliver, self._on_batch = deliver, on_batch
        self._drawn_at = 0.0  # when the last step's frames were on the host

    def close_released(self) -> None:
        """Call it before a world opens in any of their slots."""
        with self._lock:
            table = self._scheduler.table
            set_aside, released = table.set_aside, table.released
            table.set_aside, table.released = [], []
        for session in set_aside:
            with suppress(*_CONTAINED):  # the client keeps its last backup
                snapshot = self._call(self._model.snapshot, session.world.slot)
                self._deliver([(session, BackedUp(snapshot, is_last=True))])
            self._deliver([(session, Ended(SetAsideError("a player needed this world's slot")))])
        for slot in released:
            with suppress(*_CONTAINED):
                self._call(self._model.close, slot)

    def step(self, batch: Batch) -> None:
        began = time.monotonic()
        slots, actions = [s.world.slot for s, _ in batch], [step.action for _, step in batch]
        on_drawn = partial(self._hand_out, batch, began)
        try:
            results = self._call(self._model.advance, slots, actions, on_drawn)
        except _CONTAINED as error:
            # Nobody knows whose fault a batch's is, so its clients may go on from their backups.
            told = error if len(batch) == 1 else FaultError(str(error))
            with self._lock:
                outputs: Outputs = [self.end(session, told) for session, _ in batch]
            self._deliver(outputs)
            return
        for (session, _), result in zip(batch, results, strict=True):
            if isinstance(result, list):
                self._back_up(session, len(result))
        is_young = any(s.world.steps < self._model.steps_to_fill for s, _ in batch)
        drawing, after = self._drawn_at - began, time.monotonic() - self._drawn_at
        self._scheduler.costs.observe(len(batch), drawing, after, is_young=is_young)
        for session, _ in batch:
            session.world.steps += 1
        self._on_batch(len(batch))

    def _hand_out(self, batch: Batch, began: float, results: list[StepResult]) -> None:
        finished = self._drawn_at = time.monotonic()
        self._scheduler.step_done(batch, finished)
        outputs: Outputs = []
        for (session, step), result in zip(batch, results, strict=True):
            if isinstance(result, Diverged | Failed) or not result:
                with self._lock:
                    outputs.append(self.end(session, _why_no_frames(result)))
                continue
            for place, picture in enumerate(result):
                session.world.latest = drawn = Drawn(
                    picture,
                    step.input_id,
                    step.tick,
                    step.input_wait,
                    step.due,
                    began,
                    finished,
                    place,
                    len(result) - 1 - place,
                    step.prompt_id,
                    step.action.prompt,
                )
                outputs.append((session, drawn))
        self._deliver(outputs)

    def _back_up(self, session: Session, frames: int) -> None:
        """Part of the step, so that capacity allows for it, and it holds up no opens."""
        world = session.world
        world.since_backup += frames
        if session.backup_every < math.inf and world.since_backup >= session.backup_every:
            world.since_backup = 0
            with suppress(*_CONTAINED):  # the client keeps its last one
                snapshot = self._call(self._model.snapshot, world.slot)
                self._deliver([(session, BackedUp(snapshot))])

    def _call(self, method: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """An exception in the model fails one client, unless the device is broken."""
        try:
            return method(*arguments)
        except Exception as error:
            raise self._model.contain(error) from None

    def attempt(self, session: Session, op: ControlOp) -> Outputs:
        try:
            return self._do(session, op)
        except _CONTAINED as error:
            if session.opened:
                return [(session, Rejected(error, RequestIds(op.request_id)))]
            with self._lock:
                return [self.end(session, error)]

    def _do(self, session: Session, op: ControlOp) -> Outputs:
        world = session.world
        match op.kind:
            case OpKind.BEGIN | OpKind.ATTACH:
                if op.kind is OpKind.BEGIN:
                    world.seed, picture = self._call(self._model.open, world.slot, op.start)
                    world.latest, world.steps, world.since_backup = Drawn(picture), 0, 0
                elif session.clock:  # the backup that its client holds may be old
                    world.since_backup = math.inf
                assert world.latest
                scene = self._call(self._model.scene, world.slot)
                with self._lock:
                    self._scheduler.pace(session, time.monotonic(), opened=True)
                return [(session, Opened(world.seed, world.token, world.latest, scene))]
            case OpKind.FORK:
                return [(session, self._fork(session))]
            case OpKind.SAVE:
                return [(session, Saved(self._call(self._model.save, world.slot), draining=False))]
            case OpKind.DRAIN:
                outputs: Outputs = []
                if world.latest:  # or its start is still being prepared
                    with suppress(*_CONTAINED):
                        blob = self._call(self._model.save, world.slot)
                        outputs.append((session, Saved(blob, draining=True)))
                moved = NotServingError("the server is shutting down")
                with self._lock:
                    return [*outputs, self.end(session, moved)]
            case OpKind.CLOSE:
                with self._lock:
                    return [self.end(session, None)]

    def _fork(self, session: Session) -> Forked:
        source, table = session.world, self._scheduler.table
        with self._lock:
            if not session.is_live:  # making room could evict the very world that is to be copied
                raise BadInputError("the session has ended")
            twin = table.take(source.caller, time.monotonic(), fork_of=source)
            twin.seed, twin.steps = source.seed, source.steps
            twin.since_backup = source.since_backup  # its client has only the source's backup
            twin.latest = source.latest and replace(source.latest, input_id=0, prompt_id=0)
            table.park(twin, time.monotonic())
        self.close_released()
        try:
            self._call(self._model.fork, source.slot, twin.slot)
        except _CONTAINED:
            with self._lock:
                table.release(twin)
            raise
        return Forked(twin.token)

    def end(self, session: Session, error: WorldserveError | None) -> tuple[Session, Event]:
        """With the lock held, on any thread."""
        self._scheduler.seats.leave(session, time.monotonic(), park=False)
        return session, Ended(error)


def _why_no_frames(result: StepResult) -> WorldserveError:
    if isinstance(result, Diverged):
        where = result.where and f", in {result.where}"
        return NotFiniteError(f"this world is no longer finite{where}")
    return result.error if isinstance(result, Failed) else ModelError("the step gave no frames")
