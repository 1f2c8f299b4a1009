"""Who waits for a seat or a slot, and in what order. No torch, I/O or clock."""

from bisect import insort
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from worldserve.engine.events import Event, GaveWay, Placed
from worldserve.engine.sessions import Caller, Session
from worldserve.model.interface import Start


@dataclass(frozen=True)
class Arrival:
    """What a new stream asks for."""

    realtime: bool
    caller: Caller = Caller()  # noqa: RUF009
    start: Start | None = None  # with none, a new world only holds its slot until it is begun
    world_token: str = ""
    or_new: bool = False  # a new world will do, if the token names none here
    paused: bool = False
    wait: bool = False  # in the line, where it would be refused
    returning: bool = False  # to a game that was under way
    can_move: bool = False  # given a save, its client can go on without the slot


@dataclass(eq=False)
class Ticket:
    """A claim to a session; or, for a session that has one, to a seat."""

    notify: Callable[[Event], None]
    arrival: Arrival
    joined: float
    rank: tuple[bool, float]  # the lowest goes first
    session: Session | None = None
    gave_way: GaveWay | None = None
    place: int = 0  # as it was last told


Outputs: TypeAlias = list[tuple[Session | Ticket, Event]]


class Line:
    def __init__(self, tell: Callable[[Outputs], None]) -> None:
        self._tickets: list[Ticket] = []
        self._tell = tell

    def __iter__(self) -> Iterator[Ticket]:
        return iter(list(self._tickets))

    def __len__(self) -> int:
        return len(self._tickets)

    def ticket_of(self, session: Session) -> Ticket | None:
        return next((each for each in self._tickets if each.session is session), None)

    def add(self, ticket: Ticket) -> None:
        insort(self._tickets, ticket, key=lambda each: each.rank)

    def remove(self, ticket: Ticket | None) -> None:
        if ticket in self._tickets:
            self._tickets.remove(ticket)

    def serve(self, ticket: Ticket) -> None:
        self.remove(ticket)
        if ticket.place:
            self._tell([(ticket, Placed(0))])

    def tell_places(self) -> None:
        news: Outputs = []
        for place, ticket in enumerate(self._tickets, 1):
            if ticket.place != place:
                ticket.place = place
                news.append((ticket, Placed(place, ticket.gave_way)))
        if news:
            self._tell(news)
