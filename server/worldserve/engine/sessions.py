"""Worlds, the sessions that play them, and what those ask for. No torch, I/O or clock."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from worldserve.engine.events import Drawn, Event
from worldserve.engine.mouse import MousePath
from worldserve.model.interface import Action, Start

CREDIT_FRAMES, FEWEST_CREDITS = 64, 4
RECENT_TICKS = 8


def most_credits(frames_per_step: int) -> int:
    """A credit is one step. A step may take a period to draw and another to pace out."""
    return max(FEWEST_CREDITS, CREDIT_FRAMES // frames_per_step)


@dataclass(frozen=True)
class Caller:
    """Who a world counts against. An empty name has no limit."""

    owner: str = ""  # stands for a token; only the same owner may resume the world
    visitor: str = ""  # stands for an address, where there are no tokens


@dataclass(eq=False)
class SlotEntry:
    """A slot in use. With no session, it is parked."""

    slot: int
    token: str
    caller: Caller
    seed: int = 0
    latest: Drawn | None = None  # None until the model has opened it
    session: "Session | None" = None
    expires: float = math.inf
    fork_of: "SlotEntry | None" = None  # until a session opens it
    steps: int = 0  # since the model opened it
    since_backup: float = 0  # frames
    arrived: float = 0.0  # or last gave way
    is_owed_turn: bool = False  # it has had a seat, and has not given way
    played: float = 0.0  # seconds of this turn, before its session last took a seat


@dataclass(slots=True)
class StepRequest:
    action: Action
    input_id: int
    due: float  # the tick; in lockstep, the input's arrival
    tick: int = 0
    input_wait: float = 0.0
    prompt_id: int = 0


class OpKind(Enum):
    BEGIN = auto()  # open the slot, or restart it
    ATTACH = auto()  # continue a world that is already there
    FORK = auto()
    SAVE = auto()
    DRAIN = auto()  # save, then end
    CLOSE = auto()


@dataclass(frozen=True, slots=True)
class ControlOp:
    """Device work other than a step."""

    kind: OpKind
    due: float
    start: Start = field(default_factory=Start)
    request_id: int = 0


class Controls:
    """A real-time player's inputs between two ticks."""

    def __init__(self) -> None:
        self._held = Action()
        self._pending = Action()
        self._input_id = self._prompt_id = 0
        self._arrived: float | None = None
        self.mouse_path = MousePath()

    def apply(self, action: Action, input_id: int, now: float) -> None:
        pending = self._pending
        self._pending = replace(
            pending,
            keys=pending.keys | action.keys,  # so that no press is lost, however short
            mouse=(pending.mouse[0] + action.mouse[0], pending.mouse[1] + action.mouse[1]),
        )
        self._held, self._input_id, self._arrived = action, input_id, now
        if action.prompt is not None:
            self.switch_prompt(action, input_id)

    def switch_prompt(self, action: Action, input_id: int) -> None:
        """Take the prompt alone, which may be ready long after its input's keys were applied."""
        self._pending = replace(self._pending, prompt=action.prompt, prepared=action.prepared)
        self._prompt_id = input_id

    def forget_presses(self) -> None:
        """What was meant for one world must not shape the next. Held keys stay held."""
        self._pending, self.mouse_path = Action(), MousePath()

    def take(self, tick: int, due: float) -> StepRequest:
        pending, wait = self._pending, 0.0 if self._arrived is None else max(0, due - self._arrived)
        self._pending, self._arrived = Action(), None
        keys = pending.keys | self._held.keys
        action = replace(
            pending, keys=keys, axes=self._held.axes, frames=self.mouse_path.take(keys)
        )
        return StepRequest(action, self._input_id, due, tick, wait, self._prompt_id)


@dataclass(eq=False)
class Clock:
    """Ticks lie on a fixed grid, so lateness never adds up to drift."""

    origin: float
    period: float
    tick: int = 0  # the next one
    phase: float = 0.0  # of its group, as a share of the period
    lost_tick: float = -math.inf  # the last whose frame was late or skipped

    @property
    def due(self) -> float:
        return self.origin + self.tick * self.period

    @property
    def has_just_lost(self) -> bool:
        return self.tick - self.lost_tick <= RECENT_TICKS

    def skip(self, ticks: int) -> None:
        self.tick += ticks
        self.lost_tick = self.tick - 1

    def join_group(self, groups: int, others: Iterable["Clock"]) -> None:
        """Move to the group that has the fewest players in it, and then near it."""
        taken = Counter(round(clock.phase * groups) % groups for clock in others)

        def crowding(group: int) -> tuple[int, float]:
            apart = {other: abs(other - group) for other in taken if other != group}
            return taken[group], sum(taken[k] / min(n, groups - n) ** 2 for k, n in apart.items())

        phase = min(range(groups), key=crowding) / groups
        self.origin += (phase - self.phase) * self.period
        self.phase = phase

    def skip_to(self, now: float) -> int:
        """After a wait, go on with the first tick that is not in the past. Returns those missed."""
        missed = max(0, math.ceil((now - self.origin) / self.period) - self.tick)
        self.tick += missed
        return missed

    def stale_ticks(self, now: float) -> int:
        """Those whose frames could no longer be on time; a burst would help nobody."""
        return max(0, math.floor((now - self.due) / self.period))


@dataclass(eq=False)
class Session:
    world: SlotEntry
    notify: Callable[[Event], None]  # for whoever delivers events; the engine never calls it
    clock: Clock | None  # None in lockstep
    queue: deque[StepRequest | ControlOp] = field(default_factory=deque)
    controls: Controls = field(default_factory=Controls)
    credits: int = 0
    paused: bool = False
    opened: bool = False
    served_at: float = -math.inf
    served: int = 0  # requests
    backup_every: float = math.inf  # frames
    seated_at: float | None = None  # None without a seat
    pressed_at: float = -math.inf
    reserving: bool = False  # paused, but it wants a seat
    reserved_until: float = -math.inf
    can_move: bool = False

    @property
    def wants_seat(self) -> bool:
        return self.reserving or not self.paused

    @property
    def waiting_since(self) -> float:
        """Not simply the oldest request's age, or whoever queues the most would always go first."""
        return max(self.queue[0].due, self.served_at)

    def advance(self, now: float) -> None:
        self.queue.popleft()
        self.served_at, self.served = now, self.served + 1

    @property
    def is_live(self) -> bool:
        return self.world.session is self

    @property
    def wants_ticks(self) -> bool:
        return self.opened and not self.paused and self.seated_at is not None

    @property
    def is_ticking(self) -> bool:
        """Not through `wants_ticks`, as the scheduler asks this of every session at each batch."""
        return self.opened and self.credits > 0 and not self.paused and self.seated_at is not None
