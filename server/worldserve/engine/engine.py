"""The one device thread: choose, run, record. Any thread may call the public methods."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeAlias, TypeVar, TypeVarTuple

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
from worldserve.engine.scheduler import Batch, Scheduler
from worldserve.engine.sessions import ControlOp, OpKind, Session
from worldserve.engine.slots import Quotas
from worldserve.engine.warm_up import measure_costs
from worldserve.errors import (
    BadInputError,
    FaultError,
    FullError,
    ModelError,
    NotFiniteError,
    NotServingError,
    TakenOverError,
    WorldserveError,
)
from worldserve.model.interface import Action, Diverged, Failed, SlotModel, Start, StepResult

Outputs: TypeAlias = list[tuple[Session, Event]]
Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_CONTAINED = BadInputError, FullError, ModelError  # they fail one client, and not the server
IDLE_WAKE_SECONDS = 1.0  # to expire parked worlds
HUNG_SECONDS, HUNG_FACTOR = 10.0, 50  # work hangs after this long, or this many usual batches


class Engine:
    """Build it and call `run` on the same thread, which then owns the model."""

    def __init__(
        self,
        model: SlotModel,
        deliver: Callable[[Outputs], None],
        quotas: Quotas,
        on_batch: Callable[[int], None] = lambda size: None,
    ) -> None:
        self.model, self.description = model, model.description
        self.reference_error = model.warm_up()
        self.scheduler = Scheduler(model.description, model.slots, measure_costs(model), quotas)
        self._deliver, self._on_batch = deliver, on_batch
        self._changed = threading.Condition(threading.Lock())
        self._busy_since: float | None = None
        self._draining = self._stopping = self._has_slept = False

    def open(
        self,
        notify: Callable[[Event], None],
        *,
        realtime: bool,
        start: Start | None = None,
        owner: str = "",
        world_token: str = "",
        or_new: bool = False,
    ) -> Session:
        """With no start, a new world only holds its slot, until it is asked to `BEGIN`.

        `or_new` gives a new world when `world_token` names none here.
        """
        with self._changed:
            if self._draining or self._stopping:
                raise NotServingError("the server is shutting down")
            session, displaced = self.scheduler.open(
                notify,
                time.monotonic(),
                realtime=realtime,
                start=start,
                owner=owner,
                world_token=world_token,
                or_new=or_new,
            )
            self._changed.notify()
        if displaced:
            self._deliver([(displaced, Ended(TakenOverError("another stream resumed this world")))])
        return session

    def input(self, session: Session, action: Action, input_id: int) -> None:
        with self._changed:
            self.scheduler.input(session, action, input_id, time.monotonic())
            if not session.clock:
                self._changed.notify()

    def switch_prompt(self, session: Session, action: Action, input_id: int) -> None:
        with self._changed:
            session.controls.switch_prompt(action, input_id)

    def pace(self, session: Session, *, credits: int = 0, paused: bool | None = None) -> None:
        with self._changed:
            if self.scheduler.pace(session, time.monotonic(), credits=credits, paused=paused):
                self._changed.notify()

    def ask(
        self, session: Session, kind: OpKind, start: Start | None = None, request_id: int = 0
    ) -> None:
        with self._changed:
            if kind is OpKind.BEGIN:
                session.controls.forget_presses()
            session.queue.append(ControlOp(kind, time.monotonic(), start or Start(), request_id))
            self._changed.notify()

    def back_up_every(self, session: Session, frames: int) -> None:
        with self._changed:
            session.backup_every = frames

    def backlog(self, session: Session) -> int:
        """Requests that wait for the device."""
        with self._changed:
            return len(session.queue)

    def leave(self, session: Session, *, park: bool) -> None:
        with self._changed:
            self.scheduler.leave(session, time.monotonic(), park=park)

    def drain(self) -> None:
        """Admit nobody, and end each session with a save once its requests are answered."""
        with self._changed:
            self._draining = True
            for session in self.scheduler.table.sessions():
                session.queue.append(ControlOp(OpKind.DRAIN, time.monotonic()))
            self._changed.notify()

    def stop(self, error: WorldserveError) -> None:
        """End every session with this error, and let `run` return."""
        with self._changed:
            self._stopping = True
            outputs: Outputs = [self._end(s, error) for s in self.scheduler.table.sessions()]
            self._changed.notify()
        self._deliver(outputs)

    def census(self) -> Counter[str]:
        with self._changed:
            return Counter(
                "parked" if not world.session else "realtime" if world.session.clock else "lockstep"
                for world in self.scheduler.table
            )

    def check_progress(self) -> None:
        """Raise if the device thread has been inside one piece of work for far too long."""
        since, costs = self._busy_since, self.scheduler.costs
        limit = max(HUNG_SECONDS, HUNG_FACTOR * costs.seconds(costs.max_batch))
        if since is not None and time.monotonic() - since > limit:
            raise FaultError(f"a step has hung for over {limit:.0f} s")

    def run(self) -> None:
        while work := self._wait_for_work():
            self._busy_since = began = time.monotonic()
            if isinstance(work, list):
                self._step(work)
            else:
                self._deliver(self._attempt(*work))
                self.model.wait()
                self.scheduler.op_done(began, time.monotonic())
            self._busy_since = None

    def _wait_for_work(self) -> Batch | tuple[Session, ControlOp] | None:
        scheduler, self._has_slept = self.scheduler, False
        with self._changed:
            while not self._stopping:
                now = time.monotonic()
                scheduler.table.expire(now)
                self._close_released()
                if work := scheduler.choose(now):
                    return work
                self._has_slept = True
                if not self._changed.wait(min(scheduler.next_tick() - now, IDLE_WAKE_SECONDS)):
                    scheduler.costs.rest(time.monotonic() - now)
        return None

    def _close_released(self) -> None:
        """With the lock held, so that a slot is closed before its next world opens."""
        while self.scheduler.table.released:
            with suppress(*_CONTAINED):
                self._call(self.model.close, self.scheduler.table.released.pop())

    def _step(self, batch: Batch) -> None:
        began = time.monotonic()
        slots, actions = [s.world.slot for s, _ in batch], [step.action for _, step in batch]
        on_drawn = partial(self._hand_out, batch, began)
        try:
            results = self._call(self.model.advance, slots, actions, on_drawn)
        except _CONTAINED as error:
            # Nobody knows whose fault a batch's is, so its clients may go on from their backups.
            told = error if len(batch) == 1 else FaultError(str(error))
            with self._changed:
                outputs = [self._end(session, told) for session, _ in batch]
            self._deliver(outputs)
            return
        for (session, _), result in zip(batch, results, strict=True):
            if isinstance(result, list):
                self._back_up(session, len(result))
        if not self._has_slept:  # cold caches say nothing of a device that is kept busy
            self.scheduler.costs.observe(len(batch), time.monotonic() - began)
        self._on_batch(len(batch))

    def _hand_out(self, batch: Batch, began: float, results: list[StepResult]) -> None:
        finished = time.monotonic()
        outputs: Outputs = []
        for (session, step), result in zip(batch, results, strict=True):
            if isinstance(result, Diverged | Failed) or not result:
                with self._changed:
                    outputs.append(self._end(session, _why_no_frames(result)))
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
        session.since_backup += frames
        if session.backup_every < math.inf and session.since_backup >= session.backup_every:
            session.since_backup = 0
            with suppress(*_CONTAINED):  # the client keeps its last one
                blob = self._call(self.model.save, session.world.slot)
                self._deliver([(session, BackedUp(blob))])

    def _call(self, method: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """An exception in the model fails one client, unless the device is broken."""
        try:
            return method(*arguments)
        except Exception as error:
            raise self.model.contain(error) from None

    def _attempt(self, session: Session, op: ControlOp) -> Outputs:
        try:
            return self._do(session, op)
        except _CONTAINED as error:
            if session.opened:
                return [(session, Rejected(error, RequestIds(op.request_id)))]
            with self._changed:
                return [self._end(session, error)]

    def _do(self, session: Session, op: ControlOp) -> Outputs:
        world = session.world
        match op.kind:
            case OpKind.BEGIN | OpKind.ATTACH:
                if op.kind is OpKind.BEGIN:
                    world.seed, picture = self._call(self.model.open, world.slot, op.start)
                    world.latest, session.since_backup = Drawn(picture), 0
                elif session.clock:  # the backup that its client holds may be old
                    session.since_backup = math.inf
                assert world.latest
                scene = self._call(self.model.scene, world.slot)
                with self._changed:
                    self.scheduler.pace(session, time.monotonic(), opened=True)
                return [(session, Opened(world.seed, world.token, world.latest, scene))]
            case OpKind.FORK:
                return [(session, self._fork(session))]
            case OpKind.SAVE:
                return [(session, Saved(self._call(self.model.save, world.slot), draining=False))]
            case OpKind.DRAIN:
                outputs: Outputs = []
                if world.latest:  # or its start is still being prepared
                    with suppress(*_CONTAINED):
                        blob = self._call(self.model.save, world.slot)
                        outputs.append((session, Saved(blob, draining=True)))
                moved = NotServingError("the server is shutting down")
                with self._changed:
                    return [*outputs, self._end(session, moved)]
            case OpKind.CLOSE:
                with self._changed:
                    return [self._end(session, None)]

    def _fork(self, session: Session) -> Forked:
        source, table = session.world, self.scheduler.table
        with self._changed:
            if not session.is_live:  # making room could evict the very world that is to be copied
                raise BadInputError("the session has ended")
            twin = table.take(source.owner, fork_of=source)
            twin.seed = source.seed
            twin.latest = source.latest and replace(source.latest, input_id=0, prompt_id=0)
            table.park(twin, time.monotonic())
            self._close_released()
        try:
            self._call(self.model.fork, source.slot, twin.slot)
        except _CONTAINED:
            with self._changed:
                table.release(twin)
            raise
        return Forked(twin.token)

    def _end(self, session: Session, error: WorldserveError | None) -> tuple[Session, Event]:
        self.scheduler.leave(session, time.monotonic(), park=False)
        return session, Ended(error)


def _why_no_frames(result: StepResult) -> WorldserveError:
    if isinstance(result, Diverged):
        return NotFiniteError("this world is no longer finite")
    return result.error if isinstance(result, Failed) else ModelError("the step gave no frames")
