"""The one device thread: choose, run, record. Any thread may call the public methods."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from worldserve.engine.encoding_cost import usable_cores
from worldserve.engine.events import Event
from worldserve.engine.line import Arrival, Outputs, Ticket
from worldserve.engine.measuring import Prober, measure_costs
from worldserve.engine.scheduler import Scheduler
from worldserve.engine.sessions import ControlOp, OpKind, Session
from worldserve.engine.slots import Quotas
from worldserve.engine.watchdog import Watchdog
from worldserve.engine.worker import Worker
from worldserve.errors import FaultError, NotServingError, WorldserveError
from worldserve.model.interface import Action, SlotModel, Start

IDLE_WAKE_SECONDS = 0.5  # to expire parked worlds, and to time the device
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
        costs = measure_costs(model)
        self.scheduler = Scheduler(
            model.description, model.slots, costs, quotas, self._tell, usable_cores()
        )
        self._deliver = deliver
        self._changed = threading.Condition(threading.Lock())
        self._worker = Worker(model, self.scheduler, self._changed, deliver, on_batch)
        self._prober = Prober(model, self.scheduler.costs, self._is_wanted)
        self._watchdog = Watchdog()
        self._work: Callable[[], None] | None = None  # what the device thread is inside
        self._draining = self._stopping = False

    def join(self, notify: Callable[[Event], None], arrival: Arrival) -> Ticket:
        """The ticket has a session at once, or else once it is told place 0."""
        with self._changed:
            if self._draining or self._stopping:
                raise NotServingError("the server is shutting down")
            self._changed.notify()
            return self.scheduler.seats.join(notify, arrival, time.monotonic())

    def open(self, notify: Callable[[Event], None], *, realtime: bool, start: Start) -> Session:
        """A new world, for a caller that does not wait."""
        session = self.join(notify, Arrival(realtime, start=start)).session
        assert session
        return session

    def input(self, session: Session, action: Action, input_id: int) -> None:
        with self._changed:
            self.scheduler.input(session, action, input_id, time.monotonic())
            if not session.clock:
                self._changed.notify()

    def switch_prompt(self, session: Session, action: Action, input_id: int) -> None:
        with self._changed:
            session.controls.switch_prompt(action, input_id)

    def pace(
        self,
        session: Session,
        *,
        credits: int = 0,
        paused: bool | None = None,
        reserving: bool = False,
    ) -> None:
        with self._changed:
            if self.scheduler.pace(
                session, time.monotonic(), credits=credits, paused=paused, reserving=reserving
            ):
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

    def leave(self, ticket: Ticket, *, park: bool) -> None:
        with self._changed:
            self.scheduler.seats.withdraw(ticket, time.monotonic(), park=park)

    def note_late_step(self) -> None:
        """A real-time step was late by the time that it was ready to send."""
        with self._changed:
            self.scheduler.punctuality.lost += 1

    def review_seats(self) -> None:
        """Call it often."""
        with self._changed:
            self.scheduler.review(time.monotonic())

    def waits(self) -> list[float]:
        """How many seconds each in the line has waited so far."""
        with self._changed:
            return [time.monotonic() - ticket.joined for ticket in self.scheduler.seats.line]

    def drain(self) -> None:
        """Admit nobody, and end each session with a save once its requests are answered."""
        with self._changed:
            self._draining = True
            self.scheduler.seats.turn_away(NotServingError("the server is shutting down"))
            for session in self.scheduler.table.sessions():
                session.queue.append(ControlOp(OpKind.DRAIN, time.monotonic()))
            self._changed.notify()

    def stop(self, error: WorldserveError) -> None:
        """End every session with this error, and let `run` return."""
        with self._changed:
            self._stopping = True
            self.scheduler.seats.turn_away(error)
            outputs: Outputs = [self._worker.end(s, error) for s in self.scheduler.table.sessions()]
            self._changed.notify()
        self._deliver(outputs)

    def census(self) -> Counter[str]:
        with self._changed:
            return Counter(_state(world.session) for world in self.scheduler.table)

    def replayable_steps(self, seconds: float) -> int:
        with self._changed:
            return self.scheduler.replayable_steps(seconds)

    def check_progress(self) -> None:
        """Raise if the device thread has been inside one piece of work for far too long."""
        costs = self.scheduler.costs
        limit = max(HUNG_SECONDS, HUNG_FACTOR * costs.seconds(costs.max_batch))
        if self._watchdog.watch(self._work, time.monotonic()) > limit:
            raise FaultError(f"a step has hung for over {limit:.0f} s")

    def run(self) -> None:
        while work := self._wait_for_work():
            self._work = work
            work()
            self._work = None

    def _wait_for_work(self) -> Callable[[], None] | None:
        scheduler = self.scheduler
        with self._changed:
            while not self._stopping:
                now = time.monotonic()
                scheduler.table.expire(now)
                if scheduler.table.released:  # first, as their slots may have been given out again
                    return self._worker.close_released
                if isinstance(chosen := scheduler.choose(now), list):
                    return partial(self._worker.step, chosen)
                if chosen:
                    return partial(self._do_op, *chosen)
                if self._prober.is_due and (slots := scheduler.slots_to_probe()):
                    return partial(self._prober.probe, slots)
                self._changed.wait(min(scheduler.next_tick() - now, IDLE_WAKE_SECONDS))
                scheduler.costs.rest(time.monotonic() - now)
        return None

    def _do_op(self, session: Session, op: ControlOp) -> None:
        began = time.monotonic()
        self._deliver(self._worker.attempt(session, op))
        self.model.wait()
        self.scheduler.op_done(began, time.monotonic())

    def _tell(self, news: Outputs) -> None:
        """With the lock held. Whoever is told may have been given a seat."""
        self._deliver(news)
        self._changed.notify()

    def _is_wanted(self) -> bool:
        with self._changed:
            return any(each.queue or each.is_ticking for each in self.scheduler.table.sessions())


def _state(session: Session | None) -> str:
    if not session:
        return "parked"
    return (
        "lockstep" if not session.clock else "paused" if session.seated_at is None else "realtime"
    )
