"""Decides what the device does next. No torch, I/O or clock: the time is always passed in."""

import math
from collections.abc import Callable
from typing import TypeAlias

from worldserve.engine.costs import Costs
from worldserve.engine.encoding_cost import EncodingCost
from worldserve.engine.line import Outputs
from worldserve.engine.punctuality import Punctuality
from worldserve.engine.seats import Seats
from worldserve.engine.sessions import Clock, ControlOp, Session, StepRequest, most_credits
from worldserve.engine.shedding import is_late, ticks_to_skip
from worldserve.engine.slots import Quotas, SlotTable
from worldserve.model.description import Description
from worldserve.model.interface import Action

Batch: TypeAlias = list[tuple[Session, StepRequest]]

# Real time comes first, but a full device takes on a control operation after this many times the
# last one's length, or once it has caught up, so that players can still join and save.
REST_AFTER_OP, LONGEST_REST_SECONDS = 8, 0.25
# A crowd's replay is allowed to take longer, or backups would take up most of a busy device.
MOST_REPLAYING, LEAST_SPARE = 16, 0.25
HOST_FRAMES_A_SECOND = 2400  # that one event loop sends on time, however fast the device is
OVERLOAD = 1.1  # of the device's time; past this no skipping keeps frames on time


class Scheduler:
    def __init__(
        self,
        description: Description,
        slots: int,
        costs: Costs,
        quotas: Quotas,
        tell: Callable[[Outputs], None] = lambda news: None,
        cores: float = math.inf,
    ) -> None:
        self.table = SlotTable(slots, quotas)
        self.seats = Seats(
            self.table,
            quotas,
            lambda: self.realtime_capacity,
            lambda: self.costs.tick_groups,
            description.step_seconds,
            tell,
        )
        self.costs = costs
        self.skipped_ticks, self.punctuality = 0, Punctuality()
        self.starved_ticks, self.encoding_cost = 0, EncodingCost(description.fps, cores)
        self._description, self._slots, self._quotas = description, slots, quotas
        self._most_credits = most_credits(description.frames_per_step)
        self._next_op_at, self._op_seconds = -math.inf, 0.0

    @property
    def realtime_capacity(self) -> int:
        return self._quotas.realtime or int(
            min(self._expected_capacity, self.punctuality.most_players)
        )

    @property
    def _expected_capacity(self) -> int:
        by_host = max(1, int(HOST_FRAMES_A_SECOND / self._description.fps))
        by_encoding = self.encoding_cost.most_players
        return int(min(self._slots, self.costs.realtime_capacity, by_host, by_encoding))

    def review(self, now: float) -> None:
        """Turns end, and capacity changes, with no request to mark the moment."""
        self.punctuality.review(now, len(self._ticking()), self._expected_capacity)
        self.seats.settle(now)

    def _ticking(self) -> list[tuple[Session, Clock]]:
        return [(s, s.clock) for s in self.table.sessions() if s.clock and s.is_ticking]

    def input(self, session: Session, action: Action, input_id: int, now: float) -> None:
        if session.clock:
            session.controls.apply(action, input_id, now)
            session.controls.mouse_path.add(action.mouse, now, session.clock.due, self._description)
            _note_press(session, action, now)
        else:
            session.queue.append(StepRequest(action, input_id, now))

    def pace(
        self,
        session: Session,
        now: float,
        *,
        credits: int = 0,
        paused: bool | None = None,
        reserving: bool = False,
        opened: bool = False,
    ) -> bool:
        """Change what decides whether a session's clock runs. Returns whether that started it."""
        was_ticking, clock = session.is_ticking, session.clock
        if clock and session.wants_ticks and not session.credits:
            self.starved_ticks += clock.skip_to(now)
        session.credits = min(session.credits + credits, self._most_credits)
        if paused is not None:
            self.seats.pause(session, now, paused=paused, reserving=reserving)
        session.opened |= opened
        if session.clock and not was_ticking:
            session.clock.skip_to(now)
        return bool(session.clock) and session.is_ticking and not was_ticking

    def next_tick(self) -> float:
        return min((clock.due for _, clock in self._ticking()), default=math.inf)

    def choose(self, now: float) -> Batch | tuple[Session, ControlOp] | None:
        """Earliest deadlines first. Lockstep steps ride along, as far as players leave room."""
        sessions, costs, ticking = self.table.sessions(), self.costs, self._ticking()
        waiting = sorted((s for s in sessions if s.queue), key=lambda s: s.waiting_since)
        heads = [(session, session.queue[0]) for session in waiting]
        steps = [(session, head) for session, head in heads if isinstance(head, StepRequest)]
        steps.sort(key=lambda pair: (pair[0].served_at, pair[0].served))
        for session, head in heads:
            if isinstance(head, ControlOp):
                fits = session is waiting[0] and now + self._op_seconds < self.next_tick()
                if fits or now >= self._next_op_at:
                    session.advance(now)
                    return session, head
                break
        keeps_up = len(ticking) <= OVERLOAD * costs.most_players
        if keeps_up:
            self._shed([clock for _, clock in ticking], now)
        due = sorted((pair for pair in ticking if pair[1].due <= now), key=lambda pair: pair[1].due)
        due = due[: costs.longest_batch if keeps_up else None]
        if not (due or steps):
            return None
        spare = 1 - len(ticking) / costs.realtime_capacity
        room = max(1, round(spare * costs.brief_batch)) if ticking else costs.max_batch
        size = costs.best_batch(max(len(due), min(len(due) + len(steps), room)))
        batch = [self._tick(*pair, now) for pair in due[:size]]
        for session, step in steps[: size - len(batch)]:
            session.advance(now)
            batch.append((session, step))
        return sorted(batch, key=lambda entry: entry[0].world.slot)

    def slots_to_probe(self) -> list[int]:
        """For timing the batch that would raise capacity next, unless players keep a clock."""
        if self._quotas.realtime or self.next_tick() < math.inf:
            return []
        return self.table.free_slots()[: min(self.costs.brief_batch + 1, self.costs.max_batch)]

    def replayable_steps(self, seconds: float) -> int:
        """How many steps each lockstep session gets in this time, on a server as busy as this."""
        sessions, costs = self.table.sessions(), self.costs
        sharing = min(max(1, sum(not s.clock for s in sessions)), MOST_REPLAYING)
        spare = max(LEAST_SPARE, 1 - len(self._ticking()) / costs.realtime_capacity)
        return int(seconds * spare * costs.rate(costs.best_batch(sharing)) / sharing)

    def op_done(self, began: float, now: float) -> None:
        """The fewer play, the shorter the rest: a dead server's players all arrive at once."""
        ticking = len(self._ticking())
        load = min(1.0, ticking / self.costs.realtime_capacity)
        spare = self.costs.most_players - ticking  # with none, no rest would keep them on time
        to_catch_up = ticking / max(spare, 1) if spare > 0 else 0
        self._op_seconds = now - began
        self.costs.drained()
        rest = max(REST_AFTER_OP * load**2, to_catch_up) * self._op_seconds
        self._next_op_at = now + min(rest, LONGEST_REST_SECONDS)

    def step_done(self, batch: Batch, drawn_at: float) -> None:
        for session, step in batch:
            if session.clock and is_late(step.due, drawn_at, session.clock.period):
                session.clock.lost_tick = step.tick

    def _shed(self, clocks: list[Clock], now: float) -> None:
        for clock in clocks:
            self._skip(clock, clock.stale_ticks(now))
        for clock in ticks_to_skip(clocks, self.costs, now):
            self._skip(clock, 1)

    def _skip(self, clock: Clock, ticks: int) -> None:
        if ticks:
            clock.skip(ticks)
            self.skipped_ticks += ticks
            self.punctuality.due += ticks
            self.punctuality.lost += ticks

    def _tick(self, session: Session, clock: Clock, now: float) -> tuple[Session, StepRequest]:
        self._skip(clock, clock.stale_ticks(now))
        self.punctuality.due += 1
        step = session.controls.take(clock.tick, clock.due)
        clock.tick += 1
        session.credits -= 1
        _note_press(session, step.action, now)  # a held key, or a prompt
        return session, step


def _note_press(session: Session, action: Action, now: float) -> None:
    if action.keys or any((*action.mouse, *action.axes.values())) or action.prompt is not None:
        session.pressed_at = now
